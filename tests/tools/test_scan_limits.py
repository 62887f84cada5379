"""A scan stays within the limits on rows, bytes, time, rate and concurrency."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from gateway.tools import scan
from gateway.tools.scan import Scan
from tests.harness import wait_until
from tests.helpers import avoid_day_rollover
from tests.tools.catalogs import get_audit_outcomes
from tests.tools.paged_api import PAGING_BY_STYLE, make_list_tool, make_rows
from tests.tools.scans import scan_rows


def get_offsets(api):
    return sorted(int(request.query["offset"]) for request in api.requests)


@pytest.mark.parametrize("style", PAGING_BY_STYLE)
async def test_row_limit_is_exact(serve_rows, style):
    for row_count, reason in [(30, None), (31, "row_limit")]:
        gateway = await serve_rows(make_rows(row_count), style, config={"limits": {"scan_rows": 30}})
        assert await scan_rows(gateway) == await scan_rows(gateway, "unlisted") == (30, reason)


@pytest.mark.parametrize(
    ("schema", "page_size"),
    [
        ({}, "100"),
        ({"maximum": 250}, "250"),
        ({"maximum": 2**31}, "1000"),
        ({"enum": [15, 30]}, "30"),
        ({"exclusiveMaximum": 51}, "50"),
    ],
)
async def test_largest_valid_page_size_is_requested(serve_rows, api, schema, page_size):
    tool = make_list_tool()
    tool["arguments"]["limit"] = {"schema": {"type": "integer"} | schema}
    assert await scan_rows(await serve_rows(make_rows(3), tool=tool)) == (3, None)
    assert {request.query["limit"] for request in api.requests} == {page_size}


async def test_byte_limit_also_bounds_the_concurrent_pages(serve_rows, api):
    rows = [row | {"text": "x" * 1000} for row in make_rows(100)]
    gateway = await serve_rows(rows, config={"limits": {"scan_bytes": 25_000}})
    assert (await scan_rows(gateway), get_offsets(api)) == ((30, "byte_limit"), [0, 10, 20])


@pytest.mark.parametrize("hung_start", [0, 20])
async def test_api_timeout_bounds_the_whole_scan(serve_rows, api, advance_clock, hung_start):
    gateway = await serve_rows(make_rows(50), "cursor")
    release = asyncio.Event()

    async def delay_page(start):
        advance_clock(11 - start * 0.4 if start == hung_start else 4)
        if start == hung_start:
            await release.wait()

    api.handler.before_page = delay_page
    if hung_start:
        assert await scan_rows(gateway) == (20, "timeout")
    else:
        await gateway.create_client("approved").call_tool_expecting_error("t", sort=["size"])
        assert get_audit_outcomes(gateway) == ["api_timeout"]
    release.set()


async def test_each_page_counts_toward_the_rate(serve_rows, api):
    await avoid_day_rollover()
    gateway = await serve_rows(make_rows(45), policy={"rate_limits": {"live": "8/day"}})
    assert [await scan_rows(gateway), await scan_rows(gateway)] == [(45, None), (30, "rate_limited")]
    await gateway.create_client("approved").call_tool_expecting_error("t")
    assert len(api.requests) == 8
    lines = gateway.read_audit_log()
    assert [(line.get("scan_pages"), line.get("scan_rows")) for line in lines] == [
        (5, 45),
        (3, 30),
        (None, None),
    ]


@pytest.mark.parametrize(("calls_in_flight", "expected_page_count"), [(512, 8), (6, 3), (1, 1)])
async def test_pages_are_concurrent_within_the_callers_share(
    serve_rows, api, calls_in_flight, expected_page_count
):
    gateway = await serve_rows(make_rows(155), config={"limits": {"api_calls_in_flight": calls_in_flight}})
    release = asyncio.Event()

    async def block_later_pages(start):
        if start:
            await release.wait()

    api.handler.before_page = block_later_pages
    scan = asyncio.create_task(scan_rows(gateway))
    await wait_until(lambda: len(api.requests) > expected_page_count)
    await gateway.create_client("unlisted").call_tool("t")
    assert len(api.requests) == 1 + expected_page_count
    release.set()
    assert (await scan, get_offsets(api)) == ((155, None), list(range(0, 155, 10)))


async def test_one_caller_runs_two_scans_at_once_and_a_disconnect_frees_one(serve_rows, api):
    gateway = await serve_rows(make_rows(5), "none")
    release = asyncio.Event()

    async def block_page(_start):
        await release.wait()

    api.handler.before_page = block_page
    scans = [asyncio.create_task(scan_rows(gateway)) for _ in range(2)]
    await wait_until(lambda: len(api.requests) == 2)
    scans += [asyncio.create_task(scan_rows(gateway, subject=subject)) for subject in ("user_alder", "other")]
    await wait_until(lambda: len(api.requests) >= 3)
    await gateway.create_client("unlisted").call_tool("t")
    assert len(api.requests) == 3
    scans.pop(0).cancel()
    await wait_until(lambda: len(api.requests) == 4)
    release.set()
    assert await asyncio.gather(*scans) == [(5, None)] * 3


async def test_sample_scans_run_one_at_a_time(serve_rows, monkeypatch):
    gateway = await serve_rows(make_rows(500))
    run_scan, events = Scan.run, []

    async def record_scan(*arguments):
        events.append("start")
        result = await run_scan(*arguments)
        events.append("end")
        return result

    monkeypatch.setattr(Scan, "run", record_scan)
    assert await asyncio.gather(*(scan_rows(gateway, "unlisted") for _ in range(4))) == [(500, None)] * 4
    assert events == ["start", "end"] * 4


@pytest.mark.parametrize(("wait_seconds", "rows_per_slice"), [(0, 3), (0.009, 30), (1, 100)])
async def test_a_time_slice_is_a_third_of_the_wait_for_it_within_bounds(
    serve_rows, monkeypatch, wait_seconds, rows_per_slice
):
    ticks, waits = itertools.count(), []

    async def wait_for_other_tasks(_delay):
        waits.append(wait_seconds)

    clock = SimpleNamespace(perf_counter=lambda: next(ticks) * 0.0001 + sum(waits))  # A row takes one tick.
    monkeypatch.setattr(scan, "time", clock)
    monkeypatch.setattr(scan, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": wait_for_other_tasks}))

    assert await scan_rows(await serve_rows(make_rows(1000))) == (1000, None)
    assert 1000 / len(waits) == pytest.approx(rows_per_slice, abs=1.5)
