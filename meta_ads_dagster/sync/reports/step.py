"""The step that loads the account totals and the reports, stage by stage."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache, partial

import msgspec
import polars as pl

from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import Grain
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.graph.errors import AccessDenied, ReadFailed, Throttled
from meta_ads_dagster.lake.days import EVERY_DAY, NO_DAYS, Days
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.ledger.events import Audit, Event, Invalidation, Notice
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.planning.due import Due
from meta_ads_dagster.planning.request import Mode
from meta_ads_dagster.sync.accounts import (
    Account,
    accounts_of,
    each_account,
    together,
    visit_accounts,
)
from meta_ads_dagster.sync.reports.audit import audit
from meta_ads_dagster.sync.reports.carry_over import carry_over
from meta_ads_dagster.sync.reports.extract import (
    extract,
    short_and_whole,
    with_deleted_ads,
    worth_asking,
)
from meta_ads_dagster.sync.reports.normalize import Part
from meta_ads_dagster.sync.reports.record import failures, report_load
from meta_ads_dagster.sync.reports.requests import RequestGroup, request_groups
from meta_ads_dagster.sync.reports.staged import AccountTotals, Answer, Staged
from meta_ads_dagster.sync.reports.sums import (
    Summaries,
    differences,
    stored_buckets,
    summarize,
)
from meta_ads_dagster.sync.reports.totals import (
    Reading,
    audit_totals,
    read_again,
    read_totals,
    versioned_rows,
    with_figures,
)
from meta_ads_dagster.sync.spool import open_spool
from meta_ads_dagster.sync.step import Connect, Load, Run, Step, failure, open_step

_Config = TableConfig[Report]
_CHANGED_ROWS = "The stored rows no longer add up to Meta's totals, so their days are read again."
_LONGEST_BUCKET_SHIFT = timedelta(days=31)


@dataclass(frozen=True)
class _Extracted:
    """One account after the first three stages."""

    account: Account
    due: Due
    """As of before its totals were read."""
    reading: Reading
    totals: AccountTotals
    answers: Sequence[Answer]


def sync_reports(run: Run, configs: Collection[_Config], connect: Connect) -> None:
    """The totals are read and stored with any report, since they judge it."""
    with open_step(run, [run.settings.totals, *configs]) as step, open_spool() as spool:
        ids = accounts_of(step, connect)
        for config in step.configs:
            step.convert(config)
        reports = _Reports(step, configs, ids)
        tables, totals = visit_accounts(step, connect, ids, spool, reports.stage)
        reports.load(tables, totals)


class _Reports:
    """The reports of one step, and what the lake holds of them."""

    def __init__(self, step: Step, configs: Collection[_Config], accounts: list[str]) -> None:
        self.step, self.run, self.configs = step, step.run, configs
        self.totals, self.groups = step.run.settings.totals, request_groups(configs)
        self.sums = {c.path: step.read(c, partial(self._stored_sums, accounts)) for c in configs}
        self.versions = step.read(self.totals, partial(self._stored_totals, accounts))
        self.unread: set[str] = set()
        """The tables for which days were due, and that a failure has left unread."""
        self.notices: list[Event] = []

    async def stage(self, accounts: list[Account]) -> tuple[list[Staged], dict[str, AccountTotals]]:
        """All stages that call Meta."""
        extracted = [each for each in await each_account(accounts, self._extract) if each]
        answers = [answer for each in extracted for answer in each.answers]
        tables = [
            self._staged(config, group.report, answers)
            for group in self.groups
            for config in group.configs
        ]
        totals = {each.account.id: each.totals for each in extracted}
        tables = await with_deleted_ads(accounts, tables, totals)
        checked = await together(self._with_second_reading(each, tables) for each in extracted)
        totals = dict(zip(totals, checked, strict=True))
        with storage_errors("read", self.run.lake.root):
            return await carry_over(accounts, tables, totals), totals

    def load(self, tables: Sequence[Staged], totals: Mapping[str, AccountTotals]) -> None:
        """Audits and commits each table. One for which nothing was due is still created."""
        step, revisions = self.step, self._load_totals(totals)

        @cache
        def whole_days(level: str, account: str) -> Days:
            own = (table for table in tables if table.request.level == level)
            return short_and_whole(own, account, totals[account])[1]

        for table in tables:
            step.note(failures(table))
            answers = [answer for answer in table.answers.values() if answer.days]
            if not (answers or (not table.answers and self._is_idle(table.config))):
                continue
            try:
                with storage_errors("read", self.run.lake.uri(table.config.path)):
                    verdicts = {a.account: audit(table, a, totals[a.account]) for a in answers}
                    whole = partial(whole_days, table.request.level)
                    step.load(report_load(table, verdicts, totals, revisions, whole))
            except LakeError as error:
                if step.state.is_overtaken_by_purge():
                    continue
                step.note(failure(table.config.path, a.account, a.days, error) for a in answers)

    async def _extract(self, account: Account) -> _Extracted | None:
        """Reads an account's totals, and then the days that they leave due."""
        due, stored = self.step.due(account.id), self._versions_of(account.id)
        try:
            # Insights have a quota of their own, and can do with the last known time zone.
            with suppress(Throttled):
                await account.describe()
            if account.today != due.today:
                due = replace(due, ledger=due.ledger.after([account.state]))
            if not (days := self._totals_to_read(due)):
                return None
            reading = await read_totals(account, due, stored, days)
            for part in reading.parts:
                if isinstance(part.error, AccessDenied | Throttled):
                    raise part.error
        except ReadFailed as error:
            for config in (self.totals, *self.configs):
                if days := self._due_in_run(due, config):
                    self._fail(config, account.id, days, error)
            return None

        # After any other error in the totals the reports go ahead, and no day is taken for empty.
        totals = audit_totals(reading, due, stored, self._accepted)
        if (warning := account.client.version_warning) and due.today in totals.days:
            # The next sync reads this day again, which ends the notice unless Meta repeats it.
            notice = Notice(days=Days.of([due.today]), cause="api_version", message=warning)
            self.notices.append(msgspec.structs.replace(notice, account_id=account.id))
        later = self._after_totals(account, due, reading, totals)
        if self.run.request.mode is Mode.AUDIT:
            losses = [loss for c in self.configs for loss in self._changed_rows(later, c, totals)]
            self.step.note(losses)
            later = replace(later, ledger=later.ledger.after(map(self.step.stamped, losses)))

        async def read(group: RequestGroup) -> list[Answer]:
            each = (self._to_ask(later, config, totals) for config in group.configs)
            tables = [answer for answer in each if answer.wanted]
            answers = extract(account, group.report, tables, totals)
            return await account.tally.reading((table.config.path for table in tables), answers)

        answers = [answer for some in await together(map(read, self.groups)) for answer in some]
        return _Extracted(account, due, reading, totals, answers)

    def _after_totals(
        self, account: Account, due: Due, reading: Reading, totals: AccountTotals
    ) -> Due:
        """Notes what became of the totals, and returns what is due once they are stored."""
        for part in reading.parts:
            if part.error:
                self._fail(self.totals, account.id, part.days, part.error)
        events: list[Event] = []
        is_audit = self.run.request.mode is Mode.AUDIT and reading.days
        is_whole = not any(part.error for part in reading.parts)
        # A first load counts as an audit.
        if (is_audit and is_whole) or not due.ledger.latest(Audit, account=account.id):
            events.append(Audit(account_id=account.id, today=due.today))
        self.step.note(events)
        path = self.totals.path
        pending = {"table_path": path, "revision": due.ledger.revision(path) + 1}
        events += (msgspec.structs.replace(event, **pending) for event in totals.events)
        return replace(due, ledger=due.ledger.after(map(self.step.stamped, events)))

    async def _with_second_reading(
        self, own: _Extracted, tables: Sequence[Staged]
    ) -> AccountTotals:
        stored = self._versions_of(own.account.id)
        reading = await read_again(own.account, own.due, stored, own.reading, own.totals, tables)
        if reading is own.reading:
            return own.totals
        return audit_totals(reading, own.due, stored, self._accepted)

    def _load_totals(self, totals: Mapping[str, AccountTotals]) -> dict[str, int]:
        """Returns, by account, the revision of the totals that the reports are judged by."""
        step, config, before = self.step, self.totals, self.step.ledger.revision(self.totals.path)
        read, commit = {account: each for account, each in totals.items() if each.days}, None
        if error := step.error(config):
            step.note(failure(config.path, id_, each.days, error) for id_, each in read.items())
        elif read or self._is_idle(config):
            days = Days.union(each.days for each in read.values())
            rows, scope = versioned_rows(step.state.rows(config, days), read, step.read_at)
            events = [event for each in read.values() for event in each.events]
            kept = Scope({account: each.kept for account, each in read.items()})
            commit = step.load(Load(config, rows, scope, events + self.notices, kept))
        # Where another run's totals have won, these reports were not judged by them.
        after, scope = (
            step.ledger.revision(config.path),
            Scope({a: t.days for a, t in totals.items()}),
        )
        lost = scope - commit.won(scope) if commit else scope
        return {account: before if account in lost else after for account in totals}

    def _stored_sums(self, accounts: list[str], config: _Config) -> Summaries:
        if config.path not in self.step.state.snapshots:
            return {}
        covers_all_days = self.run.request.mode in (Mode.AUDIT, Mode.FULL_REFRESH)
        is_cut = config.table.grain is Grain.DAY and not covers_all_days
        rows = self.step.state.rows(config, self.run.days if is_cut else EVERY_DAY)
        return summarize(
            config.table, rows.filter(pl.col(ACCOUNT).is_in(accounts)), with_columns=True
        )

    def _stored_totals(self, accounts: list[str], config: _Config) -> dict[str, pl.DataFrame]:
        """By account, and under "" for one that has none, the versions of the days to be read."""
        days = Days.union(self._totals_to_read(self.step.due(account)) for account in accounts)
        since = min((days | self.run.days).first - _LONGEST_BUCKET_SHIFT, self.step.read_at.date())
        rows = self.step.state.rows(config, EVERY_DAY.since(since))
        versions = with_figures(self.totals.table, rows.filter(pl.col(ACCOUNT).is_in(accounts)))
        found = versions.partition_by(ACCOUNT, as_dict=True)
        return {"": versions.clear()} | {str(key[0]): own for key, own in found.items()}

    def _versions_of(self, account: str) -> pl.DataFrame:
        return self.versions.get(account, self.versions[""])

    def _stored_days(self, config: _Config, account: str) -> Days:
        buckets = self.sums[config.path].get(account, {}).items()
        return Days.union(Days.between(since, summary.until) for since, summary in buckets)

    def _due_in_run(self, due: Due, config: _Config) -> Days:
        days, mode = due.days(config), self.run.request.mode
        if config is self.totals and mode.compares:
            return days & (self.run.days | due.history(config).covered - self._surveyed(due))
        return days if mode is Mode.FULL_REFRESH else days & self.run.days

    def _surveyed(self, due: Due) -> Days:
        return days_of_all(read for read in due.history(self.totals).reads if not read.fields)

    def _totals_to_read(self, due: Due) -> Days:
        """The totals' own days, and those of every bucket that they may make due."""
        days = own = self._due_in_run(due, self.totals)
        for config in self.configs:
            if config.is_for(due.account):
                may_be_due = self._due_in_run(due, config) | (own & self.run.days)
                days |= due.buckets(config, self._stored_days(config, due.account)).widen(
                    may_be_due
                )
        return days.filled()

    def _to_ask(self, due: Due, config: _Config, totals: AccountTotals) -> Answer:
        stored = self._stored_days(config, due.account)
        buckets = due.buckets(config, stored)
        days = buckets.widen(self._due_in_run(due, config))
        if error := self.step.error(config):
            return Answer(config, due, buckets, days, parts=[Part(days, error=error)])
        asked = buckets.widen(worth_asking(days, totals.empty - stored))
        return Answer(config, due, buckets, days, asked)

    def _staged(self, config: _Config, request: Report, answers: Sequence[Answer]) -> Staged:
        own = {answer.account: answer for answer in answers if answer.config is config}
        days = Days.union(answer.buckets.replaced_by(answer.wanted) for answer in own.values())
        return Staged(
            config, request, own, self.step.state.rows(config, days), self.sums[config.path]
        )

    def _changed_rows(self, due: Due, config: _Config, totals: AccountTotals) -> Iterator[Event]:
        """An audit sums the stored rows, since the ledger cannot vouch for them."""
        history = due.history(config)
        known = history.withheld | history.held_back | days_of_all(history.mismatches)
        days = (history.finished & totals.days & due.wanted(config)) - totals.unconfirmed
        days -= known | due.read_in_this_sync(config) | due.days(config)
        buckets = list(stored_buckets(self.sums[config.path].get(due.account, {}), days))
        found = differences(config.table, due.account, buckets, totals.by_day)
        if changed := Days.union(difference.days for difference in found):
            path, account = config.path, due.account
            yield Invalidation(
                table_path=path, account_id=account, days=changed, message=_CHANGED_ROWS
            )

    @property
    def _accepted(self) -> Days:
        return self.run.days if self.run.request.mode is Mode.ACCEPT else NO_DAYS

    def _fail(self, config: _Config, account: str, days: Days, error: Exception) -> None:
        self.unread.add(config.path)
        self.step.note([failure(config.path, account, days, error)])

    def _is_idle(self, config: _Config) -> bool:
        return config.path not in self.unread and not self.step.state.error(config)
