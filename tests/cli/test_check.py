"""`init`, `check` and `serve` with hand-edited files."""

import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from gateway.cli import app
from gateway.config.load import load_snapshot
from tests.harness import ROOT


def run_check(config):
    result = CliRunner().invoke(app, ["check", "--config", str(config)], catch_exceptions=False)
    return result.exit_code, result.output


def replace_text(path, old, new):
    """Replace the first `old` in `path` with `new`, and return the line number at which `new` ends."""
    before, found, after = path.read_text().partition(old)
    assert found
    path.write_text(before + new + after)
    return (before + new).count("\n") + 1


def test_init_writes_the_shipped_files_and_never_overwrites(tmp_path):
    assert CliRunner().invoke(app, ["init", str(tmp_path)]).exit_code == 0
    for source in [*(ROOT / "config").rglob("*.*"), *(ROOT / "sample_data").iterdir()]:
        assert (tmp_path / source.relative_to(ROOT)).read_bytes() == source.read_bytes()
    exit_code, output = run_check(tmp_path / "config/gateway.yaml")
    assert (exit_code, output.partition(", 1 policy")[0]) == (0, "OK: 5 tools, 0 client rules")
    assert not (tmp_path / "state").exists()
    (tmp_path / "config/policy.yaml").write_text("mine")
    assert CliRunner().invoke(app, ["init", str(tmp_path)]).exit_code == 1
    assert (tmp_path / "config/policy.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("file", "old", "new", "expected_message"),
    [
        ("config", "drain_seconds", "drain_second", "unknown key. Did you mean 'drain_seconds'?"),
        ("config", "drain_seconds: 0", "drain_seconds: 0\ndrain_seconds: 1", "'drain_seconds' appears twice"),
        ("config", "drain_seconds: 0", "drain_seconds: soon", "write a number"),
        ("config", "drain_seconds: 0", "drain_seconds: ${NOT_SET_ANYWHERE}", "$NOT_SET_ANYWHERE is not set"),
        *(
            ("config", "drain_seconds: 0", f"instructions: '{text}'", "Write it as ${NAME}")
            for text in (
                "$PATH",
                "$(PATH)",
                "%PATH%",
                "${PATH:?}",
                "${PATH-a}",
                "${ PATH }",
                "a ${PATH",
                "Bearer $KEY",
                "redis://:$PASSWORD@db",
                "$HOME/gw.db",
                "$my_token",
                "$Admin_Token",
            )
        ),
        ("config", "listen: 127.0.0.1:0", "listen: 8080", "write a host and a port"),
        ("config", "issuer: http://127.0.0.1:9", "issuer: http://auth.example", "Use https://"),
        ("config", "base_url: http://127.0.0.1:9", "base_url: api.example", "write a whole URL"),
        ("config", "base_url: http://127.0.0.1:9", "base_url: http://127.0.0..1:9", "host is not a name"),
        ("config", "base_url: http://127.0.0.1:9", "base_url: http://$API:9", "host is not a name"),
        ("config", "base_url: http://127.0.0.1:9", "base_url: http://a:b@api.example", "password"),
        ("config", "type: same_resource", "type: same_resource\n    tpye: x", "Did you mean 'type'?"),
        ("config", "  base_url", "\tbase_url", "not valid YAML"),
        ("config", "auth:", "auth:\n  audiences: a, b", "as a list"),
        ("config", "    workspace: ext.workspace_id", "    client_id: []", "name at least one"),
        ("config", "drain_seconds: 0", "tools: []", "name at least one"),
        ("config", "drain_seconds: 0", "allowed_origins: chrome-extension://*", "write a whole URL"),
        ("config", "drain_seconds: 0", "instructions: *gone", "Put that mark back"),
        ("policy", "state: approved", "state: approved\n  workspaces: ws_a, ws_b", "as a list"),
        ("policy", "state: approved", "state: approved\n  hide: id,type", "as a list"),
        ("policy", "version: 1", "version: 2", "reads version 1"),
        ("policy", "version: 1", "version: 1\ndefault: approved", "'approved' is not allowed here"),
        (
            "policy",
            "state: approved",
            "state: aproved",
            "clients[0].state: 'aproved' is not allowed here. Did you mean",
        ),
        ("policy", "state: approved", "state: approved\n  expires: 01/02/2027", "Write year-month-day"),
        ("policy", "state: approved", "state: approved\n  workspaces:", "has no value"),
        (
            "policy",
            "state: approved",
            "state: approved\n  hide: [person.linkedInUrl]",
            "Did you mean 'person.linkedinUrl'?",
        ),
        (
            "policy",
            "state: approved",
            "state: approved\n  scopes: read:signal",
            "Did you mean 'read:signals'?",
        ),
        ("policy", "version: 1", "version: 1\nrate_limits: {live: 5/ms}", "600/minute"),
        (
            "policy",
            "version: 1",
            "version: 1\ntests: [{client: a, tool: get_ipc, expect: sample}]",
            "'get_icp'",
        ),
        ("policy", "version: 1", "version: 1\nx: " + "[" * 200 + "]" * 200, "nested more than 100"),
        ("policy", "version: 1", "version: 1\nx: &x [*x]", "aliases expand"),
        ("tools", "name: get_signal", "name: list_signals", "already a tool named"),
        ("tools", "name: get_signal", "name: get signal", "pattern"),
        ("tools", "path: /api/v1/icp", "path: /api/../icp", "dot segments"),
        ("tools", "path: /api/v1/icp", "path: /api/v1/icp/{id}", "no argument fills {id}"),
        ("tools", "maximum: 100", "maximun: 100", "Did you mean 'maximum'?"),
        ("tools", "{type: string}", "{type: strng}", "not valid JSON Schema"),
        ("tools", '["7", "30", all]', "[7, 30]", "in quotes"),
        ("tools", "path: /api/v1/icp", "path: /api/v1/icp\n    rows: date", "Did you mean 'data'?"),
        ("tools", "file: icp.json", "file: icp.*", "no such file"),
        ("tools", "file: icp.json", 'file: "a\\0"', "cannot be read"),
        ("tools", "{type: string}", "{anyOf: 5}", "not valid JSON Schema"),
        ("tools", "{type: string}", "{$ref: 'http://127.0.0.1:9/s'}", "write the schema out"),
        ("tools", "{type: string}", "{type: array}", "without `items`"),
        ("tools", "{type: string}", "{properties: {a: true}}", "not a mapping"),
        ("tools", "{field: type}", "{field: typ}", "Did you mean 'type'?"),
        ("tools", "paging: {limit: limit", "paging: {limit: limt", "Did you mean 'limit'?"),
        ("tools", 'default: "30"', 'default: "14"', "no body under '14'"),
        ("tools", "file: icp.json", "file: icp.jsn", "no such file. Did you mean 'icp.json'?"),
    ],
    ids=lambda value: value[:30],
)
def test_a_config_error_is_reported_with_its_line(site, file, old, new, expected_message):
    line = replace_text(getattr(site, file), old, new)
    exit_code, output = run_check(site.config)
    assert exit_code == 1
    assert any(
        row.startswith(f"{getattr(site, file)}:{line}: ") and expected_message in row
        for row in output.splitlines()
    ), output


