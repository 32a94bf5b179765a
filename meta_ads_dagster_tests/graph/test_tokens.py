"""Several tokens: which reads which account, and what a dead one costs."""

import asyncio
import gc
import logging
import warnings
from collections import defaultdict

import pytest

from meta_ads_dagster import demo
from meta_ads_dagster.graph import (
    AccessDenied,
    AccountMemory,
    Connection,
    GraphClient,
    MetaError,
    Token,
    TokenLost,
    TokenRejected,
)
from meta_ads_dagster_tests.graph.clocks import ImpatientClock

NORTH, SOUTH = "EAANorthToken0123456789", "EAASouthToken0123456789"
SOUTH_SECRET = "5outh5ecret0123456789abcdef"


@pytest.fixture(scope="module")
def world():
    return demo.World.generate(accounts=4, ads=1, days=1)


class Agency:
    """The unnamed token reads account 0, NORTH reads 1 and 2, and SOUTH reads 2 and 3."""

    def __init__(self, meta):
        self.meta, self.ids = meta, meta.world.account_ids
        meta.token_accounts = {self.ids[0]}
        meta.more_tokens = {
            NORTH: demo.Token(set(self.ids[1:3])),
            SOUTH: demo.Token(set(self.ids[2:]), app_id="7", app_secret=SOUTH_SECRET),
        }
        self.named = [Token(NORTH, name="NORTH"), Token(SOUTH, SOUTH_SECRET, "7", "SOUTH")]
        self.memories = defaultdict(AccountMemory)

    def run(self, work):
        async def session():
            meta = self.meta
            connection = Connection(meta.token, api_url=meta.url, named_tokens=tuple(self.named))
            async with GraphClient(connection, clock=ImpatientClock()) as self.graph:
                return await work(self.graph)

        self.meta.calls.clear()
        return asyncio.run(session())

    def read(self, fields=("id",)):
        """For each account, the end of the variable that read it, or the error."""

        async def read(graph, id_):
            account = graph.account(id_, self.memories[id_])
            try:
                await asyncio.gather(*(account.objects(e, fields) for e in ("ads", "campaigns")))
            except MetaError as error:
                return error
            return account.memory.token.removeprefix("META_ADS_ACCESS_TOKEN")

        return self.run(lambda graph: asyncio.gather(*(read(graph, id_) for id_ in self.ids)))


@pytest.fixture
def agency(world):
    with demo.StandIn(world, echo_token=True) as meta:
        yield Agency(meta)


def test_each_account_finds_its_token_without_a_failed_call_and_keeps_it(agency):
    assert agency.run(GraphClient.account_ids) == agency.ids

    for calls in (3 + 4 + 8, 8):
        assert agency.read() == ["", "_NORTH", "_NORTH", "_SOUTH"]
        assert [call.status for call in agency.meta.calls] == [200] * calls


@pytest.mark.parametrize("is_remembered", [True, False])
def test_a_dead_token_stops_only_what_no_other_can_read(agency, caplog, is_remembered):
    caplog.set_level(logging.DEBUG)
    if is_remembered:
        agency.read()
    agency.meta.more_tokens[NORTH].expires_at = 1

    first, lost, shared, last = agency.read()

    assert (first, shared, last) == ("", "_SOUTH", "_SOUTH")
    assert isinstance(lost, TokenLost)
    assert "META_ADS_ACCESS_TOKEN_NORTH" in lost.hint
    assert not any(secret in f"{lost} {caplog.text}" for secret in (NORTH, SOUTH, SOUTH_SECRET))
    assert agency.run(GraphClient.account_ids) == [agency.ids[0], *agency.ids[2:]]
    assert list(agency.graph.token_errors) == ["META_ADS_ACCESS_TOKEN_NORTH"]


def test_when_every_token_is_dead_the_run_stops_and_all_are_named(agency):
    agency.meta.token_revoked = True
    agency.meta.more_tokens[NORTH].expires_at = 1
    agency.named[1] = Token(SOUTH, "the-secret-of-another-app", name="SOUTH")

    with pytest.raises(TokenRejected) as raised:
        agency.run(GraphClient.account_ids)

    for variable in ("ACCESS_TOKEN.", "ACCESS_TOKEN_NORTH", "APP_SECRET_SOUTH"):
        assert f"META_ADS_{variable}" in raised.value.hint
    assert {type(result) for result in agency.read()} == {TokenRejected}


def test_an_account_that_moves_to_another_token_follows_it(agency):
    agency.read()
    agency.meta.more_tokens[NORTH].accounts = set()
    agency.meta.token_accounts.add(agency.ids[1])

    assert agency.read() == ["", "", "_SOUTH", "_SOUTH"]


def test_a_lost_account_is_not_blamed_on_another_accounts_dead_token(agency):
    agency.read()
    agency.meta.more_tokens[NORTH].expires_at = 1
    agency.meta.token_accounts = set()

    assert [type(result) for result in agency.read()] == [AccessDenied, TokenLost, str, str]


def test_a_forbidden_field_changes_no_token(agency):
    expected = agency.read()
    agency.meta.forbidden_fields.add("status")

    assert agency.read(("id", "status")) == expected


@pytest.mark.parametrize("left", [0, 1])
def test_a_token_that_was_taken_out_is_named(agency, left):
    agency.read()
    del agency.named[left:]

    denial = agency.read()[3]

    assert isinstance(denial, AccessDenied)
    assert "META_ADS_ACCESS_TOKEN_SOUTH" in denial.hint


def test_each_token_is_described_by_its_own_app(agency):
    agency.meta.token_can_debug_itself = False
    agency.meta.more_tokens[SOUTH].expires_at = 4_000_000_000

    infos = agency.run(lambda graph: asyncio.gather(*(token.info() for token in graph.tokens)))

    assert [info and info.expires_at.timestamp() for info in infos] == [None, None, 4_000_000_000]


def test_a_users_own_call_gets_the_accounts_token(agency):
    path = f"act_{agency.ids[3]}"

    assert agency.run(lambda graph: graph.get(path))["id"] == path


def test_a_call_that_outlives_its_client_leaves_no_connection_open(agency):
    async def session():
        agency.meta.latency = 0.2
        async with GraphClient(Connection(agency.meta.token, api_url=agency.meta.url)) as graph:
            call = asyncio.create_task(graph.get(f"act_{agency.ids[0]}"))
            await asyncio.sleep(0.1)
        await call

    with warnings.catch_warnings(record=True, action="always") as caught:
        asyncio.run(session())
        gc.collect()
    assert caught == []
