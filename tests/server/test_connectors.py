"""A running gateway names the connector in its audit log and records, and shows a `message` to it."""

import pytest
from aiohttp import web

from tests.harness import wait_until
from tests.helpers import create_block

CLAUDE_URI = "https://claude.ai/api/mcp/auth_callback"
TEXTS = {"note": "internal-note", "message": "Ask <Dana> & co."}


async def send_rest_request(gateway, client):
    headers = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/api/v1/icp"}
    return await client.send_http("GET", headers=headers, url=f"{gateway.site.origin}/forward-auth")


async def get_recorded_calls(gateway):
    services = gateway.gateway.services
    await services.recorder.flush()
    return {summary.id: summary.calls for summary in await services.store.connectors.list_summaries()}


@pytest.mark.parametrize("cause", ["entry", "connector", "block", "expiry"])
async def test_a_403_has_the_message_and_never_the_note(run_gateway, api, cause):
    approval = {"id": "acme", "state": "approved", "note": TEXTS["note"]}
    entries = {
        "entry": [{"id": "acme", "state": "denied", **TEXTS}],
        "connector": [approval, {"connector": "acme", "state": "denied", **TEXTS}],
        "block": [approval],
        "expiry": [approval | {"expires": "2020-01-01", **TEXTS}],
    }
    gateway = await run_gateway(policy={"default": "denied", "clients": entries[cause]})
    if cause == "block":
        await gateway.gateway.services.store.blocks.add(create_block("id", "acme", connector="acme", **TEXTS))
        await wait_until(lambda: gateway.gateway.policy.blocks)
    client = gateway.create_client("acme")
    for response in (await client.send_tool_call("get_icp"), await send_rest_request(gateway, client)):
        assert (response.status, TEXTS["message"] in str(response.json)) == (403, True)
        assert TEXTS["note"] not in str((response.body, response.headers))
    assert api.requests == []


@pytest.mark.parametrize(
    "keys",
    [
        {"state": "pending"},
        {"state": "approved", "workspaces": ["ws_pilot"]},
        {"state": "approved", "expires": "2020-01-01"},
    ],
)
async def test_a_sample_notice_has_the_message_of_its_own_connector_and_never_the_note(run_gateway, keys):
    gateway = await run_gateway(
        policy={"clients": [{"id": "acme", **keys, **TEXTS}, {"id": "other", **keys}]}
    )
    for client_id in ("acme", "other"):
        client = gateway.create_client(client_id)
        result, rest_response = await client.call_tool("get_icp"), await send_rest_request(gateway, client)
        assert (result["mode"], rest_response.status) == ("sample", 403)
        for text in (result["notice"], str(rest_response.json)):
            assert (TEXTS["message"] in text) is (client_id == "acme")
        assert TEXTS["note"] not in str((result, rest_response.body))


async def test_every_audit_line_and_record_has_the_connector(run_gateway, issuer):
    config = {"auth": {"registrations": {"type": "hydra", "url": issuer.url}}}
    entries = [
        {"connector": "acme", "redirect_uris": ["https://acme.example/cb"], "state": "approved"},
        {"connector": "scraper", "id": "bad", "state": "denied"},
    ]
    gateway = await run_gateway(config, {"clients": entries})
    for client_id, uri in (
        ("1", "https://acme.example/cb"),
        ("2", "https://acme.example/cb"),
        ("3", CLAUDE_URI),
    ):
        issuer.add_client(client_id, redirect_uris=[uri])
    expected_ids = {"1": "acme", "2": "acme", "3": "known:claude", "bad": "scraper", "acme": "client:acme"}
    for client_id in expected_ids:
        client = gateway.create_client(client_id)
        for tool in ("get_icp", "no_such_tool"):
            await client.send_tool_call(tool)
        await send_rest_request(gateway, client)
    lines = gateway.read_log("tool_call", "refused", "rest_request")
    assert [(line["client_id"], line["connector"]) for line in lines] == [
        item for item in expected_ids.items() for _ in range(3)
    ]
    assert await get_recorded_calls(gateway) == {
        "acme": {"live": 2, "failed": 2, "rest": 2},
        "known:claude": {"sample": 1, "failed": 1, "refused": 1},
        "scraper": {"refused": 3},
        "client:acme": {"sample": 1, "failed": 1, "refused": 1},
    }


@pytest.mark.parametrize(
    ("params", "token_options", "outcome"),
    [
        ({"name": "no_such_tool"}, {}, "failed"),
        ({}, {}, "failed"),
        ({"name": "list_signals", "arguments": 5}, {}, "failed"),
        ({"name": "list_signals", "arguments": {"limit": "many"}}, {}, "failed"),
        ({"name": "list_signals"}, {"scopes": ["read:icp"]}, "refused"),
        ({"name": "get_icp"}, {}, "refused"),
    ],
    ids=[
        "unknown tool",
        "no tool",
        "malformed arguments",
        "invalid argument",
        "missing scope",
        "withheld scope",
    ],
)
async def test_a_caller_s_mistake_is_failed_and_a_scope_is_refused(
    run_gateway, api, params, token_options, outcome
):
    gateway = await run_gateway(
        policy={"clients": [{"id": "acme", "state": "approved", "scopes": ["read:signals"]}]}
    )
    await gateway.create_client("acme", **token_options).send_rpc("tools/call", params)
    assert (await get_recorded_calls(gateway), api.requests) == ({"acme": {outcome: 1}}, [])


async def test_a_failed_lookup_cannot_bypass_a_connector_s_denial(run_gateway, issuer, api):
    config = {"auth": {"registrations": {"type": "hydra", "url": issuer.url}}}
    entries = [
        {"connector": "claude", "redirect_uris": [CLAUDE_URI], "state": "pending"},
        {"connector": "claude", "state": "denied", "only_for": {"workspaces": ["ws_birch"]}},
        {"id": "one-user", "state": "approved"},
    ]
    gateway = await run_gateway(config, {"clients": entries})

    async def respond_with_error(_request):
        return web.Response(status=500)

    issuer.handlers["/admin/clients/one-user"] = respond_with_error
    response = await gateway.create_client("one-user", workspace="ws_birch").send_tool_call("get_icp")
    assert (response.status, api.requests) == (503, [])
    assert (await gateway.create_client("one-user").call_tool("get_icp"))["mode"] == "live"


async def test_an_approved_connector_is_not_announced_for_a_workspace_that_gets_samples(run_gateway):
    entries = [
        {"id": "pilot", "state": "approved", "workspaces": ["ws_pilot"]},
        {"id": "held", "state": "pending"},
    ]
    gateway = await run_gateway(policy={"clients": entries})
    for client_id in ("pilot", "held", "new"):
        assert (await gateway.create_client(client_id).call_tool("get_icp"))["mode"] == "sample"
    details = await gateway.gateway.services.store.connectors.get_details(await get_recorded_calls(gateway))
    assert {connector_id for connector_id, detail in details.items() if detail.was_pending} == {
        "held",
        "client:new",
    }
