"""Keeping a table whole, under another name, when its definition is replaced."""

from itertools import count

from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.lake.snapshot import Snapshot
from meta_ads_dagster.lake.tables import Lake


def next_archive_path(lake: Lake, path: str) -> str:
    """The folder in which `archive` would keep the table."""
    folders = (f"{path}__archive_{number}" for number in count(1))
    # A crash between creating an archive and filling it leaves version 0, which is used again.
    return next(each for each in folders if not (found := lake.open(each)) or not found.version)


def archive(snapshot: Snapshot) -> str:
    """Copies the table's rows to a new folder beside it, and returns that folder."""
    lake, metadata = snapshot.lake, snapshot.delta.metadata()
    path = next_archive_path(lake, snapshot.path)
    description = f"{snapshot.path} as it was before its definition changed."
    copy = lake.create(path, snapshot.delta.schema(), metadata.partition_columns, description)
    if copy.schema != snapshot.schema:
        raise LakeError(
            f"{lake.uri(path)} is in the way of an archive, and has no rows. Delete it."
        )
    copy.write(snapshot.scan(), mode="overwrite", commit_properties=copy.next_commit())
    return path
