"""What the ledger's events add up to. Events go in and answers come out, with no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from datetime import date, datetime, timedelta
from functools import cached_property
from operator import attrgetter
from typing import TypeVar

from msgspec.structs import replace

from meta_ads_dagster.catalog.report import SETTLING_DAYS
from meta_ads_dagster.lake.days import EVERY_DAY, NO_DAYS, Days
from meta_ads_dagster.lake.scope import account_digest
from meta_ads_dagster.ledger.events import (
    EVENTS_PER_COMMIT,
    AccountState,
    Build,
    Change,
    DamagedFile,
    Event,
    Failure,
    HeldBack,
    Invalidation,
    Mismatch,
    Notice,
    Purge,
    Read,
    Refresh,
    SecondLook,
    Start,
    Write,
)

E = TypeVar("E", bound=Event)

LOOKS_END_AFTER = timedelta(days=SETTLING_DAYS)
"""No fault at Meta is taken to last longer. What needs attention is read again without end."""
ORDER = attrgetter("revision", "sequence")
_FIRST_BACKOFF = timedelta(minutes=10)
BACKOFF_STEPS = 8
"""The wait doubles with each failure up to this many, which makes it about 21 hours."""


def backoff_after(failures: int) -> timedelta:
    """How long to wait after this many failures in a row."""
    return _FIRST_BACKOFF * (1 << max(min(failures, BACKOFF_STEPS) - 1, 0))


def days_of_all(events: Iterable[Event]) -> Days:
    found = NO_DAYS
    for event in events:
        found |= event.days
    return found


def latest_per_day(newest_first: Iterable[E]) -> list[E]:
    """Each event with only the days that no later one has. Events left without a day go."""
    found, seen = list[E](), NO_DAYS
    for event in newest_first:
        _add(found, event, seen)
        seen |= event.days
    return found


def _add(events: list[E], event: E, without: Days) -> None:
    if (days := event.days - without) is event.days:
        events.append(event)
    elif days:
        events.append(replace(event, days=days))


class History:
    """The events that still hold for one table and one account. Each list has the newest first.

    A read or an invalidation ends what was said of a day's rows. Any answer ends its failures.
    A derived table's failures and notices name no account, and its next build ends them.
    """

    def __init__(self, newest_first: Sequence[Event]) -> None:
        self.reads: list[Read] = []
        """The reads that the table's rows now come from."""
        self.held: list[HeldBack] = []
        self.mismatches: list[Mismatch] = []
        self.second_looks: list[SecondLook] = []
        self.notices: list[Notice] = []
        self.failures: list[Failure] = []
        self.changes: list[Change] = []
        self.missing_reads: list[Read] = []
        """The last reads of the days that the table no longer holds."""
        self._invalidations: list[Invalidation] = []
        read = void = answered = NO_DAYS
        for event in newest_first:
            if isinstance(event, Read):
                if not event.days - read and event.days:
                    continue  # Later reads have all of its days, as they do for most refreshes.
                _add(self.reads, event, read | void)
                if gone := (event.days & void) - read:
                    self.missing_reads.append(replace(event, days=gone))
                read |= event.days
                answered |= event.days
            elif isinstance(event, Invalidation):
                _add(self._invalidations, event, read | void)
                void |= event.days
            elif isinstance(event, HeldBack):
                _add(self.held, event, answered | void)
                answered |= event.days
            elif isinstance(event, Mismatch):
                _add(self.mismatches, event, read | void)
            elif isinstance(event, SecondLook):
                _add(self.second_looks, event, read | void)
            elif isinstance(event, Notice):
                _add(self.notices, event, answered)
            elif isinstance(event, Failure):
                _add(self.failures, event, answered)
            elif isinstance(event, Change):
                self.changes.append(event)
            elif isinstance(event, Build):
                answered = EVERY_DAY
        self._sum_up()

    def _sum_up(self) -> None:
        self.held_back = days_of_all(self.held)
        self.failed = days_of_all(self.failures)
        self.missing = days_of_all(self.missing_reads)
        """The days that were loaded, and that the table no longer holds."""
        self.answers: list[Read | HeldBack] = [*self.held]
        """For each day, Meta's last answer, whether it was published or held back."""
        self.covered = self.unconfirmed = self.imported = NO_DAYS
        self.unfinished = NO_DAYS
        """The covered days that were read before they ended."""
        self.withheld = NO_DAYS
        """The covered days on which an opt-in breakdown answered with no rows."""
        for read in self.reads:
            self.covered |= read.days
            self.unfinished |= read.days.since(read.today)
            if read.is_withheld:
                self.withheld |= read.days
            if read.is_unconfirmed:
                self.unconfirmed |= read.days
            if read.is_imported:
                self.imported |= read.days
            else:
                _add(self.answers, read, self.held_back)

    @property
    def flawed(self) -> list[HeldBack | Mismatch]:
        return [*self.held, *self.mismatches]

    @property
    def finished(self) -> Days:
        return self.covered - self.unfinished

    @property
    def missing_causes(self) -> list[Invalidation]:
        """Why the `missing` days are gone."""
        found = (replace(each, days=each.days & self.missing) for each in self._invalidations)
        return [cause for cause in found if cause.days]

    @property
    def last_read_at(self) -> datetime | None:
        return next((read.at for read in self.reads if not read.is_imported), None)

    @cached_property
    def backoff(self) -> timedelta:
        """How long to leave the table alone after its last failure."""
        return backoff_after(len({failure.at for failure in self.failures}))

    def changed_after(self, revision: int) -> Days:
        found = NO_DAYS
        for change in self.changes:
            if change.revision <= revision:
                break
            found |= change.days
        return found


