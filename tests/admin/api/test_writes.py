import asyncio
import json
import time

import pytest

from gateway.state import confirm
from gateway.state.backends.base import NEVER_EXPIRES, Row, Table
from tests.admin.api.helpers import API_CONFIG, TOKENS, AdminClient, get_call_mode
from tests.commands import (
    call_and_wait_until_recorded,
    explain_as_json,
    read_policy_entries,
    run_clients_in_thread,
)
from tests.harness import wait_until

DENIAL = "/workspaces/ws_alder/denials/approved"


async def test_a_pending_connector_is_approved_denied_and_reset(gateway, api, approver):
    await call_and_wait_until_recorded(gateway, "acme")
    terms = {"name": "Acme", "scopes": ["read:icp"], "live_rate": "60/minute"}
    result = await approver.request_json("POST", "/connectors/client:acme/approve?by=Ann", terms)
    assert (result["connector"], result["in_force"], result["committed"]) == ("acme", True, True)
    assert (result["decision"]["scopes"], await get_call_mode(gateway, api, "acme")) == (["read:icp"], "live")
    assert read_policy_entries(gateway.site)[-1]["name"] == "Acme"
    for action, mode in (("deny", "denied"), ("reset", "sample")):
        result = await approver.request_json("POST", f"/connectors/acme/{action}")
        assert (result["decision"]["mode"], await get_call_mode(gateway, api, "acme")) == (mode, mode)
    assert [(each["action"], each["by"], each["via"]) for each in await approver.list_items("/history")] == [
        ("reset", "approver-app", "api"),
        ("deny", "approver-app", "api"),
        ("approve", "approver-app for Ann (unverified)", "api"),
    ]


async def test_a_dry_run_changes_nothing_and_equals_the_commands_json(gateway, api, approver):
    result = await approver.request_json("POST", "/connectors/pending/approve?dry_run=true")
    assert (result["status"], result["state"], result["in_force"], result["committed"]) == (
        "preview",
        "approved",
        False,
        False,
    )
    assert (await get_call_mode(gateway, api, "pending"), await approver.list_items("/history")) == (
        "sample",
        [],
    )
    command = await run_clients_in_thread(gateway, "approve", "pending", "--dry-run", "--json")
    assert json.loads(command.stdout) | {"policy_hash": None} == result | {"policy_hash": None}


async def test_a_command_prints_an_outcome_or_a_problem_as_json(gateway):
    for arguments, exit_code, key, expected in (
        (["deny", "approved"], 0, "status", "in_force"),
        (["reset", "approved"], 0, "state", "pending"),
        (["deny", "never-called"], 1, "status", "unseen"),
        (["approve", "--connector=nobody"], 1, "code", "unknown_connector"),
    ):
        command = await run_clients_in_thread(gateway, *arguments, "--json")
        assert (command.exit_code, json.loads(command.stdout)[key]) == (exit_code, expected)


async def test_if_match_refuses_a_change_to_a_connector_that_has_changed(gateway, api, approver):
    await call_and_wait_until_recorded(gateway, "acme")
    for connector_id, client_id in (("pending", "pending"), ("client:acme", "acme")):
        path = f"/connectors/{connector_id}"
        headers = {"If-Match": (await approver.send("GET", path)).headers["ETag"]}
        await approver.request_json("POST", f"{path}/deny", headers=headers)
        assert await approver.get_error("POST", f"{path}/approve", headers=headers) == (412, "stale")
        assert await get_call_mode(gateway, api, client_id) == "denied"


async def test_with_a_read_only_policy_a_denial_is_in_force_but_not_committed(
    gateway, api, approver, monkeypatch
):
    def refuse_write(*_arguments):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr("gateway.common.atomic_file.replace_file", refuse_write)
    result = await approver.request_json("POST", "/connectors/approved/deny")
    assert (result["in_force"], result["committed"]) == (True, False)
    assert "--file-only" in result["save_error"]["commit"]["command"]
    assert await get_call_mode(gateway, api, "approved") == "denied"
    assert await approver.get_error("POST", "/connectors/pending/approve") == (409, "policy_read_only")


