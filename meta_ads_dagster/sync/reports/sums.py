"""Adding up rows by account and bucket, and comparing the sums with the totals."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, datetime
from functools import cache, lru_cache
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog.action_lists import action_entries, summed_by_type
from meta_ads_dagster.catalog.insights_fields import MEASURES, TEXT, UNIQUE
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import IS_RETAINED, READ_AT
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.schema import ACCOUNT, DAY
from meta_ads_dagster.ledger.events import ZERO, Sums

SPEND, IMPRESSIONS, ACTIONS, PURCHASES, REVENUE, LEADS, CLICKS = FIGURES = range(len(ZERO))
DELIVERY = (SPEND, IMPRESSIONS)
FIGURE_COLUMNS = [f"_{name}" for name in Sums._fields]
ROUNDING = Sums(spend=0.0101, actions=0.5, purchases=0.5, revenue=0.0101, leads=0.5, clicks=0.5)

_ENTRY = pl.Struct({"action_type": pl.String, "value": pl.Float64})
_VALUE = pl.Struct({"value": pl.Float64})
_IN_THE_TOTALS = {"clicks", "actions", "action_values"}
_IN_EVERY_ROW = {"reach", "frequency", "clicks"}
_DELIVERY_SHARE = 0.0001
_BREAKDOWN_SHARE = 0.001
"""Meta calls the figures under a breakdown estimates."""
_CONVERSION_SHARE = 0.01
"""Meta models some conversions, and rounds them at each level."""


class Summary(NamedTuple):
    """One account's rows of one bucket."""

    sums: Sums
    rows: int
    until: date
    read_at: datetime
    filled_columns: frozenset[str]
    column_sums: Mapping[str, float]
    """Those of the counts and amounts that the totals lack, such as video plays."""


Summaries = Mapping[str, Mapping[date, Summary]]
"""By account, and by the bucket's first day."""


class Tolerance(NamedTuple):
    """Which of a report's figures should add up to the totals, and how closely."""

    compared: Collection[int] = FIGURES[:CLICKS]
    delivery_share: float = _DELIVERY_SHARE
    margin: Sums = ZERO
    """For a bucket that holds today: how far two reads a moment apart may differ."""

    @classmethod
    def of(cls, report: Report, omitted: Collection[str] = ()) -> "Tolerance":
        """`omitted` are the fields that Meta fails to give for some ad."""
        if not report.adds_up:
            return cls((), _BREAKDOWN_SHARE)
        # Some breakdowns drop the conversions made outside Meta, and a split list may repeat them.
        if report.breakdowns or report.action_breakdowns != ("action_type",):
            return cls(DELIVERY, _BREAKDOWN_SHARE if report.breakdowns else _DELIVERY_SHARE)
        return cls(figures_of(report, omitted))

    def is_near(self, rows: Sums, totals: Sums, figure: int) -> bool:
        share = self.delivery_share if figure in DELIVERY else _CONVERSION_SHARE
        allowed = ROUNDING[figure] + share * abs(totals[figure]) + self.margin[figure]
        return abs(rows[figure] - totals[figure]) <= allowed

    def gap(self, rows: Sums | None, totals: Sums | None) -> Sums:
        """The totals less the rows, in each compared figure in which they are not near."""
        rows = rows or ZERO
        if totals is None or rows == totals:
            return ZERO
        far = [f for f in self.compared if not self.is_near(rows, totals, f)]
        return Sums(*(totals[f] - rows[f] if f in far else 0 for f in FIGURES))


def figures_of(report: Report, omitted: Collection[str] = ()) -> tuple[int, ...]:
    """The figures that should add up. Meta may leave clicks out of a row, so those need not."""
    metrics = set(report.metrics).difference(omitted)
    counts = (ACTIONS, PURCHASES, LEADS) if "actions" in metrics else ()
    return (*DELIVERY, *counts, *([REVENUE] if "action_values" in metrics else []))


def summarize(
    report: Report,
    rows: pl.LazyFrame,
    *,
    with_columns: bool = False,
    only: Collection[int] = FIGURES,
) -> Summaries:
    return as_summaries(add_up(report, rows, with_columns=with_columns, only=only))


def add_up(
    report: Report,
    rows: pl.LazyFrame,
    *,
    with_columns: bool = False,
    only: Collection[int] = FIGURES,
) -> pl.DataFrame:
    """Adds the rows up by account and bucket. `as_summaries` reads the result.

    Args:
        with_columns: Finding the filled columns reads all of them, and so finds a damaged file.
        only: The figures that are needed. The others are zero, and their columns are not read.
    """
    figures = (
        figure if number in only else pl.lit(0.0).alias(FIGURE_COLUMNS[number])
        for number, figure in enumerate(row_figures(report))
    )
    names = report.schema.names() if with_columns else []
    summed = _own_figures(report) if with_columns else {}
    own = {f"_{name}": figure for name, figure in summed.items()}
    # Polars streams a grouping only if each aggregate is a plain one, so the flags come first.
    flags = {flag: test for name in names for flag, test in _flags(name).items()}
    filled = (pl.when(_is_filled(name)).then(pl.lit(name)) for name in names)
    until = pl.col("date_stop" if "date_stop" in report.schema else DAY).alias("_until")
    listed = pl.concat_str(pl.lit(""), *filled, separator=" ", ignore_nulls=True)
    return (
        rows.select(ACCOUNT, DAY, until, READ_AT, *figures, **own, **flags)
        .group_by(ACCOUNT, DAY)
        .agg(
            pl.len(),
            pl.col("_until", READ_AT).max(),
            pl.col(*FIGURE_COLUMNS, *own).sum(),
            *(pl.col(flag).any() for flag in flags),
        )
        .select(listed.cast(pl.Categorical).alias("_filled"), pl.exclude(list(flags)))
        .collect(engine="streaming")
    )


