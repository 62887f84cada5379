"""Changed files are reloaded automatically, and an invalid file never replaces a valid one."""

import asyncio
import errno
import hashlib
import itertools
import shutil
import threading
from pathlib import Path

import pytest

from gateway.config import reload
from gateway.config.load import read_config_and_tools
from gateway.telemetry import metrics
from tests.config.helpers import (
    APPROVAL_POLICY,
    DENIAL_POLICY,
    fetch_mode,
    rename_over,
    swap_config_map,
    wait_for_mode,
    write_in_place,
)
from tests.harness import wait_until


@pytest.mark.parametrize("save", [write_in_place, rename_over, swap_config_map])
async def test_a_saved_policy_applies_to_a_cached_token(run_gateway, api, save):
    gateway = await run_gateway(policy="version: 1\n")
    client = gateway.create_client("agent")
    assert await fetch_mode(client) == "sample"
    save(gateway.site.policy, APPROVAL_POLICY)
    await wait_for_mode(client, "live")
    save(gateway.site.policy, DENIAL_POLICY)
    await wait_for_mode(client, "denied")
    api.requests.clear()
    assert (await fetch_mode(client), api.requests) == ("denied", [])
    last = gateway.read_log("policy_applied")[-1]
    assert last["hash"] == hashlib.sha256(DENIAL_POLICY.encode()).hexdigest()[:12]
    assert last["changed"] == [{"client": "agent", "from": "approved", "to": "denied"}]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "empty"),
        ("# only a comment\n", "empty"),
        (None, "no such file"),
        ("version: 1\nclients: [", "not valid YAML"),
        (DENIAL_POLICY.replace("denied", "aproved"), "Did you mean 'approved'?"),
        (DENIAL_POLICY + "tests: [{client: agent, expect: live}]", "gets denied, not live"),
    ],
)
async def test_an_invalid_policy_is_rejected_and_the_last_valid_one_is_kept(
    run_gateway, text, expected_message
):
    gateway = await run_gateway(policy=APPROVAL_POLICY)
    gateway.site.policy.unlink()
    if text is not None:
        gateway.site.write_policy(text)
    await gateway.reload_files()
    assert await fetch_mode(gateway.create_client("agent")) == "live"
    (rejection,) = gateway.read_log("reload_rejected")
    assert expected_message in rejection["problems"][0]
    assert b"\ngateway_files_rejected 1.0" in metrics.render_exposition()
    gateway.site.write_policy(APPROVAL_POLICY)
    await gateway.reload_files()
    assert gateway.gateway.reloader.last_result.problems == ()
    assert b"\ngateway_files_rejected 0.0" in metrics.render_exposition()


DENIAL = {"id": "agent", "state": "denied"}
DENIAL_FOR_ONE = DENIAL | {"only_for": {"workspaces": ["a"]}}
DENIAL_FOR_TWO = DENIAL | {"only_for": {"workspaces": ["a", "b"]}}


@pytest.mark.parametrize(
    ("old", "new", "expected_only_for"),
    [
        (DENIAL, None, [None]),
        (DENIAL, DENIAL | {"state": "approved"}, [None]),
        (DENIAL, DENIAL_FOR_ONE, [None]),
        (DENIAL_FOR_ONE, None, ["workspaces a"]),
        (DENIAL_FOR_TWO, DENIAL_FOR_ONE, ["workspaces a, b"]),
        (DENIAL_FOR_ONE, DENIAL | {"only_for": {"workspaces": ["a"], "subjects": ["s"]}}, ["workspaces a"]),
        (DENIAL_FOR_ONE, DENIAL_FOR_TWO, []),
        (DENIAL_FOR_ONE, DENIAL, []),
        (DENIAL, DENIAL | {"note": "Edited."}, []),
        (DENIAL | {"state": "pending"}, None, []),
    ],
)
async def test_a_removed_denial_logs_a_warning_with_the_client(run_gateway, old, new, expected_only_for):
    gateway = await run_gateway(policy={"clients": [old]})
    gateway.site.write_policy({"clients": [new] if new else []})
    await gateway.reload_files()
    assert len(gateway.read_log("policy_applied")) == 1
    assert [(line["level"], line["denials"]) for line in gateway.read_log("denials_removed")] == [
        ("warning", [{"client": "agent", "only_for": each}]) for each in expected_only_for
    ]


@pytest.mark.parametrize("save", [write_in_place, rename_over])
async def test_a_continuously_saved_policy_is_applied(run_gateway, save):
    gateway = await run_gateway(policy=APPROVAL_POLICY)

    async def save_repeatedly():
        for index in itertools.count():
            save(gateway.site.policy, f"{DENIAL_POLICY}# {index}\n")
            await asyncio.sleep(0.05)

    save_task = asyncio.create_task(save_repeatedly())
    await wait_for_mode(gateway.create_client("agent"), "denied")
    assert not save_task.done()
    save_task.cancel()


@pytest.mark.parametrize("name", ["policy", "config"])
async def test_a_read_that_fails_for_lack_of_descriptors_is_retried(run_gateway, monkeypatch, name):
    gateway, real_open = await run_gateway(policy=APPROVAL_POLICY), Path.open

    def open_or_raise_emfile(path, mode="r", *args, **kwargs):
        if (path, mode) == (getattr(gateway.site, name), "rb"):
            raise OSError(errno.EMFILE, "Too many open files")
        return real_open(path, mode, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_or_raise_emfile)
        gateway.site.write_config({"instructions": "New."})
        gateway.site.write_policy(DENIAL_POLICY)
        await gateway.wait_for_log("reload_rejected")
    await wait_for_mode(gateway.create_client("agent"), "denied")
    await wait_until(lambda: gateway.gateway.snapshot.config.instructions == "New.")


