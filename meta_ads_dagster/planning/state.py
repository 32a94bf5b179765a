"""The one answer to whether a day is loaded. All that shows a day's state asks `table_state`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from enum import StrEnum
from functools import cached_property

import msgspec

from meta_ads_dagster.catalog.derived import DerivedTable
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig, is_config_of
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.ledger.events import Cause, Failure, HeldBack, Invalidation, Mismatch, Notice
from meta_ads_dagster.ledger.history import History, Ledger, days_of_all, latest_per_day
from meta_ads_dagster.planning.due import Due
from meta_ads_dagster.planning.request import Mode, SyncRequest


class State(StrEnum):
    """The state of one table, account and day. Of several that apply, it is the first."""

    FAILED = "failed"
    MISSING = "missing"
    STALE = "stale"
    """An analyst table has yet to follow a commit to its source."""
    HELD_BACK = "held back"
    UNCONFIRMED = "unconfirmed"
    MISMATCHED = "mismatched"
    UNFINISHED = "read before it ended"
    IMPORTED = "imported"
    LOADED = "loaded"


STATES = tuple(State)
NOT_MATCHING = STATES[: STATES.index(State.UNFINISHED)]
"""The states in which a day is not known to match Meta."""


@dataclass(frozen=True)
class TableState:
    """One table of one account. A derived table also has the problems of its first source."""

    path: str
    account: str
    has_days: bool
    today: date
    wanted: Days
    """The days that the table should cover. For objects, that is every day up to today."""
    days: Mapping[State, Days]
    """The wanted days, and any others that the table holds. A state without days is left out."""
    stored: Days
    """The days for which the table holds a confirmed answer, whatever their state is now."""
    trusted: Days
    """The days whose figures can be relied on: stored, read after they ended, not held back, and
    in step with the totals. A mismatch that needs no attention, or a later read that failed, takes
    nothing away."""
    withheld: Days
    """Read, but an opt-in breakdown answered with no rows."""
    last_read_at: datetime | None
    failures: Sequence[Failure]
    """Those that are still open, the newest for each day."""
    held: Sequence[HeldBack]
    mismatches: Sequence[Mismatch]
    notices: Sequence[Notice | Invalidation]

    def of(self, *states: State) -> Days:
        found = NO_DAYS
        for state in states:
            if state in self.days:
                found |= self.days[state]
        return found

    @property
    def missing(self) -> Days:
        """The past days that have no confirmed answer, whether a read has failed or not."""
        if not self.has_days and self.last_read_at:
            return NO_DAYS
        lacking = self.of(State.MISSING) | (self.of(State.FAILED) - self.stored - self.withheld)
        return lacking.until(self.today - timedelta(days=1))

    @property
    def held_back(self) -> Days:
        return days_of_all(self.held)

    @property
    def is_short(self) -> bool:
        """Whether Meta gives far fewer rows than it counts elsewhere."""
        return any(isinstance(e, Notice) and e.cause == Notice.SHORTFALL for e in self.notices)

    @cached_property
    def needs_attention(self) -> bool:
        accepted = days_of_all(each for each in self.mismatches if not each.needs_attention)
        troubled = self.of(*NOT_MATCHING) - self.of(State.MISSING)
        is_unread = not (self.last_read_at or self.of(State.IMPORTED))
        lacks_rows = self.missing or is_unread or self.is_short
        return bool(troubled - accepted or self.failures or self.held or lacks_rows)


def worst_states(states: Iterable[TableState]) -> dict[State, Days]:
    """Each day under the worst state that it has in any of these tables and accounts."""
    states = list(states)
    return _first_of({state: Days.union(each.of(state) for each in states) for state in State})


def table_states(
    settings: Settings,
    ledger: Ledger,
    config: TableConfig[Table],
    accounts: Iterable[str],
    now: datetime,
) -> list[TableState]:
    """The state of each of these accounts that the table is kept for."""
    request = SyncRequest.at(Mode.REFRESH, now, ledger)
    own = filter(config.is_for, accounts)
    return [table_state(Due(settings, ledger, request, account), config) for account in own]


def account_states(due: Due, configs: Iterable[TableConfig[Table]]) -> list[TableState]:
    """The state of each of these tables. Derived tables share the work on their source."""
    found: dict[str, TableState] = {}
    for config in configs:
        source = found.get(config.sources[0]) if config.sources else None
        found[config.path] = table_state(due, config, source)
    return list(found.values())


def table_state(
    due: Due, config: TableConfig[Table], source: TableState | None = None
) -> TableState:
    """`source` is the state of a derived table's first source, if it is at hand."""
    if is_config_of(config, DerivedTable):
        source = source or table_state(due, due.settings.table(config.sources[0]))
        return _derived_state(due, config, source)
    history, totals = due.history(config), due.history(due.settings.totals)
    wanted, covered = due.wanted(config), history.covered.until(due.today)
    # No sync reads a day that is no longer wanted, so nothing could end its problems.
    failures = [each for each in latest_per_day(history.failures) if each.days & wanted]
    held = [each for each in history.held if each.days & wanted]
    mismatches = [each for each in history.mismatches if each.days & wanted]
    unconfirmed, mismatched = history.unconfirmed, days_of_all(mismatches)
    held_back = days_of_all(held)
    differing = days_of_all(each for each in mismatches if each.needs_attention)
    if is_config_of(config, Report):
        # The report was never asked for the days that only one empty answer calls empty.
        unconfirmed |= totals.unconfirmed & covered
        differing |= (due.restated(config) & history.finished) - history.withheld
        # Meta does not break everything down, so a settled shortfall is its true answer.
        mismatched = differing if config.table.breakdowns else mismatched | differing
    days = {
        State.FAILED: days_of_all(failures) & wanted,
        State.MISSING: wanted - covered - held_back,
        State.HELD_BACK: held_back & wanted,
        State.UNCONFIRMED: unconfirmed & wanted,
        State.MISMATCHED: mismatched & wanted,
        State.UNFINISHED: history.unfinished & covered if config.table.has_days else NO_DAYS,
        State.IMPORTED: history.imported,
        State.LOADED: covered,
    }
    stored = covered - unconfirmed - history.withheld
    return TableState(
        config.path,
        due.account,
        config.table.has_days,
        due.today,
        wanted,
        _first_of(days),
        stored,
        stored - days[State.UNFINISHED] - held_back - differing,
        history.withheld,
        history.last_read_at,
        failures,
        held,
        mismatches,
        [*history.notices, *(each for each in history.missing_causes if each.message)],
    )


