"""Decides which of an export's days come in, and works out the rows that change."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import polars as pl

from meta_ads_dagster.catalog.table import (
    IMPORTED_FROM,
    IMPORTED_FROM_COLUMN,
    IS_LISTED,
    IS_RETAINED,
    MONEY,
    READ_AT,
    REPORT_MONTH,
    START_AT,
    Table,
)
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.commits import changed_scope
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.schema import ACCOUNT, DAY, conform
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.ledger.events import Read
from meta_ads_dagster.planning.buckets import oldest_day
from meta_ads_dagster.planning.state import table_states
from meta_ads_dagster.sync.conversion import converted_rows
from meta_ads_dagster.sync.lake_state import LakeState
from meta_ads_dagster.sync.load import Load
from meta_ads_dagster.sync.reports.normalize import unsplit_keys
from meta_ads_dagster.tabular.reader import BadFile
from meta_ads_dagster.tools.importing import mapping
from meta_ads_dagster.tools.importing.connectors import AD_DAY, REPORT
from meta_ads_dagster.tools.importing.result import ImportOutcome
from meta_ads_dagster.tools.importing.staging import ConnectorExport

_ACCOUNT_DAY = [ACCOUNT, DAY]
_OBJECT_KEY = [ACCOUNT, "id"]


class Plan(NamedTuple):
    """What an import would commit. `days` and `objects` are as in `ImportResult`."""

    days: pl.DataFrame
    objects: Counter[str]
    loads: Sequence[Load]
    """One for each table of objects that changes, and for each month of a report."""


def marked(config: TableConfig[Table]) -> TableConfig[Table]:
    """The table with the column that names a row's source. Only an import adds it."""
    columns = (*config.table.columns, IMPORTED_FROM_COLUMN)
    return replace(config, table=config.table.with_columns(columns))


