"""Loading and saving the ledger.

Events are appended, after the rows that they describe, so a crash costs at most a repeated read.
"""

import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from meta_ads_dagster.lake import (
    CLOCK_SKEW,
    Lake,
    LakeError,
    Snapshot,
    damaged_files,
    exchange_files,
    remembered,
    retry_conflicts,
    rewrite,
    set_aside_damaged_log,
    storage_errors,
    write_files,
)
from meta_ads_dagster.ledger import format_1
from meta_ads_dagster.ledger.events import Event, Invalidation, Purge, Restatement, Start, Write
from meta_ads_dagster.ledger.frames import LEDGER, LEDGER_PATH, from_frame, to_frame
from meta_ads_dagster.ledger.ledger import Ledger

_FILES_BEFORE_COMPACTION = 24
_FILE = "_file"
_KEPT_AS_THEY_ARE = timedelta(days=1)
_TRUE_AT_ANY_TIME = (Invalidation, Purge, Restatement, Start, Write)


class LedgerDamaged(LakeError):
    """A file of the ledger does not decode."""

    def __init__(self, uri: str) -> None:
        super().__init__(
            f"The ledger at {uri} has a damaged file. No table has lost a row. The next "
            "`meta-ads sync` rebuilds the ledger by reading the tables' days again."
        )


def load_ledger(lake: Lake) -> Ledger:
    """The stored ledger. It writes nothing."""
    snapshot = _newest(lake)
    return Ledger(_without_future(_events(snapshot)) if snapshot else ())


def load_ledger_for_writing(lake: Lake) -> Ledger:
    """The ledger, after storing it anew if it is damaged, in an old format or from the future."""
    try:
        snapshot = _newest(lake)
    except LakeError:
        if not set_aside_damaged_log(lake, LEDGER_PATH):
            raise
        # A lost commit may have made other events void, so none of them can be trusted.
        shutil.rmtree(lake.uri(LEDGER_PATH))
        snapshot = None
    if snapshot is None:
        return Ledger()
    try:
        events = _events(snapshot)
    except LedgerDamaged:
        # The events that are left could vouch for reads that a lost one had made void.
        return _store_anew(lake, lambda _: [])
    if snapshot.conflict(LEDGER) or _without_future(events) is not events:
        return _store_anew(lake, lambda newest: _without_future(_events(newest)))
    return Ledger(events)


def append(lake: Lake, events: Iterable[Event]) -> None:
    """Stores the events in one commit. The ledger must have been loaded for writing."""
    rows = to_frame(events)
    with storage_errors("write", lake.uri(LEDGER_PATH)):
        snapshot = retry_conflicts(lambda: _newest_or_new(lake).with_columns_of(LEDGER))
        files = write_files(snapshot, rows.lazy()) if rows.height else []
        retry_conflicts(lambda: _newest_or_new(lake).commit_files(files))


def compact_ledger(
    lake: Lake,
    condense: Callable[[Ledger, datetime], Iterable[Event]],
    *,
    only_if_scattered: bool = False,
) -> None:
    """Rewrites the ledger without the events that no longer count.

    Args:
        condense: Gives the events to keep in place of those up to a time.
    """

    def kept(snapshot: Snapshot) -> list[Event]:
        events = _without_future(_events(snapshot))
        # A sync that is under way still reports from its events, obsolete or not.
        recently = datetime.now(UTC) - _KEPT_AS_THEY_ARE
        return [*condense(Ledger(events), recently), *(e for e in events if e.at > recently)]

    snapshot = _newest(lake)
    least = _FILES_BEFORE_COMPACTION if only_if_scattered else 0
    if snapshot and len(snapshot.files) >= least:
        _store_anew(lake, kept)


def _store_anew(lake: Lake, kept: Callable[[Snapshot], list[Event]]) -> Ledger:
    def attempt() -> Ledger:
        snapshot = _newest_or_new(lake)
        rows = to_frame(events := kept(snapshot)).lazy()
        if snapshot.conflict(LEDGER):
            rewrite(snapshot, LEDGER, rows, identity=snapshot.identity)
        else:
            snapshot = snapshot.with_columns_of(LEDGER)
            exchange_files(snapshot, snapshot.files, [rows])
        return Ledger(events)

    with storage_errors("write", lake.uri(LEDGER_PATH)):
        return retry_conflicts(attempt)


def _newest(lake: Lake) -> Snapshot | None:
    """A sync brings its open ledger up to date, which costs less than opening it again."""
    snapshot = None
    if seen := lake.opened.pop(LEDGER_PATH, None):
        with suppress(LakeError):
            snapshot = seen.newest()
    if snapshot := snapshot or lake.open(LEDGER_PATH):
        lake.opened[LEDGER_PATH] = snapshot
    return snapshot


def _newest_or_new(lake: Lake) -> Snapshot:
    return _newest(lake) or lake.open_or_create(LEDGER_PATH, LEDGER)


def _events(snapshot: Snapshot) -> list[Event]:
    """A data file never changes, so a sync reads each only once."""
    lake, uri = snapshot.lake, snapshot.uri
    if snapshot.definition not in (LEDGER.definition, format_1.DEFINITION):
        raise LakeError(
            f"{uri} is not a ledger that this release can read ({snapshot.definition}). "
            "Upgrade meta-ads-dagster, or use another lake."
        )
    by_file: dict[str, list[Event]] = remembered(lake.root, "events")
    try:
        with storage_errors("read", uri):
            if snapshot.definition == format_1.DEFINITION:
                return list(format_1.migrated_events(lake, snapshot.scan().collect()))
            files = [file.path for file in snapshot.files]
            if unread := {f"{uri}/{file}": file for file in files if file not in by_file}:
                options = {"schema": snapshot.schema, "missing_columns": "insert"}
                rows = lake.scan_files(list(unread), include_file_paths=_FILE, **options).collect()
                found = {Path(str(key[0])).name: own for key, own in rows.group_by(_FILE)}
                by_file |= {file: _decoded(uri, found.get(file)) for file in unread.values()}
    except LakeError:
        if damaged_files(snapshot):
            raise LedgerDamaged(uri) from None
        raise
    return [event for file in files for event in by_file[file]]


def _decoded(uri: str, rows: pl.DataFrame | None) -> list[Event]:
    try:
        return [] if rows is None else from_frame(rows)
    except (KeyError, OverflowError, TypeError, ValueError):
        # Damaged bytes may still decode, into values that no event can have.
        raise LedgerDamaged(uri) from None


def _without_future(events: list[Event]) -> list[Event]:
    """A sync whose clock was ahead has read days that had not begun, and cannot be trusted."""
    now = datetime.now(UTC)
    latest = now + CLOCK_SKEW
    ahead = [event for event in events if event.at > latest]
    if not ahead:
        return events
    ahead.sort(key=lambda event: event.at, reverse=True)
    still_true = (
        replace(event, at=now - timedelta(microseconds=number))
        for number, event in enumerate(ahead, 1)
        if isinstance(event, _TRUE_AT_ANY_TIME)
    )
    return [*(event for event in events if event.at <= latest), *still_true]
