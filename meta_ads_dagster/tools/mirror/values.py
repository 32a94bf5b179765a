"""The lake's names, types and values as PostgreSQL takes them."""

import polars as pl

from meta_ads_dagster.wording import short_digest

_LONGEST_NAME = 63
_TYPES: dict[object, str] = {
    pl.Binary: "bytea",
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "timestamp with time zone",
    pl.Float64: "double precision",
    pl.Int32: "integer",
    pl.Int64: "bigint",
}


def postgres_name(name: str) -> str:
    """A table's or column's name. PostgreSQL would cut two long ones to the same 63 bytes."""
    whole = name.replace("/", "__").encode()
    if len(whole) <= _LONGEST_NAME:
        return whole.decode()
    digest = short_digest(name)
    return f"{whole[: _LONGEST_NAME - len(digest) - 1].decode(errors='ignore')}_{digest}"


def postgres_type(dtype: pl.DataType) -> str:
    """The type, spelled as PostgreSQL's `format_type` does."""
    if isinstance(dtype, pl.Decimal):
        return f"numeric({dtype.precision},{dtype.scale})"
    return "jsonb" if dtype.is_nested() else _TYPES.get(dtype.base_type(), "text")


def for_copy(name: str, dtype: pl.DataType) -> pl.Expr:
    """The column as COPY reads it from CSV. PostgreSQL cannot store NUL, so U+FFFD replaces it."""
    column = pl.col(name)
    if dtype.is_nested():
        # Polars encodes only a struct, whose braces and key are then taken off.
        text = pl.struct(v=column).struct.json_encode().str.slice(len('{"v":')).str.head(-1)
        # An escaped backslash stays as it is, and so cannot begin a match.
        text = text.str.replace_many([r"\\", r"\u0000"], [r"\\", "\ufffd"])
        return pl.when(column.is_not_null()).then(text).alias(name)
    if dtype == pl.Binary:
        return (pl.lit("\\x") + column.bin.encode("hex")).alias(name)
    return column.str.replace_all("\0", "\ufffd", literal=True) if dtype == pl.String else column
