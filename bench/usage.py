"""Times usage reports on 400 days of 50 connectors and 2,000 workspaces: `python -m bench.usage`.

Each workspace has 3 connectors, the popular ones more often, and uses each on half of the days with 4 tools.
That is 12,000 cells a day and 4.8 million in all. One more workspace uses every connector on every day. It
needs nginx, Valkey or Redis, and the `dev` extra.
"""

import asyncio
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from statistics import median

import aiohttp
import yaml
from redis import Redis
from typer.testing import CliRunner

from bench.approvals import API_HEADERS, REPEAT_COUNT, start_valkey, write_console_files
from bench.backend import Backend, start_backend
from bench.environments import ROOT
from bench.processes import SERVER_CORE, BenchError, Process, find_free_port, start_server
from gateway.approvals.usage import get_retained_range
from gateway.auth.caller import Identity
from gateway.cli import app
from gateway.state.backends.base import NEVER_EXPIRES, Row
from gateway.state.connectors.records import Activity, Batch
from gateway.state.location import StateLocation
from gateway.state.store import Store
from gateway.state.usage.counts import Counts, DayUsage, sum_counts
from gateway.state.usage.tables import SHARD_COUNT, get_shard_address, get_totals_address
from tests.browser import Browser

DAY_COUNT, DISTINCT_DAY_COUNT = 400, 10
CONNECTOR_IDS = [f"vendor-{index}" for index in range(50)]
WORKSPACES = [f"ws_{random.Random(index).getrandbits(64):016x}" for index in range(2000)]
BUSIEST_WORKSPACE = "ws_busiest"
TOOLS = [tool["name"] for tool in yaml.safe_load((ROOT / "config/tools.yaml").read_bytes())["tools"]]


def generate_day(day: date, pairs: Sequence[tuple[str, str]]) -> DayUsage:
    generator, cells = random.Random(day.toordinal()), {}
    for connector_id, workspace in pairs:
        if workspace == BUSIEST_WORKSPACE or generator.random() < 0.5:
            for tool in generator.sample(TOOLS, 4):
                call_count = 1 + int(generator.expovariate(0.2))
                row_count, has_failure = call_count * generator.randrange(1, 50), generator.random() < 0.05
                cells[connector_id, workspace, tool] = list(
                    Counts(call_count, row_count, failed=int(has_failure))
                )
    return DayUsage(day, cells)


