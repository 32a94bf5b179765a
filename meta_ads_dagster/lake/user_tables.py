"""Writing a user's own frame to a Delta table in the lake."""

from collections.abc import Sequence
from datetime import date
from typing import Literal

import deltalake
import polars as pl
from arro3.core import Schema as ArrowSchema

from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.rows import (
    by_file,
    delta_actions,
    exchange_files,
    scan_files,
    write_files,
)
from meta_ads_dagster.lake.schema import conform
from meta_ads_dagster.lake.tables import Lake, Snapshot, retry_conflicts


class FrameRefused(LakeError):
    """The frame or its destination is at fault, so another attempt would fail too."""


def write_user_table(
    lake: Lake,
    path: str,
    rows: pl.DataFrame,
    owner: str,
    *,
    key: Sequence[str] = (),
    days: tuple[str, date, date] | None = None,
) -> int:
    """Writes the rows in one commit, and returns the table's new row count.

    Args:
        owner: Becomes the Delta table's name. A table with another name is never written to.
        key: The rows replace the stored rows that have the same values in these columns.
        days: A column, and a first and last day. Without a key, the rows replace those days.
            With neither, they replace the table.
    """
    if any(not part or part[0] in "._" for part in path.split("/")):
        raise FrameRefused(f"{path!r} cannot be a table's folder. Begin each part with a letter.")
    if untyped := [name for name, dtype in rows.schema.items() if dtype == pl.Null]:
        raise FrameRefused(f"The column {untyped[0]} has no type. Cast it to one.")
    schema = deltalake.Schema.from_arrow(ArrowSchema.from_arrow(rows.schema))

    def attempt() -> Snapshot:
        table = lake.open(path) or lake.create(path, schema, [], name=owner)
        if (name := table.log.metadata().name) != owner:
            raise FrameRefused(
                f"{table.uri} holds a table of {name or 'the connector or another program'}, so "
                f"{owner} was not written there. Give it another folder."
            )
        if replaced is None:
            files = write_files(table, schema, [], [rows.lazy()])
            return table.replace(schema, [], delta_actions([], files))
        return _upsert(_with_columns(table, schema), rows, replaced)

    with storage_errors("write", lake.uri(path)):
        rows = rows.cast(pl.Schema(schema))
        replaced = _keys(rows, key) if key else _days(rows, *days) if days else None
        return retry_conflicts(attempt).log.count()


def _keys(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """The rows' keys. Raises `FrameRefused` unless each row has its own."""
    if absent := [name for name in key if name not in rows.schema]:
        raise FrameRefused(f"The frame lacks the key column {absent[0]}. Correct the key.")
    if repeated := rows.select(key).is_duplicated().sum():
        raise FrameRefused(
            f"{repeated} rows share their key ({', '.join(key)}) with another row. "
            "Remove the duplicates, or add a column to the key."
        )
    return rows.select(key)


def _days(rows: pl.DataFrame, column: str, first: date, last: date) -> pl.DataFrame:
    """Every day from the first to the last. Raises `FrameRefused` if a row has another."""
    if rows.schema.get(column) != pl.Date:
        raise FrameRefused(
            f"The frame needs a Date column {column}, which says each row's partition. "
            "Add it, name another column, or name a key to upsert by."
        )
    days = pl.date_range(first, last, eager=True).to_frame(column)
    if outside := rows.join(days, column, "anti").height:
        raise FrameRefused(
            f"{outside} rows have a {column} outside the run's days, {first} to {last}. "
            "Filter them out, or name a key to upsert by."
        )
    return days


def _with_columns(table: Snapshot, schema: deltalake.Schema) -> Snapshot:
    """Commits the columns that are new. Raises `FrameRefused` if one has changed its type."""
    for name, dtype in pl.Schema(schema).items():
        if table.schema.get(name, dtype) != dtype:
            raise FrameRefused(
                f"The column {name} is {dtype}, but {table.path} stores it as "
                f"{table.schema[name]}. Cast it, or write to another table."
            )
    if table.partition_columns:
        raise FrameRefused(f"Another program has partitioned {table.uri}. Write to another table.")
    added = [field for field in schema.fields if field.name not in table.schema]
    return table.add_columns(added) if added else table


def _upsert(table: Snapshot, rows: pl.DataFrame, replaced: pl.DataFrame) -> Snapshot:
    """Commits the rows in place of the stored ones that match a row of `replaced`."""

    def join(stored: pl.LazyFrame, how: Literal["semi", "anti"] = "semi") -> pl.LazyFrame:
        return stored.join(replaced.lazy(), replaced.columns, how, nulls_equal=True)

    old = list(by_file(table, table.files, join, pl.len()))
    kept = join(scan_files(table, old), "anti")
    return exchange_files(table, old, [pl.concat([kept, conform(rows.lazy(), table.schema)])])