async def test_a_secret_in_a_file_rotates_without_a_restart(run_gateway, api, tmp_path):
    secret = tmp_path / "api key"
    secret.write_bytes(b"\xef\xbb\xbffirst: ${HOME}\r\n")
    credential = {"type": "static", "value": f"Bearer ${{file:{secret}}}", "workspace": "ws_alder"}
    gateway = await run_gateway({"upstream": {"credential": credential}})
    api.set_response({"data": 1})
    for text in ("second", "", None):
        await gateway.create_client("approved").call_tool("get_icp")
        secret.unlink() if text is None else rename_over(secret, text)
        await gateway.reload_files()
    authorizations = [request.headers["Authorization"] for request in api.requests]
    assert authorizations == ["Bearer first: ${HOME}", "Bearer second", "Bearer second"]
    assert [str(secret) in line["problems"][0] for line in gateway.read_log("reload_rejected")] == [
        True,
        True,
    ]


@pytest.mark.parametrize("invalid_file", ["config/gateway.yaml", "config/tools.yaml", "sample_data/icp.json"])
async def test_an_error_in_another_file_does_not_delay_a_denial(run_gateway, invalid_file):
    gateway = await run_gateway(policy=APPROVAL_POLICY)
    (gateway.site.directory / invalid_file).write_text("{")
    gateway.site.write_policy(DENIAL_POLICY)
    await gateway.reload_files()
    assert await fetch_mode(gateway.create_client("agent")) == "denied"
    assert invalid_file in gateway.read_log("reload_rejected")[-1]["problems"][0]


async def test_an_incompatible_catalog_is_applied_once_the_policy_is_compatible(run_gateway):
    gateway = await run_gateway(
        policy=APPROVAL_POLICY + "tests: [{client: x, tool: get_icp, expect: sample}]"
    )
    gateway.site.tools.write_text(
        gateway.site.tools.read_text().replace("name: get_icp", "name: get_profile")
    )
    gateway.site.write_policy(gateway.site.policy.read_text().replace("approved", "denied"))
    await gateway.reload_files()
    assert await fetch_mode(gateway.create_client("agent")) == "denied"
    assert await fetch_mode(gateway.create_client("x")) == "sample"
    gateway.site.write_policy(DENIAL_POLICY)
    await gateway.reload_files()
    assert (await gateway.create_client("x").call_tool("get_profile"))["mode"] == "sample"


async def test_config_and_fixtures_reload_and_invalidate_cached_tokens(gateway, api):
    client = gateway.create_client("unlisted")
    (gateway.site.samples / "icp.json").write_text('{"data": {"id": "new"}}')
    await gateway.reload_files()
    assert (await client.call_tool("get_icp"))["data"] == {"id": "new"}
    gateway.site.write_config({"auth": {"audiences": ["https://other.example"]}, "workers": 2})
    await gateway.reload_files()
    assert (await client.send_tool_call("get_icp")).status == 401
    assert [line["keys"] for line in gateway.read_log("restart_needed")] == [["workers"]]


async def test_the_config_can_point_at_another_policy(gateway):
    other = shutil.copy(gateway.site.policy, gateway.site.policy.with_name("other.yaml"))
    gateway.site.write_config({"policy": "other.yaml"})
    await gateway.reload_files()
    other.write_text(DENIAL_POLICY)
    await wait_for_mode(gateway.create_client("agent"), "denied")


async def test_a_denial_does_not_wait_for_a_catalog_that_is_slow_to_load(run_gateway, monkeypatch):
    gateway, release = await run_gateway(policy=APPROVAL_POLICY), threading.Event()
    monkeypatch.setattr(
        reload, "read_config_and_tools", lambda *args: release.wait(30) and read_config_and_tools(*args)
    )
    gateway.site.write_config({"instructions": "New."})
    gateway.site.write_policy(DENIAL_POLICY)
    try:
        await wait_for_mode(gateway.create_client("agent"), "denied")
    finally:
        release.set()
    await gateway.reload_files()
    assert gateway.gateway.snapshot.config.instructions == "New."


@pytest.mark.parametrize(
    "files_per_second", [reload.FILES_PER_SECOND, 5], ids=["small catalog", "large catalog"]
)
async def test_a_policy_saved_with_the_catalog_that_it_needs_is_never_reported_as_rejected(
    run_gateway, monkeypatch, files_per_second
):
    monkeypatch.setattr(reload, "FILES_PER_SECOND", files_per_second)
    gateway = await run_gateway()
    gateway.site.tools.write_text(
        gateway.site.tools.read_text().replace("name: get_icp", "name: get_profile")
    )
    gateway.site.write_policy(DENIAL_POLICY + "tests: [{client: x, tool: get_profile, expect: sample}]")
    await wait_until(lambda: gateway.read_log("config_applied"))
    assert await fetch_mode(gateway.create_client("agent")) == "denied"
    assert gateway.read_log("reload_rejected") == []


async def test_files_saved_unchanged_reload_nothing(gateway):
    before = gateway.gateway.snapshot
    for path in (gateway.site.config, gateway.site.policy):
        rename_over(path, path.read_text())
    await gateway.reload_files()
    assert gateway.gateway.snapshot is before


async def test_a_malformed_state_url_is_rejected(gateway):
    gateway.site.write_config({"state": "redis://:ab/cd@127.0.0.1:9/0"})
    await gateway.reload_files()
    [problem] = gateway.read_log("reload_rejected")[-1]["problems"]
    assert ("state:" in problem, "ab/cd" in problem, gateway.read_log("config_applied")) == (True, False, [])