def as_summaries(added_up: pl.DataFrame) -> Summaries:
    """The result of `add_up` as Python values, which take seven times its memory."""
    own = added_up.columns[added_up.get_column_index(FIGURE_COLUMNS[-1]) + 1 :]
    summed = [name.removeprefix("_") for name in own]
    summaries: dict[str, dict[date, Summary]] = defaultdict(dict)
    for columns, account, day, count, last, read_at, *sums in added_up.iter_rows():
        added, column_sums = Sums(*sums[: len(ZERO)]), zip(summed, sums[len(ZERO) :], strict=True)
        summaries[account][day] = Summary(
            added, count, last, read_at, _names(columns), dict(column_sums)
        )
    return summaries


def within(summaries: Mapping[date, Summary], period: Period) -> Summary | None:
    """A retained row keeps its first day, which is later than its bucket's once that has grown."""
    if period.since == period.until:
        return summaries.get(period.since)
    if not (parts := [s for day, s in summaries.items() if period.since <= day <= period.until]):
        return None
    return Summary(
        Sums.of(part.sums for part in parts),
        sum(part.rows for part in parts),
        max(part.until for part in parts),
        max(part.read_at for part in parts),
        frozenset[str]().union(*(part.filled_columns for part in parts)),
        {name: sum(part.column_sums[name] for part in parts) for name in parts[0].column_sums},
    )


@cache
def row_figures(report: Report) -> Sequence[pl.Expr]:
    """Each row's share of `Sums`, under the names in `FIGURE_COLUMNS`."""
    field = pl.element().struct.field

    def entries(name: str) -> pl.Expr:
        if name not in report.metrics:
            return pl.lit([], pl.List(_ENTRY))
        return action_entries(name, report.schema[name], _ENTRY)

    def purchases(name: str) -> pl.Expr:
        """Several action types repeat the same sales, and the widest of them has them all."""
        # Under another action breakdown, a list may hold a type's total beside its parts.
        has_parts = set(report.action_breakdowns) <= {"action_type"} and name in report.metrics
        by_type = summed_by_type(entries(name), name, ["value"]) if has_parts else entries(name)
        is_purchase = field("action_type").str.ends_with("purchase")
        return by_type.list.eval(field("value") * is_purchase).list.max()

    figures = (
        pl.col("spend"),
        pl.col("impressions"),
        entries("actions").list.eval(field("value")).list.sum(),
        purchases("actions"),
        purchases("action_values"),
        entries("actions").list.eval(field("value") * (field("action_type") == "lead")).list.sum(),
        pl.col("clicks") if "clicks" in report.metrics else pl.lit(0),
    )
    return [
        figure.cast(pl.Float64).fill_null(0).alias(name)
        for figure, name in zip(figures, FIGURE_COLUMNS, strict=True)
    ]


@cache
def _own_figures(report: Report) -> Mapping[str, pl.Expr]:
    """Each row's share of `column_sums`. A list's entries overlap, so its widest one counts."""
    found = {}
    for name in (name for name in report.metrics if name not in _IN_THE_TOTALS):
        measure = MEASURES.get(name, TEXT)
        if measure.summable and measure.per_action:
            entries = action_entries(name, report.schema[name], _VALUE)
            found[name] = entries.list.eval(pl.element().struct.field("value")).list.max()
        elif measure.summable or measure == UNIQUE:
            found[name] = pl.col(name).cast(pl.Float64)
    return found


class Difference(NamedTuple):
    """A bucket whose stored rows do not add up to the totals."""

    account: str
    days: Days
    rows: Sums
    totals: Sums


def stored_buckets(stored: Mapping[date, Summary], days: Days) -> Iterator[tuple[Days, Sums]]:
    """The buckets that lie wholly in these days. A day without rows is a bucket of its own."""
    buckets: list[tuple[Days, Sums]] = []
    for since, summary in sorted(stored.items()):
        span, sums = Days.between(since, summary.until), summary.sums
        if buckets and not span - buckets[-1][0]:
            span, others = buckets.pop()
            sums = Sums.of([sums, others])
        buckets.append((span, sums))
    yield from ((span, sums) for span, sums in buckets if not span - days)
    for day in days - Days.union(span for span, _ in buckets):
        yield Days.of([day]), ZERO


def differences(
    report: Report, account: str, buckets: list[tuple[Days, Sums]], totals: Mapping[date, Sums]
) -> Iterator[Difference]:
    tolerance = Tolerance.of(report)
    for days, rows in buckets:
        expected = Sums.of(totals.get(day, ZERO) for day in days)
        if any(tolerance.gap(rows, expected)):
            yield Difference(account, days, rows, expected)


@cache
def _flags(name: str) -> Mapping[str, pl.Expr]:
    """What `_is_filled` asks of each row. A column of zeros is as empty as one of nulls."""
    has_value = pl.col(name).is_not_null()
    if name in MEASURES and MEASURES[name].dtype.is_numeric() and not MEASURES[name].per_action:
        has_value &= pl.col(name) != 0
    if name not in _IN_EVERY_ROW:
        return {f"has {name}": has_value}
    is_live = ~pl.col(IS_RETAINED) & (pl.col("impressions") > 0)
    return {f"has {name}": has_value, f"live has {name}": has_value & is_live, "live": is_live}


@cache
def _is_filled(name: str) -> pl.Expr:
    if name not in _IN_EVERY_ROW:
        return pl.col(f"has {name}")
    # A deleted ad's retained rows must not hide that the others lack the column.
    return pl.when("live").then(f"live has {name}").otherwise(f"has {name}")


@lru_cache(maxsize=1024)
def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())
