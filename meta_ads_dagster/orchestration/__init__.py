"""Everything that Dagster sees: resources, assets, checks, jobs, schedules and sensors.

A run goes through `run_scope` (what it was asked), `assets` (the load), `partitions` (which days
are recorded) and `checks`. `automation/` requests the runs.
"""

from meta_ads_dagster.orchestration.build import build_definitions
from meta_ads_dagster.orchestration.component import MetaAdsComponent
from meta_ads_dagster.orchestration.in_process import sync_in_process
from meta_ads_dagster.orchestration.io_manager import DeltaIOManager
from meta_ads_dagster.orchestration.resource import MetaAdsResource

__all__ = [
    "DeltaIOManager",
    "MetaAdsComponent",
    "MetaAdsResource",
    "build_definitions",
    "sync_in_process",
]
