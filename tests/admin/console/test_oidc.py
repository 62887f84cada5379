"""Sign-in through a mock OIDC provider with configurable faults. tests/interop uses real providers."""

import re
import time

import pytest
import yaml
from aiohttp import encode_basic_auth, web
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc import jwt
from joserfc.jwk import KeySet, OctKey, RSAKey
from pydantic import ValidationError
from yarl import URL

from gateway.config.admin import Admin
from tests.harness import deep_merge

CLIENT_CREDENTIALS = {"client_id": "console", "client_secret": "console-secret"}
USER_CLAIMS = {
    "sub": "u1",
    "email": "dana@example.com",
    "email_verified": True,
    "groups": ["staff", "approvers"],
}


class MockProvider:
    """Authorizes every request without a login. `metadata` and `claims` override its default responses."""

    def __init__(self, key):
        self.url, self.authorization_query = "", None
        self.published_key, self.key, self.algorithm = key, key, "RS256"
        self.metadata, self.claims, self.userinfo = {}, {}, {"sub": "u1"}
        self.app = web.Application()
        self.app.router.add_get("/.well-known/openid-configuration", self._handle_discovery)
        self.app.router.add_get("/authorization", self._handle_authorization)
        self.app.router.add_post("/token", self._handle_token)
        self.app.router.add_get("/keys", self._handle_jwks)
        self.app.router.add_get("/userinfo", self._handle_userinfo)

    async def _handle_discovery(self, _request):
        endpoints = {
            f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")
        }
        defaults = {"issuer": self.url, "jwks_uri": f"{self.url}/keys", **endpoints}
        return web.json_response(deep_merge(defaults, self.metadata))

    async def _handle_authorization(self, request):
        self.authorization_query = request.query
        raise web.HTTPFound(
            URL(self.authorization_query["redirect_uri"])
            % {"code": "c", "state": self.authorization_query["state"]}
        )

    async def _handle_token(self, request):
        form = await request.post()
        assert request.headers["Authorization"] == encode_basic_auth(*CLIENT_CREDENTIALS.values())
        assert create_s256_code_challenge(form["code_verifier"]) == self.authorization_query["code_challenge"]
        now = int(time.time())
        defaults = {
            "iss": self.url,
            "aud": "console",
            "iat": now,
            "exp": now + 60,
            "nonce": self.authorization_query["nonce"],
        }
        header = {"alg": self.algorithm, "kid": self.published_key.kid}
        id_token = jwt.encode(header, deep_merge(defaults | USER_CLAIMS, self.claims), self.key)
        return web.json_response({"access_token": "a", "token_type": "Bearer", "id_token": id_token})

    async def _handle_jwks(self, _request):
        return web.json_response(KeySet([self.published_key]).as_dict(private=False))

    async def _handle_userinfo(self, _request):
        return web.json_response(self.userinfo)


@pytest.fixture
async def provider(aiohttp_server, signing_key):
    provider = MockProvider(signing_key)
    provider.url = str((await aiohttp_server(provider.app)).make_url("")).rstrip("/")
    return provider


@pytest.fixture
async def gateway(run_gateway, provider):
    gateway = await run_gateway({"admin": {}})
    await require_claims(gateway, provider, {"groups": "approvers"})
    return gateway


async def require_claims(gateway, provider, claims):
    oidc = CLIENT_CREDENTIALS | {"issuer": provider.url, "claims": claims}
    listen = gateway.admin_url.removeprefix("http://")
    gateway.site.write_config({"admin": {"listen": listen, "url": gateway.admin_url, "oidc": oidc}})
    await gateway.reload_files()


async def test_the_verified_name_is_recorded_in_the_policy_and_the_log(gateway, anonymous_browser, provider):
    page = await anonymous_browser.get("/provider", next="connector?client_id=acme")
    assert page.url.path_qs == "/connector?client_id=acme"
    assert provider.authorization_query["code_challenge_method"] == "S256"
    page = await anonymous_browser.submit(page, "approve")
    assert "decided_by: dana@example.com\n" in gateway.site.policy.read_text()
    assert ("dana@example.com" in page.text, "unverified" in page.text) == (True, False)
    [event] = gateway.read_log("console_sign_in")
    assert (event["actor"], event["verified"], event["subject"]) == ("dana@example.com", True, "u1")


@pytest.mark.parametrize(
    ("required", "claims", "name"),
    [
        ({"groups": ["admins", "approvers"]}, {}, "dana@example.com"),
        ({"groups": "approvers"}, {"groups": ["approvers-2"]}, None),
        ({"groups": "approvers"}, {"groups": None}, None),
        ({"groups": "approvers", "org.unit": "it"}, {"org": {"unit": "it"}}, "dana@example.com"),
        ({"groups": "approvers", "org.unit": "it"}, {"org": {"unit": "sales"}}, None),
        ({"admin": "True"}, {"admin": True}, "dana@example.com"),
        ({"email": "Dana@Example.com"}, {}, "dana@example.com"),
        ({"email": "dana@example.com"}, {"email_verified": False}, None),
        ({"groups": "admins"}, {"email_verified": None}, None),
        ({"groups": "approvers"}, {"email_verified": False}, "u1"),
        ({"groups": "approvers"}, {"email": None}, "u1"),
    ],
)
async def test_only_users_with_matching_claims_are_signed_in(
    gateway, anonymous_browser, provider, required, claims, name
):
    await require_claims(gateway, provider, required)
    provider.claims = claims
    page = await anonymous_browser.get("/provider")
    assert (page.is_signed_in, page.reasons) == ((True, []) if name else (False, ["not_an_approver"]))
    assert [event["actor"] for event in gateway.read_log("console_sign_in")] == ([name] if name else [])


