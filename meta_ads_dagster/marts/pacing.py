"""`budget_pacing_daily`: what each holder of a budget spent, against what it was given."""

from decimal import Decimal

import polars as pl

from meta_ads_dagster.catalog.derived import IS_HELD_BACK_COLUMN, LOADED_DAYS, DerivedTable, Inputs
from meta_ads_dagster.catalog.table import MONEY, NO_SUM, REPORT_MONTH, SUM, Column, Grain
from meta_ads_dagster.marts import lookups
from meta_ads_dagster.marts.ad_days import REPORT, fitted

_BUDGETS = ("daily_budget", "lifetime_budget")
_TIMES = ("start_time", "end_time", "created_time", "updated_time")
_SHARING, _SCHEDULED = "is_adset_budget_sharing_enabled", "is_budget_schedule_enabled"
_WITH_SHARING = Decimal("1.2")
_OBJECT = ("account_id", "id", "name", "status", "effective_status", *_BUDGETS, _SCHEDULED)
_ACCOUNT_DAY = ["account_id", "date_start"]
_HOLDER = ["account_id", "holder_type", "holder_id"]
_DAY = pl.col("date_start")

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
        "False if the holder may have had another budget on that day, since it was edited later "
        "and no sync shows what changed, or when.",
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
    changes = lookups.changes_of(inputs)
    rows = _holder_days(inputs, _holders(inputs, changes))
    for attribute, old in {"status": "old_value", **dict.fromkeys(_BUDGETS, "old_amount")}.items():
        rows = lookups.as_of_day(rows, changes, object_id="holder_id", attribute=attribute, old=old)
    rows = lookups.as_of_day(
        rows,
        changes.filter(attribute="status").with_columns(attribute=pl.lit("campaign_status")),
        object_id="campaign_id",
        attribute="campaign_status",
        old="old_value",
    )
    daily, lifetime = (pl.col(name) for name in _BUDGETS)
    is_followed = (pl.col("followed_since").dt.date() <= _DAY).fill_null(False)
    is_unsure = pl.any_horizontal(f"{name}_is_unsure" for name in _BUDGETS)
    return (
        rows.filter((pl.col("spend") > 0) | _is_switched_on())
        .with_columns(
            pl.col("spend").fill_null(0),
            pl.col(_BUDGETS).replace(0, None),
            week_start=_sunday(_DAY),
        )
        .with_columns(**_lifetime())
        # Spend on the other days came out of another holder's budget.
        .filter(daily.is_not_null() | lifetime.is_not_null())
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
            is_budget_certain=is_followed & ~is_unsure,
        )
        .pipe(lookups.with_account_name, inputs)
    )


def _holders(inputs: Inputs, changes: pl.LazyFrame) -> pl.LazyFrame:
    """The campaigns and ad sets that have, or have had, a budget. Their times are local."""
    campaigns = inputs["campaigns"].rename({"stop_time": "end_time"})
    both = [
        campaigns.with_columns(holder_type=pl.lit("campaign"), campaign_id="id"),
        inputs["ad_sets"].with_columns(holder_type=pl.lit("ad_set")),
    ]
    parents = campaigns.select(
        "account_id",
        campaign_id="id",
        campaign_name="name",
        campaign_status="status",
        is_shared=_SHARING,
    )
    changed = changes.group_by("account_id", "object_id").agg(
        had_budget=pl.col("attribute").is_in(_BUDGETS).any(),
        switched=pl.col("day").filter(attribute="status").max(),
    )
    divisors = inputs["ad_accounts"].select("account_id", "currency_divisor", "currency")
    minor_units = (fitted(pl.col(name).replace(0, None), MONEY) for name in _BUDGETS)
    # Without `campaigns`, an ad set's effective status is all that tells of its campaign's.
    inherited = pl.col("effective_status").eq_missing("CAMPAIGN_PAUSED")
    return (
        pl.concat(both, how="diagonal")
        .pipe(lookups.with_followed_since, inputs)
        .rename({"id": "holder_id", "name": "holder_name"})
        .join(parents, on=["account_id", "campaign_id"], how="left")
        .join(divisors, on="account_id", how="left")
        .join(changed.rename({"object_id": "holder_id"}), ["account_id", "holder_id"], "left")
        .join(
            changed.select("account_id", campaign_id="object_id", campaign_switched="switched"),
            on=["account_id", "campaign_id"],
            how="left",
        )
        .with_columns((each / pl.col("currency_divisor")).cast(MONEY) for each in minor_units)
        .filter(pl.any_horizontal(pl.col(_BUDGETS).is_not_null(), "had_budget"))
        .pipe(lookups.in_local_time, inputs, *_TIMES, "followed_since")
        .with_columns(
            pl.col("campaign_status").fill_null(
                pl.when(inherited).then(pl.lit("PAUSED")).otherwise(pl.lit("ACTIVE"))
            ),
            began=pl.max_horizontal("start_time", "created_time").dt.date(),
            last_day=(pl.col("end_time") - pl.duration(seconds=1)).dt.date(),
        )
    )


