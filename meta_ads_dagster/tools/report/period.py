"""The days that a report covers, and the days that it compares them with."""

from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl
from dateutil.relativedelta import relativedelta

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.lake.days import Days

_MOST_DAYS = 1200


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
    def months(self) -> int:
        """How many calendar months it is, or 0 if it starts or ends within one."""
        after = self.last + timedelta(1)
        span = relativedelta(after, self.first)
        return span.years * 12 + span.months if self.first.day == after.day == 1 else 0

    @property
    def noun(self) -> str:
        return "month" if self.months == 1 else {1: "day", 7: "week"}.get(self.length, "period")

    @property
    def previous(self) -> "Period":
        """As many calendar months, or else as many days, ending on the day before."""
        back = relativedelta(months=self.months) if self.months else timedelta(self.length)
        return Period(self.first - back, self.first - timedelta(1))

    @property
    def with_previous(self) -> "Period":
        return Period(self.previous.first, self.last)

    def contains(self) -> pl.Expr:
        """Whether a row's `date_start` is one of the days."""
        return pl.col("date_start").is_between(self.first, self.last)

    def __str__(self) -> str:
        if self.months == 1:
            return f"{self.first:%B %Y}"
        year = "" if self.first.year == self.last.year else f" {self.first.year}"
        return f"{_spell(self.first, self.last, year)} {self.last.year}"


def spell_days(days: Days) -> str:
    """The days without their year, as in `22 December and 25 to 27 December`."""
    *others, last = (_spell(*span) for span in days.spans())
    return f"{', '.join(others)} and {last}" if others else last


def _spell(first: date, last: date, first_year: str = "") -> str:
    end = f"{last.day} {last:%B}"
    month = "" if first.replace(day=1) == last.replace(day=1) else f" {first:%B}"
    return end if first == last else f"{first.day}{month}{first_year} to {end}"


def last_period(every: str, today: date) -> Period:
    """The last whole `month`, or the last whole `week` from Monday to Sunday."""
    last = today - timedelta(today.day if every == "month" else today.isoweekday())
    return Period(last.replace(day=1) if every == "month" else last - timedelta(6), last)


def choose_period(since: date | None, until: date | None, today: date) -> Period:
    """The period of these days. `since` alone runs to yesterday, and `until` alone ends a week."""
    until = until or max(today - timedelta(1), min(since or today, today))
    if min(since or until, until) < Days.EARLIEST:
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
