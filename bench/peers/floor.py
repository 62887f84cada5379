"""The lower bound for an aiohttp proxy: it returns the body of one GET per request, with no MCP or auth."""

import sys
from collections.abc import AsyncIterator

import uvloop
from aiohttp import ClientSession, DummyCookieJar, web
from yarl import URL

PORT, API = int(sys.argv[1]), sys.argv[2]
FIVE_ROWS, HUNDRED_ROWS = URL(f"{API}/api/v1/signals?limit=5"), URL(f"{API}/api/v1/signals?limit=100")
session: ClientSession


async def manage_session(_app: web.Application) -> AsyncIterator[None]:
    global session
    async with ClientSession(cookie_jar=DummyCookieJar()) as session:
        yield


async def forward_request(request: web.Request) -> web.Response:
    url = HUNDRED_ROWS if b'"limit":100' in await request.read() else FIVE_ROWS
    async with session.get(url) as response:
        return web.Response(body=await response.read(), content_type="application/json")


app = web.Application()
app.cleanup_ctx.append(manage_session)
app.add_routes([web.post("/mcp", forward_request)])
web.run_app(app, host="127.0.0.1", port=PORT, loop=uvloop.new_event_loop(), access_log=None, print=None)
