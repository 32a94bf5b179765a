"""Checks an export's every row, and sorts the rows into months on disk.

Planning and committing then hold one month in memory at a time, however large the export is.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from meta_ads_dagster.operations.errors import BadExport
from meta_ads_dagster.tools.cells import DTYPES, CellParser
from meta_ads_dagster.tools.importing.connectors import (
    BREAKDOWNS,
    IS_DELETED,
    Connector,
    SourceTable,
)
from meta_ads_dagster.tools.importing.files import find_tables
from meta_ads_dagster.tools.importing.readers import read_batches

_NO_MONTH = ""


@dataclass
class StagedTable:
    """One source table's typed rows. A table that the export lacks has no rows or columns."""

    source: SourceTable
    paths: list[Path]
    columns: set[str] = field(default_factory=set)
    """The columns that the export has. The others are all null."""
    months: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    rows: int = 0

    def scan(self, month: str = _NO_MONTH) -> pl.LazyFrame:
        """The rows of a month such as `2021-03`, or all rows of a table of objects."""
        if files := self.months.get(month):
            return pl.scan_parquet(files, glob=False)
        return pl.LazyFrame(schema={name: DTYPES[kind] for name, kind in self.source.kinds.items()})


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
    """Read the export in `folder` into files under `scratch`. Raises `BadExport`."""
    found = find_tables(folder, [table.name for table in connector.tables])
    if not found.get(name := connector.report.name):
        raise BadExport(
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
        raise BadExport(export.report.paths[0], "the table has no rows. Export it again.")
    return export


def _typed_batches(connector: Connector, table: StagedTable) -> Iterator[pl.DataFrame]:
    source = table.source
    own_names = {name: own for name, own in connector.renames.items() if own in source.kinds}
    own_names |= {name: name for name in source.kinds if name not in own_names.values()}
    kinds = {name: source.kinds[own] for name, own in own_names.items()}
    required = [name for name, own in own_names.items() if own in source.required]
    renamed = [
        pl.coalesce(name for name in own_names if own_names[name] == own).alias(own)
        for own in source.kinds
    ]
    for path in table.paths:
        parser = CellParser(path, kinds, required)
        for batch in read_batches(path, frozenset(kinds)):
            rows = parser.parse(batch).select(renamed).filter(pl.col(IS_DELETED).ne_missing(True))
            table.columns.update(own_names[name] for name in batch.columns)
            if source is connector.report:
                _require_ad_days(path, rows)
            yield rows


def _require_ad_days(path: Path, rows: pl.DataFrame) -> None:
    hint = "Export the table that has one row for each ad and day."
    for name in BREAKDOWNS:
        if rows[name].null_count() < rows.height:
            raise BadExport(path, f"its rows are split by {name}. {hint}", column=name)
    if (rows["date_stop"] != rows["date_start"]).any():
        raise BadExport(path, f"its rows cover several days each. {hint}", column="date_stop")


def _by_month(rows: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    if "date_start" not in rows.columns:
        yield _NO_MONTH, rows
        return
    for (first,), part in rows.group_by(pl.col("date_start").dt.month_start().alias("_month")):
        yield f"{first:%Y-%m}", part
