"""Ad objects, from Meta's JSON to the typed rows of their table.

Objects are few and free-form, so unlike report rows they are converted in Python.
"""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec
import polars as pl

from meta_ads_dagster.catalog.object_table import ACTIVITY_IDENTITY, CHANGES, HASHED, ObjectTable
from meta_ads_dagster.catalog.table import END_AT, IS_LISTED, READ_AT, START_AT, TIMESTAMP, Column
from meta_ads_dagster.graph.objects.salvage import Skipped

Columns = dict[str, list[Any]]
_Row = dict[str, Any]
_Converter = Callable[[Any], Any]

# Meta's own list, which is not ISO 4217's. Every other currency has 100 minor units.
WHOLE_UNIT_CURRENCIES = frozenset(
    {"CLP", "COP", "CRC", "HUF", "IDR", "ISK", "JPY", "KRW", "PYG", "TWD", "VND"}
)

# The server and signature (`oh`, `_nc_*`) of a media link differ on every read, but not its path.
_SIGNED_URL = (
    r'https?://[^/"\s]+(/[^?"\s\\]*)\?(?:[^"\s\\]*&)?(?:oh|_nc_\w+)=[^"\s\\]*'
    r'|https?://www\.facebook\.com/ads/image/[^"\s\\]*'
)
_EPOCH = datetime.fromtimestamp(0, UTC)
_INTEGER = re.compile(r"-?[0-9]+")


def parse_objects(
    table: ObjectTable, rows: list[_Row], account_id: str, read_at: datetime
) -> tuple[pl.DataFrame, list[Skipped]]:
    """The result of `convert_objects`, as a frame."""
    columns, bad = convert_objects(table, rows, account_id, read_at)
    return frame_of([columns], table.schema), bad


def convert_objects(
    table: ObjectTable, rows: list[_Row], account_id: str, read_at: datetime
) -> tuple[Columns, list[Skipped]]:
    """One account's listing as the table's columns, less those of versions, and its bad values.

    An object listed twice is kept once, and one without an id is left out. Activities must come
    as a whole listing, not by the page: identical ones are told apart by counting them.
    """
    bad: list[Skipped] = []
    if table.append_only:
        ids = list(_activity_ids(rows))
    else:
        by_id = {_read(row, "id", _text, []): row for row in rows}
        if nameless := by_id.pop(None, None) or by_id.pop("", None):
            bad.append(_bad_value("id", "", nameless.get("id")))
        ids, rows = list(by_id), list(by_id.values())

    given: Columns = {
        "account_id": [account_id] * len(rows),
        "id": ids,
        READ_AT: [read_at] * len(rows),
        IS_LISTED: [True] * len(rows),
        CHANGES: [None] * len(rows),
        HASHED: [[]] * len(rows),
    }
    columns = {}
    for column in table.columns:
        if column.name in (START_AT, END_AT):
            continue
        values = given.get(column.name)
        if values is None:
            field, convert = _DERIVED.get(column.name) or (column.name, _converter(column))
            values = [_read(row, field, convert, bad) for row in rows]
        columns[column.name] = values
    return columns, bad


