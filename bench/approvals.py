"""Times the console and the admin API with 10,000 connectors: `python -m bench.approvals`.

2,000 of the connectors are approved by redirect URI, and one of those has 200,000 registrations. 2,000
pending ones have an application and a request. A probe makes live MCP calls throughout. CPU time is shown
beside wall-clock time, which also depends on the machine's other load. It needs nginx, Valkey or Redis, and
the `dev` extra.
"""

import asyncio
import shutil
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import aiohttp
import yaml

from bench.backend import REDIRECT_URI, Backend, Caller, start_backend
from bench.deployments import Deployment
from bench.processes import SERVER_CORE, BenchError, Process, find_free_port, start_server
from gateway.auth.caller import Identity, Registration
from gateway.policy.known_connectors import KnownConnectors
from gateway.state.backup.transfer import export_state, import_state
from gateway.state.connectors.recorder import MAX_BUFFERED_CLIENTS, ActivityRecorder
from gateway.state.connectors.records import Outcome
from gateway.state.location import StateLocation
from gateway.state.store import StateError, Store
from tests.admin.api.helpers import API_CONFIG, TOKENS
from tests.applications import create_application
from tests.browser import Browser
from tests.harness import Client
from tests.valkey import ValkeyServer

CONNECTOR_COUNT, APPROVED_COUNT, REGISTRATION_COUNT = 10_000, 2_000, 200_000
APPLICATION_COUNT = 2_000
PROBE_INTERVAL_SECONDS, REPEAT_COUNT = 0.005, 5
API_HEADERS = {"Authorization": f"Bearer {TOKENS['approver']}"}
POPULAR_ID = "popular"
APPROVED_URIS = {POPULAR_ID: REDIRECT_URI} | {
    f"vendor-{index}": f"https://vendor-{index}.example/oauth/callback" for index in range(1, APPROVED_COUNT)
}
PAGES = {
    "Overview": ("/", "8,000 pending"),
    "Connectors, page 200": ("/connectors?page=200", "Page 200 of 400"),
    "Search": ("/connectors?q=agent+4777", "client:visitor-4777"),
    "A pending connector": ("/connector?id=client:visitor-4777", "list_signals"),
    "An applicant": ("/connector?id=client:visitor-9777", "Claimed by the applicant"),
    "The popular connector": (f"/connector?id={POPULAR_ID}", "200,000 registrations"),
    "One of its registrations": ("/connector?client_id=claude-77", "One client id of"),
    "History": ("/history?q=visitor", "History"),
    "Processes": ("/processes", "Newest"),
    "API: 100 pending connectors": ("/api/v1/connectors?state=pending", "client:visitor-2001"),
    "API: one connector": (f"/api/v1/connectors/{POPULAR_ID}", '"approved"'),
}
API_CHANGES = {
    "API: a workspace's denial": ("PUT", "/api/v1/workspaces/ws_{}/denials/vendor-1"),
    "API: an approval": ("POST", "/api/v1/connectors/client:visitor-30{}1/approve"),
    "API: a denial": ("POST", "/api/v1/connectors/vendor-10{}/deny"),
}


def iterate_callers() -> Iterator[tuple[str | None, str, str | None]]:
    """Yield each client's policy connector, id and redirect URI. The approved ones call first."""
    for connector_id, uri in APPROVED_URIS.items():
        yield connector_id, "claude-0" if connector_id == POPULAR_ID else f"{connector_id}-user", uri
    for index in range(APPROVED_COUNT, CONNECTOR_COUNT):
        yield None, f"visitor-{index}", None if index % 2 else f"https://visitor-{index}.example/callback"
    for index in range(1, REGISTRATION_COUNT):
        yield POPULAR_ID, f"claude-{index}", REDIRECT_URI


