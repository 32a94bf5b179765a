"""One version of a Delta table."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import deltalake
import polars as pl
from arro3.core import RecordBatch, RecordBatchReader
from arro3.core import Table as ArrowTable
from deltalake.transaction import AddAction, RemoveAction

from meta_ads_dagster.catalog import Table
from meta_ads_dagster.lake.errors import DefinitionChanged, storage_errors
from meta_ads_dagster.lake.files import DataFile, data_files
from meta_ads_dagster.lake.log_copy import LogCopy
from meta_ads_dagster.lake.schema import (
    DEFINITION,
    IDENTITY,
    can_join,
    conform,
    delta_fields,
    extended,
)

if TYPE_CHECKING:
    from meta_ads_dagster.lake.tables import Lake

FOR_POLARS: dict[str, Any] = {"max_retries": 10}
"""Polars reads with deltalake's storage options, but refuses this one as text."""

KEEP_LOGS = deltalake.PostCommitHookProperties(cleanup_expired_logs=False)
"""Only `maintain` deletes old log files, so a sync needs no right to delete."""

# deltalake queues some dozens of batches, and holds each month's open row group and file in memory.
_BATCH_ROWS = 5_000
_WRITER = deltalake.WriterProperties(compression="SNAPPY", max_row_group_size=200_000)
_FILE_BYTES = 48 * 2**20

_VERSION = "meta_ads.version"
_OPERATIONS_THAT_KEEP_ROWS = (
    "ADD",
    "CHANGE",
    "CREATE TABLE",
    "OPTIMIZE",
    "SET",
    "UPDATE ",
    "VACUUM",
)


