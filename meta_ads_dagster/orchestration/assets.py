"""The asset factory: one daily-partitioned asset for each table of the settings."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dagster as dg
from msgspec.structs import replace

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.graph.errors import TokenRejected
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.ledger.events import Cause, Event, Failure, HeldBack, Mismatch, Notice
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.messages import describe, name_days
from meta_ads_dagster.ledger.store import append, load_ledger_for_writing
from meta_ads_dagster.operations.accept import accepted, to_accept
from meta_ads_dagster.operations.notes import account_notes
from meta_ads_dagster.orchestration.checks import check_specs, run_checks
from meta_ads_dagster.orchestration.partitions import LakeView, Recorder
from meta_ads_dagster.orchestration.project import Config, Project
from meta_ads_dagster.orchestration.run_errors import CONTAINED
from meta_ads_dagster.orchestration.run_scope import RunScope, SyncConfig
from meta_ads_dagster.orchestration.runs import unrecorded_refreshes_of
from meta_ads_dagster.planning.planner import Planner
from meta_ads_dagster.planning.request import Mode
from meta_ads_dagster.planning.state import State, TableState
from meta_ads_dagster.sync.lake_state import open_lake
from meta_ads_dagster.sync.progress import forwarded_log
from meta_ads_dagster.sync.step import Run
from meta_ads_dagster.sync.tables import load_tables
from meta_ads_dagster.wording import name_accounts

_MOST_DAYS_PER_BACKFILL_RUN = 366


def build_assets(project: Project) -> dg.AssetsDefinition:
    """One multi-asset, so that the tables share requests and throttles."""
    io_manager_key = project.name("io_manager")

    @dg.multi_asset(
        name=project.op_name,
        specs=[spec.with_io_manager_key(io_manager_key) for spec in project.specs.values()],
        check_specs=check_specs(project, project.settings.tables),
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.multi_run(_MOST_DAYS_PER_BACKFILL_RUN),
        required_resource_keys=project.resource_keys,
    )
    def tables(context: dg.AssetExecutionContext, config: SyncConfig) -> Iterator[Any]:
        """Loads the selected tables, records their partitions and runs their checks.

        A failed account or table stops nothing else. The run fails at its end.
        """
        try:
            yield from _materialize(context, project, config)
        except (LakeError, SettingsError) as error:
            raise dg.Failure(str(error), allow_retries=False) from None

    return tables


def _materialize(
    context: dg.AssetExecutionContext, project: Project, config: SyncConfig
) -> Iterator[Any]:
    lake = project.lake(context.resources)
    ledger = load_ledger_for_writing(lake)
    scope = RunScope.of(context, config, project, ledger)
    if refreshes := unrecorded_refreshes_of(project, context.run, ledger):
        append(lake, refreshes, since=ledger.version)
    with _acceptance_logged(context, project, scope, ledger):
        events, errors = _load(context, project, scope, ledger) if scope.tables else ([], [])

    recorder = Recorder(context, project, scope, events)
    view = LakeView.open(scope, lake, [*recorder.tables, *scope.checked_tables])
    failures = [failure for table in scope.tables for failure in _open_failures(view, table)]
    recorded = yield from recorder.record(view, failures)
    repeated_keys = yield from run_checks(context, project, view, recorder.tables, recorded)

    if errors:
        raise dg.Failure("\n".join(errors), allow_retries=False)
    problems = [
        *repeated_keys,
        *(p for table in scope.tables for p in _missing_source(view, table)),
    ]
    new_failures = [event for event in events if isinstance(event, Failure)]
    if not project.command:
        # The ledger has nothing of an account that Meta never knew, so its alert starts here.
        problems += describe(failure for failure in new_failures if not failure.is_stored)
    if lines := dict.fromkeys([*describe([*new_failures, *failures]), *problems]):
        raise dg.Failure("\n".join(lines), {CONTAINED: problems}, allow_retries=False)


def _load(
    context: dg.AssetExecutionContext, project: Project, scope: RunScope, ledger: Ledger
) -> tuple[list[Event], list[str]]:
    """Loads the tables, and returns the ledger's new events and any errors besides those."""
    events, command = list[Event](), project.command

    def on_events(found: Sequence[Event]) -> None:
        events.extend(found)
        if command:
            command.on_events(found)
        _log_problems(context, found)

    settings, io_manager = project.settings, project.io_manager(context.resources)
    run = Run(
        settings,
        io_manager.lake,
        io_manager.write,
        scope.request,
        days=scope.days_to_read(ledger),
        accounts=scope.accounts,
        run_id=context.run.run_id,
        on_events=on_events,
    )
    for notice in (*settings.notices, *account_notes(settings, scope.own_accounts(ledger))):
        context.log.warning(notice)
    connect = command.connect if command else project.api(context.resources).get_client
    with forwarded_log(context.log.log):
        errors = load_tables(run, {table.path for table in scope.tables}, connect)
    if any(isinstance(each, Failure) and each.cause is Cause.TOKEN for each in events):
        errors = [error for error in errors if not isinstance(error, TokenRejected)]
    return events, list(dict.fromkeys(map(str, errors)))


