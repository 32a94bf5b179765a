"""Says of each account and day in a report whether it matches Meta, and puts any doubt in words."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

import polars as pl

from meta_ads_dagster.catalog.table import MONEY
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.ledger.events import AccountState, Sums
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.planning.state import State, TableState, worst_states
from meta_ads_dagster.sync.reports.audit import NEGLIGIBLE_SHARE
from meta_ads_dagster.tools.report.measures import isolated, number
from meta_ads_dagster.tools.report.period import Period, spell_days
from meta_ads_dagster.wording import name_some

DAY_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("account_id", "account_name", "currency", "state", "figure"), pl.String()),
        **dict.fromkeys(("is_stored", "has_total", "is_wanted"), pl.Boolean()),
        **dict.fromkeys(("is_trusted", "is_far_off"), pl.Boolean()),
        **dict.fromkeys(("date_start", "first_wanted"), pl.Date()),
        "gap": pl.Float64(),
    }
)
IN_DOUBT = ~pl.col("is_trusted") | pl.col("is_far_off")
"""Whether a day is unfit for a comparison. One with a large gap is, even if that is accepted."""

_LABELS = {
    State.LOADED: "matches Meta",
    State.MISMATCHED: "differs from Meta",
    State.UNFINISHED: "read before the day ended",
    State.MISSING: "not loaded",
    State.FAILED: "last read failed",
}
"""What a client reads for each state. The other states keep their own names."""
_IS_EARLY = pl.col("date_start") < pl.col("first_wanted")
_KEY = ["account_id", "date_start"]
_FIGURES = {
    "spend": "spend",
    "revenue": "purchase value",
    "purchases": "the number of purchases",
    "leads": "the number of leads",
    "impressions": "the number of impressions",
    "clicks": "the number of clicks",
    "actions": "the number of actions",
}
"""Of the figures that differ on a day, a report names the first in this order."""


class Doubt(NamedTuple):
    """What is wrong with some days, and what that does to the totals."""

    cause: str
    effect: str


def account_days(
    account: AccountState, report: TableState, totals: TableState, days: Sequence[date]
) -> Iterator[dict[str, object]]:
    """The rows of `DAY_SCHEMA`. `gap` is how far `figure` is below Meta's total for the day."""
    states = worst_states([report, totals])
    gaps = {day: gap for each in report.mismatches for day, gap in each.by_day.items()}
    held = {day: gap for each in (*totals.held, *report.held) for day, gap in each.by_day.items()}
    trusted = report.trusted - (totals.wanted - totals.trusted)
    far_off = days_of_all(each for each in report.mismatches if each.share > NEGLIGIBLE_SHARE)
    for day in days:
        state = next((each for each in states if day in states[each]), State.MISSING)
        sums = (gaps.get(day) or held.get(day) or Sums())._asdict()
        figure = next((name for name in _FIGURES if round(sums[name], 2)), None)
        yield {
            "account_id": report.account,
            "account_name": account.name or f"account {report.account}",
            "currency": account.currency or None,
            "date_start": day,
            "state": state.value,
            "is_stored": day in report.stored,
            "has_total": day in totals.stored,
            "is_wanted": day in report.wanted,
            "first_wanted": report.wanted.first if report.wanted else None,
            "is_trusted": day in trusted,
            "is_far_off": day in far_off,
            "figure": figure,
            "gap": sums[figure] if figure and day in gaps else None,
        }


def check_days(days: pl.LazyFrame, rows: pl.LazyFrame, totals: pl.LazyFrame) -> pl.DataFrame:
    """The `account_days`, with the `spend` in `rows` and Meta's total as `meta_spend`."""
    zero = {"spend": "is_stored", "meta_spend": "has_total"}
    short = (pl.col("meta_spend") - pl.col("spend")).cast(pl.Float64).round(2)
    # The ledger has no gap for rows that stayed while their totals moved on.
    is_short = pl.when(IN_DOUBT, pl.col("gap").is_null(), short != 0)
    return (
        days.join(rows.group_by(_KEY).agg(pl.sum("spend")), on=_KEY, how="left")
        .join(totals.group_by(_KEY).agg(meta_spend=pl.sum("spend")), on=_KEY, how="left")
        .with_columns(pl.coalesce(name, pl.when(zero[name]).then(0)).cast(MONEY) for name in zero)
        .with_columns(
            figure=is_short.then(pl.lit("spend")).otherwise("figure"),
            gap=is_short.then(short).otherwise("gap"),
        )
        .sort(_KEY)
        .collect()
    )


