"""The cause of each difference, where the lake or the ledger shows one."""

from datetime import date
from enum import StrEnum

import polars as pl

from meta_ads_dagster.catalog.table import END_AT, START_AT
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.schema import DAY
from meta_ads_dagster.planning.state import State
from meta_ads_dagster.tools.compare.figures import Figures


class DifferenceCause(StrEnum):
    """Why a figure in the export differs from the lake's."""

    NOT_LOADED = "not_loaded"
    DELETED = "deleted"
    NOT_EXPORTED = "not_exported"
    UNKNOWN_ENTITY = "unknown_entity"
    RESTATED = "restated"
    ATTRIBUTION = "attribution"
    HELD_BACK = "held_back"
    MISMATCH = "mismatch"
    UNEXPLAINED = "unexplained"


_EXPLANATIONS = {
    DifferenceCause.NOT_LOADED: "These days are not loaded. Run `meta-ads sync`, and for days "
    "before start_date, set an earlier one first.",
    DifferenceCause.DELETED: "The difference is the delivery of deleted or archived ads, which "
    "the lake keeps. In Ads Manager, add them with the Delivery filter.",
    DifferenceCause.NOT_EXPORTED: "The export has no row for these on any day. Export them too, "
    "with no filter or selection.",
    DifferenceCause.UNKNOWN_ENTITY: "The lake has nothing with this id or name. Run `meta-ads "
    "sync`, or add the id column to the export.",
    DifferenceCause.RESTATED: "The differences add up to a change that Meta has made to its "
    "totals, and the export has the earlier figures. Export these days again.",
    DifferenceCause.ATTRIBUTION: "The export's Results are those of the window shown. The lake's "
    "follow each ad set's own attribution setting.",
    DifferenceCause.HELD_BACK: "Meta's latest answer for these days is held back, so the lake has "
    "an earlier one. See `meta-ads status`.",
    DifferenceCause.MISMATCH: "The lake's rows do not match Meta's own totals on these days. See "
    "`meta-ads status`.",
    DifferenceCause.UNEXPLAINED: "Nothing in the lake explains these. Run `meta-ads sync --from "
    "{first_day}`, and export them again with no filter.",
}
_FIGURE = ["since", "until", "metric"]


def explain(cause: DifferenceCause, first_day: date) -> str:
    """The cause in words, and what to do about the days from this one on."""
    return _EXPLANATIONS[cause].format(first_day=first_day)


def with_causes(figures: Figures, differing: pl.DataFrame) -> pl.DataFrame:
    """Adds `cause`, which is the first that fits."""
    periods, states = differing[_FIGURE].unique(), []
    for since, until, metric in periods.rows():
        config, days = figures.tables[metric], Days.between(since, until)
        state = figures.stored.state(config, figures.account)
        found = (figures.unloaded(config), state.of(State.HELD_BACK), state.of(State.MISMATCHED))
        states.append([bool(days & each) for each in found])
    schema = dict.fromkeys(("is_unloaded", "is_held_back", "is_mismatched"), pl.Boolean)
    periods = periods.with_columns(pl.DataFrame(states, schema, orient="row"))

    export, lake = pl.col("export"), pl.col("lake")
    tests = {
        DifferenceCause.DELETED: (lake - pl.col("gone") - export).abs() <= pl.col("tolerance"),
        DifferenceCause.NOT_EXPORTED: ~pl.col("is_exported"),
        DifferenceCause.NOT_LOADED: pl.col("is_unloaded") & (export > lake),
        DifferenceCause.UNKNOWN_ENTITY: ~pl.col("is_known"),
        DifferenceCause.ATTRIBUTION: pl.col("window").is_not_null(),
    }
    differing = differing.join(periods, on=_FIGURE).with_columns(cause=_first(tests))
    restated = _restated(figures, differing.filter(pl.col("cause").is_null()))
    tests = {
        DifferenceCause.RESTATED: pl.col("is_restated"),
        DifferenceCause.HELD_BACK: pl.col("is_held_back"),
        DifferenceCause.MISMATCH: pl.col("is_mismatched"),
        DifferenceCause.UNEXPLAINED: pl.lit(True),
    }
    return differing.join(restated, on=_FIGURE, how="left").with_columns(
        pl.col("cause").fill_null(_first(tests))
    )


def _first(tests: dict[DifferenceCause, pl.Expr]) -> pl.Expr:
    return pl.coalesce(pl.when(test).then(pl.lit(cause.value)) for cause, test in tests.items())


def _restated(figures: Figures, differing: pl.DataFrame) -> pl.DataFrame:
    """The periods whose differences add up to how Meta's totals have changed since some moment."""
    export, stored = figures.export, figures.stored
    totals = stored.rows(stored.settings.totals, figures.account, export.days)
    total = pl.col("spend", "impressions").cast(pl.Float64).fill_null(0)
    changes = (
        totals.select(
            DAY, END_AT, total - total.shift(-1, fill_value=0).over(DAY, order_by=START_AT)
        )
        .drop_nulls(END_AT)
        .collect()
        .unpivot(index=[DAY, END_AT], variable_name="metric", value_name="change")
        .join(figures.periods, on=DAY)
        .group_by(*_FIGURE, END_AT)
        .agg(pl.sum("change"))
        .with_columns(pl.col("change").cum_sum(reverse=True).over(_FIGURE, order_by=END_AT))
    )
    sums = differing.group_by(_FIGURE).agg(
        pl.col("export", "lake", "tolerance").sum().cast(pl.Float64)
    )
    change, tolerance = pl.col("change"), pl.col("tolerance")
    fits = (pl.col("export") - pl.col("lake") - change).abs() <= tolerance
    return (
        sums.join(changes, on=_FIGURE)
        .group_by(_FIGURE)
        .agg(is_restated=(fits & (change.abs() > tolerance)).any())
    )
