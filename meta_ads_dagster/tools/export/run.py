"""Checks an export's format and destination, and runs it."""

from dataclasses import dataclass
from pathlib import Path

from meta_ads_dagster.config.accounts import Names
from meta_ads_dagster.config.credentials import with_storage_credentials
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.values import parse_lake
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.store import load_ledger
from meta_ads_dagster.tools.export.delta import export_delta
from meta_ads_dagster.tools.export.files import FORMATS, export_files
from meta_ads_dagster.tools.query.access import Access


@dataclass(frozen=True)
class Export:
    """What an export wrote."""

    client: str | None
    destination: str
    rows: dict[str, int]
    """By table."""
    warnings: list[str]


def export_tables(
    settings: Settings, lake: Lake, client: str | None, to: str | Path, format: str, tables: Names
) -> Export:
    """Writes a client's rows to `to`. Only what an earlier export for it wrote is ever replaced."""
    access, format = Access(settings, client), format.strip().lower()
    destination, ledger = _destination(settings, lake, str(to)), load_ledger(lake)
    if format in FORMATS:
        rows, warnings = export_files(access, lake, destination, format, tables)
    elif format != "delta":
        raise SettingsError(f"There is no format {format!r}. Use delta, {', '.join(FORMATS)}.")
    elif tables or not access.client:
        raise SettingsError(
            "A Delta export has every table of one client. Give --client and no --tables, or "
            "choose another --format."
        )
    else:
        rows, warnings = export_delta(access, lake, ledger, destination)
    unsynced = (id_ for id_ in access.accounts if id_ not in ledger.accounts)
    warnings = [*(f"Account {id_} has never been synced." for id_ in unsynced), *warnings]
    return Export(access.client, destination.root, rows, warnings)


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
