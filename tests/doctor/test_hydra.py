"""The steps for Hydra's default tokens, its admin API and a token's registration."""

import asyncio
import re

import pytest
from typer.testing import CliRunner

from gateway.cli import app
from tests.doctor.helpers import create_json_handler, invoke_doctor, run_doctor
from tests.harness import READ_SCOPES

CLAUDE_URI = "https://claude.ai/api/mcp/auth_callback"
POLICY = {"clients": [{"redirect_uris": [CLAUDE_URI], "state": "approved"}]}


@pytest.fixture
def registration_settings(issuer):
    issuer.advertised_scopes = READ_SCOPES
    return {"registrations": {"type": "hydra", "url": issuer.url, "open": True}}


@pytest.fixture
def hydra_metadata(issuer, registration_settings):
    issuer.advertised_scopes = ["offline", *READ_SCOPES]


@pytest.mark.parametrize("omitted_key", [None, "accept_empty_audience", "introspection", "registrations"])
async def test_config_that_refuses_default_hydra_tokens_names_the_missing_key(
    run_gateway, hydra_metadata, registration_settings, introspection, omitted_key
):
    auth = registration_settings | {"accept_empty_audience": True, "introspection": {"url": introspection[0]}}
    report = await run_doctor(
        await run_gateway({"auth": auth | {omitted_key: None} if omitted_key else auth})
    )
    expected_status = "warn" if omitted_key == "registrations" else "fail"
    assert report.problems == ([("hydra", expected_status)] if omitted_key else [])
    assert not omitted_key or f"auth.{omitted_key}" in report["hydra"]


async def test_accepted_token_overrides_the_default_format_assumption(
    run_gateway, issuer, hydra_metadata, registration_settings
):
    issuer.add_client("approved", redirect_uris=[CLAUDE_URI])
    gateway = await run_gateway({"auth": registration_settings})
    assert (await run_doctor(gateway)).problems == [("hydra", "fail")]
    assert (await run_doctor(gateway, gateway.mint_token("approved"))).problems == []


@pytest.mark.parametrize(
    "handler", [create_json_handler({"error": "Not Found"}, 404), create_json_handler(status=401), None]
)
async def test_url_that_is_not_the_admin_api_fails(
    run_gateway, start_server, closed_url, registration_settings, handler
):
    url = (await start_server(handler))[0] if handler else closed_url
    registration_settings["registrations"]["url"] = url
    report = await run_doctor(await run_gateway({"auth": registration_settings}))
    assert report.problems == [("admin_api", "fail")]


async def test_connector_step_reports_the_registration(run_gateway, issuer, registration_settings):
    gateway = await run_gateway({"auth": registration_settings}, POLICY)
    for name in ("genuine", "unreadable"):
        issuer.add_client(name, name="Claude", redirect_uris=[CLAUDE_URI])
    issuer.add_client("lookalike", redirect_uris=[CLAUDE_URI, "https://other.example/"])
    issuer.handlers["/admin/clients/unreadable"] = create_json_handler(status=500)
    unmatched_problems = [("connector", "warn"), ("policy", "warn")]
    for name, problems, expected_text in [
        ("genuine", [], CLAUDE_URI),
        ("lookalike", unmatched_problems, "clients[0] does not match it: 'it also redirects to"),
        ("deleted", unmatched_problems, "no such client"),
        ("unreadable", [("connector", "fail")], "503"),
    ]:
        report = await run_doctor(gateway, gateway.mint_token(name))
        assert (report.problems, expected_text in report["connector"]) == (problems, True)


async def test_suggested_command_approves_every_registration_of_the_connector(
    run_gateway, issuer, registration_settings
):
    gateway = await run_gateway({"auth": registration_settings})
    for name in ("first", "second"):
        issuer.add_client(name, redirect_uris=[CLAUDE_URI])
    _, output = await invoke_doctor(gateway, "--token", "-", stdin=gateway.mint_token("first"))
    [command] = re.findall(r"signalraven-gateway (clients .*)", output)
    assert str(gateway.site.config) in command
    assert (await asyncio.to_thread(CliRunner().invoke, app, command)).exit_code == 0
    await gateway.reload_files()
    assert "returned live data" in (await run_doctor(gateway, gateway.mint_token("second")))["call"]


