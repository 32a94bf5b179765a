"""The ledger's problems and notices in words, with each cause said once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from meta_ads_dagster.config.table_config import TOTALS_TABLE
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.ledger.events import (
    WAIT,
    ZERO,
    Cause,
    Failure,
    Flaw,
    HeldBack,
    Invalidation,
    Mismatch,
    Notice,
    ReadAgain,
    Sums,
)
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.wording import name_accounts, name_some

Finding = Failure | HeldBack | Mismatch | Notice | Invalidation

_ALIKE_ACROSS_ACCOUNTS = (Cause.REFUSED, Cause.DEFINITION, Cause.LAKE, Cause.RATES)
_EXPLANATIONS = {
    Flaw.EMPTY: "Meta answered with no rows although the account had delivery.",
    Flaw.SHORT: "Meta's rows leave out a part of its own total.",
    Flaw.EXCESS: "Meta's rows add up to more than its own total.",
    Flaw.CONVERSIONS: (
        "Only the conversions differ. Meta may withhold them unless the report names "
        "action_attribution_windows."
    ),
    Flaw.BREAKDOWN: "Meta leaves some delivery out of this breakdown.",
    Flaw.DELETED: "Meta gives no rows for some deleted ads. Any that were stored stay.",
}


def describe(findings: Iterable[Finding]) -> list[str]:
    """One line for each cause, naming the accounts and tables that it concerns."""
    return [_line(group) for group in _alike(findings)]


def summarize(doubts: Iterable[HeldBack | Mismatch]) -> list[str]:
    """Like `describe`, but without how each ends."""
    return [_line(group, with_ending=False) for group in _alike(doubts)]


def explain(doubts: Sequence[HeldBack] | Sequence[Mismatch], *, with_ending: bool = True) -> str:
    """What is wrong on these days of one table, and how it ends."""
    first, days = doubts[0], name_days(days_of_all(doubts))
    gap = Sums.of([ZERO, *(sums for doubt in doubts for sums in doubt.by_day.values())])
    if isinstance(first, Mismatch):
        difference = _difference(gap, first.currency, "Meta's total")
        problem = f"{first.table_path} {difference} on {days}. {_EXPLANATIONS[first.cause]}"
        ending = "It has settled." if first.is_settled else "The days are read again."
        if first.needs_attention and first.at - first.since >= WAIT:
            ending = "Meta has repeated this for a day. To take it as it is, run `meta-ads accept`."
        return f"{problem} {ending}" if with_ending else problem

    if first.cause is Flaw.SHORT_LISTING:
        problem = "Meta's listing lacks at least half of the objects that it had."
    elif first.cause in (Flaw.EMPTY, Flaw.EMPTY_COLUMN):
        problem = f"Meta's answer has no {first.columns or 'rows'} on {days}."
    else:
        against = "the stored rows" if first.accepted_at else "Meta's total"
        problem = f"Meta's answer {_difference(gap, first.currency, against)} on {days}."
    ending = "The stored rows stay until Meta answers otherwise, or you run `meta-ads accept`."
    if times := [d.accepted_at for d in doubts if isinstance(d, HeldBack) and d.accepted_at]:
        ending = (
            "The stored rows stay for now. The answer is accepted if Meta still gives it after "
            f"{max(times):%Y-%m-%d %H:%M} UTC, or at once by `meta-ads accept`."
        )
    return f"{problem} {ending}" if with_ending else problem


def name_days(days: Days) -> str:
    return name_some([str(Days.between(*span)) for span in days.spans()])


def _alike(findings: Iterable[Finding]) -> Iterable[list[Finding]]:
    """Tables share a line about their days only if these are the same days."""
    by_table: dict[tuple[object, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        by_table[(type(finding), *_likeness(finding)), finding.table_path].append(finding)
    alike: dict[object, list[Finding]] = defaultdict(list)
    for (likeness, _), own in by_table.items():
        alike[likeness, days_of_all(e for e in own if isinstance(e, ReadAgain))] += own
    return alike.values()


def _likeness(finding: Finding) -> tuple[object, ...]:
    if isinstance(finding, Mismatch):
        return finding.cause, finding.account_id, finding.is_settled, finding.needs_attention
    if isinstance(finding, HeldBack):
        return finding.cause, finding.account_id, finding.columns, not finding.accepted_at
    if not isinstance(finding, Failure) or finding.cause in _ALIKE_ACROSS_ACCOUNTS:
        # Meta's messages differ in their trace ids.
        return (finding.message.split("fbtrace_id")[0],)
    return finding.cause, finding.fields if finding.cause is Cause.TOKEN else finding.account_id


def _line(group: list[Finding], *, with_ending: bool = True) -> str:
    tables = sorted({finding.table_path for finding in group} - {""})
    accounts = sorted({finding.account_id for finding in group} - {""})
    subjects = [name_accounts(accounts)] if accounts else []
    if tables:
        subjects.append(name_some(tables))
    if isinstance(first := group[0], Failure | Notice | Invalidation):
        message = first.message
    else:
        # The figures are those of one table, or they would count once for each.
        path = TOTALS_TABLE if TOTALS_TABLE in tables else min(tables, key=_plainest)
        own = [each for each in group if each.table_path == path]
        message = explain(
            [each for each in own if isinstance(each, HeldBack)]
            or [each for each in own if isinstance(each, Mismatch)],
            with_ending=with_ending,
        )
    return f"{'; '.join(subjects)}: {message}" if subjects else message


def _plainest(path: str) -> tuple[bool, str]:
    return not path.endswith("basic_ad_report"), path


def _difference(gap: Sums, currency: str, against: str) -> str:
    """Names the first figure that differs."""
    amounts = [
        (round(gap.spend, 2), f"{abs(gap.spend):,.2f} {currency}"),
        (gap.impressions, f"{abs(gap.impressions):,.0f} impressions"),
        (round(gap.revenue, 2), f"{abs(gap.revenue):,.2f} {currency} of purchase value"),
        (round(gap.purchases), f"{abs(gap.purchases):,.0f} in purchases"),
        (round(gap.leads), f"{abs(gap.leads):,.0f} in leads"),
        (gap.clicks, f"{abs(gap.clicks):,.0f} in clicks"),
    ]
    for amount, text in amounts:
        if amount:
            return f"is {text} {'short of' if amount > 0 else 'over'} {against}"
    if gap.actions:
        return f"has {'fewer' if gap.actions > 0 else 'more'} actions than {against}"
    return f"differs from {against}"
