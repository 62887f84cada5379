"""Two replicas that share one Valkey and one API. Each has its own policy file and its own nginx."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from hashlib import sha256
from pathlib import Path

from bench.soak.faults import GATEWAY_PATCHES
from bench.soak.log import ABUSER_PREFIX, ReplicaLog
from bench.soak.memory import read_memory_mib
from bench.soak.polling import wait_until
from bench.soak.replica import Replica
from bench.soak.servers import MockApi, MockIssuer, start_nginx
from tests.valkey import ValkeyServer

CLIENTS_PER_KIND = 40
PILOT_WORKSPACES = ("ws0", "ws1")
DAILY_LIMIT = 300


class Node(Replica):
    """A restartable replica, with its parsed log and its nginx's origin."""

    process: asyncio.subprocess.Process
    rest_origin: str

    def __init__(
        self, directory: Path, issuer: MockIssuer, api: MockApi, valkey: ValkeyServer, worker_count: int
    ) -> None:
        super().__init__(directory, issuer, api, state=valkey.url, workers=worker_count)
        self.log = ReplicaLog()
        self.in_flight_count = 0
        self.exit_statuses: list[int | None] = []
        self.exit_stack = AsyncExitStack()

    async def start(self, faults: list[str]) -> None:
        patches = [fault for fault in faults if fault in GATEWAY_PATCHES]
        self.process = await self.exit_stack.enter_async_context(self.serve(asyncio.subprocess.PIPE, patches))
        self._log_reader = asyncio.create_task(self.log.read_stream(self.process.stdout))
        await self.wait_for_workers()

    async def stop(self) -> None:
        """Send SIGTERM, wait for the process to exit, and read its log to the end."""
        await self.exit_stack.aclose()
        await self._log_reader
        self.exit_statuses.append(self.process.returncode)
        self.log.worker_pids.clear()

    async def wait_for_workers(self) -> None:
        await wait_until(lambda: len(self.log.worker_pids) == self.worker_count)

    async def wait_for_policy(self) -> None:
        """Wait until every worker has applied the policy file. Call it once for each change to the file."""
        policy_hash = sha256(self.policy_path.read_bytes()).hexdigest()[:12]
        await wait_until(lambda: self.log.policy_hash_counts[policy_hash] >= self.worker_count)
        del self.log.policy_hash_counts[policy_hash]  # A rollback applies the same hash again.


class Cluster:
    def __init__(self, directory: Path, valkey: ValkeyServer, faults: list[str]) -> None:
        self.issuer, self.api, self.valkey, self.faults = MockIssuer(), MockApi(), valkey, faults
        self.two_worker_node = Node(directory / "two-workers", self.issuer, self.api, valkey, 2)
        self.one_worker_node = Node(directory / "one-worker", self.issuer, self.api, valkey, 1)
        self.nodes = (self.two_worker_node, self.one_worker_node)
        self.available_nodes = list(self.nodes)
        """The nodes that receive the background traffic."""

    def count_events(self, event: str) -> int:
        return sum(node.log.event_counts[event] for node in self.nodes)

    def read_total_memory_mib(self) -> float:
        return sum(read_memory_mib(pid) for node in self.nodes for pid in node.log.worker_pids)

    def write_policies(self, changing_state: str, version: int) -> None:
        """Replace both policy files. `changing_state` is the state of the `changing` clients.

        This discards the denials that commands wrote, so only the blocks in Valkey keep them in force.
        """
        entries_by_kind = {
            "approved": {"state": "pending" if "no-approvals" in self.faults else "approved"},
            "blockable": {"state": "approved"},
            "pilot": {"state": "approved", "workspaces": list(PILOT_WORKSPACES)},
            "changing": {"state": changing_state, "note": f"Version {version}"},
            "pending": {"state": "approved" if "unapproved" in self.faults else "pending"},
            "denied": {"state": "denied"},
        }
        clients = [
            *(
                {"id": f"{kind}-{index}"} | entry
                for kind, entry in entries_by_kind.items()
                for index in range(CLIENTS_PER_KIND)
            ),
            {"id": "temporarily-blocked", "state": "approved"},
            {"id": "limited", "state": "approved", "rate_limits": {"live": f"{DAILY_LIMIT}/day"}},
            {"id": f"{ABUSER_PREFIX}-denied", "state": "denied"},
        ]
        for node in self.nodes:
            node.write_policy(clients)

    async def restart_node(self, node: Node, downtime_seconds: float) -> None:
        """Drain `node` first, as a load balancer would, so that the restart loses no request."""
        self.available_nodes.remove(node)
        await wait_until(lambda: not node.in_flight_count)
        await node.stop()
        await asyncio.sleep(downtime_seconds)
        await node.start(self.faults)
        self.available_nodes.append(node)

    @asynccontextmanager
    async def start(self) -> AsyncIterator[None]:
        """On exit, every process has ended and both logs have been read to the end."""
        self.write_policies("pending", 0)
        guarded = "unguarded" not in self.faults
        async with self.issuer, self.api, AsyncExitStack() as stack:
            for node in self.nodes:
                await stack.enter_async_context(node.exit_stack)  # Ends the process if the run fails.
                await node.start(self.faults)
                nginx = start_nginx(node.directory, node.port, self.api.port, guarded=guarded)
                node.rest_origin = await stack.enter_async_context(nginx)
            yield
            for node in self.nodes:
                await node.stop()
