"""Reading an export, as Ads Manager writes it and as spreadsheets save it again."""

import io
import re
import zipfile
from datetime import date
from decimal import Decimal

import pytest
import xlsxwriter

from meta_ads_dagster.tabular.reader import BadFile
from meta_ads_dagster.tools.compare.export import read_export

FIRST, SECOND = date(2027, 3, 14), date(2027, 3, 15)
ROWS = [
    (FIRST, FIRST, "Été", Decimal("1234.5"), 2000, 7),
    (SECOND, SECOND, "B, 2", Decimal("0.25"), 3, None),
]
HEADERS = {
    "en": "Reporting starts,Reporting ends,Ad name,Amount spent (EUR),Impressions,Link clicks",
    "older": "Reporting Starts,Reporting Ends,Ad Name,Amount Spent (EUR),Impressions,Link Clicks",
    "pt": "Início dos relatórios,Término dos relatórios,Nome do anúncio,Valor usado (EUR),"
    "Impressões,Cliques no link",
    "es": "Inicio del informe,Fin del informe,Nombre del anuncio,Importe gastado (EUR),"
    "Impresiones,Clics en el enlace",
    "fr": "Début des rapports,Fin des rapports,Nom de la publicité,Montant dépensé (EUR),"
    "Impressions,Clics sur un lien",
    "de": "Berichtsbeginn,Berichtsende,Anzeigenname,Ausgegebener Betrag (EUR),Impressionen,"
    "Link-Klicks",
    "zh": "分析報告開始,分析報告結束,廣告名稱,花費金額 (EUR),曝光次數,連結點擊次數",
}
BODY = '2027-03-14,2027-03-14,Été,1234.5,2000,7\n2027-03-15,2027-03-15,"B, 2",0.25,3,\n'
PLAIN = f"{HEADERS['en']}\n{BODY}"
GERMAN = (
    f"{HEADERS['de'].replace(',', ';')}\r\n"
    "14.03.2027;14.03.2027;Été;1.234,50 €;2.000;7\r\n15.03.2027;15.03.2027;B, 2;0,25 €;3;-\r\n"
)
REPORTING = (
    "Ad name,Day,Amount spent (EUR),Impressions,Link clicks,Reporting starts,Reporting ends\n"
    ",,1234.75,2003,7,2027-03-14,2027-03-15\n"
    "Été,All,1234.5,2000,7,2027-03-14,2027-03-15\n"
    "Été,2027-03-14,1234.5,2000,7,2027-03-14,2027-03-15\n"
    '"B, 2",2027-03-15,0.25,3,,2027-03-14,2027-03-15\n'
)


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "export"
        if isinstance(content, list):
            with xlsxwriter.Workbook(path, {"default_date_format": "d/m/yy"}) as book:
                book.add_worksheet("Notes").write(0, 0, "Nothing here")
                sheet = book.add_worksheet()
                for number, row in enumerate(content, 2):
                    sheet.write_row(number, 1, row)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_export(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        *(f"{header}\n{BODY}" for header in HEADERS.values()),
        f"\ufeff{PLAIN}".replace("\n", "\r\n"),
        PLAIN.encode("utf-16"),
        f"My report\nsep=,\n\n{PLAIN}\n,,,,,\n,,Total,1234.75,2003,7\nMade by Ann\n",
        PLAIN.replace("2027-03-14", "3/14/2027").replace("2027-03-15", "3/15/2027"),
        PLAIN.replace("1234.5,2000", '"$1,234.50","2,000"'),
        PLAIN.replace("2027-03-14", "14 Mar 2027").replace("2027-03-15", '"March 15, 2027"'),
        PLAIN.replace("2027-03-14", "46460").replace("2027-03-15", "46461"),
        PLAIN.replace("Amount spent (EUR)", '"Amount spent\n(EUR)"'),
        GERMAN,
        GERMAN.encode("cp1252"),
        REPORTING,
        [["My report"], [], HEADERS["es"].split(","), *ROWS],
    ],
    ids=lambda content: "",
)
def test_every_form_gives_the_same_rows(read, content):
    export = read(content)
    columns = ("since", "until", "ad_name", "spend", "impressions", "link_clicks")
    assert export.rows.select(columns).rows() == ROWS
    assert (export.level, export.currency, export.spend_step) == ("ad", "EUR", Decimal("0.01"))


