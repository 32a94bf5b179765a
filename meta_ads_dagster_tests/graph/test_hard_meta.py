"""The client against the stand-in's worst faults: each costs only what it touches."""

import asyncio
import logging
import math
import time
import tracemalloc
from datetime import timedelta

import polars as pl
import pytest

from meta_ads_dagster.demo import StandIn, World
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.graph.errors import Refused, TooMuchData, Unavailable
from meta_ads_dagster.graph.http import paging, transport
from meta_ads_dagster.graph.http.connection import Connection
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.insights.narrowing import Omission
from meta_ads_dagster.graph.insights.queries import InsightsQuery, Period
from meta_ads_dagster.graph.insights.read import read_insights
from meta_ads_dagster_tests.graph.clocks import ImpatientClock
from meta_ads_dagster_tests.graph.reports import Sink

FIELDS = ("ad_id", "spend", "impressions", "ad_name", "clicks", "reach")
COLUMNS = ("date_start", *FIELDS)
QUERY = InsightsQuery(
    "ad", FIELDS, (), (), (), None, 1, pl.Schema(dict.fromkeys(COLUMNS, pl.String))
)


@pytest.fixture(scope="module")
def world():
    return World.generate(accounts=1, ads=6, days=4, steady=True)


class Session:
    """Reads of one account that share a clock and a memory, as successive syncs do."""

    def __init__(self, meta):
        self.meta, self.world = meta, meta.world
        self.account = self.world.account_ids[0]
        self.ads = self.world.ad_ids(self.account)
        self.days = [self.world.first_day + timedelta(number) for number in range(3)]
        self.clock, self.memory = ImpatientClock(), AccountMemory()

    def run(self, work, version="v27.0"):
        async def session():
            connection = Connection(self.meta.token, None, self.meta.url, version)
            async with GraphClient(connection, clock=self.clock) as self.graph:
                return await work(self.graph.account(self.account, self.memory))

        self.meta.calls.clear()
        return asyncio.run(session())

    def read(self, can_omit=True):
        periods = [Period(day, day) for day in self.days]
        return self.run(lambda a: read_insights(a, QUERY, periods, Sink, can_omit=can_omit))

    def true_rows(self):
        """The true rows, less what is broken."""
        rows = set()
        for row in self.world.true_insights(self.account, fields=FIELDS):
            for day in (day for day in self.days if str(day) == row["date_start"]):
                lost = self.meta.broken_insights.get((row["ad_id"], day), ())
                if "spend" not in lost:
                    rows.add(tuple(None if name in lost else row.get(name) for name in COLUMNS))
        return sorted(rows)

    @property
    def failures(self):
        return sum(call.status != 200 for call in self.meta.calls)


@pytest.fixture
def session(world):
    with StandIn(world) as meta:
        yield Session(meta)


def rows_of(answers):
    return sorted(row for answer in answers if answer.sink for row in answer.sink.rows)


def omissions_of(answers):
    return [omission for answer in answers for omission in answer.omissions]


@pytest.mark.parametrize(
    ("broken", "omitted"),
    [({"clicks"}, ("clicks",)), ({"ad_name", "reach"}, ("ad_name", "reach")), ({"spend"}, ())],
)
def test_one_broken_ad_costs_its_fields_on_its_day_and_is_remembered(session, broken, omitted):
    ad, day = session.ads[2], session.days[1]
    session.meta.broken_insights = {(ad, day): broken}

    for _ in range(2):
        answers = session.read()
        assert rows_of(answers) == session.true_rows()
        assert omissions_of(answers) == [Omission(ad, (Period(day, day),), omitted)]
    assert session.failures == 0
    assert len(session.meta.calls) <= 7

    session.meta.broken_insights = {}
    session.memory.omissions[0].failed_at -= 24 * 3600
    answers = session.read()
    assert rows_of(answers) == session.true_rows()
    assert omissions_of(answers) == session.memory.omissions == []


