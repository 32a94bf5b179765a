"""What a campaign, ad set or ad was on a past day, and whether that is certain.

At the end of a day, an attribute had the old value of its first change after that day, or else
today's value. That is certain unless the day ended

- before the object's record begins, which is at the last edit that came before its first read, or
- between two reads, after the first edit that may have set the attribute and before the last.

`ad_activities` gives the times of edits. It moves the beginning back, and narrows those gaps.
"""

from collections.abc import Collection
from datetime import date, timedelta

import polars as pl

from meta_ads_dagster.catalog.derived import Inputs
from meta_ads_dagster.catalog.object_table import TRACKED_AMOUNTS
from meta_ads_dagster.catalog.table import IS_LISTED
from meta_ads_dagster.marts.lookups import in_local_time, look_up
from meta_ads_dagster.marts.object_changes import EVENT_TYPES, with_fitting_events

CHANGES, ACTIVITIES = "object_changes", "ad_activities"
_OBJECT = ["account_id", "object_id"]
_BETWEEN_READS = [*_OBJECT, "old_seen_at", "seen_at", "attribute"]
NEEDS = {
    CHANGES: (
        *_BETWEEN_READS,
        *("object_type", "changed_at", "old_updated_time", "old_value", "old_amount"),
    ),
    ACTIVITIES: (*_OBJECT, "object_type", "event_time", "event_type"),
}
OBJECT_COLUMNS = ("account_id", "id", "created_time", "updated_time", IS_LISTED)
"""What these functions need of the objects' own table."""

_DAY = pl.col("date_start")
_ONE_EDIT = timedelta(minutes=10)
"""An edit's activity and the object's `updated_time` need not agree to the second."""


def as_of_day(
    rows: pl.LazyFrame, inputs: Inputs, id_: str, attributes: Collection[str]
) -> pl.LazyFrame:
    """Turns these columns from today's values of the object `id_` into those of each row's day."""
    key, schema, until = ["account_id", id_], rows.collect_schema(), pl.col("until")
    changes = inputs[CHANGES].filter(pl.col("attribute").is_in(attributes))
    changes = changes.sort("changed_at", "seen_at").with_row_index("order")
    changes = in_local_time(changes.rename({"object_id": id_}), inputs, "changed_at")
    since = until.shift().over(key, order_by="order").fill_null(date.min)
    # Most attributes have never changed, and need no join.
    for (name,), of_attribute in changes.collect().group_by("attribute"):
        own = of_attribute.lazy().with_columns(until=pl.col("changed_at").dt.date())
        spans = [
            own.select(*key, until, since=since, old=_old_value(name, schema[name])),
            own.group_by(key).agg(since=until.max()),
        ]
        rows = (
            look_up(rows, pl.concat(spans, how="diagonal"), key)
            .filter((pl.col("since") <= _DAY).fill_null(True), (until > _DAY).fill_null(True))
            .with_columns(pl.when(until.is_null()).then(name).otherwise("old").alias(name))
            .drop("since", "until", "old")
        )
    return rows


def _old_value(attribute: str, dtype: pl.DataType) -> pl.Expr:
    text = pl.col("old_value")
    if dtype.is_temporal():
        return text.str.to_datetime("%FT%TZ", time_zone="UTC")
    if dtype == pl.Boolean:
        return text == "true"
    return pl.col("old_amount") if attribute in TRACKED_AMOUNTS else text


def with_certainty(
    rows: pl.LazyFrame,
    inputs: Inputs,
    objects: pl.LazyFrame,
    id_: str,
    attributes: Collection[str],
    name: str,
) -> pl.LazyFrame:
    """Adds the column `name`: whether `as_of_day` is certain of all these attributes."""
    known = with_known_since(objects, inputs, attributes).rename({"id": id_})
    known = in_local_time(known.select("account_id", id_, "known_since"), inputs, "known_since")
    gaps = _days_in_gaps(inputs, attributes).rename({"object_id": id_}).with_columns(in_gap=True)
    is_certain = (pl.col("known_since").dt.date() <= _DAY) & pl.col("in_gap").is_null()
    return (
        look_up(rows, known, ["account_id", id_])
        .pipe(look_up, gaps, ["account_id", id_, "date_start"])
        .with_columns(is_certain.fill_null(False).alias(name))
        .drop("known_since", "in_gap")
    )


def with_known_since(
    objects: pl.LazyFrame, inputs: Inputs, attributes: Collection[str]
) -> pl.LazyFrame:
    """The objects with `known_since`, the time at which their record of these attributes begins."""
    key, time, since = ["account_id", "id"], pl.col("event_time"), pl.col("known_since")
    changes = inputs[CHANGES].group_by("account_id", id="object_id").agg(pl.min("old_updated_time"))
    # The edit that took an object off Meta's list never reached its `updated_time`.
    last_edit = pl.when(IS_LISTED).then("updated_time")
    objects = objects.join(changes, on=key, how="left").with_columns(
        known_since=pl.min_horizontal("old_updated_time", last_edit)
    )

    # The activities go back to the last fitting one, or else to their own beginning. They count
    # only if they reach the edit at which the changes begin.
    fits = pl.col("event_type").str.contains("|".join(EVENT_TYPES[name] for name in attributes))
    logged_since = pl.coalesce(time.filter(fits, time <= since + _ONE_EDIT).max(), pl.min("start"))
    logged = (
        inputs[ACTIVITIES]
        .select("account_id", time, "event_type", id="object_id", start=time.min().over(key[0]))
        .join(objects.select(*key, since), on=key)
        .group_by(key)
        .agg(logged_since=pl.when((time >= since - _ONE_EDIT).any()).then(logged_since))
    )
    earliest = pl.min_horizontal(since, "logged_since")
    return objects.join(logged, on=key, how="left").with_columns(
        known_since=pl.when(earliest < pl.col("created_time"))
        .then("created_time")
        .otherwise(earliest)
    )


def _days_in_gaps(inputs: Inputs, attributes: Collection[str]) -> pl.LazyFrame:
    """Each object's days that ended between two reads, at a value that neither may have seen."""
    changes, time = inputs[CHANGES], pl.col("event_time")
    # An attribute that the two reads agree on may have been changed and changed back.
    edited = changes.select(_BETWEEN_READS).drop("attribute").unique()
    edited = edited.join(pl.LazyFrame({"attribute": list(attributes)}), how="cross")
    logged = with_fitting_events(edited, inputs[ACTIVITIES]).group_by(_BETWEEN_READS)
    gaps = (
        edited.join(logged.agg(first=time.min(), last=time.max()), _BETWEEN_READS, "left")
        .join(changes.select(*_BETWEEN_READS, "changed_at"), _BETWEEN_READS, "left")
        .select(
            *_OBJECT,
            first=pl.coalesce("first", "old_seen_at"),
            last=pl.max_horizontal("last", "changed_at"),
        )
        .pipe(in_local_time, inputs, "first", "last")
    )
    days = pl.date_ranges(pl.col("first").dt.date(), pl.col("last").dt.date(), closed="left")
    gaps = gaps.drop_nulls().select(*_OBJECT, date_start=days)
    return gaps.explode("date_start", empty_as_null=False).unique()
