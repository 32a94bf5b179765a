"""A table together with its folder, accounts and dates."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Generic, TypeGuard, TypeVar

from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.marts import analyst_tables
from meta_ads_dagster.marts.currency import RATES_TABLE

BUILT_IN: Mapping[str, ObjectTable | Report] = {**OBJECTS, **REPORTS}
"""The built-in tables that are read from Meta and take options."""
TOTALS_TABLE = "account_totals"
ANALYST_SOURCES = {table.name: next(iter(table.needs)) for table in analyst_tables({})}
"""For each analyst table, the table that gives it its rows."""
ANALYST_TABLES = tuple(ANALYST_SOURCES)
WITHOUT_OPTIONS = (TOTALS_TABLE, RATES_TABLE, *ANALYST_TABLES)
DEFAULT_LOOKBACK_DAYS = 7

TableT = TypeVar("TableT", bound=Table)
TableT_co = TypeVar("TableT_co", bound=Table, covariant=True)


@dataclass(frozen=True)
class TableConfig(Generic[TableT_co]):
    """A table to keep: what it holds, where it goes, and for which accounts and days."""

    table: TableT_co
    path: str
    """Its folder in the lake, such as `main/shop_a/campaigns`. Unique, even ignoring case."""
    accounts: tuple[str, ...] | None = None
    """None stands for all the accounts of the settings."""
    start_date: date | None = None
    """None leaves the first day to the first sync."""
    lookback_days: int = DEFAULT_LOOKBACK_DAYS
    inputs: Mapping[str, "TableConfig[Table]"] = field(default_factory=dict, hash=False)
    """A derived table's inputs that are enabled, by built-in name."""

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The paths of a derived table's inputs. The first gives the rows."""
        return tuple(source.path for source in self.inputs.values())

    def is_for(self, account: str) -> bool:
        """Whether the table is kept for this account."""
        return self.accounts is None or account in self.accounts


def is_config_of(config: TableConfig[Table], kind: type[TableT]) -> TypeGuard[TableConfig[TableT]]:
    """Whether its table is exactly of this class, so the totals do not count as a `Report`."""
    return type(config.table) is kind
