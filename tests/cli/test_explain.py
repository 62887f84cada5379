"""The output of `explain`."""

import json

import pytest

from tests.commands import RESTRICTED_ENTRY, run_explain


def test_explain_notes_a_longer_path_that_is_not_hidden(site):
    site.write_policy({"clients": [{"id": "acme", "state": "approved", "hide": "linkedinUrl"}]})
    assert "may leave person.linkedinUrl" in run_explain(site, "acme").stdout


@pytest.mark.parametrize("config", [{}, {"admin": {"listen": "127.0.0.1:9", "token": "${NOT_SET_HERE}"}}])
def test_explain_sets_the_workspace_claim(site, config):
    site.write_config(config)
    denial = {"claims": {"ext.workspace_id": "ws_birch"}, "state": "denied"}
    site.write_policy({"clients": [{"id": "acme", "state": "approved"}, denial]})
    for workspace, expected_mode in [("ws_birch", "denied"), ("ws_alder", "live")]:
        output = json.loads(run_explain(site, "acme", "--workspace", workspace, "--json").stdout)
        assert output["mode"] == expected_mode


@pytest.mark.parametrize(
    ("client", "arguments", "mode", "rule", "line"),
    [
        ("acme", ["--workspace", "ws_pilot", "--tool", "list_signals"], "live", "clients[0]", 3),
        ("acme", ["--workspace", "ws_pilot", "--tool", "get_icp"], "denied", "clients[0]", 3),
        ("acme", [], "sample", "clients[0]", 3),
        ("any", ["--claim", "ext.team=a=b", "--claim", "ext.team=c"], "denied", "clients[1]", 4),
        ("any", ["--claim", "ext.team=c"], "sample", "default", None),
        ("any", ["--machine", "--workspace", "ws_pilot"], "live", "api_keys", None),
        ("any", ["--machine"], "sample", "default", None),
    ],
)
def test_explain_names_the_rule_and_its_line(site, client, arguments, mode, rule, line):
    entries = [json.dumps(RESTRICTED_ENTRY), "{claims: {ext.team: a=b}, state: denied}"]
    site.write_policy("version: 1\nclients:\n" + "".join(f"- {entry}\n" for entry in entries))
    output = json.loads(run_explain(site, client, *arguments, "--json").stdout)
    assert (output["mode"], output["rule"], output["line"]) == (mode, rule, line)
    assert f"{output['reason']} ({rule}" in run_explain(site, client, *arguments).stdout


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [(["--tool", "get_ipc"], "'get_icp'"), (["--claim", "team"], "--claim")],
)
def test_explain_rejects_invalid_options(site, arguments, expected_message):
    result = run_explain(site, "acme", *arguments)
    assert (result.exit_code, expected_message in result.stderr) == (1, True)


def test_an_expired_approval_shows_no_restrictions_in_text_or_json(site):
    site.write_policy({"clients": [RESTRICTED_ENTRY | {"expires": "2020-01-01"}]})
    output = json.loads(run_explain(site, "acme", "--json").stdout)
    assert (output["code"], output["scopes"], output["hide"]) == ("expired", None, [])
    assert not any(label in run_explain(site, "acme").stdout for label in ("Scopes", "Hidden"))
