"""What the lake holds for one account, in the terms of an export."""

from collections.abc import Collection
from datetime import date
from functools import cache

import polars as pl

from meta_ads_dagster.catalog import (
    END_AT,
    IS_LISTED,
    LEVEL_TABLES,
    LEVELS,
    READ_AT,
    Grain,
    Level,
    Report,
    Table,
)
from meta_ads_dagster.config import Settings, TableConfig, load_lake
from meta_ads_dagster.lake import ACCOUNT, DAY, stored_rows
from meta_ads_dagster.ledger import load_ledger

PERFORMANCE, ACTIONS = "ad_performance_daily", "ad_actions_daily"

_GONE = ["DELETED", "ARCHIVED"]
_NAMES = pl.Schema({"id": pl.String, "name": pl.String, "is_gone": pl.Boolean})


class Stored:
    """The lake's tables, each opened once."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        lake = load_lake(settings)
        self.ledger = load_ledger(lake)
        self._open = cache(lake.open)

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

    def report(
        self, account: str, level: Level, breakdowns: Collection[str], metrics: Collection[str]
    ) -> TableConfig[Report] | None:
        """The daily report that is nearest to this grain, among those that add up to it."""

        def fits(report: Report) -> bool:
            is_split = set(breakdowns) <= set(report.breakdowns) and report.adds_up
            return report.grain is Grain.DAY and level in report.levels and is_split

        def distance(config: TableConfig[Report]) -> tuple[object, ...]:
            report = config.table
            return (
                "link_clicks" in metrics and "inline_link_clicks" not in report.schema,
                len(report.breakdowns),
                # A campaign's own row keeps the spend of ads that Meta no longer returns.
                LEVELS.index(report.level),
                -len(self.ledger.history(config.path, account).covered),
            )

        fitting = (c for c in self.settings.reports if c.is_for(account) and fits(c.table))
        return next((c for c in sorted(fitting, key=distance) if self._open(c.path)), None)

    def names(self, account: str, level: Level, since: date, until: date) -> pl.DataFrame:
        """Every name that an object has had, today's first, and whether the object is deleted."""
        frames = [_NAMES.to_frame().lazy()]
        if objects := self.find(LEVEL_TABLES[level], account):
            rows, schema = self.rows(objects, account), objects.table.schema
            if objects.table.keeps_history:
                rows = rows.sort(END_AT, descending=True, nulls_last=False)
            is_gone = ~pl.col(IS_LISTED)
            if "effective_status" in schema:
                is_gone |= pl.col("effective_status").is_in(_GONE)
            frames.append(rows.select("id", *{"name"} & set(schema), is_gone=is_gone))
        for name in dict.fromkeys([PERFORMANCE, "basic_ad_report", _own_report(level)]):
            if (config := self.find(name, account)) and f"{level}_name" in config.table.schema:
                rows = self.days(config, account, since, until)
                seen = rows.group_by(id=f"{level}_id", name=f"{level}_name").agg(pl.max(READ_AT))
                frames.append(seen.sort(READ_AT, "name", descending=True).drop(READ_AT))
        if changes := self.find("object_changes", account):
            renames = self.rows(changes, account).filter(attribute="name")
            is_of_level = pl.col("object_type").str.replace("_", "") == level
            frames.append(renames.filter(is_of_level).select(id="object_id", name="old_value"))
        names = pl.concat(frames, how="diagonal").collect()
        # An object that its own table lacks is one that Meta no longer lists.
        is_gone = pl.col("is_gone").first().over("id").fill_null(objects is not None)
        return names.with_columns(is_gone).unique(["id", "name"], maintain_order=True)


def _own_report(level: Level) -> str:
    return f"basic_{'ad_set' if level == 'adset' else level}_report"
