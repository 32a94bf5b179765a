"""Reading a table's rows, or those of some of its files."""

from collections.abc import Sequence

import polars as pl
from polars.exceptions import PanicException, PolarsError

from meta_ads_dagster.catalog import REPORT_MONTH, Table
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.files import DataFile
from meta_ads_dagster.lake.memory import current_memory, remembered
from meta_ads_dagster.lake.schema import ACCOUNT_AS_TEXT, DAY, conform, extended
from meta_ads_dagster.lake.snapshot import Snapshot

FILE = "_file"
_FEW_ROWS = 50_000
_FEW_BYTES = 8 * 2**20
"""Rows with pictures are large, however few they are."""
_MOST_BYTES_HELD = 96 * 2**20
# Older files lack struct fields, and those that another engine has compacted may have other units.
_CASTS = pl.ScanCastOptions(
    integer_cast="upcast",
    datetime_cast=("nanosecond-downcast", "millisecond-upcast", "convert-timezone"),
    missing_struct_fields="insert",
    extra_struct_fields="ignore",
)


def stored_rows(
    snapshot: Snapshot, table: Table | None = None, days: Days = NO_DAYS
) -> pl.LazyFrame:
    """The table's rows. If they are few, a sync fetches them only once.

    Args:
        table: A definition. The columns that it has gained are added, as nulls.
        days: In a table with months, only the rows from the first of these days to the last.
    """
    is_cut = bool(days and snapshot.log.metadata().partition_columns)
    files = [file for file in snapshot.files if not is_cut or file.days & days.filled()]
    is_plain = snapshot.identity and snapshot.log.protocol().min_reader_version == 1
    held = _held(snapshot, files) if is_plain else None
    rows = snapshot.scan() if held is None else held.drop(FILE)
    if is_cut:
        rows = rows.filter(pl.col(DAY).is_between(days.first, days.last))
    return conform(rows, extended(snapshot.schema, table.schema)) if table else rows


def scan_files(snapshot: Snapshot, files: Sequence[DataFile]) -> pl.LazyFrame:
    """The files' rows in the table's schema, with a further column that names each row's file."""
    held = _held(snapshot, files)
    return _scan(snapshot, files) if held is None else held


def _held(snapshot: Snapshot, files: Sequence[DataFile]) -> pl.LazyFrame | None:
    """The files' rows from the sync's memory, if they are few. A data file never changes."""
    is_few = sum(_FEW_ROWS + 1 if f.rows is None else f.rows for f in files) <= _FEW_ROWS
    if not (is_few and sum(file.size for file in files) <= _FEW_BYTES and current_memory()):
        return None
    schema = pl.Schema({**snapshot.schema, FILE: pl.String()})
    frames: dict[str, pl.DataFrame] = remembered(snapshot.lake.root, "rows")
    sizes: dict[str, float] = remembered(snapshot.lake.root, "sizes of rows")
    uris = {_uri(snapshot, file.path): file for file in files}
    if unread := [uri for uri in uris if uri not in frames or frames[uri].schema != schema]:
        if sum(sizes.values()) > _MOST_BYTES_HELD:
            return None
        try:
            read = pl.collect_all(_scan(snapshot, [uris[uri]]) for uri in unread)
        except (PolarsError, PanicException, OSError):
            return None  # The caller's query meets the same error, where it is handled.
        frames.update(zip(unread, read, strict=True))
        sizes.update((uri, frames[uri].estimated_size()) for uri in unread)
    return pl.concat([frames[uri] for uri in uris] or [schema.to_frame()]).lazy()


def _scan(snapshot: Snapshot, files: Sequence[DataFile]) -> pl.LazyFrame:
    schema = {name: dtype for name, dtype in snapshot.schema.items() if name != REPORT_MONTH}
    scans = []
    for month in dict.fromkeys(file.month for file in files):
        uris = [_uri(snapshot, file.path) for file in files if file.month == month]
        rows = snapshot.lake.scan_files(
            uris,
            schema=schema,
            missing_columns="insert",
            extra_columns="ignore",
            cast_options=_CASTS,
            include_file_paths=FILE,
        )
        rows = rows.with_columns(pl.lit(month, pl.String).alias(REPORT_MONTH))
        scans.append(rows.select(*snapshot.schema, FILE))
    empty = pl.LazyFrame(schema={**snapshot.schema, FILE: pl.String})
    return pl.concat(scans or [empty], parallel=False)


def accounts_in(
    snapshot: Snapshot, files: Sequence[DataFile], *where: pl.Expr
) -> dict[DataFile, list[str]]:
    """The accounts of each file that has such rows."""
    rows = scan_files(snapshot, files).filter(pl.lit(True), *where)
    found = rows.group_by(FILE).agg(ACCOUNT_AS_TEXT.unique())
    by_name = {file_name(file.path): file for file in files}
    return {by_name[file_name(uri)]: accounts for uri, accounts in found.collect().iter_rows()}


def _uri(snapshot: Snapshot, path: str) -> str:
    return f"{snapshot.uri}/{path}"


def file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]
