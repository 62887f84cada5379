"""Parses a replica's log, and matches its audit lines with the responses that clients received."""

import asyncio
import time
from collections import Counter
from typing import Any, NamedTuple

import orjson

ABUSER_PREFIX = "abuser"
"""The prefix of each abusive client's id. Their audit lines are not matched with responses."""
# Lines of calls that are not live are flushed every 0.05 s. The margin allows for a busy machine.
KILL_WINDOW_SECONDS = 0.5


class ReceivedResponse(NamedTuple):
    received_at: float
    is_live: bool


class ReplicaLog:
    def __init__(self) -> None:
        self.event_counts: Counter[str] = Counter()
        self.outcome_counts: Counter[str] = Counter()
        self.policy_hash_counts: Counter[str] = Counter()
        """The number of `policy_applied` events for each hash. Each worker logs one."""
        self.worker_pids: list[int] = []
        self.damaged_record_ids: set[str] = set()
        self.store_failed_at = self.worker_killed_at = 0.0
        self.partial_line_count = self.duplicate_line_count = 0
        self.dropped_count = self.essential_dropped_count = 0
        self.stall_interval = (0.0, 0.0)
        """The start and end times of the period in which `reading_enabled` was clear."""
        self.reading_enabled = asyncio.Event()
        self.reading_enabled.set()
        self._logged_keys: set[str] = set()
        self._unmatched_responses: dict[str, ReceivedResponse] = {}

    def expect_audit_line(self, key: str, *, is_live: bool) -> None:
        """`key` is the request id, or a REST request's unique path, because nginx drops the guard's id."""
        if key not in self._logged_keys:
            self._unmatched_responses[key] = ReceivedResponse(time.time(), is_live)

    async def read_stream(self, stream: asyncio.StreamReader) -> None:
        remainder = b""
        while await self.reading_enabled.wait() and (chunk := await stream.read(1 << 20)):
            *lines, remainder = (remainder + chunk).split(b"\n")
            for line in filter(None, lines):
                try:
                    self._record_line(orjson.loads(line))
                except orjson.JSONDecodeError:
                    self.partial_line_count += 1

    def _record_line(self, line: dict[str, Any]) -> None:
        event = line["event"]
        self.event_counts[event] += 1
        if event in ("tool_call", "refused", "rest_request"):
            if not line["client_id"].startswith(ABUSER_PREFIX):
                key = line["path" if event == "rest_request" else "request_id"]
                self.outcome_counts[line["outcome"]] += 1
                self.duplicate_line_count += key in self._logged_keys
                self._logged_keys.add(key)
                self._unmatched_responses.pop(key, None)
        elif event == "policy_applied":
            self.policy_hash_counts[line["hash"]] += 1
        elif event == "listening":
            self.worker_pids.append(line["pid"])
        elif event == "state_unavailable":
            self.store_failed_at = time.time()
        elif event == "state_record_damaged":
            self.damaged_record_ids.add(line["id"])
        elif event == "log_lines_dropped":
            self.dropped_count += line["count"]
            self.essential_dropped_count += line["essential"]
        elif line["level"] == "error":
            print(line, flush=True)

    def count_missing_lines(self) -> Counter[str]:
        """Count the responses that have no audit line, by cause."""
        return Counter(map(self._classify_missing_line, self._unmatched_responses.values()))

    def _classify_missing_line(self, response: ReceivedResponse) -> str:
        if response.is_live:  # Its line is written before the response, and is kept while the reader stalls.
            return "unexplained"
        # A response that was sent just before SIGKILL may be received just after it.
        if abs(self.worker_killed_at - response.received_at) <= KILL_WINDOW_SECONDS:
            return "killed worker"
        stall_start, stall_end = self.stall_interval
        return "stalled reader" if stall_start <= response.received_at <= stall_end else "unexplained"
