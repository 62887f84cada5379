"""Introspection: the request, validation of the response, caching and concurrency limits."""

import asyncio

import pytest
from aiohttp import encode_basic_auth
from joserfc.jwk import OctKey

from gateway.auth import introspection
from tests.auth.fake_issuer import HYDRA_INTROSPECTION_PATH, NOW, create_handler, generate_key
from tests.harness import wait_until


@pytest.fixture
def create_driver(create_driver, issuer):
    async def create_introspecting_driver(auth=None, **settings):
        return await create_driver(
            {"introspection": {"url": f"{issuer.url}/introspect"} | settings} | (auth or {})
        )

    return create_introspecting_driver


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(introspection, "MAX_IN_FLIGHT", 1)
    monkeypatch.setattr(introspection, "FAILURES_PER_SECOND", 12)  # One source gets 2.


@pytest.mark.parametrize(
    ("settings", "header", "fields"),
    [
        ({}, None, {}),
        ({"client_id": "gw", "client_secret": "a&b:c"}, encode_basic_auth("gw", "a%26b%3Ac"), {}),
        (
            {"client_id": "gw", "client_secret": "a&b:c", "auth_method": "client_secret_post"},
            None,
            {"client_id": "gw", "client_secret": "a&b:c"},
        ),
    ],
    ids=["no credentials", "basic", "post"],
)
async def test_request_follows_rfc_7662(create_driver, issuer, settings, header, fields):
    token = issuer.issue_opaque_token("a+b/c==&token=other")
    assert await (await create_driver(**settings)).get_outcome(token) == "live"
    assert issuer.posted_forms == [(header, {"token": token, "token_type_hint": "access_token"} | fields)]


@pytest.mark.parametrize("accept_empty", [False, True])
async def test_claims_of_an_active_token_are_validated(create_driver, issuer, accept_empty):
    no_type_claims = {"token_use": None, "token_type": None}
    empty_audience_outcome = "live" if accept_empty else "wrong_audience"
    table = {
        "hydra": ({}, "live"),
        "unknown client": ({"client_id": "unknown"}, "sample"),
        "minimal claims": (no_type_claims | {"iss": None, "exp": None}, "live"),
        "inactive": ({"active": False}, "inactive"),
        "active as text": ({"active": "true"}, "inactive"),
        "active absent": ({"active": None}, "inactive"),
        "expired": ({"exp": NOW}, "expired"),
        "another issuer's": ({"iss": "https://other.example"}, "wrong_issuer"),
        "another API's": ({"aud": ["https://other.example"]}, "wrong_audience"),
        "no audience": ({"aud": []}, empty_audience_outcome),
        "no audience, marked by its type": (
            no_type_claims | {"aud": None, "token_type": "access_token"},
            empty_audience_outcome,
        ),
        "hydra's refresh token": ({"token_use": "refresh_token"}, "not_access_token"),
        "hydra's refresh token, no audience": ({"token_use": "refresh_token", "aud": []}, "not_access_token"),
        "oidc-provider's refresh token": (no_type_claims | {"aud": None}, "not_access_token"),
        "only token_type Bearer": ({"token_use": None, "aud": None}, "not_access_token"),
        "an ID token": (no_type_claims | {"aud": "approved", "scope": None}, "not_access_token"),
        "DPoP": ({"token_type": "DPoP"}, "not_access_token"),
    }
    driver = await create_driver({"accept_empty_audience": accept_empty})
    await driver.assert_outcomes(
        {name: (issuer.issue_opaque_token(**claims), outcome) for name, (claims, outcome) in table.items()}
    )
    assert issuer.request_counts["/introspect"] == len(table)


async def test_null_members_are_treated_as_absent(create_driver, issuer):
    driver, token = await create_driver(), issuer.issue_opaque_token()
    issuer.opaque_tokens[token] |= dict.fromkeys(("iss", "exp", "nbf", "cnf", "nonce", "token_type"))
    assert await driver.get_outcome(token) == "live"


async def test_access_token_setting_identifies_access_tokens(create_driver, issuer):
    test = {"claim": "token_type", "equals": "Bearer"}
    driver = await create_driver({"accept_empty_audience": True, "access_token": test})
    await driver.assert_outcomes(
        {
            "access": (issuer.issue_opaque_token(token_use=None, aud=None), "live"),
            "refresh": (
                issuer.issue_opaque_token(token_use=None, aud=None, token_type=None),
                "not_access_token",
            ),
        }
    )


