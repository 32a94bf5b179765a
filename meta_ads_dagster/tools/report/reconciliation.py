"""Says of each account and day in a report whether its figures match Meta's own totals."""

from collections.abc import Iterator, Sequence
from datetime import date

import polars as pl

from meta_ads_dagster.catalog.table import MONEY
from meta_ads_dagster.ledger.events import AccountState
from meta_ads_dagster.planning.state import State, TableState, worst_states

_LABELS = {
    State.LOADED: "matches Meta",
    State.MISMATCHED: "differs from Meta",
    State.UNFINISHED: "read before the day ended",
    State.MISSING: "not loaded",
    State.FAILED: "last read failed",
}
"""The other states keep their own names."""
_KEY = ["account_id", "date_start"]


def account_days(
    account: AccountState, report: TableState, totals: TableState, days: Sequence[date]
) -> Iterator[dict[str, object]]:
    """Each day's `state`, and whether the report and the totals are stored for it."""
    states = worst_states([report, totals])
    for day in days:
        yield {
            "account_id": report.account,
            "account_name": account.name or report.account,
            "currency": account.currency or None,
            "date_start": day,
            "state": next((each for each in states if day in states[each]), State.MISSING).value,
            "is_stored": day in report.stored,
            "has_total": day in totals.stored,
        }


def check_days(days: pl.LazyFrame, rows: pl.LazyFrame, totals: pl.LazyFrame) -> pl.DataFrame:
    """The `account_days`, with the `spend` in `rows` and Meta's total as `meta_spend`."""
    zero = {"spend": "is_stored", "meta_spend": "has_total"}
    return (
        days.join(rows.group_by(_KEY).agg(pl.sum("spend")), on=_KEY, how="left")
        .join(totals.group_by(_KEY).agg(meta_spend=pl.sum("spend")), on=_KEY, how="left")
        .with_columns(pl.coalesce(name, pl.when(zero[name]).then(0)).cast(MONEY) for name in zero)
        .sort(_KEY)
        .collect()
    )


def labelled(checks: pl.DataFrame) -> pl.DataFrame:
    """The checks as a client sees them, with each day's state in words, as `status`."""
    status = pl.col("state").replace(_LABELS).alias("status")
    return checks.select(
        "account_id", "account_name", "currency", "date_start", status, "spend", "meta_spend"
    )