def test_a_field_may_be_named_like_a_keyword(site):
    replace_text(site.tools, "{type: string}", "{properties: {properties: {additionalProperties: false}}}")
    assert run_check(site.config)[0] == 0


@pytest.mark.parametrize(
    "header", ["Authorization", "X_Forwarded_For", "x.api.key", "X-Workspace-Id", "Host", "X-Ours", "a b"]
)
def test_an_argument_may_not_set_a_credential_or_identity_header(site, header):
    credential = {"type": "static", "header": "x-ours", "value": "secret", "workspace": "ws"}
    site.write_config({"upstream": {"credential": credential}})
    replace_text(
        site.tools, "      period:\n", f"      period:\n        in: header\n        name: {header}\n"
    )
    assert "may not set the header" in run_check(site.config)[1]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b'{\n"data": {},}', "icp.json:2: not valid JSON"),
        (b'{\n"data": NaN}', "icp.json:2: NaN is not JSON"),
        (b'{\n"data": "\xe9"}', "icp.json:2: not UTF-8"),
        (b'{"data": 1,\n"data": 2}', "icp.json:2: 'data' appears twice"),
        (b"[" * 5000 + b"]" * 5000, "nested more than"),
        (b'{"data": {}, "_meta": {"mode": "live"}}', "marked as live data"),
    ],
    ids=range(6),
)
def test_an_invalid_sample_file_is_reported(site, content, expected_message):
    (site.samples / "icp.json").write_bytes(content)
    assert expected_message in run_check(site.config)[1]


