"""HTTP to the one configured host, shared by every account of a client.

A response is read within limits of time and size, so that none can hang or exhaust a sync.
"""

import asyncio
import json
import logging
import urllib.request
import zlib
from collections.abc import Mapping
from functools import cache
from tempfile import SpooledTemporaryFile
from typing import IO
from urllib.parse import quote, urlencode

import httpx

from meta_ads_dagster.graph.errors import Unavailable
from meta_ads_dagster.graph.http.clock import Clock
from meta_ads_dagster.graph.http.connection import Connection, Token
from meta_ads_dagster.graph.http.faults import Fault, Reaction
from meta_ads_dagster.graph.http.recording import Recording
from meta_ads_dagster.graph.http.usage import version_warning

logger = logging.getLogger(__name__)

Params = Mapping[str, object]

SECONDS_TO_ANSWER = 120.0
SECONDS_FOR_ANY_BODY = 30.0
SLOWEST_BYTES_PER_SECOND = 5000
LONGEST_BODY_SECONDS = 600.0
LARGEST_BODY = 128 * 2**20
_LARGEST_BODY_IN_MEMORY = 2**18
_SMALL_PAGE = 500
_MOST_IN_FLIGHT = 64
_TIMEOUT = httpx.Timeout(SECONDS_TO_ANSWER, connect=6.0).as_dict()
_ONE_CONNECTION = httpx.Limits(max_connections=1)
_PATIENCE_AT_FIRST = 8.0
_PATIENCE_ONCE_REACHED = 60.0
_REST_WHEN_UNREACHABLE = 60.0

_ssl_context = cache(httpx.create_ssl_context)
# At DEBUG it logs each response's headers, and a redirect's `Location` can echo the token.
_WIRE_LOG = logging.getLogger("httpcore.http11")


