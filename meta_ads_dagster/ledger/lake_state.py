"""Opens the tables, and brings the ledger into line with their commits: the lake outranks it."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

import msgspec
import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable
from meta_ads_dagster.catalog.table import IMPORTED_FROM, Table
from meta_ads_dagster.config.table_config import TOTALS_TABLE, TableConfig, is_config_of
from meta_ads_dagster.lake.days import EVERY_DAY, NO_DAYS, Days
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.log import LogEntry
from meta_ads_dagster.lake.memory import remembered
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.scope import NO_SCOPE, Scope
from meta_ads_dagster.lake.tables import Lake, Snapshot
from meta_ads_dagster.ledger.events import (
    GENERATION,
    Build,
    Change,
    DamagedFile,
    Event,
    Invalidation,
    Purge,
    Read,
    Unbuilt,
    Write,
)
from meta_ads_dagster.ledger.history import Ledger, days_of_all
from meta_ads_dagster.ledger.migration import MIGRATED
from meta_ads_dagster.ledger.store import load_ledger

_TAMPERED = (
    "The table was restored, was changed by another program or has lost a commit, so its days "
    "are read again."
)


class Backlog(NamedTuple):
    """What a derived table has yet to follow."""

    commits: Mapping[str, Sequence[LogEntry]]
    """By folder, the commits to its sources and to itself since it was last built."""
    held_back: Scope
    """The days that the build was told were held back or loaded, and are not, or the reverse."""
    is_whole: bool
    """Whether any row may be stale, since the commits or the settings do not tell which."""

    def scope(self, path: str) -> Scope:
        return Scope.union(commit.scope for commit in self.commits.get(path, ()) if commit.scope)


@dataclass(frozen=True)
class LakeState:
    """Some tables, each opened once, and a ledger that claims nothing that they lack."""

    lake: Lake
    ledger: Ledger
    snapshots: Mapping[str, Snapshot]
    """By folder. A table that does not exist, or is among `errors`, has none."""
    errors: Mapping[str, LakeError]
    """Why a table could not be opened."""
    corrections: Sequence[Event] = ()
    """The events that the stored ledger lacks."""

    def error(self, config: TableConfig[Table]) -> LakeError | None:
        """Why the table cannot take rows of the settings' definition, if it cannot."""
        if snapshot := self.snapshots.get(config.path):
            return snapshot.conflict(config.table) or snapshot.unwritable
        return self.errors.get(config.path)

    def rows(self, config: TableConfig[Table], days: Days = EVERY_DAY) -> pl.LazyFrame:
        """The `stored_rows`, or none if they are not of the settings' definition."""
        snapshot = self.snapshots.get(config.path)
        if snapshot is None or snapshot.conflict(config.table):
            return pl.LazyFrame(schema=config.table.schema)
        return stored_rows(snapshot, config.table, days)

    def commits_since(self, path: str, revision: int) -> list[LogEntry]:
        """The table's commits after a revision. If it has begun anew, one without a scope."""
        now, snapshot = self.ledger.revision(path), self.snapshots.get(path)
        if revision == now:
            return []
        if snapshot is None or max(revision, 0) // GENERATION != now // GENERATION:
            return [LogEntry(now % GENERATION)]
        return snapshot.commits_since(max(revision, 0) % GENERATION)

    def held_back(self, config: TableConfig[DerivedTable]) -> Scope:
        """The days that a derived table should mark as held back."""
        paths = (config.sources[0], TOTALS_TABLE) if config.table.marks_held_back else ()
        return Scope.union(
            Scope({id_: self.ledger.history(path, id_).held_back for id_ in self.ledger.accounts})
            for path in paths
        )

    def loaded(self, config: TableConfig[DerivedTable]) -> Scope:
        """The days on which a lack of rows in a derived table's first source means no delivery."""
        found = {}
        for id_ in self.ledger.accounts if config.table.needs_loaded_days else ():
            own, totals = (self.ledger.history(p, id_) for p in (config.sources[0], TOTALS_TABLE))
            unsure = own.unconfirmed | totals.unconfirmed | days_of_all(own.mismatches)
            found[id_] = own.covered - unsure - own.held_back
        return Scope(found)

    def backlog(self, config: TableConfig[DerivedTable]) -> Backlog:
        """The one rule for stale derived rows: they follow from the commits since the build."""
        ledger, path = self.ledger, config.path
        if not (build := ledger.latest(Build, path)):
            return Backlog({}, NO_SCOPE, is_whole=True)
        built_from = json.loads(build.sources) | {path: build.revision}
        commits = {p: self.commits_since(p, built_from.get(p, -1)) for p in (*config.sources, path)}
        is_untold = any(
            each.scope is None or each.damaged or each.purged
            for own in commits.values()
            for each in own
        )
        latest = filter(None, (ledger.latest(Build, path, id_) for id_ in ledger.accounts))
        marks = [m for m in latest if (m.revision, m.sequence) > (build.revision, build.sequence)]
        held = Scope({mark.account_id: mark.days for mark in marks}) ^ self.held_back(config)
        loaded = Scope({mark.account_id: mark.loaded for mark in marks}) ^ self.loaded(config)
        is_whole = is_untold or build.options != build_options(config)
        return Backlog(commits, held | loaded, is_whole)

    def is_overtaken_by_purge(self) -> bool:
        """Whether a purge has deleted the files of a version that was opened here."""
        for path, opened in self.snapshots.items():
            with suppress(LakeError):
                newest = self.lake.open(path) or opened
                if any(commit.purged for commit in newest.commits_since(opened.version)):
                    return True
        return False

    def without(self, path: str, error: LakeError) -> "LakeState":
        """The state in which one more table has turned out to be unreadable."""
        snapshots = {other: each for other, each in self.snapshots.items() if other != path}
        return replace(self, snapshots=snapshots, errors={**self.errors, path: error})


