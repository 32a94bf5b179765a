"""Deciding which partitions turn green, and telling Dagster.

A day is green once the table holds it for every account. An asset's output would mark the run's
whole range, so a range that is only partly loaded is marked day by day instead.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, Self

import dagster as dg

from meta_ads_dagster.catalog import Table
from meta_ads_dagster.config import Settings, TableConfig
from meta_ads_dagster.lake import NO_DAYS, Days, LakeError, Snapshot, storage_errors, stored_rows
from meta_ads_dagster.ledger import Failure, Ledger, name_accounts
from meta_ads_dagster.operations.day_figures import DayFigures, figures_by_day
from meta_ads_dagster.operations.table_state import TableState, table_states
from meta_ads_dagster.orchestration.project import Project
from meta_ads_dagster.orchestration.run_scope import RunScope

Metadata = dict[str, Any]

_GREEN_OR_UNDER_WAY = (dg.AssetPartitionStatus.MATERIALIZED, dg.AssetPartitionStatus.IN_PROGRESS)


@dataclass(frozen=True)
class TableProgress:
    """How far a run has brought one table."""

    states: Sequence[TableState]
    loaded: Days
    """The partitions that the table holds for every account that is not lost."""
    done: Days
    """Those of `loaded` for which the run also did what it was asked."""
    lost: Sequence[str]
    failures: Sequence[Failure]
    """What keeps days of the run's own accounts from being done."""
    unread: dict[str, Days]
    """By account, the days that the run should have read and did not, although none failed."""

    @classmethod
    def of(
        cls, settings: Settings, ledger: Ledger, scope: RunScope, config: TableConfig[Table]
    ) -> Self:
        accounts, own = scope.all_accounts(settings, ledger), scope.own_accounts(settings, ledger)
        states = table_states(settings, ledger, config, accounts, datetime.now(UTC))
        # With every account lost, nothing at all would be behind a green partition.
        counted = [state for state in states if not state.is_lost] or states
        loaded = scope.all_partitions if states else NO_DAYS
        loaded -= Days.union(state.missing | state.failed for state in counted)

        started_at, rereads = scope.request.started_at, scope.request.mode.rereads
        done, failures, unread = loaded, list[Failure](), {}
        for state in (state for state in counted if state.account in own):
            held = (m.days for m in state.mismatches if m.is_held_back and m.at >= started_at)
            held_back = Days.union(held)
            left = state.missing
            if rereads and not config.sources:
                history = ledger.history(config.path, state.account)
                today = ledger.account_state(state.account).date_at(started_at)
                asked = scope.request.among(state.wanted, today)
                left = asked - history.answered_since(started_at)
            done -= held_back | left
            failures += (failure for failure in state.failures if failure.days & scope.days)
            if rereads and (days := (left & scope.days) - state.failed - held_back):
                unread[state.account] = days
        lost = [state.account for state in states if state.is_lost and counted is not states]
        return cls(states, loaded, done, lost, failures, unread)


def mark_partitions(
    context: dg.AssetExecutionContext,
    project: Project,
    scope: RunScope,
    config: TableConfig[Table],
    progress: TableProgress,
    written: Days,
    snapshot: Snapshot | None,
    metadata: Metadata,
    *,
    has_output: bool,
) -> Iterator[dg.AssetMaterialization | dg.MaterializeResult[Any]]:
    """The events for the days that are loaded.

    Args:
        written: The days for which the step committed rows.
        has_output: Whether this op has the asset's output, which lets downstream assets run.
    """
    key = project.specs[config.path].key
    asked = scope.days
    if scope.is_planned:
        # A command's run has one partition, so Dagster awaits no event for its other days.
        asked = scope.partitions | (scope.days & written)
    days = asked & progress.done
    if scope.is_planned:
        days |= _not_green(context.instance, project, key, progress.loaded - asked)
    if waiting := (asked & scope.all_partitions) - progress.done:
        context.log.info(f"{config.path} is not loaded for every account on {waiting}.")

    figures: dict[date, DayFigures] = {}
    if snapshot and days:
        metadata = metadata | {"meta_ads/delta_version": str(snapshot.version)}
        try:
            with storage_errors("read", config.path):
                metadata["dagster/row_count"] = snapshot.log.count()
                figures = figures_by_day(
                    config.table, stored_rows(snapshot, config.table, days), days
                )
        except LakeError as error:
            context.log.warning(f"The partitions show no row counts. {error}")
    if progress.lost:
        metadata = metadata | {"meta_ads/lost_accounts": ", ".join(progress.lost)}
    wanted = Days.union(state.wanted for state in progress.states)

    def of_day(day: date) -> Metadata:
        own: Metadata = {}
        if day in figures:
            rows, spend = figures[day]
            own["dagster/partition_row_count"] = rows
            own |= {f"meta_ads/spend_{currency}": amount for currency, amount in spend.items()}
        if day < wanted.first:
            own["meta_ads/note"] = "The day is before the start date, or Meta no longer has it."
        return own

    whole = scope.partitions if has_output and not scope.partitions - days else NO_DAYS
    for day in days - whole:
        yield dg.AssetMaterialization(key, None, metadata | of_day(day), day.isoformat())
    if whole:
        for day in whole:
            context.add_asset_metadata(of_day(day), key, day.isoformat())
        yield dg.MaterializeResult(asset_key=key, metadata=metadata)


def describe_unread(config: TableConfig[Table], progress: TableProgress) -> list[str]:
    """Why days that the run was asked for stay unmarked, where no failure of theirs says so."""
    if not progress.unread:
        return []
    days = Days.union(progress.unread.values())
    subject = f"{name_accounts(list(progress.unread))} on {days}"
    if config.sources:
        source = config.sources[0]
        return [
            f"{config.path} was not built for {subject}, because {source} does not have that. "
            f"Check the account, or materialize {source} first."
        ]
    return [
        f"{config.path} was not read for {subject}, because an earlier run of this sync or "
        "backfill failed there. See that run, and then re-execute this one."
    ]


def _not_green(
    instance: dg.DagsterInstance, project: Project, key: dg.AssetKey, days: Days
) -> Days:
    """The days that Dagster does not show as loaded, as when a command loaded them."""
    if not days:
        return days
    keys = [day.isoformat() for day in days]
    statuses = instance.get_status_by_partition(key, keys, project.partitions) or {}
    return Days.of(day for day in days if statuses.get(day.isoformat()) not in _GREEN_OR_UNDER_WAY)