_NO_HISTORY = History(())


class Ledger:
    """What is known of each table and account, as of the events that it was given."""

    def __init__(self, events: Iterable[Event] = (), version: int = -1) -> None:
        self.version = version
        """The ledger's Delta version."""
        self.unbuilt: Mapping[str, Mapping[str, Days]] = {}
        """By derived table, the accounts that are stale ("" for all), and the days whose own rows
        have changed. `open_lake` works it out from the commits, and it is never stored."""
        grouped: dict[tuple[str, str], list[Event]] = defaultdict(list)
        for event in sorted(events, key=ORDER, reverse=True):
            grouped[event.table_path, event.account_id].append(event)
        self.grouped = dict(grouped)
        """By table and account, newest first."""
        self._histories: dict[tuple[str, str], History] = {}
        self._next = (version + 1) * EVENTS_PER_COMMIT

    def after(self, events: Iterable[Event]) -> "Ledger":
        """A ledger that also has these events, as its newest."""
        added = [replace(event, sequence=n) for n, event in enumerate(events, self._next)]
        if not added:
            return self
        later = Ledger(added, self.version)
        whole = {path for path, account in later.grouped if not account}
        later._histories = {
            key: history
            for key, history in self._histories.items()
            if key not in later.grouped and key[0] not in whole
        }
        later.grouped = self.grouped | {
            key: sorted([*new, *self.grouped.get(key, ())], key=ORDER, reverse=True)
            for key, new in later.grouped.items()
        }
        later._next, later.unbuilt = self._next + len(added), self.unbuilt
        return later

    def with_unbuilt(self, unbuilt: Mapping[str, Mapping[str, Days]]) -> "Ledger":
        ledger = copy(self)
        ledger.unbuilt = unbuilt
        return ledger

    def __iter__(self) -> Iterator[Event]:
        return (event for events in self.grouped.values() for event in events)

    def events(self, kind: type[E], path: str = "", account: str = "") -> list[E]:
        """The events of one kind, table and account, newest first."""
        return [e for e in self.grouped.get((path, account), ()) if isinstance(e, kind)]

    def latest(self, kind: type[E], path: str = "", account: str = "") -> E | None:
        for event in self.grouped.get((path, account), ()):
            if isinstance(event, kind):
                return event
        return None

    def history(self, path: str, account: str) -> History:
        if history := self._histories.get((path, account)):
            return history
        if not (events := self.grouped.get((path, account))):
            return _NO_HISTORY
        if account and (causes := self._losses.get(path)):
            events = sorted([*events, *causes], key=ORDER, reverse=True)
        history = self._histories[path, account] = History(events)
        return history

    @cached_property
    def _losses(self) -> dict[str, list[Invalidation]]:
        """By table, the events that take rows from every account."""
        # `accept` appends a file's event again. It sorts first in its revision, or it would
        # cancel the reads that came after it.
        return {
            path: [
                *self.invalidations(path),
                *(replace(file, sequence=-1) for file in self.damaged_files(path)),
            ]
            for path, account in self.grouped
            if not account
        }

    def revision(self, path: str) -> int:
        """The newest revision of the table that the ledger accounts for."""
        write = self.latest(Write, path)
        return write.revision if write else -1

    def exists(self, path: str) -> bool:
        write = self.latest(Write, path)
        return bool(write and write.identity)

    def damaged_files(self, path: str) -> list[DamagedFile]:
        """The table's files that were taken out, and may yet come back."""
        latest = {each.file: each for each in reversed(self.events(DamagedFile, path))}
        return [each for each in latest.values() if not each.is_over]

    def invalidations(self, path: str) -> list[Invalidation]:
        """The table's invalidations that concern every account, and that no file can undo."""
        return [each for each in self.events(Invalidation, path) if type(each) is Invalidation]

    @cached_property
    def accounts(self) -> list[str]:
        """The accounts that have ever been read from Meta."""
        found = set[str]()
        for (_, account), events in self.grouped.items():
            if account not in found and any(type(e) is Read and not e.is_imported for e in events):
                found.add(account)
        return sorted(found)

    @property
    def accounts_named(self) -> list[str]:
        """The accounts that any event names, such as an imported one, or one that only failed."""
        return sorted({account for _, account in self.grouped} - {""})

    @property
    def paths(self) -> set[str]:
        """The tables that any event names."""
        return {path for path, _ in self.grouped} - {""}

    @property
    def paths_written(self) -> set[str]:
        """The tables that a sync has ever written, which leaves out archives."""
        return {path for path in self.paths if self.latest(Write, path)}

    def refreshes(self, account: str) -> list[Refresh]:
        return self.events(Refresh, account=account)

    def has_imported(self, account: str) -> bool:
        return any(self.history(path, account).imported for path in self.paths)

    def account_state(self, account: str) -> AccountState:
        return self.latest(AccountState, account=account) or AccountState(account_id=account)

    @property
    def pinned_start(self) -> date | None:
        return min((pin.days.first for pin in self.events(Start)), default=None)

    def purged_since(self, version: int, accounts: Iterable[str]) -> set[str]:
        """Those of these accounts that were purged after this version of the ledger."""
        first = (version + 1) * EVENTS_PER_COMMIT
        digests = {each.account_digest for each in self.events(Purge) if each.sequence >= first}
        return {id_ for id_ in accounts if account_digest(id_) in digests} if digests else set()
