"""The figures that the rules judge: for each object and recent day, what was seen and is usual.

Each measure has a row for every day of the calendar, in order, so that a window is a number of
rows. A figure is null on a day that may not be judged, and so counts in no baseline.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import polars as pl

from meta_ads_dagster.catalog.derived import Inputs
from meta_ads_dagster.catalog.object_table import REJECTED
from meta_ads_dagster.catalog.table import READ_AT
from meta_ads_dagster.marts import as_of, lookups, reviews
from meta_ads_dagster.marts.ad_days import CUSTOM_EVENT, REPORT
from meta_ads_dagster.marts.alerts.days import (
    ACCOUNT,
    BASELINE_DAYS,
    DAY,
    IDS,
    JUDGED_DAYS,
    RECENT_DAYS,
    WEEK,
    with_pauses,
)
from meta_ads_dagster.marts.alerts.lag import CONVERSION_LAG, known_share
from meta_ads_dagster.marts.currency import RATES_TABLE
from meta_ads_dagster.marts.object_changes import REJECTION

_PERFORMANCE, _PACING = "ad_performance_daily", "budget_pacing_daily"
_ACCOUNT_DAY, _OBJECT = [ACCOUNT, DAY], [ACCOUNT, "object_id"]
_LEVELS = {"campaigns": "campaign", "ad_sets": "ad_set", "ads": "ad"}
# Columns of `ad_performance_daily`, the most telling first. Each has one with its action type.
_GOALS, _STEPS = ("purchases", "leads", "app_installs"), ("add_to_carts", "landing_page_views")
_CONVERSIONS = (*_GOALS, "results", *_STEPS)
POOLS = {"purchases, leads and installs": _GOALS, "events of any kind": (*_GOALS, *_STEPS)}
"""Kinds that are too rare to judge alone may be enough together. `results` would count twice."""
_KIND = pl.Enum([*_CONVERSIONS, *POOLS])
KIND = [ACCOUNT, "conversion", "indicator"]
_TYPES = {name: f"{name}_action_type" for name in _CONVERSIONS} | {"results": "result_indicator"}
_LOWEST_TREND = 0.8
_LEAST_EXPLAINED = 0.5
"""A budget edit is named as a cause if it is worth this share of the change in spend."""
_AD_DAY = (*_ACCOUNT_DAY, "ad_id", "spend")
_STATE = (*as_of.OBJECT_COLUMNS, "name", "status", "effective_status")
_BUDGET = ("daily_budget", "lifetime_budget", "budget_remaining", "start_time")
NEEDS = {
    REPORT.name: (*_AD_DAY, "campaign_id", "adset_id", "impressions"),
    _PERFORMANCE: (*_AD_DAY, "link_clicks", *_CONVERSIONS, *_TYPES.values()),
    _PACING: (
        *(*_ACCOUNT_DAY, "holder_id", "daily_budget", "is_budget_certain"),
        *("lifetime_share_spent", "lifetime_share_elapsed"),
    ),
    CONVERSION_LAG.name: tuple(CONVERSION_LAG.schema),
    RATES_TABLE: (*_ACCOUNT_DAY, "reporting_currency", "exchange_rate"),
    "ad_accounts": (
        *(*lookups.ACCOUNT_COLUMNS, "currency", "currency_divisor", READ_AT),
        *("account_status", "disable_reason", "spend_cap", "amount_spent"),
    ),
    "campaigns": (*_STATE, *_BUDGET, "stop_time"),
    "ad_sets": (*_STATE, *_BUDGET, "end_time"),
    "ads": (*_STATE, "campaign_id", "adset_id", "ad_review_feedback", "issues_info"),
    **as_of.NEEDS,
    as_of.CHANGES: (
        *as_of.NEEDS[as_of.CHANGES],
        *("object_name", "actor_name", "new_value", "new_amount"),
    ),
}

CODED_IDS: Any = {pl.selectors.matches("(^|_)id$"): pl.Categorical}
"""Every join and window is by several ids, which are far quicker to compare as codes."""

_SERIES = "series"
"""The number of a row's object, in the frames of `_every_day`."""
_SPEND, _IMPRESSIONS, _AGO = pl.col("spend"), pl.col("impressions"), pl.col("days_ago")
_IS_WHOLE, _IS_TODAY = pl.col("is_whole"), _AGO == 0
_SPENT = pl.when(_IS_WHOLE, _SPEND > 0).then(_SPEND)


