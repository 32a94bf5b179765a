"""Recording each partition whose state, rows or spend differ from what Dagster last recorded.

Each materialization carries a cursor: the table's version, and the state with which each day was
recorded. A run compares the table with its latest cursor. It thus finds what any run, command or
import has changed, and reads only one of Dagster's events for each asset.
"""

import json
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Any, Self

import dagster as dg
import polars as pl

from meta_ads_dagster.catalog.table import END_AT, MONEY, Table
from meta_ads_dagster.lake.days import EVERY_DAY, NO_DAYS, Days
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.log import LogEntry
from meta_ads_dagster.lake.schema import DAY
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import AccountState, Event, Failure
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.ledger.messages import describe
from meta_ads_dagster.ledger.store import load_ledger
from meta_ads_dagster.orchestration.project import Config, Project
from meta_ads_dagster.orchestration.run_scope import RunScope
from meta_ads_dagster.orchestration.runs import latest_materializations, planned_by_other_runs
from meta_ads_dagster.planning.due import Due
from meta_ads_dagster.planning.state import (
    State,
    TableState,
    is_denied_for_good,
    table_states,
    worst_states,
)
from meta_ads_dagster.sync.lake_state import LakeState, open_lake

Metadata = dict[str, Any]
_Event = dg.AssetMaterialization | dg.MaterializeResult[Any]

_CURSOR, _VERSION = "meta_ads/cursor", "meta_ads/delta_version"
_CURRENCY = "account_currency"
_MOST_LINES_IN_NOTE = 3
_TRACKED_STATES: list[State] = [state for state in State if state is not State.LOADED]


@dataclass(frozen=True)
class LakeView:
    """Some tables at the end of a run, and their state for each account."""

    scope: RunScope
    lake: LakeState
    _states: dict[str, list[TableState]] = field(default_factory=dict)

    @classmethod
    def open(cls, scope: RunScope, lake: Lake, tables: Iterable[Config]) -> Self:
        with_upstream = scope.settings.with_upstream(table.path for table in tables)
        return cls(scope, open_lake(lake, scope.settings, with_upstream))

    def if_changed(self, tables: Iterable[Config]) -> Self | None:
        """A new view of these tables, or None if the ledger has not changed since this one."""
        is_same = load_ledger(self.lake.lake).version == self.lake.ledger.version
        return None if is_same else self.open(self.scope, self.lake.lake, tables)

    def due(self, account: str) -> Due:
        return Due(self.scope.settings, self.lake.ledger, self.scope.request, account)

    def states(self, table: Config) -> list[TableState]:
        if table.path not in self._states:
            settings, ledger = self.scope.settings, self.lake.ledger
            accounts, now = self.scope.all_accounts(ledger), datetime.now(UTC)
            self._states[table.path] = table_states(settings, ledger, table, accounts, now)
        return self._states[table.path]

    def counted_states(self, table: Config) -> list[TableState]:
        """The states without those of accounts that are denied for good, unless all are."""
        states = self.states(table)
        return [e for e in states if not is_denied_for_good(self.due(e.account), table)] or states

    def own_states(self, table: Config) -> list[TableState]:
        """The `counted_states` of the accounts that the run loads."""
        own = set(self.scope.own_accounts(self.lake.ledger))
        return [state for state in self.counted_states(table) if state.account in own]


