"""Finding the data files and log files that are damaged, and taking them out of a table."""

import json
from pathlib import Path

import polars as pl
from polars.exceptions import ComputeError, PanicException

from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.files import DataFile
from meta_ads_dagster.lake.log import commit_metadata
from meta_ads_dagster.lake.rows import exchange_files
from meta_ads_dagster.lake.tables import Lake, Snapshot, retry_conflicts


def damaged_files(snapshot: Snapshot) -> list[DataFile]:
    """The data files that are missing or do not decode. A store that does not answer raises."""
    with storage_errors("read", snapshot.uri):
        lake, folder = snapshot.lake, snapshot.uri
        return [file for file in snapshot.files if not is_readable(lake, f"{folder}/{file.path}")]


def remove_damaged_files(lake: Lake, path: str) -> bool:
    """Commits a version without them, and returns whether there were any. They stay on disk."""

    def attempt() -> bool:
        snapshot = lake.open(path)
        if not (snapshot and snapshot.identity and (files := damaged_files(snapshot))):
            return False
        exchange_files(snapshot, files, [], commit_metadata(damaged=files))
        return True

    with storage_errors("repair", lake.uri(path)):
        return retry_conflicts(attempt)


def set_aside_damaged_log(lake: Lake, path: str) -> bool:
    """Renames the log files that a power cut has torn, and returns whether there were any.

    Only a local disk can hold half a file: an object store writes each whole or not at all.
    """
    log = Path(lake.uri(path), "_delta_log")
    with storage_errors("repair", str(log)):
        commits = [file for file in log.glob("*.json") if not _is_json_lines(file)]
        checkpoints = [f for f in log.glob("*.checkpoint.parquet") if not is_readable(lake, str(f))]
        for file in (*commits, *checkpoints):
            file.rename(file.with_name(f"damaged.{file.name}.bak"))
        for file in commits:
            file.touch()  # Delta allows no hole among a log's versions.
        if checkpoints:
            (log / "_last_checkpoint").unlink(missing_ok=True)
    return bool(commits or checkpoints)


def read_every_column(rows: pl.LazyFrame) -> None:
    """Raises if one of the rows' files is damaged, which a read of some columns can miss."""
    rows.select(pl.all().is_not_null().any()).collect(engine="streaming")


def is_readable(lake: Lake, uri: str) -> bool:
    """Whether a Parquet file is there and decodes. A store that does not answer raises."""
    try:
        for _ in lake.scan_files([uri]).collect_batches():
            pass
    except (FileNotFoundError, PanicException):
        return False
    except ComputeError as error:
        # Polars also reports a store's refusal as a ComputeError.
        if str(error).startswith("parquet") and "object-store" not in str(error):
            return False
        raise
    return True


def _is_json_lines(file: Path) -> bool:
    try:
        for line in file.read_bytes().splitlines():
            json.loads(line)
    except ValueError:
        return False
    return True