def denial(history: History, *causes: Cause) -> Failure | None:
    """The table's first failure for one of these causes, if it has not been read since."""
    last_read = max((read.sequence for read in history.reads if not read.is_imported), default=-1)
    denials = (each for each in history.failures if each.cause in causes)
    since = (each for each in denials if each.sequence > last_read)
    return min(since, key=lambda each: each.sequence, default=None)


def is_denied_for_good(due: Due, config: TableConfig[Table]) -> bool:
    """Whether Meta has refused the account's token, or its access to the table, for over a day."""
    if config.sources:
        return is_denied_for_good(due, due.settings.table(config.sources[0]))
    # Any access lets us read the totals, so their denial also speaks for a table that is new.
    histories = (due.history(each) for each in (config, due.settings.totals))
    first = next(filter(None, (denial(h, Cause.ACCESS, Cause.TOKEN) for h in histories)), None)
    return bool(first and due.request.now - first.at > timedelta(days=1))


def marked_held_back(due: Due, config: TableConfig[DerivedTable]) -> Days:
    """The days whose rows have `_is_held_back`, since their source or its totals are held back."""
    paths = (config.sources[0], due.settings.totals.path) if config.table.marks_held_back else ()
    held = Days.union(due.ledger.history(path, due.account).held_back for path in paths)
    return held and held & due.wanted(config)


def _derived_state(due: Due, config: TableConfig[DerivedTable], source: TableState) -> TableState:
    own, unbuilt = due.ledger.history(config.path, ""), Days.union(due.unbuilt(config))
    unbuilt &= Days.union(source.days.values())
    # The entry for every account has days only if the table itself is absent or damaged.
    rowless = unbuilt & due.ledger.unbuilt.get(config.path, {}).get("", NO_DAYS)
    failed = unbuilt or Days.of([due.today])
    failures = [msgspec.structs.replace(each, days=failed) for each in own.failures[:1]]
    days = {
        **source.days,
        State.HELD_BACK: source.of(State.HELD_BACK) | marked_held_back(due, config),
        State.FAILED: source.of(State.FAILED) | days_of_all(failures),
        State.MISSING: source.of(State.MISSING) | rowless,
        State.STALE: unbuilt,
    }
    return replace(
        source,
        path=config.path,
        has_days=config.table.has_days,
        days=_first_of(days),
        stored=source.stored - unbuilt,
        trusted=source.trusted - unbuilt - days[State.HELD_BACK],
        last_read_at=source.last_read_at if source.stored - unbuilt or not unbuilt else None,
        failures=[*failures, *source.failures],
        notices=own.notices,
    )


def _first_of(days: Mapping[State, Days]) -> dict[State, Days]:
    found, seen = {}, NO_DAYS
    for state in STATES:
        if (own := days.get(state)) and (own := own - seen):
            found[state], seen = own, seen | own
    return found
