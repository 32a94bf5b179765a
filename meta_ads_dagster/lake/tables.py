"""Finding and creating the lake's tables."""

import os
import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import deltalake
import polars as pl
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError

from meta_ads_dagster.catalog import Table
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.log_copy import LogCopy, s3_store
from meta_ads_dagster.lake.memory import current_memory, remembered
from meta_ads_dagster.lake.schema import (
    ACCOUNT,
    DAY,
    new_schema,
    partition_columns,
)
from meta_ads_dagster.lake.snapshot import FOR_POLARS, Snapshot, sole_commit

_COMMIT_ATTEMPTS = 40
_COMMITS_PER_CHECKPOINT = 4
"""Opening a table fetches each commit since its checkpoint. The default is 100."""
_UNUSABLE_IN_URI = re.compile(r"([\[\]|]|%[0-9a-fA-F]{2})|^s3://[!-~]*([^!-~])")
"""deltalake panics on brackets, and looks in another folder for an escape. On S3, Polars escapes
a space or a non-ASCII letter twice."""

T = TypeVar("T")


@dataclass(frozen=True)
class Lake:
    """A folder or bucket of Delta tables."""

    root: str
    storage_options: dict[str, str] = field(default_factory=dict, repr=False)

    def uri(self, path: str) -> str:
        return f"{self.root.rstrip('/')}/{path}"

    def open(self, path: str) -> Snapshot | None:
        """The table's newest version, or None if there is no table. Any other error raises."""
        if unusable := _UNUSABLE_IN_URI.search(self.uri(path)):
            raise LakeError(
                f"deltalake cannot keep a table at {self.uri(path)}, because of the "
                f"{unusable[1] or repr(unusable[2])} in it. Set META_ADS_LAKE to another place."
            )
        with storage_errors("open", self.uri(path)):
            try:
                if copy := self._log_copy(path):
                    delta = deltalake.DeltaTable(copy.folder)
                else:
                    delta = deltalake.DeltaTable(self.uri(path), None, self.storage_options)
            except TableNotFoundError:
                return None
        return Snapshot(self, path, delta, copy)

    def _log_copy(self, path: str) -> LogCopy | None:
        """A sync keeps a copy of each log on S3. This brings it up to date."""
        if not (memory := current_memory()):
            return None
        client, copies = remembered(self.root, "client"), remembered(self.root, "logs")
        if "s3" not in client:
            client["s3"] = s3_store(self.root, self.storage_options)
        if client["s3"] is None:
            return None
        while not (path in copies and copies[path].pull()):
            copies[path] = LogCopy(client["s3"], path, memory.scratch)
        return cast(LogCopy, copies[path])

    @property
    def opened(self) -> dict[str, Snapshot]:
        """By folder, the last snapshot that this sync has seen. It may no longer be the newest."""
        return remembered(self.root, "snapshots")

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

    def open_or_create(self, path: str, table: Table) -> Snapshot:
        return self.open(path) or self.create(
            path, new_schema(table), partition_columns(table), table.description
        )

    def create(
        self, path: str, schema: deltalake.Schema, partition_by: list[str], description: str
    ) -> Snapshot:
        """An empty table, or the one that another run has just created there."""
        statistics = [field.name for field in schema.fields if field.name in (ACCOUNT, DAY)]
        try:
            delta = deltalake.DeltaTable.create(
                self.uri(path),
                schema,
                partition_by=partition_by,
                description=description,
                configuration={
                    # Statistics copy values into the log, where a purge does not reach them.
                    "delta.dataSkippingStatsColumns": ",".join(statistics),
                    "delta.checkpointInterval": str(_COMMITS_PER_CHECKPOINT),
                },
                storage_options=self.storage_options,
                commit_properties=sole_commit(),
            )
        except DeltaError:
            if snapshot := self.open(path):
                return snapshot
            raise
        return Snapshot(self, path, delta)


def retry_conflicts(attempt: Callable[[], T]) -> T:
    """Call `attempt`, which opens a table and commits to it, until no other commit comes first."""
    for failures in range(1, _COMMIT_ATTEMPTS):
        began = time.monotonic()
        try:
            return attempt()
        except CommitFailedError:
            time.sleep(random.uniform(0, min(failures, 8) * (time.monotonic() - began)))
    return attempt()
