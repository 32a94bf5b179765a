"""One account's calls: each waits its turn, is classified, and is retried if that can help."""

import asyncio
import logging
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

import httpx

from meta_ads_dagster.graph.errors import MetaError, Overloaded
from meta_ads_dagster.graph.http.bodies import Malformed, parse_object
from meta_ads_dagster.graph.http.clock import Clock
from meta_ads_dagster.graph.http.connection import Token
from meta_ads_dagster.graph.http.faults import (
    NO_SUCH_OBJECT,
    PAUSES,
    Fault,
    Reaction,
    response_fault,
)
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.http.outage import Breaker
from meta_ads_dagster.graph.http.throttle import Throttle
from meta_ads_dagster.graph.http.tokens import Keyring, TokenChoice
from meta_ads_dagster.graph.http.transport import Params, Transport, transport_fault
from meta_ads_dagster.graph.http.usage import INSIGHTS, read_usage, use_case_of
from meta_ads_dagster.wording import printable

logger = logging.getLogger(__name__)

T = TypeVar("T")

POINTS = {"GET": 1, "POST": 3}
FEW_READS = 4
_MANY_READS = 24
# With one response in five failing, ten failures in a row happen once in ten million calls.
_ATTEMPTS = {
    Reaction.RETRY: 10,
    Reaction.RETRY_ONCE: 2,
    Reaction.RETRY_THEN_SHRINK: 10,
    Reaction.SHRINK_PAGE: 7,
    Reaction.SHRINK_QUERY: 7,
    Reaction.AWAIT_RESULTS: 6,
    # Starting a long list over costs far more than making sure that its cursor is stale.
    Reaction.RESTART: 2,
}
_ATTEMPTS_BEFORE_SHRINKING = {
    Reaction.RETRY_THEN_SHRINK: 2,
    Reaction.SHRINK_PAGE: 1,
    Reaction.SHRINK_QUERY: 1,
}
_ATTEMPTS_AT_A_REFUSED_JOB = 4
_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 30.0
_FIRST_NOTED_RETRY = 3


@dataclass(frozen=True)
class _Request(Generic[T]):
    method: str
    path: str
    params: Params
    parse: Callable[[bytes], T]
    use_case: str


