"""The last stages of every step: committing each table, and recording what became of it."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import polars as pl
from msgspec.structs import replace

from meta_ads_dagster.catalog import READ_AT, Table
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.lake import (
    Commit,
    Lake,
    LakeError,
    Scope,
    TableBatch,
    changed_scope,
    delete_accounts,
    delete_old_versions,
    storage_errors,
    stored_rows,
)
from meta_ads_dagster.ledger import (
    Event,
    Ledger,
    Read,
    Rebuild,
    Restatement,
    Write,
    append,
    compact_ledger,
    load_ledger,
    write_event,
)
from meta_ads_dagster.planning import with_merged_reads
from meta_ads_dagster.sync.context import SyncContext
from meta_ads_dagster.sync.conversion import archive_notice
from meta_ads_dagster.sync.repair import repair_table

log = logging.getLogger(__name__)

Publish = Callable[[TableBatch], Commit]
"""Commits a batch, or raises `LakeError`."""


@dataclass(frozen=True)
class Load:
    """One table's rows to commit, and the events to record with them."""

    config: TableConfig[Table]
    rows: pl.LazyFrame
    scope: Scope
    events: Sequence[Event]
    """They are recorded only if the commit succeeds."""
    split_at: Sequence[str] = ()


@dataclass(frozen=True)
class StepResult:
    commits: Mapping[str, Commit]
    """By table. A table that could not be read or written has none."""
    events: Sequence[Event]
    """What the step recorded."""
    ledger: Ledger
    """The ledger after the step."""


def publish_loads(
    context: SyncContext, loads: Iterable[Load], events: Iterable[Event], publish: Publish
) -> StepResult:
    """Commits each load and records its events, or else a failure. `events` are always recorded."""
    recorded, saved = list(events), 0
    if any(isinstance(event, Restatement) for event in recorded):
        # These must be on record before the totals that showed them are replaced.
        recorded = _save(context, recorded, {})
        saved = len(recorded)
    commits: dict[str, Commit] = {}
    try:
        for load in loads:
            try:
                commit, own = _commit_changes(context, load, publish)
            except LakeError as error:
                recorded += _failures(context, load, error)
            else:
                commits[load.config.path] = commit
                context.lake.opened[load.config.path] = commit.snapshot
                recorded += own
    finally:
        recorded[saved:] = _save(context, recorded[saved:], commits)

    try:
        condense = partial(with_merged_reads, context.settings)
        compact_ledger(context.lake, condense, only_if_scattered=True)
    except LakeError as error:
        log.warning("The ledger was not compacted. %s", error)
    return StepResult(commits, recorded, context.ledger.after(recorded))


def _commit_changes(
    context: SyncContext, load: Load, publish: Publish
) -> tuple[Commit, list[Event]]:
    """Commits the part of the load that has changed, or all of it if the table has lost rows."""
    path, changed = load.config.path, _changed(context, load)
    try:
        commit = _commit(context, load, changed, publish)
    except LakeError:
        # A commit rewrites whole files, and so may meet damage that no read has met.
        if repair_table(context.state, path, context.read_at, context.run_id) is context.state:
            raise
    else:
        base = context.state.snapshots.get(path)
        if changed == load.scope or (base and base.identity == commit.snapshot.identity):
            # A run that began later may have committed an account first. Its rows are at least as
            # new as this run's reads. Its builds may rest on older sources.
            overtaken = changed.slices.keys() - commit.scope.slices.keys()
            return commit, _events(context, load, commit, overtaken if load.config.sources else ())
    commit = _commit(context, load, load.scope, publish)
    # The days that this commit has left to a later run may be among the lost ones.
    overtaken = {a for a, part in load.scope.slices.items() if commit.scope.slices.get(a) != part}
    return commit, _events(context, load, commit, overtaken)


