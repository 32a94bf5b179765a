"""Works out which days of a table are due for one account, and why."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from enum import StrEnum
from functools import cached_property

from meta_ads_dagster.catalog.derived import DerivedTable, RatesTable
from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.catalog.report import SETTLING_DAYS, Report
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.catalog.totals import Totals
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig, is_config_of
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.ledger.events import (
    WAIT,
    Audit,
    Cause,
    Event,
    Extent,
    HeldBack,
    Mismatch,
    Read,
    ReadAgain,
    Refresh,
    SecondLook,
    fields_read,
)
from meta_ads_dagster.ledger.history import LOOKS_END_AFTER, History, Ledger, days_of_all
from meta_ads_dagster.planning.buckets import DEFAULT_HISTORY, FIRST_DAY, Buckets, oldest_day
from meta_ads_dagster.planning.request import Mode, SyncRequest

AUDIT_INTERVAL = timedelta(days=7)

_ALWAYS_RETRIED_FOR = timedelta(hours=1)


class Reason(StrEnum):
    """Why a day is due. A day that has several is given the first."""

    REQUESTED = "asked for"
    FAILED = "last read failed"
    ROWS_GONE = "stored rows gone"
    NEVER_READ = "never read"
    RESTATED = "restated"
    HELD_BACK = "held back"
    UNCONFIRMED = "unconfirmed"
    MISMATCHED = "mismatched"
    NEW_FIELD = "new field"
    LEFT_UNREAD = "left unread by the last refresh"
    LOOKBACK = "in the lookback"
    REFRESHED = "read at every refresh"
    SETTLED = f"turned {SETTLING_DAYS} days old"
    LOOK_AGAIN = "second look"
    SOURCE_CHANGED = "source changed"


Reasons = dict[Reason, Days]
_REASONS = tuple(Reason)


def default_start(ledger: Ledger, now: datetime) -> date:
    """The first day of tables that have no start date."""
    return ledger.pinned_start or now.date() - DEFAULT_HISTORY


def first_day(settings: Settings, default: date = FIRST_DAY) -> date:
    """The earliest of the reports' start dates. Without `default` it never moves by itself."""
    starts = [config.start_date for config in settings.reports] or [settings.start_date]
    return max(min(start or default for start in starts), FIRST_DAY)


def start_date_notices(settings: Settings, today: date) -> list[str]:
    """What to say of start dates that lie before Meta's limit."""
    limits = {(c.start_date, c.table.history_months) for c in settings.reports if c.start_date}
    return [
        f"start_date {start} is older than the {months} months that Meta keeps, so loading begins "
        f"at {oldest}. Older days that are already stored stay."
        for start, months in sorted(limits)
        if start < (oldest := oldest_day(today, months))
    ]


def can_be_accepted(event: HeldBack | Mismatch) -> bool:
    """Whether `accept` applies. To a mismatch it does once Meta has stood by it for a day."""
    return isinstance(event, HeldBack) or (event.needs_attention and event.at - event.since >= WAIT)


