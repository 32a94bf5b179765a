"""Finds the table that a user's name stands for."""

import logging
import re
from collections.abc import Sequence

from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.credentials import load_lake
from meta_ads_dagster.config.errors import suggest
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.commits import REPLACED
from meta_ads_dagster.lake.tables import Snapshot
from meta_ads_dagster.ledger.store import load_ledger

_logger = logging.getLogger(__name__)

Configs = Sequence[TableConfig[Table]]

_TABLE_NAME = re.compile(r"\w+(?:[./]\w+)*")


def open_table(settings: Settings, name: str, only: Configs | None = None) -> Snapshot:
    """`a.b.c` is the folder `a/b/c`. Its last parts will do if no other table ends in them.

    Args:
        only: The tables that this reader may open. Left out: every folder of the lake.
    """
    lake, path = load_lake(settings), name.lower().replace(".", "/")
    if only is None and _TABLE_NAME.fullmatch(name) and (table := lake.open(path)):
        # A table that no sync has loaded is one of the user's own.
        if (note := settings.not_refreshed(path)) and path in load_ledger(lake).paths_written:
            _logger.warning("Note: %s", note)
        return table
    own = path.removeprefix(f"{REPLACED}/")
    configs = settings.tables if only is None else only
    enabled = {config.path.replace("/", "."): config.path for config in configs}
    matches = sorted(dotted for dotted, each in enabled.items() if f"/{each}".endswith(f"/{own}"))
    if own in enabled.values():
        matches = [own.replace("/", ".")]
    if not matches:
        known = (f"{REPLACED}.{each}" if own != path else each for each in enabled)
        hint = suggest(name, known, otherwise="The query SHOW TABLES lists those that there are.")
        raise MetaAdsError(f"There is no table {name} in {lake.root}. {hint}")
    if len(matches) > 1:
        raise MetaAdsError(f"Several tables are called {name}. Write one of: {', '.join(matches)}.")
    if table := lake.open(path.removesuffix(own) + enabled[matches[0]]):
        return table
    if own != path:
        raise MetaAdsError(f"No rows of {matches[0]} have been replaced.")
    raise MetaAdsError(f"{name} is not in {lake.root} yet. Load it with `meta-ads sync`.")
