"""Streams the store to a backup file and back. Both directions are safe while gateways serve."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import aclosing
from typing import BinaryIO

from gateway import __version__
from gateway.state.backends.base import Row
from gateway.state.backup.file import (
    FORMAT_VERSION,
    BackupError,
    BackupRow,
    BackupWriter,
    Header,
    iterate_rows,
)
from gateway.state.backup.merge import Outcome
from gateway.state.backup.tables import EXPORTED_TABLES
from gateway.state.store import Store

# A batch is one transaction, for which the gateways' writes wait.
MAX_BATCH_ROWS, MAX_BATCH_BYTES = 250, 64 << 10

_TABLES_BY_NAME = {table.name: table for table in EXPORTED_TABLES}


async def export_state(store: Store, file: BinaryIO) -> Counter[str]:
    """Write a consistent snapshot to `file`, and return the number of rows by table. Raises StateError."""
    writer = BackupWriter(file, Header("signalraven-gateway-state", FORMAT_VERSION, time.time(), __version__))
    row_counts = Counter[str]()
    async with aclosing(store.backend.iterate_snapshot(list(EXPORTED_TABLES))) as pages:
        async for table, rows in pages:
            writer.write_lines(
                BackupRow(table.name, key, row.expires, row.value) for key, row in rows.items()
            )
            row_counts[table.name] += len(rows)
    writer.write_trailer()
    return +row_counts


async def import_state(store: Store, file: BinaryIO) -> dict[str, Counter[Outcome]]:
    """Merge the seekable `file` into `store`, and return the outcomes of the rows by table.

    BackupError means that nothing was written. After StateError, a rerun imports the rest.
    """
    if unknown_names := {row.table for row in iterate_rows(file)} - _TABLES_BY_NAME.keys():
        raise BackupError(f"has the table {min(unknown_names)!r}, which needs a newer release")
    outcomes: dict[str, Counter[Outcome]] = defaultdict(Counter)
    for batch in _split_batches(iterate_rows(file)):
        table, now = _TABLES_BY_NAME[batch[0].table], time.time()
        rows = {row.key: Row(row.value, row.expires) for row in batch if row.expires > now}
        outcomes[table.name]["expired"] += len(batch) - len(rows)
        outcomes[table.name] += await EXPORTED_TABLES[table](store, table, rows)
    return dict(outcomes)


def _split_batches(rows: Iterable[BackupRow]) -> Iterator[list[BackupRow]]:
    batch: list[BackupRow] = []
    byte_count = 0
    for row in rows:
        if batch and (
            row.table != batch[0].table or len(batch) >= MAX_BATCH_ROWS or byte_count >= MAX_BATCH_BYTES
        ):
            yield batch
            batch, byte_count = [], 0
        batch.append(row)
        byte_count += len(row.value)
    if batch:
        yield batch
