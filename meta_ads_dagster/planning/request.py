"""What a sync was asked to do, and for which accounts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from enum import Enum

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.ledger.events import NEVER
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
    refresh_asked_at: datetime = NEVER
    """For a repair, when the last refresh was requested. What that did not read is still due."""

    @classmethod
    def at(cls, mode: Mode, now: datetime, ledger: Ledger) -> "SyncRequest":
        """A sync that begins now, for which nothing in the ledger is its own work."""
        return cls(mode, now, ledger.version)

    def among(self, days: Days, today: date) -> Days:
        """Those of an account's days that the request covers."""
        if self.days is not None:
            days &= self.days
        if self.since_days_ago is not None:
            days = days.since(today - timedelta(self.since_days_ago))
        if self.until_days_ago is not None:
            days = days.until(today - timedelta(self.until_days_ago))
        return days


def known_accounts(settings: Settings, ledger: Ledger, listed: Iterable[str] = ()) -> list[str]:
    """Under `all`, an account that is no longer listed stays in, or its loss would be silent."""
    found = {*listed, *ledger.accounts_synced} if settings.all_accounts else set()
    return sorted({*settings.accounts, *found.difference(settings.excluded_accounts)})


def account_groups(settings: Settings, accounts: Sequence[str]) -> list[Sequence[str]]:
    """The accounts that share their scheduled runs, and so their files."""
    size = settings.automation.accounts_per_run
    return [accounts[start : start + size] for start in range(0, len(accounts), size)]
