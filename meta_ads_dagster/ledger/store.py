"""The ledger's Delta table: a row for each event, and a typed column for each of their fields.

Events are appended, after the rows that they describe, so a crash costs at most a repeated read.
"""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import repeat
from pathlib import Path
from typing import Any

import polars as pl
from deltalake.exceptions import CommitFailedError
from msgspec.structs import replace

from meta_ads_dagster.catalog.table import MONEY, TIMESTAMP, Column, Grain, Table
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.lake.commits import rewrite
from meta_ads_dagster.lake.damage import damaged_files, set_aside_damaged_log
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.memory import remembered
from meta_ads_dagster.lake.rows import exchange_files
from meta_ads_dagster.lake.tables import Lake, Snapshot, retry_conflicts
from meta_ads_dagster.ledger import events as ev
from meta_ads_dagster.ledger.compaction import compacted
from meta_ads_dagster.ledger.events import EVENTS_PER_COMMIT, Event
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.migration import EARLIER_FORMATS, migrated_events

LEDGER_PATH = "_ledger"

_FILES_BEFORE_COMPACTION = 24
_FILE = "_file"
_LONGEST_SYNC = timedelta(days=1)
_KINDS: dict[str, type[Event]] = {
    kind.__name__: kind
    for parent in (Event, ev.ReadAgain, ev.Invalidation)
    for kind in parent.__subclasses__()
    if kind is not ev.ReadAgain
}
_TEXT, _INTEGER, _FLAG = pl.String(), pl.Int64(), pl.Boolean()
_FORMAT = "ledger, format 3"
LEDGER = Table(
    name=LEDGER_PATH,
    description="One row per thing that a sync read, failed to read or found out.",
    grain=Grain.OBJECT,
    key=(),
    # Earlier releases quote this in their error, and 0.1.0 goes on to advise a full refresh.
    definition=f"{_FORMAT}; it needs meta-ads-dagster 0.3.0, so upgrade and change nothing else",
    columns=(
        Column("kind", _TEXT, f"One of: {', '.join(_KINDS)}."),
        Column("at", TIMESTAMP, "When the step began that recorded it."),
        Column("run_id", _TEXT, "The Dagster run."),
        Column("table_path", _TEXT, "The table's folder in the lake, if any."),
        Column("account_id", _TEXT, "The ad account, if any."),
        Column("days", _TEXT, "Stretches of days as first/last, with spaces between."),
        Column("revision", _INTEGER, "The table's Delta version, plus 10^9 for each new start."),
        Column("sequence", _INTEGER, "The order of the events of one revision."),
        Column("began", _INTEGER, "The ledger's Delta version when the step began."),
        Column("today", pl.Date(), "The account's own date at the time."),
        Column("rows", _INTEGER, "Rows read."),
        Column("fields", _TEXT, "The fields that a read asked for or lacked."),
        Column("tables", _TEXT, "The tables that a refresh was to read."),
        Column("is_audit", _FLAG, "Whether that refresh was an audit."),
        Column("totals_revision", _INTEGER, "The revision of the totals that judged an answer."),
        Column("unsettled", _TEXT, "The days that Meta could still restate."),
        Column("is_withheld", _FLAG, "Whether an opt-in breakdown answered with no rows."),
        Column("is_unconfirmed", _FLAG, "Whether a first, empty answer has yet to be confirmed."),
        Column("is_imported", _FLAG, "Whether the rows are another connector's."),
        Column("cursor", _TEXT, "How far a table's reader has come, in its own format."),
        Column("cause", _TEXT, "A short name for the reason of a failure, flaw or notice."),
        Column("message", _TEXT, "The reason in words, and what to do."),
        Column("code", _INTEGER, "Meta's code for a failure."),
        Column("subcode", _INTEGER, "Its subcode."),
        Column("variables", _TEXT, "The variables that hold a rejected token."),
        Column("since", TIMESTAMP, "When an answer first had this flaw."),
        Column("figures", _TEXT, f"JSON: by day, the {', '.join(ev.Sums._fields)}."),
        Column("columns", _TEXT, "The columns that a held-back answer empties or changes sharply."),
        Column("accepted_at", TIMESTAMP, "From when a held-back answer is published."),
        Column("share", pl.Float64(), "A mismatch as a share of Meta's total."),
        Column("is_settled", _FLAG, "Whether Meta has repeated a mismatch after a day."),
        Column("needs_attention", _FLAG, "Whether a mismatch or a damaged file does."),
        Column("spend", MONEY, "The change in spend of a restatement."),
        Column("revenue", MONEY, "Its change in purchase value."),
        Column("currency", _TEXT, "The account's currency."),
        Column("file", _TEXT, "A data file that was damaged or missing."),
        Column("is_over", _FLAG, "Whether that file has come back."),
        Column("identity", _TEXT, "Changes when the table is deleted or redefined."),
        Column("files_digest", _TEXT, "A digest of the names of the table's data files."),
        Column("is_migrated", _FLAG, "Whether an earlier format of the ledger named the version."),
        Column("sources", _TEXT, "JSON: the revisions that a derived table was built from."),
        Column("options", _TEXT, "A digest of the settings that shaped its rows."),
        Column("loaded", _TEXT, "The days that a build took for loaded."),
        Column("account_digest", _TEXT, "A digest of a purged account's id."),
        Column("name", _TEXT, "The account's name."),
        Column("timezone_name", _TEXT, "The account's time zone."),
        Column("timezone_offset_hours_utc", pl.Float64(), "Its hours ahead of UTC."),
        Column("described_at", TIMESTAMP, "When Meta last described the account."),
        Column("memory", _TEXT, "JSON: the account's quota and page sizes."),
        Column("calls", _INTEGER, "The API calls of one step."),
        Column("seconds_throttled", pl.Float64(), "How long that step waited for quota."),
    ),
)

