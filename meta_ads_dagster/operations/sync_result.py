"""What a sync did, and its verdict on the lake."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import TypeVar

from meta_ads_dagster.lake import Days
from meta_ads_dagster.ledger import (
    NEVER,
    AccountState,
    Event,
    Failure,
    Invalidation,
    Ledger,
    Mismatch,
    Notice,
    Read,
    Restatement,
    describe,
    name_accounts,
    name_some,
)
from meta_ads_dagster.operations.wording import count
from meta_ads_dagster.planning import Planner

E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class SyncResult:
    """Days are calendar days. One counts as matching only if it does in every account and table."""

    days: Days
    """The days that the sync's reports should hold."""
    unloaded: Days
    mismatched: Days
    """The days whose stored rows do not reconcile with Meta's totals, or cannot be shown to."""
    held_back: Days
    """The days whose stored rows stay in place of Meta's latest answer."""
    events: Sequence[Event]
    """What the sync recorded in the ledger."""
    notes: Sequence[str]
    errors: Sequence[str]
    """What stopped a run, beyond the failures among the events."""
    seconds: float
    unloaded_tables: Sequence[str] = ()
    """The tables that lack the `unloaded` days, if other reports have them."""

    @property
    def ok(self) -> bool:
        """Whether nothing failed. A mismatch or a held-back day is reported, and is no failure."""
        return not (self.errors or self._of(Failure))

    @cached_property
    def restated(self) -> Days:
        return Days.union(each.days for each in self._of(Restatement) if each.spend is not None)

    @cached_property
    def restated_spend(self) -> Mapping[str, Decimal]:
        """The change in spend, by currency."""
        changes: dict[str, Decimal] = {}
        for each in self._of(Restatement):
            if each.spend is not None:
                changes[each.currency] = changes.get(each.currency, Decimal()) + each.spend
        return changes

    @property
    def verdict(self) -> str:
        """For example: All 1,120 days match Meta. 3 were restated (+907.20 USD)."""
        return " ".join(self._sentences())

    @property
    def rows_by_table(self) -> Mapping[str, int]:
        rows = Counter[str]()
        for read in self._of(Read):
            rows[read.table_path] += read.rows
        return rows

    @property
    def calls(self) -> int:
        return sum(state.calls for state in self._of(AccountState))

    @property
    def seconds_throttled(self) -> int:
        """How long the slowest account waited for Meta's quota."""
        waited = Counter[str]()
        for state in self._of(AccountState):
            waited[state.account_id] += round(state.seconds_throttled)
        return max(waited.values(), default=0)

    @property
    def failures(self) -> list[str]:
        return describe(f for f in self._of(Failure) if f.message not in self.errors)

    @property
    def mismatches(self) -> list[str]:
        """The answers of this sync that were published although they do not reconcile."""
        return describe(each for each in self._of(Mismatch) if not each.is_held_back)

    @property
    def held_back_answers(self) -> list[str]:
        return describe(each for each in self._of(Mismatch) if each.is_held_back)

    def __repr__(self) -> str:
        return f"SyncResult(ok={self.ok}, verdict={self.verdict!r})"

    def _of(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def _sentences(self) -> Iterator[str]:
        def were(days: Days) -> str:
            return f"{len(days):,} {'was' if len(days) == 1 else 'were'}"

        total, matching = len(self.days), len(self.days - self.unloaded - self.mismatched)
        if not total:
            yield "The tables are loaded." if self.ok else "Some tables could not be loaded."
        elif matching == total:
            yield "The one day matches Meta." if total == 1 else f"All {total:,} days match Meta."
        else:
            yield f"{matching:,} of {count(total, 'day')} match Meta."
        if self.restated:
            changes = (
                f"{amount:+,.2f} {code}".strip() for code, amount in self.restated_spend.items()
            )
            yield f"{were(self.restated)} restated ({', '.join(changes)})."
        if self.held_back:
            yield f"{were(self.held_back)} held back."
        if differing := self.mismatched - self.held_back:
            verb = "differs" if len(differing) == 1 else "differ"
            yield f"{len(differing):,} {verb} from Meta's totals."
        if self.unloaded:
            where = f" in {name_some(self.unloaded_tables)}" if self.unloaded_tables else ""
            yield f"{len(self.unloaded):,} could not be synced{where}."
        if total and not self.ok and not self.unloaded:
            yield "Some tables could not be loaded."


def judge_sync(
    after: Planner,
    before: Ledger,
    accounts: Sequence[str],
    events: Sequence[Event],
    notes: Sequence[str],
    errors: Sequence[str],
    seconds: float,
) -> SyncResult:
    """Judges the request's tables and days by the ledger as the sync has left it."""
    settings, request = after.settings, after.request
    configs = [c for c in (settings.totals, *settings.reports) if c.path in after.chosen]
    days = unloaded = mismatched = held_back = Days()
    unconfirmed, lacking = [], set[str]()
    for due in map(after.due, accounts):
        for config in configs:
            history, wanted = due.history(config), request.among(due.wanted(config), due.today)
            if request.days is not None:
                wanted &= request.days
            unread = wanted - history.answered_since(NEVER)
            if lacks := unread.until(due.yesterday) | (wanted & history.failed):
                unloaded |= lacks
                lacking.add(config.path)
            # A today that was never read is not late yet, but neither does it match.
            days |= (wanted - unread) | unloaded
            mismatched |= wanted & history.unreconciled
            held_back |= wanted & history.held_back
            if wanted & history.provisional:
                unconfirmed.append(due.account)
    notes = [*notes, *describe(_news(before, events))]
    if unconfirmed:
        notes.append(
            f"Meta reported no delivery at all for {name_accounts(unconfirmed)}. The next "
            "sync asks again before those days count as loaded."
        )
    has_whole_report = any(c.path not in lacking for c in configs if c is not settings.totals)
    some = sorted(lacking) if has_whole_report else []
    return SyncResult(days, unloaded, mismatched, held_back, events, notes, errors, seconds, some)


def _news(before: Ledger, events: Sequence[Event]) -> Iterator[Notice | Invalidation]:
    """A notice whose cause was known before the sync is left to `status`."""
    for event in events:
        if isinstance(event, Invalidation) and event.message:
            yield event
        elif isinstance(event, Notice):
            known = before.history(event.table_path, event.account_id).notices
            if all(notice.cause != event.cause for notice in known):
                yield event
