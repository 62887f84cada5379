"""End-to-end tests: a running gateway enforces a policy file."""

import pytest
from aiohttp import web

from gateway.common.errors import ConfigError
from gateway.config.load import load_snapshot
from gateway.policy.restrictions import RESTRICTION_FIELDS, RestrictionField
from tests.harness import Site

ACME = "https://acme.example/oauth/one/client.json"
POLICY = """\
version: 1
default: denied
api_keys: workspace_claim
clients:
  - id_pattern: https://acme.example/oauth/*/client.json
    state: approved
    scopes: [read:signals, read:icp]
    hide: [person.linkedinUrl]
  - claims: {ext.connector: pilot}
    state: approved
    workspaces: [ws_alder]
    scopes: [read:signals, read:sources]
    hide: [strength]
  - {id: lapsed, state: approved, expires: 2020-01-01}
  - {id: robot, state: approved, machine: true, rate_limits: {live: 2/day}}
  - {id_pattern: "https://acme.example/oauth/new/*", state: pending}
  - {claims: {ext.banned: "true"}, state: denied}
tests:
  - {client: lapsed, expect: live}
  - {client: robot, machine: true, tool: get_icp, expect: live}
  - {client: anyone, claims: {ext.connector: pilot}, workspace: ws_alder, tool: get_icp, expect: denied}
"""
PILOT = {"ext": {"connector": "pilot"}}


@pytest.fixture
async def gateway(run_gateway):
    return await run_gateway(policy=POLICY)


async def test_each_call_is_audited_with_its_rule_and_line(gateway, api):
    for client_id, token_options, expected in [
        (ACME, {}, ("live", "clients[0]", 5)),
        (ACME, {"subject": ACME, "workspace": None}, ("denied", "default", 2)),
        (ACME, {"ext": {"banned": True}}, ("denied", "clients[5]", 17)),
        (ACME.replace("one", "new"), {}, ("sample", "clients[4]", 16)),
        (ACME.replace("one", ".."), {}, ("denied", "default", 2)),
        ("new-each-time", PILOT, ("live", "clients[1]", 9)),
        (ACME, PILOT | {"workspace": "ws_birch"}, ("sample", "clients[1]", 9)),
        (ACME, PILOT | {"workspace": None}, ("sample", "clients[1]", 9)),
        ("lapsed", {}, ("denied", "clients[2]", 14)),
        ("robot", {"subject": "robot"}, ("live", "clients[3]", 15)),
        ("key", {"subject": "key"}, ("live", "api_keys", 3)),
    ]:
        api.requests.clear()
        response = await gateway.create_client(client_id, **token_options).send_tool_call("list_signals")
        record, is_live = gateway.read_audit_log()[-1], expected[0] == "live"
        assert (record["mode"], record["rule"], record["rule_line"]) == expected
        assert response.status == (403 if expected[0] == "denied" else 200)
        assert (len(api.requests), b"alder" in response.body) == (int(is_live), is_live)


async def test_hidden_paths_of_matching_approvals_are_combined(gateway):
    async def get_field_visibility(client_id, **token_options):
        (row,) = (await gateway.create_client(client_id, **token_options).call_tool("list_signals", limit=1))[
            "data"
        ]
        return "linkedinUrl" in row["person"], "strength" in row

    assert await get_field_visibility("robot") == (True, True)
    assert await get_field_visibility(ACME) == (False, True)
    assert await get_field_visibility(ACME, **PILOT) == (False, False)


async def test_a_withheld_scope_is_a_tool_error_whether_or_not_the_token_has_it(gateway, api):
    for token_options in ({}, {"scopes": []}, {"workspace": "ws_birch"}):
        for tool in ("get_icp", "list_sources"):
            await gateway.create_client(ACME, **PILOT, **token_options).call_tool_expecting_error(tool)
            assert gateway.read_audit_log()[-1]["outcome"] == "scope_withheld"
    assert (await gateway.create_client(ACME, scopes=[]).send_tool_call("list_signals")).status == 403
    assert api.requests == []


