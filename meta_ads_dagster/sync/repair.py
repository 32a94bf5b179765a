"""Opening tables for a write: the ledger is brought into line, and what was damaged is mended."""

from collections.abc import Callable, Sequence

import msgspec
import polars as pl

from meta_ads_dagster.catalog import END_AT, START_AT, DerivedTable, Table
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.lake import (
    ACCOUNT,
    Commit,
    DataFile,
    Lake,
    LakeError,
    Scope,
    Snapshot,
    TableBatch,
    is_readable,
    scan_files,
    set_aside_damaged_log,
    storage_errors,
    stored_rows,
)
from meta_ads_dagster.ledger import (
    EVENTS_PER_COMMIT,
    DamagedFile,
    LakeState,
    Ledger,
    append,
    forget_snapshots,
    load_ledger_for_writing,
    open_lake,
)

Writer = Callable[[TableBatch], Commit]
"""Commits a batch, or raises `LakeError`."""


def open_for_writing(lake: Lake, configs: Sequence[TableConfig[Table]], write: Writer) -> LakeState:
    """The tables, with a stored ledger that accounts for all of their commits."""
    state = _accounted_for(lake, configs)
    mended = [set_aside_damaged_log(lake, path) for path in state.errors]
    for config in configs:
        if not state.error(config) and (snapshot := state.snapshots.get(config.path)):
            for file in state.ledger.damaged_files(config.path):
                mended.append(_put_back(state.ledger, snapshot, config.table, file, write))
    if any(mended):
        forget_snapshots(lake, state.ledger)
        state = _accounted_for(lake, configs)
    return state


def _accounted_for(lake: Lake, configs: Sequence[TableConfig[Table]]) -> LakeState:
    state = open_lake(lake, configs, load_ledger_for_writing(lake))
    if state.corrections:
        append(lake, state.corrections, since=state.ledger.version)
    return state


def _put_back(
    ledger: Ledger, snapshot: Snapshot, table: Table, file: DamagedFile, write: Writer
) -> bool:
    """If a file that was taken out can be read again, adds the rows that the table now lacks.

    The commit has no reads, so the days that Meta still has become due, and the audit sorts out
    any row that Meta has withdrawn meanwhile.
    """
    lake = snapshot.lake
    try:
        with storage_errors("read", snapshot.uri):
            if not is_readable(lake, f"{snapshot.uri}/{file.file}"):
                return False
            if not isinstance(table, DerivedTable) or table.keeps_rows:
                batch = _missing_rows(ledger, lake.open(snapshot.path) or snapshot, table, file)
                if write(batch).won(batch.scope) != batch.scope:
                    return True
    except LakeError:
        return False  # The next sync tries again.
    append(lake, [msgspec.structs.replace(file, is_over=True)])
    return True


def _missing_rows(ledger: Ledger, base: Snapshot, table: Table, file: DamagedFile) -> TableBatch:
    month = f"{file.days.first:%Y-%m}" if table.is_partitioned else None
    found = scan_files(base, [DataFile(file.file, month)]).collect()
    purged = ledger.purged_since(file.sequence // EVENTS_PER_COMMIT, found[ACCOUNT].unique())
    stored, rows = stored_rows(base, None, file.days), found.lazy()
    rows = rows.filter(~pl.col(ACCOUNT).is_in(list(purged))).join(stored, table.key, "anti")
    if table.keeps_history:
        # A version that was current ends where the first one since has begun.
        key = [name for name in table.key if name != START_AT]
        since = stored.group_by(key).agg(_next=pl.col(START_AT).min())
        rows = (
            rows.join(since, key, "left").with_columns(pl.coalesce(END_AT, "_next")).drop("_next")
        )
    if table.is_partitioned:
        scope = Scope.of_rows(rows)
    else:
        scope = Scope.whole(rows.select(ACCOUNT).unique().collect().to_series())
    return TableBatch(base.path, table, pl.concat([stored, rows]), scope, base)
