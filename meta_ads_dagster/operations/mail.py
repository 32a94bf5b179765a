"""Hands mail to the user's mail server, for alerts and reports alike."""

import smtplib
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from functools import partial

from meta_ads_dagster.config.model import Alerts
from meta_ads_dagster.config.variables import (
    SMTP_HOST,
    SMTP_PASSWORD,
    address_conflict,
    read_variable,
)
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.graph.http.connection import is_loopback

_IMPLICIT_TLS_PORT = 465
_REFUSALS = (smtplib.SMTPRecipientsRefused, smtplib.SMTPNotSupportedError, ValueError)


class MailRefused(MetaAdsError):
    """The mail has certainly not gone. The text quotes no server, since it may repeat a secret."""


class MailUncertain(MetaAdsError):
    """The server went silent, so it may or may not have taken the mail."""


def new_mail(
    sender: str, recipients: Sequence[str], subject: str, text: str, sender_name: str = ""
) -> EmailMessage:
    message = EmailMessage()
    message["Subject"] = " ".join(subject.split())
    message["From"] = Address(sender_name, *sender.rsplit("@", 1))
    message["To"] = ", ".join(recipients)
    message["Date"] = formatdate()
    message["Message-ID"] = make_msgid(domain=sender.rpartition("@")[2])
    message.set_content(text, cte="quoted-printable")
    return message


@contextmanager
def mail_server(alerts: Alerts, timeout: float) -> Iterator[Callable[[EmailMessage], list[str]]]:
    """Logs in, and yields a function that sends a mail and returns the addresses refused."""
    host, port = alerts.smtp_host or "", alerts.smtp_port
    password = read_variable(SMTP_PASSWORD) if alerts.smtp_user else None
    if conflict := address_conflict(SMTP_HOST, host, {SMTP_PASSWORD: password}):
        raise MailRefused(conflict)

    def refusal(error: Exception) -> MailRefused:
        return MailRefused(
            f"{host}:{port} did not take the mail ({type(error).__name__}). Check {SMTP_HOST}, the "
            "port, the user, the password and the addresses, and that the server offers TLS."
        )

    def send(message: EmailMessage) -> list[str]:
        try:
            return list(smtp.send_message(message))
        except (OSError, ValueError) as error:
            # Without an error code from the server, it may have accepted the mail.
            if isinstance(error, _REFUSALS) or getattr(error, "smtp_code", 0) >= 400:
                raise refusal(error) from None
            problem = f"{host}:{port} stopped answering ({type(error).__name__})."
            raise MailUncertain(problem) from None

    def leave() -> None:
        # The mail has gone or failed by now, so an error on QUIT does not matter.
        with suppress(OSError):
            smtp.quit()
        smtp.close()

    # Without this context, smtplib would accept any certificate.
    tls, implicit_tls = ssl.create_default_context(), port == _IMPLICIT_TLS_PORT
    connect = partial(smtplib.SMTP_SSL, context=tls) if implicit_tls else smtplib.SMTP
    with ExitStack() as stack:
        try:
            smtp = connect(host, port, timeout=timeout)
            stack.callback(leave)
            smtp.ehlo_or_helo_if_needed()
            # A relay on this machine often has a self-signed certificate, and needs no TLS unless
            # it offers its login only then.
            hides_login = alerts.smtp_user and not smtp.has_extn("auth")
            if not implicit_tls and (hides_login or not is_loopback(host)):
                smtp.starttls(context=tls)
            if alerts.smtp_user:
                smtp.login(alerts.smtp_user, password or "")
        except (OSError, ValueError) as error:
            raise refusal(error) from None
        yield send
