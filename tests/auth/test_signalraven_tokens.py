"""Configuration alone must give the four client states for every possible SignalRaven token format."""

import pytest
from aiohttp import web

from tests.auth.fake_issuer import RESOURCE

ORIGIN = "https://api.example"
AUDIENCES = {"mcp": [RESOURCE], "origin": [ORIGIN], "none": []}
WORKSPACES = {"ext.workspace_id": {}, "org": {"ext": None, "org": "ws_alder"}, None: {"ext": None}}
ASK_API = {"api_keys": "ask_api"}


@pytest.mark.parametrize("workspace", WORKSPACES)
@pytest.mark.parametrize("audience", AUDIENCES)
async def test_every_token_format_is_supported_by_configuration(
    run_gateway, issuer, api, audience, workspace
):
    auth = {
        "audiences": [RESOURCE, ORIGIN],
        "accept_empty_audience": audience == "none",
        "claims": {"workspace": workspace},
        "introspection": {"url": f"{issuer.url}/introspect"},
    }
    gateway = await run_gateway({"public_url": RESOURCE, "auth": auth}, {} if workspace else ASK_API)
    workspace_claims = WORKSPACES[workspace]
    callers = {
        "key": (workspace_claims | {"sub": "key"}, "live"),
        "approved": (workspace_claims, "live"),
        "pending": (workspace_claims, "sample"),
        "unknown": (workspace_claims, "sample"),
        "self-registered": ({"sub": "self-registered", "ext": None}, "sample"),
        "denied": (workspace_claims, 403),
    }

    async def handle_request(_request):
        if client_id == "self-registered":
            return web.json_response({"error": "Forbidden"}, status=403)
        return web.json_response({"data": {}, "_meta": {"mode": "live"}})

    api.handler = handle_request
    for issue_token in (issuer.issue_jwt, issuer.issue_opaque_token):
        for client_id, (claims, expected) in callers.items():
            api.requests.clear()
            token = issue_token(client_id=client_id, aud=AUDIENCES[audience], **claims)
            response = await gateway.create_client_with_token(token).send_tool_call("get_icp")
            actual = (
                response.result["structuredContent"]["mode"] if response.status == 200 else response.status
            )
            is_api_called = expected == "live" or (client_id == "self-registered" and not workspace)
            assert (actual, len(api.requests)) == (expected, int(is_api_called)), client_id


@pytest.fixture
async def ask_api_client(run_gateway, issuer):
    gateway = await run_gateway({"public_url": RESOURCE, "auth": {"claims": None}}, ASK_API)
    return gateway.create_client_with_token(issuer.issue_jwt(client_id="key", sub="key", ext=None))


async def test_ask_api_requires_an_explicit_mode(ask_api_client, api):
    for meta in ({}, {"_meta": {}}, {"_meta": {"mode": None}}, {"_meta": {"mode": "LIVE"}}, {"mode": "live"}):
        api.set_response({"data": "customer data"} | meta)
        assert "customer data" not in await ask_api_client.call_tool_expecting_error("get_icp")
    api.set_response({"data": {}, "_meta": {"mode": "sample", "notice": "Start a trial."}})
    assert await ask_api_client.call_tool("get_icp") == {
        "mode": "sample",
        "notice": "Start a trial.",
        "data": {},
    }


async def test_ask_api_withholds_api_error_messages(ask_api_client, api):
    for status in (400, 404, 429, 500):
        api.set_response({"message": "customer data"}, status)
        assert "customer data" not in await ask_api_client.call_tool_expecting_error("get_icp")
    for status, expected_status in ((401, 401), (403, 200)):
        api.set_response({"message": "customer data"}, status)
        response = await ask_api_client.send_tool_call("get_icp")
        assert (response.status, b"customer data" in response.body) == (expected_status, False)


async def test_ask_api_result_is_not_cached(ask_api_client, api):
    modes = []
    for status in (200, 403, 200):
        api.set_response({"data": {}, "_meta": {"mode": "live"}}, status)
        modes.append((await ask_api_client.call_tool("get_icp"))["mode"])
    assert modes == ["live", "sample", "live"]
