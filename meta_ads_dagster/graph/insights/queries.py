"""Insights queries, and how their periods are cut into as few requests as possible."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import Literal, NamedTuple, TypeVar

import polars as pl

from meta_ads_dagster.graph.filters import Filter, every_status

T = TypeVar("T")

_MOST_TIME_RANGES = 60
_ONLY_BY_JOB = frozenset({"mmm"})


class Period(NamedTuple):
    """One bucket of a report: both days included, in the account's time zone."""

    since: date
    until: date


Window = tuple[Period, ...]
"""The periods of one request, oldest first."""


@dataclass(frozen=True)
class InsightsQuery:
    """What to ask Insights for.

    Attributes:
        windows: attribution windows. None are sent if it is empty.
        row_schema: the shape of a row on the wire: strings, and lists of structs of strings.
    """

    level: str
    fields: Sequence[str]
    breakdowns: Sequence[str]
    action_breakdowns: Sequence[str]
    windows: Sequence[str]
    action_report_time: str | None
    time_increment: int | Literal["monthly", "all_days"]
    row_schema: pl.Schema

    @property
    def grain(self) -> str:
        """Names what decides the number of rows in a period."""
        return ",".join([self.level, str(self.time_increment), *sorted(self.breakdowns)])

    @property
    def kind(self) -> str:
        """Names the request, apart from its fields and periods."""
        return ",".join([self.grain, *self.action_breakdowns, *sorted(self.windows)])

    @property
    def needs_job(self) -> bool:
        """Whether Meta refuses it as a synchronous request, however few rows it has."""
        return not _ONLY_BY_JOB.isdisjoint(self.breakdowns)

    @property
    def filters(self) -> list[Filter]:
        """The filters that bring in archived and deleted objects. Account totals need none."""
        return [] if self.level == "account" else [every_status(self.level)]

    def params(self, window: Window, filters: Sequence[Filter]) -> Mapping[str, object]:
        """The parameters of the request for a window."""
        has_holes = not all(_adjoin(*pair) for pair in pairwise(window))
        return {
            "level": self.level,
            "fields": ",".join(self.fields),
            "breakdowns": list(self.breakdowns) or None,
            # Left out, it would default to `action_type`, which some breakdowns refuse.
            "action_breakdowns": list(self.action_breakdowns),
            "action_attribution_windows": list(self.windows) or None,
            "action_report_time": self.action_report_time,
            "filtering": list(filters) or None,
            # `time_ranges` overrides these two. Should Meta ignore it, they still cover it.
            "time_increment": self.time_increment,
            "time_range": _time_range(Period(window[0].since, window[-1].until)),
            "time_ranges": [_time_range(period) for period in window] if has_holes else None,
        }


def plan_windows(query: InsightsQuery, periods: Sequence[Period], longest: int) -> list[Window]:
    """Cuts periods into windows of at most `longest` periods, newest first."""
    windows: list[Window] = []
    for series in _series(query, periods):
        pack: Window = ()
        for stretch in _stretches(series):
            for piece in reversed(cut(stretch, longest)):
                if pack and len(pack) + len(piece) > min(longest, _MOST_TIME_RANGES):
                    windows.append(pack)
                    pack = ()
                pack += piece
        windows.append(pack)
    return windows[::-1]


def cut(items: Sequence[T], longest: int) -> list[tuple[T, ...]]:
    """The fewest even pieces of at most `longest` items, last piece first."""
    count = math.ceil(len(items) / longest)
    edges = [len(items) * index // count for index in range(count + 1)]
    return [tuple(items[start:end]) for start, end in pairwise(edges)][::-1]


def _series(query: InsightsQuery, periods: Sequence[Period]) -> Iterator[list[Period]]:
    """Runs of periods that can share a request.

    Meta counts N-day buckets from the request's first day, so none can follow a short one.
    """
    series: list[Period] = []
    for period in periods:
        series.append(period)
        days = (period.until - period.since).days + 1
        if query.time_increment not in ("monthly", days):
            yield series
            series = []
    if series:
        yield series


def _stretches(periods: list[Period]) -> list[list[Period]]:
    stretches = [periods[:1]]
    for earlier, later in pairwise(periods):
        if not _adjoin(earlier, later):
            stretches.append([])
        stretches[-1].append(later)
    return stretches


def _adjoin(earlier: Period, later: Period) -> bool:
    return (later.since - earlier.until).days == 1


def _time_range(period: Period) -> dict[str, str]:
    return {"since": period.since.isoformat(), "until": period.until.isoformat()}
