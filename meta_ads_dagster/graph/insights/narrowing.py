"""Reads in parts what Meta cannot answer whole: by campaigns, then by ads, then by fields.

What has to be left out is kept in the account's memory, which spares the next read the search.
"""

import math
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic

import polars as pl

from meta_ads_dagster.graph.account import AccountClient
from meta_ads_dagster.graph.errors import TooMuchData
from meta_ads_dagster.graph.filters import Filter, every_status, none_of, one_of
from meta_ads_dagster.graph.http.memory import AccountMemory, KnownOmission
from meta_ads_dagster.graph.insights.fetcher import Fetched, Fetcher, PageList, S
from meta_ads_dagster.graph.insights.queries import InsightsQuery, Period, Window, cut

_SECONDS_BEFORE_ASKING_AGAIN = 20 * 3600.0
_MOST_REMEMBERED = 500

_JOBS_TO_CONFIRM = 4
_JOBS_AS_LAST_RESORT = 7
_MOST_REQUESTS = 500
_MOST_OMISSIONS = 20
# If this many objects fail before any has worked, the report itself is at fault.
_MOST_OMISSIONS_WITHOUT_SUCCESS = 2
_ESSENTIAL = ("date_start", "date_stop", "spend", "impressions")


@dataclass(frozen=True)
class Omission:
    """Fields of one object that Meta fails to report in these periods. They are null in its rows.

    Attributes:
        object_id: an object of the query's level.
        fields: empty if the object's rows are missing altogether.
    """

    object_id: str
    periods: Window
    fields: tuple[str, ...]


class KnownOmissions:
    """The omissions that earlier reads of one query have needed."""

    def __init__(self, memory: AccountMemory, query: InsightsQuery) -> None:
        self._memory = memory
        self._request = query.kind
        self._fields = set(query.fields)

    def of(self, period: Period) -> dict[str, tuple[str, ...]]:
        """The fields to leave out in this period, by object id."""
        return {each.object_id: each.fields for each in self._all() if each.since == period.since}

    def suspects(self) -> dict[str, tuple[str, ...]]:
        """By object id, the fields that failed for the last few failing objects, in any period."""
        return dict(list({each.object_id: each.fields for each in self._all()}.items())[-3:])

    def is_due(self, object_id: str, window: Window, now: float) -> bool:
        """Whether it is time to see if Meta can answer in full again."""
        return any(
            now - each.failed_at >= _SECONDS_BEFORE_ASKING_AGAIN
            for each in self._matching(object_id, window)
        )

    def learn(self, omission: Omission, now: float) -> None:
        """Records that these fields have just failed."""
        self.forget(omission.object_id, omission.periods)
        self._memory.omissions += [
            KnownOmission(
                request=self._request,
                object_id=omission.object_id,
                since=period.since,
                fields=omission.fields,
                failed_at=now,
            )
            for period in omission.periods
        ]
        del self._memory.omissions[:-_MOST_REMEMBERED]

    def forget(self, object_id: str, window: Window) -> None:
        """Records that the object has been read in full."""
        for each in self._matching(object_id, window):
            self._memory.omissions.remove(each)

    def _all(self) -> Iterable[KnownOmission]:
        return (
            each
            for each in self._memory.omissions
            if each.request == self._request
            and (not each.fields or self._fields.intersection(each.fields))
        )

    def _matching(self, object_id: str, window: Window) -> list[KnownOmission]:
        starts = {period.since for period in window}
        return [
            each for each in self._all() if each.object_id == object_id and each.since in starts
        ]


