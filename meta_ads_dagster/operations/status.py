"""What the lake holds for each account and table, and what needs attention."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import (
    ZERO,
    Cause,
    DamagedFile,
    Failure,
    HeldBack,
    Mismatch,
    Notice,
    Sums,
)
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.messages import describe, explain
from meta_ads_dagster.operations.notes import not_refreshed_notes
from meta_ads_dagster.planning.due import Due, Reason, Reasons, start_date_notices
from meta_ads_dagster.planning.planner import Planner
from meta_ads_dagster.planning.request import Mode, SyncRequest, known_accounts
from meta_ads_dagster.planning.state import TableState, account_states, denial
from meta_ads_dagster.sync.lake_state import LakeState, open_lake
from meta_ads_dagster.wording import name_some


@dataclass(frozen=True)
class AccountStatus:
    id: str
    name: str
    today: date
    tables: list[TableState]
    due: Mapping[str, Reasons]
    """By table, the days that a refresh would load now."""
    denial: Failure | None
    """Meta's first denial of the totals, which any access allows, if none was read since."""

    @property
    def needs_attention(self) -> bool:
        return any(table.needs_attention for table in self.tables)


@dataclass(frozen=True)
class Status:
    lake: str
    at: datetime
    accounts: list[AccountStatus]
    table_errors: Mapping[str, str]
    """Why a table cannot be opened, or cannot take rows of the settings' definition."""
    damage: Sequence[DamagedFile]
    """The files that were taken out of a table, which lacks rows for that."""
    notices: list[str]
    """Those that are about no one account."""

    @property
    def needs_attention(self) -> bool:
        tables = [table for account in self.accounts for table in account.tables]
        is_unwell = self.table_errors or self.damage or not tables
        return bool(is_unwell) or any(table.needs_attention for table in tables)

    @property
    def verdict(self) -> str:
        """For example: 2 of 6 accounts need attention."""
        unwell = sum(account.needs_attention for account in self.accounts)
        if not self.needs_attention:
            due = (why for each in self.accounts for own in each.due.values() for why in own)
            unread = " The last refresh is still running, or was stopped before it had read all."
            return "Nothing needs attention." + unread * (Reason.LEFT_UNREAD in due)
        if not unwell:
            return "Some tables need attention."
        if len(self.accounts) == 1:
            return "The account needs attention."
        return f"{unwell:,} of {len(self.accounts):,} accounts need{'s' * (unwell == 1)} attention."

    def as_json(self) -> dict[str, Any]:
        return {
            "lake": self.lake,
            "at": self.at.isoformat(),
            "needs_attention": self.needs_attention,
            "accounts": [
                {
                    "account_id": account.id,
                    "name": account.name,
                    "today": account.today.isoformat(),
                    "lost_since": account.denial and account.denial.at.isoformat(),
                    "tables": {t.path: _table_json(t, account.due[t.path]) for t in account.tables},
                }
                for account in self.accounts
            ],
            "table_errors": dict(self.table_errors),
            "notices": [*self.notices, *describe(self.damage)],
        }


def lake_status(
    settings: Settings,
    lake: Lake,
    now: datetime,
    accounts: Sequence[str] = (),
    paths: Collection[str] | None = None,
) -> Status:
    """For these accounts, or else those of the settings, or else those in the lake."""
    configs = [config for config in settings.tables if paths is None or config.path in paths]
    state = open_lake(lake, settings, settings.with_upstream(config.path for config in configs))
    ledger = state.ledger
    ids = accounts or known_accounts(settings, ledger) or ledger.accounts_named
    planner = Planner(settings, ledger, SyncRequest.at(Mode.REFRESH, now, ledger))
    # A sync rebuilds a derived table whose definition has changed, without being asked.
    errors = {c.path: state.errors.get(c.path) if c.sources else state.error(c) for c in configs}
    return Status(
        lake.root,
        now,
        [account_status(planner.due(account), configs) for account in ids],
        {path: str(error) for path, error in errors.items() if error},
        [file for config in configs for file in damage_of(ledger, config.path)],
        [*settings.notices, *start_date_notices(settings, now.date()), *_notices(settings, state)],
    )


