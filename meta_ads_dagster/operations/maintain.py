"""Keeping the lake small, whole and quick to read."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from meta_ads_dagster.catalog.sent_reports import SENT_REPORTS
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.lake.commits import REPLACED
from meta_ads_dagster.lake.damage import remove_damaged_files
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.maintenance import compact, vacuum
from meta_ads_dagster.lake.tables import Lake, Snapshot
from meta_ads_dagster.ledger.corrections import account_for, last_write
from meta_ads_dagster.ledger.events import NEVER
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.store import LEDGER_PATH, append, compact_ledger
from meta_ads_dagster.planning.request import account_groups, known_accounts
from meta_ads_dagster.sync.repair import Writer, open_for_writing

_FILES_KEPT_AFTER_A_LOSS = timedelta(days=30)
"""Long enough for someone to restore the rows that Meta cannot give again."""


class Maintained(NamedTuple):
    """What became of one table."""

    path: str
    files_merged: int = 0
    files_deleted: int = 0
    error: LakeError | None = None
    has_missing_rows: bool = False
    """Its old files were kept, since they may hold the only copy of those rows."""

    def __str__(self) -> str:
        if self.has_missing_rows:
            return (
                f"{self.path}: not maintained, because it has lost rows or had a damaged file. "
                "Its old files are kept. Run `meta-ads sync` to read those rows again."
            )
        done = f"{self.files_merged:,} files merged, {self.files_deleted:,} deleted"
        return f"{self.path}: {self.error or done}"


def known_paths(settings: Settings, ledger: Ledger) -> list[str]:
    """The folders of the tables that are enabled, or once were."""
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


def maintain_lake(settings: Settings, lake: Lake, write: Writer) -> Iterator[Maintained]:
    """Compacts and vacuums each table, and then the ledger. One's error does not stop the rest."""
    ledger = open_for_writing(lake, settings, settings.tables, write).ledger
    paths = known_paths(settings, ledger)
    groups = account_groups(settings, known_accounts(settings, ledger))
    replaced = (f"{REPLACED}/{path}" for path in paths)
    for path in (*paths, *replaced, SENT_REPORTS.name, LEDGER_PATH):
        try:
            if path == LEDGER_PATH:
                compact_ledger(lake, {c.path: c.lookback_days for c in settings.tables})
            if snapshot := open_own(lake, path, paths):
                yield _maintain_table(ledger, snapshot, groups)
        except LakeError as error:
            yield Maintained(path, error=error)


def _maintain_table(
    ledger: Ledger, snapshot: Snapshot, groups: Sequence[Sequence[str]]
) -> Maintained:
    lake, path = snapshot.lake, snapshot.path
    try:
        with storage_errors("maintain", snapshot.uri):
            # The ledger must record each commit before the vacuum removes that from the log.
            known = last_write(ledger, path)
            if known and (news := account_for(path, known, snapshot)):
                ledger = ledger.after(append(lake, news, since=ledger.version))
            if _has_missing_rows(ledger, path):
                return Maintained(path, has_missing_rows=True)
            damaged = [each.file for each in ledger.damaged_files(path)]
            return Maintained(path, compact(snapshot, groups), vacuum(snapshot, keep=damaged))
    except LakeError:
        # A damaged file is taken out only of a table that a sync can fill again.
        if path not in ledger.paths_written or not remove_damaged_files(lake, path):
            raise
        return Maintained(path, has_missing_rows=True)


def _has_missing_rows(ledger: Ledger, path: str) -> bool:
    causes = (e for id_ in ledger.accounts_named for e in ledger.history(path, id_).missing_causes)
    since = datetime.now(UTC) - _FILES_KEPT_AFTER_A_LOSS
    return any(cause.message and not NEVER < cause.at < since for cause in causes)
