"""Finds the object and the field that make Meta refuse a page, so that only they are lost.

The page is halved until one object is left, and that object's fields are halved until the refused
ones are left. Meta's message only decides which fields are tried first.
"""

import re
from typing import NamedTuple

from meta_ads_dagster.graph.errors import (
    Interrupted,
    Overloaded,
    ReadFailed,
    TooMuchData,
    Unavailable,
)
from meta_ads_dagster.graph.http.bodies import Page
from meta_ads_dagster.graph.http.faults import DELETED_NOT_LISTED
from meta_ads_dagster.graph.objects.source import Rows, Source, is_refusal

Refusals = dict[str, ReadFailed]
"""Why each of some fields could not be read."""

_CALLS_PER_LISTING = 400
"""Finding one broken object takes about 14. Past this limit a page loses a field as a whole."""
_SAMPLED_OBJECTS = 100
_OBJECTS_BETWEEN_SAMPLES = 12
_MOST_HEAVY_OBJECTS_IN_A_ROW = 3
# These are known to need more than ads_read, or to fail on single objects.
_USUAL_SUSPECTS = frozenset(
    {
        "business",
        "funding_source_details",
        "is_prepay_account",
        "object_story_spec",
        "owner",
        "preview_shareable_link",
        "rule",
    }
)


class Skipped(NamedTuple):
    """A field that could not be read: for one object, or for all if `object_id` is None."""

    field: str
    object_id: str | None
    reason: str


class FieldsRefused(Exception):
    """Meta refuses these fields for every object, so the listing starts again without them."""

    def __init__(self, refusals: Refusals) -> None:
        self.refusals = refusals


