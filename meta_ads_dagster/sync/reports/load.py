"""Turning the audit's verdicts into a `Load`: the rows to commit, and the events to record."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TypeVar

from msgspec.structs import replace

from meta_ads_dagster.catalog.report import SETTLING_DAYS, Report
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.schema import DAY
from meta_ads_dagster.ledger.events import (
    WAIT,
    ZERO,
    Change,
    Event,
    Flaw,
    HeldBack,
    Mismatch,
    Notice,
    Read,
    SecondLook,
    Sums,
    as_figures,
    fields_read,
)
from meta_ads_dagster.ledger.history import History, days_of_all
from meta_ads_dagster.ledger.messages import name_days
from meta_ads_dagster.planning.buckets import days_of
from meta_ads_dagster.sync.load import Load
from meta_ads_dagster.sync.reports.audit import (
    Judged,
    Verdict,
    event_on,
    lacking_figures,
    needs_attention,
    rest_of_wrong_answer,
    standing,
    usual_shortfall,
)
from meta_ads_dagster.sync.reports.carry_over import omissions_of
from meta_ads_dagster.sync.reports.extract import hint_for, opt_in_hint
from meta_ads_dagster.sync.reports.normalize import KEY
from meta_ads_dagster.sync.reports.pages import Part
from meta_ads_dagster.sync.reports.staged import AccountTotals, Answer, Staged, with_retained
from meta_ads_dagster.sync.step import failure
from meta_ads_dagster.wording import name_some

E = TypeVar("E", HeldBack, Mismatch)

_LONG_FAULT = timedelta(days=7)


def report_load(
    table: Staged,
    verdicts: Mapping[str, Judged],
    totals: Mapping[str, AccountTotals],
    totals_revisions: Mapping[str, int],
    whole_days: Callable[[str], Days],
) -> Load:
    """The rows and events of the accounts that have verdicts.

    Args:
        totals_revisions: By account, the revision of the totals that judged the rows.
        whole_days: Gives an account's days on which a report of this level has all delivery.
    """
    written, retained, kept, events = {}, {}, {}, list[Event]()
    for account, judged in verdicts.items():
        answer, own_totals = table.answers[account], totals[account]
        held = _days(judged, lambda verdict: verdict.is_held_back)
        withheld = answer.withheld(own_totals)
        retained[account] = withheld | (held & _days(judged, lambda v: v.flaw is Flaw.EMPTY))
        written[account] = (answer.days - held) | retained[account]
        kept[account] = _days(judged, lambda verdict: verdict.keeps_old_rows)

        published = answer.days - held - withheld
        own = [*_reads(table, answer, own_totals, published, judged)]
        own += _second_looks(table, answer, judged, own_totals, published)
        own += _mismatches(answer, judged, own_totals, whole_days)
        own += held_back_events(account, answer.history, judged, own_totals)
        own += bad_value_notices(table.config, account, answer.parts, answer.days)
        own += _omission_notices(answer)
        revision = {"totals_revision": totals_revisions[account]}
        events += (replace(e, **revision) if isinstance(e, Read | HeldBack) else e for e in own)

    rows = table.rows
    if flagged := table.scope_of(retained):
        stored = table.stored.filter(flagged.contains())
        rows = with_retained(rows.filter(~flagged.contains()), stored)
    return Load(table.config, rows, table.scope_of(written), events, table.scope_of(kept))


def failures(table: Staged) -> Iterator[Event]:
    for answer in table.answers.values():
        for part in answer.parts:
            if part.error and (days := part.days & answer.wanted):
                hint = hint_for(table.config.table, part.error)
                yield failure(table.config.path, answer.account, days, part.error, hint)


def _days(judged: Judged, which: Callable[[Verdict], bool]) -> Days:
    return days_of(period for period, (_, verdict) in judged.items() if which(verdict))


def _reads(
    table: Staged, answer: Answer, totals: AccountTotals, days: Days, judged: Judged
) -> Iterator[Event]:
    report, account, history = table.config.table, answer.account, answer.history
    sums = table.sums.get(account, {})
    read = Read(account_id=account, today=totals.today, fields=fields_read(report))

    def read_of(days: Days, **flags: bool) -> Iterator[Read]:
        if days:
            unsettled = days.since(totals.today - timedelta(days=SETTLING_DAYS - 1))
            rows = sum(each.rows for day, each in sums.items() if day in days)
            yield replace(read, days=days, unsettled=unsettled, rows=rows, **flags)

    if days and report.last_days:
        # Days that have left the moving bucket are never read again, so their problems end here.
        days |= days_of_all([*history.failures, *history.held, *history.mismatches])
    # A mismatch has its days read again, which also confirms them.
    lacking = (lacking_figures(table, answer, totals) & days) - _days(
        judged, lambda v: bool(v.flaw)
    )
    first_time = lacking - Days.of(table.stored_sums.get(account, {}))
    # An account without product ads, say, lacks these rows on its earlier days too.
    is_usual = not report.adds_up and first_time & (history.finished - history.unconfirmed)
    unconfirmed = NO_DAYS if is_usual else first_time - history.covered
    yield from read_of(days - unconfirmed)
    yield from read_of(unconfirmed, is_unconfirmed=True)
    yield from read_of(withheld := answer.withheld(totals), is_withheld=True)
    for first in history.reads:
        if first.is_unconfirmed and (confirmed := first.days & lacking):
            yield SecondLook(account_id=account, days=confirmed, since=first.at)
    if withheld and answer.lacks_opt_in:
        message = opt_in_hint(report.opt_in_feature or "")
        yield Notice(account_id=account, days=withheld, cause="opt_in", message=message)


def _second_looks(
    table: Staged, answer: Answer, judged: Judged, totals: AccountTotals, published: Days
) -> Iterator[Event]:
    """A fault at Meta can last for days, so a day whose rows were replaced is read again."""
    history, account, now = answer.history, answer.account, totals.read_at
    by_start: dict[datetime, dict[Period, Sums]] = defaultdict(dict)
    for period, (given, verdict) in judged.items():
        if verdict.keeps_old_rows:
            held = event_on(period.since, history.held)
            # The first figures stay, so that an answer already shown to be wrong has to wait again.
            by_start[held.since if held else now][period] = given.replaced or given.stored or ZERO
    for since, old in by_start.items():
        yield SecondLook(account_id=account, days=days_of(old), since=since, figures=_figures(old))
    others = published - days_of(period for old in by_start.values() for period in old)
    for each in history.second_looks:
        if days := each.days & others:
            yield replace(each, days=days)

    # A run may have published a held-back answer, and died before it recorded that.
    unrecorded = Days.union(e.days & history.changed_after(e.revision) for e in history.held)
    # While Meta is failing, a new day has no stored rows by which to tell.
    recent = (e for e in (*history.held, *history.second_looks) if now - e.since < _LONG_FAULT)
    is_failing = any(e.by_day for e in recent) or any(v.is_held_back for _, v in judged.values())
    new = others - history.finished if is_failing else NO_DAYS
    if days := (new | (unrecorded & others)) - days_of_all(history.second_looks):
        yield SecondLook(account_id=account, days=days, since=now)

    stored, fresh = (Days.of(s.get(account, {})) for s in (table.stored_sums, table.sums))
    gained = (published & fresh) - stored - totals.restated - history.withheld
    if rest := rest_of_wrong_answer(history, judged, answer.days, gained):
        yield Change(account_id=account, days=rest)


def held_back_events(
    account: str, history: History, judged: Judged, totals: AccountTotals
) -> Iterator[Event]:
    now, found = totals.read_at, {}
    of_totals = [event for event in totals.events if isinstance(event, HeldBack)]
    for period, (_, verdict) in judged.items():
        if verdict.is_held_back and verdict.flaw:
            earlier = event_on(period.since, history.held)
            since = min(earlier.since, now) if earlier and earlier.cause is verdict.flaw else now
            accepted_at = None if verdict.needs_accept else since + WAIT
            if accepted_at is None and (cause := event_on(period.since, of_totals)):
                accepted_at = cause.accepted_at  # The report follows once the totals are accepted.
            found[period] = HeldBack(
                today=totals.today,
                cause=verdict.flaw,
                columns=name_some(list(verdict.columns)),
                since=since,
                accepted_at=accepted_at,
            )
    yield from (event for event, _ in _joined(found, account, judged, totals))


def _mismatches(
    answer: Answer, judged: Judged, totals: AccountTotals, whole_days: Callable[[str], Days]
) -> Iterator[Event]:
    report, earlier, account = answer.config.table, answer.history.mismatches, answer.account
    found = {
        period: standing(given, verdict, event_on(period.since, earlier), totals.read_at)
        for period, (given, verdict) in judged.items()
        if verdict.flaw and not verdict.is_held_back
    }
    usual, explained = usual_shortfall(report, [*earlier, *found.values()]), {}
    for period, each in found.items():
        cause = each.cause
        if cause is Flaw.SHORT and period.since in answer.with_deleted_ads:
            cause = Flaw.DELETED
        elif cause is Flaw.SHORT and report.breakdowns and period.since in whole_days(account):
            cause = Flaw.BREAKDOWN
        attention = needs_attention(report, each, usual)
        explained[period] = replace(each, cause=cause, needs_attention=attention, share=0)
    for event, periods in _joined(explained, account, judged, totals):
        yield replace(event, share=max(found[period].share for period in periods))


def _joined(
    events: Mapping[Period, E], account: str, judged: Judged, totals: AccountTotals
) -> Iterator[tuple[E, Collection[Period]]]:
    """One event for all the buckets whose events are equal, with each bucket's gap."""
    alike: dict[E, dict[Period, Sums]] = defaultdict(dict)
    for period, event in events.items():
        alike[event][period] = judged[period][1].gap
    for event, gaps in alike.items():
        details = {"days": days_of(gaps), "figures": _figures(gaps), "currency": totals.currency}
        yield replace(event, account_id=account, **details), gaps


