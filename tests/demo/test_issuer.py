"""The mock issuer's OAuth flows, for connectors and API keys."""

import logging

import pytest
from aiohttp import encode_basic_auth
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc import jwt
from joserfc.jwk import KeySet, RSAKey
from yarl import URL

from gateway.demo.issuer import Issuer

KEY = RSAKey.generate_key(2048, auto_kid=True)
REDIRECT_URI = "http://127.0.0.1:7777/callback"
RESOURCE = "https://gateway.example/mcp"
CODE_VERIFIER = "v" * 43
AUTHORIZATION_QUERY = {
    "response_type": "code",
    "client_id": "connector",
    "redirect_uri": REDIRECT_URI,
    "scope": "read:signals read:icp",
    "state": "a b&c",
    "resource": RESOURCE,
    "code_challenge": create_s256_code_challenge(CODE_VERIFIER),
    "code_challenge_method": "S256",
}


@pytest.fixture
def issuer():
    issuer = Issuer(["https://api.example"], KEY)
    issuer.add_client("connector", redirect_uris=[REDIRECT_URI])
    issuer.add_client("confidential", secret="hush-hush", redirect_uris=[REDIRECT_URI])
    issuer.add_client("key", secret="hush-hush", workspace="ws_birch", scopes=["read:signals", "read:icp"])
    return issuer


@pytest.fixture
async def http(issuer, aiohttp_client):
    client = await aiohttp_client(issuer.app)
    issuer.url = str(client.make_url(""))
    return client


async def submit_consent(http, form=(("workspace", "ws_alder"),), **overrides):
    query = {name: value for name, value in (AUTHORIZATION_QUERY | overrides).items() if value is not None}
    return await http.post("/oauth2/auth", params=query, data=dict(form), allow_redirects=False)


def get_redirect_query(response):
    return URL(response.headers["Location"]).query


async def request_token(http, **form):
    return await (await http.post("/oauth2/token", data={"client_id": "connector"} | form)).json()


async def redeem_code(http, code, **overrides):
    form = {"code": code, "redirect_uri": REDIRECT_URI, "code_verifier": CODE_VERIFIER}
    return await request_token(http, grant_type="authorization_code", **form | overrides)


async def sign_in(http):
    return await redeem_code(http, get_redirect_query(await submit_consent(http))["code"])


async def verify_token(http, access_token):
    keys = await (await http.get("/.well-known/jwks.json")).json()
    assert "d" not in keys["keys"][0]
    return jwt.decode(access_token, KeySet.import_key_set(keys), ["RS256"]).claims


@pytest.mark.parametrize("document", ["openid-configuration", "oauth-authorization-server"])
async def test_discovery_documents_allow_any_origin(http, issuer, document):
    response = await http.get(f"/.well-known/{document}")
    assert (await response.json())["issuer"] == issuer.url
    assert response.headers["Access-Control-Allow-Origin"] == "*"


@pytest.mark.parametrize("path", ["/.well-known/openid-configuration", "/oauth2/token"])
async def test_preflight_allows_the_requested_headers(http, path):
    response = await http.options(path, headers={"Access-Control-Request-Headers": "authorization"})
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (204, "*")
    assert response.headers["Access-Control-Allow-Headers"] == "authorization"


async def test_native_app_with_a_private_scheme_signs_in(http, issuer):
    uri = "cursor://anysphere.cursor-mcp/oauth/callback"
    issuer.add_client("connector", redirect_uris=[uri])
    response = await submit_consent(http, redirect_uri=uri)
    assert response.headers["Location"].startswith(f"{uri}?")
    assert "access_token" in await redeem_code(http, get_redirect_query(response)["code"], redirect_uri=uri)


async def test_admin_api_returns_client_records_without_secrets(http):
    records = await (await http.get("/admin/clients")).json()
    assert [record["client_id"] for record in records] == ["connector", "confidential", "key"]
    assert await (await http.get("/admin/clients/confidential")).json() == records[1]
    assert records[1]["metadata"] == {"verified_redirect_uris": [REDIRECT_URI]}
    assert "hush-hush" not in str(records)
    assert (await http.get("/admin/clients/nobody")).status == 404


async def test_opaque_token_is_inactive(http):
    response = await http.post("/admin/oauth2/introspect", data={"token": "ory_at_made-up"})
    assert await response.json() == {"active": False}


@pytest.mark.parametrize(("lifetime", "expected"), [(60, True), (-60, False)])
async def test_jwt_is_active_until_it_expires(http, issuer, lifetime, expected):
    access_token = issuer.mint_token("connector", "ada", "ws_alder", [], lifetime)
    response = await http.post("/admin/oauth2/introspect", data={"token": access_token})
    assert (await response.json())["active"] is expected


async def test_consent_page_escapes_the_client_name(http, issuer):
    issuer.add_client("connector", name="<script>x</script>", redirect_uris=[REDIRECT_URI])
    page = await (await http.get("/oauth2/auth", params=AUTHORIZATION_QUERY)).text()
    assert "&lt;script&gt;x" in page
    assert "<script>" not in page
    assert all(text in page for text in ('value="ws_alder"', 'value="ws_birch"', "Read buying signals"))


