"""Running work at Meta from code that is not async, and several pieces of it at once."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from anyio.from_thread import start_blocking_portal

from meta_ads_dagster.graph.client import GraphClient

T = TypeVar("T")


def with_graph(
    connect: Callable[[], GraphClient], work: Callable[[GraphClient], Awaitable[T]]
) -> T:
    """Opens a client, and returns what the work makes of it.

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
