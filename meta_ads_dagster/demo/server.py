"""The stand-in as an HTTP server on loopback."""

import re
import socket
import sys
import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from meta_ads_dagster.demo.errors import GraphError
from meta_ads_dagster.demo.faults import Fault, Predicate
from meta_ads_dagster.demo.graph import Graph
from meta_ads_dagster.demo.leads import Pages
from meta_ads_dagster.demo.pictures import PICTURES_PATH, picture
from meta_ads_dagster.demo.quota import Quota
from meta_ads_dagster.demo.settings import Settings
from meta_ads_dagster.demo.wire import Call, Response
from meta_ads_dagster.demo.world import World

# For another process: GET counts the calls so far, and DELETE does so and starts again.
CONTROL_PATH = "/_control/calls"


@dataclass(slots=True, eq=False)
class StandIn(Settings):
    """Serves a world while its `with` block lasts. Keywords and attributes are `Settings`."""

    world: World
    port: int = 0
    _graph: Graph = field(init=False, repr=False)
    _server: "_Server" = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._graph = Graph(self.world, self)

    def __enter__(self) -> Self:
        self._server = _Server(self.port, self._graph, self)
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.close()

    @property
    def url(self) -> str:
        """What to use in place of `https://graph.facebook.com`."""
        return f"http://127.0.0.1:{self.port}"

    @property
    def calls(self) -> list[Call]:
        """Every call so far, in order of arrival. Clear it to count afresh."""
        return self._graph.calls

    @property
    def quota(self) -> Quota:
        """The count of blocked calls, and the means to act as someone else's calls."""
        return self._graph.quota

    @property
    def pages(self) -> Pages:
        """The Facebook Pages, with their lead forms and leads."""
        return self._graph.pages

    def fail_next(
        self, fault: Fault | GraphError | str, times: float = 1, when: Predicate | None = None
    ) -> None:
        """Spoil the next `times` calls that the fault fits and `when` accepts."""
        self._graph.faults.add(fault, times, when)

    def clear_faults(self) -> None:
        """Drop the scripted faults that are left."""
        self._graph.faults.clear()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, port: int, graph: Graph, settings: Settings) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.graph, self.settings = graph, settings
        self.connections: set[socket.socket] = set()
        self._bugs: list[BaseException] = []

    def handle_error(self, request: Any, client_address: Any) -> None:
        """To a client, a bug here looks like a passing fault, so `close` raises it."""
        error = sys.exception()
        if error and not isinstance(error, OSError):
            self._bugs.append(error)
            super().handle_error(request, client_address)

    def close(self) -> None:
        self.shutdown()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()
        if self._bugs:
            raise self._bugs[0]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        """Stay silent: a request's URL can hold the token."""

    def do_GET(self) -> None:
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if found := re.match(rf"{PICTURES_PATH}/(\d{{1,3}})/(\w+)\?oh=", self.path):
            self.server.settings.picture_requests.append((found[2], f"{self.path} {self.headers}"))
            self._send(200, picture(found[2], int(found[1])), {"Content-Type": "image/png"})
            return
        if self.path == CONTROL_PATH:
            response = self._count()
        else:
            self.server.settings.sleep(self.server.settings.latency)
            headers = {name.lower(): value for name, value in self.headers.items()}
            response = self.server.graph.handle(self.command, self.path, form, headers)
        if response.status is None:
            self.close_connection = True
            return
        self._send(response.status, response.stream or response.body.encode(), response.headers)

    def _send(self, status: int, body: bytes | Iterable[bytes], headers: dict[str, str]) -> None:
        self.send_response(status)
        usual = {
            "Content-Type": "application/json; charset=UTF-8",
            **(
                {"Content-Length": str(len(body))}
                if isinstance(body, bytes)
                else {"Connection": "close"}
            ),
        }
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        for piece in [body] if isinstance(body, bytes) else body:
            self.wfile.write(piece)

    do_POST = do_DELETE = do_GET  # noqa: N815

    def _count(self) -> Response:
        calls = list(self.server.graph.calls)
        if self.command != "GET":
            del self.server.graph.calls[: len(calls)]
        return Response.of(
            {
                "calls": len(calls),
                "errors": sum(call.error_code is not None for call in calls),
                "bytes": sum(call.size for call in calls),
                "by_kind": Counter(call.kind for call in calls),
            }
        )
