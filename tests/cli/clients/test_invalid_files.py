"""Changes while a file is invalid, a secret is unset or the state store is corrupt."""

import pytest

from tests.commands import read_policy_entries, run_clients, run_clients_in_thread


@pytest.mark.parametrize(("arguments", "expects_warning"), [([], True), (["--file-only"], False)])
def test_file_only_suppresses_the_warning_about_unset_secrets(site, arguments, expects_warning):
    site.write_config({"webhook": {"url": "${UNSET}"}})
    result = run_clients(site, "approve", "newcomer", *arguments)
    assert (result.exit_code, "UNSET" in result.stderr) == (0, expects_warning)


INVALID_POLICIES = {
    "failing test": {"tests": [{"client": "other", "tool": "get_icp", "expect": "live"}]},
    "unknown key": {"defualt": "pending"},
    "unknown scope": {"clients": [{"id": "other", "state": "approved", "scopes": ["read:nothing"]}]},
}


@pytest.mark.parametrize("config", [{}, {"admin": {"listen": "127.0.0.1:9", "token": "${NOT_SET_HERE}"}}])
@pytest.mark.parametrize("invalid_policy", INVALID_POLICIES.values(), ids=INVALID_POLICIES)
def test_a_denial_in_an_invalid_policy_is_saved_but_exits_with_an_error(site, invalid_policy, config):
    site.write_config(config)
    site.write_policy(invalid_policy)
    assert run_clients(site, "approve", "acme").exit_code == 1
    result = run_clients(site, "deny", "acme")
    assert (result.exit_code, "In force" in result.stdout) == (1, False)
    assert "Not in force" in result.stderr
    assert read_policy_entries(site)[-1] == {"connector": "acme", "id": "acme", "state": "denied"}


def test_an_unset_secret_does_not_prevent_a_change(site):
    site.write_config({"admin": {"listen": "127.0.0.1:9", "token": "${NOT_SET_HERE}"}})
    assert run_clients(site, "approve", "acme", "--scopes", "read:icp").exit_code == 0
    assert read_policy_entries(site)[-1] == {
        "connector": "acme",
        "id": "acme",
        "state": "approved",
        "scopes": ["read:icp"],
    }
    result = run_clients(site, "deny", "acme")
    assert (result.exit_code, read_policy_entries(site)[-1]["state"]) == (0, "denied")
    assert "$NOT_SET_HERE" in result.stderr


@pytest.mark.parametrize(
    ("line", "exit_code"), [("state:", 0), ("samples:", 0), ("state: valkey://127.0.0.1:1", 1)]
)
async def test_an_invalid_state_or_samples_key_does_not_prevent_a_denial(gateway, line, exit_code):
    key = line.partition(":")[0]
    gateway.site.write_config({key: None})
    gateway.site.config.write_text(f"{gateway.site.config.read_text()}{line}\n")
    result = await run_clients_in_thread(gateway, "deny", "approved")
    assert (result.exit_code, "In force" in result.output) == (exit_code, exit_code == 0)
    await gateway.reload_files()
    assert (await gateway.create_client("approved").send_tool_call("get_icp")).status == 403


@pytest.mark.parametrize("line", ["\ta: b", "policy: []"])
def test_a_config_without_a_readable_policy_path_changes_nothing(site, line):
    site.config.write_text(f"{site.config.read_text()}{line}\n")
    result = run_clients(site, "deny", "approved")
    assert (result.exit_code, read_policy_entries(site)[0]["state"]) == (1, "approved")
    assert "nothing was changed" in result.stderr


async def test_an_invalid_catalog_prevents_an_approval_but_not_a_denial(gateway, api):
    gateway.site.tools.write_text("tools: [")
    assert (await run_clients_in_thread(gateway, "approve", "acme")).exit_code == 1
    assert (await run_clients_in_thread(gateway, "deny", "approved")).exit_code == 0
    assert (await gateway.create_client("approved").send_tool_call("get_icp")).status == 403
    assert api.requests == []


def test_a_corrupt_store_fails_the_list_but_a_denial_is_saved(site):
    (site.directory / "state").mkdir()
    (site.directory / "state" / "gateway.sqlite3").write_text("not a database" * 100)
    listing = run_clients(site, "list")
    assert (listing.exit_code, "queue" in listing.stderr) == (1, True)
    result = run_clients(site, "deny", "acme")
    assert (result.exit_code, read_policy_entries(site)[-1]) == (
        1,
        {"connector": "acme", "id": "acme", "state": "denied"},
    )
    assert "Not confirmed" in result.stderr
