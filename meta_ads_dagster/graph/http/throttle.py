"""Keeps calls inside Meta's quotas: the app's, each account's, and each of its use cases'."""

import logging
import math
from collections import defaultdict
from typing import NamedTuple

from meta_ads_dagster.graph.errors import Throttled
from meta_ads_dagster.graph.http.clock import Clock
from meta_ads_dagster.graph.http.faults import PAUSES, Fault, Reaction
from meta_ads_dagster.graph.http.memory import SCORE_SECONDS, AccountMemory
from meta_ads_dagster.graph.http.usage import INSIGHTS, Tier, Usage

logger = logging.getLogger(__name__)

_SCORE_LIMITS = {"limited": 60, "full": 9000}
_SCORE_SHARE = 0.95  # The rest is room for calls that others make.
_SCORE_CODES = (17, 613)
_SLOW_FROM_PERCENT = 85.0
_LONGEST_PAUSE = 300.0
_LONGEST_GUESSED_BLOCK = 3600.0
_SHORTEST_NOTED_WAIT = 5.0
_SECONDS_BETWEEN_NOTES = 60.0


class Quota:
    """The blocks and the fullness of the quotas of the app, an account or a use case."""

    def __init__(self, owner: str, blocked_until: float = 0.0) -> None:
        self.owner = owner
        self.blocked_until = blocked_until
        self.block_reason = "it blocked an earlier run"
        self.percent = 0.0
        self.last_call = 0.0
        self.noted_until = 0.0
        self._blocks_in_a_row = 0

    @property
    def next_call(self) -> float:
        """When the next call may go, given how full the quota is.

        The pause grows so that the last 15% of even the smallest hourly quota, 45 calls, lasts
        over an hour.
        """
        excess = (min(self.percent, 100) - _SLOW_FROM_PERCENT) / (100 - _SLOW_FROM_PERCENT)
        return self.last_call + _LONGEST_PAUSE * excess**2 if excess > 0 else 0.0

    def block(self, reason: str, *, hint: float, guess: float, sent_at: float, now: float) -> None:
        """Pauses for as long as Meta hints, or else for a guess that doubles while it is wrong."""
        if sent_at >= self.blocked_until:
            self._blocks_in_a_row += 1
        doublings = min(max(self._blocks_in_a_row - 1, 0), 6)
        seconds = hint or min(guess * 2**doublings, _LONGEST_GUESSED_BLOCK)
        self.blocked_until = max(self.blocked_until, now + seconds + 1)
        self.block_reason = reason

    def observe(self, percent: float | None, *, succeeded: bool) -> None:
        """Records how full the quota is. Many responses do not say, and each takes 1% off."""
        self.percent = self.percent - 1 if percent is None else min(percent, 100)
        if succeeded:
            self._blocks_in_a_row = 0


class Wait(NamedTuple):
    """One reason not to call yet."""

    until: float
    reason: str
    quota: Quota
    is_pacing: bool = False


