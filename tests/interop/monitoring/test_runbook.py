"""The commands in docs/runbook.md, as they are written, against a running gateway."""

import calendar
import json
import os
import re
import sys
from datetime import date
from pathlib import Path

import pytest
import yaml

from tests.admin.api.helpers import API_CONFIG, TOKENS
from tests.browser import open_browser  # noqa: F401
from tests.commands import call_and_wait_until_recorded
from tests.harness import POLICY, ROOT, wait_until
from tests.interop.programs import require_program, run_program

pytestmark = pytest.mark.timeout(400)  # Each command starts a process.

RUNBOOK = (ROOT / "docs/runbook.md").read_text()
# A line that starts with a space continues the command above it.
COMMANDS = [
    command
    for block in re.findall(r"```sh\n(.*?)```", RUNBOOK, re.DOTALL)
    for command in re.findall(r"^\S.*(?:\n .*)*", block, re.MULTILINE)
]


async def test_each_runbook_command_has_its_documented_effect(spawn_gateway, issuer, open_browser):  # noqa: F811
    require_program("jq")
    hydra = {"registrations": {"type": "hydra", "url": issuer.url, "open": True}}
    gateway = await spawn_gateway({"auth": hydra, "admin": {}})
    directory, remaining_commands = (
        gateway.site.directory,
        [
            command
            for command in COMMANDS
            if not command.startswith(("kubectl", "curl")) and "rollback.tar" not in command
        ],
    )
    (directory / "gateway.log").symlink_to("log")
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    async def run_shell(command):
        result = await run_program(
            "bash", "-o", "pipefail", "-c", f'cd "$0" && {command}', directory, env=environment
        )
        assert result.status == 0, result
        return result.stdout

    async def run_next_command(expected):
        assert expected in remaining_commands[0]
        return await run_shell(remaining_commands.pop(0))

    async def get_statuses():
        callers = [("user_cedar", "ws_alder"), ("user_birch", "ws_birch"), ("user_alder", "ws_alder")]
        clients = (
            gateway.create_client(f"id-of-{user}", subject=user, workspace=workspace)
            for user, workspace in callers
        )
        return [(await client.send_tool_call("list_signals", limit=2)).status for client in clients]

    async def has_recorded_users():
        [row] = json.loads(await run_shell("signalraven-gateway clients list --search acme --json"))
        return row["seen"] and row["seen"]["subjects"] == 3

    uri = "https://acme.example/cb"
    for user in ("user_cedar", "user_birch", "user_alder"):
        issuer.add_client(f"id-of-{user}", redirect_uris=[uri])
    await run_shell(f"signalraven-gateway clients approve --redirect-uri {uri} --name Acme --by dana")
    assert await get_statuses() == [200, 200, 200]
    await wait_until(has_recorded_users)
    assert "acme" in await run_next_command("clients list")
    for option, expected in (
        ("subject", [403, 200, 200]),
        ("workspace", [403, 403, 200]),
        ("note", [403] * 3),
    ):
        await run_next_command(option)
        assert await get_statuses() == expected
    await run_next_command("clients approve")
    await run_next_command("clients reset")
    assert await get_statuses() == [403, 200, 200]
    assert "live" in (await run_next_command("explain")).lower()

    assert "dana" in await run_next_command("clients history")
    await gateway.wait_for_log("tool_call", 8)
    audit_lines = [json.loads(line) for line in (await run_next_command("jq")).splitlines()]
    assert [(line["path"], line["rows"]) for line in audit_lines] == [("/api/v1/signals", 2)] * 8
    assert await run_next_command("log_lines_dropped") == ""

    async def has_recorded_usage():
        return json.loads(await run_shell("signalraven-gateway usage --json"))["total"]["live"] == 8

    await wait_until(has_recorded_usage)
    assert re.search(r"^acme .* approved .* 3 +6 ", await run_next_command("--workspace"), re.MULTILINE)
    assert re.search(r"^acme +15 +8 +16 ", await run_next_command("usage"), re.MULTILINE)
    [day] = set(re.findall(r"\d{4}-\d\d-\d\d", await run_next_command("last tuesday")))
    assert date.fromisoformat(day).weekday() == calendar.TUESDAY

    token = directory / "config/admin-token"
    token.write_text("an-admin-token-for-tests")
    admin = yaml.safe_load(gateway.site.config.read_text())["admin"] | {"token": "${file:admin-token}"}
    gateway.site.write_config({"auth": hydra, "admin": admin})
    await gateway.wait_for_log("config_applied")
    old_browser = await open_browser(gateway)
    await run_next_command("openssl rand")
    await run_next_command("check")
    await gateway.wait_for_log("config_applied", 2)
    assert not (await old_browser.get()).is_signed_in
    new_browser = await open_browser(gateway, signed_in=False)
    assert (await new_browser.sign_in(token.read_text().strip(), "Dana")).is_signed_in

    await run_next_command("state export")
    gateway.site.write_config({"state": "../restored.sqlite3"})  # The running gateway keeps its store.
    [environment["BACKUP"]] = map(str, directory.glob("backup-*"))
    await run_next_command("state import")
    assert "dana" in await run_shell("signalraven-gateway clients history acme")
    gateway.site.write_config({"auth": hydra, "admin": admin})

    await gateway.create_client_with_token("junk").send_tool_call("get_icp")
    await gateway.wait_for_log("unverified_request")
    assert "unverified_request" in await run_next_command("tail")
    await run_next_command("doctor")
    assert remaining_commands == []


