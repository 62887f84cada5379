"""Delivers one queue of the outbox, oldest event first. An event is deleted only after a 2xx response.

Only the process that holds the queue's lease sends. While the oldest event keeps failing, later ones are sent
as probes. If the receiver accepts a probe, the failed events are deferred, so that they block no other. If
not, it has an outage, and the order is kept.

The URL is a secret, so neither it nor an exception's message, which may quote it, is logged.
"""

import asyncio
import heapq
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from uuid import uuid4

import aiohttp
import structlog
from msgspec.structs import replace

from gateway.state.events.model import Event, QueueName
from gateway.state.events.outbox import TABLES
from gateway.state.events.payloads import MAX_LISTED_EVENTS, Destination, build_payload
from gateway.state.store import StateError, Store

POLL_SECONDS = 1.0
TIMEOUT_SECONDS = 10.0
LEASE_SECONDS = 20.0  # Longer than a request and the store operations after it.
MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS, MAX_DEFERRAL_SECONDS = 1.0, 60.0, 3600.0
PROBES_PER_ATTEMPT = 5
SLACK_INTERVAL_SECONDS: dict[QueueName, float] = {"decisions": 1.0, "applications": 60.0, "pending": 60.0}

log = structlog.get_logger()


class _InterruptedError(Exception):
    """The lease was lost or the webhook was changed, so the events must be listed again."""


