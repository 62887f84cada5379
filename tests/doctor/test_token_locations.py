"""The `token_locations` step."""

from urllib.parse import parse_qs

import pytest
from aiohttp import web

from tests.doctor.helpers import create_json_handler, run_doctor

ROW = "customer-row"
EXTRACTORS = {
    "header X-Access-Token": lambda request, _body: request.headers.get("X-Access-Token"),
    "cookie access_token": lambda request, _body: request.cookies.get("access_token"),
    "cookie jwt": lambda request, _body: request.cookies.get("jwt"),
    "form field access_token": lambda request, body: (
        request.content_type == "application/x-www-form-urlencoded" and parse_qs(body)["access_token"][0]
    ),
}


def get_statuses(report):
    return report.get_statuses("token_locations")


@pytest.fixture
def serve_route(proxied_gateway, session):
    """Serve `/api/v1/icp` with `handler`, behind the guard. Return the requests that reach `handler`."""

    def serve_route(handler):
        requests = []

        async def handle_request(request):
            if authorization := request.headers.get("Authorization"):
                headers = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": request.path}
                headers["Authorization"] = authorization
                async with session.get(
                    f"{proxied_gateway.site.origin}/forward-auth", headers=headers
                ) as response:
                    return web.Response(status=response.status, body=await response.read())
            requests.append(request)
            return await handler(request)

        proxied_gateway.routes["/api/v1/icp"] = handle_request
        return requests

    return serve_route


def create_token_handler(token, location, status=200):
    async def handle_request(request):
        is_valid = EXTRACTORS[location](request, await request.text()) == token
        return web.json_response({"data": ROW, "token": token}, status=status if is_valid else 401)

    return handle_request


@pytest.mark.parametrize("location", EXTRACTORS)
async def test_an_accepted_location_fails_and_is_named(proxied_gateway, serve_route, location):
    token = proxied_gateway.mint_token("pending")
    requests = serve_route(create_token_handler(token, location))

    report = await run_doctor(proxied_gateway, token)

    assert get_statuses(report) == ["fail"]
    assert location in report["token_locations"]
    assert ROW not in str(report.findings)
    assert {request.method for request in requests} == {"GET"}
    assert not any(token in request.path_qs for request in requests)


async def test_an_api_that_reads_only_authorization_passes(proxied_gateway, serve_route):
    serve_route(create_json_handler(status=401))
    assert get_statuses(await run_doctor(proxied_gateway, proxied_gateway.mint_token("approved"))) == ["ok"]


async def test_a_proxy_that_rejects_every_get_with_a_body_passes(proxied_gateway, serve_route):
    async def reject_body(request):
        return web.Response(status=400 if request.body_exists else 401)

    serve_route(reject_body)
    assert get_statuses(await run_doctor(proxied_gateway, proxied_gateway.mint_token("approved"))) == ["ok"]


@pytest.mark.parametrize("status", [200, 404, 429, 503])
async def test_a_route_that_requires_no_credential_is_skipped(proxied_gateway, serve_route, status):
    requests = serve_route(create_json_handler(status=status))
    assert get_statuses(await run_doctor(proxied_gateway, proxied_gateway.mint_token("approved"))) == ["skip"]
    assert len(requests) == 1


@pytest.mark.parametrize("status", [403, 429, 500])
async def test_a_token_that_changes_the_error_status_is_a_warning(proxied_gateway, serve_route, status):
    token = proxied_gateway.mint_token("approved")
    serve_route(create_token_handler(token, "cookie jwt", status))
    assert get_statuses(await run_doctor(proxied_gateway, token)) == ["warn"]


async def test_a_redirect_is_not_followed(proxied_gateway, serve_route, start_server):
    other_origin, received = await start_server(create_json_handler())
    serve_route(create_json_handler(status=307, Location=other_origin))
    assert (
        get_statuses(await run_doctor(proxied_gateway, proxied_gateway.mint_token("approved"))),
        received,
    ) == (["ok"], [])


async def test_the_token_is_not_sent_after_the_guard_check_fails(proxied_gateway, serve_route):
    requests = serve_route(create_json_handler(status=401))
    proxied_gateway.routes["/api/v1/signals"] = create_json_handler(status=401)
    assert (
        get_statuses(await run_doctor(proxied_gateway, proxied_gateway.mint_token("approved"))),
        requests,
    ) == ([], [])
