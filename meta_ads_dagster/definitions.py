"""What `dg dev` and `dagster dev` load."""

import dagster as dg

from meta_ads_dagster.collector import collect_seldom_until_exit
from meta_ads_dagster.orchestration import build_definitions


@dg.definitions
def defs() -> dg.Definitions:
    collect_seldom_until_exit()  # The process is a code server or a run.
    # A process for each step would cost seconds and gain nothing: each step is concurrent inside.
    return dg.Definitions.merge(
        build_definitions(), dg.Definitions(executor=dg.in_process_executor)
    )
