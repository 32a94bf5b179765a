"""The asset factory: one daily-partitioned asset for each table of the settings."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import dagster as dg
from msgspec.structs import replace

from meta_ads_dagster.graph.errors import MetaError
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.ledger.events import Event, Failure, HeldBack, Mismatch, Notice
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.messages import describe, name_days
from meta_ads_dagster.ledger.store import load_ledger_for_writing
from meta_ads_dagster.operations.selection import account_notes
from meta_ads_dagster.orchestration.checks import check_specs, run_checks
from meta_ads_dagster.orchestration.partitions import Recorder
from meta_ads_dagster.orchestration.project import Config, Project
from meta_ads_dagster.orchestration.run_scope import LakeView, RunScope, SyncConfig
from meta_ads_dagster.orchestration.runs import CONTAINED
from meta_ads_dagster.planning.state import State, TableState
from meta_ads_dagster.sync.derive import sync_derived
from meta_ads_dagster.sync.objects.step import sync_objects
from meta_ads_dagster.sync.rates import sync_rates
from meta_ads_dagster.sync.reports.step import sync_reports
from meta_ads_dagster.sync.step import Connect, Run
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
        except LakeError as error:
            raise dg.Failure(str(error), allow_retries=False) from None

    return tables


def _materialize(
    context: dg.AssetExecutionContext, project: Project, config: SyncConfig
) -> Iterator[Any]:
    lake = project.lake(context.resources)
    ledger = load_ledger_for_writing(lake)
    scope = RunScope.of(context, config, project, ledger)
    events, errors = _load(context, project, scope, ledger) if scope.tables else ([], [])

    recorder = Recorder(context, project, scope, events)
    view = LakeView.open(scope, lake, [*recorder.tables, *scope.checked_tables])
    failures = [failure for table in scope.tables for failure in _open_failures(view, table)]
    recorded = yield from recorder.record(view, failures)
    repeated_keys = yield from run_checks(context, project, view, recorded)

    if errors:
        raise dg.Failure("\n".join(errors), allow_retries=False)
    _fail_unless_loaded(view, events, failures, repeated_keys)


def _load(
    context: dg.AssetExecutionContext, project: Project, scope: RunScope, ledger: Ledger
) -> tuple[list[Event], list[str]]:
    """Returns what the steps found out, and the errors that stopped one, such as a dead token."""
    events, errors = list[Event](), list[str]()

    def on_events(found: Sequence[Event]) -> None:
        events.extend(found)
        project.on_events(found)
        _log_findings(context, found)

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
    with _logs_forwarded(context):
        for step in _steps(run, scope.tables, project.api(context.resources).get_client):
            try:
                step()
            except MetaError as error:
                errors.append(str(error))
    return events, list(dict.fromkeys(errors))


def _steps(run: Run, tables: Sequence[Config], connect: Connect) -> Iterator[Callable[[], None]]:
    """The steps that load these tables, each after its sources."""
    settings, paths = run.settings, {table.path for table in tables}
    if objects := [table for table in settings.objects if table.path in paths]:
        yield partial(sync_objects, run, objects, connect)
    reports = [table for table in settings.reports if table.path in paths]
    if reports or settings.totals.path in paths:
        yield partial(sync_reports, run, reports, connect)
    if rates := [table for table in settings.rates if table.path in paths]:
        yield partial(sync_rates, run, rates)
    yield partial(sync_derived, run, [table for table in settings.derived if table.path in paths])


def _open_failures(view: LakeView, table: Config) -> Iterator[Failure]:
    """The failures on the run's days. Older ones count too, so no run passes by doing nothing."""
    for state in view.own_states(table):
        failures = [*state.failures, *_skipped(view, table, state)]
        yield from (replace(f, table_path=table.path) for f in failures if f.days & view.scope.days)


def _skipped(view: LakeView, table: Config, state: TableState) -> Iterator[Failure]:
    """Once an account has failed, the later runs of a backfill skip it, and fail for that cause."""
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


def _fail_unless_loaded(
    view: LakeView, events: Sequence[Event], failures: Sequence[Failure], problems: Sequence[str]
) -> None:
    met = [event for event in events if isinstance(event, Failure)]
    missing = (line for table in view.scope.tables for line in _missing_source(view, table))
    problems = [*problems, *missing]
    if not view.scope.is_command:
        # The ledger leaves out an account that Meta never knew, so an alert needs its failure here.
        problems += describe(failure for failure in met if not failure.sequence)
    if lines := dict.fromkeys([*describe([*met, *failures]), *problems]):
        raise dg.Failure("\n".join(lines), {CONTAINED: problems}, allow_retries=False)


def _log_findings(context: dg.AssetExecutionContext, events: Sequence[Event]) -> None:
    warnings = [event for event in events if isinstance(event, Notice | HeldBack)]
    mismatches = [e for e in events if isinstance(e, Mismatch) and e.needs_attention]
    for line in describe([*warnings, *mismatches]):
        context.log.warning(line)
    for line in describe(event for event in events if isinstance(event, Failure)):
        context.log.error(line)


@contextmanager
def _logs_forwarded(context: dg.AssetExecutionContext) -> Iterator[None]:
    """Shows the package's own log, such as its waits for Meta's quota, in the run's log."""

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            context.log.log(record.levelno, record.getMessage())

    logger, handler = logging.getLogger("meta_ads_dagster"), Forwarder()
    logger.setLevel(logger.level or logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
