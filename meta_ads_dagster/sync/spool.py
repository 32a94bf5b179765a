"""Where rows wait on their way to a table: a few in memory, and the rest on disk."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count, groupby
from pathlib import Path
from typing import Any, Generic, TypeVar

import polars as pl

from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.storage import scratch_folder

A = TypeVar("A")
B = TypeVar("B")

Spooled = pl.DataFrame | Path

_BATCH_ROWS = 4000
_BATCH_ANSWERS = 20
"""An answer that waits holds a buffer for each column, however few its rows are."""
_SMALL_FRAME_BYTES = 2**20
"""For such a frame, writing a file and opening it for each query costs more than its rows do."""
_MOST_BYTES_IN_MEMORY = 8 * 2**20


class Batcher(Generic[A, B]):
    """Converts small answers together, since Polars takes about as long for 10 rows as for 1,000.

    Args:
        convert: Returns one result for each answer that it is given.
    """

    def __init__(self, convert: Callable[[list[A]], list[B]]) -> None:
        self._convert = convert
        self._waiting: list[A] = []
        self._results: list[B] = []
        self._rows = 0

    def add(self, answer: A, rows: int) -> Callable[[], B]:
        """Returns a function that gives the result. Calling it early ends the batch."""
        results, position = self._results, len(self._waiting)
        self._waiting.append(answer)
        self._rows += rows
        if self._rows >= _BATCH_ROWS or len(self._waiting) >= _BATCH_ANSWERS:
            self._end_batch()

        def result() -> B:
            if not results:
                self._end_batch()
            return results[position]

        return result

    def _end_batch(self) -> None:
        self._results += self._convert(self._waiting)
        self._waiting, self._results, self._rows = [], [], 0


class Spool:
    """One step's temporary folder, and the batchers that its accounts share."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.numbers = count()
        """Each file and each page takes the next."""
        self._room: float = _MOST_BYTES_IN_MEMORY
        self._batchers: dict[Hashable, Batcher[Any, Any]] = {}

    def batcher(self, key: Hashable, convert: Callable[[list[A]], list[B]]) -> Batcher[A, B]:
        return self._batchers.setdefault(key, Batcher(convert))

    def write(self, rows: pl.DataFrame) -> Spooled:
        if (size := rows.estimated_size()) <= min(self._room, _SMALL_FRAME_BYTES):
            self._room -= size
            return rows
        return self._to_file(rows.write_parquet)

    def stream(self, rows: pl.LazyFrame) -> Spooled:
        """Writes rows that may not fit in memory."""
        return self._to_file(rows.sink_parquet)

    def _to_file(self, write: Callable[..., object]) -> Path:
        file = self._folder / f"{next(self.numbers)}.parquet"
        with storage_errors("spool rows to TMPDIR, at", str(self._folder.parent)):
            write(file, compression="lz4", statistics=False)
        return file


def scan_spooled(batches: Iterable[Spooled], schema: pl.Schema) -> pl.LazyFrame:
    """The rows of each batch once, in order. Without a batch, there are none in this schema."""
    scans = []
    for _, alike in groupby({id(batch): batch for batch in batches}.values(), type):
        run = list(alike)
        if frames := [batch for batch in run if isinstance(batch, pl.DataFrame)]:
            scans.append(pl.concat(frames, rechunk=True).lazy())
        else:
            scans.append(pl.scan_parquet([str(batch) for batch in run], glob=False))
    return pl.concat(scans, parallel=False) if scans else pl.LazyFrame(schema=schema)


@contextmanager
def open_spool() -> Iterator[Spool]:
    with scratch_folder() as folder:
        yield Spool(folder)
