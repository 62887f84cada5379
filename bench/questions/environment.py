"""Runs the gateway with the shipped catalog in a subprocess, in front of the demo's API and issuer."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import orjson
import yaml
from aiohttp import web

from bench.environments import ROOT
from bench.processes import SERVER_CORE, BenchError, Command, Process, find_free_port, start_server
from gateway.demo.api import MockApi
from gateway.demo.issuer import Issuer
from gateway.demo.workspaces import Workspace

_SCOPES = ("read:icp", "read:signals", "read:sources", "read:watchlist")
_POLICY = {
    "version": 1,
    "rate_limits": {"live": "1000000/minute", "sample": "1000000/minute"},
    "clients": [
        {"id": "approved", "state": "approved"},
        {"id": "hidden", "state": "approved", "hide": ["person.linkedinUrl", "postPreview"]},
    ],
}


@dataclass
class Client:
    session: aiohttp.ClientSession
    url: str
    token: str
    transcript: list[str] = field(default_factory=list)
    """The arguments and the result of each call, as a model writes and reads them."""

    async def send_request(self, method: str, params: dict[str, Any]) -> Any:
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {"Authorization": f"Bearer {self.token}"}
        async with self.session.post(self.url, json=message, headers=headers) as response:
            if "result" not in (body := orjson.loads(await response.read())):
                raise BenchError(f"{method} failed with {response.status}: {body}")
            return body["result"]

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        result = await self.send_request("tools/call", {"name": name, "arguments": arguments})
        text = result["content"][0]["text"]
        if result.get("isError") or not result["structuredContent"].get("scan", {}).get("complete", True):
            raise BenchError(f"{name} failed or is incomplete: {text[:500]}")
        self.transcript.append(orjson.dumps(arguments).decode() + text)
        return result["structuredContent"]


@dataclass(frozen=True)
class Environment:
    process: Process
    session: aiohttp.ClientSession
    issuer: Issuer
    url: str

    def create_client(self, client_id: str = "approved") -> Client:
        return Client(self.session, self.url, self.issuer.mint_token(client_id, "user", "ws_alder", _SCOPES))


@asynccontextmanager
async def start_environment(
    workspace: Workspace, list_delay_seconds: float = 0, program: Command = (sys.executable, "-m", "gateway")
) -> AsyncIterator[Environment]:
    """The API delays each page of signals by `list_delay_seconds`."""

    @web.middleware
    async def delay_signals(request: web.Request, handler: Any) -> Any:
        if request.path.endswith("/signals"):
            await asyncio.sleep(list_delay_seconds)
        return await handler(request)

    async with AsyncExitStack() as stack:
        directory, port = Path(stack.enter_context(TemporaryDirectory())), find_free_port()
        url = f"http://127.0.0.1:{port}/mcp"
        issuer = Issuer([url])
        issuer.url = await _serve_app(stack, issuer.app)
        api = MockApi(issuer.url)
        api.workspaces["ws_alder"] = workspace
        api.app.middlewares.append(delay_signals)
        config = {
            "listen": f"127.0.0.1:{port}",
            "public_url": url,
            "auth": {"issuer": issuer.url, "claims": {"workspace": "ext.workspace_id"}},
            "upstream": {
                "base_url": await _serve_app(stack, api.app),
                "credential": {"type": "same_resource"},
            },
            "tools": str(ROOT / "config/tools.yaml"),
            "samples": str(ROOT / "sample_data"),
            "state": "state/gateway.sqlite3",
            "drain_seconds": 0,
        }
        (directory / "gateway.yaml").write_text(yaml.safe_dump(config))
        (directory / "policy.yaml").write_text(yaml.safe_dump(_POLICY))
        command = [*program, "serve", "--config", directory / "gateway.yaml"]
        # The gateway becomes ready only once this event loop has served it the issuer's keys.
        server = start_server(command, SERVER_CORE, port, directory / "log")
        process = await asyncio.to_thread(stack.enter_context, server)
        session = await stack.enter_async_context(aiohttp.ClientSession())
        yield Environment(process, session, issuer, url)


async def _serve_app(stack: AsyncExitStack, app: web.Application) -> str:
    runner, port = web.AppRunner(app, access_log=None), find_free_port()
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", port).start()
    return f"http://127.0.0.1:{port}"
