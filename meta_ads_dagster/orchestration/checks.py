"""The asset checks, which judge a table by its rows and by what the ledger says of it.

An analyst table's checks also cover its source.

- `complete` is an error if an account has an open failure. It warns if a past day is missing,
  stale, unconfirmed or held back.
- `matches_totals` is an error if the report or the totals cannot be read. It warns if stored rows
  differ from the totals or are stale, or if no day could be compared.
- `unique_keys` is an error if a key repeats, which fails the run. It warns if the table cannot be
  read.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

import dagster as dg
import polars as pl

from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import Grain
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.commits import repeated_key
from meta_ads_dagster.lake.days import EVERY_DAY, NO_DAYS, Days
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.schema import ACCOUNT, DAY
from meta_ads_dagster.ledger.history import Ledger, days_of_all
from meta_ads_dagster.ledger.messages import describe, name_days
from meta_ads_dagster.orchestration.partitions import LakeView
from meta_ads_dagster.orchestration.project import (
    COMPLETE,
    MATCHES_TOTALS,
    UNIQUE_KEYS,
    Config,
    Project,
    reconciled_report,
)
from meta_ads_dagster.orchestration.runs import latest_materializations
from meta_ads_dagster.planning.state import State, TableState
from meta_ads_dagster.sync.lake_state import LakeState
from meta_ads_dagster.sync.reports.sums import (
    DELIVERY,
    Difference,
    Tolerance,
    differences,
    stored_buckets,
    summarize,
)
from meta_ads_dagster.wording import name_accounts

_DESCRIPTIONS = {
    COMPLETE: "Each day up to yesterday is loaded and confirmed, and none is held back.",
    UNIQUE_KEYS: "No key is in two rows.",
    MATCHES_TOTALS: "The stored rows add up to Meta's own totals, by account and day.",
}
_MOST_SHOWN = 50


class _Result(NamedTuple):
    """What one check found, and the accounts and days that it looked at."""

    problems: Sequence[str] = ()
    is_error: bool = False
    """False if the problems are warnings: nothing failed, and later syncs may end them."""
    accounts: Sequence[str] = ()
    days: Days = NO_DAYS
    differences: Sequence[Difference] = ()
    held_back: Days = NO_DAYS

    @property
    def severity(self) -> dg.AssetCheckSeverity:
        return dg.AssetCheckSeverity.ERROR if self.is_error else dg.AssetCheckSeverity.WARN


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
    tables: Sequence[Config],
    recorded: Mapping[str, Days],
) -> Generator[dg.AssetCheckResult | dg.AssetCheckEvaluation, None, list[str]]:
    """Yields the checks' results, and returns the repeated keys, which fail the run.

    Args:
        tables: The tables that the run has compared with what Dagster shows.
        recorded: By table, the partitions that it has recorded.
    """
    scope, repeated_keys = view.scope, list[str]()
    latest = latest_materializations(context.instance, project)
    # Dagster ties a result to the run's partition, and hides it if another was recorded later.
    # Such a result is also reported as an evaluation, which has no partition.
    partition = context.partition_key if context.has_partition_key else None
    hidden = {path for path, each in latest.items() if partition and each.partition != partition}
    for table in project.settings.tables:
        # A table with new partitions is checked even if its checks are not selected. That includes
        # a re-execution, for which Dagster leaves out the checks that ran before and failed.
        has_changed = table.path in recorded and (table not in scope.tables or scope.is_reexecution)
        for check in project.checks_of(table):
            # A failure or a missing day is recorded on no partition, so only this check shows it.
            may_have_failed = (
                check.name == COMPLETE and table in tables and table not in scope.tables
            )
            if not ((is_selected := check in scope.checks) or has_changed or may_have_failed):
                continue
            days = (scope.days or scope.all_partitions) if is_selected else recorded.get(table.path)
            result = _CHECKS[check.name](view, table, days or NO_DAYS)
            fields = _result_fields(check, result, view.lake.ledger)
            if is_selected:
                yield dg.AssetCheckResult(**fields)
            if table.path in hidden or not is_selected:
                yield dg.AssetCheckEvaluation(**fields)
            if is_selected and check.name == UNIQUE_KEYS and result.is_error:
                repeated_keys += (f"{table.path}: {problem}" for problem in result.problems)
    return repeated_keys


def _complete(view: LakeView, table: Config, _: Days) -> _Result:
    """Whether every account has every day up to yesterday, whichever days the run has."""
    if not (states := view.states(table)):
        return _Result(["No account has been loaded yet."])
    failures = [failure for state in states for failure in state.failures]
    held_back = [each for state in states for each in state.held]
    lacking = [
        *_lines("Not loaded", {s.account: s.missing - s.of(State.FAILED) for s in states}, table),
        *_stale_lines(view, table),
        *_lines("Unconfirmed", {s.account: s.of(State.UNCONFIRMED) for s in states}, table),
    ]
    wanted = Days.union(state.wanted.until(state.today - timedelta(days=1)) for state in states)
    return _Result(
        [*describe(failures), *lacking, *describe(held_back)],
        is_error=bool(failures),
        accounts=[state.account for state in states],
        days=wanted if table.table.has_days else NO_DAYS,
        held_back=days_of_all(held_back),
    )


def _lines(what: str, by_account: Mapping[str, Days], config: Config) -> Iterator[str]:
    """One line for the accounts that have the same days."""
    for days in filter(None, dict.fromkeys(by_account.values())):
        accounts = name_accounts([id_ for id_, own in by_account.items() if own == days])
        yield f"{what} for {accounts}" + (f": {name_days(days)}." if config.table.has_days else ".")


def _stale_lines(view: LakeView, table: Config) -> Iterator[str]:
    stale = {state.account: state.of(State.STALE) for state in view.states(table)}
    for line in _lines("Not yet built from the latest rows of its source", stale, table):
        yield f"{line} Materialize it, or wait for the repair sensor or the next sync to build it."


def _matches_totals(view: LakeView, table: Config, days: Days) -> _Result:
    """Whether the stored rows add up to the totals, on these days and on any known mismatch.

    An analyst table passes if its report does, and it is built from that report's latest rows.
    """
    settings, lake, partitions = view.scope.settings, view.lake, view.scope.all_partitions
    report = reconciled_report(settings, table) or settings.totals
    states = view.states(report)
    # Today is still moving, so a run that reaches it also compares the last finished day. An
    # account's today may be a day before or after the newest partition.
    reached = [s.account for s in states if days.since(min(s.today, partitions.last))]
    days |= Days.of(own.last for id_ in reached if (own := _finished(lake, report, id_)))
    mismatches = [m for state in states for m in state.mismatches if m.needs_attention]
    days |= Days.union(state.of(State.MISMATCHED) for state in states) | days_of_all(mismatches)
    if error := lake.error(report) or lake.error(settings.totals):
        return _Result([str(error)], is_error=True)
    try:
        compared, found = _reconcile(lake, report, states, days)
    except LakeError as error:
        return _Result([str(error)], is_error=True)

    # The ledger knows the likely cause of the mismatches that a sync has seen.
    problems = describe(mismatches)
    problems += _stale_lines(view, table)
    for state in states:
        own = Days.union(each.days for each in found if each.account == state.account)
        known = Days.union(each.days for each in mismatches if each.account_id == state.account)
        if restated := (own - known) & state.of(State.MISMATCHED):
            problems.append(
                f"account {state.account}: Meta has restated {name_days(restated)} since "
                f"{report.path} was read. Materialize it again, or wait for the next sync."
            )
        if unexplained := own - known - restated:
            problems.append(
                f"account {state.account}: {report.path} does not add up to "
                f"{settings.totals.path} on {name_days(unexplained)}. Materialize both again."
            )
    accounts = [account for account, some in compared.items() if some]
    if not accounts:
        problems.append(
            f"Nothing was compared: {report.path} and {settings.totals.path} have no finished day "
            "in common here. Materialize both for a day before today."
        )
    return _Result(
        problems,
        accounts=accounts,
        days=Days.union(compared.values()),
        differences=found,
        held_back=Days.union(state.held_back for state in states),
    )


def _finished(lake: LakeState, report: TableConfig[Report], account: str) -> Days:
    """The days that both the report and the totals have read after they ended."""
    own, theirs = (lake.ledger.history(c.path, account) for c in (report, lake.settings.totals))
    return (own.finished & theirs.finished) - own.withheld


def _reconcile(
    lake: LakeState,
    config: TableConfig[Report],
    states: Sequence[TableState],
    within: Days,
) -> tuple[dict[str, Days], list[Difference]]:
    """Returns each account's days that could be compared, and the buckets that differ on them."""
    # A longer bucket reaches beyond these days.
    near = within if config.table.grain is Grain.DAY else EVERY_DAY
    is_chosen, of_totals = pl.col(ACCOUNT).is_in([s.account for s in states]), lake.settings.totals
    figures = {*DELIVERY, *Tolerance.of(config.table).compared}
    with storage_errors("read", lake.lake.uri(config.path)):
        stored = summarize(config.table, lake.rows(config, near).filter(is_chosen), only=figures)
        current = of_totals.table.current(lake.rows(of_totals, near))
        totals = summarize(of_totals.table, current, only=figures)
    compared, found = {}, list[Difference]()
    for state in states:
        account, sums = state.account, stored.get(state.account, {})
        settled = days_of_all(each for each in state.mismatches if not each.needs_attention)
        days = _finished(lake, config, account)
        if config.table.last_days:
            days = days.since(min(sums, default=date.max))
        buckets = [bucket for bucket in stored_buckets(sums, days) if bucket[0] & within]
        compared[account] = Days.union(bucket for bucket, _ in buckets)
        expected = {day: each.sums for day, each in totals.get(account, {}).items()}
        buckets = [bucket for bucket in buckets if bucket[0] - settled]
        found += differences(config.table, account, buckets, expected)
    return compared, found


