"""Prometheus metrics. Every label comes from the catalog or from a fixed list, never from a caller.

With several workers, PROMETHEUS_MULTIPROC_DIR must be set before this module is imported.
"""

import os
from bisect import bisect_right
from collections.abc import Callable

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class BufferedHistogram(Histogram):
    """Adds its samples in `flush_histograms`. One `observe` for each would cost a thirtieth of a call."""

    add_sample: Callable[[float], None]

    def _metric_init(self) -> None:
        super()._metric_init()
        self._unflushed: list[float] = []
        self.add_sample = self._unflushed.append
        _histograms.append(self)

    def flush_samples(self) -> None:
        samples, start = sorted(self._unflushed), 0
        self._unflushed.clear()
        self._sum.inc(sum(samples))
        for upper_bound, bucket in zip(self._upper_bounds, self._buckets, strict=True):
            end = bisect_right(samples, upper_bound)
            bucket.inc(end - start)
            start = end


_histograms: list[BufferedHistogram] = []


CALLS = Counter("gateway_tool_calls", "Tool calls.", ["tool", "mode", "outcome"])
CALL_SECONDS = BufferedHistogram(
    "gateway_call_seconds", "Time to answer a tool call.", ["mode"], buckets=_BUCKETS
)
API_SECONDS = BufferedHistogram("gateway_api_seconds", "Time spent waiting for the API.", buckets=_BUCKETS)
REFUSALS = Counter("gateway_refusals", "Refused requests.", ["reason"])
REST_REQUESTS = Counter(
    "gateway_rest_requests",
    "REST requests that the front proxy asked about.",
    ["mode", "outcome", "enforced"],
)
CATALOG_DRIFT = Counter("gateway_catalog_drift", "Checked replies that did not match the catalog.", ["tool"])
RELOADS = Counter("gateway_reloads", "Reloads, counted by each worker.", ["result"])
FILES_REJECTED = Gauge(
    "gateway_files_rejected",
    "1 while a saved file is rejected and an older one serves.",
    multiprocess_mode="livemax",
)
STATE_ERRORS = Counter("gateway_state_errors", "Failed operations on the state store.")
LOG_DROPPED = Counter("gateway_log_lines_dropped", "Log lines lost because standard output was not read.")
LOG_DELAY = Gauge(
    "gateway_log_delay_seconds", "Time since the log was last flushed.", multiprocess_mode="livemax"
)
WORKERS_REPLACED = Counter("gateway_workers_replaced", "Workers that died and were replaced.")


def flush_histograms() -> None:
    """Publish this process's samples. Call it on the event loop, each second and before exit."""
    for histogram in _histograms:
        histogram.flush_samples()


def render_exposition() -> bytes:
    """Return the aggregated metrics of all workers, in the Prometheus text format."""
    flush_histograms()
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
