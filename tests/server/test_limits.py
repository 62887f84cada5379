"""Each limit accepts a request at its boundary, and refuses a larger one without calling the API."""

import asyncio
import gzip
import json
import re
import socket
import sys
import time

import pytest
from yarl import URL

from gateway.runtime import lifecycle, sockets
from tests.harness import wait_until
from tests.helpers import (
    UNLIMITED_RATES,
    avoid_day_rollover,
    block_api_responses,
    build_call_body,
    build_raw_request,
    build_request_head,
    open_raw_connection,
    send_raw_request,
)

MIB = 1 << 20


async def stream_in_chunks(body):
    for start in range(0, len(body), 65536):
        yield body[start : start + 65536]


@pytest.mark.parametrize("framing", [bytes, stream_in_chunks])
async def test_a_request_may_be_one_mebibyte(gateway, api, framing):
    client = gateway.create_client("approved")

    over_limit = await client.send_http(body=framing(build_call_body().ljust(MIB + 1)))
    assert (over_limit.status, api.requests) == (413, [])
    assert str(MIB) in over_limit.json["error_description"]

    at_limit = await client.send_http(body=framing(build_call_body().ljust(MIB)))
    assert at_limit.result["structuredContent"]["mode"] == "live"


async def test_a_content_length_over_the_limit_is_refused_before_the_body_is_read(run_gateway):
    gateway = await run_gateway({"limits": {"request_bytes": 2000}})
    request = build_request_head(
        gateway.mint_token("approved"), "Content-Length: 2001", "Expect: 100-continue"
    )
    assert await send_raw_request(gateway, request) == 413


async def test_a_compressed_request_is_never_decompressed(gateway, api):
    body = gzip.compress(build_call_body().ljust(2 * MIB))
    response = await gateway.create_client("approved").send_http(
        body=body, headers={"Content-Encoding": "gzip"}
    )
    assert (response.status in (400, 415), api.requests) == (True, [])


@pytest.mark.parametrize(("depth", "status"), [(64, 200), (65, 400), (200_000, 400)])
async def test_json_may_nest_64_levels(gateway, depth, status):
    nested = "[" * (depth - 1) + "]" * (depth - 1)
    body = f'{{"jsonrpc":"2.0","id":1,"method":"tools/list","extra":{nested}}}'
    response = await gateway.create_client("approved").send_http(body=body.encode())
    assert response.status == status
    assert status == 200 or "64" in response.json["error"]["message"]


@pytest.mark.parametrize(("value_count", "status"), [(49_900, 200), (50_001, 400)])
async def test_json_may_contain_50_000_values(gateway, value_count, status):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "extra": [0] * value_count}
    assert (await gateway.create_client("approved").send_http(body=message)).status == status


@pytest.mark.parametrize(("length", "status", "api_request_count"), [(50, 200, 50), (51, 400, 0)])
async def test_a_batch_may_contain_50_calls(gateway, api, length, status, api_request_count):
    api.set_response({"data": []})
    response = await gateway.create_client("approved").send_http(
        body=[json.loads(build_call_body())] * length
    )
    assert (response.status, len(api.requests)) == (status, api_request_count)


@pytest.mark.parametrize(("padding", "status"), [(11_000, 200), (13_000, 401), (30_000, 400)])
async def test_a_token_may_be_16_kibibytes(gateway, padding, status):
    token = gateway.mint_token("pending", padding="x" * padding)
    assert await send_raw_request(gateway, build_raw_request(token, build_call_body())) == status


async def test_a_slow_body_times_out_and_is_audited(run_gateway, api):
    gateway = await run_gateway({"limits": {"body_seconds": 0.2}})
    async with open_raw_connection(
        gateway, build_request_head(gateway.mint_token("approved"), "Content-Length: 100000")
    ) as (reader, writer):
        status_line = asyncio.create_task(reader.readline())
        while not status_line.done():
            writer.write(b" ")
            await asyncio.sleep(0.02)

    assert b" 408 " in status_line.result()
    assert ([line["outcome"] for line in gateway.read_audit_log()], api.requests) == (["body_timeout"], [])


