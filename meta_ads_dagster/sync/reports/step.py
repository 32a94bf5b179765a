"""The step that loads the account totals and the reports, stage by stage."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from meta_ads_dagster.catalog import Grain, Report
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.lake import ACCOUNT, NO_DAYS, Days
from meta_ads_dagster.ledger import Event
from meta_ads_dagster.planning import Mode
from meta_ads_dagster.sync.accounts import Account, each_account, visit_accounts
from meta_ads_dagster.sync.concurrency import Connect
from meta_ads_dagster.sync.context import SyncContext
from meta_ads_dagster.sync.publish import Load, Publish, StepResult, publish_loads
from meta_ads_dagster.sync.reports.audit import (
    DELIVERY,
    Verdict,
    audit,
    reconciles,
)
from meta_ads_dagster.sync.reports.carry_over import carry_over
from meta_ads_dagster.sync.reports.deleted_ads import with_deleted_ads
from meta_ads_dagster.sync.reports.evidence import gather_evidence
from meta_ads_dagster.sync.reports.outcome import Objection, Objections, failures, report_load
from meta_ads_dagster.sync.reports.read_account import AccountAnswers, read_account
from meta_ads_dagster.sync.reports.recheck import recheck
from meta_ads_dagster.sync.reports.shared_requests import RequestGroup, request_groups
from meta_ads_dagster.sync.reports.stage import StagedTable
from meta_ads_dagster.sync.reports.stored_totals import load_stored_totals
from meta_ads_dagster.sync.reports.sums import Summaries, summarize
from meta_ads_dagster.sync.reports.totals import (
    AccountTotals,
    restatements,
    totals_load,
)
from meta_ads_dagster.sync.spool import open_spool


def sync_reports(context: SyncContext, connect: Connect, publish: Publish) -> StepResult:
    """Loads the context's tables. The totals are read whether or not they are among them."""
    settings = context.settings
    configs = [config for config in settings.reports if config.path in context.paths]
    groups = request_groups(configs)
    context, stored_sums = context.read_stored(configs, _stored_sums)
    context, stored_totals = context.read_stored(
        [settings.totals], lambda c, config: load_stored_totals(c.state, config, c.accounts)
    )

    async def read(account: Account) -> AccountAnswers:
        own_totals = stored_totals[settings.totals.path][account.id]
        return await read_account(context, account, groups, own_totals, stored_sums)

    async def stages(accounts: list[Account]) -> tuple[list[Load], list[Event]]:
        answers = await each_account(accounts, read)
        totals = {each.account: each.totals for each in answers if each.totals}
        described = context.after(account.state_event(context.run_id) for account in accounts)
        tables = _staged(described, groups, stored_sums, answers)
        tables = await with_deleted_ads(accounts, tables, totals)
        tables = await carry_over(accounts, tables)
        objections = [_audit(table, totals) for table in tables]
        objections, totals, events = await recheck(described, accounts, objections, totals)
        events += (event for answer in answers for event in answer.events)
        for account, own in totals.items():
            events += restatements(described, described.due(account), own)
        events += (failure for table in tables for failure in failures(table))
        return list(_loads(described, tables, objections, totals, answers)), events

    with open_spool() as spool:
        (loads, events), states = visit_accounts(context, connect, spool, stages)
        return publish_loads(context, loads, [*states, *events], publish)


def _stored_sums(context: SyncContext, config: TableConfig[Report]) -> Summaries:
    covers_all_days = context.request.mode in (Mode.AUDIT, Mode.FULL_REFRESH)
    is_cut = config.table.grain is Grain.DAY and not covers_all_days
    rows = context.state.rows(config, context.days if is_cut else NO_DAYS)
    if context.accounts:
        rows = rows.filter(pl.col(ACCOUNT).is_in(list(context.accounts)))
    is_stored = config.path in context.state.snapshots
    return summarize(config.table, rows, with_columns=True) if is_stored else {}


def _staged(
    context: SyncContext,
    groups: Sequence[RequestGroup],
    stored_sums: Mapping[str, Summaries],
    answers: Sequence[AccountAnswers],
) -> list[StagedTable]:
    fetched = [each for answer in answers for each in answer.fetched]
    tables = []
    for configs, request in groups:
        for config in configs:
            table = StagedTable(context, config, request, stored_sums[config.path], fetched={})
            tables.append(table.with_fetched(fetched))
    return tables


def _audit(table: StagedTable, totals: Mapping[str, AccountTotals]) -> Objections:
    return {
        account: [
            Objection(period, evidence, verdict)
            for period, evidence in gather_evidence(table, account, totals[account])
            if (verdict := audit(evidence)) is not Verdict.PUBLISH
        ]
        for account, fetched in table.fetched.items()
        if fetched.days
    }


def _loads(
    context: SyncContext,
    tables: list[StagedTable],
    objections: list[Objections],
    totals: Mapping[str, AccountTotals],
    answers: Sequence[AccountAnswers],
) -> Iterator[Load]:
    """A table gets a load if anything was read for it, or if nothing was due."""
    unread = {path for answer in answers for path in answer.unread_paths}

    def is_idle(config: TableConfig[Report]) -> bool:
        return config.path not in unread and not context.state.error(config)

    config = context.settings.totals
    has_totals = any(each.days for each in totals.values()) and not context.error(config)
    if config.path in context.paths and (has_totals or is_idle(config)):
        yield totals_load(context, totals)

    whole = _whole_days(tables, objections)
    for table, by_account in zip(tables, objections, strict=True):
        if by_account or (not table.fetched and is_idle(table.config)):
            yield report_load(table, by_account, totals, whole[table.request.level])


def _whole_days(
    tables: Sequence[StagedTable], objections: Sequence[Objections]
) -> Mapping[str, Mapping[str, Days]]:
    """By level and account, the days on which a report without a breakdown has all delivery."""
    whole: dict[str, dict[str, Days]] = defaultdict(lambda: defaultdict(Days))
    for table, by_account in zip(tables, objections, strict=True):
        if table.request.breakdowns:
            continue
        for account, own in by_account.items():
            short = (o.days for o in own if not reconciles(o.evidence, o.evidence.staged, DELIVERY))
            whole[table.request.level][account] |= table.fetched[account].days - Days.union(short)
    return whole
