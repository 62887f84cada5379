"""Runs a gateway with the shipped config in front of a real Ory Hydra."""

import asyncio
import shutil
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import pytest
from aiohttp import web

from tests.harness import READ_SCOPES, ROOT, Deployment, Site, wait_until
from tests.interop.issuers.hydra import run_hydra
from tests.interop.issuers.outcomes import get_call_outcome
from tests.interop.programs import run_program, start_server_process
from tests.ports import allocate_port

OTHER_URI = "https://lookalike.example/callback"
API_KEY_FIELDS = {"grant_types": ["client_credentials"], "scope": " ".join(READ_SCOPES)}
both_formats = pytest.mark.parametrize("token_format", ["opaque", "jwt"])


@pytest.fixture
async def start_hydra(tmp_path, session, api, monkeypatch):
    """Return a factory that starts Hydra, with the arguments of `run_hydra`, and prepares a deployment."""
    async with AsyncExitStack() as stack:

        async def start_hydra(*args, **kwargs):
            site = Site(tmp_path / "site", port=allocate_port())
            shutil.copytree(ROOT / "config", site.config.parent, dirs_exist_ok=True)
            hydra = await stack.enter_async_context(
                run_hydra(tmp_path, session, *args, registration_url=f"{site.url}/register", **kwargs)
            )
            addresses = {
                "GATEWAY_LISTEN": f"127.0.0.1:{site.port}",
                "GATEWAY_PUBLIC_URL": site.url,
                "GATEWAY_ISSUER": hydra.url,
                "GATEWAY_HYDRA_ADMIN_URL": hydra.admin_url,
                "GATEWAY_API_URL": api.url,
                "GATEWAY_API_AUDIENCE": site.origin,
            }
            for name, address in addresses.items():
                monkeypatch.setenv(name, address)
            api.handler = partial(serve_icp, hydra, api)
            return hydra, Deployment(site, None, session, None)

        yield start_hydra


@pytest.fixture
async def deploy_hydra(start_hydra):
    """Return a factory that starts Hydra, with the arguments of `run_hydra`, and a gateway."""
    async with AsyncExitStack() as stack:

        async def deploy_hydra(*args, cache_seconds=None, **kwargs):
            hydra, gateway = await start_hydra(*args, **kwargs)
            if cache_seconds:
                set_cache_seconds(gateway, cache_seconds)
            await stack.enter_async_context(serve_gateway(gateway))
            return hydra, gateway

        yield deploy_hydra


@asynccontextmanager
async def serve_gateway(gateway, checkout=ROOT):
    command = (sys.executable, "-m", "gateway", "serve", "--config", gateway.site.config)
    async with start_server_process(gateway.site.port, *command, cwd=checkout) as process:
        try:
            yield process
        finally:
            process.kill()  # Quicker than the shipped config's graceful stop.


def replace_in_config(gateway, old, new):
    text = gateway.site.config.read_text()
    assert old in text
    gateway.site.config.write_text(text.replace(old, new, 1))


def set_cache_seconds(gateway, seconds):
    replace_in_config(gateway, "introspection: {", f"introspection: {{cache_seconds: {seconds}, ")


async def serve_icp(hydra, api, request):
    """Introspect the token at Hydra, as the real API does."""
    claims = await hydra.fetch_claims(request.headers.get("Authorization", "none").removeprefix("Bearer "))
    if not claims["active"]:
        raise web.HTTPUnauthorized
    if workspace := api.workspaces.get(claims.get("ext", {}).get("workspace_id")):
        return web.json_response({"data": workspace.icp})
    raise web.HTTPForbidden


async def run_command(gateway, *arguments, expected_status=0):
    result = await run_program(sys.executable, "-m", "gateway", *arguments, "--config", gateway.site.config)
    assert result.status == expected_status, result
    return result.stdout


async def run_clients_command(gateway, *arguments):
    await run_command(gateway, "clients", *arguments)


async def wait_until_live(gateway, token):
    async def is_live():
        return await get_call_outcome(gateway, token) == "icp_alder" or await asyncio.sleep(0.25)

    await wait_until(is_live)


async def register_and_sign_in(hydra, name, **metadata):
    """Register a client for one user, as Claude does, and return that user's access token."""
    return (await hydra.sign_in(await hydra.register_client(**metadata), name))["access_token"]


JWT_BEARER, DEVICE_CODE = (
    f"urn:ietf:params:oauth:grant-type:{name}" for name in ("jwt-bearer", "device_code")
)
