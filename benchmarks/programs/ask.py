"""Starts `meta-ads mcp`, and prints its answer to one query: `ask.py QUERY OPTION...`.

It speaks the protocol itself, since loading the SDK's client would cost as much as the server.
"""

import json
import sys
from subprocess import PIPE, Popen

command = [sys.executable, "-m", "meta_ads_dagster", "mcp", *sys.argv[2:]]
with Popen(command, stdin=PIPE, stdout=PIPE, text=True) as server:

    def send(method: str, **message: object) -> None:
        line = json.dumps({"jsonrpc": "2.0", "method": method, **message})
        print(line, file=server.stdin, flush=True)

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    send("initialize", id=1, params=hello | {"clientInfo": {"name": "ask", "version": "1"}})
    server.stdout.readline()
    send("notifications/initialized")
    send("tools/call", id=2, params={"name": "query", "arguments": {"sql": sys.argv[1]}})
    print(json.loads(server.stdout.readline())["result"]["content"][0]["text"])
