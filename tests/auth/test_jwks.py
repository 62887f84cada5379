"""Discovery, key rotation and JWKS fetch failures."""

import asyncio

import pytest
from joserfc.jwk import OctKey, OKPKey

from gateway.auth import jwks
from gateway.auth.config import Auth
from gateway.auth.issuer_client import create_session
from tests.auth.fake_issuer import OPENID_PATH, RFC_8414_PATH, create_handler, generate_key
from tests.harness import wait_until

UNAVAILABLE_HANDLER = create_handler(status=503)


async def test_new_key_is_fetched_on_first_use_and_cached_tokens_stay_valid(create_driver, issuer):
    driver, old_token, second_key = await create_driver(), issuer.issue_jwt(), generate_key("second")
    assert await driver.get_outcome(old_token) == "live"
    issuer.published_keys.append(second_key)
    assert (
        await driver.get_concurrent_outcomes([old_token, *[issuer.issue_jwt(second_key)] * 5, old_token])
        == ["live"] * 7
    )
    assert issuer.request_counts["/keys"] == 2


async def test_key_replaced_under_the_same_kid_is_refetched(create_driver, issuer):
    driver, old_token = await create_driver(), issuer.issue_jwt()
    assert await driver.get_outcome(old_token) == "live"
    issuer.published_keys = [generate_key("first")]
    await driver.assert_outcomes(
        {"new": (issuer.issue_jwt(issuer.published_keys[0]), "live"), "old": (old_token, "bad_signature")}
    )


async def test_unknown_kids_trigger_one_fetch_per_refetch_interval(create_driver, issuer):
    driver, second_key = await create_driver(), generate_key("second")
    flood = [issuer.sign(issuer.build_claims(), kid=f"invalid-{index}") for index in range(20)]
    await driver.advance_clock(7)
    assert set(await driver.get_concurrent_outcomes(flood)) == {"unknown_key"}
    issuer.published_keys.append(second_key)
    await driver.advance_clock(9.5)
    assert set(await driver.get_concurrent_outcomes([*flood, issuer.issue_jwt(second_key)])) == {
        "unknown_key"
    }
    assert (await driver.get_outcome(issuer.issue_jwt()), issuer.request_counts["/keys"]) == ("live", 2)
    await driver.advance_clock(0.5)
    assert (await driver.get_outcome(issuer.issue_jwt(second_key)), issuer.request_counts["/keys"]) == (
        "live",
        3,
    )


@pytest.mark.parametrize(
    "remaining_keys", [[], [{"kty": "RSA"}], [{"kty": "future"}, {}, "x", {"kty": "EC", "crv": "?"}]]
)
async def test_removed_key_invalidates_cached_tokens(create_driver, issuer, remaining_keys):
    driver, token = await create_driver(), issuer.issue_jwt()
    assert await driver.get_outcome(token) == "live"
    issuer.published_keys = remaining_keys
    await driver.advance_clock(29)
    assert await driver.get_outcome(token) == "live"
    await driver.advance_clock(1)
    await driver.assert_outcomes(
        {"cached": (token, "unknown_key"), "new": (issuer.issue_jwt(), "unknown_key")}
    )


async def test_unusable_keys_are_skipped(create_driver, issuer):
    unusable = [{"kty": "RSA"}, {"kty": "future"}, {}, "x", {"kty": "oct", "k": "c2VjcmV0" * 8}]
    off_the_curve = issuer.key.as_dict() | {"x": "AA", "kid": "broken"}
    issuer.published_keys = [*unusable, off_the_curve, issuer.key]
    assert await (await create_driver()).get_outcome(issuer.sign(issuer.build_claims(), kid=None)) == "live"


async def test_unchanged_key_set_keeps_cached_tokens(create_verifier_driver, issuer):
    driver, token = await create_verifier_driver(), issuer.issue_jwt()
    caller = await driver.get_caller(token)
    await driver.advance_clock(30)
    assert issuer.request_counts["/keys"] == 2
    assert await driver.get_caller(token) is caller


