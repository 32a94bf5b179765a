"""Opening a step's accounts at Meta, and working on them side by side."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any, TypeVar

import msgspec
from anyio.from_thread import start_blocking_portal
from msgspec.structs import replace

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.graph.account import AccountClient
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.graph.errors import TokenRejected, printable
from meta_ads_dagster.ledger.events import AccountState
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.planning.request import Mode, known_accounts
from meta_ads_dagster.sync.progress import AccountProgress, Tally, describe_progress
from meta_ads_dagster.sync.spool import Spool
from meta_ads_dagster.sync.step import Connect, Step, failure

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


@dataclass
class Account:
    """An ad account during one step. `state` grows as Meta tells more about it."""

    client: AccountClient
    state: AccountState
    read_at: datetime
    spool: Spool
    tally: Tally = field(default_factory=Tally)

    @property
    def id(self) -> str:
        return self.client.id

    @property
    def today(self) -> date:
        return self.state.date_at(self.read_at)

    @property
    def progress(self) -> AccountProgress:
        name = f"{printable(self.state.name)} ({self.id})" if self.state.name else self.id
        return AccountProgress(name, self.tally, self.client.calls, self.client.waited)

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


def accounts_to_load(settings: Settings, ledger: Ledger, connect: Connect) -> list[str]:
    """The settings' accounts. Only `all` needs Meta to be asked."""
    listed: list[str] = []
    if settings.all_accounts:
        listed = with_graph(connect, lambda graph: graph.account_ids())
    return known_accounts(settings, ledger, listed)


def accounts_of(step: Step, connect: Connect) -> list[str]:
    """The run's accounts, less any that was purged since its sync began."""
    run = step.run
    ids = run.accounts or accounts_to_load(run.settings, step.ledger, connect)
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

    async def visit(graph: GraphClient) -> T:
        for state in map(step.ledger.account_state, ids):
            client = graph.account(state.account_id, state.memory, time_limit)
            accounts.append(Account(client, state, step.read_at, spool))
        return await work(accounts)

    try:
        return with_graph(connect, visit)
    except TokenRejected as error:
        for due in map(step.due, ids):
            own = _of_last_token(error, due.ledger.account_state(due.account))
            for config in step.configs:
                days = due.days(config)
                if days := days & run.days if config.table.has_days else days:
                    step.note([failure(config.path, due.account, days, own)])
        raise
    finally:
        step.note(account.state_event() for account in accounts if account.client.calls)


def _of_last_token(error: TokenRejected, account: AccountState) -> TokenRejected:
    """When every token is dead, an account still waits only for the one that has read it."""
    variable = account.memory.token
    if variable is None or error.variables == (variable,):
        return error
    hint = f"Put a new token with the ads_read permission in {variable}."
    return TokenRejected(f"The token in {variable} does not work", hint=hint, variables=(variable,))


async def each_account(accounts: list[Account], work: Callable[[Account], Awaitable[T]]) -> list[T]:
    """Works on all at once, and logs now and then how far that has come."""
    began = time.monotonic()

    async def counted(account: Account) -> T:
        result = await work(account)
        account.tally.is_done = True
        return result

    async def report() -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_REPORTS)
            progress = [account.progress for account in accounts]
            for line in describe_progress(progress, time.monotonic() - began):
                log.info("%s", line)

    reporter = asyncio.create_task(report())
    try:
        return await together(map(counted, accounts))
    finally:
        reporter.cancel()


def with_graph(connect: Connect, work: Callable[[GraphClient], Awaitable[T]]) -> T:
    """Do some work at Meta, from code that is not async.

    The loop gets a thread of its own. Dagster raises its interrupts in the main thread wherever
    that happens to be, and a loop running there would swallow some of them.
    """

    async def connected() -> T:
        async with connect() as graph:
            return await work(graph)

    with start_blocking_portal() as portal:
        return portal.call(connected)


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `asyncio.gather`, but the first error cancels the rest."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(piece) for piece in work]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