@dataclass(frozen=True)
class ImportPlanner:
    """Compares an export with the lake. It writes only to `scratch`."""

    settings: Settings
    export: ConnectorExport
    state: LakeState
    configs: Sequence[TableConfig[Table]]
    """Each `basic_ad_report`, `ads`, `ad_sets` and `campaigns` of the settings."""
    is_chosen: Callable[[str], bool]
    now: datetime
    scratch: Path

    def plan(self) -> Plan:
        """Raises `BadFile`."""
        days, reported, objects, loads = [], [], Counter[str](), list[Load]()
        for month in sorted(self.export.report.months):
            rows = self._ad_days(month)
            reported.append(mapping.last_days(rows.lazy()).collect())
            for config, own in self._by_table(rows):
                outcomes, some = self._month(config, month, own)
                days.append(outcomes)
                loads += some
        all_days = pl.concat(days).sort(_ACCOUNT_DAY)

        chosen = all_days.filter(pl.col("outcome") != ImportOutcome.LEFT_OUT.value)
        for config in self.configs:
            if config.table.name in mapping.REPORTED_OBJECTS:
                accounts = list(filter(config.is_for, chosen[ACCOUNT].unique()))
                count, some = self._objects(config, pl.concat(reported).lazy(), accounts)
                objects += Counter({config.table.name: count})
                loads += some
        return Plan(all_days, objects, loads)

    def _ad_days(self, month: str) -> pl.DataFrame:
        report = self.export.report
        unclear = mapping.conflicts(report.scan(month), AD_DAY, ["spend", "impressions"])
        for account, ad, day in unclear.head(1).collect().rows():
            raise BadFile(
                report.paths[0],
                f"ad {ad} of account {account} has different figures for {day} in two rows, and "
                "neither was loaded later. Export each row once, with the connector's own columns.",
            )
        for table in (self.export[each] for each in self.export.connector.action_tables.values()):
            unclear = mapping.unnumbered_conflicts(table.scan(month))
            for ad, day, action_type in unclear.head(1).collect().rows():
                raise BadFile(
                    table.paths[0],
                    f"ad {ad} has {action_type!r} twice on {day}, and nothing shows whether to add "
                    "the two. Export the table with its column index.",
                )
        rows = mapping.ad_days(self.export, month)
        return mapping.with_parents(rows, self._ads.lazy(), self._currencies.lazy()).collect()

    @cached_property
    def _ads(self) -> pl.DataFrame:
        """Each ad's parents, from the export or else from the lake."""
        names = ["id", "adset_id", "campaign_id"]
        stored = (self.state.rows(c) for c in self.configs if c.table.name == "ads")
        exported = mapping.current_objects(self.export, "ads").select(names)
        known = pl.concat(
            [*(conform(rows, exported.collect_schema()) for rows in stored), exported]
        )
        return known.group_by("id").agg(pl.all().drop_nulls().last()).collect()

    @cached_property
    def _currencies(self) -> pl.DataFrame:
        ledger = self.state.ledger
        known = {id_: ledger.account_state(id_).currency or None for id_ in ledger.accounts}
        if "ad_accounts" in self.export.connector.objects:
            exported = mapping.current_objects(self.export, "ad_accounts").drop_nulls("currency")
            known |= dict(exported.select("id", "currency").collect().rows())
        schema = dict.fromkeys((ACCOUNT, "account_currency"), pl.String)
        return pl.DataFrame(list(known.items()), schema, orient="row")

    def _by_table(self, rows: pl.DataFrame) -> Iterator[tuple[TableConfig[Table], pl.DataFrame]]:
        """Each account's rows go to the first table that is kept for it."""
        by_table = defaultdict(list)
        for account in rows[ACCOUNT].unique().sort():
            first, *_ = *self.settings.tables_named(REPORT.name, account), self.configs[0]
            by_table[first.path].append(account)
        for path, accounts in by_table.items():
            yield self.settings.table(path), rows.filter(pl.col(ACCOUNT).is_in(accounts))

    def _month(
        self, config: TableConfig[Table], month: str, rows: pl.DataFrame
    ) -> tuple[pl.DataFrame, Iterator[Load]]:
        """Each account's and day's outcome, and the load of those that are new or differ."""
        stored = self.state.rows(marked(config), Days.of(rows[DAY].unique()))
        days = self._outcomes(config, rows, stored)
        outcome = pl.col("outcome")
        imported = Scope.of_rows(days.lazy().filter(outcome == ImportOutcome.IMPORTED.value))

        new = converted_rows(rows.lazy().filter(imported.contains()), config.table).with_columns(
            *unsplit_keys(REPORT),
            pl.lit(month).alias(REPORT_MONTH),
            pl.lit(False).alias(IS_RETAINED),
            pl.lit(self.export.connector.name).alias(IMPORTED_FROM),
            date_stop=DAY,
        )
        # Sorted by account, a file lets the reader of one account skip the others' row groups.
        new = _enabled_columns(new, config).sort(ACCOUNT).collect().lazy()
        changed = changed_scope(new, stored, imported, ignoring=[READ_AT])
        is_same = (outcome == ImportOutcome.IMPORTED.value) & ~changed.contains()
        unchanged = pl.lit(ImportOutcome.UNCHANGED.value)
        days = days.with_columns(outcome=pl.when(is_same).then(unchanged).otherwise(outcome))
        new, replaced = new.filter(changed.contains()), changed & Scope.of_rows(stored)
        return days, self._spool(config, new, changed, replaced)

    def _outcomes(
        self, config: TableConfig[Table], rows: pl.DataFrame, stored: pl.LazyFrame
    ) -> pl.DataFrame:
        accounts, source = rows[ACCOUNT].unique().to_list(), pl.col(IMPORTED_FROM)
        in_lake = stored.group_by(_ACCOUNT_DAY).agg(
            lake_spend=pl.col("spend").sum().cast(MONEY),
            lake_impressions=pl.col("impressions").sum(),
            is_metas=source.is_null().any(),
            is_anothers=(source != self.export.connector.name).any(),
        )
        chosen = [id_ for id_ in accounts if self.is_chosen(id_) and config.is_for(id_)]
        first_days = pl.col(ACCOUNT).replace_strict({id_: self._first_day(id_) for id_ in accounts})
        is_at_meta = pl.col(DAY) >= first_days
        # A day without delivery has been read, and has no rows.
        states = table_states(self.settings, self.state.ledger, config, accounts, self.now)
        read = Scope({state.account: state.stored for state in states})
        rules = {
            ImportOutcome.LEFT_OUT: ~pl.col(ACCOUNT).is_in(chosen),
            ImportOutcome.FROM_META: pl.col("is_metas") | (is_at_meta & read.contains()),
            ImportOutcome.NOT_SYNCED: is_at_meta,
            ImportOutcome.FROM_OTHER_CONNECTOR: pl.col("is_anothers"),
            ImportOutcome.IMPORTED: pl.lit(True),
        }
        outcome = pl.coalesce(pl.when(rule).then(pl.lit(to.value)) for to, rule in rules.items())
        return (
            rows.lazy()
            .group_by(_ACCOUNT_DAY)
            .agg(
                pl.col("account_currency").max(),
                pl.len().alias("rows"),
                pl.col("spend").sum().cast(MONEY),
                pl.col("impressions").sum(),
            )
            .join(in_lake, on=_ACCOUNT_DAY, how="left")
            .with_columns(outcome=outcome)
            .drop("is_metas", "is_anothers")
            .collect()
        )

    def _first_day(self, account: str) -> date:
        """The oldest day that a sync would ask Meta for."""
        today = self.state.ledger.account_state(account).date_at(self.now)
        return oldest_day(today, REPORT.history_months)

    def _objects(
        self, config: TableConfig[Table], reported: pl.LazyFrame, accounts: list[str]
    ) -> tuple[int, Iterator[Load]]:
        """The objects that the lake lacks or that differ from an earlier import's, and how many."""
        versions = self.state.rows(marked(config))
        stored = config.table.current(versions)
        name = self.export.connector.name
        is_imported = pl.col(IMPORTED_FROM).eq_missing(name)
        new = (
            mapping.all_objects(self.export, config.table.name, reported, stored)
            .filter(pl.col(ACCOUNT).is_in(accounts))
            .join(stored.filter(~is_imported), on=_OBJECT_KEY, how="anti")
            .with_columns(pl.lit(False).alias(IS_LISTED), pl.lit(name).alias(IMPORTED_FROM))
        )
        compared = [name for name in stored.collect_schema() if name not in (READ_AT, START_AT)]
        is_stored = pl.struct(compared).hash().is_in(_hashes(stored, compared))
        new = conform(_enabled_columns(new, config), stored.collect_schema())
        changed = new.collect().filter(~is_stored)
        if config.table.keeps_history:
            changed = changed.with_columns(pl.coalesce(READ_AT, pl.lit(self.now)).alias(START_AT))
        scope = Scope.whole(changed[ACCOUNT].unique())
        earlier = stored.join(changed.lazy(), on=_OBJECT_KEY, how="semi")
        replaced = Scope.whole(earlier.select(pl.col(ACCOUNT).unique()).collect()[ACCOUNT])
        kept = versions.filter(scope.contains()).join(earlier, on=config.table.key, how="anti")
        rows = pl.concat([kept, changed.lazy()])
        return changed.height, self._spool(config, rows, scope, replaced)

    def _spool(
        self, config: TableConfig[Table], rows: pl.LazyFrame, scope: Scope, replaced: Scope
    ) -> Iterator[Load]:
        """The load of these rows, if there are any. They stay on disk until the commit."""
        if scope:
            file = self.scratch / uuid4().hex
            rows.sink_parquet(file, compression="lz4", statistics=False)
            reads = [
                Read(account_id=id_, days=days, today=days.last + timedelta(1), is_imported=True)
                for id_, days in scope.items()
                if config.table.has_days
            ]
            yield Load(marked(config), pl.scan_parquet(file, glob=False), scope, reads, replaced)


def _hashes(rows: pl.LazyFrame, names: list[str]) -> list[int]:
    return rows.select(pl.struct(names).hash()).collect().to_series().to_list()


def _enabled_columns(rows: pl.LazyFrame, config: TableConfig[Table]) -> pl.LazyFrame:
    enabled = marked(config).table.schema
    return rows.select(name for name in rows.collect_schema() if name in enabled)
