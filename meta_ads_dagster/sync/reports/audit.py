"""The one decision on whether a day's stored rows are replaced. Holding back is a delay.

One answer cannot show whether Meta has failed or has restated, but time can. So the audit need not
be clever: it waits, keeps what it replaces, and has the day read again. Nothing here does I/O.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date, datetime
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from meta_ads_dagster.catalog.insights_fields import ACTION_MONEY, AMOUNT, MEASURES
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import Grain
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.ledger.events import (
    LARGE_SHARE,
    WAIT,
    ZERO,
    Flaw,
    HeldBack,
    Mismatch,
    ReadAgain,
    Sums,
)
from meta_ads_dagster.ledger.history import History, days_of_all
from meta_ads_dagster.planning.buckets import REACH_MONTHS, days_of, oldest_day
from meta_ads_dagster.planning.due import can_be_accepted
from meta_ads_dagster.sync.reports.staged import AccountTotals, Answer, Staged
from meta_ads_dagster.sync.reports.sums import (
    ACTIONS,
    DELIVERY,
    FIGURES,
    IMPRESSIONS,
    REVENUE,
    ROUNDING,
    SPEND,
    Summary,
    Tolerance,
    figures_of,
    within,
)

D = TypeVar("D", bound=ReadAgain)

MOST_EMPTY_DAYS = 7
"""More days than this do not vanish from an account at once, unless Meta is failing."""
NEGLIGIBLE_SHARE = 0.01


class AuditInput(NamedTuple):
    """What is known of one table, account and bucket. None means no rows, or no reading."""

    new: Sums | None
    stored: Sums | None
    totals: Sums | None = None
    totals_when_stored: Sums | None = None
    tolerance: Tolerance = Tolerance()
    is_totals: bool = False
    empty_columns: Collection[str] = ()
    """Those that have stored values, and none in the new rows."""
    changed_columns: Mapping[str, tuple[float, float]] = MappingProxyType({})
    """The stored and the new sum of each that has changed, and that the totals lack."""
    may_grow: bool = False
    """Whether the stored rows were read before the bucket ended."""
    empty_days: int = 0
    """How many of the account's days would be empty, counting those already held back."""
    waited_for: Flaw | None = None
    """The flaw that Meta's answer has had for a day, or that the user now accepts."""
    is_accepted: bool = False
    replaced: Sums | None = None
    """The sums before the last sharp change. An answer that restores them is published at once."""


class Verdict(NamedTuple):
    """Without `is_held_back`, the new rows are published. A flaw is then a mismatch."""

    flaw: Flaw | None = None
    gap: Sums = ZERO
    """What the answer lacks of the totals, or in a sharp change, of the stored rows."""
    is_held_back: bool = False
    needs_accept: bool = False
    """Whether waiting does not end it."""
    columns: Collection[str] = ()
    """Those for which it is held back, if the figures are not the reason."""
    keeps_old_rows: bool = False
    corrects: bool = False
    """Whether the stored rows were far off, although Meta has not restated the totals."""


PUBLISHED = Verdict()
Judged = Mapping[Period, tuple[AuditInput, Verdict]]
"""An account's buckets that were not simply published."""


def judge(given: AuditInput) -> Verdict:
    gap = given.tolerance.gap(given.new, given.totals)
    published = Verdict(_flaw(given.new, gap), gap) if any(gap) else PUBLISHED
    if not (given.stored and any(given.stored)):
        return published
    held_back = _reason_to_hold_back(given, given.stored)
    if held_back and not _is_over(given, held_back):
        return held_back
    takes_away = bool(given.empty_columns or _gone(given.new, given.stored))
    is_same_day = not given.may_grow and given.totals == given.totals_when_stored
    corrects = is_same_day and (_is_far_from(given, given.stored) or any(_sharp_columns(given)))
    return published._replace(keeps_old_rows=bool(held_back) or takes_away, corrects=corrects)


