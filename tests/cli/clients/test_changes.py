"""The policy edits and the output of `clients approve`, `deny` and `reset`."""

import json
from unittest.mock import ANY

import pytest

from tests.commands import (
    RESTRICTED_ENTRY,
    call_and_wait_until_recorded,
    list_clients_as_json,
    read_policy_entries,
    run_clients,
    run_clients_in_thread,
    run_explain,
)
from tests.harness import deep_merge

PATTERN = "https://agents.example/*/client.json"


async def test_a_client_is_listed_then_approved_denied_and_reset(gateway, api):
    client = gateway.create_client("newcomer")
    await call_and_wait_until_recorded(gateway, "newcomer")
    seen, unseen = await list_clients_as_json(gateway, "--pending")
    assert (seen["id"], seen["state"], seen["seen"]["calls"]["sample"]) == ("newcomer", "pending", 1)
    assert (unseen["connector"], unseen["seen"]) == ("pending", None)
    assert (await run_clients_in_thread(gateway, "list")).stdout.splitlines()[1].endswith("  client:newcomer")

    assert "newcomer gets live data" in (await run_clients_in_thread(gateway, "approve", "newcomer")).stdout
    assert (await client.call_tool("get_icp"))["mode"] == "live"
    assert "newcomer is refused" in (await run_clients_in_thread(gateway, "deny", "newcomer")).stdout
    assert (await client.send_tool_call("get_icp")).status == 403
    assert "newcomer gets sample data" in (await run_clients_in_thread(gateway, "reset", "newcomer")).stdout
    assert (await client.call_tool("get_icp"))["mode"] == "sample"
    assert len(api.requests) == 1


async def test_approving_a_machine_client_requires_the_machine_option(gateway):
    await call_and_wait_until_recorded(gateway, "robot", subject="robot", workspace=None)
    assert "It uses machine tokens" in (await run_clients_in_thread(gateway, "approve", "robot")).stdout
    assert (
        "robot gets live data"
        in (await run_clients_in_thread(gateway, "approve", "robot", "--machine")).stdout
    )


def test_every_option_is_written_printed_and_audited(site):
    options = [
        "--name",
        "Acme",
        "--note",
        "ticket #7",
        "--scopes",
        "read:icp,read:signals",
        "--workspace",
        "a",
    ]
    result = run_clients(site, "approve", "acme", *options, "--workspace", "b", "--expires", "2999-06-30")
    assert read_policy_entries(site)[-1] | {"expires": None} == {
        "connector": "acme",
        "id": "acme",
        "state": "approved",
        "name": "Acme",
        "note": "ticket #7",
        "scopes": ["read:icp", "read:signals"],
        "workspaces": ["a", "b"],
        "expires": None,
    }
    assert "acme gets live data: the client is approved (clients[3], line 10)." in result.stdout
    assert "Last day: 2999-06-30" in result.stdout
    event = json.loads(result.stderr.splitlines()[0])
    assert [event[key] for key in ("event", "via", "action", "client_id")] == [
        "policy_edited", "command", "approve", "acme",
    ]  # fmt: skip
    assert event["hash"] in result.stdout


def test_restrictions_persist_through_a_second_approval_and_a_denial(site):
    site.write_policy({"clients": [RESTRICTED_ENTRY]})
    repeated = run_clients(site, "approve", "acme")
    assert ("No change was needed" in repeated.stdout, "policy_edited" in repeated.stderr) == (True, False)
    run_clients(site, "deny", "acme")
    assert "Hidden fields: person.linkedinUrl" in run_clients(site, "approve", "acme").stdout
    assert read_policy_entries(site) == [RESTRICTED_ENTRY]


def test_replacing_or_resetting_a_restriction_is_reported(site):
    site.write_policy({"clients": [RESTRICTED_ENTRY]})
    result = run_clients(site, "approve", "acme", "--scopes", "read:icp")
    assert "Changed scopes from read:signals to read:icp." in result.stdout
    assert "Removed with its entry: workspaces: ws_pilot." in run_clients(site, "reset", "acme").stdout


def test_approving_an_expired_client_keeps_and_reports_the_expiry(site):
    site.write_policy({"clients": [RESTRICTED_ENTRY | {"expires": "2020-01-01"}]})
    assert "gets sample data: the approval expired" in run_clients(site, "approve", "acme").stdout
    assert run_clients(site, "approve", "acme", "--expires", "2999-01-01").exit_code == 0
    assert json.loads(run_explain(site, "acme", "--workspace", "ws_pilot", "--json").stdout)["mode"] == "live"


def test_an_approval_names_the_denied_pattern_that_still_blocks_it(site):
    site.write_policy({"clients": [{"id_pattern": PATTERN, "state": "denied"}]})
    result = run_clients(site, "approve", "https://agents.example/one/client.json")
    assert (result.exit_code, len(read_policy_entries(site))) == (1, 1)
    assert PATTERN in result.stderr


