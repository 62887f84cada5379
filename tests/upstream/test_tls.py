"""TLS session resumption, which must never skip the verification of another server."""

import asyncio
import itertools
import ssl
from contextlib import AsyncExitStack

import aiohttp
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer
from yarl import URL

from gateway.runtime.event_loop import create_event_loop
from gateway.upstream import tls
from tests.helpers import copy_stream


@pytest.fixture(autouse=True)
def _enable_resumption(monkeypatch):
    monkeypatch.setattr(tls, "CAN_RESUME", True)


@pytest.fixture(params=[ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=lambda version: version.name)
async def start_server(request):
    """Return a function that starts a server for 127.0.0.1, which describes each request's connection."""

    async def describe_connection(http_request):
        is_resumed = http_request.transport.get_extra_info("ssl_object").session_reused
        client_port = http_request.transport.get_extra_info("peername")[1]
        return web.json_response({"data": {"is_resumed": is_resumed, "client_port": client_port}})

    async def start_server(authority):
        app, context = web.Application(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        app.router.add_get("/{path:.*}", describe_connection)
        context.maximum_version = request.param
        authority.issue_cert("127.0.0.1").configure_cert(context)
        server = TestServer(app)
        await server.start_server(ssl=context)
        stack.push_async_callback(server.close)
        return f"https://127.0.0.1:{server.port}"

    async with AsyncExitStack() as stack:
        yield start_server


async def list_resumptions(*urls):
    """Connect to each URL on the event loop that `serve` uses."""

    async def fetch_urls():
        connector = aiohttp.TCPConnector(force_close=True, ssl=tls.SessionCache().create_context())
        async with aiohttp.ClientSession(connector=connector) as session:
            return [(await (await session.get(url)).json())["data"]["is_resumed"] for url in urls]

    def run_event_loop():
        with asyncio.Runner(loop_factory=create_event_loop) as runner:
            return runner.run(fetch_urls())

    return await asyncio.to_thread(run_event_loop)


async def test_callers_resume_one_session_on_separate_connections(run_gateway, start_server, trusted_ca):
    gateway = await run_gateway({"upstream": {"base_url": await start_server(trusted_ca)}})
    clients = [gateway.create_client("approved", subject=subject) for subject in "abc"]
    connections = [(await client.call_tool("get_icp"))["data"] for client in clients]
    assert [each["is_resumed"] for each in connections] == [False, True, True]
    assert len({each["client_port"] for each in connections}) == 3


async def test_a_server_that_aborts_resumed_handshakes_fails_no_call(run_gateway, start_server, trusted_ca):
    url, connection_numbers = await start_server(trusted_ca), itertools.count(1)

    async def forward_connection(reader, writer):
        if next(connection_numbers) != 2:  # The second is the first that has a ticket.
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
            await asyncio.gather(
                copy_stream(reader, server_writer), copy_stream(server_reader, writer), return_exceptions=True
            )
        writer.close()

    proxy = await asyncio.start_server(forward_connection, "127.0.0.1", 0)
    base_url = f"https://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    gateway = await run_gateway({"upstream": {"base_url": base_url}})

    for subject in "abc":
        result = await gateway.create_client("approved", subject=subject).call_tool("get_icp")
        assert result["data"]["is_resumed"] is False
    assert next(connection_numbers) == 5
    proxy.close()


async def test_a_python_that_leaks_sessions_resumes_none(start_server, trusted_ca, monkeypatch):
    monkeypatch.setattr(tls, "CAN_RESUME", False)
    url = await start_server(trusted_ca)
    assert await list_resumptions(url, url) == [False, False]


async def test_a_rejected_session_is_replaced(start_server, trusted_ca):
    first, second = await start_server(trusted_ca), await start_server(trusted_ca)
    assert await list_resumptions(first, first, second, second) == [False, True, False, True]


async def test_an_expired_session_is_not_resumed(start_server, trusted_ca, monkeypatch):
    monkeypatch.setattr(tls, "SESSION_TTL_SECONDS", 0)
    url = await start_server(trusted_ca)
    assert await list_resumptions(url, url) == [False, False]


async def test_a_session_does_not_admit_an_untrusted_certificate(start_server, trusted_ca):
    with pytest.raises(aiohttp.ClientConnectorCertificateError):
        await list_resumptions(await start_server(trusted_ca), await start_server(trustme.CA()))


async def test_a_session_does_not_admit_another_host_name(start_server, trusted_ca):
    url = await start_server(trusted_ca)
    with pytest.raises(aiohttp.ClientConnectorCertificateError):
        await list_resumptions(url, url.replace("127.0.0.1", "localhost"))