def _reason_to_hold_back(given: AuditInput, stored: Sums) -> Verdict | None:
    """The first of the three reasons to hold an answer back."""
    new, totals, tolerance = given.new, given.totals, given.tolerance
    # If the totals could not be read, the stored ones stand in for them, and only start a wait.
    known = totals or (None if given.may_grow else given.totals_when_stored)
    if _misses_delivery(gap := tolerance.gap(new, known)) and not _misses_delivery(
        tolerance.gap(stored, known)
    ):
        return Verdict(_flaw(new, gap), gap, is_held_back=True, needs_accept=totals is not None)
    if new is None and given.empty_days > MOST_EMPTY_DAYS:
        return Verdict(Flaw.EMPTY, stored, is_held_back=True, needs_accept=True)
    if any(change := _sharp_change(given, stored)):
        return Verdict(_flaw(new, change), change, is_held_back=True)
    # If purchases went to zero and the totals agree, columns such as ROAS may be empty too.
    is_explained = _gone(new, stored) or (totals and _gone(totals, given.totals_when_stored))
    if given.empty_columns and not is_explained:
        return Verdict(Flaw.EMPTY_COLUMN, is_held_back=True, columns=given.empty_columns)
    if columns := list(_sharp_columns(given)):
        was, now = given.changed_columns[columns[0]]
        return Verdict(Flaw.SHORT if now < was else Flaw.EXCESS, is_held_back=True, columns=columns)
    return None


def _is_over(given: AuditInput, held_back: Verdict) -> bool:
    is_repeated = given.waited_for is held_back.flaw
    if given.is_accepted:
        # A report follows the totals of a day that the user has accepted as empty.
        return is_repeated or (given.new is None and given.totals == ZERO)
    if held_back.needs_accept:
        return False
    is_back = given.new and given.replaced and not _is_far_from(given, given.replaced)
    return is_repeated or bool(is_back and not (given.empty_columns or held_back.columns))


def _sharp_change(given: AuditInput, stored: Sums) -> Sums:
    """The stored figures less the new ones, where the totals do not explain a large change."""
    new, tolerance = given.new or ZERO, given.tolerance._replace(margin=ZERO)
    if given.is_totals:
        return Sums(*(stored[f] if f in _gone(new, stored) else 0 for f in FIGURES))
    # A reading that is missing is taken to equal the other.
    now = given.totals or given.totals_when_stored or ZERO
    before = given.totals_when_stored or now
    change = [0.0] * len(FIGURES)
    for f in (f for f in FIGURES if stored[f] and stored[f] != new[f]):
        if given.totals and now[f] and tolerance.is_near(new, now, f):
            continue
        # Under some breakdowns one impression counts in several rows.
        weight = max(stored[f] / before[f], 1) if before[f] else 1
        ends = [stored[f], stored[f] + weight * (now[f] - before[f])]
        ends += [now[f]] if given.totals and f in tolerance.compared and now[f] else []
        ends += [new[f]] if given.may_grow and new[f] > stored[f] else []
        if _is_far(given, min(max(new[f], min(ends)), max(ends)), stored, f):
            change[f] = stored[f] - new[f]
    return Sums(*change)


def _sharp_columns(given: AuditInput) -> Iterator[str]:
    """The columns that have moved by a large share, beyond what the day's figures explain.

    An impression, action or click that comes or goes explains one of each count, and any amount.
    """
    if given.may_grow or not given.changed_columns:
        return
    readings = ((given.new, given.stored), (given.totals, given.totals_when_stored))
    moved = [max((abs(a[f] - b[f]) for a, b in readings if a and b), default=0) for f in FIGURES]
    counts = sum(moved[f] for f in FIGURES if f not in (SPEND, REVENUE))
    for name, (was, now) in given.changed_columns.items():
        if MEASURES[name] in (AMOUNT, ACTION_MONEY) and any(moved):
            continue
        if was and now and abs(now - was) - counts >= max(LARGE_SHARE * was, 2):
            yield name


def _is_far_from(given: AuditInput, sums: Sums) -> bool:
    return given.new != sums and any(_is_far(given, sums[f], sums, f) for f in FIGURES)


def _is_far(given: AuditInput, expected: float, base: Sums, figure: int) -> bool:
    """Whether a new figure is gone, or is off by a large share of `base` and more than one count.

    If no mismatch would show it, any share that is not negligible is large. Only the conversions of
    a part of the delivery may still move, since Meta can credit them to an ad outside that part.
    """
    new, tolerance, totals = (given.new or ZERO)[figure], given.tolerance, given.totals_when_stored
    if not new:
        return expected > ROUNDING[figure]
    is_whole = totals and all(tolerance.is_near(base, totals, f) for f in (*DELIVERY, figure))
    is_unseen = figure not in tolerance.compared and not given.may_grow
    share = NEGLIGIBLE_SHARE if is_unseen and (is_whole or figure in DELIVERY) else LARGE_SHARE
    return abs(new - expected) >= max(share * base[figure], 4 * ROUNDING[figure])


