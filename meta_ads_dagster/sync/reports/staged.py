"""What the stages hand on: an account's totals, its answer for a table, and the new rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import IS_RETAINED
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.schema import conform
from meta_ads_dagster.lake.scope import NO_SCOPE, Scope
from meta_ads_dagster.ledger.events import ZERO, Event, Sums
from meta_ads_dagster.ledger.history import History
from meta_ads_dagster.planning.buckets import Buckets
from meta_ads_dagster.sync.reports.pages import Part, scan_parts
from meta_ads_dagster.sync.reports.requests import project
from meta_ads_dagster.sync.reports.sums import Summaries, Tolerance, summarize

_ANY = Sums(*[float("inf")] * len(ZERO))
_SHARE_OF_TODAY = 0.4


class Version(NamedTuple):
    """What the stored totals said of a day for a time. The current version has no end."""

    since: datetime
    until: datetime | None
    sums: Sums

    def held_at(self, moment: datetime) -> bool:
        return self.since <= moment and (self.until is None or moment < self.until)


@dataclass(frozen=True)
class AccountTotals:
    """One account's totals as the audit has let them stand. A held-back day has its stored ones."""

    today: date
    read_at: datetime
    accepted: Days
    """The days on which the user accepts what is held back."""
    currency: str
    days: Days
    """The days that were read. Of any other, nothing is known."""
    by_day: Mapping[date, Sums]
    rows: pl.DataFrame
    """What to store for those days."""
    versions: Mapping[date, Sequence[Version]]
    """Every stored version of each day."""
    held_as_empty: Days
    """The days on which an empty answer for the totals was already held back."""
    events: Sequence[Event] = ()
    restated: Days = NO_DAYS
    unconfirmed: Days = NO_DAYS
    kept: Days = NO_DAYS
    """The days whose stored rows go to `_replaced`."""

    @cached_property
    def empty(self) -> Days:
        """The days on which the account had no delivery and no action."""
        return self.days - Days.of(self.by_day)

    @cached_property
    def delivered(self) -> Days:
        return Days.of(day for day, sums in self.by_day.items() if sums.impressions > 0)

    def of(self, period: Period) -> Sums | None:
        """The period's totals; None unless all of its days were read and are confirmed."""
        if period.since == period.until:
            return self.by_day.get(period.since, ZERO) if period.since in self._known else None
        days = Days.between(*period)
        return None if days - self._known else Sums.of(self.by_day.get(d, ZERO) for d in days)

    def as_of(self, moment: datetime, days: Days) -> Sums | None:
        """What the stored totals of these days said at that moment; None if they said nothing."""
        versions = (version for day in days for version in self.versions.get(day, ()))
        found = [version.sums for version in versions if version.held_at(moment)]
        return Sums.of(found) if found else None

    def with_margin(self, tolerance: Tolerance, period: Period) -> Tolerance:
        """Meta's levels update at different times, so they may be a part of today apart."""
        if period.until < self.today:
            return tolerance
        now, yesterday = (self.by_day.get(self.today - timedelta(n), ZERO) for n in (0, 1))
        share = 1 if period.since < self.today else _SHARE_OF_TODAY
        margin = Sums(*(max(share * a, b / 10) for a, b in zip(now, yesterday, strict=True)))
        if period.since == self.today:
            # Today's conversions are too few to judge, and so is all of a day that has just begun.
            margin = Sums(*margin[:2], *_ANY[2:]) if any(now) else _ANY
        return tolerance._replace(margin=margin)

    @cached_property
    def _known(self) -> Days:
        return self.days - self.unconfirmed


@dataclass(frozen=True)
class Answer:
    """What Meta answered for one table and one account."""

    config: TableConfig[Report]
    account: str
    history: History
    """What the ledger knew of the table and account."""
    buckets: Buckets
    wanted: Days
    """The due days, as whole buckets."""
    asked: Days = NO_DAYS
    """The other due days are empty by the account's totals, and have no stored rows."""
    parts: Sequence[Part] = ()
    lacks_opt_in: bool = False
    with_deleted_ads: Days = NO_DAYS
    """The days on which the account may have had ads that Meta now gives no rows for."""

    @cached_property
    def days(self) -> Days:
        """The due days for which nothing failed."""
        return self.wanted - Days.union(part.days for part in self.parts if part.error)

    @cached_property
    def with_rows(self) -> Days:
        return self.buckets.widen(Days.union(part.content().days_with_rows for part in self.parts))

    @cached_property
    def periods(self) -> list[Period]:
        """The buckets that Meta has answered for."""
        return self.buckets.periods(self.days & self.asked)

    def withheld(self, totals: AccountTotals) -> Days:
        """The days with delivery on which an opt-in breakdown had no row at all."""
        if not self.config.table.opt_in_feature:
            return NO_DAYS
        return self.buckets.widen(self.days & totals.delivered) - self.with_rows

    def with_parts(self, parts: Sequence[Part]) -> "Answer":
        return replace(self, parts=[*self.parts, *parts])


@dataclass(frozen=True)
class Staged:
    """One report table's new rows, which wait in the spool until the audit has judged them."""

    config: TableConfig[Report]
    request: Report
    """The report that was asked for, on behalf of all tables that share the request."""
    answers: Mapping[str, Answer]
    """By account."""
    stored: pl.LazyFrame
    """The stored rows around the days that were read."""
    stored_sums: Summaries
    carried_over: pl.LazyFrame | None = None
    """The fresh rows with what `carry_over` has added, if it has added anything."""
    dropped: Scope = NO_SCOPE
    """The days on which an ad has stored rows and no new ones."""

    @cached_property
    def scope(self) -> Scope:
        return self.scope_of({account: each.days for account, each in self.answers.items()})

    def scope_of(self, days: Mapping[str, Days]) -> Scope:
        """The scope of the rows that these days of each account have."""
        return Scope({a: self.answers[a].buckets.replaced_by(own) for a, own in days.items()})

    @cached_property
    def fresh(self) -> pl.LazyFrame:
        """The rows that Meta has just given."""
        parts = (part for each in self.answers.values() for part in each.parts)
        rows = project(self.config.table, scan_parts(self.request, parts))
        return rows.filter(self.scope.contains())

    @property
    def rows(self) -> pl.LazyFrame:
        return self.fresh if self.carried_over is None else self.carried_over

    @cached_property
    def sums(self) -> Summaries:
        """What `rows` add up to."""
        if not self.scope:
            return {}
        return summarize(self.config.table, self.rows, with_columns=bool(self.stored_sums))

    def with_answers(self, changed: Sequence[Answer]) -> "Staged":
        """The table with those of these answers that are its own in place of the earlier ones."""
        own = {each.account: each for each in changed if each.config is self.config}
        return replace(self, answers={**self.answers, **own}) if own else self


def with_retained(rows: pl.LazyFrame, kept: pl.LazyFrame) -> pl.LazyFrame:
    """The rows, and these stored ones flagged as no longer returned, in the stored schema."""
    flagged = kept.with_columns(pl.lit(True).alias(IS_RETAINED))
    return pl.concat([flagged, conform(rows, kept.collect_schema())])
