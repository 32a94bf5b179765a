"""`conversion_lag`: how much of a day's conversions Meta knows after one, two and seven days."""

import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable, Inputs
from meta_ads_dagster.catalog.table import (
    ACCOUNT_ID_COLUMN,
    END_AT,
    NO_SUM,
    START_AT,
    Column,
    Grain,
)
from meta_ads_dagster.marts import lookups
from meta_ads_dagster.marts.alerts.days import RECENT_DAYS

_TOTALS = "account_totals"
_ACCOUNT_DAY = ["account_id", "date_start"]
_SHARES = {1: "known_after_1_day", 2: "known_after_2_days", 7: "known_after_7_days"}
_FINAL_AFTER_DAYS = 14
_FEWEST_DAYS, _FEWEST_CONVERSIONS = 5, 30
_UNJUDGED_DAYS = 3


def _build(inputs: Inputs) -> pl.LazyFrame:
    versions = inputs[_TOTALS].with_columns(read_at=START_AT)
    # Use each day's first sync, which knows the fewest conversions. Skip those of today alone.
    first_reads = (
        lookups.in_local_time(versions.drop("actions"), inputs, "read_at")
        .filter(pl.col("date_start") < pl.col("read_at").dt.date())
        .group_by("account_id", read_on=pl.col("read_at").dt.date())
        .agg(first_read_at=pl.col(START_AT).min())
    )
    days_ago = (pl.col("read_on").max().over("account_id") - pl.col("date_start")).dt.total_days()
    samples = (
        first_reads.join(pl.LazyFrame({"age": list(_SHARES)}), how="cross")
        .with_columns(date_start=pl.col("read_on") - pl.duration(days="age"))
        .filter(days_ago.is_between(_FINAL_AFTER_DAYS, RECENT_DAYS))
    )
    at, is_final = pl.col("first_read_at"), pl.col(END_AT).is_null()
    is_known = (pl.col(START_AT) <= at) & (is_final | (at < pl.col(END_AT)))
    age, value = pl.col("age"), pl.col("value")

    def share(days: int) -> pl.Expr:
        known, final = (value.filter(each, age == days).sum() for each in ("is_known", "is_final"))
        is_enough = (pl.col("days").filter(age == days).max() >= _FEWEST_DAYS) & (
            final >= _FEWEST_CONVERSIONS
        )
        return pl.when(is_enough).then((known / final).round(3))

    return (
        versions.join(samples, on=_ACCOUNT_DAY)
        .with_columns(is_known=is_known, is_final=is_final)
        .filter(pl.col("is_known") | is_final)
        .with_columns(days=pl.col("date_start").n_unique().over("account_id", "age"))
        .select("account_id", "age", "days", "is_known", "is_final", "actions")
        .explode("actions", empty_as_null=False)
        .unnest("actions")
        .group_by("account_id", "action_type")
        .agg(**{name: share(days) for days, name in _SHARES.items()})
        .filter(pl.any_horizontal(pl.col(_SHARES.values()).is_not_null()))
        .drop_nulls("action_type")
    )


def known_share(age: pl.Expr) -> pl.Expr:
    """For rows with the table's columns, the share that is known `age` days after a day.

    Conversions come ever more slowly, so straight lines between the shares err on the low side.
    Until the shares are learned it is null for the newest days, and 1 for the others.
    """
    one, two, seven = (pl.col(name) for name in _SHARES.values())
    learned = (
        pl.when(age == 1)
        .then(one)
        .when(age < 7)
        .then(two + (seven.fill_null(two) - two) * (age - 2) / 5)
        .otherwise(seven + (1 - seven) * ((age - 7) / (_FINAL_AFTER_DAYS - 7)).clip(0, 1))
    )
    return pl.coalesce(learned, pl.when(age > _UNJUDGED_DAYS).then(1))


CONVERSION_LAG = DerivedTable(
    name="conversion_lag",
    description="One row per account and action type. How much of a day's final count Meta usually "
    f"knows early on, from the days of {_FINAL_AFTER_DAYS} to {RECENT_DAYS} days ago. A share "
    f"needs {_FEWEST_DAYS} days that a sync read at that age, with {_FEWEST_CONVERSIONS} actions.",
    columns=(
        ACCOUNT_ID_COLUMN,
        Column("action_type", pl.String(), "Meta's action type, such as `omni_purchase`."),
        *(
            Column(
                name,
                pl.Float64(),
                f"The share at the first sync on day {days} after it; null until learned. A ratio",
                NO_SUM,
            )
            for days, name in _SHARES.items()
        ),
    ),
    key=("account_id", "action_type"),
    definition="revision=1",
    grain=Grain.OBJECT,
    needs={
        _TOTALS: (*_ACCOUNT_DAY, "actions", START_AT, END_AT),
        "ad_accounts": ("account_id", "timezone_name"),
    },
    build=_build,
)