@dataclass(frozen=True)
class _Cursor:
    """What Dagster has been told of one table."""

    revision: int = -1
    identity: str = ""
    """It tells a table from one that was deleted and had the same version."""
    recorded: Days = NO_DAYS
    states: Mapping[State, Days] = field(default_factory=dict)
    """The recorded days that had another state than loaded."""
    pending: Days = NO_DAYS
    """The days whose rows had changed, and that could not be recorded yet."""

    @classmethod
    def of(cls, materialization: dg.AssetMaterialization) -> Self:
        metadata: Metadata = {key: each.value for key, each in materialization.metadata.items()}
        if not (stored := json.loads(metadata.get(_CURSOR, "{}"))):
            # An earlier release made it, or a user reported it by hand.
            return cls(int(metadata.get(_VERSION, -1)))
        states = {State(name): Days.fromisoformat(days) for name, days in stored["states"].items()}
        recorded, pending = (Days.fromisoformat(stored[key]) for key in ("recorded", "pending"))
        return cls(stored["revision"], stored["identity"], recorded, states, pending)

    def as_metadata(self) -> Metadata:
        stored = {
            "revision": self.revision,
            "identity": self.identity,
            "recorded": self.recorded.isoformat(),
            "states": {
                state.value: days.isoformat() for state, days in self.states.items() if days
            },
            "pending": self.pending.isoformat(),
        }
        return {_CURSOR: json.dumps(stored, separators=(",", ":"))}


_NEVER_RECORDED = _Cursor()


class _Partitions:
    """One table's partitions as the lake has them now, beside its cursor."""

    def __init__(self, view: LakeView, table: Config, cursor: _Cursor) -> None:
        self.view, self.table, self.cursor = view, table, cursor
        self.snapshot = view.lake.snapshots[table.path]
        self.all = view.scope.all_partitions
        self.states = worst_states(view.counted_states(table))

    @property
    def complete(self) -> Days:
        """The days that may turn green: the table has an up-to-date answer for every account."""
        if not self.view.states(self.table):
            return NO_DAYS
        return self.all - self._in(State.FAILED) - self._in(State.MISSING) - self._in(State.STALE)

    @property
    def confirmed(self) -> Days:
        """The days that turn green even if no run has asked for them."""
        return self.complete - self._in(State.UNCONFIRMED)

    def with_other_rows(self) -> Days:
        """The days that a commit has changed since the cursor."""
        cursor = self.cursor
        if cursor is _NEVER_RECORDED:
            return NO_DAYS
        if cursor.identity not in ("", self.snapshot.identity):
            return self._shown
        commits = self.view.lake.commits_since(self.table.path, cursor.revision)
        return Days.union([cursor.pending, *map(_days_changed, commits)]) & self._shown

    def with_other_state(self) -> Days:
        """The days whose state differs from the recorded one, unless it is failed or missing.

        To record those would make the asset look fresh, so the check `complete` shows them.
        """
        differing = []
        for state in _TRACKED_STATES:
            then, now = self.cursor.states.get(state, NO_DAYS), self._in(state)
            differing += [then - now, (now - then) & self._shown]
        return Days.union(differing) & (self.complete | (self._in(State.STALE) & self.all))

    def cursor_after(self, recorded: Days, pending: Days) -> _Cursor:
        earlier = self.cursor
        states = {
            state: (self._in(state) & recorded) | (earlier.states.get(state, NO_DAYS) - recorded)
            for state in _TRACKED_STATES
        }
        revision = self.view.lake.ledger.revision(self.table.path)
        return _Cursor(
            revision, self.snapshot.identity, earlier.recorded | recorded, states, pending
        )

    def figures(self, days: Days) -> dict[date, Metadata]:
        """The table's row count, and each day's rows and spend. Raises `LakeError`."""
        with storage_errors("read", self.snapshot.uri):
            total = {"dagster/row_count": self.snapshot.log.count()}
            by_day = _figures(self.table.table, self.view.lake.rows(self.table, days), days)
        return {day: total | by_day.get(day, {}) for day in days}

    def state_of(self, day: date) -> Metadata:
        state = next((state for state, days in self.states.items() if day in days), None)
        if state is State.HELD_BACK:
            states = self.view.counted_states(self.table)
            lines = describe(held for each in states for held in each.held if day in held.days)
            note = " ".join(lines[:_MOST_LINES_IN_NOTE])
            return {"meta_ads/state": state.value, "meta_ads/note": note}
        if state:
            return {"meta_ads/state": state.value}
        if all(day > each.today for each in self.view.states(self.table)):
            return {"meta_ads/note": "The day has not begun in any account's time zone."}
        return {"meta_ads/note": "The day is before the start date, or Meta no longer has it."}

    @property
    def _shown(self) -> Days:
        """The partitions that show a change: all, or for a table without days the newest one."""
        return self.all if self.table.table.has_days else self.complete.since(self.all.last)

    def _in(self, state: State) -> Days:
        return self.states.get(state, NO_DAYS)


