"""Decides which of an export's days come in, and works out the rows that change."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property
from pathlib import Path

import polars as pl

from meta_ads_dagster.catalog import (
    IMPORTED_FROM,
    IMPORTED_FROM_COLUMN,
    IS_LISTED,
    IS_RETAINED,
    MONEY,
    READ_AT,
    REPORT_MONTH,
    START_AT,
    Grain,
    Table,
)
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.lake import ACCOUNT, DAY, Scope, Slice, conform
from meta_ads_dagster.ledger import LakeState
from meta_ads_dagster.planning import oldest_day
from meta_ads_dagster.sync import converted_rows, unsplit_keys
from meta_ads_dagster.tabular import BadFile
from meta_ads_dagster.tools.importing import mapping
from meta_ads_dagster.tools.importing.connectors import REPORT
from meta_ads_dagster.tools.importing.result import ImportOutcome
from meta_ads_dagster.tools.importing.staging import ConnectorExport

_ACCOUNT_DAY = [ACCOUNT, DAY]
_OBJECT_KEY = [ACCOUNT, "id"]


@dataclass(frozen=True)
class Change:
    """The rows that are new or differ in one table, for one month if the table has days."""

    config: TableConfig[Table]
    file: Path
    rows: int


@dataclass(frozen=True)
class Plan:
    days: pl.DataFrame
    """As in `ImportResult`."""
    changes: Sequence[Change]


def marked(config: TableConfig[Table]) -> TableConfig[Table]:
    """The table with the column that names a row's source. Only an import adds it."""
    columns = (*config.table.columns, IMPORTED_FROM_COLUMN)
    return replace(config, table=config.table.with_columns(columns))


@dataclass(frozen=True)
class ImportPlanner:
    """Compares an export with the lake. It writes only to `scratch`."""

    export: ConnectorExport
    state: LakeState
    configs: Sequence[TableConfig[Table]]
    """Each `basic_ad_report`, `ads`, `ad_sets` and `campaigns` of the settings."""
    is_chosen: Callable[[str], bool]
    now: datetime
    scratch: Path

    def plan(self) -> Plan:
        """Raises `BadFile`."""
        days, changes = [], list[Change]()
        reported = []
        for month in sorted(self.export.report.months):
            rows = self._ad_days(month)
            reported.append(mapping.last_days(rows.lazy()).collect())
            for config, own in self._by_table(rows):
                outcomes, changed = self._month(config, month, own)
                days.append(outcomes)
                changes += self._spool(config, changed, month)
        all_days = pl.concat(days).sort(_ACCOUNT_DAY)

        accounts = all_days.filter(pl.col("outcome") != ImportOutcome.LEFT_OUT.value)[
            ACCOUNT
        ].unique()
        for config in self.configs:
            if config.table.name in mapping.REPORTED_OBJECTS:
                own_accounts = list(filter(config.is_for, accounts))
                changed = self._objects(config, pl.concat(reported).lazy(), own_accounts)
                changes += self._spool(config, changed, "")
        return Plan(all_days, changes)

    def _ad_days(self, month: str) -> pl.DataFrame:
        report = self.export.report
        for account, ad, day in mapping.conflicts(report.scan(month)).head(1).collect().rows():
            raise BadFile(
                report.paths[0],
                f"ad {ad} of account {account} has different figures for {day} in two rows, and "
                "neither was loaded later. Export each row once, with the connector's own columns.",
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
        reports = [config for config in self.configs if config.table.grain is Grain.DAY]
        places = {
            account: next((n for n, config in enumerate(reports) if config.is_for(account)), 0)
            for account in rows[ACCOUNT].unique()
        }
        for place in sorted(set(places.values())):
            accounts = [account for account, each in places.items() if each == place]
            yield reports[place], rows.filter(pl.col(ACCOUNT).is_in(accounts))

    def _month(
        self, config: TableConfig[Table], month: str, rows: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """What becomes of each account's day, and the rows that change."""
        stored = self.state.rows(marked(config)).filter(pl.col(REPORT_MONTH) == month)
        days = self._outcomes(config, rows, stored)
        outcome = pl.col("outcome")
        open_days = days.lazy().filter(outcome == ImportOutcome.IMPORTED.value).select(_ACCOUNT_DAY)

        new = rows.lazy().join(open_days, on=_ACCOUNT_DAY, how="semi")
        new = converted_rows(new, config.table).with_columns(
            *unsplit_keys(REPORT),
            pl.lit(month).alias(REPORT_MONTH),
            pl.lit(False).alias(IS_RETAINED),
            pl.lit(self.export.connector.name).alias(IMPORTED_FROM),
            date_stop=DAY,
        )
        earlier = stored.join(open_days, on=_ACCOUNT_DAY, how="semi")
        changed = mapping.changed_rows(earlier, _like(new, config, stored), REPORT.key)

        touched = changed.select(_ACCOUNT_DAY).unique().with_columns(is_changed=True)
        is_same = (outcome == ImportOutcome.IMPORTED.value) & pl.col("is_changed").is_null()
        days = days.join(touched, on=_ACCOUNT_DAY, how="left").with_columns(
            outcome=pl.when(is_same).then(pl.lit(ImportOutcome.UNCHANGED.value)).otherwise(outcome)
        )
        return days.drop("is_changed"), changed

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
        days_read = self.state.ledger.confirmed_days
        read = Scope({id_: Slice(self.now, days_read(config.path, id_)) for id_ in accounts})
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
    ) -> pl.DataFrame:
        """The objects that the lake lacks, and those of earlier imports that have gained values."""
        stored = config.table.current(self.state.rows(marked(config)))
        name = self.export.connector.name
        is_imported = pl.col(IMPORTED_FROM).eq_missing(name)
        new = (
            mapping.all_objects(self.export, config.table.name, reported)
            .filter(pl.col(ACCOUNT).is_in(accounts))
            .join(stored.filter(~is_imported), on=_OBJECT_KEY, how="anti")
            .with_columns(pl.lit(False).alias(IS_LISTED), pl.lit(name).alias(IMPORTED_FROM))
        )
        earlier = stored.filter(is_imported)
        changed = mapping.changed_rows(earlier, _like(new, config, stored), _OBJECT_KEY)
        if config.table.keeps_history:
            changed = conform(changed.lazy(), stored.collect_schema()).collect()
            changed = changed.with_columns(pl.coalesce(START_AT, READ_AT, pl.lit(self.now)))
        return changed

    def _spool(self, config: TableConfig[Table], rows: pl.DataFrame, month: str) -> list[Change]:
        if rows.is_empty():
            return []
        file = self.scratch / f"change-{self.configs.index(config)}-{month}.parquet"
        rows.write_parquet(file, compression="lz4")
        return [Change(marked(config), file, rows.height)]


def _like(rows: pl.LazyFrame, config: TableConfig[Table], stored: pl.LazyFrame) -> pl.DataFrame:
    """Those of the rows' columns that the settings keep, in the stored types."""
    kept = marked(config).table.schema.keys() & rows.collect_schema().keys()
    schema = pl.Schema((n, dtype) for n, dtype in stored.collect_schema().items() if n in kept)
    return conform(rows, schema).collect()
