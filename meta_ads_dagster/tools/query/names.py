"""Finds the table that a user's name stands for."""

import logging
import re

from meta_ads_dagster.config.credentials import load_lake
from meta_ads_dagster.config.errors import suggest
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.tables import Snapshot
from meta_ads_dagster.ledger.store import load_ledger

_logger = logging.getLogger(__name__)

_TABLE_NAME = re.compile(r"\w+(?:[./]\w+)*")


class QueryError(MetaAdsError):
    """The query cannot be answered."""


def open_table(settings: Settings, name: str) -> Snapshot:
    """`a.b.c` is the folder `a/b/c`. Its last parts will do if no other table ends in them."""
    lake, path = load_lake(settings), name.lower().replace(".", "/")
    if _TABLE_NAME.fullmatch(name) and (table := lake.open(path)):
        # A table that no sync has loaded is one of the user's own.
        if (note := settings.not_refreshed(path)) and path in load_ledger(lake).paths_loaded:
            _logger.warning("Note: %s", note)
        return table
    enabled = {config.path.replace("/", "."): config.path for config in settings.tables}
    matches = sorted(dotted for dotted, each in enabled.items() if f"/{each}".endswith(f"/{path}"))
    if not matches:
        hint = suggest(name, enabled, otherwise="The query SHOW TABLES lists those that there are.")
        raise QueryError(f"There is no table {name} in {lake.root}. {hint}")
    if len(matches) > 1:
        raise QueryError(f"Several tables are called {name}. Write one of: {', '.join(matches)}.")
    if table := lake.open(enabled[matches[0]]):
        return table
    raise QueryError(f"{name} is not in {lake.root} yet. Load it with `meta-ads sync`.")


def loaded_tables(settings: Settings) -> dict[str, Snapshot]:
    """The enabled tables that are in the lake, by the names that a query gives them."""
    lake = load_lake(settings)
    opened = (lake.open(config.path) for config in settings.tables)
    return {table.path.replace("/", "."): table for table in opened if table}
