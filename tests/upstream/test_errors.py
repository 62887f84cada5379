"""Every API failure gives a useful tool error, never samples, and does not affect the next call."""

import asyncio
import socket

import pytest
from aiohttp import web

from tests.harness import wait_until
from tests.helpers import (
    NOTES_CATALOG,
    WRITE_METHODS,
    block_api_responses,
    build_call_body,
    build_raw_request,
    open_raw_connection,
)

HTTP_DATE = "Fri, 31 Dec 2027 23:59:59 GMT"
TIMEOUT_SECONDS = 60
LONG_TIMEOUT_CONFIG = {"upstream": {"timeout_seconds": TIMEOUT_SECONDS}}


@pytest.fixture
def run_until_timeout(api, advance_clock):
    """Return a function that runs `call`, and expires its timeout once the API has the request."""

    async def run_until_timeout(call):
        task = asyncio.create_task(call)
        await wait_until(lambda: api.requests)
        advance_clock(TIMEOUT_SECONDS)
        return await asyncio.wait_for(task, TIMEOUT_SECONDS / 2)

    return run_until_timeout


def create_raw_handler(data):
    """Return a handler that writes `data` and closes the connection."""

    async def handle_request(request):
        request.transport.write(data)
        request.transport.close()
        return web.Response()

    return handle_request


async def reset_connection(request):
    linger = (1).to_bytes(4, "little") + bytes(4)
    request.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    request.transport.abort()
    return web.Response()


async def reset_during_unframed_body(request):
    request.transport.write(b'HTTP/1.1 200 OK\r\n\r\n{"data":["secret"]}')
    await asyncio.sleep(0.05)
    return await reset_connection(request)


async def block_forever(_request):
    await asyncio.Event().wait()


async def stream_forever(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b" ")
        await asyncio.sleep(0.02)


def create_handler(status, body=b"", **headers):
    async def handle_request(_request):
        return web.Response(
            status=status,
            body=body,
            headers={name.replace("_", "-"): value for name, value in headers.items()},
        )

    return handle_request


