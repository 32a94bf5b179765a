"""What `exchange_rates` is built from besides the lake's tables, and the days that it lacks."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import polars as pl

from meta_ads_dagster.catalog import DerivedTable
from meta_ads_dagster.config import Settings, TableConfig
from meta_ads_dagster.lake import ACCOUNT, DAY, Days
from meta_ads_dagster.ledger import Ledger, name_days
from meta_ads_dagster.marts import (
    LOADED_DAYS,
    PUBLISHED_RATES,
    RATE,
    RATE_VALID_DAYS,
    account_currencies,
    days_with_amounts,
)
from meta_ads_dagster.sync.derived.rows import derived_inputs
from meta_ads_dagster.sync.published_rates import Rates, RatesError, read_ecb_rates, read_rates_file

_Config = TableConfig[DerivedTable]
_Stored = Mapping[str, pl.LazyFrame]


def rate_inputs(
    settings: Settings, ledger: Ledger, config: _Config, stored: _Stored, accounts: Collection[str]
) -> dict[str, pl.LazyFrame]:
    """The inputs that the table needs supplied for these accounts. Raises `RatesError`."""
    in_use = account_currencies(derived_inputs(config, stored)).collect()["account_currency"]
    rates = _published(settings, set(in_use) - {settings.reporting_currency})
    published = [
        (day, currency, round(rate, RATE.scale)) for (day, currency), rate in rates.items()
    ]
    loaded = [
        (id_, day) for id_ in accounts for day in ledger.history(settings.totals.path, id_).covered
    ]
    return {
        PUBLISHED_RATES: pl.LazyFrame(
            published, {"rate_date": pl.Date, "currency": pl.String, "rate": RATE}, orient="row"
        ),
        LOADED_DAYS: pl.LazyFrame(loaded, {ACCOUNT: pl.String, DAY: pl.Date}, orient="row"),
    }


def _published(settings: Settings, currencies: Collection[str]) -> Rates:
    if not currencies:
        return {}
    if settings.exchange_rates:
        return read_rates_file(Path(settings.exchange_rates))
    return read_ecb_rates(settings.ecb_url, settings.reporting_currency or "", currencies)


def missing_rates(
    settings: Settings, config: _Config, stored: _Stored, rows: pl.LazyFrame
) -> Iterator[tuple[str, Days, RatesError]]:
    """For each account, the days that have amounts to convert and no rate in `rows`."""
    needed = days_with_amounts(derived_inputs(config, stored))
    lacking = rows.filter(pl.col("exchange_rate").is_null()).join(needed, [ACCOUNT, DAY], "semi")
    hint = (
        f"Add it to {settings.exchange_rates}. A rate lasts {RATE_VALID_DAYS} days at most."
        if settings.exchange_rates
        else "The ECB has published none. Set exchange_rates to a file of your own."
    )
    by_account = lacking.group_by(ACCOUNT, "account_currency").agg(DAY).collect()
    for account, currency, dates in by_account.iter_rows():
        days = Days.of(max(day, Days.EARLIEST) for day in dates)
        message = (
            f"There is no rate from {currency} to {settings.reporting_currency} for "
            f"{name_days(days)}, so the _reporting amounts there are null. {hint}"
        )
        yield account, days, RatesError(message)
