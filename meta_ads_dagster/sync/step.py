"""What every step does first and last: open its tables, load its rows, and record its events."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TypeVar

import msgspec
import polars as pl

from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.config.values import ZONE_EXTREMES
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.graph.errors import (
    AccessDenied,
    AccountTokenRejected,
    MetaError,
    OutOfTime,
    Throttled,
    TokenRejected,
    TooMuchData,
    Unavailable,
)
from meta_ads_dagster.lake.commits import REPLACED, Commit, TableBatch, archive
from meta_ads_dagster.lake.damage import remove_damaged_files
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.errors import DefinitionChanged, LakeError, storage_errors
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.lake.tables import Lake, Snapshot
from meta_ads_dagster.ledger.corrections import account_for
from meta_ads_dagster.ledger.events import NEVER, Cause, Event, Failure, Notice, Start, Write
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.store import append, compact_ledger, load_ledger
from meta_ads_dagster.planning.due import Due, default_start
from meta_ads_dagster.planning.request import Mode, SyncRequest
from meta_ads_dagster.sync.conversion import (
    as_stored,
    converted_rows,
    is_change_of_form,
    needs_archive,
)
from meta_ads_dagster.sync.lake_state import remember_snapshot
from meta_ads_dagster.sync.load import Load, as_replaced
from meta_ads_dagster.sync.published_rates import RatesError
from meta_ads_dagster.sync.repair import Writer, open_for_writing

log = logging.getLogger(__name__)

C = TypeVar("C", bound=TableConfig[Table])
T = TypeVar("T")

_CAUSES: dict[type[Exception], Cause] = {
    TokenRejected: Cause.TOKEN,
    AccountTokenRejected: Cause.TOKEN,
    AccessDenied: Cause.ACCESS,
    Throttled: Cause.THROTTLED,
    OutOfTime: Cause.OUT_OF_TIME,
    Unavailable: Cause.UNAVAILABLE,
    TooMuchData: Cause.TOO_MUCH_DATA,
    DefinitionChanged: Cause.DEFINITION,
    LakeError: Cause.LAKE,
    RatesError: Cause.RATES,
}


@dataclass(frozen=True)
class Run:
    """What one run was asked to load, and its ways to Meta and to the lake."""

    settings: Settings
    lake: Lake
    write: Writer
    request: SyncRequest
    days: Days = EVERY_DAY
    accounts: Sequence[str] | None = None
    """None stands for those of the settings."""
    run_id: str = ""
    on_events: Callable[[Sequence[Event]], object] = lambda events: None
    """Is told what each step has found out."""


Connect = Callable[[], GraphClient]


def failure(path: str, account: str, days: Days, error: Exception, hint: str = "") -> Failure:
    """The event for days that could not be loaded."""
    of_meta = error if isinstance(error, MetaError) else MetaError("")
    return Failure(
        table_path=path,
        account_id=account,
        days=days,
        cause=next((c for kind, c in _CAUSES.items() if isinstance(error, kind)), Cause.REFUSED),
        message=f"{error} {hint}".strip(),
        code=of_meta.code,
        subcode=of_meta.subcode,
        variables=frozenset(of_meta.variables),
    )


@contextmanager
def open_step(run: Run, configs: Iterable[TableConfig[Table]]) -> Iterator["Step"]:
    """A step that records what it has committed and found out, however the block ends."""
    step = Step(run, configs)
    try:
        yield step
    except LakeError:
        # A purge deletes the files that the step has opened. The step has lost, not failed.
        if not step.state.is_overtaken_by_purge():
            raise
    finally:
        step.record()
    try:
        lookbacks = {config.path: config.lookback_days for config in run.settings.tables}
        compact_ledger(run.lake, lookbacks, only_if_scattered=True)
    except LakeError as error:
        log.warning("The ledger was not compacted. %s", error)


class Step:
    """Some tables as one step found them, and what it has yet to record of them."""

    def __init__(self, run: Run, configs: Iterable[TableConfig[Table]]) -> None:
        self.run, self.configs = run, list(configs)
        self.read_at = datetime.now(UTC)
        self.state = open_for_writing(run.lake, run.settings, self.configs, run.write)
        self.began = self.ledger.version
        self._events: list[Event] = []
        self._ledger_before_commits: Ledger | None = None
        if self.ledger.pinned_start is None:
            # The default first day would otherwise move with the calendar. Being the first write,
            # this also finds an unwritable lake before any call is spent.
            pin = Start(days=Days.of([default_start(self.ledger, run.request.now)]))
            self.state = replace(self.state, ledger=self.ledger.after(append(run.lake, [pin])))

    @property
    def ledger(self) -> Ledger:
        return self.state.ledger

    def due(self, account: str) -> Due:
        request = replace(self.run.request, now=self.read_at)
        return Due(self.run.settings, self.ledger, request, account)

    def error(self, config: TableConfig[Table]) -> LakeError | None:
        """Why this step cannot write to the table, if it cannot."""
        snapshot, error = self.state.snapshots.get(config.path), self.state.error(config)
        if snapshot and not snapshot.identity:
            return LakeError(
                f"{snapshot.uri} is another program's table. Move it, or give this one "
                "another name."
            )
        if config.sources:
            can_redefine = config.table.can_be_rebuilt
        else:
            can_redefine = self.run.request.mode is Mode.FULL_REFRESH
        return None if can_redefine and isinstance(error, DefinitionChanged) else error

    def is_idle(self, config: TableConfig[Table]) -> bool:
        """Whether nothing has failed for the table, so that it may be created without rows."""
        failed = (event.table_path for event in self._events if isinstance(event, Failure))
        return config.path not in failed and not self.state.error(config)

    def read(self, config: C, read: Callable[[C], T]) -> T:
        """Reads from a table. If that fails, its damaged files are taken out, and its sources'.

        A table that stays unreadable is read as an empty one, and then has an `error`.
        """
        lake = self.run.lake
        try:
            try:
                with storage_errors("read", lake.uri(config.path)):
                    return read(config)
            except LakeError:
                for path in (config.path, *config.sources):
                    remove_damaged_files(lake, path)
                self.reopen(config)
                with storage_errors("read", lake.uri(config.path)):
                    return read(config)
        except LakeError as error:
            self.state = self.state.without(config.path, error)
            return read(config)

    def convert(self, config: TableConfig[Table]) -> None:
        """At a full refresh, rewrites every stored row if only its form has changed."""
        base, table = self.state.snapshots.get(config.path), config.table
        if not (self.run.request.mode is Mode.FULL_REFRESH and base):
            return
        if is_change_of_form(base, table):
            try:
                with storage_errors("convert", base.uri):
                    if needs_archive(base, table):
                        self._archive(base)
                    rows = converted_rows(stored_rows(base), table)
                    accounts = rows.select(pl.col("account_id").unique()).collect().to_series()
                    table, scope = as_stored(table, rows.collect_schema()), Scope.whole(accounts)
                    batch = TableBatch(config.path, table, rows, scope, base, "convert")
                    self._account_for(self.run.write(batch))
            except LakeError as error:
                self.state = self.state.without(config.path, error)

    def load(self, load: Load) -> Commit | None:
        """Commits the days whose rows have changed. None if that failed, which is then noted."""
        path, scope = load.config.path, load.scope
        try:
            try:
                scope = self._changed(load)
                commit = self._commit(load, scope)
            except LakeError:
                # A commit rewrites whole files, and so may meet damage that no read has met.
                if not remove_damaged_files(self.run.lake, path):
                    raise
                commit = self._commit(load, scope)
        except LakeError as error:
            failed = Scope.union(Scope({read.account_id: read.days}) for read in load.reads)
            has_lost = not self.fail(path, failed or {"": EVERY_DAY}, error)
            base = self.state.snapshots.get(path)
            return Commit(base, is_void=True) if base and has_lost else None
        revision = self._account_for(commit)
        for event in load.events:
            days = event.days
            if commit.others or commit.is_void:
                days = commit.won(Scope({event.account_id: days})).days
            if days:
                self.note(
                    [msgspec.structs.replace(event, table_path=path, revision=revision, days=days)]
                )
        return commit

    def fail(self, path: str, days: Mapping[str, Days], error: LakeError) -> bool:
        """Notes that these accounts' days have failed, and returns True.

        If a purge has deleted the step's files, the step has only lost, and the days stay due.
        """
        if has_failed := not self.state.is_overtaken_by_purge():
            self.note(failure(path, account, own, error) for account, own in days.items())
        return has_failed

    def note(self, events: Iterable[Event]) -> None:
        """Adds events to those that the step will record."""
        self._events += map(self.stamped, events)

    def stamped(self, event: Event) -> Event:
        """The event with this step's marks, and by default with its table's present revision."""
        revision = event.revision
        if revision < 0 and event.table_path:
            revision = self.ledger.revision(event.table_path)
        marks = {"at": self.read_at, "began": self.began, "run_id": self.run.run_id}
        return msgspec.structs.replace(event, revision=revision, **marks)

    def record(self) -> None:
        """Stores the events, but none of an account that was purged or is unknown to Meta."""
        ledger = self.ledger.after(self._events)
        events = [each for event in self._events if (each := self._to_record(event, ledger))]
        self._events = []
        known = {"", *self.run.settings.accounts, *ledger.accounts}
        for account in {event.account_id for event in events} - known:
            if ledger.account_state(account).described_at != NEVER or ledger.has_imported(account):
                known.add(account)
        stored = [event for event in events if event.account_id in known]
        if stored:
            stored = append(self.run.lake, stored, since=self.run.request.began)
        self.run.on_events([*stored, *(e for e in events if e.account_id not in known)])

    def _to_record(self, event: Event, ledger: Ledger) -> Event | None:
        if not isinstance(event, Failure):
            return event
        if event.cause is Cause.OUT_OF_TIME and not self.run.request.mode.rereads:
            return None  # The days only wait for the next run.
        if event.account_id and ledger.account_state(event.account_id).described_at == NEVER:
            # Its time zone is unknown, so a day that may not have begun there has not failed.
            days = event.days.until((self.read_at + ZONE_EXTREMES[0]).date())
            return msgspec.structs.replace(event, days=days or Days.of([event.days.first]))
        return event

    def _commit(self, load: Load, scope: Scope) -> Commit:
        path, table, lake = load.config.path, load.config.table, self.run.lake
        base = self.state.snapshots.get(path)
        if base and not scope and base.has_columns_of(table):
            return Commit(base)
        if base is None:
            self._create(path, table)
        scope = self._without_purged(scope)
        batch = TableBatch(path, table, load.rows, scope, base)
        if load.appends:
            batch = replace(batch, mode="append")
        if base and base.conflict(table):
            # A derived table can be built again from the lake, so it needs no copy.
            if not load.config.sources:
                self._archive(base)
            return self.run.write(replace(batch, mode="redefine"))
        if base and (keep := load.keep & scope) and self._keep(base, table, keep) != keep:
            # Another run is replacing the same rows, or a purge is deleting them.
            return Commit(lake.open(path) or base, is_void=True)
        return self.run.write(batch)

    def _changed(self, load: Load) -> Scope:
        """The days to write: those that differ, or all that were asked for again by hand."""
        config, base = load.config, self.state.snapshots.get(load.config.path)
        is_asked_for = self.run.request.mode.rereads and not config.sources
        if not (base and load.scope) or base.conflict(config.table) or is_asked_for or load.appends:
            return load.scope
        with storage_errors("read", base.uri):
            return load.changed(base, self.ledger)

    def _keep(self, base: Snapshot, table: Table, scope: Scope) -> Scope:
        """Adds these stored rows to the table's replaced ones, and returns what it has added."""
        path = f"{REPLACED}/{base.path}"
        kept, rows = as_replaced(base, table, scope.days, self.read_at)
        earlier = self._create(path, kept)
        batch = TableBatch(path, kept, rows, self._without_purged(scope), earlier, "append")
        if earlier.conflict(kept):
            archive(earlier)
            batch = replace(batch, mode="redefine")
        return self.run.write(batch).won(batch.scope)

    def _create(self, path: str, table: Table) -> Snapshot:
        """Creates the table. The next commit then reads the ledger's purge markers afresh.

        A later purge then finds the table, and this step finds an earlier purge's marker.
        """
        self._ledger_before_commits = None
        with storage_errors("write", self.run.lake.uri(path)):
            return self.run.lake.open_or_create(path, table)

    def _without_purged(self, scope: Scope) -> Scope:
        """The scope less the accounts purged during this sync. A later purge wins by its commit."""
        if self._ledger_before_commits is None:
            self._ledger_before_commits = load_ledger(self.run.lake)
        purged = self._ledger_before_commits.purged_since(self.run.request.began, scope)
        return scope - Scope.whole(purged)

    def _archive(self, base: Snapshot) -> None:
        message = f"This is {base.path} before its definition changed. No sync changes it."
        self.note([Notice(table_path=archive(base), cause="archive", message=message)])

    def _account_for(self, commit: Commit) -> int:
        """Moves the step on to the table's new version, and returns its revision."""
        snapshot, path = commit.snapshot, commit.snapshot.path
        with storage_errors("read", snapshot.uri):
            others = None if commit.is_void else commit.others
            events = account_for(path, self.ledger.latest(Write, path), snapshot, others)
        self.note(events)
        snapshots = {**self.state.snapshots, path: snapshot}
        self.state = replace(self.state, ledger=self.ledger.after(events), snapshots=snapshots)
        remember_snapshot(self.ledger, snapshot)
        return self.ledger.revision(path)

    def reopen(self, config: TableConfig[Table]) -> None:
        """Moves the step on to the newest version of the table and its sources."""
        for path in (config.path, *config.sources):
            if snapshot := self.run.lake.open(path):
                self._account_for(Commit(snapshot, is_void=True))
