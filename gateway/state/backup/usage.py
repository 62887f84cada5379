"""Imports usage. The counts of different stores are added, and of two from one store the higher is kept."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

from gateway.common.files import pause_gc
from gateway.state.backends.base import Address, Row, Table
from gateway.state.backup.merge import Outcome, merge_records, update_and_count
from gateway.state.store import Store
from gateway.state.usage import tables
from gateway.state.usage.counts import sum_counts
from gateway.state.usage.tables import CountsByConnector, FlatCounts, Shard, decode_value, encode_value


def _merge_shards(stored: Shard, imported: Shard) -> Shard:
    old = tables.split_shard(stored)
    new = old | {
        store_id: counts | old.get(store_id, FlatCounts())
        for store_id, counts in tables.split_shard(imported).items()
    }
    cell_count = max(stored.unlisted_cell_count, imported.unlisted_cell_count)
    return stored if new == old else tables.join_shard(new, cell_count, stored.store_id)


import_shards = merge_records(partial(decode_value, tables.SHARD_DECODER), _merge_shards, encode_value)
_import_first_day = merge_records(partial(decode_value, tables.DAY_DECODER), min, encode_value)


async def import_totals(store: Store, table: Table, rows: Mapping[bytes, Row]) -> Counter[Outcome]:
    """Call this after `import_shards`. The totals of a day that the store has are recomputed from them."""
    outcomes = Counter[Outcome]()
    for key, row in rows.items():
        if (table, key) == tables.FIRST_DAY_ADDRESS:
            outcomes += await _import_first_day(store, table, {key: row})
        else:
            shard_addresses = [
                (tables.SHARDS, b"%s:%d" % (key, index)) for index in range(tables.SHARD_COUNT)
            ]
            compute_rows = partial(_compute_totals_row, (table, key), row)
            # Check first without SQLite's write lock, which a repeated import would hold almost constantly.
            if compute_rows(await store.backend.get_many([(table, key), *shard_addresses])):
                outcomes += await update_and_count(store, [(table, key)], compute_rows, shard_addresses)
            else:
                outcomes["unchanged"] += 1
    return outcomes


def _compute_totals_row(
    address: Address, imported: Row, stored: Mapping[Address, bytes]
) -> dict[Address, Row]:
    if address not in stored:
        return {address: imported}
    totals = _sum_shards(value for each, value in stored.items() if each != address)
    is_unchanged = totals == decode_value(tables.COUNTS_DECODER, stored[address])
    return {} if is_unchanged else {address: Row(encode_value(totals), imported.expires)}


@pause_gc()
def _sum_shards(values: Iterable[bytes]) -> CountsByConnector:
    cells = defaultdict[str, dict[str, list[tuple[int, ...]]]](lambda: defaultdict(list))
    for shard in filter(None, (decode_value(tables.SHARD_DECODER, value) for value in values)):
        for raw in shard.workspaces.values():
            for connector_id, tools in (tables.COUNTS_DECODER.try_decode(bytes(raw)) or {}).items():
                cells_by_tool = cells[connector_id]
                for tool, counts in tools.items():
                    cells_by_tool[tool].append(counts)
    totals: CountsByConnector = {}
    for connector_id, cells_by_tool in cells.items():
        for tool, tool_cells in cells_by_tool.items():
            tables.add_counts(totals, connector_id, tool, sum_counts(tool_cells))
    return totals
