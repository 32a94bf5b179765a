"""What the reports of an account learn from each other about the size of a synchronous request."""

import asyncio
from collections import Counter

import pytest

from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.insights.read import read_insights
from meta_ads_dagster_tests.graph.reports import Insights, Sink, buckets, days, query
from meta_ads_dagster_tests.graph.scripted import TOO_MUCH, Reply, error, page

UNKNOWN = error(1, 99, status=500)
TOO_MANY_ROWS = error(100, 1487534)
DAY = 24 * 3600
# By level and breakdowns, in the order in which the reports begin.
ROWS_A_DAY = {
    ("ad",): 40,
    ("adset",): 14,
    ("ad", "device_platform"): 120,
    ("campaign",): 5,
    ("ad", "age"): 240,
    ("ad", "age", "gender"): 480,
    ("ad", "gender"): 120,
    ("ad", "country"): 160,
    ("ad", "region"): 280,
}


def report_of(request):
    return (request.params["level"], *request.json("breakdowns", []))


class Meta(Insights):
    """Refuses a synchronous request over `limit`. A row counts as its report's `weights`, or 1."""

    def __init__(self, server, limit, refusal=UNKNOWN, accounts=1):
        super().__init__()
        self.server, self.limit, self.refusal = server, limit, refusal
        self.weights, self.blips = {}, Counter()
        self.memories = {str(number): AccountMemory() for number in range(accounts)}
        self.on_get = self._get

    def rows(self, request):
        if "level" not in request.params:
            return []
        return [{"ad_id": "1"}] * (ROWS_A_DAY[report_of(request)] * len(buckets(request)))

    def _get(self, request):
        rows = self.rows(request)
        report = rows and report_of(request)
        if rows and (self.blips[report] or len(rows) * self.weights.get(report, 1) > self.limit):
            self.blips -= Counter([report])
            self.failed += 1
            return self.refusal
        return page(request, rows)

    def sync(self, length, reports=ROWS_A_DAY):
        """Reads every report of every account at once. Returns the failed calls and the jobs."""

        async def read(account, report):
            asked = query(report[0], breakdowns=report[1:])
            answers = await read_insights(account, asked, days(range(length)), Sink)
            assert sum(len(each.sink.rows) for each in answers) == ROWS_A_DAY[report] * length

        def work(graph):
            accounts = [graph.account(*each) for each in self.memories.items()]
            return asyncio.gather(*(read(each, report) for each in accounts for report in reports))

        self.failed, self.jobs = 0, []
        self.server.run(self, work)
        self.memories = {
            id_: AccountMemory.model_validate_json(memory.model_dump_json())
            for id_, memory in self.memories.items()
        }
        return self.failed, len(self.jobs)


@pytest.mark.parametrize(
    ("refusal", "failed"),
    [
        (UNKNOWN, 2),
        (Reply(b"", 504), 2),
        (error(1, message=TOO_MUCH, status=500), 2),
        (TOO_MANY_ROWS, 1),
    ],
)
def test_one_refusal_teaches_every_report_that_starts_with_it(server, refusal, failed):
    meta = Meta(server, 2000, refusal)

    assert meta.sync(29) == (failed, 6)
    assert meta.sync(8) == (0, 0)


@pytest.mark.parametrize(("limit", "first_jobs"), [(500, 7), (2000, 6), (10_000, 1)])
def test_each_account_finds_its_limit_within_two_refusals(server, limit, first_jobs):
    meta = Meta(server, limit, accounts=2)

    assert meta.sync(29) == (2 * 2, 2 * first_jobs)
    assert meta.sync(8)[0] == 0
    assert sum(meta.sync(8)[0] for _ in range(3)) <= 2 * 2
    assert meta.sync(8)[0] == 0


def test_known_reports_that_grow_past_the_limit_together_fail_once(server):
    meta = Meta(server, 3000)

    assert meta.sync(4) == (0, 0)
    assert meta.sync(29) == (2, 6)


def test_a_report_that_is_costly_for_its_rows_limits_only_itself(server):
    meta = Meta(server, 15_000)
    meta.sync(8)
    meta.weights["ad", "country"] = 100

    assert [meta.sync(8) for _ in range(3)] == [(2, 1), (2, 1), (0, 1)]


@pytest.mark.parametrize("report", [("campaign",), ("ad",), ("ad", "age", "gender")])
def test_a_passing_error_leaves_no_trace_in_the_next_sync(server, report):
    meta = Meta(server, 15_000)
    meta.sync(8)
    meta.blips[report] = 2

    assert meta.sync(8) == (2, 1)
    assert meta.sync(8) == (0, 0)
    assert len(server.requests) == len(ROWS_A_DAY)


def test_a_passing_error_in_an_accounts_first_request_sets_no_limit(server):
    meta = Meta(server, 15_000)
    meta.blips["campaign",] = 2

    assert meta.sync(8, [("campaign",)]) == (2, 1)
    assert meta.sync(200, [("campaign",)]) == (0, 0)
    assert len(server.requests) == 1


def test_a_limit_lasts_for_a_week_and_is_then_found_afresh(server):
    meta = Meta(server, 2000)
    meta.sync(29)
    meta.limit = 15_000

    server.clock.time += 6 * DAY
    assert meta.sync(29)[1] > 0
    server.clock.time += DAY
    assert meta.sync(29) == (0, 0)
    assert len(server.requests) == 13
