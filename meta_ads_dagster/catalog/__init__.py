"""Every table as data: its grain, its key, its typed and described columns, and its request."""

from meta_ads_dagster.catalog.breakdowns import (
    ADVERTISER_HOUR,
    ASSET_PARTS,
    WINDOWS,
    nearest_combinations,
)
from meta_ads_dagster.catalog.choices import CatalogError
from meta_ads_dagster.catalog.derived import WINDOWS_READ, DerivedTable, Inputs
from meta_ads_dagster.catalog.insights_fields import MEASURES
from meta_ads_dagster.catalog.object_table import (
    ACTIVITY_IDENTITY,
    CHANGES,
    CHANGES_KEPT_DAYS,
    TRACKED_AMOUNTS,
    ObjectTable,
    configure_object,
)
from meta_ads_dagster.catalog.objects import LEVEL_TABLES, OBJECTS, THUMBNAILS
from meta_ads_dagster.catalog.report import (
    LEVEL_NOUNS,
    LEVELS,
    SETTLING_DAYS,
    ActionColumns,
    Level,
    Report,
)
from meta_ads_dagster.catalog.report_options import configure_report, custom_report
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.catalog.table import (
    END_AT,
    IMPORTED_FROM,
    IMPORTED_FROM_COLUMN,
    IS_LISTED,
    IS_RETAINED,
    MONEY,
    NO_SUM,
    READ_AT,
    REPORT_MONTH,
    START_AT,
    SUM,
    SUM_BY_ACTION_TYPE,
    TIMESTAMP,
    Column,
    Grain,
    Table,
)
from meta_ads_dagster.catalog.totals import Totals, account_totals

__all__ = [
    "ACTIVITY_IDENTITY",
    "ADVERTISER_HOUR",
    "ASSET_PARTS",
    "CHANGES",
    "CHANGES_KEPT_DAYS",
    "END_AT",
    "IMPORTED_FROM",
    "IMPORTED_FROM_COLUMN",
    "IS_LISTED",
    "IS_RETAINED",
    "LEVELS",
    "LEVEL_NOUNS",
    "LEVEL_TABLES",
    "MEASURES",
    "MONEY",
    "NO_SUM",
    "OBJECTS",
    "READ_AT",
    "REPORTS",
    "REPORT_MONTH",
    "SETTLING_DAYS",
    "START_AT",
    "SUM",
    "SUM_BY_ACTION_TYPE",
    "THUMBNAILS",
    "TIMESTAMP",
    "TRACKED_AMOUNTS",
    "WINDOWS",
    "WINDOWS_READ",
    "ActionColumns",
    "CatalogError",
    "Column",
    "DerivedTable",
    "Grain",
    "Inputs",
    "Level",
    "ObjectTable",
    "Report",
    "Table",
    "Totals",
    "account_totals",
    "configure_object",
    "configure_report",
    "custom_report",
    "nearest_combinations",
]
