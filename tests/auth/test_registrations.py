"""Registration lookups at Hydra's admin API, and which tokens a lookup result applies to."""

import asyncio

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from gateway.auth import registrations
from gateway.auth.caller import Registration
from tests.auth.fake_issuer import create_handler, generate_key
from tests.harness import wait_until
from tests.helpers import create_block

CLAUDE_URI = "https://claude.ai/api/mcp/auth_callback"
OTHER_URI = "https://elsewhere.example/callback"
CLIENT_PATH = "/admin/clients/approved"
DEFAULT_REGISTRATION = Registration((CLAUDE_URI,), ("authorization_code", "refresh_token"))


@pytest.fixture
def settings(issuer):
    issuer.register_client("approved", CLAUDE_URI)
    return {"registrations": {"type": "hydra", "url": f"{issuer.url}/"}}


@pytest.fixture
async def driver(create_verifier_driver, settings):
    return await create_verifier_driver(settings)


async def get_lookup_result(driver, token):
    caller = await driver.get_caller(token)
    return caller.registration, caller.lookup_failed


async def test_client_record_is_converted_to_a_registration(driver, issuer):
    links = {
        name: f"https://acme.example/{name}" for name in ("client_uri", "logo_uri", "policy_uri", "tos_uri")
    }
    issuer.register_client(
        "acme", CLAUDE_URI, OTHER_URI, client_name="Acme", contacts=["a@acme.example"], **links
    )
    issuer.register_client("bare", redirect_uris=None, grant_types=None)
    actual = [
        await get_lookup_result(driver, issuer.issue_jwt(client_id=name))
        for name in ("acme", "bare", "missing")
    ]
    assert actual == [
        (
            Registration(
                (CLAUDE_URI, OTHER_URI),
                DEFAULT_REGISTRATION.grant_types,
                True,
                "Acme",
                ("a@acme.example",),
                links,
            ),
            False,
        ),
        (Registration((), ("authorization_code",), False), False),
        (None, False),
    ]


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"verified_redirect_uris": [CLAUDE_URI, OTHER_URI]}, True),
        ({"verified_redirect_uris": [OTHER_URI, CLAUDE_URI], "team": "a"}, True),
        ({"verified_redirect_uris": [CLAUDE_URI]}, False),
        ({"verified_redirect_uris": [CLAUDE_URI, OTHER_URI, "https://a.example/"]}, False),
        ({"verified_redirect_uris": {CLAUDE_URI: 1, OTHER_URI: 1}}, False),
        ({"verified_redirect_uris": [[CLAUDE_URI], OTHER_URI]}, False),
        ({"verified_redirect_uris": True}, False),
        ({}, False),
        ([CLAUDE_URI, OTHER_URI], False),
        (None, False),
    ],
)
async def test_registration_is_verified_only_if_its_metadata_lists_its_uris(
    driver, issuer, metadata, expected
):
    issuer.register_client("approved", CLAUDE_URI, OTHER_URI, metadata=metadata)
    assert (await driver.get_caller(issuer.issue_jwt())).registration.verified is expected


@pytest.mark.parametrize("changes", [{"client_id": "another"}, {"redirect_uris": CLAUDE_URI}], ids=str)
async def test_invalid_client_record_fails_the_lookup(driver, issuer, changes):
    issuer.clients["approved"] |= changes
    assert await get_lookup_result(driver, issuer.issue_jwt()) == (None, True)


async def test_client_id_is_encoded_as_one_path_segment(driver, issuer):
    paths = []

    async def record_request(request):
        paths.append((request.method, request.raw_path))
        raise web.HTTPNotFound

    issuer.handlers["*"] = record_request
    for client_id in ("https://a.example/c?x=1#y", "%2e%2e", "é b", "..", ".", "../keys/x"):
        assert await get_lookup_result(driver, issuer.issue_jwt(client_id=client_id)) == (None, False)
    segments = ["https%3A%2F%2Fa.example%2Fc%3Fx%3D1%23y", "%252e%252e", "%C3%A9%20b"]
    assert paths == [("GET", f"/admin/clients/{segment}") for segment in segments]


@pytest.mark.parametrize(
    ("uris", "expected_uris", "overflow_uris"),
    [
        (["u"] * 50, ["u"] * 50, ()),
        (["u"] * 52, ["u"] * 50 + ["(2 more)"], ("u", "u")),
        (["u"] * 200, ["u"] * 50 + ["(150 more)"], ("u",) * 150),
        (["u"] * 201, ["u"] * 50 + ["(151 more)"], None),
        (["u" * 4096], ["u" * 4096], ()),
        ([CLAUDE_URI, "u?" + "q" * 20_000], [CLAUDE_URI, "(1 more)"], ("u?",)),
        (["u" * 8192], ["(1 more)"], ("u" * 8192,)),
        (["u" * 8193], ["(1 more)"], None),
    ],
    ids=["50", "52", "200", "201", "long", "long query", "long path", "too long"],
)
async def test_oversized_record_is_truncated_with_a_placeholder(
    driver, issuer, uris, expected_uris, overflow_uris
):
    text = "x" * 1000
    issuer.register_client(
        "approved", *uris, grant_types=["g"] * 99, client_name=text, contacts=[text] * 9, tos_uri=text
    )
    truncated, grants = text[:256], ("g",) * 10 + ("(89 more)",)
    expected = Registration(
        tuple(expected_uris),
        grants,
        True,
        truncated,
        (truncated,) * 5,
        {"tos_uri": truncated},
        overflow_uris,
    )
    assert await get_lookup_result(driver, issuer.issue_jwt()) == (expected, False)


