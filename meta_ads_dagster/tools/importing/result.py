"""What an import did, or would do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import polars as pl


class ImportOutcome(StrEnum):
    """What becomes of one account's day in the export."""

    IMPORTED = "imported"
    UNCHANGED = "unchanged"
    """An earlier import brought these same rows."""
    FROM_META = "from_meta"
    """The lake has Meta's answer, which stays."""
    FROM_OTHER_CONNECTOR = "from_other_connector"
    """The lake has another connector's rows, which stay."""
    NOT_SYNCED = "not_synced"
    """Meta still has the day, so it is for a sync to load."""
    LEFT_OUT = "left_out"
    """The account was not chosen, or the settings exclude it."""


class TableRead(NamedTuple):
    """One of the connector's tables, as found in the export."""

    paths: Sequence[Path]
    rows: int


@dataclass(frozen=True)
class ImportResult:
    """In a dry run, it says what the import would do."""

    connector: str
    is_dry_run: bool
    tables: Mapping[str, TableRead]
    days: pl.DataFrame
    """A row for each account and day in the export: `account_id`, `date_start`, `outcome`,
    `account_currency`, `rows`, `spend`, `impressions`, and the lake's `lake_spend` and
    `lake_impressions` from before the import."""
    objects: Mapping[str, int]
    """How many objects were added or completed, by table."""
    notes: Sequence[str] = ()
    errors: Sequence[str] = ()
    """Why derived tables could not be rebuilt. The next sync tries again."""

    @property
    def ok(self) -> bool:
        return not self.errors

    def days_with(self, outcome: ImportOutcome) -> pl.DataFrame:
        return self.days.filter(pl.col("outcome") == outcome.value)

    @property
    def replaced(self) -> pl.DataFrame:
        """The imported days that an earlier import had. Its rows go to `_replaced/`."""
        return self.days_with(ImportOutcome.IMPORTED).drop_nulls("lake_spend")

    @property
    def rows(self) -> int:
        """The export's rows on the days that were imported."""
        return int(self.days_with(ImportOutcome.IMPORTED)["rows"].sum())

    @property
    def changes_lake(self) -> bool:
        return self.rows > 0 or any(self.objects.values())

    @property
    def differences(self) -> pl.DataFrame:
        """The days on which the export and Meta's rows disagree, largest difference first."""
        spend, impressions = (
            pl.col(name).fill_null(0) - pl.col(f"lake_{name}").fill_null(0)
            for name in ("spend", "impressions")
        )
        return (
            self.days_with(ImportOutcome.FROM_META)
            .with_columns(spend_difference=spend, impressions_difference=impressions)
            .filter((spend.abs() >= Decimal("0.005")) | (impressions != 0))
            .sort(spend.abs(), "date_start", descending=True)
        )

    @property
    def first_unsynced_day(self) -> date | None:
        return min(self.days_with(ImportOutcome.NOT_SYNCED)["date_start"], default=None)
