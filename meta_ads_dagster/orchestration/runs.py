"""Dagster's runs: how a planned run is requested, and which are under way."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import dagster as dg
from filelock import FileLock, Timeout

from meta_ads_dagster.ledger.events import Refresh
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.orchestration.project import Project
from meta_ads_dagster.orchestration.run_scope import GROUP_TAG, MODE_TAG, PART_TAG, REFRESH_TAG
from meta_ads_dagster.planning.planner import PlannedRun
from meta_ads_dagster.planning.request import (
    Mode,
    SyncRequest,
    account_groups,
    unrecorded_refreshes,
)

log = logging.getLogger(__name__)

_Status = dg.DagsterRunStatus
FINISHED = [_Status.SUCCESS, _Status.FAILURE, _Status.CANCELED]
_UNFINISHED = [status for status in _Status if status not in FINISHED]
_PRIORITIES = {Mode.REFRESH: 2, Mode.REREAD: 2, Mode.AUDIT: 1, Mode.REPAIR: -1}
"""A backfill's runs have the default of 0, so they hold up only repairs."""
_TIME_BESIDES_READING = timedelta(minutes=90)


def run_request(
    project: Project,
    run: PlannedRun,
    request: SyncRequest,
    tags: dict[str, str],
    run_key: str | None = None,
    *,
    one_partition: bool = False,
) -> dg.RunRequest:
    """The planned run, as Dagster takes it.

    Args:
        one_partition: Dagster announces every partition of a range, which costs as much as
            recording it. A run of one partition gets its days as config, and records what changed.
    """
    tables = [project.settings.table(path) for path in run.paths]
    config = {"accounts": run.accounts, "mode": request.mode.value, **request.bounds}
    # An account that is ahead of UTC has a day for which there is no partition yet.
    first, last = (min(day, datetime.now(UTC).date()) for day in (run.days.first, run.days.last))
    if one_partition:
        config["days"], first = run.days.isoformat(), last
    return dg.RunRequest(
        run_key=run_key,
        asset_selection=[project.key(table) for table in tables],
        asset_check_keys=[check for table in tables for check in project.checks_of(table)],
        run_config={"ops": {project.op_name: {"config": config}}},
        tags={
            "dagster/asset_partition_range_start": first.isoformat(),
            "dagster/asset_partition_range_end": last.isoformat(),
            MODE_TAG: request.mode.value,
            PART_TAG: "objects" if run.reads_objects else "reports",
            **tags,
        },
    )


def unrecorded_refreshes_of(project: Project, run: dg.DagsterRun, ledger: Ledger) -> list[Refresh]:
    """The ledger's events for the refresh that a run is to do, unless it has them."""
    if not run.tags.keys() >= {REFRESH_TAG, MODE_TAG}:
        return []
    ops: Any = run.run_config.get("ops", {})
    own, selected = ops.get(project.op_name, {}).get("config", {}), run.asset_selection
    paths = (path for path, spec in project.specs.items() if not selected or spec.key in selected)
    mode, began = Mode(run.tags[MODE_TAG]), int(run.tags[REFRESH_TAG])
    return unrecorded_refreshes(ledger, mode, began, paths, own.get("accounts", ()))


def groups_of(project: Project, accounts: Sequence[str]) -> dict[str, Sequence[str]]:
    """The accounts that share their runs, by the value of those runs' `GROUP_TAG`."""
    groups = account_groups(project.settings, accounts)
    return {project.name(str(number)): group for number, group in enumerate(groups, 1)}


def queue_tags(group: str, mode: Mode) -> dict[str, str]:
    """The tags by which the queue runs one run of a group at a time, the most urgent first."""
    return {GROUP_TAG: group, "dagster/priority": str(_PRIORITIES[mode])}


def pending_runs(instance: dg.DagsterInstance, project: Project, job: str) -> list[dg.DagsterRun]:
    """The job's runs that are queued or under way."""
    delete_killed_runs(instance)
    return _pending(instance, project, dg.RunsFilter(job_name=job, statuses=_UNFINISHED))


def planned_by_other_runs(context: dg.AssetExecutionContext, project: Project) -> set[str]:
    """The tables that another run, queued or under way, is going to materialize."""
    last_runs = {
        path: entry.last_run_id
        for path, entry in _asset_entries(context.instance, project).items()
        if entry.last_run_id not in (None, context.run.run_id)
    }
    if not last_runs:
        return set()
    wanted = dg.RunsFilter(run_ids=sorted(set(last_runs.values())), statuses=_UNFINISHED)
    pending = {run.run_id for run in _pending(context.instance, project, wanted)}
    return {path for path, run_id in last_runs.items() if run_id in pending}


def latest_materializations(
    instance: dg.DagsterInstance, project: Project
) -> dict[str, dg.AssetMaterialization]:
    """Each table's latest materialization, by its folder, if it has one."""
    return {
        path: entry.last_materialization.get_dagster_event().event_specific_data.materialization
        for path, entry in _asset_entries(instance, project).items()
        if entry.last_materialization
    }


def _asset_entries(instance: dg.DagsterInstance, project: Project) -> dict[str, Any]:
    paths = {spec.key: path for path, spec in project.specs.items()}
    entries = (record.asset_entry for record in instance.get_asset_records(list(paths)))
    return {paths[entry.asset_key]: entry for entry in entries}


def _pending(
    instance: dg.DagsterInstance, project: Project, unfinished: dg.RunsFilter
) -> list[dg.DagsterRun]:
    """The unfinished runs within their time limit. A killed worker leaves its run `STARTED`."""
    limit = timedelta(minutes=project.settings.account_minutes) + _TIME_BESIDES_READING
    return [
        record.dagster_run
        for record in instance.get_run_records(unfinished)
        if record.dagster_run.status is _Status.QUEUED
        or record.update_timestamp > datetime.now(UTC) - limit
    ]


@contextmanager
def shown_as_alive(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Holds a lock for a command's run. The operating system frees it however the process ends."""
    if not (folder := _lock_folder()):
        yield
        return
    folder.mkdir(exist_ok=True)
    try:
        with FileLock(folder / run_id):
            yield
    finally:
        delete_killed_runs(instance)


def delete_killed_runs(instance: dg.DagsterInstance) -> None:
    """Deletes the runs of killed commands, since Dagster's public API cannot fail them.

    The lake keeps what the run had committed, and the next run records those partitions.
    """
    folder = _lock_folder()
    for file in folder.glob("*") if folder else ():
        try:
            with FileLock(file, blocking=False):
                run = instance.get_run_by_id(file.name)
                if run and not run.is_finished:
                    instance.delete_run(run.run_id)
                    log.warning("Deleted run %s, whose command was killed.", run.run_id)
        except (Timeout, PermissionError):
            continue
        file.unlink(missing_ok=True)


def _lock_folder() -> Path | None:
    home = os.environ.get("DAGSTER_HOME")
    return Path(home).expanduser() / "meta_ads_commands" if home else None
