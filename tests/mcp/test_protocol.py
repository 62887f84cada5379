"""MCP over HTTP in all four revisions, including the variations that real connectors send."""

import pytest

from tests.harness import MODERN_REVISION, REVISIONS
from tests.mcp.helpers import PING, build_call

HANDSHAKE_REVISIONS = REVISIONS[1:]
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"


@pytest.mark.parametrize(
    ("requested", "negotiated"),
    [
        *((name, name) for name in HANDSHAKE_REVISIONS),
        ("2024-11-05", "2025-11-25"),
        (MODERN_REVISION, "2025-11-25"),
    ],
)
async def test_initialize_negotiates_a_revision(gateway, requested, negotiated):
    response = await gateway.create_client("unlisted", "2025-03-26").send_rpc(
        "initialize", {"protocolVersion": requested}
    )
    assert response.result["protocolVersion"] == negotiated
    assert response.result["capabilities"] == {"tools": {}}
    assert "fictional" in response.result["instructions"]
    assert "Mcp-Session-Id" not in response.headers


@pytest.mark.parametrize("header", ["2024-11-05", "2099-01-01", "latest", MODERN_REVISION])
@pytest.mark.parametrize(
    ("requested", "negotiated"), [("2025-06-18", "2025-06-18"), ("2024-11-05", "2025-11-25")]
)
async def test_only_initialize_ignores_an_unsupported_version_header(gateway, header, requested, negotiated):
    client, headers = gateway.create_client("unlisted", "2025-03-26"), {"MCP-Protocol-Version": header}
    response = await client.send_rpc("initialize", {"protocolVersion": requested}, headers)
    assert response.result["protocolVersion"] == negotiated
    assert (await client.send_rpc("tools/list", headers=headers)).status == 400


@pytest.mark.parametrize(
    ("revision", "user_agent", "client_name"),
    [
        ("2025-06-18", "openai-mcp/1.0.0 (ChatGPT)", None),
        ("2025-11-25", "codex-mcp-client/0.161.0", None),
        (MODERN_REVISION, "a-proxy/1", "openai-mcp"),
    ],
)
async def test_openai_clients_get_the_scope_challenge_in_a_tool_error(
    gateway, api, revision, user_agent, client_name
):
    client = gateway.create_client("approved", revision, scopes=["read:signals"])
    refusal = await client.send_rpc("tools/call", {"name": "get_icp"}, {"User-Agent": "Claude-User"})
    params = {"name": "get_icp", "_meta": {"io.modelcontextprotocol/clientInfo": {"name": client_name}}}

    response = await client.send_rpc("tools/call", params, {"User-Agent": user_agent})

    result, is_modern = response.result, revision == MODERN_REVISION
    assert (refusal.status, result["isError"], api.requests) == (403, True, [])
    assert result["_meta"]["mcp/www_authenticate"] == [refusal.headers["WWW-Authenticate"]]
    assert ("resultType" in result, "io.modelcontextprotocol/serverInfo" in result["_meta"]) == (
        is_modern,
    ) * 2
    assert [line["outcome"] for line in gateway.read_audit_log()] == ["insufficient_scope"] * 2
    denied_client = gateway.create_client("denied", revision, scopes=[])
    assert (await denied_client.send_rpc("tools/call", params, {"User-Agent": user_agent})).status == 403


async def test_modern_results_have_the_result_type_and_server_info(run_gateway):
    client = (await run_gateway({"instructions": "Finds buyers."})).create_client("unlisted")
    discovery, listing = [
        (await client.send_rpc(method)).result for method in ("server/discover", "tools/list")
    ]
    failure = (await client.send_tool_call("get_signal", id="nothing")).result
    assert discovery["supportedVersions"] == REVISIONS
    assert discovery["instructions"].startswith("Finds buyers. Every result")
    for result in (discovery, listing, failure):
        assert result["resultType"] == "complete"
        assert result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "signalraven-gateway"
    assert [result.get("cacheScope") for result in (discovery, listing, failure)] == [
        "private",
        "private",
        None,
    ]


async def test_the_tool_list_is_the_same_for_approved_and_pending_clients(gateway):
    clients = [
        gateway.create_client("approved"),
        gateway.create_client("unlisted"),
        gateway.create_client("pending", scopes=[]),
    ]
    first, *others = [(await client.send_rpc("tools/list")).result["tools"] for client in clients]
    assert others == [first, first]
    assert [tool["name"] for tool in first] == [
        "list_signals",
        "get_signal",
        "list_sources",
        "get_watchlist",
        "get_icp",
    ]
    assert all(
        tool["annotations"]["readOnlyHint"] and not tool["annotations"]["destructiveHint"] for tool in first
    )
    assert first[1]["inputSchema"]["required"] == ["id"]


async def test_a_long_tool_list_is_paginated(run_gateway):
    names = [f"tool_{index}" for index in range(401)]
    tools = [
        {"name": name, "description": "d", "scope": "s", "path": f"/{name}", "sample": {"file": "icp.json"}}
        for name in names
    ]
    client, listed_names, cursor = (await run_gateway(tools=tools)).create_client("unlisted"), [], None
    for _ in range(3):
        page = (await client.send_rpc("tools/list", {"cursor": cursor})).result
        listed_names += [tool["name"] for tool in page["tools"]]
        cursor = page.get("nextCursor")
    assert (listed_names, cursor) == (names, None)
    for invalid_cursor in ("tool_401", "", 5, []):
        assert (await client.send_rpc("tools/list", {"cursor": invalid_cursor})).json["error"][
            "code"
        ] == -32602


