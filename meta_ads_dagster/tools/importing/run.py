"""An import from start to end: read, plan, commit, and rebuild the derived tables."""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.errors import SettingsError, suggest
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import Cause, Event, Failure, Notice
from meta_ads_dagster.ledger.messages import describe
from meta_ads_dagster.ledger.store import load_ledger
from meta_ads_dagster.planning.request import Mode, SyncRequest
from meta_ads_dagster.sync.derive import sync_derived
from meta_ads_dagster.sync.lake_state import LakeState, open_lake
from meta_ads_dagster.sync.load import Load
from meta_ads_dagster.sync.rates import sync_rates
from meta_ads_dagster.sync.repair import Writer
from meta_ads_dagster.sync.step import Run, Step, open_step
from meta_ads_dagster.tools.importing.connectors import CONNECTORS, REPORT
from meta_ads_dagster.tools.importing.mapping import REPORTED_OBJECTS, unmatched_entries
from meta_ads_dagster.tools.importing.plan import ImportPlanner, Plan
from meta_ads_dagster.tools.importing.result import ImportResult, TableRead
from meta_ads_dagster.tools.importing.staging import ConnectorExport, stage
from meta_ads_dagster.wording import count

_ATTEMPTS = 5


def import_history(
    settings: Settings,
    lake: Lake,
    write: Writer,
    connector: str,
    folder: Path,
    *,
    accounts: Collection[str] | None = None,
    dry_run: bool = False,
) -> ImportResult:
    """Brings in the days that Meta can no longer answer. It makes no call to Meta.

    Args:
        accounts: None stands for every account in the export that the settings do not exclude.
    """
    if (known := CONNECTORS.get(name := connector.strip().lower())) is None:
        hint = suggest(name, CONNECTORS, otherwise=f"Choose {' or '.join(CONNECTORS)}.")
        raise SettingsError(f"Exports of {connector!r} cannot be imported. {hint}")
    settings.refuse_excluded(accounts or ())
    configs, events = _destinations(settings), list[Event]()
    request = SyncRequest.at(Mode.REFRESH, datetime.now(UTC), load_ledger(lake))
    run = Run(settings, lake, write, request, on_events=events.extend)

    def is_chosen(account: str) -> bool:
        return account in accounts if accounts else account not in settings.excluded_accounts

    with TemporaryDirectory(prefix="meta-ads-import-") as scratch:
        with storage_errors("write", scratch):
            export = stage(known, folder, Path(scratch))

        def plan_for(state: LakeState) -> Plan:
            for config in configs:
                if error := state.error(config):
                    raise LakeError(f"{config.path}: {error} Nothing was imported.") from error
            planner = ImportPlanner(
                settings, export, state, configs, is_chosen, request.now, Path(scratch)
            )
            with storage_errors("read", lake.root):
                return planner.plan()

        plan = plan_for(state := open_lake(lake, settings, [settings.totals, *configs]))
        if plan.loads and not dry_run:
            _apply(run, configs, state, plan, plan_for)
        notes = [*_missing_parts(export), *_missing_accounts(accounts or (), plan.days)]
    errors = describe(
        e
        for e in events
        if isinstance(e, Failure) or (isinstance(e, Notice) and e.cause == Cause.RATES)
    )
    tables = {name: TableRead(t.paths, t.rows) for name, t in export.tables.items() if t.paths}
    return ImportResult(known.name, dry_run, tables, plan.days, dict(plan.objects), notes, errors)


def _destinations(settings: Settings) -> list[TableConfig[Table]]:
    reports = [config for config in settings.reports if config.table.name == REPORT.name]
    if not reports:
        raise SettingsError(
            f"History is imported into {REPORT.name}, which is not enabled. Add it to extra_tables."
        )
    return [*reports, *(c for c in settings.objects if c.table.name in REPORTED_OBJECTS)]


def _missing_parts(export: ConnectorExport) -> Iterator[str]:
    """A note for each thing that the export lacks, which the user may want to add first."""
    connector = export.connector
    for name in ("actions", "action_values", "spend", "impressions"):
        table = connector.action_tables.get(name)
        if table and not export[table].rows:
            yield f"The export has no rows of {table.name}, so {name} is null in its rows."
        elif not table and name not in export.report.columns:
            yield f"The export has no values of {name}, so it is null in its rows."
    for table in connector.action_tables.values():
        if unmatched := unmatched_entries(export, table):
            yield (
                f"{count(unmatched, 'row')} of {table.name} cannot be imported, since "
                f"{connector.report.name} has no row for that ad and day."
            )
    ads = connector.objects["ads"]
    if "adset_id" not in export.report.columns and not export[ads].rows:
        yield f"The export has no {ads.name}, so ads that the lake lacks get no ad set or campaign."


def _missing_accounts(accounts: Collection[str], days: pl.DataFrame) -> Iterator[str]:
    for account in sorted(set(accounts).difference(days[ACCOUNT])):
        yield f"The export has no rows of account {account}."


def _apply(
    run: Run,
    configs: Sequence[TableConfig[Table]],
    planned_on: LakeState,
    plan: Plan,
    plan_for: Callable[[LakeState], Plan],
) -> None:
    """Commits the changes, and has the derived tables follow."""
    settings = run.settings
    for _ in range(_ATTEMPTS):
        with open_step(run, [settings.totals, *configs]) as step:
            if any(
                step.ledger.revision(c.path) != planned_on.ledger.revision(c.path) for c in configs
            ):
                plan, planned_on = plan_for(step.state), step.state
            # If another run's commit came first, the import is planned again against its rows.
            if all([_commit(step, load) for load in plan.loads]):  # noqa: C419
                break
    else:
        raise LakeError("Other runs kept changing the same rows. Import again when they are done.")
    following = {config.path for config in settings.with_downstream(c.path for c in configs)}
    if rates := [config for config in settings.rates if config.path in following]:
        sync_rates(run, rates)
    sync_derived(run, [config for config in settings.derived if config.path in following])


def _commit(step: Step, load: Load) -> bool:
    """Commits the load. False if another run came first, so that it must be planned again."""
    commit = step.load(load)
    purged = load_ledger(step.run.lake).purged_since(step.run.request.began, load.scope)
    wanted = load.scope - Scope.whole(purged)
    return commit is None or commit.won(wanted) == wanted
