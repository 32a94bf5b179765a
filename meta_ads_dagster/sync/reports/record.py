"""Turning the audit's verdicts into the rows to load and the events to record."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from meta_ads_dagster.catalog.report import SETTLING_DAYS, Report
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.schema import DAY
from meta_ads_dagster.ledger.events import (
    WAIT,
    ZERO,
    Event,
    Flaw,
    HeldBack,
    Mismatch,
    Notice,
    Read,
    Replacement,
    Sums,
    as_figures,
    fields_read,
)
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.ledger.messages import name_days, name_some
from meta_ads_dagster.planning.buckets import days_of
from meta_ads_dagster.planning.due import Due
from meta_ads_dagster.sync.reports.audit import (
    Judged,
    Verdict,
    doubt_on,
    lacking_figures,
    needs_attention,
    standing,
    usual_shortfall,
)
from meta_ads_dagster.sync.reports.carry_over import omissions_of
from meta_ads_dagster.sync.reports.extract import hint_for, opt_in_hint
from meta_ads_dagster.sync.reports.normalize import KEY, Part
from meta_ads_dagster.sync.reports.staged import AccountTotals, Answer, Staged, with_retained
from meta_ads_dagster.sync.step import Load, failure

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
        own += _replacements(answer, judged, published)
        own += _mismatches(answer, judged, own_totals, whole_days)
        own += held_back_events(answer.due, table.config, judged, own_totals)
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
    report, account, history = table.config.table, answer.account, answer.due.history(table.config)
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
    unconfirmed = lacking - history.covered - Days.of(table.stored_sums.get(account, {}))
    yield from read_of(days - unconfirmed)
    yield from read_of(unconfirmed, is_unconfirmed=True)
    yield from read_of(withheld := answer.withheld(totals), is_withheld=True)
    for first in history.reads:
        if first.is_unconfirmed and (confirmed := first.days & lacking):
            yield Replacement(account_id=account, days=confirmed, since=first.at)
    if withheld and answer.lacks_opt_in:
        message = opt_in_hint(report.opt_in_feature or "")
        yield Notice(account_id=account, days=withheld, cause="opt_in", message=message)


def _replacements(answer: Answer, judged: Judged, published: Days) -> Iterator[Event]:
    """A fault at Meta can last for days, so what replaced other rows stays in doubt for a while."""
    history, now = answer.due.history(answer.config), answer.due.request.now
    alike: dict[datetime, dict[Period, Sums]] = defaultdict(dict)
    for period, (evidence, verdict) in judged.items():
        if verdict.keeps_old_rows:
            held = doubt_on(period.since, history.held)
            alike[held.since if held else now][period] = evidence.stored or ZERO
    for since, old in alike.items():
        yield Replacement(
            account_id=answer.account, days=days_of(old), since=since, figures=_figures(old)
        )
    renewed = published - days_of(period for old in alike.values() for period in old)
    for each in history.replacements:
        if days := each.days & renewed:
            yield replace(each, days=days)
    # A day that ends during a fault has no better rows to show that by.
    recent = (e for e in (*history.held, *history.replacements) if now - e.since < _LONG_FAULT)
    is_in_doubt = any(e.by_day for e in recent) or any(v.is_held_back for _, v in judged.values())
    if is_in_doubt and (new := renewed - history.finished - days_of_all(history.replacements)):
        yield Replacement(account_id=answer.account, days=new, since=now)


def held_back_events(
    due: Due, config: TableConfig[Report], judged: Judged, totals: AccountTotals
) -> Iterator[Event]:
    history, now = due.history(config), due.request.now
    of_totals = [event for event in totals.events if isinstance(event, HeldBack)]
    alike: dict[tuple[Flaw, str, datetime, datetime | None], dict[Period, Sums]] = defaultdict(dict)
    for period, (evidence, verdict) in judged.items():
        if verdict.is_held_back and verdict.flaw:
            earlier = doubt_on(period.since, history.held)
            since = min(earlier.since, now) if earlier and earlier.cause is verdict.flaw else now
            accepted_at = None if verdict.needs_accept else since + WAIT
            if accepted_at is None and (cause := doubt_on(period.since, of_totals)):
                accepted_at = cause.accepted_at  # The report follows once the totals are accepted.
            columns = (
                name_some(list(evidence.empty_columns)) if verdict.flaw is Flaw.EMPTY_COLUMN else ""
            )
            alike[verdict.flaw, columns, since, accepted_at][period] = verdict.gap
    for (flaw, columns, since, accepted_at), gaps in alike.items():
        yield HeldBack(
            account_id=due.account,
            days=days_of(gaps),
            today=due.today,
            cause=flaw,
            columns=columns,
            since=since,
            accepted_at=accepted_at,
            figures=_figures(gaps),
            currency=totals.currency or due.ledger.account_state(due.account).currency,
        )


def _mismatches(
    answer: Answer, judged: Judged, totals: AccountTotals, whole_days: Callable[[str], Days]
) -> Iterator[Event]:
    due, report = answer.due, answer.config.table
    history, now = due.history(answer.config), due.request.now
    found = {
        period: standing(evidence, verdict, doubt_on(period.since, history.mismatches), now)
        for period, (evidence, verdict) in judged.items()
        if verdict.flaw and not verdict.is_held_back
    }
    usual = usual_shortfall(report, [*history.mismatches, *found.values()])
    alike: dict[Mismatch, dict[Period, Sums]] = defaultdict(dict)
    for period, each in found.items():
        cause = each.cause
        if cause is not Flaw.EMPTY and period.since in answer.with_deleted_ads:
            cause = Flaw.DELETED
        elif cause is Flaw.SHORT and report.breakdowns and period.since in whole_days(due.account):
            cause = Flaw.BREAKDOWN
        attention = needs_attention(report, each, usual)
        alike[replace(each, cause=cause, needs_attention=attention, share=0)][period] = judged[
            period
        ][1].gap
    for each, gaps in alike.items():
        yield replace(
            each,
            account_id=due.account,
            days=days_of(gaps),
            share=max(found[period].share for period in gaps),
            figures=_figures(gaps),
            currency=totals.currency or due.ledger.account_state(due.account).currency,
        )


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
        for cell in part.bad_cells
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