_Codec = tuple[Callable[[Any], str], Callable[[str], Any]]
_DAYS: _Codec = (Days.isoformat, Days.fromisoformat)
_NAMES: _Codec = (lambda names: " ".join(sorted(names)), lru_cache(lambda t: frozenset(t.split())))
_CODECS: dict[str, _Codec] = {
    **dict.fromkeys(("days", "unsettled", "loaded"), _DAYS),
    **dict.fromkeys(("fields", "tables", "variables"), _NAMES),
    "memory": (AccountMemory.model_dump_json, AccountMemory.model_validate_json),
}
_CAUSES: dict[type[Event], Callable[[str], Any]] = {
    ev.Failure: ev.Cause,
    ev.Mismatch: ev.Flaw,
    ev.HeldBack: ev.Flaw,
}


class LedgerDamaged(LakeError):
    """A file of the ledger does not decode."""

    def __init__(self, uri: str) -> None:
        super().__init__(
            f"The ledger at {uri} has a damaged file. No table has lost a row. The next "
            "`meta-ads sync` rebuilds the ledger by reading the tables' days again."
        )


def load_ledger(lake: Lake) -> Ledger:
    """The stored ledger. It writes nothing."""
    with storage_errors("read", lake.uri(LEDGER_PATH)):
        return retry_conflicts(lambda: _ledger(lake.open(LEDGER_PATH)))


def load_ledger_for_writing(lake: Lake) -> Ledger:
    """The ledger, after storing it anew if it is damaged or in an earlier format."""
    try:
        snapshot = lake.open(LEDGER_PATH)
    except LakeError:
        if not set_aside_damaged_log(lake, LEDGER_PATH):
            raise
        # A lost commit may have made other events void, so none of them can be trusted.
        shutil.rmtree(lake.uri(LEDGER_PATH))
        snapshot = None
    with suppress(LedgerDamaged, CommitFailedError):
        if not (snapshot and snapshot.conflict(LEDGER)):
            return _ledger(snapshot)
    return _store_anew(lake, _events_unless_damaged)


def _events_unless_damaged(snapshot: Snapshot) -> list[Event]:
    try:
        return _events(snapshot)
    except LedgerDamaged:
        return []


def append(lake: Lake, events: Iterable[Event], since: int | None = None) -> list[Event]:
    """Stores the events in one commit, and returns them as they were stored.

    Args:
        since: A version of the ledger. The events of accounts purged after it are left out.
    """
    events, now = list(events), datetime.now(UTC)

    def attempt() -> list[Event]:
        snapshot = lake.open_or_create(LEDGER_PATH, LEDGER).with_columns_of(LEDGER)
        purged = set()
        if since is not None:
            purges = Ledger(each for each in _events(snapshot) if isinstance(each, ev.Purge))
            purged = purges.purged_since(since, {event.account_id for event in events})
        stored = [
            replace(event, sequence=number, at=now if event.at == ev.NEVER else event.at)
            for number, event in enumerate(events, (snapshot.version + 1) * EVENTS_PER_COMMIT)
            if event.account_id not in purged
        ]
        exchange_files(snapshot, [], [_to_frame(stored).lazy()])
        return stored

    with storage_errors("write", lake.uri(LEDGER_PATH)):
        return retry_conflicts(attempt)