class Transport:
    """Sends requests, and knows when sending is pointless.

    It uses httpx's transports without its client, which logs every URL (ours can hold a
    proof or a token) and can follow redirects. Each has one connection, because a shared pool
    does work on every request that is quadratic in its size.

    Attributes:
        slots: hold one while calling `send`.
        version_warning: set once Meta has warned of the API version, or used another.
    """

    def __init__(
        self, connection: Connection, clock: Clock, recording: Recording | None = None
    ) -> None:
        self.connection = connection
        self.calls = 0
        self.version_warning: str | None = None
        self.slots = asyncio.Semaphore(_MOST_IN_FLIGHT)
        self._clock = clock
        self._recording = recording
        self._base_url = f"{connection.api_url.rstrip('/')}/{connection.api_version}"
        direct = connection.is_loopback or urllib.request.proxy_bypass(connection.host)
        self._proxy = None if direct else urllib.request.getproxies().get("https")
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._is_closed = False
        self._patience = _PATIENCE_AT_FIRST
        self._unreachable_since: float | None = None
        self._resting_until = 0.0
        self._connect_problem = ""
        _WIRE_LOG.addFilter(self._redact)

    @property
    def is_reachable(self) -> bool:
        """False for a while after connecting has kept failing."""
        return self._clock.now() >= self._resting_until

    def raise_if_unreachable(self) -> None:
        """Raises if the server is not there."""
        if not self.is_reachable:
            raise Unavailable(
                f"Cannot connect to {self.connection.api_url}: {self._connect_problem}",
                hint="Check the network, any proxy, and META_ADS_API_URL.",
            )

    async def send(
        self, method: str, path: str, params: Params, token: Token | None
    ) -> httpx.Response:
        """One request, with its body read. Raises httpx's own errors."""
        form = {
            name: value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            for name, value in {
                **params,
                "appsecret_proof": token and token.proof,
            }.items()
            if value is not None
        }
        request = self._request(method, path, form, token)
        connection = self._idle.pop() if self._idle else self._connect()
        started = self._clock.now()
        self.calls += 1
        try:
            response = await exchange(connection, request)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            self._note_unreachable(error, started)
            raise
        finally:
            self._idle.append(connection)
            if self._is_closed:
                await self.close()
        self._unreachable_since, self._patience = None, _PATIENCE_ONCE_REACHED
        if self._recording:
            self._recording.add(method, f"/{self.connection.api_version}/{path}", form, response)
        warning = version_warning(response.headers, self.connection.api_version)
        if warning and not self.version_warning:
            self.version_warning = self.connection.redact(warning)
            logger.warning("%s", self.version_warning)
        return response

    async def close(self) -> None:
        """Closes every connection. A call that is still under way closes its own at its end."""
        self._is_closed = True
        while self._idle:
            await self._idle.pop().aclose()
        _WIRE_LOG.removeFilter(self._redact)

    def _redact(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.connection.redact(record.getMessage()), ()
        return True

    def _connect(self) -> httpx.AsyncHTTPTransport:
        return httpx.AsyncHTTPTransport(_ssl_context(), limits=_ONE_CONNECTION, proxy=self._proxy)

    def _request(
        self, method: str, path: str, form: dict[str, str], token: Token | None
    ) -> httpx.Request:
        url = f"{self._base_url}/{quote(path.lstrip('/'))}"
        return httpx.Request(
            method,
            f"{url}?{urlencode(form)}" if form and method == "GET" else url,
            data=form if method == "POST" else None,
            headers={
                **({"Authorization": f"Bearer {token.text}"} if token else {}),
                "Accept-Encoding": "gzip",
                "User-Agent": "meta-ads-dagster",
            },
            extensions={"timeout": _TIMEOUT},
        )

    def _note_unreachable(self, error: httpx.RequestError, started: float) -> None:
        if self._unreachable_since is None:
            self._unreachable_since = started
        if self._clock.now() - self._unreachable_since >= self._patience:
            self._resting_until = self._clock.now() + _REST_WHEN_UNREACHABLE
            self._connect_problem = self.connection.redact(str(error) or type(error).__name__)


class TooSlow(httpx.TransportError):
    """The body drips."""


class TooLarge(httpx.TransportError):
    """The body is larger than any page should be."""


class NotStored(httpx.TransportError):
    """The body's temporary file could not be written."""


async def exchange(connection: httpx.AsyncHTTPTransport, request: httpx.Request) -> httpx.Response:
    """Sends a request, and returns its response with the body read and decompressed."""
    try:
        async with asyncio.timeout(SECONDS_TO_ANSWER):
            response = await connection.handle_async_request(request)
    except TimeoutError:
        raise httpx.ReadTimeout("no answer") from None
    try:
        is_gzip = response.headers.pop("content-encoding", "").lower() == "gzip"
        assert isinstance(response.stream, httpx.AsyncByteStream)
        # Many large pages arrive side by side, and only the one that is being parsed needs memory.
        with SpooledTemporaryFile(_LARGEST_BODY_IN_MEMORY) as body:
            try:
                await _read(response.stream, is_gzip, body)
            finally:
                await response.aclose()
            body.seek(0)
            content = body.read()
    except (TimeoutError, httpx.ReadTimeout):
        raise TooSlow(
            f"the answer came at under {SLOWEST_BYTES_PER_SECOND} bytes a second"
        ) from None
    except zlib.error as error:
        raise httpx.DecodingError(str(error)) from None
    except OSError as error:
        raise NotStored(f"the answer could not be written to TMPDIR ({error})") from None
    return httpx.Response(response.status_code, headers=response.headers, content=content)


async def _read(stream: httpx.AsyncByteStream, is_gzip: bool, body: IO[bytes]) -> None:
    began = asyncio.get_running_loop().time()
    gzip = zlib.decompressobj(zlib.MAX_WBITS | 16)
    received = size = 0
    async with asyncio.timeout(SECONDS_FOR_ANY_BODY) as deadline:
        async for chunk in stream:
            received += len(chunk)
            size += body.write(
                gzip.decompress(chunk, LARGEST_BODY - size + 1) if is_gzip else chunk
            )
            if max(size, received) > LARGEST_BODY:
                raise TooLarge(f"the answer is larger than {LARGEST_BODY // 2**20} MB")
            allowed = SECONDS_FOR_ANY_BODY + received / SLOWEST_BYTES_PER_SECOND
            if not deadline.expired():
                deadline.reschedule(began + min(allowed, LONGEST_BODY_SECONDS))


def transport_fault(error: httpx.RequestError, params: Mapping[str, object]) -> Fault:
    """The fault of a call that got no whole response."""
    hint = "Check the network, any proxy, and META_ADS_API_URL."
    if isinstance(error, TooLarge):
        limit = params.get("limit")
        if isinstance(limit, int) and limit > _SMALL_PAGE:
            return Fault(Reaction.SHRINK_PAGE, str(error))
        return Fault(Reaction.REFUSE, str(error), hint=hint)
    if isinstance(error, NotStored):
        return Fault(Reaction.RETRY_ONCE, str(error), hint="Check that its disk has room.")
    if isinstance(error, TooSlow):
        return Fault(Reaction.RETRY_ONCE, str(error), hint=hint)
    if isinstance(error, httpx.ReadTimeout):
        return Fault(Reaction.SHRINK_QUERY, "Meta did not answer in time")
    return Fault(Reaction.RETRY, f"the connection failed ({type(error).__name__}: {error})")