async def fill_store(location: StateLocation) -> None:
    """Use the gateway's own recorder, so that the records match those of real calls."""

    def raise_error(error: StateError) -> None:
        raise BenchError("cannot write the connector records") from error

    store, known_connectors = Store(location), KnownConnectors()
    recorder = ActivityRecorder(store, raise_error)
    for index, (policy_id, client_id, uri) in enumerate(iterate_callers(), 1):
        registration = Registration((uri,), name="A connector") if uri else None
        caller = Identity(client_id, "user", f"ws_{index % 5000}", {}, f"user_{index}", registration)
        connector_id = policy_id or known_connectors.identify_unlisted(caller)
        outcome: Outcome = "live" if policy_id else "sample"
        name = f"Agent {index - 1}"
        recorder.record_request(
            caller, connector_id, outcome, not policy_id, "list_signals", name, time.time()
        )
        if not policy_id and index > CONNECTOR_COUNT - APPLICATION_COUNT:
            application = create_application(connector_id, caller=caller)
            await store.applications.add_application(application)
            await store.applications.add_request(connector_id, caller, application.requester)
        if index % MAX_BUFFERED_CLIENTS == 0:
            await recorder.flush()
    await recorder.flush()
    await store.close()


async def copy_store(source_state: str, target_state: str) -> None:
    source, target = (Store(StateLocation.parse(each)) for each in (source_state, target_state))
    with tempfile.TemporaryFile() as file:
        await export_state(source, file)
        await import_state(target, file)
    await asyncio.gather(source.close(), target.close())


async def check_approved_records(location: StateLocation) -> None:
    store = Store(location)
    summaries = {
        each.id: each for each in await store.connectors.list_summaries() if each.id in APPROVED_URIS
    }
    await store.close()
    if len(summaries) != APPROVED_COUNT or summaries[POPULAR_ID].client_count != REGISTRATION_COUNT:
        raise BenchError("the store has lost an approved connector or a registration")
    print(f"\nAll {len(summaries):,} approved connectors are on record.")


