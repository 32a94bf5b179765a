"""Says of each account and day in a report whether its figures match Meta's own totals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl

from meta_ads_dagster.catalog.table import MONEY
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.planning.state import State

MATCHES = "matches Meta"
DIFFERS = "differs from Meta"
IN_PROGRESS = "read before the day ended"
NOT_LOADED = "not loaded"
UNCONFIRMED = State.UNCONFIRMED.value
_LABELS = {
    State.LOADED: MATCHES,
    State.MISMATCHED: DIFFERS,
    State.UNFINISHED: IN_PROGRESS,
    State.MISSING: NOT_LOADED,
    State.FAILED: "last read failed",
}
"""The other states keep their own names."""

_KEY = ["account_id", "date_start"]


@dataclass(frozen=True, kw_only=True)
class AccountDays:
    """An account, and what the ledger knows of its days."""

    id: str
    name: str
    currency: str | None
    states: Mapping[State, Days]


def check_days(
    accounts: Sequence[AccountDays], days: list[date], rows: pl.LazyFrame, totals: pl.LazyFrame
) -> pl.DataFrame:
    """One row per account and day, with the spend in `rows`, Meta's total and a `status`."""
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
    is_loaded = ~status.is_in([NOT_LOADED, UNCONFIRMED])
    return (
        calendar.join(ours, on=_KEY, how="left")
        .join(metas, on=_KEY, how="left")
        .with_columns(
            pl.when(is_loaded).then(each.fill_null(0)).otherwise(each).cast(MONEY)
            for each in (spend, meta_spend)
        )
        .sort(_KEY)
        .collect()
    )


def _status(account: AccountDays, day: date) -> str:
    state = next((state for state, days in account.states.items() if day in days), State.MISSING)
    return _LABELS.get(state, state.value)
