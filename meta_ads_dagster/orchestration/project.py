"""One set of settings, and the names and specs that its definitions have in Dagster."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from itertools import islice, pairwise
from typing import Any

import dagster as dg
import polars as pl
from cronsim import CronSim

from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.model import Automation
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig, is_config_of
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import Event
from meta_ads_dagster.orchestration.io_manager import TABLE_KEY, TABLE_PATH, DeltaIOManager
from meta_ads_dagster.orchestration.resource import MetaAdsResource
from meta_ads_dagster.planning.due import first_day
from meta_ads_dagster.sync.step import Connect

SpecHook = Callable[[dg.AssetSpec, Table], dg.AssetSpec]

Config = TableConfig[Table]
Job = Any
"""Dagster does not export the type that `define_asset_job` returns."""

COMPLETE, UNIQUE_KEYS, MATCHES_TOTALS = "complete", "unique_keys", "matches_totals"

_TIME_TO_RUN = timedelta(hours=2)
_FIRST_TICK_AFTER = datetime(2027, 1, 1, tzinfo=UTC)
"""Where the search for the longest pause begins. It is fixed, so every load gives one policy."""
_TICKS_COMPARED = 800
"""Enough ticks to span a month, even of an hourly schedule."""


@dataclass(frozen=True)
class Command:
    """A command that runs the assets in its own process."""

    began: int
    """The ledger's version when it began."""
    connect: Connect
    """Makes the Meta client, in place of the resource, which follows Dagster's rules for .env."""
    on_events: Callable[[Sequence[Event]], object]
    is_persistent: bool
    """Whether its Dagster instance outlives it. If not, it skips partitions and most checks."""


@dataclass(frozen=True)
class Project:
    """Every name begins with the prefix, so that two projects can share a code location."""

    settings: Settings
    key_prefix: Sequence[str] = ("meta_ads",)
    customize_spec: SpecHook | None = None
    command: Command | None = None

    def name(self, suffix: str) -> str:
        return "_".join([*self.key_prefix, suffix]).replace("-", "_")

    @property
    def op_name(self) -> str:
        """Run config goes under this name."""
        return self.name("tables")

    @property
    def resource_keys(self) -> set[str]:
        return {self.name("api"), self.name("io_manager")}

    def api(self, resources: Any) -> MetaAdsResource:
        api: MetaAdsResource = getattr(resources, self.name("api"))
        return api

    def io_manager(self, resources: Any) -> DeltaIOManager:
        io_manager: DeltaIOManager = getattr(resources, self.name("io_manager"))
        return io_manager

    def lake(self, resources: Any) -> Lake:
        return self.io_manager(resources).lake

    def key(self, table: Config) -> dg.AssetKey:
        return self.specs[table.path].key

    def checks_of(self, table: Config) -> list[dg.AssetCheckKey]:
        names = [COMPLETE] if table.sources else [COMPLETE, UNIQUE_KEYS]
        names += [MATCHES_TOTALS] if reconciled_report(self.settings, table) else []
        return [dg.AssetCheckKey(self.key(table), name) for name in names]

    @cached_property
    def partitions(self) -> dg.DailyPartitionsDefinition:
        """The newest partition is today in UTC."""
        start = first_day(self.settings).isoformat()
        return dg.DailyPartitionsDefinition(start_date=start, end_offset=1)

    @cached_property
    def specs(self) -> dict[str, dg.AssetSpec]:
        """By the table's folder in the lake."""
        specs: dict[str, dg.AssetSpec] = {}
        for config in self.settings.tables:
            deps = [specs[path].key for path in self.settings.upstream(config)]
            specs[config.path] = self._spec(config, deps)
        return specs

    def _spec(self, config: Config, deps: list[dg.AssetKey]) -> dg.AssetSpec:
        table, path, settings = config.table, config.path, self.settings
        columns = [
            dg.TableColumn(c.name, _type_name(c.dtype), c.description) for c in table.columns
        ]
        metadata = {
            "meta_ads/notices": " ".join(settings.notices),
            "dagster/column_schema": dg.TableSchema(columns),
            "dagster/table_name": path.replace("/", "."),
            "dagster/storage_kind": "deltalake",
            "dagster/uri": settings.lake and Lake(settings.lake).uri(path),
            TABLE_KEY: ", ".join(table.key),
            TABLE_PATH: path,
        }
        spec = dg.AssetSpec(
            key=[*self.key_prefix, *path.split("/")],
            description=table.description,
            group_name=f"{self.name('').rstrip('_')}/{_group(config)}",
            kinds={"polars" if config.sources else "meta", "deltalake"},
            deps=deps,
            partitions_def=self.partitions,
            skippable=True,
            freshness_policy=_freshness_policy(settings.automation),
            metadata={name: value for name, value in metadata.items() if value},
        )
        return self.customize_spec(spec, table) if self.customize_spec else spec


def reconciled_report(settings: Settings, config: TableConfig[Table]) -> TableConfig[Report] | None:
    """The report that gives the table its rows, if those should add up to the totals."""
    while config.sources:
        config = settings.table(config.sources[0])
    return config if is_config_of(config, Report) and config.table.adds_up else None


def _group(config: Config) -> str:
    if config.sources:
        return "marts"
    return "reports" if isinstance(config.table, Report) else "objects"


def _type_name(dtype: pl.DataType) -> str:
    """The type as the UI shows it: without a struct's fields, which would crowd out the text."""
    if isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct):
        return "List(Struct)"
    return "Datetime (UTC)" if isinstance(dtype, pl.Datetime) else re.sub(r"\w+=", "", str(dtype))


@cache
def _freshness_policy(automation: Automation) -> dg.FreshnessPolicy | None:
    """Warns once one refresh has been missed, and fails once two have."""
    if not automation.enabled:
        return None
    on_the_hour = " ".join(["0", *automation.refresh_cron.split()[1:]])
    ticks = islice(CronSim(on_the_hour, _FIRST_TICK_AFTER), _TICKS_COMPARED)
    longest_pause = max(later - earlier for earlier, later in pairwise(ticks))
    return dg.FreshnessPolicy.time_window(
        fail_window=2 * longest_pause + _TIME_TO_RUN, warn_window=longest_pause + _TIME_TO_RUN
    )
