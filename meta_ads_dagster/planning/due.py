"""Works out which days of a table are due for one account, and why."""

from collections import defaultdict
from dataclasses import dataclass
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
    HeldBack,
    Mismatch,
    Read,
    ReadAgain,
    SecondLook,
    fields_read,
)
from meta_ads_dagster.ledger.history import LOOKS_END_AFTER, History, Ledger, days_of_all
from meta_ads_dagster.planning.buckets import DEFAULT_HISTORY, FIRST_DAY, Buckets, oldest_day
from meta_ads_dagster.planning.request import Mode, SyncRequest

AUDIT_INTERVAL = timedelta(days=7)

_ALWAYS_RETRIED_FOR = timedelta(hours=1)
# These lie in the rows of certain days, and say nothing of the account's other days.
_CAUSES_BOUND_TO_DAYS = (Cause.TOO_MUCH_DATA, Cause.RATES)


class Reason(StrEnum):
    """Why a day is due. A day that has several is given the first."""

    REQUESTED = "asked for"
    FAILED = "last read failed"
    ROWS_GONE = "stored rows gone"
    NEVER_READ = "never read"
    RESTATED = "restated"
    UNRESOLVED = "held back, unconfirmed or mismatched"
    NEW_FIELD = "new field"
    LOOKBACK = "in the lookback"
    REFRESHED = "read at every refresh"
    SETTLED = f"turned {SETTLING_DAYS} days old"
    LOOK_AGAIN = "second look"
    SOURCE_CHANGED = "source changed"


Reasons = dict[Reason, Days]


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


def can_be_accepted(doubt: HeldBack | Mismatch) -> bool:
    """A mismatch can, once Meta has stood by it for a day."""
    return isinstance(doubt, HeldBack) or (doubt.needs_attention and doubt.at - doubt.since >= WAIT)


