"""Holds a stored table against the stand-in's true answer, without the product's parsers."""

import json
from datetime import date, datetime, timedelta
from decimal import Decimal

import polars as pl

from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.demo import SIGNED_FIELDS

_BOOKKEEPING = {"insight_id", "breakdown_hash", "report_month", "currency_divisor"}


def assert_equals(stored, world, target, accounts):
    table = target.table
    assert stored.select(table.key).is_unique().all(), f"{target.path} repeats a key"
    if "__END_AT" in stored.columns:
        stored = stored.filter(pl.col("__END_AT").is_null())
    ours = [name for name in table.schema if name not in _BOOKKEEPING and name[0] != "_"]
    names = [name for name in ours if name not in SIGNED_FIELDS]
    if getattr(table, "append_only", False):
        names.remove("id")
    true_rows = _true_report if isinstance(table, Report) else _true_objects
    expected = [
        {name: _typed(row.get(name), table.schema[name]) for name in names}
        for account in accounts
        for row in true_rows(world, target, account)
    ]
    actual = stored.select(names).to_dicts()
    assert _comparable(actual) == _comparable(expected), target.path


def _true_report(world, target, account):
    report, today = target.table, world.today(account)
    start = target.start_date or world.first_day
    stretches = [(start, today)]
    if report.last_days:
        stretches = [(max(start, today - timedelta(report.last_days)), today - timedelta(1))]
    if isinstance(step := report.time_increment, int) and step > 1:
        # Meta counts buckets from `since`, so the clipped first one is a query of its own.
        turn = start + timedelta(-(start - date(1, 1, 1)).days % step)
        stretches = [(start, min(turn - timedelta(1), today)), (turn, today)]
    for since, until in stretches:
        if since > until:
            continue
        for row in world.true_insights(
            account,
            level=report.level,
            since=since,
            until=until,
            fields=[*report.fields, "account_id"],
            breakdowns=report.breakdowns,
            action_breakdowns=report.action_breakdowns,
            windows=report.windows,
            time_increment=step,
        ):
            assets = {name: value for name, value in row.items() if isinstance(value, dict)}
            yield row | {f"{name}_{k}": v for name in assets for k, v in assets[name].items()}


def _true_objects(world, target, account):
    for row in world.true_objects(account, target.table.edge or "account"):
        yield row | {"account_id": account, "creative_id": row.get("creative", {}).get("id")}


def _typed(value, dtype):
    """What a value of Meta's should be once stored as this type."""
    if value is None:
        return None
    if isinstance(dtype, pl.Map):
        entries = value.items() if isinstance(value, dict) else _by_action_type(value)
        return {key: _typed(item, dtype.value) for key, item in entries}
    if isinstance(dtype, pl.List):
        return [_typed(item, dtype.inner) for item in value]
    if isinstance(dtype, pl.Struct):
        assert set(value) <= {field.name for field in dtype.fields}
        return {field.name: _typed(value.get(field.name), field.dtype) for field in dtype.fields}
    if isinstance(dtype, pl.Datetime):
        seconds = value if isinstance(value, int) else datetime.fromisoformat(value).timestamp()
        return seconds if seconds > 0 else None
    if dtype == pl.String:
        return json.dumps(value) if isinstance(value, dict | list) else str(value)
    if dtype == pl.Date:
        return date.fromisoformat(value)
    if dtype.is_decimal():
        return Decimal(value)
    return int(value) if dtype.is_integer() else float(value) if dtype.is_float() else value


def _by_action_type(entries):
    return [(entry["action_type"], entry.get("value")) for entry in entries]


def _comparable(rows):
    return sorted(json.dumps(_plain(row), sort_keys=True) for row in rows)


def _plain(value):
    """Nulls in structs dropped, JSON text parsed, and media links without their signatures."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, str):
        if value.startswith(("{", "[")) and value.endswith(("}", "]")):
            return _plain(json.loads(value))
        return value.partition("?")[0] if ".fbcdn.net/" in value else value
    if isinstance(value, datetime):
        return _plain(value.timestamp())
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, Decimal):
        return f"{value:.6f}"
    return str(value) if isinstance(value, date) else value
