"""Downloads pictures: without the token, and from Meta's hosts only."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

import httpx

from meta_ads_dagster.graph.errors import ReadFailed, Refused, Unavailable
from meta_ads_dagster.graph.http.connection import Connection

_META_DOMAINS = (".fbcdn.net", ".cdninstagram.com", ".facebook.com", ".fbsbx.com")
_LARGEST_BYTES = 5 * 2**20
_LONGEST_SECONDS = 30
_MOST_REDIRECTS = 3
_AT_ONCE = 6
_MOST_FAILURES_IN_A_ROW = 12
# The type comes from the content, so that nothing but a bitmap is ever stored as a picture.
_SIGNATURES = {
    "image/jpeg": (0, b"\xff\xd8\xff"),
    "image/png": (0, b"\x89PNG\r\n\x1a\n"),
    "image/gif": (0, b"GIF8"),
    "image/webp": (8, b"WEBP"),
}


class Picture(NamedTuple):
    """A bitmap and its media type."""

    content_type: str
    content: bytes


def is_meta_url(url: httpx.URL, connection: Connection) -> bool:
    """Whether it is on one of Meta's hosts over HTTPS, or on the server that the API is on."""
    api = httpx.URL(connection.api_url)
    if url.userinfo:
        return False
    if (url.scheme, url.host, url.port) == (api.scheme, api.host, api.port):
        return True
    return url.scheme == "https" and url.port is None and url.host.endswith(_META_DOMAINS)


async def download_pictures(
    connection: Connection, urls: Iterable[str]
) -> dict[str, Picture | ReadFailed]:
    """Each link's picture, or why there is none. It gives up on a server that stays silent."""
    results: dict[str, Picture | ReadFailed] = {}
    waiting = list(dict.fromkeys(urls))[::-1]
    failures_in_a_row = 0

    async def work(client: httpx.AsyncClient) -> None:
        nonlocal failures_in_a_row
        while waiting:
            url = waiting.pop()
            try:
                if failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
                    raise Unavailable("Meta's picture servers cannot be reached")
                async with asyncio.timeout(_LONGEST_SECONDS):
                    results[url] = await _download(client, connection, httpx.URL(url))
                failures_in_a_row = 0
            except (httpx.HTTPError, TimeoutError) as error:
                failures_in_a_row += 1
                results[url] = Unavailable(f"The download failed ({type(error).__name__})")
            except httpx.InvalidURL:
                results[url] = Refused("Meta's link to the picture is not a URL")
            except ReadFailed as error:
                results[url] = error

    headers = {"Accept-Encoding": "identity", "User-Agent": "meta-ads-dagster"}
    async with httpx.AsyncClient(
        headers=headers, timeout=_LONGEST_SECONDS, trust_env=not connection.is_loopback
    ) as client:
        await asyncio.gather(*(work(client) for _ in range(_AT_ONCE)))
    return results


async def _download(client: httpx.AsyncClient, connection: Connection, url: httpx.URL) -> Picture:
    for _ in range(_MOST_REDIRECTS + 1):
        if not is_meta_url(url, connection):
            raise Refused(f"The link leads to {url.host!a}, which is not one of Meta's hosts")
        async with client.stream("GET", url) as response:
            if response.next_request:
                url = response.next_request.url
                continue
            if response.status_code != 200:
                raise Unavailable(f"The download failed (HTTP {response.status_code})")
            content = bytearray()
            async for chunk in response.aiter_raw():
                content += chunk
                if len(content) > _LARGEST_BYTES:
                    raise Refused(f"The picture is larger than {_LARGEST_BYTES // 2**20} MB")
            return _picture(bytes(content))
    raise Unavailable(f"The link was redirected more than {_MOST_REDIRECTS} times")


def _picture(content: bytes) -> Picture:
    for content_type, (offset, signature) in _SIGNATURES.items():
        if content.startswith(signature, offset):
            return Picture(content_type, content)
    raise Refused("The answer is not a JPEG, PNG, GIF or WebP picture")
