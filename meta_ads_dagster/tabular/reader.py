"""Reads CSV, XLSX, JSON, Parquet and Delta a batch at a time, with every cell as text.

Text is the one form that they all share, and it keeps 17-digit ids and decimals exact. Bytes and
cells are counted as they are read, so a file is refused before it has filled the memory.
"""

import csv
import gzip
import io
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import msgspec
import polars as pl
from deltalake.exceptions import DeltaError

from meta_ads_dagster.errors import BadInput

ROW = "_row"
"""The column with each row's number in its file. Titles and headers count, as in a spreadsheet."""

_MB = 2**20
_BATCH_ROWS, _BATCH_BYTES = 100_000, 16 * _MB
_ROWS_IN_PYTHON = 5_000
"""Cells are handed to Polars while they are still in the CPU's cache, which saves a third."""
_LONGEST_ROW = 16 * _MB
_LARGEST_ARRAY = 100 * _MB
_MOST_CELLS = 10_000_000
"""In a table that is held whole: a workbook, a JSON array, or what `TableFile.read` returns."""
_LARGEST_WORKBOOK = 500 * _MB
_MOST_TAGS, _MOST_TEXTS = 500_000, 2_000_000
_READ_PART = re.compile(r"(?!.*(calcChain|pivotCache)).*\.(xml|rels)")
_MOST_COMPRESSION = 200
"""Real tables shrink to a tenth or so. It holds for files that unpack to more than a batch."""
_MOST_TITLE_ROWS = 50
_SAMPLE_BYTES = 4 * _MB
_SEPARATORS = ",;\t|"
_PADDING = " \t\r\n\xa0\u202f\u3000\u200b\ufeff\x1a"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON = msgspec.json.Decoder(dict[str, Any], float_hook=str)

_Batches = Iterator[pl.DataFrame]


class BadFile(BadInput):
    """A user's file cannot be used as it is. Nothing has been written."""

    def __init__(
        self, path: Path, problem: str, *, row: int | None = None, column: str | None = None
    ) -> None:
        self.path, self.row, self.column = path, row, column
        super().__init__(f"{path}: {problem}" if row is None else f"{path}, row {row:,}: {problem}")


@dataclass(frozen=True)
class Layout:
    """What one kind of file holds, and how it is written."""

    column_of: Callable[[str], str | None]
    """The name of the column that a title stands for, if that column is used."""
    advice: str
    """How to get a file that can be read."""
    code_pages: Sequence[str] = ()
    """The encodings that it may have besides UTF-8 and UTF-16."""
    is_edited: bool = False
    """Whether people edit it, and so add remarks and leave off a row's unused cells."""
    repeats_columns: bool = False
    """Whether it may have a column twice. The first then counts."""
    sheet: str = ""
    """In a workbook, the sheet to read if several have the same columns."""
    record_column: str = ""
    """A column that holds the row's other cells, as a JSON object."""


