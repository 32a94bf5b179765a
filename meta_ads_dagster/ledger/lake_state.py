"""Opens the tables, and invalidates what the ledger says of rows that they no longer hold."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import polars as pl

from meta_ads_dagster.catalog import DerivedTable, Table
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.lake import (
    NO_DAYS,
    Days,
    Lake,
    LakeError,
    Snapshot,
    storage_errors,
    stored_rows,
)
from meta_ads_dagster.ledger.events import Event, Invalidation, Purge, Write
from meta_ads_dagster.ledger.ledger import Ledger
from meta_ads_dagster.ledger.store import load_ledger

_LONGEST_PURGE = timedelta(days=1)
_TAMPERED = (
    "The table was restored, was changed by another program or has lost a commit, so its days "
    "are read again."
)


@dataclass(frozen=True)
class LakeState:
    """Some tables, each opened once, and a ledger that claims nothing that they lack."""

    lake: Lake
    ledger: Ledger
    snapshots: Mapping[str, Snapshot]
    """By folder. A table that does not exist, or is among `errors`, has none."""
    errors: Mapping[str, LakeError]
    """Why a table could not be opened."""
    corrections: Sequence[Event] = ()
    """The events by which `ledger` differs from the stored one."""

    def error(self, config: TableConfig[Table]) -> LakeError | None:
        """Why the table cannot take rows of the settings' definition, if it cannot."""
        snapshot = self.snapshots.get(config.path)
        return snapshot.conflict(config.table) if snapshot else self.errors.get(config.path)

    def rows(self, config: TableConfig[Table], days: Days = NO_DAYS) -> pl.LazyFrame:
        """The `stored_rows`, or none if they are not of the settings' definition."""
        snapshot = self.snapshots.get(config.path)
        if snapshot is None or snapshot.conflict(config.table):
            return pl.LazyFrame(schema=config.table.schema)
        return stored_rows(snapshot, config.table, days)

    def with_version(self, snapshot: Snapshot, events: Iterable[Event]) -> "LakeState":
        """The state after a commit to one table, and the events that were recorded for it."""
        snapshots = {**self.snapshots, snapshot.path: snapshot}
        return replace(self, ledger=self.ledger.after(events), snapshots=snapshots)

    def without(self, path: str, error: LakeError) -> "LakeState":
        """The state in which one more table has turned out to be unreadable."""
        snapshots = {other: each for other, each in self.snapshots.items() if other != path}
        return replace(self, snapshots=snapshots, errors={**self.errors, path: error})


def open_lake(
    lake: Lake, configs: Iterable[TableConfig[Table]], ledger: Ledger | None = None
) -> LakeState:
    """Opens the tables, and invalidates the reads of any that another program has changed."""
    # The ledger comes first, so that the tables have every commit that it names.
    ledger = load_ledger(lake) if ledger is None else ledger
    snapshots, errors, corrections = {}, {}, list[Event]()
    if (purge := ledger.latest(Purge)) and datetime.now(UTC) - purge.at < _LONGEST_PURGE:
        lake.opened.clear()  # A purge deletes the files of every earlier version.
    for config in configs:
        try:
            known = ledger.latest(Write, config.path)
            if snapshot := _open_unless_remembered(lake, config.path, known):
                snapshots[config.path] = lake.opened[config.path] = snapshot
            with storage_errors("read", lake.uri(config.path)):
                corrections += _corrections(config, snapshot, known)
        except LakeError as error:
            snapshots.pop(config.path, None)
            errors[config.path] = error
    return LakeState(lake, ledger.after(corrections), snapshots, errors, corrections)


def write_event(path: str, snapshot: Snapshot | None, run_id: str = "") -> Write:
    """The event that accounts for this version of a table, or for its absence."""
    now = datetime.now(UTC)
    if snapshot is None:
        return Write(at=now, run_id=run_id, table_path=path)
    return Write(
        at=now,
        run_id=run_id,
        table_path=path,
        identity=snapshot.identity,
        version=snapshot.version,
        files_digest=snapshot.files_digest,
    )


def _open_unless_remembered(lake: Lake, path: str, known: Write | None) -> Snapshot | None:
    """A snapshot stays good until the ledger names another. A commit checks for itself."""
    seen = lake.opened.get(path)
    is_current = seen and known and (seen.identity, seen.version) == (known.identity, known.version)
    return seen if is_current else lake.open(path)


def _corrections(
    config: TableConfig[Table], snapshot: Snapshot | None, known: Write | None
) -> Iterator[Event]:
    if snapshot and isinstance(config.table, DerivedTable) and snapshot.conflict(config.table):
        yield Invalidation(at=datetime.now(UTC), table_path=config.path)
    else:
        yield from losses_since(known, snapshot)


def losses_since(known: Write | None, snapshot: Snapshot | None) -> Iterator[Event]:
    """The events to record if the table was deleted or changed since the ledger's last `Write`."""
    if known is None or not known.identity:
        return
    path, now = known.table_path, datetime.now(UTC)
    if snapshot is None or snapshot.identity != known.identity:
        yield Invalidation(at=now, table_path=path)
        yield write_event(path, snapshot)
    elif not descends_from(snapshot, known):
        yield Invalidation(at=now, table_path=path, message=_TAMPERED)
        yield write_event(path, snapshot)


def descends_from(snapshot: Snapshot, known: Write) -> bool:
    """Whether every commit since the known one is ours or has changed no row, and none is lost."""
    if snapshot.version == known.version:
        return snapshot.files_digest == known.files_digest
    return snapshot.version > known.version and not snapshot.was_tampered_with(known.version)
