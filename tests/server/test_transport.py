"""Client headers grant no access and are not forwarded. Malformed HTTP reaches neither API nor log."""

import json

import pytest

from tests.helpers import (
    NOTES_CATALOG,
    build_call_body,
    build_raw_request,
    build_request_head,
    open_raw_connection,
    send_raw_request,
)

BODY = build_call_body()
SPOOFED_HEADERS = {
    "X-Forwarded-For": "127.0.0.1",
    "X-Forwarded-Host": "other.example",
    "X-Forwarded-Uri": "/healthz",
    "X-Original-Url": "/healthz",
    "X-Http-Method-Override": "DELETE",
    "Forwarded": "host=other.example",
    "Host": "other.example",
    "User-Agent": "kube-probe/1.30",
    "X-Client-Id": "approved",
    "X_Workspace_Id": "ws_birch",
    "X.User": "admin",
    "Cookie": "session=1",
    "X-Request-Id": "chosen-by-the-client",
}


async def test_the_api_gets_none_of_the_clients_headers(gateway, api):
    await gateway.create_client("approved").send_http(body=BODY, headers=SPOOFED_HEADERS)

    (request,) = api.requests
    expected_names = {"host", "user-agent", "accept", "accept-encoding", "authorization", "x-request-id"}
    assert {name.lower() for name in request.headers} == expected_names
    assert not set(request.headers.values()) & set(SPOOFED_HEADERS.values())


async def test_no_header_bypasses_authentication_or_the_policy(gateway, api):
    anonymous = await gateway.create_client_with_token(None).send_http(body=BODY, headers=SPOOFED_HEADERS)
    denied = await gateway.create_client("denied").send_http(body=BODY, headers=SPOOFED_HEADERS)
    pending = await gateway.create_client("pending").send_http(body=BODY, headers=SPOOFED_HEADERS)

    assert (anonymous.status, denied.status, pending.result["structuredContent"]["mode"]) == (
        401,
        403,
        "sample",
    )
    assert "other.example" not in anonymous.headers["WWW-Authenticate"]
    assert api.requests == []


@pytest.mark.parametrize(
    "target",
    ["/healthz/../mcp", "/healthz/%2e%2e/mcp", "/mcp?/healthz", "/mcp#/healthz", "/MCP", "//mcp", "/%6dcp"],
)
async def test_no_path_variant_bypasses_authentication(gateway, target):
    request = build_raw_request("invalid", BODY).replace(b"/mcp", target.encode(), 1)
    assert await send_raw_request(gateway, request) in (400, 401, 404)


async def test_the_main_port_serves_neither_the_admin_routes_nor_the_api(run_gateway, api):
    gateway = await run_gateway({"admin": {"token": "x" * 16}})
    for target in ["/metrics", "/", "/api/v1/icp", f"{gateway.admin_url}/metrics", f"{api.url}/api/v1/icp"]:
        request = build_request_head(gateway.mint_token("approved")).replace(
            b"POST /mcp", f"GET {target}".encode()
        )
        assert await send_raw_request(gateway, request) == 404
    assert api.requests == []


async def test_the_api_gets_the_validated_arguments_reencoded(run_gateway, api):
    gateway = await run_gateway(**NOTES_CATALOG)
    api.set_response({})
    body = build_call_body("POST", text="${PATH} {text}").replace(
        b'{"text"', b'{"text": ["unvalidated"], "text"'
    )
    chunked = b"%x;note=1\r\n%s\r\n0\r\n\r\n" % (len(body), body)

    await send_raw_request(
        gateway, build_request_head(gateway.mint_token("approved"), "Transfer-Encoding: chunked") + chunked
    )

    (request,) = api.requests
    assert await request.read() == b'{"text":"${PATH} {text}"}'
    assert ("Transfer-Encoding" in request.headers, request.content_length) == (False, 25)


MALFORMED_REQUESTS = {
    "two tokens": lambda token: build_raw_request(token, BODY, f"Authorization: Bearer {token}"),
    "two lengths": lambda token: build_raw_request(token, BODY, "Content-Length: 5"),
    "length and chunks": lambda token: build_raw_request(token, BODY, "Transfer-Encoding: chunked"),
    "bad chunk": lambda token: (
        build_request_head(token, "Transfer-Encoding: chunked") + f"{token}\r\n".encode()
    ),
    "control character": lambda token: build_raw_request(f"{token}\x00", BODY),
    "no colon": lambda token: build_raw_request(token, BODY).replace(b"Authorization:", b"Authorization"),
    "bare line feed": lambda token: build_raw_request(f"{token}\nX: y", BODY),
    "oversized header": lambda token: build_raw_request(token * 60, BODY),
    "too many headers": lambda token: build_raw_request(token, BODY, *["X: y"] * 200),
    "oversized target": lambda token: build_raw_request(token, BODY).replace(
        b"/mcp", f"/mcp?t={token * 12}".encode(), 1
    ),
    "bad version": lambda token: f"GET /mcp?access_token={token} HTTP/9\r\n\r\n".encode(),
    "bad target": lambda token: f"GET http://[{token}/ HTTP/1.1\r\nHost: gateway\r\n\r\n".encode(),
}


@pytest.mark.parametrize("fault", MALFORMED_REQUESTS)
async def test_malformed_http_is_refused_and_leaves_no_token_in_the_log(gateway, api, fault):
    token = gateway.mint_token("approved")

    assert await send_raw_request(gateway, MALFORMED_REQUESTS[fault](token)) == 400

    assert api.requests == []
    assert not any(part[:16] in json.dumps(gateway.read_log()) for part in token.split("."))
    assert (await gateway.create_client_with_token(token).call_tool("get_icp"))["mode"] == "live"


async def test_a_malformed_chunk_after_the_head_is_refused_and_audited(run_gateway, api):
    gateway = await run_gateway({"limits": {"body_seconds": 0.5}})
    token = gateway.mint_token("approved")
    request = build_request_head(token, "Transfer-Encoding: chunked", "Expect: 100-continue")
    async with open_raw_connection(gateway, request) as (reader, writer):
        assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
        writer.write(f"{token}\r\n".encode())
        assert (await reader.readline()).split()[1] in (b"400", b"408")

    assert (len(await gateway.wait_for_log("refused")), api.requests) == (1, [])
    assert token[:16] not in json.dumps(gateway.read_log())