def _sum(figure: pl.Expr, days: int, ending_ago: int = 0) -> pl.Expr:
    """The sum over some days that end with this one, or earlier."""
    so_far = figure.fill_null(0).cum_sum()
    return so_far.shift(ending_ago, fill_value=0) - so_far.shift(ending_ago + days, fill_value=0)


def _median(figure: pl.Expr, days_ago: Iterable[int]) -> pl.Expr:
    """A series has one row for each day of the calendar, so no shift reaches another's days."""
    has = (pl.when(_AGO + days <= RECENT_DAYS).then(figure.shift(days)) for days in days_ago)
    return pl.concat_list(has).list.median()


def _same_weekdays(figure: pl.Expr) -> pl.Expr:
    return _median(figure, range(WEEK, BASELINE_DAYS + 1, WEEK))


def _last_week(figure: pl.Expr) -> pl.Expr:
    return _median(figure, range(1, WEEK + 1))


def _meant_impressions(keys: list[str]) -> pl.Expr:
    """A day without any shows what is usual only if it was no pause, and delivery had begun."""
    has_begun = _sum(_IMPRESSIONS, RECENT_DAYS).over(keys) > 0
    is_meant = (_IMPRESSIONS > 0) | (pl.col("is_on_all_day") & has_begun)
    return pl.when(_IS_WHOLE, is_meant).then(_IMPRESSIONS)


def _daily_spend(keys: list[str]) -> pl.Expr:
    """The mean of the last seven days that had any."""
    return _SPEND.filter(_IS_WHOLE, _SPEND > 0).tail(WEEK).mean().over(keys)