async def test_a_reset_returns_the_id_that_the_connector_then_has(gateway, approver):
    await call_and_wait_until_recorded(gateway, "acme")
    await approver.request_json("POST", "/connectors/client:acme/approve")
    assert (await approver.request_json("POST", "/connectors/acme/reset"))["connector"] == "client:acme"


async def test_without_the_store_an_unlisted_connector_is_not_reported_as_unknown(run_gateway, valkey):
    gateway = await run_gateway(API_CONFIG | {"state": valkey.url})
    approver = AdminClient(gateway, TOKENS["approver"])
    await call_and_wait_until_recorded(gateway, "acme")
    valkey.stop()
    assert await approver.get_error("POST", "/connectors/client:acme/deny") == (503, "state_unavailable")
    response = await approver.send("POST", "/connectors/approved/deny")
    assert (response.status, response.json["committed"]) == (202, True)


async def test_a_denial_for_an_unseen_workspace_is_not_a_success(approver):
    response = await approver.send("POST", "/connectors/approved/deny", {"only_workspaces": ["ws_typo"]})
    assert (response.status, response.json["status"], response.json["in_force"]) == (202, "unseen", False)


@pytest.mark.parametrize("backend", ["sqlite", "valkey"])
async def test_a_workspace_turns_a_connector_off_and_on(run_gateway, api, request, backend):
    state = {"state": request.getfixturevalue("valkey").url} if backend == "valkey" else {}
    gateway = await run_gateway(API_CONFIG | state)
    support, policy = AdminClient(gateway, TOKENS["support"]), gateway.site.policy.read_bytes()
    for method, mode in (("PUT", "denied"), ("DELETE", "live")):
        for is_changed in (True, False):
            result = await support.request_json(method, DENIAL)
            assert (result["in_force"], result["changed"]) == (True, is_changed)
        assert await get_call_mode(gateway, api, "approved") == mode
        assert await get_call_mode(gateway, api, "approved", workspace="ws_birch") == "live"
    assert [each["action"] for each in await support.list_items("/history?workspace=ws_alder")] == [
        "turn_on",
        "turn_off",
    ]
    assert (
        gateway.site.policy.read_bytes(),
        await gateway.gateway.services.store.changes.list_records(),
    ) == (policy, [])


async def test_a_burst_of_workspace_denials_does_not_exhaust_the_store_connections(run_gateway, valkey):
    gateway = await run_gateway(API_CONFIG | {"state": valkey.url})
    client = AdminClient(gateway, TOKENS["approver"])
    requests = [client.send("PUT", f"/workspaces/ws_{index}/denials/approved") for index in range(200)]
    responses = await asyncio.gather(*requests, client.send("POST", "/connectors/pending/deny"))
    assert ({each.status for each in responses}, gateway.read_log("state_unavailable")) == ({200}, [])


async def test_neither_kind_of_denial_lifts_the_other(gateway, api, support, approver):
    scoped_denial = {"only_workspaces": ["ws_alder"]}
    await support.request_json("PUT", DENIAL)
    await approver.request_json("POST", "/connectors/approved/deny", scoped_denial | {"unseen": True})
    await support.request_json("DELETE", DENIAL)
    assert await get_call_mode(gateway, api, "approved") == "denied"
    await support.request_json("PUT", DENIAL)
    for arguments in (["reset", "--only-workspace=ws_alder"], ["reset"], ["approve", "--connector=renamed"]):
        assert (await run_clients_in_thread(gateway, arguments[0], "approved", *arguments[1:])).exit_code == 0
        assert await get_call_mode(gateway, api, "approved") == "denied"
    assert (await support.request_json("DELETE", "/workspaces/ws_alder/denials/renamed"))["changed"]
    assert await get_call_mode(gateway, api, "approved") == "live"


