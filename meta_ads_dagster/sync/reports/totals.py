"""Reading Meta's own daily figures for an account, which decide what is read and check it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

import polars as pl
from msgspec.structs import replace as replace_event

from meta_ads_dagster.catalog.table import END_AT, IS_RETAINED, READ_AT, START_AT, TIMESTAMP
from meta_ads_dagster.catalog.totals import Totals
from meta_ads_dagster.graph.errors import Unavailable
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.schema import ACCOUNT, DAY, conform
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.ledger.events import (
    ZERO,
    Change,
    Event,
    Notice,
    Read,
    SecondLook,
    Sums,
    fields_read,
)
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.planning.buckets import days_of
from meta_ads_dagster.planning.due import Due
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.reports.audit import (
    PUBLISHED,
    AuditInput,
    Judged,
    held_as_empty,
    judge,
    with_past,
)
from meta_ads_dagster.sync.reports.extract import read_periods
from meta_ads_dagster.sync.reports.load import bad_value_notices, held_back_events
from meta_ads_dagster.sync.reports.pages import Part, scan_parts
from meta_ads_dagster.sync.reports.staged import AccountTotals, Staged, Version
from meta_ads_dagster.sync.reports.sums import (
    ACTIONS,
    FIGURE_COLUMNS,
    REVENUE,
    Tolerance,
    row_figures,
    within,
)
from meta_ads_dagster.sync.versions import with_versions

_Row = Mapping[str, Any]
_SURVEY_FIELDS = ("account_id", DAY, "date_stop", "spend", "impressions")
_NUMBERS, _LISTS = ("spend", "impressions", "clicks"), ("actions", "action_values")
# Meta promises no order within a list, and an absent count is a count of nothing.
_DIGEST = pl.struct(pl.col(_NUMBERS).fill_null(0), pl.col(_LISTS).list.sort()).hash()
_IS_RESTATED = "_is_restated"
_LARGEST_AMOUNT = 1e17


@dataclass(frozen=True)
class _Reading:
    """Meta's answer for an account's totals, before the audit has judged it."""

    rows: pl.DataFrame
    """In the stored table's schema, with the `FIGURE_COLUMNS`."""
    parts: Sequence[Part]
    unconfirmed: Days = NO_DAYS
    surveyed_empty: Days = NO_DAYS
    """Further days, which a short answer for all of history has shown to be empty."""

    @cached_property
    def days(self) -> Days:
        failed = Days.union(part.days for part in self.parts if part.error)
        return Days.union(part.days for part in self.parts) - failed

    @cached_property
    def by_day(self) -> dict[date, Sums]:
        return _by_day(self.rows)

    @property
    def empty(self) -> Days:
        return self.days - Days.of(self.by_day)

    def corrected(self, later: "_Reading", days: Days) -> "_Reading":
        """The reading, with a later one for these days."""
        rows = pl.concat([_on(self.rows, self.days - days), _on(later.rows, days)])
        return replace(self, rows=rows, unconfirmed=self.unconfirmed - days)


def with_figures(table: Totals, rows: pl.LazyFrame) -> pl.DataFrame:
    return rows.collect(engine="in-memory").with_columns_seq(row_figures(table))