@pytest.mark.parametrize(
    "handlers",
    [
        {"*": UNAVAILABLE_HANDLER},
        {"/keys": create_handler(b"<html>")},
        {"/keys": create_handler({"keys": None})},
        {"/keys": create_handler({"keys": [], "padding": "x" * (1 << 20)})},
        {"/keys": create_handler(status=302, Location="/moved"), "/moved": create_handler({"keys": []})},
    ],
    ids=["down", "html", "no keys", "huge", "redirect"],
)
async def test_cached_keys_work_during_an_outage_and_an_unknown_kid_is_unavailable(
    create_driver, issuer, handlers
):
    driver, cached_token = await create_driver(), issuer.issue_jwt()
    assert await driver.get_outcome(cached_token) == "live"
    issuer.handlers = handlers
    await driver.advance_clock(600)
    await driver.assert_outcomes(
        {
            "cached": (cached_token, "live"),
            "not cached": (issuer.issue_jwt(), "live"),
            "unknown kid": (issuer.issue_jwt(generate_key("second")), "unavailable"),
            "forged": (issuer.issue_jwt(generate_key("first")), "bad_signature"),
        }
    )


async def test_failed_refresh_is_retried_after_the_refetch_interval(create_driver, issuer):
    driver, token = await create_driver({"key_refresh_seconds": 600}), issuer.issue_jwt()
    issuer.handlers["*"] = UNAVAILABLE_HANDLER
    await driver.advance_clock(600)
    issuer.handlers, issuer.published_keys = {}, []
    await driver.advance_clock(9)
    assert await driver.get_outcome(token) == "live"
    await driver.advance_clock(1)
    assert await driver.get_outcome(token) == "unknown_key"


async def test_outage_at_startup_is_unavailable_until_the_retry_succeeds(create_driver, issuer):
    issuer.handlers["*"] = UNAVAILABLE_HANDLER
    driver = await create_driver()
    await driver.assert_outcomes(
        {"good": (issuer.issue_jwt(), "unavailable"), "invalid": ("invalid", "malformed")}
    )
    issuer.handlers.clear()
    await driver.advance_clock(1)
    assert await driver.get_outcome(issuer.issue_jwt()) == "unavailable"
    await driver.advance_clock(1)
    assert await driver.get_outcome(issuer.issue_jwt()) == "live"


async def test_token_times_out_while_a_slow_fetch_continues(create_driver, issuer, monkeypatch):
    monkeypatch.setattr(jwks, "REFETCH_TIMEOUT_SECONDS", 0.01)
    issuer.responsive.clear()
    driver = await create_driver(ready=False)
    async with asyncio.timeout(2):
        assert await driver.get_concurrent_outcomes([issuer.issue_jwt()] * 3) == ["unavailable"] * 3
    assert not driver.keys.last_fetch_failed
    issuer.responsive.set()
    await driver.advance_clock(0)
    assert (await driver.get_outcome(issuer.issue_jwt()), issuer.request_counts[OPENID_PATH]) == ("live", 1)


async def test_whole_gateway_is_healthy_but_not_ready_until_it_has_keys(
    create_gateway_driver, issuer, session
):
    async def get_health_statuses():
        origin = driver.deployment.site.origin
        return [(await session.get(f"{origin}/{path}")).status for path in ("healthz", "readyz")]

    issuer.responsive.clear()
    driver = await create_gateway_driver(ready=False)
    assert await get_health_statuses() == [200, 503]
    issuer.responsive.set()
    await driver.advance_clock(0)
    assert await get_health_statuses() == [200, 200]


async def test_whole_gateway_refreshes_keys_in_the_background(
    create_gateway_driver, issuer, clock, monkeypatch
):
    monkeypatch.setattr(jwks, "POLL_INTERVAL_SECONDS", 0.005)
    driver, token = await create_gateway_driver(), issuer.issue_jwt()
    assert await driver.get_outcome(token) == "live"
    issuer.published_keys = []
    clock.elapsed += 30
    await wait_until(lambda: not driver.keys.key_set)
    assert await driver.get_outcome(token) == "unknown_key"


async def test_refresh_periodically_keeps_running(create_verifier_driver, issuer, clock, monkeypatch):
    monkeypatch.setattr(jwks, "POLL_INTERVAL_SECONDS", 0.001)
    driver = await create_verifier_driver(ready=False)
    refresher = asyncio.create_task(driver.keys.refresh_periodically())
    await wait_until(lambda: driver.keys.key_set)
    clock.elapsed += 30
    await wait_until(lambda: issuer.request_counts["/keys"] == 2 or refresher.done())
    assert refresher.cancel()


