"""The HTTP client: framing, connection reuse, timeouts and decompression, against raw responses."""

import asyncio
import gzip

import pytest
from aiohttp import web

from tests.harness import wait_until


def build_raw_response(body, *headers):
    return b"\r\n".join([b"HTTP/1.1 200 OK", b"Content-Length: %d" % len(body), *headers, b"", body])


def set_raw_response(api, data):
    async def handle_request(request):
        request.transport.write(data)
        request.transport.close()
        return web.Response()

    api.handler = handle_request


async def test_every_response_framing_is_supported(gateway, api):
    for data in [
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + build_raw_response(b"[1]"),
        b"HTTP/1.0 200 OK\r\n\r\n[1]",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n[1\r\n1\r\n]\r\n0\r\n\r\n",
        build_raw_response(gzip.compress(b"[1]"), b"Content-Encoding: gzip"),
    ]:
        set_raw_response(api, data)
        assert await gateway.create_client("approved").call_tool("get_icp") == {"mode": "live", "data": [1]}


async def test_reads_share_a_connection(gateway, api):
    client = gateway.create_client("approved")
    for _ in range(3):
        await client.call_tool("get_icp")
    assert len({request.protocol for request in api.requests}) == 1


async def test_an_unsolicited_response_is_not_returned_for_the_next_call(gateway, api):
    client = gateway.create_client("approved")
    expected = await client.call_tool("get_icp")
    api.requests[0].transport.write(build_raw_response(b'{"data":"unrequested"}'))
    await asyncio.sleep(0.05)
    assert await client.call_tool("get_icp") == expected


async def test_the_base_urls_path_and_host_are_kept(run_gateway, api):
    api.set_response({})
    await (
        (await run_gateway({"upstream": {"base_url": f"{api.url}/a%20b/"}}))
        .create_client("approved")
        .call_tool("get_icp")
    )
    assert (api.requests[0].raw_path, f"http://{api.requests[0].host}") == ("/a%20b/api/v1/icp", api.url)


async def test_each_call_has_its_own_deadline(run_gateway, api, advance_clock):
    release = asyncio.Event()

    async def handle_request(_request):
        await release.wait()
        return web.json_response({})

    async def start_call(call):
        request_count, task = len(api.requests), asyncio.create_task(call("get_icp"))
        await wait_until(lambda: len(api.requests) > request_count)
        return task

    api.handler = handle_request
    gateway = await run_gateway({"upstream": {"timeout_seconds": 100}})
    client = gateway.create_client("approved")
    first = await start_call(client.call_tool_expecting_error)
    advance_clock(30)
    second = await start_call(client.call_tool_expecting_error)
    advance_clock(40)
    third = await start_call(client.call_tool)

    advance_clock(30)
    await asyncio.wait_for(first, 20)
    assert not second.done()
    advance_clock(30)
    await asyncio.wait_for(second, 20)
    release.set()
    assert (await third)["mode"] == "live"
    assert [line["outcome"] for line in gateway.read_audit_log()] == ["api_timeout", "api_timeout", "ok"]


@pytest.mark.parametrize(
    "first_response",
    [
        *(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status for status in (400, 408, 500, 503, 504)),
        b"HTTP/1.1 204 No Content\r\nContent-Length: 60\r\n\r\n",
    ],
)
async def test_a_connection_that_may_get_a_second_response_is_not_reused(run_gateway, first_response):
    writers = []

    async def handle_connection(reader, writer):
        writers.append(writer)
        await reader.readuntil(b"\r\n\r\n")
        writer.write(first_response if len(writers) == 1 else build_raw_response(b'{"data":"birch"}'))
        if await reader.read(1):  # Send the second response when the next request arrives.
            writer.write(build_raw_response(b'{"data":"alder"}'))
        writer.close()

    async with await asyncio.start_server(handle_connection, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        gateway = await run_gateway({"upstream": {"base_url": url}})
        client = gateway.create_client("approved")
        await client.send_tool_call("get_icp")
        assert (await client.call_tool("get_icp"))["data"] == "birch"
        writers[-1].close()


async def test_two_responses_on_a_reused_connection_are_both_discarded(gateway, api):
    client = gateway.create_client("approved")
    await client.call_tool("get_icp")

    async def respond_twice(request):
        api.set_response({"data": "birch"})
        request.transport.write(
            build_raw_response(b'{"data":"alder"}') + build_raw_response(b'{"data":"birch"}')
        )
        await asyncio.Event().wait()

    api.handler = respond_twice
    assert (await client.call_tool("get_icp"))["data"] == "birch"


@pytest.mark.parametrize(
    "data",
    [
        b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n",
        build_raw_response(gzip.compress(b"[1]")[:10], b"Content-Encoding: gzip"),
        build_raw_response(gzip.compress(b"12345")[:-8], b"Content-Encoding: gzip"),
        b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(b"[1]")[:10],
    ],
    ids=range(4),
)
async def test_an_empty_or_truncated_response_is_an_error(gateway, api, data):
    set_raw_response(api, data)
    await gateway.create_client("approved").call_tool_expecting_error("get_icp")
    assert [line["outcome"] for line in gateway.read_audit_log()] == ["api_failed"]


@pytest.mark.parametrize(("size", "outcome"), [(20_000, "ok"), (70_000, "reply_too_large")])
async def test_a_response_header_has_a_size_limit(gateway, api, size, outcome):
    set_raw_response(api, build_raw_response(b"[1]", b"Content-Security-Policy: " + b"x" * size))
    await gateway.create_client("approved").send_tool_call("get_icp")
    assert [line["outcome"] for line in gateway.read_audit_log()] == [outcome]


async def test_repeated_link_headers_are_merged(gateway, api):
    set_raw_response(
        api, build_raw_response(b"[1]", b"Link: </?offset=0>; rel=first", b"Link: </?offset=9>; rel=next")
    )
    assert (await gateway.create_client("approved").call_tool("list_signals"))["next_call"] == {"offset": 9}


@pytest.mark.parametrize(
    ("token_type", "outcome"), [("bearer", "ok"), ("DPoP", "credential_failed"), ("N_A", "credential_failed")]
)
async def test_an_exchanged_token_must_be_a_bearer_token(
    run_gateway, api, aiohttp_raw_server, token_type, outcome
):
    async def handle_exchange(_request):
        return web.json_response({"access_token": "t", "token_type": token_type})

    url = str((await aiohttp_raw_server(handle_exchange)).make_url("/"))
    gateway = await run_gateway({"upstream": {"credential": {"type": "token_exchange", "url": url}}})
    api.set_response({})
    await gateway.create_client("approved").send_tool_call("get_icp")
    assert ([line["outcome"] for line in gateway.read_audit_log()], len(api.requests)) == (
        [outcome],
        outcome == "ok",
    )
