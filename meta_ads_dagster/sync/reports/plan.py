"""Which days one step asks Meta for, and what the lake holds of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

import msgspec
import polars as pl

from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import Grain
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.schema import ACCOUNT, DAY
from meta_ads_dagster.ledger.events import Event, Invalidation
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.planning.due import Due
from meta_ads_dagster.planning.request import Mode
from meta_ads_dagster.sync.reports.extract import worth_asking
from meta_ads_dagster.sync.reports.pages import Part
from meta_ads_dagster.sync.reports.requests import request_groups
from meta_ads_dagster.sync.reports.staged import AccountTotals, Answer, Staged
from meta_ads_dagster.sync.reports.sums import (
    Summaries,
    add_up,
    as_summaries,
    differences,
    stored_buckets,
)
from meta_ads_dagster.sync.reports.totals import with_figures
from meta_ads_dagster.sync.step import Step

_Config = TableConfig[Report]
_CHANGED_ROWS = "The stored rows no longer add up to Meta's totals, so their days are read again."
_LONGEST_BUCKET_SHIFT = timedelta(days=31)


class Plan:
    """The planner chose the run's range. An account's totals decide which days in it are due."""

    def __init__(self, step: Step, configs: Collection[_Config], accounts: list[str]) -> None:
        self._step, self._run, self._accounts = step, step.run, accounts
        self.totals, self.reports = step.run.settings.totals, configs
        self.groups = request_groups(configs)
        self._audited: dict[tuple[str, str], pl.DataFrame] = {}
        """In an audit, by table and account, what the stored rows of all days add up to."""
        self._sums = {config.path: step.read(config, self._stored_sums) for config in configs}
        self._errors = {config.path: step.error(config) for config in configs}
        self.stored_totals = step.read(self.totals, self._stored_totals)
        """By account, every version of the days that may be read."""

    def due_days(self, due: Due, config: _Config) -> Days:
        """The table's due days that this run is to load."""
        days, mode = due.days(config), self._run.request.mode
        if config is self.totals and mode.compares:
            history = due.history(config)
            surveyed = days_of_all(read for read in history.reads if read.is_survey)
            return days & (self._run.days | (history.covered - surveyed))
        return days if mode is Mode.FULL_REFRESH else days & self._run.days

    def days_of_totals(self, due: Due) -> Days:
        """The totals' own days, and those of every bucket that they may make due."""
        days = own = self.due_days(due, self.totals)
        for config in (config for config in self.reports if config.is_for(due.account)):
            buckets = due.buckets(config, self._stored_days(config, due.account))
            days |= buckets.widen(self.due_days(due, config) | (own & self._run.days))
        return days.filled()

    def after_totals(self, due: Due, totals: AccountTotals) -> Due:
        """What is due once these totals are stored, which happens only at the end of the step."""
        path = self.totals.path
        pending = {"table_path": path, "revision": due.ledger.revision(path) + 1}
        due = self.after(due, (msgspec.structs.replace(each, **pending) for each in totals.events))
        if self._run.request.mode is not Mode.AUDIT:
            return due
        changed = [each for c in self.reports for each in self._changed_rows(due, c, totals)]
        self._step.note(changed)
        return self.after(due, changed)

    def after(self, due: Due, events: Iterable[Event]) -> Due:
        return replace(due, ledger=due.ledger.after(map(self._step.stamped, events)))

    def to_ask(self, due: Due, config: _Config, totals: AccountTotals) -> Answer:
        """An answer that has its days, and nothing from Meta yet."""
        stored = self._stored_days(config, due.account)
        buckets = due.buckets(config, stored)
        days = buckets.widen(self.due_days(due, config))
        answer = Answer(config, due.account, due.history(config), buckets, days)
        if error := self._errors[config.path]:
            return answer.with_parts([Part(days, error=error)])
        return replace(answer, asked=buckets.widen(worth_asking(days, totals.empty - stored)))

    def staged(self, answers: Sequence[Answer]) -> Iterator[Staged]:
        """Each table's answers, beside its stored rows."""
        for group in self.groups:
            for config in group.configs:
                own = {answer.account: answer for answer in answers if answer.config is config}
                days = Days.union(each.buckets.replaced_by(each.wanted) for each in own.values())
                stored = self._step.state.rows(config, days)
                yield Staged(config, group.report, own, stored, self._sums[config.path])

    def _stored_sums(self, config: _Config) -> Summaries:
        if config.path not in self._step.state.snapshots:
            return {}
        mode = self._run.request.mode
        is_cut = config.table.grain is Grain.DAY and mode is not Mode.FULL_REFRESH
        days = self._run.days if is_cut else EVERY_DAY
        rows = self._rows(config, EVERY_DAY if mode is Mode.AUDIT else days)
        sums = add_up(config.table, rows, with_columns=True)
        if mode is Mode.AUDIT:
            for (account,), own in sums.partition_by(ACCOUNT, as_dict=True).items():
                self._audited[config.path, str(account)] = own
            sums = sums.filter(pl.col(DAY).is_between(days.first, days.last))
        return as_summaries(sums)

    def _stored_totals(self, config: _Config) -> Mapping[str, pl.DataFrame]:
        days = Days.union(self.days_of_totals(self._step.due(id_)) for id_ in self._accounts)
        since = (days | self._run.days).first - _LONGEST_BUCKET_SHIFT
        rows = self._rows(config, EVERY_DAY.since(min(since, self._step.read_at.date())))
        versions = with_figures(self.totals.table, rows)
        found = versions.partition_by(ACCOUNT, as_dict=True)
        return defaultdict(versions.clear, {str(key[0]): own for key, own in found.items()})

    def _rows(self, config: _Config, days: Days) -> pl.LazyFrame:
        return self._step.state.rows(config, days).filter(pl.col(ACCOUNT).is_in(self._accounts))

    def _stored_days(self, config: _Config, account: str) -> Days:
        buckets = self._sums[config.path].get(account, {}).items()
        return Days.union(Days.between(since, summary.until) for since, summary in buckets)

    def _changed_rows(self, due: Due, config: _Config, totals: AccountTotals) -> Iterator[Event]:
        """An audit sums the stored rows, since the ledger cannot vouch for them."""
        history = due.history(config)
        known = history.withheld | history.held_back | days_of_all(history.mismatches)
        days = (history.finished & totals.days & due.wanted(config)) - totals.unconfirmed
        days -= known | due.read_in_this_sync(config) | due.days(config)
        sums = self._audited.get((config.path, due.account))
        stored = {} if sums is None else as_summaries(sums)[due.account]
        buckets = list(stored_buckets(stored, days))
        found = differences(config.table, due.account, buckets, totals.by_day)
        if changed := Days.union(difference.days for difference in found):
            path, account = config.path, due.account
            yield Invalidation(
                table_path=path, account_id=account, days=changed, message=_CHANGED_ROWS
            )
