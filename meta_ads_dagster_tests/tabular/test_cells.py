"""Days, times and numbers, as people and programs write them."""

from contextlib import nullcontext
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

from meta_ads_dagster.tabular.cells import CellParser, Kind
from meta_ads_dagster.tabular.reader import ROW, BadFile, Layout, TableFile

LAYOUT = Layout(str, "")


def parse(kind, *cells):
    batch = pl.DataFrame({"cell": cells}).with_row_index(ROW, 1)
    return (
        CellParser(TableFile(Path("file"), LAYOUT), {"cell": kind}).parse(batch)["cell"].to_list()
    )


@pytest.mark.parametrize(
    "text",
    [
        *("2026-12-13", "2026/12/13", "2026.12.13", "20261213", "'2026-12-13"),
        *("13.12.2026", "13. 12. 2026", "13.12.26", "13/12/2026", "12/13/26", "13-12-2026"),
        *("13 Dec 2026", "13-DEC-26", "December 13, 2026", "Dec 13, 26"),
        *("46369", "46369.0", "2026-12-13T00:00:00Z", "12/13/2026 12:00:00 AM"),
    ],
)
def test_a_day(text):
    assert parse(Kind.DAY, text) == [date(2026, 12, 13)]


@pytest.mark.parametrize(
    "text",
    [
        *("2026-12-13 18:00", "2026-12-13T19:00:00.000+01:00", "2026-12-13 18:00:00 UTC"),
        *("12/13/2026 6:00 PM", "13 Dec 2026, 18:00", "46369.75", "1797184800000"),
    ],
)
def test_a_time(text):
    assert parse(Kind.TIME, text) == [datetime(2026, 12, 13, 18, tzinfo=UTC)]


@pytest.mark.parametrize(
    "text", ["1234.5", "1,234.50", "1.234,5", "1 234,500", "1\u2019234.5", "+1234,5", "1,2345E3"]
)
def test_a_number(text):
    assert parse(Kind.RATE, text) == parse(Kind.AMOUNT, text) == [Decimal("1234.5")]


@pytest.mark.parametrize(
    ("by", "day", "cells", "right"),
    [
        (",", "2021-03-01", ["1,23,456", "12.50"], 123456),
        (",", "2021-03-01", ["12,34,567", "1"], 1234567),
        (",", "2021-03-01", ["12.500", "980"], 12.5),
        (",", "3/31/2021", ["12.500", "980"], 12.5),
        (";", "2021-03-01", ["12.500", "0.25"], 12.5),
        (";", "2021-03-01", ["12.500", "1.000.000"], 12500),
        (";", "2021-03-01", ["12.500", "980"], None),
        (",", "01.03.2021", ["12.500", "980"], None),
        ("\t", "31/03/2021", ["12.000", "980"], None),
    ],
)
def test_grouped_digits_are_read_right_or_refused(tmp_path, by, day, cells, right):
    (path := tmp_path / "table").write_text(
        f"day{by}spend\n" + "".join(f'{day}{by}"{cell}"\n' for cell in cells)
    )
    parser = CellParser(file := TableFile(path, LAYOUT), {"day": Kind.DAY, "spend": Kind.AMOUNT})
    with nullcontext() if right else pytest.raises(BadFile, match="two ways"):
        assert parser.parse(file.read(1))["spend"][0] == right


def test_one_telling_value_decides_for_the_others():
    assert parse(Kind.DAY, "02/01/2027", "13/01/2027")[0] == date(2027, 1, 2)
    assert parse(Kind.DAY, "02/01/2027", "01/13/2027")[0] == date(2027, 2, 1)
    assert parse(Kind.NUMBER, "1,234", "0,5")[0] == 1.234


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *((Kind.DAY, text) for text in ("01/02/2027", "21-03-15", "2027-02-30", "2027-02", "123")),
        (Kind.NUMBER, "1,234"),
        (Kind.NUMBER, "1,234,56"),
        (Kind.NUMBER, "1,234.5,6"),
        (Kind.NUMBER, "inf"),
        (Kind.TEXT, "a" * 100_001),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_has_no_meaning_or_two_is_refused(kind, text):
    with pytest.raises(BadFile) as refusal:
        parse(kind, None, text)
    assert refusal.value.row == 2
