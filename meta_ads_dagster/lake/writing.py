"""Writing data files, and exchanging some for others in one commit.

deltalake's own overwrite puts all the rows that it rewrites into one file, so every refresh would
rewrite a whole month. Here Polars writes the files, and deltalake only commits them.
"""

import io
import json
from base64 import b64encode
from collections.abc import Sequence
from datetime import date
from time import time_ns
from typing import Any
from uuid import uuid4

import polars as pl
from arro3.core import Schema as ArrowSchema
from arro3.core import Table as ArrowTable
from arro3.io import write_ipc_stream
from deltalake.transaction import AddAction, RemoveAction
from polars.io.partition import FileProviderArgs, SinkedPath

from meta_ads_dagster.catalog import REPORT_MONTH
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.lake.files import FILE_ROWS, DataFile, block_number
from meta_ads_dagster.lake.reading import FILE, file_name, scan_files
from meta_ads_dagster.lake.schema import ACCOUNT, DAY, conform
from meta_ads_dagster.lake.snapshot import FOR_POLARS, Snapshot

_ROW_GROUP_ROWS = 20_000
"""Each file that is open holds a row group in memory, and a year's load opens over a dozen."""


def exchange_files(
    snapshot: Snapshot,
    old: Sequence[DataFile],
    rows: Sequence[pl.LazyFrame],
    metadata: dict[str, Any] | None = None,
    *,
    changes_rows: bool = True,
) -> Snapshot:
    """Commits these rows in place of the old files, unless another commit comes first.

    Each frame gets files of its own. The snapshot must not be used afterwards.
    """
    if "deletionVectors" in (snapshot.log.protocol().reader_features or ()):
        raise LakeError(
            f"Another program has enabled deletion vectors on {snapshot.uri}, and the sync cannot "
            "write to such a table. Drop that feature with the same program."
        )
    removed = [
        RemoveAction(file.path, changes_rows, _now(), None, _partition(snapshot, file))
        for file in old
    ]
    added = [add for each in rows for add in write_files(snapshot, each, changes_rows=changes_rows)]
    return snapshot.commit_files([*removed, *added], metadata)


def write_files(
    snapshot: Snapshot, rows: pl.LazyFrame, *, changes_rows: bool = True
) -> list[AddAction]:
    """Streams the rows into new files, which no reader sees until they are committed."""
    files: dict[str, DataFile] = {}
    sunk: list[SinkedPath] = []

    def new_path(partition: FileProviderArgs) -> str:
        month = partition.partition_keys.item(0, 0) if keys else None
        name = f"part-{uuid4()}.snappy.parquet"
        files[name] = DataFile(f"{REPORT_MONTH}={month}/{name}" if month else name, month)
        return files[name].path

    keys, rows = None, conform(rows, snapshot.schema)
    stored_columns = list(snapshot.schema)
    if snapshot.log.metadata().partition_columns:
        keys, rows = [REPORT_MONTH, "_block"], rows.with_columns(_block=block_number())
        stored_columns.remove(REPORT_MONTH)
    rows.sink_parquet(
        pl.PartitionBy(
            snapshot.uri,
            file_path_provider=new_path,
            key=keys,
            include_key=False if keys else None,
            max_rows_per_file=FILE_ROWS,
            approximate_bytes_per_file=None,
        ),
        compression="snappy",
        row_group_size=_ROW_GROUP_ROWS,
        metadata={"ARROW:schema": _arrow_schema(snapshot, stored_columns)},
        mkdir=True,
        sinked_paths_callback=lambda done: sunk.extend(done.paths),
        storage_options=snapshot.lake.storage_options | FOR_POLARS,
        credential_provider=None,
    )
    written = [
        files[file_name(each.path)]._replace(size=each.num_bytes, rows=each.num_rows)
        for each in sunk
        if each.num_rows
    ]
    stats = _statistics(snapshot, written)
    return [
        AddAction(
            f.path, f.size, _partition(snapshot, f), _now(), changes_rows, stats[file_name(f.path)]
        )
        for f in written
    ]


def _statistics(snapshot: Snapshot, files: Sequence[DataFile]) -> dict[str, str]:
    """By file name. Only two columns have them, since a purge does not reach values in the log."""
    columns = pl.col(name for name in (ACCOUNT, DAY) if name in snapshot.schema)
    found = (
        scan_files(snapshot, files)
        .group_by(FILE)
        .agg(
            numRecords=pl.len(),
            minValues=pl.struct(columns.min()),
            maxValues=pl.struct(columns.max()),
            nullCount=pl.struct(columns.null_count()),
        )
    )
    return {
        file_name(row.pop(FILE)): json.dumps(row, default=date.isoformat)
        for row in found.collect(engine="streaming").iter_rows(named=True)
    }


def _arrow_schema(snapshot: Snapshot, columns: Sequence[str]) -> str:
    """The Arrow types that a file tells its readers to use, as Parquet's metadata holds them.

    Polars would name large lists, which deltalake cannot read once their struct has gained a field.
    """
    arrow, stream = snapshot.log.schema().to_arrow(), io.BytesIO()
    schema = ArrowSchema([arrow.field(name).with_metadata({}) for name in columns])
    write_ipc_stream(ArrowTable.from_batches([], schema=schema), stream, compression=None)
    return b64encode(stream.getvalue()).decode()


def _partition(snapshot: Snapshot, file: DataFile) -> dict[str, str | None]:
    return dict.fromkeys(snapshot.log.metadata().partition_columns, file.month)


def _now() -> int:
    return time_ns() // 10**6
