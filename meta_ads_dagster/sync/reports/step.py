"""The step that loads the account totals and the reports, stage by stage."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.graph.errors import AccessDenied, ReadFailed, Throttled
from meta_ads_dagster.graph.running import together
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.ledger.events import Audit
from meta_ads_dagster.planning.request import Mode
from meta_ads_dagster.sync.accounts import Account, accounts_of, each_account, visit_accounts
from meta_ads_dagster.sync.load import Load
from meta_ads_dagster.sync.reports.audit import audit
from meta_ads_dagster.sync.reports.carry_over import carry_over
from meta_ads_dagster.sync.reports.deleted_ads import short_and_whole, with_deleted_ads
from meta_ads_dagster.sync.reports.extract import extract, follow_up_opt_in
from meta_ads_dagster.sync.reports.load import failures, report_load
from meta_ads_dagster.sync.reports.plan import Plan
from meta_ads_dagster.sync.reports.requests import RequestGroup
from meta_ads_dagster.sync.reports.staged import AccountTotals, Answer, Staged
from meta_ads_dagster.sync.reports.totals import TotalsReader, versioned_rows
from meta_ads_dagster.sync.spool import open_spool
from meta_ads_dagster.sync.step import Connect, Run, Step, failure, open_step

_Totals = Mapping[str, AccountTotals]


def sync_reports(run: Run, configs: Collection[TableConfig[Report]], connect: Connect) -> None:
    """The totals are read and stored with any report, since they judge it."""

    async def read(accounts: list[Account]) -> tuple[list[Staged], _Totals]:
        found = await each_account(accounts, partial(_totals_and_extract, step, plan))
        readers = {reader.account.id: reader for reader, _ in filter(None, found)}
        totals = {account: reader.totals for account, reader in readers.items()}
        answers = await together(
            follow_up_opt_in(reader.account, group.report, own, reader.totals)
            for reader, by_group in filter(None, found)
            for group, own in zip(plan.groups, by_group, strict=True)
        )
        tables = list(plan.staged([answer for own in answers for answer in own]))
        tables = await with_deleted_ads(accounts, tables, totals)
        again = await together(reader.read_again(tables) for reader in readers.values())
        totals = dict(zip(readers, again, strict=True))
        with storage_errors("read", run.lake.root):
            return await carry_over(accounts, tables, totals), totals

    with open_step(run, [run.settings.totals, *configs]) as step, open_spool() as spool:
        ids = accounts_of(step, connect)
        for config in step.configs:
            step.convert(config)
        plan = Plan(step, configs, ids)
        tables, totals = visit_accounts(step, connect, ids, spool, read)
        revisions = _load_totals(step, totals)
        _audit_and_load(step, tables, totals, revisions)


async def _totals_and_extract(
    step: Step, plan: Plan, account: Account
) -> tuple[TotalsReader, list[list[Answer]]] | None:
    """Reads an account's totals, and then for each request the days that they leave due."""
    due, mode = step.due(account.id), step.run.request.mode
    try:
        # Insights have a quota of their own, and can do with the last known time zone.
        with suppress(Throttled):
            await account.describe()
        if account.today != due.today:
            due = replace(due, ledger=due.ledger.after([account.state]))
        if not (days := plan.days_of_totals(due)):
            return None
        accepted = step.run.days if mode is Mode.ACCEPT else NO_DAYS
        reader = TotalsReader(account, due, plan.stored_totals[account.id], accepted)
        await reader.read(days)
        for part in reader.failed:
            if isinstance(part.error, AccessDenied | Throttled):
                raise part.error
    except ReadFailed as error:
        unread = (
            (config.path, plan.due_days(due, config)) for config in (plan.totals, *plan.reports)
        )
        step.note(failure(path, account.id, days, error) for path, days in unread if days)
        return None

    # After any other error in the totals the reports go ahead, and no day is taken for empty.
    step.note(
        failure(plan.totals.path, account.id, p.days, p.error) for p in reader.failed if p.error
    )
    is_first_load = not due.ledger.latest(Audit, account=account.id)
    if is_first_load or (mode is Mode.AUDIT and not reader.failed):
        step.note([audited := Audit(account_id=account.id, today=due.today)])
        due = plan.after(due, [audited])
    due = plan.after_totals(due, reader.totals)

    async def read(group: RequestGroup) -> list[Answer]:
        each = (plan.to_ask(due, config, reader.totals) for config in group.configs)
        tables = [answer for answer in each if answer.wanted]
        answers = extract(account, group.report, tables)
        return await account.reading((table.config.path for table in tables), answers)

    return reader, await together(map(read, plan.groups))


def _load_totals(step: Step, totals: _Totals) -> dict[str, int]:
    """Returns, by account, the revision of the totals that the reports are judged by."""
    config = step.run.settings.totals
    before, commit = step.ledger.revision(config.path), None
    read = {account: each for account, each in totals.items() if each.days}
    if error := step.error(config):
        step.note(failure(config.path, id_, each.days, error) for id_, each in read.items())
    elif read or step.is_idle(config):
        days = Days.union(each.days for each in read.values())
        rows, scope = versioned_rows(step.state.rows(config, days), read, step.read_at)
        events = [event for each in read.values() for event in each.events]
        kept = Scope({account: each.kept for account, each in read.items()})
        commit = step.load(Load(config, rows, scope, events, kept))
    # If another run has committed an account's totals first, its days must come due again.
    scope = Scope({account: each.days for account, each in totals.items()})
    lost = scope - commit.won(scope) if commit else scope
    return {id_: before if id_ in lost else step.ledger.revision(config.path) for id_ in totals}


def _audit_and_load(
    step: Step, tables: Sequence[Staged], totals: _Totals, revisions: Mapping[str, int]
) -> None:
    """A table for which nothing was due is still created."""

    @cache
    def whole_days(level: str, account: str) -> Days:
        own = (table for table in tables if table.request.level == level)
        return short_and_whole(own, account, totals[account])[1]

    for table in tables:
        step.note(failures(table))
        path, answers = table.config.path, [each for each in table.answers.values() if each.days]
        if not (answers or step.is_idle(table.config)):
            continue
        try:
            with storage_errors("read", step.run.lake.uri(path)):
                verdicts = {a.account: audit(table, a, totals[a.account]) for a in answers}
                whole = partial(whole_days, table.request.level)
                step.load(report_load(table, verdicts, totals, revisions, whole))
        except LakeError as error:
            step.fail(path, {each.account: each.days for each in answers}, error)
