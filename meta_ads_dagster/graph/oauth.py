"""Gets a user's token through Facebook Login, for the user's own app."""

import re
from datetime import timedelta
from typing import NamedTuple
from urllib.parse import urlencode

import httpx

from meta_ads_dagster.graph.errors import MetaError, Unavailable
from meta_ads_dagster.graph.http.bodies import Malformed, parse_object
from meta_ads_dagster.graph.http.clock import Clock
from meta_ads_dagster.graph.http.connection import Connection
from meta_ads_dagster.graph.http.faults import response_fault
from meta_ads_dagster.graph.http.transport import Transport

_DIALOG_ORIGIN = "https://www.facebook.com"
_TOKEN = re.compile(r"[\w.~+/=-]+", re.ASCII)


class Grant(NamedTuple):
    """A token, and how long it lasts if Meta said so."""

    token: str
    lifetime: timedelta | None


class App:
    """A Meta app. Its exchanges are not retried, since a code works only once.

    Raises:
        ValueError: if the secret or the address could not be used.
    """

    def __init__(self, app_id: str, secret: str, api_url: str, api_version: str) -> None:
        if not _TOKEN.fullmatch(secret):
            raise ValueError("META_ADS_APP_SECRET is not an app's secret. Copy it again.")
        self._credentials = {"client_id": app_id, "client_secret": secret}
        self._connection = Connection(f"{app_id}|{secret}", secret, api_url, api_version)

    def dialog_url(self, redirect_uri: str, state: str, config_id: str | None = None) -> str:
        """The page on which the user lets the app read their ads.

        Args:
            config_id: A configuration of Facebook Login for Business, which names the permissions.
        """
        api_url = self._connection.api_url.rstrip("/")
        origin = _DIALOG_ORIGIN if api_url.lower() == Connection.api_url else api_url
        query = {
            "client_id": self._credentials["client_id"],
            "redirect_uri": redirect_uri,
            "state": state,
            "response_type": "code",
        }
        if config_id:
            query |= {"config_id": config_id, "override_default_response_type": "true"}
        else:
            query["scope"] = "ads_read"
        return f"{origin}/{self._connection.api_version}/dialog/oauth?{urlencode(query)}"

    async def redeem(self, code: str, redirect_uri: str) -> Grant:
        """The short-lived token for the code that the dialog sent back."""
        return await self._exchange("code", code, redirect_uri=redirect_uri)

    async def extend(self, token: str) -> Grant:
        """A long-lived token for one that has not expired."""
        return await self._exchange("fb_exchange_token", token, grant_type="fb_exchange_token")

    async def _exchange(self, name: str, secret: str, **more: str) -> Grant:
        def redact(text: str) -> str:
            return self._connection.redact(text.replace(secret, "[redacted]"))

        transport = Transport(self._connection, Clock())
        params = {**self._credentials, name: secret, **more}
        try:
            response = await transport.send("GET", "oauth/access_token", params, token=None)
        except httpx.RequestError as error:
            raise Unavailable(
                redact(f"Cannot reach {self._connection.api_url}: {error!r}"),
                hint="Check the network, any proxy, and META_ADS_API_URL.",
            ) from None
        finally:
            await transport.close()
        if grant := _parse_grant(response.content):
            return grant
        fault = response_fault(response.status_code, response.content)
        raise MetaError(
            redact(f"Meta gave no token: {fault.description}"),
            hint="Check META_ADS_APP_ID and META_ADS_APP_SECRET, then run `meta-ads login`. "
            "A token that has expired cannot be renewed.",
        )


def _parse_grant(body: bytes) -> Grant | None:
    try:
        answer = parse_object(body)
    except Malformed:
        return None
    token, seconds = answer.get("access_token"), answer.get("expires_in")
    if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
        return None
    expires = isinstance(seconds, int) and seconds > 0
    return Grant(token, timedelta(seconds=seconds or 0) if expires else None)
