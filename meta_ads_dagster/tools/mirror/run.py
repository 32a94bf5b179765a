"""Updates the mirror table by table, and reports on each."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.store import LEDGER_PATH
from meta_ads_dagster.operations.selection import (
    has_mirror,
    mirror_url,
    mirrored_tables,
    misnamed_mirror_tables,
)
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


def mirror_errors(settings: Settings, lake: Lake) -> list[str]:
    """Updates the mirror, if there is one, and returns its errors instead of raising them."""
    try:
        results = mirror_lake(settings, lake) if has_mirror(settings) else ()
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
    url = mirror_url()
    try:
        from meta_ads_dagster.tools.mirror.postgres import open_mirror
    except ImportError:
        raise SettingsError(
            "The mirror needs its extra: pip install 'meta-ads-dagster[mirror]'."
        ) from None
    for error in misnamed_mirror_tables(settings).values():
        yield Mirrored("mirror_tables", error=error)
    tables = {config.path: config.table for config in mirrored_tables(settings)}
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
