"""What a sync would do, worked out with no call for a report and no write."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.lake.commits import next_archive_path
from meta_ads_dagster.lake.errors import DefinitionChanged
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.operations.estimate import Estimate, estimate
from meta_ads_dagster.planning.planner import PlannedRun, Planner
from meta_ads_dagster.planning.request import Mode, SyncRequest
from meta_ads_dagster.sync.conversion import is_change_of_form, needs_archive
from meta_ads_dagster.sync.lake_state import LakeState, open_lake


@dataclass(frozen=True)
class SyncPlan:
    runs: Sequence[PlannedRun]
    estimate: Estimate
    table_errors: Mapping[str, str]
    """Why a planned table would fail before any call."""
    notes: Sequence[str]


def plan_sync(
    settings: Settings,
    lake: Lake,
    request: SyncRequest,
    accounts: Sequence[str],
    notes: Sequence[str],
) -> SyncPlan:
    state = open_lake(lake, settings)
    planner = Planner(settings, state.ledger, request)
    runs = planner.runs(accounts)
    planned = {path for run in runs for path in run.paths}
    configs = [
        config for config in settings.tables if config.path in planned and not config.sources
    ]
    errors = {config.path: error for config in configs if (error := state.error(config))}
    if request.mode is Mode.FULL_REFRESH:
        changed = [path for path, error in errors.items() if isinstance(error, DefinitionChanged)]
        notes = [*notes, *_changes(settings, state, changed)]
        errors = {path: error for path, error in errors.items() if path not in changed}
    table_errors = {path: str(error) for path, error in errors.items()}
    return SyncPlan(runs, estimate(planner, state, runs), table_errors, notes)


def _changes(settings: Settings, state: LakeState, paths: Sequence[str]) -> Iterator[str]:
    for path in paths:
        snapshot, table = state.snapshots[path], settings.table(path).table
        if is_change_of_form(snapshot, table):
            yield f"The stored rows of {path} would be converted to the new form."
        if needs_archive(snapshot, table):
            yield f"{path} as it is would be kept as {next_archive_path(state.lake, path)}."
