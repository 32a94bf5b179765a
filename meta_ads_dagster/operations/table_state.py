"""Which days of a table are loaded for each account, going by the ledger."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

from meta_ads_dagster.catalog import DerivedTable, Table
from meta_ads_dagster.config import Settings, TableConfig, is_config_of
from meta_ads_dagster.lake import NO_DAYS, Days
from meta_ads_dagster.ledger import NEVER, Cause, Failure, History, Ledger, Mismatch
from meta_ads_dagster.planning import Due, Mode, Planner, SyncRequest, needs_rebuild, unbuilt_days

_LOST_AFTER = timedelta(days=1)


@dataclass(frozen=True)
class TableState:
    """One table of one account. A derived table also has its source's failures and mismatches."""

    account: str
    today: date
    wanted: Days
    """The days that the table should cover. For objects, that is every day up to today."""
    loaded: Days
    failures: Sequence[Failure]
    """The open ones, on days that are still wanted."""
    mismatches: Sequence[Mismatch]
    is_lost: bool
    """Whether Meta has denied access for over a day."""

    @property
    def failed(self) -> Days:
        return Days.union(failure.days for failure in self.failures)

    @property
    def missing(self) -> Days:
        return self.wanted - self.loaded


def table_states(
    settings: Settings,
    ledger: Ledger,
    config: TableConfig[Table],
    accounts: Iterable[str],
    now: datetime,
) -> list[TableState]:
    """The state of each of these accounts that the table is kept for."""
    planner = Planner(settings, ledger, SyncRequest(Mode.REFRESH, now))
    states = (_state(planner.due(account), config) for account in accounts)
    return [state for state in states if state.wanted]


def _state(due: Due, config: TableConfig[Table]) -> TableState:
    history = due.history(config)
    if is_config_of(config, DerivedTable):
        source = _state(due, due.settings.table(config.sources[0]))
        built = NO_DAYS if needs_rebuild(due.ledger, config) else history.covered
        built -= unbuilt_days(due.ledger, config, due.account)
        own = [failure for failure in history.failures if failure.days & source.wanted]
        return replace(source, loaded=source.loaded & built, failures=[*own, *source.failures])
    wanted = due.wanted(config)
    return TableState(
        due.account,
        due.today,
        wanted,
        history.covered - history.provisional,
        [failure for failure in history.failures if failure.days & wanted],
        [mismatch for mismatch in history.mismatches if mismatch.days & wanted],
        # Any access lets us read the totals, so their denial speaks for a table that is new.
        any(_is_lost(each, due) for each in (history, due.history(due.settings.totals))),
    )


def _is_lost(history: History, due: Due) -> bool:
    return any(
        failure.cause in (Cause.ACCESS, Cause.TOKEN)
        and failure.at < due.request.started_at - _LOST_AFTER
        and (history.last_read_at or NEVER) < failure.at
        for failure in history.failures
    )