class TotalsReader:
    """Reads and judges one account's totals."""

    def __init__(self, account: Account, due: Due, stored: pl.DataFrame, accepted: Days) -> None:
        """`stored` are the account's stored versions, `with_figures`."""
        self.account, self._due, self._stored, self._accepted = account, due, stored, accepted
        self._config = due.settings.totals
        self._history = due.history(self._config)

    async def read(self, days: Days) -> None:
        """Sets `totals`, and `failed` to the days that Meta gave no answer for."""
        self._reading = await self._confirmed(await self._ask(days), days)
        self.failed = [part for part in self._reading.parts if part.error]
        self.totals = self._audit(self._reading)

    async def read_again(self, tables: Sequence[Staged]) -> AccountTotals:
        """Meta may restate a day between two requests, so a new mismatch has it read again.

        The second reading counts on the days on which a report adds up to it.
        """
        if not (mismatches := _new_mismatches(self.account.id, self.totals, tables)):
            return self.totals
        second = await self._ask(days_of(period for period, *_ in mismatches).filled())
        seen = replace(self.totals, days=second.days, by_day=second.by_day, unconfirmed=NO_DAYS)
        confirmed = days_of(
            period
            for period, tolerance, sums in mismatches
            if (expected := seen.of(period)) and not any(tolerance.gap(sums, expected))
        )
        return self._audit(self._reading.corrected(second, confirmed)) if confirmed else self.totals

    async def _ask(self, days: Days) -> _Reading:
        table = self._config.table
        parts = await read_periods(self.account, table.request, [Period(day, day) for day in days])
        rows = scan_parts(table.request, parts)
        schema = pl.Schema(
            {n: t for n, t in self._stored.schema.items() if n not in FIGURE_COLUMNS}
        )
        return _Reading(with_figures(table, conform(rows, schema)), parts)

    async def _confirmed(self, reading: _Reading, days: Days) -> _Reading:
        """One empty answer proves nothing, so a second question may follow."""
        due, config, history = self._due, self._config, self._history
        just_unconfirmed = history.unconfirmed & due.read_in_this_sync(config)
        stops = self._stops(reading)
        answered = (history.covered - just_unconfirmed - stops) | Days.of(self._stored[DAY])
        new = (reading.empty - answered).until(due.yesterday)
        older = (new - history.unfinished).until(due.yesterday - timedelta(1))
        if (older or new & stops) and (reading.by_day or not just_unconfirmed):
            asked = due.wanted(config) if older else days
            surveyed, active = await _survey(self.account, config.table, asked | new)
            if new & active:
                reading = await self._ask(days)
            if left_out := new & active & reading.empty:
                error = Unavailable("Meta's totals left out days on which the account had delivery")
                reading = replace(reading, parts=[*reading.parts, Part(left_out, error=error)])
            if active:
                elsewhere = (surveyed - active - days - history.covered).until(due.yesterday)
                reading = replace(reading, surveyed_empty=elsewhere)
                new -= surveyed
        elif reading.by_day:
            new = NO_DAYS
        if new := new & reading.empty:
            new |= (reading.empty - history.covered).since(due.today)
        return replace(reading, unconfirmed=new)

    def _stops(self, reading: _Reading) -> Days:
        """The empty days that follow one with delivery, at their first read since they ended."""
        following = Days.of(day + timedelta(1) for day in reading.by_day)
        return ((following & reading.empty) - self._history.finished).until(self._due.yesterday)

    def _audit(self, reading: _Reading) -> AccountTotals:
        """The totals that stand, and the days on which they differ from the stored ones."""
        due, history, account, now = self._due, self._history, self.account.id, self.account.read_at
        current = _on(self._stored.filter(self._stored[END_AT].is_null()), reading.days)
        before, judged = _by_day(current), self._judged(reading, current)
        held = days_of(period for period, (_, verdict) in judged.items() if verdict.is_held_back)
        published, fresh = reading.days - held, reading.rows
        restated, wider = _compare(_on(current, published), _on(fresh, published))
        rows = _on(fresh, published - wider)
        if staying := wider | held:
            is_held = pl.col(DAY).is_in(list(held))
            read_at = pl.when(is_held).then(READ_AT).otherwise(pl.lit(now, TIMESTAMP))
            flagged = _on(current, staying).with_columns(read_at, is_held.alias(IS_RETAINED))
            rows = pl.concat([rows, flagged])
        by_day = {day: sums for day, sums in reading.by_day.items() if day in published}
        totals = AccountTotals(
            due.today,
            now,
            self._accepted,
            str(next(filter(None, rows["account_currency"]), self.account.state.currency)),
            reading.days,
            by_day | {day: before[day] for day in held},
            rows,
            _versions(self._stored),
            held_as_empty(history.held),
            restated=restated,
            unconfirmed=reading.unconfirmed,
            kept=days_of(period for period, (_, v) in judged.items() if v.keeps_old_rows),
        )
        events = [*self._reads(reading, published), *self._restatements(totals, before)]
        events += held_back_events(account, history, judged, totals)
        events += bad_value_notices(self._config, account, reading.parts, reading.days)
        if (warning := self.account.client.version_warning) and due.today in reading.days:
            # The next sync reads this day again, which ends the notice unless Meta repeats it.
            today = Days.of([due.today])
            events += [Notice(account_id=account, days=today, cause="api_version", message=warning)]
        return replace(totals, events=events)

    def _judged(self, reading: _Reading, current: pl.DataFrame) -> Judged:
        history, before, now = self._history, _by_day(current), self.account.read_at
        emptied = Days.of(before) & reading.empty
        empty_days = len(emptied | (held_as_empty(history.held) - reading.days))
        had, has = _filled(current), _filled(reading.rows)
        judged = {}
        for day, stored in before.items():
            given = AuditInput(
                reading.by_day.get(day),
                stored,
                is_totals=True,
                empty_columns=sorted(had[day] - has.get(day, had[day])),
                empty_days=empty_days,
            )
            given = with_past(given, history, day, now, is_accepted=day in self._accepted)
            if (verdict := judge(given)) != PUBLISHED:
                judged[Period(day, day)] = given, verdict
        return judged

    def _reads(self, reading: _Reading, published: Days) -> Iterator[Event]:
        history, account = self._history, self.account.id
        fields = fields_read(self._config.table)
        read = Read(account_id=account, today=self._due.today, fields=fields)
        if confirmed := published - reading.unconfirmed:
            yield replace_event(read, days=confirmed, rows=len(confirmed - reading.empty))
        if reading.unconfirmed:
            yield replace_event(read, days=reading.unconfirmed, is_unconfirmed=True)
        # If days that were confirmed as empty now have delivery, an outage has ended.
        taken_for_empty = days_of_all(history.second_looks)
        has_ended = taken_for_empty & Days.of(reading.by_day)
        if days := reading.surveyed_empty | (
            taken_for_empty - reading.days if has_ended else NO_DAYS
        ):
            # The run that loads those days reads their totals, and so gives the second answer.
            yield replace_event(read, days=days, fields=frozenset(), is_unconfirmed=True)
        # Two answers without any delivery may be one outage, so their days are looked at again.
        first_answers = (e for e in history.reads if e.is_unconfirmed and not e.is_survey)
        for each in (*history.second_looks, *first_answers):
            if days := each.days & confirmed & reading.empty:
                since = each.since if isinstance(each, SecondLook) else each.at
                yield SecondLook(account_id=account, days=days, since=since)
        if days := self._stops(reading) & confirmed & Days.of([self._due.yesterday]):
            yield SecondLook(account_id=account, days=days, since=self.account.read_at)

    def _restatements(self, totals: AccountTotals, before: Mapping[date, Sums]) -> Iterator[Event]:
        """A day that was still under way when it was last read has grown, and was not restated."""
        if days := totals.restated & (self._history.finished - self._history.unconfirmed):
            now, was = (Sums.of(by.get(d, ZERO) for d in days) for by in (totals.by_day, before))
            yield Change(
                account_id=self.account.id,
                days=days,
                spend=_money(now.spend - was.spend),
                revenue=_money(now.revenue - was.revenue),
                currency=totals.currency,
            )
        if others := totals.restated - days:
            yield Change(account_id=self.account.id, days=others)


