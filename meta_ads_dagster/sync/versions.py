"""Keeping a row for every version of a thing."""

from datetime import datetime, timedelta

import polars as pl

from meta_ads_dagster.catalog.table import END_AT, START_AT

_CONTENT = "_content"


def with_versions(
    stored: pl.LazyFrame,
    fresh: pl.LazyFrame,
    key: list[str],
    content: list[pl.Expr],
    read_at: datetime,
) -> pl.LazyFrame:
    """The stored versions, brought up to date with how things are now.

    A version stays open while `fresh` has its key with the same content, and takes the fresh
    values of all other columns. Otherwise it ends at `read_at`, where its successor begins.
    """
    stored = _without_future(stored, read_at)
    digest = pl.struct(content).hash().alias(_CONTENT)
    same = [*key, _CONTENT]
    now = pl.lit(read_at, pl.Datetime("us", "UTC"))
    were_open = stored.filter(pl.col(END_AT).is_null()).with_columns(digest)
    fresh = fresh.drop(START_AT, END_AT).with_columns(digest)

    are_open = fresh.join(were_open.select(*same, START_AT), on=same, how="left")
    ended = were_open.join(fresh.select(same), on=same, how="anti")
    return pl.concat(
        [
            are_open.with_columns(pl.col(START_AT).fill_null(now)),
            ended.with_columns(now.alias(END_AT)),
            stored.filter(pl.col(END_AT).is_not_null()),
        ],
        how="diagonal",
    ).drop(_CONTENT)


def _without_future(stored: pl.LazyFrame, now: datetime) -> pl.LazyFrame:
    """Moves the times that a fast clock wrote to just before now, in their order."""
    times = pl.concat(stored.select(at=name) for name in (START_AT, END_AT))
    ahead = times.filter(pl.col("at") >= now).unique().collect().to_series().sort(descending=True)
    if ahead.is_empty():
        return stored
    earlier = [now - timedelta(microseconds=number + 1) for number in range(ahead.len())]
    return stored.with_columns(pl.col(START_AT, END_AT).replace(ahead, pl.Series(earlier)))
