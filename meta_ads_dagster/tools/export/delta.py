"""Copies one client's rows of every table to Delta tables of their own, to hand over."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.derived import tables_of_client
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.commits import REPLACED, rewrite
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.maintenance import clean_log, delete_old_versions
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.marts.clients import CLIENT
from meta_ads_dagster.tools.query.access import Access


class _Copy(NamedTuple):
    path: str
    table: Table
    rows: pl.LazyFrame
    row_count: int
    warning: str | None


def export_delta(
    access: Access, lake: Lake, ledger: Ledger, destination: Lake
) -> tuple[dict[str, int], list[str]]:
    """Replaces the client's tables, each in one commit, and deletes their old versions.

    Returns the rows of each table, and warnings.
    """
    client, copies = access.client, list(_copies(access, lake, ledger, destination))
    counts = {copy.path: copy.row_count for copy in copies}
    # Without rows, an earlier export is emptied only if the lake has its tables, as after a purge.
    # A mistyped lake has none.
    if not any(n or (destination.open(path) and lake.open(path)) for path, n in counts.items()):
        raise MetaAdsError(f"{lake.root} has no rows for {client}. Run `meta-ads sync` first.")

    for path, table, rows, *_ in copies:
        with storage_errors("write", destination.uri(path)):
            stored = destination.open_or_create(path, table)
            # Old versions may hold an account that is no longer this client's.
            delete_old_versions(written := rewrite(stored, table, [rows], identity=stored.identity))
            clean_log(written)
    return counts, [copy.warning for copy in copies if copy.warning]


def _copies(access: Access, lake: Lake, ledger: Ledger, destination: Lake) -> Iterator[_Copy]:
    """A copy of each of the lake's tables, and of each that an earlier export wrote."""
    settings, client = access.settings, str(access.client)
    own = {config.path: config for config in tables_of_client(settings, client)}
    definition = f"export for {client.casefold()}"
    known = dict.fromkeys([*own, *sorted(ledger.paths_written)])
    known |= dict.fromkeys(p for each in known if lake.open(p := f"{REPLACED}/{each}"))
    for path in dict.fromkeys([*known, *destination.table_paths()]):
        earlier, config = destination.open(path), own.get(path)
        if earlier and earlier.definition != definition:
            if path not in known:
                continue
            raise MetaAdsError(
                f"{destination.uri(path)} holds a table that is not an export for {client}, so "
                "nothing was written. Export to an empty place."
            )
        source, warning = lake.open(path), settings.not_refreshed(path.removeprefix(f"{REPLACED}/"))
        if source and not config and CLIENT.name in source.schema:
            # Without its definition, nothing tells which conversions are other clients'.
            source, warning = None, f"{path} is not enabled, so its rows are not exported."
        elif source and config and config.sources and source.conflict(settings.table(path).table):
            warning = f"{path} was built with earlier settings. Sync, and then export again."
        elif source is None:
            warning = f"{path} is no longer in the lake, so its copy was emptied."

        if source:
            table, rows = source.as_table(access.columns(source)), access.rows(source)
        elif earlier:
            # It may hold an account that has since been purged, or has left the client.
            table, rows = earlier.as_table(), pl.LazyFrame(schema=earlier.schema)
        else:
            continue
        count = access.count(source) if source else 0
        # The folder of another client's table may give away that client's name.
        if count or earlier or (config and any(map(config.is_for, access.accounts))):
            yield _Copy(path, replace(table, definition=definition), rows, count, warning)