def _open_failures(view: LakeView, table: Config) -> Iterator[Failure]:
    """The open failures on the run's days, older ones too, so that no run passes by skipping."""
    for state in view.own_states(table):
        failures = [*state.failures, *_skipped(view, table, state)]
        yield from (replace(f, table_path=table.path) for f in failures if f.days & view.scope.days)


def _skipped(view: LakeView, table: Config, state: TableState) -> Iterator[Failure]:
    """The failure of an earlier run of the backfill, for which this run skipped the account."""
    request, due = view.scope.request, view.due(state.account)
    earlier = (each for each in due.history(table).failures if each.began >= request.began)
    if request.mode.rereads and (cause := next(earlier, None)):
        asked = request.among(state.wanted, due.today)
        yield replace(cause, days=asked - due.read_in_this_sync(table))


def _missing_source(view: LakeView, table: Config) -> Iterator[str]:
    """Says so if a derived table was asked for days that its source has never loaded."""
    scope = view.scope
    if not (table.sources and scope.request.mode.rereads):
        return
    source = scope.settings.table(table.sources[0])
    lacking = [state for state in view.own_states(source) if state.of(State.MISSING) & scope.days]
    if lacking and source not in scope.tables:
        accounts = name_accounts([state.account for state in lacking])
        days = name_days(Days.union(state.of(State.MISSING) for state in lacking) & scope.days)
        yield (
            f"{table.path} was not built for {accounts} on {days}, because {source.path} does not "
            f"have those days. Check the account, or materialize {source.path} first."
        )


def _log_problems(context: dg.AssetExecutionContext, events: Sequence[Event]) -> None:
    warnings = [event for event in events if isinstance(event, Notice | HeldBack)]
    mismatches = [e for e in events if isinstance(e, Mismatch) and e.needs_attention]
    for line in describe([*warnings, *mismatches]):
        context.log.warning(line)
    for line in describe(event for event in events if isinstance(event, Failure)):
        context.log.error(line)


@contextmanager
def _acceptance_logged(
    context: dg.AssetExecutionContext, project: Project, scope: RunScope, ledger: Ledger
) -> Iterator[None]:
    """A run by hand in the mode `accept` logs what `meta-ads accept` would print."""
    if scope.is_planned or scope.request.mode is not Mode.ACCEPT:
        yield
        return
    paths = frozenset(table.path for table in scope.tables)
    request = dataclasses.replace(scope.request, tables=paths, days=scope.days_to_read(ledger))
    before = open_lake(project.lake(context.resources), scope.settings, ledger=ledger)
    planned = to_accept(before, request, scope.own_accounts(ledger), with_damage=False)
    yield
    after = Planner(scope.settings, open_lake(before.lake, scope.settings).ledger, request)
    for line in [*accepted(planned, before, after).lines()] or ["Nothing was held back."]:
        context.log.info(line)