@pytest.mark.parametrize("tenant", ["", "/tenants/alder/"])
async def test_an_issuer_with_only_rfc_8414_metadata_is_discovered(create_driver, issuer, tenant):
    name = issuer.url + tenant
    metadata = create_handler(issuer.build_metadata() | {"issuer": name})
    issuer.handlers = {OPENID_PATH: create_handler(status=404), RFC_8414_PATH + tenant.rstrip("/"): metadata}
    assert await (await create_driver({"issuer": name})).get_outcome(issuer.issue_jwt(iss=name)) == "live"


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"issuer": "https://other.example"}, "is for 'https://other.example'"),
        ({"issuer": None}, "is for 'None'"),
        ({"jwks_uri": "ftp://127.0.0.1/keys"}, "not an https:// URL"),
        ({"jwks_uri": "http://["}, "not an https:// URL"),
        ({"jwks_uri": 7}, "not an https:// URL"),
    ],
)
async def test_invalid_metadata_causes_no_jwks_fetch(create_driver, issuer, monkeypatch, metadata, cause):
    logged = []
    monkeypatch.setattr(
        jwks, "warn_throttled", lambda *event, detail: logged.append((*event, cause in detail))
    )
    issuer.metadata = metadata
    assert await (await create_driver()).get_outcome(issuer.issue_jwt()) == "unavailable"
    assert (set(logged), issuer.request_counts["/keys"]) == ({("issuer_unavailable", "keys", True)}, 0)


async def test_keys_are_not_fetched_over_plain_http_from_another_host():
    with pytest.raises(jwks.IssuerError, match="https://"):
        await jwks.fetch_jwks(None, {"jwks_uri": "http://keys.invalid/"})  # No session: nothing can be sent.


async def test_a_jwt_without_kid_is_tried_with_every_published_key(create_driver, issuer):
    second_key, rotated_key = generate_key("second"), generate_key("rotated")
    issuer.published_keys = [OKPKey.generate_key("Ed25519"), issuer.key, second_key]
    driver = await create_driver()

    def sign_without_kid(key, **header):
        return issuer.sign(issuer.build_claims(), key, kid=None, **header)

    await driver.assert_outcomes(
        {
            "first": (sign_without_kid(issuer.key), "live"),
            "last": (sign_without_kid(second_key), "live"),
            "an unusual header": (sign_without_kid(second_key, tenant="a"), "live"),
            "HS256": (sign_without_kid(OctKey.generate_key(256), alg="HS256"), "malformed"),
        }
    )
    issuer.published_keys.append(rotated_key)
    assert await driver.get_outcome(sign_without_kid(rotated_key)) == "live"
    assert await driver.get_outcome(sign_without_kid(generate_key("unpublished"))) == "unknown_key"


async def test_metadata_url_is_the_last_successful_discovery_url(create_verifier_driver, issuer):
    driver = await create_verifier_driver(ready=False)
    assert driver.keys.metadata_url == issuer.url + OPENID_PATH
    issuer.handlers = {
        OPENID_PATH: create_handler(status=404),
        RFC_8414_PATH: create_handler(issuer.build_metadata()),
    }
    await driver.advance_clock(0)
    assert driver.keys.metadata_url == issuer.url + RFC_8414_PATH


async def test_trailing_slash_on_the_issuer_is_not_doubled(issuer, session):
    assert await jwks.fetch_issuer_metadata(session, f"{issuer.url}/") == issuer.build_metadata()


def test_symmetric_key_is_not_usable():
    assert jwks.import_usable_keys([OctKey.generate_key(256).as_dict()]).keys == []


async def test_host_in_plain_http_hosts_may_serve_keys_over_http(issuer, monkeypatch):
    with pytest.raises(ValueError, match=r"plain HTTP to keys\.invalid"):
        Auth(issuer="http://keys.invalid")
    auth = Auth(issuer="http://keys.invalid", plain_http_hosts="keys.invalid")
    # keys.invalid does not resolve, so the fake issuer acts as the proxy.
    monkeypatch.setenv("http_proxy", issuer.url)
    issuer.url = auth.issuer
    async with create_session() as session:
        cache = jwks.JwksCache(session, auth.issuer, 30, auth.plain_http_hosts)
        await cache.refresh_if_due()
    assert [key.kid for key in cache.key_set] == ["first"]
