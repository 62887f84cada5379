"""No caller or workspace can exhaust the quota of concurrent calls or of response bytes."""

import asyncio
import gc
import json
import tracemalloc
from contextlib import contextmanager

import pytest
from aiohttp import web

from tests.harness import wait_until
from tests.helpers import UNLIMITED_RATES, block_api_responses, build_call_body

LONG_TIMEOUT_CONFIG = {"upstream": {"timeout_seconds": 100}}
MIB = 1 << 20


@pytest.mark.parametrize(("user_count", "expected_in_flight"), [(1, 256), (550, 384)])
async def test_550_slow_calls_leave_capacity_for_other_workspaces(
    run_gateway, api, user_count, expected_in_flight
):
    gateway, release = await run_gateway(LONG_TIMEOUT_CONFIG, UNLIMITED_RATES), block_api_responses(api)
    clients = [gateway.create_client("approved", subject=f"user{index}") for index in range(user_count)]
    calls = [
        asyncio.create_task(clients[index % user_count].send_tool_call("get_icp")) for index in range(550)
    ]
    await wait_until(lambda: len(api.requests) + sum(call.done() for call in calls) == 550)
    assert len(api.requests) == expected_in_flight
    assert {line["outcome"] for line in gateway.read_audit_log()} == {"api_busy"}

    api.set_response({"data": "birch"})
    assert (await gateway.create_client("approved", workspace="ws_birch").call_tool("get_icp"))[
        "data"
    ] == "birch"
    release.set()
    await asyncio.gather(*calls)
    await clients[0].call_tool("get_icp")


@contextmanager
def trace_memory_without_gc():
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()
        gc.enable()


def create_streaming_handler(body, last_byte_event=None, *, truncate=False):
    async def handle_request(request):
        response = web.StreamResponse(headers={"Content-Length": str(len(body))})
        await response.prepare(request)
        for start in range(0, len(body) - 1, 1 << 16):
            await response.write(memoryview(body)[start : min(start + (1 << 16), len(body) - 1)])
        if last_byte_event:
            await last_byte_event.wait()
        if truncate:
            request.transport.close()
        else:
            await response.write(body[-1:])
        return response

    return handle_request


async def test_a_batch_of_large_responses_uses_bounded_memory(run_gateway, api):
    api.handler = create_streaming_handler(json.dumps(["x" * 9000] * 1048).encode())
    client = (await run_gateway(LONG_TIMEOUT_CONFIG)).create_client("approved", "2025-03-26")
    with trace_memory_without_gc() as get_traced_memory:
        response = await client.send_http(body=b"[%s]" % b",".join([build_call_body("list_sources")] * 50))
        assert get_traced_memory()[1] < 128 * MIB  # Together the responses are 450 MiB.
    assert [len(member["result"]["structuredContent"]["data"]) for member in response.json] == [5] * 50


async def test_stalled_large_responses_do_not_block_another_workspace(run_gateway, api):
    body, release = json.dumps(["x" * 9000] * 110).encode(), asyncio.Event()
    gateway = await run_gateway(LONG_TIMEOUT_CONFIG | {"limits": {"reply_bytes": MIB}})
    api.handler = create_streaming_handler(body, release)
    clients = [gateway.create_client("approved", subject=f"user{index}") for index in range(12)]
    calls = [asyncio.create_task(client.call_tool("list_sources")) for client in clients]
    await wait_until(lambda: len(api.requests) == 12)

    api.handler = create_streaming_handler(body)
    assert (await gateway.create_client("approved", workspace="ws_birch").call_tool("list_sources"))["data"]
    assert not any(call.done() for call in calls)
    release.set()
    await asyncio.gather(*calls)


@pytest.mark.parametrize(
    "handler",
    [
        create_streaming_handler(b"x" * MIB),
        create_streaming_handler(b"x" * MIB, truncate=True),
        create_streaming_handler(b'{"data":{"a":"%s"}}' % (b"x" * MIB)),
        create_streaming_handler(b'{"_meta":{"mode":1},"a":"%s"}' % (b"x" * MIB)),
    ],
    ids=["not JSON", "truncated", "over the limit", "bad mode"],
)
async def test_a_failed_call_frees_its_response_without_the_garbage_collector(gateway, api, handler):
    api.handler, client = handler, gateway.create_client("approved")
    with trace_memory_without_gc() as get_traced_memory:
        for _ in range(20):
            await client.call_tool_expecting_error("get_icp")
        assert get_traced_memory()[0] < 5 * MIB
