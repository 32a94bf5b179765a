"""Cutting what is due into runs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

from dateutil.relativedelta import relativedelta

from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.planning.due import Due, Reasons
from meta_ads_dagster.planning.request import Mode, SyncRequest
from meta_ads_dagster.wording import count

_RECENT = timedelta(days=30)
_ONE_RUN = timedelta(days=62)
"""Up to this much history, a second run would cost more calls than it saves waiting."""
_CHUNK_MONTHS = 12
_LONGEST_IDLE_STRETCH = timedelta(days=31)
"""Dagster records every partition of a run's range, due or not, so a range skips longer ones."""

_Due = dict[tuple[str, str], Reasons]


@dataclass(frozen=True)
class PlannedRun:
    """Tables to materialize over a range of partitions."""

    days: Days
    reasons: Mapping[tuple[str, str], Reasons]
    """By table and account, the due days that the run loads."""
    paths: tuple[str, ...]
    reads_objects: bool = False

    @cached_property
    def due(self) -> dict[tuple[str, str], Days]:
        return {pair: Days.union(reasons.values()) for pair, reasons in self.reasons.items()}

    @property
    def accounts(self) -> list[str]:
        return sorted({account for _, account in self.reasons})

    def __str__(self) -> str:
        """For example: objects (9 tables, 2 accounts)."""
        size = f"{count(len(self.paths), 'table')}, {count(len(self.accounts), 'account')}"
        return f"{'objects' if self.reads_objects else self.days} ({size})"


@dataclass(frozen=True)
class Planner:
    """Works out from the ledger what a request has yet to load."""

    settings: Settings
    ledger: Ledger
    request: SyncRequest

    def due(self, account: str) -> Due:
        return Due(self.settings, self.ledger, self.request, account)

    def runs(self, accounts: Sequence[str]) -> list[PlannedRun]:
        """The runs that would load what is due: the objects, the last month or so, older days."""
        purged = self.ledger.purged_since(self.request.began, accounts)
        if not (dues := [self.due(account) for account in accounts if account not in purged]):
            return []
        today, runs = max(due.today for due in dues), []
        tables = [config for config in self.settings.tables if config.path in self.chosen]

        without_days = [config for config in tables if not config.table.has_days]
        if objects := self._due(dues, without_days):
            paths = self._run_paths(objects).intersection(c.path for c in without_days)
            runs.append(PlannedRun(Days.of([today]), objects, tuple(sorted(paths)), True))

        reports = self._due(dues, [config for config in tables if config.table.has_days])
        if from_meta := {k: v for k, v in reports.items() if not self.settings.table(k[0]).sources}:
            # Any run builds all that is stale, so a derived table needs no days of its own.
            reports, waiting = from_meta, reports.keys() - from_meta.keys()
        else:
            waiting = set()
        all_days = Days.union(days for reasons in reports.values() for days in reasons.values())
        in_one_run = self.request.mode is Mode.FULL_REFRESH and all_days
        for chunk in [all_days.filled()] if in_one_run else _chunks(all_days, today):
            part = {
                pair: own
                for pair, reasons in reports.items()
                if (own := {why: days & chunk for why, days in reasons.items() if days & chunk})
            }
            runs.append(PlannedRun(chunk, part, tuple(sorted(self._run_paths({*part, *waiting})))))
        return runs

    def needs_audit(self, accounts: Sequence[str]) -> bool:
        """Whether a plain sync of every table should become an audit."""
        is_plain = self.request.mode is Mode.REFRESH and self.request.tables is None
        return is_plain and any(self.due(account).audit_is_overdue for account in accounts)

    @cached_property
    def chosen(self) -> set[str]:
        """The request's tables, the totals beside any report, and what is derived from them."""
        settings, asked = self.settings, self.request.tables
        chosen = {config.path for config in settings.tables} if asked is None else set(asked)
        if self.request.mode.rereads or self.request.mode is Mode.ACCEPT:
            # To read a derived table again is to read what gives it its rows.
            for config in reversed(settings.derived):
                if config.path in chosen:
                    chosen.update(config.sources[:1] if config.table.has_days else config.sources)
        chosen = self._with_downstream(chosen)
        # The rates cost no call to Meta, and go together with the tables that they convert.
        used = {source for path in chosen for source in settings.table(path).sources}
        return chosen | used.intersection(config.path for config in settings.rates)

    def _with_downstream(self, paths: set[str]) -> set[str]:
        if any(config.path in paths for config in self.settings.reports):
            paths = paths | {self.settings.totals.path}
        return {config.path for config in self.settings.with_downstream(paths)}

    def _run_paths(self, due: Collection[tuple[str, str]]) -> set[str]:
        return self._with_downstream({path for path, _ in due})

    def _due(self, dues: Sequence[Due], configs: Sequence[TableConfig[Table]]) -> _Due:
        found: _Due = {}
        for due in dues:
            for config in configs:
                reasons = due.reasons(config)
                if reasons and config is self.settings.totals and self.request.mode.compares:
                    # Any run compares the stored totals. One day stays due, only to get a run.
                    history, last = due.history(config), max(d.last for d in reasons.values())
                    stored = history.covered - history.unconfirmed - Days.of([last])
                    reasons = {why: days - stored for why, days in reasons.items() if days - stored}
                if reasons:
                    found[config.path, due.account] = reasons
        return found


def _chunks(days: Days, today: date) -> Iterator[Days]:
    """Unbroken ranges that hold all the days, newest first, cut where Delta's partitions are."""
    while days:
        if days.first > today - _ONE_RUN:
            since = days.first
        elif days.last >= today - _RECENT:
            since = (today - _RECENT).replace(day=1)
        else:
            since = days.last - relativedelta(months=_CHUNK_MONTHS - 1, day=1)
        spans = list(days.since(since).spans())
        first, last = spans.pop()
        while spans and first - spans[-1][1] <= _LONGEST_IDLE_STRETCH:
            first = spans.pop()[0]
        chunk = Days.between(first, last)
        yield chunk
        days -= chunk