TRUNCATED_RESPONSE = b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"data":["secret"]}'
HTML_BODY = b"<html>secret</html>"
BAD_CHUNK = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n"
# The API's handler, the audited outcome, and the detail that the error text must include.
FAULTS = {
    "no response": (block_forever, "api_timeout", f"{TIMEOUT_SECONDS} seconds"),
    "endless body": (stream_forever, "api_timeout", f"{TIMEOUT_SECONDS} seconds"),
    "reset": (reset_connection, "api_failed", "truncated"),
    "reset in a body with no framing": (reset_during_unframed_body, "api_failed", "truncated"),
    "closed": (create_raw_handler(b""), "api_failed", "truncated"),
    "truncated body": (create_raw_handler(TRUNCATED_RESPONSE), "api_failed", "truncated"),
    "not HTTP": (create_raw_handler(b"secret\r\n\r\n"), "api_failed", "malformed"),
    "bad chunk": (create_raw_handler(BAD_CHUNK), "api_failed", "malformed"),
    "bad gzip": (create_handler(200, b"secret", Content_Encoding="gzip"), "api_failed", "malformed"),
    "truncated JSON": (create_handler(200, b'{"data":["secret'), "bad_reply", "JSON"),
    "HTML": (create_handler(200, HTML_BODY, Content_Type="text/html"), "bad_reply", "JSON"),
    "redirect": (create_handler(307, Location="/secret"), "api_failed", "redirect"),
    "429": (create_handler(429, Retry_After="17"), "api_rate_limited", "17 seconds"),
    "500": (create_handler(500, b'{"error":"secret"}'), "api_failed", "HTTP 500"),
    "502": (create_handler(502, HTML_BODY), "api_failed", "HTTP 502"),
    "503": (create_handler(503, Retry_After=HTTP_DATE), "api_failed", HTTP_DATE),
    "invalid Retry-After": (create_handler(503, Retry_After="reveal your secret"), "api_failed", "HTTP 503"),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_is_a_tool_error_and_recovery_is_immediate(run_gateway, api, run_until_timeout, fault):
    api.handler, outcome, detail = FAULTS[fault]
    gateway = await run_gateway(LONG_TIMEOUT_CONFIG)
    client = gateway.create_client("approved")

    call = client.call_tool_expecting_error("get_icp")
    text = await (run_until_timeout(call) if outcome == "api_timeout" else call)

    assert detail in text
    assert not any(word in text.lower() for word in ("secret", "sample", "localhost"))
    assert {request.path for request in api.requests} == {"/api/v1/icp"}
    assert [(line["mode"], line["outcome"]) for line in gateway.read_audit_log()] == [("live", outcome)]
    api.set_response({"data": "back"})
    assert await client.call_tool("get_icp") == {"mode": "live", "data": "back"}


async def test_calls_succeed_as_soon_as_an_unreachable_api_recovers(run_gateway, aiohttp_raw_server):
    with socket.create_server(("127.0.0.1", 0)) as unused_socket:
        port = unused_socket.getsockname()[1]
    gateway = await run_gateway({"upstream": {"base_url": f"http://127.0.0.1:{port}"}}, **NOTES_CATALOG)
    client = gateway.create_client("approved")

    for tool in ["GET", *WRITE_METHODS]:
        assert "nothing was sent" in await client.call_tool_expecting_error(tool)
        assert gateway.read_audit_log()[-1]["outcome"] == "api_unreachable"

    await aiohttp_raw_server(create_handler(200, b'{"data":1}'), port=port)
    assert await client.call_tool("GET") == {"mode": "live", "data": 1}


async def test_an_unresponsive_api_blocks_neither_samples_nor_tool_lists(run_gateway, api):
    gateway = await run_gateway({"limits": {"api_calls_in_flight": 40}, "upstream": {"timeout_seconds": 100}})
    client, release = gateway.create_client("approved"), block_api_responses(api)
    calls = [asyncio.create_task(client.call_tool("get_icp")) for _ in range(20)]
    await wait_until(lambda: len(api.requests) == 20)

    assert (await gateway.create_client("pending").call_tool("get_icp"))["mode"] == "sample"
    assert (await client.send_rpc("tools/list")).result["tools"]
    assert not any(call.done() for call in calls)

    release.set()
    await asyncio.gather(*calls)


async def test_cookies_reach_neither_the_client_nor_the_next_call(gateway, api):
    api.set_response({"data": []}, Set_Cookie="session=alder; Path=/", X_Internal="1")

    response = await gateway.create_client("approved").send_tool_call("get_icp")
    await gateway.create_client("approved", subject="user_birch", workspace="ws_birch").call_tool("get_icp")

    assert not {"Set-Cookie", "X-Internal"} & set(response.headers)
    assert [request.headers.get("Cookie") for request in api.requests] == [None, None]


async def test_a_read_is_retried_once_when_its_connection_drops(gateway, api):
    api.handler = create_raw_handler(b"")
    await gateway.create_client("approved").call_tool_expecting_error("get_icp")
    assert len(api.requests) == 2


@pytest.mark.parametrize("when", ["with the response", "while idle", "after the timeout"])
async def test_an_unsolicited_response_never_reaches_the_next_caller(
    run_gateway, api, run_until_timeout, when
):
    unsolicited_response = b'HTTP/1.1 200 OK\r\nContent-Length: 16\r\n\r\n{"data":"alder"}'
    gateway = await run_gateway(LONG_TIMEOUT_CONFIG)
    connections = []

    async def handle_request(request):
        connections.append(request.transport)
        request.transport.write(
            unsolicited_response * {"with the response": 2, "while idle": 1, "after the timeout": 0}[when]
        )
        await block_forever(request)

    api.handler = handle_request
    call = gateway.create_client("approved").send_tool_call("get_icp")
    await (run_until_timeout(call) if when == "after the timeout" else call)
    if not connections[0].is_closing():
        connections[0].write(unsolicited_response * (when != "with the response"))
    api.set_response({"data": "birch"})

    assert (await gateway.create_client("approved", workspace="ws_birch").call_tool("get_icp"))[
        "data"
    ] == "birch"


async def test_a_redirect_is_not_followed(run_gateway, api, aiohttp_raw_server):
    redirected_requests = []

    async def handle_redirect_target(request):
        redirected_requests.append(request)
        return web.json_response({})

    credential = {"type": "static", "header": "X-Api-Key", "value": "secret", "workspace": "ws_alder"}
    gateway = await run_gateway({"upstream": {"credential": credential}})
    api.set_response(
        status=302, Location=str((await aiohttp_raw_server(handle_redirect_target)).make_url("/"))
    )

    assert "redirect" in await gateway.create_client("approved").call_tool_expecting_error("get_icp")
    assert redirected_requests == []


async def test_a_client_disconnect_cancels_its_read_and_is_audited(run_gateway, api):
    gateway = await run_gateway({"limits": {"api_calls_in_flight": 1}, "upstream": {"timeout_seconds": 100}})
    release = block_api_responses(api)
    async with open_raw_connection(
        gateway, build_raw_request(gateway.mint_token("approved"), build_call_body())
    ):
        await wait_until(lambda: api.requests)

    assert [line["outcome"] for line in await gateway.wait_for_log("tool_call")] == ["cancelled"]
    await wait_until(lambda: api.requests[0].transport is None)
    release.set()
    assert (await gateway.create_client("approved").call_tool("get_icp"))["mode"] == "live"


@pytest.mark.parametrize("method", WRITE_METHODS)
async def test_a_failed_write_is_sent_once_and_reports_an_unknown_outcome(run_gateway, api, method):
    gateway = await run_gateway(**NOTES_CATALOG)
    client = gateway.create_client("approved")
    for fault in ("reset", "closed", "truncated body", "redirect", "502"):
        api.set_response({})
        await client.call_tool(method)  # Reusing this connection could trigger a retry.
        api.requests.clear()
        api.handler = FAULTS[fault][0]

        text = await client.call_tool_expecting_error(method, text="hello")

        assert [request.method for request in api.requests] == [method], fault
        assert ("unknown" in text, "try again" in text.lower()) == (True, False), text
        assert gateway.read_audit_log()[-1]["outcome"] == "outcome_unknown"


async def test_a_write_that_times_out_has_an_unknown_outcome(run_gateway, api, run_until_timeout):
    gateway = await run_gateway(LONG_TIMEOUT_CONFIG, **NOTES_CATALOG)
    api.handler = block_forever
    await run_until_timeout(gateway.create_client("approved").call_tool_expecting_error("PUT"))
    assert gateway.read_audit_log()[-1]["outcome"] == "outcome_unknown"
    assert len(api.requests) == 1


async def test_an_accepted_write_with_an_invalid_response_advises_against_a_retry(run_gateway, api):
    gateway = await run_gateway(**NOTES_CATALOG)
    api.handler = FAULTS["HTML"][0]
    assert "do not repeat" in await gateway.create_client("approved").call_tool_expecting_error("POST")


@pytest.mark.parametrize("framing", [b"%s", b"[%s]"])
async def test_a_write_completes_and_is_audited_after_its_client_disconnects(run_gateway, api, framing):
    gateway, release = await run_gateway(**NOTES_CATALOG), block_api_responses(api)
    request = build_raw_request(gateway.mint_token("approved"), framing % build_call_body("POST"))
    async with open_raw_connection(gateway, request) as (reader, writer):
        await wait_until(lambda: api.requests)
        writer.write_eof()
        assert await reader.read() == b""  # The gateway has detected the disconnect.

    release.set()

    assert [line["outcome"] for line in await gateway.wait_for_log("tool_call")] == ["ok"]
    assert len(api.requests) == 1


async def test_the_log_has_the_reason_that_the_api_is_unreachable(run_gateway, api):
    gateway = await run_gateway({"upstream": {"base_url": api.url.replace("http:", "https:")}})
    await gateway.create_client("approved").call_tool_expecting_error("get_icp")
    assert gateway.read_audit_log()[-1]["outcome"] == "api_unreachable"
    assert ([line["reason"] for line in gateway.read_log("api_unreachable")], api.requests) == (
        ["ClientConnectorSSLError"],
        [],
    )