async def test_denying_a_pattern_refuses_its_clients_whatever_their_tests_expect(run_gateway, api):
    client_id = PATTERN.replace("*", "one")
    tests = [{"client": client_id, "expect": "live"}, {"client": "other", "expect": "sample"}]
    gateway = await run_gateway(
        policy={"clients": [{"id_pattern": PATTERN, "state": "approved"}], "tests": tests}
    )
    assert (await run_clients_in_thread(gateway, "deny", PATTERN)).exit_code == 0
    assert (await gateway.create_client(client_id).send_tool_call("get_icp")).status == 403
    assert api.requests == []
    assert (await run_clients_in_thread(gateway, "approve", PATTERN, "--update-tests")).exit_code == 0
    assert read_policy_entries(gateway.site) == [
        {"connector": ANY, "id_pattern": PATTERN, "state": "approved"}
    ]
    await run_clients_in_thread(gateway, "reset", PATTERN, "--update-tests")
    assert read_policy_entries(gateway.site) == []


async def test_an_id_with_an_asterisk_is_refused_until_that_client_calls(gateway):
    refused = await run_clients_in_thread(gateway, "deny", PATTERN)
    assert (refused.exit_code, "--wildcard" in refused.stderr) == (1, True)
    await call_and_wait_until_recorded(gateway, PATTERN)
    assert "stands only for itself" in (await run_clients_in_thread(gateway, "approve", PATTERN)).stdout
    assert read_policy_entries(gateway.site)[3:] == [{"connector": ANY, "id": PATTERN, "state": "approved"}]


async def test_a_client_id_equal_to_a_pattern_cannot_get_the_pattern_approved(run_gateway):
    pending = {"connector": "agents", "id_pattern": PATTERN, "state": "pending"}
    gateway = await run_gateway(policy={"clients": [pending]})
    await call_and_wait_until_recorded(gateway, PATTERN)
    ambiguous = await run_clients_in_thread(gateway, "approve", PATTERN)
    assert (ambiguous.exit_code, "--exact" in ambiguous.stderr) == (1, True)
    await run_clients_in_thread(gateway, "approve", PATTERN, "--exact")
    assert read_policy_entries(gateway.site) == [
        pending,
        {"connector": "agents", "id": PATTERN, "state": "approved"},
    ]
    await run_clients_in_thread(gateway, "deny", PATTERN, "--wildcard")
    assert (await gateway.create_client(PATTERN.replace("*", "one")).send_tool_call("get_icp")).status == 403


async def test_an_unseen_workspace_produces_a_warning_with_a_suggestion(run_gateway):
    gateway = await run_gateway(policy={"api_keys": "none"})
    await call_and_wait_until_recorded(gateway, "robot", subject="robot")
    result = await run_clients_in_thread(gateway, "approve", "robot", "--workspaces", "ws_adler, ws_b")
    assert "from the workspace 'ws_adler'. Did you mean 'ws_alder'?" in result.stdout
    assert read_policy_entries(gateway.site)[-1]["workspaces"] == ["ws_adler", "ws_b"]


def test_assumptions_are_printed(site):
    assert "approve it with --machine" in run_clients(site, "approve", "acme").stdout
    assert "approve it with --machine" not in run_clients(site, "approve", "acme", "--machine").stdout
    output = run_explain(site, "acme").stdout
    assert "Assumed a user's token. Add --machine" in output
    assert "Assumed no workspace. Name one with --workspace" in output
    assert "Assumed" not in run_explain(site, "acme", "--machine", "--workspace", "a").stdout


@pytest.mark.parametrize("action", ["approve", "deny"])
@pytest.mark.parametrize(
    ("arguments", "expects_note"),
    [
        (["acme.example"], True),
        (["acme.example", "--exact"], False),
        (["approved"], False),
    ],
)
def test_file_only_reports_unknown_text_as_a_client_id(site, action, arguments, expects_note):
    result = run_clients(site, action, *arguments, "--file-only")
    assert (result.exit_code, "treated as a client id" in result.stdout) == (0, expects_note)


@pytest.mark.parametrize(("path", "expects_warning"), [("linkedinUrl", True), ("person.linkedinUrl", False)])
def test_hiding_a_field_warns_if_a_nested_field_has_the_same_name(site, path, expects_warning):
    assert (
        "may leave person.linkedinUrl" in run_clients(site, "approve", "acme", "--hide", path).stdout
    ) is expects_warning


