"""Copies one client's rows of every table to Delta tables of their own, to hand over."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog.table import Column, Grain, Table
from meta_ads_dagster.config.accounts import client_named
from meta_ads_dagster.config.credentials import with_storage_credentials
from meta_ads_dagster.config.derived import tables_of_client
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.values import parse_lake
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.commits import REPLACED, rewrite
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.maintenance import clean_log, delete_old_versions
from meta_ads_dagster.lake.schema import ACCOUNT_AS_TEXT
from meta_ads_dagster.lake.tables import Lake, Snapshot
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.store import load_ledger
from meta_ads_dagster.marts.clients import CLIENT


@dataclass(frozen=True)
class Export:
    """What an export wrote."""

    client: str
    destination: str
    rows: dict[str, int]
    """By table."""
    warnings: list[str]


class _Copy(NamedTuple):
    path: str
    table: Table
    rows: pl.LazyFrame
    row_count: int
    warning: str | None


def export_client(settings: Settings, lake: Lake, client: str, to: str | Path) -> Export:
    """Replaces the client's tables at `to`, each in one commit, and deletes their old versions.

    Only tables that an earlier export for this client wrote are ever replaced.
    """
    client = client_named(settings, client)
    accounts = settings.clients[client].accounts
    destination = _destination(settings, lake, str(to))
    ledger = load_ledger(lake)
    copies = list(_copies(settings, lake, ledger, client, destination))
    counts = {copy.path: copy.row_count for copy in copies}
    # A mistyped lake must not empty an earlier export, whereas a purge of the whole client must.
    if not any(n or (destination.open(path) and lake.open(path)) for path, n in counts.items()):
        raise MetaAdsError(f"{lake.root} has no rows for {client}. Run `meta-ads sync` first.")

    for path, table, rows, *_ in copies:
        with storage_errors("write", destination.uri(path)):
            stored = destination.open_or_create(path, table)
            # Old versions may hold an account that is no longer this client's.
            delete_old_versions(written := rewrite(stored, table, rows, identity=stored.identity))
            clean_log(written)
    loaded = ledger.accounts
    warnings = [
        *(f"Account {id_} has never been synced." for id_ in accounts if id_ not in loaded),
        *(copy.warning for copy in copies if copy.warning),
    ]
    return Export(client, destination.root, counts, warnings)


def _destination(settings: Settings, lake: Lake, to: str) -> Lake:
    if not to.strip():
        raise SettingsError("The export needs a folder or a URI to write to.")
    root = parse_lake(to.strip(), Path())
    one, other = (f"{each.rstrip('/')}/".casefold() for each in (root, lake.root))
    if one.startswith(other) or other.startswith(one):
        raise SettingsError(f"{root} overlaps the lake, {lake.root}. Export to a place beside it.")
    same_store = "://" in root and root.partition("://")[0] == lake.root.partition("://")[0]
    return Lake(
        root, with_storage_credentials(root, settings.storage_options if same_store else {})
    )


def _copies(
    settings: Settings, lake: Lake, ledger: Ledger, client: str, destination: Lake
) -> Iterator[_Copy]:
    """Covers the lake's tables, and all that an earlier export for this client wrote."""
    accounts = settings.clients[client].accounts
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
            # A derived table also has the columns of other clients' conversions.
            table = _as_stored(source, config.table if config and config.sources else None)
            rows = source.scan().filter(ACCOUNT_AS_TEXT.is_in(accounts))
        elif earlier:
            # It may hold an account that has since been purged, or has left the client.
            table, rows = _as_stored(earlier, None), pl.LazyFrame(schema=earlier.schema)
        else:
            continue
        if CLIENT.name in table.schema:
            rows = rows.with_columns(pl.lit(client).alias(CLIENT.name))
        with storage_errors("read", lake.uri(path)):
            count = rows.select(pl.len()).collect(engine="streaming").item()
        # The folder of another client's table may give away that client's name.
        if count or earlier or (config and any(map(config.is_for, accounts))):
            yield _Copy(path, replace(table, definition=definition), rows, count, warning)


def _as_stored(source: Snapshot, only: Table | None) -> Table:
    """The stored table's columns and comments, or those of them that `only` has."""
    comments = source.comments
    if only:
        comments = {c.name: c.description for c in only.columns if c.name in comments}
    return Table(
        name=source.path,
        description=source.log.metadata().description or "",
        columns=tuple(Column(name, source.schema[name], text) for name, text in comments.items()),
        key=(),
        grain=Grain.DAY if source.partition_columns else Grain.OBJECT,
    )