async def test_jwts_are_verified_locally_and_other_dotted_tokens_are_introspected(create_driver, issuer):
    hmac_token = issuer.sign(issuer.build_claims(), OctKey.generate_key(256), alg="HS256")
    jwt_like_tokens = ["e4f1.9c2b.77aa", "eyJhbGciOiJkaXIifQ..iv.text.tag", "e30.e30.e30", hmac_token]
    driver = await create_driver()
    await driver.assert_outcomes(
        {
            "a JWT": (issuer.issue_jwt(), "live"),
            "a long header": (issuer.sign(issuer.build_claims(), x5c=["A" * 4000]), "live"),
            "an unpublished key": (
                issuer.issue_opaque_token(issuer.issue_jwt(generate_key("withdrawn"))),
                "unknown_key",
            ),
        }
    )
    assert issuer.posted_forms == []
    await driver.assert_outcomes(
        {token: (issuer.issue_opaque_token(token), "live") for token in jwt_like_tokens}
    )


async def test_jwts_are_introspected_if_the_issuer_publishes_no_keys(create_driver, issuer):
    issuer.metadata = {"jwks_uri": None}
    driver = await create_driver()
    await driver.assert_outcomes(
        {
            "issued": (issuer.issue_opaque_token(issuer.issue_jwt()), "live"),
            "not issued": (issuer.issue_jwt(), "inactive"),
        }
    )


async def test_opaque_tokens_do_not_require_the_jwks(create_driver, issuer):
    issuer.handlers["/keys"] = create_handler(status=503)
    await (await create_driver()).assert_outcomes(
        {"opaque": (issuer.issue_opaque_token(), "live"), "jwt": (issuer.issue_jwt(), "unavailable")}
    )


async def test_revoked_token_is_accepted_only_until_the_cache_entry_expires(create_driver, issuer):
    driver, token = await create_driver(cache_seconds=20), issuer.issue_opaque_token()
    assert await driver.get_outcome(token) == "live"
    issuer.opaque_tokens.clear()
    await driver.advance_clock(19)
    assert (await driver.get_outcome(token), len(issuer.posted_forms)) == ("live", 1)
    await driver.advance_clock(1)
    assert (await driver.get_outcome(token), len(issuer.posted_forms)) == ("inactive", 2)


async def test_cache_entry_expires_with_the_token(create_driver, issuer):
    driver, token = await create_driver(), issuer.issue_opaque_token(exp=NOW + 5)
    assert await driver.get_outcome(token) == "live"
    await driver.advance_clock(5)
    assert await driver.get_outcome(token) == "expired"


async def test_repeats_do_not_extend_the_ttl_of_a_cached_refusal(create_driver, issuer):
    driver = await create_driver()
    assert await driver.get_outcome("late") == "inactive"
    issuer.issue_opaque_token("late")
    await driver.advance_clock(9)
    assert (await driver.get_outcome("late"), len(issuer.posted_forms)) == ("inactive", 1)
    await driver.advance_clock(1)
    assert await driver.get_outcome("late") == "live"


async def test_one_request_is_in_flight_for_each_token(create_driver, issuer):
    driver = await create_driver()
    tokens = [issuer.issue_opaque_token(), issuer.issue_opaque_token(client_id="unknown"), "invalid"]
    assert await driver.get_concurrent_outcomes(tokens * 10) == ["live", "sample", "inactive"] * 10
    assert len(issuer.posted_forms) == 3


async def test_cancelling_one_caller_does_not_cancel_the_shared_request(create_verifier_driver, issuer):
    driver, token = (
        await create_verifier_driver({"introspection": {"url": f"{issuer.url}/introspect"}}),
        issuer.issue_opaque_token(),
    )
    issuer.responsive.clear()
    cancelled_task = asyncio.create_task(driver.get_outcome(token))
    await wait_until(lambda: issuer.posted_forms or cancelled_task.done())
    waiting_task = asyncio.create_task(driver.get_outcome(token))
    cancelled_task.cancel()
    issuer.responsive.set()
    assert (await waiting_task, len(issuer.posted_forms)) == ("live", 1)


@pytest.mark.parametrize(
    "handler",
    [
        create_handler(status=500),
        create_handler(status=401),
        create_handler(b"<html>"),
        create_handler([{"active": True}]),
    ],
    ids=["failing", "wrong client credentials", "html", "not an object"],
)
async def test_issuer_error_is_unavailable_and_not_cached(create_driver, issuer, handler):
    driver, cached_token, new_token = (
        await create_driver(),
        issuer.issue_opaque_token(),
        issuer.issue_opaque_token(),
    )
    assert await driver.get_outcome(cached_token) == "live"
    issuer.handlers["/introspect"] = handler
    assert await driver.get_concurrent_outcomes([cached_token, new_token]) == ["live", "unavailable"]
    await driver.advance_clock(30)
    assert await driver.get_concurrent_outcomes([cached_token, new_token]) == ["unavailable"] * 2
    issuer.handlers.clear()
    assert await driver.get_concurrent_outcomes([cached_token, new_token]) == ["live"] * 2


