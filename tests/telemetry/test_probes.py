"""The liveness and readiness probes."""

from aiohttp import web

from tests.harness import wait_until
from tests.helpers import fetch_status


async def test_healthz_passes_immediately_and_readyz_once_the_jwks_is_loaded(run_gateway, issuer, api):
    async def respond_unavailable(_request):
        return web.Response(status=503)

    issuer.handlers["*"] = api.handler = respond_unavailable
    gateway = await run_gateway()
    assert (await fetch_status(gateway, "/healthz"), await fetch_status(gateway, "/readyz")) == (200, 503)

    issuer.handlers.clear()

    async def is_ready():
        return await fetch_status(gateway, "/readyz") == 200

    await wait_until(is_ready)
    assert api.requests == []
