"""Calling Meta from within a tick, which Dagster gives up on after a minute."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.graph.client import GraphClient, TokenClient, TokenInfo
from meta_ads_dagster.graph.errors import AccessDenied, Refused, TokenRejected, Unavailable
from meta_ads_dagster.graph.running import together, with_graph
from meta_ads_dagster.orchestration.resource import MetaAdsResource

_TIMEOUT_SECONDS = 20

T = TypeVar("T")
TokenState = TokenInfo | TokenRejected | None
"""None if Meta accepts the token, and tells nothing of it."""


def list_accounts(api: MetaAdsResource) -> list[str]:
    """The accounts that any token can read. Raises `MetaError`."""
    return _call(api, GraphClient.account_ids)


def check_tokens(api: MetaAdsResource, settings: Settings) -> dict[str, TokenState]:
    """What Meta tells of each token, by variable. Raises `MetaError` if it cannot be asked."""

    async def check(token: TokenClient) -> TokenState:
        try:
            info = await token.info(settings.app_id)
            if info is None:
                await token.account_ids()
        except (AccessDenied, Refused):
            return None
        except TokenRejected as error:
            return error
        if info and not info.valid:
            return token.rejection("The access token has expired or been revoked")
        return info

    async def check_all(graph: GraphClient) -> dict[str, TokenState]:
        states = await together(map(check, graph.tokens))
        return {token.variable: state for token, state in zip(graph.tokens, states, strict=True)}

    return _call(api, check_all)


def _call(api: MetaAdsResource, call: Callable[[GraphClient], Awaitable[T]]) -> T:
    """Raises a `MetaError` rather than wait out a rate limit or an outage."""
    try:
        return with_graph(api.get_client, lambda g: asyncio.wait_for(call(g), _TIMEOUT_SECONDS))
    except TimeoutError:
        raise Unavailable(f"Meta gave no answer in {_TIMEOUT_SECONDS} seconds") from None
