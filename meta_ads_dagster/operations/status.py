"""What the lake holds for each account and table, and what needs attention."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from meta_ads_dagster.catalog.object_table import Reader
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
from meta_ads_dagster.operations.selection import not_refreshed_notes
from meta_ads_dagster.planning.due import Due, Reasons, start_date_notices
from meta_ads_dagster.planning.planner import Planner
from meta_ads_dagster.planning.request import Mode, SyncRequest, known_accounts
from meta_ads_dagster.planning.state import TableState, denial, table_state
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
    lost: Failure | None
    """The first denial of the account as a whole, if nothing has been read since."""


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
                    "lost_since": account.lost.at.isoformat() if account.lost else None,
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
        [loss for config in configs for loss in damage_of(ledger, config.path)],
        [*settings.notices, *start_date_notices(settings, now.date()), *_notices(settings, state)],
    )


def account_status(due: Due, configs: Sequence[TableConfig[Table]]) -> AccountStatus:
    own = [config for config in configs if config.is_for(due.account)]
    return AccountStatus(
        due.account,
        due.ledger.account_state(due.account).name,
        due.today,
        [table_state(due, config) for config in own],
        {config.path: due.reasons(config) for config in own},
        _denial(due),
    )


def damage_of(ledger: Ledger, path: str) -> Iterator[DamagedFile]:
    """The files that were taken out with rows that Meta has not given again, as imported ones."""
    for file in (file for file in ledger.damaged_files(path) if file.needs_attention):
        accounts = ledger.accounts_named
        is_lacking = any(ledger.history(path, id_).lost & file.days for id_ in accounts)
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


def _denial(due: Due) -> Failure | None:
    """Any access lets us read an account's own row and totals. An edge may be denied alone."""
    settings = due.settings
    vital = [settings.totals, *(c for c in settings.objects if c.table.reader is Reader.ACCOUNT)]
    denials = (denial(due.history(config)) for config in vital)
    if not (denied := [each for each in denials if each and each.cause is Cause.ACCESS]):
        return None
    first = min(denied, key=lambda each: each.sequence)
    reads = (
        r for c in (*vital, *settings.objects, *settings.reports) for r in due.history(c).reads
    )
    return None if any(r.sequence > first.sequence and r.fields for r in reads) else first


def _table_json(table: TableState, due: Reasons) -> dict[str, Any]:
    def spans(days: Days) -> list[list[str]] | None:
        return [list(map(str, span)) for span in days.spans()] if table.has_days else None

    def finding(event: Failure | HeldBack | Mismatch, message: str) -> dict[str, Any]:
        when = {"at": event.at.isoformat(), "days": spans(event.days)}
        return when | {"cause": event.cause, "message": message}

    def gap(doubt: HeldBack | Mismatch, message: str) -> dict[str, Any]:
        sums = Sums.of([ZERO, *doubt.by_day.values()])
        accepted_at = doubt.accepted_at if isinstance(doubt, HeldBack) else None
        return finding(doubt, message) | {
            "spend": f"{sums.spend:.6f}",
            "impressions": round(sums.impressions),
            "currency": doubt.currency,
            "held_back": isinstance(doubt, HeldBack),
            "accepted_at": accepted_at and accepted_at.isoformat(),
            "settled": isinstance(doubt, Mismatch) and doubt.is_settled,
        }

    return {
        "last_read_at": table.last_read_at.isoformat() if table.last_read_at else None,
        "states": {state.value: spans(days) for state, days in table.days.items()},
        "due": {reason.value: spans(days) for reason, days in due.items()},
        "loaded": spans(table.loaded),
        "missing": spans(table.missing),
        "withheld": spans(table.withheld),
        "held_back": spans(table.held_back),
        "failures": [finding(failure, failure.message) for failure in table.failures],
        "gaps": [
            *(gap(each, explain([each])) for each in table.held),
            *(gap(each, explain([each])) for each in table.mismatches),
        ],
        "notices": [notice.message for notice in table.notices],
    }