def _ratio(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    # A difference of running sums leaves a rounding error where it should be 0.
    return pl.when(whole > 1e-6).then(part / whole)


class Measures:
    """Each is worked out once, when a rule first asks for it."""

    def __init__(self, inputs: Inputs, calendar: pl.DataFrame, clients: pl.DataFrame) -> None:
        """`clients` has `account_id`, `client` and `monthly_budget`."""
        self._inputs, self.calendar, self._clients = inputs, calendar, clients

    @cached_property
    def objects(self) -> pl.DataFrame:
        """The accounts, and the campaigns, ad sets and ads that are new or have recent rows."""
        inputs, ids = self._inputs, self._ad_ids.lazy()
        levels = (
            inputs[table]
            .rename({"stop_time": "end_time"}, strict=False)
            .drop(IDS, strict=False)
            .join(ids.with_columns(id=id_), on=[ACCOUNT, "id"])
            .unique([ACCOUNT, "id"])
            .with_columns(object_type=pl.lit(kind))
            for (table, kind), id_ in zip(_LEVELS.items(), IDS, strict=True)
        )
        accounts = inputs["ad_accounts"].with_columns(id=ACCOUNT, object_type=pl.lit("account"))
        return pl.concat([*levels, accounts], how="diagonal").rename({"id": "object_id"}).collect()

    @cached_property
    def _ad_days(self) -> pl.DataFrame:
        """Each ad's day beside its earlier ones, and whether it was meant to deliver."""
        figures = ("spend", "impressions", "link_clicks")
        rows = self._every_day(self._rows, list(IDS), figures, self._ad_ids)
        rows = with_pauses(rows, self.objects, self.calendar, self._inputs)
        clicks, is_known = pl.col("link_clicks"), pl.col("link_clicks").is_not_null()
        shown, ad = pl.when(is_known).then(_IMPRESSIONS), [_SERIES]
        rows = rows.with_columns(
            meant=_meant_impressions(ad),
            earlier_clicks=_sum(clicks, BASELINE_DAYS, WEEK).over(ad),
            earlier_shown=_sum(shown, BASELINE_DAYS, WEEK).over(ad),
        )
        click_rate = _ratio(pl.col("earlier_clicks"), pl.col("earlier_shown"))
        impressions, is_on = pl.col("meant"), pl.col("is_switched_on")
        # Meta may leave an ad on for good, and give all the delivery to the others.
        is_starved = _sum(impressions == 0, WEEK, 1).over(ad) == WEEK
        is_new = (_sum(is_on, WEEK, 1) > 0) & (_sum(is_on, RECENT_DAYS, WEEK + 1) == 0)
        return rows.with_columns(
            week_spend=_sum(_SPEND, WEEK).over(ad),
            week_clicks=_sum(clicks, WEEK).over(ad),
            usual_clicks=_sum(shown, WEEK).over(ad) * click_rate,
            usual_impressions=pl.when(~is_starved).then(
                pl.coalesce(_same_weekdays(impressions), _last_week(impressions))
            ),
            is_failed_launch=is_on & (is_new & (_sum(_IMPRESSIONS, RECENT_DAYS) == 0)).over(ad),
            resumed_spend=pl.when(_SPEND > 0, _last_week(_SPEND) == 0).then(_same_weekdays(_SPENT)),
        )

    @cached_property
    def ads(self) -> pl.DataFrame:
        """Each ad's week beside its four weeks before."""

        def of_other_ads(name: str) -> pl.Expr:
            own = pl.when(pl.col("usual_clicks").is_not_null()).then(name)
            return own.sum().over(_ACCOUNT_DAY) - own

        # What befalls all of an account's ads is the season or the auction, and not fatigue.
        season = _ratio(of_other_ads("week_clicks"), of_other_ads("usual_clicks"))
        return self._ad_days.filter(_AGO <= JUDGED_DAYS).with_columns(
            pl.col("usual_clicks") * season.fill_null(1).clip(upper_bound=1),
            object_id="ad_id",
            share_of_spend=_ratio(pl.col("week_spend"), pl.sum("week_spend").over(_ACCOUNT_DAY)),
        )

    @cached_property
    def accounts(self) -> pl.DataFrame:
        """Each account's day beside its same weekdays and its last week."""
        usual = pl.col("usual_impressions")
        of_ads = self._ad_days.group_by(_ACCOUNT_DAY).agg(
            pl.col("is_on", "is_on_all_day", "is_failed_launch").any(),
            pl.sum("resumed_spend"),
            of_ads_on=usual.filter("is_on_all_day").sum(),
            of_ads_surely_on=usual.filter("is_surely_on").sum(),
        )
        rows = self._every_day(self._rows, [], ("spend", "impressions"))
        rows = rows.join(of_ads, _ACCOUNT_DAY, "left", maintain_order="left")
        rows = rows.with_columns(meant=_meant_impressions([ACCOUNT]))
        weekdays = _same_weekdays(pl.col("meant"))
        has_weekdays = _same_weekdays(pl.when(_IS_WHOLE).then(1)).is_not_null()
        # People edit ads that have stopped, so an edit excuses only a stop that has since ended.
        lasts = _IMPRESSIONS.fill_null(0).cum_sum(reverse=True).over(ACCOUNT) == _IMPRESSIONS

        def expected(of_ads: pl.Expr) -> pl.Expr:
            """What was paused is not expected to deliver. A new ad stands in for it."""
            return (
                pl.when(pl.col("is_failed_launch") & (_IMPRESSIONS == 0))
                .then(weekdays)
                .when(has_weekdays)
                .then(pl.min_horizontal(weekdays, of_ads))
            )

        rows = rows.with_columns(
            usual_impressions=expected(pl.col("of_ads_on")),
            sure_impressions=expected(
                pl.when(lasts).then("of_ads_on").otherwise("of_ads_surely_on")
            ),
            weekday_spend=_same_weekdays(_SPENT),
            level=_last_week(_SPEND) + pl.col("resumed_spend"),
            earlier_level=_median(_SPENT, range(1, BASELINE_DAYS + 1)),
            days_with_spend=_sum(_SPENT > 0, BASELINE_DAYS, 1).over(ACCOUNT),
            recent_spend=_sum(_SPEND, BASELINE_DAYS).over(ACCOUNT),
            object_id=ACCOUNT,
        )
        # The weekday's spend moves with the last week's level. The end of a lull is no spike.
        trend = (pl.col("level") / pl.col("earlier_level")).clip(lower_bound=_LOWEST_TREND)
        spend = pl.max_horizontal("level", pl.col("weekday_spend") * trend)
        return (
            rows.filter(_AGO <= JUDGED_DAYS)
            .with_columns(
                usual_spend=pl.when(pl.col("days_with_spend") >= WEEK, spend > 0).then(spend)
            )
            .pipe(self._with_spend_before_idling)
            .pipe(self._with_budget_edits)
        )

    @cached_property
    def campaigns(self) -> pl.DataFrame:
        """Each campaign's results in a week, and in the four weeks before."""
        series = [ACCOUNT, "campaign_id", "indicator"]
        results = self._conversions.filter(conversion="results")
        rows = self._every_day(results, series[1:], ("spend", "known_spend", "count"))
        spend = pl.when(pl.col("count").is_not_null()).then("known_spend")
        count, week_spend = pl.when(spend.is_not_null()).then("count"), pl.col("week_spend")
        return (
            rows.with_columns(
                week_spend=_sum(spend, WEEK).over(series),
                week_count=_sum(count, WEEK).over(series),
                earlier_spend=_sum(spend, BASELINE_DAYS, WEEK).over(series),
                earlier_count=_sum(count, BASELINE_DAYS, WEEK).over(series),
                object_id="campaign_id",
            )
            .filter(_IS_WHOLE)
            .with_columns(share_of_spend=_ratio(week_spend, week_spend.sum().over(_ACCOUNT_DAY)))
        )

    @cached_property
    def conversions(self) -> pl.DataFrame:
        """Each account's conversions of each kind, beside what its ads' spend usually brings."""
        ad, known = [*KIND, "ad_id"], pl.col("known")
        # Each ad's days get numbers of their own, so that one window runs over all ads at once.
        place = pl.col("row").min().over(ad).cast(pl.Int64) * 2 * RECENT_DAYS - _AGO

        def before(figure: pl.Expr) -> pl.Expr:
            judged = pl.when(known.is_not_null()).then(figure).otherwise(0)
            return judged.rolling_sum_by("place", f"{BASELINE_DAYS}i", closed="left").fill_null(0)

        # Spend beyond twice an ad's usual may be a fault of its own, and need bring nothing.
        spend = pl.min_horizontal(_SPEND, 2 * _ratio(pl.col("old_spend"), pl.col("old_days")))
        # The divisor includes this day's spend, which lowers the count if the history is short.
        rate = _ratio(pl.col("old_count"), pl.col("old_known_spend") + spend)
        usual = (spend * rate).fill_null(0)
        figures = ("count", "spend", "expected_by_now", "on_a_slow_day")
        each = (
            self._conversions.with_row_index("row")
            .select(*KIND, DAY, "count", "spend", "known", "known_spend", place=place)
            .sort("place")
            .with_columns(
                **{f"old_{n}": before(pl.col(n)) for n in ("spend", "count", "known_spend")},
                old_days=before(_SPEND > 0),
            )
            .with_columns(
                expected_by_now=usual * known.fill_null(0),
                # The share varies from day to day, and the more the lower it is.
                on_a_slow_day=usual * known.fill_null(1) ** 2,
            )
            .pipe(self._every_day, KIND[1:], figures)
            .with_columns(spend=_sum(_SPEND, WEEK).over(KIND))
            .filter(_IS_WHOLE, pl.col("count").is_not_null())
        )
        pools = (
            each.filter(pl.col("conversion").is_in(kinds)).with_columns(
                conversion=pl.lit(name, _KIND)
            )
            for name, kinds in POOLS.items()
        )
        return (
            pl.concat([each, *pools])
            .group_by(*KIND, DAY, "days_ago", "is_whole")
            .agg(pl.col(figures).sum())
            .rename({"spend": "week_spend"})
            .with_columns(object_id=ACCOUNT)
            .sort(*KIND, DAY)
        )

    @cached_property
    def budgets(self) -> pl.DataFrame:
        """Each campaign or ad set with a budget: its last week, and the time that it has left."""
        holders = pl.concat(
            self.ads.group_by(
                *_ACCOUNT_DAY, "days_ago", "is_whole", "campaign_id", object_id=id_
            ).agg(
                pl.col("is_on").any(),
                pl.col("is_on_all_day").any(),
                pl.col("spend", "share_of_spend").sum(),
            )
            for id_ in ("campaign_id", "adset_id")
        )
        pacing = self._recent(_PACING).rename({"holder_id": "object_id"}).collect()
        now = self.objects.lazy().select(
            *_OBJECT,
            "budget_remaining",
            "end_time",
            has_budget=pl.max_horizontal("daily_budget", "lifetime_budget") > 0,
            has_lifetime_budget=pl.col("lifetime_budget") > 0,
        )
        now = lookups.in_local_time(now, self._inputs, "end_time")
        counts = _IS_WHOLE & pl.col("is_on_all_day") & pl.col("is_budget_certain")
        budget = pl.when(counts).then(pl.col("daily_budget").cast(pl.Float64))
        left = pl.when("has_lifetime_budget").then(pl.col("budget_remaining") / pl.col("divisor"))
        planned = pl.max_horizontal("week_budget", "whole_week_spend")
        last_day = (pl.col("end_time") - pl.duration(seconds=1)).dt.date()
        return (
            holders.join(now.collect(), on=_OBJECT)
            .filter("has_budget")
            .join(pacing, on=[*_OBJECT, DAY], how="left")
            .join(self.currencies, on=ACCOUNT, how="left")
            .sort(*_OBJECT, DAY)
            .with_columns(
                week_days=_sum(budget > 0, WEEK).over(_OBJECT),
                week_budget=_sum(budget, WEEK).over(_OBJECT),
                week_spend=_sum(pl.when(budget > 0).then(_SPEND), WEEK).over(_OBJECT),
                whole_week_spend=_sum(_SPEND, WEEK).over(_OBJECT),
                days_left=pl.min_horizontal(
                    (last_day - pl.col(DAY)).dt.total_days(), _ratio(left, _daily_spend(_OBJECT))
                ),
            )
            .with_columns(share_of_budgets=_ratio(planned, planned.sum().over(_ACCOUNT_DAY)))
        )

    @cached_property
    def account_states(self) -> pl.DataFrame:
        """Each account as it is now, with what its spend cap leaves."""
        state = (
            "account_status",
            "disable_reason",
            "spend_cap",
            "amount_spent",
            "currency_divisor",
        )
        cap = pl.when(pl.col("spend_cap") > 0).then("spend_cap")
        left = (cap - pl.col("amount_spent")) / pl.col("currency_divisor")
        # Delivery may end just short of the cap.
        is_used_up = left <= pl.col("daily_spend").fill_null(0) / 100
        return (
            self.accounts.sort(_ACCOUNT_DAY)
            .with_columns(daily_spend=_daily_spend([ACCOUNT]))
            .filter(_IS_TODAY)
            .join(self.objects.select(*_OBJECT, *state), on=_OBJECT)
            .with_columns(cap_left=pl.when(is_used_up).then(0).otherwise(left))
        )

    @cached_property
    def ad_states(self) -> pl.DataFrame:
        """Each ad that has spent lately, as it is now, with what Meta has against it.

        Ads of one campaign that Meta rejected on one day for one reason are `alike`.
        """
        reasons = pl.coalesce(reviews.review_feedback(), reviews.issues())
        state = self.objects.select(*_OBJECT, "effective_status", reasons=reasons)
        rejections = self._inputs[as_of.CHANGES].filter(attribute=REJECTION).group_by(_OBJECT)
        rejected_on = rejections.agg(rejected_on=pl.max("seen_at").dt.date()).collect()
        last_week = pl.col("week_spend").filter(_SPEND > 0).last().over(_OBJECT, order_by=DAY)
        alike = [ACCOUNT, "campaign_id", "is_rejected", "reasons", "rejected_on"]
        return (
            self.ads.with_columns(last_week_spend=last_week)
            .filter(_IS_TODAY, pl.col("last_week_spend") > 0)
            .join(state, on=_OBJECT)
            .join(rejected_on, on=_OBJECT, how="left")
            .with_columns(
                is_rejected=pl.col("effective_status").is_in(REJECTED) & pl.col("is_switched_on")
            )
            .with_columns(
                pl.col("week_spend", "last_week_spend", "share_of_spend").sum().over(alike),
                alike=pl.len().over(alike),
                is_first=pl.col("object_id") == pl.col("object_id").min().over(alike),
            )
        )

    @cached_property
    def client_months(self) -> pl.DataFrame:
        """Each client's spend in this month, up to the last day that is whole in all its accounts.

        The row stands under the client's first account. The figures are null if a day is missing.
        """
        clients = self._clients.drop_nulls("monthly_budget").join(self.currencies, ACCOUNT, "left")
        amounts = self._every_day(self._rows, [], ["spend"]).join(
            self._recent(RATES_TABLE).collect(), _ACCOUNT_DAY, "left"
        )
        converted = pl.when(_SPEND == 0).then(0).otherwise(_SPEND * pl.col("exchange_rate"))
        is_mixed = pl.col("currency").n_unique().over("client") > 1
        day, last = pl.col(DAY), pl.col("last")
        in_month, in_week = day >= last.dt.month_start(), day > last - pl.duration(days=WEEK)
        days_left = (last.dt.month_end() - last).dt.total_days().first()
        is_known = (_IS_WHOLE & _SPEND.is_not_null()).filter(in_month | in_week).all()
        rows = clients.join(amounts, on=ACCOUNT, how="left").with_columns(
            spend=pl.when(is_mixed).then(converted.cast(pl.Float64)).otherwise("spend"),
            currency=pl.when(is_mixed).then("reporting_currency").otherwise("currency"),
            last=day.filter(_IS_WHOLE).max().over(ACCOUNT),
        )
        return (
            rows.filter(last.is_not_null().all().over("client"))
            .with_columns(last.min().over("client"))
            .filter(day <= last)
            .group_by(object_id=pl.col("client").cast(pl.Categorical))
            .agg(
                pl.col(ACCOUNT).min(),
                pl.col("monthly_budget", "currency", "last").max(),
                spent=_SPEND.filter(in_month).sum(),
                forecast=pl.when(is_known).then(
                    _SPEND.filter(in_month).sum() + _SPEND.filter(in_week).sum() / WEEK * days_left
                ),
            )
            .join(self.calendar.filter(_IS_TODAY), on=ACCOUNT)
            .filter(day - last <= pl.duration(days=WEEK))
        )

    @cached_property
    def currencies(self) -> pl.DataFrame:
        accounts = self._inputs["ad_accounts"]
        divisor = pl.col("currency_divisor")
        decimals = pl.when(divisor == 1).then(0).otherwise(2)
        return accounts.select(ACCOUNT, "currency", divisor=divisor, decimals=decimals).collect()

    @cached_property
    def _ad_ids(self) -> pl.DataFrame:
        """The ads that have recent rows, and the new ones, which may never have delivered."""
        ads = self._inputs["ads"].filter(
            pl.col("created_time").dt.date() >= self.calendar[DAY].min()
        )
        new = ads.rename({"id": "ad_id"}).select(ACCOUNT, *IDS).drop_nulls().collect()
        return pl.concat([self._rows.select(ACCOUNT, *IDS), new]).unique()

    @cached_property
    def _rows(self) -> pl.DataFrame:
        """The ads' days. If an analyst table lags behind the report, its figures are null."""
        return (
            self._recent(REPORT.name)
            .join(self.calendar.lazy(), _ACCOUNT_DAY, "semi")
            .join(self._recent(_PERFORMANCE), _AD_DAY, "left")
            .with_columns(_SPEND.cast(pl.Float64))
            .collect()
        )

    def _recent(self, table: str) -> pl.LazyFrame:
        return self._inputs[table].filter(pl.col(DAY) >= self.calendar[DAY].min())

    def _every_day(
        self,
        rows: pl.DataFrame,
        keys: list[str],
        figures: Iterable[str],
        of: pl.DataFrame | None = None,
    ) -> pl.DataFrame:
        """The sums by account and keys, or for those in `of`. An empty whole day has zeros."""
        keys, figure = [ACCOUNT, *keys], pl.col(figures)
        sums = rows.group_by(*keys, DAY).agg(
            pl.when(figure.null_count() == 0).then(figure.sum()), has_rows=True
        )
        if of is None:
            of = (sums if keys[1:] else self.calendar).select(keys).unique()
        filled = pl.when("has_rows").then(figure).when(_IS_WHOLE).then(0)
        return (
            of.sort(keys)
            .with_row_index(_SERIES)
            .join(self.calendar, ACCOUNT, maintain_order="left_right")
            .join(sums, on=[*keys, DAY], how="left", maintain_order="left")
            .with_columns(pl.when(_IS_WHOLE | _IS_TODAY).then(filled))
        )

    @cached_property
    def _conversions(self) -> pl.DataFrame:
        """The rows once for each kind of conversion that their campaign has had.

        `known` is the share of the count that Meta should know by now, and `known_spend` that
        share of the spend.
        """
        sent, ad_set = pl.col("result_indicator"), [ACCOUNT, "adset_id"]
        # On a day without results, Meta may not say what it would have counted.
        counted = (
            pl.when(pl.col("results") > 0).then(sent).forward_fill().over(ad_set, order_by=DAY)
        )
        rows = self._rows.with_columns(
            pl.coalesce(counted, sent).str.replace(r"^\w+:", "").alias("result_indicator")
        )
        each = (
            rows.select(
                *(*_ACCOUNT_DAY, "campaign_id", "ad_id", "spend"),
                conversion=pl.lit(name, _KIND),
                indicator=sent if name == "results" else pl.lit(""),
                count=name,
                action_type=type_,
            )
            for name, type_ in _TYPES.items()
        )
        has_any = pl.sum("count").over(ACCOUNT, "campaign_id", "conversion", "indicator") > 0
        rows = pl.concat(rows.filter(pl.col("indicator") != "reach", has_any) for rows in each)
        # The totals have all custom pixel events under one type.
        in_totals = pl.col("action_type").str.replace(f"^({CUSTOM_EVENT[:-1]}).*", "$1")
        commonest = pl.col("action_type").sort_by("len", "action_type", descending=[True, False])
        types = (
            rows.group_by(*KIND, "action_type")
            .len()
            .group_by(*KIND, in_totals)
            .agg(pl.sum("len"))
            .group_by(KIND)
            .agg(commonest.drop_nulls().first())
        )
        lag = self._inputs[CONVERSION_LAG.name].collect()
        # The refresh that reads yesterday reads the days before it too.
        age = _AGO - _AGO.min().over(ACCOUNT) + 1
        shares = (
            types.join(lag, [ACCOUNT, "action_type"], "left")
            .join(self.calendar.filter(_IS_WHOLE), ACCOUNT)
            .select(*KIND, DAY, "days_ago", known=known_share(age))
        )
        return (
            rows.drop("action_type")
            .join(shares, [*KIND, DAY])
            .with_columns(known=pl.when(pl.col("count").is_not_null()).then("known"))
            .with_columns(known_spend=_SPEND * pl.col("known"))
        )

    def _with_spend_before_idling(self, days: pl.DataFrame) -> pl.DataFrame:
        """An account that wakes is compared with its last seven days of spend, however old."""
        woken = days.filter(_SPEND > 0, pl.col("usual_spend").is_null())[ACCOUNT].unique()
        earlier = (
            self._inputs[REPORT.name]
            .filter(pl.col(ACCOUNT).is_in(woken.to_list()), _SPEND > 0)
            .group_by(_ACCOUNT_DAY)
            .agg(_SPEND.sum().cast(pl.Float64))
            .sort(_ACCOUNT_DAY)
            .select(*_ACCOUNT_DAY, earlier=_SPEND.rolling_median(WEEK).shift().over(ACCOUNT))
        )
        return days.join(earlier.collect(), _ACCOUNT_DAY, "left").with_columns(
            pl.coalesce("usual_spend", "earlier")
        )

    def _with_budget_edits(self, days: pl.DataFrame) -> pl.DataFrame:
        """Adds `cause`, a sentence on the last week's largest edit that fits the day's spend."""
        old, new = (pl.col(name).cast(pl.Float64) for name in ("old_amount", "new_amount"))
        # A lifetime budget is no amount for one day, so only its relative change counts.
        scale = pl.when(attribute="daily_budget").then(1).otherwise(pl.col("usual_spend") / old)
        step = (new - old) * scale
        gap = _SPEND - pl.col("usual_spend")
        what = pl.format(
            "the {} of {} from {} to {} on {}",
            pl.col("attribute").str.replace("_", " "),
            *("object_name", "old_value", "new_value", "day"),
        )
        changes = self._inputs[as_of.CHANGES].filter(pl.col("attribute").str.ends_with("_budget"))
        changes = lookups.in_local_time(changes, self._inputs, "changed_at", "old_seen_at")
        edits = (
            changes.with_columns(day=pl.col("changed_at").dt.date())
            .join(days.lazy().select(*_ACCOUNT_DAY, "spend", "usual_spend"), on=ACCOUNT)
            .filter(
                pl.col("old_seen_at").dt.date() <= pl.col(DAY),
                pl.col("day") >= pl.col(DAY) - pl.duration(days=WEEK),
                step / gap >= _LEAST_EXPLAINED,
            )
            .sort(step.abs(), "changed_at", "object_id")
            .unique(_ACCOUNT_DAY, keep="last")
            .collect()
        )
        cause = pl.format(" {} changed {}.", pl.col("actor_name").fill_null("Someone"), what)
        return days.join(edits.select(*_ACCOUNT_DAY, cause=cause), on=_ACCOUNT_DAY, how="left")
