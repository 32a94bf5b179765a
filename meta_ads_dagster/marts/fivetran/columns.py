"""What all of Fivetran's tables share."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from meta_ads_dagster.catalog.table import TIMESTAMP, Column, Table

SYNCED = Column("_fivetran_synced", TIMESTAMP, "When the row was last read from Meta.")


def integer_id(name: str, description: str) -> Column:
    """Fivetran stores ids as integers."""
    return Column(name, pl.Int64(), description)


ACCOUNT_ID = integer_id("account_id", "The ad account: `id` in `account_history`.")


def copied(table: Table, names: str) -> Iterator[Column]:
    """Columns that Fivetran has under the same name. It stores amounts as doubles."""
    columns = {column.name: column for column in table.columns}
    for name in names.split():
        column = columns[name]
        yield replace(column, dtype=pl.Float64()) if column.dtype.is_decimal() else column


def as_stored(rows: pl.LazyFrame, columns: tuple[Column, ...]) -> pl.LazyFrame:
    """The rows in Fivetran's types."""
    return rows.select(pl.col(column.name).cast(column.dtype) for column in columns)
