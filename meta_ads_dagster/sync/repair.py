"""Opening tables for a write: the ledger is brought into line, and what was damaged is mended."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import polars as pl
from msgspec.structs import replace

from meta_ads_dagster.catalog.table import END_AT, START_AT, Table
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.commits import Commit, TableBatch
from meta_ads_dagster.lake.damage import is_readable, remove_damaged_files, set_aside_damaged_log
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.files import DataFile
from meta_ads_dagster.lake.rows import scan_files, stored_rows
from meta_ads_dagster.lake.scope import Scope, account_digest
from meta_ads_dagster.lake.tables import Lake, Snapshot
from meta_ads_dagster.ledger.corrections import account_for, last_write
from meta_ads_dagster.ledger.events import GENERATION, Change, DamagedFile, Event, Purge
from meta_ads_dagster.ledger.history import Ledger, days_of_all
from meta_ads_dagster.ledger.store import append, load_ledger_for_writing
from meta_ads_dagster.sync.lake_state import LakeState, forget_snapshots, open_lake

Writer = Callable[[TableBatch], Commit]
"""Commits a batch, or raises `LakeError`."""


def open_for_writing(
    lake: Lake, settings: Settings, configs: Sequence[TableConfig[Table]], write: Writer
) -> LakeState:
    """The tables, with a stored ledger that accounts for all of their commits."""

    def accounted_for() -> LakeState:
        state = open_lake(lake, settings, configs, load_ledger_for_writing(lake))
        if state.corrections:
            append(lake, state.corrections, since=state.ledger.version)
        return state

    state = accounted_for()
    mended = [_mend(lake, path) for path in state.errors]
    mended += (_put_back(state, config, write) for config in configs if not state.error(config))
    if any(mended):
        forget_snapshots(lake, state.ledger)
        state = accounted_for()
    return state


def _mend(lake: Lake, path: str) -> bool:
    """Returns whether a table that could not be opened had damage, which is now set aside."""
    with suppress(LakeError):  # The table keeps its error.
        return set_aside_damaged_log(lake, path) or remove_damaged_files(lake, path)
    return False


def _put_back(state: LakeState, config: TableConfig[Table], write: Writer) -> bool:
    """If files that were taken out can be read again, adds the rows that the table now lacks.

    Days that were read meanwhile become due, and the audit sorts out any row that Meta has
    withdrawn. Returns whether any file is back.
    """
    lake, ledger, base = state.lake, state.ledger, state.snapshots.get(config.path)
    # A file from before the table began anew may hold rows of another definition.
    start = ledger.revision(config.path) // GENERATION * GENERATION
    if not (base and (files := ledger.damaged_files(config.path))):
        return False
    restored = {file.path for file in base.files}
    files = [each for each in files if each.revision >= start or each.file in restored]
    with suppress(LakeError), storage_errors("read", base.uri):  # The next sync tries again.
        if files := [each for each in files if is_readable(lake, f"{base.uri}/{each.file}")]:
            batch = _with_missing_rows(ledger, base, config.table, files)
            if not (commit := write(batch)).is_void and commit.won(batch.scope) == batch.scope:
                over = (replace(file, is_over=True) for file in files)
                append(lake, [*_events_of(commit, ledger), *over], since=ledger.version)
            return True
    return False


def _events_of(commit: Commit, ledger: Ledger) -> Iterator[Event]:
    """The events for rows that were put back. Only the days read meanwhile count as changed."""
    path = commit.snapshot.path
    for event in account_for(path, last_write(ledger, path), commit.snapshot):
        if isinstance(event, Change) and not commit.others:
            event = replace(event, days=event.days & ledger.history(path, event.account_id).covered)
        yield event


def _with_missing_rows(
    ledger: Ledger, base: Snapshot, table: Table, files: Sequence[DamagedFile]
) -> TableBatch:
    key, stored = list(table.key), stored_rows(base, None, days_of_all(files))
    oldest_first = sorted(files, key=lambda file: file.revision)
    found = pl.concat(_rows_of(file, ledger, base) for file in oldest_first)
    missing = found.unique(key, keep="last").join(stored, key, "anti", nulls_equal=True)
    rows = pl.concat([stored, missing])
    if table.keeps_history:
        # A version that was current ends where the first one since has begun.
        thing = [name for name in key if name != START_AT]
        successor = pl.col(START_AT).shift(-1).over(thing, order_by=START_AT)
        rows = rows.with_columns(pl.coalesce(END_AT, successor))
    scope = Scope.of_rows(missing, by_day=table.is_partitioned)
    return TableBatch(base.path, table, rows, scope, base)


def _rows_of(file: DamagedFile, ledger: Ledger, base: Snapshot) -> pl.LazyFrame:
    """The file's rows, less those of the accounts that were purged since it was taken out."""
    month = f"{file.days.first:%Y-%m}" if base.partition_columns else None
    rows = scan_files(base, [DataFile(file.file, month)])
    purges = (each for each in ledger.events(Purge, base.path) if each.revision > file.revision)
    digests = {purge.account_digest for purge in purges}
    kept = [id_ for id_ in Scope.of_rows(rows, by_day=False) if account_digest(id_) not in digests]
    return rows.filter(Scope.whole(kept).contains())