def _changed(context: SyncContext, load: Load) -> Scope:
    """Rows that are as they were need no write. Those that were asked for again by hand do."""
    config, base = load.config, context.state.snapshots.get(load.config.path)
    if not (base and load.scope) or base.conflict(config.table) or context.request.mode.rereads:
        return load.scope
    if load.split_at:
        return load.scope  # Comparing so many rows would build them twice, and all at once.
    if _has_other_fields(context, load):
        return load.scope  # A null now means something else, so what is derived must be rebuilt.
    # A derived table's `_read_at` is its source's, which moves only when that row has changed.
    ignoring = [] if config.sources else [READ_AT]
    try:
        with storage_errors("read", context.lake.uri(config.path)):
            stored = stored_rows(base, config.table, load.scope.days)
            return changed_scope(load.rows, stored, load.scope, ignoring)
    except LakeError:
        return load.scope  # The commit repairs a damaged file, or reports the error.


def _has_other_fields(context: SyncContext, load: Load) -> bool:
    """Whether the last read of some of these days asked for other fields or windows."""
    return any(
        earlier.fields != read.fields and earlier.days & read.days
        for read in load.events
        if isinstance(read, Read)
        for earlier in context.ledger.history(read.table_path, read.account_id).reads
    )


def _commit(context: SyncContext, load: Load, scope: Scope, publish: Publish) -> Commit:
    path, table = load.config.path, load.config.table
    base = context.state.snapshots.get(path)
    if base and not scope and base.has_columns_of(table):
        return Commit(base, scope)
    batch = TableBatch(
        path,
        table,
        load.rows,
        scope,
        base_version=base.version if base else -1,
        replaces_definition=bool(base and base.conflict(table)),
        split_at=load.split_at,
    )
    return publish(batch)


def _failures(context: SyncContext, load: Load, error: LakeError) -> list[Event]:
    answers = [event for event in load.events if isinstance(event, Read)]
    days = {(read.account_id, read.days) for read in answers}
    days = days or {(account, context.days) for account in load.scope.slices or [""]}
    return [e for pair in days for e in context.failure(load.config.path, *pair, error)]


def _events(
    context: SyncContext, load: Load, commit: Commit, overtaken: Collection[str]
) -> list[Event]:
    """What to record of a commit. Nothing is recorded of the `overtaken` accounts."""
    path, written, run_id = load.config.path, commit.snapshot, context.run_id
    known, events = context.ledger.latest(Write, path), list[Event]()
    if commit.archive:
        events.append(archive_notice(path, commit.archive, run_id))
    if not known or (known.identity, known.version) != (written.identity, written.version):
        events.append(write_event(path, written, run_id))
    for event in load.events:
        if not (event.account_id in overtaken or (overtaken and isinstance(event, Rebuild))):
            is_read = isinstance(event, Read)
            events.append(replace(event, version=written.version) if is_read else event)
    return events


def _save(context: SyncContext, events: list[Event], commits: Mapping[str, Commit]) -> list[Event]:
    """Stores the events, less those of any account that was purged beside the step."""
    if events:
        ledger, since = load_ledger(context.lake), context.request.started_at
        events = [*_replaced_tables(context, ledger, commits), *events]
        accounts = {event.account_id for event in events}
        purged = undo_purged(context.lake, ledger, commits.values(), accounts, since)
        append(context.lake, events := [e for e in events if e.account_id not in purged])
    return events


def _replaced_tables(
    context: SyncContext, newest: Ledger, commits: Mapping[str, Commit]
) -> Iterator[Event]:
    """An invalidation for each commit that went to another table than the one known before."""
    for path, commit in commits.items():
        known = (context.state.snapshots.get(path), newest.latest(Write, path))
        if {each.identity for each in known if each} - {"", commit.snapshot.identity}:
            yield context.invalidation(path)


def undo_purged(
    lake: Lake, ledger: Ledger, commits: Collection[Commit], accounts: set[str], since: datetime
) -> set[str]:
    """Deletes again what these commits wrote of accounts that have been purged since that time.

    A purge is recorded before it deletes, so either it has seen the commits or this sees it.

    Args:
        ledger: Loaded after the commits.

    Returns:
        The purged ones among these accounts and those of the commits.
    """
    accounts = accounts.union(*(commit.scope.slices for commit in commits))
    purged = {account for account in accounts if ledger.purged_since(account, since)}
    for commit in commits:
        if purged & commit.scope.slices.keys() and (snapshot := lake.open(commit.snapshot.path)):
            with storage_errors("purge", snapshot.uri):
                delete_accounts(snapshot, purged)
                delete_old_versions(snapshot)
    return purged