class QueueSender:
    def __init__(
        self,
        store: Store,
        queue: QueueName,
        session: aiohttp.ClientSession,
        get_destination: Callable[[], Destination | None],
        on_error: Callable[[StateError], None],
    ) -> None:
        self._store, self._queue, self._session = store, queue, session
        self._get_destination, self._on_error = get_destination, on_error
        self._lease_owner = uuid4().hex.encode()
        self._lease_ends_at = 0.0
        self._failure_count = 0
        """The consecutive failures of the oldest event."""
        self._delivered: Sequence[Event] = ()
        """Accepted but not deleted yet. Otherwise a store that rejects deletions would cause repeats."""
        self._resume_at = 0.0
        self._resume_above_count: int | None = None
        """If set, the pause ends early once the queue has more events than this."""

    async def run(self) -> None:
        """Deliver events until cancelled."""
        try:
            while True:
                await self.poll_once()
                await asyncio.sleep(POLL_SECONDS)
        finally:
            if time.time() < self._lease_ends_at:
                with suppress(StateError):
                    await self._store.outbox.release_lease(self._queue, self._lease_owner)

    async def poll_once(self) -> None:
        """Send the events that are due. With an empty queue, this costs one small read."""
        is_paused = time.time() < self._resume_at
        if not (destination := self._get_destination()) or (is_paused and self._resume_above_count is None):
            return
        outbox = self._store.outbox
        try:
            await self._delete_delivered()
            event_count = await outbox.count_events(self._queue)
            if event_count <= ((self._resume_above_count or 0) if is_paused else 0):
                return
            if await outbox.acquire_lease(self._queue, self._lease_owner, LEASE_SECONDS):
                self._resume_at = 0.0
                if event_count >= TABLES[self._queue].limit:
                    log.error("webhook_queue_full", queue=self._queue)
                await self._send_due_events(destination, event_count)
        except _InterruptedError:
            return
        except StateError as error:
            self._on_error(error)

    async def _send_due_events(self, destination: Destination, row_count: int) -> None:
        events = await self._store.outbox.list_events(self._queue)
        queued = [event for event in events if not event.retry_at]
        deferred = min((each for each in events if each.retry_at), key=attrgetter("retry_at"), default=None)
        # Deferred events are retried one for each poll, so that a new event waits for at most one request.
        if queued:
            await self._send_in_order(destination, queued, row_count)
        elif deferred and deferred.retry_at <= time.time():
            if await self._post_events(destination, [deferred]):
                await self._pause_after_message(destination)
            else:
                await self._defer_events([deferred])
        else:
            delay_seconds = deferred.retry_at - time.time() if deferred else MAX_BACKOFF_SECONDS
            await self._pause_sending(min(delay_seconds, MAX_BACKOFF_SECONDS), row_count)

    async def _send_in_order(self, destination: Destination, events: list[Event], row_count: int) -> None:
        batch_size = 1
        if destination.webhook.format == "slack":  # Each decision is listed. Other events may be counted.
            batch_size = MAX_LISTED_EVENTS if self._queue == "decisions" else len(events)
        for start in range(0, len(events), batch_size):
            batch = events[start : start + batch_size]
            if not await self._post_events(destination, batch):
                await self._handle_failure(destination, events[start:], batch, row_count - start)
                return
            if await self._pause_after_message(destination):
                return

    async def _handle_failure(
        self, destination: Destination, events: list[Event], batch: list[Event], row_count: int
    ) -> None:
        """`batch` is the prefix of `events` that the receiver did not accept."""
        self._failure_count += 1
        candidates = events if len(batch) > 1 else events[1:]
        probe_count = PROBES_PER_ATTEMPT if self._failure_count > 1 else 0
        probes = heapq.nsmallest(probe_count, candidates, key=attrgetter("attempt_count"))
        for index, probe in enumerate(probes):
            if await self._post_events(destination, [probe]):
                failed = {each.id: each for each in (*batch[:MAX_LISTED_EVENTS], *probes[:index])}
                await self._defer_events([each for each in failed.values() if each is not probe])
                await self._pause_after_message(destination)
                return
        await self._store.outbox.update_events(
            [replace(each, attempt_count=each.attempt_count + 1) for each in probes]
        )
        has_tried_all = len(probes) == len(candidates)
        delay_seconds = _compute_backoff(self._failure_count - 1, MAX_BACKOFF_SECONDS)
        await self._pause_sending(delay_seconds, row_count if has_tried_all else None)

    async def _post_events(self, destination: Destination, events: Sequence[Event]) -> bool:
        """Send one request, and return whether the receiver accepted it. If so, delete `events`."""
        if not await self._renew_lease(LEASE_SECONDS) or self._get_destination() != destination:
            raise _InterruptedError
        body, headers = build_payload(destination, events)
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
        try:
            async with self._session.post(
                destination.webhook.url, data=body, headers=headers, timeout=timeout, allow_redirects=False
            ) as response:
                cause = None if 200 <= response.status < 300 else f"HTTP {response.status}"
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = type(error).__name__
        if cause:
            event, age_seconds = events[0], round(time.time() - events[0].at)
            log.warning(
                "webhook_failed", cause=cause, queue=self._queue, id=event.id, age_seconds=age_seconds
            )
            return False
        self._failure_count, self._delivered = 0, events
        await self._delete_delivered()
        return True

    async def _delete_delivered(self) -> None:
        await self._store.outbox.delete_events(self._delivered)
        self._delivered = ()

    async def _defer_events(self, events: Sequence[Event]) -> None:
        deferred = []
        for event in events:
            retry_at = time.time() + _compute_backoff(event.attempt_count + 1, MAX_DEFERRAL_SECONDS)
            deferred.append(replace(event, attempt_count=event.attempt_count + 1, retry_at=retry_at))
        await self._store.outbox.update_events(deferred)

    async def _pause_after_message(self, destination: Destination) -> bool:
        """Start the minimum interval between messages, and return whether the format has one."""
        if is_slack := destination.webhook.format == "slack":
            await self._pause_sending(SLACK_INTERVAL_SECONDS[self._queue])
        return is_slack

    async def _pause_sending(self, seconds: float, resume_above_count: int | None = None) -> None:
        """Hold the lease during the pause, so that it applies to every process."""
        self._resume_at, self._resume_above_count = time.time() + seconds, resume_above_count
        await self._renew_lease(seconds + 2 * POLL_SECONDS)

    async def _renew_lease(self, seconds: float) -> bool:
        self._lease_ends_at = time.time() + seconds
        return await self._store.outbox.renew_lease(self._queue, self._lease_owner, seconds)


def _compute_backoff(exponent: int, max_seconds: float) -> float:
    return min(MIN_BACKOFF_SECONDS * 2.0 ** min(exponent, 30), max_seconds)
