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
from meta_ads_dagster.config.table_config import TOTALS_TABLE
from meta_ads_dagster.lake.days import EVERY_DAY, NO_DAYS, Days
from meta_ads_dagster.lake.scope import account_digest
from meta_ads_dagster.ledger.events import (
    EVENTS_PER_COMMIT,
    AccountState,
    Audit,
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
    ReadAgain,
    SecondLook,
    Start,
    Write,
    as_figures,
)

E = TypeVar("E", bound=Event)

LOOKS_END_AFTER = timedelta(days=SETTLING_DAYS)
"""No fault at Meta is taken to last longer. What needs attention is read again without end."""
_ORDER = attrgetter("revision", "sequence")
_FIRST_BACKOFF = timedelta(minutes=10)
_BACKOFF_STEPS = 8
"""The wait doubles with each failure up to this many, which makes it about 21 hours."""


def backoff_after(failures: int) -> timedelta:
    """How long to wait after this many failures in a row."""
    return _FIRST_BACKOFF * (1 << max(min(failures, _BACKOFF_STEPS) - 1, 0))


def days_of_all(events: Iterable[Event]) -> Days:
    return Days.union(event.days for event in events)


def latest_per_day(newest_first: Iterable[E]) -> list[E]:
    """Each event with only the days that no later one has. Events left without a day go."""
    found, seen = list[E](), NO_DAYS
    for event in newest_first:
        _add(found, event, seen)
        seen |= event.days
    return found


