"""Requests that saturating load cannot repeat. They are sent serially, and timed with the gateway's CPU."""

import asyncio
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlencode

import aiohttp
import orjson

from bench.backend import REDIRECT_URI, Caller
from bench.deployments import Deployment
from bench.environments import Interpreter
from bench.processes import BenchError, Process, send_http_request
from bench.questions.__main__ import HEAVY_QUERY, SCAN_ROWS, time_call
from bench.questions.environment import start_environment
from bench.questions.workspace import create_workspace
from bench.servers import Gateway, Harness
from bench.table import Measurement, Row
from bench.workloads import FIVE_ROWS, HUNDRED_ROWS, SAMPLE, Workload
from gateway.portal.application_form import FIELDS
from tests.interop.issuers.hydra import run_hydra

REQUEST_COUNT = 21
"""For each row. A workspace may have 50 applications, and an address 300 requests a minute."""
CALL_TARGET_MS, PAGE_TARGET_MS, SCAN_TARGET_MS = 50, 200, 1000

_SMALL_CLIENT = {"redirect_uris": [REDIRECT_URI], "token_endpoint_auth_method": "none"}
_LARGE_CLIENT = {
    "redirect_uris": [f"https://vendor.example/{index:050}" for index in range(50)],
    "client_name": "Über " * 50,
    "contacts": [f"{index:0200}@vendor.example" for index in range(10)],
    **dict.fromkeys(
        ("client_uri", "logo_uri", "policy_uri", "tos_uri"), "https://vendor.example/" + "a" * 1000
    ),
}
_SMALL_FORM = {
    "name": "Newcomer",
    "contact": "dev@vendor.example",
    "homepage": "https://vendor.example/",
    "privacy_policy": "https://vendor.example/privacy",
    "purpose": "It summarizes signals.",
}
_LARGE_FORM = {name: text.ljust(FIELDS[name].max_length, "é") for name, text in _SMALL_FORM.items()}

Results = AsyncIterator[tuple[str, int, Measurement]]
"""Each row's title, target in milliseconds and measurement, for one interpreter."""


def measure_each_python(
    time_requests: Callable[[Harness, Interpreter], Results], harness: Harness
) -> Iterator[Row]:
    columns = defaultdict(list)

    async def collect_results() -> None:
        for python in harness.pythons:
            async for title, target, measurement in time_requests(harness, python):
                columns[title, target].append(measurement)

    asyncio.run(collect_results())
    for (title, target), measurements in columns.items():
        yield Row(title, target, " ms", measurements)


async def time_hydra_requests(harness: Harness, python: Interpreter) -> Results:
    directory = Path(tempfile.mkdtemp(dir=harness.directory))
    async with aiohttp.ClientSession() as session, run_hydra(directory, session) as hydra:
        with harness.start_gateway(python, Deployment(hydra_urls=(hydra.url, hydra.admin_url))) as gateway:
            for size, metadata in (("one URI", _SMALL_CLIENT), ("50 URIs and a secret", _LARGE_CLIENT)):
                requests = [partial(_register_client, gateway, metadata)] * REQUEST_COUNT
                yield f"Registration at Hydra, {size}", PAGE_TARGET_MS, _time_requests(gateway, requests)
            for size, workload in (("5 rows", FIVE_ROWS), ("100 rows", HUNDRED_ROWS)):
                clients = [_register_client(gateway, _SMALL_CLIENT) for _ in range(REQUEST_COUNT)]
                tokens = [(await hydra.sign_in(client, "alder"))["access_token"] for client in clients]
                requests = [partial(_call_tool, gateway, workload, token) for token in tokens]
                title = f"A first call with Hydra's opaque token, {size}"
                yield title, CALL_TARGET_MS, _time_requests(gateway, requests)


async def time_applications(harness: Harness, python: Interpreter) -> Results:
    with harness.start_gateway(python, Deployment()) as gateway:
        for size, form in (("short", _SMALL_FORM), ("longest", _LARGE_FORM)):
            requests = []
            body = urlencode(form | {"scopes": Caller().scopes}, doseq=True).encode()
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
            for index in range(REQUEST_COUNT):
                token = harness.backend.get_token(Caller(size), index)
                path = re.findall(
                    r"/mcp/apply\?token=[^\s\"\\]*\w", _call_tool(gateway, SAMPLE, token).decode()
                )[0]
                requests.append(partial(_post_request, gateway, path, body, headers, 303))
            yield f"Submitting an application, {size} form", PAGE_TARGET_MS, _time_requests(gateway, requests)


async def time_queries(harness: Harness, python: Interpreter) -> Results:
    for row_count, target in ((100, CALL_TARGET_MS), (SCAN_ROWS, SCAN_TARGET_MS)):
        program = [python.install_gateway()]
        async with start_environment(create_workspace(row_count), program=program) as environment:
            call = partial(time_call, environment.create_client(), "list_signals", HEAVY_QUERY)
            await call()
            initial_cpu = environment.process.read_cpu_seconds()
            milliseconds = [await call() for _ in range(harness.rounds or 9)]
            measurement = _summarize_requests(environment.process, initial_cpu, milliseconds)
        yield f"A query with `where`, `search` and `sort` on {row_count:,} rows", target, measurement


def _time_requests(gateway: Gateway, requests: Sequence[Callable[[], object]]) -> Measurement:
    """The first request is a warm-up."""
    requests[0]()
    initial_cpu, milliseconds = gateway.process.read_cpu_seconds(), []
    for send_request in requests[1:]:
        start_time = time.perf_counter()
        send_request()
        milliseconds.append((time.perf_counter() - start_time) * 1000)
    return _summarize_requests(gateway.process, initial_cpu, milliseconds)


def _summarize_requests(process: Process, initial_cpu: float, milliseconds: list[float]) -> Measurement:
    cpu_milliseconds = (process.read_cpu_seconds() - initial_cpu) / len(milliseconds) * 1000
    return Measurement(median(milliseconds), f"{cpu_milliseconds:,.1f} ms of CPU")


def _post_request(
    gateway: Gateway, path: str, body: bytes, headers: dict[str, str], expected_status: int
) -> bytes:
    status, response = send_http_request(gateway.port, path, body, headers)
    if status != expected_status:
        raise BenchError(f"{gateway.name} responded to POST {path} with {status} {response[:500]!r}")
    return response


def _register_client(gateway: Gateway, metadata: dict[str, Any]) -> Any:
    headers = {"Content-Type": "application/json"}
    return orjson.loads(_post_request(gateway, "/mcp/register", orjson.dumps(metadata), headers, 201))


def _call_tool(gateway: Gateway, workload: Workload, token: str) -> bytes:
    headers = workload.build_headers() | {"Authorization": f"Bearer {token}"}
    response = _post_request(gateway, workload.path, workload.build_body(), headers, workload.status)
    if not workload.is_expected_response(workload.status, response):
        raise BenchError(f"{gateway.name} responded to {workload.build_body()!r} with {response[:500]!r}")
    return response