def letters(title: str) -> str:
    """What `AD_ID`, `Ad ID` and `adId` share: no case, accents, spaces or punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", title).casefold()))


def is_delta(path: Path) -> bool:
    return (path / "_delta_log").is_dir()


class TableFile:
    """Reads one file, once. Cells are trimmed, an empty one is null, and a list is JSON text."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path, self._layout = path, layout
        self.titles: dict[str, str] = {}
        """By column, its title in the file."""
        self.separator = ""
        """A CSV file's, once it is being read."""
        self._batch_bytes = self._row_bytes = 0
        """What has been read since the last batch, and since the last row."""

    def read(self, most_mb: int) -> pl.DataFrame:
        """The whole table. Raises `BadFile`."""
        frames, size, cells = [pl.DataFrame(schema={ROW: pl.Int64})], 0.0, 0
        if self.path.is_file():
            self._limit(self.path.stat().st_size / _MB, most_mb, "MB")
        for batch in self.batches():
            frames.append(batch)
            self._limit(size := size + batch.drop(ROW).estimated_size("mb"), most_mb, "MB")
            self._limit(cells := cells + batch.height * (batch.width - 1), _MOST_CELLS, "cells")
        return pl.concat(frames, how="diagonal")

    def batches(self) -> _Batches:
        """`ROW`, and those of the layout's columns that the file has. Raises `BadFile`."""
        trimmed = pl.exclude(ROW).str.strip_chars(_PADDING)
        try:
            for batch in map(self._unpacked, self._batches()):
                yield batch.with_columns(pl.when(trimmed != "").then(trimmed).name.keep())
        except UnicodeError:
            raise BadFile(self.path, "it is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
        except (
            OSError,
            EOFError,
            RecursionError,
            zlib.error,
            msgspec.DecodeError,
            DeltaError,
            pl.exceptions.PolarsError,
        ) as error:
            reason = getattr(error, "strerror", None) or error
            raise self._refusal(f"it cannot be read ({reason!s:.300}).") from error

    def _refusal(self, problem: str, row: int | None = None) -> BadFile:
        return BadFile(self.path, f"{problem} {self._layout.advice}", row=row)

    def _limit(self, amount: float, most: int, unit: str) -> None:
        if amount > most:
            problem = f"it is over the limit of {most:,} {unit}. Keep fewer rows or columns."
            raise BadFile(self.path, problem)

    def _limit_compression(self, packed: int, unpacked: int) -> None:
        if unpacked > max(_BATCH_BYTES, packed * _MOST_COMPRESSION):
            raise self._refusal(f"it unpacks to over {_MOST_COMPRESSION} times its size.")

    def _batches(self) -> _Batches:
        if is_delta(self.path):
            yield from self._typed(pl.scan_delta(str(self.path)), {})
            return
        with self.path.open("rb") as file:
            if file.peek().startswith(b"PAR1"):
                # Spark keeps a partition column only in the folders' names, as `date=2020-12-10`.
                keys = dict(part.split("=", 1) for part in self.path.parent.parts if "=" in part)
                yield from self._typed(pl.scan_parquet(self.path, glob=False), keys)
            elif file.peek().startswith(_WORKBOOKS):
                yield from self._workbook(file)
            else:
                yield from self._text(file)

    def _typed(self, rows: pl.LazyFrame, constants: dict[str, str]) -> _Batches:
        def as_text(title: str, dtype: pl.DataType) -> pl.Expr:
            if dtype == pl.List(pl.String):
                return pl.format("[{}]", pl.col(title).list.join(","))
            if dtype.is_nested():
                encoded = pl.struct(v=pl.col(title)).struct.json_encode()
                return encoded.str.strip_prefix('{"v":').str.strip_suffix("}")
            return pl.col(title).cast(pl.String)

        texts = {title: pl.lit(value) for title, value in constants.items()}
        texts |= {title: as_text(title, dtype) for title, dtype in rows.collect_schema().items()}
        self.titles = {name: title for title in texts if (name := self._layout.column_of(title))}
        columns = {name: texts[title] for name, title in self.titles.items()}
        numbered = rows.with_row_index(ROW, 1).select(pl.col(ROW).cast(pl.Int64), **columns)
        yield from numbered.collect_batches(chunk_size=_BATCH_ROWS)

    def _text(self, file: io.BufferedReader) -> _Batches:
        from charset_normalizer import from_bytes

        stream = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
        if len(sample := stream.read(_SAMPLE_BYTES)) == _SAMPLE_BYTES:
            end = sample.rfind(b"\n")
            sample = sample[: end + end % 2]  # No character is cut in two, even in UTF-16.
        encodings = ["utf_8", "utf_16", *self._layout.code_pages]
        if not (match := from_bytes(sample, cp_isolation=encodings, threshold=1).best()):
            raise UnicodeError
        stream.seek(0)
        encoding = "utf_8_sig" if match.encoding == "utf_8" else match.encoding
        with io.TextIOWrapper(stream, encoding, newline="") as text:
            start = text.read(_MB)
            text.seek(0)
            lines = chain.from_iterable(self._blocks(text, file, stream))
            if re.match(r"\s*\[\s*\{", start):
                yield from self._json_array(text.read(_LARGEST_ARRAY + 1))
            elif re.match(r"\s*\{", start):
                yield from self._json(lines)
            elif start.strip(f"[]{_PADDING}") or len(start) == _MB:
                yield from self._csv(start, lines)

    def _blocks(self, text: IO[str], file: io.IOBase, unpacked: io.IOBase) -> Iterator[IO[str]]:
        """The lines, a megabyte at a time, which is quicker to count than each line."""
        while block := text.read(_MB) + text.readline(_LONGEST_ROW + 1):
            self._limit_compression(file.tell(), unpacked.tell())
            self._batch_bytes += len(block)
            self._row_bytes += len(block)
            if self._row_bytes > _LONGEST_ROW + _MB:
                raise self._refusal(f"it has a row of over {_LONGEST_ROW // _MB} MB.")
            yield io.StringIO(block, newline="")

    def _csv(self, start: str, lines: Iterable[str]) -> _Batches:
        """Reads with `csv`. Polars pads a row that was cut short, which would then lack spend."""
        csv.field_size_limit(2 * _LONGEST_ROW)

        def candidates(by: str) -> Iterator[tuple[list[str], int, int, str]]:
            head = csv.reader(io.StringIO(start, newline=""), delimiter=by, skipinitialspace=True)
            for number, cells in enumerate(islice(head, _MOST_TITLE_ROWS + 1), 1):
                yield cells, number, head.line_num, by

        header, number, line, by = max(
            chain(*map(candidates, _SEPARATORS)), key=lambda each: self._known(each[0])
        )
        self.separator = by
        body, strict = islice(lines, line, None), not self._layout.is_edited
        rows = csv.reader(body, delimiter=by, skipinitialspace=True, strict=strict)
        try:
            yield from self._grid(header, enumerate(rows, number + 1))
        except csv.Error as error:
            raise self._refusal(f"its quotes are wrong ({error}).", line + rows.line_num) from None

    def _workbook(self, file: IO[bytes]) -> list[pl.DataFrame]:
        """Reads with openpyxl, row by row. Faster readers allot every cell up to the furthest."""
        import openpyxl

        def header_of(sheet: Any) -> tuple[list[str], int, Any]:
            head = islice(self._sheet_rows(sheet), _MOST_TITLE_ROWS + 1)
            number, header = max(head, key=lambda row: self._known(row[1]), default=(0, []))
            return header, number, sheet

        try:
            self._limit_workbook(zipfile.ZipFile(file))
            # It warns of styles and extensions, even in Ads Manager's own files.
            with (
                warnings.catch_warnings(action="ignore"),
                closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
            ):
                sheets = sorted(book.worksheets, key=lambda each: each.title != self._layout.sheet)
                header, number, sheet = max(map(header_of, sheets), key=lambda h: self._known(h[0]))
                rows = islice(self._sheet_rows(sheet, len(header)), number, None)
                return list(self._grid(header, rows))
        except (BadFile, MemoryError):
            raise
        except Exception as error:  # openpyxl passes on whatever a damaged part makes Python raise.
            problem = "it is not a workbook that can be read. Save it as XLSX, without a password."
            raise BadFile(self.path, problem) from error

    def _limit_workbook(self, book: zipfile.ZipFile) -> None:
        """Counts what openpyxl builds whole: a row, the texts, or a part such as the styles."""
        unpacked = sum(part.file_size for part in book.infolist())
        self._limit_compression(self.path.stat().st_size, unpacked)
        self._limit(unpacked / _MB, _LARGEST_WORKBOOK // _MB, "MB, unpacked")
        for name in filter(_READ_PART.fullmatch, book.namelist()):
            tags = texts = 0
            with book.open(name) as part:
                while block := part.read(_MB):
                    is_new = b"row>" in block or b"si>" in block
                    tags = 0 if is_new else tags + block.count(b"<")
                    self._limit(tags, _MOST_TAGS, "XML tags in one row or part")
                    self._limit(texts := texts + block.count(b"/si>"), _MOST_TEXTS, "texts")

    def _sheet_rows(self, sheet: Any, width: int | None = None) -> Iterator[tuple[int, list[str]]]:
        def as_text(value: object) -> str:
            # A spreadsheet's number keeps 15 digits, so a longer one must not pass for an id.
            is_rounded = isinstance(value, int) and value >= 10**15
            return "" if value is None else f"{value:e}" if is_rounded else str(value)

        sheet.reset_dimensions()  # The size that a sheet states is often wrong.
        cells = size = 0
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            self._limit(cells := cells + (len(row) or 1), _MOST_CELLS, "cells")
            texts = list(map(as_text, row[:width]))
            # A workbook stores a text once, however many cells have it.
            self._batch_bytes += (length := sum(map(len, texts)))
            self._limit_compression(self.path.stat().st_size, size := size + length)
            yield number, texts + [""] * ((width or 0) - len(texts)) if texts else []

    def _known(self, titles: Sequence[str]) -> int:
        """How many of the layout's columns a row names. The header is the row that names most."""
        return len({self._layout.column_of(title[:100]) for title in set(titles)} - {None})

    def _grid(self, header: list[str], rows: Iterable[tuple[int, list[str]]]) -> _Batches:
        if self._known(header) < 2:
            raise self._refusal(f"none of its first {_MOST_TITLE_ROWS} rows is a header.")
        positions: dict[str, int] = {}
        for position, title in enumerate(header):
            name = self._layout.column_of(title[:100])
            is_repeated = name and positions.setdefault(name, position) != position
            if is_repeated and not self._layout.repeats_columns:
                raise BadFile(self.path, f"it has two columns {name}. Remove one.", column=name)
        self.titles = {name: header[position] for name, position in positions.items()}
        pick, width = itemgetter(*positions.values()), len(header)
        named = (position for position, title in enumerate(header) if title)
        needed = 1 + max(positions.values() if self._layout.is_edited else named)

        def is_row(number: int, cells: list[str]) -> bool:
            if len(cells) >= needed and not any(cells[width:]):
                return True
            filled = [cell for cell in cells if cell.strip(_PADDING)]
            # A quote that is never closed makes one cell of all the lines after it.
            is_remark = len(filled) == 1 and "\n" not in filled[0] and self._layout.is_edited
            if is_remark or not filled:
                return False
            problem = (
                f"it has {len(cells)} cells, and the header has {width}. The file was cut short, "
                "or a cell with a separator in it, such as a decimal comma, lacks its quotes."
            )
            raise BadFile(self.path, problem, row=number)

        def frame() -> pl.DataFrame:
            columns = (
                pl.Series(name, picked[n :: len(positions)], pl.String)
                for n, name in enumerate(positions)
            )
            # Files that were joined repeat their header, with a byte order mark in its first cell.
            is_header = (pl.col(name) == title for name, title in [*self.titles.items()][1:])
            found = pl.DataFrame([pl.Series(ROW, numbers, pl.Int64), *columns])
            return found.filter(~pl.all_horizontal(is_header))

        frames, numbers, picked = list[pl.DataFrame](), list[int](), list[str]()
        for number, cells in rows:
            self._row_bytes = 0
            if any(cells) and (len(cells) == width or is_row(number, cells)):
                if self._batch_bytes > _BATCH_BYTES or len(numbers) == _ROWS_IN_PYTHON:
                    frames, numbers, picked = [*frames, frame()], [], []
                    if self._batch_bytes > _BATCH_BYTES or sum(map(len, frames)) >= _BATCH_ROWS:
                        yield pl.concat(frames, rechunk=True)
                        frames, self._batch_bytes = [], 0
                numbers.append(number)
                picked += pick(cells)
        yield pl.concat([*frames, frame()], rechunk=True)

    def _json_array(self, text: str) -> _Batches:
        """Reads one array, as query consoles save it. It cannot be read in parts."""
        self._limit(len(text) / _MB, _LARGEST_ARRAY // _MB, "MB for one JSON array")
        self._limit(text.count(","), _MOST_CELLS, "cells for one JSON array")
        return self._json(msgspec.json.decode(text, type=list[msgspec.Raw]))

    def _json(self, lines: Iterable[Any]) -> _Batches:
        records: dict[int, dict[str, Any]] = {}
        for number, line in enumerate(lines, 1):
            self._row_bytes = 0
            try:
                records[number] = _JSON.decode(line)
            except msgspec.DecodeError as error:
                if str(line).strip(_PADDING):
                    raise self._refusal(f"it is not one JSON object ({error}).", number) from None
            if self._batch_bytes > _BATCH_BYTES or len(records) == _BATCH_ROWS:
                yield self._from_records(records)
                records, self._batch_bytes = {}, 0
        if records:
            yield self._from_records(records)

    def _from_records(self, records: dict[int, dict[str, Any]]) -> pl.DataFrame:
        def as_text(value: object) -> str | None:
            if value is None or isinstance(value, str):
                return value
            return msgspec.json.encode(value).decode()

        columns = {ROW: pl.Series(list(records), dtype=pl.Int64)}
        for key in sorted(set[str]().union(*records.values())):
            if name := self._layout.column_of(key):
                self.titles.setdefault(name, key)
                cells = pl.Series(name, [as_text(r.get(key)) for r in records.values()], pl.String)
                columns[name] = columns[name].fill_null(cells) if name in columns else cells
        return pl.DataFrame(columns)

    def _unpacked(self, batch: pl.DataFrame) -> pl.DataFrame:
        if (name := self._layout.record_column) not in batch.columns:
            return batch
        inner = self._from_records(
            {row: _JSON.decode(text or "{}") for row, text in batch.select(ROW, name).iter_rows()}
        )
        return inner.with_columns(batch.drop(name, *inner.columns, strict=False))
