"""How periods become requests, and what happens when Meta finds them too heavy."""

import asyncio
import random
from itertools import pairwise

import pytest

from meta_ads_dagster.graph.errors import (
    AccessDenied,
    OutOfTime,
    Refused,
    TokenRejected,
    TooMuchData,
)
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster.graph.insights.read import read_insights
from meta_ads_dagster_tests.graph.reports import (
    FIELDS,
    Insights,
    Sink,
    buckets,
    day,
    days,
    query,
    status,
)
from meta_ads_dagster_tests.graph.scripted import DROP, TOO_MUCH, Reply, error, in_turn

HEAVY = error(1, message=TOO_MUCH, status=500)
TOO_MANY_ROWS = error(100, 1487534)
TOO_LARGE = status("Job Failed", error_code=-3, error_subcode=1504045, error_message="Too large")


def expecting(rows_per_day):
    return AccountMemory(rows_per_period={query().grain: rows_per_day})


def jobs_fail_above(insights, most_rows):
    insights.on_get = lambda request: request.fields == FIELDS and TOO_MANY_ROWS
    insights.on_poll = lambda job, request: len(insights.rows(job)) > most_rows and TOO_LARGE


def test_a_year_of_a_small_report_is_one_call(server):
    insights, memory = Insights(), AccountMemory()

    insights.assert_complete(insights.read(server, days(range(365)), memory=memory))

    [request] = server.requests
    assert {"ARCHIVED", "DELETED"} < set(request.filter("ad.effective_status"))
    assert "time_ranges" not in request.params
    assert list(memory.rows_per_period.values()) == [3]


def test_nothing_asked_and_nothing_found(server):
    insights = Insights(ads=0)

    assert insights.read(server, []) == []
    assert [answer.sink.rows for answer in insights.read(server, days([0]))] == [[]]


@pytest.mark.parametrize(
    ("level", "node", "path"), [("account", None, "act_1/insights"), ("ad", "77", "77/insights")]
)
def test_the_account_and_single_objects_are_read_unfiltered(server, level, node, path):
    Insights().read(server, days([0]), query(level), node=node)

    assert [(r.path, r.json("filtering")) for r in server.requests] == [(path, None)]


def test_scattered_days_share_a_request_and_a_long_stretch_has_its_own(server):
    insights = Insights()

    answers = insights.read(server, days([*range(100), 110, 120, 121, *range(170, 178)]))

    insights.assert_complete(answers)
    assert [len(answer.periods) for answer in answers] == [11, 100]
    [scattered] = [request for request in server.requests if "time_ranges" in request.params]
    assert scattered.json("time_range") == {"since": str(day(110)), "until": str(day(177))}
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("increment", "edges", "calls"), [(7, [0, 3, 10, 17, 19], 2), ("all_days", [0, 30, 60], 2)]
)
def test_buckets_come_back_as_they_were_asked_for(server, increment, edges, calls):
    insights = Insights()
    periods = [Period(day(a), day(b - 1)) for a, b in pairwise(edges)]

    insights.assert_complete(insights.read(server, periods, query(increment=increment)))

    assert len(server.requests) == calls


def test_many_expected_rows_go_straight_to_jobs_newest_first(server):
    insights = Insights()

    answers = insights.read(server, days(range(90)), memory=expecting(5000))

    insights.assert_complete(answers)
    assert [answer.periods[0].since for answer in answers] == [day(60), day(30), day(0)]
    assert server.requests[0].method == "POST"


def test_smaller_pages_come_first_and_are_remembered(server):
    insights, memory = Insights(), AccountMemory()
    insights.on_get = lambda request: request.limit > 500 and HEAVY

    for limits in ([5000, 500], [500]):
        insights.assert_complete(insights.read(server, days(range(5)), memory=memory))
        assert [request.limit for request in server.requests] == limits


@pytest.mark.parametrize(("refusal", "wasted"), [(HEAVY, 2), (TOO_MANY_ROWS, 1)])
def test_a_job_comes_next_and_only_that_is_remembered(server, refusal, wasted):
    insights, memory = Insights(), AccountMemory()
    insights.on_get = lambda request: len(buckets(request)) > 10 and refusal

    for length, calls in ((30, wasted + 3), (30, 3), (7, 1)):
        insights.assert_complete(insights.read(server, days(range(length)), memory=memory))
        assert (len(server.requests), server.requests[-1].limit) == (calls, 5000)


@pytest.mark.parametrize("fault", [error(1, 99, status=500), error(2, 1504044), Reply(b"", 504)])
def test_a_request_that_fails_without_a_reason_goes_by_job_after_the_second_time(server, fault):
    insights, memory = Insights(), AccountMemory()
    insights.on_get = in_turn(fault)

    for length, failures in ((30, 2), (7, 2), (7, 0)):
        insights.assert_complete(insights.read(server, days(range(length)), memory=memory))
        assert len(server.requests) == failures + 3


def test_then_fewer_days_with_few_failed_jobs(server):
    insights = Insights()
    jobs_fail_above(insights, 3 * 8)

    answers = insights.read(server, days(range(64)))

    insights.assert_complete(answers)
    assert (len(answers), len(insights.jobs)) == (8, 8 + 3)


