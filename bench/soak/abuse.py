"""Abusive callers, under the default limits. Most call the replica that has one worker."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from statistics import median
from typing import TypeVar

import aiohttp

from bench.soak.cluster import Node
from bench.soak.log import ABUSER_PREFIX
from bench.soak.memory import read_memory_mib, reset_peak_memory
from bench.soak.polling import try_wait_until, wait_until
from bench.soak.traffic import READ_CALL, Traffic, User, encode_tool_call
from gateway.state.backends.redis import PREFIX
from gateway.state.connectors.tables import SUMMARIES
from gateway.state.encoding import encode_key
from gateway.state.location import StateLocation
from gateway.state.store import Store

MAX_UPLOAD_GROWTH_MIB, MAX_RESPONSE_GROWTH_MIB, MAX_MEDIAN_LATENCY_MS = 64, 200, 250
MAX_UNAPPROVED_BODY_BYTES = 64 << 10
PENDING_REQUESTS_PER_MINUTE = 720  # Six for each of a pending caller's 120 calls.

T = TypeVar("T")


@asynccontextmanager
async def _open_store(url: str) -> AsyncIterator[Store]:
    store = Store(StateLocation(url=url))
    try:
        yield store
    finally:
        await store.close()


def _create_abuser(name: str, subject: str = "user") -> User:
    return User("abuser", f"{ABUSER_PREFIX}-{name}", subject, "ws_abuser")


def _create_api_key(name: str) -> User:
    return _create_abuser(name, f"{ABUSER_PREFIX}-{name}")


def _encode_batch(message: bytes, size: int) -> bytes:
    return b"[%s]" % b",".join(message.replace(b'"id":1', b'"id":%d' % n, 1) for n in range(size))


class AbuseSteps:
    def __init__(self, traffic: Traffic) -> None:
        self._traffic, self._cluster, self._node = traffic, traffic.cluster, traffic.cluster.one_worker_node
        self.measurements: dict[str, object] = {}
        self.checks: dict[str, bool] = {}

    async def upload_invalid_bodies(self) -> None:
        """A pending client posts bodies at and over its limit. An API key then posts 1 MB 450 times."""
        user = _create_abuser("uploads")
        statuses = [
            (await self._post_body(user, b"x" * size, self._node))[0]
            for size in (MAX_UNAPPROVED_BODY_BYTES, MAX_UNAPPROVED_BODY_BYTES + 1)
        ]
        self.checks["only an unapproved body over 64 KiB got 413"] = statuses == [400, 413]
        flood = self._send_flood([_create_api_key("upload-key")] * 450, b"x" * 10**6, 8)
        status_counts, growth = await self._measure_memory_growth(flood)
        self.measurements["450 invalid uploads"] = f"{status_counts}, peak memory +{growth:.0f} MiB"
        self.checks[f"invalid uploads took under {MAX_UPLOAD_GROWTH_MIB} MiB"] = (
            status_counts == {400: 450} and growth < MAX_UPLOAD_GROWTH_MIB
        )

    async def upload_empty_arrays(self) -> None:
        """Three callers in turn post bodies of empty arrays. Only the API key's are large and scanned.

        Each user sends 320, which is within the request limit. The pending client's bodies are refused
        quickly, so it has 8 users: a shorter flood would give the median only a few samples.
        """
        medians = []
        pending_users = [_create_abuser("arrays", f"user-{n}") for n in range(8)]
        for description, users, size, connection_count in (
            ("a denied client", [_create_abuser("denied")], 10**6, 32),
            ("a pending client", pending_users, MAX_UNAPPROVED_BODY_BYTES, 32),
            ("an API key", [_create_api_key("array-key")], 10**6, 4),
        ):
            body = b"[%s[]]" % (b"[]," * ((size - 4) // 3))
            flood = asyncio.create_task(self._send_flood(users * 320, body, connection_count))
            latencies_ms = []
            while not flood.done():
                started = time.perf_counter()
                probe_user = User("approved", "approved-0", f"probe-{len(latencies_ms)}", "ws2")
                await self._traffic.send_request(probe_user, self._node)
                latencies_ms.append((time.perf_counter() - started) * 1000)
            medians.append(median(latencies_ms))
            self.measurements[f"{size // 1000:,} kB of arrays from {description}"] = (
                f"{await flood}, median latency of {len(latencies_ms)} other calls {medians[-1]:.0f} ms"
            )
        self.checks[f"empty arrays left other callers' median latency under {MAX_MEDIAN_LATENCY_MS} ms"] = (
            max(medians) < MAX_MEDIAN_LATENCY_MS
        )

    async def send_unknown_tool_batches(self) -> None:
        """40 users send batches of unknown tools while the log reader is stalled, until lines are dropped."""
        log, users = self._node.log, [_create_abuser("batches", f"user-{n}") for n in range(40)]
        body, started = _encode_batch(encode_tool_call("no_such_tool"), 50), time.time()
        log.reading_enabled.clear()
        try:
            await self._send_flood(users * 14, body, 4)
            status_counts = await self._send_flood([_create_abuser("batches")] * 100, body, 4)
            probe_user = User("approved", "approved-0", "probe", "ws2")
            responses = [await self._traffic.send_request(probe_user, self._node) for _ in range(100)]
        finally:
            log.reading_enabled.set()
        await try_wait_until(lambda: log.dropped_count)
        log.stall_interval = (started, time.time())
        self.measurements["100 batches of 50 unknown tools"] = status_counts
        self.measurements["lines dropped while the log reader was stalled"] = (
            f"{log.dropped_count:,}, {log.essential_dropped_count} essential"
        )
        # The flood may span two rate limit windows.
        self.checks["batches counted toward the request limit"] = (
            0 < status_counts.get(200, 0) * 50 <= 2 * PENDING_REQUESTS_PER_MINUTE
        )
        self.checks["the stalled log dropped no live call's line"] = (
            set(responses) == {"live"} and log.dropped_count > 0 and not log.essential_dropped_count
        )

    async def send_slow_calls(self) -> None:
        """One API key sends 550 calls that block in the API."""
        api, key, body = self._cluster.api, _create_api_key("slow"), encode_tool_call("slow_rows")
        calls = [asyncio.create_task(self._post_body(key, body, self._node)) for _ in range(550)]
        await wait_until(lambda: api.slow_request_count + sum(call.done() for call in calls) >= len(calls))
        in_flight_count = api.slow_request_count
        users = [User("approved", "approved-0", "probe", f"ws{n}") for n in range(20)]
        responses = await asyncio.gather(*(self._traffic.send_request(user, self._node) for user in users))
        api.slow_requests_released.set()
        await asyncio.gather(*calls)
        self.measurements["550 slow calls from one key"] = f"{in_flight_count} reached the API"
        self.checks["slow calls left API slots for other workspaces"] = (
            set(responses) == {"live"} and in_flight_count > 0
        )

    async def request_large_responses(self) -> None:
        """One batch requests 50 responses of 9 MiB."""
        batch = _encode_batch(encode_tool_call("large_rows"), 50)
        request = self._post_body(_create_api_key("large"), batch, self._node)
        (_, body), growth = await self._measure_memory_growth(request)
        live_count = body.count(b'"mode":"live"')
        self.measurements["a batch of 50 responses of 9 MiB"] = (
            f"{live_count} live, peak memory +{growth:.0f} MiB"
        )
        self.checks[f"large responses took under {MAX_RESPONSE_GROWTH_MIB} MiB"] = (
            live_count == 50 and growth < MAX_RESPONSE_GROWTH_MIB
        )

    async def corrupt_client_record(self) -> None:
        """One client's record is overwritten in Valkey. That client and a new one then call."""
        are_recorded = await self._enqueue_clients(["damaged"])
        self._cluster.valkey.execute_command(
            "HSET", PREFIX + SUMMARIES.name, encode_key("client:damaged"), b"not a record"
        )
        await self._traffic.send_request(User("unknown", "damaged", "user", "ws2"), self._node)
        are_recorded &= await self._enqueue_clients(["after-damage"])
        is_logged = await try_wait_until(
            lambda: any("client:damaged" in node.log.damaged_record_ids for node in self._cluster.nodes), 10
        )
        self.checks["a damaged record was logged, and new clients were recorded"] = are_recorded and is_logged

    async def flood_with_new_ids(self) -> None:
        """20,500 new client ids make 6 calls each, in one batch."""
        pending_ids = [f"applicant-{n}" for n in range(50)]
        are_recorded = await self._enqueue_clients(pending_ids)
        body = _encode_batch(READ_CALL, 6)
        await asyncio.gather(
            *(
                self._send_flood([_create_abuser(f"{index}-{n}") for n in range(10_250)], body, 4, node)
                for index, node in enumerate(self._cluster.nodes)
            )
        )
        has_overflowed = await try_wait_until(lambda: self._cluster.count_events("queue_full"), 60)
        are_recorded &= await self._enqueue_clients(["after-flood"])
        async with _open_store(self._cluster.valkey.url) as store:
            queued_ids = {each.caller.client_id for each in await store.connectors.list_summaries()}
        retained_count = len(queued_ids.intersection([*pending_ids, "after-flood"]))
        self.measurements["20,500 new ids"] = (
            f"{retained_count} of 51 pending clients are in a queue of {len(queued_ids):,}"
        )
        self.checks["a flood of new ids evicted no other pending client"] = (
            are_recorded and has_overflowed and retained_count == 51
        )

    async def _enqueue_clients(self, client_ids: list[str]) -> bool:
        """Send one call for each of `client_ids`, and return whether the store records all of them."""
        for client_id in client_ids:
            await self._traffic.send_request(User("unknown", client_id, "user", "ws2"), self._node)
        async with _open_store(self._cluster.valkey.url) as store:
            return all(
                [await try_wait_until(partial(store.connectors.get_clients, [each])) for each in client_ids]
            )

    async def _measure_memory_growth(self, operation: Awaitable[T]) -> tuple[T, float]:
        """Return the result of `operation`, and the worker's peak memory increase in MiB."""
        (pid,) = self._node.log.worker_pids
        reset_peak_memory(pid)
        initial_mib = read_memory_mib(pid)
        return await operation, read_memory_mib(pid, peak=True) - initial_mib

    async def _send_flood(
        self, users: Iterable[User], body: bytes, connection_count: int, node: Node | None = None
    ) -> dict[int, int]:
        """Post `body` once for each of `users`, and count the statuses."""
        remaining_users, status_counts = iter(users), Counter[int]()

        async def send_requests() -> None:
            for user in remaining_users:
                status, _ = await self._post_body(user, body, node or self._node)
                status_counts[status] += 1

        await asyncio.gather(*(send_requests() for _ in range(connection_count)))
        return dict(status_counts)

    async def _post_body(self, user: User, body: bytes, node: Node) -> tuple[int, bytes]:
        """Return status 0 if the gateway closes the connection, as it may when it refuses an upload."""
        headers = self._traffic.build_headers(user)
        try:
            async with self._traffic.session.post(node.url, data=body, headers=headers) as response:
                return response.status, await response.read()
        except aiohttp.ClientError:
            return 0, b""


ABUSE_STEPS = {
    "uploads": AbuseSteps.upload_invalid_bodies,
    "arrays": AbuseSteps.upload_empty_arrays,
    "batches": AbuseSteps.send_unknown_tool_batches,
    "slow-calls": AbuseSteps.send_slow_calls,
    "large-replies": AbuseSteps.request_large_responses,
    "damaged-record": AbuseSteps.corrupt_client_record,
    "new-ids": AbuseSteps.flood_with_new_ids,
}
"""By their `--abuse` names."""
