"""The `doctor` command: its standard input, its output and the redaction of tokens."""

import re

import pytest

from tests.doctor.helpers import OPAQUE_TOKEN, invoke_doctor, run_doctor


async def test_healthy_deployment_passes_with_one_api_call_and_prints_no_row(proxied_gateway, api):
    token = proxied_gateway.mint_token("approved")
    report = await run_doctor(proxied_gateway, token)

    assert report.problems == []
    assert " ".join(finding["step"] for finding in report.findings) == (
        "config state issuer keys pkce registration scopes public_url metadata metadata api rest_guard "
        "claims token auth token_locations policy call rows"
    )
    assert "a user's token: client 'approved', subject 'user_alder', workspace 'ws_alder'" in report["token"]
    assert "returned live data" in report["call"]
    authorized_paths = [request.path_qs for request in api.requests if "Authorization" in request.headers]
    assert authorized_paths == ["/api/v1/signals?limit=1"]

    exit_code, output = await invoke_doctor(proxied_gateway, "--token", "-", stdin=token)
    row = api.workspaces["ws_alder"].signals[0]
    assert (exit_code, output.splitlines()[-1]) == (0, "0 failures, 0 warnings.")
    assert report.auth_block in output
    assert not any(secret in output for secret in (*token.split("."), row["id"], row["person"]["company"]))


async def test_without_a_token_the_call_is_skipped_and_nothing_fails(gateway):
    report = await run_doctor(gateway)
    assert report.problems == []
    assert report.findings[-1]["status"] == "skip"
    assert gateway.read_audit_log() == []


async def test_echoed_token_is_redacted_and_control_characters_are_escaped(gateway, api):
    token = gateway.mint_token("approved", subject="\x1b[2J\nok    forged")
    api.set_response(
        {"message": f"\x1b]0;x\x07 bad token {token[:200]}"}, 403
    )  # Only a partial token is echoed.
    exit_code, output = await invoke_doctor(gateway, "--token", "-", stdin=token)
    assert exit_code == 1
    assert "[token]" in output
    assert token[:16] not in output
    assert not re.search(r"[\x1b\x07]|^ok +forged", output, re.MULTILINE)


@pytest.mark.parametrize("template", ["\ufeff{}\r\n", "Bearer {}\n", "Authorization: bearer {}", '"{}"\n'])
async def test_token_is_accepted_with_a_prefix_quotes_or_a_bom(gateway, template):
    stdin = template.format(gateway.mint_token("approved"))
    exit_code, _ = await invoke_doctor(gateway, "--token", "-", stdin=stdin)
    assert exit_code == 0


@pytest.mark.parametrize(
    ("option", "stdin", "expected_text"),
    [
        (OPAQUE_TOKEN, "", "takes only '-'"),
        ("-", "null\n", "the issuer refused the request"),
        ("-", "Bearer \n", "must hold one token"),
        ("-", "", "must hold one token"),
        ("-", f"{OPAQUE_TOKEN}\n{OPAQUE_TOKEN}", "must hold one token"),
        ("-", f'{{"access_token":"{OPAQUE_TOKEN}"}}', "jq -r .access_token"),
        pytest.param("-", OPAQUE_TOKEN * 1000, "12 to 16384", id="too long"),
    ],
)
async def test_invalid_standard_input_is_rejected_and_not_echoed(gateway, api, option, stdin, expected_text):
    exit_code, output = await invoke_doctor(gateway, "--token", option, stdin=stdin)
    assert (exit_code, api.requests) == (1, [])
    assert expected_text in output
    assert OPAQUE_TOKEN not in output


@pytest.mark.parametrize("options", [[OPAQUE_TOKEN], ["--token", "-", OPAQUE_TOKEN]])
async def test_token_in_the_arguments_is_not_echoed(gateway, options):
    exit_code, output = await invoke_doctor(gateway, *options)
    assert (exit_code, "takes no arguments" in output, OPAQUE_TOKEN in output) == (1, True, False)
