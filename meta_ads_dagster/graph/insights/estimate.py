"""Estimates a read's calls and time from the account's earlier reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from meta_ads_dagster.graph.http.channel import FEW_READS, POINTS
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.http.paging import page_key
from meta_ads_dagster.graph.http.throttle import pacing_seconds
from meta_ads_dagster.graph.http.usage import Tier
from meta_ads_dagster.graph.insights.fetcher import LARGEST_PAGE
from meta_ads_dagster.graph.insights.jobs import usual_job_seconds
from meta_ads_dagster.graph.insights.limit import SynchronousLimit
from meta_ads_dagster.graph.insights.queries import InsightsQuery, Period
from meta_ads_dagster.graph.insights.read import expected_rows_per_period, first_windows

_SECONDS_PER_CALL = 1.0  # An assumption: nothing records how fast Meta answers.


@dataclass(frozen=True)
class Cost:
    """One account's calls, if none fails.

    Attributes:
        is_guess: a report has never been read, so its request is counted as a single page.
    """

    gets: int = 0
    jobs: int = 0
    is_guess: bool = False

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.gets + other.gets, self.jobs + other.jobs, self.is_guess or other.is_guess)

    @property
    def calls(self) -> int:
        return self.gets + self.jobs

    def seconds_reading(self, memory: AccountMemory) -> float:
        """The time that Meta takes to answer, with a few reads under way at once."""
        rounds, job_rounds = (math.ceil(n / FEW_READS) for n in (self.calls, self.jobs))
        return rounds * _SECONDS_PER_CALL + job_rounds * usual_job_seconds(memory)

    def seconds_throttled(self, tier: Tier, memory: AccountMemory, now: float) -> float:
        """The time spent waiting for the tier's quota, or for a block to end."""
        points = self.gets * POINTS["GET"] + self.jobs * POINTS["POST"]
        return pacing_seconds(tier, memory, points, now)


def insights_cost(
    query: InsightsQuery, periods: Sequence[Period], memory: AccountMemory, now: float
) -> Cost:
    """What `read_insights` would spend on these periods."""
    rows_per_period = expected_rows_per_period(memory, query)
    page = memory.recall(page_key(query.grain), now) or LARGEST_PAGE
    limit = SynchronousLimit(memory, query, now)
    cost = Cost(is_guess=rows_per_period is None)
    for window in first_windows(query, periods, rows_per_period, limit.rows):
        rows = None if rows_per_period is None else rows_per_period * len(window)
        cost += Cost(gets=max(math.ceil((rows or 0) / page), 1))
        if not limit.allows(rows):
            cost += Cost(gets=1, jobs=1)  # The first poll is timed to be the last.
    return cost
