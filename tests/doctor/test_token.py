"""The `token` step, and the suggested `auth` block: it accepts the token, and is never unsafe."""

import json

import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey

from tests.doctor.helpers import (
    DISCOVERY_PATH,
    OPAQUE_TOKEN,
    USER_CLAIMS,
    apply_auth_block,
    create_json_handler,
    run_doctor,
    sign_token,
)


@pytest.mark.parametrize(
    ("claims", "key", "caution"),
    [
        ({"aud": []}, "accept_empty_audience", "only if the issuer serves no other API"),
        ({"aud": None}, "accept_empty_audience", "only if the issuer serves no other API"),
        ({"aud": "https://billing.example"}, "audiences", "another service's tokens would work here"),
        ({"aud": "x: [y\u00e9 #z"}, "audiences", "another service's tokens would work here"),
        ({"client_id": None, "app": {"clientId": "approved"}}, "claims.client_id", "only the issuer"),
        ({"nonce": "n", "typ": "Bearer"}, "access_token", "marks it as an access token"),
    ],
)
async def test_suggested_block_accepts_a_refused_token(gateway, claims, key, caution):
    token = sign_token(
        gateway, **{k: v for k, v in (USER_CLAIMS | {"aud": gateway.url} | claims).items() if v is not None}
    )
    assert (await gateway.create_client_with_token(token).send_tool_call("get_icp")).status == 401

    report = await run_doctor(gateway, token)
    assert report.problems == [("token", "fail"), ("caution", "warn"), ("auth", "warn")]
    assert f"auth.{key}: " in report["caution"]
    assert caution in report["caution"]

    await apply_auth_block(gateway, report.auth_block)
    assert (await run_doctor(gateway, token)).problems == []
    assert (await gateway.create_client("approved", typ="Bearer").call_tool("get_icp"))["mode"] == "live"


@pytest.mark.parametrize(
    ("claims", "description"),
    [
        (
            {"sub": "key", "org_id": "ws_alder"},
            "a machine's token: client 'key', subject 'key', workspace 'ws_",
        ),
        ({"sub": "u", "https://a.example/tenant": 7}, "workspace '7'"),
        ({"sub": "u", "ext": {"team": {"id": "t"}}}, "workspace 't'"),
        ({"sub": "key@clients"}, "as a machine's token"),
        ({"sub": "u", "clientHost": "10.0.0.1"}, "as a machine's token"),
        ({"sub": "u", "scope": "", "permissions": ["read:icp"]}, "scopes 'read:icp'"),
    ],
)
async def test_suggested_block_corrects_the_claim_mapping_of_an_accepted_token(gateway, claims, description):
    token = sign_token(gateway, **{"azp": "key", "aud": gateway.url, "scope": "read:signals"} | claims)
    report = await run_doctor(gateway, token)
    assert ("caution", "warn") in report.problems
    assert description not in report["token"]

    await apply_auth_block(gateway, report.auth_block)
    assert description in (await run_doctor(gateway, token))["token"]


@pytest.mark.parametrize(
    ("claims", "expected_text"),
    [
        ({"sub": "u", "aud": ["approved"], "sid": "s"}, "looks like an ID token"),
        ({"sub": "u", "aud": "approved", "azp": "approved", "roles": ["admin"]}, "Use the access_token"),
        ({"sub": "u", "aud": "approved", "azp": "approved", "scope": "openid"}, "looks like an ID token"),
        ({"sub": "u", "aud": "approved", "nonce": "n"}, "Use the access_token"),
        ({"sub": "u", "aud": ["other", "approved"], "azp": "approved", "roles": ["a"]}, "like an ID token"),
        (USER_CLAIMS | {"token_use": "id"}, "Use the access_token"),
        (USER_CLAIMS | {"exp": 1}, "Get a fresh token"),
        (USER_CLAIMS | {"nbf": 1 << 40}, "clock"),
        (USER_CLAIMS | {"cnf": {"jkt": "x"}}, "plain bearer token"),
        (USER_CLAIMS | {"aud": "${HOME}"}, "Get a fresh access token for http"),
        ({"sub": "u", "scope": "read:icp"}, "put the client's id in the token"),
    ],
)
async def test_no_block_is_suggested_for_a_token_that_must_be_refused(gateway, claims, expected_text):
    report = await run_doctor(gateway, sign_token(gateway, **claims))
    assert (report.problems, report.auth_block) == ([("token", "fail")], None)
    assert expected_text in report["token"]


async def test_audience_with_a_comma_is_not_suggested(gateway):
    report = await run_doctor(gateway, gateway.mint_token("approved", aud=["a,b"]))
    assert (report.auth_block, ("token", "fail") in report.problems) == (None, True)


