"""What Meta says about one token: its accounts, scopes and expiry."""

import asyncio
import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from meta_ads_dagster.graph.errors import AccessDenied, MetaError, Refused, TokenRejected
from meta_ads_dagster.graph.http import Channel, Token, parse_object
from meta_ads_dagster.graph.objects import Source, read_listing


class TokenInfo(NamedTuple):
    """What Meta says of a token. `expires_at` is None for one that never expires."""

    valid: bool
    scopes: tuple[str, ...]
    expires_at: datetime | None

    def expires_soon(self, now: datetime) -> bool:
        """Whether it is time to tell someone, who then has two weeks."""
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

    def rename(self, message: str) -> str:
        """The message with this token's variables and command in place of the unnamed one's."""
        if self.name:
            message = message.replace("login --renew", f"login --name {self.name} --renew")
        return re.sub(
            r"META_ADS_(ACCESS_TOKEN|APP_ID|APP_SECRET)\b", rf"\g<0>{self.suffix}", message
        )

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
            app_id: the app of the unnamed token. Meta is sure to tell only a token's own app.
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