def build_uris(count):
    return [f"{CLAUDE_URI}/{index}" for index in range(count)]


@pytest.mark.parametrize("denial", ["entry", "block"])
async def test_a_denial_applies_to_a_registration_of_any_size(
    create_gateway_driver, settings, issuer, denial
):
    entries = [
        {"id": "by-id", "state": "approved"},
        {"redirect_uris": [f"{CLAUDE_URI}/*"], "state": "approved"},
    ]
    if denial == "entry":
        entries.append({"redirect_uris": [OTHER_URI], "state": "denied"})
    driver = await create_gateway_driver(settings, {"clients": entries})
    if denial == "block":
        await driver.deployment.gateway.services.store.blocks.add(create_block("redirect_uris", OTHER_URI))
        await wait_until(lambda: driver.deployment.gateway.policy.blocks)
    table = [
        ("after-50", [*build_uris(50), OTHER_URI], "denied"),
        ("after-1000", [*build_uris(1000), OTHER_URI], "denied"),
        ("long-query", [f"{OTHER_URI}?{'q' * 4100}"], "denied"),
        ("after-long-uri", [f"{CLAUDE_URI}/{'p' * 4100}", OTHER_URI], "denied"),
        ("dot-segments", [OTHER_URI + "/." * 5000], "denied"),
        ("over-1-mib", [f"{OTHER_URI}?{'q' * (1 << 20)}"], "unavailable"),
        ("approved-50", build_uris(50), "live"),
        ("unapproved-51", build_uris(51), "sample"),
        ("unapproved-query", [f"{CLAUDE_URI}/0?{'q' * 4100}"], "sample"),
        ("by-id", build_uris(200), "live"),
    ]
    for client_id, uris, _ in table:
        issuer.register_client(client_id, *uris)
    await driver.assert_outcomes(
        {name: (issuer.issue_jwt(client_id=name), expected) for name, _, expected in table}
    )


async def test_an_oversized_registration_matches_no_approval(create_driver, settings, issuer):
    entries = [{"redirect_uris": [f"{CLAUDE_URI}/*"], "state": "approved"}]
    issuer.register_client("approved", *build_uris(1000))
    driver = await create_driver(settings, {"clients": entries})
    assert await driver.get_outcome(issuer.issue_jwt()) == "sample"


async def test_token_causes_one_lookup_and_equal_registrations_are_interned(driver, issuer):
    issuer.register_client("second", CLAUDE_URI)
    token = issuer.issue_jwt()
    first, *_ = await asyncio.gather(*(driver.get_caller(token) for _ in range(10)))
    driver.verifier.evict_token(first)
    assert (await get_lookup_result(driver, token), issuer.request_counts[CLIENT_PATH]) == (
        (DEFAULT_REGISTRATION, False),
        1,
    )
    assert (await driver.get_caller(issuer.issue_jwt(client_id="second"))).registration is first.registration


async def test_unverified_registration_is_read_again_and_replaced_only_by_a_verified_one(driver, issuer):
    issuer.register_client("approved", CLAUDE_URI, metadata={})
    token = issuer.issue_jwt()
    unverified = await get_lookup_result(driver, token)

    issuer.register_client("approved", OTHER_URI, metadata={})
    await driver.advance_clock(30)
    assert await get_lookup_result(driver, token) == unverified
    issuer.handlers[CLIENT_PATH] = create_handler(status=503)
    await driver.advance_clock(30)
    assert await get_lookup_result(driver, token) == unverified

    issuer.handlers.clear()
    issuer.register_client("approved", CLAUDE_URI)
    await driver.advance_clock(29)
    assert await get_lookup_result(driver, token) == unverified
    await driver.advance_clock(1)
    assert await get_lookup_result(driver, token) == (DEFAULT_REGISTRATION, False)
    await driver.advance_clock(30)
    await driver.get_caller(token)
    assert issuer.request_counts[CLIENT_PATH] == 4


async def test_unverified_clients_that_are_read_again_do_not_share_a_lookup(driver, issuer):
    tokens = [issuer.issue_jwt(client_id=name) for name in ("adopted", "other")]
    issuer.register_client("adopted", CLAUDE_URI, metadata={})
    issuer.register_client("other", OTHER_URI, metadata={})
    await driver.get_concurrent_outcomes(tokens)
    issuer.register_client("adopted", CLAUDE_URI)
    await driver.advance_clock(30)
    callers = await asyncio.gather(*map(driver.get_caller, tokens))
    assert [caller.registration.verified for caller in callers] == [True, False]


