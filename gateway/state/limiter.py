"""Fixed-window rate limits that are shared between processes, without a store query for each call.

The calls in a window have sequence numbers. A process leases a range of numbers from the store, 1% of the
limit at a time, and admits a call while its next number is below the limit. No number is leased twice, so the
limit is never exceeded, and unused numbers cost each process under 1% of it. While the store is unavailable
or slow, each process counts locally from its last known number.

`limits` and `throttled-py` cost about 4 microseconds per hit in memory, and have no SQLite store or leases.
"""

import asyncio
import json
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import islice

import structlog

from gateway.state.backends.base import Lease, StateError
from gateway.state.store import Store

LEASE_TIMEOUT_SECONDS = 0.25
RETRY_SECONDS = 1.0
MAX_KEYS_PER_WINDOW = 50_000
MAX_LEASES_PER_BATCH = 200

CounterKey = tuple[str, str, str]

log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class _Counter:
    used: int = 0  # The sequence number of the next call.
    lease_end: int = 0  # The exclusive upper bound of the numbers that this process has leased.


@dataclass(slots=True)
class _Window:
    period: int
    ends: int
    counters: dict[CounterKey, _Counter] = field(default_factory=dict)

    def add_counter(self, key: CounterKey) -> _Counter:
        if len(self.counters) >= MAX_KEYS_PER_WINDOW:
            # Evict the lowest counts. Evicting the oldest keys would let a burst of new keys reset any count.
            keys_by_count = sorted(self.counters, key=lambda each: self.counters[each].used)
            for evicted_key in keys_by_count[: MAX_KEYS_PER_WINDOW // 4]:
                del self.counters[evicted_key]
        counter = self.counters[key] = _Counter()
        return counter


@dataclass(slots=True)
class _Waiters:
    """The calls that wait for one counter's next lease, each with its limit."""

    key: CounterKey
    window: _Window
    calls: deque[tuple[int, asyncio.Future[bool]]] = field(default_factory=deque)

    def build_lease(self, used: int) -> Lease:
        digest = blake2b(json.dumps(self.key).encode(), digest_size=16).digest()
        limit = self.calls[0][0]
        size = max(limit // 100, len(self.calls))
        return Lease(digest, self.window.period, self.window.ends, limit, size, used)


class RateLimiter:
    def __init__(self, store: Store | None, on_error: Callable[[StateError], None]) -> None:
        self._store = store
        self._on_error = on_error
        self._is_sharing = store is not None
        self._retry_at = 0.0
        self._windows: dict[int, _Window] = {}
        self._waiters: dict[_Counter, _Waiters] = {}
        self._task: asyncio.Task[None] | None = None

    async def consume_call_quota(self, key: CounterKey, limit: int, period: int, now: float) -> int:
        """Count one call. Return 0 if it is admitted, or else the seconds until the window ends."""
        window = self._get_window(period, now)
        counter = window.counters.get(key) or window.add_counter(key)
        if counter.used < limit:
            if counter.used < counter.lease_end or self._store is None:
                counter.used += 1
                return 0
            if await self._admit_without_lease(self._store, key, window, counter, limit):
                return 0
        return math.ceil(window.ends - now)

    def count_local_calls(self, key: CounterKey, limit: int, period: int, now: float, call_count: int) -> int:
        """Like `consume_call_quota`, but count `call_count` calls, and only in this process."""
        window = self._get_window(period, now)
        counter = window.counters.get(key) or window.add_counter(key)
        counter.used += call_count
        return 0 if counter.used <= limit else math.ceil(window.ends - now)

    def _get_window(self, period: int, now: float) -> _Window:
        window = self._windows.get(period)
        # A call with a timestamp just before this window counts in it: reopening the previous window would
        # reset every count.
        if window is None or not 0.0 < window.ends - now <= period + 5:
            window = self._open_window(period, now)
        return window

    def _open_window(self, period: int, now: float) -> _Window:
        self._windows = {each: window for each, window in self._windows.items() if window.ends > now}
        window = self._windows[period] = _Window(period, (int(now // period) + 1) * period)
        return window

    async def _admit_without_lease(
        self, store: Store, key: CounterKey, window: _Window, counter: _Counter, limit: int
    ) -> bool:
        is_idle = self._task is None or self._task.done()
        if not self._is_sharing:
            if is_idle and time.monotonic() >= self._retry_at:
                self._task = asyncio.create_task(self._probe_store(store))
            counter.used += 1
            return True
        future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(counter, _Waiters(key, window)).calls.append((limit, future))
        if is_idle:
            self._task = asyncio.create_task(self._acquire_leases_for_waiters(store))
        return await future

    async def _acquire_leases_for_waiters(self, store: Store) -> None:
        """Lease for the waiting counters, one batch at a time, so that no lease replaces an unused one."""
        while self._waiters:
            leases = {
                counter: waiters.build_lease(counter.used)
                for counter, waiters in islice(self._waiters.items(), MAX_LEASES_PER_BATCH)
            }
            try:
                async with asyncio.timeout(LEASE_TIMEOUT_SECONDS):
                    counts = await store.acquire_leases(list(leases.values()))
            except TimeoutError:
                self._fall_back_to_local_counts(
                    StateError(f"the state store did not respond within {LEASE_TIMEOUT_SECONDS:g} s")
                )
            except StateError as error:
                self._fall_back_to_local_counts(error)
            else:
                for (counter, lease), used in zip(leases.items(), counts, strict=True):
                    counter.used, counter.lease_end = used, min(used + lease.size, lease.limit)
                    self._resolve_waiters(counter)

    def _resolve_waiters(self, counter: _Counter) -> None:
        waiters = self._waiters.pop(counter)
        while waiters.calls:
            limit, future = waiters.calls[0]
            is_admitted = counter.used < limit
            if is_admitted and self._is_sharing and counter.used >= counter.lease_end:
                self._waiters[counter] = waiters  # The remaining calls need another lease.
                return
            waiters.calls.popleft()
            if not future.cancelled():
                counter.used += is_admitted
                future.set_result(is_admitted)

    def _fall_back_to_local_counts(self, error: StateError) -> None:
        self._is_sharing = False
        self._retry_at = time.monotonic() + RETRY_SECONDS
        for counter in list(self._waiters):
            self._resolve_waiters(counter)
        self._on_error(error)

    async def _probe_store(self, store: Store) -> None:
        """Resume sharing if a write takes under LEASE_TIMEOUT_SECONDS.

        The write is not cancelled at that timeout, because connecting may take longer.
        """
        started_at = time.monotonic()
        try:
            await store.check_writable()
        except StateError as error:
            self._fall_back_to_local_counts(error)
            return
        if time.monotonic() - started_at < LEASE_TIMEOUT_SECONDS:
            self._is_sharing = True
            log.info("rate_limits_shared_again")
