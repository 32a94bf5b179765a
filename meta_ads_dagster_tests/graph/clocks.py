"""Clocks on which Meta's waits take no time to speak of."""

import asyncio
import heapq
import itertools
import time

from meta_ads_dagster.graph.http.clock import Clock

START = 1_800_000_000.0


class ScaledClock(Clock):
    """Runs `speed` times as fast as the real time, for a server in another thread."""

    def __init__(self, speed):
        self._speed, self._began = speed, time.monotonic()

    def now(self):
        return START + (time.monotonic() - self._began) * self._speed

    async def sleep(self, seconds):
        await asyncio.sleep(seconds / self._speed)


class SkippingClock(Clock):
    """Jumps to the next sleeper's time once the loop has had time to do everything else."""

    def __init__(self):
        self.time = START
        self._sleepers = []
        self._order = itertools.count()
        self._quiet_turns = 0

    def now(self):
        return self.time

    async def sleep(self, seconds):
        woken = asyncio.get_running_loop().create_future()
        heapq.heappush(self._sleepers, (self.time + seconds, next(self._order), woken))
        await woken

    def note_activity(self):
        self._quiet_turns = 0

    async def run(self):
        while True:
            await asyncio.sleep(0)
            self._quiet_turns += 1
            if self._sleepers and self._quiet_turns > 60:
                due, _, woken = heapq.heappop(self._sleepers)
                if not woken.done():
                    self.time, self._quiet_turns = max(self.time, due), 0
                    woken.set_result(None)


class ImpatientClock(Clock):
    """Keeps the date, and skips ahead by all but a thousandth of each wait."""

    def __init__(self):
        self._skipped = 0.0

    def now(self):
        return time.time() + self._skipped

    async def sleep(self, seconds):
        until = self.now() + seconds
        await asyncio.sleep(seconds / 1000)
        self._skipped += max(until - self.now(), 0)
