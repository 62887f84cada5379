"""While its database is down, Hydra reports every token as inactive and /health/ready responds with 503."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from gateway.auth import readiness
from gateway.auth.issuer_client import IssuerError
from tests.auth.fake_issuer import HYDRA_INTROSPECTION_PATH, HYDRA_READINESS_PATH, create_handler
from tests.harness import wait_until


@pytest.fixture
def auth(issuer):
    return {"introspection": {"url": issuer.url + HYDRA_INTROSPECTION_PATH}}


def stop_database(issuer):
    issuer.handlers[HYDRA_INTROSPECTION_PATH] = create_handler({"active": False})
    issuer.handlers[HYDRA_READINESS_PATH] = create_handler(
        {"errors": {"database": "connection refused"}}, 503
    )


async def test_a_database_outage_is_a_503_that_is_not_cached(create_driver, issuer, auth):
    driver, known_token, new_token = (
        await create_driver(auth),
        issuer.issue_opaque_token(),
        issuer.issue_opaque_token(),
    )
    assert await driver.get_outcome(known_token) == "live"
    await driver.advance_clock(30)
    assert await driver.get_outcome("invalid") == "inactive"  # Its successful probe must not be reused.
    stop_database(issuer)
    assert await driver.get_concurrent_outcomes([known_token, new_token]) == ["unavailable"] * 2
    issuer.handlers.clear()
    assert await driver.get_concurrent_outcomes([known_token, new_token]) == ["live"] * 2


async def test_inactive_is_trusted_only_after_the_recovery_period(create_driver, issuer, auth):
    driver, token = await create_driver(auth), issuer.issue_opaque_token()
    stop_database(issuer)
    assert await driver.get_outcome(token) == "unavailable"
    del issuer.handlers[HYDRA_READINESS_PATH]
    assert await driver.get_outcome(token) == "unavailable"
    await driver.advance_clock(readiness.RECOVERY_SECONDS)
    assert await driver.get_outcome(token) == "inactive"


async def test_a_probe_that_started_before_the_outage_is_not_shared(create_verifier_driver, issuer, auth):
    driver, release = await create_verifier_driver(auth), asyncio.Event()

    async def respond_after_release(request):
        await release.wait()
        return await create_handler({"status": "ok"})(request)

    assert await driver.get_outcome("earlier") == "inactive"
    issuer.request_counts.clear()
    issuer.handlers[HYDRA_READINESS_PATH] = respond_after_release
    before = asyncio.create_task(driver.get_outcome("invalid"))
    await wait_until(lambda: issuer.request_counts[HYDRA_READINESS_PATH])
    stop_database(issuer)
    during = asyncio.create_task(driver.get_outcome(issuer.issue_opaque_token()))
    await wait_until(lambda: issuer.request_counts[HYDRA_INTROSPECTION_PATH] == 2)
    release.set()
    assert (await before, await during) == ("inactive", "unavailable")


async def test_a_401_from_the_api_during_the_outage_is_a_503(run_gateway, issuer, auth, api):
    gateway = await run_gateway({"auth": auth})
    client = gateway.create_client_with_token(issuer.issue_opaque_token(aud=[gateway.url]))
    assert (await client.call_tool("get_icp"))["mode"] == "live"
    api.set_response({"error": "Unauthorized"}, 401)
    assert (await client.send_tool_call("get_icp")).status == 401

    issuer.handlers[HYDRA_READINESS_PATH] = create_handler(status=503)
    response = await client.send_tool_call("get_icp")
    assert (response.status, response.json["error"], len(api.requests)) == (503, "issuer_unavailable", 3)


@pytest.mark.parametrize(("status", "expected"), [(403, "inactive"), (404, "inactive"), (500, "unavailable")])
async def test_a_blocked_readiness_path_is_not_an_outage(create_driver, issuer, auth, status, expected):
    issuer.handlers[HYDRA_READINESS_PATH] = create_handler(status=status)
    assert await (await create_driver(auth)).get_outcome("invalid") == expected


async def test_a_probe_timeout_is_an_outage(create_verifier_driver, issuer, auth, monkeypatch):
    monkeypatch.setattr(readiness, "PROBE_TIMEOUT_SECONDS", 0)
    assert await (await create_verifier_driver(auth)).get_outcome("invalid") == "unavailable"


async def test_invalid_tokens_share_probes(create_verifier_driver, issuer, auth):
    driver, started_at = await create_verifier_driver(auth), time.monotonic()
    assert (
        await driver.get_concurrent_outcomes([f"invalid-{index}" for index in range(50)]) == ["inactive"] * 50
    )
    interval_count = (time.monotonic() - started_at) / readiness.PROBE_INTERVAL_SECONDS
    assert 1 <= issuer.request_counts[HYDRA_READINESS_PATH] <= 2 + interval_count


async def test_a_probe_waits_for_the_rest_of_the_interval_and_its_error_is_raised(
    issuer, session, clock, monkeypatch
):
    probe_times = []

    async def advance_clock(seconds):
        clock.elapsed += max(seconds, 0)
        probe_times.append(clock.elapsed)

    monkeypatch.setattr(readiness, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": advance_clock}))
    check = readiness.ReadinessCheck(session, issuer.url + HYDRA_READINESS_PATH)
    clock.elapsed = 10
    await check.require_ready(clock.elapsed)
    clock.elapsed += readiness.PROBE_INTERVAL_SECONDS / 4
    stop_database(issuer)
    with pytest.raises(IssuerError, match=HYDRA_READINESS_PATH):
        await check.require_ready(clock.elapsed)
    assert probe_times == pytest.approx([10, 10 + readiness.PROBE_INTERVAL_SECONDS])


async def test_active_tokens_and_other_issuers_cause_no_probe(create_verifier_driver, issuer, auth):
    assert await (await create_verifier_driver(auth)).get_outcome(issuer.issue_opaque_token()) == "live"
    other_issuer_driver = await create_verifier_driver({"introspection": {"url": f"{issuer.url}/introspect"}})
    assert (
        await other_issuer_driver.get_outcome("invalid"),
        issuer.request_counts[HYDRA_READINESS_PATH],
    ) == ("inactive", 0)
