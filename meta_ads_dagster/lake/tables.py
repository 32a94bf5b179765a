"""Opening the lake's tables, and the one way in which a commit is made to them."""

import hashlib
import os
import random
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import deltalake
import polars as pl
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.lake.errors import DefinitionChanged, LakeError, storage_errors
from meta_ads_dagster.lake.files import DataFile, data_files
from meta_ads_dagster.lake.log import Log, LogCopy, LogEntry, ObjectStore
from meta_ads_dagster.lake.memory import remembered
from meta_ads_dagster.lake.schema import (
    ACCOUNT,
    DAY,
    DEFINITION,
    IDENTITY,
    can_join,
    delta_fields,
    extended,
    new_schema,
    partition_columns,
)

FOR_POLARS: dict[str, Any] = {"max_retries": 10}
"""Polars reads with deltalake's storage options, but refuses this one as text."""
_KEEP_LOGS = deltalake.PostCommitHookProperties(cleanup_expired_logs=False)
"""Only `maintain` and `purge` delete old log files."""
_COMMIT_ATTEMPTS = 40
_COMMITS_PER_CHECKPOINT = 4
"""Opening a table fetches each commit since its checkpoint. The default is 100."""
_UNUSABLE_IN_URI = re.compile(r"([\[\]|]|%[0-9a-fA-F]{2})|^s3://[!-~]*([^!-~])")
"""deltalake panics on brackets, and looks in another folder for an escape. On S3, Polars escapes
a space or a non-ASCII letter twice."""
_FEATURES_THAT_ALLOW_OUR_WRITES = {
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "domainMetadata",
    "generatedColumns",
    "invariants",
    "timestampNtz",
}
"""The first stops a write only once its table property is set."""
_FEATURES_THAT_POLARS_READS = {"deletionVectors", "timestampNtz"}

T = TypeVar("T")


@dataclass(frozen=True)
class Lake:
    """A folder or bucket of Delta tables."""

    root: str
    storage_options: dict[str, str] = field(default_factory=dict, repr=False)

    def uri(self, path: str) -> str:
        return f"{self.root.rstrip('/')}/{path}"

    def open(self, path: str) -> "Snapshot | None":
        """The table's newest version, or None if there is no table. Any other error raises."""
        with storage_errors("open", self.uri(path)):
            try:
                return Snapshot(self, path, self._log(path))
            except TableNotFoundError:
                return None

    def open_or_create(self, path: str, table: Table) -> "Snapshot":
        return self.open(path) or self.create(
            path, new_schema(table), partition_columns(table), table.description
        )

    def create(
        self, path: str, schema: deltalake.Schema, partition_by: list[str], description: str
    ) -> "Snapshot":
        """An empty table, or the one that another run has just created there."""
        log = self._log(path)
        try:
            with log.committing(0):
                deltalake.DeltaTable.create(
                    log.folder,
                    schema,
                    partition_by=partition_by,
                    description=description,
                    configuration=_properties(schema),
                    commit_properties=sole_commit(),
                )
        except DeltaError:
            if snapshot := self.open(path):
                return snapshot
            raise
        return Snapshot(self, path, log, 0)

    def scan_files(self, uris: list[str], **options: Any) -> pl.LazyFrame:
        """Some of a table's data files, read without its log."""
        storage = self.storage_options | FOR_POLARS
        return pl.scan_parquet(
            uris, glob=False, storage_options=storage, credential_provider=None, **options
        )

    def table_paths(self) -> list[str]:
        """The folder of every Delta table, whoever wrote it. It lists the whole lake."""
        # A log keeps its first commit at least until it has a checkpoint.
        marks = [
            self.uri(f"**/_delta_log/{name}") for name in (f"{0:020}.json", "_last_checkpoint")
        ]
        with storage_errors("list", self.root):
            lines = pl.scan_lines(
                marks,
                include_file_paths="file",
                storage_options=self.storage_options | FOR_POLARS,
                credential_provider=None,
            )
            files = lines.select("file").unique().collect()["file"]
        # Polars may spell the root in another way, but with as many parts.
        depth = self.uri("").replace(os.sep, "/").count("/")
        folders = {"/".join(file.replace(os.sep, "/").split("/")[depth:-2]) for file in files}
        return sorted(folders - {""})

    @cached_property
    def _store(self) -> ObjectStore:
        return ObjectStore(self.root, self.storage_options)

    def _log(self, path: str) -> Log:
        """The log as it is now. A sync keeps its copies, and fetches only what is new."""
        if unusable := _UNUSABLE_IN_URI.search(self.uri(path)):
            raise LakeError(
                f"deltalake cannot keep a table at {self.uri(path)}, because of the "
                f"{unusable[1] or repr(unusable[2])} in it. Set META_ADS_LAKE to another place."
            )
        if "://" not in self.root:
            return Log(Path(self.uri(path)))
        copies: dict[str, LogCopy] = remembered(self.root, "logs")
        while not (path in copies and copies[path].pull()):
            copies[path] = LogCopy(self._store, path)
        return copies[path]