def _gone(now: Sums | None, before: Sums | None) -> list[int]:
    return [f for f in FIGURES if (before or ZERO)[f] > 0 and not (now or ZERO)[f]]


def _misses_delivery(gap: Sums) -> bool:
    return any(gap[figure] for figure in DELIVERY)


def _flaw(new: Sums | None, gap: Sums) -> Flaw:
    if new is None:
        return Flaw.EMPTY
    if not (delivery := gap.spend or gap.impressions):
        return Flaw.CONVERSIONS
    return Flaw.SHORT if delivery > 0 else Flaw.EXCESS


def event_on(day: date, events: Collection[D]) -> D | None:
    return next((event for event in events if day in event.days), None)


def with_past(
    given: AuditInput, history: History, day: date, now: datetime, *, is_accepted: bool
) -> AuditInput:
    """The input, with what earlier answers for the bucket that begins on this day add."""
    held, replacement = event_on(day, history.held), event_on(day, history.second_looks)
    if not (held or replacement or is_accepted):
        return given
    return given._replace(
        waited_for=held.cause if held and (is_accepted or now - held.since >= WAIT) else None,
        is_accepted=is_accepted,
        replaced=replacement.by_day.get(day) if replacement else None,
    )


def held_as_empty(events: Collection[object]) -> Days:
    return days_of_all(e for e in events if isinstance(e, HeldBack) and e.cause is Flaw.EMPTY)


def standing(
    given: AuditInput, verdict: Verdict, earlier: Mismatch | None, now: datetime
) -> Mismatch:
    """A published mismatch has settled once a read a day later repeats it, or it is accepted."""
    flaw = verdict.flaw or Flaw.SHORT
    gaps = zip(verdict.gap, given.totals or ZERO, strict=True)
    share = max(abs(gap) / max(total, abs(gap)) for gap, total in gaps if gap)
    was_held_back = given.is_accepted and given.waited_for is not None
    if (
        not earlier
        or share > 2 * earlier.share
        or (flaw is Flaw.EMPTY) != (earlier.cause is Flaw.EMPTY)
    ):
        since, is_accepted = now, was_held_back
    else:
        since = min(earlier.since, now)
        is_accepted = earlier.is_settled and not earlier.needs_attention
        is_accepted |= was_held_back or (given.is_accepted and can_be_accepted(earlier))
    # A day with delivery and no rows never settles by itself.
    is_settled = is_accepted or (now - since >= WAIT and flaw is not Flaw.EMPTY)
    return Mismatch(
        cause=flaw, since=since, share=share, is_settled=is_settled, needs_attention=not is_accepted
    )


def needs_attention(report: Report, mismatch: Mismatch, usual: float) -> bool:
    """`usual` is the report's `usual_shortfall`."""
    if not mismatch.needs_attention:
        return False
    if report.breakdowns and mismatch.cause is not Flaw.EXCESS:
        return not (
            mismatch.is_settled or (mismatch.cause is Flaw.SHORT and mismatch.share <= usual)
        )
    return not mismatch.is_settled or mismatch.share > NEGLIGIBLE_SHARE


def usual_shortfall(report: Report, mismatches: Iterable[Mismatch]) -> float:
    """Meta does not break everything down, so a breakdown's settled shortfall will come again."""
    settled = (each for each in mismatches if each.is_settled and report.breakdowns)
    return 2 * max(
        (e.share for e in settled if e.cause not in (Flaw.EXCESS, Flaw.EMPTY)), default=0
    )


def audit(table: Staged, answer: Answer, totals: AccountTotals) -> Judged:
    """Judges one account's new rows of one table."""
    history, withheld = answer.history, answer.withheld(totals)
    found = {p: each for p, each in _inputs(table, answer, totals) if p.since not in withheld}
    emptied = days_of(period for period, each in found.items() if each.stored and not each.new)
    if table.config.table.grain is Grain.DAY:
        emptied |= held_as_empty(history.held) - answer.days
    else:
        emptied &= totals.delivered
    empty_days, dropped = len(emptied | totals.held_as_empty), table.dropped.of(answer.account)
    judged = {}
    for period, each in found.items():
        each = each._replace(empty_days=empty_days) if each.stored else each
        each = with_past(
            each, history, period.since, totals.read_at, is_accepted=bool(totals.accepted)
        )
        verdict = judge(each)
        if dropped and dropped & Days.between(*period) and not verdict.is_held_back:
            verdict = verdict._replace(keeps_old_rows=True)
        if verdict != PUBLISHED:
            judged[period] = each, verdict
    return judged


