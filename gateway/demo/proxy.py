"""A mock reverse proxy. Like deploy/nginx.conf, it authorizes each REST request through forward auth."""

import aiohttp
from aiohttp import hdrs, web
from yarl import URL

_REQUEST_HEADERS = (hdrs.AUTHORIZATION, hdrs.CONTENT_TYPE, hdrs.ORIGIN)
_RESPONSE_HEADERS = (
    hdrs.CONTENT_TYPE,
    hdrs.WWW_AUTHENTICATE,
    hdrs.RETRY_AFTER,
    hdrs.ACCESS_CONTROL_ALLOW_ORIGIN,
    hdrs.ACCESS_CONTROL_ALLOW_CREDENTIALS,
    hdrs.ACCESS_CONTROL_EXPOSE_HEADERS,
    hdrs.VARY,
)


def create_proxy_app(session: aiohttp.ClientSession, forward_auth_url: str, api_url: str) -> web.Application:
    async def forward_request(request: web.Request) -> web.Response:
        headers = [(name, value) for name in _REQUEST_HEADERS for value in request.headers.getall(name, ())]
        headers.append((hdrs.X_FORWARDED_FOR, request.remote or ""))
        auth_headers = [
            *headers,
            ("X-Forwarded-Method", request.method),
            ("X-Forwarded-Uri", request.raw_path),
        ]
        async with session.get(forward_auth_url, headers=auth_headers) as auth_response:
            if auth_response.status != 200:
                return await _copy_response(auth_response)
        url = URL(api_url + request.raw_path, encoded=True)
        async with session.request(
            request.method, url, headers=headers, data=await request.read()
        ) as response:
            return await _copy_response(response)

    app = web.Application()
    app.router.add_route("*", "/api/{path:.*}", forward_request)
    return app


async def _copy_response(response: aiohttp.ClientResponse) -> web.Response:
    headers = {name: response.headers[name] for name in _RESPONSE_HEADERS if name in response.headers}
    return web.Response(status=response.status, body=await response.read(), headers=headers)
