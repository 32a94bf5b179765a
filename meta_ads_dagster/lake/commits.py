"""Replacing a scope's rows in one commit. Of two runs that judged the same rows, the first wins."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Literal

import polars as pl

from meta_ads_dagster.catalog.table import REPORT_MONTH, Grain, Table
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.files import (
    SMALL_FILE_ROWS,
    DataFile,
    shares_by_account,
    with_recent_blocks,
)
from meta_ads_dagster.lake.log import LogEntry, commit_metadata
from meta_ads_dagster.lake.rows import (
    accounts_in,
    delta_actions,
    exchange_files,
    scan_files,
    stored_rows,
    write_files,
)
from meta_ads_dagster.lake.schema import (
    DAY,
    conform,
    new_schema,
    partition_columns,
)
from meta_ads_dagster.lake.scope import NO_SCOPE, SCOPE_ACCOUNT, Scope
from meta_ads_dagster.lake.tables import Lake, Snapshot, retry_conflicts

REPLACED = "_replaced"
"""The folder with a table of replaced rows for each table that has had any."""
_ROWS_REWRITTEN_AT_ONCE = 250_000


@dataclass(frozen=True)
class Passes:
    """Rows that are too many to hold in memory, and too costly to work out twice.

    A commit collects each part once, and writes only its days that differ from the stored ones.
    """

    parts: Sequence[Scope]
    rows_of: Callable[[Scope], pl.LazyFrame]
    unchanged_columns: Callable[[Scope], Collection[str]] = lambda part: ()
    """Those that a part has copied from the stored rows, and that need no comparing."""


@dataclass(frozen=True)
class TableBatch:
    """Rows, and the scope in which they are all the rows that there are."""

    path: str
    table: Table
    rows: pl.LazyFrame | Passes
    """Read once for each attempt to commit. Rows outside the scope are left out."""
    scope: Scope
    base: Snapshot | None
    """The version that the rows were judged against, or None if there was no table."""
    mode: Literal["replace", "append", "redefine", "convert"] = "replace"
    """The last two put the rows in place of the whole table. A conversion keeps its identity."""


@dataclass(frozen=True)
class Commit:
    """The table after a batch. Nothing was written for the days that `others` have touched."""

    snapshot: Snapshot
    others: Sequence[LogEntry] = ()
    """The commits that came between the batch's base and its own."""
    is_void: bool = False
    """Whether the batch lost whole, as when it or another commit replaced the table."""

    def won(self, scope: Scope) -> Scope:
        """The part of the scope that no other commit has touched."""
        if self.is_void:
            return NO_SCOPE
        return scope - Scope.union(other.touched(scope) for other in self.others)


def commit(lake: Lake, batch: TableBatch) -> Commit:
    """Upserts the rows by key and drops the scope's other rows, so that readers see all or none."""
    with storage_errors("write", lake.uri(batch.path)):
        return retry_conflicts(lambda: _attempt(lake, batch))


def _attempt(lake: Lake, batch: TableBatch) -> Commit:
    snapshot, base = lake.open_or_create(batch.path, batch.table), batch.base
    if base and base.identity != snapshot.identity:
        return Commit(snapshot, is_void=True)
    unwritten = Commit(snapshot, snapshot.commits_since(base.version if base else 0))
    scope = unwritten.won(batch.scope)
    replaces_table = batch.mode in ("redefine", "convert")
    # Scopes keep two commits apart only if no row can move from one scope to the other.
    is_all_or_nothing = replaces_table or not batch.table.has_fixed_accounts
    if is_all_or_nothing and any(other.changes_rows for other in unwritten.others):
        return Commit(snapshot, unwritten.others, is_void=True)
    if replaces_table:
        identity = snapshot.identity if batch.mode == "convert" else None
        parts = _parts(batch, scope)
        return Commit(rewrite(snapshot, batch.table, parts, identity=identity, scope=scope))
    if batch.scope and not scope:
        return unwritten
    snapshot = snapshot.with_columns_of(batch.table)
    return Commit(_replace(snapshot, batch, scope) if scope else snapshot, unwritten.others)