@pytest.mark.parametrize(
    ("revision", "method", "status"),
    [
        (MODERN_REVISION, "initialize", 404),
        (MODERN_REVISION, "ping", 404),
        (MODERN_REVISION, "subscriptions/listen", 404),
        ("2025-11-25", "server/discover", 200),
        ("2025-06-18", "resources/read", 200),
        (MODERN_REVISION, "resources/list", 404),
    ],
)
async def test_an_unknown_method_returns_method_not_found(gateway, revision, method, status):
    response = await gateway.create_client("approved", revision).send_rpc(method)
    assert (response.status, response.json["id"], response.json["error"]["code"]) == (status, 1, -32601)


@pytest.mark.parametrize(
    ("headers", "meta", "code"),
    [
        ({"Mcp-Name": "=?base64?Z2V0X2ljcA==?="}, {}, None),
        ({"Mcp-Param-Unknown": "x", "Mcp-Session-Id": "x"}, {}, None),
        ({"Mcp-Name": "=?base64?Z2V0X2ljcA?="}, {}, -32020),
        ({"Mcp-Name": "=?BASE64?Z2V0X2ljcA==?="}, {}, -32020),
        ({"Mcp-Name": "list_signals"}, {}, -32020),
        ({"Mcp-Name": None}, {}, -32020),
        ({"Mcp-Method": "TOOLS/CALL"}, {}, -32020),
        ({"Mcp-Method": None}, {}, -32020),
        ({"MCP-Protocol-Version": None}, {}, -32020),
        ({"MCP-Protocol-Version": "2025-11-25"}, {}, -32020),
        ({"MCP-Protocol-Version": "2031-01-01"}, {VERSION_KEY: "2031-01-01"}, -32022),
        ({}, {VERSION_KEY: None}, -32602),
        ({}, {CAPABILITIES_KEY: None}, -32602),
    ],
)
async def test_modern_headers_must_match_the_body(gateway, api, headers, meta, code):
    response = await gateway.create_client("approved").send_rpc(
        "tools/call", {"name": "get_icp", "_meta": meta}, headers
    )
    assert (response.json["id"], response.json.get("error", {}).get("code")) == (1, code)
    assert (response.status, len(api.requests)) == ((400, 0) if code else (200, 1))


async def test_an_unsupported_revision_error_lists_the_supported_revisions(gateway):
    response = await gateway.create_client("approved").send_http(
        body=PING, headers={"MCP-Protocol-Version": "2024-11-05"}
    )
    assert response.status == 400
    assert response.json["error"]["data"] == {"supported": REVISIONS, "requested": "2024-11-05"}


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"", 400, -32700),
        (b'{"jsonrpc":', 400, -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"\xff"}', 400, -32700),
        (b"[" * 100_000, 400, -32600),
        (b"[" * 40_000, 400, -32700),
        (b"[" * 65 + b"]" * 65, 400, -32600),
        (PING | {"params": {"rows": [0] * 50_000}}, 400, -32600),
        ({"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "get_icp"}}, 400, -32600),
        (b"7", 400, -32600),
        ([], 400, -32600),
        ([PING] * 51, 400, -32600),
        (PING | {"jsonrpc": "1.0"}, 400, -32600),
        (PING | {"id": None}, 400, -32600),
        (PING | {"id": True}, 400, -32600),
        (PING | {"method": 5}, 400, -32600),
        (PING | {"params": []}, 400, -32600),
        (build_call(1, "no_such_tool"), 200, -32602),
        (build_call(1, ["get_icp"]), 200, -32602),
        (build_call(1, "get_icp") | {"params": {"name": "get_icp", "arguments": [1]}}, 200, -32602),
    ],
    ids=lambda value: repr(value)[:40],
)
async def test_a_malformed_message_is_refused_and_audited(gateway, api, body, status, code):
    response = await gateway.create_client("approved").send_http(body=body)
    assert (response.status, response.json["error"]["code"], api.requests) == (status, code, [])
    assert response.json.get("id", 1) == 1
    assert [line["event"] for line in gateway.read_audit_log()] == ["refused"]


@pytest.mark.parametrize("request_id", [0, -1, 2**70, "", 'a"\n\u2028é'])
async def test_request_ids_are_echoed_unchanged(gateway, request_id):
    response = await gateway.create_client("unlisted").send_http(body=PING | {"id": request_id})
    assert response.json == {"jsonrpc": "2.0", "id": request_id, "result": {}}


@pytest.mark.parametrize(
    "body",
    [
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 1, "result": {}},
        [{"jsonrpc": "2.0", "method": "notifications/cancelled"}],
    ],
)
async def test_notifications_and_responses_get_an_empty_202(gateway, api, body):
    response = await gateway.create_client("approved").send_http(body=body)
    assert (response.status, response.body, response.headers.get("Content-Type"), api.requests) == (
        202,
        b"",
        None,
        [],
    )


@pytest.mark.parametrize(
    ("method", "key"),
    [
        ("resources/list", "resources"),
        ("resources/templates/list", "resourceTemplates"),
        ("prompts/list", "prompts"),
    ],
)
async def test_handshake_revisions_get_empty_resource_and_prompt_lists(gateway, method, key):
    assert (await gateway.create_client("approved", "2025-06-18").send_rpc(method)).result == {key: []}
