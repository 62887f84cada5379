"""The steps that deny a client, and then check whether its block is still in force."""

import sys
from collections import Counter

from bench.soak.cluster import CLIENTS_PER_KIND, Node
from bench.soak.replica import write_atomically
from bench.soak.traffic import Traffic, User

MAX_ROUNDS = (CLIENTS_PER_KIND - 1) // 3  # Each round denies three clients, and the restart denies one.
REQUEST_COUNT = 32
DOWNTIME_SECONDS = 3  # Longer than a heartbeat, so that the other replica sees itself as the only one.


class DenialSteps:
    def __init__(self, traffic: Traffic) -> None:
        self._traffic, self._cluster = traffic, traffic.cluster
        self.denied_client_count = self.failed_denial_count = 0
        self.responses_after_rollback: Counter[str] = Counter()
        self.responses_after_restart: Counter[str] = Counter()
        self.responses_after_unblock: dict[str, set[str]] = {}
        """The response kinds at /mcp, by command."""

    async def deny_client(self) -> None:
        """The command edits one replica's file, so only the block stops the client at the other."""
        user = self._select_next_user()
        await self._deny_live_client(user, self._cluster.nodes[self.denied_client_count // 2 % 2])

    async def deny_and_roll_back(self) -> None:
        """Deny a client in both policy files, and then restore the versions that approve it."""
        user, nodes = self._select_next_user(), self._cluster.nodes
        older_policies = {node: node.policy_path.read_text() for node in nodes}
        if not await self._deny_live_client(user, nodes[0]):
            return
        if not await self._run_deny_command(user, nodes[1]):
            return
        for node in nodes:
            await node.wait_for_policy()
        await self._traffic.send_to_all_routes(user, REQUEST_COUNT)
        for node, policy in older_policies.items():
            write_atomically(node.policy_path, policy)
            await node.wait_for_policy()
        self.responses_after_rollback += await self._traffic.send_to_all_routes(user, REQUEST_COUNT)

    async def deny_and_restart(self) -> None:
        """Deny a client on one replica, and then restart the other, whose file still approves the client."""
        user, cluster = self._select_next_user(), self._cluster
        if await self._deny_live_client(user, cluster.two_worker_node):
            await cluster.restart_node(cluster.one_worker_node, DOWNTIME_SECONDS)
            self.responses_after_restart += await self._traffic.send_to_all_routes(user, REQUEST_COUNT)

    async def deny_and_unblock(self) -> None:
        """End one block with `approve` and another with `reset`."""
        # No background traffic uses this client, so no request is in flight when its block ends.
        user, nodes = User("blockable", "temporarily-blocked", "probe", "ws2"), self._cluster.nodes
        for command in ("approve", "reset"):
            await self._deny_live_client(user, nodes[0])
            # Deploy the edit first, because `reset` keeps the block while any process has another policy.
            await nodes[0].run_command("clients", command, "--file-only", user.client_id)
            write_atomically(nodes[1].policy_path, nodes[0].policy_path.read_text())
            result = await nodes[0].run_command("clients", command, user.client_id)
            if result.status:
                print(f"`clients {command} {user.client_id}` ended with {result}", file=sys.stderr)
            self._traffic.blocked_client_ids.discard(user.client_id)
            self.responses_after_unblock[command] = {
                await self._traffic.send_request(user, node) for node in nodes * 4
            }

    def _select_next_user(self) -> User:
        self.denied_client_count += 1
        return User("blockable", f"blockable-{self.denied_client_count - 1}", "probe", "ws2")

    async def _deny_live_client(self, user: User, node: Node) -> bool:
        """Return whether `clients deny` exited 0. `user` sends requests before and after it."""
        responses = await self._traffic.send_to_all_routes(user, 8)
        if set(responses) != {"live"}:
            self._record_failure(f"{user.client_id} got {dict(responses)} before its denial")
        is_denied = await self._run_deny_command(user, node)
        if is_denied:
            self._traffic.blocked_client_ids.add(user.client_id)
            await self._traffic.send_to_all_routes(user, REQUEST_COUNT)
        return is_denied

    async def _run_deny_command(self, user: User, node: Node) -> bool:
        faults = self._cluster.faults
        options = ["--file-only"] if "file-only-denial" in faults else []
        client_id = "" if "failed-denial" in faults else user.client_id
        result = await node.run_command("clients", "deny", *options, client_id)
        if result.status:
            self._record_failure(f"`clients deny {client_id}` ended with {result}")
        return not result.status

    def _record_failure(self, message: str) -> None:
        self.failed_denial_count += 1
        print(message, file=sys.stderr)
