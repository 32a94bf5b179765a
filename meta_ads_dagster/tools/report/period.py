"""The days that a report covers, and the days that it compares them with."""

from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl

from meta_ads_dagster.config.errors import SettingsError

_MOST_DAYS = 1200
_FIRST_DAY = date(2007, 1, 1)
"""Facebook sold no ads before this year."""


@dataclass(frozen=True)
class Period:
    """A stretch of days, both ends included."""

    first: date
    last: date

    @property
    def length(self) -> int:
        return (self.last - self.first).days + 1

    @property
    def days(self) -> list[date]:
        return [self.first + timedelta(offset) for offset in range(self.length)]

    @property
    def previous(self) -> "Period":
        """As many days, ending on the day before."""
        return Period(self.first - timedelta(self.length), self.first - timedelta(1))

    @property
    def with_previous(self) -> "Period":
        return Period(self.previous.first, self.last)

    def contains(self) -> pl.Expr:
        """Whether a row's `date_start` is one of the days."""
        return pl.col("date_start").is_between(self.first, self.last)

    def __str__(self) -> str:
        first, last = self.first, self.last
        end = f"{last.day} {last:%B %Y}"
        if first == last:
            return end
        month = "" if first.replace(day=1) == last.replace(day=1) else f" {first:%B}"
        year = "" if first.year == last.year else f" {first.year}"
        return f"{first.day}{month}{year} to {end}"


def choose_period(since: date | None, until: date | None, today: date) -> Period:
    """The last whole week from Monday to Sunday, unless days are given.

    `since` alone runs to yesterday, and `until` alone ends a week.
    """
    if until is None:
        until = today - timedelta(today.isoweekday() if since is None else 1)
        until = max(until, min(since or until, today))
    if min(since or until, until) < _FIRST_DAY:
        raise SettingsError(f"{min(since or until, until)} is too early. Check the year.")
    period = Period(since or until - timedelta(6), until)
    if period.length < 1:
        raise SettingsError(
            f"The report would start on {period.first}, after its last day, {period.last}. "
            "Give an earlier first day."
        )
    if period.length > _MOST_DAYS:
        raise SettingsError(
            f"A report covers at most {_MOST_DAYS:,} days, and {period} has {period.length:,}. "
            "Give a shorter period."
        )
    return period
