"""The analyst tables: each one's columns, and the Polars query that builds it."""

from collections.abc import Mapping, Sequence

from meta_ads_dagster.catalog.derived import DerivedTable
from meta_ads_dagster.marts.actions import actions
from meta_ads_dagster.marts.ad_days import REPORT
from meta_ads_dagster.marts.clients import CLIENT, with_client, with_variants
from meta_ads_dagster.marts.creative_directory import CREATIVE_DIRECTORY
from meta_ads_dagster.marts.currency import (
    PUBLISHED_RATES,
    RATE,
    RATE_VALID_DAYS,
    RATES_TABLE,
    account_currencies,
    days_with_amounts,
    exchange_rates,
    with_reporting_currency,
)
from meta_ads_dagster.marts.directory import DIRECTORY
from meta_ads_dagster.marts.fivetran import FIVETRAN_FOLDER, FIVETRAN_TABLES
from meta_ads_dagster.marts.links import LINKS
from meta_ads_dagster.marts.object_changes import OBJECT_CHANGES
from meta_ads_dagster.marts.pacing import PACING
from meta_ads_dagster.marts.performance import performance
from meta_ads_dagster.marts.targeting import TARGETING

__all__ = [
    "CLIENT",
    "FIVETRAN_FOLDER",
    "FIVETRAN_TABLES",
    "PUBLISHED_RATES",
    "RATE",
    "RATES_TABLE",
    "RATE_VALID_DAYS",
    "account_currencies",
    "analyst_tables",
    "days_with_amounts",
    "exchange_rates",
    "with_client",
    "with_reporting_currency",
    "with_variants",
]


def analyst_tables(
    conversions: Mapping[str, tuple[str, ...]], windows: Sequence[str] = REPORT.windows
) -> tuple[DerivedTable, ...]:
    """Every analyst table. Raises `CatalogError` for a conversion that cannot be a column."""
    return (
        # A table comes after those that it is built from.
        OBJECT_CHANGES,
        LINKS,
        performance(conversions, windows),
        actions(windows),
        PACING,
        DIRECTORY,
        CREATIVE_DIRECTORY,
        TARGETING,
    )
