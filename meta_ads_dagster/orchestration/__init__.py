"""Everything that Dagster sees: resources, assets, checks, jobs, schedules and sensors.

`assets` is a run from start to end. It calls on `run_scope` (what the run was asked), `partitions`
(which days are recorded) and `checks`. `automation/` and `in_process` request the runs.
"""

from meta_ads_dagster.orchestration.build import MetaAdsComponent, build_definitions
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
