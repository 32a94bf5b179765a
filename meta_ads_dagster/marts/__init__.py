"""The analyst tables: each one's columns, and the Polars query that builds it."""

from collections.abc import Mapping, Sequence

from meta_ads_dagster.catalog.derived import DerivedTable
from meta_ads_dagster.marts.actions import actions
from meta_ads_dagster.marts.ad_days import REPORT
from meta_ads_dagster.marts.alerts.incidents import Watch, ad_alerts
from meta_ads_dagster.marts.alerts.lag import CONVERSION_LAG
from meta_ads_dagster.marts.creative_directory import CREATIVE_DIRECTORY
from meta_ads_dagster.marts.directory import DIRECTORY
from meta_ads_dagster.marts.links import LINKS
from meta_ads_dagster.marts.object_changes import OBJECT_CHANGES
from meta_ads_dagster.marts.pacing import PACING
from meta_ads_dagster.marts.performance import performance
from meta_ads_dagster.marts.targeting import TARGETING


def analyst_tables(
    conversions: Mapping[str, tuple[str, ...]],
    windows: Sequence[str] = REPORT.windows,
    watch: Watch | None = None,
) -> tuple[DerivedTable, ...]:
    """Every analyst table."""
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
        CONVERSION_LAG,
        ad_alerts(watch or Watch()),
    )
