"""/metrics: the counters of all workers, and gauges that are read from the policy and the queue."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, InfoMetricFamily, Metric

from gateway.approvals.connector_list import ConnectorList
from gateway.common.files import pause_gc
from gateway.server.app import Gateway
from gateway.state.events.outbox import TABLES
from gateway.state.store import StateError
from gateway.telemetry import metrics

STORE_TIMEOUT_SECONDS = 2.0
# Scrapes are unauthenticated and a long queue is slow to read, so a cache limits reads to this CPU share.
MAX_CPU_SHARE = 0.01
MIN_CACHE_SECONDS, MAX_CACHE_SECONDS = 1.0, 300.0
ACTIVE_SECONDS = 86400  # A client is active if its last call is more recent than this.


class _QueueStats(NamedTuple):
    length: int
    oldest_first_seen: float | None
    """The earliest `first_seen` of the pending clients that are active and have no policy entry."""


class _OutboxStats(NamedTuple):
    length: int
    oldest_at: float | None


class MetricsEndpoint:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._queue_stats: _QueueStats | None = None
        self._outbox_stats: dict[str, _OutboxStats] = {}
        self._cached_until = -math.inf
        self._refresh_lock = asyncio.Lock()

    async def handle_scrape(self, _request: web.Request) -> web.Response:
        async with self._refresh_lock:
            if time.monotonic() > self._cached_until:
                start_cpu_seconds = time.process_time()
                self._queue_stats = await self._read_queue_stats()
                self._outbox_stats = await self._read_outbox_stats() if self._queue_stats else {}
                cpu_seconds = time.process_time() - start_cpu_seconds if self._queue_stats else 0
                ttl_seconds = min(max(cpu_seconds / MAX_CPU_SHARE, MIN_CACHE_SECONDS), MAX_CACHE_SECONDS)
                self._cached_until = time.monotonic() + ttl_seconds
        return web.Response(
            body=metrics.render_exposition() + generate_latest(self), content_type="text/plain"
        )

    def collect(self) -> Iterator[Metric]:
        """Yield the gauges. One whose value is unknown has no sample, because zero would be incorrect."""
        policy, queue = self._gateway.policy, self._queue_stats
        yield InfoMetricFamily("gateway_policy", "The policy that is served.", {"hash": policy.base.hash})
        yield GaugeMetricFamily(
            "gateway_uncommitted_blocks",
            "Blocks that the policy file does not have as denials.",
            len(policy.uncommitted_blocks),
        )
        yield GaugeMetricFamily(
            "gateway_next_approval_expiry_timestamp_seconds",
            "When the next approval ends.",
            policy.base.get_next_expiry(time.time()),
        )
        yield GaugeMetricFamily(
            "gateway_pending_clients", "Rows in the pending queue.", queue.length if queue else None
        )
        yield GaugeMetricFamily(
            "gateway_oldest_applicant_timestamp_seconds",
            "When the longest-waiting client that still calls, and has no policy entry, was first seen.",
            queue.oldest_first_seen if queue else None,
        )
        yield from self._collect_outbox_gauges()

    def _collect_outbox_gauges(self) -> Iterator[Metric]:
        lengths = GaugeMetricFamily("gateway_webhook_events", "Undelivered events.", labels=["queue"])
        timestamps = GaugeMetricFamily(
            "gateway_webhook_oldest_event_timestamp_seconds",
            "When the oldest undelivered event occurred.",
            labels=["queue"],
        )
        for queue, (length, oldest_at) in self._outbox_stats.items():
            lengths.add_metric([queue], length)
            if oldest_at:
                timestamps.add_metric([queue], oldest_at)
        yield from (lengths, timestamps)

    async def _read_outbox_stats(self) -> dict[str, _OutboxStats]:
        outbox, stats = self._gateway.services.store.outbox, dict[str, _OutboxStats]()
        with suppress(StateError, TimeoutError):
            for queue in TABLES if outbox.is_enabled else ():
                events = await asyncio.wait_for(outbox.list_events(queue), STORE_TIMEOUT_SECONDS)
                stats[queue] = _OutboxStats(len(events), events[0].at if events else None)
        return stats

    async def _read_queue_stats(self) -> _QueueStats | None:
        with suppress(StateError, TimeoutError), pause_gc():
            load = ConnectorList.load(self._gateway.services.store, self._gateway.policy)
            return await asyncio.to_thread(
                _compute_queue_stats, await asyncio.wait_for(load, STORE_TIMEOUT_SECONDS)
            )
        return None


def _compute_queue_stats(connectors: ConnectorList) -> _QueueStats:
    pending_rows = [row for row in connectors.rows_by_id.values() if row.state == "pending"]
    summaries = (row.seen for row in pending_rows if not row.entries)
    first_seen_times = (
        each.first_seen for each in summaries if each and connectors.now - each.last_seen < ACTIVE_SECONDS
    )
    return _QueueStats(len(pending_rows), min(first_seen_times, default=None))