def frame_of(listings: Sequence[Columns], types: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """The rows of listings that have the same columns."""

    def values(name: str) -> list[Any]:
        return [value for listing in listings for value in listing[name]]

    return pl.DataFrame([series_of(name, values(name), types[name]) for name in listings[0]])


def series_of(name: str, values: list[Any], dtype: pl.DataType) -> pl.Series:
    """A column of Python values. Polars takes lists far faster, and in less memory, as JSON."""
    if not isinstance(dtype, pl.List) or all(value is None for value in values):
        return pl.Series(name, values, dtype)
    texts = [None if value is None else msgspec.json.encode(value).decode() for value in values]
    return pl.Series(name, texts, pl.String).str.json_decode(dtype)


def timestamp_or_none(value: Any) -> datetime | None:
    """One of Meta's times, or None if the value is not one."""
    moment: datetime | None = _read({"time": value}, "time", _timestamp, [])
    return moment


def content(table: ObjectTable, new_columns: Collection[str] = ()) -> list[pl.Expr]:
    """The table's `content_columns`, in a form that two reads of an unchanged object agree on.

    A column that the table has only just gained is left out, as its first value is no edit.
    """

    def unsigned(text: pl.Expr) -> pl.Expr:
        return text.str.replace_all(_SIGNED_URL, "${1}")

    def comparable(column: Column) -> pl.Expr:
        value = pl.col(column.name)
        if not column.holds_json:
            return value
        if column.dtype == pl.String:
            return unsigned(value)
        return value.list.eval(unsigned(pl.element()))

    names = set(table.content_columns).difference(new_columns)
    return [comparable(column) for column in table.columns if column.name in names]


def _read(row: _Row, field: str, convert: _Converter, bad: list[Skipped]) -> Any:
    """The converted value, or else None, with the cell added to `bad`."""
    value = row.get(field)
    try:
        return None if value is None else convert(value)
    except (ValueError, TypeError, OverflowError, OSError):
        bad.append(_bad_value(field, str(row.get("id") or row.get("object_id")), value))
        return None


def _bad_value(field: str, object_id: str, value: Any) -> Skipped:
    return Skipped(field, object_id, f"Meta sent {value!a:.80} as {field} of object {object_id!a}")


def _activity_ids(rows: list[_Row]) -> Iterator[str]:
    """A digest of each event and its rank among its twins. Stored ids depend on this format.

    Twins share their second, so any read that has one of them has them all.
    """
    seen: Counter[str] = Counter()
    for row in rows:
        identity = {field: _read(row, field, _text, []) for field in ACTIVITY_IDENTITY}
        moment = _read(row, "event_time", _timestamp, [])
        identity["event_time"] = moment and moment.isoformat()
        if details := identity["extra_data"]:
            identity["extra_data"] = re.sub(_SIGNED_URL, r"\1", details.replace("\\/", "/"))
        digest = hashlib.sha256(_json(identity).encode()).hexdigest()[:32]
        seen[digest] += 1
        yield f"{digest}_{seen[digest]}"


def _converter(column: Column) -> _Converter:
    def for_type(dtype: Any) -> _Converter:
        if isinstance(dtype, pl.List):
            return partial(_list, for_type(dtype.inner))
        if isinstance(dtype, pl.Struct):
            return partial(_struct, {field.name: for_type(field.dtype) for field in dtype.fields})
        if isinstance(dtype, pl.Map):
            return partial(_map, for_type(dtype.value))
        return _json if column.holds_json else _SCALARS[dtype]

    return for_type(column.dtype)


def _text(value: Any) -> str:
    if type(value) is str and value.isascii():
        return value
    if type(value) not in (str, int):
        raise TypeError("it is not text")
    # A name cut in the middle of an emoji ends in a lone surrogate, which UTF-8 cannot hold.
    return str(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _json(value: Any) -> str:
    return _text(
        json.dumps(
            value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False
        )
    )


def _integer(bits: int, value: Any) -> int | None:
    if value == "":
        return None
    if not _INTEGER.fullmatch(str(value).removesuffix(".0")):
        raise ValueError("it is not a whole number")
    number = int(str(value).removesuffix(".0"))
    if number.bit_length() >= bits:
        raise ValueError(f"it needs more than {bits} bits")
    return number


def _double(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError("it is not a number")
    return number


def _boolean(value: Any) -> bool:
    if value not in (True, False):
        raise TypeError("it is neither true nor false")
    return bool(value)


def _timestamp(value: Any) -> datetime | None:
    text = _text(value).strip()
    if not text:
        return None
    if _INTEGER.fullmatch(text):
        moment = datetime.fromtimestamp(max(int(text), 0), UTC)
    else:
        # The plus of the offset sometimes arrives as a space.
        moment = datetime.fromisoformat(re.sub(r" (\d{4})$", r"+\1", text.upper()))
    if moment.tzinfo is None:
        raise ValueError("it has no time zone")
    # Meta writes an unset time as the second before 1970.
    return moment.astimezone(UTC) if moment > _EPOCH else None


def _list(convert: _Converter, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError("it is not a list")
    return [None if item is None else convert(item) for item in value]


def _struct(converters: dict[str, _Converter], value: _Row) -> _Row:
    return {
        name: None if value[name] is None else convert(value[name])
        for name, convert in converters.items()
    }


def _map(convert: _Converter, value: Any) -> dict[str, Any]:
    if value == []:  # Meta may write an empty map this way.
        return {}
    if not isinstance(value, dict):
        raise TypeError("it is not a map")
    keys = sorted(value)
    return dict(zip(map(_text, keys), _list(convert, [value[key] for key in keys]), strict=True))


def _creative_id(creative: Any) -> str:
    if not isinstance(creative, dict) or "id" not in creative:
        raise ValueError("it has no id")
    return _text(creative["id"])


def _currency_divisor(currency: Any) -> int:
    return 1 if _text(currency) in WHOLE_UNIT_CURRENCIES else 100


_SCALARS: dict[pl.DataType, _Converter] = {
    pl.String(): _text,
    pl.Int32(): partial(_integer, 32),
    pl.Int64(): partial(_integer, 64),
    pl.Float64(): _double,
    pl.Boolean(): _boolean,
    pl.Binary(): bytes,
    TIMESTAMP: _timestamp,
}
_DERIVED: dict[str, tuple[str, _Converter]] = {
    "creative_id": ("creative", _creative_id),
    "currency_divisor": ("currency", _currency_divisor),
}
