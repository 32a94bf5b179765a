"""The client of the Graph API, which hands out one for each account and one for each token."""

import asyncio
import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from meta_ads_dagster.graph.account import AccountClient
from meta_ads_dagster.graph.errors import (
    AccessDenied,
    MetaError,
    ReadFailed,
    Refused,
    TokenRejected,
)
from meta_ads_dagster.graph.http.bodies import parse_object
from meta_ads_dagster.graph.http.channel import Channel
from meta_ads_dagster.graph.http.clock import Clock
from meta_ads_dagster.graph.http.connection import Connection, Token
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.http.recording import Recording
from meta_ads_dagster.graph.http.tokens import Keyring
from meta_ads_dagster.graph.http.transport import Transport
from meta_ads_dagster.graph.objects.listing import read_listing
from meta_ads_dagster.graph.objects.source import Source
from meta_ads_dagster.graph.pages import PageClient, PageUser


class TokenInfo(NamedTuple):
    """What Meta says of a token. `expires_at` is None for one that never expires."""

    valid: bool
    scopes: tuple[str, ...]
    expires_at: datetime | None

    def expires_soon(self, now: datetime) -> bool:
        """Whether it expires within two weeks, which leaves time to replace it."""
        return self.expires_at is not None and self.expires_at - now <= timedelta(days=14)


class TokenClient:
    """Asks about one token. Get them from `GraphClient.tokens`."""

    def __init__(self, token: Token, channel: Channel) -> None:
        self.variable = token.variable
        self.name = token.name
        self.suffix = token.suffix
        self.rejection = token.rejection
        self._token = token
        self._channel = channel
        self._lock = asyncio.Lock()
        self._listing: list[str] | MetaError | None = None

    async def account_ids(self) -> list[str]:
        """The ids, without `act_`, of every ad account that it can see. Meta is asked once."""
        async with self._lock:
            if self._listing is None:
                source = Source(self._channel, "me/adaccounts", "id")
                try:
                    rows = (await read_listing(source, ["id"], 500)).rows
                    self._listing = [row["id"].removeprefix("act_") for row in rows]
                except MetaError as error:
                    self._listing = error
        if isinstance(self._listing, MetaError):
            raise self._listing
        return self._listing

    async def info(self, app_id: str | None = None) -> TokenInfo | None:
        """Its validity, scopes and expiry, or None if Meta will not tell.

        Args:
            app_id: the app of the unnamed token. Meta reliably describes a token only to its app.
        """
        token, secret = self._token, self._token.app_secret
        if token.mistake:
            raise token.mistake
        app_id = token.app_id if token.name else app_id
        # A copy of the token, so that a rejection of this call does not take it out of use.
        asker = Token(f"{app_id}|{secret}" if app_id and secret else token.text, secret)
        if asker.mistake:
            return None
        try:
            answer = await self._channel.call(
                "debug_token", {"input_token": token.text}, parse_object, token=asker
            )
        except (AccessDenied, Refused, TokenRejected):
            return None
        data = answer.get("data")
        if not isinstance(data, dict) or "is_valid" not in data:
            return None
        expiry = data.get("expires_at")
        return TokenInfo(
            valid=bool(data["is_valid"]),
            scopes=tuple(data.get("scopes") or ()),
            expires_at=datetime.fromtimestamp(expiry, UTC) if expiry else None,
        )


