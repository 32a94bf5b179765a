"""Keeps a copy of the analyst tables in PostgreSQL, which every BI tool reads."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import ANALYST_TABLES, TableConfig
from meta_ads_dagster.config.variables import MIRROR_URL, read_variable
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.store import LEDGER_PATH
from meta_ads_dagster.operations.selection import select_tables
from meta_ads_dagster.wording import count


@dataclass(frozen=True)
class Mirrored:
    """What became of one table."""

    path: str
    rows_written: int = 0
    rows_deleted: int = 0
    error: str | None = None

    def __str__(self) -> str:
        done = f"{count(self.rows_written, 'row')} written, {self.rows_deleted:,} deleted"
        return f"{self.path}: {self.error or done}"


def mirrored_tables(settings: Settings) -> tuple[list[TableConfig[Table]], list[Mirrored]]:
    """The tables to copy, and an error for each wrong name, which must stop nothing else."""
    names, errors = list[str](), []
    for name in settings.mirror_tables:
        try:
            names += select_tables(settings, name) or ()
        except SettingsError as error:
            errors.append(Mirrored("mirror_tables", error=str(error)))
    configs = settings.tables
    return [c for c in configs if c.table.name in ANALYST_TABLES or c.path in names], errors


def mirror_errors(settings: Settings, lake: Lake) -> list[str]:
    """Updates the mirror, if one is set, and returns its errors instead of raising them."""
    try:
        results = mirror_lake(settings, lake) if read_variable(MIRROR_URL) else ()
        return [str(result) for result in results if result.error]
    except MetaAdsError as error:
        return [str(error)]


def mirror_lake(
    settings: Settings, lake: Lake, paths: Collection[str] | None = None
) -> Iterator[Mirrored]:
    """Brings these tables of the mirror, or all, up to date. One's error does not stop the rest.

    It also updates the copies that these settings do not name, since other settings may name them,
    and since they would otherwise keep rows that the lake erases.
    """
    if not (url := read_variable(MIRROR_URL)):
        raise SettingsError(
            f"{MIRROR_URL} is not set. Set it to postgresql://user:password@host/database."
        )
    try:
        from meta_ads_dagster.tools.mirror.postgres import open_mirror
    except ImportError:
        raise SettingsError(
            "The mirror needs its extra: pip install 'meta-ads-dagster[mirror]'."
        ) from None
    configs, errors = mirrored_tables(settings)
    yield from errors
    tables = {config.path: config.table for config in configs}
    if not lake.open(LEDGER_PATH):
        raise MetaAdsError(f"{lake.root} has nothing to mirror. Run `meta-ads sync` first.")
    own = settings.mirror_schema
    with open_mirror(url, lake) as mirror:
        others = mirror.copies(own) - {(own, path) for path in tables}
        chosen = ((own, path) for path in tables if paths is None or path in paths)
        for schema, path in (*sorted(others), *chosen):
            name = path if schema == own else f"{path} (in {schema})"
            try:
                if counts := mirror.update(schema, path, tables.get(path)):
                    yield Mirrored(name, *counts)
            except MetaAdsError as error:
                yield Mirrored(name, error=str(error))
