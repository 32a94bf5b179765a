"""Writes frames as an Excel workbook in which text stays text and no digit is lost."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any

import polars as pl

from meta_ads_dagster.errors import MetaAdsError

MOST_SHEET_ROWS = 1_048_575
_MOST_COLUMNS = 16_384
_MOST_CHARACTERS = 32_767
_MOST_DIGITS = 15
_WIDEST_PIXELS = 400
_OPTIONS = {
    "strings_to_formulas": False,
    "strings_to_urls": False,
    "nan_inf_to_errors": True,
    "remove_timezone": True,
}
_FORMATS: dict[object, str] = {
    pl.Date: "yyyy-mm-dd",
    pl.Datetime: "yyyy-mm-dd hh:mm:ss",
    pl.String: "@",
}


def write_workbook(
    sheets: Mapping[str, pl.DataFrame],
    target: Path | IO[bytes],
    formats: Mapping[str, pl.Expr] | None = None,
    heading: Sequence[str] = (),
) -> None:
    """Writes a sheet for each frame. The lines of `heading` go above the first.

    The columns hold text, numbers, booleans, dates or times. A column with a number of more than
    15 digits, which Excel would round, is written as text.

    Args:
        formats: By column name, what gives each row's Excel number format.
    """
    import xlsxwriter

    for name, frame in sheets.items():
        _require_room(name, frame)
    with xlsxwriter.Workbook(target, _OPTIONS) as workbook:
        for number, (name, frame) in enumerate(sheets.items()):
            _write_sheet(workbook, name, frame, formats or {}, () if number else heading)


def _write_sheet(
    workbook: Any,
    name: str,
    frame: pl.DataFrame,
    formats: Mapping[str, pl.Expr],
    heading: Sequence[str],
) -> None:
    sheet, top = workbook.add_worksheet(name), len(heading) + 1 if heading else 0
    style = cache(lambda number_format: workbook.add_format({"num_format": number_format}))
    sheet.write_row(top, 0, frame.columns, workbook.add_format({"bold": True, "bottom": 1}))
    for position, column in enumerate(map(_exact, frame)):
        if column.name in formats:
            own = frame.with_columns(_format=formats[column.name])["_format"]
            for row, (value, each) in enumerate(zip(column, own, strict=True), top + 1):
                sheet.write(row, position, value, style(each))
        else:
            plain = style(_FORMATS.get(column.dtype.base_type(), "General"))
            sheet.write_column(top + 1, position, column.to_list(), plain)
    sheet.freeze_panes(top + 1, 0)
    sheet.autofilter(top, 0, top + frame.height, frame.width - 1)
    sheet.autofit(_WIDEST_PIXELS)
    # These come after the widths are set, and run on over the empty cells beside them.
    for row, line in enumerate(heading):
        sheet.write_string(row, 0, line, workbook.add_format({"bold": not row}))


def _exact(column: pl.Series) -> pl.Series:
    if not (column.dtype.is_integer() or column.dtype.is_decimal()):
        return column
    text = column.cast(pl.String)
    digits = text.str.replace(r"(\.\d*?)0+$", "$1").str.replace_all(r"\D", "")
    return (
        text if (digits.str.strip_chars_start("0").str.len_chars() > _MOST_DIGITS).any() else column
    )


def _require_room(name: str, frame: pl.DataFrame) -> None:
    if frame.height > MOST_SHEET_ROWS or frame.width > _MOST_COLUMNS:
        raise MetaAdsError(
            f"The sheet {name} is too large: Excel holds {MOST_SHEET_ROWS:,} rows of "
            f"{_MOST_COLUMNS:,} columns. Select less, or write CSV."
        )
    for column in frame:
        if column.dtype == pl.String and (column.str.len_chars() > _MOST_CHARACTERS).any():
            raise MetaAdsError(
                f"The column {column.name} has a text of more than the {_MOST_CHARACTERS:,} "
                "characters that Excel holds. Leave the column out, or write CSV."
            )
