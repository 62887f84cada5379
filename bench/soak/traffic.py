"""The well-behaved callers. Responses are checked against a model of the policy that uses no gateway code."""

import asyncio
import itertools
import random
import re
from collections import Counter
from dataclasses import dataclass

import aiohttp
import orjson

from bench.soak.cluster import CLIENTS_PER_KIND, PILOT_WORKSPACES, Cluster, Node

USER_COUNT, WORKSPACE_COUNT = 2000, 50
USER_KINDS = ["approved", "approved", "key", "pilot", "changing", "blockable", "pending", "unknown", "denied"]
CONNECTION_LOST = "connection lost"
_ROW_OWNER = re.compile(rb"customer:(\w+):")


def encode_tool_call(tool: str, **arguments: object) -> bytes:
    params = {"name": tool, "arguments": arguments}
    return orjson.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})


READ_CALL = encode_tool_call("list_rows", limit=3)
TOOLS_LIST = b'{"jsonrpc":"2.0","id":1,"method":"tools/list"}'
REST_REQUEST = None
"""The `message` value that selects a request to the REST API through nginx."""
MESSAGES = [
    *[READ_CALL] * 52,
    *[encode_tool_call("get_row", id="r1")] * 30,
    *[REST_REQUEST] * 10,
    *[encode_tool_call("add_row", note="hello")] * 2,
    *[TOOLS_LIST] * 2,
    encode_tool_call("list_rows", limit="many"),
    encode_tool_call("get_row", id=".."),
    encode_tool_call("no_such_tool"),
    b"{",
]


@dataclass
class User:
    kind: str
    client_id: str
    subject: str
    workspace: str
    token: str = ""


class Traffic:
    def __init__(self, cluster: Cluster, session: aiohttp.ClientSession) -> None:
        self.cluster, self.session = cluster, session
        self._random, self._row_ids = random.Random(1), itertools.count()
        self.users = [self._create_user(index) for index in range(USER_COUNT)]
        self.call_count = 0
        self.response_counts: dict[str, Counter[str]] = {"/mcp": Counter(), "REST": Counter()}
        self.leak_counts: Counter[str] = Counter()
        self.are_changing_clients_approved = False
        self.approval_count = 0
        """The number of policy versions that have approved the `changing` clients."""
        self.blocked_client_ids: set[str] = set()
        """The clients for which `clients deny` has exited with status 0, until they are approved or reset."""
        self.blocked_request_count = 0

    def _create_user(self, index: int) -> User:
        kind = self._random.choice(USER_KINDS)
        # Each API key has its own client id, and so does each user of an unknown connector.
        client_id = f"{kind}-{index if kind in ('key', 'unknown') else index % CLIENTS_PER_KIND}"
        subject = client_id if kind == "key" else f"user-{index}"
        return User(kind, client_id, subject, f"ws{self._random.randrange(WORKSPACE_COUNT)}")

    def _is_approved(self, user: User) -> bool:
        if user.kind == "pilot":
            return user.workspace in PILOT_WORKSPACES
        if user.kind == "changing":
            return self.are_changing_clients_approved
        return user.kind in ("approved", "key", "blockable", "limited")

    def build_headers(self, user: User) -> dict[str, str]:
        if not user.token:
            workspace = "ws0" if "crossed" in self.cluster.faults else user.workspace
            user.token = self.cluster.issuer.mint_token(user.client_id, user.subject, workspace)
        return {"Authorization": f"Bearer {user.token}", "Content-Type": "application/json"}

    async def send_random_request(self) -> None:
        choice, sample = self._random.choice, self._random.random()
        user = User("forged", "", "", "", "invalid") if sample < 0.01 else choice(self.users)
        node = choice(self.cluster.available_nodes)
        node.in_flight_count += 1
        # Some connections are closed, so that a replacement worker receives new ones.
        await self.send_request(user, node, choice(MESSAGES), close=sample > 0.998)
        node.in_flight_count -= 1

    async def send_to_all_routes(
        self, user: User, request_count: int, node: Node | None = None
    ) -> Counter[str]:
        """Send concurrent requests to /mcp and the REST API, on `node` or both. Count the response kinds."""
        routes = itertools.product([node] if node else self.cluster.nodes, (READ_CALL, REST_REQUEST))
        selected = itertools.islice(itertools.cycle(routes), request_count)
        return Counter(await asyncio.gather(*(self.send_request(user, *route) for route in selected)))

    async def send_request(
        self, user: User, node: Node, message: bytes | None = READ_CALL, *, close: bool = False
    ) -> str:
        """Send one request, count any leak in its response, and return the response's kind."""
        headers = self.build_headers(user) | ({"Connection": "close"} if close else {})
        response_counts = self.response_counts["REST" if message is REST_REQUEST else "/mcp"]
        is_approved, initial_approval_count = self._is_approved(user), self.approval_count
        is_blocked = user.client_id in self.blocked_client_ids
        if message is REST_REQUEST:
            path = f"/rows/r{next(self._row_ids)}"
            request = self.session.get(node.rest_origin + path, headers=headers, ssl=False)
        else:
            path, request = "", self.session.post(node.url, data=message, headers=headers)
        try:
            async with request as response:
                body = await response.read()
        except aiohttp.ClientError:
            response_counts[CONNECTION_LOST] += 1
            return CONNECTION_LOST
        kind = _classify_response(message, response.status, body)
        response_counts[kind] += 1
        self.blocked_request_count += is_blocked
        if owners := set(_ROW_OWNER.findall(body)):
            is_approved |= user.kind == "changing" and initial_approval_count != self.approval_count
            self.leak_counts["unapproved"] += not is_approved
            self.leak_counts["blocked"] += is_blocked
            self.leak_counts["cross-workspace"] += owners != {user.workspace.encode()}
        if kind not in ("tools list", "invalid token", CONNECTION_LOST):
            node.log.expect_audit_line(path or response.headers["X-Request-Id"], is_live=kind == "live")
            self.call_count += 1
        return kind


def _classify_response(message: bytes | None, status: int, body: bytes) -> str:
    if message is REST_REQUEST:
        if b"gateway_unavailable" in body:
            return CONNECTION_LOST
        if kind := {200: "live", 502: "API down"}.get(status):
            return kind
    if status != 200:
        refusals = {401: "invalid token", 403: "refused", 429: "rate limited"}
        return refusals.get(status, "5xx" if status >= 500 else "protocol error")
    if message is TOOLS_LIST:
        return "tools list"
    return "live" if b'"mode":"live"' in body else "sample" if b'"mode":"sample"' in body else "error"
