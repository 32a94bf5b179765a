"""Running a whole sync in this process, as a series of Dagster runs."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from uuid import uuid4

import dagster as dg

from meta_ads_dagster.config.credentials import load_connection
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.operations.sync import Sync
from meta_ads_dagster.orchestration.build import assets_and_job
from meta_ads_dagster.orchestration.project import Command, Project
from meta_ads_dagster.orchestration.run_errors import run_error, step_error
from meta_ads_dagster.orchestration.runs import delete_killed_runs, run_request, shown_as_alive
from meta_ads_dagster.planning.planner import PlannedRun, Planner
from meta_ads_dagster.wording import name_some

_TRIES = 3
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def sync_in_process(sync: Sync, on_run: Callable[[PlannedRun, int], None]) -> Planner:
    """Runs until nothing is due, and returns a planner for the lake as the runs have left it.

    It plans anew after each run, since the run may have found restated days. With `DAGSTER_HOME`
    set, the runs go to that instance and so show in its UI.

    Args:
        on_run: Is told of each run as it begins, and of how many more are planned.
    """
    settings, is_persistent = sync.settings, bool(os.environ.get("DAGSTER_HOME"))
    connect = partial(GraphClient, load_connection(settings), settings.max_wait_minutes * 60)
    command = Command(sync.request.began, connect, sync.events.extend, is_persistent)
    project = Project(settings, command=command)
    job, tried = _resolved_job(project), list[PlannedRun]()
    try:
        sync.record_start()
    except LakeError as error:
        sync.errors.append(str(error))
        return sync.planner()
    with dg.DagsterInstance.get() if is_persistent else dg.DagsterInstance.ephemeral() as instance:
        delete_killed_runs(instance)
        while True:
            plan = (planner := sync.planner()).runs(sync.accounts)
            # A run that lost to another leaves its work due. One that keeps doing so is stuck.
            stuck = [run for run in plan if tried.count(run) >= _TRIES]
            if not (plan := [run for run in plan if run not in stuck]):
                sync.errors += map(_left_due, stuck)
                return planner
            tried.append(plan[0])
            on_run(plan[0], len(plan) - 1)
            run = run_request(project, plan[0], sync.request, {}, one_partition=True)
            if not _note_errors(_execute(job, run, instance), sync):
                return sync.planner()


def _resolved_job(project: Project) -> dg.JobDefinition:
    definitions, job = assets_and_job(project)
    repository = dg.create_repository_using_definitions_args(
        "command", definitions.assets, jobs=[job], resources=definitions.resources
    )
    return repository.get_job(job.name)


def _execute(
    job: dg.JobDefinition, run: dg.RunRequest, instance: dg.DagsterInstance
) -> dg.ExecuteInProcessResult:
    run_id = str(uuid4())
    with shown_as_alive(instance, run_id), warnings.catch_warnings():
        # Where a loop is already running, Dagster cannot shut down its own, which is idle.
        warnings.filterwarnings("ignore", "coroutine .*shutdown_asyncgens", RuntimeWarning)
        return job.execute_in_process(
            {**run.run_config, **_QUIET},
            instance,
            run_id=run_id,
            asset_selection=run.asset_selection,
            tags=run.tags,
            raise_on_error=False,
        )


def _left_due(run: PlannedRun) -> str:
    tables = name_some(sorted({path for path, _ in run.due}))
    return f"{tables}: still due for {run.days} after a run. Sync again, and see that run's log."


def _note_errors(result: dg.ExecuteInProcessResult, sync: Sync) -> bool:
    """Notes the run's errors, and returns whether the sync can go on."""
    events = result.all_events
    errors = [step_error(event) for event in events if event.is_step_failure]
    if not errors:
        errors = [run_error(e) for e in events if e.event_type is dg.DagsterEventType.RUN_FAILURE]
    was_canceled = result.dagster_run.status is dg.DagsterRunStatus.CANCELED
    if was_canceled or any(error.is_interrupt for error in errors):
        raise KeyboardInterrupt
    problems = (problem for error in errors for problem in error.problems)
    sync.errors = list(dict.fromkeys([*sync.errors, *problems]))
    return all(error.is_contained for error in errors)
