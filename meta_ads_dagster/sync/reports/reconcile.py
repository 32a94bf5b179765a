"""Compares a table's stored rows with the totals, with no call to Meta."""

from collections.abc import Collection, Iterator, Mapping
from datetime import date
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog import Grain, Report
from meta_ads_dagster.config import Settings, TableConfig
from meta_ads_dagster.lake import ACCOUNT, NO_DAYS, Days, storage_errors
from meta_ads_dagster.ledger import LakeState
from meta_ads_dagster.sync.reports.audit import ZERO, Evidence, Sums, reconciles
from meta_ads_dagster.sync.reports.stored_totals import current_sums
from meta_ads_dagster.sync.reports.sums import Summary, compared_measures, summarize, tolerance


class Difference(NamedTuple):
    """A bucket whose stored rows do not add up to the totals."""

    account: str
    days: Days
    rows: Sums
    totals: Sums


def reconcile_stored(
    settings: Settings,
    state: LakeState,
    config: TableConfig[Report],
    accounts: Collection[str],
    within: Days,
) -> tuple[dict[str, Days], list[Difference]]:
    """Sums the stored rows of these days, and compares them with the stored totals.

    `state` must have opened both tables.

    Returns:
        By account, the days that could be compared. Then the buckets among them that differ.
    """
    # A longer bucket reaches beyond these days.
    near = within if config.table.grain is Grain.DAY else NO_DAYS
    rows = state.rows(config, near).filter(pl.col(ACCOUNT).is_in(list(accounts)))
    with storage_errors("read", state.lake.uri(config.path)):
        stored = summarize(config.table, rows)
        totals = current_sums(state, settings.totals, near)
    compared, found = {}, list[Difference]()
    for account in accounts:
        own, of_totals = (state.ledger.history(c.path, account) for c in (config, settings.totals))
        days = (own.finished & of_totals.finished) - own.withheld
        if config.table.last_days:
            days = days.since(min(stored.get(account, {}), default=date.max))
        buckets = [b for b in stored_buckets(stored.get(account, {}), days) if b[0] & within]
        compared[account] = Days.union(bucket for bucket, _ in buckets)
        found += differences(config.table, account, buckets, totals[account])
    return compared, found


def stored_buckets(stored: Mapping[date, Summary], days: Days) -> Iterator[tuple[Days, Sums]]:
    """The buckets that lie wholly in these days. A day without rows is a bucket of its own."""
    buckets: list[tuple[Days, Sums]] = []
    for since, summary in sorted(stored.items()):
        span, sums = Days.between(since, summary.until), summary.sums
        # A retained row keeps its first day, which is later than its bucket's once that has grown.
        if buckets and not span - buckets[-1][0]:
            span, others = buckets.pop()
            sums = Sums.of([sums, others])
        buckets.append((span, sums))
    yield from ((span, sums) for span, sums in buckets if not span - days)
    for day in days - Days.union(span for span, _ in buckets):
        yield Days.of([day]), ZERO


def differences(
    report: Report, account: str, buckets: list[tuple[Days, Sums]], totals: Mapping[date, Sums]
) -> Iterator[Difference]:
    compared, share = compared_measures(report), tolerance(report)
    for days, rows in buckets:
        expected = Sums.of(totals.get(day, ZERO) for day in days)
        if not reconciles(Evidence(rows, None, expected, None, compared, share), rows):
            yield Difference(account, days, rows, expected)
