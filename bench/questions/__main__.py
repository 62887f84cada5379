"""Prints the tables of bench/questions/README.md. Exits with an error if an answer is wrong."""

import asyncio
import os
import subprocess
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import orjson

from bench.processes import LOAD_CORE, BenchError
from bench.questions.environment import Client, start_environment
from bench.questions.probe import time_sample_calls
from bench.questions.questions import QUESTIONS, build_where
from bench.questions.workspace import create_workspace

QUESTION_ROWS, SCAN_ROWS, API_DELAY_SECONDS, PROBE_SECONDS = 2000, 5000, 0.05, 3
HEAVY_QUERY = build_where("createdAt lt 2027", "icp.compositeScore gte 0") | {
    "search": "thread",
    "sort": ["-strength", "person.company"],
}
SCANS = [
    ("No query, for comparison", "approved", {"limit": 1}),
    ("`group_by` month", "approved", {"group_by": ["createdAt:month"]}),
    ("`sort` by date", "approved", {"sort": ["createdAt"]}),
    ("`where`, `search` and `sort`; every row matches", "approved", HEAVY_QUERY),
    ("The same under `hide`", "hidden", HEAVY_QUERY),
]


def count_tokens(texts: list[str]) -> list[int]:
    command = ["node", Path(__file__).with_name("count_tokens.mjs")]
    return list(orjson.loads(subprocess.check_output(command, input=orjson.dumps(texts))))


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells), "|")


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---|" + "--:|" * (len(titles) - 1))


async def measure_questions() -> None:
    workspace = create_workspace(QUESTION_ROWS)
    rows_by_tool = {
        "list_signals": workspace.signals,
        "get_watchlist": workspace.posts,
        "list_sources": workspace.sources["30"],
    }
    print_header("Question", "Calls without", "Tokens without", "Calls with", "Tokens with", "Ratio")
    table = []
    async with start_environment(workspace) as environment:
        for question in QUESTIONS:
            clients, answer = [environment.create_client() for _ in range(2)], question.answer
            expected = answer.compute(rows_by_tool[question.tool])
            without_query = answer.compute(await question.plan_without_query(clients[0]))
            with_query = answer.read(await clients[1].call_tool(question.tool, question.query))
            if not expected or not expected == without_query == with_query:
                raise BenchError(f"{question.text}: {expected=}, {without_query=}, {with_query=}")
            counts = [
                count
                for client in clients
                for count in (len(client.transcript), sum(count_tokens(client.transcript)))
            ]
            table.append([*counts, counts[3] / counts[1]])
            print_row(question.text, *counts, f"{table[-1][-1]:.3f}")
        tools = (await environment.create_client().send_request("tools/list", {}))["tools"]
    *count_medians, ratio_median = map(median, zip(*table, strict=True))
    print_row("**Median**", *map(round, count_medians), f"**{ratio_median:.3f}**")
    inputs = [{key: tool[key] for key in ("name", "description", "inputSchema")} for tool in tools]
    listing_tokens, input_tokens = count_tokens([orjson.dumps(value).decode() for value in (tools, inputs)])
    print(f"\nListing: {listing_tokens:,} tokens. Names, descriptions and input schemas: {input_tokens:,}.\n")


async def time_call(client: Client, tool: str, arguments: dict[str, Any]) -> float:
    start_time = time.perf_counter()
    await client.call_tool(tool, arguments)
    return (time.perf_counter() - start_time) * 1000


async def measure_scans(executor: Executor) -> None:
    print_header("Query", "Time, ms", "CPU, ms", "Added memory, MB", "Other calls: p99, ms", "Slowest, ms")
    workspace = create_workspace(SCAN_ROWS)
    for title, client_id, query in SCANS:
        async with start_environment(workspace, API_DELAY_SECONDS) as environment:
            client, process = environment.create_client(client_id), environment.process
            pending_client = environment.create_client("pending")
            for warm_client in (client, pending_client):
                await warm_client.call_tool("get_icp", {})
            megabytes, cpu_seconds = process.read_peak_megabytes(), process.read_cpu_seconds()
            scan_times = [await time_call(client, "list_signals", query)]
            cpu_milliseconds = (process.read_cpu_seconds() - cpu_seconds) * 1000
            probe = asyncio.get_running_loop().run_in_executor(
                executor, time_sample_calls, environment.url, pending_client.token, PROBE_SECONDS
            )
            while not probe.done():
                scan_times.append(await time_call(client, "list_signals", query))
            other_times = await probe
            figures = (
                median(scan_times),
                cpu_milliseconds,
                process.read_peak_megabytes() - megabytes,
                quantiles(other_times, n=100)[-1],
                max(other_times),
            )
            print_row(title, *map(round, figures))


if __name__ == "__main__":
    os.sched_setaffinity(0, {LOAD_CORE})
    with ProcessPoolExecutor(1) as probe_executor:
        probe_executor.submit(int).result()  # Start its process before any socket is open.
        asyncio.run(measure_questions())
        asyncio.run(measure_scans(probe_executor))
