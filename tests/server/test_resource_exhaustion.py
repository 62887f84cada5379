"""One caller's memory, CPU and log use is bounded, and a denial applies to a request in flight."""

import gc
import json
import time
import tracemalloc

import pytest

from gateway.common import jsontext
from gateway.server import access
from gateway.tools import arguments
from tests.helpers import UNLIMITED_RATES, build_call_body, build_request_head, open_raw_connection
from tests.tools.catalogs import get_audit_outcomes, make_tool

MEGABYTE = 1_000_000
PADDING = "x" * (MEGABYTE - 1000)


def build_message(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


@pytest.fixture
def fresh_rate_window(monkeypatch):
    """Shift the wall clock to the start of the next minute, so that no rate window ends during the test."""
    real_time, offset = time.time, -time.time() % 60
    monkeypatch.setattr(time, "time", lambda: real_time() + offset)


INVALID_BODIES = {
    "not JSON": b"x" * MEGABYTE,
    "too large": b"x" * 2 * MEGABYTE,
    "no message": json.dumps(PADDING).encode(),
    "unknown method": build_message("nothing", padding=PADDING),
    "unknown tool": build_message("tools/call", name="nothing", padding=PADDING),
    "missing scope": build_message("tools/call", name="list_signals", padding=PADDING),
    "bad arguments": build_message("tools/call", name="get_icp", arguments={"padding": PADDING}),
    "bad members": [
        7,
        build_message("tools/call", name="nothing"),
        build_message("tools/call", name="list_signals"),
        PADDING,
    ],
    "refused batch": [build_message("tools/call", name="list_signals", padding=PADDING)],
}


@pytest.mark.parametrize("case", INVALID_BODIES)
async def test_a_refused_body_is_freed_without_the_garbage_collector(run_gateway, api, case):
    gateway = await run_gateway(policy=UNLIMITED_RATES)
    client, body = gateway.create_client("approved", "2025-03-26", scopes=["read:icp"]), INVALID_BODIES[case]
    body = body if isinstance(body, bytes) else json.dumps(body).encode()

    async def post_body():
        async with open_raw_connection(
            gateway, build_request_head(client.token, f"Content-Length: {len(body)}") + body
        ) as (reader, _):
            assert await reader.readline()

    await post_body()
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(20):
            await post_body()
        await client.send_rpc("ping")
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert (retained_bytes < 5 * MEGABYTE, api.requests) == (True, []), retained_bytes
    assert len(gateway.read_audit_log()) >= 21


@pytest.mark.parametrize(("client", "status"), [("denied", 403), ("pending", 413), ("approved", 400)])
@pytest.mark.parametrize("item", [b"[],", b'"",', b"{},", b"0,"])
async def test_a_megabyte_of_small_values_is_refused_before_decoding(
    gateway, monkeypatch, client, status, item
):
    client, decoded_sizes, decode = gateway.create_client(client), [], jsontext.decode
    monkeypatch.setattr(
        jsontext, "decode", lambda decoder, text: decoded_sizes.append(len(text)) or decode(decoder, text)
    )
    assert (await client.send_http(body=b"[%s0]" % (item * 330_000))).status == status
    assert max(decoded_sizes, default=0) < 10_000


async def test_an_unapproved_caller_has_a_lower_value_limit(gateway):
    approved, pending = (gateway.create_client(client, "2025-11-25") for client in ("approved", "pending"))
    assert [(await client.send_rpc("ping", {"a": [0] * 2000})).status for client in (approved, pending)] == [
        200,
        400,
    ]


@pytest.mark.parametrize(
    ("client", "byte_count", "status"),
    [("pending", 65_536, 200), ("pending", 65_537, 413), ("approved", 65_537, 200)],
)
async def test_an_unapproved_callers_body_is_at_most_64_kib(gateway, client, byte_count, status):
    body = json.dumps(build_message("ping")).encode().ljust(byte_count)
    assert (await gateway.create_client(client).send_http(body=body)).status == status


@pytest.mark.parametrize(
    ("header", "body_prefix"),
    [("Content-Length: 940000", b""), ("Transfer-Encoding: chunked", b"f0000\r\n" + b" " * 65_537)],
    ids=["content length", "chunked"],
)
async def test_a_large_unapproved_body_is_refused_before_it_is_complete(gateway, api, header, body_prefix):
    async with open_raw_connection(
        gateway, build_request_head(gateway.mint_token("pending"), header) + body_prefix
    ) as (reader, _):
        assert b" 413 " in await reader.readline()
    assert ([line["outcome"] for line in gateway.read_audit_log()], api.requests) == (["body_too_large"], [])


async def test_an_approval_revoked_during_an_upload_lowers_the_body_limit(gateway):
    body = build_call_body().ljust(65_537)
    request = build_request_head(
        gateway.mint_token("approved"), f"Content-Length: {len(body)}", "Expect: 100-continue"
    )
    async with open_raw_connection(gateway, request) as (reader, writer):
        assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
        gateway.site.write_policy({"clients": [{"id": "approved", "state": "pending"}]})
        await gateway.reload_files()
        writer.write(body)
        assert b" 413 " in await reader.readline()


@pytest.mark.parametrize(
    "fields", ["a," * 470_000, json.dumps(["a"] * 9000), ["a"] * 9000], ids=["commas", "json", "list"]
)
async def test_too_many_fields_are_refused_before_conversion(gateway, api, monkeypatch, fields):
    converted, convert = [], arguments._convert_value
    monkeypatch.setattr(
        arguments, "_convert_value", lambda *args: converted.append(args[0]) or convert(*args)
    )
    await gateway.create_client("approved").call_tool_expecting_error(
        "list_signals", limit="5", fields=fields
    )
    assert (converted, get_audit_outcomes(gateway), api.requests) == (["5"], ["invalid_arguments"], [])


MATRIX = {"schema": {"type": "array", "items": {"type": "array", "items": {"type": "integer"}}}}


@pytest.mark.parametrize(
    ("client", "batch_size", "string_count", "outcome"),
    [
        ("pending", 1, 1, "ok"),
        ("pending", 1, 3, "invalid_arguments"),
        ("pending", 3, 1, "invalid_arguments"),
        ("approved", 1, 3, "ok"),
        ("approved", 1, 60, "invalid_arguments"),
    ],
)
async def test_values_converted_from_strings_count_toward_the_value_limit(
    run_gateway, api, client, batch_size, string_count, outcome
):
    gateway = await run_gateway(tools=[make_tool({"matrix": MATRIX}, method="POST")])
    api.set_response({})
    call = build_message("tools/call", name="t", arguments={"matrix": [json.dumps([0] * 900)] * string_count})
    await gateway.create_client(client).send_http(body=[call] * batch_size)
    assert get_audit_outcomes(gateway) == [outcome] * batch_size
    assert len(api.requests) == ((client, outcome) == ("approved", "ok"))


async def test_punctuation_inside_strings_does_not_count_as_values(gateway):
    text = '[{",\\' * 8000
    assert (
        await gateway.create_client("pending", "2025-11-25").send_rpc("ping", {"text": text})
    ).result == {}


async def test_a_denied_client_is_refused_before_it_sends_a_large_body(gateway):
    async with open_raw_connection(
        gateway, build_request_head(gateway.mint_token("denied"), "Content-Length: 900000")
    ) as (reader, _):
        assert b" 403 " in await reader.readline()


@pytest.mark.parametrize(
    ("client", "body", "status"),
    [
        ("pending", build_message("tools/list"), 429),
        ("pending", {"jsonrpc": "2.0", "method": "notifications/initialized"}, 429),
        ("pending", b"invalid", 429),
        ("approved", [build_message("tools/call", name="nothing")] * 10, 429),
        ("denied", build_message("ping"), 403),
    ],
    ids=["listings", "notifications", "invalid JSON", "batches", "denied"],
)
async def test_every_request_counts_toward_a_limit(
    run_gateway, monkeypatch, fresh_rate_window, client, body, status
):
    monkeypatch.setattr(access, "MIN_REQUESTS_PER_MINUTE", 30)
    gateway = await run_gateway(policy={"rate_limits": {"live": "2/minute", "sample": "2/minute"}})
    responses = [await gateway.create_client(client).send_http(body=body) for _ in range(60)]
    assert (responses[-1].status, "Retry-After" in responses[-1].headers) == (status, status == 429)
    assert len(gateway.read_audit_log()) <= 30
    assert gateway.read_log("too_many_requests")[0]["client_id"] == client
    assert (await gateway.create_client("approved", subject="another").call_tool("get_icp"))["mode"] == "live"


async def test_the_request_limit_grows_with_the_call_rate(run_gateway, monkeypatch, fresh_rate_window):
    monkeypatch.setattr(access, "MIN_REQUESTS_PER_MINUTE", 1)
    client = (await run_gateway(policy={"rate_limits": {"sample": "3/minute"}})).create_client("pending")
    assert [(await client.send_rpc("tools/list")).status for _ in range(19)] == [200] * 18 + [429]


@pytest.mark.parametrize(
    "entry", [{"id": "approved"}, {"claims": {"ext.workspace_id": "ws_alder"}}], ids=["by id", "by claim"]
)
async def test_a_denial_during_an_upload_applies_to_it(gateway, api, entry):
    body = build_call_body()
    request = build_request_head(
        gateway.mint_token("approved"), f"Content-Length: {len(body)}", "Expect: 100-continue"
    )
    async with open_raw_connection(gateway, request) as (reader, writer):
        assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
        gateway.site.write_policy(
            {"clients": [{"id": "approved", "state": "approved"}, entry | {"state": "denied"}]}
        )
        await gateway.reload_files()
        writer.write(body)
        assert b" 403 " in await reader.readline()
    assert ([line["outcome"] for line in gateway.read_audit_log()], api.requests) == (["denied"], [])


async def test_a_full_log_buffer_keeps_only_the_lines_of_live_calls(
    run_gateway, monkeypatch, fresh_rate_window
):
    gateway = await run_gateway(policy={"rate_limits": {"live": "1/minute"}})
    monkeypatch.setattr("gateway.telemetry.writer.MAX_NONESSENTIAL_BYTES", -1)
    for client in ("pending", "denied", "approved", "approved"):
        await gateway.create_client(client).send_tool_call("get_icp")
        await gateway.create_client(client).send_tool_call("nothing")
    assert [(line["mode"], line["outcome"]) for line in gateway.read_audit_log()] == [("live", "ok")]
    assert sum(line["count"] for line in gateway.read_log("log_lines_dropped")) == 7