@pytest.mark.parametrize(
    ("is_open", "advertised_url", "expected_status"),
    [
        (True, "gateway", "ok"),
        (True, "https://auth.example/oauth2/register", "fail"),
        (True, "", "warn"),
        (False, "gateway", "fail"),
        (False, "https://auth.example/register", "warn"),
        (False, "", None),
    ],
)
async def test_registration_url_must_lead_to_the_gateway(
    run_gateway, issuer, registration_settings, is_open, advertised_url, expected_status
):
    registration_settings["registrations"]["open"] = is_open
    gateway = await run_gateway({"auth": registration_settings})
    issuer.registration_url = issuer.registration_url if advertised_url == "gateway" else advertised_url
    statuses = (await run_doctor(gateway)).get_statuses("register_url")
    assert statuses == ([expected_status] if expected_status else [])


async def test_hydras_own_registration_endpoint_is_reported_even_if_not_advertised(
    run_gateway, issuer, registration_settings
):
    issuer.handlers["/oauth2/register/doctor"] = create_json_handler(status=401)
    report = await run_doctor(await run_gateway({"auth": registration_settings}))
    assert report.problems == [("register_url", "warn")]


async def test_registration_url_that_the_proxy_does_not_route_fails(
    proxied_gateway, issuer, registration_settings
):
    gateway = proxied_gateway
    gateway.site.write_config({"public_url": gateway.url, "auth": registration_settings})
    await gateway.reload_files()
    issuer.registration_url = f"{gateway.url}/register"
    assert (await run_doctor(gateway)).get_statuses("register_url") == ["ok"]
    gateway.routes["/mcp/register"] = create_json_handler({"error": "NotFound"}, 404)
    assert (await run_doctor(gateway)).get_statuses("register_url") == ["fail"]


async def test_unverified_registration_is_reported_only_if_an_approval_would_cover_it(
    run_gateway, issuer, registration_settings
):
    entries = [
        {"redirect_uris": [CLAUDE_URI], "state": "approved", "workspaces": ["ws_pilot"]},
        {"id": "approved-by-id", "state": "approved"},
        {"id": "denied-by-id", "state": "denied"},
    ]
    gateway = await run_gateway({"auth": registration_settings}, {"clients": entries})
    for name, fields in {
        "approved-by-id": {},
        "denied-by-id": {},
        "other-uri": {"redirect_uris": [CLAUDE_URI, "https://other.example/"]},
        "other-grant": {"grant_types": ["authorization_code", "implicit"]},
        "api-key": {"redirect_uris": []},
    }.items():
        issuer.add_client(name, metadata={}, **{"redirect_uris": [CLAUDE_URI]} | fields)
    assert (await run_doctor(gateway)).problems == []

    issuer.add_client("existing-user", redirect_uris=[CLAUDE_URI], metadata={})
    report = await run_doctor(gateway)
    assert report.problems == [("registrations", "warn")]
    assert "1 registration, such as 'existing-user'" in report["registrations"]


async def test_scopes_that_registered_clients_lack_are_reported(run_gateway, issuer, registration_settings):
    gateway = await run_gateway({"auth": registration_settings})
    issuer.add_client("outdated", redirect_uris=[CLAUDE_URI], scopes=["read:icp"])
    issuer.advertised_scopes = [*READ_SCOPES, "email"]
    report = await run_doctor(gateway)
    assert report.problems == [("client_scopes", "warn")] * 2
    assert all(text in report["client_scopes"] for text in ("'outdated'", "'email'"))


async def test_admin_api_that_refuses_the_client_list_warns(run_gateway, issuer, registration_settings):
    issuer.handlers["/admin/clients"] = create_json_handler(status=403)
    report = await run_doctor(await run_gateway({"auth": registration_settings}))
    assert report.problems == [("registrations", "warn")]
