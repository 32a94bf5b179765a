"""Sending an alert by e-mail or to a webhook in Slack's format, and the heartbeat."""

import html
import logging
from collections.abc import Callable
from functools import partial

import httpx

from meta_ads_dagster.config.model import Alerts
from meta_ads_dagster.config.variables import ALERT_WEBHOOK_URL, HEARTBEAT_URL, read_variable
from meta_ads_dagster.graph.http.connection import is_loopback
from meta_ads_dagster.operations.mail import MailRefused, MailUncertain, mail_server, new_mail

log = logging.getLogger(__name__)

Send = Callable[[str, str], None]
"""Sends a title and a text, or raises `NotDelivered`."""

_TIMEOUT_SECONDS = 10


class NotDelivered(Exception):
    """A message was not sent. The text quotes no library or server, which may repeat a secret."""


def channels(alerts: Alerts) -> dict[str, Send]:
    """The channels that are set up, by name."""
    found: dict[str, Send] = {}
    if alerts.email_to and alerts.smtp_host:
        found["e-mail"] = partial(_send_mail, alerts)
    if url := read_variable(ALERT_WEBHOOK_URL):
        found["webhook"] = partial(_post, url)
    return found


def send_heartbeat() -> None:
    """Tells the outside monitor, if there is one, that a refresh has succeeded."""
    if url := read_variable(HEARTBEAT_URL):
        _request("GET", HEARTBEAT_URL, url)


def _send_mail(alerts: Alerts, title: str, text: str) -> None:
    message = new_mail(alerts.email_from or alerts.email_to[0], alerts.email_to, title, text)
    try:
        with mail_server(alerts, _TIMEOUT_SECONDS) as send:
            refused = send(message)
    except (MailRefused, MailUncertain) as error:
        raise NotDelivered(str(error)) from None
    if refused:
        log.warning("%s refused the alert for %s.", alerts.smtp_host, ", ".join(refused))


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
