"""Keeps one process's index of the workspaces' own denials equal to the store's.

After a change it reads only the rows that the journal names. As with blocks, only a tombstone lifts a denial,
and the records that the store has lost are written back.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache

import structlog

from gateway.policy.engine import Policy
from gateway.policy.workspace_denials import DenialIndex, DeniedConnector, DeniedConnectors
from gateway.state.blocks import REREAD_SECONDS, is_restorable
from gateway.state.store import Store
from gateway.state.workspace_denials import Records, collect_connectors, decode_records, select_newer_records

BATCH_SIZE = 200  # Workspaces for each transaction, and for each turn of the event loop.

log = structlog.get_logger()


class DenialSynchronizer:
    def __init__(self, store: Store, index: DenialIndex, on_new_claims: Callable[[], None]) -> None:
        """`on_new_claims` must make the verifier extract `index.claim_paths` before it returns."""
        self.revision: str | None = None
        """The revision that `index` equals. None if it has not been read, or has records that it lacks."""
        self._store, self._index, self._on_new_claims = store, index, on_new_claims
        self._rows: dict[str, bytes] = {}
        """Each stored row at the last read. It takes less memory than its decoded records."""
        self._lost_records: dict[str, Records] = {}
        self._next_reread_at = 0.0
        self._checked_policy: Policy | None = None
        """The last policy that was searched for denied connectors' new ids and selectors."""
        self._read_lock = asyncio.Lock()

    async def read_changes(self) -> None:
        """Update the index. Raises StateError."""
        async with self._read_lock:
            if time.monotonic() >= self._next_reread_at:
                await self._read_rows(None)
                self._next_reread_at, self._checked_policy = time.monotonic() + REREAD_SECONDS, None
            elif await self._store.workspace_denials.get_revision() != self.revision:
                await self._read_rows(self.revision)

    async def write_repairs(self, policy: Policy) -> None:
        """Write back lost records, and store the connectors' new ids and selectors. Raises StateError."""
        denials, lost_records = self._store.workspace_denials, self._lost_records.copy()
        for batch in _split_batches(list(lost_records)):
            await denials.restore({workspace: lost_records[workspace] for workspace in batch})
        if lost_records:
            log.warning("workspace_denials_restored", workspaces=len(lost_records))
        if policy is self._checked_policy:
            return
        connectors = self._index.all_connectors
        if (
            changed := await asyncio.to_thread(_find_changed_connectors, connectors, policy)
            if connectors
            else None
        ):
            by_workspace = self._index.by_workspace
            workspaces = [name for name, denied in by_workspace.items() if any(map(changed.get, denied))]
            for batch in _split_batches(workspaces):
                await denials.replace_connectors(batch, changed)
        self._checked_policy = policy

    async def _read_rows(self, since_revision: str | None) -> None:
        journal, _ = await self._store.workspace_denials.read_journal()
        workspaces = journal.list_changed_workspaces(since_revision)
        rows = await self._store.workspace_denials.read_rows(workspaces)
        if workspaces is None:
            workspaces = {*rows, *self._rows, *self._lost_records}
        changed = [
            each
            for each in workspaces
            if self._rows.get(each) != rows.get(each) or each in self._lost_records
        ]
        for batch in _split_batches(changed):
            for workspace in batch:
                await self._apply_row(workspace, rows.get(workspace))
            await asyncio.sleep(0)
        self.revision = None if self._lost_records else journal.revision

    async def _apply_row(self, workspace: str, stored: bytes | None) -> None:
        if (records := decode_records(stored)) is None:
            await self._store.workspace_denials.quarantine_row(workspace, stored or b"")
            records, stored = {}, None
        previous = {
            **(decode_records(self._rows.pop(workspace, None)) or {}),
            **self._lost_records.pop(workspace, {}),
        }
        newer_records = select_newer_records(previous, records)
        lost = {key: each for key, each in newer_records.items() if is_restorable(each.expires)}
        if stored:
            self._rows[workspace] = stored
        if lost:
            self._lost_records[workspace] = lost
        claim_paths = self._index.claim_paths
        self._index.set_workspace(workspace, _intern(collect_connectors({**records, **lost}.values())))
        if self._index.claim_paths != claim_paths:
            self._on_new_claims()


def _find_changed_connectors(
    connectors: DeniedConnectors, policy: Policy
) -> dict[DeniedConnector, DeniedConnector]:
    return {each: merged for each in connectors if (merged := each.merge_policy(policy)) != each}


@lru_cache(maxsize=4096)
def _intern(connectors: DeniedConnectors) -> DeniedConnectors:
    """Return an earlier equal set, because many workspaces deny the same connectors."""
    return connectors


def _split_batches(workspaces: Sequence[str]) -> Iterator[Collection[str]]:
    return (workspaces[start : start + BATCH_SIZE] for start in range(0, len(workspaces), BATCH_SIZE))
