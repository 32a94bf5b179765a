import asyncio
from itertools import pairwise

import pytest

from meta_ads_dagster.graph.errors import Refused, TooMuchData, Unavailable
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.insights.jobs import run_job
from meta_ads_dagster_tests.graph.clocks import START
from meta_ads_dagster_tests.graph.reports import Insights, days, query, status
from meta_ads_dagster_tests.graph.scripted import error, in_turn


def read(server, insights, length=1, memory=None):
    return insights.read(server, days(range(length)), memory=memory, force_async=True)


def polls_say(*replies):
    script = in_turn(*replies)
    return lambda job, request: script(request)


def test_a_job_costs_one_poll_once_its_length_is_known(server):
    insights, memory = Insights(job_seconds=20), AccountMemory()

    for polls in (4, 1):
        insights.assert_complete(read(server, insights, memory=memory))
        assert len(server.requests) == 2 + polls
    assert server.requests[-1].params == {"limit": "5000"}


@pytest.mark.parametrize(("seconds", "early_polls"), [(0, 0), (3, 1), (20, 3)])
def test_jobs_that_start_together_share_their_early_polls(server, seconds, early_polls):
    def work(graph):
        channel = graph.account("1").channel
        return asyncio.gather(*(run_job(channel, "act_1/insights", {}) for _ in range(10)))

    server.run(Insights(job_seconds=seconds), work)

    assert sum(request.method == "GET" for request in server.requests) == 10 + early_polls
    assert server.clock.now() - START <= 2 * seconds + 2


def test_a_slow_job_does_not_hold_up_quick_ones(server):
    insights = Insights(job_seconds=3)
    insights.on_poll = lambda job, request: (
        request.path == "job0" and request.at < START + 800 and status("Job Running")
    )

    async def work(graph):
        channel = graph.account("1").channel
        slow = asyncio.create_task(run_job(channel, "act_1/insights", {}))
        await server.clock.sleep(1)
        for _ in range(30):
            await run_job(channel, "act_1/insights", {})
        quick_ones_took = server.clock.now() - START
        await slow
        return quick_ones_took

    assert server.run(insights, work) < 30 * 2 * 4


def test_results_wait_for_both_the_status_and_the_percentage(server):
    insights = Insights()
    insights.on_poll = polls_say(
        error(100, 33),
        status("Job Not Started"),
        status("Job Started"),
        status("Job Completed", 99),
        status("Job Running", 100),
        None,
    )

    insights.assert_complete(read(server, insights))

    assert [request.path for request in server.requests[1:]] == ["job0"] * 6 + ["job0/insights"]


def test_a_numeric_job_id_and_results_that_are_not_ready(server):
    script = in_turn(
        {"report_run_id": 1211573481174421},
        status("Job Completed", 100),
        error(2601, 1815107),
        {"data": []},
    )

    class Numeric(Insights):
        def __call__(self, request):
            return script(request)

    assert read(server, Numeric())[0].error is None
    assert [request.path for request in server.requests[2:]] == ["1211573481174421/insights"] * 2


@pytest.mark.parametrize(
    "ending",
    [
        status("Job Failed"),
        status("Job Skipped"),
        status("Job Failed", error_code=-2, error_subcode=2490547),
        status("Job Failed", error_code=4, error_subcode=1504022),
        error(100, 33),
    ],
)
def test_a_failed_expired_or_lost_job_is_submitted_again_whole(server, ending):
    insights = Insights()
    insights.on_poll = lambda job, request: request.path == "job0" and ending

    answers = read(server, insights, 10)

    insights.assert_complete(answers)
    assert (len(answers), len(insights.jobs)) == (1, 2)


@pytest.mark.parametrize("fault", [error(2601, 1815107), error(100, 33), error(2642)])
def test_a_job_whose_results_cannot_be_read_is_submitted_again(server, fault):
    insights = Insights()
    insights.on_results = lambda request: request.path == "job0/insights" and fault

    insights.assert_complete(read(server, insights))


@pytest.mark.parametrize(("code", "outcome"), [(100, Refused), (-2, TooMuchData)])
def test_a_jobs_own_error_is_shown(server, code, outcome):
    insights = Insights()
    failed = status("Job Failed", error_code=code, error_user_msg="No such metric")
    insights.on_poll = polls_say(failed)

    [answer] = read(server, insights)

    assert isinstance(answer.error, outcome)
    assert "No such metric" in str(answer.error)
    assert (len(insights.jobs) == 1) == (outcome is Refused)


def test_failed_jobs_are_sent_again_after_growing_pauses(server):
    insights = Insights()
    insights.on_poll = polls_say(status("Job Failed"))

    insights.read(server, days([0]), query("account"), force_async=True)

    gaps = [later.at - earlier.at for earlier, later in pairwise(insights.jobs)]
    assert len(insights.jobs) < 10
    assert gaps[0] >= 10
    assert gaps[-1] >= 60


@pytest.mark.parametrize("message", ["(#100) Cannot include spend in summary param", "Ungültig"])
def test_a_finished_job_whose_results_are_refused_once_is_read_again(server, message):
    insights = Insights()
    insights.on_results = in_turn(error(100, message=message), None)

    insights.assert_complete(read(server, insights))

    assert len(insights.jobs) == 1


def test_a_job_that_creeps_on_for_ever_is_given_up(server):
    insights = Insights()
    insights.on_poll = lambda job, request: status("Job Running", (request.at - job.at) / 1e4)

    with pytest.raises(Unavailable):
        server.run(
            insights, lambda graph: run_job(graph.account("1").channel, "act_1/insights", {})
        )

    assert 6 * 3600 <= server.clock.now() - START < 7 * 3600


def test_a_slow_job_that_advances_is_given_hours(server):
    insights = Insights(job_seconds=7200)
    insights.on_poll = lambda job, request: (
        request.at < job.at + 7200 and status("Job Running", (request.at - job.at) // 720)
    )

    insights.assert_complete(read(server, insights))

    assert len(insights.jobs) == 1


def test_a_job_that_stands_still_is_split(server):
    insights = Insights()
    insights.on_poll = lambda job, request: len(insights.rows(job)) > 15 and status("Job Running")

    answers = read(server, insights, 10)

    insights.assert_complete(answers)
    assert len(answers) == 2


def test_jobs_that_all_stand_still_fail_the_report_within_the_hour(server):
    insights = Insights()
    insights.on_poll = polls_say(status("Job Running", 7))

    answers = read(server, insights, 365)

    assert all(isinstance(answer.error, Unavailable) for answer in answers)
    assert "at 7%" in str(answers[0].error)
    assert server.clock.now() - START < 3600
