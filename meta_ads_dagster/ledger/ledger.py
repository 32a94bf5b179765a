"""The ledger as a value: events in, answers out, and no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from functools import cached_property
from operator import attrgetter

from meta_ads_dagster.config import TOTALS_TABLE
from meta_ads_dagster.lake import Days
from meta_ads_dagster.ledger.events import (
    NEVER,
    AccountState,
    Audit,
    Event,
    Invalidation,
    Notice,
    Purge,
    Read,
    Rebuild,
    Restatement,
    Start,
    Write,
    account_digest,
)
from meta_ads_dagster.ledger.history import E, History, latest_per_day


class Ledger:
    """What is known of each table and account, as of the events that it was given."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        grouped: dict[tuple[str, str], list[Event]] = defaultdict(list)
        for event in sorted(events, key=attrgetter("at"), reverse=True):
            grouped[event.table_path, event.account_id].append(event)
        self._events = dict(grouped)
        self._histories: dict[tuple[str, str], History] = {}

    def after(self, events: Iterable[Event]) -> "Ledger":
        """A ledger that also has these events."""
        later = Ledger(events)
        if not later._events:
            return self
        merged = {
            key: sorted([*new, *self._events.get(key, ())], key=lambda e: e.at, reverse=True)
            for key, new in later._events.items()
        }
        later._events = self._events | merged
        return later

    def __iter__(self) -> Iterator[Event]:
        return (event for events in self._events.values() for event in events)

    def events(self, kind: type[E], path: str = "", account: str = "") -> list[E]:
        """The events of one kind, table and account, newest first."""
        return [e for e in self._events.get((path, account), ()) if isinstance(e, kind)]

    def latest(self, kind: type[E], path: str = "", account: str = "") -> E | None:
        for event in self._events.get((path, account), ()):
            if isinstance(event, kind):
                return event
        return None

    def history(self, path: str, account: str) -> History:
        if (path, account) not in self._histories:
            losses = [*self.events(Invalidation, path), *self.events(Invalidation, path, account)]
            losses.sort(key=lambda loss: loss.at, reverse=True)
            self._histories[path, account] = History(self._events.get((path, account), ()), losses)
        return self._histories[path, account]

    def confirmed_days(self, path: str, account: str) -> Days:
        """A report's covered days, less those that only one empty answer for the totals covers.

        The report was never asked for those days, and they may have had spend.
        """
        unconfirmed = self.history(TOTALS_TABLE, account).provisional
        return self.history(path, account).covered - unconfirmed

    @cached_property
    def _pairs_read(self) -> list[tuple[str, str]]:
        return [key for key in self._events if key[0] and self.latest(Read, *key)]

    @property
    def accounts(self) -> list[str]:
        """The accounts that have ever been read."""
        return sorted({account for _, account in self._pairs_read})

    @property
    def accounts_tried(self) -> list[str]:
        """The accounts that any event names, such as one whose first read failed."""
        return sorted({account for _, account in self._events} - {""})

    @property
    def paths(self) -> set[str]:
        """The tables that any event names."""
        return {path for path, _ in self._events} - {""}

    @property
    def paths_read(self) -> set[str]:
        """The tables that have ever been loaded, which leaves out archives."""
        return {path for path, _ in self._pairs_read}

    def account_state(self, account: str) -> AccountState:
        state = self.latest(AccountState, account=account)
        return state or AccountState(at=NEVER, account_id=account)

    @property
    def pinned_start(self) -> date | None:
        return min((pin.days.first for pin in self.events(Start)), default=None)

    def purged_since(self, account: str, moment: datetime) -> bool:
        purges = (purge for purge in self.events(Purge) if purge.at >= moment)
        return any(purge.account_digest == account_digest(account) for purge in purges)

    def in_force(self) -> Iterator[Event]:
        """The events that later ones have not made obsolete."""
        for path, account in self._events:
            if path and account:
                yield from self.history(path, account).in_force()
            yield from latest_per_day(self.events(Restatement, path, account))
            for kept in () if account else (Start, Purge, Notice):
                yield from self.events(kept, path)
            for newest in (AccountState, Audit, Write, Rebuild):
                yield from self.events(newest, path, account)[:1]
            for loss in self.events(Invalidation, path, account):
                yield loss
                if not loss.days:
                    break