def list_pairs() -> list[tuple[str, str]]:
    generator, weights = random.Random(0), [1000 // rank for rank in range(1, len(CONNECTOR_IDS) + 1)]
    pairs = [(connector_id, BUSIEST_WORKSPACE) for connector_id in CONNECTOR_IDS]
    for workspace in WORKSPACES:
        candidates = dict.fromkeys(generator.choices(CONNECTOR_IDS, weights, k=20))
        pairs += ((connector_id, workspace) for connector_id in list(candidates)[:3])
    return pairs


async def fill_store(state: str, today: date) -> int:
    """Return the live rows of the last 31 days.

    The oldest DISTINCT_DAY_COUNT days go through the gateway's own batches, and the later ones repeat them.
    """
    store, pairs, row_counts = Store(StateLocation.parse(state)), list_pairs(), []
    for connector_id in CONNECTOR_IDS:
        workspaces = {workspace: 1 for each, workspace in pairs if each == connector_id}
        caller, now = Identity(connector_id, "user", None, {}), time.time()
        activity = Activity(connector_id, caller, now, now, calls={"live": 1}, workspaces=workspaces)
        await store.connectors.record_batch(Batch([activity], []))
    days = [today - timedelta(days_ago) for days_ago in reversed(range(DAY_COUNT))]
    for day in days[:DISTINCT_DAY_COUNT]:
        usage = generate_day(day, pairs)
        row_counts.append(sum_counts(usage.cells.values()).live_rows)
        await store.connectors.record_batch(Batch([], [], usage))
    for index, day in enumerate(days[DISTINCT_DAY_COUNT:]):
        row_counts.append(row_counts[index])
        await _copy_day(store, days[index], day)
    await store.close()
    return sum(row_counts[-31:])


async def _copy_day(store: Store, source_day: date, target_day: date) -> None:
    sources, targets = (
        [get_totals_address(day), *(get_shard_address(day, index) for index in range(SHARD_COUNT))]
        for day in (source_day, target_day)
    )
    await store.backend.update_rows(
        str(target_day),
        sources,
        lambda stored: {
            target: Row(stored[source], NEVER_EXPIRES)
            for source, target in zip(sources, targets, strict=True)
        },
    )


async def measure_row(
    title: str,
    read_output: Callable[[], Awaitable[str]],
    expected: str,
    read_cpu_seconds: Callable[[], float],
) -> None:
    wall_times, cpu_times = [], []
    for _ in range(REPEAT_COUNT):
        initial_cpu, started = read_cpu_seconds(), time.perf_counter()
        output = await read_output()
        wall_times.append(time.perf_counter() - started)
        cpu_times.append(read_cpu_seconds() - initial_cpu)
        if expected not in output:
            raise BenchError(f"{title}: the output lacks {expected!r}")
    values = (median(wall_times), max(wall_times), median(cpu_times))
    print(f"| {title} | {' | '.join(f'{each * 1000:,.0f} ms' for each in values)} |", flush=True)


async def measure_console(gateway: Process, admin_port: int, month_total: str) -> None:
    month_start = get_retained_range(time.time())[1] - timedelta(30)
    pages = {
        "Usage page, a month": ("/usage?since=30d", month_total),
        "The same by workspace": ("/usage?since=30d&by=workspace", month_total),
        "Usage page, 400 days": ("/usage?since=400d", "Others (44)"),
        "A workspace's page, 400 days": (f"/workspace?id={WORKSPACES[0]}", "Deny here"),
        "The busiest workspace's page": (f"/workspace?id={BUSIEST_WORKSPACE}", "Others (44)"),
        "A connector's page": ("/connector?id=vendor-0", "Show as a table"),
        "Search for a workspace": (f"/connectors?q={WORKSPACES[0][:9]}", WORKSPACES[0]),
        "API: a month's usage": (f"/api/v1/usage?since={month_start}", "vendor-49"),
        "API: the same by workspace": (f"/api/v1/usage?since={month_start}&group_by=workspace", "live_rows"),
        "API: the busiest workspace's connectors": (
            f"/api/v1/workspaces/{BUSIEST_WORKSPACE}/connectors",
            "vendor-49",
        ),
    }
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
        browser = Browser(session, f"http://127.0.0.1:{admin_port}")
        await browser.sign_in()

        async def fetch_page(path: str) -> str:
            return str((await browser.send_request("GET", path, headers=API_HEADERS)).html)

        for title, (path, expected) in pages.items():
            await measure_row(title, partial(fetch_page, path), expected, gateway.read_cpu_seconds)


async def measure_commands(config_path: Path, month_total: str) -> None:
    """Time each command in this process, and in a new one, which must also start Python and import."""
    commands = {
        "usage --since 30d": month_total,
        "usage --since 30d --by workspace": month_total,
        f"clients list --workspace {WORKSPACES[0]}": "approved",
    }
    for command, expected in commands.items():
        arguments, title = (
            [*command.split(), "--config", str(config_path)],
            command.replace(WORKSPACES[0], "W"),
        )
        run_here = partial(asyncio.to_thread, _invoke_command, arguments)
        await measure_row(f"`{title}`, once loaded", run_here, expected, time.process_time)
        run_child = partial(asyncio.to_thread, _spawn_command, arguments)
        await measure_row(f"`{title}`, a new process", run_child, expected, _read_child_cpu_seconds)


def _invoke_command(arguments: list[str]) -> str:
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def _spawn_command(arguments: list[str]) -> str:
    command = [sys.executable, "-m", "gateway", *arguments]
    # An installed package has bytecode, which a checkout may lack. The first run writes it.
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": f"{arguments[-1]}.cache",
    }
    return subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout


def _read_child_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure_store(directory: Path, backend: Backend, state: str, month_total: str) -> None:
    ports = find_free_port(), find_free_port()
    entries = [{"id": each, "name": each.title(), "state": "approved"} for each in CONNECTOR_IDS]
    config_path = write_console_files(directory, backend, state, ports, entries)
    print("| Work | Median | Slowest | CPU, median |\n|---|--:|--:|--:|")
    command = [sys.executable, "-m", "gateway", "serve", "--config", str(config_path)]
    with start_server(command, SERVER_CORE, ports[0], directory / "log") as gateway:
        asyncio.run(measure_console(gateway, ports[1], month_total))
    asyncio.run(measure_commands(config_path, month_total))


def main(directory: Path) -> None:
    sqlite_path, (_, today) = directory / "state.sqlite3", get_retained_range(time.time())
    with start_valkey(directory) as valkey_url, start_backend(directory) as backend:
        states = {"SQLite": str(sqlite_path), "Valkey": valkey_url}
        [month_total] = {f"{asyncio.run(fill_store(state, today)):,}" for state in states.values()}
        with Redis.from_url(valkey_url) as server:
            sizes = {"SQLite": sqlite_path.stat().st_size, "Valkey": server.info("memory")["used_memory"]}
        for name, state in states.items():
            print(f"\n{name}, {sizes[name] / 1e6:.0f} MB\n", flush=True)
            measure_store(directory / name, backend, state, month_total)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
