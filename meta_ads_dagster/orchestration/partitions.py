"""Recording each partition whose state, rows or spend differ from what Dagster last recorded.

An asset's latest materialization is the cursor: it names the table's version, and the days that
were not simply loaded. So a run finds what has changed since, whoever changed it, without reading
Dagster's other events.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any, NamedTuple

import dagster as dg
import polars as pl

from meta_ads_dagster.catalog import END_AT, MONEY, Table
from meta_ads_dagster.config import Settings, TableConfig
from meta_ads_dagster.lake import DAY, EVERY_DAY, NO_DAYS, Days, LakeError, storage_errors
from meta_ads_dagster.ledger import (
    AccountState,
    Event,
    Failure,
    LakeState,
    Ledger,
    days_of_all,
    describe,
    load_ledger,
    name_accounts,
)
from meta_ads_dagster.orchestration.project import Project
from meta_ads_dagster.orchestration.run_scope import RunScope
from meta_ads_dagster.planning import Due, State, TableState, worst_states

Metadata = dict[str, Any]

_CURSOR, _VERSION = "meta_ads/recorded", "meta_ads/delta_version"
_DENIED_FOR_GOOD_AFTER = timedelta(days=1)
_CURRENCY = "account_currency"
_GREEN, _UNDER_WAY = dg.AssetPartitionStatus.MATERIALIZED, dg.AssetPartitionStatus.IN_PROGRESS


class Unfinished(NamedTuple):
    """What a run was asked for in one table, and has not loaded."""

    days: Days
    failures: Sequence[Failure]
    problems: Sequence[str]
    """Why days are left that have no failure of their own."""


class _Cursor(NamedTuple):
    revision: int
    states: Mapping[State, Days]
    """The days that were recorded with another state than loaded."""
    pending: Days = NO_DAYS
    """The days whose rows had changed, and that could not be recorded yet."""

    def as_metadata(self) -> Metadata:
        states = {state.value: days.isoformat() for state, days in self.states.items() if days}
        return {
            _CURSOR: dg.MetadataValue.json(
                {"revision": self.revision, "pending": self.pending.isoformat(), **states}
            )
        }


def unfinished_work(
    settings: Settings,
    ledger: Ledger,
    scope: RunScope,
    config: TableConfig[Table],
    states_of: Callable[[str], Sequence[TableState]],
) -> Unfinished:
    """Open failures count too, so that a re-execution cannot pass by idling."""
    own, request = scope.own_accounts(settings, ledger), scope.request
    failures, unread, earlier = list[Failure](), dict[str, Days](), list[Failure]()
    for state in _counted(states_of(config.path), scope):
        if state.account not in own:
            continue
        failures += (failure for failure in state.failures if failure.days & scope.days)
        due = Due(settings, ledger, request, state.account)
        asked = request.among(state.wanted, due.today) & scope.days - state.of(State.FAILED)
        if request.mode.rereads and config.sources:
            unread[state.account] = asked & state.of(State.MISSING)
        elif request.mode.rereads and (own_failures := due.history(config).failures):
            earlier += (failure for failure in own_failures if failure.began >= request.began)
            unread[state.account] = asked - due.read_in_this_sync(config) if earlier else NO_DAYS
    accounts, days = [id_ for id_, some in unread.items() if some], Days.union(unread.values())
    subject = f"{name_accounts(accounts)} on {days}"
    if not accounts:
        problems = []
    elif config.sources:
        problems = [
            f"{config.path} was not built for {subject}, because {config.sources[0]} does not have "
            f"that. Check the account, or materialize {config.sources[0]} first."
        ]
    else:
        problems = [
            f"{config.path} was not read for {subject}, because an earlier run of this sync or "
            f"backfill failed there. Mend that, and re-execute this one. {describe(earlier)[0]}"
        ]
    return Unfinished(days | days_of_all(failures), failures, problems)


@dataclass(frozen=True)
class Partitions:
    """The partitions of one run's tables."""

    context: dg.AssetExecutionContext
    project: Project
    scope: RunScope
    events: Sequence[Event]
    """What the run has found out."""

    def tables_to_record(self, selected: Sequence[TableConfig[Table]]) -> list[TableConfig[Table]]:
        """The run's own, and any other that has had a commit since Dagster last recorded it."""
        ledger = load_ledger(self.project.lake(self.context.resources))
        moved = {p for p, cursor in self._cursors.items() if cursor.revision != ledger.revision(p)}
        paths = moved.union(config.path for config in selected)
        return [config for config in self.project.settings.tables if config.path in paths]

    def record(
        self,
        lake: LakeState,
        config: TableConfig[Table],
        states: Sequence[TableState],
        unfinished: Unfinished | None,
    ) -> Iterator[dg.AssetMaterialization | dg.MaterializeResult[Any]]:
        """A day turns green once the table holds it for every account.

        Args:
            unfinished: None if the table is not one of the run's own.
        """
        scope, key = self.scope, self.project.specs[config.path].key
        counted, cursor = _counted(states, scope), self._cursors.get(config.path)
        by_state = {s: days & scope.all_partitions for s, days in worst_states(counted).items()}
        absent = by_state.get(State.FAILED, NO_DAYS) | by_state.get(State.MISSING, NO_DAYS)
        held = (
            scope.all_partitions - absent if states and lake.ledger.exists(config.path) else NO_DAYS
        )
        asked = (
            NO_DAYS if unfinished is None else scope.partitions if scope.is_planned else scope.days
        )
        asked &= scope.all_partitions
        days = (asked & held) - (unfinished.days if unfinished else NO_DAYS)
        if waiting := asked - days:
            self.context.log.info(f"{config.path} is not loaded for every account on {waiting}.")

        changed = self._changed(lake, config, cursor)
        differing = _differing(cursor.states, by_state) & held if cursor else NO_DAYS
        if not config.table.has_days:
            differing = differing.since(scope.all_partitions.last)
        confirmed = held - by_state.get(State.UNCONFIRMED, NO_DAYS)
        # A planned run also records the days that were loaded unseen, as by a command.
        unseen = confirmed if scope.is_planned and unfinished else NO_DAYS
        statuses = self._statuses(key, (changed | differing | unseen) - asked)
        days |= (changed | differing) & statuses[_GREEN]
        days |= (unseen | (changed & confirmed)) - asked - statuses[_GREEN] - statuses[_UNDER_WAY]
        if not days:
            return

        earlier = cursor.states if cursor else {}
        recorded: dict[State, Days] = {
            state: (by_state.get(state, NO_DAYS) & days) | (earlier.get(state, NO_DAYS) - days)
            for state in State
            if state is not State.LOADED
        }
        shared, of_day = self._metadata(lake, config, states, counted, by_state, days)
        last = (
            shared
            | _Cursor(lake.ledger.revision(config.path), recorded, changed - days).as_metadata()
        )
        # Only the last event moves the cursor, so that a run that is killed skips nothing.
        shared |= (cursor or _Cursor(-1, {})).as_metadata()

        # The asset's output lets downstream assets run, and marks the run's whole range.
        whole = scope.partitions if unfinished and not scope.partitions - days else NO_DAYS
        for day in days - whole:
            metadata = last if not whole and day == days.last else shared
            yield dg.AssetMaterialization(key, None, metadata | of_day(day), day.isoformat())
        if whole:
            for day in whole:
                self.context.add_asset_metadata(of_day(day), key, day.isoformat())
            yield dg.MaterializeResult(asset_key=key, metadata=last)

    @cached_property
    def _cursors(self) -> dict[str, _Cursor]:
        """By folder, for the tables that Dagster has recorded."""
        keys = {spec.key: path for path, spec in self.project.specs.items()}
        cursors = {}
        for record in self.context.instance.get_asset_records(list(keys)):
            event = record.asset_entry.last_materialization
            if event and (materialization := event.asset_materialization):
                found: dict[str, Any] = {k: v.value for k, v in materialization.metadata.items()}
                stored = dict(found.get(_CURSOR) or {"revision": int(found.get(_VERSION, -1))})
                revision, pending = stored.pop("revision"), stored.pop("pending", "")
                states = {State(name): Days.fromisoformat(days) for name, days in stored.items()}
                cursors[keys[record.asset_entry.asset_key]] = _Cursor(
                    revision, states, Days.fromisoformat(pending)
                )
        return cursors

    def _changed(self, lake: LakeState, config: TableConfig[Table], cursor: _Cursor | None) -> Days:
        """The partitions whose rows may differ from those that were recorded."""
        if not (cursor and config.table.has_days):
            return NO_DAYS
        days = cursor.pending
        for commit in lake.commits_since(config.path, cursor.revision):
            is_untold = commit.scope is None or commit.purged
            days |= (
                EVERY_DAY
                if is_untold
                else Days.union([*(commit.scope or {}).values(), *commit.damaged.values()])
            )
        return days & self.scope.all_partitions

    def _statuses(self, key: dg.AssetKey, days: Days) -> Mapping[object, Days]:
        found = defaultdict[object, Days](Days)
        if days:
            keys = [day.isoformat() for day in days]
            known = self.context.instance.get_status_by_partition(
                key, keys, self.project.partitions
            )
            for day in days:
                found[(known or {}).get(day.isoformat())] |= Days.of([day])
        return found

    def _metadata(
        self,
        lake: LakeState,
        config: TableConfig[Table],
        states: Sequence[TableState],
        counted: Sequence[TableState],
        by_state: Mapping[State, Days],
        days: Days,
    ) -> tuple[Metadata, Callable[[date], Metadata]]:
        """What all of these days share, and what each has of its own."""
        shared: Metadata = {}
        spent = [event for event in self.events if isinstance(event, AccountState)]
        if spent and not config.sources:
            shared["meta_ads/calls_of_step"] = sum(each.calls for each in spent)
            shared["meta_ads/seconds_throttled"] = max(each.seconds_throttled for each in spent)
        if denied := {state.account for state in states} - {state.account for state in counted}:
            shared["meta_ads/lost_accounts"] = ", ".join(sorted(denied))
        figures: dict[date, Metadata] = {}
        if snapshot := lake.snapshots.get(config.path):
            shared[_VERSION] = str(snapshot.version)
            try:
                with storage_errors("read", config.path):
                    shared["dagster/row_count"] = snapshot.log.count()
                    figures = _figures(config.table, lake.rows(config, days), days)
            except LakeError as error:
                self.context.log.warning(f"The partitions show no row counts. {error}")
        held_back = [each for state in counted for each in state.held]

        def of_day(day: date) -> Metadata:
            own = dict(figures.get(day, {}))
            if state := next((s for s, some in by_state.items() if day in some), None):
                own["meta_ads/state"] = state.value
            if state is None:
                own["meta_ads/note"] = "The day is before the start date, or Meta no longer has it."
            elif state is State.HELD_BACK:
                own["meta_ads/note"] = " ".join(describe(e for e in held_back if day in e.days)[:3])
            return own

        return shared, of_day


def _counted(states: Sequence[TableState], scope: RunScope) -> Sequence[TableState]:
    """An account that has been denied for over a day holds no day back, unless all have been."""
    since = scope.request.now - _DENIED_FOR_GOOD_AFTER
    return [state for state in states if not (state.denial and state.denial.at < since)] or states


def _differing(recorded: Mapping[State, Days], now: Mapping[State, Days]) -> Days:
    pairs = (
        (recorded.get(s, NO_DAYS), now.get(s, NO_DAYS)) for s in State if s is not State.LOADED
    )
    return Days.union((before - after) | (after - before) for before, after in pairs)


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
