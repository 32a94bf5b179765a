"""Finding a table's damaged files, and taking them out so that the rest can be read."""

import json
from collections.abc import Sequence
from pathlib import Path

from polars.exceptions import ComputeError, PanicException

from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.files import DataFile
from meta_ads_dagster.lake.snapshot import Snapshot
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.lake.writing import exchange_files


def damaged_files(snapshot: Snapshot) -> list[DataFile]:
    """The data files that are missing or do not decode. A store that does not answer raises."""
    with storage_errors("read", snapshot.uri):
        lake, folder = snapshot.lake, snapshot.uri
        return [file for file in snapshot.files if not _is_readable(lake, f"{folder}/{file.path}")]


def remove_files(snapshot: Snapshot, files: Sequence[DataFile]) -> Snapshot:
    """Commits a version without these files. They stay in the folder until a vacuum."""
    with storage_errors("repair", snapshot.uri):
        return exchange_files(snapshot, files, [])


def set_aside_damaged_log(lake: Lake, path: str) -> bool:
    """Renames the log files that a power cut has torn, and returns whether there were any.

    Only a local disk can hold half a file: an object store writes each whole or not at all.
    """
    log = Path(lake.uri(path), "_delta_log")
    with storage_errors("repair", str(log)):
        commits = [file for file in log.glob("*.json") if not _is_json_lines(file)]
        checkpoints = [
            f for f in log.glob("*.checkpoint.parquet") if not _is_readable(lake, str(f))
        ]
        for file in (*commits, *checkpoints):
            file.rename(file.with_name(f"damaged.{file.name}.bak"))
        for file in commits:
            file.touch()  # Delta allows no hole among a log's versions.
        if checkpoints:
            (log / "_last_checkpoint").unlink(missing_ok=True)
    return bool(commits or checkpoints)


def _is_readable(lake: Lake, uri: str) -> bool:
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
