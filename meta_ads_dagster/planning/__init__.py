"""What is due, and how it is cut into runs. Everything here is pure: it does no I/O."""

from meta_ads_dagster.planning.accounts import NO_ACCOUNTS, account_groups, known_accounts
from meta_ads_dagster.planning.buckets import (
    FIRST_DAY,
    REACH_MONTHS,
    Buckets,
    days_of,
    oldest_day,
)
from meta_ads_dagster.planning.compaction import with_merged_reads
from meta_ads_dagster.planning.derived import followed_sources, needs_rebuild, unbuilt_days
from meta_ads_dagster.planning.due import Due, default_start, first_day, start_date_notices
from meta_ads_dagster.planning.planner import PlannedRun, Planner
from meta_ads_dagster.planning.request import Mode, SyncRequest

__all__ = [
    "FIRST_DAY",
    "NO_ACCOUNTS",
    "REACH_MONTHS",
    "Buckets",
    "Due",
    "Mode",
    "PlannedRun",
    "Planner",
    "SyncRequest",
    "account_groups",
    "days_of",
    "default_start",
    "first_day",
    "followed_sources",
    "known_accounts",
    "needs_rebuild",
    "oldest_day",
    "start_date_notices",
    "unbuilt_days",
    "with_merged_reads",
]