def _holder_days(inputs: Inputs, holders: pl.LazyFrame) -> pl.LazyFrame:
    """Each holder's days on which it spent or may have been on, from that first week's Sunday."""
    days = inputs[REPORT.name].group_by("account_id", "campaign_id", "adset_id", "date_start")
    sums = days.agg(pl.col("spend").sum())
    spend = pl.concat(
        sums.group_by("account_id", "date_start", holder_id=id_)
        .agg(pl.col("spend").sum())
        .with_columns(holder_type=pl.lit(kind))
        for kind, id_ in (("campaign", "campaign_id"), ("ad_set", "adset_id"))
    )
    spending = spend.group_by(_HOLDER).agg(first=_DAY.min(), last=_DAY.max())
    loaded = _with_loaded_since(pl.concat([sums.select(_ACCOUNT_DAY), inputs[LOADED_DAYS]]))
    lake = loaded.group_by("account_id").agg(lake_first=_DAY.min(), lake_last=_DAY.max())

    # Before its edits are on record, only spend shows that a holder was on.
    followed = pl.max_horizontal("began", "lake_first", pl.col("followed_since").dt.date())
    is_on_today = pl.all_horizontal(pl.col("status", "campaign_status") == "ACTIVE")
    on_until = (
        pl.when(is_on_today)
        .then("lake_last")
        .otherwise(pl.max_horizontal("switched", "campaign_switched"))
    )
    first, last = _sunday(pl.col("first")), pl.col("last")
    return (
        holders.join(lake, on="account_id")
        .join(spending, on=_HOLDER, how="left")
        .with_columns(
            first=pl.min_horizontal("first", followed), last=pl.max_horizontal("last", on_until)
        )
        .filter(first <= last)
        .with_columns(date_start=pl.date_ranges(first, last))
        .explode("date_start", empty_as_null=False)
        .join(loaded, on=_ACCOUNT_DAY, how="left")
        .filter((pl.col("first") <= _DAY) | pl.col("loaded_since").is_null())
        .join(spend, on=[*_HOLDER, "date_start"], how="left")
    )


def _with_loaded_since(days: pl.LazyFrame) -> pl.LazyFrame:
    """Each loaded day once, with the first day of its unbroken stretch."""
    stretch = _DAY.cast(pl.Int64) - _DAY.rank().over("account_id")
    return (
        days.unique()
        .with_columns(stretch=stretch)
        .select(*_ACCOUNT_DAY, loaded_since=_DAY.min().over("account_id", "stretch"))
    )


def _is_switched_on() -> pl.Expr:
    is_scheduled = (pl.col("began") <= _DAY, pl.col("last_day") >= _DAY)
    return pl.all_horizontal(
        pl.col("status", "campaign_status") == "ACTIVE",
        *(each.fill_null(True) for each in is_scheduled),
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
    is_shared = pl.col("is_shared") & (pl.col("holder_type") == "ad_set")
    cap = pl.when(is_shared).then(cap * _WITH_SHARING).otherwise(cap)
    return {
        "week_spend": pl.when(is_whole).then(so_far(pl.col("spend"))),
        "week_budget": so_far(daily),
        "weekly_cap": pl.when(pl.col(_SCHEDULED).ne_missing(True)).then(cap),
    }


def _lifetime() -> dict[str, pl.Expr]:
    budget, start, end = pl.col("lifetime_budget"), pl.col("start_time"), pl.col("end_time")
    is_whole = budget.is_not_null() & (pl.col("began") >= pl.col("loaded_since"))
    spent = pl.when(is_whole).then(pl.col("spend").cum_sum().over(_HOLDER, order_by="date_start"))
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
    definition="revision=5",
    grain=Grain.DAY,
    needs={
        REPORT.name: ("account_id", "campaign_id", "adset_id", "date_start", "spend"),
        "ad_accounts": (*lookups.ACCOUNT_COLUMNS, "currency", "currency_divisor"),
        "campaigns": (
            *_OBJECT,
            _SHARING,
            "start_time",
            "stop_time",
            "created_time",
            "updated_time",
        ),
        "ad_sets": (*_OBJECT, "campaign_id", *_TIMES),
        lookups.OBJECT_CHANGES: (*lookups.CHANGE_COLUMNS, "old_value", "old_amount"),
    },
    build=_build,
    has_running_sums=True,
    needs_loaded_days=True,
)
