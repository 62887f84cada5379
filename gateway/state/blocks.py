"""The blocks in the store.

Removing a block leaves a tombstone, and each change to a record increases its version. A process can thus
distinguish a removed block from one that the store has lost, and restore only records newer than the store's.
"""

import time
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from gateway.policy.blocks import Block
from gateway.state.backends.base import NEVER_EXPIRES, Backend, Row, StateError, Table
from gateway.state.encoding import encode_json
from gateway.state.quarantine import quarantine_record

REMOVED_RETENTION_SECONDS = 7 * 86400
MAX_CLOCK_SKEW_SECONDS = 86400
REREAD_SECONDS = 30.0  # Eviction or corruption of a record does not change the revision.

TABLE = Table("blocks")

BlockState = Literal["in_force", "removed", "in_policy"]


class BlockRecord(NamedTuple):
    block: Block
    state: BlockState
    """`in_policy` is the tombstone that release 0.2.0 wrote for a committed block. It counts as `removed`."""
    version: float

    def with_state(self, state: BlockState) -> "BlockRecord":
        return BlockRecord(self.block, state, compute_next_version(self.version))

    @property
    def expires(self) -> float:
        return compute_expiry(self.version, is_in_force=self.state == "in_force")


class BlockSnapshot(NamedTuple):
    revision: str
    records: dict[str, BlockRecord]  # By `Block.key`. At least as new as `revision`.


class BlockStore:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def list_active(self) -> list[Block]:
        """Return the active blocks, oldest first."""
        return list_active_blocks((await self.read_snapshot()).records)

    async def add(self, *blocks: Block) -> None:
        """Add `blocks`, replacing any with the same key. Raise ValueError if one is not a valid denial."""
        for block in blocks:
            block.validate()
            while True:
                stored, old_record = await self._read_record(block.key)
                record = BlockRecord(block, "in_force", old_record.version if old_record else 0).with_state(
                    "in_force"
                )
                if await self._write_record(record, stored):
                    break

    async def remove(self, *blocks: Block) -> list[Block]:
        """Remove `blocks`, and return those that were active. A later block with the same key is kept."""
        return [block for block in blocks if await self._remove_block(block)]

    async def _remove_block(self, block: Block) -> bool:
        while True:
            stored, old_record = await self._read_record(block.key)
            if old_record is None or old_record.state != "in_force" or old_record.block.at != block.at:
                return False
            if await self._write_record(old_record.with_state("removed"), stored):
                return True

    async def get_revision(self) -> str:
        """Return a string that changes whenever a block does. This costs one small read."""
        return await self._backend.get_revision(TABLE)

    async def read_snapshot(self) -> BlockSnapshot:
        revision, records = await self.get_revision(), {}
        for key, stored in (await self._backend.get_rows(TABLE)).items():
            if record := decode_record(stored):
                records[record.block.key] = record
                continue
            with suppress(StateError):  # The other blocks must apply even if the store rejects writes.
                await self._remove_damaged(key)
        return BlockSnapshot(revision, records)

    async def restore(self, record: BlockRecord) -> None:
        """Write `record`, unless the store has the same or a newer version."""
        stored, old_record = await self._read_record(record.block.key)
        if old_record is None or old_record.version < record.version:
            await self._write_record(record, stored)

    async def _remove_damaged(self, key: bytes) -> None:
        if (stored := await self._backend.get(TABLE, key)) is not None and not decode_record(stored):
            await quarantine_record(self._backend, "block", key, stored)
            await self._backend.put_if(TABLE, key, None, stored)

    async def _read_record(self, key: str) -> tuple[bytes | None, BlockRecord | None]:
        stored = await self._backend.get(TABLE, key.encode())
        return stored, decode_record(stored) if stored else None

    async def _write_record(self, record: BlockRecord, expected: bytes | None) -> bool:
        row = Row(encode_json(record._asdict() | {"block": record.block.to_json()}), record.expires)
        return await self._backend.put_if(TABLE, record.block.key.encode(), row, expected)


def compute_next_version(version: float) -> float:
    """Return the time, or just above `version` if that is later because of clock skew."""
    return max(time.time(), version + 0.001)


def compute_expiry(version: float, *, is_in_force: bool) -> float:
    return NEVER_EXPIRES if is_in_force else version + REMOVED_RETENTION_SECONDS


def is_restorable(expires: float) -> bool:
    """Return False for a record that is about to expire: on a host whose clock is ahead, it already has."""
    return expires > time.time() + MAX_CLOCK_SKEW_SECONDS


def list_active_blocks(records: dict[str, BlockRecord]) -> list[Block]:
    active_records = (record for record in records.values() if record.state == "in_force")
    return [record.block for record in sorted(active_records, key=lambda record: record.version)]


@lru_cache(maxsize=16_384)  # After any change, every process decodes all records again.
def decode_record(stored: bytes) -> BlockRecord | None:
    try:
        data = msgspec.json.decode(stored, type=dict)
        state, version = msgspec.convert((data["state"], data["version"]), tuple[BlockState, float])
        return BlockRecord(Block.from_json(msgspec.convert(data["block"], dict)), state, version)
    except (ValueError, KeyError, RecursionError):
        return None
