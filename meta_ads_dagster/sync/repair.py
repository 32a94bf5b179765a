"""Taking a table's damaged files out, so that their days are read again."""

from datetime import UTC, datetime

import polars as pl

from meta_ads_dagster.lake import Days, damaged_files, remove_files
from meta_ads_dagster.ledger import Invalidation, LakeState, append, write_event


def read_every_column(rows: pl.LazyFrame) -> None:
    """Raises if one of the rows' files is damaged, which a read of some columns can miss."""
    rows.select(pl.all().is_not_null().any()).collect(engine="streaming")


def repair_table(
    state: LakeState, path: str, read_at: datetime | None = None, run_id: str = ""
) -> LakeState:
    """The state after the repair, or the same state if no file is damaged.

    Args:
        read_at: When the step began that repairs the table, and has yet to commit to it.
    """
    snapshot = state.lake.open(path)
    if not (snapshot and snapshot.identity and (files := damaged_files(snapshot))):
        return state
    loss = Invalidation(
        at=datetime.now(UTC),
        spared_read_at=read_at,
        run_id=run_id,
        table_path=path,
        days=Days.union(file.days for file in files),
        message=f"The data file {files[0].path} was damaged or missing, and was taken out of the "
        "table. Its days are read again, as far as Meta still has them.",
    )
    # The ledger comes first, so that a crash cannot leave it claiming rows that are gone.
    append(state.lake, [loss])
    repaired = remove_files(snapshot, files)
    append(state.lake, [write := write_event(path, repaired, run_id)])
    return state.with_version(repaired, [loss, write])