def build_options(config: TableConfig[DerivedTable]) -> str:
    """Differs between any two settings or releases that give a derived table other rows."""
    table = config.table
    shape = (table.definition, table.options, table.schema.names(), config.sources)
    return hashlib.sha256(repr(shape).encode()).hexdigest()[:16]


def depth(config: TableConfig[Table]) -> int:
    """It is greater for a table than for any of its sources."""
    return 1 + max(map(depth, config.inputs.values()), default=0)


def open_lake(
    lake: Lake, configs: Iterable[TableConfig[Table]], ledger: Ledger | None = None
) -> LakeState:
    """Opens the tables and what they are built from. It writes nothing."""
    # The ledger comes first, so that the tables have every commit that it names.
    ledger = load_ledger(lake) if ledger is None else ledger
    tables = _with_sources(configs)
    snapshots, errors, corrections = {}, {}, list[Event]()
    # A purge takes a table after its sources, so a build that opens it first cannot undo that.
    for path in sorted(tables, key=lambda path: -depth(tables[path])):
        try:
            if snapshot := _open_unless_remembered(lake, ledger, path):
                snapshots[path] = snapshot
            with storage_errors("read", lake.uri(path)):
                news = account_for(path, last_write(ledger, path), snapshot)
            corrections += (*news, *_rebuilt_files(ledger, tables[path], news))
        except LakeError as error:
            snapshots.pop(path, None)
            errors[path] = error
    state = LakeState(lake, ledger.after(corrections), snapshots, errors, corrections)
    derived = (config for config in tables.values() if is_config_of(config, DerivedTable))
    unbuilt = [event for config in derived for event in _unbuilt(state, config)]
    return replace(state, ledger=state.ledger.after(unbuilt))


def account_for(
    path: str,
    known: Write | None,
    snapshot: Snapshot | None,
    commits: Sequence[LogEntry] | None = None,
) -> list[Event]:
    """The events that take the ledger from the version that it knows to this one.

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
        if known.run_id != MIGRATED:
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
        if events or known.run_id == MIGRATED:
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


def remember_snapshot(ledger: Ledger, snapshot: Snapshot) -> None:
    """Lets this sync use the snapshot for as long as the ledger names no other."""
    _snapshots(snapshot.lake, ledger)[snapshot.path] = snapshot


def forget_snapshots(lake: Lake, ledger: Ledger) -> None:
    """For after a commit of this sync that the ledger has not heard of."""
    _snapshots(lake, ledger).clear()


def _snapshots(lake: Lake, ledger: Ledger) -> dict[str, Snapshot]:
    """A purge deletes the files of every earlier version, so it ends all of them."""
    return remembered(lake.root, f"snapshots after {len(ledger.events(Purge))} purges")


def _open_unless_remembered(lake: Lake, ledger: Ledger, path: str) -> Snapshot | None:
    seen, known = _snapshots(lake, ledger).get(path), ledger.latest(Write, path)
    if (
        seen
        and known
        and (seen.identity, seen.version) == (known.identity, known.revision % GENERATION)
    ):
        return seen
    if snapshot := lake.open(path):
        remember_snapshot(ledger, snapshot)
    return snapshot


def _with_sources(configs: Iterable[TableConfig[Table]]) -> dict[str, TableConfig[Table]]:
    found: dict[str, TableConfig[Table]] = {}
    for config in configs:
        if config.path not in found:
            found |= {config.path: config, **_with_sources(config.inputs.values())}
    return found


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


def _rebuilt_files(
    ledger: Ledger, config: TableConfig[Table], news: Sequence[Event]
) -> Iterator[DamagedFile]:
    """A table that follows from its sources alone loses nothing with a file."""
    if isinstance(config.table, DerivedTable) and not config.table.keeps_rows:
        for file in (*ledger.damaged_files(config.path), *news):
            if isinstance(file, DamagedFile):
                yield msgspec.structs.replace(file, is_over=True)


def _unbuilt(state: LakeState, config: TableConfig[DerivedTable]) -> Iterator[Unbuilt]:
    path, backlog = config.path, state.backlog(config)
    if not (path in state.snapshots and backlog.commits):
        yield Unbuilt(table_path=path, days=EVERY_DAY)
        return
    own = (each for p in (config.sources[0], path) for each in backlog.commits[p])
    if backlog.is_whole:
        is_lost = any(each.scope is None or each.damaged for each in own)
        yield Unbuilt(table_path=path, days=EVERY_DAY if is_lost else NO_DAYS)
    changed = backlog.scope(config.sources[0]) if config.table.has_days else NO_SCOPE
    for account in Scope.union([backlog.held_back, *map(backlog.scope, backlog.commits)]):
        yield Unbuilt(table_path=path, account_id=account, days=changed.of(account))
