"""The state store.

It raises only StateError, times out within a few seconds, and recovers once the cause is fixed. Any number of
processes may share one.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from gateway.state.applications.store import ApplicationStore
from gateway.state.backends.base import Backend, Lease, Persistence, StateError, Table
from gateway.state.backends.sqlite import SqliteBackend
from gateway.state.blocks import BlockStore
from gateway.state.change_log import WORKSPACE_TABLE, ChangeLog
from gateway.state.connectors.store import ConnectorStore
from gateway.state.events.decisions import DecisionPublisher
from gateway.state.events.outbox import Outbox
from gateway.state.location import StateLocation
from gateway.state.processes import ProcessRegistry
from gateway.state.quarantine import DamagedRecord, list_quarantined_records
from gateway.state.ttl_store import TtlStore
from gateway.state.usage.store import UsageStore
from gateway.state.workspace_denials import WorkspaceDenialStore

__all__ = ["StateError", "Store"]

CLOSE_DELAY_SECONDS = 5.0  # Longer than any backend operation, so that those in flight can finish.


class Store:
    def __init__(self, location: StateLocation) -> None:
        """Validate `location`. The file or the connection is opened by the first operation."""
        self._closing_tasks: set[asyncio.Task[None]] = set()
        self._set_location(location, has_webhook=False)

    def switch_location(self, location: StateLocation) -> None:
        """Switch to `location`, as after a password rotation. Do nothing if that requires a restart."""
        if location != self._location and self._location.can_switch_to(location):
            old_backend = self._backend
            self._set_location(location, has_webhook=self.outbox.is_enabled)
            task = asyncio.create_task(_close_after_delay(old_backend))
            self._closing_tasks.add(task)
            task.add_done_callback(self._closing_tasks.discard)

    def _set_location(self, location: StateLocation, *, has_webhook: bool) -> None:
        backend = self._backend = _create_backend(location)
        self._location = location
        self.outbox: Outbox = Outbox(backend, is_enabled=has_webhook)
        self.decisions = DecisionPublisher(backend, self.outbox)
        self.blocks = BlockStore(backend)
        self.workspace_denials = WorkspaceDenialStore(backend)
        self.applications = ApplicationStore(backend, self.outbox)
        self.connectors = ConnectorStore(backend, self.outbox)
        self.usage = UsageStore(backend)
        self.processes = ProcessRegistry(backend)
        self.changes = ChangeLog(backend)
        self.workspace_changes = ChangeLog(backend, WORKSPACE_TABLE)
        self.sessions = TtlStore(backend, Table("sessions", limit=10_000))
        self.notices = TtlStore(backend, Table("notices", limit=200))
        """The results of the console's forms, kept for the page that the form redirects to."""
        self.used_tokens = TtlStore(backend, Table("spent"))
        """Redeemed single-use tokens. The table has no limit, because an evicted token could be replayed."""

    @property
    def backend(self) -> Backend:
        """Access to every table, for backups."""
        return self._backend

    async def list_damaged_records(self) -> list[DamagedRecord]:
        """Return the records that were quarantined in the last week, newest first."""
        return await list_quarantined_records(self._backend)

    async def acquire_leases(self, leases: Sequence[Lease]) -> list[int]:
        """Increase each counter by its lease's `size`, up to its `limit`, and return the previous counts."""
        return await self._backend.acquire_leases(leases)

    async def check_writable(self) -> None:
        """Raise StateError if the store is full or read-only. A lease of size 0 is still a write."""
        await self.acquire_leases([Lease(b"probe", period=1, ends=0, limit=1, size=0, used=0)])

    async def get_persistence(self) -> Persistence:
        return await self._backend.get_persistence()

    async def close(self) -> None:
        for task in self._closing_tasks:
            task.cancel()
        await asyncio.gather(*self._closing_tasks, return_exceptions=True)
        await self._backend.close()


def _create_backend(location: StateLocation) -> Backend:
    if location.path:
        return SqliteBackend(location.path)
    try:
        from gateway.state.backends.redis import RedisBackend
    except ImportError as error:
        raise StateError("Redis state needs an extra: pip install 'signalraven-gateway[redis]'") from error
    return RedisBackend(location.url)


async def _close_after_delay(backend: Backend) -> None:
    try:
        await asyncio.sleep(CLOSE_DELAY_SECONDS)
    finally:
        with suppress(StateError):
            await backend.close()
