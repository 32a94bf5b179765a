"""Facebook Pages, their lead forms and their leads. A Page has its own token and its own quota.

Here Meta answers a missing permission with code 100 and a missing Page token with 190, which
elsewhere mean a bad field and a dead token. So these calls use a copy of the token, whose rejection
leaves the token itself in use. Only the call for its permissions can show that it is dead.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from typing import Any, TypeVar

from meta_ads_dagster.graph.errors import (
    AccessDenied,
    Interrupted,
    MetaError,
    ReadFailed,
    Refused,
    TokenRejected,
)
from meta_ads_dagster.graph.filters import created_after
from meta_ads_dagster.graph.http.bodies import Page, Row, parse_object, parse_rows
from meta_ads_dagster.graph.http.channel import Channel
from meta_ads_dagster.graph.http.connection import Token
from meta_ads_dagster.graph.http.paging import PageSize, pages
from meta_ads_dagster.graph.http.transport import Params

T = TypeVar("T")

PERMISSIONS = (
    "leads_retrieval",
    "pages_show_list",
    "pages_read_engagement",
    "pages_manage_ads",
    "ads_management",
)
LEADS_PER_PAGE = 500
_FORMS_PER_PAGE = 100
_RESTARTS = 3
_REFUSALS = (AccessDenied, Refused, TokenRejected)
_NO_ROLE = (
    "In Meta's business settings, let the token's user advertise on the Page, and give it leads "
    "access under Integrations."
)
_NO_FIELD = "If the table's `fields` name it, take it out."


class MissingPermission(AccessDenied):
    """The token lacks a permission that Meta asks for to give leads."""


def _once(ask: Callable[..., Awaitable[T]]) -> Callable[..., Awaitable[T]]:
    """`ask` with one task for the same arguments, so that all callers share its answer or error."""
    return cache(lambda *arguments: asyncio.ensure_future(ask(*arguments)))


class PageUser:
    """The user behind one access token, who may have a token for some Pages."""

    def __init__(self, token: Token, channel: Channel) -> None:
        self.variable = token.variable
        self.token = replace(token)
        self.channel = channel
        self.page_token = _once(self._page_token)
        self.missing_permissions = _once(self._missing_permissions)
        self._listed = _once(self._listed_tokens)

    async def _page_token(self, page_id: str, channel: Channel) -> Token | None:
        """The Page's token. The user's list of Pages may lack one that the Page itself gives."""
        if not (text := (await self._listed()).get(page_id)):
            with suppress(*_REFUSALS):
                fields = {"fields": "access_token"}
                page = await channel.call(page_id, fields, parse_object, token=self.token)
                text = page.get("access_token")
        token = replace(self.token, text=str(text))
        return token if text and not token.mistake else None

    async def _listed_tokens(self) -> dict[str, Any]:
        get = partial(self.channel.call, token=self.token)
        with suppress(*_REFUSALS):
            rows = await _listing(self.channel, get, "me/accounts", ("id", "access_token"))
            return {str(row.get("id")): row.get("access_token") for row in rows}
        return {}

    async def _missing_permissions(self) -> list[str]:
        """Those of the `PERMISSIONS` that the token lacks. Raises `TokenRejected` if it is dead."""
        with suppress(ReadFailed):
            rows = (await self.channel.call("me/permissions", {}, parse_rows)).rows
            granted = [row.get("permission") for row in rows if row.get("status") == "granted"]
            return [name for name in PERMISSIONS if name not in granted]
        return []


class PageClient:
    """Reads one Page, with the first token that Meta accepts. Get one from `AccountClient.page`.

    Args:
        page_id: empty for forms whose Page is not known.
    """

    def __init__(self, page_id: str, channel: Channel, users: Sequence[PageUser]) -> None:
        self.id = page_id
        self.channel = channel
        self._users = users
        self._accepted: Token | None = None
        # The readers of forms and of leads both ask for these.
        self.forms, self.form = _once(self._forms), _once(self._form)

    async def _forms(self, fields: tuple[str, ...]) -> list[Row]:
        """Its lead forms, archived ones included."""
        path = f"{self.id}/leadgen_forms"
        rows = await _listing(self.channel, self._call, path, fields, _FORMS_PER_PAGE)
        return [{"page_id": self.id} | row for row in rows]

    async def _form(self, form_id: str, fields: tuple[str, ...]) -> Row:
        """One form, which may be readable although the Page's list is not."""
        row = await self._call(form_id, {"fields": ",".join(fields)}, parse_object)
        return {"page_id": self.id or None} | row

    async def leads(
        self,
        form_id: str,
        fields: Sequence[str],
        since: datetime | None,
        keep: Callable[[list[Row]], object],
        *,
        first_page_only: bool = False,
    ) -> None:
        """Hands `keep` each page of the form's leads: all, or at least those since a time.

        No refused field is left out, as it is for objects: the lead would not be read again.
        """
        params = {"filtering": since and [created_after(since.timestamp())]}
        path, size = f"{form_id}/leads", 1 if first_page_only else LEADS_PER_PAGE
        async for rows in _pages(self.channel, self._call, path, fields, size, params):
            keep(rows)
            if first_page_only or (since and _has_passed(rows, since)):
                break

    async def missing_permissions(self) -> str | None:
        """What the best of the tokens lacks, in words. Raises `TokenRejected` if all are dead."""
        lacking, rejections = {}, []
        for user in self._users:
            try:
                lacking[user.variable] = await user.missing_permissions()
            except TokenRejected as error:
                rejections.append(error)
        if not lacking:
            raise rejections[0]
        variable, names = min(lacking.items(), key=lambda each: len(each[1]))
        them = "it" if len(names) == 1 else "them"
        cure = f"Leads need {them}, so make a token that has {them}."
        return f"The token in {variable} lacks {', '.join(names)}. {cure}" if names else None

    async def _call(
        self, path: str, params: Params, parse: Callable[[bytes], T], *, can_shrink: bool = False
    ) -> T:
        refusals: dict[str, MetaError] = {}
        async for token in self._tokens():
            if token.text not in refusals:
                try:
                    answer = await self.channel.call(
                        path, params, parse, can_shrink=can_shrink, token=token
                    )
                except _REFUSALS as error:
                    refusals[token.text] = error
                else:
                    self._accepted = token
                    return answer
        first, missing = next(iter(refusals.values())), await self.missing_permissions()
        if not missing and any(f"({n})" in first.problem for n in str(params["fields"]).split(",")):
            raise Refused(first.problem, hint=_NO_FIELD, code=first.code, subcode=first.subcode)
        # Meta's words ask for a Page token, which no user has to set, so the cure comes first.
        kind, said = (
            MissingPermission if missing else AccessDenied,
            f"Meta said: {first.problem.rstrip('.')}.",
        )
        raise kind(missing or _NO_ROLE, hint=said, code=first.code, subcode=first.subcode)

    async def _tokens(self) -> AsyncIterator[Token]:
        if self._accepted:
            yield self._accepted
        for user in self._users:
            if token := self.id and await user.page_token(self.id, self.channel):
                yield token
            yield user.token