class Snapshot:
    """One version of a Delta table. It never changes: a commit returns the next."""

    def __init__(self, lake: Lake, path: str, log: Log, version: int | None = None) -> None:
        self.lake = lake
        self.path = path
        self._log = log
        self.log = deltalake.DeltaTable(log.folder, version)
        """Use it only to read the log. It may be a local copy, which has no data files."""
        self.version = self.log.version()

    @property
    def uri(self) -> str:
        return self.lake.uri(self.path)

    def open_delta(self) -> deltalake.DeltaTable:
        """This version of the table itself, for deltalake to read or write its data files."""
        with storage_errors("open", self.uri):
            return deltalake.DeltaTable(self.uri, self.version, self.lake.storage_options)

    def scan(self) -> pl.LazyFrame:
        """The rows of any Delta table, whoever wrote it."""
        if self.unwritable and self._reader_features - _FEATURES_THAT_POLARS_READS:
            raise self.unwritable
        return pl.scan_delta(self.open_delta(), storage_options=FOR_POLARS)

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema(self.log.schema())

    @cached_property
    def partition_columns(self) -> list[str]:
        return self.log.metadata().partition_columns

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

    def commits_since(self, version: int) -> list[LogEntry]:
        """The commits that led from that version to this one, oldest first."""
        if version > self.version:
            return [LogEntry(self.version)]
        with storage_errors("read the log of", self.uri):
            return self._log.entries(version, self.version)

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

    @cached_property
    def unwritable(self) -> LakeError | None:
        """Names the features that another program has turned on, and that stop our writes."""
        features = self._reader_features.union(self.log.protocol().writer_features or ())
        cures = {
            name: f"run ALTER TABLE ... DROP FEATURE {name}"
            for name in sorted(features - _FEATURES_THAT_ALLOW_OUR_WRITES)
        }
        if self.log.metadata().configuration.get("delta.appendOnly", "").lower() == "true":
            cures["appendOnly"] = "set the table property delta.appendOnly to false"
        if not cures:
            return None
        return LakeError(
            f"Another program has turned on {' and '.join(cures)} for {self.uri}, which the "
            f"connector does not support. With that program, {' and '.join(cures.values())}."
        )

    @cached_property
    def _reader_features(self) -> set[str]:
        protocol = self.log.protocol()
        if protocol.min_reader_version == 2:  # This version is older than named features.
            return {"columnMapping"}
        return set(protocol.reader_features or ())

    def has_columns_of(self, table: Table) -> bool:
        return not self.conflict(table) and extended(self.schema, table.schema) == self.schema

    def with_columns_of(self, table: Table) -> "Snapshot":
        """Commits the columns that `table` has gained, if any."""
        if conflict := self.conflict(table):
            raise conflict
        schema = extended(self.schema, table.schema)
        if not (added := [c for c in table.columns if schema[c.name] != self.schema.get(c.name)]):
            return self
        # A column that gains a struct field must keep its comment, or deltalake refuses it.
        fields = [
            deltalake.Field(new.name, new.type) if new.name in self.schema else new
            for new in delta_fields(added)
        ]
        return self._commit(lambda log, options: log.alter.add_columns(fields, **options))

    def commit_files(
        self, actions: Sequence[AddAction | RemoveAction], metadata: dict[str, Any] | None = None
    ) -> "Snapshot":
        def commit(log: deltalake.DeltaTable, options: dict[str, Any]) -> None:
            columns = self.partition_columns
            log.create_write_transaction(list(actions), "append", log.schema(), columns, **options)

        return self._commit(commit, metadata)

    def replace(
        self,
        table: Table,
        schema: deltalake.Schema,
        files: list[AddAction],
        metadata: dict[str, Any],
    ) -> "Snapshot":
        """Commits these files and this schema in place of all that the table has."""
        columns, text = partition_columns(table), table.description

        def commit(log: deltalake.DeltaTable, options: dict[str, Any]) -> None:
            if columns == self.partition_columns:
                log.create_write_transaction(list(files), "overwrite", schema, columns, **options)
            else:
                # Only a new Delta table can have other partitions.
                options |= {"description": text, "configuration": _properties(schema)}
                folder = str(self._log.folder)
                create_table_with_add_actions(
                    folder, schema, files, "overwrite", columns, **options
                )

        written = self._commit(commit, metadata)
        if written.log.metadata().description == text:
            return written
        try:
            return written._commit(
                lambda log, given: log.alter.set_table_description(text, **given)
            )
        except CommitFailedError:
            return written  # The rows are in, and must not be written twice for a description.

    def _commit(
        self,
        make: Callable[[deltalake.DeltaTable, dict[str, Any]], None],
        metadata: dict[str, Any] | None = None,
    ) -> "Snapshot":
        """Raises `CommitFailedError` if any other commit has come first."""
        if self.unwritable:
            raise self.unwritable
        options = {
            "commit_properties": sole_commit(metadata),
            "post_commithook_properties": _KEEP_LOGS,
        }
        with self._log.committing(self.version + 1):
            make(deltalake.DeltaTable(self._log.folder, self.version), options)
        return Snapshot(self.lake, self.path, self._log, self.version + 1)


def sole_commit(metadata: dict[str, Any] | None = None) -> deltalake.CommitProperties:
    """A commit that fails if any other came first, so that its author looks at the table again."""
    return deltalake.CommitProperties(custom_metadata=metadata, max_commit_retries=0)


def retry_conflicts(attempt: Callable[[], T]) -> T:
    """Calls `attempt`, which opens a table and commits to it, until no other commit comes first."""
    for failures in range(1, _COMMIT_ATTEMPTS):
        began = time.monotonic()
        try:
            return attempt()
        except CommitFailedError:
            time.sleep(random.uniform(0, min(failures, 8) * (time.monotonic() - began)))
    return attempt()


def _properties(schema: deltalake.Schema) -> dict[str, str]:
    statistics = [field.name for field in schema.fields if field.name in (ACCOUNT, DAY)]
    return {
        # Statistics copy values into the log, so only these two columns have them.
        "delta.dataSkippingStatsColumns": ",".join(statistics),
        "delta.checkpointInterval": str(_COMMITS_PER_CHECKPOINT),
    }
