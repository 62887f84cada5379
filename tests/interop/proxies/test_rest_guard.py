"""Behind each shipped proxy, only a live caller's token reaches the REST API."""

import asyncio
import json
import sys

from aiohttp import web

from tests.harness import POLICY
from tests.helpers import avoid_day_rollover
from tests.interop.programs import run_program
from tests.interop.proxies.proxies import start_nginx, start_traefik

SIGNALS = "/api/v1/signals"
OPEN_PATHS_CONFIG = {"rest": {"open_paths": ["/auth/*"]}}
TOKEN_PARAMETERS = [
    "access_token",
    "a=1&Access-Token",
    "a=1;access.token",
    "%61ccess_t%6Fken",
    "access_token[]",
    f"{'?access' * 2000}&access_token",  # Long enough to exceed a backtracking limit.
]
TARGET_VARIANTS = [
    SIGNALS,
    f"{SIGNALS}.html",
    f"/{SIGNALS}",
    "/api/v1/%73ignals",
    f"/mcp/..{SIGNALS}",
    f"/auth/..{SIGNALS}",
    "/auth/..%2Fapi%2Fv1%2Fsignals",
    f"{SIGNALS}?/auth/login",
]
FORGED_HEADERS = [
    {"X-Forwarded-Uri": "/auth/login", "X-Forwarded-Method": "OPTIONS"},
    {"X-Forwarded-Uri": "/auth/login", "X-Forwarded-For": "127.0.0.1"},
    {"Connection": "X-Forwarded-Uri, X-Forwarded-Method"},
]


def find_requests_with_credentials(api):
    return [request for request in api.requests if "Authorization" in request.headers or request.query_string]


async def test_pending_and_denied_tokens_get_no_live_row_by_any_route(start_proxied_gateway, proxy, api):
    proxied = await start_proxied_gateway(proxy, OPEN_PATHS_CONFIG)

    assert (await proxied.create_client("pending").call_tool("list_signals"))["mode"] == "sample"
    assert (await proxied.create_client("denied").send_tool_call("list_signals")).json[
        "error"
    ] == "access_denied"
    for client, error in (("pending", "approval_required"), ("denied", "access_denied")):
        rest_client = proxied.create_client(client, SIGNALS)
        responses = [
            await proxied.create_client(client, target).send_http("GET") for target in TARGET_VARIANTS
        ]
        responses += [await rest_client.send_http("GET", headers=headers) for headers in FORGED_HEADERS]
        responses += [
            await rest_client.send_http(method, b"{}") for method in ("POST", "PUT", "DELETE", "OPTIONS")
        ]
        outcomes = [
            (response.status, response.headers["Content-Type"], response.json["error"])
            for response in responses
        ]
        assert outcomes == [(403, "application/json", error)] * len(responses)
        for name in TOKEN_PARAMETERS:
            response = await proxied.create_client(None, f"{SIGNALS}?{name}={rest_client.token}").send_http(
                "GET"
            )
            assert (response.status, response.json["error"]) == (401, "invalid_token"), name
        # A proxy that hides this header from the guard must hide it from the API too.
        assert (await rest_client.send_http("GET", headers={"Connection": "Authorization"})).status in (
            401,
            403,
        )
        for first in ("", f"Bearer {proxied.mint_token('approved')}"):
            duplicate_headers = [("Authorization", first), ("Authorization", f"Bearer {rest_client.token}")]
            async with proxied.session.get(rest_client.url, headers=duplicate_headers) as response:
                assert response.status == 400
    assert find_requests_with_credentials(api) == []


async def test_approved_token_works_for_mcp_and_rest_and_requests_are_forwarded_unchanged(
    start_proxied_gateway, proxy, api
):
    proxied = await start_proxied_gateway(proxy, OPEN_PATHS_CONFIG)
    rows = (await proxied.create_client("approved", f"{SIGNALS}?limit=2").send_http("GET")).json["data"]
    result = await proxied.create_client("approved").call_tool("list_signals", limit=2)
    assert (result["mode"], result["data"], len(rows)) == ("live", rows, 2)

    async def respond_forbidden(request):
        return web.Response(status=403, text=str(len(await request.read())))

    api.handler = respond_forbidden
    upload = proxied.create_client("approved", "/files/a%2Fb?x=%26")
    response = await upload.send_http("PUT", b"x" * 900_000, {"X-Forwarded-Uri": "/other"})
    assert (response.status, response.body) == (403, b"900000")  # The API's own refusals pass unchanged.
    api_request = api.requests[-1]
    assert (api_request.method, api_request.raw_path, api_request.headers.get("X-Forwarded-Uri")) == (
        "PUT",
        "/files/a%2Fb?x=%26",
        None,
    )
    await proxied.create_client(None, "/auth/token").send_http(
        "POST", headers={"Authorization": "Basic YTpi"}
    )
    assert api.requests[-1].path == "/auth/token"