def _figures(by_period: Mapping[Period, Sums]) -> str:
    return as_figures({period.since: sums for period, sums in by_period.items()})


def bad_value_notices(
    config: TableConfig[Report], account: str, parts: Sequence[Part], days: Days
) -> Iterator[Event]:
    """One notice for the values of these days that could not be read, if there were any."""
    columns = {KEY, *config.table.schema}
    found = [
        (cell, spoiled)
        for part in parts
        for cell in part.content().bad_cells
        if cell.column in columns
        and (spoiled := days & (Days.of([cell.day]) if cell.day else part.days))
    ]
    if not found:
        return
    first = found[0][0]
    whose = f" for {config.table.level} {first.entity}" if first.entity else ""
    more = f", and {len(found) - 1:,} more such values" if len(found) > 1 else ""
    is_key = first.column in (KEY, DAY, config.table.entity_column)
    outcome = "Such a row is left out." if is_key else "Such a value is stored as null."
    is_whole_row = first.column == KEY or not first.entity
    what = first.value if is_whole_row else f"{first.value} as {first.column}"
    message = f"Meta sent {what}{whose} on {first.day or 'an unknown day'}{more}. {outcome}"
    spoiled = Days.union(each for _, each in found)
    yield Notice(account_id=account, days=spoiled, cause="bad_value", message=message)


def _omission_notices(answer: Answer) -> Iterator[Event]:
    """One notice for all that the table lacks of this account, if it lacks anything."""
    omissions = list(omissions_of(answer))
    if days := Days.union(days_of(each.periods) for each in omissions) & answer.days:
        what = sorted({name for each in omissions for name in each.fields or ["any row"]})
        whose = name_some(sorted({each.object_id for each in omissions}))
        message = (
            f"Meta fails every request for {name_some(what)} of {answer.config.table.level} "
            f"{whose} on {name_days(days)}. Any stored values stay, and the rest is loaded."
        )
        yield Notice(account_id=answer.account, days=days, cause="omitted", message=message)
