"""Secrets, retries and the calls that belong to no account."""

import asyncio
import hashlib
import hmac
import logging
import socket
import traceback
from datetime import UTC, datetime

import pytest

from meta_ads_dagster.graph.client import GraphClient, TokenInfo
from meta_ads_dagster.graph.errors import MetaError, Refused, TokenRejected, Unavailable
from meta_ads_dagster.graph.http.bodies import parse_object
from meta_ads_dagster.graph.http.connection import Connection
from meta_ads_dagster_tests.graph.clocks import START
from meta_ads_dagster_tests.graph.scripted import (
    DROP,
    SECRET,
    TOKEN,
    Reply,
    error,
    in_turn,
    page,
)

PROOF = hmac.new(SECRET.encode(), TOKEN.encode(), hashlib.sha256).hexdigest()


def get(graph):
    return graph._channel.call(
        "act_1", {"fields": "name", "filtering": [{"a": True}]}, parse_object
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"api_url": "http://graph.facebook.com"},
        {"api_url": "http://127.0.0.1.example.com"},
        {"api_url": "graph.facebook.com"},
        {"api_url": "https://user:password@graph.facebook.com"},
        {"api_url": "https://graph.facebook.com:port"},
        {"api_version": "../v27.0"},
        {"access_token": ""},
        {"access_token": f"{TOKEN}\n"},
        {"access_token": f"“{TOKEN}”"},
    ],
)
def test_unsafe_settings_are_refused_without_showing_the_token(settings):
    with pytest.raises(ValueError, match="META_ADS_") as raised:
        Connection(**{"access_token": TOKEN, **settings})

    assert TOKEN not in str(raised.value)


@pytest.mark.parametrize("url", ["http://localhost:1", "http://[::1]:1/", "https://example.com/a"])
def test_a_connection_keeps_its_secrets_out_of_its_repr(url):
    assert (
        repr(Connection(TOKEN, SECRET, url)) == f"Connection(api_url={url!r}, api_version='v27.0')"
    )


def test_the_token_is_a_header_and_the_proof_a_parameter(server):
    server.run(in_turn({}), get, secret=SECRET)

    [request] = server.requests
    assert request.headers["authorization"] == f"Bearer {TOKEN}"
    assert request.params == {
        "fields": "name",
        "filtering": '[{"a":true}]',
        "appsecret_proof": PROOF,
    }


ECHO = f"Malformed {TOKEN}, {SECRET} and {PROOF}"


@pytest.mark.parametrize(
    "reply",
    [
        error(190, message=ECHO),
        error(2, message=ECHO),
        error(17, error_user_msg=ECHO),
        Reply(f'{{"paging":{{"next":"{ECHO}'.encode()),
        Reply(b"", 302, {"location": "/elsewhere"}),
        DROP,
    ],
)
def test_no_secret_reaches_an_error_or_a_log(server, caplog, reply):
    caplog.set_level(logging.DEBUG)

    async def work(graph):
        await asyncio.gather(graph.tokens[0].info("7"), return_exceptions=True)
        await get(graph)

    with pytest.raises(MetaError) as raised:
        server.run(in_turn(reply), work, secret=SECRET)

    shown = caplog.text + "".join(traceback.format_exception(raised.value))
    assert "connect_tcp" in shown
    assert not any(secret in shown for secret in (TOKEN, SECRET, PROOF))
    assert raised.value.__context__ is None


def test_a_link_nested_in_an_object_loses_its_secrets(server):
    link = f"https://x.invalid/?access_token={TOKEN}&appsecret_proof={PROOF}"

    assert server.run(in_turn({"next": link}), get, secret=SECRET) == {
        "next": "https://x.invalid/?access_token=[redacted]&appsecret_proof=[redacted]"
    }


def test_a_redirect_is_not_followed(server):
    with pytest.raises(Refused, match="redirect"):
        server.run(in_turn(Reply(b"", 307, {"location": "/v27.0/other"}), {}), get)

    assert len(server.requests) == 1


def test_after_a_dead_token_no_account_makes_another_call(server):
    async def work(graph):
        for account_id in "123":
            with pytest.raises(TokenRejected, match="has expired"):
                await graph.account(account_id).node(["name"])
        return graph.calls

    assert server.run(in_turn(error(190, 463, "Session has expired")), work) == 1


def test_broken_responses_are_retried_and_counted(server):
    script = in_turn(
        DROP,
        Reply(b'{"name":"cut sh'),
        Reply(b"<html>Bad gateway</html>", 502),
        Reply(b"not gzip", headers={"content-encoding": "gzip"}),
        [],
        {"name": "Shop"},
    )

    async def work(graph):
        return await get(graph), graph.calls

    assert server.run(script, work) == ({"name": "Shop"}, 6)


def test_a_server_that_is_not_there_fails_everything_within_15_seconds(server):
    async def work(_):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            connection = Connection(TOKEN, api_url=f"http://127.0.0.1:{closed.getsockname()[1]}")
            async with GraphClient(connection, clock=server.clock) as graph:
                for account_id in range(20):
                    with pytest.raises(Unavailable, match=r"Cannot connect.*META_ADS_API_URL"):
                        await graph.account(str(account_id)).node(["name"])

    server.run(None, work)

    assert server.clock.now() - START < 15


def test_every_page_of_accounts_is_read(server):
    def script(request):
        request.params["limit"] = "25"
        return page(request, [{"id": f"act_{number}"} for number in range(105)])

    assert server.run(script, GraphClient.account_ids) == [str(number) for number in range(105)]


def test_an_account_has_one_client_and_a_numeric_id():
    graph = GraphClient(Connection(TOKEN, api_url="http://127.0.0.1:1"))

    assert graph.account("act_1") is graph.account("1")
    with pytest.raises(ValueError, match="not an ad account id"):
        graph.account("1/../me")


@pytest.mark.parametrize(
    ("expiry", "expected"), [(0, None), (1798761600, datetime(2027, 1, 1, tzinfo=UTC))]
)
def test_the_app_asks_about_the_token(server, expiry, expected):
    answer = {"data": {"is_valid": True, "scopes": ["ads_read"], "expires_at": expiry}}

    info = server.run(in_turn(answer), lambda graph: graph.tokens[0].info("7"), secret=SECRET)

    assert info == TokenInfo(True, ("ads_read",), expected)
    assert server.requests[0].headers["authorization"] == f"Bearer 7|{SECRET}"


def test_a_wrong_app_id_does_not_condemn_the_token(server):
    async def work(graph):
        return await graph.tokens[0].info("7"), await get(graph)

    assert server.run(in_turn(error(190), {"id": "1"}), work, secret=SECRET) == (None, {"id": "1"})


def test_a_token_is_redacted_in_its_url_encoding_too():
    connection = Connection("1234567890|abcdefghijklmnop")

    assert connection.redact("Bad 1234567890%7Cabcdefghijklmnop") == "Bad [redacted]"


@pytest.mark.parametrize(
    "name", ["access_token", "appsecret_proof", "input_token", "client_secret"]
)
def test_a_secret_other_than_ours_is_known_by_its_parameter(server, name):
    reply = error(100, message=f"Bad link /me?{name}=hunter2&limit=5")

    with pytest.raises(Refused) as raised:
        server.run(in_turn(reply), get)

    assert f"/me?{name}=[redacted]&limit=5" in str(raised.value)
