"""The events that wait in the store until the webhook accepts them."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from operator import attrgetter
from uuid import uuid4

from gateway.state.backends.base import Address, Backend, Row, Table
from gateway.state.encoding import Decoder, encode_json
from gateway.state.events.model import Event, EventData, QueueName

RETENTION_SECONDS = 30 * 86400
ROWS_PER_OPERATION = 250

TABLES: dict[QueueName, Table] = {
    "decisions": Table("events_decisions", limit=100_000),
    "applications": Table("events_applications", limit=20_000),
    "pending": Table("events_pending", limit=20_000),
}

_LEASES = Table("event_leases")
_DECODER = Decoder(Event)


class Outbox:
    def __init__(self, backend: Backend, *, is_enabled: bool = False) -> None:
        self._backend = backend
        self.is_enabled = is_enabled
        """Whether a webhook is configured. If not, publishing stores nothing."""

    def build_rows(self, data: EventData, at: float | None = None) -> dict[Address, Row]:
        """Return the rows that publish an event.

        Add them to the `Backend.update_rows` that stores the event's cause, so that a crash cannot store one
        without the other. This does no I/O, so `compute_rows` may call it.
        """
        if not self.is_enabled:
            return {}
        event = Event(data, at or time.time())
        return {_get_address(event): _encode_row(event)}

    async def publish(self, data: EventData) -> None:
        """Store an event in a transaction of its own. Raises StateError."""
        await self._write_rows(self.build_rows(data))

    async def count_events(self, queue: QueueName) -> int:
        return await self._backend.count_rows(TABLES[queue])

    async def list_events(self, queue: QueueName) -> list[Event]:
        """Return the events that can be decoded, oldest first."""
        values = (await self._backend.get_rows(TABLES[queue])).values()
        events = filter(None, map(_DECODER.try_decode, values))
        return await asyncio.to_thread(sorted, events, key=attrgetter("at"))

    async def update_events(self, events: Sequence[Event]) -> None:
        await self._write_rows({_get_address(event): _encode_row(event) for event in events})

    async def delete_events(self, events: Sequence[Event]) -> None:
        for start in range(0, len(events), ROWS_PER_OPERATION):
            await self._write_rows(
                dict.fromkeys(map(_get_address, events[start : start + ROWS_PER_OPERATION]))
            )

    async def acquire_lease(self, queue: QueueName, owner: bytes, seconds: float) -> bool:
        """Make `owner` the queue's only sender for `seconds`. Return False if it has another."""
        holder = await self._backend.get(_LEASES, queue.encode())
        row = Row(owner, time.time() + seconds)
        return holder in (None, owner) and await self._backend.put_if(_LEASES, queue.encode(), row, holder)

    async def renew_lease(self, queue: QueueName, owner: bytes, seconds: float) -> bool:
        """Return False if the lease has expired, because another process may have sent events since."""
        return await self._backend.put_if(_LEASES, queue.encode(), Row(owner, time.time() + seconds), owner)

    async def release_lease(self, queue: QueueName, owner: bytes) -> None:
        await self._backend.put_if(_LEASES, queue.encode(), None, owner)

    async def _write_rows(self, rows: Mapping[Address, Row | None]) -> None:
        if rows:
            await self._backend.update_rows(uuid4().hex, [], lambda _: rows)


def _get_address(event: Event) -> Address:
    return TABLES[event.queue], event.id.encode()


def _encode_row(event: Event) -> Row:
    return Row(encode_json(event), event.at + RETENTION_SECONDS)