_Get = Callable[..., Awaitable[Page[list[Row]]]]


async def _listing(
    channel: Channel, get: _Get, path: str, fields: Sequence[str], size: int = 500
) -> list[Row]:
    return [row async for rows in _pages(channel, get, path, fields, size, {}) for row in rows]


async def _pages(
    channel: Channel, get: _Get, path: str, fields: Sequence[str], size: int, params: Params
) -> AsyncIterator[list[Row]]:
    """An edge's pages. A stale cursor begins them again, so a row may come twice."""

    async def fetch(after: str | None, limit: int, can_shrink: bool) -> Page[list[Row]]:
        query = {**params, "fields": ",".join(fields), "limit": limit, "after": after}
        return await get(path, query, parse_rows, can_shrink=can_shrink)

    for restarts_left in range(_RESTARTS, -1, -1):
        try:
            async for rows in pages(path, fetch, PageSize(channel, path.split("/")[1], size)):
                yield rows
            return
        except Interrupted:
            if not restarts_left:
                raise


def _has_passed(rows: list[Row], since: datetime) -> bool:
    """Whether the page runs from newer to older and ends before this time.

    Meta may ignore the filter, and promises no order.
    """
    try:
        times = [datetime.fromisoformat(row["created_time"]) for row in rows]
        return times[0] > times[-1] < since and times == sorted(times, reverse=True)
    except (KeyError, TypeError, ValueError):
        return False
