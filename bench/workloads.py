"""The requests that are timed, each with its expected response."""

from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from bench.backend import ROWS_IN_5_MB, Caller

LATEST_REVISION = "2026-07-28"


@dataclass(frozen=True, eq=False)
class Workload:
    tool: str | None = "list_signals"
    """None selects tools/list."""
    arguments: dict[str, Any] = field(default_factory=lambda: {"limit": 5})
    path: str = "/mcp"
    revision: str = LATEST_REVISION
    caller: Caller = field(default_factory=Caller)
    token_count: int | None = 1
    """The number of tokens in the rotation. With None, no token is sent to a server twice."""
    connection_count: int = 16
    calls_per_round: int = 0
    """If set, a round is this many calls instead of one second."""
    status: int = 200
    outcome: str | None = "live"
    """The expected label in the gateway's metrics."""
    required_text: str = "sig_alder_005"
    forbidden_text: str = '"isError":true'

    def build_headers(self) -> dict[str, str]:
        if self.path != "/mcp":
            return {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/api/v1/signals?limit=5"}
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": self.revision,
        }
        if self.revision == LATEST_REVISION:
            headers |= {"Mcp-Method": self._method} | ({"Mcp-Name": self.tool} if self.tool else {})
        return headers

    def build_body(self) -> bytes:
        if self.path != "/mcp":
            return b""
        params: dict[str, Any] = {"name": self.tool, "arguments": self.arguments} if self.tool else {}
        if self.revision == LATEST_REVISION:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": LATEST_REVISION,
                "io.modelcontextprotocol/clientCapabilities": {},
            }
        return orjson.dumps({"jsonrpc": "2.0", "id": 1, "method": self._method, "params": params})

    def is_expected_response(self, status: int, body: bytes) -> bool:
        return (
            status == self.status
            and self.required_text.encode() in body
            and self.forbidden_text.encode() not in body
        )

    @property
    def _method(self) -> str:
        return "tools/call" if self.tool else "tools/list"


def _build_rows_workload(count: int) -> Workload:
    return Workload(arguments={"limit": count}, required_text=f"sig_alder_{count:03}")


def _build_error_workload(outcome: str, required_text: str, **overrides: Any) -> Workload:
    return Workload(
        outcome=outcome, required_text=required_text, forbidden_text="structuredContent", **overrides
    )


FIVE_ROWS = _build_rows_workload(5)
FIVE_ROWS_2025 = replace(FIVE_ROWS, revision="2025-11-25")
HUNDRED_ROWS = _build_rows_workload(100)
# Calls in flight when a round ends use CPU but are not counted, so slow calls use one connection.
THOUSAND_ROWS = replace(_build_rows_workload(1000), connection_count=1)
FIVE_MB = replace(_build_rows_workload(ROWS_IN_5_MB), connection_count=1, calls_per_round=5)
FIVE_MB_TRUNCATED = replace(FIVE_MB, required_text="truncation")
HUNDRED_ROWS_SERIAL = replace(HUNDRED_ROWS, connection_count=1)
HIDE = replace(HUNDRED_ROWS, caller=Caller("hidden"), forbidden_text="linkedinUrl")
SAMPLE = Workload(
    caller=Caller("newcomer"), outcome="sample", required_text='"mode":"sample"', forbidden_text="sig_alder"
)
TOOLS_LIST = Workload(tool=None, outcome=None, required_text="inputSchema")
GUARD = Workload(path="/forward-auth", outcome="rest_ok", required_text="")
GUARD_CEILING = replace(GUARD, caller=Caller("narrow"))
FIELDS = {
    rows: replace(
        rows,
        arguments=rows.arguments | {"fields": ["id", "strength", "person.linkedinUrl"]},
        forbidden_text="postPreview",
    )
    for rows in (FIVE_ROWS, HUNDRED_ROWS)
}

REGISTRATIONS = Workload(caller=Caller("claude-{n}"), token_count=10_000)
NEW_TOKENS = Workload(
    caller=Caller("https://connector.example/new/client.json"), token_count=None, calls_per_round=1500
)
URL_CLIENT = Workload(caller=Caller("https://connector.example/one/client.json"))
DISTINCT_CALLERS = Workload(caller=Caller("https://connector.example/{n}/client.json"), token_count=10_000)

SMALL_WRITE, LARGE_WRITE = (
    Workload(
        "run_account_intelligence",
        {"companyUrl": f"https://linkedin.example/company/{slug}"},
        caller=Caller(scopes=("write:intelligence",)),
        required_text="rep_alder_001",
    )
    for slug in ("haulmere", "haulmere-é" * 4500)
)

ONE_RECORD = Workload("get_signal", {"id": "sig_alder_001"}, required_text="sig_alder_001")
GITHUB_RECORD = replace(ONE_RECORD, tool="repos_get", arguments={"owner": "alder", "repo": "signal"})
OTHER_TOOLS = [
    ONE_RECORD,
    Workload("list_sources", {"period": "30"}, required_text="src_alder_4"),
    Workload("get_watchlist", {"limit": 5}, required_text="post_alder_005"),
    Workload("get_icp", {}, required_text="icp_alder"),
]
# Some workloads rotate 1,000 tokens, because one would exceed the request limit and take a cheaper path.
ERRORS = {
    "Invalid arguments": _build_error_workload("invalid_arguments", '"isError":true', arguments={"limit": 0}),
    "A 404 from the API": _build_error_workload(
        "not_found", '"isError":true', tool="get_signal", arguments={"id": "gone"}
    ),
    "Over the rate limit": _build_error_workload(
        "rate_limited", '"isError":true', caller=Caller("throttled"), token_count=1000
    ),
    "A denied client": _build_error_workload(
        "denied", "access_denied", status=403, caller=Caller("denied"), token_count=1000
    ),
    "A missing scope": _build_error_workload(
        "insufficient_scope", "read:signals", status=403, caller=Caller(scopes=("read:icp",))
    ),
    "A forged token": _build_error_workload(
        "bad_signature", "invalid_token", status=401, caller=Caller(forged=True)
    ),
}
