"""The test harness: config files, a mock API, a gateway on loopback and an MCP client for it."""

import asyncio
import itertools
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import yaml
from aiohttp import web

from gateway.demo.api import MockApi
from tests.demo.intelligence_api import add_intelligence_operations

ROOT = Path(__file__).parents[1]
MODERN_REVISION = "2026-07-28"
REVISIONS = [MODERN_REVISION, "2025-11-25", "2025-06-18", "2025-03-26"]
READ_SCOPES = ["read:icp", "read:signals", "read:sources", "read:watchlist"]
POLICY = {
    "version": 1,
    "approval_url": "https://signalraven.example/developers",
    "clients": [
        {"id": "approved", "state": "approved"},
        {"id": "pending", "state": "pending"},
        {"id": "denied", "state": "denied"},
    ],
}


def deep_merge(base, overrides):
    """Merge `overrides` into a copy of `base` recursively. A value of None removes its key."""
    result = dict(base)
    for key, value in overrides.items():
        are_mappings = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = deep_merge(base[key], value) if are_mappings else value
    return {key: value for key, value in result.items() if value is not None}


async def wait_until(condition):
    """Poll `condition`, which may be async, and return its first truthy result. Time out after 30 s."""
    async with asyncio.timeout(30):
        while True:
            result = condition()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.01)


class Site:
    """A directory with the files that `init` writes, configured for loopback."""

    def __init__(self, directory, issuer_url="http://127.0.0.1:9", api_url="http://127.0.0.1:9", port=0):
        for name in ("config", "sample_data"):
            shutil.copytree(ROOT / name, directory / name)
        self.directory = directory
        self.samples = directory / "sample_data"
        self.config, self.policy, self.tools = (
            directory / "config" / f"{name}.yaml" for name in ("gateway", "policy", "tools")
        )
        self.port = port
        self.origin = f"http://127.0.0.1:{port}"
        self.url = f"{self.origin}/mcp"
        self._config = {
            "listen": f"127.0.0.1:{port}",
            "public_url": self.url,
            "auth": {"issuer": issuer_url, "claims": {"workspace": "ext.workspace_id"}},
            "upstream": {"base_url": api_url, "credential": {"type": "same_resource"}},
            "drain_seconds": 0,
        }
        self.write_config({})
        self.write_policy({})

    def write_config(self, overrides):
        self.config.write_text(yaml.safe_dump(deep_merge(self._config, overrides)))

    def write_policy(self, policy):
        """Replace the policy file atomically. `policy` is its text, or overrides for POLICY."""
        text = (
            policy if isinstance(policy, str) else yaml.safe_dump(deep_merge(POLICY, policy), sort_keys=False)
        )
        temporary_path = self.policy.with_suffix(".draft")
        temporary_path.write_text(text)
        temporary_path.replace(self.policy)

    def write_tools(self, tools, fixtures=None):
        self.tools.write_text(yaml.safe_dump({"tools": tools}, sort_keys=False))
        for name, body in (fixtures or {}).items():
            (self.samples / name).write_text(json.dumps(body))