async def test_a_denial_of_a_pending_connector_holds_after_its_approval_and_a_new_client_id(
    gateway, api, support, approver
):
    await call_and_wait_until_recorded(gateway, "acme")
    await support.request_json("PUT", "/workspaces/ws_alder/denials/client:acme")
    await approver.request_json("POST", "/connectors/client:acme/approve", {"name": "Acme Agent"})
    assert await get_call_mode(gateway, api, "acme") == "denied"
    index = gateway.gateway.services.denials
    await wait_until(lambda: all(each.later_ids for each in index.by_workspace["ws_alder"]))
    gateway.site.write_policy(
        {"clients": [{"connector": "acme-agent", "id": "rotated", "state": "approved"}]}
    )
    await gateway.reload_files()
    assert await get_call_mode(gateway, api, "rotated", workspace="ws_birch") == "live"
    assert await get_call_mode(gateway, api, "rotated") == "denied"


async def test_a_workspace_id_may_have_any_character(gateway, api, support):
    result = await support.request_json("PUT", "/workspaces/a%2Fb%20%25%C3%A9/denials/approved")
    assert (result["workspace"], await get_call_mode(gateway, api, "approved", workspace="a/b %é")) == (
        "a/b %é",
        "denied",
    )


async def test_the_rest_guard_enforces_a_workspace_denial(gateway, support, session):
    await support.request_json("PUT", DENIAL)
    for workspace, status in (("ws_alder", 403), ("ws_birch", 200)):
        headers = {
            "Authorization": f"Bearer {gateway.mint_token('approved', workspace=workspace)}",
            "X-Forwarded-Method": "GET",
            "X-Forwarded-Uri": "/api/v1/signals",
        }
        async with session.get(f"{gateway.site.origin}/forward-auth", headers=headers) as response:
            assert response.status == status


async def test_a_process_of_release_0_2_0_never_confirms_a_workspace_denial(gateway, support, monkeypatch):
    monkeypatch.setattr(confirm, "TIMEOUT_SECONDS", 0.5)
    status = {
        "id": "old",
        "host": "elsewhere",
        "pid": 1,
        "blocks": [],
        "denied": [],
        "revision": "",
        "at": time.time(),
    }
    backend = gateway.gateway.services.store._backend
    await backend.put(Table("processes"), b"old", Row(json.dumps(status).encode(), NEVER_EXPIRES))
    response = await support.send("PUT", DENIAL)
    assert (response.status, response.json["status"], response.json["in_force"]) == (
        202,
        "unconfirmed",
        False,
    )
    assert "old" in [each["id"] for each in response.json["waiting_processes"]]


async def test_an_approver_sees_workspace_denials_but_none_is_to_be_committed(gateway, support, open_browser):
    await support.request_json("PUT", f"{DENIAL}?by=%3Cb%3EAnn", {"note": "Ticket 7"})
    [denial] = json.loads((await run_clients_in_thread(gateway, "denials", "approved", "--json")).stdout)
    assert (denial["workspace"], denial["connector"], denial["note"]) == ("ws_alder", "approved", "Ticket 7")
    assert "ws_alder" not in (await run_clients_in_thread(gateway, "denials", "pending")).stdout
    for command in ("denials", "history"):
        assert "support-app for <b>Ann (unverified)" in (await run_clients_in_thread(gateway, command)).stdout
    assert (await explain_as_json(gateway, "--client=approved", "--workspace=ws_alder"))[
        "rule"
    ] == "workspace_denial"
    page = await (await open_browser(gateway)).get("connector?id=approved")
    assert 'id="workspace-denials"' in page.html
    assert "&lt;b&gt;Ann" in page.html
    connector = await support.request_json("GET", "/connectors/approved")
    assert (connector["state"], connector["blocks"], gateway.gateway.policy.uncommitted_blocks) == (
        "approved",
        [],
        [],
    )
