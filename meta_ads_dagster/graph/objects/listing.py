"""Reads a source from its first page to its last."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from meta_ads_dagster.graph.errors import Interrupted, ReadFailed, TooMuchData
from meta_ads_dagster.graph.http.bodies import Page, Row
from meta_ads_dagster.graph.http.paging import PageSize, pages
from meta_ads_dagster.graph.objects.salvage import (
    FieldsRefused,
    Refusals,
    SalvagingReader,
    Skipped,
)
from meta_ads_dagster.graph.objects.source import Rows, Source

_RESTARTS = 5
_FIRST_PAGE_OF_CREATIVES = 50
_MOST_FIELDS_RETRIED_ALONE = 3


@dataclass(frozen=True)
class Listing:
    """The objects of an edge.

    Attributes:
        rows: each object once. One that is wholly unreadable has only its id.
        skipped: what the rows lack. An activity has no id, and is named by its time.
        partial_reason: why Meta would not list all creatives, if only those in use are listed.
    """

    rows: list[Row]
    skipped: list[Skipped]
    partial_reason: str | None = None


async def read_listing(
    source: Source,
    fields: Sequence[str],
    page_size: int,
    *,
    first_page_only: bool = False,
    drops_heavy_fields: bool = True,
) -> Listing:
    """Every object of a source, with every field that Meta gives.

    Args:
        drops_heavy_fields: if false, a field that is too heavy for every object raises
            `TooMuchData`. That suits a caller who has another source.
    """
    restarts = 0
    async with source.channel.reads:
        refused = await _still_refused(source, fields)
        while True:
            wanted = [name for name in fields if name not in refused]
            if refused and not wanted:
                wanted = [source.anchor]
            reader = SalvagingReader(source, wanted)
            try:
                rows = await _rows(source, reader, wanted, page_size, first_page_only)
            except FieldsRefused as found:
                for error in found.refusals.values():
                    if isinstance(error, TooMuchData) and not drops_heavy_fields:
                        raise error from None
                refused |= found.refusals
            except Interrupted:
                restarts += 1
                if restarts > _RESTARTS:
                    raise
            else:
                _remember(source, fields, refused)
                for_all = [Skipped(name, None, error.problem) for name, error in refused.items()]
                return Listing(rows, for_all + list(dict.fromkeys(reader.skipped)))


async def _still_refused(source: Source, fields: Sequence[str]) -> Refusals:
    """Retries the fields that Meta refused last time, which is far cheaper than a new search."""
    known = source.channel.memory.refused_fields.get(source.name, [])
    before = [name for name in fields if name in known]
    groups = [[name] for name in before] if len(before) <= _MOST_FIELDS_RETRIED_ALONE else [before]
    refused: Refusals = {}
    for group in groups:
        if isinstance(answer := await source.probe(group, None, 1), ReadFailed):
            refused |= dict.fromkeys(group, answer)
    return refused


def _remember(source: Source, fields: Sequence[str], refused: Refusals) -> None:
    memory = source.channel.memory.refused_fields
    untried = [name for name in memory.pop(source.name, []) if name not in fields]
    if untried or refused:
        memory[source.name] = [*untried, *refused]


async def _rows(
    source: Source, reader: SalvagingReader, fields: list[str], page_size: int, stops_early: bool
) -> list[Row]:
    if source.is_node:
        return (await reader.fetch(None, 1, False)).rows
    has_ids = source.anchor == "id" and bool(fields)
    fetch = reader.fetch if has_ids else _EventPages(source, reader, fields).fetch
    # Meta often refuses large pages of creatives, so theirs begin small and grow.
    first = _FIRST_PAGE_OF_CREATIVES if "creative" in source.name else None
    size = PageSize(source.channel, f"{source.name} ({len(fields)} fields)", page_size, first)
    rows: list[Row] = []
    async for page in pages(source.path, fetch, size):
        rows += filter(None, page)
        if stops_early:
            break
    # A list that grows while it is read repeats an object at the top of the next page.
    return list({row.get("id"): row for row in rows}.values()) if has_ids else rows


class _EventPages:
    """Fetches pages of rows without an id, where identical rows can be separate events."""

    def __init__(self, source: Source, reader: SalvagingReader, fields: list[str]) -> None:
        self._source, self._reader, self._fields = source, reader, fields
        self._last_cursor: str | None = None
        self._last_rows: list[Row] = []

    async def fetch(self, after: str | None, limit: int, can_shrink: bool) -> Rows:
        page = await self._reader.fetch(after, limit, can_shrink)
        rows = page.rows
        if repeats := list(takewhile(self._last_rows.__contains__, rows)):
            rows = await self._twins(repeats, limit) + rows[len(repeats) :]
        if page.rows:
            self._last_cursor, self._last_rows = after, page.rows
        return Page(rows, page.after)

    async def _twins(self, repeats: list[Row], limit: int) -> list[Row]:
        """Of the rows that equal some on the last page, those that are separate events.

        A list that grows while it is read repeats rows at the top of the next page. Reading one
        page across the break shows how often each row really occurs.
        """
        source, last, cursor = self._source, self._last_rows, self._last_cursor
        before = min(map(last.index, repeats))
        if before:
            cursor = (await source.get([source.anchor], cursor, before)).after
        size = max(limit, len(last) - before + len(repeats))
        spanning = await source.probe([f for f in self._fields if f != source.anchor], cursor, size)
        if not isinstance(spanning, Page):
            return repeats
        twins: list[Row] = []
        for row in repeats:
            if spanning.rows.count(row) > last.count(row) + twins.count(row):
                twins.append(row)
        return twins
