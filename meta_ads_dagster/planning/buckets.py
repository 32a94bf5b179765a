"""Which days Meta still has, and how a report's days fall into buckets."""

from collections.abc import Iterable
from datetime import date, timedelta
from functools import lru_cache

from dateutil.relativedelta import relativedelta

from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster.lake.days import EVERY_DAY, NO_DAYS, Days

FIRST_DAY = date(2023, 11, 1)
"""Meta had forgotten every earlier day before this program existed."""

DEFAULT_HISTORY = relativedelta(months=36)
REACH_MONTHS = 13

_ONE_DAY = timedelta(days=1)


@lru_cache
def oldest_day(today: date, months: int) -> date:
    """A day inside Meta's limit, as we cannot know in which time zone it counts the months."""
    return today + _ONE_DAY - relativedelta(months=months)


class Buckets:
    """A report's buckets for one account: on a fixed grid, clipped by the start and by today."""

    def __init__(self, report: Report, start: date, today: date, stored: Days = NO_DAYS) -> None:
        """`stored` are the days that the table already has rows for."""
        self._increment = report.time_increment
        self.today = today
        self.oldest = oldest_day(today, report.history_months)
        if self._increment not in (1, "all_days"):
            # A start date that has moved into a stored bucket must not cut days off it.
            earlier = stored.since(self._cell(start).since).until(start)
            start = earlier.first if earlier else start
        self._end = today
        if report.last_days:
            start, self._end = max(start, today - report.last_days * _ONE_DAY), today - _ONE_DAY
        self._start = start
        if start < self.oldest:
            # A bucket that Meta cannot answer whole is not asked for. The one bucket of `all_days`
            # would then never be read again, so it alone moves up.
            whole = (
                self._increment in (1, "all_days") or self._cell(self.oldest).since == self.oldest
            )
            self._start = self.oldest if whole else self._cell(self.oldest).until + _ONE_DAY
        self.days = Days.between(self._start, self._end)
        """Every day that can be asked for."""

    def _cell(self, day: date) -> Period:
        if self._increment == "all_days":
            return Period(FIRST_DAY, self.today)
        if self._increment == "monthly":
            return Period(day.replace(day=1), day + relativedelta(day=31))
        # Day 1 of the calendar is a Monday, so 7-day buckets run from Monday to Sunday.
        since = day - timedelta(days=(day.toordinal() - 1) % self._increment)
        return Period(since, since + timedelta(days=self._increment - 1))

    def periods(self, days: Days) -> list[Period]:
        """The buckets that hold any of these days, oldest first."""
        days &= self.days
        if self._increment == 1:
            return [Period(day, day) for day in days]
        periods = []
        while days:
            cell = self._cell(days.first)
            periods.append(Period(max(cell.since, self._start), min(cell.until, self._end)))
            days = days.since(cell.until + _ONE_DAY)
        return periods

    def widen(self, days: Days) -> Days:
        """All days of the buckets that hold any of these."""
        return days & self.days if self._increment == 1 else days_of(self.periods(days))

    def replaced_by(self, days: Days) -> Days:
        """The `date_start`s of the stored rows that a read of these days replaces."""
        return EVERY_DAY if days and self._increment == "all_days" else days


def days_of(periods: Iterable[Period]) -> Days:
    return Days.union(Days.between(*period) for period in periods)