class Narrowing(Generic[S]):
    """One read of one window in parts, all into one sink. Use it once.

    Args:
        node: the id of the one object that is read, in place of the account.
        can_omit: leave out an object or field that keeps failing, rather than fail the window.

    Attributes:
        omissions: what the read had to leave out.
    """

    def __init__(
        self,
        account: AccountClient,
        query: InsightsQuery,
        window: Window,
        sink: S,
        *,
        node: str | None,
        can_omit: bool,
    ) -> None:
        self.omissions: list[Omission] = []
        self._channel = account.channel
        self._query = query
        self._window = window
        self._sink = sink
        self._can_omit = can_omit
        self._path = f"{node or account.path}/insights"
        # The account's totals and an object asked for by id take no filter.
        self._only = node or (account.id if query.level == "account" else None)
        self._known = KnownOmissions(account.memory, query)
        self._fetcher = Fetcher(self._channel, self._path, query, is_whole_account=False)
        self._rows = self._requests = 0
        self._has_succeeded = False
        self._error = TooMuchData(f"Meta cannot answer {self._path}")

    async def around(
        self, others: Callable[[list[Filter]], Awaitable[Fetched[PageList]]]
    ) -> Fetched[S]:
        """Reads the objects with known omissions one by one, and the rest by `others`."""
        known = self._known.of(self._window[0])
        if self._only is None:
            self._keep((await others(self._without(known))).sink)
        for object_id, omitted in known.items():
            if self._only in (None, object_id):
                await self._known_object(object_id, omitted)
        return Fetched(self._sink, self._rows)

    async def search(self) -> Fetched[S]:
        """Halves what fails until the parts work. The window is a single period."""
        if self._only:
            await self._object(self._only)
            return Fetched(self._sink, self._rows)
        # An object that fails on one day often fails on the next.
        suspects = (
            self._known.suspects() | self._known.of(self._window[0]) if self._can_omit else {}
        )
        rest = self._without(suspects)
        if not (suspects and await self._part(rest)):
            await self._split("campaign", rest)
        for object_id in suspects:
            await self._object(object_id)
        if not self._rows and self.omissions:
            raise self._error
        return Fetched(self._sink, self._rows)

    async def _split(self, level: str, filters: list[Filter]) -> None:
        """Reads what these filters keep by groups of the objects at this level."""
        ids = await self._list(level, filters)
        field = f"{level}.id"
        failing = [tuple(ids)] if ids else []
        while failing:
            group = failing.pop()
            if len(group) > 1:
                for half in cut(group, math.ceil(len(group) / 2)):
                    if not await self._part([*filters, one_of(field, half)]):
                        failing.append(half)
            elif level == self._query.level:
                await self._object(group[0])
            else:
                await self._split(self._query.level, [*filters, one_of(field, group)])
        # An object with only late conversions may have no row unless actions are asked for.
        unlisted = [*filters, none_of(field, ids)] if ids else filters
        if not await self._part(unlisted, _JOBS_AS_LAST_RESORT):
            raise self._error

    async def _list(self, level: str, filters: list[Filter]) -> list[str]:
        """The objects with rows, by a far lighter request than the failed one."""
        column = f"{level}_id"
        listing = replace(
            self._query,
            level=level,
            fields=(column,),
            breakdowns=(),
            action_breakdowns=("action_type",),
            windows=(),
            row_schema=pl.Schema({column: pl.String}),
        )
        narrower = filters if level == self._query.level else []
        params = listing.params(self._window, [every_status(level), *narrower])
        fetcher = Fetcher(self._channel, self._path, listing, is_whole_account=False)
        found = await fetcher.fetch(params, PageList)
        return sorted({id_ for page in found.sink for id_ in page[column].drop_nulls()})

    async def _object(self, object_id: str) -> None:
        """Reads one object with as many fields as Meta will report."""
        most = _MOST_OMISSIONS if self._has_succeeded else _MOST_OMISSIONS_WITHOUT_SUCCESS
        if len(self.omissions) >= most:
            raise self._error
        only = self._just(object_id)
        if await self._part(only, _JOBS_TO_CONFIRM if self._can_omit else _JOBS_AS_LAST_RESORT):
            self._known.forget(object_id, self._window)
            return
        if not self._can_omit:
            raise self._error
        optional = [name for name in self._query.fields if not _is_essential(name)]
        # If one field of this object has failed before, try without it before searching them all.
        likely = [name for name in self._known.suspects().get(object_id, ()) if name in optional]
        if len(likely) == 1 and (pages := await self._try(only, likely)) is not None:
            self._omit(object_id, likely, pages)
            return
        bare = await self._try(only, optional, _JOBS_TO_CONFIRM) if optional else None
        if bare is None:
            if self._only:
                raise self._error
            self._omit(object_id, (), PageList())
            return

        async def works(fields: Sequence[str], jobs: int) -> bool:
            others = [name for name in optional if name not in fields]
            return await self._try(only, others, jobs) is not None

        at_fault = await _failing_fields(optional, works)
        pages = await self._try(only, at_fault, _JOBS_TO_CONFIRM)
        if pages is None:
            # Some fields fail only together.
            self._omit(object_id, optional, bare)
        elif at_fault:
            self._omit(object_id, at_fault, pages)
        else:
            self._keep(pages)

    async def _known_object(self, object_id: str, omitted: tuple[str, ...]) -> None:
        only, now = self._just(object_id), self._channel.clock.now()
        omission = Omission(object_id, self._window, omitted)
        if self._known.is_due(object_id, self._window, now):
            if await self._part(only):
                self._known.forget(object_id, self._window)
                return
            self._known.learn(omission, now)
        if omitted:
            params = self._less(omitted).params(self._window, self._filters(only))
            self._keep((await self._fetcher.fetch(params, PageList)).sink)
        self.omissions.append(omission)

    def _omit(self, object_id: str, fields: Sequence[str], pages: PageList) -> None:
        self._keep(pages)
        self.omissions.append(Omission(object_id, self._window, tuple(fields)))

    async def _part(self, filters: list[Filter], jobs: int = 1) -> bool:
        """Reads a part with every field into the sink, and says whether that worked."""
        pages = await self._try(filters, (), jobs)
        if pages is not None:
            self._has_succeeded |= bool(pages)
            self._keep(pages)
        return pages is not None

    async def _try(
        self, filters: list[Filter], omitted: Collection[str], jobs: int = 1
    ) -> PageList | None:
        """A part's pages, or None if it fails. They wait in memory, as a sink cannot drop any."""
        self._requests += 1
        if self._requests > _MOST_REQUESTS:
            since = self._window[0].since
            raise TooMuchData(f"{self._path} needs over {_MOST_REQUESTS} requests for {since}")
        params = self._less(omitted).params(self._window, self._filters(filters))
        try:
            return (await self._fetcher.fetch_by_job(params, PageList, jobs)).sink
        except TooMuchData as error:
            self._error = error
            return None

    def _keep(self, pages: PageList) -> None:
        for page in pages:
            self._sink.add(page)
            self._rows += page.height

    def _less(self, omitted: Collection[str]) -> InsightsQuery:
        fields = [name for name in self._query.fields if name not in omitted]
        return replace(self._query, fields=fields)

    def _filters(self, narrower: list[Filter]) -> list[Filter]:
        return [] if self._only else [*self._query.filters, *narrower]

    def _just(self, object_id: str) -> list[Filter]:
        return [one_of(f"{self._query.level}.id", [object_id])]

    def _without(self, ids: Collection[str]) -> list[Filter]:
        return [none_of(f"{self._query.level}.id", ids)] if ids else []


def _is_essential(field: str) -> bool:
    """A row without one of these is of no use."""
    return field in _ESSENTIAL or field.endswith("_id")


async def _failing_fields(
    fields: Sequence[str], works: Callable[[Sequence[str], int], Awaitable[bool]]
) -> list[str]:
    """Bisects fields that failed together. A field is blamed only if it keeps failing alone."""
    if len(fields) == 1:
        return [] if await works(fields, _JOBS_TO_CONFIRM) else list(fields)
    middle = len(fields) // 2
    first, second = fields[:middle], fields[middle:]
    if await works(first, 1):
        return await _failing_fields(second, works)
    at_fault = await _failing_fields(first, works)
    return at_fault if await works(second, 1) else at_fault + await _failing_fields(second, works)
