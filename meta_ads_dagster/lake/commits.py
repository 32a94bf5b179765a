"""Replacing a scope's rows in one commit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl

from meta_ads_dagster.catalog import REPORT_MONTH, DerivedTable, Table
from meta_ads_dagster.lake.archives import archive
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.files import DataFile, with_recent_blocks
from meta_ads_dagster.lake.reading import accounts_in, scan_files
from meta_ads_dagster.lake.schema import conform, new_schema, partition_columns
from meta_ads_dagster.lake.scope import Scope, Slice
from meta_ads_dagster.lake.snapshot import KEEP_LOGS, Snapshot
from meta_ads_dagster.lake.tables import Lake, retry_conflicts
from meta_ads_dagster.lake.writing import exchange_files

CLOCK_SKEW = timedelta(minutes=15)
"""A time that lies further ahead than this comes from a clock that was wrong."""

_SCOPE = "meta_ads.scope"


@dataclass(frozen=True)
class TableBatch:
    """Rows, and the scope in which they are all the rows that there are."""

    path: str
    table: Table
    rows: pl.LazyFrame
    """Read once for each attempt to commit. Rows outside the scope are left out."""
    scope: Scope
    base_version: int
    """The table's version before the rows were read; -1 if there was no table."""
    replaces_definition: bool = False
    """Whether the batch takes the place of a stored table that has another definition."""
    split_at: Sequence[str] = ()
    """Months, in order, at which to start a further pass over the rows, to save memory."""


@dataclass(frozen=True)
class Commit:
    """What was written."""

    snapshot: Snapshot
    scope: Scope
    """The batch's scope, less what other runs had read later and committed already."""
    archive: str | None = None
    """The folder that holds the table as it was, if the batch replaced its definition."""


def commit(lake: Lake, batch: TableBatch) -> Commit:
    """Upserts the rows by key and drops the scope's other rows, so that readers see all or none."""
    with storage_errors("write", lake.uri(batch.path)):
        _require_unique_keys(batch)
        return retry_conflicts(lambda: _attempt(lake, batch))


def rewrite(
    snapshot: Snapshot, table: Table, *parts: pl.LazyFrame, identity: str | None
) -> Snapshot:
    """Replaces all rows, the schema and the definition in one commit."""
    written = snapshot.write(
        *parts,
        schema=new_schema(table, identity),
        mode="overwrite",
        schema_mode="overwrite",
        partition_by=partition_columns(table),
        commit_properties=snapshot.next_commit(),
    )
    written.delta.alter.set_table_description(
        table.description, post_commithook_properties=KEEP_LOGS
    )
    return written.after_write()


def repeated_key(rows: pl.LazyFrame, key: list[str]) -> tuple[object, ...] | None:
    """A key that stands in more than one row, if there is any."""
    # Hashes prove the usual case in a fraction of the memory that the keys would take.
    digest = pl.struct(key).hash() if len(key) > 1 else pl.col(key[0]).hash()
    hashes = rows.select(digest).collect(engine="streaming").to_series()
    if hashes.n_unique() == hashes.len():
        return None
    repeated = rows.group_by(key).len().filter(pl.col("len") > 1).select(key).head(1).collect()
    return repeated.row(0) if repeated.height else None


def _require_unique_keys(batch: TableBatch) -> None:
    key = list(batch.table.key)
    if values := repeated_key(batch.rows.filter(batch.scope.contains()), key):
        raise LakeError(
            f"Two rows for {batch.path} have the key {dict(zip(key, values, strict=True))}, so "
            "none was written. The table's key does not tell its rows apart; please report this."
        )


def _attempt(lake: Lake, batch: TableBatch) -> Commit:
    snapshot = lake.open_or_create(batch.path, batch.table)
    if batch.replaces_definition and snapshot.conflict(batch.table):
        # A derived table can be built again from the lake, so it needs no copy.
        kept_as = None if isinstance(batch.table, DerivedTable) else archive(snapshot)
        parts = _split(batch.rows.filter(batch.scope.contains()), batch.split_at)
        return Commit(rewrite(snapshot, batch.table, *parts, identity=None), batch.scope, kept_as)

    if not snapshot.conflict(batch.table) and snapshot.was_tampered_with(batch.base_version):
        raise LakeError(
            f"Another program changed {lake.uri(batch.path)} during this sync, so nothing was "
            "written to it. Sync again."
        )
    snapshot = snapshot.with_columns_of(batch.table)
    scope = _not_read_later(snapshot, batch)
    if not scope:
        return Commit(snapshot, scope)
    rows = conform(batch.rows.filter(scope.contains()), snapshot.schema)
    old = _files_to_replace(snapshot, scope)
    kept = conform(scan_files(snapshot, old).filter(~scope.contains()), snapshot.schema)
    rows = pl.concat([kept, rows], parallel=False)
    parts = _split(rows, batch.split_at)
    return Commit(exchange_files(snapshot, old, parts, {_SCOPE: scope.to_json()}), scope)


def _split(rows: pl.LazyFrame, months: Sequence[str]) -> list[pl.LazyFrame]:
    parts = []
    for month in months:
        parts.append(rows.filter(pl.col(REPORT_MONTH) < month))
        rows = rows.filter(pl.col(REPORT_MONTH) >= month)
    return [*parts, rows]


def _files_to_replace(snapshot: Snapshot, scope: Scope) -> list[DataFile]:
    """Those with rows in the scope, and those that its new days join instead of making a file."""
    wider = Scope(
        {
            account: Slice(read_at, days and with_recent_blocks(days))
            for account, (read_at, days) in scope.slices.items()
        }
    )
    days, certain, possible = wider.days, [], []
    for file in snapshot.files:
        ends = (wider.slices.get(id_ or "") for id_ in (file.first_account, file.last_account))
        spared = (part.days and file.days - part.days for part in ends if part)
        # The statistics name two accounts that the file is sure to have.
        if not all(spared):
            certain.append(file)
        elif not days or file.days & days:
            possible.append(file)
    return [*certain, *accounts_in(snapshot, possible, wider.contains())]


def _not_read_later(snapshot: Snapshot, batch: TableBatch) -> Scope:
    """The scope, less what other runs have read later and committed already.

    The commits say what they covered. The rows could not: a read that found nothing leaves none.
    """
    scope, latest = batch.scope, datetime.now(UTC) + CLOCK_SKEW
    for other in _newest_commits(snapshot):
        # A run opens its tables after it has begun, so a later read may precede its base version.
        committed_at = datetime.fromtimestamp(other.get("timestamp", 0) / 1000, UTC)
        too_old = all(committed_at < part.read_at for part in scope.slices.values())
        if too_old and other["version"] <= batch.base_version:
            break
        rival = Scope.from_json(other.get(_SCOPE, {}))
        if all(part.read_at <= latest for part in rival.slices.values()):
            scope = scope.without_newer(rival)
    return scope


def _newest_commits(snapshot: Snapshot) -> Iterator[dict[str, Any]]:
    """Without a limit deltalake fetches the whole log, where one commit often suffices."""
    limit = 1
    while True:
        commits = snapshot.history(limit)
        yield from commits
        if len(commits) < limit:
            return
        limit *= 8
