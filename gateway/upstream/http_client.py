"""An HTTP/1.1 client for the API, built on aiohttp's connector, header serializer and parser.

It bypasses ClientSession, which spends a quarter of a call's CPU on features that a gateway must disable:
cookies, redirects, and retries of PUT and DELETE. Here a read is retried once if its connection drops, and a
write is sent at most once.
"""

import asyncio
import ssl
import zlib
from collections.abc import Hashable
from functools import cached_property, partial

import aiohttp
from aiohttp import hdrs
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage
from aiohttp.http_exceptions import LineTooLong
from aiohttp.http_writer import _serialize_headers as serialize_headers
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from gateway.auth.issuer_client import DEFAULT_HEADERS, ResponseTooLargeError
from gateway.common.streams import ResumeIfPausedMixin, take_buffered_body
from gateway.tools.response import ApiResponse
from gateway.tools.rest import RestRequest
from gateway.upstream.pool import IdlePool
from gateway.upstream.quota import Holder, Quota
from gateway.upstream.tls import SessionCache

MAX_HEADER_BYTES = 64 << 10
SMALL_RESPONSE_BYTES = 128 << 10
"""A response up to this size is read immediately. A larger one first acquires bytes from a quota."""
MEDIUM_RESPONSE_BYTES, MEDIUM_RESPONSES_IN_FLIGHT = 1 << 20, 32
LARGEST_RESPONSES_IN_FLIGHT = 4
"""The quota for responses over MEDIUM_RESPONSE_BYTES, in multiples of `limits.reply_bytes`."""

_NO_TIMEOUT = aiohttp.ClientTimeout()  # The caller's Watchdog enforces the timeout.
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class UnreachableError(Exception):
    """The connection attempt failed, so nothing was sent. `__cause__` is the underlying error."""


class MalformedResponseError(Exception):
    """The response is truncated, or is not valid HTTP."""


class HeaderTooLargeError(Exception):
    """A line of the response head exceeds MAX_HEADER_BYTES."""


class _ResponseHandler(ResumeIfPausedMixin, ResponseHandler):
    def pause_reading(self) -> None:
        """Pause only the transport. A paused parser loses its unparsed bytes if TLS then closes."""
        self._reading_paused = True
        self._pause_transport_reading()

    def connection_lost(self, exc: BaseException | None) -> None:
        # aiohttp would take a reset for the end of a body that has no framing.
        if exc and self._payload and not self._payload.is_eof():
            self._payload.set_exception(aiohttp.ClientPayloadError())
        super().connection_lost(exc)


class Connections:
    """The connection pool, and the quotas of calls and response bytes. They persist across reloads."""

    def __init__(self, worker_count: int) -> None:
        self.worker_count = worker_count
        self.connector = aiohttp.TCPConnector(limit=0, force_close=True)
        protocol_class: type[ResponseHandler] = _ResponseHandler
        self.connector._factory = partial(protocol_class, asyncio.get_running_loop())
        self.idle_pool, self.tls_sessions = IdlePool(), SessionCache()
        self.call_quota, self.scan_quota = Quota(), Quota()
        self.medium_response_quota, self.large_response_quota = Quota(), Quota()

    @cached_property
    def tls_context(self) -> ssl.SSLContext:
        """Created on first use, because loading the CA bundle takes time and memory."""
        return self.tls_sessions.create_context()

    async def close(self) -> None:
        self.idle_pool.close()
        await self.connector.close()