async def test_new_token_does_not_use_a_cached_lookup(driver, issuer):
    assert await get_lookup_result(driver, issuer.issue_jwt()) == (DEFAULT_REGISTRATION, False)
    issuer.register_client("approved", OTHER_URI)
    assert (await driver.get_caller(issuer.issue_jwt())).registration.redirect_uris == (OTHER_URI,)


@pytest.mark.parametrize("status", [200, 500])
async def test_new_token_does_not_join_a_lookup_in_flight(driver, issuer, status):
    release, original_handler = asyncio.Event(), create_handler(issuer.clients["approved"], status)

    async def respond_after_release(request):
        await release.wait()
        return await original_handler(request)

    issuer.handlers[CLIENT_PATH] = respond_after_release
    first = asyncio.create_task(driver.get_caller(issuer.issue_jwt()))
    await wait_until(lambda: issuer.request_counts[CLIENT_PATH])
    issuer.handlers.clear()
    issuer.register_client("approved", OTHER_URI)
    later = asyncio.gather(*(driver.get_caller(issuer.issue_jwt()) for _ in range(5)))
    await driver.get_caller(issuer.issue_jwt(client_id="another"))
    assert issuer.request_counts[CLIENT_PATH] == 1
    release.set()
    assert (await first).lookup_failed == (status == 500)
    assert {caller.registration.redirect_uris for caller in await later} == {(OTHER_URI,)}
    assert issuer.request_counts[CLIENT_PATH] == 2


async def test_outage_keeps_cached_results_and_sets_lookup_failed_for_new_tokens(driver, issuer):
    known, refreshed, unknown = issuer.issue_jwt(), issuer.issue_jwt(), issuer.issue_jwt(client_id="unknown")
    await driver.get_caller(known)
    issuer.published_keys.append(generate_key("second"))  # A changed key set invalidates the token cache.
    await driver.advance_clock(30)
    issuer.handlers["*"] = create_handler(status=503)
    actual = [await get_lookup_result(driver, token) for token in (known, refreshed, unknown)]
    assert actual == [(DEFAULT_REGISTRATION, False), (DEFAULT_REGISTRATION, True), (None, True)]
    issuer.handlers.clear()
    await driver.advance_clock(4)
    assert await get_lookup_result(driver, refreshed) == (DEFAULT_REGISTRATION, True)
    await driver.advance_clock(1)
    assert await get_lookup_result(driver, refreshed) == (DEFAULT_REGISTRATION, False)


async def test_failed_lookup_does_not_extend_a_tokens_expiry(driver, issuer, clock):
    token = issuer.issue_jwt(exp=clock.time() + 1)
    issuer.handlers[CLIENT_PATH] = create_handler(status=503)
    await driver.get_caller(token)
    await driver.advance_clock(1)
    assert await driver.get_outcome(token) == "expired"


async def test_key_removed_during_the_lookup_invalidates_the_token(driver, issuer):
    async def replace_key(request):
        issuer.published_keys = [generate_key("second")]
        await driver.advance_clock(30)
        raise web.HTTPNotFound

    issuer.handlers[CLIENT_PATH], token = replace_key, issuer.issue_jwt()
    await driver.get_caller(token)
    assert await driver.get_outcome(token) == "unknown_key"


async def test_concurrent_lookups_are_limited_and_time_out(
    create_verifier_driver, settings, issuer, monkeypatch
):
    monkeypatch.setattr(registrations, "MAX_IN_FLIGHT", 2)
    driver = await create_verifier_driver(settings)
    issuer.request_counts.clear()
    issuer.responsive.clear()
    first = asyncio.gather(*(get_lookup_result(driver, issuer.issue_jwt(client_id=name)) for name in "ab"))
    await wait_until(lambda: issuer.request_counts.total() == 2)
    monkeypatch.setattr(registrations, "LOOKUP_TIMEOUT_SECONDS", 0.05)
    assert (await get_lookup_result(driver, issuer.issue_jwt()), issuer.request_counts.total()) == (
        (None, True),
        2,
    )
    issuer.responsive.set()
    assert await first == [(None, False)] * 2


async def test_cache_survives_a_reload_unless_the_admin_api_changes(
    create_verifier_driver, driver, settings, issuer
):
    token = issuer.issue_jwt()
    await driver.get_caller(token)
    issuer.handlers[CLIENT_PATH] = create_handler(status=503)
    assert await get_lookup_result(await create_verifier_driver(settings, previous=driver), token) == (
        DEFAULT_REGISTRATION,
        False,
    )
    changed_settings = {"registrations": {"type": "hydra", "url": issuer.url}}
    assert await get_lookup_result(
        await create_verifier_driver(changed_settings, previous=driver), token
    ) == (None, True)
    assert await get_lookup_result(await create_verifier_driver(previous=driver), token) == (None, False)


async def test_a_failed_lookup_is_logged_with_its_cause(driver, issuer):
    issuer.handlers[CLIENT_PATH] = create_handler(status=502)
    with capture_logs() as lines:
        await driver.get_caller(issuer.issue_jwt())
    logged = [(line["event"], line["reason"], "502" in line["detail"]) for line in lines]
    assert logged == [("issuer_unavailable", "registrations", True)]