class Recorder:
    """Tells Dagster the state of the partitions at the end of a run."""

    def __init__(
        self,
        context: dg.AssetExecutionContext,
        project: Project,
        scope: RunScope,
        events: Sequence[Event],
    ) -> None:
        self._context, self._project, self._scope = context, project, scope
        self._usage = [event for event in events if isinstance(event, AccountState)]
        self._cursors: dict[str, _Cursor] = {}
        self.tables = list(scope.tables)
        """The run's own tables, and any other that Dagster shows and no other run will record."""
        if scope.tables and scope.is_persistent:
            latest = latest_materializations(context.instance, project)
            self._cursors = {path: _Cursor.of(each) for path, each in latest.items()}
            paths = {table.path for table in scope.tables}
            if not (scope.is_planned and all(t.table.is_read_often for t in scope.tables)):
                paths |= latest.keys() - planned_by_other_runs(context, project)
            self.tables = [table for table in project.settings.tables if table.path in paths]

    def record(
        self, view: LakeView, failures: Sequence[Failure]
    ) -> Generator[_Event, None, dict[str, Days]]:
        """Yields the materializations, and returns the recorded days by table."""
        recorded = dict[str, Days]()
        for table in self.tables if self._scope.is_persistent else ():
            failed = days_of_all(each for each in failures if each.table_path == table.path)
            asked = self._asked(table) - failed
            if days := (yield from self._record(view, table, asked)):
                recorded[table.path] = days
        # If another run has ended meanwhile, these events may hide its newer ones: record again.
        tables = [table for table in self.tables if table.path in recorded]
        while tables and (newer := view.if_changed(tables)):
            view = newer
            for table in tables:
                yield from self._record(view, table, asked=NO_DAYS)
        return recorded

    def _asked(self, table: Config) -> Days:
        """The days to record even if nothing has changed, since Dagster awaits them."""
        if table not in self._scope.tables:
            return NO_DAYS
        return self._scope.partitions if self._scope.is_planned else self._scope.days

    def _record(self, view: LakeView, table: Config, asked: Days) -> Generator[_Event, None, Days]:
        if table.path not in view.lake.snapshots or view.lake.error(table):
            return NO_DAYS
        partitions = _Partitions(view, table, self._cursors.get(table.path, _NEVER_RECORDED))
        if waiting := (asked & partitions.all) - partitions.complete:
            self._context.log.info(f"{table.path} is not loaded for every account on {waiting}.")
        changed = partitions.with_other_rows()
        done = asked & partitions.complete
        if not (days := done | self._outdated(partitions, changed, asked)):
            return NO_DAYS
        try:
            figures, pending = partitions.figures(days), changed - days
        except LakeError as error:
            self._context.log.warning(f"The partitions show no row counts. {error}")
            figures, pending = {}, changed | days
        shared = self._shared_metadata(partitions)
        metadata = {day: partitions.state_of(day) | figures.get(day, {}) | shared for day in days}
        self._cursors[table.path] = partitions.cursor_after(days, pending)
        yield from self._events(partitions, metadata, done)
        return days

    def _outdated(self, partitions: _Partitions, changed: Days, asked: Days) -> Days:
        """The green days that have changed, and the confirmed ones that are not green yet."""
        differing, confirmed = changed | partitions.with_other_state(), partitions.confirmed
        if not (self._scope.is_planned and partitions.table in self._scope.tables):
            # Only a planned run takes the time to record a history that a command has loaded.
            confirmed &= changed
        green, under_way = self._statuses(partitions.table, differing | confirmed)
        # Dagster shows this run's partitions as in progress. Those recorded before count as green.
        green |= asked & partitions.cursor.recorded
        return (differing & green) | (confirmed - green - under_way)

    def _statuses(self, table: Config, days: Days) -> tuple[Days, Days]:
        """Of these days, the green ones, and the ones that a run has yet to materialize."""
        if not days:
            return NO_DAYS, NO_DAYS
        found = self._context.instance.get_status_by_partition(
            self._project.key(table), [str(day) for day in days], self._project.partitions
        )

        def having(status: dg.AssetPartitionStatus) -> Days:
            return Days.of(day for day in days if found and found[str(day)] is status)

        statuses = dg.AssetPartitionStatus
        return having(statuses.MATERIALIZED), having(statuses.IN_PROGRESS)

    def _shared_metadata(self, partitions: _Partitions) -> Metadata:
        view, table = partitions.view, partitions.table
        metadata: Metadata = {_VERSION: str(partitions.snapshot.version)}
        if self._usage and table in self._scope.tables and not table.sources:
            metadata["meta_ads/calls_of_step"] = sum(each.calls for each in self._usage)
            metadata["meta_ads/seconds_throttled"] = max(u.seconds_throttled for u in self._usage)
        counted = {state.account for state in view.counted_states(table)}
        if denied := {state.account for state in view.states(table)} - counted:
            metadata["meta_ads/lost_accounts"] = ", ".join(sorted(denied))
        return metadata

    def _events(
        self, partitions: _Partitions, metadata: dict[date, Metadata], done: Days
    ) -> Iterator[_Event]:
        """Yields a materialization for each day.

        Downstream assets need an output, but Dagster marks the run's whole range with it. So there
        is one only if that whole range is `done`.
        """
        key = self._project.key(partitions.table)
        in_output = NO_DAYS if self._scope.partitions - done else self._scope.partitions
        days = [*(Days.of(metadata) - in_output), *in_output]
        before, after = partitions.cursor, self._cursors[partitions.table.path]
        for day in days:
            # Only the last event moves the cursor, so a run that is killed midway skips nothing.
            own = metadata[day] | (after if day == days[-1] else before).as_metadata()
            if day in in_output:
                self._context.add_asset_metadata(own, key, str(day))
            else:
                yield dg.AssetMaterialization(key, metadata=own, partition=str(day))
        if in_output:
            yield dg.MaterializeResult(asset_key=key)


