"""The asset checks. `operations/asset_checks.py` judges the tables, and this tells Dagster."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

import dagster as dg

from meta_ads_dagster.catalog import Table
from meta_ads_dagster.config import Settings, TableConfig
from meta_ads_dagster.ledger import LakeState, Ledger, name_accounts
from meta_ads_dagster.operations.asset_checks import (
    CheckOutcome,
    check_complete,
    check_keys,
    check_totals,
    reconciled_report,
)
from meta_ads_dagster.orchestration.project import Project
from meta_ads_dagster.orchestration.run_scope import RunScope
from meta_ads_dagster.planning import TableState
from meta_ads_dagster.sync.reports.sums import Difference

COMPLETE, UNIQUE_KEYS, MATCHES_TOTALS = "complete", "unique_keys", "matches_totals"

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


def check_names(settings: Settings, config: TableConfig[Table]) -> list[str]:
    """The checks of a derived table tell the state of its source."""
    names = [COMPLETE] if config.sources else [COMPLETE, UNIQUE_KEYS]
    return [*names, MATCHES_TOTALS] if reconciled_report(settings, config) else names


def check_specs(project: Project, config: TableConfig[Table]) -> list[dg.AssetCheckSpec]:
    key = project.specs[config.path].key
    return [
        dg.AssetCheckSpec(name, asset=key, description=_DESCRIPTIONS[name])
        for name in check_names(project.settings, config)
    ]


def run_checks(
    project: Project,
    scope: RunScope,
    lake: LakeState,
    states_of: Callable[[str], Sequence[TableState]],
    selected: Sequence[tuple[TableConfig[Table], str]],
) -> Iterator[dg.AssetCheckResult]:
    """Those that read rows look at the run's days, or at all if the run has none."""
    settings, ledger, now = project.settings, lake.ledger, datetime.now(UTC)
    days = scope.days or scope.all_partitions
    # Today is still moving, so a run of today alone needs an earlier day to compare.
    to_compare = days | scope.all_partitions.since(now.date() - timedelta(days=2))
    for config, name in selected:
        if name == UNIQUE_KEYS:
            result = check_keys(lake, config, days)
        elif name == COMPLETE:
            result = check_complete(config, states_of(config.path))
        elif report := reconciled_report(settings, config):
            within = to_compare if now.date() in days else days
            result = check_totals(settings, lake, report, states_of(report.path), within)
        yield _for_dagster(project.specs[config.path].key, name, result, ledger)


def _for_dagster(
    key: dg.AssetKey, name: str, result: CheckOutcome, ledger: Ledger
) -> dg.AssetCheckResult:
    covers = {
        "accounts": ", ".join(result.accounts),
        "days": str(result.days),
        "held_back_days": str(result.held_back),
    }
    metadata = {label: text for label, text in covers.items() if text}
    subject = name_accounts(result.accounts) if result.accounts else "all accounts"
    passed = f"Passed for {subject}" + (f", on {result.days}." if result.days else ".")
    return dg.AssetCheckResult(
        asset_key=key,
        check_name=name,
        passed=not result.problems,
        severity=dg.AssetCheckSeverity.ERROR if result.is_error else dg.AssetCheckSeverity.WARN,
        description="\n".join(result.problems[:_MOST_SHOWN]) or passed,
        metadata=metadata
        | ({"mismatches": _table(result.differences, ledger)} if result.differences else {}),
    )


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