def _unique_keys(view: LakeView, config: Config, days: Days) -> _Result:
    """Whether no key is in two rows of these days."""
    lake = view.lake
    if error := lake.error(config):
        return _Result([str(error)])
    if config.path not in lake.snapshots:
        return _Result(["Nothing was checked, because the table does not exist yet."])
    by_day, is_period = config.table.is_partitioned, config.table.grain is Grain.PERIOD
    rows = lake.rows(config, EVERY_DAY if is_period else days)
    if is_period:
        rows = rows.filter(pl.col(DAY) <= days.last, pl.col("date_stop") >= days.first)
    try:
        with storage_errors("read", lake.lake.uri(config.path)):
            key = repeated_key(rows, list(config.table.key))
    except LakeError as error:
        return _Result([str(error)])
    problem = (
        f"The key {key} is in more than one row. Materialize its partition again, and let no other "
        "program write to the table."
    )
    return _Result([problem] if key else [], bool(key), days=days if by_day else NO_DAYS)


_CHECKS = {COMPLETE: _complete, MATCHES_TOTALS: _matches_totals, UNIQUE_KEYS: _unique_keys}


def _result_fields(check: dg.AssetCheckKey, result: _Result, ledger: Ledger) -> dict[str, Any]:
    covers = {
        "accounts": ", ".join(result.accounts),
        "days": str(result.days),
        "held_back_days": str(result.held_back),
    }
    metadata: dict[str, Any] = {label: text for label, text in covers.items() if text}
    if result.differences:
        metadata["mismatches"] = _table(result.differences, ledger)
    subject = name_accounts(result.accounts) if result.accounts else "all accounts"
    passed = f"Passed for {subject}" + (f", on {result.days}." if result.days else ".")
    return {
        "asset_key": check.asset_key,
        "check_name": check.name,
        "passed": not result.problems,
        "severity": result.severity,
        "description": "\n\n".join(result.problems[:_MOST_SHOWN]) or passed,
        "metadata": metadata,
    }


def _table(differences: Sequence[Difference], ledger: Ledger) -> dg.TableMetadataValue:
    newest = sorted(differences, key=lambda each: each.days.last, reverse=True)[:_MOST_SHOWN]
    rows: list[dict[str, Any]] = [
        {
            "account": each.account,
            "days": str(each.days),
            "spend": f"{each.rows.spend:.2f}",
            "Meta's total": f"{each.totals.spend:.2f}",
            "currency": ledger.account_state(each.account).currency,
            "missing impressions": round(each.totals.impressions - each.rows.impressions),
        }
        for each in newest
    ]
    schema = dg.TableSchema([*map(dg.TableColumn, rows[0])])
    return dg.MetadataValue.table([*map(dg.TableRecord, rows)], schema)
