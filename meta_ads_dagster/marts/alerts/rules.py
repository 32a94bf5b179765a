"""The rules, as data. A rule comes after those that it yields to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum
from typing import Any, NamedTuple

import polars as pl

from meta_ads_dagster.catalog.object_table import REJECTED
from meta_ads_dagster.marts.alerts.days import ACCOUNT, DAY, WEEK
from meta_ads_dagster.marts.alerts.measures import KIND, POOLS, Measures

URGENT, NOTICE = "urgent", "notice"
Row = dict[str, Any]


class Limit(NamedTuple):
    """A threshold that the settings can override. A rule reads it as the column of its name."""

    default: float
    meaning: str
    above: float = 0
    below: float = float("inf")


class Judges(Enum):
    """The days on which a rule can say that an incident is over."""

    WHOLE_DAYS = "whole days"
    EVERY_DAY = "whole days, and today so far"
    NOW = "only today, since the lake has no history of what it judges"


@dataclass(frozen=True, kw_only=True)
class Rule:
    """An incident opens on a day on which `opens` is true, and lasts while that or `holds` is.

    `holds` is the looser of the two, so that a figure near a threshold makes only one incident.
    """

    name: str
    severity: str
    summary: str
    measure: Callable[[Measures], pl.DataFrame]
    object_type: str = "account"
    """What a row is about, if no object table has its id."""
    needs: tuple[str, ...] = ()
    """The tables without which it never opens, besides the report."""
    judges: Judges = Judges.WHOLE_DAYS
    limits: Mapping[str, Limit] = field(default_factory=dict)
    columns: Mapping[str, pl.Expr]
    """Added one by one. An incident keeps `seen`, `expected`, `unit` and `stake`."""
    opens: pl.Expr
    holds: pl.Expr
    message: str
    """For `str.format`, with the row's columns and the object's `name`."""
    yields_to: tuple[str, ...] = ()
    """It does not open during an incident of these rules in its account, or in its campaign."""
    explains: Callable[[Row], bool] = lambda _: True
    """Whether other rules yield to this incident."""
    is_worse: Callable[[Row, Row], bool] = lambda _row, _incident: False
    """Whether a day is so much worse than the open incident that a new one takes its place."""
    keeps_peak: bool = False
    """Whether an incident shows the day with the highest `seen`, and not the latest."""
    days: int = 1
    """How many days its figures cover, and so how long another incident shows in them."""


c = pl.col
_SEEN, _EXPECTED, _CURRENCY = c("seen"), c("expected"), c("currency")
_OBJECTS = ("campaigns", "ad_sets", "ads")
_PERFORMANCE = "ad_performance_daily"
_ACTIVE, _GRACE_PERIOD = 1, 9
_ONE_FAULT = timedelta(days=2)
"""Kinds of conversion that stop no further apart than this have one cause."""
_ACCOUNT_STATUSES = {
    2: "disabled",
    3: "unsettled",
    7: "under risk review",
    8: "pending settlement",
    _GRACE_PERIOD: "in a grace period",
    100: "pending closure",
    101: "closed",
}
_DISABLE_REASONS = {
    1: "advertising policy",
    2: "intellectual property review",
    3: "payment risk",
    6: "business integrity",
    7: "closed for good",
    11: "business policy",
    12: "misrepresentation",
    15: "compromised account",
}


def _shortfall(seen: pl.Expr, expected: pl.Expr) -> pl.Expr:
    """The evidence in a low count. A shortfall of 12 is as rare as seeing none where 12 are due."""
    return (expected.sqrt() - seen.sqrt()).clip(0) ** 2


def _runs(name: str, share: pl.Expr) -> dict[str, pl.Expr]:
    """Columns on each run of days that have at most this share of the expected conversions."""
    is_low, run = c("count") <= share * c("on_a_slow_day"), [*KIND, f"{name}_run"]
    is_pool = c("conversion").is_in(list(POOLS))
    least = pl.when(is_pool).then("min_together").otherwise("min_conversions")
    return {
        f"{name}_run": pl.when(is_low).then(is_low.rle_id().over(KIND)),
        f"{name}_since": c(DAY).min().over(run),
        f"{name}_seen": c("count").sum().over(run),
        f"{name}_expected": pl.when(is_low).then(c("expected_by_now").sum().over(run)),
        f"is_{name}": is_low & (_shortfall(c(f"{name}_seen"), c(f"{name}_expected")) >= least),
    }


def _off_pace(gap: pl.Expr) -> pl.Expr:
    """A daily budget that is not spent, or a lifetime budget that is off its schedule."""
    of_week = (c("week_days") == WEEK) & ((1 - gap) * _EXPECTED > _SEEN)
    return c("is_on") & pl.when("is_lifetime").then((_SEEN - _EXPECTED).abs() > 50 * gap).otherwise(
        of_week
    )


_RULES = (
    Rule(
        name="account_blocked",
        severity=URGENT,
        summary="The account has spent in the last four weeks, and is disabled, unpaid or closed.",
        measure=lambda m: m.account_states,
        needs=("ad_accounts",),
        judges=Judges.NOW,
        columns={
            "seen": c("account_status"),
            "unit": pl.lit("account_status"),
            "status": c("account_status").replace_strict(
                _ACCOUNT_STATUSES, default=pl.format("in state {}", "account_status")
            ),
            "reason": pl.format(
                " Meta's reason: {}.",
                c("disable_reason").replace_strict(
                    _DISABLE_REASONS,
                    default=pl.format("code {}", c("disable_reason").replace(0, None)),
                ),
            ),
        },
        opens=(c("account_status") != _ACTIVE) & (c("recent_spend") > 0),
        holds=c("account_status").ne_missing(_ACTIVE),
        message="The account is {status}.{reason}",
        explains=lambda incident: incident["seen"] != _GRACE_PERIOD,
        is_worse=lambda row, incident: row["seen"] not in (incident["seen"], _GRACE_PERIOD),
    ),
    Rule(
        name="spend_cap_near",
        severity=URGENT,
        summary="The account's spend cap is nearly used up.",
        measure=lambda m: m.account_states,
        needs=("ad_accounts", *_OBJECTS),
        judges=Judges.NOW,
        limits={"days": Limit(3, "The days of recent spend that are left.")},
        columns={
            "seen": c("cap_left"),
            "expected": c("daily_spend") * c("days"),
            "unit": _CURRENCY,
        },
        opens=c("is_on") & (_SEEN <= _EXPECTED),
        holds=c("is_on") & (c("cap_left") <= (2 * _EXPECTED).fill_null(0)),
        message="The spend cap leaves {seen:,.0f} {unit}, and the account spends about "
        "{daily_spend:,.0f} a day. Meta stops all ads at the cap.",
        yields_to=("account_blocked",),
        explains=lambda incident: incident["seen"] == 0,
        is_worse=lambda row, incident: row["seen"] == 0 < incident["seen"],
    ),
    Rule(
        name="ad_rejected",
        severity=URGENT,
        summary="An ad that has spent in the last week, and is not paused, is disapproved or has "
        "issues.",
        measure=lambda m: m.ad_states,
        needs=_OBJECTS,
        judges=Judges.NOW,
        columns={
            "seen": c("last_week_spend"),
            "unit": _CURRENCY,
            "stake": c("share_of_spend"),
            "more": pl.when(c("alike") > 1).then(
                pl.format(" and {} more of its campaign", c("alike") - 1)
            ),
            "its": pl.when(c("alike") > 1).then(pl.lit("their")).otherwise(pl.lit("its")),
            "verdict": c("effective_status").replace_strict(
                dict(zip(REJECTED, ("rejected", "found issues with"), strict=True)), default=None
            ),
            "reasons": pl.format("Its reason: {}", "reasons").fill_null("It gives no reason."),
        },
        opens=c("is_rejected") & c("is_first") & (c("week_spend") > 0),
        holds=c("is_rejected").fill_null(True),
        message="Meta has {verdict} the ad {name}{more}, which spent {seen:,.0f} {unit} in {its} "
        "last week. {reasons}",
        yields_to=("account_blocked",),
    ),
    Rule(
        name="delivery_stopped",
        severity=URGENT,
        summary="Ads are switched on, and a whole day had almost no impressions.",
        measure=lambda m: m.accounts,
        needs=_OBJECTS,
        judges=Judges.EVERY_DAY,
        limits={
            "drop": Limit(0.9, "The share of the usual impressions that is missing.", below=1),
            "min_impressions": Limit(300, "An account with fewer usual impressions is not judged."),
        },
        columns={
            "seen": c("impressions"),
            "expected": c("usual_impressions"),
            "unit": pl.lit("impressions"),
        },
        opens=c("is_whole")
        & (c("min_impressions") <= c("sure_impressions"))
        & ((1 - c("drop")) * c("sure_impressions") >= _SEEN),
        holds=(c("is_on") | c("is_failed_launch"))
        & ((1 - c("drop")).sqrt() * _EXPECTED.fill_null(0) >= _SEEN).fill_null(True),
        message="Delivery has stopped: {seen:,.0f} impressions on {date_start}, where about "
        "{expected:,.0f} are usual.{cause}",
        yields_to=("account_blocked", "spend_cap_near"),
    ),
    Rule(
        name="spend_spike",
        severity=URGENT,
        summary="A day's spend, even today's so far, is a multiple of the usual.",
        measure=lambda m: m.accounts,
        limits={
            "factor": Limit(2.2, "The multiple of the usual spend.", above=1),
            "min_impressions": Limit(1000, "A day with fewer impressions is no spike."),
        },
        columns={
            "seen": c("spend"),
            "expected": c("usual_spend"),
            "unit": _CURRENCY,
            "stake": _SEEN / _EXPECTED - 1,
            "so_far": pl.when(~c("is_whole")).then(pl.lit(" so far")),
            "is_spike": c("factor") * _EXPECTED <= _SEEN,
            # What follows an edit is usual within days. Any other spike stays open for weeks.
            "was_meant": (c("is_spike") & c("cause").is_not_null())
            .cum_max()
            .over(ACCOUNT, order_by=DAY),
            "level": pl.min_horizontal(_EXPECTED, pl.when(~c("was_meant")).then("weekday_spend")),
        },
        opens=(c("impressions") >= c("min_impressions")) & c("is_spike"),
        holds=(1 + c("factor")) / 2 * c("level") <= _SEEN,
        message="Spend has jumped: {seen:,.0f} {unit}{so_far} on {date_start}, where about "
        "{expected:,.0f} a day is usual.{cause}",
        is_worse=lambda row, incident: row["seen"] >= row["factor"] * incident["seen"],
        keeps_peak=True,
    ),
    Rule(
        name="conversions_stopped",
        severity=URGENT,
        summary="Spend goes on, and purchases, leads, installs, results, adds to cart or landing "
        "page views have all but ended.",
        measure=lambda m: m.conversions,
        needs=(_PERFORMANCE,),
        limits={
            "drop": Limit(0.9, "The share of the expected conversions that is missing.", below=1),
            "min_conversions": Limit(20, "Fewer missing conversions of one kind may be chance."),
            "min_together": Limit(7, "The same, for several kinds that stop together."),
        },
        columns={
            **_runs("dead", 1 - c("drop")),
            **_runs("weak", (1 - c("drop")).sqrt()),
            "seen": c("dead_seen"),
            "expected": c("dead_expected"),
            "unit": pl.concat_str(
                c("conversion").cast(pl.String).str.replace_all("_", " "),
                pl.format("({})", c("indicator").replace("", None)),
                separator=" ",
                ignore_nulls=True,
            ),
            "is_named": (_EXPECTED >= 1) & ~c("conversion").is_in(["results", *POOLS]),
            "kinds": c("unit").filter("is_named").str.join(", ").over(ACCOUNT, DAY),
            "all_kinds": pl.when(c("kinds") != "", c("kinds") != c("unit")).then(
                pl.format(" These are missing: {}.", "kinds")
            ),
            "last_began": c("weak_since").filter("is_dead").max().over(ACCOUNT, DAY),
        },
        opens=c("is_dead") & (c("expected_by_now") > 0),
        holds=c("is_weak") & (c("week_spend") > 0),
        message="Conversions have stopped while spend goes on: the count of {unit} since "
        "{dead_since} is {seen:,.0f}, where about {expected:,.0f} would be known by now."
        "{all_kinds} Check the tracking, and the website, app or form.",
        is_worse=lambda row, incident: row["last_began"] > incident["opened_on"] + _ONE_FAULT,
    ),
    Rule(
        name="creative_fatigue",
        severity=NOTICE,
        summary="An ad's click rate over a week has fallen from its four weeks before, beyond "
        "what the account's other ads have lost.",
        measure=lambda m: m.ads,
        needs=(_PERFORMANCE, *_OBJECTS),
        limits={
            "drop": Limit(0.4, "The share of the click rate that is lost.", below=1),
            "min_clicks": Limit(10, "Fewer missing link clicks may be chance."),
            "min_share": Limit(0.05, "The ad's least share of the account's spend.", below=1),
        },
        columns={
            "seen": c("week_clicks"),
            "expected": c("usual_clicks"),
            "unit": pl.lit("link clicks"),
            "stake": c("share_of_spend"),
        },
        opens=c("is_whole")
        & c("is_on")
        & (c("share_of_spend") >= c("min_share"))
        & (c("earlier_clicks") >= _EXPECTED)
        & ((1 - c("drop")) * _EXPECTED >= _SEEN)
        & (_shortfall(_SEEN, _EXPECTED) >= c("min_clicks")),
        holds=c("is_on") & ((1 - c("drop") / 2) * _EXPECTED > _SEEN),
        message="The ad {name} is tiring: {seen:,.0f} link clicks in the week to {date_start}, "
        "where its earlier click rate would have brought {expected:,.0f}.",
        days=WEEK,
    ),
    Rule(
        name="cost_per_result_rise",
        severity=NOTICE,
        summary="A campaign's cost per result over a week is above that of its four weeks before.",
        measure=lambda m: m.campaigns,
        object_type="campaign",
        needs=(_PERFORMANCE,),
        limits={
            "factor": Limit(1.6, "The multiple of the earlier cost.", above=1),
            "min_results": Limit(7, "Fewer missing results may be chance."),
        },
        columns={
            "seen": c("week_spend") / c("week_count").clip(1),
            "expected": c("earlier_spend") / c("earlier_count"),
            "unit": pl.format("{} per result", _CURRENCY),
            "stake": c("share_of_spend"),
            "is_judged": c("earlier_spend") >= c("week_spend"),
        },
        opens=c("is_judged")
        & (c("spend") > 0)
        & (c("factor") * _EXPECTED <= _SEEN)
        & (_shortfall(c("week_count"), c("week_spend") / _EXPECTED) >= c("min_results")),
        holds=c("is_judged") & ((1 + c("factor")) / 2 * _EXPECTED <= _SEEN),
        message="Results cost more in the campaign {name}: {seen:,.{decimals}f} {currency} each in "
        "the week to {date_start}, against {expected:,.{decimals}f} before.",
        yields_to=("conversions_stopped", "spend_spike", "creative_fatigue"),
        days=WEEK,
    ),
    Rule(
        name="budget_off_pace",
        severity=NOTICE,
        summary="A daily budget was underspent for a week, or a lifetime budget is ahead of or "
        "behind its schedule.",
        measure=lambda m: m.budgets,
        needs=("budget_pacing_daily", *_OBJECTS),
        limits={
            "gap": Limit(
                0.5,
                "The unspent share of a week's budget. For a lifetime budget, half of it.",
                below=1,
            ),
            "min_share": Limit(0.05, "The budget's least share of the account's budgets.", below=1),
        },
        columns={
            "is_lifetime": c("lifetime_share_spent").is_not_null(),
            "seen": pl.coalesce(100 * c("lifetime_share_spent"), "week_spend"),
            "expected": pl.when("is_lifetime")
            .then(100 * c("lifetime_share_elapsed"))
            .otherwise("week_budget"),
            "unit": pl.when("is_lifetime").then(pl.lit("percent")).otherwise(_CURRENCY),
            "stake": c("share_of_budgets"),
            "span": pl.when("is_lifetime")
            .then(pl.lit("of its lifetime budget by"))
            .otherwise(pl.lit("in the week to")),
        },
        opens=c("is_whole") & (c("share_of_budgets") >= c("min_share")) & _off_pace(c("gap")),
        holds=_off_pace(c("gap") * 0.6)
        | (c("is_on") & ~c("is_lifetime") & (c("week_days") < WEEK)),
        message="{name} is off pace: it spent {seen:,.0f} {unit} {span} {date_start}, where its "
        "budget plans {expected:,.0f}.",
        yields_to=("account_blocked", "spend_cap_near", "ad_rejected", "delivery_stopped"),
        days=WEEK,
    ),
    Rule(
        name="budget_ending",
        severity=NOTICE,
        summary="A campaign or ad set is near the end of its schedule or lifetime budget.",
        measure=lambda m: m.budgets,
        needs=_OBJECTS,
        judges=Judges.NOW,
        limits={
            "days": Limit(3, "The days that are left."),
            "min_share": Limit(0.05, "Its least share of the account's spend.", below=1),
        },
        columns={
            "seen": c("days_left"),
            "expected": c("days"),
            "unit": pl.lit("days"),
            "stake": c("share_of_spend"),
            "last_day": c("date_start")
            + pl.duration(days=_SEEN.floor().cast(pl.Int64).clip(0, 3650)),
        },
        opens=c("is_on") & (c("share_of_spend") >= c("min_share")) & (_SEEN <= _EXPECTED),
        holds=c("is_on") & (_SEEN <= 2 * _EXPECTED),
        message="{name} will stop on about {last_day}, as its schedule or lifetime budget ends. It "
        "has {share_of_spend:.0%} of the account's spend.",
        yields_to=("account_blocked",),
    ),
    Rule(
        name="client_budget_off_pace",
        severity=NOTICE,
        summary="At the last week's rate, a client will miss its `monthly_budget`.",
        measure=lambda m: m.client_months,
        object_type="client",
        judges=Judges.NOW,
        limits={
            "gap": Limit(0.15, "How far away, as a share of the budget."),
            "min_days": Limit(5, "The days of the month that must have passed.", below=32),
        },
        columns={
            "seen": c("forecast"),
            "expected": c("monthly_budget"),
            "unit": _CURRENCY,
            "stake": (_SEEN / _EXPECTED - 1).abs(),
            "is_under_way": (c("last").dt.day() >= c("min_days"))
            & (c("last").dt.month() == c(DAY).dt.month()),
        },
        opens=c("is_under_way") & (c("stake") >= c("gap")),
        holds=c("is_under_way") & (c("stake") >= c("gap") / 2).fill_null(True),
        message="{name} is on course to spend {seen:,.0f} {unit} in {last:%B}, against a budget of "
        "{expected:,.0f}. It had spent {spent:,.0f} by {last}.",
    ),
)
RULES = {rule.name: rule for rule in _RULES}
