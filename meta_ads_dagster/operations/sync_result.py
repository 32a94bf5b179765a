"""What a sync did, and its verdict on the lake."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from typing import TypeVar

from meta_ads_dagster.config.table_config import TOTALS_TABLE
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.ledger.events import (
    AccountState,
    Build,
    Change,
    Event,
    Failure,
    HeldBack,
    Invalidation,
    Mismatch,
    Notice,
    Read,
)
from meta_ads_dagster.ledger.history import Ledger, days_of_all
from meta_ads_dagster.ledger.messages import describe, name_tables
from meta_ads_dagster.operations.sync import Sync, listing_errors
from meta_ads_dagster.planning.planner import Planner
from meta_ads_dagster.planning.state import (
    NOT_MATCHING,
    State,
    TableState,
    table_state,
    worst_states,
)
from meta_ads_dagster.wording import count, name_accounts, name_some

E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class SyncResult:
    """What a sync did. A calendar day matches Meta only if it does in every account and table."""

    tables: Sequence[TableState]
    """The totals and each report of each account, cut to the days that the sync covers."""
    events: Sequence[Event]
    """What the sync recorded in the ledger."""
    notes: Sequence[str]
    errors: Sequence[str]
    """What stopped a run, beyond the failures among the events."""
    seconds: float
    chosen_tables: Sequence[str] = ()
    """The reports that the verdict speaks for, if the caller has left others out."""
    has_every_account: bool = True

    @cached_property
    def states(self) -> Mapping[State, Days]:
        """Each day under the worst state that it has in any account and table."""
        return worst_states(self.tables)

    @property
    def days(self) -> Days:
        """The days that the sync's reports should hold."""
        return Days.union(self.states.values())

    @property
    def unloaded(self) -> Days:
        return self._in(State.FAILED, State.MISSING)

    @property
    def mismatched(self) -> Days:
        """The days whose stored rows do not add up to Meta's totals."""
        return self._in(State.MISMATCHED)

    @property
    def held_back(self) -> Days:
        """The days whose stored rows stay in place of Meta's latest answer."""
        return self._in(State.HELD_BACK)

    @property
    def matches(self) -> bool:
        """Whether every day matches Meta."""
        return not self._in(*NOT_MATCHING)

    @property
    def ok(self) -> bool:
        """Whether nothing failed. A mismatch or a held-back day is reported, and is no failure."""
        return not (self.errors or self._of(Failure))

    @cached_property
    def restated(self) -> Days:
        return days_of_all(each for each in self._of(Change) if each.spend is not None)

    @cached_property
    def restated_spend(self) -> Mapping[str, Decimal]:
        """The change in spend, by currency."""
        return self._restated("spend")

    @cached_property
    def restated_revenue(self) -> Mapping[str, Decimal]:
        """The change in purchase value, by currency."""
        return self._restated("revenue")

    @property
    def verdict(self) -> str:
        """For example: All 1,120 days match Meta. 3 were restated (+907.20 USD)."""
        return " ".join(self._sentences())

    @property
    def rows_by_table(self) -> Mapping[str, int]:
        rows = Counter[str]()
        for event in self.events:
            if isinstance(event, Build) or (isinstance(event, Read) and not event.is_survey):
                rows[event.table_path] += event.rows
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
        return describe(self._of(Failure))

    @property
    def mismatches(self) -> list[str]:
        """The answers of this sync that were published although they do not reconcile."""
        return describe(each for each in self._of(Mismatch) if each.needs_attention)

    @property
    def held_back_answers(self) -> list[str]:
        return describe(self._of(HeldBack))

    def __repr__(self) -> str:
        return f"SyncResult(ok={self.ok}, verdict={self.verdict!r})"

    def _of(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def _in(self, *states: State) -> Days:
        return Days.union(table.of(*states) for table in self.tables)

    def _restated(self, figure: str) -> dict[str, Decimal]:
        changes: dict[str, Decimal] = {}
        for each in self._of(Change):
            if (amount := getattr(each, figure)) is not None:
                changes[each.currency] = changes.get(each.currency, Decimal()) + amount
        return changes

    def _sentences(self) -> Iterator[str]:
        """The verdict. Accounts that have failed are named apart, so that it speaks for the rest.

        If all have failed in some table, it speaks for those of which anything was read.
        """
        accounts = {table.account for table in self.tables}
        failed = {t.account for t in self.tables if t.of(State.FAILED, State.MISSING)}
        if failed == accounts:
            paths = {table.path for table in self.tables}
            answers = (e for e in self.events if isinstance(e, Read | HeldBack))
            failed -= {answer.account_id for answer in answers if answer.table_path in paths}
        if failed and failed == accounts:
            yield (
                f"All {len(failed):,} accounts failed."
                if len(failed) > 1
                else "The account failed."
            )
            return
        tables = [table for table in self.tables if table.account not in failed]
        places = [name_tables(self.chosen_tables)] if self.chosen_tables else []
        if failed or not self.has_every_account:
            places.append(count(len(accounts - failed), "account"))
        where = f" in {' of '.join(places)}" if places else ""
        states = worst_states(tables)

        def some(*wanted: State) -> tuple[int, str]:
            """How many days have these states, and where, unless it is in every report."""
            days = Days.union(states.get(state, NO_DAYS) for state in wanted)
            paths = {table.path for table in tables if table.of(*wanted) & days}
            spared = {table.path for table in tables}.difference(paths, [TOTALS_TABLE])
            return len(days), f" in {name_tables(paths)}" if spared else ""

        def were(number: int) -> str:
            return f"{number:,} {'was' if number == 1 else 'were'}"

        total = sum(map(len, states.values()))
        if not total:
            yield "The tables are loaded." if self.ok else "Some tables could not be loaded."
        elif (matching := total - some(*NOT_MATCHING)[0]) < total:
            yield f"{matching:,} of {count(total, 'day')} match Meta{where}."
        else:
            subject = "The one day matches" if total == 1 else f"All {total:,} days match"
            yield f"{subject} Meta{where}."
        if self.restated:
            yield f"{were(len(self.restated))} restated ({self._amounts()})."
        if held := len(Days.union(table.of(State.HELD_BACK) for table in tables)):
            yield f"{were(held)} held back."
        for state, singular, plural in (
            (State.UNCONFIRMED, "is unconfirmed", "are unconfirmed"),
            (State.MISMATCHED, "differs from Meta's totals", "differ from Meta's totals"),
        ):
            if (found := some(state))[0]:
                yield f"{found[0]:,} {singular if found[0] == 1 else plural}{found[1]}."
        if (found := some(State.FAILED, State.MISSING))[0]:
            yield f"{found[0]:,} could not be synced{found[1]}."
        if failed:
            yield f"{count(len(failed), 'account')} failed: {name_some(sorted(failed))}."
        elif total and not (self.ok or found[0]):
            yield "Some tables could not be loaded."

    def _amounts(self) -> str:
        def signed(amounts: Mapping[str, Decimal], of: str = "") -> list[str]:
            return [f"{n:+,.2f} {code}".strip() + of for code, n in amounts.items() if n or not of]

        if not any(self.restated_revenue.values()):
            return ", ".join(signed(self.restated_spend))
        spend = signed(self.restated_spend, " of spend")
        return ", ".join([*spend, *signed(self.restated_revenue, " of purchase value")])


def judge_sync(sync: Sync, after: Planner) -> SyncResult:
    """Judges the request's tables and days by the ledger as the sync has left it."""
    settings, request, tables = sync.settings, sync.request, []
    configs = [c for c in (settings.totals, *settings.reports) if c.path in after.chosen]
    purged = after.ledger.purged_since(request.began, sync.accounts)
    for due in (after.due(account) for account in sync.accounts if account not in purged):
        for config in (config for config in configs if config.is_for(due.account)):
            state = table_state(due, config)
            # A today that was never read is not late yet, but neither does it match.
            wanted = request.among(state.wanted, due.today)
            wanted -= state.of(State.MISSING).since(due.today)
            # If the sync was stopped, the days that it has left due were never compared.
            unread = due.days(config) - state.of(State.MISSING)
            days = {name: days - unread for name, days in state.days.items()}
            days[State.FAILED] = state.of(State.FAILED) | unread
            tables.append(replace(state, days={name: own & wanted for name, own in days.items()}))
    notes = [*sync.notes, *describe(_news(sync.before, sync.events))]
    unconfirmed = [table for table in tables if table.of(State.UNCONFIRMED)]
    if ids := sorted({table.account for table in unconfirmed if table.path == TOTALS_TABLE}):
        notes.append(
            f"Meta reported no delivery at all for {name_accounts(ids)}. The next sync asks again "
            "before those days count as loaded."
        )
    if paths := sorted({table.path for table in unconfirmed if table.account not in ids}):
        notes.append(
            f"Meta's first answer for {name_some(paths)} lacks rows or conversions that its totals "
            "have. The next sync asks again before those days count as loaded."
        )
    told = {name for e in sync.events if isinstance(e, Failure) for name in e.variables}
    reports = [config.path for config in configs[1:]]
    return SyncResult(
        tables,
        sync.events,
        notes,
        [*listing_errors(sync.unlisted, told), *sync.errors],
        (datetime.now(UTC) - request.now).total_seconds(),
        (reports or [TOTALS_TABLE]) if len(reports) < len(settings.reports) else (),
        sync.has_every_account,
    )


def _news(before: Ledger, events: Sequence[Event]) -> Iterator[Notice | Invalidation]:
    """The sync's notices whose cause is new. `status` still shows the others."""
    for event in events:
        if isinstance(event, Invalidation) and event.message:
            yield event
        elif isinstance(event, Notice):
            known = before.history(event.table_path, event.account_id).notices
            if all(notice.cause != event.cause for notice in known):
                yield event
