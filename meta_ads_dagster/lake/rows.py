"""Reading and writing a table's data files.

deltalake's own overwrite puts all the rows that it rewrites into one file, so every refresh would
rewrite a whole month. Here Polars writes the files, and deltalake only commits them.
"""

import io
import json
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from time import time_ns
from typing import Any
from uuid import uuid4

import deltalake
import polars as pl
from arro3.core import Schema as ArrowSchema
from arro3.core import Table as ArrowTable
from arro3.io import write_ipc_stream
from deltalake.transaction import AddAction, RemoveAction
from polars.exceptions import PanicException, PolarsError
from polars.io.partition import FileProviderArgs, SinkedPath

from meta_ads_dagster.catalog.table import REPORT_MONTH, Table
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.lake.files import FILE_ROWS, DataFile, block_number
from meta_ads_dagster.lake.log import LogEntry
from meta_ads_dagster.lake.memory import is_remembering, remembered
from meta_ads_dagster.lake.schema import ACCOUNT_AS_TEXT, DAY, conform, extended, statistics_columns
from meta_ads_dagster.lake.tables import FOR_POLARS, Snapshot

_FILE, _BLOCK = "meta_ads.file", "meta_ads.block"
_FEW_ROWS = 50_000
_FEW_BYTES = 8 * 2**20
"""Rows with pictures are large, however few they are."""
_SMALLEST_ROW_BYTES = 20
_MOST_BYTES_HELD = 96 * 2**20
_MOST_LOCAL_BYTES_HELD = 16 * 2**20
"""To read a local file again costs no request."""
_ROW_GROUP_ROWS = 20_000
"""Each file that is open holds a row group in memory, and a year's load opens over a dozen."""
# Older files lack struct fields, and those that another engine has compacted may have other units.
_CASTS = pl.ScanCastOptions(
    integer_cast="upcast",
    datetime_cast=("nanosecond-downcast", "millisecond-upcast", "convert-timezone"),
    missing_struct_fields="insert",
    extra_struct_fields="ignore",
)


def stored_rows(
    snapshot: Snapshot, table: Table | None = None, days: Days = EVERY_DAY
) -> pl.LazyFrame:
    """The table's rows. If they are few, a sync fetches them only once.

    Args:
        table: A definition. The columns that it has gained are added, as nulls.
        days: In a table with months, only the rows from the first of these days to the last.
    """
    span = days.filled() if snapshot.partition_columns else EVERY_DAY
    if snapshot.identity and not snapshot.unwritable:
        rows = scan_files(snapshot, [file for file in snapshot.files if file.days & span])
    else:
        rows = snapshot.scan()
    if span != EVERY_DAY:
        rows = rows.filter(pl.col(DAY).is_between(span.first, span.last)) if span else rows.clear()
    return conform(rows, extended(snapshot.schema, table.schema)) if table else rows


