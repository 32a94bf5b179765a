"""Opening a step's accounts at Meta, and working on them side by side."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from meta_ads_dagster.graph.account import AccountClient
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.graph.errors import MetaError, TokenRejected
from meta_ads_dagster.graph.running import together, with_graph
from meta_ads_dagster.ledger.events import AccountState
from meta_ads_dagster.planning.request import Mode, known_accounts
from meta_ads_dagster.sync.spool import Spool
from meta_ads_dagster.sync.step import Connect, Step, failure
from meta_ads_dagster.wording import duration, name_some, printable

log = logging.getLogger(__name__)

T = TypeVar("T")

DESCRIPTION_FIELDS = {
    "name": str,
    "currency": str,
    "timezone_name": str,
    "timezone_offset_hours_utc": float,
}
DESCRIPTION_LIFETIME = timedelta(days=1)
_SECONDS_BETWEEN_REPORTS = 20
_MOST_ACCOUNTS_SHOWN = 5


@dataclass
class Account:
    """An ad account during one step. `state` grows as Meta tells more about it."""

    client: AccountClient
    state: AccountState
    read_at: datetime
    spool: Spool
    tables_read: dict[str, bool] = field(default_factory=dict)
    """For each table that it has begun to read, whether that is finished."""
    is_done: bool = False

    @property
    def id(self) -> str:
        return self.client.id

    @property
    def today(self) -> date:
        return self.state.date_at(self.read_at)

    @property
    def share_read(self) -> float:
        return 1 if self.is_done else sum(self.tables_read.values()) / (len(self.tables_read) or 1)

    async def reading(self, paths: Iterable[str], read: Awaitable[T]) -> T:
        """Awaits the read of these tables, which the progress lines name meanwhile."""
        self.tables_read |= (begun := dict.fromkeys(paths, False))
        result = await read
        self.tables_read |= dict.fromkeys(begun, True)
        return result

    async def describe(self) -> None:
        """Learns the account's time zone, unless it was learned within a day."""
        if abs(self.read_at - self.state.described_at) > DESCRIPTION_LIFETIME:
            listing = await self.client.node(list(DESCRIPTION_FIELDS))
            self.state = described(self.state, listing.rows, self.read_at)

    def state_event(self) -> AccountState:
        client = self.client
        return replace(
            self.state, memory=client.memory, calls=client.calls, seconds_throttled=client.waited
        )


def described(state: AccountState, rows: list[dict[str, Any]], at: datetime) -> AccountState:
    """The state with what the account's own row says, as far as that can be read."""
    known: dict[str, Any] = {}
    for name, kind in DESCRIPTION_FIELDS.items():
        try:
            known[name] = msgspec.convert(rows[0][name], kind, strict=False)
        except (LookupError, msgspec.ValidationError):
            continue
    if not abs(known.get("timezone_offset_hours_utc", 0)) < 24:
        del known["timezone_offset_hours_utc"]
    if "timezone_name" in known or "timezone_offset_hours_utc" in known:
        known["described_at"] = at
    return replace(state, **known)


def accounts_of(step: Step, connect: Connect) -> list[str]:
    """The run's accounts, less any that was purged since its sync began."""
    run = step.run
    asks_meta = run.settings.all_accounts and not run.accounts
    listed = with_graph(connect, GraphClient.account_ids) if asks_meta else []
    ids = run.accounts or known_accounts(run.settings, step.ledger, listed)
    purged = step.ledger.purged_since(run.request.began, ids)
    return [id_ for id_ in ids if id_ not in purged]


def visit_accounts(
    step: Step,
    connect: Connect,
    ids: Sequence[str],
    spool: Spool,
    work: Callable[[list[Account]], Awaitable[T]],
) -> T:
    """Opens a client for each account, runs `work` on them, and notes what was learned of them."""
    run = step.run
    # A full refresh is one commit, so it cannot leave any days for later.
    time_limit = (
        None if run.request.mode is Mode.FULL_REFRESH else run.settings.account_minutes * 60
    )
    accounts: list[Account] = []
    rejections: dict[str | None, MetaError] = {}

    async def visit(graph: GraphClient) -> T:
        for state in map(step.ledger.account_state, ids):
            client = graph.account(state.account_id, state.memory, time_limit)
            accounts.append(Account(client, state, step.read_at, spool))
        try:
            return await work(accounts)
        finally:
            rejections.update(graph.token_errors.items())

    try:
        return with_graph(connect, visit)
    except TokenRejected as error:
        for due in map(step.due, ids):
            # Every token is dead, but an account waits only for the one that has read it.
            own = rejections.get(due.ledger.account_state(due.account).memory.token, error)
            for config in step.configs:
                days = due.days(config)
                if days := days & run.days if config.table.has_days else days:
                    step.note([failure(config.path, due.account, days, own)])
        raise
    finally:
        step.note(account.state_event() for account in accounts if account.client.calls)


async def each_account(accounts: list[Account], work: Callable[[Account], Awaitable[T]]) -> list[T]:
    """Works on all at once, and logs now and then how far that has come."""
    began = time.monotonic()

    async def counted(account: Account) -> T:
        result = await work(account)
        account.is_done = True
        return result

    async def report() -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_REPORTS)
            for line in describe_progress(accounts, time.monotonic() - began):
                log.info("%s", line)

    reporter = asyncio.create_task(report())
    try:
        return await together(map(counted, accounts))
    finally:
        reporter.cancel()


def describe_progress(accounts: Sequence[Account], seconds: float) -> Iterator[str]:
    """A line for the step, and one for each of the accounts that are furthest behind.

    The estimate assumes that the tables that are left take as long as those that were read.
    """
    behind = sorted((a for a in accounts if not a.is_done), key=lambda a: a.share_read)
    done, calls = len(accounts) - len(behind), sum(account.client.calls for account in accounts)
    share = sum(account.share_read for account in accounts) / max(len(accounts), 1)
    left = f", about {duration(seconds / share - seconds)} of reading left" if 0 < share < 1 else ""
    yield f"{done} of {len(accounts)} accounts read, {calls:,} calls so far{left}"
    for account in behind[:_MOST_ACCOUNTS_SHOWN]:
        tables, name = account.tables_read, printable(account.state.name)
        parts = [f"{sum(tables.values())} of {len(tables)} tables" if tables else "starting"]
        if account.client.waited >= 1:
            parts.append(f"waited {duration(account.client.waited)} for quota")
        if unread := [path for path, is_read in tables.items() if not is_read]:
            parts.append(f"reading {name_some(unread)}")
        yield f"{f'{name} ({account.id})' if name else account.id}: {', '.join(parts)}"
