"""Reads the usage tables. `ConnectorStore.record_batch` writes them."""

from collections.abc import AsyncIterator, Sequence
from datetime import date
from typing import NamedTuple

from msgspec import Struct

from gateway.state.backends.base import Address, Backend
from gateway.state.encoding import Decoder
from gateway.state.usage import tables
from gateway.state.usage.tables import COUNTS_DECODER, SHARD_DECODER, CountsByConnector, decode_value

ROWS_PER_OPERATION = 512


class _WholeShard(Struct, array_like=True):
    """The first field of a Shard, decoded in one pass."""

    workspaces: dict[str, CountsByConnector] = {}


_WHOLE_SHARD_DECODER = Decoder(_WholeShard)


class StoredValue(NamedTuple):
    day: date
    address: Address
    content: bytes

    def decode_workspaces(self, workspace: str | None) -> dict[str, CountsByConnector] | None:
        """Return the counts of `workspace`, or of each one, or None if the value is damaged.

        The totals of a day are returned as the workspace "".
        """
        if self.address[0] is tables.TOTALS:
            totals = decode_value(COUNTS_DECODER, self.content)
            return None if totals is None else {"": totals}
        if not workspace:
            whole_shard = decode_value(_WHOLE_SHARD_DECODER, self.content)
            return whole_shard.workspaces if whole_shard else None
        if (shard := decode_value(SHARD_DECODER, self.content)) is None:
            return None
        counts = COUNTS_DECODER.try_decode(bytes(shard.workspaces.get(workspace, b"{}")))
        return None if counts is None else {workspace: counts}


class UsageStore:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def get_first_day(self) -> date | None:
        """Return the day on which the first call was recorded."""
        return decode_value(tables.DAY_DECODER, await self._backend.get(*tables.FIRST_DAY_ADDRESS) or b"")

    async def iterate_values(
        self, days: Sequence[date], workspace: str | None, *, by_workspace: bool
    ) -> AsyncIterator[list[StoredValue]]:
        """Yield the fewest values that have `workspace`, or every workspace, or else the totals.

        Each list has whole days, in the order of `days`.
        """
        shard_indexes: Sequence[int] = range(tables.SHARD_COUNT) if by_workspace else ()
        if workspace:
            shard_indexes = [tables.compute_shard_index(workspace)]
        days_per_operation = ROWS_PER_OPERATION // (len(shard_indexes) or 8)  # A row of totals is larger.
        for start in range(0, len(days), days_per_operation):
            days_by_address = {
                address: day
                for day in days[start : start + days_per_operation]
                for address in [tables.get_shard_address(day, index) for index in shard_indexes]
                or [tables.get_totals_address(day)]
            }
            values = await self._backend.get_many(list(days_by_address))
            yield [StoredValue(days_by_address[each], each, content) for each, content in values.items()]
