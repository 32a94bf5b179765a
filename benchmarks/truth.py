"""Holding what a program loaded against the stand-in's true answer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import polars as pl
from deltalake import DeltaTable

from benchmarks.results import BenchmarkFailed
from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.demo import World


def true_report(world: World, report: Report, accounts: Sequence[str]) -> pl.DataFrame:
    """Every row's ids, dates, breakdown values, spend and impressions."""
    return pl.concat(
        world.true_frame(
            account,
            level=report.level,
            breakdowns=report.breakdowns,
            time_increment=report.time_increment,
        )
        for account in accounts
    )


def check_lake(world: World, settings: Settings, variables: Mapping[str, str]) -> None:
    """Raises unless every report and object table is true."""
    options = {name: value for name, value in variables.items() if name.startswith("AWS_")}
    accounts = settings.accounts

    def stored(path: str) -> pl.LazyFrame:
        table = DeltaTable(f"{settings.lake}/{path}", storage_options=options)
        return pl.scan_delta(table, credential_provider=None)

    by_grain = defaultdict(list)
    for config in settings.reports:
        report = config.table
        by_grain[report.level, report.breakdowns, report.time_increment].append(config)
    for configs in by_grain.values():
        expected = true_report(world, configs[0].table, accounts)
        for config in configs:
            _check_rows(config.path, stored(config.path), expected)
    for objects in settings.objects:
        expected = _true_objects(world, objects.table, accounts)
        _check_rows(objects.path, stored(objects.path), expected)


def _check_rows(name: str, stored: pl.LazyFrame, expected: pl.DataFrame) -> None:
    columns = expected.columns
    actual = stored.select(columns).cast(expected.schema).collect()
    if not actual.sort(columns).equals(expected.sort(columns)):
        missing = expected.join(actual, on=columns, how="anti", nulls_equal=True)
        raise BenchmarkFailed(
            f"{name} has {actual.height:,} rows and should have {expected.height:,}. "
            f"These true rows are not among them:\n{missing}"
        )


def _true_objects(world: World, table: ObjectTable, accounts: Sequence[str]) -> pl.DataFrame:
    columns = [name for name in ("account_id", "id", "name", "status") if name in table.schema]
    nodes = [
        node | {"account_id": account}
        for account in accounts
        for node in world.true_objects(account, table.edge or "account")
    ]
    return pl.DataFrame(nodes, schema=dict.fromkeys(columns, pl.String))
