"""The HTTP side of the MCP endpoint: media types, methods, CORS and the metadata routes."""

import json

import pytest

from tests.harness import READ_SCOPES
from tests.mcp.helpers import PING, build_call


@pytest.mark.parametrize(
    ("accept", "media_type"),
    [
        (None, "application/json"),
        ("*/*", "application/json"),
        ("Application/JSON; charset=utf-8", "application/json"),
        ("text/event-stream, application/json;q=0.1", "application/json"),
        ("text/event-stream", "text/event-stream"),
        ("application/json;q=0.0, */*", "text/event-stream"),
        ("text/html", None),
    ],
)
async def test_the_accept_header_selects_the_media_type(gateway, api, accept, media_type):
    api.set_response(b'{\r\n "data": [\n  1\n ]\n}')
    response = await gateway.create_client("approved").send_http(
        body=build_call(1, "get_icp"), headers={"Accept": accept}
    )
    if media_type is None:
        assert (response.status, api.requests) == (406, [])
        return
    assert (response.status, response.headers["Content-Type"]) == (200, media_type)
    payload = response.body
    if media_type == "text/event-stream":
        event, data, blank = payload.splitlines()
        assert (event, blank) == (b"event: message", b"")
        payload = data.removeprefix(b"data: ")
    assert json.loads(payload)["result"]["structuredContent"] == {"mode": "live", "data": [1]}


@pytest.mark.parametrize(
    ("content_type", "status"), [("Application/JSON; charset=UTF-8", 200), ("text/plain", 415), (None, 415)]
)
async def test_the_content_type_must_be_json(gateway, content_type, status):
    assert (
        await gateway.create_client("unlisted").send_http(body=PING, headers={"Content-Type": content_type})
    ).status == status


async def test_a_trailing_slash_is_the_same_endpoint(gateway):
    assert (await gateway.create_client("unlisted").send_http(body=PING, url=f"{gateway.url}/")).result == {}


@pytest.mark.parametrize("method", ["GET", "DELETE", "PUT", "OPTIONS", "POST"])
async def test_the_status_of_each_http_method_for_each_client_state(gateway, api, method):
    anonymous = await gateway.create_client_with_token(None).send_http(method, b"not json")
    metadata = f"{gateway.site.origin}/.well-known/oauth-protected-resource/mcp"
    assert (anonymous.status, anonymous.json["error"]) == (401, "missing_token")
    assert (
        anonymous.headers["WWW-Authenticate"]
        == f'Bearer resource_metadata="{metadata}", scope="{" ".join(READ_SCOPES)}"'
    )
    denied = await gateway.create_client("denied").send_http(method, PING)
    assert (denied.status, denied.json["error"]) == (403, "access_denied")
    approved = await gateway.create_client("approved").send_http(method, PING)
    assert (approved.status, approved.headers.get("Allow")) == (
        (200, None) if method == "POST" else (405, "POST")
    )


@pytest.mark.parametrize("suffix", ["", "/mcp"])
async def test_metadata_ignores_the_host_headers(gateway, issuer, suffix):
    url = f"{gateway.site.origin}/.well-known/oauth-protected-resource{suffix}"
    response = await gateway.create_client_with_token(None).send_http(
        "GET", url=url, headers={"Host": "a.example", "X-Forwarded-Host": "a.example"}
    )
    assert response.json == {
        "resource": gateway.url,
        "authorization_servers": [issuer.url],
        "scopes_supported": READ_SCOPES,
        "bearer_methods_supported": ["header"],
    }


async def test_cors_is_enabled_only_for_allowed_origins(run_gateway, api):
    gateway = await run_gateway({"allowed_origins": ["https://App.example:443/"]})
    origin = {"Origin": "https://app.example"}
    preflight_headers = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,mcp-name",
    }
    preflight = await gateway.create_client_with_token(None).send_http(
        "OPTIONS", headers=origin | preflight_headers
    )
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (
        204,
        "authorization,mcp-name",
    )
    for client, status in [
        (gateway.create_client_with_token(None), 401),
        (gateway.create_client("denied"), 403),
        (gateway.create_client("x"), 200),
    ]:
        response = await client.send_http(body=PING, headers=origin)
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (
            status,
            "https://app.example",
        )
        assert "WWW-Authenticate" in response.headers["Access-Control-Expose-Headers"]
    assert (
        await gateway.create_client("x").send_http(body=PING, headers={"Origin": gateway.site.origin})
    ).status == 200
    for other_origin in ("https://app.example.net", "http://app.example", "null", ""):
        response = await gateway.create_client("approved").send_http(
            body=build_call(1, "get_icp"), headers={"Origin": other_origin}
        )
        assert (response.status, response.headers.get("Access-Control-Allow-Origin"), api.requests) == (
            403,
            None,
            [],
        )


async def test_the_claude_origin_is_allowed_by_default_and_a_refused_origin_is_logged(gateway):
    claude = {"Origin": "https://claude.ai"}
    assert (
        "WWW-Authenticate"
        in (await gateway.create_client_with_token(None).send_http(body=PING, headers=claude)).headers
    )
    assert (await gateway.create_client("x").send_http(body=PING, headers=claude)).status == 200
    assert (
        await gateway.create_client("x").send_http(body=PING, headers={"Origin": "https://a.example"})
    ).status == 403
    assert gateway.read_log("unverified_request")[-1]["origin"] == "https://a.example"


async def test_the_issuer_metadata_path_redirects_to_the_issuer(gateway, issuer):
    async with gateway.session.get(
        f"{gateway.site.origin}/.well-known/oauth-authorization-server"
    ) as response:
        assert (await response.json())["issuer"] == issuer.url
