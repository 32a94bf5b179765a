"""Where a kind of object is read from: an account, one of its edges, or a field of an edge."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from meta_ads_dagster.graph.errors import (
    AccessDenied,
    Interrupted,
    ReadFailed,
    Refused,
    TooMuchData,
    Unavailable,
)
from meta_ads_dagster.graph.http.bodies import Malformed, Page, Row, parse_object, parse_rows
from meta_ads_dagster.graph.http.channel import Channel
from meta_ads_dagster.graph.http.transport import Params

Rows = Page[list[Row]]


@dataclass(frozen=True)
class Source:
    """Gets single pages of objects.

    Attributes:
        anchor: a field that anyone with access can read. If Meta refuses it alone, the whole
            source is closed to us, and no other field is to blame.
        expansion: a field of the edge's objects, such as `creative`, with any modifiers. The rows
            are then the objects that this field refers to.
    """

    channel: Channel
    path: str
    anchor: str
    params: Params = field(default_factory=dict)
    expansion: str | None = None

    @property
    def name(self) -> str:
        """Its key in the account's memory."""
        edge = self.path.partition("/")[2] or "account"
        return f"{edge}.{self.expansion}" if self.expansion else edge

    @property
    def is_node(self) -> bool:
        """Whether it is one object rather than a list."""
        return "/" not in self.path

    async def get(
        self, fields: Sequence[str], after: str | None, limit: int, *, can_shrink: bool = False
    ) -> Rows:
        """The page at a cursor. Raises `MetaError`."""
        names = ",".join(fields)
        params = {
            **self.params,
            "fields": f"{self.expansion}{{{names}}}" if self.expansion else names or None,
            "limit": None if self.is_node else limit,
            "after": after,
        }
        return await self.channel.call(self.path, params, self._parse, can_shrink=can_shrink)

    async def probe(
        self, fields: Sequence[str], after: str | None, limit: int, *, is_patient: bool = False
    ) -> Rows | ReadFailed:
        """The anchor and these fields, or the error if leaving something out might avoid it.

        Args:
            is_patient: retry a request that seems too heavy, as that is sometimes only a blip.
        """
        try:
            return await self.get([self.anchor, *fields], after, limit, can_shrink=not is_patient)
        except ReadFailed as error:
            if is_refusal(error):
                return error
            raise

    def _parse(self, body: bytes) -> Rows:
        if self.is_node:
            if not (node := parse_object(body)):
                raise Malformed
            return Page([node], None)
        page = parse_rows(body)
        if self.expansion is None:
            return page
        # An ad without a creative stays as an empty row, so that rows and cursors keep in step.
        inner = [row.get(self.expansion.partition(".")[0], {}) for row in page.rows]
        if not all(isinstance(row, dict) for row in inner):
            raise Malformed
        return Page(inner, page.after)


def is_refusal(error: ReadFailed) -> bool:
    """Whether one field or object may be the cause. Some fields make Meta fail as in an outage."""
    if isinstance(error, Unavailable):
        return error.code is not None and not isinstance(error, Interrupted)
    return isinstance(error, AccessDenied | Refused | TooMuchData)