def _inputs(
    table: Staged, answer: Answer, totals: AccountTotals
) -> Iterator[tuple[Period, AuditInput]]:
    report, history = table.config.table, answer.history
    new_sums, stored_sums = (s.get(answer.account, {}) for s in (table.sums, table.stored_sums))
    usual, metrics = Tolerance.of(report), set(report.metrics)
    omissions = [each for part in answer.parts for each in part.omissions]
    reach_ends = oldest_day(totals.today, REACH_MONTHS)
    for period in answer.periods:
        omitted = {name for each in omissions if period in each.periods for name in each.fields}
        tolerance = totals.with_margin(Tolerance.of(report, omitted) if omitted else usual, period)
        new, now = within(new_sums, period), totals.of(period)
        since, stored = _stored_bucket(report, stored_sums, period)
        if stored is None or (report.last_days and since != period.since and now == ZERO):
            # A rolling window is rightly empty once its last day with delivery has dropped out.
            yield period, AuditInput(new.sums if new else None, None, now, tolerance=tolerance)
            continue
        forgotten = report.short_lived_fields if period.since < reach_ends else ()
        judged = metrics.difference(omitted, forgotten)
        lacking = stored.filled_columns - new.filled_columns if new else frozenset()
        stored_days = Days.between(since, stored.until)
        given = AuditInput(
            new.sums if new else None,
            stored.sums,
            now,
            totals.as_of(stored.read_at, stored_days),
            tolerance,
            empty_columns=sorted(judged & lacking),
            changed_columns={
                name: (stored.column_sums[name], sum_)
                for name, sum_ in (new.column_sums.items() if new else ())
                if name in judged and sum_ != stored.column_sums[name]
            },
            may_grow=Period(since, stored.until) != period
            or bool(stored_days & history.unfinished),
        )
        yield period, given


def _stored_bucket(
    report: Report, stored: Mapping[date, Summary], period: Period
) -> tuple[date, Summary | None]:
    """A bucket may have been stored with another first day, as when `start_date` has moved."""
    since = period.since
    if report.grain is Grain.LIFETIME and stored:
        latest = max(each.read_at for each in stored.values())
        since = min(day for day, each in stored.items() if each.read_at == latest)
        if report.last_days:
            return since, stored[since]
    elif report.grain is Grain.PERIOD:
        since = min((day for day in stored if period.since <= day <= period.until), default=since)
    return since, within(stored, Period(min(since, period.since), period.until))


def lacking_figures(table: Staged, answer: Answer, totals: AccountTotals) -> Days:
    """The finished days on which the rows lack a kind of figure that the totals have.

    A report that has only a part of the delivery may lack any figure on any one day, so there it
    counts only if no day has it.
    """
    report, new = table.config.table, table.sums.get(answer.account, {})
    expected = set(figures_of(report)) - {DELIVERY[0]}
    if not report.has_off_meta_conversions:
        expected &= {IMPRESSIONS, ACTIONS}
    if not report.adds_up or report.action_breakdowns != ("action_type",):
        seen = Sums.of([ZERO, *(each.sums for each in new.values())])
        expected = {figure for figure in expected if not seen[figure]}
    lacking = NO_DAYS
    for period in answer.periods if expected else ():
        of_totals, rows = totals.of(period) or ZERO, within(new, period)
        is_judged = period.until < totals.today and of_totals.impressions
        if is_judged and any(of_totals[f] and not (rows and rows.sums[f]) for f in expected):
            lacking |= Days.between(*period)
    return lacking - answer.withheld(totals)


def rest_of_wrong_answer(history: History, judged: Judged, answered: Days, gained: Days) -> Days:
    """A fault spoils a whole answer. If most days of one turn out wrong, its others are due too.

    Args:
        gained: The days that had no rows, and now have some.
    """
    corrected = days_of(period for period, (_, verdict) in judged.items() if verdict.corrects)
    if len(wrong := (corrected | gained) & history.finished) < 2:
        return NO_DAYS
    times = {read.at for read in history.reads if read.days & wrong}
    alike = days_of_all(r for r in history.reads if any(abs(r.at - at) < WAIT for at in times))
    if 2 * len(wrong) <= len(alike & answered & history.finished):
        return NO_DAYS
    return (alike | days_of_all(history.second_looks)) - answered - history.imported
