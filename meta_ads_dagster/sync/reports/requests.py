"""Serving several report tables with one request."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog.action_lists import as_map
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import Column, Grain
from meta_ads_dagster.config.table_config import TableConfig


class RequestGroup(NamedTuple):
    """Tables, and the one report that is asked for on behalf of them all."""

    configs: list[TableConfig[Report]]
    report: Report


@dataclass(frozen=True, kw_only=True)
class SharedReport(Report):
    """One request for several reports, which store some action lists as JSON or as maps."""

    json_lists: frozenset[str]
    map_lists: frozenset[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        # A double has forgotten whether Meta wrote "5.90" or "5.9", so the text is carried too.
        texts = (
            Column(json_column(name), pl.List(pl.String), f"`{name}` as sent.", holds_json=True)
            for name in self.action_lists
            if name in self.json_lists
        )
        self._derive(columns=(*self.columns, *texts))


def request_key(report: Report) -> Hashable:
    """Equal for reports that one request can serve."""
    return (
        report.level,
        frozenset(report.breakdowns),
        frozenset(report.action_breakdowns),
        frozenset(report.windows),
        report.action_report_time,
        report.time_increment,
        # Asking for this field can add a row of zeros for every day without delivery.
        "attribution_setting" in report.metrics,
        # These come back under the key of another field, which another table may want.
        frozenset(report.response_keys),
    )


def shared_report(reports: Iterable[Report]) -> Report:
    """The report that has every field of `reports`, which must have the same `request_key`."""
    group = list(reports)
    if len(set(map(request_key, group))) != 1:
        raise ValueError(f"No one request serves {[report.name for report in group]}.")

    def lists_stored_as(form: str) -> frozenset[str]:
        chosen = (report for report in group if report.action_columns == form)
        return frozenset(name for report in chosen for name in report.action_lists)

    first = group[0]
    return SharedReport(
        name="+".join(report.name for report in group),
        level=first.level,
        breakdowns=first.breakdowns,
        action_breakdowns=first.action_breakdowns,
        windows=first.windows,
        action_report_time=first.action_report_time,
        time_increment=first.time_increment,
        metrics=tuple(dict.fromkeys(name for report in group for name in report.metrics)),
        omitted=frozenset.intersection(*(report.omitted for report in group)),
        json_lists=lists_stored_as("json"),
        map_lists=lists_stored_as("map"),
    )


def request_groups(configs: Iterable[TableConfig[Report]]) -> list[RequestGroup]:
    groups: dict[object, list[TableConfig[Report]]] = defaultdict(list)
    for config in configs:
        # A table's start clips its first bucket, so only daily tables are sure to share periods.
        alone = None if config.table.grain is Grain.DAY else config.path
        groups[request_key(config.table), alone].append(config)
    return [RequestGroup(g, shared_report(config.table for config in g)) for g in groups.values()]


def project(report: Report, rows: pl.LazyFrame) -> pl.LazyFrame:
    """The rows of a `shared_report` that `report` is part of, in this report's own schema."""
    shared = rows.collect_schema()

    def column(name: str, dtype: pl.DataType) -> pl.Expr:
        if shared[name] == dtype:
            return pl.col(name)
        if report.action_columns == "json":
            return pl.col(json_column(name)).alias(name)
        if report.action_columns == "map":
            return as_map(pl.col(name), name)
        # The same windows, in another order. Only a lenient cast matches fields by name.
        return pl.col(name).cast(dtype, strict=False)

    return rows.select(column(name, dtype) for name, dtype in report.schema.items())


def json_column(name: str) -> str:
    return f"_json_{name}"
