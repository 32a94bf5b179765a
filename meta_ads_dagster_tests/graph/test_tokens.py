"""Several tokens: which reads which account, and what a dead one costs."""

import asyncio
import gc
import logging
import math
import re
import warnings
from collections import defaultdict

import polars as pl
import pytest

from meta_ads_dagster import demo
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.graph.errors import (
    AccessDenied,
    AccountTokenRejected,
    MetaError,
    TokenRejected,
)
from meta_ads_dagster.graph.http.connection import Connection, Token
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.insights.fetcher import PageList
from meta_ads_dagster.graph.insights.queries import InsightsQuery, Period
from meta_ads_dagster.graph.insights.read import read_insights
from meta_ads_dagster_tests.graph.clocks import ImpatientClock

NORTH, SOUTH = "EAANorthToken0123456789", "EAASouthToken0123456789"
VARIABLES = tuple(f"META_ADS_ACCESS_TOKEN{name}" for name in ("", "_NORTH", "_SOUTH"))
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

    def spend(self, id_, **options):
        """The account's spend on its first day, or the error."""
        day = self.meta.world.first_day
        query = InsightsQuery(
            "account", ["spend"], (), (), (), None, 1, pl.Schema({"spend": pl.String})
        )

        def read(graph):
            account = graph.account(id_, self.memories[id_])
            return read_insights(account, query, [Period(day, day)], PageList, **options)

        [answer] = self.run(read)
        return answer.error or pl.concat(answer.sink)["spend"].to_list()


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
    assert isinstance(lost, AccountTokenRejected)
    assert "META_ADS_ACCESS_TOKEN_NORTH" in lost.hint
    assert lost.variables == ("META_ADS_ACCESS_TOKEN_NORTH",)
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
    assert raised.value.variables == VARIABLES
    assert {(type(each), each.variables) for each in agency.read()} == {(TokenRejected, VARIABLES)}


def test_when_every_token_is_dead_an_account_names_only_its_own(agency):
    agency.read()
    agency.meta.token_revoked = True
    agency.meta.more_tokens[NORTH].expires_at = 1
    agency.named[1] = Token(f"“{SOUTH}”", name="SOUTH")

    for error, own in zip(agency.read(), (0, 1, 1, 2), strict=True):
        assert (type(error), error.variables) == (TokenRejected, (VARIABLES[own],))
        assert re.findall(r"META_ADS_\w+", str(error)) == [VARIABLES[own]]


@pytest.mark.parametrize("by_job", [False, True])
def test_insights_that_one_token_is_denied_are_read_with_another(agency, by_job):
    shared = agency.ids[2]
    agency.read()
    agency.meta.insights_denied[NORTH] = {shared}
    expected = [row["spend"] for row in agency.meta.world.true_insights(shared)][:1]

    assert agency.spend(shared, force_async=by_job) == expected
    assert agency.spend(shared, force_async=by_job) == expected
    assert {(call.token, call.status) for call in agency.meta.calls} == {(SOUTH, 200)}

    agency.meta.insights_denied = {SOUTH: {shared}}
    assert agency.spend(shared, force_async=by_job) == expected
    assert agency.spend(shared, force_async=by_job) == expected
    assert {(call.token, call.status) for call in agency.meta.calls} == {(NORTH, 200)}


def test_two_tokens_that_each_read_a_part_of_an_account_cost_no_failed_call_later(agency):
    shared = agency.ids[2]
    agency.meta.insights_denied[NORTH] = {shared}
    agency.meta.fail_next(
        demo.GraphError(10),
        math.inf,
        lambda c: (c.token, c.account_id, c.edge) == (SOUTH, shared, "ads"),
    )
    assert agency.spend(shared)

    assert agency.read()[2] == "_NORTH"
    assert {call.status for call in agency.meta.calls} == {200}
    assert agency.spend(shared)
    assert {call.status for call in agency.meta.calls} == {200}


def test_a_field_that_one_token_is_denied_is_read_with_another(agency):
    agency.read()
    agency.meta.fail_next(
        demo.GraphError(200), math.inf, lambda c: c.token == NORTH and "status" in c.names("fields")
    )

    def ads(graph):
        id_ = agency.ids[2]
        return graph.account(id_, agency.memories[id_]).objects("ads", ("id", "status"))

    listing = agency.run(ads)

    assert ([row["status"] for row in listing.rows], listing.skipped) == (["ACTIVE"], [])


def test_insights_that_every_token_is_denied_name_the_variables(agency):
    shared = agency.ids[2]
    agency.meta.insights_denied = {NORTH: {shared}, SOUTH: {shared}}

    denial = agency.spend(shared)

    assert (type(denial), denial.code, denial.variables) == (AccessDenied, 200, ())
    assert re.findall(r"META_ADS_\w+", str(denial)) == [*VARIABLES[1:], VARIABLES[0]]
    assert [call.token for call in agency.meta.calls if call.edge == "insights"] == [NORTH, SOUTH]


@pytest.mark.parametrize("fate", ["Meta rejects", "is not set"])
def test_the_only_token_that_read_the_insights_is_named_once_it_is_gone(agency, fate):
    shared = agency.ids[2]
    agency.meta.insights_denied[NORTH] = {shared}
    agency.spend(shared)
    agency.meta.more_tokens[SOUTH].expires_at = 1
    if fate == "is not set":
        del agency.named[1]

    for _ in range(2):
        assert f"META_ADS_ACCESS_TOKEN_SOUTH, which {fate}" in agency.spend(shared).hint
        assert agency.read()[2] == "_NORTH"


def test_an_account_that_moves_to_another_token_follows_it(agency):
    agency.read()
    agency.meta.more_tokens[NORTH].accounts = set()
    agency.meta.token_accounts.add(agency.ids[1])

    assert agency.read() == ["", "", "_SOUTH", "_SOUTH"]


def test_a_lost_account_is_not_blamed_on_another_accounts_dead_token(agency):
    agency.read()
    agency.meta.more_tokens[NORTH].expires_at = 1
    agency.meta.token_accounts = set()

    assert [type(result) for result in agency.read()] == [
        AccessDenied,
        AccountTokenRejected,
        str,
        str,
    ]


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


def test_a_call_that_outlives_its_client_leaves_no_connection_open(agency):
    async def session():
        agency.meta.latency = 0.2
        async with GraphClient(Connection(agency.meta.token, api_url=agency.meta.url)) as graph:
            call = asyncio.create_task(graph.account_ids())
            await asyncio.sleep(0.1)
        await call

    with warnings.catch_warnings(record=True, action="always") as caught:
        asyncio.run(session())
        gc.collect()
    assert caught == []
