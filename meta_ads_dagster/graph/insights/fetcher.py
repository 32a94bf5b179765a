"""Gets one Insights request's rows into a sink: synchronously if that works, or else by a job."""

import logging
from collections.abc import Callable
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
from meta_ads_dagster.graph.insights.queries import InsightsQuery

logger = logging.getLogger(__name__)

LARGEST_PAGE = 5000
_MOST_ROWS = 20_000_000
_MOST_SYNCHRONOUS_ROWS = 15_000
_WEIGHT_OF_A_HOPELESS_JOB = 3
_FIRST_PAUSE = 10.0
_LONGEST_PAUSE = 60.0
# Learned in place of a number of rows, when a failure does not show how many rows are too many.
_ALWAYS_BY_JOB = -1
_ANY_REQUEST = "synchronous"
# A smaller request that fails says nothing about the account's other reports.
_FEWEST_HEAVY_ROWS = 1000


class PageSink(Protocol):
    """Takes the pages of one answer."""

    def add(self, page: pl.DataFrame) -> None:
        """Takes a page, never an empty one."""

    def discard(self) -> None:
        """Drops what was added: the attempt has failed."""


S = TypeVar("S", bound=PageSink)


class Pages(list[pl.DataFrame]):
    """A sink in memory."""

    def add(self, page: pl.DataFrame) -> None:
        self.append(page)

    def discard(self) -> None:
        self.clear()


class Fetched(NamedTuple, Generic[S]):
    """A sink that holds every row of a request, and how many there are."""

    sink: S
    rows: int


def most_synchronous_rows(memory: AccountMemory, query: InsightsQuery, now: float) -> float:
    """Where more rows than this are expected, a request begins as a job."""
    if query.needs_job:
        return _ALWAYS_BY_JOB
    refusals = (memory.recall(key, now) for key in (_synchronous_key(query.grain), _ANY_REQUEST))
    return min([_MOST_SYNCHRONOUS_ROWS, *(rows * 0.75 for rows in refusals if rows is not None)])


def _synchronous_key(grain: str) -> str:
    return f"synchronous {grain}"


class Fetcher:
    """Fetches the requests of one query at one path.

    Args:
        is_whole_account: only then do the limits that it meets hold for the account's later reads.
    """

    def __init__(
        self, channel: Channel, path: str, query: InsightsQuery, *, is_whole_account: bool = True
    ) -> None:
        self._channel = channel
        self._path = path
        self._query, self._grain = query, query.grain
        self._limits = channel.memory if is_whole_account else AccountMemory()
        self._parse = partial(parse_frame, row_schema=query.row_schema)

    async def fetch(
        self, params: Params, new_sink: Callable[[], S], expected_rows: float | None = 0
    ) -> Fetched[S]:
        """Tries a synchronous request first, unless that is expected to fail.

        Args:
            expected_rows: None if not known. Such a request is taken to be as large as one that
                Meta has found too heavy in this account, if there is one.
        """
        clock = self._channel.clock
        refusal = None
        if expected_rows is None:
            expected_rows = self._limits.recall(_ANY_REQUEST, clock.now()) or 0
        if expected_rows <= most_synchronous_rows(self._limits, self._query, clock.now()):
            try:
                return await self._read(self._path, params, new_sink, of_job=False)
            except Overloaded as error:
                refusal = error
            except Interrupted:
                # The result changed between two pages. A job's result cannot.
                pass
        learn = partial(self._limits.learn, _synchronous_key(self._grain), now=clock.now())
        try:
            fetched = await self.fetch_by_job(params, new_sink)
        except TooMuchData:
            if refusal:
                learn(_ALWAYS_BY_JOB)
            raise
        if refusal:
            # An unclear failure is put down to the rows only once, as it may have another cause.
            is_first = self._limits.recall(_synchronous_key(self._grain), clock.now()) is None
            is_heavy = refusal.certain or (is_first and fetched.rows >= _FEWEST_HEAVY_ROWS)
            learn(fetched.rows if is_heavy else _ALWAYS_BY_JOB)
            if fetched.rows >= _FEWEST_HEAVY_ROWS:
                fewest = self._limits.recall(_ANY_REQUEST, clock.now()) or fetched.rows
                self._limits.learn(_ANY_REQUEST, min(fewest, fetched.rows), clock.now())
        return fetched

    async def fetch_by_job(
        self, params: Params, new_sink: Callable[[], S], jobs: int = 2
    ) -> Fetched[S]:
        """Runs a job, and after a pause another if it fails, up to this many.

        Raises:
            TooMuchData: if the jobs keep failing, as that is how Meta meets a heavy report.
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
                jobs -= 1 if may_pass else _WEIGHT_OF_A_HOPELESS_JOB
                if jobs <= 0:
                    raise TooMuchData(error.problem) if may_pass else error from None
                logger.info("Waiting %.0f s to run another job: %s.", pause, error.problem)
            await self._channel.clock.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def _read(
        self, path: str, params: Params, new_sink: Callable[[], S], *, of_job: bool
    ) -> Fetched[S]:
        async def fetch(after: str | None, limit: int, can_shrink: bool) -> Page[pl.DataFrame]:
            paged = {**params, "limit": limit, "after": after}
            return await self._channel.call(
                path, paged, self._parse, can_shrink=can_shrink, of_job=of_job
            )

        size = PageSize(self._channel, self._grain, LARGEST_PAGE)
        sink, rows = new_sink(), 0
        try:
            async for page in pages(
                path, fetch, size, has_fallback=not of_job, most_rows=_MOST_ROWS
            ):
                sink.add(page)
                rows += page.height
        except BaseException:
            sink.discard()
            raise
        return Fetched(sink, rows)
