"""Synchronizes one serving process with the blocks in the store, and publishes the process's status.

The process stops enforcing a block only when it reads a record of its removal. A store that is unreachable,
empty or stale after a failover removes no block, and the records that it has lost are written back.
"""

import asyncio
import os
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from uuid import uuid4

import structlog
from msgspec.structs import replace

from gateway.common.files import read_file_stamp
from gateway.policy.blocks import Block
from gateway.policy.effective import EffectivePolicy
from gateway.policy.workspace_denials import DenialIndex
from gateway.state.backends.base import StateError
from gateway.state.blocks import REREAD_SECONDS, BlockRecord, is_restorable, list_active_blocks
from gateway.state.denial_sync import DenialSynchronizer
from gateway.state.processes import HEARTBEAT_SECONDS, ProcessStatus
from gateway.state.store import Store

POLL_SECONDS = 0.1
RETRY_SECONDS = 0.25
MAX_STALENESS_SECONDS = 30.0  # A process suspended for longer rereads the blocks before it serves.

log = structlog.get_logger()


class BlockSynchronizer:
    def __init__(
        self,
        store: Store,
        denials: DenialIndex,
        get_serving_state: Callable[[], tuple[EffectivePolicy, bool]],
        apply_blocks: Callable[[Sequence[Block]], None],
        on_error: Callable[[StateError], None],
    ) -> None:
        """Create a synchronizer that is idle until `start`.

        `get_serving_state` returns the effective policy, and whether the last reload was rejected.
        `apply_blocks` must enforce the blocks before it returns. `denials` is updated in place.
        """
        self.blocks: Sequence[Block] = ()
        self.is_ready = False
        """Whether the blocks have been read once. Until then the process must not serve."""
        self.fresh_until = 0.0
        """A request that arrives after this time must first await `sync_if_stale`."""
        self._store, self._get_serving_state, self._apply_blocks, self._on_error = (
            store,
            get_serving_state,
            apply_blocks,
            on_error,
        )
        self._denials = DenialSynchronizer(store, denials, lambda: apply_blocks(self.blocks))
        self.process_id = uuid4().hex
        self._status = ProcessStatus(self.process_id, socket.gethostname(), os.getpid())
        self._records: dict[str, BlockRecord] = {}
        self._revision: str | None = None
        self._peers: list[ProcessStatus] = []
        self._reported_state: tuple[EffectivePolicy, bool] | None = None
        self._next_heartbeat_at = self._next_reread_at = 0.0
        self._sync_lock = asyncio.Lock()
        self._exit_stack = ExitStack()

    async def start(self) -> None:
        """Make the first attempt to read the blocks. If it fails, `run` keeps trying."""
        self._exit_stack.enter_context(self._store.processes.hold_liveness_lock(self.process_id))
        await self.sync_once()

    async def run(self) -> None:
        """Poll the store until cancelled."""
        while True:
            succeeded = await self.sync_once()
            await asyncio.sleep(POLL_SECONDS if succeeded else RETRY_SECONDS)

    async def run_denials(self) -> None:
        """Poll the workspaces' own denials until cancelled. Their number thus cannot delay a block."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self._denials.read_changes()
                if self._denials.revision != self._status.denials_revision:
                    await self.sync_once()
                await self._denials.write_repairs(self._get_serving_state()[0].base)
            except StateError as error:
                self._on_error(error)
                await asyncio.sleep(RETRY_SECONDS)

    async def sync_if_stale(self) -> bool:
        """Synchronize if `fresh_until` has passed, and return whether the process may serve."""
        if self.is_ready:
            async with self._sync_lock:
                if time.time() > self.fresh_until:
                    await self._try_synchronize()
        return self.is_ready

    async def sync_once(self) -> bool:
        """Read the blocks and publish the status, and return whether that succeeded."""
        async with self._sync_lock:
            return await self._try_synchronize()

    async def close(self) -> None:
        """Unregister the process. Call this after the last response is sent and `run` is cancelled."""
        with self._exit_stack:
            try:
                await self._store.processes.unregister(self.process_id)
            except StateError as error:
                self._on_error(error)

    async def _try_synchronize(self) -> bool:
        started_at = time.time()
        try:
            await self._synchronize()
        except StateError as error:
            self._next_heartbeat_at = 0.0
            self._on_error(error)
            return False
        finally:
            if self.is_ready:
                self.fresh_until = started_at + MAX_STALENESS_SECONDS
        return True

    async def _synchronize(self) -> None:
        if not self.is_ready:
            # Register before the first read. Otherwise the other processes alone could confirm a block that
            # is added just after that read, while this process starts to serve without it.
            await self._publish_status(self._status)
        is_heartbeat_due = time.monotonic() >= self._next_heartbeat_at
        if time.time() > self.fresh_until:  # At startup or after a suspension.
            await self._denials.read_changes()
        if (
            await self._store.blocks.get_revision() != self._revision
            or time.monotonic() >= self._next_reread_at
        ):
            await self._read_blocks()
        if (
            is_heartbeat_due
            or self._revision != self._status.revision
            or self._denials.revision != self._status.denials_revision
            or self._get_serving_state() != self._reported_state
        ):
            await self._reconcile_peers()
            await self._report_status()

    async def _read_blocks(self) -> None:
        revision, stored_records = await self._store.blocks.read_snapshot()
        lost_records = {
            key: record
            for key, record in self._records.items()
            if is_restorable(record.expires)
            and (key not in stored_records or stored_records[key].version < record.version)
        }
        self._records = stored_records | lost_records
        if (blocks := list_active_blocks(self._records)) != list(self.blocks):
            self._apply_blocks(blocks)
            self.blocks = blocks
            log.info("blocks_applied", blocks=len(blocks))
        self.is_ready = True
        for record in lost_records.values():
            await self._store.blocks.restore(record)
        if lost_records:
            log.warning("blocks_restored", records=len(lost_records))
        self._revision, self._next_reread_at = revision, time.monotonic() + REREAD_SECONDS

    async def _reconcile_peers(self) -> None:
        """Remove the statuses of dead processes, and write back those that the store has lost."""
        processes = self._store.processes
        by_liveness = await processes.group_by_liveness()
        if not any(process.id == self.process_id for process in by_liveness.running):
            # Restore the peers first, or this process's confirmation alone would count as complete.
            for peer in self._peers:
                await processes.restore_status(peer)
            by_liveness = await processes.group_by_liveness()
        self._peers = [process for process in by_liveness.running if process.id != self.process_id]
        for process in by_liveness.dead:
            await processes.unregister(process.id)

    async def _report_status(self) -> None:
        policy, is_rejecting = serving_state = self._get_serving_state()
        status = self._status
        if serving_state != self._reported_state or self._revision != status.revision:
            if unenforceable := [
                str(each.selector) for each in policy.blocks if not policy.is_enforceable(each)
            ]:
                log.error(
                    "blocks_unenforceable", cause="auth.registrations is not set", blocks=unenforceable[:100]
                )
            if policy.base.hash != status.policy_hash:
                stamp = read_file_stamp(policy.base.path)
                status = replace(status, policy_saved_at=stamp.modified / 1e9 if stamp else 0.0)
            status = replace(
                status,
                policy_hash=policy.base.hash,
                entries_hash=policy.base.entries_hash,
                rejecting=is_rejecting,
                blocks=frozenset(block.key for block in policy.blocks if policy.is_enforceable(block)),
                revision=self._revision,
            )
        await self._publish_status(replace(status, denials_revision=self._denials.revision))
        self._reported_state, self._next_heartbeat_at = serving_state, time.monotonic() + HEARTBEAT_SECONDS

    async def _publish_status(self, status: ProcessStatus) -> None:
        # Assign before the write, because the store may apply a write whose response is lost.
        self._status = replace(status, at=time.time())
        await self._store.processes.publish_status(self._status)