async def test_burst_of_new_tokens_is_queued(create_driver, issuer, small_budget):
    driver = await create_driver()
    assert (
        await driver.get_concurrent_outcomes([issuer.issue_opaque_token() for _ in range(10)])
        == ["live"] * 10
    )


async def test_queued_token_times_out_if_the_issuer_hangs(create_driver, issuer, small_budget, monkeypatch):
    monkeypatch.setattr(introspection, "QUEUE_TIMEOUT_SECONDS", 0.05)
    driver = await create_driver()
    issuer.responsive.clear()
    first = asyncio.create_task(driver.get_outcome(issuer.issue_opaque_token()))
    await wait_until(lambda: issuer.posted_forms or first.done())
    async with asyncio.timeout(2):
        assert (await driver.get_outcome(issuer.issue_opaque_token()), len(issuer.posted_forms)) == (
            "unavailable",
            1,
        )
    issuer.responsive.set()
    assert await first == "live"


async def test_exhausted_budget_blocks_new_tokens_but_not_accepted_ones(create_driver, issuer, small_budget):
    driver = await create_driver(cache_seconds=0)
    known_token, revoked_token, new_token = (
        issuer.issue_opaque_token(f"valid-{index}") for index in range(3)
    )
    assert await driver.get_concurrent_outcomes([known_token, revoked_token]) == ["live"] * 2
    del issuer.opaque_tokens[revoked_token]
    assert await driver.get_outcome(revoked_token) == "inactive"
    await driver.advance_clock(10)
    outcomes = [
        await driver.get_outcome(token)
        for token in ("invalid-1", "invalid-2", "invalid-3", new_token, revoked_token, known_token)
    ]
    assert outcomes == ["inactive"] * 2 + ["unavailable"] * 3 + ["live"]
    await driver.advance_clock(1)
    assert await driver.get_outcome(new_token) == "live"


async def test_evicted_token_is_introspected_again(create_verifier_driver, issuer):
    driver, token = (
        await create_verifier_driver({"introspection": {"url": f"{issuer.url}/introspect"}}),
        issuer.issue_opaque_token(),
    )
    driver.verifier.evict_token(await driver.get_caller(token))
    assert (await driver.get_outcome(token), len(issuer.posted_forms)) == ("live", 2)


async def test_accepted_token_stays_exempt_from_the_budget_after_a_reload(
    create_verifier_driver, issuer, small_budget
):
    settings, known_token = (
        {"introspection": {"url": f"{issuer.url}/introspect"}},
        issuer.issue_opaque_token(),
    )
    before = await create_verifier_driver(settings)
    await before.get_caller(known_token)
    driver = await create_verifier_driver(settings, previous=before)
    outcomes = [
        await driver.get_outcome(token)
        for token in ("invalid-1", "invalid-2", issuer.issue_opaque_token(), known_token)
    ]
    assert outcomes == ["inactive", "inactive", "unavailable", "live"]


@pytest.mark.parametrize(
    ("all_tokens", "outcomes"), [(False, ["malformed", "live"]), (True, ["live", "inactive"])]
)
async def test_all_tokens_enables_introspection_of_jwts(create_driver, issuer, all_tokens, outcomes):
    without_iss, revoked_token = issuer.issue_opaque_token(issuer.issue_jwt(iss=None)), issuer.issue_jwt()
    assert (
        await (await create_driver(all_tokens=all_tokens)).get_concurrent_outcomes(
            [without_iss, revoked_token]
        )
        == outcomes
    )


@pytest.mark.parametrize(("settings", "expected"), [({}, "inactive"), ({"all_tokens": False}, "live")])
async def test_hydras_jwts_are_introspected_by_default(create_driver, issuer, settings, expected):
    driver, token = (
        await create_driver(url=issuer.url + HYDRA_INTROSPECTION_PATH, **settings),
        issuer.issue_opaque_token(issuer.issue_jwt()),
    )
    assert await driver.get_outcome(token) == "live"
    issuer.opaque_tokens.clear()
    await driver.advance_clock(30)
    assert await driver.get_outcome(token) == expected