class Snapshot:
    """One version of a Delta table."""

    def __init__(
        self, lake: "Lake", path: str, log: deltalake.DeltaTable, copy: LogCopy | None = None
    ) -> None:
        self.lake = lake
        self.path = path
        self.log = log
        """Use it only to read the log. On S3 it is a local copy, which has no data files."""
        self.version = log.version()
        self._copy = copy

    @cached_property
    def delta(self) -> deltalake.DeltaTable:
        """The table itself, for all that reads or writes its data files."""
        if self._copy is None:
            return self.log
        uri = self.lake.uri(self.path)
        with storage_errors("open", uri):
            return deltalake.DeltaTable(uri, self.version, self.lake.storage_options)

    @property
    def uri(self) -> str:
        return self.lake.uri(self.path)

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema(self.log.schema())

    @cached_property
    def _marks(self) -> dict[str, Any]:
        return self.log.schema().fields[0].metadata

    @property
    def identity(self) -> str:
        """Differs once the table has been deleted, or replaced under another definition."""
        return str(self._marks.get(IDENTITY, ""))

    @property
    def definition(self) -> str:
        return str(self._marks.get(DEFINITION, "written by another program"))

    @cached_property
    def files(self) -> list[DataFile]:
        return data_files(self.log)

    @cached_property
    def files_digest(self) -> str:
        """Differs between any two versions that have different data files."""
        paths = sorted(self.log.get_add_actions().column("path").to_pylist())
        return hashlib.sha256(" ".join(paths).encode()).hexdigest()[:16]

    def history(self, limit: int) -> list[dict[str, Any]]:
        """The newest commits."""
        is_copied = self._copy and self._copy.first_version <= max(self.version + 1 - limit, 0)
        return list((self.log if is_copied else self.delta).history(limit))

    def was_tampered_with(self, since_version: int) -> bool:
        """Whether a later commit is lost, or is another program's change of rows."""
        if self.version <= since_version:
            return False
        commits = self.history(self.version - since_version)
        if not commits:
            return False  # deltalake finds no history in a folder with # or ? in its name.
        # The history skips an empty commit file, which then shows in the versions of our own
        # commits. It may begin with commits that are newer than this snapshot.
        newest = {each[_VERSION] + back for back, each in enumerate(commits) if _VERSION in each}
        is_whole = len(commits) >= self.version - since_version and len(newest) <= 1
        others = (each.get("operation", "") for each in commits if _VERSION not in each)
        return (
            not is_whole
            or any(version < self.version for version in newest)
            or not all(operation.startswith(_OPERATIONS_THAT_KEEP_ROWS) for operation in others)
        )

    def next_commit(self) -> deltalake.CommitProperties:
        """Marks a commit to `delta` as ours. It fails if any other commit comes first."""
        return sole_commit({_VERSION: self.delta.version() + 1})

    def after_write(self) -> "Snapshot":
        """The version that `delta` has reached."""
        return Snapshot(self.lake, self.path, self.delta)

    def newest(self) -> "Snapshot | None":
        """The table now, for less than opening it costs. This snapshot must not be used after."""
        if self._copy:
            return self.lake.open(self.path)
        with storage_errors("open", self.uri):
            self.delta.update_incremental()
        return self.after_write()

    def commit_files(
        self, actions: Sequence[AddAction | RemoveAction], metadata: dict[str, Any] | None = None
    ) -> "Snapshot":
        """It fails if any other commit comes first. This snapshot must not be used afterwards."""
        log, version = self.log, self.version + 1
        with self._copy.committing(version) if self._copy else nullcontext():
            log.create_write_transaction(
                list(actions),
                "append",
                log.schema(),
                log.metadata().partition_columns,
                commit_properties=sole_commit({_VERSION: version, **(metadata or {})}),
                post_commithook_properties=KEEP_LOGS,
            )
        log.load_as_version(version)
        return Snapshot(self.lake, self.path, log, self._copy)

    def scan(self) -> pl.LazyFrame:
        return pl.scan_delta(self.delta, storage_options=FOR_POLARS)

    def conflict(self, table: Table) -> DefinitionChanged | None:
        """Why rows of this definition cannot join the stored ones, if they cannot."""
        if self.definition != table.definition:
            return DefinitionChanged(self.path, self.definition, table.definition)
        for column in table.columns:
            stored = self.schema.get(column.name, column.dtype)
            if not can_join(stored, column.dtype):
                return DefinitionChanged(
                    self.path, f"{column.name} is {stored}", f"{column.name} is {column.dtype}"
                )
        return None

    def has_columns_of(self, table: Table) -> bool:
        return not self.conflict(table) and extended(self.schema, table.schema) == self.schema

    def with_columns_of(self, table: Table) -> "Snapshot":
        """Commits the columns that `table` has gained, if any, and returns the newest version."""
        if conflict := self.conflict(table):
            raise conflict
        schema = extended(self.schema, table.schema)
        added = [c for c in table.columns if schema[c.name] != self.schema.get(c.name)]
        if not added:
            return self
        # A column that gains a struct field must keep its comment, or deltalake refuses it.
        fields = [
            deltalake.Field(new.name, new.type) if new.name in self.schema else new
            for new in delta_fields(added)
        ]
        self.delta.alter.add_columns(
            fields, commit_properties=self.next_commit(), post_commithook_properties=KEEP_LOGS
        )
        return self.after_write()

    def write(
        self, *parts: pl.LazyFrame, schema: deltalake.Schema | None = None, **options: Any
    ) -> "Snapshot":
        """Streams each part to `write_deltalake`, and returns the version that it made.

        This snapshot must not be used afterwards, so open a table anew to write to it.
        """
        schema = schema or self.delta.schema()
        arrow = schema.to_arrow()
        fields = [arrow.field(name) for name in arrow.names]

        def batches() -> Iterator[RecordBatch]:
            streams = (
                conform(rows, pl.Schema(schema)).collect_batches(chunk_size=_BATCH_ROWS)
                for rows in parts
            )
            for frame in chain.from_iterable(streams):
                for batch in ArrowTable.from_arrow(frame).to_batches():
                    # Files that keep Polars' large lists cannot be read by deltalake once a
                    # struct in the list has gained a field.
                    columns = [batch.column(to.name).cast(to) for to in fields]
                    yield RecordBatch.from_arrays(columns, schema=arrow)

        reader = RecordBatchReader.from_batches(arrow, batches())
        # With several writers, the queue of a busy one grows without bound while another is idle.
        os.environ.setdefault("DELTARS_MAX_CONCURRENT_WRITERS", "1")
        deltalake.write_deltalake(
            self.delta,
            reader,
            target_file_size=_FILE_BYTES,
            writer_properties=_WRITER,
            post_commithook_properties=KEEP_LOGS,
            **options,
        )
        return self.after_write()


def sole_commit(metadata: dict[str, Any] | None = None) -> deltalake.CommitProperties:
    """A commit that fails if any other came first, so that its author looks at the table again."""
    return deltalake.CommitProperties(custom_metadata=metadata, max_commit_retries=0)
