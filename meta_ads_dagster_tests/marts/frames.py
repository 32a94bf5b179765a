"""Builds an analyst table from a few input rows, with no lake."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl

from meta_ads_dagster.catalog.derived import (
    DAYS_TO_BUILD,
    LOADED_DAYS,
    REPORTED_NAMES,
    WINDOWS_READ,
)
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.marts.lookups import reported_names
from meta_ads_dagster.sync.inputs import declared

FORMS = ("struct", "json", "map")


def build(name, config=None, loaded=(), **tables):
    """The table's rows, from input rows that give only the columns that matter."""
    (mart,) = (m for m in load_settings(config or {}).derived if m.table.name == name)
    stored = {}
    for path, rows in tables.items():
        table = mart.inputs[path].table
        schema, usual = dict(table.schema), {"account_id": "1", "_is_listed": True}
        if isinstance(table, Report):
            schema[WINDOWS_READ] = pl.List(pl.String)
            as_map = table.action_columns == "map"
            usual |= {each: {} if as_map else [] for each in table.action_lists}
            usual |= {"results": [], WINDOWS_READ: [] if as_map else list(table.windows)}
        stored[path] = pl.LazyFrame({c: [(usual | r).get(c) for r in rows] for c in schema}, schema)
    days = pl.LazyFrame({"date_start": pl.Series(loaded, dtype=pl.Date)})
    days = days.select(pl.lit("1").alias("account_id"), "date_start")
    return built_from(mart, stored, **{LOADED_DAYS: days})


def built_from(config, stored, **more):
    """The table's rows, from its inputs' stored rows and any inputs that are not tables."""
    table = config.table
    inputs = {name: declared(config, name, stored.get(name)) for name in table.needs}
    if table.keeps_rows:
        inputs[table.name] = pl.LazyFrame(schema=table.schema)
    first = inputs[next(iter(table.needs))]
    every_day = {"first_day": date(2010, 1, 1), "last_day": date(2099, 1, 1)}
    inputs[DAYS_TO_BUILD] = (
        pl.concat([first.select("account_id"), pl.LazyFrame({"account_id": "1"})])
        .unique()
        .with_columns(**every_day)
    )
    if table.needs_reported_names:
        inputs[REPORTED_NAMES] = reported_names(first)
    rows = table.with_added_columns(table.build(inputs | more), inputs).collect()
    assert rows.schema == {n: dtype for n, dtype in table.schema.items() if n != "_is_held_back"}
    assert rows.select(table.key).is_unique().all()
    return rows.sort(table.key)


def stored_as(form):
    return {
        "action_columns": form,
        "tables": [*_SOURCES, "ad_performance_daily", "ad_actions_daily"],
    }


_SOURCES = ("basic_ad_report", "custom_conversions")


def ad_day(ad, form="struct", **lists):
    """Each list is given as {action type: value, or its figures}."""

    def stored(figures):
        entries = [
            {"action_type": kind} | (each if isinstance(each, dict) else {"value": each})
            for kind, each in figures.items()
        ]
        if form == "json":
            return [json.dumps({k: str(v) for k, v in entry.items()}) for entry in entries]
        return {e["action_type"]: e.get("value") for e in entries} if form == "map" else entries

    row = {"ad_id": ad, "date_start": march(1), "spend": Decimal("1.5"), "clicks": 3}
    return row | {name: stored(figures) for name, figures in lists.items()}


def march(day, hour=None):
    """A day of March 2027, whose 7th is a Sunday, or an hour of it in UTC."""
    return date(2027, 3, day) if hour is None else datetime(2027, 3, day, hour, tzinfo=UTC)


def change(object_id, attribute, at, old, **more):
    """One that a sync saw at once."""
    is_amount = old and attribute.endswith("_budget") and not isinstance(old, str)
    value = {"old_amount": Decimal(old)} if is_amount else {"old_value": old}
    times = dict.fromkeys(("old_seen_at", "changed_at", "seen_at"), at)
    return (
        {"object_id": object_id, "object_type": "ad", "attribute": attribute} | times | value | more
    )
