"""Works out which days of a table still need loading, for one account."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from itertools import takewhile

from meta_ads_dagster.catalog import SETTLING_DAYS, DerivedTable, ObjectTable, Report, Table, Totals
from meta_ads_dagster.config import Settings, TableConfig, is_config_of
from meta_ads_dagster.lake import NO_DAYS, Days
from meta_ads_dagster.ledger import (
    Audit,
    Cause,
    History,
    Ledger,
    Mismatch,
    Read,
    Restatement,
    fields_read,
)
from meta_ads_dagster.planning.buckets import (
    DEFAULT_HISTORY,
    FIRST_DAY,
    Buckets,
    oldest_day,
)
from meta_ads_dagster.planning.derived import unbuilt_days
from meta_ads_dagster.planning.request import Mode, SyncRequest

AUDIT_INTERVAL = timedelta(days=7)

_ALWAYS_RETRIED_FOR = timedelta(hours=1)
# These lie in the rows of certain days, and say nothing of the account's other days.
_CAUSES_BOUND_TO_DAYS = (Cause.TOO_MUCH_DATA, Cause.BAD_VALUE)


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


@dataclass(frozen=True)
class Due:
    """What is due for one account, as of its own `today`."""

    settings: Settings
    ledger: Ledger
    request: SyncRequest
    account: str
    today: date

    def start(self, config: TableConfig[Table]) -> date:
        """The totals begin with the account's earliest report."""
        if isinstance(config.table, Totals) and (reports := self.settings.reports):
            own = [report for report in reports if report.is_for(self.account)]
            return min(self.start(report) for report in own or reports)
        start = config.start_date or default_start(self.ledger, self.request.started_at)
        return max(start, FIRST_DAY)

    def history(self, config: TableConfig[Table]) -> History:
        return self.ledger.history(config.path, self.account)

    def buckets(self, config: TableConfig[Report], stored: Days = NO_DAYS) -> Buckets:
        stored |= self.history(config).covered
        return Buckets(config.table, self.start(config), self.today, stored)

    def wanted(self, config: TableConfig[Table]) -> Days:
        """The days that a table read from Meta should cover, and that Meta can still answer."""
        if not config.is_for(self.account):
            return NO_DAYS
        if is_config_of(config, Report) or is_config_of(config, Totals):
            return self.buckets(config).days
        return self.until_today

    @property
    def yesterday(self) -> date:
        """The last day that can be missing. Today has only begun, and the next refresh reads it."""
        return self.today - timedelta(days=1)

    @property
    def until_today(self) -> Days:
        """What a read of objects covers: they have no days, only changes up to one."""
        return Days.between(FIRST_DAY, self.today)

    def report(self, config: TableConfig[Report]) -> Days:
        history, wanted = self.history(config), self.request.among(self.wanted(config), self.today)
        if self.request.mode is Mode.REPAIR and history.answers:
            wanted = wanted.until(self.yesterday) | (wanted & history.failed)
        current = Days.union(self._current_days(history, config))
        retries = Days.union(m.days for m in history.mismatches if self._retries(m, history))
        retries |= Days.union(n.days for n in history.notices if self._audited_since(n.at))
        return self._worth_trying(history, wanted - (current - history.failed - retries))

    def objects(self, config: TableConfig[ObjectTable]) -> bool:
        history = self.history(config)
        last = history.last_read_at
        if last and (last >= self.request.started_at or self.request.mode is Mode.REPAIR):
            return bool(self._worth_trying(history, history.failed))
        return config.is_for(self.account) and bool(self._worth_trying(history, self.until_today))

    def derived(self, config: TableConfig[DerivedTable]) -> Days:
        unbuilt = unbuilt_days(self.ledger, config, self.account)
        return self._worth_trying(self.history(config), unbuilt | self.resupplied(config))

    def resupplied(self, config: TableConfig[DerivedTable]) -> Days:
        """An input from outside the lake may change at any time, so each sync looks at it once.

        That makes only the newest day due, and any that failed. Its build finds the other days.
        """
        history, loaded = self.history(config), self.history(self.settings.totals).covered
        if not (config.table.supplied and loaded):
            return NO_DAYS
        newest = NO_DAYS if self.request.mode is Mode.REPAIR else Days.of([loaded.last])
        return (newest - history.answered_since(self.request.started_at)) | history.failed

    def can_try(self, config: TableConfig[Table]) -> bool:
        """Whether the table is free of recent failures that would stop any read of it."""
        return bool(self._worth_trying(self.history(config), self.until_today))

    @property
    def audit_is_overdue(self) -> bool:
        """A first load counts as an audit."""
        reads = self.history(self.settings.totals).reads
        last = self._last_audit or (reads[-1] if reads else None)
        return last is not None and self.request.started_at - last.at > AUDIT_INTERVAL

    def _current_days(self, history: History, config: TableConfig[Report]) -> Iterator[Days]:
        """The days of each answer that need not be read again."""
        is_totals, fields = isinstance(config.table, Totals), fields_read(config.table)
        rereads, known = self.request.mode.rereads, self._known_current_days
        for answer in history.answers:
            if answer.at >= self.request.started_at:
                yield answer.days
            elif not rereads and (is_totals or not self._lacks_data(answer, fields, history)):
                refreshes = self._refreshes(answer.at, history)
                is_provisional = isinstance(answer, Read) and answer.is_provisional
                rule = (config.lookback_days, is_totals, is_provisional, refreshes)
                key = (answer.at, answer.days, answer.today, rule)
                if (days := known.get(key)) is None:
                    days = known[key] = self._not_stale(answer, *rule)
                yield days

    @cached_property
    def _known_current_days(self) -> dict[object, Days]:
        """An account's reports are mostly read together, and so go stale together."""
        return {}

    def _not_stale(
        self,
        answer: Read | Mismatch,
        lookback_days: int,
        is_totals: bool,
        is_provisional: bool,
        refreshes: bool,
    ) -> Days:
        # Counted from the day of the read, the lookback also spans an outage of any length.
        lookback = answer.days.since(answer.today - timedelta(days=lookback_days))
        if is_provisional:
            lookback = answer.days
        if is_totals:
            stale = answer.days if self.request.mode is Mode.AUDIT else lookback
        else:
            stale = lookback | self.restated_since(answer.at) | self._settled_since(answer)
        return answer.days - (stale if refreshes else stale - lookback)

    def _lacks_data(self, read: Read | Mismatch, fields: frozenset[str], history: History) -> bool:
        """Whether the table has gained a field since, or a withheld breakdown may now answer."""
        if not isinstance(read, Read):
            return False
        if not read.fields >= fields:
            return True
        if not read.is_withheld:
            return False
        with_rows = [r.at for r in history.reads if r.rows and not r.is_withheld]
        return (bool(with_rows) and min(with_rows) > read.at) or self._audited_since(read.at)

    def _refreshes(self, since: datetime, history: History) -> bool:
        """Whether this is a refresh, or takes up what a refresh since that moment has left.

        A scheduled refresh is one run, over the newest days alone.
        """
        return self.request.mode is not Mode.REPAIR or since < history.last_refreshed_at

    def _retries(self, mismatch: Mismatch, history: History) -> bool:
        """Each wait is as long as the mismatch has lasted, and every audit retries it."""
        if mismatch.at >= self.request.started_at or not history.answers:
            return False
        lasted = mismatch.at - mismatch.since
        waited = lasted < _ALWAYS_RETRIED_FOR or self.request.started_at - mismatch.at >= lasted
        return (waited and self._refreshes(mismatch.at, history)) or self._audited_since(
            mismatch.at
        )

    def _worth_trying(self, history: History, days: Days) -> Days:
        """Leaves out what has failed in this sync, or in a repair's backoff."""
        for failure in history.failures:
            since = self.request.started_at
            # The repair sensor waits for a token that works, so that cause needs no backoff.
            if self.request.mode is Mode.REPAIR and failure.cause is not Cause.TOKEN:
                since -= history.backoff
            if failure.at >= since:
                is_general = failure.cause not in _CAUSES_BOUND_TO_DAYS
                if is_general and not history.answered_since(failure.at):
                    return NO_DAYS
                days -= failure.days
        return days

    def restated_since(self, moment: datetime) -> Days:
        later = takewhile(lambda each: each.at > moment, self._restatements)
        return Days.union(each.days for each in later)

    @cached_property
    def _restatements(self) -> list[Restatement]:
        return self.ledger.events(Restatement, account=self.account)

    def _settled_since(self, answer: Read | Mismatch) -> Days:
        """The days that Meta could still restate when read, and no longer at the last audit."""
        audit = self._last_audit
        audited_on = self.today if self.request.mode is Mode.AUDIT else audit and audit.today
        if not audited_on:
            return NO_DAYS
        young = answer.days.since(answer.today - timedelta(days=SETTLING_DAYS - 1))
        return young.until(audited_on - timedelta(days=SETTLING_DAYS))

    def _audited_since(self, moment: datetime) -> bool:
        audit = self._last_audit
        is_audited = self.request.mode is Mode.AUDIT or bool(audit and audit.at > moment)
        return is_audited and moment < self.request.started_at

    @cached_property
    def _last_audit(self) -> Audit | None:
        return self.ledger.latest(Audit, account=self.account)
