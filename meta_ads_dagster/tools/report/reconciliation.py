"""Says of each account and day in a report whether its figures match Meta's own totals."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl

from meta_ads_dagster.catalog import MONEY
from meta_ads_dagster.lake import Days
from meta_ads_dagster.sync import DELIVERY_TOLERANCE, MONEY_ROUNDING

MATCHES = "matches Meta"
DIFFERS = "differs from Meta"
IN_PROGRESS = "read before the day ended"
NOT_LOADED = "not loaded"

_KEY = ["account_id", "date_start"]


@dataclass(frozen=True, kw_only=True)
class AccountDays:
    """An account, and what the ledger knows of its days."""

    id: str
    name: str
    currency: str | None
    loaded: Days
    complete: Days
    """The days that were last read after they had ended."""
    mismatched: Days


def check_days(
    accounts: Sequence[AccountDays], days: list[date], rows: pl.LazyFrame, totals: pl.LazyFrame
) -> pl.DataFrame:
    """One row per account and day, with the spend in `rows`, Meta's total and a `status`.

    The sums are compared here too, since the rows may have changed behind the ledger's back.
    """
    calendar = pl.LazyFrame(
        [
            (account.id, account.name, account.currency, day, _status(account, day))
            for account in accounts
            for day in days
        ],
        schema={
            **dict.fromkeys(("account_id", "account_name", "currency"), pl.String),
            "date_start": pl.Date,
            "status": pl.String,
        },
        orient="row",
    )
    ours = rows.group_by(_KEY).agg(pl.col("spend").sum())
    metas = totals.group_by(_KEY).agg(meta_spend=pl.col("spend").sum())
    status, spend, meta_spend = pl.col("status"), pl.col("spend"), pl.col("meta_spend")
    is_loaded = status != NOT_LOADED
    return (
        calendar.join(ours, on=_KEY, how="left")
        .join(metas, on=_KEY, how="left")
        .with_columns(
            pl.when(is_loaded).then(each.fill_null(0)).otherwise(each).cast(MONEY)
            for each in (spend, meta_spend)
        )
        .with_columns(
            status=pl.when((status == MATCHES) & _differ(spend, meta_spend))
            .then(pl.lit(DIFFERS))
            .otherwise(status)
        )
        .sort(_KEY)
        .collect()
    )


def _status(account: AccountDays, day: date) -> str:
    if day not in account.loaded:
        return NOT_LOADED
    if day not in account.complete:
        return IN_PROGRESS
    return DIFFERS if day in account.mismatched else MATCHES


def _differ(ours: pl.Expr, metas: pl.Expr) -> pl.Expr:
    """Meta rounds each ad's spend, so the sum may be a little off its own total."""
    ours, metas = ours.cast(pl.Float64), metas.cast(pl.Float64)
    return (ours - metas).abs() > MONEY_ROUNDING + DELIVERY_TOLERANCE * metas