def test_serve_reports_every_problem_of_every_file_at_once(site):
    site.write_config(
        {"upstream": {"credential": None}, "admin": {"listen": "127.0.0.1:0", "token": "hunter2"}}
    )
    replace_text(site.policy, "state: approved", "state: aproved")
    replace_text(site.tools, "scope: read:icp", "scope: []")
    (site.samples / "sources.json").write_text("{")
    command = [sys.executable, "-m", "gateway", "serve", "--config", site.config]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    files = [line.partition(":")[0].rpartition("/")[2] for line in process.stderr.splitlines()]
    assert sorted(files) == [
        "5 problems found.",
        "gateway.yaml",
        "gateway.yaml",
        "policy.yaml",
        "sources.json",
        "tools.yaml",
    ]
    assert process.returncode == 1
    assert "hunter2" not in process.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_load_identically(site, encoding):
    before = load_snapshot(site.config)
    for path in (site.config, site.policy, site.tools, *site.samples.iterdir()):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    after = load_snapshot(site.config)
    assert (after.config, after.policy.file) == (before.config, before.policy.file)
    assert [tool.spec for tool in after.tools.values()] == [tool.spec for tool in before.tools.values()]
    assert after.tools.samples["get_watchlist"].get_page({}) == before.tools.samples[
        "get_watchlist"
    ].get_page({})


@pytest.mark.parametrize("date", ["2027-06-03", "2027-6-3", "2027/06/03", "3 June 2027", "Jun 3, 2027"])
@pytest.mark.parametrize("client_id", ["007", "1e5", "1.10", "no", "12:30"])
def test_ids_stay_strings_and_date_formats_are_normalized(site, client_id, date):
    site.write_policy(f"version: 1\nclients:\n\n- id: {client_id}\n  state: Approved\n  expires: {date}\n")
    (entry,) = load_snapshot(site.config).policy.file.clients
    assert (entry.id, entry.state, str(entry.expires)) == (client_id, "approved", "2027-06-03")


def test_environment_variables_are_expanded_once_and_not_parsed_as_yaml(site, monkeypatch):
    monkeypatch.setenv("WORDS", "a: [b ${HOME} #c")
    site.write_config({"instructions": "${WORDS}", "workers": "${NOT_SET_ANYWHERE:-3}"})
    config = load_snapshot(site.config).config
    assert (config.instructions, config.workers) == ("a: [b ${HOME} #c", 3)


def test_the_shipped_audience_follows_the_public_url(site):
    site.config.write_text((ROOT / "config/gateway.yaml").read_text())
    replace_text(site.config, "https://api.signalraven.ai/mcp", "https://mine.example/mcp")
    assert load_snapshot(site.config).config.audiences[0] == "https://mine.example/mcp"
    assert "Note" not in run_check(site.config)[1]
    replace_text(site.config, "*public_url", "https://other.example")
    assert "Note: auth.audiences lacks https://mine.example/mcp" in run_check(site.config)[1]


@pytest.mark.parametrize("comment_prefix", ["# ", "#"])
def test_the_shipped_examples_can_be_uncommented(site, comment_prefix):
    site.write_policy(re.sub(f"(?m)^  {comment_prefix}", "  ", (ROOT / "config/policy.yaml").read_text()))
    line_number = site.policy.read_text().splitlines().index("clients: []") + 1
    assert f"Remove the [] from line {line_number}" in run_check(site.config)[1]
    replace_text(site.policy, "clients: []", "clients:")
    site.write_config({"auth": {"registrations": {"type": "hydra", "url": "http://127.0.0.1:9"}}})
    assert "OK: 5 tools, 5 client rules" in run_check(site.config)[1]