class ConsoleBenchmark:
    def __init__(self, gateway: Process, browser: Browser, mcp_client: Client) -> None:
        self._browser, self._mcp_client = browser, mcp_client
        # `Process.read_cpu_seconds` is too slow to run around each call, and there is only one worker.
        self._read_cpu_seconds = partial(time.clock_gettime, ~gateway.pid << 3 | 2)
        self._cpu_seconds_per_call = 0.0

    async def run(self) -> None:
        await self._browser.sign_in()
        self._cpu_seconds_per_call = median([(await self._measure_call())[1] for _ in range(100)])
        print("| Work | Median | Slowest | CPU, median | CPU, most | Slowest call | CPU in a call, most |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        scrape = partial(self._fetch_page, "/metrics", "gateway_pending_clients 8000")
        await self._measure_row("`/metrics`, the first read after the start", [scrape])
        for title, (path, text) in PAGES.items():
            await self._measure_row(title, [partial(self._fetch_page, path, text)] * REPEAT_COUNT)
        await self._measure_row(
            "An approval, with two pages", [partial(self._approve_in_console, "visitor-2001")]
        )
        await self._measure_row(
            "Overview, just after that", [partial(self._fetch_page, "/", "7,999 pending")]
        )
        await self._measure_row("No page, for 200 ms", [partial(asyncio.sleep, 0.2)] * REPEAT_COUNT)
        for title, (method, path) in API_CHANGES.items():
            changes = [
                partial(self._fetch_page, path.format(index), "in_force", method) for index in range(3)
            ]
            await self._measure_row(title, changes)

    async def _measure_row(self, title: str, operations: Sequence[Callable[[], Awaitable[object]]]) -> None:
        calls: list[tuple[float, float]] = []
        wall_times, cpu_times = [], []
        for operation in operations:
            await asyncio.sleep(0.1)
            initial_cpu, initial_call_count = self._read_cpu_seconds(), len(calls)
            task = asyncio.create_task(_measure_wall_seconds(operation))
            while not task.done():
                calls.append(await self._measure_call())
            wall_times.append(await task)
            probe_cpu = (len(calls) - initial_call_count) * self._cpu_seconds_per_call
            cpu_times.append(max(self._read_cpu_seconds() - initial_cpu - probe_cpu, 0))
        slowest_call = map(max, zip(*calls, strict=True))
        values = (median(wall_times), max(wall_times), median(cpu_times), max(cpu_times), *slowest_call)
        print(f"| {title} | {' | '.join(f'{each * 1000:,.0f} ms' for each in values)} |", flush=True)

    async def _measure_call(self) -> tuple[float, float]:
        """Return the latency of one call, and the CPU time that the gateway used meanwhile."""
        await asyncio.sleep(PROBE_INTERVAL_SECONDS)
        initial_cpu, started = self._read_cpu_seconds(), time.perf_counter()
        if (mode := (await self._mcp_client.call_tool("get_icp"))["mode"]) != "live":
            raise BenchError(f"the probe's call had mode {mode!r}")
        return time.perf_counter() - started, self._read_cpu_seconds() - initial_cpu

    async def _fetch_page(self, path: str, expected: str, method: str = "GET") -> None:
        page = await self._browser.send_request(method, path, headers=API_HEADERS)
        if expected not in page.html:
            raise BenchError(f"{path} returned {page.status} without {expected!r}")

    async def _approve_in_console(self, client_id: str) -> None:
        result = await self._browser.submit_change("approve", client_id)
        if "in_force" not in result.reasons:
            raise BenchError(f"an approval returned {result.status} with {result.reasons}")


async def _measure_wall_seconds(operation: Callable[[], Awaitable[object]]) -> float:
    started = time.perf_counter()
    await operation()
    return time.perf_counter() - started


async def run_benchmark(gateway: Process, backend: Backend, port: int, admin_port: int) -> None:
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
        mcp_client = Client(session, f"http://127.0.0.1:{port}/mcp", backend.get_token(Caller()))
        await ConsoleBenchmark(gateway, Browser(session, f"http://127.0.0.1:{admin_port}"), mcp_client).run()


def write_console_files(
    directory: Path, backend: Backend, state: str, ports: tuple[int, int], entries: Sequence[object]
) -> Path:
    """Write a deployment with a console and the policy `entries`, and return its config's path."""
    config_path = Deployment(block_count=0).write_files(directory, backend.url, *ports)
    config = yaml.safe_load(config_path.read_bytes()) | {"state": state}
    config["admin"] |= API_CONFIG["admin"]
    config_path.write_text(yaml.safe_dump(config), "utf-8")
    policy_path = config_path.with_name("policy.yaml")
    policy = yaml.safe_load(policy_path.read_bytes()) | {"clients": entries}
    policy_path.write_text(yaml.safe_dump(policy, sort_keys=False), "utf-8")
    return config_path


def measure_store(directory: Path, backend: Backend, state: str) -> None:
    ports = find_free_port(), find_free_port()
    entries = [
        {"connector": connector_id, "name": connector_id.title(), "redirect_uris": [uri], "state": "approved"}
        for connector_id, uri in APPROVED_URIS.items()
    ]
    config_path = write_console_files(directory, backend, state, ports, entries)
    command = [sys.executable, "-m", "gateway", "serve", "--config", str(config_path)]
    with start_server(command, SERVER_CORE, ports[0], directory / "log") as gateway:
        asyncio.run(run_benchmark(gateway, backend, *ports))
    asyncio.run(check_approved_records(StateLocation.parse(state)))


@contextmanager
def start_valkey(directory: Path) -> Iterator[str]:
    """Yield the server's URL."""
    valkey = ValkeyServer(shutil.which("valkey-server") or "redis-server", directory)
    valkey.start()
    try:
        yield valkey.url
    finally:
        valkey.stop()


def main(directory: Path) -> None:
    with start_valkey(directory) as valkey_url, start_backend(directory) as backend:
        states = {"SQLite": str(directory / "state.sqlite3"), "Valkey": valkey_url}
        asyncio.run(fill_store(StateLocation.parse(states["SQLite"])))
        asyncio.run(copy_store(*states.values()))
        for name, state in states.items():
            print(f"\n{name}\n", flush=True)
            measure_store(directory / name, backend, state)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
