"""Reading Meta's own daily figures for an account, which decide what is read and check it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cached_property

import msgspec
import polars as pl

from meta_ads_dagster.catalog import IS_RETAINED, READ_AT, Totals
from meta_ads_dagster.graph import Period, Unavailable
from meta_ads_dagster.lake import ACCOUNT, DAY, NO_DAYS, Days, Scope, Slice, conform
from meta_ads_dagster.ledger import (
    Event,
    Mismatch,
    MismatchCause,
    Read,
    Restatement,
    fields_read,
)
from meta_ads_dagster.planning import Due
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.context import SyncContext
from meta_ads_dagster.sync.publish import Load
from meta_ads_dagster.sync.reports.audit import ZERO, Sums, has_lost_figures
from meta_ads_dagster.sync.reports.findings import amounts, bad_value_notice, money, open_since
from meta_ads_dagster.sync.reports.pages import Part, read_periods
from meta_ads_dagster.sync.reports.stored_totals import StoredTotals, compare_readings
from meta_ads_dagster.sync.reports.sums import MEASURE_COLUMNS, row_measures
from meta_ads_dagster.sync.spool import scan_spooled
from meta_ads_dagster.sync.versions import with_versions

_SURVEY_FIELDS = ("account_id", DAY, "date_stop", "spend", "impressions")
_IS_RESTATED = "_is_restated"


@dataclass(frozen=True)
class AccountTotals:
    """One account's totals, as read in this step."""

    table: Totals
    stored: StoredTotals
    rows: pl.DataFrame
    """In the stored table's schema. A doubted day has its stored row."""
    parts: Sequence[Part]
    doubted: Days = NO_DAYS
    """The days that had delivery, actions or their values, and have none in this answer."""
    doubted_sums: Mapping[date, Sums] = field(default_factory=dict)
    """What this answer says of the doubted days."""
    restated: Days = NO_DAYS
    provisional: Days = NO_DAYS
    """The days that are empty by this answer alone."""

    @cached_property
    def days(self) -> Days:
        """The days that were read. Of any other, nothing is known."""
        failed = Days.union(part.days for part in self.parts if part.error)
        return Days.union(part.days for part in self.parts) - failed

    @cached_property
    def empty(self) -> Days:
        """The days on which the account had no delivery and no action."""
        return self.days - Days.of(self.rows[DAY])

    @cached_property
    def by_day(self) -> dict[date, Sums]:
        rows = self.rows.select(DAY, *row_measures(self.table)).select(DAY, *MEASURE_COLUMNS)
        return {day: Sums(*sums) for day, *sums in rows.iter_rows()}

    @cached_property
    def delivered(self) -> Days:
        return Days.of(day for day, sums in self.by_day.items() if sums.impressions > 0)

    @cached_property
    def currency(self) -> str:
        return str(self.rows["account_currency"].drop_nulls().first() or "")

    def of(self, period: Period) -> Sums | None:
        """The period's totals; None unless all of its days were read."""
        if period.since == period.until:
            return self.by_day.get(period.since, ZERO) if period.since in self.days else None
        days = Days.between(*period)
        return None if days - self.days else Sums.of(self.by_day.get(day, ZERO) for day in days)


async def fetch_totals(
    account: Account, table: Totals, stored: StoredTotals, days: Days
) -> AccountTotals:
    """One answer, as it came."""
    parts = await read_periods(account, table.request, [Period(day, day) for day in days])
    rows = scan_spooled([page for part in parts for page in part.pages], table.request.schema)
    return AccountTotals(table, stored, conform(rows, stored.current.schema).collect(), parts)


async def read_totals(
    account: Account, due: Due, stored: StoredTotals, days: Days
) -> AccountTotals:
    """Reads the days, confirms empty ones with a second request, and compares with the stored."""
    config = due.settings.totals
    totals = await fetch_totals(account, config.table, stored, days)
    # The next refresh reads the newest days again anyway.
    unproven = (totals.empty - due.history(config).covered).until(due.today - timedelta(days=2))
    if unproven - account.state.surveyed_days:
        await _survey(account, config.table, due.wanted(config) | unproven)
    if left_out := unproven & account.state.active_days:
        totals = await fetch_totals(account, config.table, stored, days)
        error = Unavailable("Meta's totals left out days on which the account had delivery")
        if left_out := left_out & totals.empty:
            totals = replace(totals, parts=[*totals.parts, Part(left_out, error=error)])
    proven = account.state.surveyed_days if account.state.active_days else NO_DAYS
    return _against_stored(replace(totals, provisional=(unproven & totals.empty) - proven))


