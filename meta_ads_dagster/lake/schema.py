"""How a table's declared columns become a Delta schema, and its names become SQL."""

from collections.abc import Iterable
from typing import Any
from uuid import uuid4

import deltalake
import polars as pl
from arro3.core import Schema as ArrowSchema

from meta_ads_dagster.catalog.table import REPORT_MONTH, Column, Table

ACCOUNT = "account_id"
DAY = "date_start"
ACCOUNT_AS_TEXT = pl.col(ACCOUNT).cast(pl.String)
"""For code that meets any table, since Fivetran's tables keep ids as integers."""

# These two sit in the first column's metadata, not among the table's properties: only the schema
# can change in the same commit as the rows.
DEFINITION = "meta_ads.definition"
IDENTITY = "meta_ads.identity"


def partition_columns(table: Table) -> list[str]:
    """A table with months is replaced day by day. Any other is replaced account by account."""
    return [REPORT_MONTH] if table.is_partitioned else []


def delta_fields(columns: Iterable[Column]) -> list[deltalake.Field]:
    """The columns as Delta fields, with their descriptions as comments."""
    columns = list(columns)
    arrow = ArrowSchema.from_arrow(pl.Schema({column.name: column.dtype for column in columns}))
    return [
        deltalake.Field(field.name, field.type, metadata={"comment": column.description})
        for column, field in zip(columns, deltalake.Schema.from_arrow(arrow).fields, strict=True)
    ]


def new_schema(table: Table, identity: str | None = None) -> deltalake.Schema:
    """The table's Delta schema. Without an identity, it gets one that no other table has."""
    first, *others = delta_fields(table.columns)
    marks = {DEFINITION: table.definition, IDENTITY: identity or uuid4().hex}
    marked = deltalake.Field(first.name, first.type, metadata=first.metadata | marks)
    return deltalake.Schema([marked, *others])


def statistics_columns(schema: deltalake.Schema) -> list[str]:
    """The columns whose least and greatest values go into the log. A user's own table has none."""
    is_ours = IDENTITY in schema.fields[0].metadata
    return [field.name for field in schema.fields if is_ours and field.name in (ACCOUNT, DAY)]


def conform(rows: pl.LazyFrame, schema: pl.Schema) -> pl.LazyFrame:
    """The rows in this schema, with nulls for the columns and struct fields that they lack."""
    return rows.match_to_schema(
        schema,
        missing_columns="insert",
        missing_struct_fields="insert",
        extra_columns="ignore",
        extra_struct_fields="ignore",
    )


def extended(stored: pl.Schema, wanted: pl.Schema) -> pl.Schema:
    """The stored schema with the wanted columns and struct fields that it lacks."""
    schema = pl.Schema(stored)
    for name, dtype in wanted.items():
        fields = struct_fields(stored.get(name))
        if name not in stored:
            schema[name] = dtype
        elif fields:
            schema[name] = pl.List(pl.Struct(fields | struct_fields(dtype)))
    return schema


def can_join(stored: pl.DataType, wanted: pl.DataType) -> bool:
    """Whether one column can hold both types, which may differ only in which fields they have."""
    old, new = struct_fields(stored), struct_fields(wanted)
    return (
        all(old[name] == new[name] for name in old.keys() & new)
        if old and new
        else stored == wanted
    )


def struct_fields(dtype: object) -> dict[str, Any]:
    """The fields of a list of structs, which is the one type that may grow."""
    if isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct):
        return dict(dtype.inner.to_schema())
    return {}


def identifier(*parts: str) -> str:
    """A name in standard SQL."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def literal(text: str) -> str:
    """Text in standard SQL."""
    return "'" + text.replace("'", "''") + "'"