@pytest.mark.parametrize(
    "claims",
    [
        {"iss": "https://other.example"},
        {"aud": "another-client"},
        {"aud": ["console", "other"], "azp": "other"},
        {"nonce": "of-another-attempt"},
        {"nonce": None},
        {"exp": 1},
        {"sub": None},
        {"at_hash": "of-another-token"},
    ],
    ids=str,
)
async def test_an_id_token_that_is_not_for_this_attempt_is_refused(anonymous_browser, provider, claims):
    provider.claims = claims
    page = await anonymous_browser.get("/provider")
    assert (page.status, page.reasons, page.is_signed_in) == (502, ["provider_failed"], False)


@pytest.mark.parametrize(("algorithm", "key"), [("RS256", RSAKey), ("HS256", OctKey)])
async def test_an_id_token_signed_with_another_key_is_refused(anonymous_browser, provider, algorithm, key):
    provider.algorithm, provider.key = algorithm, key.generate_key()
    assert (await anonymous_browser.get("/provider")).reasons == ["provider_failed"]


@pytest.mark.parametrize(("sub", "signed_in"), [("u1", True), ("u2", False)])
async def test_claims_that_the_id_token_lacks_come_from_userinfo(anonymous_browser, provider, sub, signed_in):
    provider.claims, provider.userinfo = {"groups": None}, {"sub": sub, "groups": ["approvers"]}
    assert (await anonymous_browser.get("/provider")).is_signed_in == signed_in


@pytest.mark.parametrize(
    "metadata", [{"token_endpoint": "ftp://127.0.0.1/"}, {"authorization_endpoint": None}]
)
async def test_an_unusable_provider_is_named_in_the_log(gateway, anonymous_browser, provider, metadata):
    provider.metadata = metadata
    assert (await anonymous_browser.get("/provider")).reasons == ["provider_failed"]
    assert next(iter(metadata)) in gateway.read_log("console_sign_in_refused")[0]["detail"]


async def test_a_code_signs_in_only_the_browser_that_started_the_attempt(
    gateway, anonymous_browser, open_browser
):
    authorization_redirect = await anonymous_browser.send_request("GET", "/provider", allow_redirects=False)
    callback_headers = (
        await anonymous_browser.send_request(
            "GET", authorization_redirect.headers["Location"], allow_redirects=False
        )
    ).headers
    other_browser = await open_browser(gateway, signed_in=False)
    assert (await other_browser.get(callback_headers["Location"])).reasons == ["stale_attempt"]
    await other_browser.send_request("GET", "/provider", allow_redirects=False)
    assert (await other_browser.get(callback_headers["Location"])).reasons == ["stale_attempt"]
    assert (await anonymous_browser.get(callback_headers["Location"])).is_signed_in


async def test_access_denied_is_reported_as_provider_refused(anonymous_browser):
    authorization_redirect = await anonymous_browser.send_request("GET", "/provider", allow_redirects=False)
    state = URL(authorization_redirect.headers["Location"]).query["state"]
    assert (await anonymous_browser.get("/callback", state=state, error="access_denied")).reasons == [
        "provider_refused"
    ]


async def test_changing_the_required_claims_ends_sessions(gateway, anonymous_browser, provider):
    assert (await anonymous_browser.get("/provider")).is_signed_in
    await require_claims(gateway, provider, {"groups": "admins"})
    assert not (await anonymous_browser.get()).is_signed_in


async def test_token_sign_in_is_refused_if_admin_token_is_unset(anonymous_browser):
    page = await anonymous_browser.send_request(
        "POST", "/sign-in", data={"token": ""}, headers={"Origin": anonymous_browser.url}
    )
    assert (page.reasons, 'name="token"' in page.html) == (["wrong_token"], False)


@pytest.mark.parametrize(
    ("changes", "location"),
    [
        ({"url": None}, ()),
        ({"oidc": {"claims": None}}, ("oidc", "claims")),
        ({"oidc": {"claims": {"groups": None, "aud": "console"}}}, ("oidc", "claims")),
        ({"oidc": {"claims": {"groups": []}}}, ("oidc", "claims", "groups")),
        ({"oidc": {"client_secret": ""}}, ("oidc", "client_secret")),
    ],
)
def test_unsafe_or_incomplete_oidc_settings_are_rejected(changes, location):
    oidc = CLIENT_CREDENTIALS | {"issuer": "https://id.example", "claims": {"groups": "approvers"}}
    with pytest.raises(ValidationError) as error_info:
        Admin.model_validate(
            deep_merge({"listen": "[::1]:1", "url": "https://c.example", "oidc": oidc}, changes)
        )
    assert [error["loc"] for error in error_info.value.errors()] == [location]


@pytest.mark.parametrize(("verified", "name"), [(True, "dana@example.com"), (False, "u1")])
async def test_email_verified_is_fetched_from_userinfo(anonymous_browser, provider, gateway, verified, name):
    provider.claims, provider.userinfo = {"email_verified": None}, {"sub": "u1", "email_verified": verified}
    await anonymous_browser.get("/provider")
    assert gateway.read_log("console_sign_in")[0]["actor"] == name


async def test_a_provider_without_email_verified_gets_a_setting_that_works(
    gateway, anonymous_browser, provider
):
    provider.claims = {"email_verified": None, "groups": None, "roles": ["gateway-approver"]}  # As Entra ID.
    await require_claims(gateway, provider, {"email": "dana@example.com"})
    page = await anonymous_browser.get("/provider")
    assert (page.is_signed_in, page.reasons) == (False, ["email_verified_missing"])

    await require_claims(gateway, provider, yaml.safe_load(re.search(r"\{roles.*?\}", page.text)[0]))

    assert (await anonymous_browser.get("/provider")).is_signed_in
    assert gateway.read_log("console_sign_in")[0]["actor"] == "dana@example.com"
