"""The headers and connections with which each shipped proxy reaches the gateway."""

from contextlib import AsyncExitStack

import aiohttp
import pytest
import yaml
from aiohttp import web
from yarl import URL

from tests.harness import ROOT
from tests.interop.proxies.proxies import (
    PROXIES,
    ProxySettings,
    make_certificate,
    start_caddy,
    wait_for_routes,
)
from tests.ports import allocate_port

CLIENT_ADDRESS = "127.0.0.2"  # Differs from the address of a proxy's internal hop.
BEARER = ("Authorization", "Bearer token")
REQUESTS = [("POST", "/mcp", b"{}"), ("GET", "/api/v1/icp", None), ("POST", "/api/v1/icp", b"{}")]
FORGED_HEADERS = [
    [],
    [("X-Forwarded-For", "192.0.2.1")],
    [("X-Forwarded-For", "192.0.2.1, 192.0.2.2"), ("X-Forwarded-For", "192.0.2.3,")],
    [("X-Forwarded-For", "192.0.2.1"), ("Connection", "X-Forwarded-For"), ("X-Real-Ip", "192.0.2.1")],
]


@pytest.fixture
async def start_proxy(aiohttp_server, api, tmp_path):
    """Start a proxy in front of a mock gateway. Return a client session, and the mock's request log."""
    gateway_requests = []

    async def record_request(request):
        await request.read()
        gateway_requests.append((request, request.transport.get_extra_info("peername")))
        return web.Response()

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", record_request)
    gateway = await aiohttp_server(app)
    api.set_response({})
    async with AsyncExitStack() as stack:

        async def start_proxy(proxy, **variables):
            await make_certificate(tmp_path)
            settings = ProxySettings(tmp_path, allocate_port(), gateway.port, URL(api.url).port)
            origin = f"{PROXIES[proxy]}://127.0.0.1:{settings.port}"
            connector = aiohttp.TCPConnector(ssl=False, local_addr=(CLIENT_ADDRESS, 0))
            session = await stack.enter_async_context(aiohttp.ClientSession(origin, connector=connector))
            await stack.enter_async_context(wait_for_routes(proxy(settings, **variables), session, origin))
            return session, gateway_requests

        yield start_proxy


async def get_forwarded_addresses(session, gateway_requests, headers):
    """Send each of REQUESTS, and return the X-Forwarded-For addresses that the gateway received for it."""
    gateway_requests.clear()
    for method, path, body in REQUESTS:
        async with session.request(method, path, data=body, headers=[BEARER, *headers]) as response:
            assert response.status == 200
    assert [request.path for request, _ in gateway_requests] == ["/mcp", "/forward-auth", "/forward-auth"]
    values = (",".join(request.headers.getall("X-Forwarded-For", ())) for request, _ in gateway_requests)
    return [value.replace(" ", "").split(",") for value in values]


async def test_x_forwarded_for_ends_in_the_proxys_peer(start_proxy, proxy):
    session, gateway_requests = await start_proxy(proxy)
    for headers in FORGED_HEADERS:
        chains = await get_forwarded_addresses(session, gateway_requests, headers)
        assert [chain[-1] for chain in chains] == [CLIENT_ADDRESS] * len(REQUESTS), headers


def read_compose_variables():
    return yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["proxy"]["environment"]


def read_kubernetes_variables():
    pod = yaml.safe_load((ROOT / "deploy/kubernetes/deployment.yaml").read_text())["spec"]["template"]["spec"]
    (container,) = (container for container in pod["containers"] if container["name"] == "proxy")
    return {variable["name"]: variable["value"] for variable in container["env"]}


@pytest.mark.parametrize("read_variables", [read_compose_variables, read_kubernetes_variables])
async def test_caddy_keeps_the_client_address_that_a_tls_terminator_sends(start_proxy, read_variables):
    session, gateway_requests = await start_proxy(
        start_caddy, TRUSTED_PROXIES=read_variables()["TRUSTED_PROXIES"]
    )
    chains = await get_forwarded_addresses(session, gateway_requests, [("X-Forwarded-For", "192.0.2.1")])
    assert chains == [["192.0.2.1", CLIENT_ADDRESS]] * len(REQUESTS)


@pytest.mark.parametrize(("variables", "connection_count"), [({}, 3), ({"GUARD_KEEPALIVE": "60s"}, 1)])
async def test_caddy_pools_guard_connections_only_on_request(start_proxy, variables, connection_count):
    """Before 2.11.5, Caddy can put a connection to the API in the pool of forward_auth."""
    session, gateway_requests = await start_proxy(start_caddy, **variables)
    for _ in range(3):
        async with session.get("/api/v1/icp", headers=[BEARER]) as response:
            assert response.status == 200
    peers = {peer for request, peer in gateway_requests if request.path == "/forward-auth"}
    assert len(peers) == connection_count
