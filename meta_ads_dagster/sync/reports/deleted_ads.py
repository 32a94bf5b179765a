"""Reading the deleted ads that a report leaves out, each at its own id."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import product

import polars as pl

from meta_ads_dagster.catalog.table import Grain
from meta_ads_dagster.graph.errors import AccessDenied, ReadFailed, Refused
from meta_ads_dagster.graph.running import together
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.reports.extract import read_for
from meta_ads_dagster.sync.reports.pages import Part
from meta_ads_dagster.sync.reports.staged import AccountTotals, Answer, Staged
from meta_ads_dagster.sync.reports.sums import Tolerance, within

_MOST_DELETED = 50
"""Each costs a call, and one more per request if it had delivery."""
_Request = list[Staged]
"""The tables that share one request."""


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
    unread = set(suspects)

    async def read_entity(request: _Request, entity: str) -> bool:
        """Returns whether it had rows."""
        answers, report = [table.answers[account.id] for table in request], request[0].request
        found = await read_for(account, report, answers, _asked(account, request), node=entity)
        if any(isinstance(part.error, Refused | AccessDenied) for part in found):
            return False  # It is gone for good, and any stored rows of it are retained.
        parts[report.name] += found
        unread.discard(entity)
        return any(part.content().days_with_rows for part in found)

    async def recover(entity: str) -> None:
        if await read_entity(probe, entity):
            others = [name for name in by_request if by_request[name] is not probe]
            await together(
                read_entity(by_request[n], entity) for n in others if entity not in present[n]
            )

    await together(map(recover, suspects[:_MOST_DELETED]))
    found = (table.answers[account.id].with_parts(parts[table.request.name]) for table in tables)
    return [replace(answer, with_deleted_ads=short if unread else NO_DAYS) for answer in found]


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
    return suspects


def _asked(account: Account, tables: _Request) -> Days:
    answers = (table.answers.get(account.id) for table in tables)
    return Days.union(each.asked & each.days for each in answers if each)


def _entities(account: Account, tables: _Request, rows: Iterable[pl.LazyFrame]) -> set[str]:
    column = tables[0].request.entity_column
    ids = pl.concat(each.filter(pl.col(ACCOUNT) == account.id).select(column) for each in rows)
    return set(ids.unique().collect().to_series())
