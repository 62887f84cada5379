"""Idle API connections, each reusable only under the key that opened it.

HTTP/1.1 pairs responses with requests by order alone. If the API sends one response twice, the next request
on that connection receives the copy, so callers must never share a connection.
"""

import asyncio
import socket
import struct
from collections.abc import Hashable
from contextlib import suppress

from aiohttp.connector import Connection

from gateway.upstream.quota import Holder

MAX_IDLE_PER_CALLER, MAX_IDLE_PER_WORKSPACE, MAX_IDLE = 64, 128, 256
IDLE_TIMEOUT_SECONDS = 15

_ZERO_LINGER = struct.pack("ii", 1, 0)


class IdlePool:
    """A caller or workspace at its limit evicts its own oldest connection, so it cannot flush the pool."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._entries: dict[Connection, tuple[float, tuple[Hashable, ...]]] = {}
        """The expiry time and the groups of each connection, oldest first."""
        self._groups: dict[Hashable, list[Connection]] = {}
        """The connections of each key, caller and workspace, oldest first."""
        self._timer: asyncio.TimerHandle | None = None

    def take_connection(self, key: Hashable) -> Connection | None:
        while connections := self._groups.get(key):
            connection = connections[-1]
            self._remove_connection(connection)
            protocol = connection.protocol
            # `should_close` is also true if any bytes arrived after the last response.
            if protocol is not None and protocol.is_connected() and not protocol.should_close:
                return connection
            _abort_connection(connection)
        return None

    def add_connection(self, connection: Connection, key: Hashable, holder: Holder) -> None:
        entries, groups, workspace = self._entries, self._groups, holder[0]
        entries[connection] = (self._loop.time() + IDLE_TIMEOUT_SECONDS, (key, holder, workspace))
        groups.setdefault(key, []).append(connection)
        (caller_connections := groups.setdefault(holder, [])).append(connection)
        (workspace_connections := groups.setdefault(workspace, [])).append(connection)
        if len(caller_connections) > MAX_IDLE_PER_CALLER:
            self._evict_connection(caller_connections[0])
        elif len(workspace_connections) > MAX_IDLE_PER_WORKSPACE:
            self._evict_connection(workspace_connections[0])
        elif len(entries) > MAX_IDLE:
            self._evict_connection(next(iter(entries)))
        if self._timer is None:
            self._evict_expired_connections()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        for connection in list(self._entries):
            self._evict_connection(connection)

    def _evict_expired_connections(self) -> None:
        self._timer = None
        for connection, (expiry_time, _) in list(self._entries.items()):
            if expiry_time > self._loop.time():
                self._timer = self._loop.call_at(expiry_time, self._evict_expired_connections)
                return
            self._evict_connection(connection)

    def _evict_connection(self, connection: Connection) -> None:
        self._remove_connection(connection)
        _abort_connection(connection)

    def _remove_connection(self, connection: Connection) -> None:
        for group in self._entries.pop(connection)[1]:
            connections = self._groups[group]
            connections.remove(connection)
            if not connections:
                del self._groups[group]


def _abort_connection(connection: Connection) -> None:
    """Close with a TCP reset, which frees the descriptor and the local port immediately.

    A graceful close holds the descriptor until the API acknowledges TLS close_notify, and the port through
    TIME_WAIT. With thousands of callers, evictions would exhaust both.
    """
    transport = connection.transport
    if transport is not None and not transport.is_closing():
        with suppress(OSError):  # Some systems reject the option once the peer has reset the connection.
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _ZERO_LINGER)
        transport.abort()
    connection.close()
