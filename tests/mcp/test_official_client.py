"""The official Python client, given only the URL: discovery, registration, sign-in and tool calls."""

import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from tests.harness import MODERN_REVISION

pytestmark = pytest.mark.parametrize(
    ("mode", "revision"), [("legacy", "2025-11-25"), ("auto", MODERN_REVISION)]
)


@pytest.fixture
def sign_in(session):
    @asynccontextmanager
    async def sign_in(gateway, mode, workspace):
        async def submit_consent(url):
            async with session.get(url) as page:
                assert "Official client" in await page.text()
            async with session.post(page.url, data={"workspace": workspace}) as callback:
                assert callback.status == 200

        auth = BrowserAuth("Official client", open_url=submit_consent)
        async with (
            httpx2.AsyncClient(auth=auth, trust_env=False) as http_client,
            Client(streamable_http_client(gateway.url, http_client=http_client), mode=mode) as client,
        ):
            yield client

    return sign_in


@pytest.fixture
async def gateway(run_gateway, issuer):
    return await run_gateway({"auth": {"registrations": {"type": "hydra", "url": issuer.url, "open": True}}})


async def call_tool(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


async def call_every_tool(client):
    signals = await call_tool(client, "list_signals", limit=2)
    results = {
        "list_signals": signals,
        "get_signal": await call_tool(client, "get_signal", id=signals["data"][0]["id"]),
        "list_sources": await call_tool(client, "list_sources", period="7"),
        "get_watchlist": await call_tool(client, "get_watchlist", limit=2),
        "get_icp": await call_tool(client, "get_icp"),
    }
    assert {tool.name for tool in (await client.list_tools()).tools} == results.keys()
    return results


async def approve_audited_clients(gateway):
    client_ids = sorted({line["client_id"] for line in gateway.read_audit_log()})
    gateway.site.write_policy(
        {"clients": [{"id": client_id, "state": "approved"} for client_id in client_ids]}
    )
    await gateway.reload_files()


async def test_a_new_connector_gets_samples_and_then_live_data_on_one_sign_in(
    gateway, issuer, api, sign_in, mode, revision
):
    async with sign_in(gateway, mode, "ws_birch") as client:
        assert client.protocol_version == revision

        samples = await call_every_tool(client)
        assert {result["mode"] for result in samples.values()} == {"sample"}
        assert api.requests == []

        await approve_audited_clients(gateway)
        live = await call_every_tool(client)

    assert {result["mode"] for result in live.values()} == {"live"}
    assert live["list_signals"]["data"] == api.workspaces["ws_birch"].signals[:2]
    oauth_paths = [path for path in issuer.requests if path.startswith("/oauth2/")]
    assert oauth_paths == ["/oauth2/auth", "/oauth2/auth", "/oauth2/token"]


async def test_approving_one_registration_does_not_approve_another_of_the_same_name(
    gateway, api, sign_in, mode, revision
):
    async with sign_in(gateway, mode, "ws_alder") as first:
        await call_tool(first, "get_icp")
        await approve_audited_clients(gateway)

    async with sign_in(gateway, mode, "ws_alder") as second:
        assert (await call_tool(second, "get_icp"))["mode"] == "sample"
    assert api.requests == []
