"""`usage` and `clients list --workspace`, on real calls."""

import asyncio
import csv
import io
import json
import subprocess
import sys

import pytest

from tests.admin.api.helpers import API_CONFIG, TOKENS, AdminClient
from tests.commands import list_clients_as_json, run_cli, run_clients_in_thread
from tests.harness import Site


async def run_usage(gateway, *arguments):
    await gateway.gateway.services.recorder.flush()
    return await asyncio.to_thread(run_cli, gateway.site, "usage", "--since=yesterday", *arguments)


async def get_rows(gateway, *arguments):
    """Return the JSON rows, without their zero counts."""
    rows = json.loads((await run_usage(gateway, "--json", *arguments)).stdout)["rows"]
    return [{key: value for key, value in row.items() if value != 0} for row in rows]


@pytest.fixture
async def gateway(run_gateway):
    gateway = await run_gateway()
    await gateway.create_client("approved").call_tool("list_signals", limit=3)
    await gateway.create_client("approved", workspace="ws_birch").call_tool("list_signals", limit=2)
    await gateway.create_client("pending").call_tool("list_signals", limit=4)
    await gateway.create_client("denied").send_tool_call("list_signals")
    await gateway.gateway.services.recorder.flush()
    return gateway


async def test_counts_are_those_of_the_calls(gateway):
    assert await get_rows(gateway) == [
        {"connector": "approved", "calls": 2, "live": 2, "live_rows": 5},
        {"connector": "denied", "calls": 1, "refused": 1},
        {"connector": "pending", "calls": 1, "sample": 1, "sample_rows": 4},
    ]
    assert await get_rows(gateway, "--workspace=ws_birch", "--connector=Approved", "--by=tool") == [
        {"tool": "list_signals", "calls": 1, "live": 1, "live_rows": 2}
    ]
    lines = [line.split() for line in (await run_usage(gateway)).stdout.splitlines()]
    assert (lines[2][:4], lines[-1][:4]) == (["approved", "2", "2", "5"], ["Total", "4", "2", "5"])


async def test_invented_tool_names_share_one_row(gateway):
    for index in range(3):
        await gateway.create_client("approved").send_tool_call(f"invented_{index}")
    rows = await get_rows(gateway, "--connector=approved", "--by=tool")
    assert [(row["tool"], row["calls"]) for row in rows] == [(None, 3), ("list_signals", 2)]


async def test_own_api_key_and_rest_requests_are_reads(gateway):
    key = gateway.create_client("key-1", subject="key-1")
    headers = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/api/v1/icp"}
    await key.call_tool("get_icp")
    for client in (key, gateway.create_client("pending")):
        await client.send_http("GET", headers=headers, url=f"{gateway.site.origin}/forward-auth")
    rows = {row.pop("connector"): row for row in await get_rows(gateway)}
    assert rows["client:key-1"] == {"calls": 2, "live": 1, "live_rows": 1, "rest": 1}
    assert rows["pending"]["refused"] == 1


async def test_history_is_one_connector_after_an_approval(gateway):
    client = gateway.create_client("newcomer")
    await client.call_tool("get_icp")
    await gateway.gateway.services.recorder.flush()
    assert (await run_clients_in_thread(gateway, "approve", "newcomer", "--name=New")).exit_code == 0
    await client.call_tool("get_icp")
    for text in ("New", "newcomer", "client:newcomer"):
        [row] = await get_rows(gateway, f"--connector={text}")
        assert (row["connector"], row["sample"], row["live"]) == ("new", 1, 1)


async def test_csv_has_no_formula(gateway):
    cells_by_workspace = {
        "=1+1": "'=1+1",
        " @SUM(A1)": "' @SUM(A1)",
        "-2": "'-2",
        "a;+1": "a;'+1",
        'a,"b"-c': 'a,"b"-c',
        "a\n=1": "a\\n=1",
    }
    for workspace in cells_by_workspace:
        await gateway.create_client("stranger", workspace=workspace).call_tool("get_icp")
    result = await run_usage(gateway, "--csv", "--by=day,workspace", "--connector=stranger")
    rows = csv.DictReader(io.StringIO(result.stdout))
    assert {row["workspace"]: row["sample"] for row in rows} == dict.fromkeys(
        cells_by_workspace.values(), "1"
    )


