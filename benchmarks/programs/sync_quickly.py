"""`meta-ads sync`, with Meta's waits on a fast clock: `sync_quickly.py EPOCH_SECONDS SPEED`."""

import asyncio
import sys
import time

from meta_ads_dagster.cli import main
from meta_ads_dagster.graph.client import GraphClient

origin, speed = map(float, sys.argv[1:])


class FastClock(type(GraphClient.clock)):
    def now(self) -> float:
        return origin + (time.time() - origin) * speed

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds / speed)


GraphClient.clock = FastClock()
main(["sync"])
