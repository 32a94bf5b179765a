"""Reads CSV, JSON Lines, Parquet and Delta a batch at a time, with every cell as text.

Text is the one form that all four share, and it keeps 17-digit ids and decimals exact.
"""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from deltalake.exceptions import DeltaError

from meta_ads_dagster.operations.errors import BadExport
from meta_ads_dagster.tools.importing.files import is_delta

_BATCH_ROWS = 100_000
_JSON_BATCH_ROWS = 10_000
_MOST_TITLE_ROWS = 50
_LONGEST_CELL = 16 * 2**20
_LARGEST_ARRAY = 100_000_000
_SEPARATORS = ",;\t|"
_AIRBYTE_RECORD = "_airbyte_data"
"""Airbyte's raw tables and its file destinations hold each record in this one column."""
_FORMATS = "Export the table as CSV, Parquet, JSON Lines or Delta."

_JSON = msgspec.json.Decoder(dict[str, Any], float_hook=str)
_JSON_ARRAY = msgspec.json.Decoder(list[dict[str, Any]], float_hook=str)


def read_batches(path: Path, wanted: frozenset[str]) -> Iterator[pl.DataFrame]:
    """The file's rows, with those of the `wanted` columns that it has. Raises `BadExport`.

    A list or an object is JSON text.
    """
    try:
        for batch in _batches(path, wanted | {_AIRBYTE_RECORD}):
            if _AIRBYTE_RECORD in batch.columns:
                records = [_JSON.decode(text or "{}") for text in batch[_AIRBYTE_RECORD]]
                inner = _from_records(records, wanted)
                batch = inner.with_columns(
                    batch.drop(_AIRBYTE_RECORD, *inner.columns, strict=False)
                )
            yield batch
    except UnicodeError:
        raise BadExport(path, f"it is not UTF-8 or UTF-16 text. {_FORMATS} Use UTF-8.") from None
    except (
        OSError,
        EOFError,
        zlib.error,
        csv.Error,
        msgspec.DecodeError,
        DeltaError,
        pl.exceptions.PolarsError,
    ) as error:
        raise BadExport(path, f"it cannot be read ({error!s:.300}). {_FORMATS}") from error


def _batches(path: Path, wanted: frozenset[str]) -> Iterator[pl.DataFrame]:
    if is_delta(path):
        yield from _typed_batches(pl.scan_delta(str(path)), wanted)
        return
    with path.open("rb") as raw:
        if raw.peek().startswith(b"PAR1"):
            yield from _typed_batches(pl.scan_parquet(path, glob=False), wanted, _hive_keys(path))
            return
        stream = gzip.GzipFile(fileobj=raw) if raw.peek().startswith(b"\x1f\x8b") else raw
        is_wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        with io.TextIOWrapper(stream, "utf-16" if is_wide else "utf-8-sig", newline="") as text:
            head = list(islice(text, _MOST_TITLE_ROWS + 1))
            first = next(filter(None, map(str.strip, head)), "")
            if first.startswith("{"):
                yield from _json_batches(path, chain(head, text), wanted)
            elif re.match(r"\[\s*(\{|$)", first):
                yield _json_array(path, "".join(head) + text.read(_LARGEST_ARRAY), wanted)
            elif first:
                yield from _csv_batches(path, head, text, wanted)


def _name(header: str, wanted: frozenset[str]) -> str:
    """The wanted column that a header such as `AD_ID`, `Ad ID` or `adId` stands for, if any."""
    return _by_letters(wanted).get(_letters(header), "")


@cache
def _by_letters(names: frozenset[str]) -> dict[str, str]:
    return {_letters(name): name for name in names}


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _hive_keys(path: Path) -> dict[str, str]:
    """Spark keeps a partition column only in the folders' names, as in `date=2020-12-10`."""
    return dict(part.split("=", 1) for part in path.parent.parts if "=" in part)


