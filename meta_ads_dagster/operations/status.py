"""What the lake holds for each account and table, and what needs attention."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

from meta_ads_dagster.catalog import DerivedTable, Table
from meta_ads_dagster.config import Settings, TableConfig, is_config_of
from meta_ads_dagster.lake import NO_DAYS, Days, Lake
from meta_ads_dagster.ledger import (
    Cause,
    Failure,
    Invalidation,
    LakeState,
    Mismatch,
    Notice,
    explain,
    latest_per_day,
    name_some,
    open_lake,
)
from meta_ads_dagster.operations.selection import not_refreshed_notes
from meta_ads_dagster.planning import (
    Due,
    Mode,
    Planner,
    SyncRequest,
    known_accounts,
    needs_rebuild,
    start_date_notices,
    unbuilt_days,
)


@dataclass(frozen=True)
class TableStatus:
    """One table of one account. A derived table also has the problems of its source."""

    path: str
    has_days: bool
    last_read_at: datetime | None
    failures: Sequence[Failure]
    """Those that are still open, the newest for each day."""
    mismatches: Sequence[Mismatch]
    notices: Sequence[Notice | Invalidation]
    loaded: Days = NO_DAYS
    withheld: Days = NO_DAYS
    """Read, but an opt-in breakdown answered with no rows."""
    missing: Days = NO_DAYS
    """From the start date to yesterday, and not read."""

    @property
    def held_back(self) -> Days:
        return Days.union(each.days for each in self.mismatches if each.is_held_back)

    @property
    def needs_attention(self) -> bool:
        return bool(self.failures or self.mismatches or self.missing or not self.last_read_at)


@dataclass(frozen=True)
class AccountStatus:
    id: str
    name: str
    today: date
    tables: list[TableStatus]
    lost: Failure | None
    """The first denial of the account as a whole, if nothing has been read since."""


@dataclass(frozen=True)
class Status:
    lake: str
    at: datetime
    accounts: list[AccountStatus]
    table_errors: Mapping[str, str]
    """Why a table cannot be opened, or cannot take rows of the settings' definition."""
    notices: list[str]
    """Those that are about no one account."""

    @property
    def needs_attention(self) -> bool:
        tables = [table for account in self.accounts for table in account.tables]
        return bool(self.table_errors or not tables) or any(t.needs_attention for t in tables)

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
                    "tables": {table.path: _table_json(table) for table in account.tables},
                }
                for account in self.accounts
            ],
            "table_errors": dict(self.table_errors),
            "notices": self.notices,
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
    needed = {path for config in configs for path in (config.path, *config.sources)}
    state = open_lake(lake, (config for config in settings.tables if config.path in needed))
    ledger = state.ledger
    ids = (
        accounts or known_accounts(settings, ledger, ledger.accounts_tried) or ledger.accounts_tried
    )
    planner = Planner(settings, ledger, SyncRequest(Mode.REFRESH, now))
    # A sync rebuilds a derived table whose definition has changed, without being asked.
    errors = {c.path: state.errors.get(c.path) if c.sources else state.error(c) for c in configs}
    return Status(
        lake.root,
        now,
        [account_status(planner.due(account), configs) for account in ids],
        {path: str(error) for path, error in errors.items() if error},
        [*settings.notices, *start_date_notices(settings, now.date()), *_notices(settings, state)],
    )


def account_status(due: Due, configs: Sequence[TableConfig[Table]]) -> AccountStatus:
    tables = [_table_status(due, config) for config in configs if config.is_for(due.account)]
    name = due.ledger.account_state(due.account).name
    return AccountStatus(due.account, name, due.today, tables, _loss(due))


def _notices(settings: Settings, state: LakeState) -> Iterator[str]:
    ledger = state.ledger
    has_accounts = settings.accounts or settings.all_accounts
    former = sorted(set(ledger.accounts).difference(known_accounts(settings, ledger)))
    if has_accounts and former:
        yield (
            f"The lake also holds accounts that are not in the settings: {name_some(former)}. "
            "Their rows stay until `meta-ads purge` removes them."
        )
    others = sorted(ledger.paths.difference(config.path for config in settings.tables))
    others = [path for path in others if state.lake.open(path)]
    for path in others:
        yield from (f"{path}: {notice.message}" for notice in ledger.events(Notice, path)[:1])
    yield from not_refreshed_notes(settings, state.lake, ledger)


def _table_status(due: Due, config: TableConfig[Table]) -> TableStatus:
    history = due.history(config)
    table = TableStatus(
        config.path,
        config.table.has_days,
        history.last_read_at,
        latest_per_day(history.failures),
        history.mismatches,
        [*history.notices, *(loss for loss in history.losses if loss.message)],
    )
    if is_config_of(config, DerivedTable):
        source = _table_status(due, next(iter(config.inputs.values())))
        built = history.covered
        if not needs_rebuild(due.ledger, config):
            built -= unbuilt_days(due.ledger, config, due.account)
        return replace(
            table,
            last_read_at=table.last_read_at and source.last_read_at,
            failures=[*table.failures, *source.failures],
            mismatches=source.mismatches,
            loaded=source.loaded & built,
            withheld=source.withheld,
            missing=source.missing | (source.loaded - built).until(due.yesterday),
        )
    if not config.table.has_days:
        return table
    wanted, covered = due.wanted(config), history.covered - history.provisional
    return replace(
        table,
        # No sync reads a day that is no longer wanted, so nothing could end its problems.
        failures=[failure for failure in table.failures if failure.days & wanted],
        mismatches=[mismatch for mismatch in table.mismatches if mismatch.days & wanted],
        loaded=covered - history.withheld,
        withheld=history.withheld,
        missing=wanted.until(due.yesterday) - covered,
    )


def _loss(due: Due) -> Failure | None:
    """Any access lets us read an account's own row and totals. An edge may be denied alone."""
    settings = due.settings
    vital = [settings.totals, *(config for config in settings.objects if config.table.edge is None)]
    denials = [
        f for config in vital for f in due.history(config).failures if f.cause is Cause.ACCESS
    ]
    if not denials:
        return None
    reads = (due.history(config).last_read_at for config in settings.tables if not config.sources)
    last_read = max(filter(None, reads), default=None)
    since = (denial for denial in denials if last_read is None or denial.at > last_read)
    return min(since, key=lambda denial: denial.at, default=None)


def _table_json(table: TableStatus) -> dict[str, Any]:
    def spans(days: Days) -> list[list[str]] | None:
        return [list(map(str, span)) for span in days.spans()] if table.has_days else None

    def finding(event: Failure | Mismatch, message: str) -> dict[str, Any]:
        when = {"at": event.at.isoformat(), "days": spans(event.days)}
        return when | {"cause": event.cause, "message": message}

    return {
        "last_read_at": table.last_read_at.isoformat() if table.last_read_at else None,
        "loaded": spans(table.loaded),
        "missing": spans(table.missing),
        "withheld": spans(table.withheld),
        "held_back": spans(table.held_back),
        "failures": [finding(failure, failure.message) for failure in table.failures],
        "gaps": [
            finding(mismatch, explain(mismatch))
            | {
                "spend": str(mismatch.spend),
                "impressions": mismatch.impressions,
                "currency": mismatch.currency,
                "held_back": mismatch.is_held_back,
            }
            for mismatch in table.mismatches
        ],
        "notices": [notice.message for notice in table.notices],
    }
