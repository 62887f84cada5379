"""The tables of the connector records, and the update that writes a batch to them."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from gateway.auth.caller import Registration
from gateway.policy.connector_ids import CLIENT_PREFIX, is_policy_id
from gateway.state.backends.base import NEVER_EXPIRES, Address, Row, Table
from gateway.state.connectors import merge
from gateway.state.connectors.records import (
    HISTORY_SECONDS,
    Activity,
    Batch,
    Bucket,
    ClientRecord,
    ConnectorDetail,
    ConnectorSummary,
    compute_digest,
)
from gateway.state.encoding import Decoder, encode_json, encode_key
from gateway.state.events.model import ConnectorPending
from gateway.state.events.outbox import Outbox
from gateway.state.usage.tables import MAX_WORKSPACE_LENGTH, UsageUpdate

T = TypeVar("T")

SUMMARIES, DETAILS, BUCKETS = Table("connector_summaries"), Table("connector_details"), Table("buckets")
# In a full table the rows that expire first are evicted, so a flood of unlisted clients evicts only its own.
CLIENTS = Table("clients", limit=500_000)
SUBJECTS, WORKSPACES = Table("subjects", limit=1_000_000), Table("workspaces", limit=200_000)
# The id of each writer's last batch. A backend forgets an update's id sooner than an outage may end.
LAST_BATCHES = Table("last_batches", limit=10_000)
LAST_BATCH_SECONDS = 30 * 86400
RETENTION_DAYS, UNLISTED_RETENTION_DAYS = 400, 90


class Sighting(NamedTuple):
    """A row of SUBJECTS or WORKSPACES, whose key is a digest. It is rewritten at most once a day."""

    expiry_day: int
    workspace: str | None


SUMMARY_DECODER, DETAIL_DECODER = Decoder(ConnectorSummary), Decoder(ConnectorDetail)
CLIENT_DECODER, BUCKET_DECODER, SIGHTING_DECODER = Decoder(ClientRecord), Decoder(Bucket), Decoder(Sighting)


class BatchUpdate:
    """The rows that a batch reads, and the function that computes their new values."""

    def __init__(self, batch: Batch, outbox: Outbox | None = None) -> None:
        """`outbox` gets an event for each connector that is pending for the first time."""
        self._batch, self._outbox = batch, outbox
        self._activities_by_connector: dict[str, list[Activity]] = defaultdict(list)
        self._sightings: dict[Address, Sighting] = {}
        for activity in batch.activities:
            self._activities_by_connector[activity.connector].append(activity)
            self._add_sightings(activity)
        self.usage = UsageUpdate(batch.usage) if batch.usage else None
        self._last_batch_addresses = [(LAST_BATCHES, batch.writer.encode())] if batch.writer else []
        self.addresses: list[Address] = [
            *self._last_batch_addresses,
            *(self.usage.addresses if self.usage else ()),
            *(
                (table, encode_key(each))
                for each in self._activities_by_connector
                for table in (SUMMARIES, DETAILS)
            ),
            *dict.fromkeys((CLIENTS, encode_key(activity.caller.client_id)) for activity in batch.activities),
            *((BUCKETS, b"%d" % bucket.start) for bucket in batch.buckets),
            *self._sightings,
        ]
        self.has_new_connector = False
        self.damaged_records: dict[bytes, bytes] = {}
        """The undecodable connector records that the batch replaces, by key."""
        self.moved_registrations: dict[Address, Registration | None] = {}
        """For each client that is no longer counted under its own id, by the address of that summary."""

    def compute_rows(self, stored: Mapping[Address, bytes]) -> dict[Address, Row | None]:
        rows: dict[Address, Row | None] = {}
        clients: dict[Address, ClientRecord] = {}
        for connector_id, activities in self._activities_by_connector.items():
            summaries, details = [], []
            has_record = _decode(SUMMARY_DECODER, stored.get((SUMMARIES, encode_key(connector_id))))
            for activity in activities:
                address = (CLIENTS, encode_key(activity.caller.client_id))
                old_client = clients.get(address) or _decode(CLIENT_DECODER, stored.get(address))
                client = clients[address] = merge.merge_client(old_client, activity)
                rows[address] = Row(encode_json(client), _get_expiry_day(activity) * 86400)
                # A client id is counted once, under its first connector, so that records can be added up.
                # Its row outlives a record that was evicted or damaged, and then it is counted again.
                has_moved = old_client is not None and old_client.connector != connector_id
                if old_client and has_moved and old_client.connector.startswith(CLIENT_PREFIX):
                    summary_address = SUMMARIES, encode_key(old_client.connector)
                    self.moved_registrations[summary_address] = activity.caller.registration
                is_new = old_client is None or not (has_moved or has_record)
                summaries.append(merge.summarize_activity(activity, is_new_client=is_new))
                details.append(merge.describe_activity(activity, is_new_client=is_new or has_moved))
            rows |= self._merge_connector(connector_id, stored, summaries, details)
        for address, sighting in self._sightings.items():
            old = _decode(SIGHTING_DECODER, stored.get(address)) or Sighting(0, None)
            new = Sighting(max(old.expiry_day, sighting.expiry_day), sighting.workspace or old.workspace)
            if new != old:
                rows[address] = Row(encode_json(new), new.expiry_day * 86400)
        rows.update(self._merge_buckets(stored))
        rows.update(self.usage.compute_rows(stored) if self.usage else {})
        last_batch = Row(self._batch.id.encode(), time.time() + LAST_BATCH_SECONDS)
        is_applied = any(stored.get(each) == last_batch.value for each in self._last_batch_addresses)
        return {} if is_applied else rows | dict.fromkeys(self._last_batch_addresses, last_batch)

    def compute_moved_rows(self, stored: Mapping[Address, bytes]) -> dict[Address, Row | None]:
        """Give each summary its value of `moved_registrations`, such as one that is now verified.

        It is then listed under the caller's connector. With other redirect URIs it is another connector.
        """
        rows: dict[Address, Row | None] = {}
        for address, value in stored.items():
            summary, new = SUMMARY_DECODER.try_decode(value), self.moved_registrations[address]
            old = summary.caller.registration if summary else None
            if summary and new and (old is None or set(old.redirect_uris) == set(new.redirect_uris)):
                caller = replace(summary.caller, registration=new)
                rows[address] = Row(encode_json(replace(summary, caller=caller)), NEVER_EXPIRES)
        return rows

    def _add_sightings(self, activity: Activity) -> None:
        expiry_day = _get_expiry_day(activity)
        workspaces = {compute_digest(name): name[:MAX_WORKSPACE_LENGTH] for name in activity.workspaces}
        subject_digests = chain(map(compute_digest, activity.subjects), activity.subject_digests)
        for table, digests in (
            (SUBJECTS, subject_digests),
            (WORKSPACES, chain(workspaces, activity.workspace_digests)),
        ):
            for digest in digests:
                old = self._sightings.get((table, digest.encode()), Sighting(0, None))
                name = workspaces.get(digest) if table is WORKSPACES else None
                self._sightings[table, digest.encode()] = Sighting(
                    max(expiry_day, old.expiry_day), name or old.workspace
                )

    def _merge_connector(
        self,
        connector_id: str,
        stored: Mapping[Address, bytes],
        summaries: list[ConnectorSummary],
        details: list[ConnectorDetail],
    ) -> dict[Address, Row]:
        key = encode_key(connector_id)
        values = stored.get((SUMMARIES, key)), stored.get((DETAILS, key))
        old_summary, old_detail = _decode(SUMMARY_DECODER, values[0]), _decode(DETAIL_DECODER, values[1])
        if any(values) and not (old_summary and old_detail):
            self.damaged_records[key] = b"\n".join(filter(None, values))
        self.has_new_connector |= old_summary is None
        summary = merge.merge_summaries(connector_id, [old_summary, *summaries] if old_summary else summaries)
        detail = merge.merge_details([old_detail, *details] if old_detail else details)
        event_rows = {}
        if self._outbox and detail.was_pending and not (old_detail and old_detail.was_pending):
            event = ConnectorPending(connector_id, summary.caller.client_id, summary.name)
            event_rows = self._outbox.build_rows(event)
        return event_rows | {
            (SUMMARIES, key): Row(encode_json(summary), NEVER_EXPIRES),
            (DETAILS, key): Row(encode_json(detail), NEVER_EXPIRES),
        }

    def _merge_buckets(self, stored: Mapping[Address, bytes]) -> Iterator[tuple[Address, Row]]:
        for start, *counts in self._batch.buckets:
            address = (BUCKETS, b"%d" % start)
            _, *old_counts = _decode(BUCKET_DECODER, stored.get(address)) or Bucket(start, 0, 0, 0)
            totals = map(sum, zip(old_counts, counts, strict=True))
            yield address, Row(encode_json([start, *totals]), start + HISTORY_SECONDS)


def _get_expiry_day(activity: Activity) -> int:
    is_listed = is_policy_id(activity.connector) or "live" in activity.calls
    return int(time.time() // 86400) + (RETENTION_DAYS if is_listed else UNLISTED_RETENTION_DAYS)


def _decode(decoder: Decoder[T], value: bytes | None) -> T | None:
    return decoder.try_decode(value) if value else None
