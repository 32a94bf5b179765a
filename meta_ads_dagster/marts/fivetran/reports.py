"""Fivetran's nine tables of daily figures: four reports, and their action lists as rows."""

from collections.abc import Iterable

import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable, Inputs
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.catalog.table import READ_AT, REPORT_MONTH, Column, Grain
from meta_ads_dagster.marts.ad_days import action_entries
from meta_ads_dagster.marts.fivetran.columns import (
    ACCOUNT_ID,
    SYNCED,
    as_stored,
    copied,
    integer_id,
)

_METRICS = """
    spend impressions reach frequency inline_link_clicks inline_link_click_ctr
    cost_per_inline_link_click cpc cpm ctr
"""
_PLACE = f"date_start {REPORT_MONTH}"
"""The lake replaces and partitions rows by these two, which Fivetran does not have."""
_RENAMED = {"_fivetran_id": "breakdown_hash", "date": "date_start", SYNCED.name: READ_AT}
_WINDOWS = {"_7_d_click": "7d_click", "_1_d_view": "1d_view"}
_SUMMING = "May be summed within one action type, never across types."


def _key_columns(report: Report) -> tuple[Column, ...]:
    """What joins a report's rows to their actions."""
    ad = [integer_id("ad_id", "The ad: `id` in `ad_history`.")] if report.level == "ad" else []
    return (
        Column("_fivetran_id", pl.String(), "A digest of the row's breakdown values."),
        ACCOUNT_ID,
        *ad,
        Column("date", pl.Date(), "The day, in the account's time zone."),
    )


def _needs(report: Report, others: Iterable[str]) -> tuple[str, ...]:
    ids = ("account_id", report.entity_column)
    return tuple(dict.fromkeys((*ids, *_RENAMED.values(), REPORT_MONTH, *others)))


def _figures(name: str, report: Report, noun: str) -> DerivedTable:
    is_by_ad = report.level == "ad"
    labels = ("ad_name",) if is_by_ad else report.breakdowns
    columns = (
        *_key_columns(report),
        *copied(report, " ".join(labels)),
        *([Column("adset_name", pl.String(), "The ad set's name when built.")] if is_by_ad else []),
        *copied(report, _METRICS),
        SYNCED,
        *copied(report, _PLACE),
    )
    needs = {report.name: _needs(report, (*labels, *_METRICS.split()))}
    if is_by_ad:
        needs[report.name] += ("adset_id",)
        needs["ad_sets"] = ("account_id", "id", "name")

    def build(inputs: Inputs) -> pl.LazyFrame:
        rows = inputs[report.name].with_columns(**_RENAMED)
        if is_by_ad:
            names = inputs["ad_sets"].rename({"id": "adset_id", "name": "adset_name"})
            rows = rows.join(names, on=["account_id", "adset_id"], how="left")
        return as_stored(rows, columns)

    return DerivedTable(
        name=name,
        description=f"One row per {noun}. Fivetran's form of `{report.name}`.",
        columns=columns,
        key=tuple(column.name for column in _key_columns(report)),
        grain=Grain.DAY,
        needs=needs,
        build=build,
        joins={"ad_sets": ("id", "adset_id")} if is_by_ad else {},
    )


def _actions(parent: str, report: Report, action_list: str) -> DerivedTable:
    key = (*_key_columns(report), Column("index", pl.Int64(), "Its place in the list, from 0."))
    columns = (
        *key,
        Column("action_type", pl.String(), "Meta's action type, such as `omni_purchase`."),
        Column("value", pl.Float64(), f"Under the ad set's attribution setting. {_SUMMING}"),
        *(
            Column(name, pl.Float64(), f"In the `{window}` window. {_SUMMING}")
            for name, window in _WINDOWS.items()
        ),
        Column("inline", pl.Float64(), "Always null: Meta has retired this window."),
        SYNCED,
        *copied(report, _PLACE),
    )

    def build(inputs: Inputs) -> pl.LazyFrame:
        entry = pl.col("entry").struct
        rows = inputs[report.name]
        entries = action_entries(action_list, rows.collect_schema()[action_list], report.windows)
        rows = (
            rows.with_columns(entry=entries, **_RENAMED)
            .drop(action_list)
            .filter(pl.col("entry").list.len() > 0)
            .with_columns(index=pl.int_ranges(pl.col("entry").list.len()))
            .explode("entry", "index")
            .with_columns(
                *(entry[window].alias(name) for name, window in _WINDOWS.items()),
                action_type=entry["action_type"],
                value=entry["value"],
                inline=None,
            )
        )
        return as_stored(rows, columns)

    joined_on = ", ".join(f"`{column.name}`" for column in _key_columns(report))
    return DerivedTable(
        name=f"{parent}_{action_list}",
        description=f"One row per entry of `{action_list}`. Join `{parent}` on {joined_on}.",
        columns=columns,
        key=tuple(column.name for column in key),
        grain=Grain.DAY,
        needs={report.name: _needs(report, [action_list])},
        build=build,
    )


_BY_AD = REPORTS["basic_ad_report"]
_BY_AGE = REPORTS["account_age_and_gender_report"]
_BY_COUNTRY = REPORTS["account_country_report"]
_BY_REGION = REPORTS["account_region_report"]

REPORT_TABLES = (
    _figures("basic_ad", _BY_AD, "ad and day"),
    _actions("basic_ad", _BY_AD, "actions"),
    _actions("basic_ad", _BY_AD, "action_values"),
    _figures("demographics_age_and_gender", _BY_AGE, "account, day, age and gender"),
    _actions("demographics_age_and_gender", _BY_AGE, "actions"),
    _figures("demographics_country", _BY_COUNTRY, "account, day and country"),
    _actions("demographics_country", _BY_COUNTRY, "actions"),
    _figures("demographics_region", _BY_REGION, "account, day and region"),
    _actions("demographics_region", _BY_REGION, "actions"),
)