async def _survey(account: Account, table: Totals, days: Days) -> None:
    """Asks once for all of history which days had delivery, so that no later run has to."""
    periods = [Period(day, day) for day in days.filled()]
    parts = await read_periods(account, table.request, periods, fields=_SURVEY_FIELDS)
    rows = scan_spooled([page for part in parts for page in part.pages], table.request.schema)
    active = rows.filter(pl.col("impressions") > 0).select(DAY).collect()[DAY]
    surveyed = Days.union(part.days for part in parts if not part.error)
    account.state = msgspec.structs.replace(
        account.state, surveyed_days=surveyed, active_days=Days.of(active)
    )


def _against_stored(totals: AccountTotals) -> AccountTotals:
    stored, fresh = totals.stored, totals.rows
    without_spend = Days.of(fresh.filter(pl.col("spend").is_null())[DAY])

    def has_vanished(day: date, before: Sums) -> bool:
        lost_spend = before.spend > 0 and day in without_spend
        return lost_spend or has_lost_figures(before, totals.by_day.get(day, ZERO))

    doubted = Days.of(day for day, sums in stored.sums.items() if has_vanished(day, sums))
    doubted &= totals.days

    def on(rows: pl.DataFrame, days: Days) -> pl.DataFrame:
        return rows.filter(pl.col(DAY).is_in(list(days)))

    believed = totals.days - doubted
    restated, wider = compare_readings(on(stored.current, believed), on(fresh, believed))
    read_at = fresh[READ_AT].first()
    rows = pl.concat(
        [
            on(fresh, believed - wider),
            on(stored.current, wider).with_columns(
                pl.lit(read_at, fresh.schema[READ_AT]).alias(READ_AT),
                pl.lit(False).alias(IS_RETAINED),
            ),
            on(stored.current, doubted).with_columns(pl.lit(True).alias(IS_RETAINED)),
        ]
    )
    sums = {day: totals.by_day.get(day, ZERO) for day in doubted}
    return replace(totals, rows=rows, doubted=doubted, doubted_sums=sums, restated=restated)


def with_second_reading(first: AccountTotals, second: AccountTotals, days: Days) -> AccountTotals:
    """The totals, with a later answer for the days on which the reports have borne it out."""
    second = _against_stored(second)
    is_replaced = pl.col(DAY).is_in(list(days))
    return replace(
        first,
        rows=pl.concat([first.rows.filter(~is_replaced), second.rows.filter(is_replaced)]),
        doubted=(first.doubted - days) | (second.doubted & days),
        restated=(first.restated - days) | (second.restated & days),
        provisional=first.provisional - days,
    )


def restatements(context: SyncContext, due: Due, totals: AccountTotals) -> Iterator[Event]:
    """A day that was still under way when it was last read has grown, and was not restated."""
    finished = due.history(due.settings.totals).finished
    if days := totals.restated & finished:
        now, before = (
            sum(sums.get(day, ZERO).spend for day in days)
            for sums in (totals.by_day, totals.stored.sums)
        )
        change, currency = money(now - before), totals.currency
        yield context.event(Restatement, "", due.account, days, spend=change, currency=currency)
    if days := totals.restated - finished:
        yield context.event(Restatement, "", due.account, days)


def totals_load(context: SyncContext, by_account: Mapping[str, AccountTotals]) -> Load:
    """The totals that were read, as versions beside the stored ones."""
    config = context.settings.totals
    read = {account: totals for account, totals in by_account.items() if totals.days}
    scope = Scope({account: Slice(context.read_at, t.days) for account, t in read.items()})
    rows = context.state.rows(config, scope.days).filter(scope.contains())
    if read:
        fresh = pl.concat(
            totals.rows.with_columns(pl.col(DAY).is_in(list(totals.restated)).alias(_IS_RESTATED))
            for totals in read.values()
        )
        stored = rows.with_columns(pl.lit(False).alias(_IS_RESTATED))
        key, content = [ACCOUNT, DAY], [pl.col(_IS_RESTATED)]
        rows = with_versions(stored, fresh.lazy(), key, content, context.read_at)
    events = [event for id_, totals in read.items() for event in _events(context, id_, totals)]
    return Load(config, rows, scope, events)


def _events(context: SyncContext, account: str, totals: AccountTotals) -> Iterator[Event]:
    config, due = context.settings.totals, context.due(account)
    sure = totals.days - totals.doubted - totals.provisional
    for days, is_provisional in ((sure, False), (totals.provisional, True)):
        if days:
            yield context.event(
                Read,
                config.path,
                account,
                days,
                today=due.today,
                rows=len(days - totals.empty),
                fields=fields_read(config.table),
                is_provisional=is_provisional,
            )
    since = open_since(due.history(config))
    for day in totals.doubted:
        yield context.event(
            Mismatch,
            config.path,
            account,
            Days.of([day]),
            today=due.today,
            cause=MismatchCause.EMPTY_TOTALS,
            since=since.get(day, context.read_at),
            is_held_back=True,
            **amounts(totals.by_day[day], totals.doubted_sums.get(day, ZERO), totals.currency),
        )
    yield from bad_value_notice(context, config, account, totals.parts, totals.days)
