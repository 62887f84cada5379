"""A change reaches every worker and replica. Most gateways here run as subprocesses."""

import shlex
import shutil
import signal
import subprocess
import sys
from unittest.mock import ANY

import pytest
import yaml

from tests.commands import (
    explain_as_json,
    list_clients_as_json,
    read_policy_entries,
    run_cli,
    run_clients,
    run_clients_in_thread,
)
from tests.harness import POLICY, wait_until

APPROVED_ENTRY = {"id": "approved", "state": "approved"}


async def fetch_statuses(*gateways, client="approved", **token_options):
    return [
        (await gateway.create_client(client, **token_options).send_tool_call("get_icp")).status
        for gateway in gateways
    ]


async def fetch_mode(gateway, client="approved"):
    return (await gateway.create_client(client).call_tool("get_icp"))["mode"]


@pytest.fixture
def shorten_confirmation_timeout(monkeypatch):
    """Return a function to call before a change that is expected to time out."""
    return lambda: monkeypatch.setattr("gateway.state.confirm.TIMEOUT_SECONDS", 0.5)


@pytest.fixture(autouse=True)
def _extend_confirmation_timeout(monkeypatch):
    monkeypatch.setattr("gateway.state.confirm.TIMEOUT_SECONDS", 60)


@pytest.fixture
async def replicas(spawn_gateway, tmp_path):
    """Return two gateways that share a state store but have separate policy files."""
    shared_config = {"state": str(tmp_path / "shared.sqlite3")}
    return await spawn_gateway(shared_config), await spawn_gateway(shared_config)


async def test_each_change_applies_to_the_next_call_on_every_worker(
    spawn_gateway, api, create_worker_sessions
):
    gateway = await spawn_gateway({"workers": 2})
    pids = [line["pid"] for line in await gateway.wait_for_log("listening", 2)]
    callers = [gateway.create_client("new") for _ in pids]
    for caller, session in zip(callers, await create_worker_sessions(gateway, pids), strict=True):
        caller.session = session
    for action, expected in [("approve", "live"), ("deny", 403), ("reset", "sample")] * 2:
        result = await run_clients_in_thread(gateway, action, "new")
        responses = [await caller.send_tool_call("get_icp") for caller in callers]
        outcomes = [
            response.result["structuredContent"]["mode"] if response.status == 200 else response.status
            for response in responses
        ]
        assert (result.exit_code, outcomes) == (0, [expected] * 2)
        assert "In force: confirmed by all 2" in result.stdout
    assert len(api.requests) == 4


def write_invalid_catalog_with_policy_scope(site):
    catalog = yaml.safe_load(site.tools.read_text())
    catalog["tools"].append({"name": "new_tool", "scope": "read:new"})
    site.tools.write_text(yaml.safe_dump(catalog))
    site.write_policy({"clients": [APPROVED_ENTRY, {"id": "b", "state": "approved", "scopes": ["read:new"]}]})


FILE_FAULTS = {
    "a typo in another entry": lambda site: site.write_policy(
        {"clients": [APPROVED_ENTRY, {"id": "b", "stat": "x"}]}
    ),
    "broken YAML": lambda site: site.write_policy("clients: ["),
    "a missing policy": lambda site: site.policy.unlink(),
    "a read-only policy": lambda site: site.policy.chmod(0o444),
    "a rejected catalog": write_invalid_catalog_with_policy_scope,
}


@pytest.mark.parametrize("inject_fault", FILE_FAULTS.values(), ids=FILE_FAULTS)
async def test_a_denial_applies_despite_invalid_or_read_only_files(spawn_gateway, api, inject_fault):
    gateway = await spawn_gateway()
    inject_fault(gateway.site)
    result = await run_clients_in_thread(gateway, "deny", "approved", "--by", "dana", "--unseen")
    assert (result.exit_code, await fetch_statuses(gateway), api.requests) == (0, [403], [])
    [row] = await list_clients_as_json(gateway, "--search", "approved")
    [block] = (await explain_as_json(gateway, "--client", "approved"))["blocks"]
    assert (row["state"], row["blocks"], block["by"]) == ("denied", [block], "dana")
    is_committed = inject_fault is FILE_FAULTS["a rejected catalog"]  # The command can load that policy.
    assert (block["command"] in (await run_clients_in_thread(gateway, "list")).stdout) is not is_committed