@pytest.mark.parametrize(
    ("arguments", "named_value"),
    [
        (["--workspace=ws_brich"], "'ws_birch'"),
        (["--workspace="], "''"),
        (["--connector=aproved"], "'approved'"),
        (["--connector="], "''"),
        (["--connector=client:typo"], "'client:typo'"),
        (["--until=1/2/2027"], "1/2/2027"),
        (["--by=user"], "'user'"),
        (["--json", "--csv"], "--csv"),
    ],
)
async def test_mistake_is_refused_and_not_reported_as_no_usage(gateway, arguments, named_value):
    result = await run_usage(gateway, *arguments)
    assert (result.exit_code, result.stdout, named_value in result.stderr) == (1, "", True)


async def test_range_before_the_first_record_is_pointed_out(gateway):
    assert "recorded since" in (await run_usage(gateway, "--since=30d")).stderr


def test_missing_state_file_is_an_error(tmp_path):
    result = run_cli(Site(tmp_path), "usage", "--json")
    assert (result.exit_code, result.stdout, "no state file" in result.stderr) == (1, "", True)


async def test_clients_list_shows_who_read_a_workspace(gateway):
    [row] = await list_clients_as_json(gateway, "--workspace=ws_birch")
    assert (row["connector"], row["usage"]["live_rows"]) == ("approved", 2)
    rows = await list_clients_as_json(gateway, "--workspace=ws_alder")
    assert {row["connector"]: bool(row["usage"]["last_read"]) for row in rows} == {
        "approved": True,
        "pending": False,
        "denied": False,
    }
    await run_clients_in_thread(gateway, "deny", "approved", "--only-workspace=ws_alder")
    lines = (await run_clients_in_thread(gateway, "list", "--workspace=ws_alder")).stdout.splitlines()
    assert [line.split()[:2] for line in lines[1:4]] == [
        ["approved", "denied_in_workspace"],
        ["denied"] * 2,
        ["pending"] * 2,
    ]
    result = await run_clients_in_thread(gateway, "list", "--workspace=ws_adler")
    assert (result.exit_code, "'ws_alder'" in result.stderr) == (1, True)


async def test_command_imports_no_http_or_terminal_library(gateway):
    command = [sys.executable, "-X", "importtime", "-m", "gateway", "usage", "--config", gateway.site.config]
    result = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, check=True)
    assert set(result.stderr.split()) & {"pydantic", "aiohttp", "authlib", "rich.console"} == {"pydantic"}


@pytest.mark.parametrize("client_id", ["successor", "original"])
async def test_reused_name_does_not_take_another_connectors_reads(gateway, client_id):
    await run_clients_in_thread(gateway, "approve", "original", "--name=Acme", "--exact")
    await gateway.create_client("original", workspace="ws_birch").call_tool("get_icp")
    await gateway.create_client("successor").call_tool("get_icp")
    await gateway.gateway.services.recorder.flush()
    for arguments in (["reset", "acme"], ["approve", client_id, "--name=Acme"]):
        assert (await run_clients_in_thread(gateway, *arguments)).exit_code == 0
    expected_id = "acme" if client_id == "original" else "client:original"
    assert [row["connector"] for row in await get_rows(gateway, "--workspace=ws_birch")] == sorted(
        ["approved", expected_id]
    )


async def test_evicted_connector_is_listed_alike_by_every_front_end(run_gateway):
    gateway = await run_gateway(API_CONFIG)
    await gateway.create_client("key-1", subject="key-1").call_tool("get_icp")
    await gateway.gateway.services.recorder.flush()
    await gateway.gateway.services.store.connectors._delete_connectors([b"client:key-1"])
    await run_clients_in_thread(gateway, "deny", "approved", "--only-workspace=ws_alder")
    items = await AdminClient(gateway, TOKENS["viewer"]).list_items("/workspaces/ws_alder/connectors")
    assert [(each["connector"], each["state"]) for each in items] == [
        ("approved", "denied_in_workspace"),
        ("client:key-1", None),
    ]
    assert await list_clients_as_json(gateway, "--workspace=ws_alder") == items[::-1]
    lines = (await run_clients_in_thread(gateway, "list", "--workspace=ws_alder")).stdout.splitlines()
    assert [line.split()[0] for line in lines[1:]] == ["client:key-1", "approved"]
    assert await list_clients_as_json(gateway, "--workspace=ws_alder", "--pending") == []
    assert [row["live"] for row in await get_rows(gateway, "--connector=client:key-1")] == [1]
