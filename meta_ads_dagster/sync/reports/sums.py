"""Adding up rows by account and bucket, for the audit."""

from collections import defaultdict
from collections.abc import Collection
from datetime import date, datetime
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog import IS_RETAINED, READ_AT, Report
from meta_ads_dagster.lake import ACCOUNT, DAY
from meta_ads_dagster.sync.conversion import action_entries
from meta_ads_dagster.sync.reports.audit import (
    ACTIONS,
    DELIVERY,
    DELIVERY_TOLERANCE,
    PURCHASES,
    VALUE,
    Sums,
)

BASIC_COLUMNS = {"reach", "frequency", "clicks"}
"""Every row with delivery has them."""

_ENTRY = pl.Struct({"action_type": pl.String, "value": pl.Float64})

_BREAKDOWN_TOLERANCE = 0.001
"""Meta calls the figures under a breakdown estimates."""


class Summary(NamedTuple):
    """One account's rows of one bucket."""

    sums: Sums
    rows: int
    until: date
    read_at: datetime
    filled_columns: frozenset[str]

    @classmethod
    def of(cls, parts: Collection["Summary"]) -> "Summary":
        return cls(
            Sums.of(part.sums for part in parts),
            sum(part.rows for part in parts),
            max(part.until for part in parts),
            max(part.read_at for part in parts),
            frozenset[str]().union(*(part.filled_columns for part in parts)),
        )


Summaries = dict[str, dict[date, Summary]]
"""By account, and by the bucket's first day."""


def summarize(report: Report, rows: pl.LazyFrame, *, with_columns: bool = False) -> Summaries:
    """Finding the filled columns reads all of them, and so also finds a damaged file."""
    names = report.schema.names() if with_columns else []
    filled = (pl.when(_is_filled(name)).then(pl.lit(name)) for name in names)
    grouped = (
        rows.with_columns(row_measures(report))
        .group_by(ACCOUNT, DAY)
        .agg(
            pl.len(),
            pl.col("date_stop").max(),
            pl.col(READ_AT).max(),
            pl.concat_str(pl.lit(""), *filled, separator=" ", ignore_nulls=True).alias("_filled"),
            pl.col(MEASURE_COLUMNS).sum(),
        )
    )
    summaries: Summaries = defaultdict(dict)
    for account, day, count, until, read_at, columns, *sums in grouped.collect(
        engine="streaming"
    ).iter_rows():
        summaries[account][day] = Summary(Sums(*sums), count, until, read_at, _names(columns))
    return summaries


def _is_filled(name: str) -> pl.Expr:
    has_value = pl.col(name).is_not_null()
    if name not in BASIC_COLUMNS:
        return has_value.any()
    # A deleted ad's retained rows must not hide that the others lack the column.
    is_live = ~pl.col(IS_RETAINED) & (pl.col("impressions") > 0)
    return (has_value & (is_live | ~is_live.any())).any()


MEASURE_COLUMNS = [f"_{name}" for name in Sums._fields]


def row_measures(report: Report) -> list[pl.Expr]:
    """Each row's share of `Sums`, under the names in `MEASURE_COLUMNS`."""

    def added_up(name: str, only: pl.Expr | None = None) -> pl.Expr:
        if name not in report.metrics:
            return pl.lit(0.0)
        value = pl.element().struct.field("value")
        entries = action_entries(name, report.schema[name], _ENTRY)
        return entries.list.eval(value if only is None else value * only).list.sum()

    is_purchase = pl.element().struct.field("action_type").str.ends_with("purchase")
    measures = (
        pl.col("spend"),
        pl.col("impressions"),
        added_up("actions"),
        added_up("actions", only=is_purchase),
        added_up("action_values"),
    )
    return [
        measure.cast(pl.Float64).fill_null(0).alias(name)
        for measure, name in zip(measures, MEASURE_COLUMNS, strict=True)
    ]


def compared_measures(report: Report, omitted: Collection[str] = ()) -> tuple[int, ...]:
    """The measures that the report carries in full, when some entity lacks the omitted fields."""
    if not report.adds_up:
        return ()
    # Some breakdowns drop the conversions made outside Meta, and a split list may repeat them.
    if report.breakdowns or report.action_breakdowns != ("action_type",):
        return DELIVERY
    metrics = set(report.metrics).difference(omitted)
    counts = (ACTIONS, PURCHASES) if "actions" in metrics else ()
    return (*DELIVERY, *counts, *([VALUE] if "action_values" in metrics else []))


def tolerance(report: Report) -> float:
    return _BREAKDOWN_TOLERANCE if report.breakdowns else DELIVERY_TOLERANCE


@lru_cache(maxsize=1024)
def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())
