"""Helpers shared by the tests: state, metrics, raw HTTP and worker processes."""

import asyncio
import json
import os
import time
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from gateway.policy.blocks import Block
from gateway.policy.selector import ClientSelector
from gateway.state.location import StateLocation
from gateway.state.store import Store

UNLIMITED_RATES = {"rate_limits": {"live": "1000000/minute", "sample": "1000000/minute"}}
WRITE_METHODS = ["POST", "PUT", "PATCH", "DELETE"]
# One tool for each method, named after it.
NOTES_CATALOG = {
    "tools": [
        {
            "name": method,
            "description": "A note.",
            "scope": "read:icp",
            "method": method,
            "path": "/notes",
            "arguments": {"text": {}},
            "sample": {"file": "notes.json"},
        }
        for method in ["GET", *WRITE_METHODS]
    ],
    "fixtures": {"notes.json": {"data": {"id": "note_sample"}}},
}


def create_block(kind, value, workspaces=(), subjects=(), **details):
    return Block(ClientSelector(kind, (value,), workspaces, subjects), **details)


def open_store(path_or_url):
    return Store(StateLocation.parse(str(path_or_url)))


async def avoid_day_rollover():
    """Sleep past midnight UTC if it is near, so that no daily rate window ends during the test."""
    if (remaining_seconds := -time.time() % 86400) < 60:
        await asyncio.sleep(remaining_seconds + 1)


def block_api_responses(api):
    """Make the API delay each response until the returned event is set."""
    release = asyncio.Event()

    async def handle_request(_request):
        await release.wait()
        return web.json_response({"data": "done"})

    api.handler = handle_request
    return release


async def fetch_status(gateway, path):
    async with gateway.session.get(gateway.site.origin + path) as response:
        return response.status


async def scrape_metrics(gateway):
    async with gateway.session.get(f"{gateway.admin_url}/metrics") as response:
        families = text_string_to_metric_families(await response.text())
        return [sample for family in families for sample in family.samples]


async def read_metric(gateway, name, **labels):
    samples = await scrape_metrics(gateway)
    return sum(
        sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
    )


def build_call_body(tool="get_icp", **arguments):
    params = {"name": tool, "arguments": arguments}
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()


def build_request_head(token, *header_lines):
    """Return the request line and headers of a POST to /mcp."""
    default_lines = ["POST /mcp HTTP/1.1", "Host: gateway", "Content-Type: application/json"]
    return "\r\n".join([*default_lines, f"Authorization: Bearer {token}", *header_lines, "", ""]).encode(
        "latin-1"
    )


def build_raw_request(token, body, *header_lines):
    return build_request_head(token, f"Content-Length: {len(body)}", *header_lines) + body


async def copy_stream(reader, writer):
    try:
        while data := await reader.read(1 << 16):
            writer.write(data)
    finally:
        writer.close()


@asynccontextmanager
async def open_raw_connection(gateway, data=b""):
    """Open a TCP connection, send `data`, and yield the reader and writer. Close it on exit."""
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(gateway.url).port)
    writer.write(data)
    try:
        yield reader, writer
    finally:
        writer.close()


async def send_raw_request(gateway, data):
    """Send `data` on a new connection, and return the status code of the response."""
    async with open_raw_connection(gateway, data) as (reader, _):
        return int((await reader.readline()).split()[1])


def send_signal(pids, signal_number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal_number)


async def wait_for_worker_pids(gateway, start_count):
    """Wait until `start_count` workers have started listening, and return the pids of the live ones."""
    pids = [line["pid"] for line in await gateway.wait_for_log("listening", start_count)]
    dead_pids = [line["dead_pid"] for line in gateway.read_partial_log("worker_replaced")]
    return [pid for pid in pids if pid not in dead_pids]
