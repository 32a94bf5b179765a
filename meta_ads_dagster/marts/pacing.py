"""`budget_pacing_daily`: what each holder of a budget spent, against what it was given."""

from datetime import date
from decimal import Decimal

import polars as pl

from meta_ads_dagster.catalog.derived import (
    DAYS_TO_BUILD,
    IS_HELD_BACK_COLUMN,
    LOADED_DAYS,
    DerivedTable,
    Inputs,
)
from meta_ads_dagster.catalog.table import (
    IS_LISTED,
    MONEY,
    NO_SUM,
    REPORT_MONTH,
    SUM,
    Column,
    Grain,
)
from meta_ads_dagster.marts import as_of, lookups
from meta_ads_dagster.marts.ad_days import REPORT, fitted

_BUDGETS = ("daily_budget", "lifetime_budget")
_SHARING, _SCHEDULED = "is_adset_budget_sharing_enabled", "is_budget_schedule_enabled"
_WITH_SHARING = Decimal("1.2")
_BEFORE_ALL_ADS = date(2000, 1, 1)
_STATE, _SCHEDULE = ("status", "is_listed"), ("start_time", "end_time")
_OBJECT = (*as_of.OBJECT_COLUMNS, "name", "status", *_BUDGETS, _SCHEDULED, "start_time")
_ACCOUNT_DAY = ["account_id", "date_start"]
_HOLDER = ["account_id", "holder_type", "holder_id"]
_DAY = pl.col("date_start")
_IS_ACTIVE = (pl.col("status") == "ACTIVE") & pl.col("is_listed")

_AMOUNT = "In the account's currency"
_PARTIAL = "null if one of its days is not loaded"
_COLUMNS = (
    *map(REPORT.column, ("date_start", "account_id", "account_currency")),
    Column("account_name", pl.String(), "The account's name today."),
    Column("holder_type", pl.String(), "What has the budget: `campaign` or `ad_set`."),
    Column("holder_id", pl.String(), "The id of that campaign or ad set."),
    Column("holder_name", pl.String(), "Its name today."),
    Column("campaign_id", pl.String(), "The campaign itself, or the ad set's campaign."),
    Column("campaign_name", pl.String(), "That campaign's name today."),
    Column("budget_type", pl.String(), "`daily` or `lifetime`."),
    Column("daily_budget", MONEY, f"The budget at the end of that day. {_AMOUNT}", SUM),
    Column(
        "is_budget_certain",
        pl.Boolean(),
        "False if the budget, its schedule or whether it was on is not on record for that day. "
        "A daily budget must be on record for the week so far.",
    ),
    Column("spend", MONEY, f"That day's spend. {_AMOUNT}", SUM),
    Column("week_start", pl.Date(), "The Sunday on which Meta's budget week began."),
    Column(
        "week_spend",
        MONEY,
        f"The week's spend under this budget so far; {_PARTIAL}. {_AMOUNT}",
        NO_SUM,
    ),
    Column("week_budget", MONEY, f"The week's daily budgets so far. {_AMOUNT}", NO_SUM),
    Column(
        "weekly_cap",
        MONEY,
        "The most that Meta spends in the week: `week_budget`, and this day's budget for each day "
        "that is left of the week and the schedule. It is a fifth more for an ad set that shares "
        f"budgets, and null if a budget schedule may raise it. {_AMOUNT}",
        NO_SUM,
    ),
    Column("lifetime_budget", MONEY, f"The budget at the end of that day. {_AMOUNT}", NO_SUM),
    Column(
        "lifetime_spend",
        MONEY,
        f"Under a lifetime budget, all its spend so far; {_PARTIAL}. {_AMOUNT}",
        NO_SUM,
    ),
    Column(
        "lifetime_share_spent",
        pl.Float64(),
        "`lifetime_spend` as a share of `lifetime_budget`. A ratio",
        NO_SUM,
    ),
    Column(
        "lifetime_share_elapsed",
        pl.Float64(),
        "The share of the schedule that had gone by the end of that day. A ratio",
        NO_SUM,
    ),
    REPORT.column(REPORT_MONTH),
)