@pytest.mark.parametrize("line", ["\xa0\xa0\xa0\xa0name: A", "    name:\xa0A", "  -\xa0id: b"])
def test_a_no_break_space_is_named_as_the_cause(site, line):
    site.write_policy(f"version: 1\nclients:\n  - id: a\n{line}\n    state: approved\n")
    assert "Line 4 has a no-break space" in run_check(site.config)[1]


@pytest.mark.parametrize(
    ("entry", "note"),
    [
        ({"id": "https://a.example/*/b"}, "Use id_pattern"),
        ({"id": "a, b"}, "has a space"),
        ({"id": "a\xa0"}, r"'a\xa0' has a space"),
        ({"id": "scraper-*"}, "Use id_pattern"),
        *(({"id": text}, "as it stands") for text in ("a,b", "\u201ca\u201d", "a\u200b", "${ID}")),
        ({"id": "caf\xe9$"}, None),
        ({"hide": ["linkedinUrl"]}, "may leave person.linkedinUrl"),
        ({"hide": ["linkedinUrl", "person.linkedinUrl"]}, None),
        ({"hide": ["linkedinUrl", "person"]}, None),
    ],
)
def test_a_valid_but_suspicious_entry_gets_a_note(site, entry, note):
    site.write_policy({"clients": [{"id": "a", "state": "approved"} | entry]})
    exit_code, output = run_check(site.config)
    assert exit_code == 0
    assert note in output if note else "Note" not in output


async def test_a_browser_extension_can_be_an_allowed_origin(run_gateway):
    client = (await run_gateway({"allowed_origins": "chrome-extension://abcdef/"})).create_client("approved")
    for name, status in (("abcdef", 200), ("other", 403)):
        response = await client.send_rpc("tools/list", headers={"Origin": f"chrome-extension://{name}"})
        assert response.status == status


def test_a_path_may_start_with_a_tilde(site, monkeypatch):
    monkeypatch.setenv("HOME", str(site.directory))
    site.write_config({"policy": "~/config/policy.yaml"})
    assert run_check(site.config)[0] == 0


def test_a_claim_of_yes_gets_a_note(site):
    site.write_policy("version: 1\nclients: [{claims: {blocked: yes}, state: denied}]")
    assert "write true or false" in run_check(site.config)[1]


def test_a_dollar_sign_can_be_text(site):
    site.write_config({"instructions": "Prices are in $USD, from $5. Ask about $BRK_B, or use $(select)."})
    assert run_check(site.config)[0] == 0


@pytest.mark.parametrize("text", ["url:https://a.example/s3cret", "url=s3cret", "url s3cret"])
def test_a_secret_parsed_as_part_of_a_key_is_not_printed(site, text):
    site.config.write_text(f"{site.config.read_text()}webhook: {{{text}}}\n")
    exit_code, output = run_check(site.config)
    assert (exit_code, "webhook.url...: unknown key" in output, "s3cret" in output) == (1, True, False)


def test_a_secret_parsed_as_part_of_the_credential_type_is_not_printed(site):
    site.write_config({"upstream": {"credential": {"type": "static value:s3cret"}}})
    exit_code, output = run_check(site.config)
    assert (exit_code, "'static ...' is not a credential" in output, "s3cret" in output) == (1, True, False)


def test_the_policy_can_be_checked_without_the_secrets(site):
    site.write_config(
        {"admin": {"listen": "127.0.0.1:1", "token": "${file:missing}"}, "state": "${UNSET_STATE}"}
    )

    def run_policy_check():
        return CliRunner().invoke(app, ["check", "--policy-only", "--config", str(site.config)])

    assert (run_check(site.config)[0], run_policy_check().exit_code) == (1, 0)
    for policy, expected_key in [
        ({"clients": [{"id": "a", "state": "approved", "scopes": "read:nothing"}]}, "clients[0].scopes"),
        ({"clients": [{"redirect_uris": "https://a.example/cb", "state": "denied"}]}, "auth.registrations"),
        ({"tests": [{"client": "denied", "tool": "get_icp", "expect": "live"}]}, "tests[0]"),
    ]:
        site.write_policy(policy)
        result = run_policy_check()
        assert result.exit_code == 1
        assert expected_key in result.output
        assert "UNSET_STATE" not in result.output
    site.write_policy({})
    site.tools.write_text("tools: 7")
    assert run_policy_check().exit_code == 1