def test_then_campaigns_into_one_sink_without_splitting_the_period(server):
    insights = Insights(ads=12, campaigns=6)
    jobs_fail_above(insights, 4)
    month = Period(day(0), day(29))

    answers = insights.read(server, [month], query(increment="all_days", breakdowns=["country"]))

    insights.assert_complete(answers)
    assert {tuple(buckets(job)) for job in insights.jobs} == {((str(day(0)), str(day(29))),)}
    assert all("DELETED" in job.filter("ad.effective_status") for job in insights.jobs)
    [listing] = [r for r in server.requests if r.params.get("level") == "campaign"]
    assert "breakdowns" not in listing.params
    assert buckets(listing) == buckets(insights.jobs[0])


def test_a_group_of_campaigns_that_fails_midway_leaves_no_rows_behind(server):
    insights = Insights(ads=8, campaigns=4)
    jobs_fail_above(insights, 4)
    half = {
        "data": [{"ad_id": "stale"}],
        "paging": {"cursors": {"after": "1"}, "next": "unused"},
    }
    insights.on_results = in_turn(half, error(2642), error(2642), None)

    insights.assert_complete(insights.read(server, days([0])))


@pytest.mark.parametrize("level", ["ad", "account"])
def test_an_impossible_report_fails_after_a_bounded_number_of_jobs(server, level):
    insights = Insights(ads=8, campaigns=8)
    jobs_fail_above(insights, 0)

    answers = insights.read(server, days(range(365)), query(level))

    assert all(isinstance(answer.error, TooMuchData) for answer in answers)
    assert "Too large (code -3, subcode 1504045)" in str(answers[-1].error)
    assert len(insights.jobs) < 45
    assert any(job.filter("campaign.id") for job in insights.jobs) == (level == "ad")


def test_one_impossible_day_costs_only_itself(server):
    insights = Insights()
    insights.on_get = lambda request: request.fields == FIELDS and TOO_MANY_ROWS
    insights.on_poll = lambda job, _: (str(day(20)),) * 2 in buckets(job) and TOO_LARGE

    answers = insights.read(server, days(range(30)))

    assert [answer.periods for answer in answers if answer.error] == [tuple(days([20]))]
    insights.assert_complete(answer for answer in answers if not answer.error)


@pytest.mark.parametrize(("fault", "outcome"), [(error(100), Refused), (error(200), AccessDenied)])
def test_a_refusal_answers_the_remaining_windows_without_calls(server, fault, outcome):
    insights = Insights()
    insights.on_post = in_turn(fault)

    answers = insights.read(server, days(range(40)), memory=expecting(200_000))

    assert [type(answer.error) for answer in answers] == [outcome] * 40
    assert len(server.requests) == 4


def test_a_bad_value_fails_only_its_window(server, monkeypatch):
    def add(sink, frame):
        if str(day(1)) in frame["date_start"]:
            raise Refused("spend is 'x'")

    monkeypatch.setattr(Sink, "add", add)

    answers = Insights().read(server, days(range(3)), memory=expecting(200_000))

    assert [isinstance(answer.error, Refused) for answer in answers] == [False, True, False]


@pytest.mark.parametrize(("time_limit", "begun"), [(0, 1), (5, 24)])
def test_windows_not_begun_in_time_are_left_and_the_newest_finish(server, time_limit, begun):
    insights = Insights(job_seconds=10)

    answers = insights.read(
        server, days(range(30)), None, expecting(200_000), time_limit, may_defer=True
    )

    insights.assert_complete(answers[:begun])
    assert [type(answer.error) for answer in answers[begun:]] == [OutOfTime] * (30 - begun)


def test_a_dead_token_fails_the_read_although_some_windows_have_finished(server):
    insights = Insights()
    insights.on_results = in_turn(None, None, error(190))

    with pytest.raises(TokenRejected):
        insights.read(server, days(range(5)), memory=expecting(200_000))


def test_cancelling_stops_every_call(server):
    insights = Insights()
    insights.on_results = in_turn(None, error(17))

    async def work(graph):
        account = graph.account("1", expecting(200_000))
        read = asyncio.create_task(read_insights(account, query(), days(range(3)), Sink))
        await server.clock.sleep(10)
        read.cancel()
        await asyncio.wait([read])
        calls = graph.calls
        await server.clock.sleep(3600)
        return graph.calls - calls

    assert server.run(insights, work) == 0


@pytest.mark.parametrize("seed", range(20))
def test_one_response_in_five_failing_changes_no_answer(server, seed):
    insights, dice = Insights(ads=4), random.Random(seed)
    faults = [
        DROP,
        HEAVY,
        Reply(b'{"data":[{"ad_id":"1"'),
        Reply(b"<html>Sorry</html>", 503),
        Reply({"data": [7]}),
        error(1, 99, status=500),
        error(2, status=200),
        error(17, 2446079),
    ]

    def script(request):
        if dice.random() < 0.2:
            is_poll = request.path.startswith("job") and "/" not in request.path
            return dice.choice(faults + [status("Job Failed"), status("Job Skipped")] * 4 * is_poll)
        request.params["limit"] = str(min(request.limit, 10))
        return insights(request)

    def work(graph):
        reads = [
            read_insights(
                graph.account(str(n % 3)), query(), days(range(n)), Sink, force_async=n % 2
            )
            for n in range(1, 19)
        ]
        return asyncio.gather(*reads)

    results = server.run(script, work, max_wait=100_000)

    assert [sum(len(answer.periods) for answer in answers) for answers in results] == [
        *range(1, 19)
    ]
    insights.assert_complete(answer for answers in results for answer in answers)