def test_resetting_a_workspace_denial_prints_the_workspace(site):
    run_clients(site, "deny", "acme", "--only-workspace", "ws_birch")
    output = run_clients(site, "reset", "acme", "--only-workspace", "ws_birch").stdout
    assert "acme for workspaces ws_birch was denied until now." in output


@pytest.mark.parametrize("relative", [True, False])
def test_the_patch_path_is_relative_to_the_site_root(site, monkeypatch, relative):
    site.policy.chmod(0o444)
    monkeypatch.chdir(site.directory)
    site.config = site.config.relative_to(site.directory) if relative else site.config
    assert "--- a/config/policy.yaml\n+++ b/config/policy.yaml\n" in run_clients(site, "deny", "acme").stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["acme", "--scopes", "read:signal"], "Did you mean 'read:signals'?"),
        (["acme", "--scopes", ""], "name at least one"),
        (["acme", "--workspaces", " , "], "name at least one"),
        (["acme", "--expires", "01/02/2999"], "year-month-day"),
        (["acme", "--expires", "2020-01-01"], "has passed"),
        (["acme", "--note", "x" * 2001], "at most 2,000"),
        (["x" * 513], "at most 512"),
        (["\udcff"], "not valid Unicode"),
        (["acme", "--lift", "expiry"], "Did you mean 'expires'?"),
        (["acme", "--lift", "hide", "--hide", "strength"], "either set it or lift it"),
        (["acme", "--live-rate", "fast"], "600/minute"),
        ([""], "cannot be empty"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_an_invalid_approval_changes_nothing(site, arguments, expected_message):
    original = site.policy.read_bytes()
    result = run_clients(site, "approve", *arguments)
    assert (result.exit_code, site.policy.read_bytes()) == (1, original)
    assert expected_message in result.stderr


def test_only_a_denial_updates_policy_tests_without_the_option(site):
    site.write_policy({"tests": [{"client": "approved", "tool": "get_icp", "expect": "live"}]})
    assert (
        "Updated tests[0], which expected live, to expect denied."
        in run_clients(site, "deny", "approved").stdout
    )
    refused = run_clients(site, "approve", "approved")
    assert (refused.exit_code, read_policy_entries(site)[-1]["state"]) == (1, "denied")
    assert "--update-tests" in refused.stderr
    assert "to expect live" in run_clients(site, "approve", "approved", "--update-tests").stdout
    assert json.loads(run_explain(site, "approved", "--json").stdout)["mode"] == "live"


def test_control_characters_are_escaped_in_terminal_output(site):
    control_text = "a\x1b[2J\nb\u202e"
    results = [
        run_clients(site, "approve", control_text, "--name", control_text),
        run_clients(site, "list"),
        run_explain(site, control_text),
    ]
    for result in results:
        assert r"a\x1b[2J\nb\u202e" in result.stdout
        assert not {"\x1b", "\u202e"} & set(result.output)
    assert [
        row["id"] for row in json.loads(run_clients(site, "list", "--search", "[2j", "--json").stdout)
    ] == [control_text]


RATES = {"live": "5/minute", "sample": "9/hour"}


@pytest.mark.parametrize(
    ("arguments", "changes"),
    [
        *((["--lift", key], {key: None}) for key in ("scopes", "workspaces", "expires", "hide", "note")),
        (["--lift", "live-rate"], {"rate_limits": {"live": None}}),
        (["--lift", "live-rate,sample-rate"], {"rate_limits": None}),
        (["--sample-rate", "2 per day"], {"rate_limits": {"sample": "2/day"}}),
        (["--hide", "strength"], {"hide": ["strength"]}),
        (["--no-machine"], {"machine": None}),
    ],
)
def test_each_restriction_is_set_or_lifted_independently(site, arguments, changes):
    original = RESTRICTED_ENTRY | {"note": "why", "machine": True, "rate_limits": RATES}
    site.write_policy({"clients": [original]})
    assert run_clients(site, "approve", "acme", *arguments).exit_code == 0
    assert read_policy_entries(site) == [deep_merge(original, changes)]


async def test_the_entry_and_the_history_record_the_actor(gateway):
    await run_clients_in_thread(gateway, "approve", "acme", "--by", "dana", "--scopes", "read:icp")
    await run_clients_in_thread(gateway, "deny", "other", "--by", "bo")
    await run_clients_in_thread(gateway, "reset", "acme", "--dry-run")
    entry = gateway.gateway.policy.base.file.clients[3]
    [record] = json.loads((await run_clients_in_thread(gateway, "history", "acme", "--json")).stdout)
    assert (entry.decided_by, record["by"], record["terms"]) == ("dana", "dana", {"scopes": ["read:icp"]})
    assert entry.decided_at.tzinfo
    history = (await run_clients_in_thread(gateway, "history")).stdout
    assert [line.split()[0] for line in history.splitlines()] == ["bo", "dana"]
