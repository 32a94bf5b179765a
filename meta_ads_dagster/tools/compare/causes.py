"""The likely cause of each difference, from the ledger and the history of Meta's totals."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from enum import StrEnum

import polars as pl

from meta_ads_dagster.catalog import END_AT, START_AT, TIMESTAMP
from meta_ads_dagster.lake import DAY, Days
from meta_ads_dagster.ledger import name_days
from meta_ads_dagster.tools.compare.figures import Figures


class DifferenceCause(StrEnum):
    """Why a figure in the export probably differs from the lake's."""

    NOT_LOADED = "not_loaded"
    DELETED = "deleted"
    FILTERED = "filtered"
    UNKNOWN_ENTITY = "unknown_entity"
    RESTATED = "restated"
    ATTRIBUTION = "attribution"
    MISMATCH = "mismatch"
    LAKE_IS_OLDER = "lake_is_older"
    UNEXPLAINED = "unexplained"


_EXPLANATIONS = {
    DifferenceCause.NOT_LOADED: "These days are not loaded. Run `meta-ads sync`, and for days "
    "before start_date, set an earlier one first.",
    DifferenceCause.DELETED: "The export leaves out deleted or archived ads, whose delivery the "
    "lake keeps. In Ads Manager, add them with the Delivery filter.",
    DifferenceCause.FILTERED: "The export has no row for these. It was probably filtered, or made "
    "from a selection.",
    DifferenceCause.UNKNOWN_ENTITY: "The lake does not know these. They were created or renamed "
    "after the last sync: run `meta-ads sync`, or add the id column to the export.",
    DifferenceCause.RESTATED: "Meta has restated these days, so one side is out of date. Run "
    "`meta-ads sync`, and export them again.",
    DifferenceCause.ATTRIBUTION: "Results differ where delivery agrees, so the export probably "
    "uses another attribution setting. The lake follows each ad set's own.",
    DifferenceCause.MISMATCH: "The lake's rows do not match Meta's own totals on these days. See "
    "`meta-ads status`.",
    DifferenceCause.LAKE_IS_OLDER: "The export is newer than the lake's read of these days, and "
    "Meta may have restated them since. Run `meta-ads sync --from {first_day}`.",
    DifferenceCause.UNEXPLAINED: "The lake read these days after the export was saved, and has no "
    "record of a change. Export them again, with no filter.",
}
# Until then a change in a day's totals is only the day filling up, in whichever time zone.
_DAY_IS_OVER = timedelta(hours=36)
_TOTALS = {"spend": "spend", "impressions": "impressions", "link_clicks": "clicks"}
_FACTS = {
    "since": pl.Date,
    "until": pl.Date,
    "metric": pl.String,
    **dict.fromkeys(("is_unloaded", "is_mismatched", "is_restated", "is_older"), pl.Boolean),
}


def explain(cause: DifferenceCause, first_day: date) -> str:
    """The cause in words, and what to do about the days from this one on."""
    return _EXPLANATIONS[cause].format(first_day=first_day)


def with_causes(figures: Figures, differing: pl.DataFrame) -> pl.DataFrame:
    """Adds `cause`. The first that fits is taken, the surest first."""
    key = ["since", "until", "metric"]
    facts = pl.DataFrame(list(_facts(figures, differing[key].unique())), _FACTS, orient="row")
    export, lake = pl.col("export"), pl.col("lake")
    is_results = pl.col("metric") == "results"
    delivery_agrees = is_results.all().over("since", "until", "entity")
    tests = {
        DifferenceCause.DELETED: (lake - pl.col("gone") - export).abs() <= pl.col("tolerance"),
        DifferenceCause.FILTERED: ~pl.col("is_exported"),
        DifferenceCause.NOT_LOADED: pl.col("is_unloaded") & (export > lake),
        DifferenceCause.UNKNOWN_ENTITY: ~pl.col("is_known"),
        DifferenceCause.MISMATCH: pl.col("is_mismatched"),
        DifferenceCause.ATTRIBUTION: delivery_agrees
        & (pl.col("window").is_not_null() | ~pl.col("is_restated")),
        DifferenceCause.RESTATED: pl.col("is_restated"),
        DifferenceCause.LAKE_IS_OLDER: pl.col("is_older"),
        DifferenceCause.UNEXPLAINED: pl.lit(True),
    }
    cause = pl.coalesce(pl.when(test).then(pl.lit(name.value)) for name, test in tests.items())
    return differing.join(facts, on=key).with_columns(cause=cause)


def unloaded_note(figures: Figures) -> Iterator[str]:
    for path in dict.fromkeys(config.path for config in figures.tables.values()):
        if days := _unloaded(figures, path):
            yield f"{path} has not loaded {name_days(days)} for account {figures.account}."


def _facts(figures: Figures, periods: pl.DataFrame) -> Iterator[tuple[object, ...]]:
    for (metric,), own in periods.partition_by("metric", as_dict=True).items():
        path = figures.tables[str(metric)].path
        history = figures.stored.ledger.history(path, figures.account)
        unloaded, restated = _unloaded(figures, path), _restated(figures, str(metric))
        mismatched = history.unreconciled
        older = Days.union(read.days for read in history.reads if read.at < figures.export.saved_at)
        for since, until in own.select("since", "until").rows():
            days = Days.between(since, until)
            found = (bool(days & each) for each in (unloaded, mismatched, restated, older))
            yield since, until, metric, *found


def _unloaded(figures: Figures, path: str) -> Days:
    """Imported days have rows and no read."""
    stored, account = figures.stored, figures.account
    today = stored.ledger.account_state(account).date_at(datetime.now().astimezone())
    days = Days.between(figures.since, min(figures.until, today))
    if days := days - stored.ledger.history(path, account).covered:
        rows = stored.days(stored.settings.table(path), account, days.first, days.last)
        days -= Days.of(rows.select(DAY).unique().collect()[DAY])
    return days


def _restated(figures: Figures, metric: str) -> Days:
    """The days whose total for this metric changed after the export, or after the day was over."""
    stored = figures.stored
    totals = stored.days(stored.settings.totals, figures.account, figures.since, figures.until)
    total = pl.col(_TOTALS.get(metric, "actions"))
    is_changed = total.ne_missing(total.shift(-1).over(DAY, order_by=START_AT))
    is_late = pl.col(END_AT) > pl.col(DAY).cast(TIMESTAMP) + _DAY_IS_OVER
    after_export = pl.col(END_AT) > figures.export.saved_at
    days: list[date] = totals.filter(is_changed, is_late | after_export).collect()[DAY].to_list()
    return Days.of(days)