def _build(inputs: Inputs) -> pl.LazyFrame:
    rows = _with_campaigns(_with_own_terms(_holder_days(inputs), inputs), inputs)

    daily = pl.col("daily_budget")
    has_budget = pl.any_horizontal(pl.col(_BUDGETS).is_not_null())
    # This is null on a day without spend whose status is not on record. Such a day has no row.
    is_on = (pl.col("spend") > 0) | (pl.col("is_holder_on") & pl.col("is_campaign_on"))
    is_certain = pl.any_horizontal(
        ~is_on,
        pl.col("is_amount_certain") & ~has_budget,
        pl.col("is_amount_certain") & pl.col("is_state_certain") & is_on,
    ).fill_null(False)
    so_far = is_certain.cum_min().over([*_HOLDER, "week_start"], order_by="date_start")
    return (
        rows.with_columns(pl.col("spend", "earlier_spend").fill_null(0))
        .with_columns(is_budget_certain=pl.when(daily.is_null()).then(is_certain).otherwise(so_far))
        .filter(is_on)
        .with_columns(**_lifetime())
        # Spend on the other days came out of another holder's budget.
        .filter(has_budget)
        .with_columns(
            budget_type=pl.when(daily.is_null()).then(pl.lit("lifetime")).otherwise(pl.lit("daily"))
        )
        .with_columns(**_week())
        # A day that is not loaded counts in the week's budget, but its spend is unknown.
        .drop_nulls("loaded_since")
        .with_columns(
            *(fitted(pl.col(c.name), MONEY) for c in _COLUMNS if c.dtype == MONEY),
            _DAY.dt.strftime("%Y-%m").alias(REPORT_MONTH),
            account_currency="currency",
        )
        .pipe(lookups.with_account_name, inputs)
    )


def _first_days_needed(inputs: Inputs) -> pl.LazyFrame:
    """A row needs the earlier days of its week, and under a lifetime budget all of its holder's."""
    weeks = inputs[DAYS_TO_BUILD].select("account_id", first_day=_sunday(pl.col("first_day")))
    reported = inputs[REPORT.name].select("campaign_id", "adset_id").unique().unpivot()
    has_spent = pl.col("holder_id").is_in(reported.collect(engine="streaming")["value"].implode())
    lasting = (
        _holders(inputs)
        .join(weeks, on="account_id")
        .filter("was_lifetime", has_spent | (pl.col("on_until") >= pl.col("first_day")))
    )
    # Whole months keep the filter on the report short, as it has a term for each distinct day.
    lives = lasting.select("account_id", first_day=pl.col("created_on").dt.month_start())
    return pl.concat([weeks, lives]).group_by("account_id").min()


def _objects(inputs: Inputs) -> pl.LazyFrame:
    """The campaigns and ad sets."""
    campaigns = inputs["campaigns"].rename({"stop_time": "end_time"}).drop(_SHARING)
    both = [
        campaigns.with_columns(holder_type=pl.lit("campaign"), campaign_id="id"),
        inputs["ad_sets"].with_columns(holder_type=pl.lit("ad_set")),
    ]
    return pl.concat(both, how="diagonal").with_columns(is_listed=IS_LISTED)


def _holders(inputs: Inputs) -> pl.LazyFrame:
    """The campaigns and ad sets that have, or have had, a budget, with today's values."""
    attribute, day = pl.col("attribute"), pl.duration(days=1)
    changed = (
        inputs[as_of.CHANGES]
        .group_by("account_id", id="object_id")
        .agg(
            had_budget=attribute.is_in(_BUDGETS).any(),
            was_lifetime=(attribute == "lifetime_budget").any(),
            switched_at=pl.col("changed_at").filter(attribute.is_in((*_STATE, *_SCHEDULE))).max(),
        )
    )
    # Most objects of an old account were switched off long ago, and need no row for each day since.
    switched_on = (pl.col("switched_at") + day).dt.date().fill_null(date.min)
    ends_on = (pl.col("end_time") + day).dt.date().fill_null(date.max)
    objects = _objects(inputs).join(changed, on=["account_id", "id"], how="left")
    objects = objects.with_columns(
        pl.col("was_lifetime") | (pl.col("lifetime_budget") > 0),
        # The day before in UTC is early enough in every time zone.
        created_on=(pl.col("created_time") - day).dt.date().fill_null(_BEFORE_ALL_ADS),
        off_after=pl.max_horizontal(switched_on, pl.when(_IS_ACTIVE).then(ends_on)),
        paused_after=pl.when(~_IS_ACTIVE).then(switched_on),
    )
    parents = objects.select("account_id", "paused_after", campaign_id="id")
    divisors = inputs["ad_accounts"].select("account_id", "currency_divisor", "currency")
    minor_units = (fitted(pl.col(name).replace(0, None), MONEY) for name in _BUDGETS)
    return (
        objects.drop("paused_after")
        .join(parents, on=["account_id", "campaign_id"], how="left")
        .with_columns(on_until=pl.min_horizontal("off_after", "paused_after"))
        .join(divisors, on="account_id", how="left")
        .with_columns((each / pl.col("currency_divisor")).cast(MONEY) for each in minor_units)
        .filter(pl.any_horizontal(pl.col(_BUDGETS).is_not_null(), "had_budget"))
        .rename({"id": "holder_id", "name": "holder_name"})
        .pipe(lookups.in_local_time, inputs, "created_time")
    )


