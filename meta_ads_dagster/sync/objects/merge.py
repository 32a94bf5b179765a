"""Joining a listing to the stored objects, of which none is ever dropped."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from meta_ads_dagster.catalog.object_table import (
    ACTIVITY_IDENTITY,
    CHANGES,
    CHANGES_KEPT_DAYS,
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
    """Those whose listing is partial or too short, so that a missing object stays listed."""
    known_columns: Mapping[str, Collection[str]]
    """By account, the columns that the last read had for every object."""
    last_read_at: Mapping[str, datetime]
    """By account, when all listed objects were last read. `_read_at` moves only with a write."""
    new_columns: Collection[str]
    """Those that the stored table lacks."""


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
    fresh = _with_changes(table, current, fresh, given)
    if table.append_only:
        current, fresh = _each_event_once(table, current, fresh)
    missing = current.join(fresh.select(_KEY), on=_KEY, how="anti")
    if not table.append_only:
        stays_listed = pl.col(IS_LISTED) & pl.col(ACCOUNT).is_in(list(given.incomplete_accounts))
        missing = missing.with_columns(stays_listed)
    rows = pl.concat([conform(fresh, schema), missing])
    if not table.keeps_history:
        return rows
    return with_versions(stored, rows, _KEY, content(table, given.new_columns), given.at)


def _each_event_once(
    table: ObjectTable, stored: pl.LazyFrame, fresh: pl.LazyFrame
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """An event's id follows from its fields, so one that is read without a field gets another.

    The events of one second are always read together. A read that lacks such a field leaves a
    stored second alone, and a whole one replaces it, unless it has fewer events.
    """
    second = [ACCOUNT, "event_time"]
    identity = table.columns_from(ACTIVITY_IDENTITY)
    lacking = fresh.filter(pl.col(UNREAD).list.eval(pl.element().is_in(identity)).list.any())
    fresh = fresh.join(lacking.join(stored, on=second, how="semi"), on=second, how="anti")
    counts = stored.group_by(second).len().join(fresh.group_by(second).len("fresh"), on=second)
    replaced = counts.filter(pl.col("fresh") >= pl.col("len"))
    return stored.join(replaced, on=second, how="anti"), fresh


def _with_changes(
    table: ObjectTable, current: pl.LazyFrame, fresh: pl.LazyFrame, given: MergeInput
) -> pl.LazyFrame:
    """The fresh rows, each with its recent changes and those that this read shows."""
    last_read_at = pl.when(f"{IS_LISTED} stored").then(
        pl.col(ACCOUNT).replace_strict(given.last_read_at, default=None, return_dtype=TIMESTAMP)
    )

    def value(name: str, suffix: str = "") -> pl.Expr:
        column = pl.col(name + suffix)
        # Meta writes an unset amount as 0, or leaves it out.
        return (column.replace(0, None) if name in TRACKED_AMOUNTS else column).cast(pl.String)

    def change(name: str) -> pl.Expr:
        old, new = value(name, " stored"), value(name)
        # Where the last read lacked a column, null means unknown, so a first value is no change.
        accounts = [account for account, names in given.known_columns.items() if name in names]
        was_unset = pl.col(ACCOUNT).is_in(accounts) & pl.col(f"{IS_LISTED} stored")
        return pl.when(old.ne_missing(new) & (old.is_not_null() | was_unset)).then(
            pl.struct(
                attribute=pl.lit(name),
                old_value=old,
                new_value=new,
                old_seen_at=pl.max_horizontal(f"{READ_AT} stored", last_read_at),
                seen_at=READ_AT,
                updated_time=updated_time,
            )
        )

    if not (names := table.tracked_columns):
        return fresh
    has_time = "updated_time" in table.schema
    updated_time = pl.col("updated_time") if has_time else pl.lit(None, TIMESTAMP)
    is_recent = pl.element().struct["seen_at"] > given.at - timedelta(days=CHANGES_KEPT_DAYS)
    earlier = pl.col(f"{CHANGES} stored").list.filter(is_recent).fill_null([])
    noted = pl.concat_list(earlier, *map(change, names)).list.drop_nulls()
    if IMPORTED_FROM in current.collect_schema():
        # Another connector's last version says nothing of when the object changed.
        current = current.filter(pl.col(IMPORTED_FROM).is_null())
    stored = current.select(ACCOUNT, "id", *names, READ_AT, IS_LISTED, CHANGES)
    return (
        fresh.join(stored, on=[ACCOUNT, "id"], how="left", suffix=" stored")
        .with_columns(pl.when(noted.list.len() > 0).then(noted).alias(CHANGES))
        .select(fresh.collect_schema().names())
    )
