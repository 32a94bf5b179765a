"""Exchange rates from the user's file, or from the European Central Bank."""

import io
import time
import zipfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from pathlib import Path

import httpx
import polars as pl
from currency_converter import CurrencyConverter, RateNotFoundError

from meta_ads_dagster.tabular.cells import CellParser, Kind
from meta_ads_dagster.tabular.reader import ROW, BadFile, Layout, TableFile, letters

_MOST_MB = 32
_KINDS = {"date": Kind.DAY, "currency": Kind.TEXT, "rate": Kind.RATE}
_LAYOUT = Layout(
    column_of=lambda title: name if (name := letters(title)) in _KINDS else None,
    advice="Set exchange_rates to a CSV file with the columns date, currency and rate.",
    # The three columns are ASCII, so a note in any other code page does no harm.
    code_pages=["latin_1"],
    is_edited=True,
)
_NO_RATE = r"(?i)^(-|#?n/?a|nan|null)$"
_SMALLEST, _LARGEST = Decimal("1e-9"), Decimal("1e7")
_TIMEOUT_SECONDS = 60
_REUSE_SECONDS = 600
"""The runs of one sync share a download."""

Rates = dict[tuple[date, str], Decimal]
"""By day and currency, the units of the reporting currency for one unit of that currency."""


class RatesError(Exception):
    """Exchange rates could not be read, or some are missing. The message says what to do."""


def read_rates_file(path: Path) -> Rates:
    """Raises `RatesError`, with the row, for anything that could be read in two ways or none."""
    parser = CellParser(file := TableFile(path, _LAYOUT), _KINDS, required=_KINDS)
    try:
        cells = file.read(_MOST_MB)
        cells = cells.with_columns(pl.exclude(ROW).str.normalize("NFKC").str.strip_chars("'"))
        if "rate" in cells:
            cells = cells.filter(~pl.col("rate").str.contains(_NO_RATE))
        if cells.is_empty():
            raise BadFile(path, "it has no rates. Add rows such as 2027-01-29,USD,0.92.")
        rows = parser.parse(cells).with_columns(pl.col("currency").str.to_uppercase())
        checks = [
            ("rate", pl.col("rate").is_between(_SMALLEST, _LARGEST), "is not a rate above 0."),
            (
                "currency",
                pl.col("currency").str.contains("^[A-Z]{3}$"),
                "is not a currency. Write its three-letter code, such as USD.",
            ),
            (
                "currency",
                pl.col("rate") == pl.col("rate").first().over("date", "currency"),
                "already has another rate on that day. Keep one.",
            ),
        ]
        for name, is_right, problem in checks:
            parser.refuse(cells[name], rows.select(~is_right).to_series(), problem)
    except BadFile as error:
        raise RatesError(str(error)) from None
    return {(day, currency): rate for day, currency, rate in rows.iter_rows()}


def read_ecb_rates(url: str, reporting_currency: str, currencies: Collection[str]) -> Rates:
    """The rates of these currencies on every day for which the ECB has one. Raises `RatesError`."""
    history = _history(url, int(time.time() // _REUSE_SECONDS))
    if reporting_currency not in history.currencies:
        raise RatesError(
            f"The ECB publishes no rate for {reporting_currency}. Check reporting_currency, or "
            "set exchange_rates to a file of your own."
        )
    rates: Rates = {}
    for currency in history.currencies.intersection(currencies):
        first, last = history.bounds[currency]
        for day in (first + timedelta(days=n) for n in range((last - first).days + 1)):
            with suppress(RateNotFoundError, ZeroDivisionError):
                if rate := history.convert(1, currency, reporting_currency, day):
                    rates[day, currency] = rate
    return rates


@lru_cache(maxsize=1)
def _history(url: str, _period: int) -> CurrencyConverter:
    # The library's own download has no timeout and no limit.
    history = CurrencyConverter(None, decimal=True)
    try:
        with zipfile.ZipFile(_download(url)) as archive:
            [member] = archive.infolist()
            if member.file_size > _MOST_MB * 2**20:
                raise ValueError(f"it is over the limit of {_MOST_MB} MB")
            history.load_lines(archive.read(member).decode().splitlines())
    except (
        httpx.HTTPError,
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        InvalidOperation,
        StopIteration,
    ) as error:
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise RatesError(
            f"The ECB's rates could not be read from {url} ({reason}). The stored rates stay, and "
            "the next sync tries again. To do without the ECB, set exchange_rates to a file."
        ) from None
    return history


def _download(url: str) -> io.BytesIO:
    content, deadline = io.BytesIO(), time.monotonic() + _TIMEOUT_SECONDS
    with httpx.stream("GET", url, timeout=_TIMEOUT_SECONDS, follow_redirects=True) as response:
        for chunk in response.raise_for_status().iter_bytes():
            content.write(chunk)
            if content.tell() > _MOST_MB * 2**20 or time.monotonic() > deadline:
                raise ValueError(f"the download is over the limit of {_MOST_MB} MB or a minute")
    return content
