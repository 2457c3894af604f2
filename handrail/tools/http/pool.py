"""Sends one HTTP request within time and size limits, on a connection pool that the tools of an origin share."""

import asyncio
import functools
import urllib.request
import zlib
from dataclasses import dataclass

import anyio.lowlevel
import httpx

from handrail.core.errors import Unavailable
from handrail.tools.remote_errors import RemoteFailure

MAX_CONNECTIONS = 100
# This is below common server limits. A write sent on a connection that the server is closing would be in doubt.
_KEEP_ALIVE_SECONDS = 1.5
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


@dataclass(frozen=True)
class HttpLimits:
    queue_timeout: float
    connect_timeout: float
    read_timeout: float
    max_response_bytes: int


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: httpx.Headers
    body: bytes = b""
    body_error: Exception | None = None  # The status alone may still determine the outcome.


async def send_request(origin: str, request: httpx.Request, limits: HttpLimits, *, needs_body: bool) -> HttpResponse:
    transport, semaphore = _get_pool(asyncio.get_running_loop(), origin)
    request.extensions["timeout"] = httpx.Timeout(
        limits.read_timeout, connect=limits.connect_timeout, pool=limits.connect_timeout
    ).as_dict()
    try:
        # httpx would queue too, but it scans its whole queue for each request.
        async with asyncio.timeout(limits.queue_timeout):
            await semaphore.acquire()
    except TimeoutError:
        raise Unavailable(f"All {MAX_CONNECTIONS} connections to {origin} are busy.", retry_after=1) from None
    try:
        response = await transport.handle_async_request(request)
        try:
            body = await _read_body(
                origin, response, limits.max_response_bytes, decode=needs_body or not response.is_success
            )
            return HttpResponse(response.status_code, response.headers, body)
        except httpx.TransportError as error:
            return HttpResponse(response.status_code, response.headers, body_error=_convert_error(origin, error))
        except RemoteFailure as error:
            return HttpResponse(response.status_code, response.headers, body_error=error)
        finally:
            await response.aclose()
    except _NEVER_SENT as error:
        raise Unavailable(f"Could not connect to {origin}: {str(error) or type(error).__name__}") from None
    except httpx.TransportError as error:
        raise _convert_error(origin, error) from None
    finally:
        semaphore.release()


async def warm_up(origin: str) -> None:
    _get_pool(asyncio.get_running_loop(), origin)
    await anyio.lowlevel.checkpoint()  # This imports the anyio backend before the first connection needs it.


@functools.cache
def _get_pool(loop: asyncio.AbstractEventLoop, origin: str) -> tuple[httpx.AsyncHTTPTransport, asyncio.Semaphore]:
    """Return a pool per event loop, so that a forked child neither uses nor closes its parent's sockets.

    It is a bare transport, because an httpx client logs every URL and would send one tenant's cookies for another.
    """
    url, proxies = httpx.URL(origin), urllib.request.getproxies()
    proxy = None if urllib.request.proxy_bypass(url.netloc.decode()) else proxies.get(url.scheme, proxies.get("all"))
    transport = httpx.AsyncHTTPTransport(
        limits=httpx.Limits(max_connections=MAX_CONNECTIONS, keepalive_expiry=_KEEP_ALIVE_SECONDS),
        proxy=f"http://{proxy}" if proxy and "://" not in proxy else proxy,
    )
    return transport, asyncio.Semaphore(MAX_CONNECTIONS)


async def _read_body(origin: str, response: httpx.Response, limit: int, *, decode: bool) -> bytes:
    too_large = RemoteFailure(f"The answer from {origin} is over max_response_bytes={limit:,}.")
    body = bytearray()
    # Read raw bytes, because httpx decompresses a whole chunk before its size can be checked.
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > limit:
            raise too_large
    if not (decode and body) or response.headers.get("content-encoding", "").lower() in ("", "identity"):
        return bytes(body)
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # This accepts a gzip or a zlib header.
    try:
        inflated = inflater.decompress(body, limit + 1)
    except zlib.error:
        inflated = b""
    if len(inflated) > limit:
        raise too_large
    if not inflater.eof or inflater.unused_data:
        raise RemoteFailure(f"The answer from {origin} is compressed, but is not one whole gzip stream.")
    return inflated


def _convert_error(origin: str, error: httpx.TransportError) -> Exception:
    # The message has only the error's type, because a protocol error quotes the data that was sent or received.
    error_type = TimeoutError if isinstance(error, httpx.TimeoutException) else ConnectionError
    return error_type(f"{origin} did not finish its answer ({type(error).__name__}).")
