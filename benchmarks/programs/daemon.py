"""The daemon's two kinds of work, one at a time.

`daemon.py tick NAME` evaluates a sensor or a schedule, and prints as JSON the tick's CPU seconds
and the runs that it requests. `daemon.py run RUN_AS_JSON` executes one of them. Like the daemon's
launcher, it does so in a new process that first loads the definitions.
"""

import json
import sys
import time

import dagster as dg

from meta_ads_dagster.definitions import defs


def tick(name: str) -> None:
    given = {"repository_def": definitions.get_repository_def(), "resources": definitions.resources}
    if any(each.name == name for each in definitions.sensors):
        target, build_context = definitions.resolve_sensor_def(name), dg.build_sensor_context
    else:
        target, build_context = definitions.resolve_schedule_def(name), dg.build_schedule_context
    with build_context(instance, **given) as context:
        began = time.process_time()
        requests = target.evaluate_tick(context).run_requests or []
        cpu = time.process_time() - began
    runs = [
        {
            "job": request.job_name or target.job_name,
            "assets": [key.path for key in request.asset_selection or ()],
            "config": request.run_config,
            "tags": request.tags,
        }
        for request in requests
    ]
    print(json.dumps({"cpu": cpu, "runs": runs}))


def run(job: str, assets: list[list[str]], config: dict, tags: dict[str, str]) -> None:
    selection = [*map(dg.AssetKey, assets)] or None
    resolved = definitions.resolve_job_def(job)
    resolved.execute_in_process(config, instance, asset_selection=selection, tags=tags)


definitions = defs()
with dg.DagsterInstance.get() as instance:
    if sys.argv[1] == "tick":
        tick(sys.argv[2])
    else:
        run(**json.loads(sys.argv[2]))