@pytest.mark.parametrize("partial_head", [b"", b"POST /mcp HTTP/1.1\r\nHost: gateway\r\nAuthoriz"])
@pytest.mark.parametrize("previous_request", [b"", b"GET /healthz HTTP/1.1\r\nHost: gateway\r\n\r\n"])
async def test_an_idle_connection_or_incomplete_head_times_out(
    run_gateway, monkeypatch, previous_request, partial_head
):
    monkeypatch.setattr(lifecycle, "KEEPALIVE_TIMEOUT_SECONDS", 1)
    gateway = await run_gateway()
    async with open_raw_connection(gateway, previous_request + partial_head) as (reader, _):
        received = await asyncio.wait_for(reader.read(), 20)
    assert received.count(b"HTTP/1.1 ") == bool(previous_request)


@pytest.mark.skipif(sys.platform != "linux", reason="needs TCP_USER_TIMEOUT")
async def test_a_client_that_never_reads_is_disconnected(run_gateway, monkeypatch):
    monkeypatch.setattr(sockets, "SEND_TIMEOUT_SECONDS", 1)
    gateway = await run_gateway(policy=UNLIMITED_RATES)
    batch = json.dumps([json.loads(build_call_body("list_signals", limit=100))] * 50).encode()

    def is_connection_reset():
        try:
            client.send(b"\r\n")
        except ConnectionError:
            return True

    with socket.create_connection(("127.0.0.1", URL(gateway.url).port)) as client:
        client.sendall(build_raw_request(gateway.mint_token("pending"), batch) * 2)
        assert await wait_until(is_connection_reset)


@pytest.mark.parametrize("compress", [False, True])
async def test_an_api_response_may_be_16_mebibytes_after_decompression(gateway, api, compress):
    client = gateway.create_client("approved")

    def set_response_size(size):
        body = b'{"data":[]}'.ljust(size)
        api.set_response(gzip.compress(body, 1), Content_Encoding="gzip") if compress else api.set_response(
            body
        )

    set_response_size(16 * MIB + 1)
    assert str(16 * MIB) in await client.call_tool_expecting_error("get_icp")
    set_response_size(16 * MIB)
    assert (await client.call_tool("get_icp"))["data"] == []


async def test_calls_over_the_concurrency_limit_are_refused_and_not_queued(run_gateway, api):
    gateway = await run_gateway({"limits": {"api_calls_in_flight": 240}})  # Over aiohttp's own pool of 100.
    client, release = gateway.create_client("approved"), block_api_responses(api)
    calls = asyncio.gather(*(client.call_tool("get_icp") for _ in range(120)))
    await wait_until(lambda: len(api.requests) == 120)

    await client.call_tool_expecting_error("get_icp")
    assert gateway.read_audit_log()[-1]["outcome"] == "api_busy"
    assert len(api.requests) == 120

    release.set()
    await calls
    assert (await client.call_tool("get_icp"))["mode"] == "live"


async def count_allowed_calls(client, call_count=6):
    return sum(
        [not (await client.send_tool_call("get_icp")).result.get("isError") for _ in range(call_count)]
    )


