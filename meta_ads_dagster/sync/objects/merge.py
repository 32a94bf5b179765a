"""Joining a listing to the stored objects, of which none is ever dropped."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from meta_ads_dagster.catalog.object_table import (
    ACTIVITY_IDENTITY,
    CHANGES,
    CHANGES_KEPT_DAYS,
    OTHER,
    REJECTED,
    TRACKED_AMOUNTS,
    ObjectTable,
)
from meta_ads_dagster.catalog.table import (
    END_AT,
    IMPORTED_FROM,
    IS_LISTED,
    READ_AT,
    START_AT,
    TIMESTAMP,
)
from meta_ads_dagster.lake.schema import ACCOUNT, conform
from meta_ads_dagster.sync.objects.normalize import content
from meta_ads_dagster.sync.versions import with_versions

UNREAD = "_unread"
"""Names the columns that a read has no answer for, which keep their stored values."""

_KEY = [ACCOUNT, "id"]
_NOT_CARRIED = (START_AT, END_AT, IMPORTED_FROM)


@dataclass(frozen=True)
class MergeInput:
    """What a merge has to know about a read, beyond its rows."""

    at: datetime
    incomplete_accounts: Collection[str]
    """The accounts whose listing is partial or too short, so that a missing object stays listed."""
    known_columns: Mapping[str, Collection[str]]
    """By account, the columns that the last read had for every object."""
    last_read_at: Mapping[str, datetime]
    """By account, when all listed objects were last read. `_read_at` moves only with a write."""
    new_columns: Collection[str]
    """The columns that the stored table lacks."""


def merged(
    table: ObjectTable, stored: pl.LazyFrame, fresh: pl.LazyFrame, given: MergeInput
) -> pl.LazyFrame:
    """The accounts' objects as they are now, with those that Meta has stopped listing."""
    current = table.current(stored)
    schema = current.collect_schema()
    unread = set(
        fresh.select(pl.col(UNREAD).explode(empty_as_null=False)).unique().collect()[UNREAD]
    )
    # A column that was taken out of the settings keeps its last values.
    taken_out = [name for name in schema if name not in (*table.schema, *_NOT_CARRIED)]
    if names := [*sorted(unread), *taken_out]:
        fresh = fresh.join(current.select(*_KEY, *names), on=_KEY, how="left", suffix=" stored")
        fresh = fresh.with_columns(
            pl.when(pl.col(UNREAD).list.contains(name))
            .then(f"{name} stored")
            .otherwise(name)
            .alias(name)
            for name in unread
        ).drop(f"{name} stored" for name in unread)
    if table.append_only:
        current, fresh = _each_event_once(table, current, fresh)
    stays_listed = pl.col(IS_LISTED) & pl.col(ACCOUNT).is_in(list(given.incomplete_accounts))
    missing = current.join(fresh.select(_KEY), on=_KEY, how="anti").with_columns(stays_listed)
    rows = pl.concat([conform(fresh, schema), missing])
    if table.tracks_changes:
        rows = _with_changes(table, current, rows, given)
    if not table.keeps_history:
        return rows
    return with_versions(stored, rows, _KEY, content(table, given.new_columns), given.at)


def _each_event_once(
    table: ObjectTable, stored: pl.LazyFrame, fresh: pl.LazyFrame
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """The stored and the fresh events, with each second's in only one of the two.

    An event's id follows from its fields, so one that is read without a field gets another id.
    Such a read leaves a stored second alone. A whole one replaces it, unless it has fewer events.
    """
    second = [ACCOUNT, "event_time"]
    identity = table.columns_from(ACTIVITY_IDENTITY)
    lacking = fresh.filter(pl.col(UNREAD).list.eval(pl.element().is_in(identity)).list.any())
    fresh = fresh.join(lacking.join(stored, on=second, how="semi"), on=second, how="anti")
    counts = stored.group_by(second).len().join(fresh.group_by(second).len("fresh"), on=second)
    replaced = counts.filter(pl.col("fresh") >= pl.col("len"))
    return stored.join(replaced, on=second, how="anti"), fresh


def _with_changes(
    table: ObjectTable, stored: pl.LazyFrame, rows: pl.LazyFrame, given: MergeInput
) -> pl.LazyFrame:
    """The rows, each with its recent changes and those that this read shows."""
    was_listed = pl.col(f"{IS_LISTED} stored")
    last_read_at = pl.when(was_listed).then(
        pl.col(ACCOUNT).replace_strict(given.last_read_at, default=None, return_dtype=TIMESTAMP)
    )
    updated, old_updated = (
        pl.col(name) if "updated_time" in table.schema else pl.lit(None, TIMESTAMP)
        for name in ("updated_time", "updated_time stored")
    )

    def noted(attribute: str, old: pl.Expr, new: pl.Expr) -> pl.Expr:
        return pl.struct(
            attribute=pl.lit(attribute),
            old_value=old,
            new_value=new,
            old_seen_at=pl.max_horizontal(f"{READ_AT} stored", last_read_at),
            seen_at=pl.lit(given.at, TIMESTAMP),
            updated_time=updated,
            old_updated_time=old_updated,
        )

    def text(name: str, value: pl.Expr) -> pl.Expr:
        if table.schema[name] == TIMESTAMP:
            return value.dt.to_string("%FT%TZ")
        if name == "effective_status":
            return pl.when(value.is_in(REJECTED)).then(value)
        # Meta writes an unset amount as 0, or leaves it out.
        return (value.replace(0, None) if name in TRACKED_AMOUNTS else value).cast(pl.String)

    def change(name: str) -> pl.Expr:
        old, new = text(name, pl.col(f"{name} stored")), text(name, pl.col(name))
        # Where the last read lacked a column, null means unknown, so a first value is no change.
        accounts = [account for account, names in given.known_columns.items() if name in names]
        is_known = old.is_not_null() | (pl.col(ACCOUNT).is_in(accounts) & was_listed)
        return pl.when(old.ne_missing(new), is_known).then(noted(name, old, new))

    tracked, no_value = pl.coalesce(map(change, table.tracked_columns)), pl.lit(None, pl.String)
    other = pl.when(tracked.is_null(), updated != old_updated).then(
        noted(OTHER, no_value, no_value)
    )
    is_recent = pl.element().struct["seen_at"] > given.at - timedelta(days=CHANGES_KEPT_DAYS)
    earlier = pl.col(f"{CHANGES} stored").list.filter(is_recent).fill_null([])
    changes = pl.concat_list(earlier, *map(change, table.tracked_columns), other).list.drop_nulls()
    if IMPORTED_FROM in stored.collect_schema():
        # Another connector's last version says nothing of when the object changed.
        stored = stored.filter(pl.col(IMPORTED_FROM).is_null())
    return (
        rows.join(stored, on=_KEY, how="left", suffix=" stored")
        .with_columns(pl.when(changes.list.len() > 0).then(changes).alias(CHANGES))
        .select(rows.collect_schema().names())
    )