def _spend_and_loaded_days(inputs: Inputs) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """Each campaign's and ad set's spend by day, and the days whose spend is known."""
    days = inputs[REPORT.name].group_by("account_id", "campaign_id", "adset_id", "date_start")
    # Polars would read the report again for each use of these sums.
    sums = days.agg(pl.col("spend").sum()).collect(engine="streaming").lazy()
    spend = pl.concat(
        sums.group_by("account_id", "date_start", holder_id=id_)
        .agg(pl.col("spend").sum())
        .with_columns(holder_type=pl.lit(kind))
        for kind, id_ in (("campaign", "campaign_id"), ("ad_set", "adset_id"))
    )
    loaded = _with_loaded_since(pl.concat([sums.select(_ACCOUNT_DAY), inputs[LOADED_DAYS]]))
    return spend, loaded


def _holders_with_days(inputs: Inputs, spend: pl.LazyFrame, loaded: pl.LazyFrame) -> pl.LazyFrame:
    """The holders that spent or may have been on during the days to build.

    Their rows run from the Sunday `first` to the day `last`.
    """
    spending = spend.group_by(_HOLDER).agg(first=_DAY.min(), last=_DAY.max())
    lake = loaded.group_by("account_id").agg(lake_first=_DAY.min(), lake_last=_DAY.max())
    on_since = pl.max_horizontal(pl.col("created_time").dt.date(), "lake_first")
    on_until = pl.min_horizontal("on_until", "lake_last")
    return (
        _holders(inputs)
        .join(lake, on="account_id")
        .join(inputs[DAYS_TO_BUILD], on="account_id")
        .join(spending, on=_HOLDER, how="left")
        .with_columns(
            first=_sunday(pl.max_horizontal(pl.min_horizontal("first", on_since), "first_day")),
            last=pl.max_horizontal("last", on_until),
        )
        .filter(pl.col("first") <= pl.col("last"))
    )


def _holder_days(inputs: Inputs) -> pl.LazyFrame:
    """Each holder's days in the weeks that have a loaded day, with `spend` and `earlier_spend`."""
    spend, loaded = _spend_and_loaded_days(inputs)
    holders = _holders_with_days(inputs, spend, loaded)
    earlier = (
        spend.join(holders.select(*_HOLDER, "created_on", "first"), on=_HOLDER)
        .filter(_DAY.is_between("created_on", "first", closed="left"))
        .group_by(_HOLDER)
        .agg(earlier_spend=pl.sum("spend"))
    )
    weeks = loaded.select("account_id", week_start=_sunday(_DAY)).unique()
    return (
        holders.join(earlier, on=_HOLDER, how="left")
        .with_columns(date_start=pl.date_ranges("first", "last"))
        .drop("first", "last")
        .explode("date_start", empty_as_null=False)
        .with_columns(week_start=_sunday(_DAY))
        .join(weeks, on=["account_id", "week_start"], build_side="force_right")
        .join(loaded, on=_ACCOUNT_DAY, how="left")
        .join(spend, on=[*_HOLDER, "date_start"], how="left")
    )


def _with_own_terms(rows: pl.LazyFrame, inputs: Inputs) -> pl.LazyFrame:
    """The rows with their day's budget and schedule, in local time, and `is_holder_on`."""
    objects = _objects(inputs)
    terms = {
        "is_amount_certain": (*_BUDGETS, _SCHEDULED),
        "is_state_certain": (*_STATE, *_SCHEDULE),
    }
    for name, attributes in terms.items():
        rows = as_of.as_of_day(rows, inputs, "holder_id", attributes)
        rows = as_of.with_certainty(rows, inputs, objects, "holder_id", attributes, name)
    # A start that has passed cannot be moved, so the days before it need no record.
    has_begun = (pl.col("began") <= _DAY).fill_null(True)
    is_on = _IS_ACTIVE & (pl.col("last_day") >= _DAY).fill_null(True)
    return (
        lookups.in_local_time(rows, inputs, *_SCHEDULE)
        .with_columns(
            pl.col(_BUDGETS).replace(0, None),
            began=pl.max_horizontal("start_time", "created_time").dt.date(),
            last_day=(pl.col("end_time") - pl.duration(seconds=1)).dt.date(),
        )
        .with_columns(is_holder_on=has_begun & pl.when("is_state_certain").then(is_on))
    )