async def test_the_printed_command_commits_a_block_in_the_checkout(spawn_gateway, tmp_path):
    gateway = await spawn_gateway()
    checkout = shutil.copytree(gateway.site.directory, tmp_path / "checkout")
    config = checkout / "config/gateway.yaml"
    config.write_text(config.read_text() + "state: ${NOT_SET_HERE}\n")
    gateway.site.policy.chmod(0o444)
    result = await run_clients_in_thread(
        gateway, "deny", "approved", "--only-workspace", "ws_alder", "--note", "it's $bad"
    )
    [printed_command] = (line for line in result.stderr.splitlines() if "signalraven-gateway clients" in line)
    subprocess.run(
        [sys.executable, "-m", "gateway", *shlex.split(printed_command)[1:]], cwd=checkout, check=True
    )
    (checkout / "config/policy.yaml").replace(gateway.site.policy)
    denial = {
        "connector": "approved",
        "only_for": {"workspaces": ["ws_alder"]},
        "state": "denied",
        "note": "it's $bad",
    }
    assert read_policy_entries(gateway.site) == [
        POLICY["clients"][0] | {"connector": "approved"},
        *POLICY["clients"][1:],
        denial,
    ]

    assert "signalraven-gateway clients" not in (await run_clients_in_thread(gateway, "list")).stdout
    assert await fetch_statuses(gateway) == [403]


async def test_under_a_read_only_policy_a_block_is_lifted_only_if_no_edit_is_needed(spawn_gateway):
    gateway = await spawn_gateway()
    gateway.site.policy.chmod(0o444)
    await run_clients_in_thread(gateway, "deny", "approved")
    for arguments in (["reset"], ["approve", "--scopes", "read:icp"]):
        result = await run_clients_in_thread(gateway, arguments[0], "approved", *arguments[1:])
        assert (result.exit_code, await fetch_statuses(gateway)) == (1, [403])
    assert (await run_clients_in_thread(gateway, "approve", "approved")).exit_code == 0
    assert await fetch_mode(gateway) == "live"


async def test_a_denial_on_one_replica_applies_on_the_other(replicas, api, shorten_confirmation_timeout):
    first, second = replicas
    assert (await run_clients_in_thread(first, "deny", "approved")).exit_code == 0
    assert (await fetch_statuses(first, second), api.requests) == ([403, 403], [])
    assert (await list_clients_as_json(first, "--search", "approved"))[0]["blocks"]

    shorten_confirmation_timeout()
    reset = await run_clients_in_thread(first, "reset", "approved")
    assert (reset.exit_code, f"pid {second.process.pid}" in reset.stderr) == (1, True)
    assert await fetch_statuses(second) == [403], "its own file still approves the client"
    assert (await run_clients_in_thread(first, "approve", "approved")).exit_code == 1

    async def is_lifted():
        return await fetch_statuses(first, second) == [200, 200]

    await wait_until(is_lifted)


async def test_on_valkey_a_denial_is_confirmed_only_while_the_store_is_available(valkey, spawn_gateway):
    first, second = [await spawn_gateway({"state": valkey.url}) for _ in range(2)]
    assert (await run_clients_in_thread(first, "deny", "approved")).exit_code == 0
    assert await fetch_statuses(first, second) == [403, 403]
    valkey.stop()
    result = await run_clients_in_thread(first, "deny", "pending")
    assert result.exit_code == 1
    assert "In force" not in result.output
    assert valkey.password not in result.output
    assert (read_policy_entries(first.site)[-1], await fetch_statuses(second)) == (
        {"connector": "pending", "state": "denied"},
        [403],
    )