async def test_the_tool_list_omits_tools_that_the_client_can_never_call(run_gateway):
    gateway = await run_gateway(
        policy={"clients": [{"id": "narrow", "state": "approved", "scopes": ["read:icp"]}]}
    )

    async def list_tool_names(client, **token_options):
        return [
            tool["name"]
            for tool in (await gateway.create_client(client, **token_options).send_rpc("tools/list")).result[
                "tools"
            ]
        ]

    all_tools = await list_tool_names("unlisted")
    assert len(all_tools) == 5
    assert await list_tool_names("narrow") == await list_tool_names("narrow", scopes=[]) == ["get_icp"]
    assert await list_tool_names("key", subject="key", scopes=["read:signals"]) == [
        "list_signals",
        "get_signal",
    ]
    assert await list_tool_names("key", subject="key", scopes=["openid"]) == all_tools
    assert await list_tool_names("unlisted", scopes=["read:signals"]) == all_tools


async def test_a_denial_response_contains_the_approval_url(run_gateway):
    gateway = await run_gateway(policy={"approval_url": "https://a.example/apply?client={client_id}"})
    response = await gateway.create_client("denied").send_tool_call("get_icp")
    assert response.json["approval_url"] == "https://a.example/apply?client=denied"


async def test_one_approval_covers_every_registration_and_an_outage_approves_no_new_one(
    run_gateway, issuer, api
):
    uris = ["https://claude.example/callback"]
    config = {"auth": {"registrations": {"type": "hydra", "url": issuer.url}}}
    gateway = await run_gateway(config, {"clients": [{"redirect_uris": uris, "state": "approved"}]})
    for client_id in ("first", "second", "late"):
        issuer.add_client(client_id, name="Claude", redirect_uris=uris)
    issuer.add_client("impostor", name="Claude", redirect_uris=["https://evil.example/callback"])
    clients = [gateway.create_client(client_id) for client_id in ("first", "second", "impostor")]
    assert [(await client.call_tool("get_icp"))["mode"] for client in clients] == ["live", "live", "sample"]

    async def respond_with_error(_request):
        return web.Response(status=500)

    issuer.handlers["*"] = respond_with_error
    api.requests.clear()
    assert ((await gateway.create_client("late").send_tool_call("get_icp")).status, api.requests) == (503, [])
    for client in (clients[0], gateway.create_client("key", subject="key")):
        assert (await client.call_tool("get_icp"))["mode"] == "live"


async def test_an_entry_rate_applies_to_each_user_separately(gateway, api):
    for subject in ("ada", "grace"):
        client = gateway.create_client("robot", subject=subject)
        assert [(await client.call_tool("get_icp"))["mode"] for _ in range(2)] == ["live", "live"]
        await client.call_tool_expecting_error("get_icp")
        assert gateway.read_audit_log()[-1]["outcome"] == "rate_limited"
    assert len(api.requests) == 4


def test_a_failing_test_rejects_the_file_and_names_the_rule(tmp_path):
    site = Site(tmp_path)
    site.write_policy(POLICY.replace("machine: true, rate", "rate"))
    with pytest.raises(ConfigError, match=r"policy.yaml:20.*'robot' gets denied, not live.*default, line 2"):
        load_snapshot(site.config)


async def test_the_rest_guard_refuses_a_restriction_that_declares_no_handling(run_gateway, monkeypatch):
    gateway = await run_gateway(
        policy={"clients": [{"id": "acme", "state": "approved", "expires": "2999-01-01"}]}
    )
    headers = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/api/v1/icp"}
    request = {"headers": headers, "url": f"{gateway.site.origin}/forward-auth"}
    assert (await gateway.create_client("acme").send_http("GET", **request)).status == 200
    without_handling = RestrictionField(*RESTRICTION_FIELDS["expires"][:-1])
    monkeypatch.setitem(RESTRICTION_FIELDS, "expires", without_handling)
    response = await gateway.create_client("acme").send_http("GET", **request)
    assert (response.status, response.json["error"]) == (403, "restriction_unsupported")