def _add(events: list[E], event: E, without: Days) -> None:
    if not event.days & without:
        events.append(event)
    elif days := event.days - without:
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
        self.voided: list[Read] = []
        """The last reads of the days that the table has lost."""
        self._invalidations: list[Invalidation] = []
        read = void = answered = NO_DAYS
        for event in newest_first:
            if isinstance(event, Read):
                _add(self.reads, event, read | void)
                if lost := void and (event.days & void) - read:
                    self.voided.append(replace(event, days=lost))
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
        self.covered = days_of_all(self.reads)

    @cached_property
    def answers(self) -> list[Read | HeldBack]:
        """For each day, Meta's last answer, whether it was published or held back."""
        found: list[Read | HeldBack] = [*self.held]
        for read in self.reads:
            if not read.is_imported:
                _add(found, read, self.held_back)
        return found

    @cached_property
    def held_back(self) -> Days:
        return days_of_all(self.held)

    @property
    def failed(self) -> Days:
        return days_of_all(self.failures)

    @cached_property
    def unfinished(self) -> Days:
        """The covered days that were read before they ended."""
        return Days.union(read.days.since(read.today) for read in self.reads)

    @property
    def finished(self) -> Days:
        return self.covered - self.unfinished

    @cached_property
    def withheld(self) -> Days:
        """The covered days on which an opt-in breakdown answered with no rows."""
        return days_of_all(read for read in self.reads if read.is_withheld)

    @cached_property
    def unconfirmed(self) -> Days:
        return days_of_all(read for read in self.reads if read.is_unconfirmed)

    @property
    def imported(self) -> Days:
        return days_of_all(read for read in self.reads if read.is_imported)

    @cached_property
    def lost(self) -> Days:
        """The days that were loaded, and that the table no longer holds."""
        return days_of_all(self.voided)

    @property
    def losses(self) -> list[Invalidation]:
        """Why those days were lost."""
        found = (replace(each, days=each.days & self.lost) for each in self._invalidations)
        return [loss for loss in found if loss.days]

    @property
    def last_read_at(self) -> datetime | None:
        return next((read.at for read in self.reads if not read.is_imported), None)

    @cached_property
    def backoff(self) -> timedelta:
        """How long to leave the table alone after its last failure."""
        return backoff_after(len({failure.at for failure in self.failures}))

    def changed_after(self, revision: int) -> Days:
        return days_of_all(change for change in self.changes if change.revision > revision)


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
        for event in sorted(events, key=_ORDER, reverse=True):
            grouped[event.table_path, event.account_id].append(event)
        self._events = dict(grouped)
        self._histories: dict[tuple[str, str], History] = {}
        self._next = (version + 1) * EVENTS_PER_COMMIT

    def after(self, events: Iterable[Event]) -> "Ledger":
        """A ledger that also has these events, as its newest."""
        added = [replace(event, sequence=n) for n, event in enumerate(events, self._next)]
        if not added:
            return self
        later = Ledger(added, self.version)
        whole = {path for path, account in later._events if not account}
        later._histories = {
            key: history
            for key, history in self._histories.items()
            if key not in later._events and key[0] not in whole
        }
        later._events = self._events | {
            key: sorted([*new, *self._events.get(key, ())], key=_ORDER, reverse=True)
            for key, new in later._events.items()
        }
        later._next, later.unbuilt = self._next + len(added), self.unbuilt
        return later

    def with_unbuilt(self, unbuilt: Mapping[str, Mapping[str, Days]]) -> "Ledger":
        ledger = copy(self)
        ledger.unbuilt = unbuilt
        return ledger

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
        if not (events := self._events.get((path, account))):
            return _NO_HISTORY
        if (path, account) not in self._histories:
            # Accepting a file stores it again, which must not end the reads of its own revision.
            files = (replace(file, sequence=-1) for file in self.damaged_files(path))
            if account and (losses := [*self._losses(path), *files]):
                events = sorted([*events, *losses], key=_ORDER, reverse=True)
            self._histories[path, account] = History(events)
        return self._histories[path, account]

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

    def _losses(self, path: str) -> list[Invalidation]:
        """Those of all accounts that no returning file can undo."""
        return [each for each in self.events(Invalidation, path) if type(each) is Invalidation]

    @cached_property
    def accounts(self) -> list[str]:
        """The accounts that have ever been read from Meta."""
        found = set[str]()
        for (_, account), events in self._events.items():
            if account not in found and any(type(e) is Read and not e.is_imported for e in events):
                found.add(account)
        return sorted(found)

    @cached_property
    def accounts_synced(self) -> list[str]:
        """The accounts that a sync has read, or has failed to read."""
        failed = (key[1] for key in self._events if key[1] and self.latest(Failure, *key))
        return sorted({*self.accounts, *failed})

    @property
    def accounts_named(self) -> list[str]:
        """The accounts that any event names, such as an imported one, or one that only failed."""
        return sorted({account for _, account in self._events} - {""})

    @property
    def paths(self) -> set[str]:
        """The tables that any event names."""
        return {path for path, _ in self._events} - {""}

    @property
    def paths_loaded(self) -> set[str]:
        """The tables that have ever been loaded, which leaves out archives."""
        return {path for path in self.paths if self.latest(Write, path)}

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

    def compacted(self, lookbacks: Mapping[str, int], merge_before: datetime) -> Iterator[Event]:
        """The fewest events from which the same states and the same due days follow.

        Args:
            lookbacks: By table, the days that a refresh reads again.
            merge_before: Newer reads stay apart, since a sync under way still asks which are its.
        """
        for (path, account), events in self._events.items():
            if path and account:
                yield from self._compacted(path, account, lookbacks.get(path), merge_before)
                build = self.latest(Build, path)
                marks = self.events(Build, path, account)
                yield from (mark for mark in marks if build and _ORDER(mark) > _ORDER(build))
                continue
            yield from (event for event in events if isinstance(event, Start | Purge))
            if path:
                history = self.history(path, "")
                yield from (*history.notices, *_dated(history.failures))
                yield from latest_per_day(self._losses(path))
                yield from self.damaged_files(path)
            for newest in (AccountState, Audit, Write, Build):
                yield from self.events(newest, path, account)[:1]

    def _compacted(
        self, path: str, account: str, lookback: int | None, merge_before: datetime
    ) -> Iterator[Event]:
        history = self.history(path, account)
        yield from (*history.held, *history.notices, *history.voided)
        yield from (loss for loss in history.losses if loss.account_id)
        yield from (each for each in history.second_looks if not _has_ended(each))
        yield from _merged_mismatches(history.mismatches)
        yield from _dated(history.failures)
        yield from self._changes_awaited(path, account, merge_before)

        # A merged read is later than its parts, so it must not take in what would then end.
        others = (*history.held, *history.mismatches, *history.second_looks, *history.notices)
        apart = days_of_all((*others, *history.failures))
        totals, alike = self.history(TOTALS_TABLE, account), defaultdict(list)
        for read in history.reads:
            days = NO_DAYS
            if lookback is not None and read.at < merge_before and not history.withheld:
                days = read.days.until(read.today - timedelta(lookback + 1)) - apart
                days -= history.changed_after(read.revision)
                if path != TOTALS_TABLE:
                    days -= totals.changed_after(read.totals_revision)
            if days:
                key = (read.fields, read.is_unconfirmed, read.is_imported)
                alike[key].append(replace(read, days=days))
            if rest := read.days - days:
                yield replace(read, days=rest)
        for reads in alike.values():
            yield replace(
                reads[0],
                days=days_of_all(reads),
                began=min(read.began for read in reads),
                today=max(read.today for read in reads),
                rows=max(read.rows for read in reads),
                totals_revision=max(read.totals_revision for read in reads),
                unsettled=Days.union(read.unsettled & read.days for read in reads),
            )

    def _changes_awaited(self, path: str, account: str, before: datetime) -> Iterator[Change]:
        """The changes that some answer is older than, or that a run under way may be."""
        changes = latest_per_day(self.history(path, account).changes)
        marks = [(a.days, a.revision) for a in self.history(path, account).answers]
        if changes and path == TOTALS_TABLE:
            answers = (a for p in self.paths - {path} for a in self.history(p, account).answers)
            marks += ((a.days, a.totals_revision) for a in answers if a.totals_revision >= 0)
        for change in changes:
            older = Days.union(days for days, revision in marks if revision < change.revision)
            if days := change.days if change.at >= before else change.days & older:
                yield replace(change, days=days)


def _dated(failures: Sequence[Failure]) -> Iterator[Failure]:
    """The first failure dates a denial, and the last few set the backoff."""
    times = sorted({failure.at for failure in failures})
    kept = {*times[:1], *times[-_BACKOFF_STEPS:]}
    yield from (each for each in failures if each.at in kept)
    yield from (each for each in latest_per_day(failures) if each.at not in kept)


def _has_ended(doubt: ReadAgain) -> bool:
    return doubt.at - doubt.since >= LOOKS_END_AFTER


def _merged_mismatches(mismatches: Sequence[Mismatch]) -> Iterator[Mismatch]:
    """A breakdown that is always short would otherwise keep an event for every day."""
    alike = defaultdict(list)
    for each in mismatches:
        if _has_ended(each) and not each.needs_attention:
            alike[each.cause].append(each)
        else:
            yield each
    for group in alike.values():
        yield replace(
            group[0],
            days=days_of_all(group),
            share=max(each.share for each in group),
            figures=as_figures({day: sums for each in group for day, sums in each.by_day.items()}),
        )
