"""A workspace id is never split, because a part of it could be another workspace's id."""

import shlex

import pytest
from hypothesis import given, strategies

from gateway.approvals.errors import EditError
from gateway.approvals.terms import join_items, split_workspaces
from tests.browser import ADMIN_CONFIG
from tests.commands import (
    call_and_wait_until_recorded,
    read_policy_entries,
    run_cli,
    run_clients,
    run_clients_in_thread,
)

KNOWN_IDS = {"Alder", "Alder Co", "Birch, Inc.", "Co", "ws_a", "ws_b"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Alder Co", ["Alder Co"]),
        ("Alder Co, ws_a", ["Alder Co", "ws_a"]),
        ("Alder Ltd", ["Alder Ltd"]),
        ("Birch, Inc.", ["Birch, Inc."]),
        ('"Birch, Inc.", ws_a', ["Birch, Inc.", "ws_a"]),
        (" x ,y,, ", ["x", "y"]),
        ("ws_a ws_b", ["ws_a", "ws_b"]),
        ('"ws_a ws_b"', ["ws_a ws_b"]),
    ],
)
def test_split_workspaces(text, expected):
    assert split_workspaces([text], KNOWN_IDS) == expected


@pytest.mark.parametrize("text", ["", " , ", "Birch, Inc., ws_a", '"ws_a', "ws_a\nws_b"])
def test_an_empty_or_ambiguous_list_is_rejected(text):
    with pytest.raises(EditError):
        split_workspaces([text], KNOWN_IDS)


@given(strategies.lists(strategies.text('ab, "\n', min_size=1), min_size=1, unique=True))
def test_joined_items_are_split_into_the_same_items(items):
    assert split_workspaces([join_items(items)], {"a", "b"}) == items


async def get_modes(gateway, *workspaces):
    responses = [
        await gateway.create_client("acme", workspace=workspace).send_tool_call("get_icp")
        for workspace in workspaces
    ]
    return [
        response.result["structuredContent"]["mode"] if response.status == 200 else response.status
        for response in responses
    ]


@pytest.mark.parametrize("workspace", ["Alder Co", "Alder, Inc."])
async def test_the_commands_do_not_split_a_known_id(gateway, api, workspace):
    api.set_response({"data": {}})
    await call_and_wait_until_recorded(gateway, "acme", workspace=workspace)
    await run_clients_in_thread(gateway, "approve", "acme", "--workspaces", workspace)
    assert await get_modes(gateway, workspace, "Alder") == ["live", "sample"]
    await run_clients_in_thread(gateway, "deny", "acme", "--only-workspace", workspace)
    assert await get_modes(gateway, workspace, "Alder") == [403, "sample"]


@pytest.mark.parametrize("workspace", ["Alder Co", "Alder, Inc."])
async def test_the_console_does_not_split_a_checkbox_value_or_a_known_id(
    run_gateway, open_browser, api, workspace
):
    api.set_response({"data": {}})
    gateway = await run_gateway(ADMIN_CONFIG)
    console = await open_browser(gateway)
    await console.submit_change("approve", "acme", workspaces=workspace, other_workspaces="ws_a, ws_b")
    assert await get_modes(gateway, workspace, "Alder", "ws_b") == ["live", "sample", "live"]
    await console.submit_change("deny", "acme", only_workspaces=workspace)
    assert await get_modes(gateway, workspace, "Alder") == [403, "sample"]


def test_the_checkout_command_preserves_an_id_with_a_comma(site):
    site.policy.chmod(0o444)
    lines = run_clients(site, "deny", "acme", "--only-workspace", '"Alder, Inc."').stderr.splitlines()
    [checkout_command] = (line for line in lines if "signalraven-gateway clients" in line)
    site.policy.chmod(0o644)
    assert run_cli(site, *shlex.split(checkout_command)[1:]).exit_code == 0
    assert read_policy_entries(site)[-1]["only_for"] == {"workspaces": ["Alder, Inc."]}


@pytest.mark.parametrize(("item", "exit_code"), [("a, b", 1), ('"a, b"', 0)])
def test_an_id_with_a_comma_must_be_quoted_in_the_policy(site, item, exit_code):
    site.write_policy(
        f"version: 1\nclients:\n- id: a\n  state: denied\n  only_for:\n    workspaces:\n    - {item}\n"
    )
    assert run_cli(site, "check", "--policy-only").exit_code == exit_code