def labelled(checks: pl.DataFrame) -> pl.DataFrame:
    """The checks as a client sees them, with each day's state in words, as `status`."""
    status = pl.col("state").replace(_LABELS).alias("status")
    return checks.select(
        "account_id", "account_name", "currency", "date_start", status, "spend", "meta_spend"
    )


def doubts(
    checks: pl.DataFrame, period: Period, *, names_accounts: bool, among: pl.Expr = IN_DOUBT
) -> list[Doubt]:
    """What is wrong in the period, in a client's words. Accounts that share a fault share one."""
    state = pl.col("state")
    kind = (
        pl.when(~pl.col("is_stored"), _IS_EARLY)
        .then(pl.lit("early"))
        .when(~pl.col("is_stored"))
        .then(pl.lit("missing"))
        .when(state == State.UNFINISHED)
        .then(pl.lit("unfinished"))
        .when(pl.col("gap") > 0)
        .then(pl.lit("below"))
        .when(pl.col("gap") < 0)
        .then(pl.lit("above"))
    )
    has_figure = pl.when("is_stored", state != State.UNFINISHED)
    has_gap = pl.when(pl.col("kind").is_in(["below", "above"]))
    same = ("kind", "figure", "currency", "first_wanted")
    alike = (
        checks.filter(period.contains(), among)
        .with_columns(has_figure.then("figure"), kind=kind)
        .with_columns(has_gap.then("currency"), pl.when(kind="early").then("first_wanted"))
        .group_by("account_id", *same, maintain_order=True)
        .agg("date_start", pl.first("account_name"), pl.sum("gap"))
        .group_by(*same, "date_start", maintain_order=True)
        .agg("account_name", pl.sum("gap"))
    )
    return [_doubt(row, names_accounts) for row in alike.iter_rows(named=True)]


def _doubt(row: Mapping[str, Any], names_accounts: bool) -> Doubt:
    days, is_one = spell_days(Days.of(row["date_start"])), len(row["date_start"]) == 1
    whose = f" for {name_some(list(map(isolated, row['account_name'])))}" if names_accounts else ""
    figure = _FIGURES.get(row["figure"])
    match row["kind"]:
        case "early":
            first = spell_days(Days.of([row["first_wanted"]]))
            return Doubt(f"Our figures{whose} start on {first}", "are too low")
        case "missing":
            return Doubt(f"{days} {'is' if is_one else 'are'} missing{whose}", "are too low")
        case "unfinished":
            return Doubt(f"{days} {'is' if is_one else 'are'} not complete{whose}", "are too low")
        case "below" | "above" as side:
            is_money = row["figure"] in ("spend", "revenue")
            gap = number(abs(row["gap"]), "money" if is_money else "count", row["currency"])
            gap += f" {row['currency']}" if is_money else ""
            cause = f"On {days}, {figure}{whose} is {gap} {side} Meta's own total"
            return Doubt(cause, f"are too {'low' if side == 'below' else 'high'}")
    return Doubt(f"Meta has not confirmed {figure or 'the figures'}{whose} on {days}", "may change")


def where_to_look(checks: pl.DataFrame) -> str:
    """What the agency can do about the days in doubt. `status` shows only some as a problem."""
    advice = (
        pl.when(_IS_EARLY)
        .then(pl.lit("To load the days before start_date, set an earlier one and sync."))
        .when(~pl.col("is_wanted"))
        .then(pl.lit("A day that has not begun, or an account that is not synced, cannot load."))
        .when(state=State.UNFINISHED.value)
        .then(pl.lit("Run `meta-ads sync` once the days have ended in the accounts' time zones."))
        .otherwise(pl.lit("`meta-ads status` gives the cause."))
    )
    return " ".join(checks.filter(IN_DOUBT).select(advice).to_series().unique(maintain_order=True))
