"""Reads and writes the connector records. Only `list_summaries` takes time that grows with their number."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar
from uuid import uuid4

import structlog

from gateway.auth.caller import Identity
from gateway.policy.connector_ids import is_policy_id
from gateway.state.backends.base import Address, Backend, Row, StateError, Table
from gateway.state.connectors import eviction, tables
from gateway.state.connectors.migration import OLD_DETAILS, OLD_SUMMARIES, convert_old_record
from gateway.state.connectors.records import (
    BUCKET_SECONDS,
    Batch,
    Bucket,
    ClientRecord,
    ConnectorDetail,
    ConnectorSummary,
    compute_digest,
    limit_batch_size,
)
from gateway.state.encoding import Decoder, ListingDecoder, encode_key
from gateway.state.events.outbox import Outbox
from gateway.state.quarantine import quarantine_record

T = TypeVar("T")

ROWS_PER_OPERATION = 250

log = structlog.get_logger()


class ConnectorStore:
    def __init__(self, backend: Backend, outbox: Outbox) -> None:
        self._backend, self._outbox = backend, outbox
        self._listed_count = 0
        """The number of records with a policy id, as last counted. They do not count toward the limit."""
        self._listing_decoder = ListingDecoder(tables.SUMMARY_DECODER)

    async def list_summaries(self) -> list[ConnectorSummary]:
        """Return the summary of every connector, in no order. Damaged records are quarantined."""
        rows = await self._backend.get_rows(tables.SUMMARIES)
        decoded = await asyncio.to_thread(self._listing_decoder.decode_values, rows.values())
        summaries = list(filter(None, decoded.values()))
        for key, value in rows.items() if len(summaries) < len(decoded) else ():
            if decoded[value] is None:
                with suppress(StateError):  # The others must be listed even if the store rejects writes.
                    await quarantine_record(self._backend, "connector", key, value)
                    await self._delete_connectors([key])
        return summaries

    async def get_details(self, connector_ids: Collection[str]) -> dict[str, ConnectorDetail]:
        return await self._get_records(tables.DETAILS, tables.DETAIL_DECODER, connector_ids)

    async def get_summaries(self, connector_ids: Collection[str]) -> dict[str, ConnectorSummary]:
        return await self._get_records(tables.SUMMARIES, tables.SUMMARY_DECODER, connector_ids)

    async def get_clients(self, client_ids: Collection[str]) -> dict[str, ClientRecord]:
        """Return the records of those of `client_ids` that have called."""
        return await self._get_records(tables.CLIENTS, tables.CLIENT_DECODER, client_ids)

    async def find_unseen_subjects(self, subjects: Collection[str]) -> list[str]:
        return await self._find_unseen(tables.SUBJECTS, subjects)

    async def find_unseen_workspaces(self, workspaces: Collection[str]) -> list[str]:
        return await self._find_unseen(tables.WORKSPACES, workspaces)

    async def list_workspaces(self) -> list[str]:
        """Return the workspaces that calls have come from, in ascending order."""
        values = (await self._backend.get_rows(tables.WORKSPACES)).values()
        sightings = filter(None, map(tables.SIGHTING_DECODER.try_decode, values))
        return await asyncio.to_thread(lambda: sorted(each.workspace for each in sightings if each.workspace))

    async def list_buckets(self, since: float) -> list[Bucket]:
        """Return the non-empty buckets that end after `since`, oldest first."""
        buckets = map(
            tables.BUCKET_DECODER.try_decode, (await self._backend.get_rows(tables.BUCKETS)).values()
        )
        return sorted(bucket for bucket in buckets if bucket and bucket.start > since - BUCKET_SECONDS)

    async def record_batch(self, batch: Batch) -> None:
        update = tables.BatchUpdate(batch, self._outbox)
        await self._backend.update_rows(batch.id, update.addresses, update.compute_rows)
        # The batch is committed. Raising would make the caller retry it and count it twice.
        with suppress(StateError):
            for key, content in update.damaged_records.items():
                await quarantine_record(self._backend, "connector", key, content)
            for key, content in update.usage.damaged_records.items() if update.usage else ():
                await quarantine_record(self._backend, "usage", key, content)
            if update.moved_registrations:
                await self._backend.update_rows(
                    uuid4().hex, [*update.moved_registrations], update.compute_moved_rows
                )
            if update.has_new_connector:
                await self._evict_if_full()

    async def migrate_old_records(self, identify_connector: Callable[[Identity], str]) -> None:
        """Move the records of earlier formats, which were one per client id, under their connectors."""
        await self._backend.migrate_old_buckets()
        keys = list(await self._backend.get_rows(OLD_SUMMARIES))
        for start in range(0, len(keys), ROWS_PER_OPERATION):
            await self._migrate_records(keys[start : start + ROWS_PER_OPERATION], identify_connector)

    async def _migrate_records(
        self, keys: Sequence[bytes], identify_connector: Callable[[Identity], str]
    ) -> None:
        while old_values := await self._backend.get_many(_list_old_addresses(keys)):
            keys = list(dict.fromkeys(key for _, key in old_values))
            values = ([old_values.get(each, b"") for each in _list_old_addresses([key])] for key in keys)
            activities = []
            for key, (summary, detail) in zip(keys, values, strict=True):
                if activity := convert_old_record(summary, detail, identify_connector):
                    activities.append((key, activity))
                else:
                    await quarantine_record(self._backend, "client", key, summary + b"\n" + detail)
            activities.sort(key=lambda each: each[1].first_seen)
            batch = Batch(limit_batch_size(activity for _, activity in activities), [])
            remaining_keys = [key for key, _ in activities[len(batch.activities) :]]
            old_addresses = _list_old_addresses(set(keys).difference(remaining_keys))
            update = tables.BatchUpdate(batch)
            compute_rows = partial(_compute_migrated_rows, update, old_addresses, old_values)
            await self._backend.update_rows(batch.id, [*old_addresses, *update.addresses], compute_rows)

    async def _evict_if_full(self) -> None:
        if await self._backend.count_rows(tables.SUMMARIES) > eviction.MAX_UNLISTED + self._listed_count:
            summaries = await self.list_summaries()
            evicted = await asyncio.to_thread(eviction.select_connectors_to_evict, summaries)
            await self._delete_connectors([encode_key(summary.id) for summary in evicted])
            self._listed_count = sum(is_policy_id(summary.id) for summary in summaries)
            if evicted:
                log.warning("queue_full", clients_forgotten=len(evicted))

    async def _delete_connectors(self, keys: Sequence[bytes]) -> None:
        addresses = [(table, key) for key in keys for table in (tables.SUMMARIES, tables.DETAILS)]
        await self._backend.update_rows(uuid4().hex, [], lambda _: dict.fromkeys(addresses))

    async def _find_unseen(self, table: Table, names: Collection[str]) -> list[str]:
        sightings = await self._get_records(table, tables.SIGHTING_DECODER, [*map(compute_digest, names)])
        return [name for name in names if compute_digest(name) not in sightings]

    async def _get_records(self, table: Table, decoder: Decoder[T], ids: Collection[str]) -> dict[str, T]:
        records, id_list = {}, list(ids)
        for start in range(0, len(id_list), ROWS_PER_OPERATION):
            ids_by_key = {encode_key(each): each for each in id_list[start : start + ROWS_PER_OPERATION]}
            for (_, key), value in (
                await self._backend.get_many([(table, key) for key in ids_by_key])
            ).items():
                if record := decoder.try_decode(value):
                    records[ids_by_key[key]] = record
        return records


def _list_old_addresses(keys: Collection[bytes]) -> list[Address]:
    return [(table, key) for key in keys for table in (OLD_SUMMARIES, OLD_DETAILS)]


def _compute_migrated_rows(
    update: tables.BatchUpdate,
    old_addresses: Sequence[Address],
    old_values: Mapping[Address, bytes],
    stored: Mapping[Address, bytes],
) -> dict[Address, Row | None]:
    """Delete the old rows as the new ones are written, unless another process has just changed one."""
    if any(stored.get(address) != old_values.get(address) for address in old_addresses):
        return {}
    return update.compute_rows(stored) | dict.fromkeys(old_addresses)
