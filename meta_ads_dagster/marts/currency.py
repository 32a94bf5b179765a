"""`exchange_rates`, and the `_reporting` twin that each amount of a table gets."""

from functools import partial

import polars as pl

from meta_ads_dagster.catalog.derived import Addition, DerivedTable, Inputs, RatesTable
from meta_ads_dagster.catalog.table import MONEY, NO_SUM, REPORT_MONTH, Column, Grain
from meta_ads_dagster.marts.ad_days import REPORT
from meta_ads_dagster.marts.lookups import look_up

RATES_TABLE = "exchange_rates"
# One dong is 0.00003 euros, so a rate needs many places.
RATE = pl.Decimal(24, 16)
RATE_VALID_DAYS = 5
"""The ECB's longest pause is from the Thursday before Easter to the Tuesday after."""

_ACCOUNT_DAY = ("account_id", "date_start")
_RATE_COLUMNS = (
    Column("reporting_currency", pl.String(), "The currency of the `_reporting` amounts."),
    Column(
        "exchange_rate",
        RATE,
        "Units of the reporting currency for one unit of the account's; null if there is no rate. "
        "A ratio",
        NO_SUM,
    ),
    Column(
        "exchange_rate_date",
        pl.Date(),
        f"The day that the rate is for: up to {RATE_VALID_DAYS} days earlier, as on a weekend.",
    ),
)
_RATE_NAMES = tuple(column.name for column in _RATE_COLUMNS)


def exchange_rates(currency: str) -> RatesTable:
    """The table of the rates into `currency`."""
    return RatesTable(
        name=RATES_TABLE,
        description="One row per account and day, with the rate from the account's currency to "
        "the reporting currency. Join any daily report to it on `account_id` and `date_start`.",
        columns=(
            *map(REPORT.column, (*_ACCOUNT_DAY, "account_currency")),
            *_RATE_COLUMNS,
            REPORT.column(REPORT_MONTH),
        ),
        key=_ACCOUNT_DAY,
        grain=Grain.DAY,
        definition=f"currency={currency} valid_days={RATE_VALID_DAYS}",
    )


def daily_rates(days: pl.LazyFrame, published: pl.LazyFrame, currency: str) -> pl.LazyFrame:
    """The rows of `exchange_rates`.

    Args:
        days: Each `account_id` and `date_start`, with its `account_currency`.
        published: Each `exchange_rate_date` and `account_currency`, with its `exchange_rate`.
    """
    return (
        days.sort("date_start")
        .join_asof(
            published.sort("exchange_rate_date"),
            left_on="date_start",
            right_on="exchange_rate_date",
            by="account_currency",
            tolerance=f"{RATE_VALID_DAYS}d",
            check_sortedness=False,
        )
        .pipe(_at_par_in, currency, pl.col("date_start"))
        .with_columns(pl.col("date_start").dt.strftime("%Y-%m").alias(REPORT_MONTH))
        .select(exchange_rates(currency).schema.names())
    )


def _at_par_in(rows: pl.LazyFrame, currency: str, day: pl.Expr) -> pl.LazyFrame:
    """The rows, with a rate of 1 for an account that is in the reporting currency."""
    is_par = pl.when(account_currency=pl.lit(currency))
    return rows.with_columns(
        reporting_currency=pl.lit(currency),
        exchange_rate=is_par.then(pl.lit(1, RATE)).otherwise("exchange_rate"),
        exchange_rate_date=is_par.then(day).otherwise("exchange_rate_date"),
    )


def with_reporting_currency(table: DerivedTable, currency: str) -> DerivedTable:
    """The table with a twin in `currency` for each of its amounts, and the rate."""
    amounts = [column for column in table.columns if column.dtype == MONEY]
    if not amounts:
        return table
    rate = f"the rate of `{day}`" if (day := _dated_by(table)) else "the latest rate"
    twins = (
        Column(
            f"{amount.name}_reporting",
            MONEY,
            f"`{amount.name}` at {rate}, or null without one. In the reporting currency",
            amount.summing if amount.summing and amount.summing.is_allowed else NO_SUM,
            note=amount.note,
        )
        for amount in amounts
    )
    addition = Addition(
        f"currency={currency}",
        (*twins, *_RATE_COLUMNS),
        partial(_convert, table, [amount.name for amount in amounts], currency),
        needs={RATES_TABLE: (*_ACCOUNT_DAY, *_RATE_NAMES)},
    )
    return table.with_addition(addition)


def _dated_by(table: DerivedTable) -> str | None:
    """The table's first column of dates or times, whose day's rate converts a row's amounts."""
    return next((column.name for column in table.columns if column.dtype.is_temporal()), None)


def _convert(
    table: DerivedTable, amounts: list[str], currency: str, rows: pl.LazyFrame, inputs: Inputs
) -> pl.LazyFrame:
    rows = _with_rates(table, rows, currency, inputs)
    converted = (pl.col(amounts) * pl.col("exchange_rate")).round(MONEY.scale)
    return rows.with_columns(converted.cast(MONEY, strict=False).name.suffix("_reporting"))


def _with_rates(
    table: DerivedTable, rows: pl.LazyFrame, currency: str, inputs: Inputs
) -> pl.LazyFrame:
    # Until that table is rebuilt, it may hold the rates into another currency.
    rates = inputs[RATES_TABLE].filter(reporting_currency=pl.lit(currency))
    if dated_by := _dated_by(table):
        day = pl.col(dated_by).cast(pl.Date)
        rates = rates.rename({"date_start": "_day"})
        rows = look_up(rows.with_columns(_day=day), rates, ["account_id", "_day"])
    else:
        day = pl.col("exchange_rate_date")
        latest = rates.filter(pl.col("date_start") == pl.col("date_start").max().over("account_id"))
        rows = rows.join(latest.drop("date_start"), on="account_id", how="left")
    return _at_par_in(rows, currency, day)
