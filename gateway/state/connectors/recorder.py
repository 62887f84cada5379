"""Counts each client id's requests in memory, and flushes the counts to the store once a second.

A request never waits for the store. Memory and the work per second are bounded for any traffic: active
clients beyond one batch are written in FIFO order, and their counts accumulate in the meantime.
"""

import asyncio
import time
from collections.abc import Callable
from uuid import uuid4

import structlog
from msgspec import Struct

from gateway.auth.caller import Identity
from gateway.state.connectors.records import (
    BUCKET_SECONDS,
    HISTORY_SECONDS,
    MAX_DISTINCT,
    MAX_NAME_LENGTH,
    MAX_TOOLS,
    OUTCOMES,
    Activity,
    Batch,
    Bucket,
    Outcome,
    limit_batch_size,
)
from gateway.state.store import StateError, Store
from gateway.state.usage.buffer import UsageBuffer
from gateway.state.usage.counts import sum_counts

FLUSH_SECONDS = 1.0
BACKLOG_FLUSH_SECONDS = 0.1  # The flush interval after a batch that did not empty the buffer.
USAGE_FLUSH_SECONDS = 5.0  # Usage rewrites larger rows, so only some batches have it.
MIN_CLIENTS_TO_DEFER = 25  # The clients of a batch this large are next written with the usage.
MAX_QUEUED_REQUESTS = 256
MAX_BUFFERED_CLIENTS = 20_000
MAX_BUFFERED_STRINGS = 200_000  # Subjects, workspaces and tool names, over all buffered clients.

log = structlog.get_logger()


class _Request(Struct, gc=False):
    caller: Identity
    connector_id: str
    outcome: Outcome | None
    pending: bool
    tool: str | None
    name: str | None
    time: float
    row_count: int | None
    is_catalog_tool: bool


