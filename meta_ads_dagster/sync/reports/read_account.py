"""The first two stages for one account: its totals, and then the days that they leave due."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from meta_ads_dagster.catalog import Report
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.graph import AccessDenied, ReadFailed, Throttled
from meta_ads_dagster.lake import NO_DAYS, Days
from meta_ads_dagster.ledger import Audit, Event, Notice
from meta_ads_dagster.planning import Due, Mode
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.concurrency import together
from meta_ads_dagster.sync.context import SyncContext
from meta_ads_dagster.sync.reports.fetch import fetch, worth_asking
from meta_ads_dagster.sync.reports.pages import Part
from meta_ads_dagster.sync.reports.reconcile import differences, stored_buckets
from meta_ads_dagster.sync.reports.shared_requests import RequestGroup
from meta_ads_dagster.sync.reports.stage import Fetched
from meta_ads_dagster.sync.reports.stored_totals import StoredTotals
from meta_ads_dagster.sync.reports.sums import Summaries
from meta_ads_dagster.sync.reports.totals import AccountTotals, read_totals, restatements

_CHANGED_ROWS = "The stored rows no longer add up to Meta's totals, so their days are read again."


@dataclass(frozen=True)
class AccountAnswers:
    account: str
    totals: AccountTotals | None = None
    fetched: Sequence[Fetched] = ()
    events: Sequence[Event] = ()
    """They are recorded whether or not any commit succeeds."""
    unread_paths: Sequence[str] = ()
    """The tables for which days were due, and the totals' failure left them unread."""


async def read_account(
    context: SyncContext,
    account: Account,
    groups: Sequence[RequestGroup],
    stored_totals: StoredTotals,
    stored_sums: Mapping[str, Summaries],
) -> AccountAnswers:
    configs = [config for group in groups for config in group.configs]
    stored_days = {c.path: _stored_days(stored_sums[c.path], account.id) for c in configs}
    due = context.due(account.id)
    try:
        # Insights have a quota of their own, and can do with the last known time zone.
        with suppress(Throttled):
            await account.describe()
        due = replace(due, today=account.today)
        if not (days := _totals_to_read(context, due, configs, stored_days)):
            return AccountAnswers(account.id)
        totals = await read_totals(account, due, stored_totals, days)
        for part in totals.parts:
            if isinstance(part.error, AccessDenied | Throttled):
                raise part.error
    except ReadFailed as error:
        return _unread(context, due, configs, error)

    # After any other error in the totals the reports go ahead, and no day is taken for empty.
    events = list(_totals_events(context, due, totals))
    if (warning := account.client.version_warning) and due.today in totals.days:
        # The next sync reads this day again, which ends the notice unless Meta repeats it.
        path, newest = context.settings.totals.path, Days.of([due.today])
        events.append(
            context.event(Notice, path, account.id, newest, cause="api_version", message=warning)
        )
    # The step records the restatements, since it may yet read the totals a second time.
    due = replace(due, ledger=due.ledger.after([*events, *restatements(context, due, totals)]))
    if context.request.mode is Mode.AUDIT:
        losses: list[Event] = []
        for config in configs:
            losses += _changed_rows(context, due, config, totals, stored_sums[config.path])
        events += losses
        due = replace(due, ledger=due.ledger.after(losses))

    async def read(group: RequestGroup) -> list[Fetched]:
        each = (_to_fetch(context, due, c, totals, stored_days[c.path]) for c in group.configs)
        tables = [fetched for fetched in each if fetched.due]
        answer = fetch(account, group.report, tables, totals.delivered)
        return await account.tally.reading((table.config.path for table in tables), answer)

    answers = await together(map(read, groups))
    fetched = [each for of_group in answers for each in of_group]
    unread_paths = [] if totals.days else [context.settings.totals.path]
    return AccountAnswers(account.id, totals, fetched, events, unread_paths)


def _unread(
    context: SyncContext, due: Due, configs: Sequence[TableConfig[Report]], error: ReadFailed
) -> AccountAnswers:
    """The answers of an account whose totals could not be read at all."""
    due_days = {config.path: _due_in_run(context, due, config) for config in configs}
    due_days[context.settings.totals.path] = _totals_due(context, due)
    events: list[Event] = []
    for path, days in due_days.items():
        events += context.failure(path, due.account, days, error)
    paths = [path for path, days in due_days.items() if days]
    return AccountAnswers(due.account, events=events, unread_paths=paths)


def _stored_days(summaries: Summaries, account: str) -> Days:
    buckets = summaries.get(account, {}).items()
    return Days.union(Days.between(since, summary.until) for since, summary in buckets)


def _due_in_run(context: SyncContext, due: Due, config: TableConfig[Report]) -> Days:
    days = due.report(config)
    return days if context.request.mode is Mode.FULL_REFRESH else days & context.days


def _totals_due(context: SyncContext, due: Due) -> Days:
    """Besides the run's range, the stored days that are due to be compared."""
    config = context.settings.totals
    if config.path not in context.paths:
        return NO_DAYS
    days = _due_in_run(context, due, config)
    if not context.request.mode.rereads:
        days |= due.report(config) & due.history(config).covered
    return days


def _totals_to_read(
    context: SyncContext,
    due: Due,
    configs: Sequence[TableConfig[Report]],
    stored_days: Mapping[str, Days],
) -> Days:
    """The totals' own days, and those of every bucket that they may make due."""
    days = own = _totals_due(context, due)
    for config in configs:
        if config.is_for(due.account):
            may_be_due = _due_in_run(context, due, config) | (own & context.days)
            days |= due.buckets(config, stored_days[config.path]).widen(may_be_due)
    return days.filled()


def _totals_events(context: SyncContext, due: Due, totals: AccountTotals) -> Iterator[Event]:
    config = context.settings.totals
    errors = [(part.days, part.error) for part in totals.parts if part.error]
    if config.path in context.paths:
        unwritable = [(totals.days, error)] if (error := context.error(config)) else []
        for days, each in (*errors, *unwritable):
            yield from context.failure(config.path, due.account, days, each)
    if context.request.mode is Mode.AUDIT and not errors and context.request.tables is None:
        yield context.event(Audit, "", due.account, NO_DAYS, today=due.today)


def _changed_rows(
    context: SyncContext,
    due: Due,
    config: TableConfig[Report],
    totals: AccountTotals,
    stored: Summaries,
) -> Iterator[Event]:
    """An audit sums the stored rows, since the ledger cannot vouch for them."""
    history = due.history(config)
    just_read = Days.union(r.days for r in history.reads if r.at >= context.request.started_at)
    finished = history.finished - history.withheld - just_read
    days = (finished & totals.days & due.wanted(config)) - due.report(config)
    buckets = list(stored_buckets(stored.get(due.account, {}), days))
    found = differences(config.table, due.account, buckets, totals.by_day)
    if changed := Days.union(difference.days for difference in found):
        yield context.invalidation(
            config.path, account_id=due.account, days=changed, message=_CHANGED_ROWS
        )


def _to_fetch(
    context: SyncContext, due: Due, config: TableConfig[Report], totals: AccountTotals, stored: Days
) -> Fetched:
    buckets, wanted = due.buckets(config, stored), _due_in_run(context, due, config)
    days = buckets.widen(wanted)
    if error := context.error(config):
        return Fetched(config, due.account, buckets, days, parts=[Part(days, error=error)])
    asked = buckets.widen(worth_asking(days, totals.empty - stored))
    return Fetched(config, due.account, buckets, days, asked)
