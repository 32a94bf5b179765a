"""An import from start to end: read, plan, commit, and rebuild the derived tables."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from meta_ads_dagster.catalog import REPORT_MONTH, Table
from meta_ads_dagster.config import Settings, SettingsError, TableConfig, suggest
from meta_ads_dagster.lake import (
    ACCOUNT,
    DAY,
    NO_DAYS,
    Days,
    Lake,
    LakeError,
    Scope,
    Slice,
    TableBatch,
    commit,
    conform,
    storage_errors,
    stored_rows,
)
from meta_ads_dagster.ledger import (
    Cause,
    Failure,
    Invalidation,
    LakeState,
    Notice,
    append,
    load_ledger,
    open_lake,
    write_event,
)
from meta_ads_dagster.operations.wording import count
from meta_ads_dagster.planning import Mode, SyncRequest
from meta_ads_dagster.sync import SyncContext, sync_derived, undo_purged
from meta_ads_dagster.tools.importing.connectors import CONNECTORS, REPORT
from meta_ads_dagster.tools.importing.mapping import REPORTED_OBJECTS, unmatched_entries
from meta_ads_dagster.tools.importing.plan import Change, ImportPlanner
from meta_ads_dagster.tools.importing.result import ImportResult, TableRead
from meta_ads_dagster.tools.importing.staging import ConnectorExport, stage


def import_history(
    settings: Settings,
    lake: Lake,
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
    configs, began = _destinations(settings), datetime.now(UTC)

    def is_chosen(account: str) -> bool:
        return account in accounts if accounts else account not in settings.excluded_accounts

    with TemporaryDirectory(prefix="meta-ads-import-") as scratch:
        with storage_errors("write", scratch):
            export = stage(known, folder, Path(scratch))
        now, state = datetime.now(UTC), _opened(lake, configs)
        with storage_errors("read", lake.root):
            plan = ImportPlanner(export, state, configs, is_chosen, now, Path(scratch)).plan()
        notes = [*_missing_parts(export), *_missing_accounts(accounts or (), plan.days)]
        errors = _apply(settings, lake, plan.changes, began) if plan.changes and not dry_run else []

    objects = Counter[str]()
    for change in plan.changes:
        if not change.config.table.has_days:
            objects[change.config.table.name] += change.rows
    tables = {name: TableRead(t.paths, t.rows) for name, t in export.tables.items() if t.paths}
    return ImportResult(known.name, dry_run, tables, plan.days, dict(objects), notes, errors)


def _destinations(settings: Settings) -> list[TableConfig[Table]]:
    reports = [config for config in settings.reports if config.table.name == REPORT.name]
    if not reports:
        raise SettingsError(
            f"History is imported into {REPORT.name}, which is not enabled. Add it to extra_tables."
        )
    return [*reports, *(c for c in settings.objects if c.table.name in REPORTED_OBJECTS)]


def _opened(lake: Lake, configs: Sequence[TableConfig[Table]]) -> LakeState:
    state = open_lake(lake, configs)
    for config in configs:
        if error := state.error(config):
            raise LakeError(f"{config.path}: {error} Nothing was imported.") from error
    return state


def _missing_parts(export: ConnectorExport) -> Iterator[str]:
    """What the export lacks is null, which the user may want to fix first."""
    connector = export.connector
    for name in ("actions", "action_values"):
        table = connector.action_tables.get(name)
        if table and not export[table].rows:
            yield f"The export has no rows of {table.name}, so {name} is null in its rows."
        elif not table and name not in export.report.columns:
            yield f"The export has no column {name}, so it is null in its rows."
    for name in ("spend", "impressions"):
        if name not in export.report.columns:
            yield f"The export has no column {name}, so it is null in its rows."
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


def _apply(settings: Settings, lake: Lake, changes: Sequence[Change], began: datetime) -> list[str]:
    """Commits the changes, and returns the errors of the derived tables."""
    paths = {change.config.path for change in changes}
    derived: list[str] = []
    for config in settings.derived:
        if {*paths, *derived}.intersection(config.sources):
            derived.append(config.path)

    def context(of: Collection[str]) -> SyncContext:
        request = SyncRequest(Mode.REFRESH, datetime.now(UTC))
        return SyncContext.open(settings, lake, request, of, NO_DAYS)

    def outdated() -> list[Invalidation]:
        return [Invalidation(at=datetime.now(UTC), table_path=path) for path in derived]

    # Opening records any change by another program, which the events below would otherwise hide.
    versions = {path: each.version for path, each in context(paths).state.snapshots.items()}
    if derived:
        # However the import ends, the next sync then rebuilds them.
        append(lake, outdated())
    for change in changes:
        path = change.config.path
        done = commit(lake, _batch(lake, change, versions.get(path, -1)))
        versions[path] = done.snapshot.version
        append(lake, [write_event(path, done.snapshot), *outdated()])
        undo_purged(lake, load_ledger(lake), [done], set(), began)

    # One at a time, since one may be built from another.
    steps = (sync_derived(context([path]), partial(commit, lake)) for path in derived)
    events = [event for step in steps for event in step.events]
    problems = (
        e
        for e in events
        if isinstance(e, Failure) or (isinstance(e, Notice) and e.cause == Cause.RATES)
    )
    return sorted({f"{e.table_path}: {e.message}" for e in problems})


def _batch(lake: Lake, change: Change, base_version: int) -> TableBatch:
    """The changed rows, with the stored ones that share their accounts and days."""
    path, table = change.config.path, change.config.table
    now, rows = datetime.now(UTC), pl.scan_parquet(change.file, glob=False)
    if table.has_days:
        days = rows.group_by(ACCOUNT).agg(pl.col(DAY).unique()).collect().rows()
        scope = Scope({account: Slice(now, Days.of(some)) for account, some in days})
        near = pl.col(REPORT_MONTH) == f"{scope.days.first:%Y-%m}"
    else:
        accounts = rows.select(pl.col(ACCOUNT).unique()).collect().to_series()
        scope, near = Scope(dict.fromkeys(accounts, Slice(now))), pl.lit(True)
    if snapshot := lake.open(path):
        stored = stored_rows(snapshot, table).filter(near, scope.contains())
        kept = stored.join(rows, on=table.key, how="anti")
        rows = pl.concat([kept, conform(rows, stored.collect_schema())])
    return TableBatch(path, table, rows, scope, base_version)
