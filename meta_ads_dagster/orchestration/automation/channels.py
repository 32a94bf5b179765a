"""Sending an alert by e-mail or to a webhook in Slack's format, and the heartbeat."""

import html
import logging
import smtplib
import ssl
from collections.abc import Callable
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from functools import partial

import httpx

from meta_ads_dagster.config.model import Alerts
from meta_ads_dagster.config.variables import (
    ALERT_WEBHOOK_URL,
    HEARTBEAT_URL,
    SMTP_HOST,
    SMTP_PASSWORD,
    address_conflict,
    read_variable,
)
from meta_ads_dagster.graph.http.connection import is_loopback

log = logging.getLogger(__name__)

Send = Callable[[str, str], None]
"""Takes a title and a text."""

_TIMEOUT_SECONDS = 10
_IMPLICIT_TLS_PORT = 465


class NotDelivered(Exception):
    """Its text quotes no library and no server, since theirs may repeat a secret."""


def channels(alerts: Alerts) -> dict[str, Send]:
    """Those that are set up, by name."""
    found: dict[str, Send] = {}
    if alerts.email_to and alerts.smtp_host:
        found["e-mail"] = partial(_send_mail, alerts, alerts.smtp_host)
    if url := read_variable(ALERT_WEBHOOK_URL):
        found["webhook"] = partial(_post, url)
    return found


def send_heartbeat() -> None:
    """Tells the outside monitor, if there is one, that a refresh has succeeded."""
    if url := read_variable(HEARTBEAT_URL):
        _request("GET", HEARTBEAT_URL, url)


def _send_mail(alerts: Alerts, host: str, title: str, text: str) -> None:
    password = read_variable(SMTP_PASSWORD) if alerts.smtp_user else None
    if conflict := address_conflict(SMTP_HOST, host, {SMTP_PASSWORD: password}):
        raise NotDelivered(conflict)
    sender = alerts.email_from or alerts.email_to[0]
    message = EmailMessage()
    message["Subject"] = " ".join(title.split())
    message["From"] = sender
    message["To"] = ", ".join(alerts.email_to)
    message["Date"] = formatdate()
    message["Message-ID"] = make_msgid(domain=sender.rpartition("@")[2])
    message.set_content(text, cte="quoted-printable")

    # Without this context, smtplib would accept any certificate.
    tls, port = ssl.create_default_context(), alerts.smtp_port
    implicit_tls = port == _IMPLICIT_TLS_PORT
    connect = partial(smtplib.SMTP_SSL, context=tls) if implicit_tls else smtplib.SMTP
    try:
        with connect(host, port, timeout=_TIMEOUT_SECONDS) as smtp:
            smtp.ehlo_or_helo_if_needed()
            # A relay on this machine often has a self-signed certificate, and needs no TLS unless
            # it offers its login only then.
            hides_login = alerts.smtp_user and not smtp.has_extn("auth")
            if not implicit_tls and (hides_login or not is_loopback(host)):
                smtp.starttls(context=tls)
            if alerts.smtp_user:
                smtp.login(alerts.smtp_user, password or "")
            refused = smtp.send_message(message)
    except (OSError, ValueError) as error:
        raise NotDelivered(
            f"{host}:{port} did not take the mail ({type(error).__name__}). Check {SMTP_HOST}, the "
            "port, the user, the password and the addresses, and that the server offers TLS."
        ) from None
    if refused:
        log.warning("%s refused the alert for %s.", host, ", ".join(refused))


def _post(url: str, title: str, text: str) -> None:
    # Slack reads `<!channel>` and `<url|label>` even where its other markup is off.
    payload = {"text": html.escape(f"{title}\n{text}", quote=False), "mrkdwn": False}
    _request("POST", ALERT_WEBHOOK_URL, url, payload)


def _request(method: str, variable: str, url: str, payload: object = None) -> None:
    """The URL is the secret, so messages name only its variable."""

    def omits_url(record: logging.LogRecord) -> bool:
        return str(address) not in record.getMessage()

    try:
        address = httpx.URL(url)
        local = is_loopback(address.host)
        if address.scheme != "https" and not local:
            raise NotDelivered(f"{variable} must start with https://.")
        # httpx logs the URL of every request.
        logging.getLogger("httpx").addFilter(omits_url)
        response = httpx.request(
            method, address, json=payload, timeout=_TIMEOUT_SECONDS, trust_env=not local
        )
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise NotDelivered(
            f"Could not reach {variable} ({type(error).__name__}). Check the URL."
        ) from None
    finally:
        logging.getLogger("httpx").removeFilter(omits_url)
    if not response.is_success:
        raise NotDelivered(f"{variable} answered {response.status_code}. Check the URL.")
