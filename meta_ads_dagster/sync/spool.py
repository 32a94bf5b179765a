"""Where pages wait on their way to a table: small ones in memory, and the rest on disk."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count, groupby
from pathlib import Path

import polars as pl

from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.storage import scratch_folder

Spooled = pl.DataFrame | Path

_SMALL_PAGE_BYTES = 2**20
"""For such a page, writing a file and opening it for each query costs more than its rows do."""
_MOST_BYTES_IN_MEMORY = 48 * 2**20


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers = count()
        self._room: float = _MOST_BYTES_IN_MEMORY

    def new_file(self) -> Path:
        return self._folder / f"{next(self._numbers)}.parquet"

    def write(self, rows: pl.DataFrame) -> Spooled:
        if (size := rows.estimated_size()) <= min(self._room, _SMALL_PAGE_BYTES):
            self._room -= size
            return rows
        file = self.new_file()
        with storage_errors("spool rows to TMPDIR, at", str(self._folder.parent)):
            rows.write_parquet(file, compression="lz4", statistics=False)
        return file


def scan_spooled(pages: Sequence[Spooled], schema: pl.Schema) -> pl.LazyFrame:
    """The pages' rows, in order. Without a page, there are none in this schema."""
    scans = []
    for _, alike in groupby(pages, type):
        run = list(alike)
        if frames := [page for page in run if isinstance(page, pl.DataFrame)]:
            scans.append(pl.concat(frames, rechunk=True).lazy())
        else:
            scans.append(pl.scan_parquet([str(page) for page in run], glob=False))
    return pl.concat(scans, parallel=False) if scans else pl.LazyFrame(schema=schema)


@contextmanager
def open_spool() -> Iterator[Spool]:
    with scratch_folder() as folder:
        yield Spool(folder)
