"""Writes the analyst tables as CSV, Parquet or Excel files, with a page that explains them."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

import msgspec
import polars as pl

from meta_ads_dagster.config.accounts import Names
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.storage import scratch_folder
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.operations.selection import analyst_tables_and
from meta_ads_dagster.tools.query.access import Access
from meta_ads_dagster.tools.query.formats import WRITERS
from meta_ads_dagster.tools.query.freshness import describe_states, status_of
from meta_ads_dagster.tools.workbook import MOST_SHEET_ROWS

FORMATS = ("csv", "parquet", "xlsx")
_PAGE, _MANIFEST = "columns.html", ".export.json"


class _Manifest(msgspec.Struct):
    """Whose export a folder holds, and which of its files the next one may replace."""

    client: str
    files: set[str]


def export_files(
    access: Access, lake: Lake, destination: Lake, format: str, names: Names
) -> tuple[dict[str, int], list[str]]:
    """Returns the rows of each table, and warnings. Nothing is stored until all files are made."""
    chosen = {config.path for config in analyst_tables_and(access.settings, names)}
    configs = [config for config in access.tables if config.path in chosen]
    sources = [(config, source) for config in configs if (source := lake.open(config.path))]
    counts = {config.path: access.count(source) for config, source in sources}
    for path, rows in counts.items():
        if format == "xlsx" and rows > MOST_SHEET_ROWS:
            raise MetaAdsError(
                f"{path} has {rows:,} rows, and Excel holds {MOST_SHEET_ROWS:,}. "
                "Export csv or parquet."
            )
    file_names = {path: f"{path.replace('/', '.')}.{format}" for path in counts}
    new = _Manifest((access.client or "").casefold(), {*file_names.values(), _PAGE})
    earlier = _earlier_files(destination, new)
    # Without rows, an earlier export is emptied only if the lake has its tables, as after a purge.
    # A mistyped lake has none.
    if not (any(counts.values()) or (earlier and sources)):
        whose = f" for {access.client}" if access.client else ""
        raise MetaAdsError(f"{lake.root} has no rows{whose}. Run `meta-ads sync` first.")

    warnings = describe_states(status_of(access, lake, counts))
    with scratch_folder() as scratch:
        for config, source in sources:
            target = scratch / file_names[config.path]
            with storage_errors("export", source.uri), target.open("wb") as file:
                if format == "csv":
                    file.write(BOM_UTF8)  # Without it, Excel does not read the file as UTF-8.
                WRITERS[format](_batches(access.rows(source)), file)
        tables = [
            (file_names[c.path], counts[c.path], c.table, access.columns(s)) for c, s in sources
        ]
        (scratch / _PAGE).write_text(_page(access.client, tables, warnings), encoding="utf-8")
        _store(destination, scratch, new, earlier)
    absent = (f"{c.path} is not in the lake yet." for c in configs if c.path not in counts)
    return counts, [*absent, *warnings]


def _batches(rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    yield from rows.collect_batches()
    yield pl.DataFrame(schema=rows.collect_schema())


def _page(client: str | None, tables: object, warnings: list[str]) -> str:
    from jinja2 import Template

    text = files(__package__).joinpath(_PAGE).read_text("utf-8")
    page: Template = Template(text, autoescape=True)
    return page.render(client=client, tables=tables, warnings=warnings, now=datetime.now(UTC))


def _earlier_files(destination: Lake, new: _Manifest) -> set[str]:
    """The files of the last export. Raises if the new one would overwrite any other file."""
    with storage_errors("list", destination.root):
        if "://" not in destination.root and not Path(destination.root).exists():
            return set()
        found = {file["path"] for file in destination.client.list_with_delimiter()["objects"]}
        old = _Manifest(new.client, set())
        with suppress(FileNotFoundError, msgspec.DecodeError):
            content = destination.client.get(_MANIFEST).bytes()
            old = msgspec.json.decode(bytes(content), type=_Manifest)
    if old.client != new.client or (new.files & found) - old.files:
        raise MetaAdsError(
            f"{destination.root} holds another client's export, or other files of the same names, "
            "so nothing was written. Export to an empty place."
        )
    return old.files & found


def _store(destination: Lake, scratch: Path, new: _Manifest, earlier: set[str]) -> None:
    with storage_errors("write", destination.root):
        if "://" not in destination.root:
            Path(destination.root).mkdir(parents=True, exist_ok=True)
        # The manifest goes first, so that the next export knows the files of one that was killed.
        both = _Manifest(new.client, new.files | earlier)
        destination.client.put(_MANIFEST, msgspec.json.encode(both, order="sorted"))
        for name in new.files:
            destination.client.put(name, scratch / name)
        # The files that are left over may hold an account that was purged, or left the client.
        destination.client.delete(list(earlier - new.files))
        destination.client.put(_MANIFEST, msgspec.json.encode(new, order="sorted"))