def _checked(batch: TableBatch, rows: pl.LazyFrame) -> pl.LazyFrame:
    """The rows. Raises `LakeError` if two have the same key."""
    if (key := list(batch.table.key)) and (values := repeated_key(rows, key)):
        raise LakeError(
            f"Two rows for {batch.path} have the key {dict(zip(key, values, strict=True))}, so "
            "none was written. The key does not tell the rows apart; please report this."
        )
    return rows


def _parts(batch: TableBatch, scope: Scope) -> Iterator[pl.LazyFrame]:
    """All of the scope's rows, in parts that get files of their own."""
    if isinstance(batch.rows, pl.LazyFrame):
        yield _checked(batch, batch.rows.filter(scope.contains()))
    else:
        for _, rows in _collected(batch, batch.rows, scope):
            yield from shares_by_account(rows)


def _collected(
    batch: TableBatch, passes: Passes, scope: Scope
) -> Iterator[tuple[Scope, pl.LazyFrame]]:
    for part in passes.parts:
        if own := part & scope:
            rows = passes.rows_of(own).filter(own.contains()).collect(engine="streaming")
            yield own, _checked(batch, rows.lazy())


def _replace(snapshot: Snapshot, batch: TableBatch, scope: Scope) -> Snapshot:
    write = partial(write_files, snapshot, snapshot.log.schema(), snapshot.partition_columns)

    def kept(files: Sequence[DataFile]) -> pl.LazyFrame:
        return scan_files(snapshot, files).filter(~scope.contains())

    if isinstance(batch.rows, pl.LazyFrame):
        rows = conform(_checked(batch, batch.rows.filter(scope.contains())), snapshot.schema)
        old = [] if batch.mode == "append" else files_with(snapshot, scope)
        new = write([pl.concat([kept(old), rows], parallel=False)])
    else:
        new, changes = {}, []
        for own, rows in _collected(batch, batch.rows, scope):
            stored = stored_rows(snapshot, None, own.days)
            changes.append(changed_scope(rows, stored, own, batch.rows.unchanged_columns(own)))
            new |= write(shares_by_account(rows.filter(changes[-1].contains())))
        scope = Scope.union(changes)
        old = files_with(snapshot, scope)
        new |= write([kept(files) for files in _groups(old)])
    if not (old or new):
        return snapshot
    # Only days that had or get rows are named, so that an empty answer makes no other run lose.
    both = scan_files(snapshot, [*old, *new])
    scope &= Scope.of_rows(both, by_day=batch.table.grain is Grain.DAY)
    return snapshot.commit_files(delta_actions(old, new), commit_metadata(scope))


def rewrite(
    snapshot: Snapshot,
    table: Table,
    parts: Iterable[pl.LazyFrame],
    *,
    identity: str | None,
    scope: Scope = NO_SCOPE,
) -> Snapshot:
    """Replaces all rows, the schema and the definition in one commit, which names `scope`."""
    schema, by_month = new_schema(table, identity), partition_columns(table)
    files: dict[DataFile, str] = {}
    for rows in parts:
        files |= write_files(snapshot, schema, by_month, [rows])
    written = snapshot.replace(schema, by_month, delta_actions([], files), commit_metadata(scope))
    return written.described(table.description)


def next_archive_path(lake: Lake, path: str) -> str:
    """The folder in which `archive` would keep the table."""
    folders = (f"{path}__archive_{number}" for number in count(1))
    # A crash between creating an archive and filling it leaves version 0, which is used again.
    return next(each for each in folders if not (found := lake.open(each)) or not found.version)


