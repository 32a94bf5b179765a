import logging
import os
import socket
import webbrowser
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
from dotenv import dotenv_values

from meta_ads_dagster.cli.token_file import store_token
from meta_ads_dagster.demo import GraphError
from meta_ads_dagster.graph.oauth import App

TOKEN = "META_ADS_ACCESS_TOKEN"


@pytest.fixture
def workspace(make_workspace):
    workspace = make_workspace(tables=["campaigns"])
    del os.environ[TOKEN]
    meta = workspace.meta
    app = f"META_ADS_APP_ID={meta.app_id}\nMETA_ADS_APP_SECRET={meta.app_secret}\n"
    (workspace.folder / ".env").write_text(app)
    return workspace


@pytest.fixture
def login(workspace, monkeypatch):
    """Runs the command with a function in place of the browser."""

    def run(browser, *arguments, status=0):
        monkeypatch.setattr(webbrowser, "open", browser)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        return workspace.run("login", "--port", port, *arguments, status=status)

    return run


def visit(url, **params):
    options = {"follow_redirects": True, "trust_env": False, "verify": False}
    return httpx.get(url, params=params or None, **options)


def query(url):
    return dict(parse_qsl(urlsplit(url).query))


def test_signing_in_stores_a_long_lived_token_that_can_be_renewed(workspace, login, caplog):
    caplog.set_level(logging.DEBUG)
    strays = []

    def browser(url):
        strays.append(visit(query(url)["redirect_uri"], code="other", state="öther").status_code)
        visit(url)

    output = login(browser)

    token = dotenv_values(".env")[TOKEN]
    _, redeem, extend = workspace.meta.calls
    assert strays == [400]
    assert "expires on 2027-05-16" in output
    assert "Warning" not in output
    for secret in (token, workspace.meta.app_secret, extend.params["fb_exchange_token"]):
        assert secret not in output + caplog.text
    assert redeem.params["code"] not in output

    workspace.wait(days=50)
    assert "expires on 2027-07-05" in login(None, "--renew")
    assert [call.params["fb_exchange_token"] for call in workspace.meta.calls] == [token]
    workspace.wait(days=30)
    assert "Valid, has ads_read, expires at 2027-07-05" in workspace.run("check")


@pytest.mark.parametrize(("config_id", "expires"), [("41", True), (" 42 ", False)])
def test_an_app_with_login_for_business_is_sent_its_configuration(
    workspace, login, config_id, expires
):
    workspace.meta.login_configurations = {"41": False, "42": True}
    assert "--config-id" in login(visit, "--timeout", 1, status=1)
    assert "Configurations" in login(visit, "--config-id", "41&scope=x", status=2)

    output = login(visit, "--config-id", config_id)

    assert "scope" not in workspace.meta.calls[0].params
    assert ("expires on 2027-05-16" in output) == expires
    workspace.wait(days=61)
    workspace.run("check", status=int(expires))


def test_a_named_token_is_stored_beside_the_others(workspace, login):
    file = workspace.folder / ".env"
    file.write_text(f"{TOKEN}=first\n{file.read_text().replace('=', '_EMEA=')}")

    login(visit, "--name", "emea")

    stored = dotenv_values(file)
    assert stored[TOKEN] == "first"
    assert stored[f"{TOKEN}_EMEA"].startswith("EAAIssued")


def test_a_variable_that_hides_the_new_token_is_pointed_out(workspace, login):
    os.environ[TOKEN] = workspace.meta.token

    assert f"Warning: {TOKEN} is also set in the environment" in login(visit)


def test_a_sign_in_that_fails_says_why_and_changes_nothing(workspace, login):
    before = (workspace.folder / ".env").read_bytes()

    def decline(url):
        asked = query(url)
        visit(asked["redirect_uri"], state=asked["state"], error_description="Permissions error")

    assert "'Permissions error'" in login(decline, status=1)
    assert "redirect URI http://localhost:" in login(lambda url: None, "--timeout", 1, status=1)
    assert "--port" in login(None, "--port", workspace.meta.port, status=1)
    assert f"no {TOKEN} to renew" in login(None, "--renew", status=2)

    workspace.meta.fail_next(
        GraphError(1, message=f"Bad secret {workspace.meta.app_secret} for an-old-one")
    )
    os.environ[TOKEN] = "an-old-one"
    assert "Bad secret [redacted] for [redacted]" in login(None, "--renew", status=1)
    assert (workspace.folder / ".env").read_bytes() == before


def test_what_is_lacking_is_said_before_the_browser_opens(make_workspace):
    workspace = make_workspace()
    assert "needs your own Meta app" in workspace.run("login", status=2)

    os.environ.update(
        META_ADS_APP_ID=workspace.meta.app_id, META_ADS_APP_SECRET=workspace.meta.app_secret
    )
    (workspace.folder / ".env").mkdir()
    assert "is a folder" in workspace.run("login", status=2)


def test_metas_own_dialog_is_on_another_host_than_its_api():
    url = App("1", "secret", "https://graph.facebook.com/", "v27.0").dialog_url("http://x/", "s")

    assert url.startswith("https://www.facebook.com/v27.0/dialog/oauth?")
    assert query(url)["scope"] == "ads_read"
    assert "secret" not in url


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (None, f"{TOKEN}=new\n"),
        ("A=1", f"A=1\n{TOKEN}=new\n"),
        ("\ufeffA=é\r\n", f"\ufeffA=é\r\n{TOKEN}=new\r\n"),
        (f"\ufeff{TOKEN}=old\r\n\r\n# B\r\n", f"\ufeff{TOKEN}=new\r\n\r\n# B\r\n"),
        (f"A=1\n\nexport {TOKEN.lower()} = 'old'\nB=2", f"A=1\n\nexport {TOKEN}=new\nB=2"),
        (f"{TOKEN}=\n# {TOKEN}=a\n{TOKEN}=b", f"{TOKEN}=new\n# {TOKEN}=a\n{TOKEN}=new\n"),
        (f'A="\n{TOKEN}=a\n"\nnot ours\n', f'A="\n{TOKEN}=a\n"\nnot ours\n{TOKEN}=new\n'),
    ],
)
def test_the_rest_of_the_file_stays_and_only_its_owner_can_read_it(
    tmp_path, monkeypatch, before, after
):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / ".env"
    if before:
        file.write_bytes(before.encode())
        file.chmod(0o644)

    store_token(TOKEN, "new")

    assert file.read_bytes() == after.encode()
    assert file.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [file]
