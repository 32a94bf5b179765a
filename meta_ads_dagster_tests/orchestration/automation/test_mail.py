"""Mail to a real server on loopback, with TLS and a login."""

import os
import ssl
from contextlib import contextmanager
from pathlib import Path

import pytest
import trustme

from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.operations import channels
from meta_ads_dagster.operations import mail as mail_module
from meta_ads_dagster_tests.orchestration.automation.inboxes import SMTP_PASSWORD, mail_server


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["STARTTLS", "STARTTLS on this machine", "TLS from the start"])
def secure_server(request, tmp_path, monkeypatch):
    @contextmanager
    def serve(name="127.0.0.1", trusted=True):
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(name).configure_cert(context)
        (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
        os.environ["SSL_CERT_FILE"] = str(tmp_path / "ca.pem")
        is_implicit = request.param == "TLS from the start"
        with mail_server(**{"ssl_context" if is_implicit else "tls_context": context}) as inbox:
            if is_implicit:
                port = int(os.environ["META_ADS_SMTP_PORT"])
                monkeypatch.setattr(mail_module, "_IMPLICIT_TLS_PORT", port)
            if request.param == "STARTTLS":
                monkeypatch.setattr(mail_module, "is_loopback", lambda host: False)
            yield inbox

    return serve


def sender():
    return channels.channels(load_settings().alerts)["e-mail"]


def test_the_login_and_the_message_travel_encrypted(secure_server):
    with secure_server() as inbox:
        sender()("The token expires", "Größe")

    assert inbox.logins == [("meta-ads", SMTP_PASSWORD)]
    assert inbox.encrypted == [True, True]
    [message] = inbox.received
    assert (message["To"], message["Subject"]) == ("ops@example.com", "The token expires")
    assert message.get_content().strip() == "Größe"


@pytest.mark.parametrize("certificate", [{"trusted": False}, {"name": "other.test"}], ids=str)
def test_a_server_with_a_wrong_certificate_gets_no_password(secure_server, certificate):
    refusal = pytest.raises(channels.NotDelivered, match="SSLCertVerificationError")
    with secure_server(**certificate) as inbox, refusal:
        sender()("Title", "Text")

    assert (inbox.logins, inbox.received) == ([], [])


def test_a_wrong_password_is_reported_and_not_repeated(secure_server):
    with secure_server() as inbox:
        os.environ["META_ADS_SMTP_PASSWORD"] = "mistyped"
        with pytest.raises(channels.NotDelivered, match="SMTPAuthenticationError") as caught:
            sender()("Title", "Text")

    assert inbox.received == []
    assert "mistyped" not in str(caught.value)


@pytest.mark.parametrize("new_host", ["META_ADS_SMTP_HOST=localhost", ""])
def test_the_next_servers_password_never_goes_to_the_last_server(mail, new_host):
    os.environ["DAGSTER_IS_DEV_CLI"] = "1"
    Path(".env").write_text(f"META_ADS_SMTP_HOST=127.0.0.1\nMETA_ADS_SMTP_PASSWORD={SMTP_PASSWORD}")
    send = sender()
    send("Title", "Text")

    Path(".env").write_text(f"{new_host}\nMETA_ADS_SMTP_PASSWORD=for-the-next-server")
    load_settings()

    with pytest.raises(channels.NotDelivered, match="META_ADS_SMTP_PASSWORD is not sent"):
        send("Title", "Text")
    assert mail.logins == [("meta-ads", SMTP_PASSWORD)]
