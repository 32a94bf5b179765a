import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from meta_ads_dagster.graph.errors import Refused, Unavailable
from meta_ads_dagster.graph.http.connection import Connection
from meta_ads_dagster.graph.objects.pictures import Picture, download_pictures, is_meta_url

JPEG = b"\xff\xd8\xff\xe0 and so on"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://scontent-fra5-1.xx.fbcdn.net/v/t45/1_n.jpg?oh=1", True),
        ("https://scontent.cdninstagram.com/1.jpg", True),
        ("https://www.facebook.com/ads/image/?d=1", True),
        ("http://scontent.xx.fbcdn.net/1.jpg", False),
        ("https://scontent.xx.fbcdn.net:8443/1.jpg", False),
        ("https://notfbcdn.net/1.jpg", False),
        ("https://scontent.fbcdn.net.example/1.jpg", False),
        ("https://scontent.fbcdn.net@shop.example/1.jpg", False),
        ("http://127.0.0.1/1.jpg", False),
        ("/1.jpg", False),
    ],
)
def test_only_metas_hosts_pass(url, expected):
    assert is_meta_url(httpx.URL(url), Connection("token")) is expected


@pytest.fixture
def serve():
    """Starts loopback servers, each of which gives its URL and the paths that it was asked for."""
    servers = []

    def start(answers):
        asked = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                asked.append(self.path)
                status, content = answers[self.path]
                self.send_response(status)
                if status == 302:
                    self.send_header("Location", content)
                self.end_headers()
                self.wfile.write(b"" if status == 302 else content)

            def log_message(self, *arguments):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}", asked

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_a_download_that_goes_wrong_costs_only_its_picture(serve):
    elsewhere, asked_elsewhere = serve({})
    cases = {
        "/good": ((200, JPEG), Picture),
        "/moved": ((302, "/good"), Picture),
        "/away": ((302, f"{elsewhere}/1"), Refused),
        "/loop": ((302, "/loop"), Unavailable),
        "/expired": ((403, b"URL signature expired"), Unavailable),
        "/svg": ((200, b"<svg></svg>"), Refused),
        "/huge": ((200, JPEG + bytes(5 * 2**20)), Refused),
    }
    meta, _ = serve({path: answer for path, (answer, _) in cases.items()})
    expected = {meta + path: kind for path, (_, kind) in cases.items()}
    expected[f"{elsewhere}/2"] = Refused

    results = asyncio.run(download_pictures(Connection("token", api_url=meta), expected))

    assert {url: type(result) for url, result in results.items()} == expected
    assert results[f"{meta}/moved"] == Picture("image/jpeg", JPEG)
    assert asked_elsewhere == []
