"""Sending the browser to Meta's sign-in dialog, and catching it when it comes back."""

import asyncio
import secrets
import webbrowser
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from queue import Empty, SimpleQueue
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import click

from meta_ads_dagster.graph.oauth import App, Grant

_POLL_SECONDS = 0.05


def sign_in(app: App, port: int, timeout: int, config_id: str | None) -> Grant:
    """The token that the dialog leads to."""
    redirect_uri = f"http://localhost:{port}/"
    try:
        server = _Server(port)
    except OSError as error:
        raise click.ClickException(
            f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
        ) from None
    url = app.dialog_url(redirect_uri, server.state, config_id)
    with server:
        Thread(target=server.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            click.echo(f"Sign in at this address, if no browser opens it:\n{url}")
            # Some browsers return only when they are closed.
            Thread(target=webbrowser.open, args=(url,), daemon=True).start()
            answer = server.answers.get(timeout=timeout)
        except Empty:
            raise click.ClickException(
                f"No sign-in came back within {timeout} s. If Meta showed an error, check that "
                f"the app allows the redirect URI {redirect_uri}, and run `meta-ads login` again. "
                "An app with Facebook Login for Business also needs --config-id."
            ) from None
        finally:
            server.shutdown()
    if "code" not in answer:
        reason = answer.get("error_description") or answer.get("error_message") or "no reason given"
        raise click.ClickException(
            f"The sign-in was not completed: {reason!r}. Run `meta-ads login` again, and let the "
            "app read your ads."
        )
    return asyncio.run(app.redeem(answer["code"], redirect_uri))


class _Server(ThreadingTCPServer):
    """Has a thread for each connection, since browsers open spare ones and leave them idle."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.state = secrets.token_urlsafe()
        self.answers: SimpleQueue[dict[str, str]] = SimpleQueue()


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        """Any page can send a browser here. Only the dialog that we opened knows the state."""
        answer = dict(parse_qsl(urlsplit(self.path).query))
        if not secrets.compare_digest(answer.get("state", "").encode(), self.server.state.encode()):
            self._reply(HTTPStatus.BAD_REQUEST, "This is not the sign-in that meta-ads began.")
            return
        try:
            self._reply(HTTPStatus.OK, "You can close this tab, and go back to the terminal.")
        finally:
            self.server.answers.put(answer)

    def _reply(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Stay silent: the request's URL holds the code."""
