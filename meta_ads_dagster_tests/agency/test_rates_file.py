"""The file of exchange rates, as spreadsheets save it."""

from datetime import date
from decimal import Decimal

import pytest

from meta_ads_dagster.sync.published_rates import RatesError, read_rates_file

CLEAN = "date,currency,rate\n2027-01-04,USD,0.92\n2027-01-15,KWD,1234.5\n"
RATES = {(date(2027, 1, 4), "USD"): Decimal("0.92"), (date(2027, 1, 15), "KWD"): Decimal("1234.5")}


def dated(first, second):
    return CLEAN.replace("2027-01-04", first).replace("2027-01-15", second)


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "rates.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_rates_file(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        f"Taux d'été\n\n{CLEAN},,\n".encode("cp1252"),
        CLEAN.upper().replace(",", " , ").replace("USD", "usd"),
        "sep=;\nRate;Note;Date;Currency\n0,92;a;04.01.2027;USD\n1.234,5;;15.01.2027;KWD\n",
        CLEAN.replace("0.92", "9.2E-01").replace("1234.5", '"1,234.50"'),
        CLEAN + CLEAN + "2027-01-16,USD,#N/A\n2027-01-17,USD,\n",
        dated("1/4/2027", "1/15/2027"),
        dated("04/01/27", "15/01/27"),
        dated("4-Jan-27", '"January 15, 2027"'),
        dated("2027/01/04 00:00:00", "20270115"),
        dated("46391", "46402"),
    ],
)
def test_every_form_gives_the_same_rates(read, content):
    assert read(content) == RATES


@pytest.mark.parametrize(
    ("content", "fact"),
    [
        (dated("01/04/2027", "01/05/2027"), "row 2"),
        (dated("13/01/2027", "01/15/2027"), "row 3"),
        ("date;currency;rate\n2027-01-04;GBP;1,175", "row 2"),
        (CLEAN.replace("0.92", "0,92"), "row 2"),
        (CLEAN.replace("0.92", "0"), "row 2"),
        (CLEAN.replace("1234.5", "-1"), "row 3"),
        (CLEAN.replace("KWD", "dinar"), "row 3"),
        (CLEAN + "2027-01-04,usd,0.93", "row 4"),
        (CLEAN.replace("rate", "value"), "no column rate"),
        ("date,currency,rate\n", "no rates"),
        (b" " * (32 * 2**20 + 1), "32 MB"),
    ],
    ids=range(11),
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_row(read, content, fact):
    with pytest.raises(RatesError, match=fact):
        read(content)