async def test_foreign_issuer_is_reported_but_not_contacted(gateway, start_server):
    url, received = await start_server(create_json_handler({}))
    key = RSAKey.generate_key(2048, auto_kid=True)
    report = await run_doctor(gateway, sign_token(gateway, key, **USER_CLAIMS, iss=url))
    assert f"iss claim is '{url}'" in report["token"]
    assert (report.auth_block, received) == (None, [])


async def test_suggested_fixes_make_an_opaque_token_live(
    gateway, issuer, api, session, introspection, monkeypatch
):
    url, claims, received = introspection
    claims |= USER_CLAIMS | {"aud": [], "token_use": "access_token", "jti": OPAQUE_TOKEN}
    assert "/admin/oauth2/introspect" in (await run_doctor(gateway, OPAQUE_TOKEN))["token"]

    metadata = await (await session.get(issuer.url + DISCOVERY_PATH)).json()
    issuer.handlers[DISCOVERY_PATH] = create_json_handler(metadata | {"introspection_endpoint": url})
    assert f"advertises '{url}'" in (await run_doctor(gateway, OPAQUE_TOKEN))["token"]
    assert received == []

    endpoint = {"url": url, "client_id": "gateway", "client_secret": "hunter2"}
    gateway.site.write_config({"auth": {"introspection": endpoint}})
    report = await run_doctor(gateway, OPAQUE_TOKEN)
    assert "hunter2" not in json.dumps(report.findings)

    monkeypatch.setenv("GATEWAY_INTROSPECTION_SECRET", "hunter2")
    await apply_auth_block(gateway, report.auth_block)
    api.set_response({"data": []})
    assert "returned live data" in (await run_doctor(gateway, OPAQUE_TOKEN))["call"]


@pytest.mark.parametrize(
    ("claims", "expected_text"),
    [
        ({"active": False}, "Get a fresh token"),
        (USER_CLAIMS | {"token_use": "refresh_token"}, "a refresh token"),
        (USER_CLAIMS | {"token_type": "Bearer"}, "auth.access_token"),
    ],
)
async def test_no_block_is_suggested_for_an_inactive_or_refresh_token(
    run_gateway, introspection, claims, expected_text
):
    introspection[1].update(claims)
    report = await run_doctor(
        await run_gateway({"auth": {"introspection": {"url": introspection[0]}}}), OPAQUE_TOKEN
    )
    assert (report.problems, report.auth_block) == ([("token", "fail")], None)
    assert expected_text in report["token"]


@pytest.mark.parametrize(
    ("subject", "claims", "is_suggested"),
    [
        ("sub", {}, False),
        ("sub", {"oid": "ada"}, False),
        ("oid", {"oid": "ada"}, False),
        ("oid", {}, False),
        ("sub", {"sub": "agent", "grant_type": "client_credentials"}, False),
        ("sub", {"sub": "service", "grant_type": "client_credentials"}, True),
    ],
)
async def test_machine_test_is_suggested_only_if_needed_and_safe(run_gateway, subject, claims, is_suggested):
    gateway = await run_gateway({"auth": {"claims": {"subject": subject}}})
    token = sign_token(
        gateway, client_id="agent", aud=gateway.url, scp=USER_CLAIMS["scp"], ext=USER_CLAIMS["ext"], **claims
    )
    assert ("machine:" in (await run_doctor(gateway, token)).auth_block) == is_suggested


async def test_token_without_a_subject_suggests_the_subject_and_machine_settings(gateway):
    token = sign_token(
        gateway, client_id="agent", aud=gateway.url, scp=USER_CLAIMS["scp"], ext=USER_CLAIMS["ext"]
    )
    finding_text = (await run_doctor(gateway, token))["policy"]
    assert ("auth.claims.subject" in finding_text, "auth.machine" in finding_text) == (True, True)


async def test_one_block_includes_every_required_change(gateway):
    claims = {"typ": "Bearer", "nonce": "n", "clientHost": "10.0.0.1", "org_id": "ws_alder"}
    token = sign_token(
        gateway, azp="key", sub="service", aud="https://api.example", scope="read:icp", **claims
    )
    report = await run_doctor(gateway, token)
    assert report.problems.count(("caution", "warn")) == 4

    await apply_auth_block(gateway, report.auth_block)
    assert "a workspace's own API key" in (await run_doctor(gateway, token))["policy"]


async def test_truncated_jwt_is_reported_as_possibly_truncated(gateway):
    assert "truncated" in (await run_doctor(gateway, gateway.mint_token("approved")[:300]))["token"]


async def test_jwt_without_iss_suggests_all_tokens(gateway):
    key = gateway.issuer.key
    report = await run_doctor(
        gateway, jwt.encode({"alg": "RS256", "kid": key.kid}, USER_CLAIMS | {"exp": 1 << 40}, key)
    )
    assert (report.problems, "all_tokens" in report["token"]) == ([("token", "fail")], True)
