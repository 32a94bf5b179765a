"""Running a whole sync in this process, as a series of Dagster runs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from uuid import uuid4

import dagster as dg

from meta_ads_dagster.config.credentials import load_connection
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import Event
from meta_ads_dagster.orchestration.assets import build_assets
from meta_ads_dagster.orchestration.build import resources_for, sync_job
from meta_ads_dagster.orchestration.project import Project
from meta_ads_dagster.orchestration.resource import MetaAdsResource
from meta_ads_dagster.orchestration.run_scope import BEGAN_TAG, COMMAND_TAG, UNWATCHED_TAG
from meta_ads_dagster.orchestration.runs import (
    delete_killed_runs,
    run_error,
    run_request,
    shown_as_alive,
    step_error,
)
from meta_ads_dagster.planning.planner import PlannedRun, Planner
from meta_ads_dagster.planning.request import SyncRequest
from meta_ads_dagster.sync.lake_state import LakeState, open_lake
from meta_ads_dagster.wording import name_some

_TRIES = 3
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass
class Outcome:
    """What the runs of a sync had to tell."""

    events: list[Event] = field(default_factory=list)
    """What its steps found out."""
    errors: list[str] = field(default_factory=list)
    """The errors that stopped a step, and the keys that are not unique."""

    def state(self, settings: Settings, lake: Lake) -> LakeState:
        """The lake now. An account that Meta never knew has failed here, and not in the ledger."""
        state = open_lake(lake, settings)
        unrecorded = (event for event in self.events if not event.sequence)
        return replace(state, ledger=state.ledger.after(unrecorded))


def sync_in_process(
    settings: Settings,
    lake: Lake,
    request: SyncRequest,
    accounts: Sequence[str],
    *,
    on_run: Callable[[PlannedRun, int], None],
) -> Outcome:
    """Plans anew after each run, since the run may have found restated days.

    With `DAGSTER_HOME` set, the runs go to that instance and so show in its UI.

    Args:
        on_run: Is told of each run as it begins, and of how many more are planned.
    """
    outcome, tried = Outcome(), list[PlannedRun]()
    project = Project(settings, on_events=outcome.events.extend)
    job, is_watched = _job(project), bool(os.environ.get("DAGSTER_HOME"))
    tags = {BEGAN_TAG: str(request.began)}
    tags |= {} if is_watched else {UNWATCHED_TAG: "true"}
    with dg.DagsterInstance.get() if is_watched else dg.DagsterInstance.ephemeral() as instance:
        delete_killed_runs(instance)
        while True:
            ledger = outcome.state(settings, lake).ledger
            plan = Planner(settings, ledger, request).runs(accounts)
            # A run that lost to another leaves its work due. One that keeps doing so is stuck.
            stuck = [run for run in plan if tried.count(run) >= _TRIES]
            if not (plan := [run for run in plan if run not in stuck]):
                outcome.errors += map(_left_due, stuck)
                return outcome
            tried.append(plan[0])
            on_run(plan[0], len(plan) - 1)
            run = run_request(project, plan[0], request, tags, one_partition=True)
            if not _note_errors(_execute(job, run, instance), outcome):
                return outcome


def _job(project: Project) -> dg.JobDefinition:
    # A command lets the environment win over `.env`, which the resource's variables would not.
    api = MetaAdsResource.of(load_connection(project.settings)).with_defaults_from(project.settings)
    assets = build_assets(project)
    job = sync_job(project, assets)
    repository = dg.create_repository_using_definitions_args(
        "command", [assets], jobs=[job], resources=resources_for(project, api)
    )
    return repository.get_job(job.name)


def _execute(
    job: dg.JobDefinition, run: dg.RunRequest, instance: dg.DagsterInstance
) -> dg.ExecuteInProcessResult:
    run_id = str(uuid4())
    with shown_as_alive(instance, run_id):
        return job.execute_in_process(
            {**run.run_config, **_QUIET},
            instance,
            run_id=run_id,
            asset_selection=run.asset_selection,
            tags={**run.tags, COMMAND_TAG: run_id},
            raise_on_error=False,
        )


def _left_due(run: PlannedRun) -> str:
    tables = name_some(sorted({path for path, _ in run.due}))
    return f"{tables}: still due for {run.days} after a run. Sync again, and see that run's log."


def _note_errors(result: dg.ExecuteInProcessResult, outcome: Outcome) -> bool:
    """Notes the run's errors, and returns whether the sync can go on."""
    events = result.all_events
    errors = [step_error(event) for event in events if event.is_step_failure]
    if not errors:
        errors = [run_error(e) for e in events if e.event_type is dg.DagsterEventType.RUN_FAILURE]
    was_canceled = result.dagster_run.status is dg.DagsterRunStatus.CANCELED
    if was_canceled or any(error.is_interrupt for error in errors):
        raise KeyboardInterrupt
    problems = (problem for error in errors for problem in error.problems)
    outcome.errors = list(dict.fromkeys([*outcome.errors, *problems]))
    return all(error.is_contained for error in errors)
