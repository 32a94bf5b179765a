"""Reads a report over many periods, asking for less only when Meta cannot answer."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import chain
from typing import Generic, TypedDict, TypeVar, Unpack

import polars as pl

from meta_ads_dagster.graph.account import AccountClient
from meta_ads_dagster.graph.errors import (
    AccessDenied,
    AccountTokenRejected,
    ReadFailed,
    Refused,
    Stalled,
    Throttled,
    TooMuchData,
    Unavailable,
)
from meta_ads_dagster.graph.filters import Filter
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.insights.fetcher import Fetched, Fetcher, PageList, PageSink, S
from meta_ads_dagster.graph.insights.frames import parse_frame
from meta_ads_dagster.graph.insights.jobs import run_job
from meta_ads_dagster.graph.insights.limit import MOST_SYNCHRONOUS_ROWS, SynchronousLimit
from meta_ads_dagster.graph.insights.narrowing import KnownOmissions, Narrowing, Omission
from meta_ads_dagster.graph.insights.queries import InsightsQuery, Period, Window, cut, plan_windows

logger = logging.getLogger(__name__)

P = TypeVar("P", bound=PageSink)

_ROWS_OF_A_PROBE = 25
_MOST_ROWS_PER_WINDOW = 200_000
# A job adds two calls to its pages. Each further request adds at most one page, and no wait.
_MOST_REQUESTS_IN_PLACE_OF_A_JOB = 3
_MOST_PIECES = 8
_MOST_FAILURES_IN_A_ROW = 3
_MOST_OMISSIONS_FOUND = 40


async def probe_insights(account: AccountClient, query: InsightsQuery, day: date) -> pl.DataFrame:
    """The first few rows of one day, however large the account.

    Raises:
        TooMuchData: at once, where a full read would go on to a job.
    """
    path, params = f"{account.path}/insights", query.params((Period(day, day),), query.filters)
    if query.needs_job:
        path, params = await run_job(account.channel, path, params), {}
    parse = partial(parse_frame, row_schema=query.row_schema)
    paged = {**params, "limit": _ROWS_OF_A_PROBE}
    page = await account.channel.call(path, paged, parse, can_shrink=True, of_job=query.needs_job)
    return page.rows


@dataclass(frozen=True)
class Answer(Generic[S]):
    """Either a sink with every row of these periods, or the reason that there is none.

    Attributes:
        omissions: what the sink lacks, because Meta fails any request that has it.
    """

    periods: tuple[Period, ...]
    sink: S | None
    error: ReadFailed | None
    omissions: tuple[Omission, ...] = ()


class ReadOptions(TypedDict, total=False):
    """How to read. Each is off by default.

    Attributes:
        node: the id of an ad, ad set or campaign to read instead of the account.
        force_async: use jobs even for few rows.
        may_defer: past the account's deadline, answer `OutOfTime` for windows not yet begun.
        can_omit: where one object fails by itself, leave out the fields at fault, or else the
            object, and say so in the answer. The account's memory spares the next read the search.
    """

    node: str
    force_async: bool
    may_defer: bool
    can_omit: bool


async def read_insights(
    account: AccountClient,
    query: InsightsQuery,
    periods: Sequence[Period],
    new_sink: Callable[[], S],
    **options: Unpack[ReadOptions],
) -> list[Answer[S]]:
    """Reads periods concurrently, in as few requests as Meta will answer.

    When Meta finds a request too heavy, it gets smaller pages, then a job, then fewer periods,
    then some campaigns or ads at a time. A period is never split, since reach does not add up.

    Args:
        periods: whole buckets in order, with or without holes.
        new_sink: makes a sink for each attempt. It may be given rows from a hole, and a row
            that Meta repeats on two pages.

    Returns:
        Answers that partition the periods, newest first.

    Raises:
        TokenRejected: if every token is dead. Any other error becomes an answer.
    """
    read = _Read(account, query, new_sink, options)
    await read.windows(read.plan(periods))
    return sorted(read.answers, key=lambda answer: answer.periods, reverse=True)


def expected_rows_per_period(memory: AccountMemory, query: InsightsQuery) -> float | None:
    """How many rows a period of the whole account has, or None if the report was never read."""
    is_total = query.level == "account" and not query.breakdowns
    return memory.rows_per_period.get(query.grain, 1 if is_total else None)


def first_windows(
    query: InsightsQuery, periods: Sequence[Period], rows_per_period: float | None, limit: float
) -> list[Window]:
    """The requests that a read begins with.

    Args:
        limit: the most rows of a synchronous request. Once a refusal has lowered it, a read that
            is only a little over it is cut into a few synchronous requests.
    """
    if not rows_per_period:
        return plan_windows(query, periods, len(periods))
    fit = int(limit / rows_per_period)
    if limit >= MOST_SYNCHRONOUS_ROWS or len(periods) > fit * _MOST_REQUESTS_IN_PLACE_OF_A_JOB:
        fit = int(_MOST_ROWS_PER_WINDOW / rows_per_period)
    return plan_windows(query, periods, max(fit, 1))


class _Read(Generic[S]):
    """The state of one `read_insights`."""

    def __init__(
        self,
        account: AccountClient,
        query: InsightsQuery,
        new_sink: Callable[[], S],
        options: ReadOptions,
    ) -> None:
        self.answers: list[Answer[S]] = []
        self._node = node = options.get("node")
        self._rows_per_period = 0 if node else expected_rows_per_period(account.memory, query)
        self._account = account
        self._query = query
        self._new_sink = new_sink
        self._options = options
        self._can_omit = options.get("can_omit", False)
        self._known = KnownOmissions(account.memory, query)
        self._omissions_found = 0
        self._path = f"{node or account.path}/insights"
        self._fetcher = Fetcher(account.channel, self._path, query, is_whole_account=not node)
        # An object asked for by id needs no filter.
        self._filters = [] if node else query.filters
        self._densest = 0.0
        self._failures_in_a_row = 0
        self._final_error: ReadFailed | None = None
        """Once it is set, the remaining windows get this error without a call."""

    def plan(self, periods: Sequence[Period]) -> list[Window]:
        """The first requests. Periods share one only if they have the same known omissions."""
        alike: dict[object, list[Period]] = {}
        for period in periods:
            alike.setdefault(frozenset(self._to_omit(period).items()), []).append(period)
        account, query = self._account, self._query
        limit = SynchronousLimit(account.memory, query, account.channel.clock.now()).rows
        if self._options.get("force_async"):
            limit = 0
        windows = (
            first_windows(query, some, self._rows_per_period, limit) for some in alike.values()
        )
        return sorted(chain.from_iterable(windows), key=max, reverse=True)

    async def windows(self, windows: list[Window], *, by_job: bool = False) -> None:
        """Answers windows concurrently. If one raises, the others are stopped first."""
        tasks = [asyncio.create_task(self._window(window, by_job=by_job)) for window in windows]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _window(self, window: Window, *, by_job: bool, begun: bool = False) -> int | None:
        """Answers a window. Returns how many periods fit in a request, if that became clear."""
        async with self._account.channel.reports:
            if self._final_error:
                self.answers.append(Answer(window, None, self._final_error))
                return None
            try:
                if self._options.get("may_defer") and not begun:
                    self._account.begin_window()
                try:
                    self._succeed(window, *await self._whole(window, by_job))
                    return len(window)
                except (TooMuchData, Stalled) as error:
                    if isinstance(error, Stalled) and not self._can_go_on_after(error):
                        raise
                    logger.info("Asking for less at a time: %s.", error.problem)
                if len(window) == 1:
                    self._succeed(window, *await self._search(window))
                    return None
            except ReadFailed as error:
                self._fail(window, error)
                return None
        return await self._in_halves(window)

    def _to_omit(self, period: Period) -> dict[str, tuple[str, ...]]:
        known = self._known.of(period) if self._can_omit else {}
        return {id_: fields for id_, fields in known.items() if self._node in (None, id_)}

    async def _whole(self, window: Window, by_job: bool) -> tuple[Fetched[S], list[Omission]]:
        if not self._to_omit(window[0]):
            return await self._fetch(window, by_job, self._new_sink, []), []
        others = partial(self._fetch, window, by_job, PageList)
        return await self._in_parts(window, lambda parts: parts.around(others))

    async def _fetch(
        self, window: Window, by_job: bool, new_sink: Callable[[], P], filters: list[Filter]
    ) -> Fetched[P]:
        params = self._query.params(window, [*self._filters, *filters])
        if by_job or self._options.get("force_async"):
            return await self._fetcher.fetch_by_job(params, new_sink)
        per_period = self._rows_per_period
        expected = None if per_period is None else per_period * len(window)
        return await self._fetcher.fetch(params, new_sink, expected)

    async def _in_halves(self, window: Window) -> int | None:
        """Reads the newer half first, to learn how many periods fit in a job of the older one."""
        newer, older = cut(window, math.ceil(len(window) / 2))
        fits = await self._window(newer, by_job=True, begun=True)
        longest = len(older)
        if fits is not None and fits < len(newer):
            longest = max(fits, math.ceil(len(older) / _MOST_PIECES))
        await self.windows(cut(older, longest), by_job=True)
        return fits

    async def _search(self, window: Window) -> tuple[Fetched[S], list[Omission]]:
        fetched, omissions = await self._in_parts(window, Narrowing.search)
        for omission in omissions:
            self._known.learn(omission, self._account.channel.clock.now())
        self._omissions_found += len(omissions)
        if self._omissions_found >= _MOST_OMISSIONS_FOUND:
            self._final_error = TooMuchData(
                f"Meta failed {self._path} for {self._omissions_found} single objects and periods",
                hint="The next sync leaves those out, and carries on with the other days.",
            )
        return fetched, omissions

    async def _in_parts(
        self, window: Window, read: Callable[[Narrowing[S]], Awaitable[Fetched[S]]]
    ) -> tuple[Fetched[S], list[Omission]]:
        account, sink = self._account, self._new_sink()
        parts = Narrowing(
            account, self._query, window, sink, node=self._node, can_omit=self._can_omit
        )
        return await read(parts), parts.omissions

    def _succeed(self, window: Window, fetched: Fetched[S], omissions: list[Omission]) -> None:
        self.answers.append(Answer(window, fetched.sink, None, tuple(omissions)))
        self._failures_in_a_row = 0
        if self._node is None:
            self._densest = max(self._densest, fetched.rows / len(window))
            self._rows_per_period = self._densest
            self._account.memory.rows_per_period[self._query.grain] = self._densest

    def _fail(self, window: Window, error: ReadFailed) -> None:
        self.answers.append(Answer(window, None, error))
        if isinstance(error, Refused | AccessDenied | AccountTokenRejected | Throttled):
            self._final_error = error
        elif isinstance(error, TooMuchData | Unavailable):
            self._can_go_on_after(error)

    def _can_go_on_after(self, error: ReadFailed) -> bool:
        """Counts a costly failure, so that an impossible report is not tried day by day."""
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            self._final_error = error
        return self._final_error is None
