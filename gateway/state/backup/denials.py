"""Imports blocks and the workspaces' own denials. It can only take access away.

A record keeps its version, so a removal after the backup still wins, whether the store has it or a running
process writes it back. A tombstone is never imported, not even into an empty store: a running process would
read it and stop enforcing the block.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from gateway.state.backends.base import Row, Table
from gateway.state.backup.merge import Outcome, get_outcome
from gateway.state.blocks import BlockRecord, compute_next_version, decode_record
from gateway.state.confirm import Confirmation, wait_for_confirmation, wait_for_workspace
from gateway.state.store import Store
from gateway.state.workspace_denials import Records, WorkspaceDenial, decode_records, list_active_denials


async def import_blocks(store: Store, table: Table, rows: Mapping[bytes, Row]) -> Counter[Outcome]:
    return Counter([await _import_block(store, table, key, row) for key, row in rows.items()])


async def import_workspace_denials(
    store: Store, _table: Table, rows: Mapping[bytes, Row]
) -> Counter[Outcome]:
    imported = {key.decode(errors="replace"): decode_records(row.value) for key, row in rows.items()}
    outcomes: dict[str, Outcome] = {}

    def select_records(workspace: str, stored: Records) -> list[WorkspaceDenial]:
        records = imported[workspace]
        selected = list(_merge_denials(stored, records or {}))
        outcomes[workspace] = (
            "damaged" if records is None else get_outcome(is_written=bool(selected), existed=bool(stored))
        )
        return selected

    await store.workspace_denials.update_records(imported, select_records)
    return Counter(outcomes.values())


async def wait_for_denials(store: Store) -> Confirmation:
    """Wait until every running process enforces the blocks and the denials that the store now has."""
    confirmation = await wait_for_confirmation(store, blocked=await store.blocks.list_active())
    journal, _ = await store.workspace_denials.read_journal()
    if journal.entries and not confirmation.waiting:  # Whoever has read the last write has read them all.
        confirmation, _ = await wait_for_workspace(store, journal.entries[-1].workspace or "", lambda _: True)
    return confirmation


async def _import_block(store: Store, table: Table, key: bytes, row: Row) -> Outcome:
    if not (imported := decode_record(row.value)):
        return "damaged"
    while True:
        value = await store.backend.get(table, key)
        is_written = _should_replace(decode_record(value) if value else None, imported)
        # Unlike `update_rows`, `put_if` changes the revision that the running processes poll.
        if not is_written or await store.backend.put_if(table, key, row, value):
            return get_outcome(is_written=is_written, existed=value is not None)


def _should_replace(stored: BlockRecord | None, imported: BlockRecord) -> bool:
    if imported.state != "in_force" or (stored and stored.version >= imported.version):
        return False
    # A block that names a connector covers all of its selectors, and one with the same key may not.
    return (
        not stored or stored.state != "in_force" or stored.block.connector in (None, imported.block.connector)
    )


def _merge_denials(stored: Records, imported: Records) -> Iterator[WorkspaceDenial]:
    """Yield the records to write. A denial that is in force only gains selectors."""
    for denial in list_active_denials(imported):
        old = stored.get(denial.connector.id)
        if old is None or (old.is_lifted and old.version < denial.version):
            yield denial
        elif not old.is_lifted and (connector := old.connector.merge(denial.connector)) != old.connector:
            yield replace(old, connector=connector, version=compute_next_version(old.version))