@dataclass(frozen=True)
class Due:
    """What is due for one account."""

    settings: Settings
    ledger: Ledger
    request: SyncRequest
    account: str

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
            return self.buckets(config).days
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
        for reason in Reason if left else ():
            if days := found.get(reason, NO_DAYS) & left:
                reasons[reason], left = days, left - days
        return reasons

    def restated(self, config: TableConfig[Table]) -> Days:
        """The days of a report whose totals have changed since they judged its answer."""
        totals = self.history(self.settings.totals)
        if config is self.settings.totals or not totals.changes:
            return NO_DAYS
        answers = self.history(config).answers
        return Days.union(a.days & totals.changed_after(a.totals_revision) for a in answers)

    def unbuilt(self, config: TableConfig[Table]) -> list[Days]:
        """The entries of `Ledger.unbuilt` that concern this account."""
        stale = self.ledger.unbuilt.get(config.path, {})
        return [stale[account] for account in ("", self.account) if account in stale]

    def read_in_this_sync(self, config: TableConfig[Table]) -> Days:
        """The short answer that confirms empty totals asks for no fields, and does not count."""
        answers = (a for a in self.history(config).answers if isinstance(a, HeldBack) or a.fields)
        return days_of_all(filter(self._is_of_this_sync, answers))

    @property
    def audit_is_overdue(self) -> bool:
        """A first load counts as an audit."""
        audit = self._last_audit
        return audit is not None and abs(self.request.now - audit.at) > AUDIT_INTERVAL

    def _report(self, config: TableConfig[Table], history: History) -> Reasons:
        mode = self.request.mode
        wanted = self.request.among(self.wanted(config), self.today)
        wanted -= self.read_in_this_sync(config)
        if mode.rereads:
            return {Reason.REQUESTED: wanted}
        doubts: list[HeldBack | Mismatch] = [*history.held, *history.mismatches]
        if mode is Mode.ACCEPT:
            accepted = days_of_all(doubt for doubt in doubts if can_be_accepted(doubt))
            following = self.restated(config) & self.read_in_this_sync(self.settings.totals)
            return {Reason.REQUESTED: wanted & accepted, Reason.RESTATED: wanted & following}
        # Today is left to the next refresh, unless the last one has failed to read anything.
        if mode is Mode.REPAIR and any(
            a.at >= self.request.refresh_asked_at for a in history.answers
        ):
            wanted = wanted.until(self.yesterday) | (wanted & history.failed)

        found: Reasons = defaultdict(Days)
        found[Reason.FAILED] = history.failed
        found[Reason.ROWS_GONE] = history.lost - history.held_back
        found[Reason.NEVER_READ] = wanted - days_of_all(history.answers)
        found[Reason.RESTATED] = self.restated(config)
        found[Reason.UNRESOLVED] = days_of_all(d for d in doubts if self._looks_again(d))
        again = (each for each in history.second_looks if self._looks_again(each))
        audited = (notice for notice in history.notices if self._audited_since(notice))
        found[Reason.LOOK_AGAIN] = days_of_all((*again, *audited))
        for answer in history.answers:
            # For one, a run has committed these days, and has died or has yet to record them.
            found[Reason.LOOK_AGAIN] |= answer.days & history.changed_after(answer.revision)
            if self._refreshes(answer):
                # Counted from the day of the read, the lookback spans an outage of any length.
                first = min(answer.today, self.today) - timedelta(days=config.lookback_days)
                found[Reason.LOOKBACK] |= answer.days.since(first)
            if isinstance(answer, Read) and (due := self._outdated(config, answer, history)):
                found[due[0]] |= due[1]
        return {reason: days & wanted for reason, days in found.items()}

    def _outdated(
        self, config: TableConfig[Table], read: Read, history: History
    ) -> tuple[Reason, Days] | None:
        """The days of a read that a new one could add to, although nothing was restated."""
        if read.is_unconfirmed and (self._refreshes(read) or not read.fields):
            return Reason.UNRESOLVED, read.days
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

    def _looks_again(self, doubt: ReadAgain) -> bool:
        """The interval doubles, and one read always comes 24 hours after the first answer."""
        lasted = doubt.at - doubt.since
        is_urgent = isinstance(doubt, HeldBack) or (
            isinstance(doubt, Mismatch) and doubt.needs_attention
        )
        if is_urgent and self._audited_since(doubt):
            return True
        if lasted >= LOOKS_END_AFTER and not is_urgent:
            return False
        if isinstance(doubt, SecondLook):
            wait = max(lasted, WAIT)
        elif lasted < _ALWAYS_RETRIED_FOR:
            wait = timedelta()
        else:
            wait = min(lasted, WAIT - lasted) if lasted < WAIT else lasted
        return abs(self.request.now - doubt.at) >= wait and self._refreshes(doubt)

    def _objects(self, config: TableConfig[ObjectTable], history: History) -> Reasons:
        mode, wanted = self.request.mode, self.wanted(config)
        if self.read_in_this_sync(config):
            return {}
        if mode is Mode.ACCEPT:
            return {Reason.REQUESTED: wanted} if history.held else {}
        if history.failed or any(history.changed_after(read.revision) for read in history.reads):
            return {Reason.FAILED: wanted}
        if not history.reads:
            return {Reason.ROWS_GONE if history.lost else Reason.NEVER_READ: wanted}
        if mode is Mode.REPAIR and history.reads[0].at >= self.request.refresh_asked_at:
            return {}
        return {Reason.REQUESTED if mode.rereads else Reason.REFRESHED: wanted}

    def _rates(self, history: History) -> Reasons:
        """A rate may be corrected at any time, so each sync compares them all, on any one day."""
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
        """Any run builds all that is stale, so it needs only one day of its range."""
        if not (self.unbuilt(config) and self.ledger.exists(config.sources[0])):
            return {}
        return {Reason.SOURCE_CHANGED: Days.of([self.today])}

    def _refreshes(self, event: Event) -> bool:
        """Whether this is a refresh, or takes up what a refresh since the event has left.

        A scheduled refresh is one run, over the newest days alone.
        """
        request = self.request
        is_left = event.at < request.refresh_asked_at or event.began < self._last_refresh_began
        return request.mode is not Mode.REPAIR or is_left

    @cached_property
    def _last_refresh_began(self) -> int:
        """A read of today alone is no refresh, and leaves no lookback for a repair to finish."""
        answers = self.history(self.settings.totals).answers
        wider = [each for each in answers if each.days.first < each.today <= each.days.last]
        return max((answer.began for answer in wider), default=-1)

    def _worth_trying(self, history: History, days: Days) -> Days:
        """Leaves out what has failed in this sync, or in a repair's backoff."""
        for failure in history.failures:
            # The repair sensor waits for a token that works, so that cause needs no backoff.
            backs_off = self.request.mode is Mode.REPAIR and failure.cause is not Cause.TOKEN
            is_recent = backs_off and abs(self.request.now - failure.at) <= history.backoff
            if is_recent or self._is_of_this_sync(failure):
                has_answered = any(answer.began >= failure.began for answer in history.answers)
                if failure.cause not in _CAUSES_BOUND_TO_DAYS and not has_answered:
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
