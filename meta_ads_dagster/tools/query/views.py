"""Shows Delta tables to DuckDB without its `delta` and `httpfs` extensions, which are downloads.

deltalake lists a version's files, and obstore fetches their bytes with the credentials of a sync.
DuckDB reads them as Parquet, so it skips the partitions, row groups and columns it does not need.

A query can get around a view, by reading its files. So DuckDB is never given a file with another
client's rows: Polars reads those, and passes on only the client's own.
"""

from datetime import UTC, datetime
from typing import Any

import duckdb
import polars as pl
from arro3.core import Table as ArrowTable
from fsspec import AbstractFileSystem

from meta_ads_dagster.lake.commits import REPLACED
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.schema import identifier, literal
from meta_ads_dagster.lake.tables import Lake, Snapshot
from meta_ads_dagster.tools.query.access import Access


class LakeViews:
    """Makes views of a lake's tables in one DuckDB connection."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, access: Access) -> None:
        self._connection, self._access = connection, access
        self._files = _Files()
        self._sources: dict[str, str] = {}
        self.descriptions: dict[str, str] = {}
        """The column descriptions of the last table that was given a view."""
        connection.register_filesystem(self._files)

    @property
    def storage_error(self) -> LakeError | None:
        """Why a file could not be read. DuckDB passes on only the text, with a traceback."""
        return self._files.error

    @property
    def paths(self) -> set[str]:
        """The tables whose rows, or replaced rows, have a view."""
        return {path.removeprefix(f"{REPLACED}/") for path in self._sources}

    def create(self, name: str, table: Snapshot) -> None:
        """A name with dots gets two views, for `a.b` and for `"a.b"`."""
        self.descriptions = self._access.columns(table)
        # A table that a query names in two ways is still read at one version.
        if table.path not in self._sources:
            self._sources[table.path] = self._select(table)
        parts = name.split(".")
        for depth in range(1, len(parts)):
            self._connection.execute(f"CREATE SCHEMA IF NOT EXISTS {identifier(*parts[:depth])}")
        for view in {identifier(name), identifier(*parts)}:
            self._connection.execute(
                f"CREATE OR REPLACE VIEW {view} AS {self._sources[table.path]}"
            )

    def create_empty(self, name: str, table: Snapshot) -> None:
        """A view with the table's columns, which is enough for a list of tables."""
        columns = (f"NULL::{kind} AS {identifier(n)}" for n, kind in self._types(table).items())
        self._connection.execute(
            f"CREATE VIEW IF NOT EXISTS {identifier(name)} AS SELECT {', '.join(columns)} LIMIT 0"
        )

    def _types(self, table: Snapshot) -> dict[str, str]:
        types = column_types(self._connection, table)
        return {name: types[name] for name in self._access.columns(table)}

    def _select(self, table: Snapshot) -> str:
        if self._access.client:
            self._connection.register(name := f"_{table.path}", _Rows(self._access.rows(table)))
            return f"FROM {identifier(name)}"
        if not (table.is_plain_parquet and table.files):
            # `read_parquet` needs a file, and knows nothing of what other writers may turn on.
            copy = identifier(f"_{table.path}")
            self._connection.from_arrow(table.open_delta().scan()).create(copy)
            return f"FROM {copy}"

        actions = pl.DataFrame(table.log.get_add_actions())
        sizes = {file.path: file.size for file in table.files}
        types = self._types(table)
        columns = {name: identifier(name) for name in types}
        for name in table.partition_columns:
            values = actions["partition"].struct[name].cast(pl.String)
            listed = ", ".join("NULL" if value is None else literal(value) for value in values)
            columns[name] = f"[{listed}][file_index::INT + 1]::{types[name]} AS {identifier(name)}"
        # With the schema given, a file that lacks a column or a struct field has nulls for it.
        schema = ", ".join(
            f"{literal(n)}: {{name: {literal(n)}, type: {literal(kind)}, default_value: NULL}}"
            for n, kind in types.items()
        )
        files = ", ".join(map(literal, self._files.add(table.lake, table.path, sizes)))
        return (
            f"SELECT {', '.join(columns.values())} "
            f"FROM read_parquet([{files}], schema = MAP {{{schema}}}, hive_partitioning = false)"
        )


def column_types(connection: duckdb.DuckDBPyConnection, table: Snapshot) -> dict[str, str]:
    """DuckDB's name for the type of each stored column."""
    relation = connection.from_arrow(
        ArrowTable.from_batches([], schema=table.log.schema().to_arrow())
    )
    return dict(zip(relation.columns, map(str, relation.types), strict=True))


class _Rows:
    """A Polars query as an Arrow stream, which starts anew for each of DuckDB's scans.

    DuckDB's own source for a LazyFrame needs pyarrow, and holds all the rows in memory.
    """

    def __init__(self, rows: pl.LazyFrame) -> None:
        self._rows = rows

    def __arrow_c_schema__(self) -> object:
        return self._rows.collect_schema().__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.collect_batches().__arrow_c_stream__()


class _Files(AbstractFileSystem):  # type: ignore[misc]
    """The data files of the tables that were added, for reading only."""

    protocol = "lake"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self.error: LakeError | None = None
        self._files: dict[str, tuple[Lake, str, str, int]] = {}

    def add(self, lake: Lake, table: str, sizes: dict[str, int]) -> list[str]:
        """Returns an address for each file: a number, since DuckDB would read a path as a glob."""
        first = len(self._files)
        for number, (path, size) in enumerate(sizes.items(), first):
            self._files[f"{table}/{number}"] = (lake, table, path, size)
        return [f"lake://{name}" for name in list(self._files)[first:]]

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        name = self._strip_protocol(path)
        if name not in self._files:
            raise FileNotFoundError(path)
        return {"name": name, "size": self._files[name][-1], "type": "file"}

    def ls(self, path: str, *_: Any, **__: Any) -> list[Any]:
        return []

    def modified(self, path: str) -> datetime:
        """Delta never changes a data file."""
        return datetime.fromtimestamp(0, UTC)

    def cat_file(self, path: str, start: int, end: int, **_: Any) -> bytes:
        lake, table, name, size = self._files[self._strip_protocol(path)]
        try:
            with storage_errors("read", lake.uri(table)):
                part = lake.client.get_range(f"{table}/{name}", start=start, end=min(end, size))
                return bytes(part)
        except LakeError as error:
            self.error = error
            raise

    def _open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        if mode != "rb":
            raise PermissionError("A query only reads.")
        # DuckDB asks for the ranges that it needs, so reading ahead would only fetch more.
        return super()._open(path, mode, **options | {"cache_type": "none"})