class SalvagingReader:
    """Fetches the pages of one listing, in order. `skipped` has what they lack."""

    def __init__(self, source: Source, fields: list[str]) -> None:
        self.skipped: list[Skipped] = []
        self._source = source
        self._fields = fields
        self._optional = [name for name in fields if name != source.anchor]
        self._ever_read: set[str] = set()
        self._last_refused: Refusals = {}
        self._spare_calls = _CALLS_PER_LISTING
        self._broken_objects = 0
        self._heavy_in_a_row = 0
        self._follows_broken = False
        self._suspects_ahead = 0
        """One of this many objects after the cursor is known to be broken."""

    async def fetch(self, after: str | None, limit: int, can_shrink: bool) -> Rows:
        """The page at a cursor, or as much of it as lies before or at the next broken object."""
        while True:
            step = self._next_step(limit)
            self._spare_calls -= step < limit
            try:
                page = await self._source.get(self._fields, after, step, can_shrink=can_shrink)
            except ReadFailed as error:
                if isinstance(error, Overloaded) or not self._may_be_one_field(error):
                    raise
                if not self._suspects_ahead:
                    step = max(len((await self._anchors(after, step, error)).rows), 1)
                if step == 1 or self._spare_calls <= 0:
                    return await self._without_refused_fields(after, step, limit, error)
                self._suspects_ahead = step
            else:
                self._ever_read.update(self._fields if page.rows else ())
                self._suspects_ahead = max(self._suspects_ahead - len(page.rows), 0)
                self._follows_broken, self._heavy_in_a_row = False, 0
                return page

    def _may_be_one_field(self, error: ReadFailed) -> bool:
        return bool(self._optional) and is_refusal(error) and error.subcode != DELETED_NOT_LISTED

    def _next_step(self, limit: int) -> int:
        if self._spare_calls <= 0:
            return limit
        # Broken objects often come in a row, and a forbidden field shows at the first object.
        if self._follows_broken or (self._suspects_ahead and not self._ever_read):
            return 1
        return min(max(self._suspects_ahead // 2, 1), limit) if self._suspects_ahead else limit

    async def _anchors(self, after: str | None, limit: int, error: ReadFailed) -> Rows:
        """The page with nothing but the anchor. Raises `error` if Meta refuses even that."""
        is_patient = not isinstance(error, TooMuchData | Unavailable)
        page = await self._probe([], after, limit, is_patient=is_patient)
        if not isinstance(page, Page):
            raise error
        return page

    async def _without_refused_fields(
        self, after: str | None, step: int, limit: int, error: ReadFailed
    ) -> Rows:
        page, refused = await self._read_in_parts(self._optional, after, step, error)
        page = page or await self._anchors(after, step, error)
        self._suspects_ahead, self._follows_broken, self._last_refused = 0, True, refused
        self._broken_objects += 1
        self._heavy_in_a_row = 0 if refused else self._heavy_in_a_row + 1
        if self._heavy_in_a_row >= _MOST_HEAVY_OBJECTS_IN_A_ROW and isinstance(error, TooMuchData):
            raise error  # Single objects keep being too heavy, and each takes several calls.

        if never_read := {
            name: why for name, why in refused.items() if name not in self._ever_read
        }:
            if for_all := await self._refused_further_on(never_read, after, limit, error):
                raise FieldsRefused(for_all)
        elif self._spare_calls > 0 and self._broken_objects % _OBJECTS_BETWEEN_SAMPLES == 0:
            # If later objects fail too, Meta forbids the field wherever it is set. Stop searching.
            is_hopeless = await self._refused_further_on(refused, after, limit, error)
            self._spare_calls = 0 if is_hopeless else self._spare_calls

        for row in filter(None, page.rows):
            self.skipped += [
                Skipped(name, str(row[self._source.anchor]), why.problem)
                for name, why in refused.items()
            ]
        return page

    async def _refused_further_on(
        self, refused: Refusals, after: str | None, limit: int, error: ReadFailed
    ) -> Refusals:
        """Those of the fields that are also refused for a sample of the next objects."""
        if self._source.is_node or not refused:
            return refused
        stretch = await self._probe([], after, max(limit, _SAMPLED_OBJECTS))
        if not isinstance(stretch, Page):
            stretch = await self._anchors(after, limit, error)
        count = len(stretch.rows)
        if count < 4 and stretch.after is not None:
            return {}
        for offset in sorted({count - 1, count // 2, count // 4} - {0, -1}, reverse=True):
            if cursor := (await self._anchors(after, offset, error)).after:
                _, refused = await self._read_in_parts(list(refused), cursor, 1, error)
            if not refused:
                break
        return refused

    async def _read_in_parts(
        self, fields: list[str], after: str | None, limit: int, error: ReadFailed
    ) -> tuple[Rows | None, Refusals]:
        """The page with as many of the fields as Meta gives, and the fields that it refuses."""
        page: Rows | None = None
        refused: Refusals = {}
        groups = self._first_groups(fields, error)
        while groups:
            group = groups.pop(0)
            answer = await self._probe(group, after, limit, is_patient=len(group) == limit == 1)
            if isinstance(answer, Page):
                page = self._joined(page, answer)
                self._ever_read.update(group if answer.rows else ())
            elif len(group) > 1:
                groups[:0] = group[: len(group) // 2], group[len(group) // 2 :]
            else:
                if isinstance(answer, Unavailable):
                    await self._anchors(after, limit, answer)  # An outage is no field's fault.
                refused[group[0]] = answer
                if page is None and len(refused) == 2:
                    # Two fields have failed and none has worked, so the whole object is broken.
                    return None, dict.fromkeys(fields, answer)
        return page, refused

    def _first_groups(self, fields: list[str], error: ReadFailed) -> list[list[str]]:
        if list(self._last_refused) == fields:
            groups = [fields[:1], fields[1:2], fields[2:]]
        else:
            named = re.findall(r"\w*_\w+|(?<=['\"(])\w+(?=['\")])", error.problem)
            suspects = {*named, *_USUAL_SUSPECTS}
            if len(self._last_refused) < len(self._optional):
                suspects.update(self._last_refused)
            groups = [
                [f for f in fields if f not in suspects],
                [f for f in fields if f in suspects],
            ]
        return [group for group in groups if group]

    def _joined(self, page: Rows | None, more: Rows) -> Rows:
        if page is None:
            return more
        anchor = self._source.anchor
        if [row.get(anchor) for row in page.rows] != [row.get(anchor) for row in more.rows]:
            raise Interrupted(f"GET {self._source.path} failed: the list changed while it was read")
        return Page(
            [one | other for one, other in zip(page.rows, more.rows, strict=True)], page.after
        )

    async def _probe(
        self, fields: list[str], after: str | None, limit: int, *, is_patient: bool = False
    ) -> Rows | ReadFailed:
        self._spare_calls -= 1
        return await self._source.probe(fields, after, limit, is_patient=is_patient)