def compact_ledger(
    lake: Lake, lookbacks: Mapping[str, int], *, only_if_scattered: bool = False
) -> None:
    """Rewrites the ledger without the events that no longer count."""
    snapshot = lake.open(LEDGER_PATH)
    if snapshot and len(snapshot.files) >= (_FILES_BEFORE_COMPACTION if only_if_scattered else 0):
        before = datetime.now(UTC) - _LONGEST_SYNC
        _store_anew(lake, lambda newest: compacted(_ledger(newest), lookbacks, before))


def _store_anew(lake: Lake, kept: Callable[[Snapshot], Iterable[Event]]) -> Ledger:
    def attempt() -> Ledger:
        snapshot = lake.open_or_create(LEDGER_PATH, LEDGER)
        rows = _to_frame(events := list(kept(snapshot))).lazy()
        if snapshot.conflict(LEDGER):
            snapshot = rewrite(snapshot, LEDGER, [rows], identity=snapshot.identity)
        else:
            snapshot = snapshot.with_columns_of(LEDGER)
            snapshot = exchange_files(snapshot, snapshot.files, [rows])
        return Ledger(events, snapshot.version)

    with storage_errors("write", lake.uri(LEDGER_PATH)):
        return retry_conflicts(attempt)


def _ledger(snapshot: Snapshot | None) -> Ledger:
    """This version's ledger, which a sync works out only once."""
    if snapshot is None:
        return Ledger()
    known: dict[str, Ledger] = remembered(snapshot.lake.root, "ledger")
    if (key := f"{snapshot.identity} {snapshot.version}") not in known:
        known.clear()
        known[key] = Ledger(_events(snapshot), snapshot.version)
    return known[key]


def _events(snapshot: Snapshot) -> list[Event]:
    """This version's events. A data file never changes, so a sync reads each only once."""
    lake, uri = snapshot.lake, snapshot.uri
    if snapshot.definition.partition(";")[0] not in (_FORMAT, *EARLIER_FORMATS):
        raise LakeError(
            f"{uri} is not a ledger that this release can read ({snapshot.definition}). "
            "Upgrade meta-ads-dagster, or use another lake."
        )
    by_file: dict[str, list[Event]] = remembered(lake.root, "events")
    try:
        with storage_errors("read", uri):
            if snapshot.definition in EARLIER_FORMATS:
                return migrated_events(snapshot)
            files = [file.path for file in snapshot.files]
            if unread := {f"{uri}/{file}": file for file in files if file not in by_file}:
                options = {"schema": snapshot.schema, "missing_columns": "insert"}
                rows = lake.scan_files(list(unread), include_file_paths=_FILE, **options).collect()
                found = _decoded(uri, rows)
                by_file |= {file: found[file] for file in unread.values()}
    except LakeError:
        if (newest := lake.open(LEDGER_PATH)) and newest.version != snapshot.version:
            raise CommitFailedError("A purge may have deleted this version's files.") from None
        if damaged_files(snapshot):
            raise LedgerDamaged(uri) from None
        raise
    return [event for file in files for event in by_file[file]]


def _decoded(uri: str, rows: pl.DataFrame) -> dict[str, list[Event]]:
    """The events by their file's name."""
    found: dict[str, list[Event]] = defaultdict(list)
    try:
        used = [each for each in rows.get_columns() if each.count() or each.name in (_FILE, "kind")]
        parts = pl.DataFrame(used).partition_by(_FILE, "kind", as_dict=True)
        for (file, kind), own in parts.items():
            found[Path(file).name] += _from_frame(_KINDS[kind], own)
        return found
    except (KeyError, OverflowError, TypeError, ValueError):
        # Damaged bytes may still decode, into values that no event can have.
        raise LedgerDamaged(uri) from None


def _to_frame(events: list[Event]) -> pl.DataFrame:
    columns = {"kind": [type(event).__name__ for event in events]}
    for name in LEDGER.schema.names()[1:]:
        values: list[Any] = [getattr(event, name, None) for event in events]
        if name in _CODECS:
            values = [None if value is None else _CODECS[name][0](value) for value in values]
        columns[name] = values
    return pl.DataFrame(columns, schema=LEDGER.schema)


def _from_frame(kind: type[Event], rows: pl.DataFrame) -> list[Event]:
    # A column that a later release added is null in older rows, which then get its default.
    fields = kind.__struct_fields__
    columns = [each for each in rows.get_columns() if each.name in fields and each.count()]
    values = zip(*(_values(kind, column) for column in columns), strict=True)
    pairs = map(zip, repeat([column.name for column in columns]), values)
    if any(column.has_nulls() for column in columns):
        return [kind(**{name: v for name, v in each if v is not None}) for each in pairs]
    return [kind(**each) for each in map(dict, pairs)]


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
