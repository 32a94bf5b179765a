"""Which of an account's days are judged, and on which of them an ad was meant to deliver."""

from datetime import date

import polars as pl

from meta_ads_dagster.catalog.derived import LOADED_DAYS, Inputs
from meta_ads_dagster.catalog.object_table import OTHER, REJECTED
from meta_ads_dagster.catalog.table import IS_LISTED, READ_AT
from meta_ads_dagster.marts import as_of
from meta_ads_dagster.marts.ad_days import REPORT
from meta_ads_dagster.marts.lookups import in_local_time
from meta_ads_dagster.marts.object_changes import REJECTION

JUDGED_DAYS = 28
"""Each build judges this many days again, so syncs that are no further apart miss nothing."""
BASELINE_DAYS, WEEK = 28, 7
RECENT_DAYS = JUDGED_DAYS + WEEK + BASELINE_DAYS

ACCOUNT, DAY = "account_id", "date_start"
IDS = ("campaign_id", "adset_id", "ad_id")
_OBJECT = [ACCOUNT, "object_id"]
_STATE = ("status", "is_listed", "start_time", "end_time", REJECTION)


def calendar(inputs: Inputs) -> pl.DataFrame:
    """Each account's recent days in order, with `days_ago` and `is_whole`.

    Today is the latest day that the lake shows, so the same lake always gives the same alerts.
    """
    day, whole = pl.col(DAY), inputs[LOADED_DAYS].with_columns(is_whole=True)
    read = in_local_time(inputs["ad_accounts"].select(ACCOUNT, READ_AT), inputs, READ_AT)
    known = pl.concat(
        [
            whole.select(ACCOUNT, day + pl.duration(days=1)),
            read.select(ACCOUNT, pl.col(READ_AT).dt.date().alias(DAY)).drop_nulls(),
        ]
    )
    latest = known.group_by(ACCOUNT).agg(day.max()).collect()
    reported = (
        inputs[REPORT.name].select(ACCOUNT, DAY).filter(day >= (latest[DAY].min() or date.min))
    )
    return (
        pl.concat([latest.lazy(), reported])
        .group_by(ACCOUNT)
        .agg(day.max())
        .join(pl.LazyFrame({"days_ago": range(RECENT_DAYS + 1)}), how="cross")
        .with_columns(day - pl.duration(days="days_ago"))
        .join(whole, on=[ACCOUNT, DAY], how="left")
        .with_columns(pl.col("is_whole").fill_null(False))
        .sort(ACCOUNT, DAY)
        .collect()
    )


def with_pauses(
    ads: pl.DataFrame, objects: pl.DataFrame, days: pl.DataFrame, inputs: Inputs
) -> pl.DataFrame:
    """Adds four flags to the ads' days, from the ad, its ad set and its campaign.

    `is_switched_on`: at the day's end, none was paused, deleted or outside its schedule.
    `is_on`: nor had Meta rejected the ad. `is_on_all_day`: no sync saw that change during the day.
    `is_surely_on`: nor was there an edit that may hide a pause.
    """
    states = _states(objects.lazy(), days.lazy(), inputs).collect()
    flags = states.drop(*_OBJECT, DAY).columns
    ads = ads.with_columns(**dict.fromkeys(flags, True))
    for id_ in IDS:
        own = ads.select(ACCOUNT, DAY, object_id=id_).join(
            states, on=[*_OBJECT, DAY], how="left", maintain_order="left"
        )
        ads = ads.with_columns(pl.col(flag) & own[flag].fill_null(False) for flag in flags)
    return ads


def _states(objects: pl.LazyFrame, days: pl.LazyFrame, inputs: Inputs) -> pl.LazyFrame:
    day, verdict = pl.col(DAY), pl.col("effective_status")
    objects = objects.with_columns(
        pl.when(verdict.is_in(REJECTED)).then(verdict).alias(REJECTION),
        is_listed=IS_LISTED,
    )
    by_id = objects.rename({"object_id": "id"})
    switches = inputs[as_of.CHANGES].filter(pl.col("attribute").is_in(_STATE))
    switched = in_local_time(switches, inputs, "changed_at").select(
        *_OBJECT, date_start=pl.col("changed_at").dt.date(), was_switched=True
    )
    start = pl.max_horizontal("created_time", "start_time").dt.date()
    end = pl.col("end_time").dt.date()
    is_scheduled = (start <= day).fill_null(True) & (day <= end).fill_null(True)
    # No rule covers a campaign or ad set with issues, so we expect delivery and report a stop.
    is_rejected = pl.col(REJECTION).is_not_null() & (pl.col("object_type") == "ad")

    def since_yesterday(flag: str) -> pl.Expr:
        return pl.col(flag) & pl.col(flag).shift().over(_OBJECT, order_by=DAY)

    all_day = since_yesterday("is_on") & end.ne_missing(day) & pl.col("was_switched").is_null()
    return (
        objects.select(*_OBJECT, "object_type", "created_time", *_STATE)
        .join(days.select(ACCOUNT, DAY), on=ACCOUNT)
        .pipe(as_of.as_of_day, inputs, "object_id", _STATE)
        # An edit that left no other trace may have been a pause and its end.
        .pipe(as_of.with_certainty, inputs, by_id, "object_id", (*_STATE, OTHER), "is_certain")
        .pipe(in_local_time, inputs, "created_time", "start_time", "end_time")
        .join(switched.unique(), on=[*_OBJECT, DAY], how="left")
        .with_columns(
            is_switched_on=(pl.col("status") == "ACTIVE") & is_scheduled & pl.col("is_listed")
        )
        .with_columns(is_on=pl.col("is_switched_on") & ~is_rejected)
        .select(
            *(*_OBJECT, DAY, "is_switched_on", "is_on"),
            is_on_all_day=all_day,
            is_surely_on=all_day & since_yesterday("is_certain"),
        )
    )