def rows_before_and_after(
    snapshot: Snapshot, commits: Sequence[LogEntry]
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """The rows of the files that the newest commits took out, and of those that they put in."""
    added = {path for commit in commits for path in commit.added}
    removed = [file for commit in commits for file in commit.removed if file.path not in added]
    current = [file for file in snapshot.files if file.path in added]
    return scan_files(snapshot, removed), scan_files(snapshot, current)


def scan_files(snapshot: Snapshot, files: Sequence[DataFile]) -> pl.LazyFrame:
    """The files' rows, in the table's schema."""
    return _with_file_names(snapshot, snapshot.schema, files).drop(_FILE)


def accounts_in(
    snapshot: Snapshot, files: Sequence[DataFile], *where: pl.Expr
) -> dict[DataFile, list[str]]:
    """The accounts of each file that has such rows."""
    return by_file(
        snapshot, files, lambda rows: rows.filter(True, *where), ACCOUNT_AS_TEXT.unique()
    )


def by_file(
    snapshot: Snapshot,
    files: Sequence[DataFile],
    chosen: Callable[[pl.LazyFrame], pl.LazyFrame],
    summary: pl.Expr,
) -> dict[DataFile, Any]:
    """A summary of the chosen rows, for each file that has any."""
    found = chosen(_with_file_names(snapshot, snapshot.schema, files)).group_by(_FILE).agg(summary)
    by_name = {_file_name(file.path): file for file in files}
    return {by_name[_file_name(uri)]: each for uri, each in found.collect().iter_rows()}


def exchange_files(
    snapshot: Snapshot,
    old: Sequence[DataFile],
    rows: Sequence[pl.LazyFrame],
    metadata: dict[str, Any] | None = None,
    *,
    changes_rows: bool = True,
) -> Snapshot:
    """Commits these rows in place of the old files, unless another commit comes first."""
    new = write_files(snapshot, snapshot.log.schema(), snapshot.partition_columns, rows)
    return snapshot.commit_files(delta_actions(old, new, changes_rows=changes_rows), metadata)


def delta_actions(
    old: Sequence[DataFile],
    new: Mapping[DataFile, str],
    *,
    changes_rows: bool = True,
) -> list[Any]:
    """The Delta actions that put the new files in place of the old ones."""

    def partition(file: DataFile) -> dict[str, str | None]:
        return {REPORT_MONTH: file.month} if file.month else {}

    now = time_ns() // 10**6
    return [
        *(RemoveAction(f.path, changes_rows, now, f.size, partition(f)) for f in old),
        *(AddAction(f.path, f.size, partition(f), now, changes_rows, new[f]) for f in new),
    ]


def write_files(
    snapshot: Snapshot,
    schema: deltalake.Schema,
    partition_by: Sequence[str],
    parts: Sequence[pl.LazyFrame],
) -> dict[DataFile, str]:
    """Streams each frame into files of its own, and returns them with their statistics."""
    if snapshot.unwritable:
        raise snapshot.unwritable
    files: dict[str, DataFile] = {}
    sunk: list[SinkedPath] = []

    def new_path(partition: FileProviderArgs) -> str:
        month = partition.partition_keys.item(0, 0) if partition_by else None
        name = f"part-{uuid4()}.snappy.parquet"
        files[name] = DataFile(f"{REPORT_MONTH}={month}/{name}" if month else name, month)
        return files[name].path

    types = pl.Schema(schema)
    # Unity Catalog's primary keys make columns NOT NULL, and so may another program.
    required = [field.name for field in schema.fields if not field.nullable]
    for rows in parts:
        if required:
            for column in conform(rows, types).select(pl.col(required).has_nulls()).collect():
                if column.item():
                    raise LakeError(
                        f"Another program has made {column.name} NOT NULL in {snapshot.uri}, and "
                        f"a row has no value for it. Run ALTER COLUMN {column.name} DROP NOT NULL."
                    )
        # Without a key, Polars would write a file even if there is no row.
        block = block_number() if partition_by else pl.lit(0)
        conform(rows, types).with_columns(block.alias(_BLOCK)).sink_parquet(
            pl.PartitionBy(
                snapshot.uri,
                file_path_provider=new_path,
                key=[*partition_by, _BLOCK],
                include_key=False,
                max_rows_per_file=FILE_ROWS,
                approximate_bytes_per_file=None,
            ),
            compression="snappy",
            row_group_size=_ROW_GROUP_ROWS,
            metadata={"ARROW:schema": _arrow_schema(schema, without=partition_by)},
            mkdir=True,
            sinked_paths_callback=lambda done: sunk.extend(done.paths),
            storage_options=snapshot.lake.storage_options | FOR_POLARS,
            credential_provider=None,
        )
    written = [
        files[_file_name(each.path)]._replace(size=each.num_bytes, rows=each.num_rows)
        for each in sunk
    ]
    rows = _with_file_names(snapshot, types, written)
    stats = _statistics(rows, statistics_columns(schema)) if written else {}
    return {file: stats[_file_name(file.path)] for file in written}


def _with_file_names(
    snapshot: Snapshot, schema: pl.Schema, files: Sequence[DataFile]
) -> pl.LazyFrame:
    """The files' rows with `_FILE`. A sync remembers few rows, since a data file never changes."""
    rows = sum(f.size // _SMALLEST_ROW_BYTES if f.rows is None else f.rows for f in files)
    is_few = rows <= _FEW_ROWS and sum(file.size for file in files) <= _FEW_BYTES
    if not (files and is_few and is_remembering()):
        return _scan(snapshot, schema, files)
    frames: dict[str, pl.DataFrame] = remembered(snapshot.lake.root, "rows")
    sizes: dict[str, float] = remembered(snapshot.lake.root, "sizes of rows")
    uris = {f"{snapshot.uri}/{file.path}": file for file in files}
    named = pl.Schema({**schema, _FILE: pl.String()})
    if unread := [uri for uri in uris if uri not in frames or frames[uri].schema != named]:
        room = _MOST_BYTES_HELD if "://" in snapshot.uri else _MOST_LOCAL_BYTES_HELD
        if sum(sizes.values()) > room:
            return _scan(snapshot, schema, files)
        try:
            read = pl.collect_all(_scan(snapshot, schema, [uris[uri]]) for uri in unread)
        except (PolarsError, PanicException, OSError):
            return _scan(snapshot, schema, files)  # The caller's query meets and handles the error.
        frames.update(zip(unread, read, strict=True))
        sizes.update((uri, frames[uri].estimated_size()) for uri in unread)
    return pl.concat(frames[uri] for uri in uris).lazy()


def _scan(snapshot: Snapshot, schema: pl.Schema, files: Sequence[DataFile]) -> pl.LazyFrame:
    scans = []
    for month in dict.fromkeys(file.month for file in files):
        rows = snapshot.lake.scan_files(
            [f"{snapshot.uri}/{file.path}" for file in files if file.month == month],
            schema={n: dtype for n, dtype in schema.items() if not (month and n == REPORT_MONTH)},
            missing_columns="insert",
            extra_columns="ignore",
            cast_options=_CASTS,
            include_file_paths=_FILE,
        )
        if month:
            rows = rows.with_columns(pl.lit(month, pl.String).alias(REPORT_MONTH))
        scans.append(rows.select(*schema, _FILE))
    return pl.concat(scans or [pl.LazyFrame(schema={**schema, _FILE: pl.String})], parallel=False)


def _statistics(rows: pl.LazyFrame, names: Sequence[str]) -> dict[str, str]:
    """Each file's statistics as JSON, by its name."""
    own = pl.col(names)
    ranges = {"minValues": own.min(), "maxValues": own.max(), "nullCount": own.null_count()}
    figures = {key: pl.struct(each) for key, each in ranges.items() if names}
    found = rows.group_by(_FILE).agg(numRecords=pl.len(), **figures)
    return {
        _file_name(row.pop(_FILE)): json.dumps(row, default=date.isoformat)
        for row in found.collect(engine="streaming").iter_rows(named=True)
    }


def _arrow_schema(schema: deltalake.Schema, without: Sequence[str]) -> str:
    """The Arrow types that a file tells its readers to use, as Parquet's metadata holds them.

    Polars would name large lists, which deltalake cannot read once their struct has gained a field.
    """
    arrow, stream = schema.to_arrow(), io.BytesIO()
    fields = [arrow.field(name).with_metadata({}) for name in arrow.names if name not in without]
    empty = ArrowTable.from_batches([], schema=ArrowSchema(fields))
    write_ipc_stream(empty, stream, compression=None)
    return b64encode(stream.getvalue()).decode()


def _file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]