class ActivityRecorder:
    def __init__(self, store: Store, on_error: Callable[[StateError], None]) -> None:
        self._store = store
        self._on_error = on_error
        self._queue: list[_Request] = []
        """Counting these in one loop takes less CPU than counting each between other work."""
        self._buffer: dict[tuple[str, str], Activity] = {}
        """By connector id and client id."""
        self._string_count = 0
        self._dropped_count = 0
        self._buckets: dict[int, dict[str, int]] = {}
        self._bucket: dict[str, int] = {}
        self._bucket_start = self._bucket_end = 0.0
        self._usage = UsageBuffer()
        self._usage_due_time = 0.0
        self._deferred_keys: set[tuple[str, str]] = set()
        self._writer_id = uuid4().hex
        self._unsent_batch: Batch | None = None
        self._has_backlog = False
        self._write_lock = asyncio.Lock()

    def record_request(
        self,
        caller: Identity,
        connector_id: str,
        outcome: Outcome | None,
        pending: bool,
        tool: str | None,
        name: str | None,
        now: float,
        row_count: int | None = None,
        is_catalog_tool: bool = True,
    ) -> None:
        """Count one request. `outcome` is None for a handshake or a listing, and `tool` for a REST request.

        `pending` is whether the policy evaluated the caller as pending, regardless of `outcome`.
        """
        name = name and name[:MAX_NAME_LENGTH]
        self._queue.append(
            _Request(caller, connector_id, outcome, pending, tool, name, now, row_count, is_catalog_tool)
        )
        if len(self._queue) >= MAX_QUEUED_REQUESTS:
            self._count_queued_requests()

    async def run(self) -> None:
        """Write batches until cancelled."""
        was_written = False
        while True:
            has_backlog = was_written and self._has_backlog
            await asyncio.sleep(BACKLOG_FLUSH_SECONDS if has_backlog else FLUSH_SECONDS)
            # Shield the write: a cancelled one may already have been applied, and `flush` would repeat it.
            was_written = await asyncio.shield(self._write_batch())

    async def flush(self) -> None:
        """Write all buffered activity. On failure, call `on_error` and keep the counts."""
        self._count_queued_requests()
        # The 2 extra writes are for `_unsent_batch` and for buckets without activity.
        for _ in range(len(self._buffer) + self._usage.cell_count + 2):
            if not await asyncio.shield(self._write_batch(force_usage=True)):
                return

    async def close(self) -> None:
        """Flush for the last time, and log the calls that the store did not accept."""
        await self.flush()
        unsent = self._unsent_batch and self._unsent_batch.usage
        days = [*([unsent] if unsent else ()), *iter(self._usage.pop_batch, None)]
        if call_count := sum_counts(counts for day in days for counts in day.cells.values()).calls:
            log.error("usage_not_recorded", calls=call_count)

    def _count_queued_requests(self) -> None:
        requests, self._queue = self._queue, []
        for request in requests:
            caller, outcome, now = request.caller, request.outcome, request.time
            if outcome:
                if not self._bucket_start <= now < self._bucket_end:
                    self._open_bucket(now)
                self._bucket[outcome] += 1
                tool = request.tool if request.is_catalog_tool else None
                usage_key = (request.connector_id, caller.workspace or "", tool or "")
                self._usage.count_call(usage_key, outcome, request.row_count, now)
            activity = self._buffer.get(key := (request.connector_id, caller.client_id))
            if activity is None:
                if len(self._buffer) >= MAX_BUFFERED_CLIENTS:
                    self._dropped_count += 1
                    continue
                activity = self._buffer[key] = Activity(request.connector_id, caller, now)
            _update_activity(activity, request)
            self._add_strings(activity, request)

    def _add_strings(self, activity: Activity, request: _Request) -> None:
        """Count the request's workspace, tool and subject. A new one is ignored if a limit is reached."""
        workspace, subject, tool = request.caller.workspace, request.caller.subject, request.tool
        if workspace in activity.workspaces:
            activity.workspaces[workspace] += request.outcome is not None
        elif workspace and self._reserve_string(len(activity.workspaces), MAX_DISTINCT):
            activity.workspaces[workspace] = int(request.outcome is not None)
        if tool is not None:
            if tool in activity.tools or (tool := tool[:MAX_NAME_LENGTH]) in activity.tools:
                activity.tools[tool] += 1
            elif self._reserve_string(len(activity.tools), MAX_TOOLS):
                activity.tools[tool] = 1
        if (
            subject
            and subject not in activity.subjects
            and self._reserve_string(len(activity.subjects), MAX_DISTINCT)
        ):
            activity.subjects.add(subject)

    def _reserve_string(self, count: int, limit: int) -> bool:
        """Count one more buffered string. Return False if `count` is at `limit` or the buffer is full."""
        if count >= limit or self._string_count >= MAX_BUFFERED_STRINGS:
            return False
        self._string_count += 1
        return True

    def _open_bucket(self, now: float) -> None:
        start = int(now // BUCKET_SECONDS) * BUCKET_SECONDS
        self._bucket_start, self._bucket_end = float(start), float(start + BUCKET_SECONDS)
        self._bucket = self._buckets.setdefault(start, dict.fromkeys(OUTCOMES, 0))
        if len(self._buckets) > HISTORY_SECONDS // BUCKET_SECONDS:
            del self._buckets[min(self._buckets)]

    def _build_batch(self, *, force_usage: bool) -> Batch | None:
        if self._dropped_count:
            log.warning("queue_overflow", requests_not_recorded=self._dropped_count)
            self._dropped_count = 0
        if is_usage_due := force_usage or time.monotonic() >= self._usage_due_time:
            self._deferred_keys.clear()
        due_activities = [each for key, each in self._buffer.items() if key not in self._deferred_keys]
        activities = limit_batch_size(due_activities)
        self._has_backlog = len(activities) < len(due_activities)
        for activity in activities:
            del self._buffer[key := (activity.connector, activity.caller.client_id)]
            if len(activities) >= MIN_CLIENTS_TO_DEFER:
                self._deferred_keys.add(key)
            self._string_count -= len(activity.tools) + len(activity.subjects) + len(activity.workspaces)
        buckets = [Bucket(start, **calls) for start, calls in self._buckets.items()]
        self._buckets, self._bucket_end = {}, 0.0
        usage = self._usage.pop_batch() if is_usage_due else None
        if usage and self._usage.cell_count:
            self._has_backlog = True
        elif usage:
            self._usage_due_time = time.monotonic() + USAGE_FLUSH_SECONDS
        return Batch(activities, buckets, usage, self._writer_id) if activities or buckets or usage else None

    async def _write_batch(self, *, force_usage: bool = False) -> bool:
        """Write the next batch, and return whether there was one and the store accepted it."""
        async with self._write_lock:
            self._count_queued_requests()
            batch = self._unsent_batch = self._unsent_batch or self._build_batch(force_usage=force_usage)
            if batch is None:
                return False
            try:
                await self._store.connectors.record_batch(batch)
            except StateError as error:
                self._on_error(error)
                return False
            self._unsent_batch = None
            return True


def _update_activity(activity: Activity, request: _Request) -> None:
    caller, now = request.caller, request.time
    if caller.kind not in activity.kinds:
        activity.kinds += (caller.kind,)
    if now >= activity.last_seen:
        activity.last_seen = now
        if caller.kind == "user" or activity.caller.kind != "user":
            activity.caller = caller
    elif now < activity.first_seen:  # A slow request is recorded after later arrivals.
        activity.first_seen = now
    if request.name:
        activity.name = request.name
    if request.pending:
        activity.pending = True
    if request.outcome:
        activity.calls[request.outcome] = activity.calls.get(request.outcome, 0) + 1