async def test_rates_are_per_client_subject_and_mode_with_an_override_per_entry(run_gateway, api):
    await avoid_day_rollover()
    clients = [
        {"id": "a", "state": "approved", "workspaces": ["ws_alder"]},
        {"id": "b", "state": "approved"},
        {"id": "faster", "state": "approved", "rate_limits": {"live": "5/day"}},
        {"id": "slower", "state": "pending", "rate_limits": {"sample": "1/day"}},
    ]
    gateway = await run_gateway(
        policy={"rate_limits": {"live": "3/day", "sample": "2/day"}, "clients": clients}
    )

    assert await count_allowed_calls(gateway.create_client("a")) == 3
    assert await count_allowed_calls(gateway.create_client("a")) == 0  # A new token is the same caller.
    assert await count_allowed_calls(gateway.create_client("a", subject="another")) == 3
    assert await count_allowed_calls(gateway.create_client("a", workspace="ws_birch")) == 2
    assert await count_allowed_calls(gateway.create_client("b")) == 3
    assert await count_allowed_calls(gateway.create_client("faster")) == 5
    assert await count_allowed_calls(gateway.create_client("slower")) == 1
    assert len(api.requests) == 3 + 3 + 3 + 5


async def test_neither_a_batch_nor_a_reload_bypasses_the_rate_limit(run_gateway, api):
    await avoid_day_rollover()
    gateway = await run_gateway(policy={"rate_limits": {"live": "3/day"}})
    client = gateway.create_client("approved")

    await client.send_http(body=[json.loads(build_call_body())] * 10)
    gateway.site.write_policy({"rate_limits": {"live": "3/day", "sample": "9/day"}})
    await gateway.reload_files()

    assert (await count_allowed_calls(client), len(api.requests)) == (0, 3)


async def test_a_rate_limited_call_succeeds_after_the_stated_delay(run_gateway):
    gateway = await run_gateway(policy={"rate_limits": {"sample": "1/second"}})
    client = gateway.create_client("pending")
    while not (result := (await client.send_tool_call("get_icp")).result).get("isError"):
        pass

    await asyncio.sleep(int(re.search(r"Retry after (\d+) second", result["content"][0]["text"])[1]))

    assert (await client.call_tool("get_icp"))["mode"] == "sample"
    assert "rate_limited" in [line["outcome"] for line in gateway.read_audit_log()]


async def test_invalid_tokens_cause_bounded_issuer_requests_and_log_lines(gateway, issuer):
    valid_token = gateway.mint_token("approved")
    await gateway.create_client_with_token(valid_token).call_tool("get_icp")
    issuer.requests.clear()
    loop = asyncio.get_running_loop()
    start_time = loop.time()

    for index in range(300):
        assert (
            await gateway.create_client_with_token(f"{valid_token[:-8]}{index:07}A").send_tool_call("get_icp")
        ).status == 401

    seconds = loop.time() - start_time
    assert issuer.requests.count("/.well-known/jwks.json") <= 2 + seconds // 10
    assert len(gateway.read_log("unverified_request")) <= 1 + seconds
    assert len(gateway.read_audit_log()) == 1


async def test_a_body_that_arrives_in_the_next_window_resets_no_counter(run_gateway, monkeypatch):
    gateway = await run_gateway(policy={"rate_limits": {"live": "1/minute"}})
    slow, busy = gateway.create_client("pending"), gateway.create_client("approved")
    minute = time.time() // 60 * 60 + 60
    monkeypatch.setattr(time, "time", lambda: minute - 8)
    message, headers = slow.build_message("tools/call", {"name": "get_icp"})
    upload_started, released = asyncio.Event(), asyncio.Event()

    async def stream_body():
        yield b" "
        upload_started.set()
        await released.wait()
        yield json.dumps(message).encode()

    upload = asyncio.create_task(slow.send_http("POST", stream_body(), headers))
    await upload_started.wait()
    await slow.send_rpc("tools/list")  # After this round trip the upload's headers have been read.
    monkeypatch.setattr(time, "time", lambda: minute + 1)
    await busy.call_tool("get_icp")
    await busy.call_tool_expecting_error("get_icp")
    assert gateway.read_audit_log()[-1]["outcome"] == "rate_limited"

    released.set()
    assert (await upload).status == 200
    await busy.call_tool_expecting_error("get_icp")
    assert gateway.read_audit_log()[-1]["outcome"] == "rate_limited"
