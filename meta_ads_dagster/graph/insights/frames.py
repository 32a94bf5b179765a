"""Reads a page of Insights into a frame of texts, with no Python object for each value."""

import re
from typing import Any

import msgspec
import polars as pl

from meta_ads_dagster.graph.http.bodies import Malformed, Page, parse_texts

MISSHAPEN = "_misshapen"
"""A column of only those pages in which a value had the wrong JSON type and became null.

For each row it lists the `field` and the `value` that Meta sent, as JSON.
"""

_MISSHAPEN_TYPE = pl.List(pl.Struct({"field": pl.String, "value": pl.String}))
_LONGEST_SHOWN_VALUE = 200
_JSON_TEXTS = pl.List(pl.String)
# Polars builds a tree of all that it is given, and a whole page at once takes it twice as long.
_ROWS_AT_ONCE = 200

_Text = bytes | msgspec.Raw
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def parse_frame(body: bytes, row_schema: pl.Schema) -> Page[pl.DataFrame]:
    """A page in this schema. A value of the wrong JSON type costs only itself: see `MISSHAPEN`.

    A field declared as a list of strings holds free-form objects, and gets the JSON of each.
    """
    page = parse_texts(body)
    texts: list[_Text] = list(page.rows)
    try:
        if free_form := [name for name, dtype in row_schema.items() if dtype == _JSON_TEXTS]:
            texts = _with_json_texts(texts, free_form)
        try:
            rows = _read(texts, row_schema)
        except pl.exceptions.PolarsError:
            texts = [_conform_row(text, row_schema) for text in texts]
            rows = _read(texts, pl.Schema({**row_schema, MISSHAPEN: _MISSHAPEN_TYPE}))
    except (ValueError, RecursionError, pl.exceptions.PolarsError):
        raise Malformed from None
    return Page(rows, page.after)


def _read(texts: list[_Text], schema: pl.Schema) -> pl.DataFrame:
    if not texts:
        return pl.DataFrame(schema=schema)
    batches = (texts[at : at + _ROWS_AT_ONCE] for at in range(0, len(texts), _ROWS_AT_ONCE))
    frames = (pl.read_json(b"[%b]" % b",".join(batch), schema=schema) for batch in batches)
    return pl.concat(frames)


def _with_json_texts(texts: list[_Text], names: list[str]) -> list[_Text]:
    """Polars cannot read an object as text, so these fields are encoded a second time."""
    mentions = re.compile("|".join(names).encode()).search

    def rewrite(text: _Text) -> bytes:
        row: dict[str, Any] = _members(text)
        for name in row.keys() & names:
            if (value := msgspec.json.decode(row[name])) is not None:
                row[name] = list(map(_json, value if isinstance(value, list) else [value]))
        return msgspec.json.encode(row)

    return [rewrite(text) if mentions(memoryview(text)) else text for text in texts]


def _conform_row(text: _Text, schema: pl.Schema) -> bytes:
    sent = msgspec.json.decode(text)
    row: dict[str, Any] = {MISSHAPEN: []}
    for name, dtype in schema.items():
        wrong: list[object] = []
        row[name] = _conform(sent.get(name), dtype, wrong)
        if wrong:
            row[MISSHAPEN].append({"field": name, "value": _json(wrong[0])[:_LONGEST_SHOWN_VALUE]})
    return msgspec.json.encode(row)


def _conform(value: Any, dtype: object, wrong: list[object]) -> object:
    """The value less each part that does not have its declared type. Those are added to `wrong`."""
    if isinstance(dtype, pl.List) and isinstance(value, list):
        items = (_conform(item, dtype.inner, wrong) for item in value)
        return [item for item in items if item is not None]
    if isinstance(dtype, pl.Struct) and isinstance(value, dict):
        return {key: _conform(value.get(key), inner, wrong) for key, inner in dtype}
    if value is None or (dtype == pl.String and not isinstance(value, list | dict)):
        return value
    wrong.append(value)
    return None


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