def test_an_ad_that_is_broken_every_day_is_then_left_out_in_one_request(session):
    session.meta.broken_insights = {(session.ads[0], day): {"clicks"} for day in session.days}

    assert rows_of(session.read()) == session.true_rows()
    answers = session.read()

    assert rows_of(answers) == session.true_rows()
    assert [len(omission.periods) for omission in omissions_of(answers)] == [3]
    assert len(session.meta.calls) <= 4


def test_nothing_is_left_out_unless_the_caller_allows_it(session):
    session.meta.broken_insights = {(session.ads[0], session.days[0]): {"clicks"}}

    answers = session.read(can_omit=False)

    assert [type(answer.error) for answer in answers if answer.error] == [TooMuchData]
    assert omissions_of(answers) == []


def test_jobs_that_all_fail_blame_no_ad(session):
    session.days, session.meta.sync_row_limit = session.days[:1], 1
    session.meta.fail_next("job_failed", math.inf, lambda call: "spend" in call.params["fields"])

    [answer] = session.read()

    assert isinstance(answer.error, TooMuchData)
    assert session.memory.omissions == []
    assert sum(call.kind == "start_job" for call in session.meta.calls) < 30


@pytest.mark.parametrize("fault", ["unavailable", "unknown_error", "html_error"])
def test_an_outage_costs_a_few_calls_and_ends_when_meta_is_back(session, fault):
    def every_edge(account):
        edges = ("campaigns", "adsets", "ads", "adcreatives", "adimages", "advideos", "activities")
        reads = (account.objects(edge, ["id"]) for edge in edges)
        return asyncio.gather(*reads, return_exceptions=True)

    session.meta.fail_next(fault, math.inf)
    for most_calls in (12, 2):
        assert all(isinstance(result, Unavailable) for result in session.run(every_edge))
        assert len(session.meta.calls) <= most_calls
        assert all(isinstance(answer.error, Unavailable) for answer in session.read())
        assert len(session.meta.calls) <= most_calls

    session.meta.clear_faults()
    assert rows_of(session.read()) == session.true_rows()
    assert session.memory.sizes == {}


def list_ads(account):
    return account.objects("ads", ["id"])


def test_a_response_that_drips_is_given_up(session, monkeypatch):
    monkeypatch.setattr(transport, "SECONDS_FOR_ANY_BODY", 0.15)
    session.meta.fail_next("drip", math.inf)
    began = time.monotonic()

    with pytest.raises(Unavailable):
        session.run(list_ads)

    assert time.monotonic() - began < 10


def test_a_gzip_bomb_is_refused_before_it_is_unpacked(session, monkeypatch):
    monkeypatch.setattr(transport, "LARGEST_BODY", 4 * 2**20)
    session.meta.fail_next("gzip_bomb", math.inf)
    tracemalloc.start()
    try:
        [answer] = session.read()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert isinstance(answer.error, Refused)
    assert len(session.meta.calls) == 2
    assert peak < 100 * 2**20


@pytest.mark.parametrize("limit", ["MOST_IDLE_PAGES", "MOST_PAGES"])
def test_cursors_that_never_end_are_given_up(session, monkeypatch, limit):
    monkeypatch.setattr(paging, limit, 10)
    session.meta.fail_next("endless_cursor", math.inf)

    with pytest.raises(Unavailable):
        session.run(list_ads)
    assert len(session.meta.calls) <= 11
    assert isinstance(session.read()[0].error, Unavailable)
    assert len(session.meta.calls) <= 11


def test_escape_codes_do_not_reach_an_error(session):
    session.meta.fail_next("escape_codes", math.inf)

    [answer] = session.read()

    assert "Invalid parameter" in str(answer.error)
    assert str(answer.error).isprintable()


@pytest.mark.parametrize(("version", "warnings"), [("v22.0", 1), ("v27.0", 0)])
def test_an_answer_from_another_version_is_reported_once(session, caplog, version, warnings):
    session.meta.upgrades_old_versions = True

    session.run(lambda account: asyncio.gather(list_ads(account), list_ads(account)), version)

    logged = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    assert logged == [session.graph.version_warning] * warnings
    assert all(part in text for text in logged for part in ("v22.0", "v23.0", "auto-upgraded"))
