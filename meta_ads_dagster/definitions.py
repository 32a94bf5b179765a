"""What `dg dev` and `dagster dev` load."""

import atexit
import gc

import dagster as dg

from meta_ads_dagster.orchestration import build_definitions


@dg.definitions
def defs() -> dg.Definitions:
    # The process is a code server or a run. Its many lasting objects are slow to search.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # A process for each step would cost seconds and gain nothing: each step is concurrent inside.
    return dg.Definitions.merge(
        build_definitions(), dg.Definitions(executor=dg.in_process_executor)
    )