async def test_a_process_that_does_not_confirm_is_named(replicas, shorten_confirmation_timeout):
    first, second = replicas
    shorten_confirmation_timeout()
    second.process.send_signal(signal.SIGSTOP)
    try:
        result = await run_clients_in_thread(first, "deny", "approved")
    finally:
        second.process.send_signal(signal.SIGCONT)
    assert (result.exit_code, "In force" in result.output) == (1, False)
    assert f"pid {second.process.pid}" in result.stderr


async def test_without_a_running_gateway_a_change_is_not_reported_in_force(spawn_gateway):
    gateway = await spawn_gateway()
    await gateway.stop()
    result = await run_clients_in_thread(gateway, "deny", "approved")
    assert (result.exit_code, "In force" in result.output) == (0, False)


async def test_a_workspace_or_subject_denial_is_set_and_reset_independently(gateway):
    async def fetch_birch_mallory_and_other_statuses():
        callers = [{"workspace": "ws_birch"}, {"subject": "mallory"}, {}]
        return [(await fetch_statuses(gateway, **token_options))[0] for token_options in callers]

    await run_clients_in_thread(gateway, "deny", "approved", "--only-workspace", "ws_birch")
    await run_clients_in_thread(gateway, "deny", "approved", "--only-subject", "mallory")
    assert await fetch_birch_mallory_and_other_statuses() == [403, 403, 200]
    assert await fetch_mode(gateway) == "live"
    assert (await explain_as_json(gateway, "--client=approved", "--subject=mallory"))["mode"] == "denied"
    [row] = await list_clients_as_json(gateway, "--search", "approved")
    assert (row["state"], len(row["exceptions"])) == ("approved", 2)

    for action in ("deny", "approve", "reset", "approve"):
        assert (await run_clients_in_thread(gateway, action, "approved")).exit_code == 0
    assert await fetch_birch_mallory_and_other_statuses() == [403, 403, 200]
    await run_clients_in_thread(gateway, "reset", "approved", "--only-workspace", "ws_birch")
    assert await fetch_birch_mallory_and_other_statuses() == [200, 403, 200]
    assert await fetch_mode(gateway) == "live"


def test_a_narrow_denial_changes_only_the_tests_that_it_covers(site):
    tests = [{"client": "approved", "workspace": name, "expect": "live"} for name in ("a", "b")]
    site.write_policy({"tests": tests})
    assert run_clients(site, "deny", "approved", "--only-workspace", "b", "--unseen").exit_code == 0
    assert [test["expect"] for test in yaml.safe_load(site.policy.read_text())["tests"]] == ["live", "denied"]


def test_check_suggests_only_for_when_a_denial_has_workspaces(site):
    site.write_policy({"clients": [{"id": "crm", "state": "denied", "workspaces": ["ws_birch"]}]})
    assert "only_for: {workspaces: [ws_birch]}" in run_cli(site, "check", "--policy-only").stdout


@pytest.mark.parametrize("client", ["--by=x", "a b'$(false)", "a\nb\x1b", "https://agents.example/*"])
def test_an_untrusted_id_is_shell_quoted_in_the_printed_command(site, client):
    site.policy.chmod(0o444)
    lines = run_clients(site, "deny", "--exact", "--", client).stderr.splitlines()
    [printed_command] = (line for line in lines if "signalraven-gateway clients" in line)
    site.policy.chmod(0o644)
    script = printed_command.replace("signalraven-gateway", f"{shlex.quote(sys.executable)} -m gateway", 1)
    subprocess.run(["bash", "-c", script], cwd=site.directory, check=True)
    assert read_policy_entries(site)[-1] == {"connector": ANY, "id": client, "state": "denied"}
