"""Periodically compares an API response with the catalog, and reports fields that appear renamed."""

import time
from contextlib import suppress

from gateway.common import jsontext
from gateway.telemetry import metrics
from gateway.telemetry.log import warn_throttled
from gateway.tools.catalog import Tool
from gateway.tools.drift import detect_drift

INTERVAL_SECONDS = 60


class DriftMonitor:
    """Checks one response per INTERVAL_SECONDS for each tool and each `hide` list."""

    def __init__(self) -> None:
        self._next_check_times: dict[tuple[str, frozenset[str]], float] = {}

    def check_response_drift(self, tool: Tool, body: bytes, hide: frozenset[str]) -> None:
        key, now = (tool.name, hide), time.monotonic()
        if now < self._next_check_times.get(key, now):
            return
        self._next_check_times[key] = now + INTERVAL_SECONDS
        with suppress(ValueError, RecursionError):  # A non-JSON response has no fields to compare.
            drift = detect_drift(tool, jsontext.decode_outer_levels(body), hide)
            if drift.is_likely_rename:
                metrics.CATALOG_DRIFT.labels(tool.name).inc()
                # Unknown paths are not logged, because a key can be customer data.
                warn_throttled("catalog_drift", tool.name, missing=drift.missing, unhidden=drift.unhidden)
