"""A table's data files: what its log says of each, and which days share one."""

from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple
from urllib.parse import unquote

import deltalake
import polars as pl
from dateutil.relativedelta import relativedelta

from meta_ads_dagster.catalog.report import SETTLING_DAYS
from meta_ads_dagster.catalog.table import REPORT_MONTH
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.schema import ACCOUNT, DAY

FILE_ROWS = 1_000_000
SMALL_FILE_ROWS = 50_000
"""Only a file with fewer rows is worth merging with others."""
_MOST_SHARES = 4
_BLOCK_DAYS = 8


class DataFile(NamedTuple):
    """What the table's log says of a file. Statistics that it lacks are None."""

    path: str
    month: str | None
    size: int = 0
    rows: int | None = None
    first_day: date | None = None
    last_day: date | None = None
    first_account: str | None = None
    last_account: str | None = None

    @property
    def days(self) -> Days:
        """The days that it may hold rows of."""
        if self.month is None:
            return EVERY_DAY
        first = date.fromisoformat(f"{self.month}-01")
        return Days.between(self.first_day or first, self.last_day or first + relativedelta(day=31))


def data_files(log: deltalake.DeltaTable) -> list[DataFile]:
    actions = pl.DataFrame(log.get_add_actions(flatten=True))
    ends = [f"{end}.{name}" for name in (DAY, ACCOUNT) for end in ("min", "max")]
    names = ["path", f"partition.{REPORT_MONTH}", "size_bytes", "num_records", *ends]
    columns = (pl.col(name) if name in actions else pl.lit(None).alias(name) for name in names)
    rows = actions.select(columns).with_columns(pl.col(ends[2:]).cast(pl.String))
    return [DataFile(unquote(path), *rest) for path, *rest in rows.iter_rows()]


def block_of(day: date) -> Days:
    """The days whose rows share files with this day's.

    A month that Meta may still restate is kept in blocks of eight days, so that a refresh rewrites
    only the newest. An older month is one block.
    """
    first, last = day.replace(day=1), day + relativedelta(day=31)
    if day >= _blocks_begin():
        first += timedelta(days=(day.day - 1) // _BLOCK_DAYS * _BLOCK_DAYS)
        last = min(last, first + timedelta(days=_BLOCK_DAYS - 1))
    return Days.between(first, last)


def block_number() -> pl.Expr:
    """Among the rows of one month, it is equal for those of one `block_of`."""
    return pl.when(pl.col(DAY) >= _blocks_begin()).then((pl.col(DAY).dt.day() - 1) // _BLOCK_DAYS)


def shares_by_account(rows: pl.LazyFrame) -> list[pl.LazyFrame]:
    """The rows in parts for separate files, each with a range of accounts, if months are large.

    A change in one account's history, such as a new name, then rewrites only a part of each month.
    """
    counts = rows.group_by(ACCOUNT).agg(pl.len(), months=pl.col(REPORT_MONTH).n_unique())
    size, total = pl.col("len"), pl.sum("len")
    shares = (total // pl.max("months") // SMALL_FILE_ROWS).clip(1, _MOST_SHARES)
    share = (size.cum_sum() - size // 2 - 1).cast(pl.Int64) * shares // total
    accounts = counts.sort(ACCOUNT).group_by(share, maintain_order=True).agg(ACCOUNT).collect()
    return [rows.filter(pl.col(ACCOUNT).is_in(some)) for some in accounts[ACCOUNT].to_list()]


def with_recent_blocks(days: Days) -> Days:
    """The days, and the rest of their blocks in the months that Meta may still restate."""
    recent = days.since(_blocks_begin()).until(datetime.now(UTC).date() + timedelta(days=1))
    return Days.union([days, *map(block_of, recent)])


def _blocks_begin() -> date:
    """The first day of the oldest month that Meta may still restate."""
    return (datetime.now(UTC) - timedelta(days=SETTLING_DAYS)).date().replace(day=1)
