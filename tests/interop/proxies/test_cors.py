"""Behind each shipped proxy, a page on another origin can read the REST guard's refusals."""

from aiohttp import web
from playwright.async_api import async_playwright

from tests.helpers import avoid_day_rollover
from tests.interop.programs import require_program
from tests.interop.proxies.proxies import start_traefik

SIGNALS = "/api/v1/signals"
POLICY = {"rate_limits": {"live": "1/day"}}
CHROMIUM_OPTIONS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
FETCH_SCRIPT = """async ([url, token, credentials]) => {
    const response = await fetch(url, {credentials, headers: {Authorization: `Bearer ${token}`}});
    const headers = ["WWW-Authenticate", "Retry-After"].filter((name) => response.headers.has(name));
    return [response.status, headers];
}"""


def assert_readable(response, origin):
    assert response.headers.getall("Access-Control-Allow-Origin") == [origin]
    assert response.headers.getall("Access-Control-Allow-Credentials") == ["true"]
    exposed = response.headers["Access-Control-Expose-Headers"].replace(" ", "").split(",")
    assert all(name in exposed for name in ("WWW-Authenticate", "Retry-After") if name in response.headers)


async def test_refusals_have_cors_headers_and_api_responses_gain_none(start_proxied_gateway, proxy, api):
    await avoid_day_rollover()
    proxied = await start_proxied_gateway(proxy, policy=POLICY, spawned=True)
    origin = "https://app.example"
    approved = proxied.create_client("approved", SIGNALS)
    expired = proxied.create_client("approved", SIGNALS, exp=1)
    api.set_response({})

    for client in (approved, proxied.create_client(None, SIGNALS)):
        response = await client.send_http("GET", headers={"Origin": origin})
        assert (response.status, response.headers.get("Access-Control-Allow-Origin")) == (200, None)
    for client, status in ((expired, 401), (proxied.create_client("denied", SIGNALS), 403), (approved, 429)):
        for method, body in (("GET", None), ("POST", b"{}")):
            response = await client.send_http(method, body, {"Origin": origin})
            assert response.status == status
            assert_readable(response, origin)
    assert len(api.requests) == 2

    await proxied.gateway.stop()
    for value in (origin, "{env.PATH}$host"):  # A proxy must not expand its variables in the reflected value.
        response = await approved.send_http("GET", headers={"Origin": value})
        assert response.status == (502 if proxy is start_traefik else 503)
        assert_readable(response, value)


async def test_chromium_reads_refusals_with_and_without_credentials(
    start_proxied_gateway, proxy, api, aiohttp_server
):
    async def serve_page(_request):
        return web.Response(text="<!doctype html><title>App</title>", content_type="text/html")

    async def allow_page_origin(_request):
        allowed = {"Origin": page_origin, "Credentials": "true", "Headers": "Authorization"}
        return web.Response(headers={f"Access-Control-Allow-{key}": value for key, value in allowed.items()})

    app = web.Application()
    app.router.add_get("/", serve_page)
    page_origin = f"http://127.0.0.1:{(await aiohttp_server(app)).port}"
    api.handler = allow_page_origin
    await avoid_day_rollover()
    proxied = await start_proxied_gateway(proxy, policy=POLICY)
    url = proxied.origin + SIGNALS

    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(
            executable_path=require_program("chromium"), args=CHROMIUM_OPTIONS
        ) as browser,
    ):
        page = await browser.new_page(ignore_https_errors=True)
        await page.goto(page_origin)
        for mode in ("omit", "include"):
            expired, valid = (
                proxied.mint_token("approved", exp=1),
                proxied.mint_token("approved", subject=mode),
            )
            results = [
                await page.evaluate(FETCH_SCRIPT, [url, token, mode]) for token in (expired, valid, valid)
            ]
            assert results == [[401, ["WWW-Authenticate"]], [200, []], [429, ["Retry-After"]]]
    assert [request.method for request in api.requests].count("GET") == 2
