"""The official MCP clients and two agent frameworks, each in a process of its own.

A script in this directory reads a job as JSON on standard input, lists every page of tools, makes the calls,
and prints `{revision, tools, results, token}`. A job without a token signs in, with `user` at the browser.
With `refresh`, it treats its first token as expired before the calls, and prints that one as `first_token`.
"""

import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness import MODERN_REVISION, ROOT
from tests.interop.programs import NODE_MODULES, require_program, run_program

HANDSHAKE_REVISION = "2025-11-25"
SCRIPT_DIRECTORY = Path(__file__).parent


class ClientError(Exception):
    """The client process failed. The argument is its `ProcessResult`."""


@dataclass
class JobResult:
    revision: str
    tools: list
    results: list
    token: str
    first_token: str | None = None

    @property
    def contents(self):
        """Each result's structured content, which its one text block must repeat."""
        for result in self.results:
            assert not result.get("isError"), result
            assert [json.loads(block["text"]) for block in result["content"]] == [result["structuredContent"]]
        return [result["structuredContent"] for result in self.results]


@dataclass(frozen=True)
class Client:
    name: str
    mode: str

    @property
    def revision(self):
        """The protocol revision that the client should negotiate with the gateway."""
        return HANDSHAKE_REVISION if self.mode == "legacy" else MODERN_REVISION

    def __str__(self):
        return f"{self.name}-{self.mode}"


@dataclass(frozen=True)
class Sdk(Client):
    program: str | Path
    script: str

    async def run_job(self, url, token=None, calls=(), *, env=None, **options):
        """Run a job. `calls` are pairs of a tool's name and its arguments.

        The options of a sign-in are `user`, `refresh` and `redirect_uri`. The TypeScript clients also take
        `state=False` to leave out that parameter.
        """
        job = {"url": url, "token": token, "mode": self.mode, "calls": list(calls)} | options
        return JobResult(**await _run_script(self.program, self.script, job, env))


async def run_framework_job(name, url, token, calls):
    """Return the names of the tools that the agent offers its model, and the text of each call's result."""
    job = {"url": url, "headers": {"Authorization": f"Bearer {token}"}, "calls": list(calls)}
    no_tracing = {
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
        "LANGSMITH_TRACING_V2": "false",
    }
    output = await _run_script(ROOT / ".tools/frameworks/bin/python", f"with_{name}.py", job, no_tracing)
    return output["tools"], output["texts"]


async def _run_script(program, script, job, env):
    process = await run_program(
        require_program(program), SCRIPT_DIRECTORY / script, stdin=json.dumps(job), env=env
    )
    if process.status:
        raise ClientError(process)
    return json.loads(process.stdout)


class Inspector(Client):
    """The MCP Inspector's CLI, which sends one request per run."""

    async def run_job(self, url, token, calls=()):
        initialize_result = await self._send_request(url, token, "initialize")
        # With --strict, a schema that some client would reject is an error.
        listing = await self._send_request(url, token, "tools/list", "--strict")
        results = [
            await self._send_request(
                url, token, "tools/call", "--tool-name", name, "--tool-args-json", json.dumps(arguments)
            )
            for name, arguments in calls
        ]
        return JobResult(initialize_result["protocolVersion"], listing["tools"], results, token)

    async def _send_request(self, url, token, method, *options):
        with TemporaryDirectory() as home:  # It keeps its catalog and its tokens there.
            process = await run_program(
                *(require_program(NODE_MODULES / ".bin/mcp-inspector"), "--cli", url, "--format", "json"),
                *("--protocol-era", self.mode, "--stored-auth-only", "--method", method, *options),
                *("--header", f"Authorization: Bearer {token}"),
                env={"HOME": home},
            )
        result = json.loads(process.stdout or "{}").get("result")
        if result is None or bool(process.status) != result.get("isError", False):
            raise ClientError(process)
        return result


PYTHON_1 = Sdk("python1", "legacy", ROOT / ".tools/mcp1/bin/python", "python1.py")
PYTHON_2 = Sdk("python2", "auto", sys.executable, "python2.py")
TYPESCRIPT_1 = Sdk("typescript1", "legacy", "node", "typescript1.mjs")
TYPESCRIPT_2 = Sdk("typescript2", "auto", "node", "typescript2.mjs")
SDKS = [PYTHON_1, PYTHON_2, TYPESCRIPT_1, TYPESCRIPT_2]
CLIENTS = [
    *SDKS,
    replace(PYTHON_2, mode="legacy"),
    replace(TYPESCRIPT_2, mode="legacy"),
    Inspector("inspector", "legacy"),
    Inspector("inspector", "modern"),
]
FRAMEWORKS = ["openai_agents", "langchain"]