class HttpClient:
    def __init__(
        self, connections: Connections, base_url: str, fixed_headers: dict[str, str], max_response_bytes: int
    ) -> None:
        url = URL(base_url)
        self._connections = connections
        tls_context = connections.tls_context if url.scheme == "https" else True
        self._destination = aiohttp.ClientRequest(
            "GET", url, loop=asyncio.get_running_loop(), ssl=tls_context
        )
        self._path_prefix = url.raw_path.rstrip("/")
        self._default_headers = CIMultiDict(
            {hdrs.HOST: self._destination.headers[hdrs.HOST], **DEFAULT_HEADERS}
        )
        self._default_headers.update(fixed_headers)
        self._max_response_bytes = max_response_bytes

    async def send(
        self, request: RestRequest, gateway_headers: dict[str, str], holder: Holder, pool_key: Hashable
    ) -> ApiResponse:
        """Send `request`. Only reads with an equal `pool_key` share a connection.

        Raises this module's errors, or ResponseTooLargeError.
        """
        headers = self._default_headers.copy()
        if request.headers:
            headers.update(request.headers)
        headers.extend(gateway_headers)  # No duplicates: the catalog rejects these names as arguments.
        try:
            if request.method != "GET":
                # A write gets a new connection: if the API closed an idle one, the outcome would be unknown.
                headers[hdrs.CONTENT_LENGTH] = str(len(request.body))
                return await self._send_once(None, request, headers, holder, None)
            try:
                idle_connection = self._connections.idle_pool.take_connection(pool_key)
                return await self._send_once(idle_connection, request, headers, holder, pool_key)
            except aiohttp.ClientConnectorError:
                raise
            except aiohttp.ClientConnectionError as error:
                # The API may have closed an idle connection just as it was used.
                error.__traceback__ = None
            return await self._send_once(None, request, headers, holder, pool_key)
        except aiohttp.ClientConnectorError as error:
            raise UnreachableError from error
        except (aiohttp.ClientError, HttpProcessingError, aiohttp.EofStream, OSError, zlib.error) as error:
            # aiohttp's stream references the error, so its traceback would retain the partial body in a
            # cycle.
            error.__traceback__ = None
            is_too_large = isinstance(error.__cause__, LineTooLong)
            raise HeaderTooLargeError if is_too_large else MalformedResponseError from None

    async def _send_once(
        self,
        idle_connection: Connection | None,
        request: RestRequest,
        headers: CIMultiDict[str],
        holder: Holder,
        pool_key: Hashable | None,
    ) -> ApiResponse:
        """Send once. Connect if `idle_connection` is None. Close the connection if `pool_key` is None."""
        connection = await self._connect() if idle_connection is None else idle_connection
        try:
            protocol = connection.protocol
            if protocol is None or (transport := protocol.transport) is None:
                raise aiohttp.ServerDisconnectedError
            request_line = f"{request.method} {self._path_prefix}{request.target} HTTP/1.1"
            transport.write(serialize_headers(request_line, headers) + request.body)
            head, content = await protocol.read()
            while head.code < 200 and not protocol.upgraded:  # Such as 103 Early Hints.
                head, content = await protocol.read()
            is_complete = content.is_eof()  # A small body usually arrives with its head.
            body = (
                take_buffered_body(content)
                if is_complete
                else await self._read_body(head.headers, content, holder)
            )
            if error := content.exception():
                raise error
            # Of two responses on a reused connection, the first may belong to an earlier request.
            if idle_connection is not None and len(protocol):
                raise aiohttp.ServerDisconnectedError
        except BaseException:
            connection.close()
            raise
        if pool_key is not None and _is_connection_reusable(head):
            self._connections.idle_pool.add_connection(connection, pool_key, holder)
        else:
            connection.close()
        return ApiResponse(head.code, _join_link_headers(head.headers), self._decode_body(head, body))

    async def _connect(self) -> Connection:
        connector, tls_sessions = self._connections.connector, self._connections.tls_sessions
        is_resuming = tls_sessions.has_session()
        try:
            connection = await connector.connect(self._destination, [], _NO_TIMEOUT)
        except aiohttp.ClientConnectorError:
            if not is_resuming:
                raise
            tls_sessions.suspend_resumption()  # Some servers issue tickets, and abort if one is presented.
            connection = await connector.connect(self._destination, [], _NO_TIMEOUT)
        protocol = connection.protocol
        # The connection is already lost, or the API sent bytes before any request.
        if protocol is None or not protocol.is_connected() or protocol.should_close:
            connection.close()
            raise aiohttp.ServerDisconnectedError
        protocol.set_response_params(
            read_until_eof=True,
            auto_decompress=False,  # aiohttp does not detect a truncated gzip stream.
            read_bufsize=SMALL_RESPONSE_BYTES // 2,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        return connection

    async def _read_body(
        self, headers: CIMultiDictProxy[str], content: aiohttp.StreamReader, holder: Holder
    ) -> bytes:
        """Read the body. While a large one waits for quota, TCP backpressure pauses the API."""
        chunks, received_bytes, allowed_bytes, reservations = (
            [],
            0,
            SMALL_RESPONSE_BYTES,
            list[tuple[Quota, int]](),
        )
        try:
            while chunk := await content.readany():
                chunks.append(chunk)
                received_bytes += len(chunk)
                if received_bytes > self._max_response_bytes:
                    raise ResponseTooLargeError
                if content.at_eof():
                    break
                if received_bytes > allowed_bytes:
                    reservations.append(await self._reserve_response_bytes(headers, received_bytes, holder))
                    allowed_bytes = reservations[-1][1]
            return b"".join(chunks)
        finally:
            chunks.clear()  # An error's traceback can keep this frame alive.
            for quota, amount in reservations:
                quota.release(holder, amount)

    async def _reserve_response_bytes(
        self, headers: CIMultiDictProxy[str], received_bytes: int, holder: Holder
    ) -> tuple[Quota, int]:
        """Acquire quota for the response, and return that quota and the byte count.

        Medium responses have their own quota, so that a few of unknown length cannot block all others.
        """
        connections, max_bytes = self._connections, self._max_response_bytes
        estimate = (
            min(MEDIUM_RESPONSE_BYTES, max_bytes) if received_bytes <= MEDIUM_RESPONSE_BYTES else max_bytes
        )
        expected_bytes = int(headers.get(hdrs.CONTENT_LENGTH, estimate))
        if expected_bytes > max_bytes:
            raise ResponseTooLargeError
        if expected_bytes > MEDIUM_RESPONSE_BYTES:
            quota, capacity = connections.large_response_quota, max_bytes * LARGEST_RESPONSES_IN_FLIGHT
        else:
            quota = connections.medium_response_quota
            capacity = MEDIUM_RESPONSE_BYTES * MEDIUM_RESPONSES_IN_FLIGHT
        await quota.acquire(holder, expected_bytes, capacity)
        return quota, expected_bytes

    def _decode_body(self, head: RawResponseMessage, body: bytes) -> bytes:
        if not body:
            # A response with no framing ends at EOF, so an empty one is indistinguishable from a crash.
            if head.code == 200 and not head.chunked and hdrs.CONTENT_LENGTH not in head.headers:
                raise MalformedResponseError
            return body
        decompressor = zlib.decompressobj(_GZIP_OR_ZLIB) if head.compression else None
        if decompressor:
            body = decompressor.decompress(body, self._max_response_bytes + 1)
        if len(body) > self._max_response_bytes:
            raise ResponseTooLargeError
        if decompressor and (not decompressor.eof or decompressor.unused_data):
            raise MalformedResponseError
        return body


def _is_connection_reusable(head: RawResponseMessage) -> bool:
    """Return whether the next response on this connection is sure to belong to the next request.

    A timeout in the API's framework sends a 5xx or a 408 while the handler continues and may respond again.
    After a 400 the API may have misparsed where the request ends. A 204 that declares a body may send it.
    """
    if head.should_close:
        return False
    if head.code == 204:
        return not head.chunked and head.headers.get(hdrs.CONTENT_LENGTH, "0") == "0"
    return 200 <= head.code < 300 or (400 < head.code < 500 and head.code != 408)


def _join_link_headers(headers: CIMultiDictProxy[str]) -> CIMultiDictProxy[str] | CIMultiDict[str]:
    """Merge repeated Link headers into one. Some APIs send one header per link."""
    if hdrs.LINK not in headers:
        return headers
    joined = headers.copy()
    joined[hdrs.LINK] = ", ".join(headers.getall(hdrs.LINK))
    return joined
