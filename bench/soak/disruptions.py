"""The steps that reload files, exceed rate limits, or make a dependency or a worker fail."""

import asyncio
import os
import signal
import time
from collections import Counter

from bench.soak.cluster import DAILY_LIMIT
from bench.soak.polling import wait_until
from bench.soak.traffic import REST_REQUEST, Traffic, User, encode_tool_call

DEFAULT_LIVE_CALLS_PER_MINUTE = 600
REST_BURST_SIZE = 2 * DEFAULT_LIVE_CALLS_PER_MINUTE + 100  # Over the limit even if it spans two windows.


class DisruptionSteps:
    def __init__(self, traffic: Traffic) -> None:
        self._traffic, self._cluster = traffic, traffic.cluster
        self.step_counts: Counter[str] = Counter()
        self.admitted_counts: list[int] = []
        """The number of live responses in each burst of 2 * DAILY_LIMIT calls."""
        self.rest_burst_responses: dict[str, Counter[str]] = {}
        """By user kind."""
        self.responses_during_duplicates: Counter[str] = Counter()
        self.leaks_during_duplicates = 0

    def _count_step(self, name: str) -> int:
        self.step_counts[name] += 1
        return self.step_counts[name]

    async def reload_policy(self) -> None:
        """The model applies an approval from the write, and a withdrawal once every worker has logged it."""
        traffic, version = self._traffic, self._count_step("policy reloads")
        state = ["pending", "approved", "denied", "approved"][version % 4]
        if state == "approved":
            traffic.are_changing_clients_approved = True
            traffic.approval_count += 1
        self._cluster.write_policies(state, version)
        for node in self._cluster.nodes:
            await node.wait_for_policy()
        traffic.are_changing_clients_approved = state == "approved"

    async def reload_config(self) -> None:
        cluster, version = self._cluster, self._count_step("config reloads")
        # The workers keep `instructions` in memory, so padding it simulates a leak.
        padding = "x" * (version * 2_000_000 if "leak" in cluster.faults else 0)
        expected = cluster.count_events("config_applied") + sum(node.worker_count for node in cluster.nodes)
        for node in cluster.nodes:
            node.write_config(instructions=f"Version {version}. {padding}")
        await wait_until(lambda: cluster.count_events("config_applied") >= expected)

    async def exceed_daily_limit(self) -> None:
        """Repeat the burst if the UTC day ends, or if the store fails and each process counts locally."""
        logs = [node.log for node in self._cluster.nodes]
        while True:
            await wait_until(lambda: all(time.time() - log.store_failed_at > 3 for log in logs))
            user = User("limited", "limited", f"user-{self._count_step('rate limit bursts')}", "ws2")
            started, responses = time.time(), Counter[str]()
            for _ in range(2 * DAILY_LIMIT // 20):
                responses += await self._traffic.send_to_all_routes(user, 20)
            await asyncio.sleep(0.5)  # Lets any `state_unavailable` line arrive.
            is_same_day = started // 86400 == time.time() // 86400
            if is_same_day and all(log.store_failed_at < started for log in logs):
                self.admitted_counts.append(responses["live"])
                return

    async def exceed_default_rate_on_rest(self) -> None:
        """The policy's live rate must limit an approved client on the REST API, and exempt an API key."""
        send, node = self._traffic.send_request, self._cluster.one_worker_node
        for user in (User("approved", "approved-0", "burst", "ws2"), User("key", "burst", "burst", "ws2")):
            responses = self.rest_burst_responses[user.kind] = Counter()
            for _ in range(REST_BURST_SIZE // 20):
                responses.update(await asyncio.gather(*(send(user, node, REST_REQUEST) for _ in range(20))))

    async def duplicate_api_responses(self) -> None:
        """8 workspaces make 40 calls each, concurrently, and the API repeats each 200 after 20 ms."""
        traffic, node = self._traffic, self._cluster.one_worker_node
        message, initial_leaks = encode_tool_call("duplicated_rows"), traffic.leak_counts["cross-workspace"]

        async def send_calls(user: User) -> None:
            for _ in range(40):
                kind = await traffic.send_request(user, node, message)
                self.responses_during_duplicates[kind] += 1

        # The client and subject are equal in all workspaces, so they alone cannot separate the connections.
        subject = f"duplicates-{self._count_step('duplicate response bursts')}"
        await asyncio.gather(
            *(send_calls(User("approved", "approved-0", subject, f"ws{n}")) for n in range(8))
        )
        self.leaks_during_duplicates += traffic.leak_counts["cross-workspace"] - initial_leaks

    async def rotate_key(self) -> None:
        self._count_step("key rotations")
        self._cluster.issuer.rotate_key()
        for user in self._traffic.users:
            user.token = ""

    async def restart_api(self) -> None:
        self._count_step("API restarts")
        await self._cluster.api.stop()
        await asyncio.sleep(0.5)
        await self._cluster.api.start()

    async def restart_valkey(self) -> None:
        """Valkey has no persistence here, so the replicas must restore the blocks."""
        self._count_step("Valkey restarts")
        stopped_at = time.time()
        self._cluster.valkey.stop()
        await asyncio.sleep(3)
        await wait_until(lambda: all(node.log.store_failed_at > stopped_at for node in self._cluster.nodes))
        await asyncio.to_thread(self._cluster.valkey.start)

    async def kill_worker(self) -> None:
        node, is_crash_loop = self._cluster.two_worker_node, "crashes" in self._cluster.faults
        for _ in range(24 if is_crash_loop else 1):
            self._count_step("workers killed")
            # The kill follows these live responses at once, so it loses any audit line that is written late.
            await self._traffic.send_to_all_routes(User("approved", "approved-0", "kill", "ws2"), 16, node)
            if is_crash_loop:  # A stopped worker accumulates requests to lose, even under light traffic.
                os.kill(node.log.worker_pids[0], signal.SIGSTOP)
                await asyncio.sleep(1)
            os.kill(node.log.worker_pids.pop(0), signal.SIGKILL)
            node.log.worker_killed_at = time.time()
            await node.wait_for_workers()