class RecordingApi(MockApi):
    """A MockApi that records each request in `requests`. If `handler` is set, it replaces every route."""

    def __init__(self, issuer_url):
        super().__init__(issuer_url)
        add_intelligence_operations(self)
        self.url = ""
        self.requests = []
        self.handler = None

        @web.middleware
        async def record_request(request, handler):
            await request.read()
            self.requests.append(request)
            return await (self.handler or handler)(request)

        self.app.middlewares.insert(0, record_request)

    def set_response(self, body=b"", status=200, **headers):
        """Respond to every request with `body`: bytes, or a value to encode as JSON."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()

        async def handle_request(_request):
            response_headers = {name.replace("_", "-"): value for name, value in headers.items()}
            return web.Response(
                body=content, status=status, headers={"Content-Type": "application/json"} | response_headers
            )

        self.handler = handle_request


@dataclass
class HttpResponse:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def result(self):
        assert self.status == 200, self.body
        return self.json["result"]


class Client:
    def __init__(self, session, url, token, revision=MODERN_REVISION):
        self.session, self.url, self.token, self.revision = session, url, token, revision
        self._ids = itertools.count(1)

    async def send_http(self, method="POST", body=None, headers=None, url=None):
        """Send `body`: bytes, or a value to encode as JSON. A header set to None is omitted."""
        default_headers = {
            "Authorization": self.token and f"Bearer {self.token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        request_headers = deep_merge(default_headers, headers or {})
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        async with self.session.request(
            method,
            url or self.url,
            data=data,
            headers=request_headers,
            skip_auto_headers=default_headers,
            allow_redirects=False,
        ) as response:
            return HttpResponse(response.status, response.headers, await response.read())

    def build_message(self, method, params=None):
        """Return a JSON-RPC request and the headers that `self.revision` requires."""
        params, headers = dict(params or {}), {}
        if self.revision != "2025-03-26":
            headers["MCP-Protocol-Version"] = self.revision
        if self.revision == MODERN_REVISION:
            headers |= {"Mcp-Method": method, "Mcp-Name": params.get("name")}
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": MODERN_REVISION,
                "io.modelcontextprotocol/clientCapabilities": {},
            } | params.get("_meta", {})
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}, headers

    async def send_rpc(self, method, params=None, headers=None):
        message, default_headers = self.build_message(method, params)
        return await self.send_http("POST", message, default_headers | (headers or {}))

    async def send_tool_call(self, tool, /, **arguments):
        return await self.send_rpc("tools/call", {"name": tool, "arguments": arguments})

    async def call_tool(self, tool, /, **arguments):
        """Assert that the call succeeds, and return its structured content."""
        result = (await self.send_tool_call(tool, **arguments)).result
        assert not result.get("isError"), result
        assert [json.loads(block["text"]) for block in result["content"]] == [result["structuredContent"]]
        return result["structuredContent"]

    async def call_tool_expecting_error(self, tool, /, **arguments):
        """Assert that the call returns a tool error, and return its text."""
        result = (await self.send_tool_call(tool, **arguments)).result
        assert result.get("isError") is True, result
        assert "structuredContent" not in result
        return result["content"][0]["text"]


class Deployment:
    """A running gateway. `gateway` is set if it runs in this process, and `process` if in a subprocess."""

    def __init__(self, site, issuer, session, read_log):
        self.site, self.issuer, self.session, self._read_log = site, issuer, session, read_log
        self.url = site.url
        self.gateway = self.process = self.admin_url = None

    def mint_token(self, client_id, subject="user_alder", workspace="ws_alder", scopes=READ_SCOPES, **claims):
        return self.issuer.mint_token(client_id, subject, workspace, scopes, **{"aud": [self.url]} | claims)

    def create_client(self, client_id, revision=MODERN_REVISION, **claims):
        return self.create_client_with_token(self.mint_token(client_id, **claims), revision)

    def create_client_with_token(self, token, revision=MODERN_REVISION):
        return Client(self.session, self.url, token, revision)

    def read_partial_log(self, *events):
        *complete_lines, _partial_line = self._read_log().split("\n")
        # After a worker is killed during a write, the next writer emits a newline to end any partial line.
        # That can produce an empty line.
        lines = [json.loads(line) for line in complete_lines if line or not self.process]
        return [line for line in lines if not events or line["event"] in events]

    def read_log(self, *events):
        """Return the log lines of `events`, or all. A subprocess buffers its log, so it must have exited."""
        assert not self.process or self.process.returncode is not None, "call stop() or wait_for_log()"
        return self.read_partial_log(*events)

    async def wait_for_log(self, event, count=1):
        return await wait_until(lambda: len(lines := self.read_partial_log(event)) >= count and lines)

    def read_audit_log(self):
        return self.read_log("tool_call", "refused")

    async def reload_files(self):
        await self.gateway.reloader.apply_pending_changes()

    async def stop(self):
        """Terminate the subprocess, and return its exit status."""
        self.process.terminate()
        return await self.process.wait()