def test_a_workbook_with_an_empty_column_prints_nothing(read, tmp_path, capfd, caplog):
    """Like Ads Manager's own workbooks, it has no default style. A warning fails the test too."""
    read([["Day", "Ad ID", "Empty", "Results", "Impressions"], [FIRST, "7", None, None, 3]])
    content = io.BytesIO()
    with zipfile.ZipFile(tmp_path / "export") as old, zipfile.ZipFile(content, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<cellStyles.*</cellStyles>", b"", old.read(name)))
    assert read(content.getvalue()).rows["results", "impressions"].rows() == [(None, 3)]
    assert (capfd.readouterr(), caplog.records) == (("", ""), [])


def test_chinese_in_its_code_page(read):
    content = f"{HEADERS['zh']}\n2027/3/14,2027/3/14,春季,120,3,1\n".encode("cp950")
    assert read(content).rows["ad_name"].to_list() == ["春季"]


@pytest.mark.parametrize(
    ("content", "summary", "rows"),
    [
        (REPORTING, [2003], 2),
        (PLAIN, [], 2),
        (PLAIN.replace("\n", "\n2027-03-14,2027-03-15,,1234.75,2003,7\n", 1), [2003], 2),
        ("Day,Impressions\n,5\n2027-03-14,2\n2027-03-15,3\n", [5], 2),
        ("Reporting starts,Reporting ends,Impressions\n" + "2027-03-14,2027-03-15,4\n", [], 1),
        ("Reporting starts,Reporting ends,Impressions\n" + "2027-03-14,2027-03-15,4\n" * 2, [4], 1),
        ("Reporting starts,Reporting ends,Impressions\n" + "2027-03-14,2027-03-15,4\n" * 3, [], 3),
    ],
    ids=lambda value: "",
)
def test_the_summary_row_is_set_apart(read, content, summary, rows):
    export = read(content)
    assert (export.summary["impressions"].to_list(), export.rows.height) == (summary, rows)


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("120253000000000604", "120253000000000604"),
        ("a:120253000000000604", "120253000000000604"),
        (6012345678901, "6012345678901"),
        ("1.20253E+17", None),
        ("120253123456789000", None),
        (120253123456789604, None),
    ],
)
def test_rounded_ids_are_not_used(read, written, kept):
    export = read([["Day", "Ad ID", "Ad name", "Impressions"], [FIRST, written, "A", 1]])
    assert export.rows.row(0, named=True).get("ad_id") == kept
    assert len(export.notes) == (kept is None)


@pytest.mark.parametrize(
    ("amounts", "step"), [("1 2 3 4 5", "1"), ("1 2 3 4 5.5", "0.1"), ("1 2", "0.01")]
)
def test_the_rounding_is_that_of_the_amounts(read, amounts, step):
    rows = "".join(f"2027-03-14,{amount},{amount}\n" for amount in amounts.split())
    assert read(f"Day,Ad name,Amount spent\n{rows}").spend_step == Decimal(step)


@pytest.mark.parametrize(
    ("content", "row", "column"),
    [
        (b"", None, None),
        (b"PK\x03\x04 cut short", None, None),
        (bytes(range(256)), None, None),
        ("Name,Cost\nA,1\n", None, None),
        (HEADERS["en"], None, None),
        ("Reporting starts,Impressions\n2027-03-14,1\n", None, "Reporting ends"),
        ("Day,Ad ID,Impressions\n2027-03-14,1.20253E+17,1\n", None, "Ad ID"),
        ("Day,Impressions\n03/04/2027,1\n", 2, "Reporting starts"),
        ('Day,Amount spent\n2027-03-14,"1,234"\n', 2, "Amount spent"),
        (PLAIN.replace("0.25", "n/a!"), 3, "Amount spent"),
        (PLAIN.replace("2027-03-15,2027", "2027-03-14,2027"), 3, None),
        (PLAIN.replace("2027-03-15,2027-03-15", ","), 3, None),
        (PLAIN.replace('"B, 2"', "B, 2").replace("3,\n", "3,1\n"), 3, None),
        (PLAIN[:-8], 3, None),
    ],
    ids=lambda value: "",
)
def test_what_is_broken_or_ambiguous_is_refused(read, content, row, column):
    with pytest.raises(BadFile) as refused:
        read(content)
    assert (refused.value.row, refused.value.column) == (row, column)
