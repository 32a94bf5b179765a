"""The asset factory: one daily-partitioned asset for each table of the settings."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

import dagster as dg

from meta_ads_dagster.catalog import Table
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.graph import MetaError
from meta_ads_dagster.lake import LakeError
from meta_ads_dagster.ledger import (
    Event,
    Failure,
    HeldBack,
    Ledger,
    Mismatch,
    Notice,
    describe,
    load_ledger_for_writing,
    name_some,
    open_lake,
)
from meta_ads_dagster.orchestration.checks import UNIQUE_KEYS, check_names, check_specs, run_checks
from meta_ads_dagster.orchestration.failures import CONTAINED
from meta_ads_dagster.orchestration.partitions import Partitions, unfinished_work
from meta_ads_dagster.orchestration.project import Project
from meta_ads_dagster.orchestration.run_scope import RunScope, SyncConfig
from meta_ads_dagster.planning import TableState, table_states
from meta_ads_dagster.sync.derive import sync_derived
from meta_ads_dagster.sync.objects.step import sync_objects
from meta_ads_dagster.sync.rates import sync_rates
from meta_ads_dagster.sync.reports.step import sync_reports
from meta_ads_dagster.sync.step import Run

_MOST_DAYS_PER_BACKFILL_RUN = 366
_Configs = Sequence[TableConfig[Table]]


def build_assets(project: Project) -> dg.AssetsDefinition:
    """One multi-asset, so that the tables share requests and throttles."""
    settings, io_manager_key = project.settings, project.name("io_manager")

    @dg.multi_asset(
        name=project.op_name,
        specs=[spec.with_io_manager_key(io_manager_key) for spec in project.specs.values()],
        check_specs=[spec for config in settings.tables for spec in check_specs(project, config)],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.multi_run(_MOST_DAYS_PER_BACKFILL_RUN),
        required_resource_keys=project.resource_keys,
    )
    def tables(context: dg.AssetExecutionContext, config: SyncConfig) -> Iterator[Any]:
        """Loads the selected tables, records their partitions and runs their checks.

        A failed account or table stops nothing else. The run fails at its end.
        """
        keys, lake = context.selected_asset_keys, project.lake(context.resources)
        selected = [each for each in settings.tables if project.specs[each.path].key in keys]
        try:
            ledger = load_ledger_for_writing(lake)
            scope = RunScope.of(context, config, settings, ledger)
            events, errors = _load(context, project, scope, ledger, selected)
            yield from _report(context, project, scope, selected, events, errors)
        except LakeError as error:
            raise dg.Failure(str(error), allow_retries=False) from None

    return tables


def _load(
    context: dg.AssetExecutionContext,
    project: Project,
    scope: RunScope,
    ledger: Ledger,
    selected: _Configs,
) -> tuple[list[Event], list[str]]:
    """Returns what the steps found out, and the errors that stopped one, such as a dead token."""
    settings, events, errors = project.settings, list[Event](), list[str]()
    if not selected:
        return events, errors
    if not scope.days:
        raise dg.Failure(
            "The run has no partition. Choose a partition or a range of them, as with "
            "--partition or --partition-range.",
            allow_retries=False,
        )
    _warn_of_settings(context, project, scope)

    def on_events(recorded: Sequence[Event]) -> None:
        events.extend(recorded)
        project.on_events(recorded)
        doubts = (e for e in recorded if isinstance(e, Notice | HeldBack | Mismatch))
        for line in describe(e for e in doubts if not isinstance(e, Mismatch) or e.needs_attention):
            context.log.warning(line)
        for line in describe(event for event in recorded if isinstance(event, Failure)):
            context.log.error(line)

    io_manager, connect = (
        project.io_manager(context.resources),
        project.api(context.resources).get_client,
    )
    days = scope.days_to_read(settings, ledger)
    run = Run(
        settings,
        io_manager.lake,
        io_manager.write,
        scope.request,
        days,
        scope.accounts,
        context.run.run_id,
        on_events,
    )
    paths = {config.path for config in selected}
    steps = []
    if objects := [config for config in settings.objects if config.path in paths]:
        steps.append(partial(sync_objects, run, objects, connect))
    reports = [config for config in settings.reports if config.path in paths]
    if reports or settings.totals.path in paths:
        steps.append(partial(sync_reports, run, reports, connect))
    if rates := [config for config in settings.rates if config.path in paths]:
        steps.append(partial(sync_rates, run, rates))
    steps.append(partial(sync_derived, run, [c for c in settings.derived if c.path in paths]))
    with _logs_forwarded(context):
        for step in steps:
            try:
                step()
            except MetaError as error:
                errors.append(str(error))
    return events, list(dict.fromkeys(errors))


def _report(
    context: dg.AssetExecutionContext,
    project: Project,
    scope: RunScope,
    selected: _Configs,
    events: Sequence[Event],
    errors: Sequence[str],
) -> Iterator[Any]:
    """Tells Dagster the state of the tables, and fails the run unless its days are loaded."""
    settings, now = project.settings, datetime.now(UTC)
    checks = [
        (config, name)
        for config in settings.tables
        for name in check_names(settings, config)
        if dg.AssetCheckKey(project.specs[config.path].key, name)
        in context.selected_asset_check_keys
        if scope.is_watched or name == UNIQUE_KEYS
    ]
    partitions = Partitions(context, project, scope, events)
    shown = partitions.tables_to_record(selected) if scope.is_watched and selected else []
    paths = {config.path for config in (*selected, *shown, *(config for config, _ in checks))}
    state = open_lake(project.lake(context.resources), settings.with_upstream(paths))
    accounts = scope.all_accounts(settings, state.ledger)

    @cache
    def states_of(path: str) -> list[TableState]:
        return table_states(settings, state.ledger, settings.table(path), accounts, now)

    failures = [event for event in events if isinstance(event, Failure)]
    # The ledger leaves out an account that Meta never knew, so an alert needs its failure here.
    problems = describe(each for each in failures if not (each.sequence or scope.is_command))
    left = {c.path: unfinished_work(settings, state.ledger, scope, c, states_of) for c in selected}
    for config in shown:
        yield from partitions.record(state, config, states_of(config.path), left.get(config.path))
    for result in run_checks(project, scope, state, states_of, checks):
        yield result
        if result.check_name == UNIQUE_KEYS and result.severity is dg.AssetCheckSeverity.ERROR:
            table = result.asset_key.to_user_string() if result.asset_key else ""
            problems.append(f"{table}: {result.description}")
    if errors:
        raise dg.Failure("\n".join(errors), allow_retries=False)
    for work in left.values():
        failures += work.failures
        problems += work.problems
    if failures or problems:
        description = "\n".join(dict.fromkeys([*describe(failures), *problems]))
        raise dg.Failure(description, {CONTAINED: problems}, allow_retries=False)


def _warn_of_settings(context: dg.AssetExecutionContext, project: Project, scope: RunScope) -> None:
    settings = project.settings
    for notice in settings.notices:
        context.log.warning(notice)
    unknown = sorted(set(scope.accounts or ()) - set(settings.accounts))
    if unknown and not settings.all_accounts:
        context.log.warning(
            f"Account {name_some(unknown)} is not in the settings, so only this run loads it."
        )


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
