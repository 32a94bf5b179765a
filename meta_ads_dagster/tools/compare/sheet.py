"""Finds the table in a CSV file or a workbook, and gives its cells as text."""

import csv
import io
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from meta_ads_dagster.operations.errors import BadExport
from meta_ads_dagster.tools.compare.headers import METRICS, column_of, currency_of

_MOST_BYTES = 100 * 10**6
_MOST_UNPACKED_BYTES = 500 * 10**6
_MOST_TITLE_ROWS = 50
# Ads Manager writes UTF-8. Excel saves a CSV again in the code page of the user's language.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp950"]
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_RAW_SHEET = "Raw Data Report"
_TOO_LARGE = "Export fewer days or columns."


@dataclass(frozen=True)
class Sheet:
    cells: pl.DataFrame
    """The columns that are used, under the lake's names, and the rows below the header."""
    currency: str | None = None
    numeric: frozenset[str] = frozenset()
    """The columns that a workbook holds as numbers, which keep 15 digits."""


def read_sheet(path: Path) -> Sheet:
    """Raises `BadExport`."""
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise BadExport(path, f"it cannot be opened ({error.strerror}).") from None
    if len(content) > _MOST_BYTES:
        raise BadExport(path, f"it is larger than {_MOST_BYTES // 10**6} MB. {_TOO_LARGE}")
    sheet = _workbook(path, content) if content.startswith(_WORKBOOKS) else _csv(path, content)
    if sheet is None:
        raise BadExport(
            path,
            "it has no header row with Day or Reporting starts, and with Amount spent, "
            "Impressions, Link clicks or Results. Export it from Ads Manager as CSV or XLSX, in "
            "English, Portuguese, Spanish, French, German or Traditional Chinese.",
        )
    return sheet


def _csv(path: Path, content: bytes) -> Sheet | None:
    from charset_normalizer import from_bytes

    decoded = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
    text = str(decoded or "")
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        try:
            header = _header(rows)
        except csv.Error:
            continue
        if header is None:
            continue
        positions, body = _positions(header), list[list[str | None]]()
        try:
            for row in rows:
                is_ragged = len(row) <= max(positions.values()) or any(row[len(header) :])
                if is_ragged and sum(map(bool, map(str.strip, row))) > 1:
                    raise csv.Error(f"it has {len(row)} cells, and the header has {len(header)}")
                body.append([None if is_ragged else row[at] for at in positions.values()])
        except csv.Error as error:
            problem = f"{error}. The file was cut short or edited: export it again."
            raise BadExport(path, problem, row=len(body) + 1) from None
        cells = pl.DataFrame(body, dict.fromkeys(positions, pl.String), orient="row")
        return Sheet(cells, _currency(header))
    return None


def _workbook(path: Path, content: bytes) -> Sheet | None:
    import fastexcel

    try:
        if zipfile.is_zipfile(archive := io.BytesIO(content)):
            size = sum(part.file_size for part in zipfile.ZipFile(archive).infolist())
            if size > _MOST_UNPACKED_BYTES:
                limit = f"{_MOST_UNPACKED_BYTES // 10**6} MB"
                raise BadExport(path, f"it unpacks to more than {limit}. {_TOO_LARGE}")
        book = fastexcel.read_excel(content)
        # Ads Reporting's formatted sheet has the same rows, with subtotals among them.
        for name in sorted(book.sheet_names, key=lambda name: name != _RAW_SHEET):
            grid = pl.DataFrame(
                book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            )
            top = grid.head(_MOST_TITLE_ROWS + 1).fill_null("").rows()
            if (header := _header(iter(top))) is None:
                continue
            positions, first = _positions(header), top.index(tuple(header)) + 1
            cells = grid[first:].select(**{name: pl.nth(at) for name, at in positions.items()})
            ids = {column: at for column, at in positions.items() if column.endswith("_id")}
            numeric = frozenset[str]()
            if ids and cells.height:
                typed = book.load_sheet(name, header_row=None, skip_rows=first).selected_columns
                numeric = frozenset(c for c, at in ids.items() if typed[at].dtype == "float")
            return Sheet(cells, _currency(header), numeric)
    except (fastexcel.FastExcelError, zipfile.BadZipFile):
        problem = "it is not a workbook that can be read. Save it as XLSX, without a password."
        raise BadExport(path, problem) from None
    return None


def _header(rows: Iterable[Sequence[str]]) -> Sequence[str] | None:
    """The first row that names a metric and a date. It consumes the rows up to that one."""
    for row in islice(rows, _MOST_TITLE_ROWS + 1):
        names = _positions(row).keys()
        if names & METRICS and names & {"since", "day", "period"}:
            return row
    return None


def _positions(header: Sequence[str]) -> dict[str, int]:
    """Of two columns with one meaning, the first counts."""
    positions: dict[str, int] = {}
    for position, text in enumerate(header):
        if name := column_of(text[:100]):
            positions.setdefault(name, position)
    return positions


def _currency(header: Sequence[str]) -> str | None:
    position = _positions(header).get("spend")
    return None if position is None else currency_of(header[position])
