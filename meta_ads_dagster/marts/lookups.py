"""What the daily tables look up about objects: today's names, and their account's clock."""

from functools import cache
from zoneinfo import available_timezones

import polars as pl

from meta_ads_dagster.catalog.derived import REPORTED_NAMES, Inputs
from meta_ads_dagster.catalog.objects import LEVEL_TABLES

ACCOUNT_COLUMNS = ("account_id", "name", "timezone_name")

_time_zones = cache(available_timezones)


def look_up(rows: pl.LazyFrame, small: pl.LazyFrame, on: str | list[str]) -> pl.LazyFrame:
    """A left join that streams the rows. Left to choose, Polars would first hold them in memory."""
    return rows.join(small, on=on, how="left", build_side="force_right")


def reported_names(report: pl.LazyFrame) -> pl.LazyFrame:
    """Each `account_id`, `level` and `id` in the report, with the `name` of its latest day."""
    ids, names = ([f"{level}_{part}" for level in LEVEL_TABLES] for part in ("id", "name"))
    last_days = report.group_by("account_id", *ids, *names).agg(pl.col("date_start").max())
    return pl.concat(
        last_days.group_by("account_id", id=id_)
        .agg(name=pl.col(name).sort_by("date_start", name).drop_nulls().last())
        .with_columns(level=pl.lit(level))
        for level, id_, name in zip(LEVEL_TABLES, ids, names, strict=True)
    )


def with_names(rows: pl.LazyFrame, inputs: Inputs) -> pl.LazyFrame:
    """A report's rows, with today's name for their account, campaign, ad set and ad.

    An object that its own table lacks takes its name from `REPORTED_NAMES`.
    """
    for level, table in LEVEL_TABLES.items():
        id_, name = f"{level}_id", f"{level}_name"
        listed = inputs[table].select("account_id", "id", listed="name")
        reported = inputs[REPORTED_NAMES].filter(level=level)
        known = reported.join(listed, ["account_id", "id"], "left").select(
            "account_id", pl.col("id").alias(id_), pl.coalesce("listed", "name").alias(name)
        )
        rows = look_up(rows.drop(name), known, ["account_id", id_])
    return with_account_name(rows, inputs)


def with_account_name(rows: pl.LazyFrame, inputs: Inputs) -> pl.LazyFrame:
    accounts = inputs["ad_accounts"].select("account_id", account_name="name")
    return look_up(rows, accounts, "account_id")


def in_local_time(rows: pl.LazyFrame, inputs: Inputs, *names: str) -> pl.LazyFrame:
    """The rows with these timestamps on their account's clock, or on UTC's if that is unknown."""
    zones = inputs["ad_accounts"].select("account_id", zone="timezone_name")
    converted = (
        pl.struct("zone", time=name)
        .map_batches(_local_times, pl.Datetime("us"), is_elementwise=True)
        .alias(name)
        for name in names
    )
    return rows.join(zones, on="account_id", how="left").with_columns(converted).drop("zone")


def _local_times(times: pl.Series) -> pl.Series:
    """Polars converts a column to one zone at a time."""
    frame, time = times.struct.unnest(), pl.col("time")
    converted = [
        pl.when(pl.col("zone") == zone).then(
            time.dt.convert_time_zone(zone).dt.replace_time_zone(None)
        )
        for zone in _time_zones().intersection(frame["zone"].unique())
    ]
    return frame.select(pl.coalesce(*converted, time.dt.replace_time_zone(None))).to_series()
