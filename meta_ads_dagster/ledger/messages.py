"""The ledger's problems and notices in words, with each cause said once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from functools import lru_cache

from meta_ads_dagster.config.table_config import TOTALS_TABLE
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.ledger.events import (
    WAIT,
    ZERO,
    Cause,
    Extent,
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

Reported = Failure | HeldBack | Mismatch | Notice | Invalidation
"""The events that a user is told of."""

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


def describe(events: Iterable[Reported], *, with_ending: bool = True) -> list[str]:
    """One line for each cause, naming the accounts and tables that it concerns."""
    return [_line(group, with_ending) for group in _alike(events)]


def explain(answers: Sequence[HeldBack | Mismatch], *, with_ending: bool = True) -> str:
    """What is wrong on these days of one table, and how it ends. The answers are alike."""
    first, days = answers[0], name_days(days_of_all(answers))
    gap = Sums.of([ZERO, *(sums for each in answers for sums in each.by_day.values())])
    if isinstance(first, Mismatch):
        cause = next((each.cause for each in answers if each.cause is not Flaw.SHORT), Flaw.SHORT)
        difference = _difference(gap, first.currency, "Meta's total")
        problem = f"{first.table_path} {difference} on {days}. {_EXPLANATIONS[cause]}"
    elif first.cause is Flaw.SHORT_LISTING:
        problem = "Meta's listing lacks at least half of the objects that it had."
    elif first.cause in (Flaw.EMPTY, Flaw.EMPTY_COLUMN):
        stake = f", where the stored rows have {gap.spend:,.2f} {first.currency}"
        problem = f"Meta's answer has no {first.columns or 'rows'} on {days}"
        problem += f"{stake if gap.spend else ''}."
    elif first.columns:
        amount = "fewer" if first.cause is Flaw.SHORT else "more"
        problem = f"Meta's answer has far {amount} {first.columns} than the stored rows on {days}."
    else:
        against = "the stored rows" if first.accepted_at else "Meta's total"
        problem = f"Meta's answer {_difference(gap, first.currency, against)} on {days}."
    return f"{problem} {_ending(answers)}" if with_ending else problem


def _ending(answers: Sequence[HeldBack | Mismatch]) -> str:
    first = answers[0]
    if isinstance(first, HeldBack):
        times = [e.accepted_at for e in answers if isinstance(e, HeldBack) and e.accepted_at]
        if not times:
            return (
                "The stored rows stay until Meta answers otherwise, or you run `meta-ads accept`. "
                "Its --dry-run shows what that would replace."
            )
        return (
            "The stored rows stay for now. The answer is accepted if Meta still gives it after "
            f"{name_time(max(times))}, or at once by `meta-ads accept`."
        )
    if not first.needs_attention:
        return "It was accepted." if first.cause is Flaw.EMPTY else "It has settled."
    if first.at - first.since >= WAIT:
        return "Meta has repeated this for a day. To take it as it is, run `meta-ads accept`."
    if first.cause is Flaw.EMPTY:
        return "The days are read again."
    settles_at = name_time(max(each.since for each in answers) + WAIT)
    return f"The days are read again, and it settles if Meta repeats it after {settles_at}."


@lru_cache(maxsize=1024)
def name_days(days: Days, today: date | None = None) -> str:
    """The first few stretches of days. If `today` is given, that date is written as the word."""
    spans = (dict.fromkeys("today" if d == today else str(d) for d in s) for s in days.spans())
    return name_some([" to ".join(span) for span in spans]).replace(", today", " and today")


def name_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def name_tables(paths: Iterable[str]) -> str:
    """The first few of these tables, beginning with those that most users look at."""
    return name_some(sorted(set(paths), key=_plainest))


def _alike(events: Iterable[Reported]) -> Iterable[list[Reported]]:
    """The events that share a line. Tables share one about their days only if those are equal."""
    by_table: dict[tuple[object, str], list[Reported]] = defaultdict(list)
    for event in events:
        by_table[(type(event), *_likeness(event)), event.table_path].append(event)
    alike: dict[object, list[Reported]] = defaultdict(list)
    for (likeness, _), own in by_table.items():
        alike[likeness, days_of_all(e for e in own if isinstance(e, ReadAgain))] += own
    return alike.values()


def _likeness(event: Reported) -> tuple[object, ...]:
    if isinstance(event, Mismatch):
        # One shortfall is known to be the breakdown's only on days that another report has whole.
        cause = Flaw.SHORT if event.cause is Flaw.BREAKDOWN else event.cause
        return cause, event.account_id, event.needs_attention
    if isinstance(event, HeldBack):
        return event.cause, event.account_id, event.columns, not event.accepted_at
    if isinstance(event, Failure):
        # Such a message may have advice for its own account, such as which token last read it.
        is_own = event.cause.extent is Extent.ACCOUNT and event.cause is not Cause.TOKEN
        return *event.likeness, is_own and event.account_id
    return (event.message,)


def _line(group: list[Reported], with_ending: bool) -> str:
    tables = {event.table_path for event in group} - {""}
    accounts = sorted({event.account_id for event in group} - {""})
    if isinstance(first := group[0], Failure | Notice | Invalidation):
        message = first.message
    else:
        # The figures are those of one table, or they would count once for each.
        path = TOTALS_TABLE if TOTALS_TABLE in tables else min(tables, key=_plainest)
        own = [e for e in group if isinstance(e, HeldBack | Mismatch) and e.table_path == path]
        message = explain(own, with_ending=with_ending)
    subjects = "; ".join(
        filter(None, (name_accounts(accounts) if accounts else "", name_tables(tables)))
    )
    return f"{subjects}: {message}" if subjects else message


def _plainest(path: str) -> tuple[bool, bool, str]:
    return path != TOTALS_TABLE, not path.endswith("basic_ad_report"), path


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