async def _survey(account: Account, table: Totals, days: Days) -> tuple[Days, Days]:
    """The days that Meta answers for in a few fields, and those of them that had delivery."""
    periods = [Period(day, day) for day in days.filled()]
    parts = await read_periods(account, table.request, periods, fields=_SURVEY_FIELDS)
    rows = scan_parts(table.request, parts)
    active = rows.filter(pl.col("impressions") > 0).select(DAY).collect()[DAY]
    return Days.union(part.days for part in parts if not part.error), Days.of(active)


def _new_mismatches(
    account: str, totals: AccountTotals, tables: Sequence[Staged]
) -> list[tuple[Period, Tolerance, Sums]]:
    """The buckets that do not add up, unless they did not before, or another report does."""
    found, reconciled = [], NO_DAYS
    for table in (table for table in tables if account in table.answers):
        answer, usual = table.answers[account], Tolerance.of(table.config.table)
        known = days_of_all(answer.history.mismatches) - totals.restated
        for period in answer.periods if usual.compared else ():
            tolerance = totals.with_margin(usual, period)
            if not (rows := within(table.sums.get(account, {}), period)):
                continue
            if any(tolerance.gap(rows.sums, totals.of(period))):
                found += [] if period.since in known else [(period, tolerance, rows.sums)]
            elif period.since == period.until and {ACTIONS, REVENUE} <= {*usual.compared}:
                reconciled |= Days.of([period.since])
    return [each for each in found if Days.between(*each[0]) - reconciled]


