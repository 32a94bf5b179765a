import asyncio
import logging

import pytest

from meta_ads_dagster.graph.errors import Throttled
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.insights.read import read_insights
from meta_ads_dagster_tests.graph.clocks import START
from meta_ads_dagster_tests.graph.reports import Insights, Sink, days, query
from meta_ads_dagster_tests.graph.scripted import Reply, error, in_turn

OK = {"id": "1"}
LIMITED, FULL = "development_access", "standard_access"


def business(tier=LIMITED, **meters):
    return {"x-business-use-case-usage": {"1": [{"ads_api_access_tier": tier, **meters}]}}


class Score:
    """Meta's 60 points in 300 seconds, in front of another script."""

    def __init__(self, script, decay, shown, by_others=0):
        self.script, self.decay, self.shown = script, decay, shown
        self.calls = [(START, by_others)]
        self.blocked = 0

    def __call__(self, request):
        self.calls.append((request.at, 3 if request.method == "POST" else 1))
        score = self.score(request.at)
        headers = business()
        if self.shown:
            usage = {"acc_id_util_pct": round(score / 0.6, 2), "ads_api_access_tier": LIMITED}
            headers = {"x-ad-account-usage": usage}
        if score > 60:
            self.blocked += 1
            return error(17, 2446079, headers=headers)
        return Reply(self.script(request), headers=headers)

    def score(self, now):
        if self.decay == "sliding":
            return sum(points for at, points in self.calls if now - at <= 300)
        level, last = 0, START
        for at, points in self.calls:
            level, last = max(level - (at - last) / 5, 0) + points, at
        return level


def nodes(count, memory=None):
    async def work(graph):
        account = graph.account("1", memory)
        await asyncio.gather(*(account.node(["name"]) for _ in range(count)))
        return account

    return work


@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize("decay", ["sliding", "linear"])
def test_the_limited_tier_is_never_blocked_and_well_used(server, decay, shown):
    insights = Insights(job_seconds=20)
    quota = Score(insights, decay, shown)

    async def work(graph):
        account = graph.account("1")
        reads = [
            read_insights(account, query(), days(range(3)), Sink, force_async=number % 2)
            for number in range(130)
        ]
        return account, await asyncio.gather(*reads)

    account, results = server.run(quota, work, max_wait=0)

    elapsed = server.clock.now() - START
    insights.assert_complete(answer for answers in results for answer in answers)
    assert quota.blocked == 0
    assert sum(points for _, points in quota.calls) >= 0.8 * (60 + elapsed / 5)
    assert account.tier == "limited"
    assert elapsed / 3 < account.waited <= elapsed


def test_the_score_carries_over_to_the_next_process(server):
    quota = Score(in_turn(OK), "sliding", shown=False)

    stored = server.run(quota, nodes(50)).memory.model_dump_json()
    assert server.clock.now() == START
    server.run(quota, nodes(50, AccountMemory.model_validate_json(stored)))

    assert quota.blocked == 0


def test_points_spent_by_others_count_when_a_header_shows_them(server):
    quota = Score(in_turn(OK), "sliding", shown=True, by_others=45)

    server.run(quota, nodes(40))

    assert quota.blocked == 0


@pytest.mark.parametrize("headers", [{}, business(FULL)])
def test_other_tiers_are_not_paced(server, headers):
    account = server.run(in_turn(Reply(OK, headers=headers)), nodes(150))

    assert (account.calls, account.waited) == (150, 0)


@pytest.mark.parametrize(("tier", "at_once"), [(LIMITED, 4), (FULL, 24)])
def test_the_tier_decides_how_many_jobs_run_at_once(server, tier, at_once):
    insights = Insights(job_seconds=10)

    def work(graph):
        account = graph.account("1")
        reads = [
            read_insights(account, query(), days([0]), Sink, force_async=True) for _ in range(30)
        ]
        return asyncio.gather(*reads)

    server.run(lambda request: Reply(insights(request), headers=business(tier)), work)

    assert sum(job.at < START + 10 for job in insights.jobs) == at_once


