"""Converting a table's stored rows when only their form has changed in the settings."""

from dataclasses import replace

import polars as pl

from meta_ads_dagster.catalog.action_lists import action_entries, as_json, as_map
from meta_ads_dagster.catalog.insights_fields import MEASURES
from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import (
    END_AT,
    IMPORTED_FROM_COLUMN,
    READ_AT,
    START_AT,
    Column,
    Table,
)
from meta_ads_dagster.lake.schema import extended, struct_fields
from meta_ads_dagster.lake.tables import Snapshot

_FORMS = ("action_columns", "scd_type")


def is_change_of_form(snapshot: Snapshot, table: Table) -> bool:
    """Whether the stored rows mean the same as the table's, but are kept in another form."""
    differing = set(snapshot.definition.split()) ^ set(table.definition.split())
    is_read_from_meta = isinstance(table, Report | ObjectTable)
    return is_read_from_meta and bool(differing) and all(t.startswith(_FORMS) for t in differing)


def needs_archive(snapshot: Snapshot, table: Table) -> bool:
    """Whether a full refresh would keep a copy. A map has no windows, and SCD 1 no versions."""
    if not is_change_of_form(snapshot, table):
        return snapshot.conflict(table) is not None
    return table.action_columns == "map" if isinstance(table, Report) else not table.keeps_history


def converted_rows(rows: pl.LazyFrame, table: Table) -> pl.LazyFrame:
    """Rows in any form, in the one that `table` has."""
    if isinstance(table, Report):
        lists = [n for n in rows.collect_schema() if n in MEASURES and MEASURES[n].per_action]
        return rows.with_columns(_in_form_of(table, rows, name) for name in lists)
    if table.keeps_history:
        return rows.with_columns(pl.col(READ_AT).alias(START_AT))
    return rows.filter(pl.col(END_AT).is_null()).drop(START_AT, END_AT)


def _in_form_of(report: Report, rows: pl.LazyFrame, name: str) -> pl.Expr:
    """The action list in the report's form, with any window that the settings no longer name."""
    dtype = rows.collect_schema()[name]
    keys = {**report.action_entry.to_schema(), **struct_fields(dtype)}
    if dtype == pl.List(pl.String):
        found = pl.col(name).explode(empty_as_null=False).str.extract_all(r'[{,]"\w+":')
        names = found.explode(empty_as_null=False).unique().str.strip_chars('{,":').drop_nulls()
        stored_keys = rows.select(names.unique()).collect(engine="streaming").to_series().sort()
        keys |= {key: pl.Float64 for key in stored_keys if key not in keys}
    entries = action_entries(name, dtype, pl.Struct(keys))
    if report.action_columns == "struct":
        return entries
    return as_map(entries, name) if report.action_columns == "map" else as_json(entries, keys)


def as_stored(table: Table, stored: pl.Schema) -> Table:
    """The table, with the columns and windows that only the stored rows have."""
    described = {column.name: column for column in (*table.columns, IMPORTED_FROM_COLUMN)}
    return table.with_columns(
        replace(described[name], dtype=dtype)
        if name in described
        else Column(name, dtype, "No longer read from Meta.")
        for name, dtype in extended(stored, table.schema).items()
    )
