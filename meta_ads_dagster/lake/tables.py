"""Opening the lake's tables, and the one way in which a commit is made to them."""

import os
import random
import re
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import deltalake
import polars as pl
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from meta_ads_dagster.catalog.table import REPORT_MONTH, Column, Grain, Table
from meta_ads_dagster.lake.errors import DefinitionChanged, LakeError, storage_errors
from meta_ads_dagster.lake.files import DataFile, data_files
from meta_ads_dagster.lake.log import Log, LogCopy, LogEntry
from meta_ads_dagster.lake.memory import remembered
from meta_ads_dagster.lake.schema import (
    DEFINITION,
    IDENTITY,
    can_join,
    delta_fields,
    extended,
    new_schema,
    partition_columns,
    statistics_columns,
)
from meta_ads_dagster.lake.storage import Folder, scratch_folder, store_client
from meta_ads_dagster.wording import short_digest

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
_DATA_FILE = re.compile(rf"({REPORT_MONTH}=[^/]+/)?[^/]+\.parquet")
_FEATURES_THAT_ALLOW_OUR_WRITES = {
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "domainMetadata",
    "generatedColumns",
    "invariants",
    "timestampNanos",
    "timestampNtz",
}
"""Some of them stop a write once a table property or a column makes use of them."""
_COLUMN_RULES = ("delta.invariants", "delta.generationExpression", "delta.identity.start")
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
            # The second look finds a table that another run has created and filled meanwhile.
            for _ in range(2):
                with suppress(TableNotFoundError):
                    return Snapshot(self, path, self._log(path))
                exists = "://" in self.root or Path(self.uri(path)).is_dir()
                if not (exists and any(map(_DATA_FILE.fullmatch, self.folder(path).list()))):
                    return None
        # A new table here would lack these rows, and its vacuum would delete their files.
        raise LakeError(
            f"{self.uri(path)} has data files but no _delta_log, so it is left as it is. Put the "
            "log back, or move the whole folder out of the lake to start the table anew."
        )

    def open_or_create(self, path: str, table: Table) -> "Snapshot":
        return self.open(path) or self.create(
            path, new_schema(table), partition_columns(table), description=table.description
        )

    def create(
        self, path: str, schema: deltalake.Schema, partition_by: list[str], **metadata: Any
    ) -> "Snapshot":
        """An empty table, or the one that another run has just created there."""
        log = self._log(path)
        try:
            with log.committing(0):
                deltalake.DeltaTable.create(
                    log.folder,
                    schema,
                    partition_by=partition_by,
                    configuration=_properties(schema),
                    commit_properties=_sole_commit(),
                    **metadata,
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
    def client(self) -> Any:
        """An obstore client for the lake's files."""
        return store_client(self.root, self.storage_options)

    def folder(self, path: str) -> Folder:
        return Folder(self.client, path)

    @cached_property
    def _scratch(self) -> Path:
        """The folder for the copies of the logs, which goes when this object does."""
        weakref.finalize(self, (cleanup := ExitStack()).close)
        return cleanup.enter_context(scratch_folder())

    def _log(self, path: str) -> Log:
        """The log as it is now. A sync keeps its copies, and fetches only what is new."""
        if unusable := _UNUSABLE_IN_URI.search(self.uri(path)):
            raise LakeError(
                f"deltalake cannot keep a table at {self.uri(path)}, because of the "
                f"{unusable[1] or repr(unusable[2])} in it. Set META_ADS_LAKE to another place."
            )
        if "://" not in self.root:
            return Log(Path(self.uri(path)))
        # Each copy is kept with the object that made it, since its folder goes when that one does.
        copies: dict[str, tuple[LogCopy, Lake]] = remembered(self.root, "logs")
        while not (path in copies and copies[path][0].pull()):
            copies[path] = LogCopy(self.client, self._scratch, path), self
        return copies[path][0]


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

    @property
    def comments(self) -> dict[str, str]:
        """Each column's description."""
        return {f.name: str(f.metadata.get("comment", "")) for f in self.log.schema().fields}

    def as_table(self, comments: dict[str, str] | None = None) -> Table:
        """A definition of the table as it is stored, with all of its columns or just these."""
        described = (comments or self.comments).items()
        return Table(
            name=self.path,
            description=self.log.metadata().description or "",
            columns=tuple(Column(name, self.schema[name], text) for name, text in described),
            key=(),
            grain=Grain.DAY if self.partition_columns else Grain.OBJECT,
        )

    @property
    def is_plain_parquet(self) -> bool:
        """Whether a reader of Parquet gets the table's rows from its files."""
        return self._reader_features.isdisjoint({"columnMapping", "deletionVectors"})

    @cached_property
    def _marks(self) -> dict[str, Any]:
        return self.log.schema().fields[0].metadata

    @property
    def identity(self) -> str:
        """A random mark, which changes if the table is deleted or redefined. Others' have none."""
        return str(self._marks.get(IDENTITY, ""))

    @property
    def definition(self) -> str:
        return str(self._marks.get(DEFINITION, "written by another program"))

    @cached_property
    def files(self) -> list[DataFile]:
        return data_files(self.log)

    @cached_property
    def files_digest(self) -> str:
        """A digest of the names of the data files."""
        paths = sorted(self.log.get_add_actions().column("path").to_pylist())
        return short_digest(" ".join(paths))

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
        # We commit finished files, so deltalake checks no row against a rule.
        for key, value in self.log.metadata().configuration.items():
            if (key, value.lower()) == ("delta.appendOnly", "true"):
                cures["appendOnly"] = "set the table property delta.appendOnly to false"
            elif (name := key.removeprefix("delta.constraints.")) != key:
                cures[f"the constraint {name}"] = f"run ALTER TABLE ... DROP CONSTRAINT {name}"
        for column in self.log.schema().fields:
            for rule in column.metadata.keys() & _COLUMN_RULES:
                cures[f"{rule} on {column.name}"] = f"make {column.name} a plain column"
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
        return self.add_columns(fields)

    def add_columns(self, fields: list[deltalake.Field]) -> "Snapshot":
        return self._commit(lambda log, options: log.alter.add_columns(fields, **options))

    def commit_files(
        self, actions: Sequence[AddAction | RemoveAction], metadata: dict[str, Any] | None = None
    ) -> "Snapshot":
        def commit(log: deltalake.DeltaTable, options: dict[str, Any]) -> None:
            columns = self.partition_columns
            log.create_write_transaction(list(actions), "append", log.schema(), columns, **options)

        try:
            return self._commit(commit, metadata)
        except CommitFailedError:
            self._delete_if_purged({each.path for each in actions if isinstance(each, AddAction)})
            raise

    def _delete_if_purged(self, paths: set[str]) -> None:
        """Deletes the files of a lost commit, if they may hold rows that the winner has erased."""
        newest = self.lake.open(self.path) or self
        if any(each.purged or each.is_redaction for each in newest.commits_since(self.version)):
            # A store may report a conflict for a commit that it has made.
            for path in paths.difference(file.path for file in newest.files):
                with suppress(FileNotFoundError):  # The winner has deleted those that it saw.
                    self.lake.folder(self.path).delete([path])

    def replace(
        self,
        schema: deltalake.Schema,
        partition_by: list[str],
        files: list[AddAction],
        metadata: dict[str, Any] | None = None,
    ) -> "Snapshot":
        """Commits these files and this schema in place of all that the table has."""

        def commit(log: deltalake.DeltaTable, options: dict[str, Any]) -> None:
            lacks_feature = any(
                kind in schema.to_json() and kind not in log.schema().to_json()
                for kind in ("timestamp_ntz", "timestamp_nanos")
            )
            if partition_by == self.partition_columns and not lacks_feature:
                log.create_write_transaction([*files], "overwrite", schema, partition_by, **options)
            else:
                # Only a new Delta table can have other partitions, or another protocol.
                old, folder = log.metadata(), str(self._log.folder)
                options |= {"name": old.name, "configuration": _properties(schema)}
                create_table_with_add_actions(
                    folder, schema, files, "overwrite", partition_by, **options
                )

        return self._commit(commit, metadata)

    def described(self, text: str) -> "Snapshot":
        """Commits this description if it is new, unless another commit comes first."""
        if self.log.metadata().description != text:
            with suppress(CommitFailedError):
                return self._commit(lambda log, o: log.alter.set_table_description(text, **o))
        return self

    def _commit(
        self,
        make: Callable[[deltalake.DeltaTable, dict[str, Any]], None],
        metadata: dict[str, Any] | None = None,
    ) -> "Snapshot":
        """Raises `CommitFailedError` if any other commit has come first."""
        if self.unwritable:
            raise self.unwritable
        options = {
            "commit_properties": _sole_commit(metadata),
            "post_commithook_properties": _KEEP_LOGS,
        }
        with self._log.committing(self.version + 1):
            make(deltalake.DeltaTable(self._log.folder, self.version), options)
        return Snapshot(self.lake, self.path, self._log, self.version + 1)


def _sole_commit(metadata: dict[str, Any] | None = None) -> deltalake.CommitProperties:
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
    properties = {"delta.checkpointInterval": str(_COMMITS_PER_CHECKPOINT)}
    if columns := statistics_columns(schema):
        properties["delta.dataSkippingStatsColumns"] = ",".join(columns)
    return properties
