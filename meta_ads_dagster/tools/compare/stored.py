"""What the lake holds for one account, in the terms of an export."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog.objects import LEVEL_TABLES
from meta_ads_dagster.catalog.report import Level, Report
from meta_ads_dagster.catalog.table import END_AT, IMPORTED_FROM, IS_LISTED, READ_AT, Grain, Table
from meta_ads_dagster.config.credentials import load_lake
from meta_ads_dagster.config.model import ANALYSTS_SOURCE
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.planning.state import TableState, table_states
from meta_ads_dagster.sync.lake_state import open_lake

PERFORMANCE, ACTIONS = "ad_performance_daily", "ad_actions_daily"

_GONE = ["DELETED", "ARCHIVED"]
_NAMES = pl.Schema(
    {"id": pl.String, "name": pl.String, "effective_status": pl.String, IS_LISTED: pl.Boolean}
)


class Account(NamedTuple):
    name: str
    """Empty for an account that was only imported."""
    currency: str


class Stored:
    """The lake's tables, each at one version."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._lake = open_lake(load_lake(settings), settings)
        self._states: dict[tuple[str, str], TableState] = {}

    def _has(self, config: TableConfig[Table]) -> bool:
        """Whether the table is loaded under these settings. Raises if it cannot be opened."""
        if error := self._lake.errors.get(config.path):
            raise error
        snapshot = self._lake.snapshots.get(config.path)
        return snapshot is not None and not snapshot.conflict(config.table)

    def accounts(self, days: Days) -> dict[str, Account]:
        """The accounts that have been synced, and those with imported rows on these days."""
        accounts, ledger = {}, self._lake.ledger
        for config in self.settings.reports:
            is_loaded = config.table.name == ANALYSTS_SOURCE and self._has(config)
            rows = self._lake.rows(config, days) if is_loaded else None
            if rows is not None and IMPORTED_FROM in rows.collect_schema():
                found = rows.drop_nulls(IMPORTED_FROM).group_by(ACCOUNT)
                for id_, currency in found.agg(pl.max("account_currency")).collect().rows():
                    accounts[id_] = Account("", currency or "")
        for state in map(ledger.account_state, ledger.accounts):
            accounts[state.account_id] = Account(state.name, state.currency)
        return dict(sorted(accounts.items()))

    def state(self, config: TableConfig[Table], account: str) -> TableState:
        if (key := (config.path, account)) not in self._states:
            now, ledger = datetime.now(UTC), self._lake.ledger
            [self._states[key]] = table_states(self.settings, ledger, config, [account], now)
        return self._states[key]

    def rows(
        self, config: TableConfig[Table], account: str, days: Days = EVERY_DAY
    ) -> pl.LazyFrame:
        return self._lake.rows(config, days).filter(pl.col(ACCOUNT) == account)

    def find(self, name: str, account: str) -> TableConfig[Table] | None:
        """The account's table of this built-in name, wherever its destination is."""
        return next(filter(self._has, self.settings.tables_named(name, account)), None)

    def reports(
        self, account: str, level: Level, breakdowns: Collection[str]
    ) -> list[TableConfig[Report]]:
        """The loaded daily reports that add up to this grain."""

        def fits(report: Report) -> bool:
            is_split = set(breakdowns) <= set(report.breakdowns) and report.adds_up
            return report.grain is Grain.DAY and level in report.levels and is_split

        fitting = (c for c in self.settings.reports if c.is_for(account) and fits(c.table))
        return [config for config in fitting if self._has(config)]

    def names(self, account: str, level: Level, days: Days) -> pl.DataFrame:
        """Every name that an object has had, today's first, and whether the object is deleted."""
        frames = [_NAMES.to_frame().lazy()]
        if objects := self.find(LEVEL_TABLES[level], account):
            rows, schema = self.rows(objects, account), objects.table.schema
            if objects.table.keeps_history:
                rows = rows.sort(END_AT, descending=True, nulls_last=False)
            frames.append(rows.select(name for name in _NAMES if name in schema))
        for name in dict.fromkeys([PERFORMANCE, ANALYSTS_SOURCE, _own_report(level)]):
            if (config := self.find(name, account)) and f"{level}_name" in config.table.schema:
                rows = self.rows(config, account, days)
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
