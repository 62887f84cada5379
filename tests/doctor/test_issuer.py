"""The steps that check the issuer."""

import pytest

from tests.doctor.helpers import DISCOVERY_PATH, create_json_handler, run_doctor
from tests.harness import READ_SCOPES


@pytest.mark.parametrize(
    ("changes", "problem", "expected_text"),
    [
        ({"issuer": "https://other.example"}, ("issuer", "fail"), "is for 'https://other.example'"),
        ({"jwks_uri": None}, ("keys", "fail"), "auth.introspection"),
        ({"jwks_uri": "file:///keys"}, ("keys", "fail"), "https://"),
        ({"code_challenge_methods_supported": ["plain"]}, ("pkce", "fail"), "S256"),
        ({"code_challenge_methods_supported": None}, ("pkce", "fail"), "S256"),
        ({"scopes_supported": ["openid", "read:icp"]}, ("scopes", "warn"), "read:signals"),
        ({"scopes_supported": None}, None, None),
        ({"registration_endpoint": None}, ("registration", "warn"), "Register a client for each"),
        ({"registration_endpoint": None, "client_id_metadata_document_supported": True}, None, None),
    ],
)
async def test_missing_or_invalid_metadata_is_reported(
    gateway, issuer, session, changes, problem, expected_text
):
    metadata = await (await session.get(issuer.url + DISCOVERY_PATH)).json()
    issuer.handlers[DISCOVERY_PATH] = create_json_handler(metadata | changes)
    report = await run_doctor(gateway)
    assert report.problems == ([problem] if problem else [])
    assert not problem or expected_text in report[problem[0]]


async def test_trailing_slash_mismatch_warns(run_gateway, issuer):
    report = await run_doctor(await run_gateway({"auth": {"issuer": f"{issuer.url}/"}}))
    assert report.problems == [("issuer", "warn")]
    assert f"Set auth.issuer to '{issuer.url}'" in report["issuer"]


async def test_issuer_outage_is_not_reported_as_an_invalid_token(gateway, issuer):
    issuer.handlers["*"] = create_json_handler(status=503)
    report = await run_doctor(gateway, gateway.mint_token("approved"))
    assert report.problems == [("issuer", "fail"), ("token", "fail")]
    assert "cannot be checked" in report["token"]


@pytest.mark.parametrize(
    "handler",
    [create_json_handler(status=401), create_json_handler({"active": True}), create_json_handler({})],
)
async def test_introspection_endpoint_is_checked_without_a_real_token(run_gateway, start_server, handler):
    url, _ = await start_server(handler)
    report = await run_doctor(await run_gateway({"auth": {"introspection": {"url": url}}}))
    assert report.problems == [("introspection", "fail")]


@pytest.mark.parametrize(("status", "expected"), [(200, []), (404, ["fail"]), (503, ["fail"])])
async def test_hydras_readiness_endpoint_must_be_reachable(run_gateway, issuer, status, expected):
    issuer.handlers["/health/ready"] = create_json_handler({}, status=status)
    gateway = await run_gateway({"auth": {"introspection": {"url": f"{issuer.url}/admin/oauth2/introspect"}}})
    assert (await run_doctor(gateway)).problems == [("introspection", result) for result in expected]


async def test_scopes_are_compared_by_advertised_name(run_gateway, issuer):
    issuer.advertised_scopes = ["api://APP/read"]
    scopes = {
        "first_sign_in": "read",
        "advertised": {"read": "api://APP/read"},
        "implies": {"read": READ_SCOPES},
    }
    assert (await run_doctor(await run_gateway({"auth": {"scopes": scopes}}))).problems == []
    report = await run_doctor(await run_gateway({"auth": {"scopes": scopes | {"offline_access": True}}}))
    assert (report.problems, "'offline_access'" in report["scopes"]) == ([("scopes", "warn")], True)
