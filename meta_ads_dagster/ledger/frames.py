"""The ledger's Delta table: a row for each event, and a typed column for each of their fields."""

from collections.abc import Callable, Iterable
from datetime import UTC
from functools import lru_cache
from itertools import repeat
from typing import Any

import polars as pl

from meta_ads_dagster.catalog import MONEY, TIMESTAMP, Column, Grain, Table
from meta_ads_dagster.graph import AccountMemory
from meta_ads_dagster.lake import Days
from meta_ads_dagster.ledger.events import Cause, Event, Failure, Mismatch, MismatchCause

LEDGER_PATH = "_ledger"

_KINDS: dict[str, type[Event]] = {kind.__name__: kind for kind in Event.__subclasses__()}
_TEXT, _INTEGER, _FLAG = pl.String(), pl.Int64(), pl.Boolean()

LEDGER = Table(
    name=LEDGER_PATH,
    description="One row per thing that a sync read, failed to read or found out.",
    grain=Grain.OBJECT,
    key=(),
    definition="ledger, format 2",
    columns=(
        Column("kind", _TEXT, f"One of: {', '.join(_KINDS)}."),
        Column("at", TIMESTAMP, "When it happened; for a read, when that began."),
        Column("run_id", _TEXT, "The Dagster run."),
        Column("table_path", _TEXT, "The table's folder in the lake, if any."),
        Column("account_id", _TEXT, "The ad account, if any."),
        Column("days", _TEXT, "Stretches of days as first/last, with spaces between."),
        Column("today", pl.Date(), "The account's own date at the time."),
        Column("rows", _INTEGER, "Rows written."),
        Column("fields", _TEXT, "The fields and attribution windows that a read asked for."),
        Column("version", _INTEGER, "The table's Delta version."),
        Column("source_versions", _TEXT, "The Delta versions of a derived table's sources."),
        Column("is_withheld", _FLAG, "Whether an opt-in breakdown answered with no rows."),
        Column("is_provisional", _FLAG, "Whether empty totals have yet to be confirmed."),
        Column("cause", _TEXT, "A short name for the reason of a failure, mismatch or notice."),
        Column("message", _TEXT, "The reason in words, and what to do."),
        Column("since", TIMESTAMP, "When a mismatch was first seen."),
        Column("spared_read_at", TIMESTAMP, "The time of the reads that an invalidation spares."),
        Column("spend", MONEY, "The spend that is missing, or that was restated."),
        Column("impressions", _INTEGER, "The impressions that are missing."),
        Column("conversion_value", MONEY, "The value of the conversions that are missing."),
        Column("currency", _TEXT, "The account's currency."),
        Column("is_held_back", _FLAG, "Whether the stored rows stayed in place of the answer."),
        Column("stored_rows_match", _FLAG, "Whether the rows that stayed match the totals."),
        Column("identity", _TEXT, "Changes when the table is deleted or redefined."),
        Column("files_digest", _TEXT, "A digest of the names of the table's data files."),
        Column("options", _TEXT, "The settings that a rebuild used, beyond the definition."),
        Column("account_digest", _TEXT, "A digest of a purged account's id."),
        Column("name", _TEXT, "The account's name."),
        Column("timezone_name", _TEXT, "The account's time zone."),
        Column("timezone_offset_hours_utc", pl.Float64(), "Its hours ahead of UTC."),
        Column("described_at", TIMESTAMP, "When Meta last described the account."),
        Column("surveyed_days", _TEXT, "The days whose delivery was asked for a second time."),
        Column("active_days", _TEXT, "Those of them that had delivery."),
        Column("memory", _TEXT, "JSON: the account's quota and page sizes."),
        Column("calls", _INTEGER, "The API calls of one step."),
        Column("seconds_throttled", pl.Float64(), "How long that step waited for quota."),
    ),
)

_Codec = tuple[Callable[[Any], str], Callable[[str], Any]]
_DAYS: _Codec = (Days.isoformat, Days.fromisoformat)
_CODECS: dict[str, _Codec] = {
    "days": _DAYS,
    "surveyed_days": _DAYS,
    "active_days": _DAYS,
    "fields": (lambda names: " ".join(sorted(names)), lru_cache(lambda t: frozenset(t.split()))),
    "source_versions": (lambda v: " ".join(map(str, v)), lambda t: tuple(map(int, t.split()))),
    "memory": (AccountMemory.model_dump_json, AccountMemory.model_validate_json),
}
_CAUSES: dict[type[Event], Callable[[str], Any]] = {Failure: Cause, Mismatch: MismatchCause}


def to_frame(events: Iterable[Event]) -> pl.DataFrame:
    events = list(events)
    columns = {"kind": [type(event).__name__ for event in events]}
    for name in LEDGER.schema.names()[1:]:
        values: list[Any] = [getattr(event, name, None) for event in events]
        if name in _CODECS:
            values = [None if value is None else _CODECS[name][0](value) for value in values]
        columns[name] = values
    return pl.DataFrame(columns, schema=LEDGER.schema)


def from_frame(frame: pl.DataFrame) -> list[Event]:
    events: list[Event] = []
    for (name,), rows in frame.partition_by("kind", as_dict=True).items():
        kind = _KINDS[str(name)]
        # A column that a later release added is null in older rows, which then get its default.
        fields = [f for f in kind.__struct_fields__ if f in rows.schema and rows[f].count()]
        columns = [_values(kind, rows[field]) for field in fields]
        pairs = map(zip, repeat(fields), zip(*columns, strict=True))
        if any(rows[field].has_nulls() for field in fields):
            events += (kind(**{f: v for f, v in each if v is not None}) for each in pairs)
        else:
            events += [kind(**values) for values in map(dict, pairs)]
    return events


def _values(kind: type[Event], column: pl.Series) -> list[Any]:
    if column.dtype == TIMESTAMP:
        # A run's events share one time, and making zoned datetimes is the slow part of loading.
        # Python also compares two times far quicker if they have the very same zone.
        times = column.unique()
        in_utc = (time and time.replace(tzinfo=UTC) for time in times.to_list())
        by_epoch = dict(zip(times.to_physical().to_list(), in_utc, strict=True))
        return list(map(by_epoch.__getitem__, column.to_physical().to_list()))
    decode = _CODECS[column.name][1] if column.name in _CODECS else None
    if column.name == "cause":
        decode = _CAUSES.get(kind)
    values = column.to_list()
    if decode is None:
        return values
    if column.name == "memory":  # It is mutable, so events cannot share one.
        return [None if value is None else decode(value) for value in values]
    decoded = {value: decode(value) for value in set(values) - {None}}
    return list(map(decoded.get, values))
