"""JWT verification, and the mapping of claims to a `Caller`."""

import base64
import json
from functools import cache

import pytest
from joserfc.jwk import ECKey, OctKey, OKPKey, RSAKey

from gateway.auth.verifier import MAX_TOKEN_LENGTH
from tests.auth.fake_issuer import NOW, RESOURCE, generate_key

OTHER_API = "https://other.example"


def encode_segment(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


@cache
def get_rsa_key():
    return RSAKey.generate_key(2048, {"kid": "rsa"})


async def test_hydra_and_rfc_9068_formats_are_accepted(create_driver, issuer):
    rfc_9068_claims = issuer.build_claims(scp=None, scope="openid read:icp", aud=RESOURCE)
    await (await create_driver()).assert_outcomes(
        {
            "hydra": (issuer.issue_jwt(), "live"),
            "hydra, both spellings of scope": (issuer.issue_jwt(scope="read:icp"), "live"),
            "at+jwt": (issuer.sign(rfc_9068_claims, typ="at+jwt"), "live"),
            "full media type": (issuer.sign(rfc_9068_claims, typ="application/AT+JWT"), "live"),
            "no typ": (issuer.sign(rfc_9068_claims, typ=None), "live"),
            "no kid, one key": (issuer.sign(rfc_9068_claims, kid=None), "live"),
            "a certificate chain": (issuer.sign(rfc_9068_claims, x5c=["A" * 4000], vendor=1), "live"),
            "unknown client": (issuer.issue_jwt(client_id="unknown"), "sample"),
            "denied client": (issuer.issue_jwt(client_id="denied"), "denied"),
            "no scopes": (issuer.issue_jwt(scp=None), "insufficient_scope"),
            "a longer scope": (issuer.issue_jwt(scp=["read:icp:all"]), "insufficient_scope"),
            "an empty scope beside scp": (issuer.issue_jwt(scope=""), "live"),
        }
    )


@pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
async def test_every_asymmetric_key_type_is_accepted(create_driver, issuer):
    ed25519_key = OKPKey.generate_key("Ed25519", {"kid": "ed"})
    keys = {"RS256": get_rsa_key(), "PS512": get_rsa_key(), "Ed25519": ed25519_key, "EdDSA": ed25519_key}
    keys["ES384"] = ECKey.generate_key("P-384", {"kid": "p384"})
    issuer.published_keys = list(keys.values())
    table = {alg: (issuer.sign(issuer.build_claims(), key, alg=alg), "live") for alg, key in keys.items()}
    await (await create_driver()).assert_outcomes(table)


async def test_a_token_that_the_issuer_did_not_sign_is_refused(create_driver, issuer):
    secret = OctKey.generate_key(256, {"kid": "secret"})
    issuer.published_keys.append(secret.as_dict(private=True))
    claims, unpublished_key = issuer.build_claims(), generate_key("own")
    header, payload, signature = issuer.issue_jwt(client_id="unknown").split(".")
    public_as_secret = OctKey.import_key(issuer.key.as_dict()["x"], {"kid": "first"})
    await (await create_driver()).assert_outcomes(
        {
            "changed claims": (f"{header}.{encode_segment(claims)}.{signature}", "bad_signature"),
            "no signature": (f"{header}.{payload}.", "bad_signature"),
            "another key with the same kid": (issuer.issue_jwt(generate_key("first")), "bad_signature"),
            "another key": (issuer.issue_jwt(unpublished_key), "unknown_key"),
            "a key in the header": (
                issuer.sign(claims, unpublished_key, jwk=unpublished_key.as_dict()),
                "unknown_key",
            ),
            "jku header": (issuer.sign(claims, unpublished_key, jku=f"{issuer.url}/own"), "unknown_key"),
            "alg none": (
                f"{encode_segment({'alg': 'none', 'kid': 'first'})}.{encode_segment(claims)}.",
                "malformed",
            ),
            "the public key as a secret": (issuer.sign(claims, public_as_secret, alg="HS256"), "malformed"),
            "a published secret": (issuer.sign(claims, secret, alg="HS256"), "malformed"),
        }
    )
    assert issuer.request_counts["/own"] == 0


async def test_malformed_jwt_is_refused_without_a_key_fetch(create_driver, issuer):
    headers = [[], 1, {}, {"alg": ["ES256"]}, {"alg": "ES256", "crit": 1}, {"alg": "\ud83d"}]
    tokens = ["x", "..", "e.e.e", "a.b.c.d.e", "two words", "caf\xe9", issuer.issue_opaque_token()]
    tokens += [f"{encode_segment(header)}.e30.AAAA" for header in headers]
    tokens += [issuer.sign(payload) for payload in (b"[]", b'"iss exp"', b"{", b"[" * 5000)]
    driver = await create_driver()
    await driver.assert_outcomes({token: (token, "malformed") for token in tokens})
    assert issuer.request_counts["/keys"] == 1


async def test_issuer_timestamps_and_identifiers_are_validated(create_driver, issuer):
    table = {
        "iss with a slash": ({"iss": f"{issuer.url}/"}, "live"),
        "iss with a path": ({"iss": f"{issuer.url}/other"}, "wrong_issuer"),
        "iss as a list": ({"iss": [issuer.url]}, "wrong_issuer"),
        "no iss": ({"iss": None}, "malformed"),
        "about to expire": ({"exp": NOW + 0.5}, "live"),
        "just expired": ({"exp": NOW}, "expired"),
        "no exp": ({"exp": None}, "malformed"),
        "exp as text": ({"exp": str(NOW + 60)}, "malformed"),
        "exp as a boolean": ({"exp": True}, "malformed"),
        "nbf within the skew": ({"nbf": NOW + 60}, "live"),
        "nbf beyond it": ({"nbf": NOW + 61}, "not_yet_valid"),
        "no client": ({"client_id": None}, "no_client_id"),
        "an empty client": ({"client_id": ""}, "no_client_id"),
        "the longest client": ({"client_id": "c" * 512}, "sample"),
        "client id too long": ({"client_id": "c" * 513}, "malformed"),
        "a client in a list": ({"client_id": ["approved"]}, "malformed"),
        "a client with a space": ({"client_id": "approved "}, "sample"),
        "client_id before azp": ({"client_id": "denied", "azp": "approved"}, "denied"),
        "numeric sub": ({"sub": 7}, "live"),
        "two workspaces": ({"ext": {"workspace_id": ["a", "b"]}}, "malformed"),
        "workspace as a boolean": ({"ext": {"workspace_id": False}}, "malformed"),
        "bound to a key": ({"cnf": {"jkt": "x"}}, "bound_token"),
    }
    driver = await create_driver()
    await driver.assert_outcomes(
        {name: (issuer.issue_jwt(**claims), outcome) for name, (claims, outcome) in table.items()}
    )


@pytest.mark.parametrize("accept_empty", [False, True])
async def test_only_configured_audiences_are_accepted(create_driver, issuer, accept_empty):
    accepted_audiences = [
        RESOURCE,
        f"{RESOURCE}/",
        [OTHER_API, RESOURCE],
        "https://rest.example",
        ["approved", RESOURCE],
    ]
    other_audiences = [
        OTHER_API,
        [OTHER_API],
        f"{RESOURCE}/x",
        f"{RESOURCE}//",
        RESOURCE[:-1],
        "https://api.example",
    ]
    other_audiences += [RESOURCE.upper(), f"{RESOURCE} {OTHER_API}", ["", OTHER_API], [[RESOURCE]], {}, 0]
    empty_audience_outcome = "live" if accept_empty else "wrong_audience"
    groups = [
        (accepted_audiences, "live"),
        (other_audiences, "wrong_audience"),
        ([None, [], "", [""], [None]], empty_audience_outcome),
    ]
    driver = await create_driver(
        {"audiences": [RESOURCE, "https://rest.example/"], "accept_empty_audience": accept_empty}
    )
    await driver.assert_outcomes(
        {str(aud): (issuer.issue_jwt(aud=aud), outcome) for auds, outcome in groups for aud in auds}
    )


async def test_id_and_refresh_tokens_are_refused_despite_an_accepted_audience(create_driver, issuer):
    non_access_claims = [
        {"nonce": "n"},
        {"at_hash": "h"},
        {"c_hash": "h"},
        {"token_use": "id"},
        {"typ": "ID"},
    ]
    non_access_claims += [{"typ": "Refresh"}, {"token_use": "refresh_token"}, {"token_type": "refresh"}]
    non_access_claims += [{"aud": ["approved", RESOURCE], "scp": None}, {"client_id": RESOURCE}]
    table = {str(claims): (issuer.issue_jwt(**claims), "not_access_token") for claims in non_access_claims}
    table["logout"] = (issuer.sign(issuer.build_claims(), typ="logout+jwt"), "not_access_token")
    table["marked as access"] = (issuer.issue_jwt(typ="Bearer", token_use="access"), "live")
    await (await create_driver({"accept_empty_audience": True})).assert_outcomes(table)


async def test_access_token_setting_replaces_the_heuristic_but_not_the_type_claims(create_driver, issuer):
    driver = await create_driver({"access_token": {"claim": "kind", "starts_with": "api-"}})
    await driver.assert_outcomes(
        {
            "passes, with a nonce": (issuer.issue_jwt(kind="api-1", nonce="n"), "live"),
            "one of a list passes": (issuer.issue_jwt(kind=["x", "api-1"]), "live"),
            "fails": (issuer.issue_jwt(kind="x-api-1"), "not_access_token"),
            "absent": (issuer.issue_jwt(), "not_access_token"),
            "passes, but marked": (issuer.issue_jwt(kind="api-1", token_use="id"), "not_access_token"),
            "passes, but foreign": (issuer.issue_jwt(kind="api-1", aud=OTHER_API), "wrong_audience"),
        }
    )


async def test_only_a_user_or_a_machine_with_a_workspace_is_live(create_driver, issuer):
    await (await create_driver()).assert_outcomes(
        {
            "an API key": (issuer.issue_jwt(client_id="key", sub="key"), "live"),
            "a machine with no workspace": (issuer.issue_jwt(client_id="key", sub="key", ext=None), "sample"),
            "an empty workspace": (issuer.issue_jwt(sub="approved", ext={"workspace_id": ""}), "sample"),
            "an approved client with no user": (issuer.issue_jwt(sub="approved", ext=None), "sample"),
            "no subject": (issuer.issue_jwt(sub=None), "sample"),
            "an empty subject": (issuer.issue_jwt(sub=""), "sample"),
        }
    )


async def test_machine_with_its_own_subject_is_not_classified_as_a_user(create_driver, issuer):
    machines = [{"sub": "approved@clients"}, {"gty": "client-credentials"}, {"clientHost": "192.0.2.1"}]
    machines += [{"preferred_username": "service-account-approved"}, {"grant_type": "client_credentials"}]
    machines += [{"idtyp": "app"}]
    machines += [{name: "1", "scp": None, "scope": "read:icp"} for name in ("azpacr", "appidacr")]
    users = [{"sub": "ada@clients.example"}, {"gty": "refresh_token"}, {"azpacr": "1"}, {"idtyp": "user"}]
    table = {str(claims): (issuer.issue_jwt(**claims), "sample") for claims in machines}
    await (await create_driver()).assert_outcomes(
        table | {str(claims): (issuer.issue_jwt(**claims), "live") for claims in users}
    )


@pytest.mark.parametrize("expected_value", ["true", "True"])
async def test_machine_setting_replaces_the_default_test(create_driver, issuer, expected_value):
    driver = await create_driver({"machine": {"claim": "ext.robot", "equals": expected_value}})
    await driver.assert_outcomes(
        {
            "passes": (issuer.issue_jwt(client_id="key", ext={"robot": True}), "live"),
            "fails": (issuer.issue_jwt(client_id="key", ext={"robot": False}), "sample"),
            "sub equals client_id": (issuer.issue_jwt(sub="approved"), "sample"),
        }
    )


async def test_caller_has_the_claims_that_the_policy_matches_on(create_driver, issuer):
    entry = {"claims": {"ext.connector": "acme", "https://a.example/tier": "2"}, "state": "approved"}
    driver = await create_driver(policy={"clients": [entry]})
    tier = {"https://a.example/tier": 2}
    await driver.assert_outcomes(
        {
            "both": (issuer.issue_jwt(ext={"connector": "acme"}, **tier), "live"),
            "in a list": (issuer.issue_jwt(ext={"connector": [None, "x", "acme"]}, **tier), "live"),
            "one": (issuer.issue_jwt(ext={"connector": "acme"}), "sample"),
            "at another path": (issuer.issue_jwt(connector="acme", **tier), "sample"),
        }
    )


async def test_cache_entry_expires_with_the_token(create_driver, issuer):
    driver, token = await create_driver(), issuer.issue_jwt(exp=NOW + 5)
    outcomes = []
    for seconds in (0, 4, 1):
        await driver.advance_clock(seconds)
        outcomes.append(await driver.get_outcome(token))
    assert outcomes == ["live", "live", "expired"]


async def test_a_token_is_ascii_and_its_length_is_bounded(create_driver, issuer):
    driver = await create_driver({"introspection": {"url": f"{issuer.url}/introspect"}})
    longest, longer = (
        issuer.issue_opaque_token("t" * (MAX_TOKEN_LENGTH + extra), client_id="new") for extra in (0, 1)
    )
    await driver.assert_outcomes({"longest": (longest, "sample"), "longer": (longer, "malformed")})
    await driver.assert_outcomes({token: (token, "malformed") for token in ("", "caf\xe9")})
    assert len(issuer.posted_forms) == 1


async def test_caller_is_cached_until_evicted(create_verifier_driver, issuer):
    driver, token = await create_verifier_driver(), issuer.issue_jwt(scp=["b", "a"])
    caller = await driver.get_caller(token)
    assert (caller.client_id, caller.subject, caller.workspace) == ("approved", "ada", "ws_alder")
    assert (caller.kind, caller.scopes, caller.expires_at) == ("user", {"a", "b"}, NOW + 3600)
    assert await driver.get_caller(token) is caller
    for _ in range(2):
        driver.verifier.evict_token(caller)
    assert await driver.get_caller(token) is not caller
    assert await driver.get_caller(token) == caller
    assert (await driver.get_caller(issuer.issue_jwt(sub=None))).kind == "other"
