"""Reading an account's due days from Meta."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Unpack

from meta_ads_dagster.catalog.breakdowns import nearest_combinations
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.graph.errors import AccessDenied, ReadFailed, Refused, TooMuchData
from meta_ads_dagster.graph.insights.queries import InsightsQuery, Period
from meta_ads_dagster.graph.insights.read import ReadOptions, read_insights
from meta_ads_dagster.graph.running import together
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.planning.buckets import REACH_MONTHS, days_of, oldest_day
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.reports.normalize import wire_schema
from meta_ads_dagster.sync.reports.pages import Part, SpooledPages
from meta_ads_dagster.sync.reports.staged import AccountTotals, Answer


async def extract(
    account: Account, request: Report, tables: Sequence[Answer], *, may_defer: bool = True
) -> list[Answer]:
    """The tables, with Meta's answer for the days that they ask for.

    Args:
        may_defer: Whether the days that are left at the account's time limit wait for a later run.
    """
    unasked = [table for table in tables if not table.asked]
    if not (tables := [table for table in tables if table.asked]):
        return unasked
    asked = Days.union(table.asked for table in tables)
    parts = await read_for(account, request, tables, asked, may_defer=may_defer)
    refused = any(isinstance(part.error, Refused | AccessDenied) for part in parts)
    if refused and len(tables) > 1:
        # One field fails the whole request, and only the tables that want it should suffer.
        singly = await together(
            extract(account, request, [table], may_defer=False) for table in tables
        )
        return [*unasked, *(table for [table] in singly)]
    fields = {name for table in tables for name in table.config.table.fields}
    tables = await together(_with_parts(account, request, t, parts, fields) for t in tables)
    return [*unasked, *tables]


async def _with_parts(
    account: Account, request: Report, table: Answer, parts: list[Part], asked_fields: set[str]
) -> Answer:
    """The table with the shared answer. For days that were too heavy, it asks by itself."""
    heavy = Days.union(part.days for part in parts if isinstance(part.error, TooMuchData))
    if heavy & table.asked and asked_fields.difference(table.config.table.fields):
        parts = [part for part in parts if not isinstance(part.error, TooMuchData)]
        parts += await read_for(account, request, [table], heavy & table.asked)
    return table.with_parts(parts)


async def read_for(
    account: Account,
    request: Report,
    tables: Sequence[Answer],
    days: Days,
    **options: Unpack[ReadOptions],
) -> list[Part]:
    """One read of these days, with the fields of all these tables."""
    # Daily tables may share a request although one starts earlier than another.
    buckets = max((table.buckets for table in tables), key=lambda each: len(each.days))
    fields = dict.fromkeys(name for table in tables for name in table.config.table.fields)
    options["can_omit"] = True
    return await read_periods(account, request, buckets.periods(days), fields=fields, **options)


def worth_asking(due: Days, empty: Days) -> Days:
    """The due days, less the empty ones at the ends of each stretch. Those inside cost no call."""
    return Days.union((Days.between(*span) - empty).filled() for span in due.spans())


async def follow_up_opt_in(
    account: Account, request: Report, tables: list[Answer], totals: AccountTotals
) -> list[Answer]:
    """The tables, after finding out why an opt-in breakdown had no rows on days with delivery."""
    unasked = [table for table in tables if not table.asked]
    tables = [table for table in tables if table.asked]
    if empty_days := Days.union(table.withheld(totals) for table in tables):
        tables = await _explain_empty_days(account, request, tables, empty_days)
    return [*unasked, *tables]


async def _explain_empty_days(
    account: Account, request: Report, tables: list[Answer], empty_days: Days
) -> list[Answer]:
    try:
        enabled = await account.client.enabled_features()
    except ReadFailed:
        enabled = {}
    feature = request.opt_in_feature or ""
    if feature not in enabled:
        return [replace(table, lacks_opt_in=not table.with_rows) for table in tables]
    # Days from before the feature took effect are answered only by async jobs.
    if (effective := enabled[feature]) and (earlier := empty_days.until(effective)):
        parts = await read_for(account, request, tables, earlier, force_async=True)
        return [table.with_parts(parts) for table in tables]
    return tables


def opt_in_hint(feature: str) -> str:
    """What to tell of an account that has not enabled an opt-in breakdown."""
    return (
        f"Meta answers with no rows until the account enables the feature '{feature}'. "
        "Stored rows stay. To enable it, which cannot be undone, POST it to "
        "/act_<id>/insights/feature-settings. Past days are then loaded by themselves."
    )


def hint_for(report: Report, error: Exception) -> str:
    """What to add to the error's own hint, if anything."""
    if not (isinstance(error, Refused) and "breakdown" in str(error)):
        return ""
    nearest = [f"[{', '.join(each)}]" for each in nearest_combinations(report.breakdowns)]
    return f"The nearest breakdowns known to work: {'; '.join(nearest)}." if nearest else ""


async def read_periods(
    account: Account,
    report: Report,
    periods: list[Period],
    *,
    fields: Iterable[str] | None = None,
    **options: Unpack[ReadOptions],
) -> list[Part]:
    """Reads the periods in the report's schema, asking for all its fields or only for some."""
    new_sink = partial(SpooledPages, report, account.id, account.read_at, account.spool)
    answers = await together(
        read_insights(account.client, query, some, new_sink, **options)
        for query, some in queries_for(report, periods, account.today, fields)
    )
    return [
        each.sink.close(each.periods, each.omissions)
        if each.sink
        else Part(days_of(each.periods), error=each.error)
        for half in answers
        for each in half
    ]


def queries_for(
    report: Report, periods: list[Period], today: date, fields: Iterable[str] | None = None
) -> list[tuple[InsightsQuery, list[Period]]]:
    """What to ask for these periods: two queries, if Meta has dropped fields of the older ones."""
    asked = tuple(report.fields if fields is None else fields)
    lasting = tuple(name for name in asked if name not in report.short_lived_fields)
    # One start date past the limit would cost the whole request its reach.
    limit = oldest_day(today, REACH_MONTHS)
    cut = sum(period.since < limit for period in periods) if lasting != asked else 0
    query = InsightsQuery(
        level=report.level,
        fields=asked,
        breakdowns=report.breakdowns,
        action_breakdowns=report.action_breakdowns,
        windows=report.windows,
        action_report_time=report.action_report_time,
        time_increment=report.time_increment,
        row_schema=wire_schema(report),
    )
    halves = [(query, periods[cut:]), (replace(query, fields=lasting), periods[:cut])]
    return [(query, some) for query, some in halves if some]
