"""From a connector's rows to this product's columns."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial

import polars as pl

from meta_ads_dagster.catalog.insights_fields import MEASURES
from meta_ads_dagster.catalog.table import READ_AT
from meta_ads_dagster.tabular.cells import ACTION, FIGURES
from meta_ads_dagster.tools.importing.connectors import ACTION_LISTS, AD_DAY, SourceTable
from meta_ads_dagster.tools.importing.staging import ConnectorExport

_AD_AND_DAY = ["ad_id", "date_start"]
_ENTRY = [*_AD_AND_DAY, "action_type"]
_ALWAYS_KEPT = {READ_AT, "spend", "impressions", "account_currency", "adset_id", "campaign_id"} | {
    f"{level}_name" for level in ("ad", "adset", "campaign")
}
_ONE_LOAD = timedelta(minutes=10)
"""Fivetran stamps the entries of one list with slightly different times."""
_NO_ACTIONS = pl.lit([], pl.List(ACTION))


def newest(rows: pl.LazyFrame, key: Sequence[str], order: Sequence[str]) -> pl.LazyFrame:
    """One row for each key: the last by `order`, and among equals the last in the files."""
    return rows.sort(order, maintain_order=True).unique(key, keep="last")


def _may_repeat(key: Sequence[str]) -> pl.Expr:
    """Whether a row may share its key. Few do, and a hash spares sorting all the others."""
    return pl.struct(key).hash().is_duplicated()


def _resolved(
    rows: pl.LazyFrame, key: Sequence[str], resolve: Callable[[pl.LazyFrame], pl.LazyFrame]
) -> pl.LazyFrame:
    """The rows, with those that share a key passed through `resolve`."""
    rows = rows.with_columns(_repeats=_may_repeat(key)).cache()
    single, repeated = (rows.filter(_repeats=each).drop("_repeats") for each in (False, True))
    return pl.concat([single, resolve(repeated)])


def conflicts(rows: pl.LazyFrame, key: Sequence[str], figures: Sequence[str]) -> pl.LazyFrame:
    """The keys that have different figures in rows that are equally new."""
    loaded = pl.col(READ_AT)
    return (
        rows.select(*key, READ_AT, *figures)
        .filter(_may_repeat(key))
        .filter(loaded.eq_missing(loaded.max().over(key)))
        .unique()
        .group_by(key)
        .len()
        .filter(pl.col("len") > 1)
        .select(key)
    )


def unnumbered_conflicts(entries: pl.LazyFrame) -> pl.LazyFrame:
    """The types that stand twice in a list without `index`, and so may be split or restated."""
    unnumbered = _of_last_load(entries.filter(pl.col("index").is_null()))
    return conflicts(unnumbered.with_columns(pl.lit(0).alias(READ_AT)), _ENTRY, FIGURES)


def ad_days(export: ConnectorExport, month: str) -> pl.LazyFrame:
    """A month's newest row for each ad and day, with the metrics and lists that the export has.

    A list is empty if the ad had no such action. It is null in the months before its table begins,
    or in which its column is always null, since the connector may not have asked for it then.
    """
    report = export.report
    rows = report.scan(month).select(sorted(report.columns | _ALWAYS_KEPT))
    rows = _resolved(rows, AD_DAY, partial(newest, key=AD_DAY, order=[READ_AT]))
    for name in ACTION_LISTS:
        source = export.connector.action_tables.get(name)
        if source and (table := export[source]).months and min(table.months) <= month:
            key, entries = [*_ENTRY, "index"], _of_last_load(table.scan(month))
            entries = _resolved(entries, key, partial(newest, key=key, order=[READ_AT]))
            lists = _lists(entries, name, has_zeros=True)
            rows = rows.join(lists, on=_AD_AND_DAY, how="left")
            is_read = pl.lit(True)
        elif name in report.columns:
            listed = rows.select(*_AD_AND_DAY, name).explode(name, empty_as_null=False)
            lists = _lists(listed.unnest(name), name, has_zeros=False)
            rows = rows.drop(name).join(lists, on=_AD_AND_DAY, how="left")
            is_read = pl.lit(report.scan(month).select(pl.count(name) > 0).collect().item())
        else:
            continue
        rows = rows.with_columns(pl.when(is_read).then(pl.col(name).fill_null(_NO_ACTIONS)))
    return rows


def unmatched_entries(export: ConnectorExport, source: SourceTable) -> int:
    """How many rows of an action table belong to an ad and day that the report lacks."""
    table = export[source]
    unmatched = (
        table.scan(month).join(export.report.scan(month), on=_AD_AND_DAY, how="anti")
        for month in table.months
    )
    return sum(rows.select(pl.len()).collect().item() for rows in unmatched)


def _of_last_load(entries: pl.LazyFrame) -> pl.LazyFrame:
    """The entries of each ad's and day's newest list. Exports that overlap have older ones too."""
    loaded = pl.col(READ_AT)
    return entries.filter((loaded < loaded.max().over(_AD_AND_DAY) - _ONE_LOAD).ne_missing(True))


def _lists(entries: pl.LazyFrame, name: str, *, has_zeros: bool) -> pl.LazyFrame:
    """One entry for each action type. Airbyte splits a type by its target and destination.

    Meta leaves zeros out. With `has_zeros`, an empty cell is 0 if its column has any value, which
    shows that it was asked for. In a nested list, an absent figure stays null.
    """

    def merged(figure: str) -> pl.Expr:
        parts = pl.col(figure)
        if not MEASURES[name].summable:
            # The costs or ratios of a type's parts do not add up to the type's own.
            return pl.when(pl.len() == 1).then(parts.first()).alias(figure)
        return pl.when(parts.is_not_null().any()).then(parts.sum().round(6)).alias(figure)

    if has_zeros and MEASURES[name].summable:
        figures = pl.col(FIGURES)
        entries = entries.with_columns(pl.when(figures.count() > 0).then(figures.fill_null(0)))
    return (
        entries.filter(pl.col("action_type").is_not_null())
        .group_by(_ENTRY)
        .agg(map(merged, FIGURES))
        .sort("action_type")
        .select(*_AD_AND_DAY, pl.struct("action_type", *FIGURES).alias(name))
        .group_by(_AD_AND_DAY)
        .agg(name)
    )


def current_objects(export: ConnectorExport, table: str) -> pl.LazyFrame:
    """The newest version of each object. Both connectors keep a row for every version."""
    source = export.connector.objects[table]
    order = [name for name in ("updated_time", READ_AT) if name in source.kinds]
    return newest(export[source].scan(), ["id"], order)


def filled(rows: pl.LazyFrame, others: pl.LazyFrame, key: Sequence[str]) -> pl.LazyFrame:
    """The rows, with each null replaced by what the row of the same key in `others` has."""
    names = [name for name in others.collect_schema() if name not in key]
    return (
        rows.join(others, on=key, how="left", suffix=" other")
        .with_columns(pl.coalesce(name, f"{name} other") for name in names)
        .drop(f"{name} other" for name in names)
    )


REPORTED_OBJECTS: Mapping[str, Mapping[str, str]] = {
    "ads": {"id": "ad_id", "name": "ad_name", "adset_id": "adset_id", "campaign_id": "campaign_id"},
    "ad_sets": {"id": "adset_id", "name": "adset_name", "campaign_id": "campaign_id"},
    "campaigns": {"id": "campaign_id", "name": "campaign_name"},
}
"""What report rows say about the objects that they belong to."""


def last_days(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Each ad's row of its last day, with what it says about the ad and its parents."""
    names = {name for columns in REPORTED_OBJECTS.values() for name in columns.values()}
    day = pl.col("date_start")
    return rows.select("account_id", day, READ_AT, *sorted(names)).filter(
        day == day.max().over("ad_id")
    )


def _reported_objects(rows: pl.LazyFrame, table: str) -> pl.LazyFrame:
    named = rows.select("account_id", "date_start", READ_AT, **REPORTED_OBJECTS[table])
    return newest(named.drop_nulls("id"), ["id"], ["date_start", READ_AT, "name"])


def with_parents(rows: pl.LazyFrame, ads: pl.LazyFrame, currencies: pl.LazyFrame) -> pl.LazyFrame:
    """Fills in the ad set, campaign and currency, which Fivetran's report lacks."""
    parents = ads.select("adset_id", "campaign_id", ad_id="id")
    return filled(filled(rows, parents, ["ad_id"]), currencies, ["account_id"])


def all_objects(
    export: ConnectorExport, table: str, reported: pl.LazyFrame, stored: pl.LazyFrame
) -> pl.LazyFrame:
    """The objects in the export's own table, and those that only the `reported` rows name.

    A report row says little about an object, so it does not replace a `stored` one.
    """
    named = _reported_objects(reported, table).drop("date_start")
    listed = filled(current_objects(export, table), named.drop(READ_AT), ["id"])
    unlisted = named.join(listed, on="id", how="anti").join(stored, on="id", how="anti")
    return pl.concat([listed, unlisted], how="diagonal")
