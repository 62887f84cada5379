"""The budget for failed introspections, by source address. The clock is frozen within one second."""

import asyncio
from collections import Counter

import pytest

from gateway.auth import introspection, verifier
from tests.auth.fake_issuer import RESOURCE, create_handler
from tests.harness import wait_until

FLOOD_ADDRESS, OTHER_ADDRESS = "192.0.2.1", "198.51.100.1"


@pytest.fixture
def start_gateway(run_gateway, issuer):
    """The factory returns `get_status`, which sends a request with X-Forwarded-For."""

    async def start_gateway(path="/mcp", **settings):
        auth = {"introspection": {"url": f"{issuer.url}/introspect"}}
        gateway = await run_gateway({"public_url": RESOURCE, "auth": auth} | settings)

        async def get_status(token, forwarded_for):
            client, headers = gateway.create_client_with_token(token), {"X-Forwarded-For": forwarded_for}
            if path == "/mcp":
                return (await client.send_rpc("tools/call", {"name": "get_icp"}, headers)).status
            headers |= {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/api/v1/icp"}
            return (await client.send_http("GET", None, headers, gateway.site.origin + path)).status

        return get_status

    return start_gateway


@pytest.mark.parametrize("path", ["/mcp", "/forward-auth"])
@pytest.mark.parametrize("template", [f"203.0.113.{{}}, {FLOOD_ADDRESS}", "2001:db8:1:{}::1"])
async def test_a_flood_exhausts_only_its_own_sources_budget(
    start_gateway, issuer, api, clock, path, template
):
    get_status = await start_gateway(path)
    statuses = [await get_status(f"invalid-{index}", template.format(index)) for index in range(120)]
    assert (Counter(statuses), len(issuer.posted_forms), api.requests) == ({401: 50, 503: 70}, 50, [])
    assert await get_status(issuer.issue_opaque_token(), OTHER_ADDRESS) == 200
    assert await get_status("expired", OTHER_ADDRESS) == 401
    assert await get_status(token := issuer.issue_opaque_token(), template.format(0)) == 503
    clock.elapsed += 1
    assert await get_status(token, template.format(0)) == 200


async def test_the_header_of_an_untrusted_peer_is_ignored(start_gateway):
    get_status = await start_gateway(trusted_proxies="10.0.0.0/8")
    statuses = [await get_status(f"invalid-{index}", f"192.0.2.{index}") for index in range(60)]
    assert Counter(statuses) == {401: 50, 503: 10}


async def test_many_sources_share_one_total(start_gateway, issuer, clock):
    get_status, known_token = await start_gateway(), issuer.issue_opaque_token()
    assert await get_status(known_token, OTHER_ADDRESS) == 200
    clock.elapsed += 30
    statuses = [await get_status(f"invalid-{index}", f"2001:db8:{index}::1") for index in range(320)]
    assert (Counter(statuses), len(issuer.posted_forms)) == ({401: 300, 503: 20}, 301)
    assert await get_status(known_token, OTHER_ADDRESS) == 200


async def test_one_source_cannot_occupy_every_slot(start_gateway, issuer):
    get_status = await start_gateway()
    issuer.responsive.clear()
    flood = asyncio.gather(*(get_status(f"invalid-{index}", FLOOD_ADDRESS) for index in range(40)))
    await wait_until(lambda: len(issuer.posted_forms) >= introspection.MAX_IN_FLIGHT_PER_SOURCE)
    valid = asyncio.create_task(get_status(token := issuer.issue_opaque_token(), OTHER_ADDRESS))
    await wait_until(lambda: any(form["token"] == token for _, form in issuer.posted_forms))
    assert len(issuer.posted_forms) == introspection.MAX_IN_FLIGHT_PER_SOURCE + 1
    issuer.responsive.set()
    assert (await valid, set(await flood)) == (200, {401})


async def test_issuer_errors_count_as_failures(start_gateway, issuer):
    get_status = await start_gateway()
    issuer.handlers["/introspect"] = create_handler(status=500)
    statuses = [await get_status(issuer.issue_opaque_token(), FLOOD_ADDRESS) for _ in range(60)]
    assert (set(statuses), len(issuer.posted_forms)) == ({503}, 50)


async def test_a_cached_token_does_not_compute_the_source_address(start_gateway, issuer, monkeypatch):
    get_status, token = await start_gateway(), issuer.issue_opaque_token()
    assert await get_status(token, OTHER_ADDRESS) == 200
    monkeypatch.delattr(verifier, "get_source_address")
    assert await get_status(token, OTHER_ADDRESS) == 200
