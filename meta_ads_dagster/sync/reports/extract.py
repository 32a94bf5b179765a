"""Reading an account's due days from Meta, and the deleted ads that a report leaves out."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from itertools import product

import polars as pl

from meta_ads_dagster.catalog.breakdowns import nearest_combinations
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import Grain
from meta_ads_dagster.graph.errors import AccessDenied, BadValue, ReadFailed, Refused, TooMuchData
from meta_ads_dagster.graph.insights.queries import InsightsQuery, Period
from meta_ads_dagster.graph.insights.read import read_insights
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.planning.buckets import REACH_MONTHS, days_of, oldest_day
from meta_ads_dagster.sync.accounts import Account, together
from meta_ads_dagster.sync.reports.normalize import Pages, Part, wire_schema
from meta_ads_dagster.sync.reports.staged import AccountTotals, Answer, Staged
from meta_ads_dagster.sync.reports.sums import Tolerance, within

_MOST_DELETED = 50
"""Each costs a call, and one more per request if it had delivery."""
_Request = list[Staged]
"""The tables that share one request."""


async def extract(
    account: Account,
    request: Report,
    tables: Sequence[Answer],
    totals: AccountTotals,
    *,
    can_wait: bool = True,
) -> list[Answer]:
    """The tables, with Meta's answer for the days that they ask for.

    Args:
        can_wait: Only new work can wait for a later run. What follows from it is finished now.
    """
    unasked = [table for table in tables if not table.asked]
    if not (tables := [table for table in tables if table.asked]):
        return unasked
    asked = Days.union(table.asked for table in tables)
    parts = await _read_for(account, request, tables, asked, can_wait=can_wait)
    refused = any(isinstance(part.error, Refused | AccessDenied | BadValue) for part in parts)
    if refused and len(tables) > 1:
        # One field fails the whole request, and only the tables that want it should suffer.
        singly = await together(
            extract(account, request, [table], totals, can_wait=False) for table in tables
        )
        return [*unasked, *(table for [table] in singly)]
    fields = {name for table in tables for name in table.config.table.fields}
    tables = await together(_with_parts(account, request, t, parts, fields) for t in tables)
    if blank := Days.union(table.withheld(totals) for table in tables):
        tables = await _follow_up_opt_in(account, request, tables, blank)
    return [*unasked, *tables]


async def _with_parts(
    account: Account, request: Report, table: Answer, parts: list[Part], asked_fields: set[str]
) -> Answer:
    """The table with the shared answer. For days that were too heavy, it asks by itself."""
    heavy = Days.union(part.days for part in parts if isinstance(part.error, TooMuchData))
    if heavy & table.asked and asked_fields.difference(table.config.table.fields):
        parts = [part for part in parts if not isinstance(part.error, TooMuchData)]
        parts += await _read_for(account, request, [table], heavy & table.asked)
    return table.with_parts(parts)


async def _read_for(
    account: Account,
    request: Report,
    tables: Sequence[Answer],
    days: Days,
    *,
    node: str | None = None,
    force_async: bool = False,
    can_wait: bool = False,
) -> list[Part]:
    """One read of these days, with the fields of all these tables."""
    # Daily tables may share a request although one starts earlier than another.
    buckets = max((table.buckets for table in tables), key=lambda each: len(each.days))
    return await read_periods(
        account,
        request,
        buckets.periods(days),
        fields=dict.fromkeys(name for table in tables for name in table.config.table.fields),
        node=node,
        force_async=force_async,
        can_wait=can_wait,
        can_omit=True,
    )


def worth_asking(due: Days, empty: Days) -> Days:
    """Empty days go from the ends of each stretch. Those inside cost nothing to ask for."""
    return Days.union((Days.between(*span) - empty).filled() for span in due.spans())


async def _follow_up_opt_in(
    account: Account, request: Report, tables: list[Answer], blank: Days
) -> list[Answer]:
    try:
        enabled = await account.client.enabled_features()
    except ReadFailed:
        enabled = {}
    feature = request.opt_in_feature or ""
    if feature not in enabled:
        return [replace(table, lacks_opt_in=not table.with_rows) for table in tables]
    # Days from before the feature took effect are answered only by async jobs.
    if (effective := enabled[feature]) and (earlier := blank.until(effective)):
        parts = await _read_for(account, request, tables, earlier, force_async=True)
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
    node: str | None = None,
    force_async: bool = False,
    can_wait: bool = False,
    can_omit: bool = False,
) -> list[Part]:
    """Reads the periods in the report's schema, asking for all its fields or only for some."""
    new_sink = partial(Pages, report, account.id, account.read_at, account.spool)
    answers = await together(
        read_insights(
            account.client,
            query,
            some,
            new_sink,
            node=node,
            force_async=force_async,
            can_wait=can_wait,
            can_omit=can_omit,
        )
        for query, some in queries_for(report, periods, account.today, fields)
    )
    return [
        replace(each.sink.close(each.periods), omissions=each.omissions)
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


def short_and_whole(
    tables: Iterable[Staged], account: str, totals: AccountTotals
) -> tuple[Days, Days]:
    """The days on which a report lacks delivery, and those on which a daily one has all of it."""
    short = whole = NO_DAYS
    for table in tables:
        if not (table.request.adds_up and (answer := table.answers.get(account))):
            continue
        tolerance, sums = Tolerance.of(table.config.table), table.sums.get(account, {})
        for period in answer.periods:
            rows, expected = within(sums, period), totals.of(period)
            gap = totals.with_margin(tolerance, period).gap(rows.sums if rows else None, expected)
            if (gap.spend or gap.impressions) > 0:
                short |= Days.between(*period)
            elif table.request.grain is Grain.DAY and period.until < totals.today:
                whole |= Days.between(*period)
    return short, whole


async def with_deleted_ads(
    accounts: Sequence[Account], tables: Sequence[Staged], totals: Mapping[str, AccountTotals]
) -> list[Staged]:
    """The tables, with the rows of the deleted entities that their reports left out.

    Sources disagree on whether the status filter brings deleted ads back. Where it does not, the
    rows fall short of the totals, and each such ad still answers at its own id.
    """
    searches = []
    for level, account in product(("campaign", "adset", "ad"), accounts):
        if own := [t for t in tables if t.request.level == level and _asked(account, [t])]:
            # If one report has all of a day's spend, no entity is hidden on it.
            short, whole = short_and_whole(own, account.id, totals[account.id])
            if short - whole:
                searches.append(_recover(account, own, short - whole))
    recovered = [each for of_search in await together(searches) for each in of_search]
    return [table.with_answers(recovered) for table in tables]


async def _recover(account: Account, tables: list[Staged], short: Days) -> list[Answer]:
    by_request: dict[str, _Request] = defaultdict(list)
    for table in tables:
        by_request[table.request.name].append(table)
    # The request that covers most of the days, with the fewest breakdowns, tries each suspect.
    probe = max(
        (request for request in by_request.values() if request[0].request.adds_up),
        key=lambda each: (len(_asked(account, each) & short), -len(each[0].request.breakdowns)),
    )
    present = {name: _entities(account, r, (t.fresh for t in r)) for name, r in by_request.items()}
    suspects = await _suspects(account, probe, short, present[probe[0].request.name])
    parts: dict[str, list[Part]] = defaultdict(list)

    async def read_entity(request: _Request, entity: str) -> bool:
        """Returns whether it had rows."""
        answers, report = [table.answers[account.id] for table in request], request[0].request
        found = await _read_for(account, report, answers, _asked(account, request), node=entity)
        if any(isinstance(part.error, Refused | AccessDenied) for part in found):
            return False  # It is gone for good, and any stored rows of it are retained.
        parts[report.name] += found
        return any(part.days_with_rows for part in found)

    async def recover(entity: str) -> None:
        if await read_entity(probe, entity):
            others = [name for name in by_request if by_request[name] is not probe]
            await together(
                read_entity(by_request[n], entity) for n in others if entity not in present[n]
            )

    await together(map(recover, suspects))
    found = (table.answers[account.id].with_parts(parts[table.request.name]) for table in tables)
    return [replace(answer, with_deleted_ads=short) for answer in found] if suspects else []


async def _suspects(account: Account, probe: _Request, short: Days, present: set[str]) -> list[str]:
    """The deleted entities that have no rows yet, and lived on one of the days that fall short."""
    try:
        deleted = await account.client.deleted(probe[0].request.level)
    except ReadFailed:
        return []  # The mismatch is reported instead.
    # Their times are in the account's zone as a rule, and a day's margin covers the rest.
    since, until = short.first - timedelta(days=1), short.last + timedelta(days=1)
    suspects = [
        entity["id"]
        for entity in deleted
        if entity["id"] not in present
        and str(entity.get("created_time", since))[:10] <= until.isoformat()
        and str(entity.get("updated_time", until))[:10] >= since.isoformat()
    ]
    if len(suspects) > _MOST_DELETED:
        # Those that an earlier run recovered are retained, so the others have their turn first.
        suspects.sort(key=_entities(account, probe, (t.stored for t in probe)).__contains__)
    return suspects[:_MOST_DELETED]


def _asked(account: Account, tables: _Request) -> Days:
    answers = (table.answers.get(account.id) for table in tables)
    return Days.union(each.asked & each.days for each in answers if each)


def _entities(account: Account, tables: _Request, rows: Iterable[pl.LazyFrame]) -> set[str]:
    column = tables[0].request.entity_column
    ids = pl.concat(each.filter(pl.col(ACCOUNT) == account.id).select(column) for each in rows)
    return set(ids.unique().collect().to_series())
