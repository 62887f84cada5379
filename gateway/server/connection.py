"""Extends aiohttp's low-level server with limits, draining and a cheaper response class."""

import asyncio
import resource
from collections.abc import Awaitable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from aiohttp import HttpVersion10, hdrs, web
from aiohttp.helpers import rfc822_formatted_time
from aiohttp.http import HttpProcessingError
from aiohttp.http_writer import _serialize_headers as serialize_headers
from multidict import CIMultiDict

from gateway.common.streams import ResumeIfPausedMixin
from gateway.telemetry.log import get_pending_flush, warn_throttled

RESERVED_DESCRIPTORS = 1024  # For calls to the API and the issuer, the files and the state store.
DRAIN_POLL_SECONDS = 0.01
DISCARD_BYTES_PER_SECOND = 2 << 20
MAX_REFUSAL_DELAY_SECONDS = 1
"""A refusal waits this long for the end of the request's body, which slows a caller that repeats it."""
LINGER_SECONDS = 10
"""The body is then read for this long, because closing with unread input can destroy the response."""
_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}" for status in HTTPStatus}


class _RequestHandler(ResumeIfPausedMixin, web.RequestHandler):
    __slots__ = ()


class Server(web.Server):
    """Closes new connections before they exhaust the file descriptors that a policy reload needs."""

    _connection_count = 0

    def __call__(self) -> web.RequestHandler:
        handler = _RequestHandler(self, loop=self._loop, lingering_time=0, **self._kwargs)
        # After a streamed body, aiohttp's parser counts one queued request too many and pauses that much
        # earlier. The handler resumes the parser only if its own limit was reached too.
        handler._max_msg_queue_size -= 1
        return handler

    def connection_made(self, handler: Any, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._connection_count += 1
        descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if 0 < descriptor_limit < self._connection_count + min(RESERVED_DESCRIPTORS, descriptor_limit // 2):
            warn_throttled("connection_refused", "descriptor_limit", limit=descriptor_limit)
            transport.close()

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        self._connection_count -= 1
        super().connection_lost(handler, exc)


async def drain_connections(server: web.Server) -> None:
    """Close each connection when it is idle, and return when none is open. Stop listening first.

    aiohttp's `pre_shutdown` makes every connection discard its input. It would then wait for the rest of a
    request body, or for the first request of a connection that was just accepted, until its timeout.
    """
    while True:
        await asyncio.sleep(DRAIN_POLL_SECONDS)
        if not server.connections:
            return
        for connection in server.connections:
            waiter = connection._waiter  # It is pending while no request is queued or running.
            if waiter and not waiter.done():
                connection.force_close()


class Response:
    """A response with its whole body in memory. It has only the methods that aiohttp's server calls.

    `web.Response` checks each response for text, files, cookies, chunking and compression. Those checks
    take a seventh of the CPU of a `tools/list`.
    """

    __slots__ = ("_chunks", "_request", "_status", "headers", "keep_alive")

    def __init__(self, status: int, headers: CIMultiDict[str], *chunks: bytes) -> None:
        """The body is the concatenation of `chunks`, which are sent without being copied."""
        self._status, self.headers, self._chunks = status, headers, chunks
        self.keep_alive = True

    async def prepare(self, request: web.BaseRequest) -> None:
        if flush := get_pending_flush():  # A live call's audit line is written before its response.
            await flush
        if not request.content.is_eof() and hdrs.EXPECT not in request.headers:
            await _discard_body(request, MAX_REFUSAL_DELAY_SECONDS)
        headers, chunks, self._request = self.headers, self._chunks, request
        headers[hdrs.DATE] = rfc822_formatted_time()
        if self._status != 204:
            headers[hdrs.CONTENT_LENGTH] = str(sum(map(len, chunks)))
        if request.method == "HEAD":
            chunks = ()
        # A proxy would queue another caller's request behind the rest of a refused body.
        if not (self.keep_alive and request.keep_alive and request.content.is_eof()):
            self.keep_alive, headers[hdrs.CONNECTION] = False, "close"
        elif request.version == HttpVersion10:
            headers[hdrs.CONNECTION] = "keep-alive"
        transport = request.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError
        # `serialize_headers` rejects a line break in a header.
        transport.writelines((serialize_headers(_STATUS_LINES[self._status], headers), *chunks))

    def write_eof(self) -> Awaitable[None]:
        request = self._request
        return request.writer.drain() if request.content.is_eof() else _discard_body(request, LINGER_SECONDS)


async def _discard_body(request: web.BaseRequest, timeout_seconds: float) -> None:
    """Read the rest of a refused body. aiohttp would do so with no rate limit, and take all of the CPU."""
    body, protocol = request.content, request.protocol
    with suppress(TimeoutError, web.RequestPayloadError, HttpProcessingError):
        async with asyncio.timeout(timeout_seconds):
            while (byte_count := len(await body.readany())) and not body.is_eof():
                protocol._pause_transport_reading()
                try:
                    await asyncio.sleep(byte_count / DISCARD_BYTES_PER_SECOND)
                finally:
                    protocol._resume_transport_reading()