@dataclass(frozen=True)
class Due:
    """What is due for one account."""

    settings: Settings
    ledger: Ledger
    request: SyncRequest
    account: str
    _wanted: dict[str, Days] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def today(self) -> date:
        """The date in the account's time zone."""
        return self.ledger.account_state(self.account).date_at(self.request.now)

    @property
    def yesterday(self) -> date:
        """The last day that can be missing. Today has only begun, and the next refresh reads it."""
        return self.today - timedelta(days=1)

    def history(self, config: TableConfig[Table]) -> History:
        return self.ledger.history(config.path, self.account)

    def start(self, config: TableConfig[Table]) -> date:
        """The totals begin with the account's earliest report."""
        if isinstance(config.table, Totals) and (reports := self.settings.reports):
            own = [report for report in reports if report.is_for(self.account)]
            return min(self.start(report) for report in own or reports)
        return max(config.start_date or self._default_start, FIRST_DAY)

    def buckets(self, config: TableConfig[Report], stored: Days = NO_DAYS) -> Buckets:
        stored |= self.history(config).covered
        return Buckets(config.table, self.start(config), self.today, stored)

    def wanted(self, config: TableConfig[Table]) -> Days:
        """The days that the table should cover, and that Meta can still answer.

        Objects have no days, so a read of them covers every day up to today.
        """
        if not config.is_for(self.account):
            return NO_DAYS
        if config.sources:
            return self.wanted(self.settings.table(config.sources[0]))
        if is_config_of(config, Report) or is_config_of(config, Totals):
            if config.path not in self._wanted:
                self._wanted[config.path] = self.buckets(config).days
            return self._wanted[config.path]
        return Days.between(FIRST_DAY, self.today)

    def days(self, config: TableConfig[Table]) -> Days:
        return Days.union(self.reasons(config).values())

    def reasons(self, config: TableConfig[Table]) -> Reasons:
        """The due days, each under one reason."""
        history = self.history(config)
        if is_config_of(config, DerivedTable):
            history, found = self.ledger.history(config.path, ""), self._derived(config)
        elif is_config_of(config, RatesTable):
            found = self._rates(history)
        elif is_config_of(config, ObjectTable):
            found = self._objects(config, history)
        else:
            found = self._report(config, history)
        reasons, left = {}, self._worth_trying(history, Days.union(found.values()))
        for reason in _REASONS:
            if reason in found and (days := found[reason] & left):
                reasons[reason], left = days, left - days
        return reasons

    def restated(self, config: TableConfig[Table]) -> Days:
        """The days of a report whose totals have changed since they judged its answer."""
        totals = self.history(self.settings.totals)
        if config is self.settings.totals or not totals.changes:
            return NO_DAYS
        newest = totals.changes[0].revision
        older = (a for a in self.history(config).answers if a.totals_revision < newest)
        return Days.union(a.days & totals.changed_after(a.totals_revision) for a in older)

    def unbuilt(self, config: TableConfig[Table]) -> list[Days]:
        """The entries of `Ledger.unbuilt` that concern this account."""
        stale = self.ledger.unbuilt.get(config.path, {})
        return [stale[account] for account in ("", self.account) if account in stale]

    def read_in_this_sync(self, config: TableConfig[Table]) -> Days:
        """The days that Meta has answered for in this sync, other than in a survey."""
        answers = (
            a for a in self.history(config).answers if isinstance(a, HeldBack) or not a.is_survey
        )
        return days_of_all(filter(self._is_of_this_sync, answers))

    @property
    def audit_is_overdue(self) -> bool:
        """Whether the last audit is over a week old. A first load counts as one."""
        audit = self._last_audit
        return audit is not None and abs(self.request.now - audit.at) > AUDIT_INTERVAL

    @property
    def audit_is_unfinished(self) -> bool:
        """Whether an audit has begun since the last one that compared this account's totals."""
        audit = self._last_audit
        return bool(audit and any(r.is_audit and r.began > audit.began for r in self._refreshes))

    def _report(self, config: TableConfig[Table], history: History) -> Reasons:
        mode = self.request.mode
        wanted = self.request.among(self.wanted(config), self.today)
        wanted -= self.read_in_this_sync(config)
        if mode.rereads:
            return {Reason.REQUESTED: wanted}
        if mode is Mode.ACCEPT:
            accepted = days_of_all(e for e in history.flawed if can_be_accepted(e))
            following = self.restated(config) & self.read_in_this_sync(self.settings.totals)
            return {Reason.REQUESTED: wanted & accepted, Reason.RESTATED: wanted & following}
        began = self._refresh_began(config)
        # A repair leaves today to the next refresh, unless the last one has read nothing.
        if mode is Mode.REPAIR and any(answer.began >= began for answer in history.answers):
            wanted = wanted.until(self.yesterday) | (wanted & history.failed)

        found: Reasons = defaultdict(Days)
        found[Reason.FAILED] = history.failed
        found[Reason.ROWS_GONE] = history.missing - history.held_back
        found[Reason.NEVER_READ] = wanted - days_of_all(history.answers)
        found[Reason.RESTATED] = self.restated(config)
        found[Reason.HELD_BACK] = self._to_read_again(history.held, began)
        found[Reason.MISMATCHED] = self._to_read_again(history.mismatches, began)
        audited = (notice for notice in history.notices if self._audited_since(notice))
        found[Reason.LOOK_AGAIN] = self._to_read_again(history.second_looks, began)
        found[Reason.LOOK_AGAIN] |= days_of_all(audited)
        for answer in history.answers:
            # For example, a run has committed these days and has not recorded its reads.
            if changed := history.changed_after(answer.revision):
                found[Reason.LOOK_AGAIN] |= answer.days & changed
            if why := self._refresh_reason(answer, began, Reason.LOOKBACK):
                # Counted from the day of the read, the lookback spans an outage of any length.
                first = min(answer.today, self.today) - timedelta(days=config.lookback_days)
                found[why] |= answer.days.since(first)
            if isinstance(answer, Read) and (due := self._outdated(config, answer, history)):
                found[due[0]] |= due[1]
        return {reason: days & wanted for reason, days in found.items() if days}

    def _outdated(
        self, config: TableConfig[Table], read: Read, history: History
    ) -> tuple[Reason, Days] | None:
        """The days of a read that a new one could add to, although nothing was restated."""
        if read.is_unconfirmed and (
            read.is_survey or self._refresh_reason(read, self._refresh_began(config))
        ):
            return Reason.UNCONFIRMED, read.days
        if config is self.settings.totals:
            return (Reason.REQUESTED, read.days) if self.request.mode is Mode.AUDIT else None
        if not read.fields >= fields_read(config.table):
            return Reason.NEW_FIELD, read.days
        if read.is_withheld:
            with_rows = [r.sequence for r in history.reads if r.rows and not r.is_withheld]
            has_opted_in = min(with_rows, default=-1) > read.sequence
            if has_opted_in or self._audited_since(read):
                return Reason.LOOK_AGAIN, read.days
        audit = self._last_audit
        audited_on = self.today if self.request.mode is Mode.AUDIT else audit and audit.today
        if audited_on and read.unsettled:
            last = min(audited_on, self.today) - timedelta(days=SETTLING_DAYS)
            return Reason.SETTLED, (read.days & read.unsettled).until(last)
        return None

    def _to_read_again(self, events: Sequence[ReadAgain], refresh_began: int) -> Days:
        """The days of these events that an audit is to read, or whose interval is over."""
        return days_of_all(
            each
            for each in events
            if (_is_urgent(each) and self._audited_since(each))
            or (self._refresh_reason(each, refresh_began) and self._interval_is_over(each))
        )

    def _interval_is_over(self, event: ReadAgain) -> bool:
        """The interval doubles, and one read always comes 24 hours after the first answer."""
        lasted = event.at - event.since
        if lasted >= LOOKS_END_AFTER and not _is_urgent(event):
            return False
        if isinstance(event, SecondLook):
            wait = max(lasted, WAIT)
        elif lasted < _ALWAYS_RETRIED_FOR:
            wait = timedelta()
        else:
            wait = min(lasted, WAIT - lasted) if lasted < WAIT else lasted
        return abs(self.request.now - event.at) >= wait

    def _objects(self, config: TableConfig[ObjectTable], history: History) -> Reasons:
        mode, wanted = self.request.mode, self.wanted(config)
        if self.read_in_this_sync(config):
            return {}
        if mode is Mode.ACCEPT:
            return {Reason.REQUESTED: wanted} if history.held else {}
        if history.failed or any(history.changed_after(read.revision) for read in history.reads):
            return {Reason.FAILED: wanted}
        if not history.reads:
            return {Reason.ROWS_GONE if history.missing else Reason.NEVER_READ: wanted}
        why = self._refresh_reason(history.reads[0], self._refresh_began(config))
        return {Reason.REQUESTED if mode.rereads else why: wanted} if why else {}

    def _rates(self, history: History) -> Reasons:
        """Each sync works out all rates anew. One day is marked due, only to get a run."""
        loaded = self.history(self.settings.totals).covered.until(self.today)
        found = {
            Reason.FAILED: history.failed & loaded,
            Reason.NEVER_READ: loaded - history.covered,
        }
        is_read = any(map(self._is_of_this_sync, (*history.reads, *history.failures)))
        if loaded and not is_read and self.request.mode not in (Mode.REPAIR, Mode.ACCEPT):
            found[Reason.REFRESHED] = Days.of([loaded.last])
        return found

    def _derived(self, config: TableConfig[DerivedTable]) -> Reasons:
        """Today is marked due, only to get a run. That run rebuilds every stale day."""
        if not (self.unbuilt(config) and self.ledger.exists(config.sources[0])):
            return {}
        return {Reason.SOURCE_CHANGED: Days.of([self.today])}

    def _refresh_reason(
        self, event: Event, refresh_began: int, routine: Reason = Reason.REFRESHED
    ) -> Reason | None:
        """Why to read again what every refresh reads again, if this request is to.

        A repair does so only if a refresh has begun since the event, and has not read it.
        """
        is_left = event.began < refresh_began
        if self.request.mode is Mode.REPAIR:
            return Reason.LEFT_UNREAD if is_left else None
        return Reason.LEFT_UNREAD if is_left and refresh_began < self.request.began else routine

    def _refresh_began(self, config: TableConfig[Table]) -> int:
        """The ledger's version when the table's last refresh began."""
        return max((r.began for r in self._refreshes if config.path in r.tables), default=-1)

    @cached_property
    def _refreshes(self) -> list[Refresh]:
        return self.ledger.refreshes(self.account)

    def _worth_trying(self, history: History, days: Days) -> Days:
        """Leaves out what has failed in this sync, or in a repair's backoff."""
        for failure in history.failures:
            # The repair sensor waits for a token that works, so that cause needs no backoff.
            backs_off = self.request.mode is Mode.REPAIR and failure.cause is not Cause.TOKEN
            is_recent = backs_off and abs(self.request.now - failure.at) <= history.backoff
            if is_recent or self._is_of_this_sync(failure):
                has_answered = any(answer.began >= failure.began for answer in history.answers)
                if failure.cause.extent is not Extent.DAYS and not has_answered:
                    return NO_DAYS
                days -= failure.days
        return days

    def _is_of_this_sync(self, event: Event) -> bool:
        return event.began >= self.request.began

    def _audited_since(self, event: Event) -> bool:
        audit = self._last_audit
        return self.request.mode is Mode.AUDIT or bool(audit and audit.began > event.began)

    @cached_property
    def _last_audit(self) -> Audit | None:
        return self.ledger.latest(Audit, account=self.account)

    @cached_property
    def _default_start(self) -> date:
        return default_start(self.ledger, self.request.now)


def _is_urgent(event: ReadAgain) -> bool:
    return isinstance(event, HeldBack) or (isinstance(event, Mismatch) and event.needs_attention)
