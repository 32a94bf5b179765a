"""What a plan is likely to cost in calls and time, from the lake alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.graph.http.usage import Tier
from meta_ads_dagster.graph.insights.estimate import Cost, insights_cost
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.schema import ACCOUNT, DAY
from meta_ads_dagster.planning.due import Due
from meta_ads_dagster.planning.planner import PlannedRun, Planner
from meta_ads_dagster.sync.accounts import DESCRIPTION_LIFETIME
from meta_ads_dagster.sync.lake_state import LakeState
from meta_ads_dagster.sync.objects.readers import reader_of
from meta_ads_dagster.sync.reports.extract import queries_for, worth_asking
from meta_ads_dagster.sync.reports.requests import RequestGroup, request_groups

# What Dagster takes to start a run and to record its partitions.
_SECONDS_PER_RUN = 1.0
_SECONDS_PER_PARTITION = 0.004
_DORMANT_AFTER = timedelta(days=7)


@dataclass(frozen=True)
class Estimate:
    """A sync in which nothing fails and nothing is restated."""

    calls_by_run: list[int]
    seconds: float
    seconds_throttled: float
    """The part of `seconds` that the slowest account waits for its quota."""
    tier: Tier | None
    """None if no sync has seen it yet. The time is then that of the default tier, Limited."""
    is_guess: bool
    """Some tables have never been read for an account, and may take more calls."""


def estimate(planner: Planner, state: LakeState, runs: Sequence[PlannedRun]) -> Estimate:
    ids = {id_ for run in runs for id_ in run.accounts}
    active = _active_days(planner, state) if runs else {}
    requests = request_groups(planner.settings.reports)
    accounts = {id_: _Account(planner.due(id_), active.get(id_, NO_DAYS), requests) for id_ in ids}
    calls_by_run, seconds = [], 0.0
    totals = defaultdict[_Account, Cost](Cost)
    for run in runs:
        costs = {accounts[id_]: accounts[id_].cost(run) for id_ in run.accounts}
        calls_by_run.append(sum(cost.calls for cost in costs.values()))
        seconds += _SECONDS_PER_RUN + _SECONDS_PER_PARTITION * len(run.paths) * len(run.days)
        seconds += max(cost.seconds_reading(each.memory) for each, cost in costs.items())
        for each, cost in costs.items():
            totals[each] += cost

    # The tier is the app's, so what one account has shown holds for a new one.
    tier = min((each.memory.tier for each in totals if each.memory.tier), default=None)
    throttled = max(
        (
            cost.seconds_throttled(each.memory.tier or tier or "limited", each.memory, each.now)
            for each, cost in totals.items()
        ),
        default=0.0,
    )
    is_guess = any(cost.is_guess for cost in totals.values())
    return Estimate(calls_by_run, seconds + throttled, throttled, tier, is_guess)


def _active_days(planner: Planner, state: LakeState) -> dict[str, Days]:
    """By account, the days on which the stored totals show anything."""
    totals = planner.settings.totals
    with storage_errors("read", state.lake.uri(totals.path)):
        current = totals.table.current(state.rows(totals))
        days = current.group_by(ACCOUNT).agg(DAY).collect()
    return {id_: Days.of(its) for id_, its in days.iter_rows()}


class _Account:
    """Estimates one account's share of each run. It must be given the runs in their order."""

    def __init__(self, due: Due, active: Days, requests: list[RequestGroup]) -> None:
        state, started_at = due.ledger.account_state(due.account), due.request.now
        self.memory = state.memory
        self.now = started_at.timestamp()
        self._due = due
        self._requests = requests
        self._is_described = started_at - state.described_at <= DESCRIPTION_LIFETIME
        known = due.history(due.settings.totals).covered
        self._empty = known - active
        if known and not active.since(known.last - _DORMANT_AFTER):
            self._empty |= Days.between(known.last, self._due.today)

    def cost(self, run: PlannedRun) -> Cost:
        return self._objects(run) if run.reads_objects else self._reports(run)

    def _objects(self, run: PlannedRun) -> Cost:
        due, cost = self._due, Cost()
        for config in due.settings.objects:
            if (config.path, due.account) in run.due:
                is_node = reader_of(config).comes_first
                self._is_described |= is_node
                reads = due.history(config).reads
                calls = reader_of(config).calls(reads[0].rows if reads else 0, due.request.mode)
                cost += Cost(gets=calls, is_guess=not (reads or is_node))
        return cost

    def _reports(self, run: PlannedRun) -> Cost:
        due, totals = self._due, self._due.settings.totals
        days = {
            config.path: due.buckets(config).widen(run.due.get((config.path, due.account), NO_DAYS))
            for config in (totals, *due.settings.reports)
        }
        if not (all_days := Days.union(days.values()).filled()):
            return Cost()  # Only tables that are built from others are due.
        cost = Cost(gets=0 if self._is_described else 1)
        self._is_described = True
        cost += self._read(totals.table.request, [Period(day, day) for day in all_days])
        for configs, request in self._requests:
            asked = Days.union(worth_asking(days[config.path], self._empty) for config in configs)
            if asked:
                buckets = max(map(due.buckets, configs), key=lambda each: len(each.days))
                cost += self._read(request, buckets.periods(asked))
                reads = due.history(configs[0]).reads
                if any(read.is_withheld for read in reads[:1]):
                    cost += Cost(gets=1)  # To ask whether the breakdown is enabled by now.
        return cost

    def _read(self, report: Report, periods: list[Period]) -> Cost:
        queries = queries_for(report, periods, self._due.today)
        return sum((insights_cost(*each, self.memory, self.now) for each in queries), Cost())