def _typed_batches(
    rows: pl.LazyFrame, wanted: frozenset[str], constants: dict[str, str] | None = None
) -> Iterator[pl.DataFrame]:
    def as_text(name: str, dtype: pl.DataType) -> pl.Expr:
        if dtype == pl.List(pl.String):
            return pl.format("[{}]", pl.col(name).list.join(","))
        if dtype.is_nested():
            encoded = pl.struct(v=pl.col(name)).struct.json_encode()
            return encoded.str.strip_prefix('{"v":').str.strip_suffix("}")
        return pl.col(name).cast(pl.String)

    columns = {_name(name, wanted): pl.lit(value) for name, value in (constants or {}).items()}
    columns |= {
        _name(name, wanted): as_text(name, dtype) for name, dtype in rows.collect_schema().items()
    }
    chosen = rows.select(column.alias(name) for name, column in columns.items() if name in wanted)
    yield from chosen.collect_batches(chunk_size=_BATCH_ROWS)


def _json_batches(
    path: Path, lines: Iterable[str], wanted: frozenset[str]
) -> Iterator[pl.DataFrame]:
    def records() -> Iterator[dict[str, Any]]:
        for row, line in enumerate(filter(str.strip, lines), 1):
            try:
                yield _JSON.decode(line)
            except msgspec.DecodeError as error:
                problem = f"the line is not one JSON object ({error}). {_FORMATS}"
                raise BadExport(path, problem, row=row) from None

    remaining = records()
    while batch := list(islice(remaining, _JSON_BATCH_ROWS)):
        yield _from_records(batch, wanted)


def _json_array(path: Path, text: str, wanted: frozenset[str]) -> pl.DataFrame:
    """Query consoles save results as one array, which cannot be read in batches."""
    if len(text) >= _LARGEST_ARRAY:
        raise BadExport(path, f"it is one JSON array of over 100 MB. {_FORMATS}")
    return _from_records(_JSON_ARRAY.decode(text), wanted)


def _from_records(records: list[dict[str, Any]], wanted: frozenset[str]) -> pl.DataFrame:
    def as_text(value: object) -> str | None:
        if value is None or isinstance(value, str):
            return value
        return msgspec.json.encode(value).decode()

    columns: dict[str, pl.Series] = {}
    for key in sorted(set[str]().union(*records)):
        if (name := _name(key, wanted)) in wanted:
            cells = pl.Series(name, [as_text(record.get(key)) for record in records], pl.String)
            columns[name] = columns[name].fill_null(cells) if name in columns else cells
    return pl.DataFrame(columns)


def _csv_batches(
    path: Path, head: list[str], rest: Iterable[str], wanted: frozenset[str]
) -> Iterator[pl.DataFrame]:
    """Polars' reader pads a row that was cut short, which would pass for one without spend."""
    csv.field_size_limit(_LONGEST_CELL)

    def headers(candidate: tuple[int, str]) -> list[str]:
        line, separator = candidate
        return [_name(cell, wanted) for cell in next(_split([head[line]], separator), [])]

    candidates = ((line, separator) for line in range(len(head)) for separator in _SEPARATORS)
    line, separator = max(candidates, key=lambda each: len(set(headers(each)) & wanted))
    header = headers((line, separator))
    names = [name for name in header if name in wanted]
    if len(names) < 2:
        raise BadExport(
            path,
            f"none of its first {_MOST_TITLE_ROWS} lines is a header with the table's column "
            f"names. {_FORMATS} Include the header.",
        )
    for name in {name for name in names if names.count(name) > 1}:
        raise BadExport(path, f"it has two columns named {name}. Remove one.", column=name)

    pick, width = itemgetter(*map(header.index, names)), len(header)
    titles = next(_split([head[line]], separator))
    named_width = max(index for index, title in enumerate(titles, 1) if title)

    def picked(row: int, cells: list[str]) -> tuple[str, ...]:
        if len(cells) < named_width or any(cells[width:]):
            problem = f"it has {len(cells)} cells, and the header has {width}."
            raise BadExport(path, f"{problem} Export the table again, with quotes.", row=row)
        return tuple(pick(cells))

    rows = enumerate(filter(any, _split(chain(head[line + 1 :], rest), separator, strict=True)), 1)
    while batch := [
        pick(cells) if len(cells) == width else picked(row, cells)
        for row, cells in islice(rows, _BATCH_ROWS)
    ]:
        columns = zip(names, zip(*batch, strict=True), strict=True)
        yield pl.DataFrame([pl.Series(name, cells, pl.String) for name, cells in columns])


def _split(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