@pytest.mark.parametrize(
    ("overrides", "error"),
    [
        ({"form": {"deny": "yes", "workspace": "ws_alder"}}, "access_denied"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        (
            {"client_id": "confidential", "code_challenge": None, "code_challenge_method": None},
            "invalid_request",
        ),
        ({"scope": "admin"}, "invalid_scope"),
        ({"resource": "/mcp"}, "invalid_target"),
        ({"resource": "https://["}, "invalid_target"),
        ({"response_type": "token"}, "unsupported_response_type"),
    ],
)
async def test_rejected_authorization_redirects_with_an_error_and_no_code(http, overrides, error):
    query = get_redirect_query(await submit_consent(http, **overrides))
    assert (query["error"], query["state"], query.get("code")) == (error, AUTHORIZATION_QUERY["state"], None)


@pytest.mark.parametrize(
    ("overrides", "is_redirected"),
    [
        ({"redirect_uri": "http://127.0.0.1:8888/callback"}, True),
        ({"redirect_uri": "http://127.0.0.1:7777/other"}, False),
        ({"redirect_uri": "https://other.example/callback"}, False),
        ({"client_id": "nobody"}, False),
        ({"form": {"workspace": "ws_other"}}, False),
    ],
)
async def test_code_is_sent_only_to_a_registered_redirect_uri(http, overrides, is_redirected):
    response = await submit_consent(http, **overrides)
    assert ("Location" in response.headers, response.status == 400) == (is_redirected, not is_redirected)


@pytest.mark.parametrize(
    ("overrides", "error"),
    [
        ({"code_verifier": "w" * 43}, "invalid_grant"),
        ({"code_verifier": ""}, "invalid_request"),
        ({"client_id": "confidential", "client_secret": "hush-hush"}, "invalid_grant"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
        ({"resource": RESOURCE}, None),
    ],
)
async def test_code_is_bound_to_its_verifier_client_and_resource(http, overrides, error):
    code = get_redirect_query(await submit_consent(http))["code"]
    assert (await redeem_code(http, code, **overrides)).get("error") == error


async def test_code_is_single_use(http):
    code = get_redirect_query(await submit_consent(http))["code"]
    assert [(await redeem_code(http, code)).get("error") for _ in range(2)] == [None, "invalid_grant"]


async def test_refresh_keeps_the_consent_and_rotates_the_token(http):
    refresh = {"grant_type": "refresh_token", "refresh_token": (await sign_in(http))["refresh_token"]}
    assert (await request_token(http, **refresh, scope="read:usage"))["error"] == "invalid_scope"

    renewed = await request_token(http, **refresh)
    claims = await verify_token(http, renewed["access_token"])
    assert (claims["aud"], claims["scp"]) == ([RESOURCE], ["read:signals", "read:icp"])
    assert claims["ext"] == {"workspace_id": "ws_alder"}
    assert (await request_token(http, **refresh))["error"] == "invalid_grant"
    assert "access_token" in await request_token(
        http, **refresh | {"refresh_token": renewed["refresh_token"]}
    )


async def test_api_key_token_has_its_workspace_claim(http):
    form = {"grant_type": "client_credentials", "scope": "read:icp"}
    headers = {"Authorization": encode_basic_auth("key", "hush-hush")}
    body = await (await http.post("/oauth2/token", data=form, headers=headers)).json()
    claims = await verify_token(http, body["access_token"])
    assert (claims["sub"], claims["aud"], claims["scp"]) == ("key", ["https://api.example"], ["read:icp"])
    assert (claims["ext"], claims["exp"] - claims["iat"]) == (
        {"workspace_id": "ws_birch"},
        body["expires_in"],
    )


@pytest.mark.parametrize(
    ("form", "error"),
    [
        ({"client_id": "key", "client_secret": "wröng"}, "invalid_client"),
        ({"client_id": "key"}, "invalid_client"),
        ({"client_id": "connector"}, "invalid_client"),
        ({"client_id": "key", "client_secret": "hush-hush", "scope": "write:intelligence"}, "invalid_scope"),
    ],
)
async def test_client_credentials_requires_the_secret_and_allowed_scopes(http, form, error):
    assert (await request_token(http, grant_type="client_credentials", **form))["error"] == error


async def test_debug_logs_contain_no_token_or_secret(http, caplog):
    caplog.set_level(logging.DEBUG)
    user = await sign_in(http)
    machine = await request_token(
        http, grant_type="client_credentials", client_id="key", client_secret="hush-hush"
    )
    assert "authlib" in caplog.text
    for secret in (user["access_token"], user["refresh_token"], machine["access_token"], "hush-hush"):
        assert secret not in caplog.text


@pytest.mark.parametrize("body", [b"", b"\xff=\xff", b'{"grant_type": "client_credentials"}'])
async def test_malformed_token_request_returns_an_oauth_error(http, body):
    response = await http.post("/oauth2/token", data=body)
    assert (response.status, (await response.json())["error"]) == (400, "unsupported_grant_type")