def _days_changed(commit: LogEntry) -> Days:
    if commit.scope is None or commit.purged:
        return EVERY_DAY
    return Days.union([commit.scope.days, *commit.damaged.values()])


def _figures(table: Table, rows: pl.LazyFrame, days: Days) -> dict[date, Metadata]:
    """Each day's row count, and its spend by currency, for Dagster to show and plot."""
    if not table.has_days:
        return {}
    has_spend = "spend" in table.schema and _CURRENCY in table.schema
    spend = pl.col("spend") if has_spend else pl.lit(None, MONEY).alias("spend")
    if table.keeps_history:
        spend = pl.when(pl.col(END_AT).is_null()).then(spend)
    currency = pl.col(_CURRENCY) if has_spend else pl.lit("").alias(_CURRENCY)
    sums = rows.select(DAY, currency, spend).group_by(DAY, _CURRENCY).agg(pl.len(), pl.sum("spend"))
    figures: dict[date, Metadata] = {day: {"dagster/partition_row_count": 0} for day in days}
    for day, code, count, amount in sums.collect(engine="streaming").iter_rows():
        if day in figures:
            figures[day]["dagster/partition_row_count"] += count
            # Amounts of unknown currencies cannot be added up.
            if code:
                figures[day][f"meta_ads/spend_{code}"] = float(amount)
    return figures