class Channel:
    """Makes the calls of one account, or those that belong to none.

    Args:
        tokens: the keyring's tokens that it may use.
        owner: what messages call the owner of the quota, if there is no account.

    Attributes:
        reads: limits how many listings of objects run at once. It allows few until a response
            shows that the account is not on the Limited tier.
        reports: limits Insights requests in the same way. They have a quota of their own.
        trial: held for an Insights request that may be too heavy, until its first page arrives.
        polling: held while a job is polled.
    """

    def __init__(
        self,
        account_id: str | None,
        memory: AccountMemory,
        transport: Transport,
        keyring: Keyring,
        tokens: Sequence[Token],
        clock: Clock,
        max_wait: float,
        owner: str,
    ) -> None:
        self._owner = f"act_{account_id}" if account_id else owner
        self.memory = memory
        self.clock = clock
        self.connection = transport.connection
        self.calls = 0
        self.throttle = Throttle(self._owner, memory, clock, max_wait)
        self.reads = asyncio.Semaphore(FEW_READS)
        self.reports = asyncio.Semaphore(FEW_READS)
        self.trial = asyncio.Lock()
        self.polling = asyncio.Lock()
        self._spare_reads = _MANY_READS - FEW_READS
        self._account_id = account_id
        self._transport = transport
        self._keyring = keyring
        self._choice = TokenChoice(keyring, tokens, account_id, memory, self._read_account)
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._breakers: dict[str, Breaker] = {}
        self._policy_block: Fault | None = None

    @property
    def version_warning(self) -> str | None:
        return self._transport.version_warning

    async def call(
        self,
        path: str,
        params: Params,
        parse: Callable[[bytes], T],
        *,
        method: str = "GET",
        can_shrink: bool = False,
        of_job: bool = False,
        token: Token | None = None,
    ) -> T:
        """Returns a parsed answer, or raises a `MetaError`.

        Args:
            parse: raises `Malformed` for a body that is not the answer, which is then retried.
            can_shrink: raise `Overloaded` rather than retry a request that seems too heavy.
            of_job: the call reads an Insights job. Meta has already accepted its parameters, so
                a refusal is retried.
            token: use this one, and no other if Meta rejects it.
        """
        use_case = INSIGHTS if of_job else use_case_of(path)
        request = _Request(method, path, params, parse, use_case)
        subject, breaker = f"{method} {path}", self._breaker(use_case)
        edge = "insights" if of_job else path.partition("/")[2] or "account"
        denied: list[Token] = []
        failures = 0
        while True:
            if self._policy_block:
                raise self._policy_block.error(subject)
            bearer = token or await self._choice.current(edge, denied)
            if breaker:
                await breaker.wait(partial(self._probe, use_case, bearer))
            outcome = await self._attempt(request, bearer)
            if breaker:
                breaker.observe(outcome)
            if not isinstance(outcome, Fault):
                if not token:
                    self._choice.remember(bearer, edge)
                return outcome
            reaction = outcome.reaction
            if reaction in PAUSES:
                continue
            if reaction is Reaction.REJECT_TOKEN:
                rejection = self._keyring.reject(bearer, outcome, subject)
                if token:
                    raise rejection
                continue
            if reaction is Reaction.DENY:
                if token:
                    raise outcome.error(subject)
                if await self._choice.has_lost_access(bearer):
                    continue
                denied.append(bearer)
                # Meta words a job that it does not know yet, or any more, as a denial.
                is_unknown_job = of_job and outcome.subcode == NO_SUCH_OBJECT
                if not is_unknown_job and await self._choice.has_another(denied):
                    continue
                raise self._choice.explain(outcome.error(subject), edge, denied)
            failures += 1
            if can_shrink and failures >= _ATTEMPTS_BEFORE_SHRINKING.get(reaction, failures + 1):
                raise Overloaded(
                    outcome.error(subject).problem,
                    certain=reaction is not Reaction.RETRY_THEN_SHRINK,
                    whole_query=reaction is Reaction.SHRINK_QUERY,
                )
            is_refused_job = of_job and reaction is Reaction.REFUSE and outcome.code is not None
            if failures >= _ATTEMPTS.get(
                reaction, _ATTEMPTS_AT_A_REFUSED_JOB if is_refused_job else 1
            ):
                raise self.give_up(outcome, subject)
            self._transport.raise_if_unreachable()
            await self._back_off(subject, outcome, failures)

    def give_up(self, fault: Fault, subject: str) -> MetaError:
        """The error for a final fault. If it dooms later calls too, they will not be made."""
        if fault.reaction is Reaction.LEAVE_ACCOUNT:
            self._policy_block = fault
        return fault.error(subject)

    def redacted(self, fault: Fault) -> Fault:
        """The fault without any secret that Meta echoed in it."""
        description = self._transport.connection.redact(printable(fault.description))
        return replace(fault, description=description)

    def _breaker(self, use_case: str) -> Breaker | None:
        if self._account_id and use_case not in self._breakers:
            self._breakers[use_case] = Breaker(self._owner, use_case, self.memory, self.clock)
        return self._breakers.get(use_case)

    async def _read_account(self, token: Token) -> object:
        # Reading its name is the dependable test of access to an account.
        return await self.call(self._owner, {"fields": "name"}, parse_object, token=token)

    async def _probe(self, use_case: str, token: Token, edge: str, params: Params) -> object:
        path = f"act_{self._account_id}/{edge}"
        outcome = await self._attempt(_Request("GET", path, params, parse_object, use_case), token)
        self._transport.raise_if_unreachable()
        return outcome

    async def _attempt(self, request: _Request[T], token: Token) -> T | Fault:
        """Returns faults rather than raising them, so that no error chains to a URL or a body."""
        transport, use_case, points = self._transport, request.use_case, POINTS[request.method]
        self.throttle.app = self._keyring.app_quota(token)
        if not await self._take_slot(use_case, points, token):
            return Fault(Reaction.REJECT_TOKEN, "Meta has rejected the token")
        sent_at = self.clock.now()
        self.calls += 1
        self.throttle.start(use_case, points)
        try:
            response = await transport.send(request.method, request.path, request.params, token)
        except httpx.RequestError as error:
            return self.redacted(transport_fault(error, request.params))
        finally:
            self.throttle.finish(points)
            transport.slots.release()

        body = transport.connection.redact_body(response.content, token)
        outcome = self._read(response.status_code, body, request.parse)
        fault = outcome if isinstance(outcome, Fault) else None
        usage = read_usage(response.headers, self._account_id, use_case)
        self.throttle.observe(use_case, usage, fault, sent_at)
        while fault is None and self._spare_reads and self.memory.tier != "limited":
            self._spare_reads -= 1
            self.reads.release()
            self.reports.release()
        return outcome

    async def _take_slot(self, use_case: str, points: int, token: Token) -> bool:
        """Waits until the call may go. Returns false, without a slot, if the token is dead."""
        transport, dead = self._transport, self._keyring.rejections
        async with self._turns[use_case]:
            while token not in dead:
                transport.raise_if_unreachable()
                await self.throttle.wait(use_case, points)
                await transport.slots.acquire()
                # Another call may have met a block or a dead token while this one was queued.
                if (
                    token not in dead
                    and transport.is_reachable
                    and self.throttle.is_clear(use_case, points)
                ):
                    return True
                transport.slots.release()
        return False

    def _read(self, status: int, body: bytes, parse: Callable[[bytes], T]) -> T | Fault:
        if status == 200:
            with suppress(Malformed):
                return parse(body)
        return self.redacted(response_fault(status, body))

    async def _back_off(self, subject: str, fault: Fault, failures: int) -> None:
        seconds = min(_FIRST_BACKOFF * 2 ** (failures - 1), _LONGEST_BACKOFF)
        seconds *= random.uniform(0.6, 1.0)
        level = logging.INFO if failures >= _FIRST_NOTED_RETRY else logging.DEBUG
        logger.log(level, "Waiting %.1f s to retry %s: %s.", seconds, subject, fault.description)
        await self.clock.sleep(seconds)
