"""What the daily tables look up about objects: today's names, and values on a past day."""

from datetime import date
from functools import cache
from zoneinfo import available_timezones

import polars as pl

from meta_ads_dagster.catalog.derived import Inputs
from meta_ads_dagster.catalog.objects import LEVEL_TABLES

OBJECT_CHANGES = "object_changes"
CHANGE_COLUMNS = (
    *("account_id", "object_id", "attribute"),
    *("changed_at", "old_seen_at", "seen_at", "actor_id"),
)
ACCOUNT_COLUMNS = ("account_id", "name", "timezone_name")

REPORTED_NAMES = {table: f"{level}_name" for level, table in LEVEL_TABLES.items()}

_time_zones = cache(available_timezones)


def look_up(rows: pl.LazyFrame, small: pl.LazyFrame, on: str | list[str]) -> pl.LazyFrame:
    """A left join that streams the rows. Left to choose, Polars would first hold them in memory."""
    return rows.join(small, on=on, how="left", build_side="force_right")


def with_names(rows: pl.LazyFrame, inputs: Inputs) -> pl.LazyFrame:
    """A report's rows, with today's name for their account, campaign, ad set and ad.

    An object that its own table lacks takes the name that the report has on its latest day.
    """
    ids, names = [f"{level}_id" for level in LEVEL_TABLES], list(REPORTED_NAMES.values())
    reported = rows.group_by("account_id", *ids, *names).agg(pl.col("date_start").max())
    rows = rows.drop(names)
    for table, id_, name in zip(LEVEL_TABLES.values(), ids, names, strict=True):
        key = ["account_id", id_]
        listed = inputs[table].select("account_id", pl.col("id").alias(id_), listed="name")
        latest = pl.col(name).sort_by("date_start", name).drop_nulls().last()
        known = reported.group_by(key).agg(latest).join(listed, on=key, how="left")
        known = known.select(*key, pl.coalesce("listed", name).alias(name))
        rows = look_up(rows, known, key)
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


def changes_of(inputs: Inputs) -> pl.LazyFrame:
    """The recorded changes, oldest first, each with the account's `day` on which it happened."""
    changes = inputs[OBJECT_CHANGES].sort("changed_at", "seen_at").with_row_index("order")
    return in_local_time(changes, inputs, "changed_at", "old_seen_at").with_columns(
        day=pl.col("changed_at").dt.date()
    )


def with_followed_since(objects: pl.LazyFrame, inputs: Inputs) -> pl.LazyFrame:
    """Adds `followed_since`, the time from which every edit of an object is on record.

    That is its last edit, or the read before its first recorded change, whichever is earlier.
    """
    reads = inputs[OBJECT_CHANGES].group_by("account_id", id="object_id")
    first_reads = reads.agg(followed_since=pl.coalesce("old_seen_at", "changed_at").min())
    return objects.join(first_reads, on=["account_id", "id"], how="left").with_columns(
        followed_since=pl.min_horizontal("followed_since", "updated_time")
    )


def as_of_day(
    rows: pl.LazyFrame, changes: pl.LazyFrame, *, object_id: str, attribute: str, old: str
) -> pl.LazyFrame:
    """Turns the column `attribute` from today's value into the value at the end of each row's day.

    That is the `old` value of the first change after the day, or today's if there was none.
    `<attribute>_is_unsure` marks the days on which that change may already have happened: they
    come after the last read of the old value, and no activity tells the time.
    """
    key = ["account_id", object_id]
    own = changes.filter(pl.col("attribute") == attribute).rename({"object_id": object_id})
    since = pl.col("day").shift().over(key, order_by="order").fill_null(date.min)
    unsure_from = pl.when(pl.col("actor_id").is_null()).then(pl.col("old_seen_at").dt.date())
    spans = pl.concat(
        [
            own.select(*key, since=since, until="day", then=old, unsure_from=unsure_from),
            own.group_by(key).agg(since=pl.col("day").max()),
        ],
        how="diagonal",
    )
    day, until = pl.col("date_start"), pl.col("until")
    return (
        look_up(rows, spans, key)
        .filter((day >= pl.col("since")).fill_null(True), (day < until).fill_null(True))
        .with_columns(
            pl.when(until.is_null()).then(attribute).otherwise("then").alias(attribute),
            (day >= pl.col("unsure_from")).fill_null(False).alias(f"{attribute}_is_unsure"),
        )
        .drop("since", "until", "then", "unsure_from")
    )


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
