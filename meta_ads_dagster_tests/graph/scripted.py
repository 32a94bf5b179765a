"""A loopback server that says what a test tells it to, on a clock that skips every wait."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.graph.http.connection import Connection
from meta_ads_dagster_tests.graph.clocks import SkippingClock

TOKEN = "EAAB-token-0123456789-abcdefghijklmnop"
SECRET = "app-secret-0123456789abcdef"
DROP = object()
TOO_MUCH = "Please reduce the amount of data you're asking for, then retry your request"


@dataclass
class Request:
    method: str
    path: str
    params: dict
    headers: dict
    at: float

    def json(self, name, default=None):
        return json.loads(self.params[name]) if name in self.params else default

    @property
    def fields(self):
        return self.params["fields"].split(",")

    @property
    def limit(self):
        return int(self.params.get("limit", 25))

    @property
    def offset(self):
        return int(self.params.get("after", 0))

    def filter(self, name):
        return next((f["value"] for f in self.json("filtering", []) if f["field"] == name), None)

    def keeps(self, name, value):
        filters = (f for f in self.json("filtering", []) if f["field"] == name)
        return all((str(value) in f["value"]) == (f["operator"] == "IN") for f in filters)


@dataclass
class Reply:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def error(code, subcode=None, message="It failed", status=400, headers=None, **more):
    body = {"message": message, "code": code, "fbtrace_id": "Atrace", **more}
    return Reply(
        {"error": body | ({"error_subcode": subcode} if subcode else {})}, status, headers or {}
    )


def page(request, rows):
    """The page of `rows` that a request asks for. Its `next` echoes the token, as Meta's can."""
    end = min(request.offset + request.limit, len(rows))
    paging = {"cursors": {"before": str(request.offset), "after": str(end)}}
    if end < len(rows):
        paging["next"] = f"https://next.invalid/?access_token={TOKEN}&after={end}"
    return {"data": rows[request.offset : end], "paging": paging}


def in_turn(*replies):
    """A script that gives each reply once, and the last for ever."""
    queue = list(replies)
    return lambda request: queue.pop(0) if len(queue) > 1 else queue[0]


class Server:
    def __init__(self):
        self.clock = SkippingClock()
        self.requests = []
        self.script = None

    def run(self, script, work, *, secret=None, **options):
        """Serves `script` to `work(graph)`, and returns what that returns."""
        self.script, self.requests = script, []
        return asyncio.run(self._run(work, secret, options))

    async def _run(self, work, secret, options):
        ticking = asyncio.create_task(self.clock.run())
        async with await asyncio.start_server(self._serve, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            try:
                connection = Connection(TOKEN, secret, url)
                async with GraphClient(connection, clock=self.clock, **options) as graph:
                    return await work(graph)
            finally:
                ticking.cancel()

    async def _serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                self.clock.note_activity()
                request = await self._receive(reader)
                self.clock.note_activity()
                self.requests.append(request)
                reply = self.script(request)
                if reply is DROP:
                    break
                writer.write(_encode(reply if isinstance(reply, Reply) else Reply(reply)))
        writer.close()

    async def _receive(self, reader):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (h.split(": ", 1) for h in lines)}
        form = await reader.readexactly(int(headers.get("content-length", 0)))
        method, target, _ = first.split()
        url = urlsplit(target)
        params = dict(parse_qsl(url.query) + parse_qsl(form.decode()))
        return Request(method, url.path.removeprefix("/v27.0/"), params, headers, self.clock.now())


def _encode(reply):
    body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
    headers = {"content-length": len(body), **reply.headers}
    lines = [f"{k}: {v if isinstance(v, str) else json.dumps(v)}\r\n" for k, v in headers.items()]
    return f"HTTP/1.1 {reply.status} X\r\n{''.join(lines)}\r\n".encode() + body
