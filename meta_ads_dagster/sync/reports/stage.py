"""A report table's new rows, gathered in the spool until the audit has judged them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from meta_ads_dagster.catalog import IS_RETAINED, Report
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.lake import NO_DAYS, Days, Scope, Slice, conform
from meta_ads_dagster.planning import Buckets
from meta_ads_dagster.sync.context import SyncContext
from meta_ads_dagster.sync.reports.pages import Part
from meta_ads_dagster.sync.reports.shared_requests import project
from meta_ads_dagster.sync.reports.sums import Summaries, summarize
from meta_ads_dagster.sync.spool import scan_spooled


@dataclass(frozen=True)
class Fetched:
    """What Meta answered for one table and one account."""

    config: TableConfig[Report]
    account: str
    buckets: Buckets
    due: Days
    """Whole buckets."""
    asked: Days = NO_DAYS
    """The other due days are empty by the account's totals, and have no stored rows."""
    parts: Sequence[Part] = ()
    lacks_opt_in: bool = False

    @cached_property
    def days(self) -> Days:
        """The due days for which nothing failed."""
        return self.due - Days.union(part.days for part in self.parts if part.error)

    @cached_property
    def with_rows(self) -> Days:
        return self.buckets.widen(Days.union(part.days_with_rows for part in self.parts))

    def with_parts(self, parts: Sequence[Part]) -> "Fetched":
        return replace(self, parts=[*self.parts, *parts])


@dataclass(frozen=True)
class StagedTable:
    """One report table during one step."""

    context: SyncContext
    config: TableConfig[Report]
    request: Report
    """The report that was asked for, on behalf of all tables that share the request."""
    stored_sums: Summaries
    fetched: Mapping[str, Fetched]
    """By account."""
    carried_over: pl.LazyFrame | None = None
    """The fresh rows with what `carry_over` has added, if it has added anything."""

    @cached_property
    def scope(self) -> Scope:
        return self.scope_of({account: each.days for account, each in self.fetched.items()})

    def scope_of(self, days_by_account: Mapping[str, Days]) -> Scope:
        """The scope of the rows that these days of each account have."""
        slices = {
            account: Slice(self.context.read_at, self.fetched[account].buckets.replaced_by(days))
            for account, days in days_by_account.items()
            if days
        }
        return Scope(slices)

    @cached_property
    def stored(self) -> pl.LazyFrame:
        """The stored rows around the days that were read."""
        return self.context.state.rows(self.config, self.scope.days)

    @cached_property
    def fresh(self) -> pl.LazyFrame:
        """The rows that Meta has just given."""
        pages = [page for each in self.fetched.values() for p in each.parts for page in p.pages]
        rows = project(self.config.table, scan_spooled(pages, self.request.schema))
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

    def with_fetched(self, changed: Sequence[Fetched]) -> "StagedTable":
        """The table with those of these answers that are its own in place of the earlier ones."""
        own = {each.account: each for each in changed if each.config.path == self.config.path}
        return replace(self, fetched={**self.fetched, **own}) if own else self


def with_retained(rows: pl.LazyFrame, kept: pl.LazyFrame) -> pl.LazyFrame:
    """The rows, and these stored ones flagged as no longer returned, in the stored schema."""
    flagged = kept.with_columns(pl.lit(True).alias(IS_RETAINED))
    return pl.concat([flagged, conform(rows, kept.collect_schema())])
