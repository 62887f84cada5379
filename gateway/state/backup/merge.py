"""Merges the rows of a backup into the store.

Each merge is idempotent: a count becomes the higher of the two, and never their sum, unless the two records
provably count different calls.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Literal, TypeVar
from uuid import uuid4

from msgspec.structs import replace

from gateway.state.backends.base import Address, ComputeRows, Row, Table
from gateway.state.connectors import merge
from gateway.state.connectors.records import (
    Bucket,
    ClientRecord,
    ConnectorDetail,
    ConnectorSummary,
    unite_digests,
)
from gateway.state.connectors.tables import Sighting
from gateway.state.encoding import encode_json
from gateway.state.store import Store

T = TypeVar("T")

Outcome = Literal["added", "merged", "unchanged", "expired", "damaged"]
ImportRows = Callable[[Store, Table, Mapping[bytes, Row]], Awaitable[Counter[Outcome]]]
"""Merges a batch of a table's rows into the store, and counts the outcome of each."""


async def add_missing_rows(store: Store, table: Table, rows: Mapping[bytes, Row]) -> Counter[Outcome]:
    return await merge_rows(lambda _stored, _imported: None, store, table, rows)


def merge_records(
    decode: Callable[[bytes], T | None],
    merge_pair: Callable[[T, T], T],
    encode: Callable[[T], bytes] = encode_json,
    get_time: Callable[[T], float] = lambda _: 0,
) -> ImportRows:
    """`merge_pair` takes the stored record and the imported one. `decode` returns None for a damaged one.

    Pass `get_time` if a row expires a fixed period after a time in its record.
    """

    def merge_row(stored_value: bytes, row: Row) -> Row | None:
        stored, imported = decode(stored_value), decode(row.value)
        if stored is None or imported is None:
            return None if imported is None else row
        merged = merge_pair(stored, imported)
        expires = row.expires + (get_time(merged) - get_time(imported))
        return None if merged == stored else Row(encode(merged), expires)

    return partial(merge_rows, merge_row)


async def merge_rows(
    merge_row: Callable[[bytes, Row], Row | None], store: Store, table: Table, rows: Mapping[bytes, Row]
) -> Counter[Outcome]:
    """Add the missing rows. For one that differs, `merge_row` returns the row to write, if any."""

    def compute_rows(stored: Mapping[Address, bytes]) -> dict[Address, Row]:
        new_rows = {}
        for key, row in rows.items():
            old = stored.get((table, key))
            if old != row.value and (new_row := row if old is None else merge_row(old, row)):
                new_rows[table, key] = new_row
        return new_rows

    return await update_and_count(store, [(table, key) for key in rows], compute_rows)


async def update_and_count(
    store: Store, addresses: Sequence[Address], compute_rows: ComputeRows, also_read: Sequence[Address] = ()
) -> Counter[Outcome]:
    """Run `Backend.update_rows`, and count its effect on each of `addresses`."""
    outcomes = Counter[Outcome]()

    def compute_and_count(stored: Mapping[Address, bytes]) -> Mapping[Address, Row | None]:
        rows = compute_rows(stored)
        outcomes.clear()
        outcomes.update(get_outcome(is_written=each in rows, existed=each in stored) for each in addresses)
        return rows

    await store.backend.update_rows(uuid4().hex, [*addresses, *also_read], compute_and_count)
    return outcomes


def get_outcome(*, is_written: bool, existed: bool) -> Outcome:
    return "unchanged" if not is_written else "merged" if existed else "added"


def merge_summaries(stored: ConnectorSummary, imported: ConnectorSummary) -> ConnectorSummary:
    return replace(
        merge.merge_summaries(stored.id, [imported, stored]),
        calls=_merge_calls(stored, imported),
        client_count=max(stored.client_count, imported.client_count),
        subject_digests=unite_digests([stored.subject_digests, imported.subject_digests]),
        workspace_digests=unite_digests([stored.workspace_digests, imported.workspace_digests]),
    )


def merge_details(stored: ConnectorDetail, imported: ConnectorDetail) -> ConnectorDetail:
    # `merge.merge_details` adds the counts, so it gets only the excess of each imported one.
    excess = {
        name: {key: max(0, count - getattr(stored, name).get(key, 0)) for key, count in counts.items()}
        for name in imported.__struct_fields__
        if isinstance(counts := getattr(imported, name), dict)
    }
    merged = merge.merge_details([stored, replace(imported, client_ids=[], **excess)])
    client_ids = list(dict.fromkeys([*stored.client_ids, *imported.client_ids]))
    return replace(merged, client_ids=client_ids[: merge.MAX_LISTED])


def merge_clients(stored: ClientRecord, imported: ClientRecord) -> ClientRecord:
    return replace(
        imported if imported.last_seen > stored.last_seen else stored,
        first_seen=min(stored.first_seen, imported.first_seen),
        calls=_merge_calls(stored, imported),
    )


def merge_sightings(stored: Sighting, imported: Sighting) -> Sighting:
    return Sighting(max(stored.expiry_day, imported.expiry_day), stored.workspace or imported.workspace)


def merge_buckets(stored: Bucket, imported: Bucket) -> Bucket:
    return Bucket(*map(max, stored, imported))


def _merge_calls(
    stored: ConnectorSummary | ClientRecord, imported: ConnectorSummary | ClientRecord
) -> dict[str, int]:
    """Add the counts if `stored` began after `imported` ended, as in a store that was lost and refilled."""
    first, second = Counter(stored.calls), Counter(imported.calls)
    return dict(first + second if stored.first_seen > imported.last_seen else first | second)