async def test_the_admin_api_recipes_approve_and_turn_off_a_connector(run_gateway):
    require_program("curl")
    gateway = await run_gateway(API_CONFIG, {"clients": []})
    commands = [command for command in COMMANDS if command.startswith("curl")]

    async def run_next_command(role, **variables):
        environment = {"API": f"{gateway.admin_url}/api/v1", "TOKEN": TOKENS[role]} | variables
        result = await run_program("bash", "-c", commands.pop(0), env=environment)
        assert result.status == 0, result
        return json.loads(result.stdout)

    async def get_statuses():
        clients = (gateway.create_client("acme", workspace=each) for each in ("ws_birch", "ws_alder"))
        return [(await client.send_tool_call("list_signals")).status for client in clients]

    await call_and_wait_until_recorded(gateway, "acme", workspace="ws_birch")
    [item] = (await run_next_command("approver"))["items"]
    approval = await run_next_command("approver", CONNECTOR=item["connector"], ETAG=item["etag"])
    assert (approval["in_force"], approval["state"]) == (True, "approved")
    await gateway.gateway.services.recorder.flush()
    assert [each["connector"] for each in (await run_next_command("support"))["items"]] == ["acme"]
    for expected in ([403, 200], [200, 200]):
        assert (await run_next_command("support"))["in_force"]
        assert await get_statuses() == expected
    assert commands == []


async def test_rollback_restores_the_config_the_store_and_the_proxy_file(site, tmp_path):
    save, restore = (command for command in COMMANDS if "rollback.tar" in command)
    paths = [site.policy, site.directory / "state/gateway.sqlite3", tmp_path / "nginx.conf"]
    paths[1].parent.mkdir()
    shell = ("env", "--chdir", site.directory, f"HOME={tmp_path}", "bash", "-c")
    environment = {"PROXY_FILE": str(paths[2])}
    for path in paths:
        path.write_text("old")
    assert (await run_program(*shell, save, env=environment)).status == 0
    for path in [*paths, paths[1].with_suffix(".sqlite3-wal")]:
        path.write_text("new")

    assert (await run_program(*shell, restore)).status == 0

    assert [path.read_text() for path in paths] == ["old"] * 3
    assert list(site.directory.glob("*.tar")) == []  # The service could edit what root extracts.
    assert list(paths[1].parent.iterdir()) == [paths[1]]  # SQLite would replay the new release's log.


async def test_runbook_entries_deny_a_workspace_and_a_user_for_every_client(run_gateway):
    entries = [yaml.safe_load(entry) for entry in re.findall(r"`(\{claims.*?)`", RUNBOOK)]
    gateway = await run_gateway(policy={"clients": POLICY["clients"] + entries})
    callers = {}, {"workspace": "ws_birch"}, {"subject": "user_cedar"}

    responses = [
        await gateway.create_client("approved", **claims).send_tool_call("get_icp") for claims in callers
    ]

    assert [response.status for response in responses] == [200, 403, 403]


def test_runbook_has_a_row_for_every_alert():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/alerts.yaml").read_text())
    assert sorted(re.findall(r"`(Gateway\w+)`", RUNBOOK)) == sorted(alerts)