def account_status(due: Due, configs: Sequence[TableConfig[Table]]) -> AccountStatus:
    own = [config for config in configs if config.is_for(due.account)]
    return AccountStatus(
        due.account,
        due.ledger.account_state(due.account).name,
        due.today,
        account_states(due, own),
        {config.path: due.reasons(config) for config in own},
        denial(due.history(due.settings.totals), Cause.ACCESS),
    )


def damage_of(ledger: Ledger, path: str) -> Iterator[DamagedFile]:
    """The files that were taken out, and had rows that Meta has not given again."""
    for file in (file for file in ledger.damaged_files(path) if file.needs_attention):
        accounts = ledger.accounts_named
        is_lacking = any(ledger.history(path, id_).missing & file.days for id_ in accounts)
        # Imported objects have no days by which to miss them.
        if is_lacking or (file.days == EVERY_DAY and any(map(ledger.has_imported, accounts))):
            yield file


def _notices(settings: Settings, state: LakeState) -> Iterator[str]:
    ledger = state.ledger
    has_accounts = settings.accounts or settings.all_accounts
    former = sorted(set(ledger.accounts).difference(known_accounts(settings, ledger)))
    if has_accounts and former:
        yield (
            f"The lake also holds accounts that are not in the settings: {name_some(former)}. "
            "Their rows stay until `meta-ads purge` removes them."
        )
    unsynced = sorted(set(ledger.accounts_named).difference(known_accounts(settings, ledger)))
    for rates in settings.rates:
        yield from (n.message for id_ in unsynced for n in ledger.history(rates.path, id_).notices)
    for config in settings.tables:
        refilled = set(ledger.damaged_files(config.path)).difference(damage_of(ledger, config.path))
        yield from describe(file for file in refilled if file.needs_attention)
    for path in sorted(ledger.paths.difference(config.path for config in settings.tables)):
        archives = [each for each in ledger.events(Notice, path) if each.cause == "archive"]
        if archives and state.lake.open(path):
            yield f"{path}: {archives[0].message}"
    yield from not_refreshed_notes(settings, state.lake, ledger)


def _table_json(table: TableState, due: Reasons) -> dict[str, Any]:
    def spans(days: Days) -> list[list[str]] | None:
        return [list(map(str, span)) for span in days.spans()] if table.has_days else None

    def problem(event: Failure | HeldBack | Mismatch, message: str) -> dict[str, Any]:
        when = {"at": event.at.isoformat(), "days": spans(event.days)}
        return when | {"cause": event.cause, "message": message}

    def gap(answer: HeldBack | Mismatch) -> dict[str, Any]:
        sums = Sums.of([ZERO, *answer.by_day.values()])
        accepted_at = answer.accepted_at if isinstance(answer, HeldBack) else None
        return problem(answer, explain([answer])) | {
            "spend": f"{sums.spend:.6f}",
            "impressions": round(sums.impressions),
            "currency": answer.currency,
            "held_back": isinstance(answer, HeldBack),
            "accepted_at": accepted_at and accepted_at.isoformat(),
            "settled": isinstance(answer, Mismatch) and answer.is_settled,
        }

    return {
        "last_read_at": table.last_read_at.isoformat() if table.last_read_at else None,
        "states": {state.value: spans(days) for state, days in table.days.items()},
        "due": {reason.value: spans(days) for reason, days in due.items()},
        "loaded": spans(table.stored),
        "missing": spans(table.missing),
        "withheld": spans(table.withheld),
        "held_back": spans(table.held_back),
        "failures": [problem(failure, failure.message) for failure in table.failures],
        "gaps": [*map(gap, table.held), *map(gap, table.mismatches)],
        "notices": [notice.message for notice in table.notices],
    }
