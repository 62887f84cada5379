"""A block lasts until an approval or a reset, and is reported in force only when every process confirms."""

import json
import time

import pytest
from aiohttp import web

from gateway.approvals.warnings import NO_BLOCK
from gateway.state.processes import ProcessStatus
from tests.commands import (
    list_clients_as_json,
    read_policy_entries,
    run_cli,
    run_cli_in_thread,
    run_clients,
    run_clients_in_thread,
)
from tests.doctor.helpers import run_doctor
from tests.harness import Site


async def fetch_call_status(gateway, client_id="approved", **claims):
    return (await gateway.create_client(client_id, **claims).send_tool_call("get_icp")).status


@pytest.mark.parametrize("action", ["approve", "reset"])
async def test_a_rollback_of_the_policy_does_not_end_a_denial(gateway, api, action):
    original_policy = gateway.site.policy.read_text()
    assert (await run_clients_in_thread(gateway, "deny", "approved")).exit_code == 0
    assert "clients deny" not in (await run_clients_in_thread(gateway, "list")).stdout

    gateway.site.write_policy(original_policy)
    await gateway.reload_files()
    assert (await fetch_call_status(gateway), api.requests) == (403, [])
    [row] = await list_clients_as_json(gateway, "--search", "approved")
    assert (row["state"], row["decision"]["code"]) == ("denied", "blocked")
    assert row["blocks"][0]["command"] in (await run_clients_in_thread(gateway, "list")).stdout

    assert (await run_clients_in_thread(gateway, action, "approved")).exit_code == 0
    assert await fetch_call_status(gateway) == 200


async def test_a_replica_that_restarts_with_an_older_policy_still_refuses(
    run_gateway, spawn_gateway, tmp_path, api
):
    shared_config = {"state": str(tmp_path / "shared.sqlite3")}
    first, second = await run_gateway(shared_config), await spawn_gateway(shared_config)
    await second.stop()
    assert (await run_clients_in_thread(first, "deny", "approved")).exit_code == 0
    assert (await fetch_call_status(await run_gateway(shared_config)), api.requests) == (403, [])


async def test_a_file_only_approval_keeps_the_block_and_warns(gateway, api):
    await run_clients_in_thread(gateway, "deny", "approved")
    result = await run_clients_in_thread(gateway, "approve", "approved", "--file-only")
    await gateway.reload_files()
    assert (await fetch_call_status(gateway), api.requests) == (403, [])
    assert "without --file-only" in result.stdout


async def test_a_silent_replica_is_unconfirmed_until_it_is_forgotten(gateway, monkeypatch):
    store = gateway.gateway.services.store
    await store.processes.publish_status(ProcessStatus("a1b2", "pod-a", 1, at=time.time() - 360))
    with monkeypatch.context() as patch:
        patch.setattr("gateway.state.confirm.TIMEOUT_SECONDS", 0.5)
        result = await run_clients_in_thread(gateway, "deny", "approved")
    assert (result.exit_code, "processes forget a1b2" in result.stderr) == (1, True)

    listing = json.loads((await run_cli_in_thread(gateway, "processes", "list", "--json")).stdout)
    ids_by_silence = {process["silent"]: process["id"] for process in listing}
    assert (len(listing), ids_by_silence[True]) == (2, "a1b2")
    for process_id, exit_code in [(ids_by_silence[False], 1), ("unknown", 1), ("a1b2", 0)]:
        assert (await run_cli_in_thread(gateway, "processes", "forget", process_id)).exit_code == exit_code
    assert "a1b2" not in (await run_cli_in_thread(gateway, "processes", "list")).stdout
    assert (await run_clients_in_thread(gateway, "deny", "approved")).exit_code == 0


@pytest.mark.parametrize("file_exists", [False, True])
async def test_a_denial_fails_if_the_running_gateway_uses_another_store(spawn_gateway, tmp_path, file_exists):
    gateway = await spawn_gateway()
    other_site = Site(tmp_path / "other", port=gateway.site.port)
    other_site.write_config({"state": "other.sqlite3"})
    if file_exists:
        other_site.config.with_name("other.sqlite3").touch()
    running_site, gateway.site = gateway.site, other_site
    result = await run_clients_in_thread(gateway, "deny", "approved")
    assert (result.exit_code, await fetch_call_status(gateway)) == (1, 200)
    gateway.site = running_site
    await gateway.stop()
    gateway.site = other_site
    assert (await run_clients_in_thread(gateway, "deny", "approved")).exit_code == 0


async def test_another_program_at_the_listen_address_is_not_a_gateway(gateway, aiohttp_server, tmp_path):
    gateway.site = Site(tmp_path / "other", port=(await aiohttp_server(web.Application())).port)
    assert (await run_clients_in_thread(gateway, "deny", "approved")).exit_code == 0


async def test_a_denial_warns_unless_valkey_persists(run_gateway, valkey):
    gateway = await run_gateway({"state": valkey.url})
    assert "appendonly" in (await run_clients_in_thread(gateway, "deny", "approved")).stdout
    valkey.enable_persistence()
    assert "appendonly" not in (await run_clients_in_thread(gateway, "deny", "pending")).stdout


