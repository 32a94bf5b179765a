"""Reading the lake's tables by name, with SQL or with Polars."""

from collections.abc import Generator

import polars as pl

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.tools.query.names import QueryError, open_table

__all__ = ["QueryError", "run_query", "scan_table", "stream_query"]


def scan_table(settings: Settings, name: str) -> pl.LazyFrame:
    """The newest version of a table, which is given by its name or its folder."""
    return open_table(settings, name).scan()


def run_query(settings: Settings, query: str) -> pl.DataFrame:
    """The result of one reading statement in DuckDB's SQL."""
    return pl.concat(stream_query(settings, query))


def stream_query(settings: Settings, query: str) -> Generator[pl.DataFrame, None, None]:
    """The result of `run_query` in batches, of which there is at least one."""
    from meta_ads_dagster.tools.query.engine import execute

    return execute(settings, query)
