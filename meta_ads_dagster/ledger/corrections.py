"""Brings the ledger into line with a table's commits, since the lake outranks it."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

import msgspec
import polars as pl

from meta_ads_dagster.catalog.table import IMPORTED_FROM
from meta_ads_dagster.lake.days import EVERY_DAY
from meta_ads_dagster.lake.log import LogEntry
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.scope import NO_SCOPE, Scope
from meta_ads_dagster.lake.tables import Snapshot
from meta_ads_dagster.ledger.events import (
    GENERATION,
    Change,
    DamagedFile,
    Event,
    Invalidation,
    Purge,
    Read,
    Write,
)
from meta_ads_dagster.ledger.history import Ledger

_TAMPERED = (
    "The table was restored, was changed by another program or has lost a commit, so its days "
    "are read again."
)


def account_for(
    path: str,
    known: Write | None,
    snapshot: Snapshot | None,
    commits: Sequence[LogEntry] | None = None,
) -> list[Event]:
    """The events that take the ledger from the version that it knows to the snapshot's.

    Args:
        commits: Those to account for, if not all that came since.
    """
    known = known or Write(revision=0)
    version = known.revision % GENERATION
    start, events = known.revision - version, list[Event]()
    if snapshot and not snapshot.identity:
        snapshot = None  # It is another program's.
    if not known.identity:
        if snapshot is None:
            return []
    elif snapshot is None or snapshot.identity != known.identity:
        start, commits = start + GENERATION, []
        events.append(Invalidation(days=EVERY_DAY, revision=start))
    elif (snapshot.version, snapshot.files_digest) == (version, known.files_digest):
        if not known.is_migrated:
            return []
    elif snapshot.version <= version:
        start, commits = start + GENERATION, []
        events.append(Invalidation(days=EVERY_DAY, revision=start, message=_TAMPERED))

    if snapshot is None:
        events.append(Write(revision=start))
    else:
        for commit in snapshot.commits_since(version) if commits is None else commits:
            events += _events_of(commit, start + commit.version)
        revision = start + snapshot.version
        if events or known.is_migrated:
            events += _imported_reads(snapshot, revision)
        events.append(
            Write(revision=revision, identity=snapshot.identity, files_digest=snapshot.files_digest)
        )
    return [msgspec.structs.replace(event, table_path=path) for event in events]


def last_write(ledger: Ledger, path: str) -> Write | None:
    """The version of the table that the ledger accounts for.

    If the table was deleted between two first loads, the ledger has versions of both under the
    same revisions, and accounts for neither.
    """
    if not (writes := ledger.events(Write, path)):
        return None
    start = writes[0].revision // GENERATION * GENERATION
    identities = {write.identity for write in writes if write.revision >= start} - {""}
    return msgspec.structs.replace(writes[0], identity=" ".join(identities))


def _events_of(commit: LogEntry, revision: int) -> Iterator[Event]:
    if commit.scope is None:
        yield Invalidation(days=EVERY_DAY, revision=revision, message=_TAMPERED)
    for account, days in (commit.scope or NO_SCOPE).items():
        yield Change(account_id=account, days=days, revision=revision)
    for file, days in commit.damaged.items():
        message = (
            f"The data file {file} was damaged or missing, and was taken out of the table. Its "
            "days are read again, as far as Meta still has them. If the file comes back, a sync "
            "puts its other rows back. If it is gone for good, run `meta-ads accept`."
        )
        yield DamagedFile(days=days, revision=revision, file=file, message=message)
    for digest in commit.purged:
        # A damaged file that comes back must not bring the account back.
        yield Purge(revision=revision, account_digest=digest)


def _imported_reads(snapshot: Snapshot, revision: int) -> Iterator[Read]:
    """A read for each account's imported days, as the table's own rows show them."""
    if IMPORTED_FROM in snapshot.schema and snapshot.partition_columns:
        rows = stored_rows(snapshot).filter(pl.col(IMPORTED_FROM).is_not_null())
        for account, days in Scope.of_rows(rows).items():
            after = days.last + timedelta(days=1)
            yield Read(
                account_id=account, days=days, revision=revision, today=after, is_imported=True
            )
