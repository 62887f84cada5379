"""Fake servers for a deployment's front proxy and introspection endpoint."""

import socket

import pytest
from aiohttp import web

from tests.doctor.helpers import OPAQUE_TOKEN


@pytest.fixture
def closed_url():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
async def start_server(aiohttp_server):
    """Return a factory that serves `handler` on every path, and returns the URL and the request log."""

    async def start_server(handler):
        received = []

        async def record_request(request):
            received.append(f"{request.headers.get('Authorization')} {await request.text()}")
            return await handler(request)

        application = web.Application()
        application.router.add_route("*", "/{path:.*}", record_request)
        return f"http://127.0.0.1:{(await aiohttp_server(application)).port}", received

    return start_server


@pytest.fixture
async def proxied_gateway(run_gateway, start_server, session):
    """A gateway behind a proxy. `routes` overrides paths, and the proxy removes `dropped_headers`."""

    async def forward_request(request):
        if request.path in gateway.routes:
            return await gateway.routes[request.path](request)

        def filter_headers(headers):
            names = {"Authorization", "Content-Type", "WWW-Authenticate"} - gateway.dropped_headers
            return {name: headers[name] for name in names if name in headers}

        url, headers, body = (
            gateway.site.origin + request.path,
            filter_headers(request.headers),
            await request.read(),
        )
        if request.path.startswith("/api/"):  # Doctor's invalid token never passes the guard.
            url = f"{gateway.site.origin}/forward-auth"
            headers |= {"X-Forwarded-Method": request.method, "X-Forwarded-Uri": request.path_qs}
        async with session.request(request.method, url, data=body, headers=headers) as response:
            return web.Response(
                status=response.status, body=await response.read(), headers=filter_headers(response.headers)
            )

    origin, received = await start_server(forward_request)
    gateway = await run_gateway({"public_url": f"{origin}/mcp"})
    gateway.url, gateway.routes, gateway.dropped_headers, gateway.received = (
        f"{origin}/mcp",
        {},
        set(),
        received,
    )
    return gateway


@pytest.fixture
async def introspection(start_server):
    """An RFC 7662 endpoint that reports only OPAQUE_TOKEN as active, with the claims that the test sets."""
    claims = {}

    async def introspect_token(request):
        is_active = (await request.post())["token"] == OPAQUE_TOKEN
        return web.json_response({"active": True} | claims if is_active else {"active": False})

    url, received = await start_server(introspect_token)
    return url, claims, received
