"""Finds an export's tables, checks their every row, and sorts the rows into months on disk.

Planning and committing then hold one month in memory at a time, however large the export is.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.tabular.cells import DTYPES, CellParser
from meta_ads_dagster.tabular.reader import BadFile, Layout, TableFile, is_delta, letters
from meta_ads_dagster.tools.importing.connectors import (
    BREAKDOWNS,
    IS_DELETED,
    Connector,
    SourceTable,
)

_NO_MONTH = ""
_AIRBYTE_RECORD = "_airbyte_data"
"""Airbyte's raw tables and its file destinations hold each record in this one column."""
_EXTENSIONS = r"(\.(csv|tsv|txt|json|jsonl|ndjson|parquet|pq|snappy|zstd|gz|delta|xlsx?))*"
# Snowflake writes `t_0_0_1`, BigQuery `t-000000000001` and Redshift `t0001_part_00`.
_PART = r"(?:[-_. ()\d]|part|data|export)*"
_BOOKKEEPING = re.compile(r"^[._](?!airbyte_raw)|^~\$|(manifest|\.crc|\.metadata)$")
_DEEPEST = 6


@dataclass
class StagedTable:
    """One source table's typed rows. A table that the export lacks has no rows or columns."""

    source: SourceTable
    paths: list[Path]
    columns: set[str] = field(default_factory=set)
    """The columns that have a value in some row."""
    months: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    rows: int = 0

    def scan(self, month: str = _NO_MONTH) -> pl.LazyFrame:
        """The rows of a month such as `2021-03`, or all rows of a table of objects."""
        schema = {name: DTYPES[kind] for name, kind in self.source.kinds.items()}
        if files := self.months.get(month):
            return pl.scan_parquet(files, glob=False, schema=schema, missing_columns="insert")
        return pl.LazyFrame(schema=schema)


@dataclass(frozen=True)
class ConnectorExport:
    """A connector's tables, by their own names."""

    connector: Connector
    tables: dict[str, StagedTable]

    def __getitem__(self, source: SourceTable) -> StagedTable:
        return self.tables[source.name]

    @property
    def report(self) -> StagedTable:
        return self[self.connector.report]


def stage(connector: Connector, folder: Path, scratch: Path) -> ConnectorExport:
    """Read the export in `folder` into files under `scratch`. Raises `BadFile`."""
    found = find_tables(folder, [table.name for table in connector.tables])
    if not found.get(name := connector.report.name):
        raise BadFile(
            folder,
            f"the folder has no table {name}, where {connector.name.title()} keeps the daily "
            f"figures of ads. Put it there as {name}.csv, {name}.parquet, {name}.jsonl, or a "
            f"folder {name} of such files or with a Delta table.",
        )
    tables = {each.name: StagedTable(each, found.get(each.name, [])) for each in connector.tables}
    for table in tables.values():
        for number, rows in enumerate(_typed_batches(connector, table)):
            table.rows += rows.height
            for month, part in _by_month(rows):
                file = scratch / f"{table.source.name}-{month}-{number}.parquet"
                part.write_parquet(file, compression="lz4", statistics=False)
                table.months[month].append(file)
    export = ConnectorExport(connector, tables)
    if not export.report.rows:
        raise BadFile(export.report.paths[0], "the table has no rows. Export it again.")
    return export


def _typed_batches(connector: Connector, table: StagedTable) -> Iterator[pl.DataFrame]:
    """The table's rows, without the columns that are empty in their batch."""
    source = table.source
    own_names = {name: own for name, own in connector.renames.items() if own in source.kinds}
    own_names |= {name: name for name in source.kinds if name not in own_names.values()}
    kinds = {name: source.kinds[own] for name, own in own_names.items()}
    required = [name for name, own in own_names.items() if own in source.required]
    renamed = [
        pl.coalesce(name for name in own_names if own_names[name] == own).alias(own)
        for own in source.kinds
    ]
    names = {letters(name): name for name in (*kinds, _AIRBYTE_RECORD)}
    layout = Layout(
        column_of=lambda title: names.get(letters(title)),
        advice="Export the table as CSV with its header, or as Parquet, JSON Lines or Delta.",
        record_column=_AIRBYTE_RECORD,
    )
    for path in table.paths:
        parser = CellParser(file := TableFile(path, layout), kinds, required, Days.EARLIEST)
        for batch in file.batches():
            rows = parser.parse(batch).select(renamed).filter(pl.col(IS_DELETED).ne_missing(True))
            if source is connector.report:
                _require_ad_days(path, rows)
            table.columns.update(filled := [each.name for each in rows if each.count()])
            yield rows.select(filled)


def _require_ad_days(path: Path, rows: pl.DataFrame) -> None:
    hint = "Export the table that has one row for each ad and day."
    for name in BREAKDOWNS:
        if rows[name].null_count() < rows.height:
            raise BadFile(path, f"its rows are split by {name}. {hint}", column=name)
    if (rows["date_stop"] != rows["date_start"]).any():
        raise BadFile(path, f"its rows cover several days each. {hint}", column="date_stop")


def _by_month(rows: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    if "date_start" not in rows.columns:
        yield from [(_NO_MONTH, rows)] if rows.height else []
        return
    for (first,), part in rows.group_by(pl.col("date_start").dt.month_start().alias("_month")):
        yield f"{first:%Y-%m}", part


class _Match(NamedTuple):
    table: str
    rank: tuple[bool, bool]
    """Whether its name has a prefix, and whether it is a workbook. Only the lowest are read."""
    path: Path


def find_tables(folder: Path, names: Collection[str]) -> dict[str, list[Path]]:
    """The files and Delta tables that hold each of the named tables. Raises `BadFile`.

    A table is a file or a folder of parts with its name, in any case and with any prefix.
    """
    if not folder.is_dir():
        raise BadFile(folder, "this is not a folder. Give the folder with the exported tables.")
    matches: dict[str, list[_Match]] = defaultdict(list)
    for match in _search(folder.resolve(), names, _DEEPEST):
        matches[match.table].append(match)
    tables = {}
    for name, found in matches.items():
        # Beside `ads_insights`, `custom_ads_insights` is another report and not a part of it.
        # A workbook beside another file is someone's copy of that.
        best = min(match.rank for match in found)
        tables[name] = [part for each in found if each.rank == best for part in _parts(each.path)]
    return tables


def _search(path: Path, names: Collection[str], depth: int) -> list[_Match]:
    """The innermost paths with these names. A schema's folder may be called `facebook_ads`."""
    if path.is_dir() and not is_delta(path) and depth:
        inside = [match for child in _children(path) for match in _search(child, names, depth - 1)]
        if inside:
            return inside
    for name in names:
        pattern = rf"(.*[-_. ])?{name.replace('_', '[-_ ]')}{_PART}{_EXTENSIONS}"
        if found := re.fullmatch(pattern, path.name.lower()):
            return [_Match(name, (bool(found[1]), ".xls" in path.name.lower()), path)]
    return []


def _parts(path: Path) -> Iterator[Path]:
    if path.is_dir() and not is_delta(path):
        for child in _children(path):
            yield from _parts(child)
    else:
        yield path


def _children(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if not _BOOKKEEPING.search(child.name))