def versioned_rows(
    stored: pl.LazyFrame, totals: Mapping[str, AccountTotals], read_at: datetime
) -> tuple[pl.LazyFrame, Scope]:
    """The totals that were read, as versions beside the stored ones."""
    scope = Scope({account: each.days for account, each in totals.items()})
    rows = stored.filter(scope.contains())
    if scope:
        fresh = pl.concat(
            each.rows.with_columns(pl.col(DAY).is_in(list(each.restated)).alias(_IS_RESTATED))
            for each in totals.values()
        ).drop(FIGURE_COLUMNS)
        rows = rows.with_columns(pl.lit(False).alias(_IS_RESTATED))
        rows = with_versions(rows, fresh.lazy(), [ACCOUNT, DAY], [pl.col(_IS_RESTATED)], read_at)
    return rows, scope


def _compare(stored: pl.DataFrame, fresh: pl.DataFrame) -> tuple[Days, Days]:
    """Compares two readings of the same days, in the same schema.

    Returns:
        The days on which a figure that both asked for differs. Then those of the other days on
        which the stored reading has attribution windows that the fresh one lacks.
    """
    if stored.is_empty():
        return Days.of(fresh[DAY]), NO_DAYS
    old, new = (set(rows.select(DAY, _DIGEST.alias("_")).iter_rows()) for rows in (stored, fresh))
    differing = Days.of(day for day, _ in old ^ new)
    before, now = (
        {row[DAY]: row for row in _on(rows, differing).iter_rows(named=True)}
        for rows in (stored, fresh)
    )
    same = {day for day in before.keys() & now.keys() if not _is_restated(before[day], now[day])}
    wider = (day for day in same if _figure_keys(before[day]) - _figure_keys(now[day]))
    return differing - Days.of(same), Days.of(wider)


def _is_restated(before: _Row, now: _Row) -> bool:
    """Asking for another attribution window adds figures, and restates none."""
    if any((before[name] or 0) != (now[name] or 0) for name in _NUMBERS):
        return True
    shared = _figure_keys(before) & _figure_keys(now) | {"value"}
    return any(_figures(before[name], shared) != _figures(now[name], shared) for name in _LISTS)


def _figure_keys(row: _Row) -> set[str]:
    entries = (entry for name in _LISTS for entry in row[name] or () if entry)
    return {key for entry in entries for key, value in entry.items() if isinstance(value, float)}


def _figures(entries: list[_Row] | None, keys: set[str]) -> set[tuple[str, str, float]]:
    return {(e["action_type"], key, e[key]) for e in entries or () if e for key in keys if e[key]}


def _on(rows: pl.DataFrame, days: Days) -> pl.DataFrame:
    """An account has few rows of totals, so Python finds them sooner than a query would."""
    positions = [at for at, day in enumerate(rows[DAY].to_list()) if day in days]
    return rows if len(positions) == rows.height else rows[positions]


def _versions(rows: pl.DataFrame) -> dict[date, list[Version]]:
    versions = defaultdict(list)
    for day, since, until, *sums in rows[[DAY, START_AT, END_AT, *FIGURE_COLUMNS]].iter_rows():
        versions[day].append(Version(since, until, Sums(*sums)))
    return versions


def _by_day(rows: pl.DataFrame) -> dict[date, Sums]:
    return {day: Sums(*sums) for day, *sums in rows[[DAY, *FIGURE_COLUMNS]].iter_rows()}


def _filled(rows: pl.DataFrame) -> dict[date, set[str]]:
    """By day, which of `clicks` and `action_values` are not null."""
    names = ("clicks", "action_values")
    flags = zip(rows[DAY], *(rows[name].is_not_null() for name in names), strict=True)
    return {day: {n for n, flag in zip(names, own, strict=True) if flag} for day, *own in flags}


def _money(amount: float) -> Decimal:
    return Decimal(f"{max(min(amount, _LARGEST_AMOUNT), -_LARGEST_AMOUNT):.6f}")
