"""Which calls share an API connection, and how many connections stay idle."""

import asyncio
import json
import ssl
from types import SimpleNamespace

import pytest

from gateway.upstream import pool
from tests.harness import wait_until
from tests.helpers import block_api_responses
from tests.tools.catalogs import make_hide_policy, make_tool


@pytest.fixture
async def start_repeating_server():
    """Return a function that starts a server, which repeats each connection's first response."""
    servers, writers = [], []

    async def start_server(build_body, tls_context=None):
        open_connections = set()

        async def handle_connection(reader, writer):
            writers.append(writer)
            open_connections.add(writer)
            body = None
            while request := (await asyncio.gather(reader.read(65_536), return_exceptions=True))[0]:
                if isinstance(request, OSError):
                    break
                if request.startswith((b"GET ", b"POST ")):
                    body = body or json.dumps(build_body(writers.index(writer))).encode()
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            open_connections.remove(writer)

        servers.append(await asyncio.start_server(handle_connection, "127.0.0.1", 0, ssl=tls_context))
        url = f"http{'s' if tls_context else ''}://127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}"
        return SimpleNamespace(url=url, open_connections=open_connections)

    yield start_server
    for writer in writers:
        writer.transport.abort()
    for server in servers:
        server.close()
    await asyncio.sleep(0)


def build_record(connection_index):
    return {"data": {"id": connection_index}}


async def get_connection_index(client, tool_name="get_icp"):
    return (await client.call_tool(tool_name))["data"]["id"]


@pytest.mark.parametrize(
    "difference",
    [{"workspace": "ws_birch"}, {"subject": "other"}, {"client_id": "other"}, {"scopes": ["read:icp"]}],
    ids=lambda difference: next(iter(difference)),
)
@pytest.mark.parametrize("claims", [{}, {"workspace": None}], ids=["workspace claim", "no workspace claim"])
async def test_a_repeated_response_never_reaches_another_caller(
    run_gateway, start_repeating_server, difference, claims
):
    server = await start_repeating_server(build_record)
    gateway = await run_gateway(
        {"upstream": {"base_url": server.url}, "auth": {"claims": claims}},
        {"clients": [{"id": name, "state": "approved"} for name in ("approved", "other")]},
    )
    first, second = (
        gateway.create_client("approved"),
        gateway.create_client(**{"client_id": "approved"} | difference),
    )
    assert [await get_connection_index(client) for client in (first, second, first, second)] == [0, 1, 0, 1]


async def test_a_connection_is_not_reused_after_the_decision_changes(run_gateway, start_repeating_server):
    gateway = await run_gateway({"upstream": {"base_url": (await start_repeating_server(build_record)).url}})
    client = gateway.create_client("approved")
    assert await get_connection_index(client) == 0
    gateway.site.write_policy(make_hide_policy("strength"))
    await gateway.reload_files()
    assert await get_connection_index(client) == 1


async def test_a_connection_is_not_reused_after_the_base_url_changes(gateway, start_repeating_server):
    client = gateway.create_client("approved")
    await client.call_tool("get_icp")
    gateway.site.write_config({"upstream": {"base_url": (await start_repeating_server(build_record)).url}})
    await gateway.reload_files()
    assert await get_connection_index(client) == 0


async def test_tools_with_different_catalog_fields_share_no_connection(run_gateway, start_repeating_server):
    server = await start_repeating_server(build_record)
    tools = [make_tool(fields=["id"]), make_tool(name="u", path="/u")]
    client = (await run_gateway({"upstream": {"base_url": server.url}}, tools=tools)).create_client(
        "approved"
    )
    assert [await get_connection_index(client, name) for name in "tut"] == [0, 1, 0]


async def test_a_repeated_exchange_response_never_reaches_another_caller(
    run_gateway, api, start_repeating_server
):
    server = await start_repeating_server(lambda index: {"access_token": f"token{index}"})
    gateway = await run_gateway({"upstream": {"credential": {"type": "token_exchange", "url": server.url}}})
    api.set_response({})
    for workspace in ("ws_alder", "ws_birch"):
        await gateway.create_client("approved", workspace=workspace).call_tool("get_icp")
    assert [request.headers["Authorization"] for request in api.requests] == [
        "Bearer token0",
        "Bearer token1",
    ]


async def test_a_repeated_introspection_response_never_reaches_another_token(
    run_gateway, api, start_repeating_server
):
    claims = {"active": True, "token_use": "access_token", "sub": "ann", "scope": "read:icp"}
    server = await start_repeating_server(lambda index: claims | {"client_id": ["approved", "denied"][index]})
    gateway = await run_gateway(
        {"auth": {"introspection": {"url": server.url}, "accept_empty_audience": True}}
    )
    api.set_response({})
    statuses = [
        (await gateway.create_client_with_token(token).send_tool_call("get_icp")).status
        for token in ("first", "second")
    ]
    assert (statuses, len(api.requests)) == ([200, 403], 1)


@pytest.fixture
def small_limits(monkeypatch):
    for name, limit in {"MAX_IDLE_PER_CALLER": 2, "MAX_IDLE_PER_WORKSPACE": 4, "MAX_IDLE": 6}.items():
        monkeypatch.setattr(pool, name, limit)


@pytest.mark.parametrize("uses_tls", [False, True])
@pytest.mark.parametrize(
    ("varying_claim", "idle_count", "keeps_other_connection"),
    [("jti", 3, True), ("subject", 5, True), ("workspace", 6, False)],
)
async def test_idle_connections_are_bounded_per_caller_per_workspace_and_in_total(
    run_gateway,
    start_repeating_server,
    trusted_ca,
    small_limits,
    uses_tls,
    varying_claim,
    idle_count,
    keeps_other_connection,
):
    server_context = None
    if uses_tls:
        server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        trusted_ca.issue_cert("127.0.0.1").configure_cert(server_context)
    server = await start_repeating_server(build_record, server_context)
    gateway = await run_gateway({"upstream": {"base_url": server.url}})
    other_client = gateway.create_client("approved", workspace="ws_birch")
    await other_client.call_tool("get_icp")
    for index in range(12):
        await gateway.create_client("approved", **{varying_claim: f"value{index}"}).call_tool("get_icp")
    await wait_until(lambda: len(server.open_connections) == idle_count)
    assert (await get_connection_index(other_client) == 0) == keeps_other_connection


async def test_a_burst_from_one_caller_leaves_only_its_limit_idle(gateway, api, small_limits):
    release, client = block_api_responses(api), gateway.create_client("approved")
    calls = asyncio.gather(*(client.call_tool("get_icp") for _ in range(5)))
    await wait_until(lambda: len(api.requests) == 5)
    release.set()
    await calls
    await wait_until(lambda: sum(request.transport is not None for request in api.requests) == 2)


async def test_each_idle_connection_has_its_own_timeout(run_gateway, start_repeating_server, advance_clock):
    server = await start_repeating_server(build_record)
    gateway = await run_gateway({"upstream": {"base_url": server.url}})
    for subject in ("first", "second"):
        await gateway.create_client("approved", subject=subject).call_tool("get_icp")
        advance_clock(pool.IDLE_TIMEOUT_SECONDS * 0.6)
    await wait_until(lambda: len(server.open_connections) == 1)
    advance_clock(pool.IDLE_TIMEOUT_SECONDS * 0.6)
    await wait_until(lambda: not server.open_connections)
