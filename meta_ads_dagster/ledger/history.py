"""What the ledger's events add up to for one table and one account."""

import sys
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import TypeVar

from msgspec.structs import replace

from meta_ads_dagster.lake import Days
from meta_ads_dagster.ledger.events import Event, Failure, Invalidation, Mismatch, Notice, Read

E = TypeVar("E", bound=Event)

_FIRST_BACKOFF = timedelta(minutes=10)
_BACKOFF_STEPS = 8
"""The wait doubles with each failure up to this many, which makes it about 21 hours."""


def backoff_after(failures: int) -> timedelta:
    """How long to wait after this many failures in a row."""
    return _FIRST_BACKOFF * (1 << max(min(failures, _BACKOFF_STEPS) - 1, 0))


def latest_per_day(newest_first: Iterable[E]) -> list[E]:
    """Each event with only the days that no later one has. Events left without a day go."""
    events = list(newest_first)
    return [
        event if days is event.days else replace(event, days=days)
        for event, days in zip(events, Days.unseen([event.days for event in events]), strict=True)
        if days is not None
    ]


class History:
    """The events that still hold. Every list has the newest first."""

    def __init__(self, newest_first: Sequence[Event], invalidations: Sequence[Invalidation]):
        self._events = newest_first
        self._invalidations = invalidations
        self._kinds = set(map(type, newest_first))

    @cached_property
    def reads(self) -> list[Read]:
        """The reads that the table's rows now come from."""
        return latest_per_day(self._with_late_commits(self._valid(Read)))

    @cached_property
    def answers(self) -> list[Read | Mismatch]:
        """For each day, Meta's last answer: a read, or a mismatch that was held back."""
        held_back = [mismatch for mismatch in self._valid(Mismatch) if mismatch.is_held_back]
        answers: list[Read | Mismatch] = [*self.reads, *held_back]
        if not held_back:
            return answers
        return latest_per_day(sorted(answers, key=lambda answer: answer.at, reverse=True))

    @cached_property
    def covered(self) -> Days:
        return Days.union(read.days for read in self.reads)

    @property
    def finished(self) -> Days:
        """The covered days that were over when they were read."""
        return Days.union(read.days.until(read.today - timedelta(days=1)) for read in self.reads)

    @property
    def withheld(self) -> Days:
        """The covered days on which an opt-in breakdown answered with no rows."""
        return Days.union(read.days for read in self.reads if read.is_withheld)

    @property
    def provisional(self) -> Days:
        """The covered days that are empty by one answer alone."""
        return Days.union(read.days for read in self.reads if read.is_provisional)

    @property
    def unreconciled(self) -> Days:
        """The days whose stored rows do not reconcile with the totals, or cannot be shown to."""
        return Days.union(each.days for each in self.mismatches if not each.stored_rows_match)

    @property
    def held_back(self) -> Days:
        """The days whose stored rows stay in place of Meta's last answer."""
        return Days.union(each.days for each in self.mismatches if each.is_held_back)

    @property
    def last_read_at(self) -> datetime | None:
        return self.reads[0].at if self.reads else None

    @cached_property
    def last_refreshed_at(self) -> datetime:
        """When the newest day was last asked for. There must be an answer."""
        # A read of today alone is no refresh, and leaves no lookback for a repair to finish.
        wider = [answer for answer in self.answers if answer.days.first < answer.today]
        return max(wider or self.answers, key=lambda answer: answer.days.last).at

    def answered_since(self, moment: datetime) -> Days:
        return Days.union(answer.days for answer in self.answers if answer.at >= moment)

    @cached_property
    def failures(self) -> list[Failure]:
        """The failures that no later answer has ended, with the days that are still open."""
        if Failure not in self._kinds:
            return []
        # Before an account's time zone is known, a failure may name a day that it has not reached.
        reached = self.answers[0].today if self.answers else date.max
        # An answer has ended a failure even if its rows have been lost since.
        held_back = (mismatch for mismatch in self._of(Mismatch) if mismatch.is_held_back)
        answers, still_open = [*self._of(Read), *held_back], []
        for failure in self._of(Failure):
            later = Days.union(answer.days for answer in answers if answer.at >= failure.at)
            if days := failure.days.until(reached) - later if later else failure.days:
                still_open.append(replace(failure, days=days))
        return still_open

    @property
    def failed(self) -> Days:
        return Days.union(failure.days for failure in self.failures)

    @cached_property
    def backoff(self) -> timedelta:
        """How long to leave the table alone after its last failure."""
        return backoff_after(len({failure.at for failure in self.failures}))

    @cached_property
    def mismatches(self) -> list[Mismatch]:
        """Those of each day's last answer, whether it was published or held back."""
        return self._not_superseded(self._valid(Mismatch))

    @property
    def has_problems(self) -> bool:
        """Whether a failure or a mismatch is still open."""
        return bool(self.failures or self.mismatches)

    @cached_property
    def notices(self) -> list[Notice]:
        """Those whose cause the last answer still had."""
        return self._not_superseded(self._of(Notice))

    @cached_property
    def losses(self) -> list[Invalidation]:
        """The invalidations for which some days that were loaded have not been read again."""
        losses = []
        for loss in self._invalidations:
            lost = (
                Days.union(read.days for read in self._of(Read) if loss.voids(read)) - self.covered
            )
            if days := lost & loss.days if loss.days else lost:
                losses.append(replace(loss, days=days))
        return latest_per_day(losses)

    def in_force(self) -> Iterable[Event]:
        """The events that compaction must keep for this history to stay the same."""
        yield from latest_per_day([*self.reads, *self._of(Read)])
        yield from (*self.mismatches, *self.notices)
        # The first failure dates a loss of access, and the last few set the backoff. The last of
        # each day keeps that day due.
        times = sorted({failure.at for failure in self.failures})
        recent = {*times[:1], *times[-_BACKOFF_STEPS:]}
        yield from (f for f in self.failures if f.at in recent)
        yield from (f for f in latest_per_day(self.failures) if f.at not in recent)

    def _of(self, kind: type[E]) -> list[E]:
        return [e for e in self._events if isinstance(e, kind)] if kind in self._kinds else []

    def _valid(self, kind: type[E]) -> list[E]:
        events = self._of(kind)
        for loss in self._invalidations:
            kept = []
            for event in events:
                if not loss.voids(event):
                    kept.append(event)
                elif loss.days and (days := event.days - loss.days):
                    kept.append(replace(event, days=days))
            events = kept
        return events

    def _with_late_commits(self, newest_first: list[Read]) -> list[Read]:
        """Corrects each read for any earlier read of its days that was committed after it.

        A read that finds nothing changed makes no commit, so it cannot keep a slower run's rows
        out. It takes on that run's versions, and does not end that run's problems.
        """
        reads, lowest = list(newest_first), sys.maxsize
        for number, slow in enumerate(newest_first):
            if slow.version <= lowest:
                lowest = slow.version
                continue
            for index, later in enumerate(reads[:number]):
                if later.version < slow.version and later.days & slow.days:
                    problems = (*self._of(Notice), *self._of(Mismatch))
                    unsolved = slow.days & Days.union(p.days for p in problems if p.at == slow.at)
                    sources = tuple(map(min, later.source_versions, slow.source_versions))
                    reads[index] = replace(
                        later,
                        days=later.days - unsolved,
                        version=slow.version,
                        source_versions=sources,
                    )
        return reads

    def _not_superseded(self, events: list[E]) -> list[E]:
        later: dict[datetime, Days] = {}
        current = []
        for event in events:
            if event.at not in later:
                later[event.at] = Days.union(a.days for a in self.answers if a.at > event.at)
            if days := event.days - later[event.at]:
                current.append(event if days == event.days else replace(event, days=days))
        return current
