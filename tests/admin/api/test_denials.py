"""A workspace's own denial while its connector changes in the policy, and for tokens without a workspace."""

from tests.admin.api.helpers import API_CONFIG, TOKENS, AdminClient, get_call_mode
from tests.doctor.helpers import run_doctor
from tests.harness import wait_until

DENIALS = "/workspaces/ws_alder/denials"


async def approve_only(gateway, **client_ids_by_connector):
    """Replace the policy, and wait until the gateway has compared its denials with it."""
    entries = [
        {"connector": connector_id, "id": client_id, "state": "approved"}
        for connector_id, client_ids in client_ids_by_connector.items()
        for client_id in client_ids
    ]
    gateway.site.write_policy({"clients": entries})
    await gateway.reload_files()
    await wait_until(lambda: gateway.gateway.blocks._denials._checked_policy is gateway.gateway.policy.base)
    await gateway.gateway.blocks._denials.read_changes()


async def test_a_denial_holds_through_alternating_renames_and_new_client_ids(gateway, api, support):
    await support.request_json("PUT", f"{DENIALS}/approved")
    for connector_id, client_id in (("approved", "v2"), ("renamed", "v2"), ("renamed", "v3"), ("last", "v3")):
        await approve_only(gateway, **{connector_id: [client_id]})
        assert await get_call_mode(gateway, api, client_id) == "denied"
        assert await get_call_mode(gateway, api, client_id, workspace="ws_birch") == "live"
    assert (await support.request_json("DELETE", f"{DENIALS}/last"))["changed"]
    assert await get_call_mode(gateway, api, "v3") == "live"


async def test_turning_on_a_connector_that_was_split_off_does_not_turn_on_the_rest(gateway, api, support):
    await approve_only(gateway, acme=["web", "desktop"])
    await support.request_json("PUT", f"{DENIALS}/acme")
    await approve_only(gateway, acme=["web"], beta=["desktop"])
    response = await support.send("DELETE", f"{DENIALS}/beta")
    assert (response.status, response.json["in_force"], response.json["changed"]) == (202, False, False)
    assert await get_call_mode(gateway, api, "web") == "denied"
    await support.request_json("DELETE", f"{DENIALS}/acme")
    assert await get_call_mode(gateway, api, "desktop") == "live"


async def test_a_token_that_names_no_workspace_is_refused(gateway, api, support):
    await support.request_json("PUT", f"{DENIALS}/approved")
    assert await get_call_mode(gateway, api, "approved", workspace=None) == "denied"
    assert await get_call_mode(gateway, api, "pending", workspace=None) == "sample"


async def test_a_denial_that_cannot_be_limited_to_its_workspace_or_match_a_caller_is_refused(run_gateway):
    gateway = await run_gateway(API_CONFIG, {"api_keys": "ask_api"})
    support = AdminClient(gateway, TOKENS["support"])
    await gateway.create_client("key", subject="key", workspace=None).send_tool_call("get_icp")
    await wait_until(gateway.gateway.services.store.connectors.list_summaries)
    for connector_id in ("client:key", "known:claude"):
        assert await support.get_error("PUT", f"{DENIALS}/{connector_id}") == (422, "invalid_change")
    assert await support.list_items("/history") == []


async def test_doctor_applies_the_denials_and_fails_if_tokens_no_longer_have_a_workspace(gateway, support):
    await support.request_json("PUT", f"{DENIALS}/approved")
    report = await run_doctor(gateway, gateway.mint_token("approved"))
    assert (report.get_statuses("blocks"), report.get_statuses("policy")) == ([], ["warn"])
    gateway.site.write_config({"auth": {"claims": None}})
    assert (await run_doctor(gateway)).get_statuses("blocks") == ["fail"]


async def test_the_console_history_lists_a_workspaces_changes(gateway, support, open_browser):
    await support.request_json("PUT", f"{DENIALS}/approved", {"note": "Ticket 7"})
    console = await open_browser(gateway)
    assert "Ticket 7" in (await console.get("history")).html
    assert "Ticket 7" not in (await console.get("history?action=deny")).html
