"""Gets one Insights request's rows into a sink: synchronously if that works, or else by a job."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar

import polars as pl

from meta_ads_dagster.graph.errors import (
    AccessDenied,
    Interrupted,
    Overloaded,
    Stalled,
    TooMuchData,
)
from meta_ads_dagster.graph.http.bodies import Page
from meta_ads_dagster.graph.http.channel import Channel
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.http.paging import PageSize, pages
from meta_ads_dagster.graph.http.transport import Params
from meta_ads_dagster.graph.insights.frames import parse_frame
from meta_ads_dagster.graph.insights.jobs import lost_job, run_job
from meta_ads_dagster.graph.insights.limit import SynchronousLimit
from meta_ads_dagster.graph.insights.queries import InsightsQuery

logger = logging.getLogger(__name__)

LARGEST_PAGE = 5000
_MOST_ROWS = 20_000_000
# A job that is too large or stands still is unlikely to work next time, so it uses more attempts.
_ATTEMPTS_USED_BY_A_HOPELESS_JOB = 3
_FIRST_PAUSE = 10.0
_LONGEST_PAUSE = 60.0


class PageSink(Protocol):
    """Takes the pages of one attempt at a request. If the attempt fails, the sink is dropped."""

    def add(self, page: pl.DataFrame) -> None:
        """Takes a page, never an empty one."""


S = TypeVar("S", bound=PageSink)


class PageList(list[pl.DataFrame]):
    """A sink that keeps its pages in a list."""

    def add(self, page: pl.DataFrame) -> None:
        self.append(page)


class Fetched(NamedTuple, Generic[S]):
    """A sink that holds every row of a request, and how many there are."""

    sink: S
    rows: int


class Fetcher:
    """Fetches the requests of one query at one path.

    Args:
        is_whole_account: false if the requests are for only some of the account's objects. Their
            failures then teach the account no limit.
    """

    def __init__(
        self, channel: Channel, path: str, query: InsightsQuery, *, is_whole_account: bool = True
    ) -> None:
        self._channel = channel
        self._path = path
        self._query = query
        self._memory = channel.memory if is_whole_account else AccountMemory()
        self._parse = partial(parse_frame, row_schema=query.row_schema)

    async def fetch(
        self, params: Params, new_sink: Callable[[], S], expected_rows: float | None = 0
    ) -> Fetched[S]:
        """Tries a synchronous request first, unless that is expected to fail.

        Requests of an untried size go one at a time, so that one refusal warns the others.

        Args:
            expected_rows: None if the report has never been read.
        """
        limit = SynchronousLimit(self._memory, self._query, self._channel.clock.now())
        refusal = None
        async with AsyncExitStack() as turn:
            if limit.allows(expected_rows) and limit.is_untried(expected_rows):
                await turn.enter_async_context(self._channel.trial)
            if limit.allows(expected_rows):
                try:
                    fetched = await self._read(self._path, params, new_sink, on_page=turn.aclose)
                    limit.note_answer(fetched.rows)
                    return fetched
                except Overloaded as error:
                    refusal = limit.note_refusal(expected_rows, is_certain=error.certain)
                except Interrupted:
                    # The result changed between two pages. A job's result cannot.
                    pass
        fetched = await self.fetch_by_job(params, new_sink)
        if refusal:
            refusal.rows = fetched.rows
        return fetched

    async def fetch_by_job(
        self, params: Params, new_sink: Callable[[], S], jobs: int = 2
    ) -> Fetched[S]:
        """Runs a job. If it fails, runs another after a pause, up to `jobs` in all.

        Raises:
            TooMuchData: if the jobs keep failing, which is what Meta does with a heavy report.
            Stalled: if they keep standing still.
        """
        pause = _FIRST_PAUSE
        while True:
            try:
                results = await run_job(self._channel, self._path, params)
                try:
                    return await self._read(results, {}, new_sink, of_job=True)
                except AccessDenied as error:
                    raise lost_job(error) from None
            except (Interrupted, TooMuchData, Stalled) as error:
                may_pass = isinstance(error, Interrupted) or (
                    isinstance(error, Overloaded) and not error.certain
                )
                jobs -= 1 if may_pass else _ATTEMPTS_USED_BY_A_HOPELESS_JOB
                if jobs <= 0:
                    raise TooMuchData(error.problem) if may_pass else error from None
                logger.info("Waiting %.0f s to run another job: %s.", pause, error.problem)
            await self._channel.clock.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def _read(
        self,
        path: str,
        params: Params,
        new_sink: Callable[[], S],
        *,
        of_job: bool = False,
        on_page: Callable[[], Awaitable[None]] | None = None,
    ) -> Fetched[S]:
        async def fetch(after: str | None, limit: int, can_shrink: bool) -> Page[pl.DataFrame]:
            paged = {**params, "limit": limit, "after": after}
            return await self._channel.call(
                path, paged, self._parse, can_shrink=can_shrink, of_job=of_job
            )

        size = PageSize(self._channel, self._query.grain, LARGEST_PAGE)
        sink, rows = new_sink(), 0
        async for page in pages(path, fetch, size, has_fallback=not of_job, most_rows=_MOST_ROWS):
            if on_page:
                await on_page()
            sink.add(page)
            rows += page.height
        return Fetched(sink, rows)