def test_a_workspace_denial_requires_a_workspace_claim(site):
    site.write_config({"auth": {"claims": None}})
    original_policy = site.policy.read_text()
    result = run_clients(site, "deny", "approved", "--only-workspace", "ws_birch")
    assert (result.exit_code, "auth.claims.workspace" in result.stderr) == (1, True)
    assert site.policy.read_text() == original_policy

    site.write_policy({"clients": [{"id": "a", "state": "denied", "only_for": {"workspaces": ["ws_birch"]}}]})
    for options in ([], ["--policy-only"]):
        result = run_cli(site, "check", *options)
        assert (result.exit_code, "clients[0].only_for.workspaces" in result.stderr) == (1, True)
    assert run_clients(site, "reset", "a", "--only-workspace", "ws_birch").exit_code == 0
    assert read_policy_entries(site) == []


async def test_doctor_applies_the_blocks(gateway, api):
    gateway.site.policy.chmod(0o444)
    await run_clients_in_thread(gateway, "deny", "approved")
    report = await run_doctor(gateway, gateway.mint_token("approved"))
    assert {("blocks", "warn"), ("policy", "warn")} <= set(report.problems)
    assert [finding["status"] for finding in report.findings if finding["step"] == "call"] == ["ok"]


async def test_a_gateway_with_another_store_is_detected_while_that_store_has_other_processes(run_gateway):
    production, staging = await run_gateway(), await run_gateway()
    production.site = Site(staging.site.directory / "mistaken", port=production.site.port)
    production.site.write_config({"state": str(staging.gateway.snapshot.config.state_location.path)})
    result = await run_clients_in_thread(production, "deny", "approved")
    assert (result.exit_code, await fetch_call_status(production)) == (1, 200)


async def test_a_workspace_block_outlasts_a_rollback_of_the_workspace_claim(gateway, api):
    original_policy = gateway.site.policy.read_text()
    await run_clients_in_thread(gateway, "deny", "approved", "--only-workspace", "ws_alder")
    gateway.site.write_policy(original_policy)
    gateway.site.write_config({"auth": {"claims": None}})
    await gateway.gateway.reloader.apply_pending_changes()
    assert gateway.gateway.snapshot.config.auth.claims.workspace == ()
    assert (await fetch_call_status(gateway), api.requests) == (403, [])
    assert ("blocks", "fail") in (await run_doctor(gateway)).problems


async def test_a_process_that_reads_no_registrations_does_not_confirm_a_block_on_a_uri(gateway, monkeypatch):
    monkeypatch.setattr("gateway.state.confirm.TIMEOUT_SECONDS", 0.5)
    gateway.site.write_config(
        {"auth": {"registrations": {"type": "hydra", "url": gateway.issuer.url}}, "typo": 1}
    )
    result = await run_clients_in_thread(
        gateway, "deny", "--redirect-uri", "https://a.example/cb", "--unseen"
    )
    assert result.exit_code == 1
    assert gateway.read_log("blocks_unenforceable")[0]["blocks"] == ["https://a.example/cb"]


async def test_a_restricted_approval_lifts_a_block_only_once_every_replica_has_it(
    run_gateway, tmp_path, monkeypatch
):
    shared = {"state": str(tmp_path / "shared.sqlite3")}
    first, second = await run_gateway(shared), await run_gateway(shared)
    await run_clients_in_thread(first, "deny", "approved")
    with monkeypatch.context() as patch:
        patch.setattr("gateway.state.confirm.TIMEOUT_SECONDS", 0)
        for options in (["--workspaces", "ws_birch"], []):
            result = await run_clients_in_thread(first, "approve", "approved", *options)
            assert (result.exit_code, await fetch_call_status(second)) == (1, 403)
    result = await run_clients_in_thread(
        second, "approve", "approved", "--workspaces", "ws_birch", "--by", "eli"
    )
    assert (result.exit_code, await fetch_call_status(first, workspace="ws_birch")) == (0, 200)


async def test_a_reset_that_would_leave_a_wider_denial_is_refused(gateway):
    subjects = ["--only-subject", "user_alder", "--only-subject", "user_birch"]
    await run_clients_in_thread(
        gateway, "deny", "approved", "--only-workspace", "ws_alder,ws_birch", *subjects
    )
    result = await run_clients_in_thread(
        gateway, "reset", "approved", "--only-workspace", "ws_alder", *subjects[:2]
    )
    assert (result.exit_code, await fetch_call_status(gateway), len(gateway.gateway.policy.blocks)) == (
        1,
        403,
        1,
    )


async def test_a_pattern_is_reset_by_its_block_after_a_rollback(gateway):
    original_policy, pattern = gateway.site.policy.read_text(), "https://a.example/*/c"
    await run_clients_in_thread(gateway, "deny", pattern, "--wildcard")
    gateway.site.write_policy(original_policy)
    assert (await run_clients_in_thread(gateway, "reset", pattern)).exit_code == 0
    assert await fetch_call_status(gateway, "https://a.example/b/c") == 200


def test_a_denial_without_a_state_file_warns_that_it_has_no_block(site):
    assert NO_BLOCK in run_clients(site, "deny", "approved").stdout
    assert NO_BLOCK not in run_clients(site, "deny", "pending", "--file-only").stdout
