"""One gateway with its own configuration directory, controlled through its files and its command line."""

import asyncio
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
import yaml

from bench.soak.polling import try_wait_until
from bench.soak.servers import SCOPE, MockApi, MockIssuer
from tests.interop import programs
from tests.ports import allocate_port

STOP_TIMEOUT_SECONDS = 35  # The grace period that the manual recommends.
TOOLS = [
    {"name": "list_rows", "path": "/rows", "arguments": {"limit": {"schema": {"type": "integer"}}}},
    {"name": "get_row", "path": "/rows/{id}", "arguments": {"id": {}}},
    {"name": "add_row", "path": "/rows", "method": "POST", "arguments": {"note": {}}},
    {"name": "slow_rows", "path": "/slow"},
    {"name": "large_rows", "path": "/large"},
    {"name": "duplicated_rows", "path": "/duplicated"},
]


def write_atomically(path: Path, text: str) -> None:
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text(text)
    temporary_path.replace(path)


def _write_yaml(path: Path, value: Any) -> None:
    write_atomically(path, yaml.dump(value, Dumper=yaml.CSafeDumper, sort_keys=False))


class Replica:
    def __init__(self, directory: Path, issuer: MockIssuer, api: MockApi, **config: Any) -> None:
        directory.mkdir()
        self.directory, self.port = directory, allocate_port()
        self.config_path, self.policy_path = directory / "gateway.yaml", directory / "policy.yaml"
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.worker_count: int = config.get("workers", 1)
        # A command reads the liveness locks in TMPDIR to distinguish a killed worker from a silent one.
        self._environment = {"TMPDIR": str(directory.parent)}
        self._config = {
            "listen": f"127.0.0.1:{self.port}",
            "public_url": self.url,
            "auth": {
                "issuer": issuer.url,
                "audiences": ["soak"],
                "claims": {"workspace": "workspace"},
                "key_refresh_seconds": 1,
            },
            "upstream": {"base_url": api.url, "credential": {"type": "same_resource"}, "timeout_seconds": 60},
            "samples": ".",
            "state": "state.sqlite3",
        } | config
        defaults = {"description": "Rows.", "scope": SCOPE, "sample": {"file": "rows.json"}}
        _write_yaml(directory / "tools.yaml", {"tools": [defaults | tool for tool in TOOLS]})
        (directory / "rows.json").write_text('{"data": [{"id": "s1", "owner": "sample"}]}')
        self.write_config()

    def write_config(self, **overrides: Any) -> None:
        _write_yaml(self.config_path, self._config | overrides)

    def write_policy(self, clients: list[dict[str, Any]]) -> None:
        _write_yaml(self.policy_path, {"version": 1, "clients": clients})

    async def run_command(self, *arguments: str) -> programs.ProcessResult:
        return await programs.run_program(
            sys.executable, "-m", "gateway", *arguments, "--config", self.config_path, env=self._environment
        )

    @asynccontextmanager
    async def serve(
        self, stdout: int, faults: Sequence[str] = ()
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """Yield the ready process, and send SIGTERM on exit. `faults` are keys of GATEWAY_PATCHES."""
        program = ["bench.soak.faults", ",".join(faults)] if faults else ["gateway"]
        command = [sys.executable, "-m", *program, "serve", "--config", self.config_path]
        async with programs.start_process(
            *command, env=self._environment, stdout=stdout, limit=1 << 18
        ) as process:
            await self._wait_until_ready(process)
            yield process
            if process.returncode is None:
                process.terminate()
            if not await try_wait_until(lambda: process.returncode is not None, STOP_TIMEOUT_SECONDS):
                process.kill()

    async def _wait_until_ready(self, process: asyncio.subprocess.Process) -> None:
        async with aiohttp.ClientSession() as session, asyncio.timeout(120):
            while process.returncode is None:
                with suppress(aiohttp.ClientError):
                    async with session.get(self.url.replace("/mcp", "/readyz")) as response:
                        if response.ok:
                            return
                await asyncio.sleep(0.1)
        sys.exit(f"The gateway exited with status {process.returncode} before it was ready.")
