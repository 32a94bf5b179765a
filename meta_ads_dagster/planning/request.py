"""What a sync was asked to do, and for which accounts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from enum import Enum

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TOTALS_TABLE
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.ledger.events import Failure, Refresh
from meta_ads_dagster.ledger.history import Ledger

NO_ACCOUNTS = (
    "The token can see no ad account. Assign its user to one in Meta's business settings, or "
    "exclude fewer."
)


class Mode(Enum):
    """Which days count as due."""

    REREAD = "reread"
    """Every day."""
    FULL_REFRESH = "full_refresh"
    """Every day. A table that holds another definition is converted, or archived and replaced."""
    REFRESH = "refresh"
    """Those that have a `Reason`."""
    AUDIT = "audit"
    """As a refresh, with the totals of all history compared and settled days read a last time."""
    REPAIR = "repair"
    """What a refresh or an audit has left due, but nothing that failed a short while ago."""
    ACCEPT = "accept"
    """The days that are held back. An answer that is as it was then is published at once."""

    @property
    def rereads(self) -> bool:
        return self in (Mode.REREAD, Mode.FULL_REFRESH)

    @property
    def compares(self) -> bool:
        """Whether a run also compares the stored totals that are due outside its range."""
        return self in (Mode.REFRESH, Mode.AUDIT, Mode.REPAIR)


@dataclass(frozen=True)
class SyncRequest:
    """One sync, which may take several runs."""

    mode: Mode
    now: datetime
    began: int
    """The ledger's version when the sync began. What a later step has read, or has failed to
    read, is not due again, so the runs come to an end."""
    tables: frozenset[str] | None = None
    """The folders of the tables to load, if not all. Tables derived from them follow."""
    days: Days | None = None
    """The days to load, if not all."""
    since_days_ago: int | None = None
    """With `until_days_ago`, it bounds the days by each account's own today, which is 0."""
    until_days_ago: int | None = None

    @classmethod
    def at(cls, mode: Mode, now: datetime, ledger: Ledger) -> "SyncRequest":
        """A sync that begins now, for which nothing in the ledger is its own work."""
        return cls(mode, now, ledger.version)

    @property
    def bounds(self) -> dict[str, int]:
        """The bounds in days ago that are set, by name."""
        both = {"since_days_ago": self.since_days_ago, "until_days_ago": self.until_days_ago}
        return {name: days for name, days in both.items() if days is not None}

    def among(self, days: Days, today: date) -> Days:
        """These days of an account, cut to the request's range."""
        if self.days is not None:
            days &= self.days
        if self.since_days_ago is not None:
            days = days.since(today - timedelta(self.since_days_ago))
        if self.until_days_ago is not None:
            days = days.until(today - timedelta(self.until_days_ago))
        return days


def known_accounts(settings: Settings, ledger: Ledger, listed: Iterable[str] = ()) -> list[str]:
    """The settings' accounts. Under `all`, also the listed ones and any that a sync has tried.

    An account that Meta no longer lists thus stays in, or its denial would be silent.
    """
    found = set[str]()
    if settings.all_accounts:
        failed = (key[1] for key in ledger.grouped if key[1] and ledger.latest(Failure, *key))
        found = {*listed, *ledger.accounts, *failed}
    return sorted({*settings.accounts, *found.difference(settings.excluded_accounts)})


def unrecorded_refreshes(
    ledger: Ledger, mode: Mode, began: int, paths: Iterable[str], accounts: Iterable[str]
) -> list[Refresh]:
    """The events that say that a refresh of these tables has begun, unless the ledger has them.

    An account that was never read needs none, since all of its days are due anyway.
    """
    if began > ledger.version:
        return []  # It is a version of a ledger that has since been replaced.
    tables = frozenset(paths)
    is_audit = mode is Mode.AUDIT and TOTALS_TABLE in tables
    events = (
        Refresh(account_id=account, began=began, tables=tables, is_audit=is_audit)
        for account in sorted(set(accounts).intersection(ledger.accounts))
    )
    return [e for e in events if not any(r.covers(e) for r in ledger.refreshes(e.account_id))]


def account_groups(settings: Settings, accounts: Sequence[str]) -> list[Sequence[str]]:
    """The accounts that share their scheduled runs, and so their files."""
    size = settings.automation.accounts_per_run
    return [accounts[start : start + size] for start in range(0, len(accounts), size)]
