"""The asset checks. `operations/asset_checks.py` judges the tables, and this tells Dagster."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import dagster as dg

from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.operations.asset_checks import (
    COMPLETE,
    MATCHES_TOTALS,
    UNIQUE_KEYS,
    CheckOutcome,
    check_complete,
    check_keys,
    check_totals,
    reconciled_report,
)
from meta_ads_dagster.orchestration.project import Config, Project
from meta_ads_dagster.orchestration.run_scope import LakeView
from meta_ads_dagster.orchestration.runs import latest_materializations
from meta_ads_dagster.sync.reports.sums import Difference
from meta_ads_dagster.wording import name_accounts

_DESCRIPTIONS = {
    COMPLETE: "Each day up to yesterday is loaded and confirmed, and none is held back.",
    UNIQUE_KEYS: "No key is in two rows.",
    MATCHES_TOTALS: "The stored rows add up to Meta's own totals, by account and day.",
}
_MOST_SHOWN = 50
_DIFFERENCE_COLUMNS = (
    "account",
    "days",
    "spend",
    "Meta's total",
    "currency",
    "missing impressions",
)


def check_specs(project: Project, tables: Sequence[Config]) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(check.name, asset=check.asset_key, description=_DESCRIPTIONS[check.name])
        for table in tables
        for check in project.checks_of(table)
    ]


def run_checks(
    context: dg.AssetExecutionContext,
    project: Project,
    view: LakeView,
    recorded: Mapping[str, Days],
) -> Generator[dg.AssetCheckResult | dg.AssetCheckEvaluation, None, list[str]]:
    """Yields the checks' results, and returns the repeated keys, which fail the run."""
    latest, repeated_keys = latest_materializations(context.instance, project), list[str]()
    # Dagster ties a result to the run's partition, and hides it if another was recorded later.
    partition = context.partition_key if context.has_partition_key else None
    hidden = {path for path, each in latest.items() if partition and each.partition != partition}
    for table, check, days in _checks_to_run(project, view, recorded):
        outcome, is_selected = _judge(view, table, check.name, days), check in view.scope.checks
        fields = _result_fields(check, outcome, view.lake.ledger)
        if is_selected and table.path not in hidden:
            yield dg.AssetCheckResult(**fields)
        else:
            yield dg.AssetCheckEvaluation(**fields)
        if is_selected and check.name == UNIQUE_KEYS and outcome.is_error:
            repeated_keys += (f"{table.path}: {problem}" for problem in outcome.problems)
    return repeated_keys


def _checks_to_run(
    project: Project, view: LakeView, recorded: Mapping[str, Days]
) -> Iterator[tuple[Config, dg.AssetCheckKey, Days]]:
    """The selected checks, and those of any other table that the run has recorded."""
    scope = view.scope
    for table in project.settings.tables:
        # Re-executing from an asset failure selects no check that was evaluated, even if it failed.
        is_unasked = table.path in recorded and (table not in scope.tables or scope.is_reexecution)
        for check in project.checks_of(table):
            if check in scope.checks:
                yield table, check, scope.days or scope.all_partitions
            elif is_unasked:
                yield table, check, recorded[table.path]


def _judge(view: LakeView, table: Config, name: str, days: Days) -> CheckOutcome:
    """`complete` looks at all days, and the checks that read rows look at these."""
    settings, today = view.scope.settings, view.scope.all_partitions.last
    if name == UNIQUE_KEYS:
        return check_keys(view.lake, table, days)
    if name == MATCHES_TOTALS and (report := reconciled_report(settings, table)):
        if today in days:
            # Today is still moving, so a run of today alone needs an earlier day to compare.
            days |= view.scope.all_partitions.since(today - timedelta(days=2))
        return check_totals(settings, view.lake, report, view.states(report), days)
    return check_complete(table, view.states(table))


def _result_fields(
    check: dg.AssetCheckKey, outcome: CheckOutcome, ledger: Ledger
) -> dict[str, Any]:
    covers = {
        "accounts": ", ".join(outcome.accounts),
        "days": str(outcome.days),
        "held_back_days": str(outcome.held_back),
    }
    metadata: dict[str, Any] = {label: text for label, text in covers.items() if text}
    if outcome.differences:
        metadata["mismatches"] = _table(outcome.differences, ledger)
    subject = name_accounts(outcome.accounts) if outcome.accounts else "all accounts"
    passed = f"Passed for {subject}" + (f", on {outcome.days}." if outcome.days else ".")
    return {
        "asset_key": check.asset_key,
        "check_name": check.name,
        "passed": not outcome.problems,
        "severity": dg.AssetCheckSeverity.ERROR if outcome.is_error else dg.AssetCheckSeverity.WARN,
        "description": "\n\n".join(outcome.problems[:_MOST_SHOWN]) or passed,
        "metadata": metadata,
    }


def _table(differences: Sequence[Difference], ledger: Ledger) -> dg.TableMetadataValue:
    records = []
    for each in sorted(differences, key=lambda each: each.days.last, reverse=True)[:_MOST_SHOWN]:
        values = (
            each.account,
            str(each.days),
            f"{each.rows.spend:.2f}",
            f"{each.totals.spend:.2f}",
            ledger.account_state(each.account).currency,
            round(each.totals.impressions - each.rows.impressions),
        )
        records.append(dg.TableRecord(dict(zip(_DIFFERENCE_COLUMNS, values, strict=True))))
    schema = dg.TableSchema([*map(dg.TableColumn, _DIFFERENCE_COLUMNS)])
    return dg.MetadataValue.table(records, schema)
