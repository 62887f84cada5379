"""The serving event loop: uvloop, with aiofastnet's socket transports and the standard library's TLS layer.

Once its own reading was paused, each of the three TLS layers can drop the end of a response or leak the
socket. So this one is never paused: it delivers all that it has received, and pauses the socket instead.
"""

import asyncio
from asyncio.sslproto import SSLProtocol
from collections.abc import Awaitable, Callable
from ssl import SSLContext, create_default_context
from typing import Any

import aiofastnet
import uvloop


class _TlsProtocol(SSLProtocol):
    _transport: asyncio.Transport | None
    max_size = 32 << 10  # Each connection has a buffer of this size. The default is 256 KiB.

    def _pause_reading(self) -> None:
        if self._transport:
            self._transport.pause_reading()

    def _resume_reading(self) -> None:
        if self._transport:
            self._transport.resume_reading()

    def _start_shutdown(self) -> None:
        self._resume_reading()  # The shutdown waits for the peer's close_notify.
        super()._start_shutdown()


async def _perform_handshake(
    attach_socket: Callable[[_TlsProtocol], Awaitable[object]],
    protocol: asyncio.BaseProtocol,
    context: SSLContext,
    server_hostname: str | None,
    **options: Any,
) -> asyncio.Transport:
    if not server_hostname:  # Without it, the certificate's name would not be checked.
        raise ValueError("server_hostname is required for TLS")
    loop = asyncio.get_running_loop()
    handshake = loop.create_future()
    tls = _TlsProtocol(loop, protocol, context, handshake, server_hostname=server_hostname, **options)
    transport: asyncio.Transport = tls._get_app_transport()  # type: ignore[attr-defined]
    try:
        await attach_socket(tls)
        await handshake
    except BaseException:
        handshake.cancel()
        transport.abort()
        raise
    return transport


async def _start_tls(
    transport: asyncio.Transport, protocol: asyncio.BaseProtocol, context: SSLContext, **options: Any
) -> asyncio.Transport:
    """Start TLS inside a proxy's tunnel."""

    async def attach_socket(tls: _TlsProtocol) -> None:
        transport.set_protocol(tls)
        tls.connection_made(transport)

    return await _perform_handshake(attach_socket, protocol, context, call_connection_made=False, **options)


def create_event_loop() -> asyncio.AbstractEventLoop:
    loop = aiofastnet.loop_factory(uvloop.new_event_loop)()
    create_plain_connection = loop.create_connection

    async def create_connection(
        create_protocol: Callable[[], asyncio.BaseProtocol],
        host: Any = None,
        port: Any = None,
        *,
        ssl: SSLContext | bool | None = None,
        server_hostname: str | None = None,
        **options: Any,
    ) -> tuple[asyncio.BaseTransport, asyncio.BaseProtocol]:
        if not ssl:
            return await create_plain_connection(create_protocol, host, port, **options)
        timeouts = {name: options.pop(name) for name in list(options) if name.startswith("ssl_")}
        protocol = create_protocol()
        transport = await _perform_handshake(
            lambda tls: create_plain_connection(lambda: tls, host, port, **options),
            protocol,
            create_default_context() if ssl is True else ssl,
            server_hostname or host,
            **timeouts,
        )
        return transport, protocol

    loop.create_connection = create_connection  # type: ignore[assignment, method-assign]
    loop.start_tls = _start_tls  # type: ignore[assignment, method-assign]
    return loop