def _with_campaigns(rows: pl.LazyFrame, inputs: Inputs) -> pl.LazyFrame:
    """The rows with their campaign's name, whether it shared budgets, and `is_campaign_on`."""
    campaigns = inputs["campaigns"]
    todays = campaigns.select(
        "account_id",
        "status",
        _SHARING,
        campaign_id="id",
        campaign_name="name",
        is_listed=IS_LISTED,
    )
    return (
        rows.drop(_STATE)
        .join(todays, on=["account_id", "campaign_id"], how="left")
        .pipe(as_of.as_of_day, inputs, "campaign_id", (*_STATE, _SHARING))
        .pipe(as_of.with_certainty, inputs, campaigns, "campaign_id", _STATE, "is_campaign_certain")
        .with_columns(is_campaign_on=pl.when("is_campaign_certain").then(_IS_ACTIVE))
    )


def _with_loaded_since(days: pl.LazyFrame) -> pl.LazyFrame:
    """Each loaded day once, with the first day of its unbroken stretch."""
    stretch = _DAY.cast(pl.Int64) - _DAY.rank().over("account_id")
    return (
        days.unique()
        .with_columns(stretch=stretch)
        .select(*_ACCOUNT_DAY, loaded_since=_DAY.min().over("account_id", "stretch"))
    )


def _sunday(day: pl.Expr) -> pl.Expr:
    return day - pl.duration(days=day.dt.weekday() % 7)


def _week() -> dict[str, pl.Expr]:
    def so_far(value: pl.Expr) -> pl.Expr:
        return value.cum_sum().over([*_HOLDER, "budget_type", "week_start"], order_by="date_start")

    daily = pl.col("daily_budget")
    is_whole = pl.max_horizontal("week_start", "began") >= pl.col("loaded_since")
    saturday = pl.col("week_start") + pl.duration(days=6)
    days_left = (pl.min_horizontal(saturday, "last_day") - _DAY).dt.total_days().clip(0)
    cap = so_far(daily) + daily * days_left
    is_shared = pl.col(_SHARING) & (pl.col("holder_type") == "ad_set")
    cap = pl.when(is_shared).then(cap * _WITH_SHARING).otherwise(cap)
    return {
        "week_spend": pl.when(is_whole).then(so_far(pl.col("spend"))),
        "week_budget": so_far(daily),
        "weekly_cap": pl.when(pl.col(_SCHEDULED).ne_missing(True)).then(cap),
    }


def _lifetime() -> dict[str, pl.Expr]:
    budget, start, end = pl.col("lifetime_budget"), pl.col("start_time"), pl.col("end_time")
    exists = pl.col("created_on") <= _DAY
    is_whole = budget.is_not_null() & exists & (pl.col("began") >= pl.col("loaded_since"))
    so_far = pl.when(exists).then("spend").cum_sum().over(_HOLDER, order_by="date_start")
    spent = pl.when(is_whole).then(pl.col("earlier_spend") + so_far)
    midnight = _DAY.cast(pl.Datetime("us")) + pl.duration(days=1)
    elapsed = ((midnight - start) / (end - start)).clip(0, 1)
    return {
        "lifetime_spend": spent,
        "lifetime_share_spent": spent.cast(pl.Float64) / budget.cast(pl.Float64),
        "lifetime_share_elapsed": pl.when(budget.is_not_null(), end > start).then(elapsed),
    }


PACING = DerivedTable(
    name="budget_pacing_daily",
    description="One row per loaded day and campaign or ad set whose budget was on or spent. A day "
    "may run to 175% of a daily budget, so judge pacing by the week.",
    columns=(*_COLUMNS, IS_HELD_BACK_COLUMN),
    key=("account_id", "holder_id", "date_start"),
    definition="revision=7",
    grain=Grain.DAY,
    needs={
        REPORT.name: ("account_id", "campaign_id", "adset_id", "date_start", "spend"),
        "ad_accounts": (*lookups.ACCOUNT_COLUMNS, "currency", "currency_divisor"),
        "campaigns": (*_OBJECT, "stop_time", _SHARING),
        "ad_sets": (*_OBJECT, "end_time", "campaign_id"),
        **as_of.NEEDS,
    },
    build=_build,
    given_days="loaded",
    first_days_needed=_first_days_needed,
    pass_size=4,
)