class Throttle:
    """Decides when one account's next call may go. Only one task for each use case may `wait`.

    Meta says only that the score "decays over 300 seconds". Counting each point in full for
    that long is safe under any reading of it, and still spends nearly all of the quota.

    Attributes:
        app: the quota of the app whose token is in use, which other accounts share.
    """

    def __init__(self, owner: str, memory: AccountMemory, clock: Clock, max_wait: float) -> None:
        memory.forget_future(clock.now())
        self.waited = 0.0
        self._memory = memory
        self._account = Quota(owner, memory.blocked_until)
        self._use_cases: dict[str, Quota] = {}
        self.app = Quota("the app")
        self._clock = clock
        self._max_wait = max_wait
        self._waited_on_blocks: dict[str, float] = defaultdict(float)
        self._waited_until = 0.0
        self._points_in_flight = 0

    def is_clear(self, use_case: str, points: int) -> bool:
        """Whether a call of this cost may go now."""
        return all(wait.until <= self._clock.now() for wait in self._waits(use_case, points))

    async def wait(self, use_case: str, points: int) -> None:
        """Returns once a call of this cost may go.

        Raises:
            Throttled: at once, if the wait would take the use case past its bound.
        """
        while True:
            now = self._clock.now()
            waits = [wait for wait in self._waits(use_case, points) if wait.until > now]
            if not waits:
                return
            wait = max(waits, key=lambda wait: (not wait.is_pacing, wait.until))
            seconds = wait.until - now
            if not wait.is_pacing:
                if self._waited_on_blocks[use_case] + seconds > self._max_wait:
                    raise Throttled(
                        f"Stopped reading {self._account.owner}: {wait.reason}, and waiting "
                        f"another {seconds:.0f} s would pass the limit of {self._max_wait:.0f} s"
                    )
                self._waited_on_blocks[use_case] += seconds
            _note(wait, now)
            await self._clock.sleep(seconds)
            # Use cases that wait at the same time count once.
            began, self._waited_until = max(now, self._waited_until), self._clock.now()
            self.waited += self._waited_until - began

    def start(self, use_case: str, points: int) -> None:
        """Counts a call that is being sent."""
        self._points_in_flight += points
        for quota in self._quotas(use_case):
            quota.last_call = self._clock.now()

    def finish(self, points: int) -> None:
        """Adds a call's points to the score as of now. Meta cannot have counted them any later."""
        self._points_in_flight -= points
        self._spend(points)

    def observe(self, use_case: str, usage: Usage, fault: Fault | None, sent_at: float) -> None:
        """Learns from a response's headers, and from its error if it has one."""
        memory = self._memory
        memory.tier = usage.tier or memory.tier
        memory.score = {end: points for end, points in memory.score.items() if end > sent_at}
        if memory.tier and usage.score is not None:
            shown = math.floor(min(usage.score, 100) / 100 * _SCORE_LIMITS[memory.tier])
            by_others = shown - sum(memory.score.values()) - self._points_in_flight
            if by_others > 0:
                self._spend(by_others)
        shares = (usage.use_case, None if memory.tier else usage.score, usage.app)
        for quota, share in zip(self._quotas(use_case), shares, strict=True):
            quota.observe(share, succeeded=fault is None)

        if fault is None and usage.blocked_for:
            fault = Fault(Reaction.PAUSE_USE_CASE, "a quota is spent")
        if fault and fault.reaction in PAUSES:
            self.block(use_case, fault, sent_at, hint=usage.blocked_for)

    def block(self, use_case: str, fault: Fault, sent_at: float, hint: float = 0.0) -> None:
        """Pauses the use case, the account or every account, whichever has met its limit."""
        own, account, app = self._quotas(use_case)
        quota, guess = account, 300.0
        if fault.reaction is Reaction.PAUSE_APP:
            quota, guess = app, 120.0
        elif fault.reaction is Reaction.PAUSE_USE_CASE:
            quota = own
        elif fault.code in _SCORE_CODES:
            guess = 60.0 if self._memory.tier == "full" else 300.0
            # The hint belongs to the hourly quotas, and the score's block has a length of its own.
            hint = hint and max(hint, guess)
        now = self._clock.now()
        quota.block(fault.description, hint=hint, guess=guess, sent_at=sent_at, now=now)
        # Waiting out the block frees the quota, so calls after it need not be slowed as well.
        own.percent = quota.percent = 0.0
        self._memory.blocked_until = max(account.blocked_until, app.blocked_until)
        if quota is own:
            self._memory.use_case_blocks[use_case] = own.blocked_until

    def _quotas(self, use_case: str) -> tuple[Quota, Quota, Quota]:
        """The quotas that a call counts against: its use case's, the account's and the app's."""
        if use_case not in self._use_cases:
            self._use_cases[use_case] = Quota(
                f"{self._account.owner} ({use_case})", self._memory.use_case_blocks.get(use_case, 0)
            )
        return self._use_cases[use_case], self._account, self.app

    def _spend(self, points: int) -> None:
        end = math.ceil(self._clock.now()) + SCORE_SECONDS + 1
        self._memory.score[end] = self._memory.score.get(end, 0) + points

    def _waits(self, use_case: str, points: int) -> list[Wait]:
        waits = []
        for quota in self._quotas(use_case):
            blocked = f"Meta has paused {quota.owner}: {quota.block_reason}"
            nearly_spent = f"{quota.percent:.0f}% of a quota of {quota.owner} is spent"
            waits.append(Wait(quota.blocked_until, blocked, quota))
            waits.append(Wait(quota.next_call, nearly_spent, quota))
        if tier := self._memory.tier:
            limit = _SCORE_LIMITS[tier]
            reason = (
                f"Meta's {tier.title()} tier allows {self._account.owner} "
                f"{limit} points in five minutes"
            )
            room_at = self._room_at(limit * _SCORE_SHARE - points)
            waits.append(Wait(room_at, reason, self._account, is_pacing=True))
        return waits

    def _room_at(self, allowed: float) -> float:
        """When the score will have fallen to `allowed`."""
        score = self._memory.score
        excess = sum(score.values()) + self._points_in_flight - allowed
        if excess <= 0:
            return 0.0
        for end in sorted(score):
            excess -= score[end]
            if excess <= 0:
                return end
        return self._clock.now() + SCORE_SECONDS


def pacing_seconds(tier: Tier, memory: AccountMemory, points: int, now: float) -> float:
    """About how long a throttle holds an account back while it spends this many more points."""
    memory.forget_future(now)
    blocked_until = max(memory.blocked_until, memory.use_case_blocks.get(INSIGHTS, 0))
    spent = sum(some for end, some in memory.score.items() if end > now)
    full_rounds = max(spent + points - 1, 0) // int(_SCORE_LIMITS[tier] * _SCORE_SHARE)
    return max(blocked_until - now, 0) + full_rounds * SCORE_SECONDS


def _note(wait: Wait, now: float) -> None:
    """Logs a wait once, however many accounts share it or short steps it comes in."""
    seconds = wait.until - now
    if seconds >= _SHORTEST_NOTED_WAIT and wait.until > wait.quota.noted_until:
        wait.quota.noted_until = wait.until + _SECONDS_BETWEEN_NOTES
        logger.info("Waiting %.0f s: %s.", seconds, wait.reason)
