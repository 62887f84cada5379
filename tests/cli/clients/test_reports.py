"""The output of `clients list`."""

from tests.commands import (
    call_and_wait_until_recorded,
    list_clients_as_json,
    run_clients,
    run_clients_in_thread,
)
from tests.harness import wait_until


async def test_with_ask_api_a_machine_client_that_only_received_samples_is_pending(run_gateway, api):
    gateway = await run_gateway(policy={"api_keys": "ask_api", "clients": []})
    api.set_response({"data": {}, "_meta": {"mode": "live"}})
    await call_and_wait_until_recorded(gateway, "key", subject="key", workspace=None)
    api.set_response({}, 403)
    await call_and_wait_until_recorded(gateway, "robot", subject="robot", workspace=None)
    rows = await list_clients_as_json(gateway)
    assert [(row["id"], row["state"]) for row in rows] == [("robot", "pending"), ("key", "ask_api")]
    assert "It uses machine tokens" in (await run_clients_in_thread(gateway, "approve", "robot")).stdout


async def test_with_ask_api_a_failed_call_does_not_make_a_machine_client_pending(run_gateway, api):
    gateway = await run_gateway(policy={"api_keys": "ask_api", "clients": []})
    await gateway.create_client("key", subject="key", workspace=None).call_tool_expecting_error(
        "get_signal", id=""
    )
    await call_and_wait_until_recorded(gateway, "user")
    rows = await list_clients_as_json(gateway)
    assert [(row["id"], row["state"]) for row in rows] == [("user", "pending"), ("key", "ask_api")]


async def test_a_workspace_mismatch_does_not_list_an_approved_client_as_denied(run_gateway):
    credential = {"type": "static", "value": "Bearer secret", "workspace": "ws_birch"}
    gateway = await run_gateway({"upstream": {"credential": credential}})
    assert (await gateway.create_client("approved").send_tool_call("get_icp")).status == 403
    await wait_until(lambda: gateway.gateway.services.store.connectors.get_clients(["approved"]))
    [row] = await list_clients_as_json(gateway, "--search", "approved")
    assert (row["state"], row["seen"]["calls"]["refused"]) == ("approved", 1)


def test_the_list_warns_if_the_state_file_is_missing(site):
    assert f"no state file at {site.directory}/state/gateway.sqlite3" in run_clients(site, "list").stderr
