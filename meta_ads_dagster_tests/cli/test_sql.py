import csv
import io
import json
import zipfile
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
from click.testing import CliRunner

from meta_ads_dagster.cli import main

NAMES = ["=1+1", "+x", "-2", "@a", " =b", "\t=c", 'a,"b"\nc', "日本\x1b[2J"]
BIG = Decimal("123456789012345678.123456")


@pytest.fixture(autouse=True)
def lake(tmp_path, monkeypatch):
    """No token and no account: only tables."""
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"id": range(len(NAMES)), "name": NAMES}).write_delta(tmp_path / "lake/ads")
    pl.DataFrame(
        {"spend": [BIG, Decimal("-0.5"), None], "day": date(2027, 3, 1)},
        schema_overrides={"spend": pl.Decimal(24, 6)},
    ).write_delta(tmp_path / "lake/main/shop/money")
    return tmp_path / "lake"


def sql(query, output="json", status=0, input=None):
    arguments = ["sql", "--format", output, "--", query]
    result = CliRunner().invoke(main, arguments, input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.output, parse_float=Decimal) if output == "json" else result.output


def csv_rows(query):
    return list(csv.reader(io.StringIO(sql(query, "csv"))))


def test_formulas_stay_text_in_csv_and_numbers_stay_numbers():
    rows = csv_rows('SELECT name AS "=h", -id AS n FROM ads ORDER BY id')
    assert rows[0] == ["'=h", "n"]
    assert [row[0] for row in rows[1:]] == [*(f"'{name}" for name in NAMES[:6]), *NAMES[6:]]
    assert rows[2][1] == "-1"
    assert [row["name"] for row in sql("SELECT name FROM ads ORDER BY id")] == NAMES


@pytest.mark.parametrize(
    "value", ["'-1'::ENUM('-1')", "'-1'::JSON", "'-1'::VARIANT", "union_value(a := '-1')"]
)
def test_text_of_any_type_stays_text_in_csv(value):
    assert csv_rows(f"SELECT {value} AS x") == [["x"], ["'-1"]]


def test_a_formula_in_an_enum_stays_text():
    query = "SELECT '=1+1'::ENUM('=1+1') AS x, [x] AS l"
    assert csv_rows(query)[1] == ["'=1+1", '["=1+1"]']


def test_decimals_keep_every_digit():
    query = "SELECT spend, day FROM main.shop.money ORDER BY spend"
    assert [row["spend"] for row in sql(query)] == [Decimal("-0.5"), BIG, None]
    assert csv_rows(query)[1:] == [[each, "2027-03-01"] for each in ("-0.500000", str(BIG), "")]
    assert str(BIG) in sql(query, "table")
    assert sql("SELECT 0.1 + 0.2 AS x") == [{"x": Decimal("0.3")}]


def test_the_table_is_aligned_and_safe_for_a_terminal():
    assert sql("SELECT name, id * 5 AS n FROM ads WHERE id IN (0, 7) ORDER BY id", "table") == (
        "name      n\n------  ---\n=1+1      0\n日本     35\n"
    )


def test_long_and_empty_answers():
    many = "SELECT unnest(range(20000)) AS n"
    assert [row["n"] for row in sql(many)] == list(range(20000))
    assert len(csv_rows(many)) == 20001
    assert sql(many, "table").endswith(
        "\n999\nThese are the first 1,000 rows. --format csv gives all.\n"
    )
    none = "SELECT * FROM ads WHERE false"
    assert (sql(none), csv_rows(none)) == ([], [["id", "name"]])
    assert sql(none, "table").split() == ["id", "name", "----", "------"]


def test_every_type_can_be_shown():
    query = """
        SELECT [{a: 1}] AS l, map(['k'], [1]) AS m, NULL AS n, '\\xff'::BLOB AS b, true AS t,
               INTERVAL '1 day' AS i, TIMESTAMP '2027-03-01T10:00:00' AS ts, a.id, b.id,
               TIMESTAMP '2027-03-02' - TIMESTAMP '2027-03-01' AS d
        FROM ads a JOIN ads b ON a.id = b.id WHERE a.id = 1
    """
    plain = {"b": "ff", "i": "1 day", "d": "1 day"}
    typed = {"l": [{"a": 1}], "m": {"k": 1}, "n": None, "t": True, "id": 1, "id_": 1}
    assert sql(query) == [plain | typed | {"ts": "2027-03-01T10:00:00"}]
    texts = {"l": '[{"a":1}]', "m": '{"k":1}', "n": "", "t": "true", "id": "1", "id_": "1"}
    texts["ts"] = "2027-03-01T10:00:00.000000"
    assert dict(zip(*csv_rows(query), strict=True)) == plain | texts


def test_a_workbook_keeps_names_ids_and_digits():
    query = """
        SELECT name AS "=h", '120000000000000001' AS ad_id, 120000000000000001 AS big, id,
               1.50 AS spend, DATE '2027-03-01' AS day, [id] AS l, now() AS "at"
        FROM (FROM ads UNION ALL VALUES (8, '{=1}'), (9, '<r>x</r>'), (10, 'http://a.test'))
        WHERE id <> 7 ORDER BY id
    """
    content = CliRunner().invoke(main, ["sql", "--format=xlsx", query]).stdout_bytes
    rows = list(openpyxl.load_workbook(io.BytesIO(content)).active.values)
    assert [row[0] for row in rows] == ["=h", *NAMES[:7], "{=1}", "<r>x</r>", "http://a.test"]
    long = "120000000000000001"
    assert rows[2][1:-1] == (long, long, 1, 1.5, datetime.fromisoformat("2027-03-01"), "[1]")
    xml = zipfile.ZipFile(io.BytesIO(content)).read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in xml
    assert b"hyperlink" not in xml


@pytest.mark.parametrize(
    ("query", "output"),
    [
        ("SELECT nam FROM ads", "json"),
        ("SELECT name::INT FROM ads", "csv"),
        ("SELECT repeat('x', 40000)", "xlsx"),
        ("FROM range(2000000)", "xlsx"),
    ],
)
def test_an_error_is_one_line(query, output):
    result = CliRunner().invoke(main, ["sql", "--format", output, query], catch_exceptions=False)
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)


def test_a_query_may_come_from_a_file_saved_on_windows():
    query = "\ufeff-- größe\r\nselect count(*) AS n FROM ADS;\r\n"
    assert sql("-", input=query.encode()) == [{"n": len(NAMES)}]
