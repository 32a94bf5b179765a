"""Judging a table by the rows that it holds and by what the ledger says of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl

from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import Grain, Table
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig, is_config_of
from meta_ads_dagster.lake.commits import repeated_key
from meta_ads_dagster.lake.days import EVERY_DAY, NO_DAYS, Days
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.schema import ACCOUNT, DAY
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.ledger.messages import describe, name_days
from meta_ads_dagster.planning.state import State, TableState
from meta_ads_dagster.sync.lake_state import LakeState
from meta_ads_dagster.sync.reports.sums import Difference, differences, stored_buckets, summarize
from meta_ads_dagster.wording import name_accounts

COMPLETE, UNIQUE_KEYS, MATCHES_TOTALS = "complete", "unique_keys", "matches_totals"


@dataclass(frozen=True)
class CheckOutcome:
    """What one check found, and the accounts and days that it looked at."""

    problems: Sequence[str] = ()
    is_error: bool = False
    """Otherwise the problems are warnings: nothing failed, and later syncs may end them."""
    accounts: Sequence[str] = ()
    days: Days = NO_DAYS
    differences: Sequence[Difference] = ()
    held_back: Days = NO_DAYS


def check_names(settings: Settings, config: TableConfig[Table]) -> list[str]:
    """The checks of a derived table tell the state of its source."""
    names = [COMPLETE] if config.sources else [COMPLETE, UNIQUE_KEYS]
    return [*names, MATCHES_TOTALS] if reconciled_report(settings, config) else names


def reconciled_report(settings: Settings, config: TableConfig[Table]) -> TableConfig[Report] | None:
    """The report that gives the table its rows, if those should add up to the totals."""
    while config.sources:
        config = settings.table(config.sources[0])
    return config if is_config_of(config, Report) and config.table.adds_up else None


def check_complete(config: TableConfig[Table], states: Sequence[TableState]) -> CheckOutcome:
    """Every account has every day up to yesterday, and none has failed or was held back."""
    if not states:
        return CheckOutcome(["No account has been loaded yet."])
    failures = [failure for state in states for failure in state.failures]
    held_back = [each for state in states for each in state.held]
    missing = {state.account: state.missing - state.of(State.FAILED) for state in states}
    unconfirmed = {state.account: state.of(State.UNCONFIRMED) for state in states}
    lacking = [*_lines("Not loaded", missing, config), *_lines("Unconfirmed", unconfirmed, config)]
    wanted = Days.union(state.wanted.until(state.today - timedelta(days=1)) for state in states)
    return CheckOutcome(
        [*describe(failures), *lacking, *describe(held_back)],
        is_error=bool(failures),
        accounts=[state.account for state in states],
        days=wanted if config.table.has_days else NO_DAYS,
        held_back=days_of_all(held_back),
    )


def _lines(what: str, by_account: Mapping[str, Days], config: TableConfig[Table]) -> Iterator[str]:
    """One line for the accounts that have the same days."""
    for days in filter(None, dict.fromkeys(by_account.values())):
        accounts = name_accounts([id_ for id_, own in by_account.items() if own == days])
        yield f"{what} for {accounts}" + (f": {name_days(days)}." if config.table.has_days else ".")


def check_totals(
    settings: Settings,
    lake: LakeState,
    report: TableConfig[Report],
    states: Sequence[TableState],
    days: Days,
) -> CheckOutcome:
    """The stored rows add up to the stored totals, on these days and on any known mismatch."""
    mismatches = [m for state in states for m in state.mismatches if m.needs_attention]
    days |= Days.union(state.of(State.MISMATCHED) for state in states) | days_of_all(mismatches)
    if error := lake.error(report) or lake.error(settings.totals):
        return CheckOutcome([str(error)], is_error=True)
    try:
        compared, found = _reconcile(settings, lake, report, states, days)
    except LakeError as error:
        return CheckOutcome([str(error)], is_error=True)

    # The ledger knows the likely cause of the mismatches that a sync has seen.
    problems = describe(mismatches)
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
    return CheckOutcome(
        problems,
        accounts=accounts,
        days=Days.union(compared.values()),
        differences=found,
        held_back=Days.union(state.held_back for state in states),
    )


def _reconcile(
    settings: Settings,
    lake: LakeState,
    config: TableConfig[Report],
    states: Sequence[TableState],
    within: Days,
) -> tuple[dict[str, Days], list[Difference]]:
    """By account, the days that could be compared. Then the buckets among them that differ."""
    # A longer bucket reaches beyond these days.
    near = within if config.table.grain is Grain.DAY else EVERY_DAY
    is_chosen, of_totals = pl.col(ACCOUNT).is_in([s.account for s in states]), settings.totals
    with storage_errors("read", lake.lake.uri(config.path)):
        stored = summarize(config.table, lake.rows(config, near).filter(is_chosen))
        totals = summarize(of_totals.table, of_totals.table.current(lake.rows(of_totals, near)))
    compared, found = {}, list[Difference]()
    for state in states:
        account, sums = state.account, stored.get(state.account, {})
        own, theirs = (lake.ledger.history(c.path, account) for c in (config, of_totals))
        settled = days_of_all(each for each in state.mismatches if not each.needs_attention)
        days = (own.finished & theirs.finished) - own.withheld
        if config.table.last_days:
            days = days.since(min(sums, default=date.max))
        buckets = [bucket for bucket in stored_buckets(sums, days) if bucket[0] & within]
        compared[account] = Days.union(bucket for bucket, _ in buckets)
        expected = {day: each.sums for day, each in totals.get(account, {}).items()}
        buckets = [bucket for bucket in buckets if bucket[0] - settled]
        found += differences(config.table, account, buckets, expected)
    return compared, found


def check_keys(lake: LakeState, config: TableConfig[Table], days: Days) -> CheckOutcome:
    """No key is in two rows of these days."""
    if error := lake.error(config):
        return CheckOutcome([str(error)])
    if config.path not in lake.snapshots:
        return CheckOutcome(["Nothing was checked, because the table does not exist yet."])
    by_day, is_period = config.table.is_partitioned, config.table.grain is Grain.PERIOD
    rows = lake.rows(config, EVERY_DAY if is_period else days)
    if is_period:
        rows = rows.filter(pl.col(DAY) <= days.last, pl.col("date_stop") >= days.first)
    try:
        with storage_errors("read", lake.lake.uri(config.path)):
            key = repeated_key(rows, list(config.table.key))
    except LakeError as error:
        return CheckOutcome([str(error)])
    problem = (
        f"The key {key} is in more than one row. Materialize its partition again, and let no other "
        "program write to the table."
    )
    return CheckOutcome([problem] if key else [], bool(key), days=days if by_day else NO_DAYS)
