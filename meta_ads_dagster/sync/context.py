"""What one step of one run works with: the request, and the lake as the step found it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Self, TypeVar

import msgspec

from meta_ads_dagster.catalog import DerivedTable, Table
from meta_ads_dagster.config import Settings, TableConfig
from meta_ads_dagster.graph import (
    AccessDenied,
    BadValue,
    OutOfTime,
    Throttled,
    TokenLost,
    TokenRejected,
    TooMuchData,
    Unavailable,
)
from meta_ads_dagster.lake import (
    Days,
    DefinitionChanged,
    Lake,
    LakeError,
    set_aside_damaged_log,
    storage_errors,
)
from meta_ads_dagster.ledger import (
    Cause,
    Event,
    Failure,
    Invalidation,
    LakeState,
    Ledger,
    Start,
    append,
    load_ledger_for_writing,
    open_lake,
)
from meta_ads_dagster.planning import Due, Mode, SyncRequest, default_start
from meta_ads_dagster.sync.conversion import convert_form
from meta_ads_dagster.sync.published_rates import RatesError
from meta_ads_dagster.sync.repair import repair_table

C = TypeVar("C", bound=TableConfig[Table])
E = TypeVar("E", bound=Event)
T = TypeVar("T")

_CAUSES: dict[type[Exception], Cause] = {
    TokenRejected: Cause.TOKEN,
    TokenLost: Cause.TOKEN,
    AccessDenied: Cause.ACCESS,
    Throttled: Cause.THROTTLED,
    OutOfTime: Cause.THROTTLED,
    Unavailable: Cause.UNAVAILABLE,
    TooMuchData: Cause.TOO_MUCH_DATA,
    BadValue: Cause.BAD_VALUE,
    DefinitionChanged: Cause.DEFINITION,
    LakeError: Cause.LAKE,
    RatesError: Cause.RATES,
}


@dataclass(frozen=True)
class SyncContext:
    settings: Settings
    request: SyncRequest
    state: LakeState
    paths: Collection[str]
    """The tables that the step loads."""
    days: Days
    """The run's range of partitions."""
    accounts: Sequence[str] | None
    """None stands for those of the settings."""
    run_id: str
    read_at: datetime

    @classmethod
    def open(
        cls,
        settings: Settings,
        lake: Lake,
        request: SyncRequest,
        paths: Collection[str],
        days: Days,
        accounts: Sequence[str] | None = None,
        run_id: str = "",
    ) -> Self:
        """Opens the tables that the step needs, and brings the ledger into line with them."""
        configs = _needed_for(settings, paths)
        ledger = load_ledger_for_writing(lake)
        state = open_lake(lake, configs, ledger)
        if any([set_aside_damaged_log(lake, path) for path in state.errors]):  # noqa: C419
            state = open_lake(lake, configs, ledger)

        first_events = [msgspec.structs.replace(e, run_id=run_id) for e in state.corrections]
        if ledger.pinned_start is None:
            # The default first day would otherwise move with the calendar. Being the first write,
            # this also finds an unwritable lake before any call is spent.
            start = Days.of([default_start(ledger, request.started_at)])
            first_events.append(Start(at=request.started_at, days=start))
        if first_events:
            append(lake, first_events)
            state = replace(state, ledger=ledger.after(first_events))
        if request.mode is Mode.FULL_REFRESH:
            for path in paths:
                state = convert_form(state, settings.table(path), run_id)

        # The request may come from a machine whose clock is ahead.
        read_at = max(datetime.now(UTC), request.started_at)
        return cls(settings, request, state, paths, days, accounts, run_id, read_at)

    @property
    def lake(self) -> Lake:
        return self.state.lake

    @property
    def ledger(self) -> Ledger:
        return self.state.ledger

    def after(self, events: Iterable[Event]) -> Self:
        """The context whose ledger also has these events."""
        return replace(self, state=replace(self.state, ledger=self.ledger.after(events)))

    def due(self, account: str) -> Due:
        today = self.ledger.account_state(account).date_at(self.read_at)
        return Due(self.settings, self.ledger, self.request, account, today)

    def event(self, kind: type[E], path: str, account: str, days: Days, **fields: Any) -> E:
        return kind(
            at=self.read_at,
            run_id=self.run_id,
            table_path=path,
            account_id=account,
            days=days,
            **fields,
        )

    def invalidation(self, path: str, **fields: Any) -> Invalidation:
        """Voids what other steps have read until now, even those that began after this one."""
        now = datetime.now(UTC)
        return Invalidation(
            at=now, run_id=self.run_id, table_path=path, spared_read_at=self.read_at, **fields
        )

    def failure(
        self, path: str, account: str, days: Days, error: Exception, hint: str = ""
    ) -> list[Event]:
        """The event for days that could not be loaded, unless they only wait for the next run."""
        if not days or (isinstance(error, OutOfTime) and not self.request.mode.rereads):
            return []
        cause = next((c for kind, c in _CAUSES.items() if isinstance(error, kind)), Cause.REFUSED)
        message = f"{error} {hint}".strip()
        return [self.event(Failure, path, account, days, cause=cause, message=message)]

    def error(self, config: TableConfig[Table]) -> LakeError | None:
        """Why this step cannot write to the table, if it cannot."""
        snapshot, error = self.state.snapshots.get(config.path), self.state.error(config)
        if snapshot and not snapshot.identity:
            return LakeError(
                f"{self.lake.uri(config.path)} is another program's table. Move it, or give this "
                "one another name."
            )
        if isinstance(config.table, DerivedTable) and config.table.keeps_rows:
            return error
        replaces = self.request.mode is Mode.FULL_REFRESH or bool(config.sources)
        return None if replaces and isinstance(error, DefinitionChanged) else error

    def read_stored(
        self, configs: Iterable[C], read: Callable[[Self, C], T]
    ) -> tuple[Self, dict[str, T]]:
        """Reads from each table, and takes a table's damaged files out if that fails.

        Returns:
            The context after any repair, and by table what was read. A table that stays unreadable
            is read as an empty one, and has an `error`.
        """
        context, results = self, {}
        for config in configs:
            path, uri = config.path, self.lake.uri(config.path)
            try:
                try:
                    with storage_errors("read", uri):
                        results[path] = read(context, config)
                except LakeError:
                    for damaged in (path, *config.sources):
                        state = repair_table(context.state, damaged, self.read_at, self.run_id)
                        context = replace(context, state=state)
                    with storage_errors("read", uri):
                        results[path] = read(context, config)
            except LakeError as error:
                context = replace(context, state=context.state.without(path, error))
                results[path] = read(context, config)
        return context, results


def _needed_for(settings: Settings, paths: Collection[str]) -> list[TableConfig[Table]]:
    needed = {*paths, *(each for path in paths for each in settings.upstream(settings.table(path)))}
    return [config for config in settings.tables if config.path in needed]