class GraphClient:
    """Talks to Meta for any number of accounts at once, in one event loop.

    Of several tokens, each account gets one that can read it, and its memory keeps the name.

    Args:
        max_wait: seconds that each account may spend waiting out blocks and nearly spent
            quotas. Keeping to the tier's ordinary pace does not count.
        clock: defaults to the class attribute, which tests can replace.
        recording: keeps every exchange.

    Example:
        async with GraphClient(Connection(token)) as graph:
            ads = await graph.account("1234567890").objects("ads", ["id", "name"])
    """

    clock = Clock()

    def __init__(
        self,
        connection: Connection,
        max_wait: float = 1200.0,
        clock: Clock | None = None,
        recording: Recording | None = None,
    ) -> None:
        self.clock = clock or self.clock
        self._max_wait = max_wait
        self._transport = Transport(connection, self.clock, recording)
        self._keyring = Keyring(connection.tokens, lambda token: by_token[token].account_ids())
        by_token = {
            token: TokenClient(token, self._new_channel(None, AccountMemory(), token))
            for token in connection.tokens
        }
        self.tokens = list(by_token.values())
        self._listing_errors: dict[str, MetaError] = {}
        self._channel = self._new_channel(None, AccountMemory())
        self._accounts: dict[str, AccountClient] = {}
        self._pages: dict[str, PageClient] = {}
        self._page_users = [
            PageUser(token, self._new_channel(None, AccountMemory(), token))
            for token in connection.tokens
            if not token.mistake
        ]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._transport.close()

    @property
    def calls(self) -> int:
        """Requests sent, for all accounts, failed ones included."""
        return self._transport.calls

    @property
    def version_warning(self) -> str | None:
        """What to tell the user, if Meta has warned of the API version or answered from another."""
        return self._transport.version_warning

    @property
    def token_errors(self) -> dict[str, MetaError]:
        """By variable, the tokens that Meta has rejected or that could not list their accounts."""
        rejections = self._keyring.rejections.items()
        return self._listing_errors | {token.variable: error for token, error in rejections}

    def account(
        self,
        account_id: str,
        memory: AccountMemory | None = None,
        time_limit: float | None = None,
    ) -> AccountClient:
        """The client of one account. An account has one throttle, so later calls get the same one.

        Args:
            memory: what an earlier run learned. It is updated in place.
            time_limit: seconds from now after which no more Insights windows are begun.
        """
        account_id = account_id.removeprefix("act_")
        if not re.fullmatch(r"[0-9]+", account_id):
            raise ValueError(f"{account_id!r} is not an ad account id, which is all digits.")
        if account_id not in self._accounts:
            channel = self._new_channel(account_id, memory or AccountMemory())
            self._accounts[account_id] = AccountClient(account_id, channel, time_limit, self._page)
        return self._accounts[account_id]

    async def account_ids(self) -> list[str]:
        """The ids, without `act_`, of every ad account that any token can see.

        A token that fails goes into `token_errors`. If all do, the error is raised.
        """
        ids: list[str] = []
        for client in self.tokens:
            try:
                ids += await client.account_ids()
            except MetaError as error:
                self._listing_errors[client.variable] = error
        if len(self._listing_errors) == len(self.tokens):
            self._keyring.live(self._keyring.tokens)  # Raises if every token is rejected.
            raise next(e for e in self._listing_errors.values() if isinstance(e, ReadFailed))
        return list(dict.fromkeys(ids))

    def _page(self, page_id: str, asker: AccountClient) -> PageClient:
        """A Page has one client. The account that asks first remembers it, and counts its calls."""
        if page_id not in self._pages:
            memory = asker.memory.pages.setdefault(page_id, AccountMemory())
            channel = self._new_channel(None, memory, owner=f"Page {page_id}")
            users = sorted(self._page_users, key=lambda user: user.variable != asker.memory.token)
            asker.other_channels.append(channel)
            if not self._pages:
                # All Pages share the users' channels, so only one account counts their calls.
                asker.other_channels += [user.channel for user in users]
            self._pages[page_id] = PageClient(page_id, channel, users)
        return self._pages[page_id]

    def _new_channel(
        self,
        account_id: str | None,
        memory: AccountMemory,
        only: Token | None = None,
        owner: str = "the token's user",
    ) -> Channel:
        keyring, wait = self._keyring, self._max_wait
        tokens = [only] if only else keyring.tokens
        return Channel(
            account_id, memory, self._transport, keyring, tokens, self.clock, wait, owner
        )
