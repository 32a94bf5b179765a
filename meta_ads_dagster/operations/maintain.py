"""Keeping the lake small, whole and quick to read."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

from meta_ads_dagster.config import Settings
from meta_ads_dagster.lake import Lake, LakeError, Snapshot, compact, storage_errors, vacuum
from meta_ads_dagster.ledger import (
    LEDGER_PATH,
    LakeState,
    Ledger,
    Write,
    append,
    compact_ledger,
    descends_from,
    load_ledger_for_writing,
    write_event,
)
from meta_ads_dagster.planning import account_groups, known_accounts, with_merged_reads
from meta_ads_dagster.sync import repair_table

_FILES_KEPT_AFTER_A_LOSS = timedelta(days=30)
"""Long enough for someone to restore the rows that Meta cannot give again."""


class Maintained(NamedTuple):
    """What became of one table."""

    path: str
    files_merged: int = 0
    files_deleted: int = 0
    error: LakeError | None = None
    has_lost_rows: bool = False
    """Its old files were kept, since they may hold the only copy of those rows."""

    def __str__(self) -> str:
        if self.has_lost_rows:
            return (
                f"{self.path}: not maintained, because it has lost rows or had a damaged file. "
                "Its old files are kept. Run `meta-ads sync` to read those rows again."
            )
        done = f"{self.files_merged:,} files merged, {self.files_deleted:,} deleted"
        return f"{self.path}: {self.error or done}"


def known_paths(settings: Settings, ledger: Ledger) -> list[str]:
    """The tables that are enabled, and those that have been."""
    return sorted({*(config.path for config in settings.tables), *ledger.paths})


def open_own(lake: Lake, path: str, known: Collection[str]) -> Snapshot | None:
    """The table, unless there is none or it is another program's."""
    snapshot = lake.open(path)
    if snapshot is None or not snapshot.identity:
        return None
    if inner := [other for other in known if other.startswith(f"{path}/")]:
        raise LakeError(
            f"The table {inner[0]} lies inside the folder of {path}, whose vacuum would delete its "
            "files. Give one of them another name."
        )
    return snapshot


def remove_damaged_files(lake: Lake, path: str) -> bool:
    """Returns whether the table had any. A damaged ledger is left for a sync to rebuild."""
    state = LakeState(lake, Ledger(), {}, {})
    return path != LEDGER_PATH and repair_table(state, path) is not state


def maintain_lake(settings: Settings, lake: Lake) -> Iterator[Maintained]:
    """Compacts and vacuums each table, and then the ledger. One's error does not stop the rest."""
    ledger = load_ledger_for_writing(lake)
    paths, writes = known_paths(settings, ledger), list[Write]()
    groups = account_groups(settings, known_accounts(settings, ledger))
    for path in (*paths, LEDGER_PATH):
        try:
            if path == LEDGER_PATH:
                if writes:
                    append(lake, writes)
                compact_ledger(lake, partial(with_merged_reads, settings))
            if snapshot := open_own(lake, path, paths):
                yield (result := _maintain_table(lake, ledger, snapshot, groups))
                if (known := ledger.latest(Write, path)) and not result.has_lost_rows:
                    # The log of the version that the ledger names may now be cleaned up.
                    latest = snapshot.after_write()
                    if latest.version != known.version and descends_from(latest, known):
                        writes.append(write_event(path, latest))
        except LakeError as error:
            yield Maintained(path, error=error)


def _maintain_table(
    lake: Lake, ledger: Ledger, snapshot: Snapshot, groups: Sequence[Sequence[str]]
) -> Maintained:
    path, now = snapshot.path, datetime.now(UTC)
    with storage_errors("maintain", lake.uri(path)):
        if _has_lost_rows(ledger, snapshot, now):
            return Maintained(path, has_lost_rows=True)
    try:
        with storage_errors("maintain", lake.uri(path)):
            return Maintained(path, compact(snapshot, groups), vacuum(snapshot))
    except LakeError:
        if not remove_damaged_files(lake, path):
            raise
        return Maintained(path, has_lost_rows=True)


def _has_lost_rows(ledger: Ledger, snapshot: Snapshot, now: datetime) -> bool:
    known = ledger.latest(Write, snapshot.path)
    if known and known.identity == snapshot.identity and not descends_from(snapshot, known):
        return True
    losses = (loss for a in ledger.accounts for loss in ledger.history(snapshot.path, a).losses)
    return any(loss.message and now - loss.at < _FILES_KEPT_AFTER_A_LOSS for loss in losses)
