"""A mail server and a webhook on loopback, which keep what they are sent."""

import email
import email.policy
import json
import logging
import os
import socket
import socketserver
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

WEBHOOK_SECRET = "T000-B000-s3cr3tHookPath"
SMTP_PASSWORD = "s3cr3t-mail-password"


class _Mail:
    def __init__(self):
        self.received, self.logins, self.broken = [], [], False
        self.encrypted = []
        """For each login and message, whether it came over TLS."""

    def log_in(self, server, session, envelope, mechanism, data):
        user, password = data.login.decode(), data.password.decode()
        self.logins.append((user, password))
        self._note_encryption(server)
        if self.broken or password != SMTP_PASSWORD:
            return AuthResult(success=False, handled=False, message=f"535 {password} is wrong")
        return AuthResult(success=True)

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        if not session.authenticated:
            return "530 log in first"
        self._note_encryption(server)
        self.received.append(email.message_from_bytes(envelope.content, policy=email.policy.SMTP))
        return "250 ok"

    def _note_encryption(self, server):
        self.encrypted.append(server.transport.get_extra_info("ssl_object") is not None)


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.server.broken:
            self.server.received.append(payload["text"])
        self.send_response(500 if self.server.broken else 200)
        self.end_headers()

    def do_GET(self):
        self.server.heartbeats += not self.server.broken
        self.send_response(500 if self.server.broken else 200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def mail_server(**tls):
    """Give `tls_context` for STARTTLS, or `ssl_context` for TLS from the start."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    inbox = _Mail()
    controller = Controller(
        inbox,
        "127.0.0.1",
        port,
        server_hostname="mail.test",
        authenticator=inbox.log_in,
        auth_require_tls="tls_context" in tls,
        **tls,
    )
    # It logs each line that it is sent, and the tests look for the password in the log.
    logging.getLogger("mail.log").disabled = True
    os.environ.update(
        META_ADS_ALERT_EMAIL_TO="ops@example.com",
        META_ADS_SMTP_HOST="127.0.0.1",
        META_ADS_SMTP_PORT=str(port),
        META_ADS_SMTP_USER="meta-ads",
        META_ADS_SMTP_PASSWORD=SMTP_PASSWORD,
    )
    controller.start()
    try:
        yield inbox
    finally:
        controller.stop()


@contextmanager
def webhook_server(variable="META_ADS_ALERT_WEBHOOK_URL"):
    with socketserver.TCPServer(("127.0.0.1", 0), _Webhook) as server:
        server.received, server.heartbeats, server.broken = [], 0, False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        os.environ[variable] = f"http://127.0.0.1:{server.server_address[1]}/{WEBHOOK_SECRET}"
        try:
            yield server
        finally:
            server.shutdown()
