"""The usage tables, and the update that adds a batch to them.

TOTALS has one row for each day, by connector and tool, so a report on connectors reads no workspace. SHARDS
splits each day among SHARD_COUNT rows by a hash of the workspace. So a workspace is one row a day, a write
rewrites at most SHARD_COUNT + 1 rows, and no index of workspaces is needed to read them all.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Annotated, TypeVar
from uuid import uuid4

from msgspec import Meta, Raw, Struct

from gateway.state.backends.base import NEVER_EXPIRES, Address, Row, Table
from gateway.state.encoding import Decoder, encode_json, encode_key
from gateway.state.usage.counts import (
    OTHER_CONNECTORS,
    RETENTION_DAYS,
    Counts,
    DayUsage,
    is_always_exact,
    sum_counts,
)

T = TypeVar("T")

TOTALS, SHARDS = Table("usage_totals"), Table("usage_shards")
FIRST_DAY_ADDRESS = (TOTALS, b"first_day")  # No usage was recorded before it, as before an upgrade.
STORE_ID_ADDRESS = (Table("usage_store_id"), b"id")  # Random, and written with the first batch.
SHARD_COUNT = 64  # Part of the stored format.
MAX_WORKSPACE_LENGTH = 512
# The limits, for each day, on the cells for which `is_always_exact` is False.
MAX_UNLISTED_CONNECTORS, MAX_UNLISTED_CELLS_PER_SHARD = 200, 250
MAX_CONNECTORS_FOR_REST = 10_000  # Beyond it, those limits also apply to REST requests.

CountsByConnector = dict[str, dict[str, Annotated[tuple[int, ...], Meta(max_length=len(Counts._fields))]]]
"""By connector id and tool, the fields of Counts without their trailing zeros."""


class Shard(Struct, array_like=True):
    workspaces: dict[str, Raw] = {}
    """Each is a CountsByConnector, decoded only if it is needed."""
    unlisted_cell_count: int = 0
    store_id: str = ""
    """The store that counted the calls, apart from `counts_by_other_store`."""
    counts_by_other_store: dict[str, dict[str, Raw]] = {}
    """The part of `workspaces` that each other store counted, so that an import adds no call twice."""


FlatCounts = Counter[tuple[str, str, str, str]]
"""By workspace, connector id, tool and field of Counts."""


COUNTS_DECODER: Decoder[CountsByConnector] = Decoder(CountsByConnector)
SHARD_DECODER, DAY_DECODER = Decoder(Shard), Decoder(date)


def get_totals_address(day: date) -> Address:
    return TOTALS, day.isoformat().encode()


def get_shard_address(day: date, shard_index: int) -> Address:
    return SHARDS, f"{day}:{shard_index}".encode()


def compute_shard_index(workspace: str) -> int:
    return zlib.crc32(encode_key(workspace)) % SHARD_COUNT


def encode_value(value: object) -> bytes:
    return zlib.compress(encode_json(value), 1)


def decode_value(decoder: Decoder[T], value: bytes) -> T | None:
    """Return None if `value` is damaged."""
    try:
        return decoder.try_decode(zlib.decompress(value))
    except zlib.error:
        return None


def split_shard(shard: Shard) -> dict[str, FlatCounts]:
    """Return the counts of `shard` by the id of the store that counted them."""
    parts = {each: _flatten_counts(workspaces) for each, workspaces in shard.counts_by_other_store.items()}
    return parts | {shard.store_id: _flatten_counts(shard.workspaces) - sum(parts.values(), FlatCounts())}


def join_shard(parts: Mapping[str, FlatCounts], unlisted_cell_count: int, store_id: str) -> Shard:
    """The inverse of `split_shard`."""
    others = {each: _nest_counts(part) for each, part in parts.items() if part and each != store_id}
    return Shard(_nest_counts(sum(parts.values(), FlatCounts())), unlisted_cell_count, store_id, others)


class UsageUpdate:
    """The rows that a batch reads, and the function that computes their new values."""

    def __init__(self, usage: DayUsage) -> None:
        self._day = usage.day
        self._cells_by_shard: dict[Address, list[tuple[str, str, str, Counts]]] = defaultdict(list)
        for (connector_id, full_workspace, tool), counts in usage.cells.items():
            workspace = full_workspace[:MAX_WORKSPACE_LENGTH]
            address = get_shard_address(usage.day, compute_shard_index(workspace))
            self._cells_by_shard[address].append((connector_id, workspace, tool, Counts(*counts)))
        self.addresses = [
            STORE_ID_ADDRESS,
            FIRST_DAY_ADDRESS,
            get_totals_address(usage.day),
            *self._cells_by_shard,
        ]
        self.damaged_records: dict[bytes, bytes] = {}
        """The undecodable rows that the batch replaces, by key."""

    def compute_rows(self, stored: Mapping[Address, bytes]) -> dict[Address, Row]:
        totals_address = get_totals_address(self._day)
        totals = _Totals(self._decode_row(COUNTS_DECODER, stored, totals_address) or {})
        values: dict[Address, object] = {totals_address: totals.connectors}
        store_id = stored.get(STORE_ID_ADDRESS, b"").decode(errors="replace") or uuid4().hex[:12]
        for address, cells in self._cells_by_shard.items():
            shard = _ShardEditor(self._decode_row(SHARD_DECODER, stored, address) or Shard(), store_id)
            for connector_id, workspace, tool, counts in cells:
                has_read = counts.live or (counts.rest and len(totals.connectors) < MAX_CONNECTORS_FOR_REST)
                is_kept = (
                    is_always_exact(connector_id, has_read=bool(has_read))
                    or sum_counts(totals.connectors.get(connector_id, {}).values()).live
                    or (
                        totals.admit_connector(connector_id)
                        and shard.admit_cell(workspace, connector_id, tool)
                    )
                )
                stored_id, stored_workspace = (connector_id, workspace) if is_kept else (OTHER_CONNECTORS, "")
                add_counts(totals.connectors, stored_id, tool, counts)
                add_counts(shard.open_workspace(stored_workspace), stored_id, tool, counts)
            values[address] = shard.build_shard()
        start_time = datetime(self._day.year, self._day.month, self._day.day, tzinfo=UTC).timestamp()
        expires = start_time + (RETENTION_DAYS + 1) * 86400
        rows = {each: Row(encode_value(value), expires) for each, value in values.items()}
        if self._day < (self._decode_row(DAY_DECODER, stored, FIRST_DAY_ADDRESS) or date.max):
            rows[FIRST_DAY_ADDRESS] = Row(encode_value(self._day), NEVER_EXPIRES)
        if STORE_ID_ADDRESS not in stored:
            rows[STORE_ID_ADDRESS] = Row(store_id.encode(), NEVER_EXPIRES)
        return rows

    def _decode_row(self, decoder: Decoder[T], stored: Mapping[Address, bytes], address: Address) -> T | None:
        if address not in stored:
            return None
        if (value := decode_value(decoder, stored[address])) is None:
            self.damaged_records[address[1]] = stored[address]
        return value


class _Totals:
    def __init__(self, connectors: CountsByConnector) -> None:
        self.connectors = connectors

    @cached_property
    def _unlisted_ids(self) -> set[str]:
        return {
            connector_id
            for connector_id, tools in self.connectors.items()
            if not is_always_exact(connector_id, has_read=sum_counts(tools.values()).reads > 0)
        }

    def admit_connector(self, connector_id: str) -> bool:
        if connector_id in self.connectors:
            return True
        if has_room := len(self._unlisted_ids) < MAX_UNLISTED_CONNECTORS:
            self._unlisted_ids.add(connector_id)
        return has_room


class _ShardEditor:
    def __init__(self, shard: Shard, store_id: str) -> None:
        if shard.store_id != store_id:  # It is new or was imported.
            shard = join_shard(split_shard(shard), shard.unlisted_cell_count, store_id)
        self._shard = shard
        self._open_workspaces: dict[str, CountsByConnector] = {}

    def open_workspace(self, workspace: str) -> CountsByConnector:
        if workspace not in self._open_workspaces:
            raw = self._shard.workspaces.get(workspace)
            self._open_workspaces[workspace] = (raw and COUNTS_DECODER.try_decode(bytes(raw))) or {}
        return self._open_workspaces[workspace]

    def admit_cell(self, workspace: str, connector_id: str, tool: str) -> bool:
        if tool in self.open_workspace(workspace).get(connector_id, ()):
            return True
        has_room = self._shard.unlisted_cell_count < MAX_UNLISTED_CELLS_PER_SHARD
        self._shard.unlisted_cell_count += has_room
        return has_room

    def build_shard(self) -> Shard:
        for workspace, connectors in self._open_workspaces.items():
            if connectors:
                self._shard.workspaces[workspace] = Raw(encode_json(connectors))
        return self._shard


def add_counts(connectors: CountsByConnector, connector_id: str, tool: str, counts: Counts) -> None:
    tools = connectors.setdefault(connector_id, {})
    total = list(counts)
    for index, count in enumerate(tools.get(tool, ())):
        total[index] += count
    while total and not total[-1]:
        total.pop()
    tools[tool] = tuple(total)


def _flatten_counts(workspaces: Mapping[str, Raw]) -> FlatCounts:
    return +FlatCounts(
        {
            (workspace, connector_id, tool, field): count
            for workspace, raw in workspaces.items()
            for connector_id, tools in (COUNTS_DECODER.try_decode(bytes(raw)) or {}).items()
            for tool, counts in tools.items()
            for field, count in zip(Counts._fields, counts, strict=False)
        }
    )


def _nest_counts(flat_counts: FlatCounts) -> dict[str, Raw]:
    workspaces: dict[str, CountsByConnector] = defaultdict(dict)
    for (workspace, connector_id, tool, field), count in flat_counts.items():
        add_counts(workspaces[workspace], connector_id, tool, Counts(**{field: count}))
    return {workspace: Raw(encode_json(connectors)) for workspace, connectors in workspaces.items()}
