import ssl
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import pytest
from yarl import URL

from tests.harness import Client, Deployment
from tests.interop.proxies.proxies import PROXIES, ProxySettings, make_certificate, wait_for_routes
from tests.ports import allocate_port


@dataclass
class ProxiedGateway:
    origin: str
    gateway: Deployment
    session: aiohttp.ClientSession
    certificate: Path

    @property
    def url(self):
        return f"{self.origin}/mcp"

    def mint_token(self, client_id, **claims):
        return client_id and self.gateway.mint_token(client_id, aud=[self.url], **claims)

    def create_client(self, client_id, target="/mcp", **claims):
        """Return a client that sends `target` verbatim, with its dot segments and percent-encoding."""
        return Client(
            self.session, URL(self.origin + target, encoded=True), self.mint_token(client_id, **claims)
        )


@pytest.fixture(params=PROXIES, ids=lambda proxy: proxy.__name__)
def proxy(request):
    return request.param


@pytest.fixture
async def start_proxied_gateway(run_gateway, spawn_gateway, api, tmp_path):
    """Start a gateway, in this process unless `spawned`, and a proxy in front of it and the API."""
    async with AsyncExitStack() as stack:

        async def start_proxied_gateway(proxy, config=None, policy=None, *, spawned=False):
            port, certificate = allocate_port(), await make_certificate(tmp_path)
            origin = f"{PROXIES[proxy]}://127.0.0.1:{port}"
            config = {"public_url": f"{origin}/mcp"} | (config or {})
            gateway = await (spawn_gateway if spawned else run_gateway)(config, policy)
            settings = ProxySettings(tmp_path, port, URL(gateway.url).port, URL(api.url).port)
            connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=certificate))
            session = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
            await stack.enter_async_context(wait_for_routes(proxy(settings), session, origin))
            return ProxiedGateway(origin, gateway, session, certificate)

        yield start_proxied_gateway