def archive(snapshot: Snapshot) -> str:
    """Copies the table's rows to a new folder beside it, and returns that folder."""
    lake, path = snapshot.lake, next_archive_path(snapshot.lake, snapshot.path)
    text = f"{snapshot.path} as it was before its definition changed."
    with storage_errors("write", lake.uri(path)):
        copy = lake.create(
            path, snapshot.log.schema(), snapshot.partition_columns, description=text
        )
        if copy.schema != snapshot.schema:
            raise LakeError(
                f"{lake.uri(path)} is in the way of an archive, and has no rows. Delete it."
            )
        exchange_files(copy, copy.files, [stored_rows(snapshot)])
    return path


def changed_scope(
    rows: pl.LazyFrame, stored: pl.LazyFrame, scope: Scope, ignoring: Collection[str] = ()
) -> Scope:
    """The scope, less the days and accounts whose rows are the same but for these columns."""
    schema = stored.collect_schema()
    by_day = REPORT_MONTH in schema
    groups = [SCOPE_ACCOUNT, *([pl.col(DAY)] if by_day else [])]
    # A sum of hashes does not depend on the order of the rows.
    compared = pl.struct(name for name in schema if name not in ignoring)
    digest = compared.map_batches(_row_hashes, pl.UInt64, is_elementwise=True).alias("_digest")

    def digests(frame: pl.LazyFrame) -> set[tuple[object, ...]]:
        hashed = frame.filter(scope.contains()).select(*groups, digest)
        sums = hashed.group_by(pl.exclude("_digest")).agg(pl.len(), pl.col("_digest").sum())
        return set(sums.collect(engine="streaming").iter_rows())

    if not (before := digests(stored)):
        return scope
    changed: dict[str, list[date]] = defaultdict(list)
    for account, day, *_ in before ^ digests(conform(rows, schema)):
        changed[str(account)] += [day] if isinstance(day, date) else []
    return Scope({id_: Days.of(days) if by_day else scope[id_] for id_, days in changed.items()})


def _row_hashes(rows: pl.Series) -> pl.Series:
    """Five times as quick as a struct's hash. Hashing again lets a sum tell swapped cells apart."""
    return rows.struct.unnest().hash_rows().hash()


def repeated_key(rows: pl.LazyFrame, key: list[str]) -> tuple[object, ...] | None:
    """A key that stands in more than one row, if there is any."""
    # Hashes prove the usual case in a fraction of the memory that the keys would take.
    digest = pl.struct(key).hash() if len(key) > 1 else pl.col(key[0]).hash()
    hashes = rows.select(digest).collect(engine="streaming").to_series()
    if hashes.n_unique() == hashes.len():
        return None
    repeated = rows.group_by(key).len().filter(pl.col("len") > 1).select(key).head(1).collect()
    return repeated.row(0) if repeated.height else None


def files_with(snapshot: Snapshot, scope: Scope) -> list[DataFile]:
    """The files with rows in the scope, and those that its new days join to save a file."""
    wider = Scope({account: with_recent_blocks(days) for account, days in scope.items()})
    days, certain, possible = wider.days, [], []
    for file in snapshot.files:
        # The statistics name two accounts that the file is sure to have.
        ends = (wider.of(str(id_)) for id_ in (file.first_account, file.last_account))
        if not all(file.days - own for own in ends):
            certain.append(file)
        elif file.days & days:
            possible.append(file)
    return [*certain, *accounts_in(snapshot, possible, wider.contains())]


def _groups(files: Sequence[DataFile]) -> Iterator[list[DataFile]]:
    """The files to rewrite together. A large one stays apart, and so keeps its own accounts."""
    group, rows = list[DataFile](), 0
    for file in sorted(files, key=attrgetter("month")):
        if (file.rows or 0) >= SMALL_FILE_ROWS:
            yield [file]
            continue
        # Each month that is being written takes memory, so a group ends after some months.
        if rows >= _ROWS_REWRITTEN_AT_ONCE and file.month != group[-1].month:
            yield group
            group, rows = [], 0
        group.append(file)
        rows += file.rows or 0
    if group:
        yield group
