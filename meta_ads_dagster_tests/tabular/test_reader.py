"""Files that are larger than a batch, and small ones that would fill the memory."""

import gzip
import subprocess
import sys
import zipfile

import pytest
import xlsxwriter

from meta_ads_dagster.tabular.reader import ROW, BadFile, Layout, TableFile

LAYOUT = Layout({"a": "a", "b": "b"}.get, "", is_edited=True)
HEADER = b"date,account_id,ad_id,spend,Day,Impressions,currency,rate,ad_name\n"
ROW_START = b"2021-03-01,1,7,1,2021-03-01,5,USD,0.9,"
MB = 10**6

READ_IN_EVERY_WAY = """
import resource, sys, tempfile
from pathlib import Path
resource.setrlimit(resource.RLIMIT_DATA, (1500 * 10**6,) * 2)
from meta_ads_dagster.sync.published_rates import RatesError, read_rates_file
from meta_ads_dagster.tabular.reader import BadFile
from meta_ads_dagster.tools.compare.export import read_export
from meta_ads_dagster.tools.importing.connectors import FIVETRAN
from meta_ads_dagster.tools.importing.staging import stage

path = Path(sys.argv[1])
with tempfile.TemporaryDirectory() as scratch:
    for rows in (
        lambda: len(read_rates_file(path)),
        lambda: read_export(path).rows.height,
        lambda: stage(FIVETRAN, path.parent, Path(scratch)).report.rows,
    ):
        try:
            print(rows())
        except (BadFile, RatesError) as error:
            print(error)
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_rows_keep_their_text_and_number_across_batches(tmp_path, encoding):
    rows = "".join(f'{n},"日本語の広告\r\nété {n}"\r\n' for n in range(3, 150_003))
    (path := tmp_path / "table").write_bytes(f"\ufeffTitle\r\na,b\r\n{rows}".encode(encoding))
    table = TableFile(path, LAYOUT).read(100)
    assert table.select(ROW, "a", "b").rows() == [
        (n, str(n), f"日本語の広告\r\nété {n}") for n in range(3, 150_003)
    ]


def test_an_open_quote_does_not_swallow_the_rows_below(tmp_path):
    (path := tmp_path / "table").write_text('a,b\n1,2\n"3,4\n5,6\n')
    with pytest.raises(BadFile) as refusal:
        TableFile(path, LAYOUT).read(100)
    assert refusal.value.row == 3


def workbook(path, name, rows=1, stray_cell=None):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, HEADER.decode().strip().split(","))
        for row in range(rows):
            sheet.write_row(row + 1, 0, [*ROW_START.decode().split(",")[:-1], name])
        if stray_cell:
            sheet.write(stray_cell, "x")


def padded_workbook(path, part, before, tags):
    """A workbook with these tags 3 million times in one of its parts."""
    workbook(small := path.with_suffix(".zip"), "A")
    with zipfile.ZipFile(small) as source, zipfile.ZipFile(path, "w") as book:
        for name in source.namelist():
            padding = tags * 3 * MB if name.endswith(part) else b""
            book.writestr(name, source.read(name).replace(before, padding + before, 1))


def packed(path, start, *parts):
    """Each part is a text and how often it repeats. Gzip files may be joined."""
    path.write_bytes(gzip.compress(start) + b"".join(gzip.compress(t) * n for t, n in parts))


FILES = {
    "a cell at XFD1048576": (lambda path: workbook(path, "A", stray_cell="XFD1048576"), "1"),
    "one text in every row": (lambda path: workbook(path, "A" * 32_000, 50_000), "unpacks"),
    "one wide row": (lambda path: padded_workbook(path, "sheet1.xml", b"</row>", b"<c/>"), "tags"),
    "many styles": (
        lambda path: padded_workbook(path, "styles.xml", b"</cellXfs>", b"<xf/>"),
        "tags",
    ),
    "many texts": (
        lambda path: padded_workbook(path, "Strings.xml", b"</sst>", b"<si></si>"),
        "texts",
    ),
    "deep JSON": (lambda path: path.write_bytes(b'{"Day":' + b"[" * MB), "cannot be read"),
    "blank lines below": (
        lambda path: path.write_bytes(HEADER + b"\n" * 20 * MB + ROW_START + b"A"),
        "1",
    ),
    "only blank lines": (lambda path: path.write_bytes(b"\n" * 20 * MB), "is a header"),
    "one huge cell": (
        lambda path: packed(path, HEADER + ROW_START, (b"A" * 10 * MB, 299)),
        "unpacks",
    ),
    "299 large cells": (
        lambda path: packed(path, HEADER, (ROW_START + b"A" * 10 * MB + b"\n", 299)),
        "unpacks",
    ),
    "a long row": (
        lambda path: path.write_bytes(HEADER + (b'"' + b"A\n" * MB + b'",') * 15),
        "a row of over 16 MB",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("write", "answer"), FILES.values(), ids=FILES)
def test_no_file_fills_the_memory(tmp_path, write, answer):
    write(path := tmp_path / "basic_ad.csv")
    command = [sys.executable, "-c", READ_IN_EVERY_WAY, path]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    lines = [line.removeprefix(f"{path}: ") for line in done.stdout.splitlines()]
    assert [line == answer if answer == "1" else answer in line for line in lines] == [True] * 3