def test_calls_slow_down_before_an_hourly_quota_is_spent(server):
    def script(request):
        used = 200 + sum(request.at - earlier.at < 3600 for earlier in server.requests)
        assert used < 300
        return Reply(OK, headers=business(call_count=used // 3))

    server.run(script, nodes(150), max_wait=100_000)

    assert server.requests[50].at == START
    assert len(server.requests) == 150


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        (error(80000, 2446079, headers=business(estimated_time_to_regain_access=7)), 420),
        (error(80004, 2446079, headers=business(estimated_time_to_regain_access=1)), 60),
        (error(17, 2446079, headers=business(FULL)), 60),
        (error(17, 2446079, headers=business(estimated_time_to_regain_access=1)), 300),
        (Reply(b"Too many requests", 429, {"retry-after": "30"}), 30),
    ],
)
def test_a_block_is_waited_out_and_logged_once(server, caplog, fault, seconds):
    caplog.set_level(logging.INFO, "meta_ads_dagster")

    account = server.run(lambda request: fault if request.at == START else OK, nodes(10))

    assert {request.at - START for request in server.requests} == {0, seconds + 1}
    assert account.waited == seconds + 1
    [message] = caplog.messages
    assert message.startswith(f"Waiting {seconds + 1} s: Meta has paused act_1")


@pytest.mark.parametrize(("code", "other_waits"), [(17, False), (4, True)])
def test_only_the_apps_limit_pauses_other_accounts(server, code, other_waits):
    async def work(graph):
        blocked = asyncio.create_task(graph.account("1").node(["name"]))
        await server.clock.sleep(1)
        await graph.account("2").node(["name"])
        await blocked
        return graph.account("2").waited

    assert (server.run(in_turn(error(code), OK), work) > 100) == other_waits


def test_a_block_past_the_bound_fails_at_once_and_is_remembered(server):
    memory = AccountMemory()
    hour = error(80004, headers=business(estimated_time_to_regain_access=60))

    with pytest.raises(Throttled, match=r"act_1.*code 80004.*limit of 1200 s"):
        server.run(in_turn(hour), nodes(1, memory))
    with pytest.raises(Throttled, match="earlier run"):
        server.run(in_turn(OK), nodes(1, memory))

    assert (server.clock.now(), server.requests) == (START, [])


def test_a_policy_block_stops_only_its_account(server):
    async def work(graph):
        for _ in range(2):
            with pytest.raises(Throttled, match="policy"):
                await graph.account("1").node(["name"])
        await graph.account("2").node(["name"])

    server.run(in_turn(error(368), OK), work)

    assert [request.path for request in server.requests] == ["act_1", "act_2"]


@pytest.mark.parametrize("minutes", [10, 60])
def test_a_spent_quota_of_objects_does_not_hold_up_insights(server, minutes):
    insights, memory = Insights(), AccountMemory()
    spent = business(type="ads_management", estimated_time_to_regain_access=minutes)

    def script(request):
        if "insights" in request.path:
            return insights(request)
        return error(80004, 2446079, headers=spent) if request.at < START + 600 else {"data": []}

    async def work(graph):
        account = graph.account("1", memory)
        listings = [asyncio.create_task(account.objects("adimages", ["id"])) for _ in range(8)]
        await server.clock.sleep(1)
        insights.assert_complete(await read_insights(account, query(), days([0]), Sink))
        assert server.clock.now() < START + 10
        return await asyncio.gather(*listings, return_exceptions=True)

    results = server.run(script, work)

    assert all(isinstance(result, Throttled) == (minutes == 60) for result in results)
    insights.assert_complete(insights.read(server, days([0]), memory=memory))


@pytest.mark.parametrize("hours_ahead", [5, 24 * 365])
def test_what_a_wrong_clock_left_in_memory_blocks_nothing(server, hours_ahead):
    memory, insights = AccountMemory(), Insights()
    server.clock.time = START + hours_ahead * 3600
    server.run(in_turn(Reply(OK, headers=business())), nodes(55, memory))
    for code in (80004, 17):
        with pytest.raises(Throttled):
            server.run(in_turn(error(code)), nodes(1, memory), max_wait=0)
        server.clock.time += 302 * (code == 80004)

    server.clock.time = START
    server.run(in_turn(OK), nodes(10, memory))
    insights.assert_complete(insights.read(server, days([0]), memory=memory))

    assert server.clock.now() == START
