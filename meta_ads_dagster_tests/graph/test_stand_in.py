"""The client against the stand-in for Meta, held to the stand-in's true answers."""

import asyncio
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from meta_ads_dagster.demo import StandIn, World
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.graph.errors import AccessDenied, TokenRejected
from meta_ads_dagster.graph.http.connection import Connection
from meta_ads_dagster.graph.insights.queries import InsightsQuery, Period
from meta_ads_dagster.graph.insights.read import read_insights
from meta_ads_dagster_tests.graph.clocks import ScaledClock
from meta_ads_dagster_tests.graph.reports import Sink

NOW = datetime(2026, 12, 20, 12, tzinfo=UTC).timestamp()
FIELDS = ("ad_id", "spend", "impressions")
COLUMNS = ("date_start", "date_stop", "gender", *FIELDS)


@pytest.fixture(scope="module")
def world():
    return World.generate(accounts=2, ads=12, days=30, clock=lambda: NOW)


def run(meta, work, clock=None, secret=None):
    async def session():
        connection = Connection(meta.token, secret, meta.url)
        async with GraphClient(connection, clock=clock or ScaledClock(500)) as graph:
            return await work(graph, graph.account(meta.world.account_ids[0]))

    return asyncio.run(session())


async def read_report(world, account, numbers, **options):
    """Reads some days by gender, and checks them."""
    schema = pl.Schema(dict.fromkeys(COLUMNS, pl.String))
    query = InsightsQuery(
        "ad", FIELDS, ("gender",), ("action_type",), ("7d_click",), "mixed", 1, schema
    )
    days = [world.first_day + timedelta(number) for number in numbers]
    answers = await read_insights(
        account, query, [Period(day, day) for day in days], Sink, **options
    )
    assert [answer.error for answer in answers if answer.error] == []
    return sorted(row for answer in answers for row in answer.sink.rows)


def true_report(world, numbers):
    days = {str(world.first_day + timedelta(number)) for number in numbers}
    rows = world.true_insights(world.account_ids[0], fields=FIELDS, breakdowns=["gender"])
    wanted = sorted(
        tuple(row[name] for name in COLUMNS) for row in rows if row["date_start"] in days
    )
    assert wanted
    return wanted


@pytest.mark.parametrize(
    ("settings", "numbers", "most_calls"),
    [
        ({}, range(30), 1),
        ({}, [0, 3, 4, 20, 29], 1),
        ({"page_cap": 100}, range(30), 10),
        ({"heavy_page_limits": {"insights": 500}}, range(30), 6),
        ({"heavy_page_limits": {"insights": 400}}, range(30), 12),
        ({"sync_row_limit": 10, "numeric_job_ids": True}, range(30), 4),
        ({"sync_row_limit": 10, "async_row_limit": 200}, range(30), 30),
        ({"sync_row_limit": 10, "async_row_limit": 20}, [20], 30),
    ],
)
def test_a_report_is_true_however_it_has_to_be_cut(world, settings, numbers, most_calls):
    with StandIn(world, **settings) as meta:
        rows = run(meta, lambda graph, account: read_report(world, account, numbers))

    assert rows == true_report(world, numbers)
    assert len(meta.calls) <= most_calls


@pytest.mark.parametrize("seed", range(20))
def test_one_response_in_five_failing_changes_nothing(world, seed):
    async def work(graph, account):
        return await asyncio.gather(
            account.objects("ads", ["id", "name"], page_size=3),
            *(read_report(world, account, range(30), force_async=job) for job in (False, True) * 3),
        )

    with StandIn(world, fault_rate=0.2, fault_seed=seed, page_cap=100) as meta:
        ads, *reports = run(meta, work)

    assert any(call.fault for call in meta.calls)
    assert sorted(row["id"] for row in ads.rows) == sorted(world.ad_ids(world.account_ids[0]))
    assert reports == [true_report(world, range(30))] * 6


@pytest.mark.parametrize("decay", ["linear", "window"])
def test_the_limited_tier_is_never_blocked(world, decay):
    clock = ScaledClock(1500)

    def work(graph, account):
        return asyncio.gather(
            *(account.objects("ads", ["id"], page_size=2) for _ in range(10)),
            *(read_report(world, account, [20], force_async=True) for _ in range(52)),
        )

    with StandIn(world, tier="limited", score_decay=decay, clock=clock.now, job_seconds=5) as meta:
        run(meta, work, clock)

    points = sum(3 if call.method == "POST" else 1 for call in meta.calls)
    assert meta.quota.blocked_calls == 0
    assert points > 5 * 60


@pytest.mark.parametrize("listed", [True, False])
def test_deleted_ads(world, listed):
    ads = world.true_objects(world.account_ids[0], "ads")
    deleted = {ad["id"] for ad in ads if ad["effective_status"] == "DELETED"}
    others = {ad["id"] for ad in ads} - deleted

    def work(graph, account):
        return asyncio.gather(
            account.objects("ads", ["id"]),
            account.deleted("ad"),
            account.living("ad", [*deleted, *others, "404"]),
        )

    with StandIn(world, lists_deleted_objects=listed) as meta:
        listing, found_deleted, living = run(meta, work)

    assert deleted
    assert {row["id"] for row in found_deleted} == (deleted if listed else set())
    assert {row["id"] for row in listing.rows} == others | {row["id"] for row in found_deleted}
    assert living == others


def test_broken_creatives_cost_only_themselves(world):
    ids = [row["id"] for row in world.true_objects(world.account_ids[0], "adcreatives")]
    fields = ["id", "name", "object_story_spec"]

    with StandIn(world, unreadable_creatives={ids[2]}, incomplete_creatives={ids[7]}) as meta:
        listing = run(meta, lambda graph, account: account.objects("adcreatives", fields))

    assert {row["id"] for row in listing.rows if "name" in row} == set(ids) - {ids[7]}
    assert {(skipped.object_id, skipped.field) for skipped in listing.skipped} == {
        (ids[2], "object_story_spec"),
        (ids[7], "object_story_spec"),
        (ids[7], "name"),
    }


def test_the_token_its_accounts_and_a_forbidden_field(world):
    async def work(graph, account):
        with pytest.raises(AccessDenied):
            await graph.account("404").node(["id", "name"])
        node = await account.node(["id", "name", "owner", "currency", "business"])
        return await graph.account_ids(), await graph.tokens[0].info(meta.app_id), node

    with StandIn(world, require_proof=True) as meta:
        ids, token, node = run(meta, work, secret=meta.app_secret)
        with pytest.raises(TokenRejected, match="META_ADS_APP_SECRET"):
            run(meta, work)

    assert (ids, token) == (world.account_ids, (True, ("ads_read",), None))
    assert sorted(node.rows[0]) == ["currency", "id", "name"]
    assert sorted(skipped.field for skipped in node.skipped) == ["business", "owner"]
