"""What the lake holds for one account, in the terms of an export."""

from collections.abc import Collection
from datetime import UTC, date, datetime
from functools import cache
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog.objects import LEVEL_TABLES
from meta_ads_dagster.catalog.report import Level, Report
from meta_ads_dagster.catalog.table import END_AT, IMPORTED_FROM, IS_LISTED, READ_AT, Grain, Table
from meta_ads_dagster.config.credentials import load_lake
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.schema import ACCOUNT, DAY
from meta_ads_dagster.planning.state import State, table_states
from meta_ads_dagster.sync.lake_state import open_lake

PERFORMANCE, ACTIONS = "ad_performance_daily", "ad_actions_daily"

_IMPORTED_INTO = "basic_ad_report"
_GONE = ["DELETED", "ARCHIVED"]
_NAMES = pl.Schema(
    {"id": pl.String, "name": pl.String, "effective_status": pl.String, IS_LISTED: pl.Boolean}
)


class Account(NamedTuple):
    name: str
    """Empty for an account that was only imported."""
    currency: str


class Gaps(NamedTuple):
    """The days on which a table cannot be expected to agree with Meta."""

    unloaded: Days
    mismatched: Days


class Stored:
    """The lake's tables, each opened once. Only `accounts` and `gaps` ask the ledger."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        lake = load_lake(settings)
        derived = (config for config in settings.derived if config.table.name == PERFORMANCE)
        self._ledger = open_lake(
            lake, settings, [settings.totals, *settings.reports, *derived]
        ).ledger
        self._open = cache(lake.open)

    def accounts(self, since: date, until: date) -> dict[str, Account]:
        """The accounts that have been synced, and those with imported rows on these days."""
        accounts = {}
        for config in self.settings.reports:
            snapshot = config.table.name == _IMPORTED_INTO and self._open(config.path)
            if snapshot and IMPORTED_FROM in snapshot.schema:
                rows = stored_rows(snapshot).filter(pl.col(DAY).is_between(since, until))
                found = rows.drop_nulls(IMPORTED_FROM).group_by(ACCOUNT)
                for id_, currency in found.agg(pl.max("account_currency")).collect().rows():
                    accounts[id_] = Account("", currency or "")
        for id_ in self._ledger.accounts:
            state = self._ledger.account_state(id_)
            accounts[id_] = Account(state.name, state.currency)
        return dict(sorted(accounts.items()))

    def gaps(self, config: TableConfig[Table], account: str, since: date, until: date) -> Gaps:
        [state] = table_states(self.settings, self._ledger, config, [account], datetime.now(UTC))
        unloaded = Days.between(since, min(until, state.today)) - state.loaded - state.withheld
        return Gaps(unloaded, state.of(State.MISMATCHED, State.HELD_BACK))

    def rows(self, config: TableConfig[Table], account: str) -> pl.LazyFrame:
        """The account's rows, of which a table that is not loaded has none."""
        snapshot = self._open(config.path)
        rows = (
            stored_rows(snapshot, config.table)
            if snapshot
            else config.table.schema.to_frame().lazy()
        )
        return rows.filter(pl.col(ACCOUNT) == account)

    def days(
        self, config: TableConfig[Table], account: str, since: date, until: date
    ) -> pl.LazyFrame:
        return self.rows(config, account).filter(pl.col(DAY).is_between(since, until))

    def find(self, name: str, account: str) -> TableConfig[Table] | None:
        """The account's table of this built-in name, wherever its destination is."""
        named = (c for c in self.settings.tables if c.table.name == name and c.is_for(account))
        return next((config for config in named if self._open(config.path)), None)

    def reports(
        self, account: str, level: Level, breakdowns: Collection[str]
    ) -> list[TableConfig[Report]]:
        """The loaded daily reports that add up to this grain."""

        def fits(report: Report) -> bool:
            is_split = set(breakdowns) <= set(report.breakdowns) and report.adds_up
            return report.grain is Grain.DAY and level in report.levels and is_split

        fitting = (c for c in self.settings.reports if c.is_for(account) and fits(c.table))
        return [config for config in fitting if self._open(config.path)]

    def names(self, account: str, level: Level, since: date, until: date) -> pl.DataFrame:
        """Every name that an object has had, today's first, and whether the object is deleted."""
        frames = [_NAMES.to_frame().lazy()]
        if objects := self.find(LEVEL_TABLES[level], account):
            rows, schema = self.rows(objects, account), objects.table.schema
            if objects.table.keeps_history:
                rows = rows.sort(END_AT, descending=True, nulls_last=False)
            frames.append(rows.select(name for name in _NAMES if name in schema))
        for name in dict.fromkeys([PERFORMANCE, _IMPORTED_INTO, _own_report(level)]):
            if (config := self.find(name, account)) and f"{level}_name" in config.table.schema:
                rows = self.days(config, account, since, until)
                seen = rows.group_by(id=f"{level}_id", name=f"{level}_name").agg(pl.max(READ_AT))
                frames.append(seen.sort(READ_AT, "name", descending=True).drop(READ_AT))
        if changes := self.find("object_changes", account):
            renames = self.rows(changes, account).filter(attribute="name")
            is_of_level = pl.col("object_type").str.replace("_", "") == level
            frames.append(renames.filter(is_of_level).select(id="object_id", name="old_value"))
        names = pl.concat(frames, how="diagonal").collect()
        # An object that its own table lacks is one that Meta no longer lists. Where Meta lists
        # nothing, as in an account that was only imported, that shows no deletion.
        is_unlisted = ~pl.col(IS_LISTED).fill_null(False) & pl.col(IS_LISTED).any()
        is_gone = (is_unlisted | pl.col("effective_status").is_in(_GONE)).fill_null(False)
        names = names.with_columns(is_gone=is_gone)
        return names.select("id", "name", pl.first("is_gone").over("id")).unique(
            maintain_order=True
        )


def _own_report(level: Level) -> str:
    return f"basic_{'ad_set' if level == 'adset' else level}_report"
