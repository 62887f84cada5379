"""Starts the listeners, and shuts them down gracefully."""

import asyncio
import gc
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, cast

import structlog
from aiohttp import web

from gateway.auth.verifier import MAX_TOKEN_LENGTH
from gateway.config.snapshot import Snapshot
from gateway.portal.app import mount_portal
from gateway.runtime.event_loop import create_event_loop
from gateway.runtime.sockets import BACKLOG, ListenSockets, get_socket_address
from gateway.server.app import Gateway
from gateway.server.connection import Server, drain_connections
from gateway.telemetry import log, metrics, tracing
from gateway.telemetry.writer import LineWriter, WriteLock

KEEPALIVE_TIMEOUT_SECONDS = 75  # Longer than a reverse proxy's idle timeout, so that the proxy closes first.
MAX_CONSOLE_URL_BYTES = 256 << 10  # A connector page's URL contains all the redirect URIs of its entry.
SHUTDOWN_TIMEOUT_SECONDS = 0.1  # For the connections that remain after `drain_connections`.
EXIT_LOG_LOST = 70


def get_max_call_seconds(snapshot: Snapshot) -> float:
    config = snapshot.config
    return config.limits.body_seconds + config.upstream.timeout_seconds + 5


@asynccontextmanager
async def run_listeners(gateway: Gateway, sockets: ListenSockets) -> AsyncIterator[Gateway]:
    """Serve `gateway` on `sockets` for the duration of the context.

    On exit: fail readiness, wait `drain_seconds`, close the sockets, finish the calls in flight and flush the
    state. The wait is skipped if `gateway.draining` is already set.
    """
    async with AsyncExitStack() as stack:
        sites: list[web.BaseSite] = []
        servers: list[web.Server] = []

        async def start_listener(runner: web.BaseRunner, listen_socket: socket.socket) -> None:
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            servers.append(cast(web.Server, runner.server))
            sites.append(web.SockSite(runner, listen_socket, backlog=BACKLOG))
            await sites[-1].start()

        stack.callback(metrics.flush_histograms)
        stack.callback(asyncio.create_task(_update_metrics_periodically()).cancel)
        stack.push_async_callback(gateway.close)
        mount_portal(gateway)
        await gateway.start()
        if sockets.admin:
            from gateway.admin.app import create_app

            admin = web.AppRunner(
                create_app(gateway),
                shutdown_timeout=SHUTDOWN_TIMEOUT_SECONDS,
                access_log=None,
                keepalive_timeout=KEEPALIVE_TIMEOUT_SECONDS,
                max_line_size=MAX_CONSOLE_URL_BYTES,
                max_field_size=MAX_CONSOLE_URL_BYTES,
            )
            await start_listener(admin, sockets.admin)
        main_server = Server(
            gateway.handle,  # type: ignore[arg-type]  # Its Response does not subclass aiohttp's.
            handler_cancellation=True,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=KEEPALIVE_TIMEOUT_SECONDS,
            max_field_size=2 * MAX_TOKEN_LENGTH,  # An oversized token must get a 401, not a parse error.
        )
        await start_listener(
            web.ServerRunner(main_server, shutdown_timeout=SHUTDOWN_TIMEOUT_SECONDS), sockets.main
        )
        yield gateway
        if not gateway.draining:
            gateway.draining = True
            await asyncio.sleep(gateway.snapshot.config.drain_seconds)
        for site in sites:
            await site.stop()
        with suppress(TimeoutError):
            async with asyncio.timeout(get_max_call_seconds(gateway.snapshot)):
                await asyncio.gather(*map(drain_connections, servers))


async def wait_for_stop_signal() -> None:
    stop = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
    await stop.wait()


async def serve_until_signal(gateway: Gateway, sockets: ListenSockets) -> None:
    stop_signal = asyncio.create_task(wait_for_stop_signal())
    async with run_listeners(gateway, sockets):
        # Objects loaded so far live until exit, so exclude them from garbage collection.
        gc.freeze()
        gc.set_threshold(20_000)
        # While a thread builds a console page, the event loop waits this long for the GIL after each syscall.
        sys.setswitchinterval(0.0005)
        admin = str(get_socket_address(sockets.admin)) if sockets.admin else None
        log_fields = {"listen": str(get_socket_address(sockets.main)), "admin": admin, "pid": os.getpid()}
        structlog.get_logger().info("listening", **log_fields, policy=gateway.snapshot.policy.hash)
        await stop_signal
        structlog.get_logger().info("stopping")


async def _update_metrics_periodically() -> None:
    while True:
        metrics.flush_histograms()
        metrics.LOG_DELAY.set(int(log.get_write_delay()))  # The log's own thread cannot report its stall.
        await asyncio.sleep(1)


def run_process_main(main: Callable[[], Coroutine[Any, Any, None]], log_lock: WriteLock | None = None) -> int:
    """Run `main` with logging to standard output, and return the exit status."""
    writer = LineWriter(sys.stdout.fileno(), log_lock)
    log.configure_logging(writer, terminal=sys.stdout.isatty())
    try:
        with (
            tracing.enable_tracing(),
            asyncio.Runner(loop_factory=create_event_loop) as runner,
        ):
            runner.run(main())
    finally:
        is_log_complete = writer.close()
    return 0 if is_log_complete else EXIT_LOG_LOST
