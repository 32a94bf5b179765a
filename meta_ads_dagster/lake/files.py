"""A table's data files: what its log says of each, and which days share one."""

from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import deltalake
import polars as pl
from dateutil.relativedelta import relativedelta

from meta_ads_dagster.catalog import REPORT_MONTH
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.schema import ACCOUNT, DAY

FILE_ROWS = 1_000_000
BLOCK_DAYS = 8
_STILL_MOVING = timedelta(days=28)


class DataFile(NamedTuple):
    """What the table's log says of a file. Statistics that it lacks are None."""

    path: str
    month: str | None
    rows: int | None = None
    first_day: date | None = None
    last_day: date | None = None
    first_account: str | None = None
    last_account: str | None = None

    @property
    def days(self) -> Days:
        """The days that it may hold rows of."""
        if self.month is None:
            return Days.between(date.min, date(2100, 1, 1))
        first = date.fromisoformat(f"{self.month}-01")
        return Days.between(self.first_day or first, self.last_day or first + relativedelta(day=31))


def data_files(log: deltalake.DeltaTable) -> list[DataFile]:
    actions = pl.DataFrame(log.get_add_actions(flatten=True))
    ends = [f"{end}.{name}" for name in (DAY, ACCOUNT) for end in ("min", "max")]
    names = ["path", f"partition.{REPORT_MONTH}", "num_records", *ends]
    columns = (pl.col(name) if name in actions else pl.lit(None).alias(name) for name in names)
    rows = actions.select(columns).with_columns(pl.col(ends[2:]).cast(pl.String))
    return [DataFile(*row) for row in rows.iter_rows()]


def block_of(day: date) -> Days:
    """The days whose rows share files with this day's.

    A month that Meta may still restate is kept in blocks of eight days, so that a refresh rewrites
    only the newest. An older month is one block.
    """
    first, last = day.replace(day=1), day + relativedelta(day=31)
    if day >= blocks_begin():
        first += timedelta(days=(day.day - 1) // BLOCK_DAYS * BLOCK_DAYS)
        last = min(last, first + timedelta(days=BLOCK_DAYS - 1))
    return Days.between(first, last)


def with_recent_blocks(days: Days) -> Days:
    """The days, and the rest of their blocks in the months that Meta may still restate."""
    return Days.union([days, *map(block_of, days.since(blocks_begin()))])


def blocks_begin() -> date:
    """The first day of the oldest month that Meta may still restate."""
    return (datetime.now(UTC) - _STILL_MOVING).date().replace(day=1)
