"""The `policy` and `call` steps."""

import asyncio
import re

import pytest
from aiohttp import web
from typer.testing import CliRunner

from gateway.cli import app
from gateway.doctor.routes import CONFIG_MISMATCH_FIX
from tests.doctor.helpers import invoke_doctor, run_doctor


async def test_machine_token_without_a_workspace_suggests_ask_api(gateway, api):
    token = gateway.mint_token("key", subject="key", workspace=None)
    report = await run_doctor(gateway, token)
    assert report.problems == [("policy", "warn")]
    assert "api_keys: ask_api" in report["policy"]

    gateway.site.write_policy({"api_keys": "ask_api"})
    await gateway.reload_files()
    report = await run_doctor(gateway, token)
    assert (report.problems, "API key" in report["call"]) == ([("call", "warn")], True)
    api.set_response({"data": [], "_meta": {"mode": "live"}})
    assert "returned live data" in (await run_doctor(gateway, token))["call"]


async def test_api_401_fails_and_suggests_checking_the_base_url(gateway, api):
    api.set_response({"error": "Unauthorized"}, 401)
    report = await run_doctor(gateway, gateway.mint_token("approved"))
    assert report.problems == [("call", "fail")]
    assert "upstream.base_url" in report["call"]


async def test_api_sample_for_a_live_decision_warns_and_quotes_the_notice(gateway, api):
    api.set_response({"data": [], "_meta": {"mode": "sample", "notice": "Start a trial."}})
    report = await run_doctor(gateway, gateway.mint_token("approved"))
    assert report.get_statuses("call") == ["warn"]
    assert "'Start a trial.'" in report["call"]
    assert "API key" not in report["call"]


@pytest.mark.parametrize(
    ("client_id", "expected_text", "outcome"),
    [("new", "rule default", "returned sample data"), ("denied", "clients[2]", "403")],
)
async def test_non_live_decision_warns_and_names_its_rule(gateway, api, client_id, expected_text, outcome):
    report = await run_doctor(gateway, gateway.mint_token(client_id))
    assert report.problems == [("policy", "warn")]
    assert expected_text in report["policy"]
    assert outcome in report["call"]
    assert not any("Authorization" in request.headers for request in api.requests)


@pytest.mark.parametrize(
    ("client_id", "entries", "expected_status"),
    [("approved", [], "fail"), ("new", [{"id": "new", "state": "approved"}], "warn"), ("denied", [], "fail")],
)
async def test_policy_mismatch_with_the_running_gateway_is_reported(
    gateway, client_id, entries, expected_status
):
    site = gateway.site
    site.config, site.policy = site.config.with_name("mine.yaml"), site.policy.with_name("my-policy.yaml")
    site.write_config({"policy": site.policy.name})
    site.write_policy({"clients": entries})
    report = await run_doctor(gateway, gateway.mint_token(client_id))
    assert report.get_statuses("call") == [expected_status]
    assert CONFIG_MISMATCH_FIX in report["call"]


async def test_called_tool_is_within_the_tokens_scopes(gateway):
    assert (
        "get_icp returned"
        in (await run_doctor(gateway, gateway.mint_token("approved", scopes=["read:icp"])))["call"]
    )
    report = await run_doctor(gateway, gateway.mint_token("approved", scopes=[]))
    assert report.problems == [("call", "fail")]
    assert "read:signals" in report["call"]


async def test_suggested_command_approves_the_client_in_the_checked_config(gateway):
    token = gateway.mint_token("-new one")
    _, output = await invoke_doctor(gateway, "--token", "-", stdin=token)
    [command] = re.findall(r"signalraven-gateway (clients .*)", output)
    # Assert this before running it: without --config it would edit the checkout's own policy.
    assert str(gateway.site.config) in command
    assert (await asyncio.to_thread(CliRunner().invoke, app, command)).exit_code == 0

    await gateway.reload_files()
    assert "returned live data" in (await run_doctor(gateway, token))["call"]


async def test_static_credential_of_another_workspace_names_the_config_key(run_gateway):
    credential = {"type": "static", "value": "Bearer hush", "workspace": "ws_birch"}
    gateway = await run_gateway({"upstream": {"credential": credential}})
    report = await run_doctor(gateway, gateway.mint_token("approved"))
    assert f"upstream.credential.workspace in {gateway.site.config}" in report["policy"]


async def test_static_credential_that_ignores_the_workspace_claim_warns(run_gateway):
    credential = {"type": "static", "value": "Bearer hush"}
    gateway = await run_gateway(
        {"auth": {"claims": {"workspace": []}}, "upstream": {"credential": credential}}
    )
    report = await run_doctor(gateway, gateway.mint_token("approved"))
    assert report.get_statuses("workspace") == ["warn"]
    assert "ext.workspace_id" in report["workspace"]


async def test_failed_sample_call_is_not_attributed_to_the_api(run_gateway):
    gateway = await run_gateway(policy={"rate_limits": {"sample": "1/day"}})
    token = gateway.mint_token("new")
    # If the UTC day changes between the first two calls, the third is still over the limit.
    reports = [await run_doctor(gateway, token) for _ in range(3)]
    [limited, *_] = [report["call"] for report in reports if report.get_statuses("call") == ["fail"]]
    assert ("rate limit" in limited, "API" in limited) == (True, False)


@pytest.mark.parametrize(
    ("status", "body", "expected_text"),
    [
        (
            401,
            {"error": "invalid_token", "reason": "api_refused_token", "request_id": "1"},
            "upstream.base_url",
        ),
        (401, {"error": "invalid_token", "reason": "wrong_audience", "request_id": "1"}, CONFIG_MISMATCH_FIX),
        (503, {"error": "issuer_unavailable", "request_id": "1"}, "issuer"),
        (503, {"error": "state_unavailable", "request_id": "1"}, "state store"),
        (503, {"error": "unavailable"}, "front proxy"),
    ],
    ids=["api_refused_token", "wrong_audience", "issuer_unavailable", "state_unavailable", "proxy error"],
)
async def test_fix_for_an_error_response_depends_only_on_its_reason_id(
    proxied_gateway, session, status, body, expected_text
):
    token = proxied_gateway.mint_token("approved")

    async def refuse_valid_token(request):
        if request.headers.get("Authorization") == f"Bearer {token}":
            return web.json_response(body | {"error_description": "Arbitrary text."}, status=status)
        url, content = f"{proxied_gateway.site.origin}/mcp", await request.read()
        async with session.post(url, data=content, headers=request.headers) as response:
            return web.Response(status=response.status, body=await response.read(), headers=response.headers)

    proxied_gateway.routes["/mcp"] = refuse_valid_token
    report = await run_doctor(proxied_gateway, token)
    assert report.problems == [("call", "fail")]
    assert expected_text in report["call"]