async def test_callers_get_the_gateways_status_reason_and_headers(start_proxied_gateway, proxy, issuer, api):
    await avoid_day_rollover()
    limited = {"id": "limited", "state": "approved", "rate_limits": {"live": "1/day"}}
    proxied = await start_proxied_gateway(proxy, policy={"clients": [*POLICY["clients"], limited]})

    invalid_token_response = await proxied.create_client(None, SIGNALS).send_http(
        "GET", headers={"Authorization": "Bearer junk"}
    )
    assert (invalid_token_response.status, invalid_token_response.json["error"]) == (401, "invalid_token")
    (challenge,) = invalid_token_response.headers.getall("WWW-Authenticate")
    assert f'resource_metadata="{proxied.origin}/.well-known/' in challenge

    pending = await proxied.create_client("é" * 500, SIGNALS).send_http("GET")
    assert pending.json["approval_url"] == POLICY["approval_url"]
    (line,) = proxied.gateway.read_log("rest_request")
    assert (line["request_id"], line["method"], line["path"]) == (pending.json["request_id"], "GET", SIGNALS)

    first, second = [await proxied.create_client("limited", SIGNALS).send_http("GET") for _ in range(2)]
    assert (first.status, second.status, second.json["error"]) == (200, 429, "rate_limited")
    assert int(second.headers["Retry-After"]) > 0
    assert len(api.requests) == 1


async def test_without_the_gateway_only_requests_with_no_credential_pass(start_proxied_gateway, proxy, api):
    proxied = await start_proxied_gateway(proxy, spawned=True)
    rest_client = proxied.create_client("approved", SIGNALS)
    await proxied.gateway.stop()

    responses = [
        await rest_client.send_http("GET"),
        await rest_client.send_http("GET", headers={"Authorization": "Basic YTpi"}),
    ]
    targets = (f"{SIGNALS}?{name}={rest_client.token}" for name in TOKEN_PARAMETERS)
    responses += [await proxied.create_client(None, target).send_http("GET") for target in targets]
    if proxy is start_traefik:  # It has no way to write a body of its own.
        assert {response.status for response in responses} == {502}
    else:
        outcomes = {
            (response.status, response.json["error"], response.headers["Retry-After"])
            for response in responses
        }
        assert outcomes == {(503, "gateway_unavailable", "5")}
    assert api.requests == []

    api.set_response({"page": "sign in"})
    for target in ("/oauth/access_token", "/reset?token=abc&next=%2Fhome"):
        assert (await proxied.create_client(None, target).send_http("POST", b"{}")).json == {
            "page": "sign in"
        }


async def test_report_mode_allows_and_logs_a_pending_client(start_proxied_gateway):
    proxied = await start_proxied_gateway(start_nginx, {"rest": {"mode": "report"}})

    assert (await proxied.create_client("pending", SIGNALS).send_http("GET")).json["data"]

    (line,) = proxied.gateway.read_log("rest_request")
    assert (line["client_id"], line["outcome"], line["enforced"]) == ("pending", "approval_required", False)


async def test_doctor_finds_the_routes_and_the_guard_working(start_proxied_gateway, proxy):
    proxied = await start_proxied_gateway(proxy)
    doctor = sys.executable, "-m", "gateway", "doctor", "--json", "--config", proxied.gateway.site.config

    result = await run_program(*doctor, env={"SSL_CERT_FILE": str(proxied.certificate)})

    statuses = {finding["step"]: finding["status"] for finding in json.loads(result.stdout)["findings"]}
    assert [statuses[step] for step in ("public_url", "metadata", "rest_guard")] == ["ok"] * 3, result


async def test_nginx_calls_the_guard_only_after_receiving_the_body(start_proxied_gateway, api):
    proxied = await start_proxied_gateway(start_nginx)
    api.set_response({"data": "rows"})
    assert (await proxied.create_client("approved", SIGNALS).send_http("POST", b"{}")).status == 200
    [request] = api.requests
    assert (request.headers["X-Forwarded-For"], request.headers["X-Forwarded-Proto"]) == (
        "127.0.0.1",
        "https",
    )
    assert len(proxied.gateway.read_log("rest_request")) == 1

    async def stream_body():
        yield b"{"
        await asyncio.sleep(0.2)  # A guard that ran before the body's end would allow it now.
        proxied.gateway.site.write_policy({"clients": [{"id": "approved", "state": "denied"}]})
        await proxied.gateway.reload_files()
        yield b"}"

    for framing in ({"Content-Length": "2"}, {}):
        proxied.gateway.site.write_policy({})
        await proxied.gateway.reload_files()
        response = await proxied.create_client("approved", SIGNALS).send_http("GET", stream_body(), framing)
        assert (response.status, response.json["error"], len(api.requests)) == (403, "access_denied", 1)
