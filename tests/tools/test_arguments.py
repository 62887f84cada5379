"""Argument coercion and validation, and the resulting REST request."""

from urllib.parse import unquote

import pytest

from tests.tools.catalogs import make_tool

LIST_SCHEMA = {"type": "array", "items": {"type": "integer"}}
OBJECT_SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}


async def test_unambiguous_arguments_are_coerced(gateway, api):
    api.set_response({})
    client = gateway.create_client("approved")
    for name, arguments, target in [
        (
            "list_signals",
            {"limit": "5", "offset": 10.0, "minStrength": " 7 "},
            "signals?limit=5&offset=10&minStrength=7",
        ),
        ("list_signals", {"type": None, "limit": ""}, "signals"),
        ("list_signals", {"type": "01234"}, "signals?type=01234"),
        ("list_signals", {"type": "null"}, "signals?type=null"),
        ("list_signals", {"type": "a&limit=9#é %2e+"}, "signals?type=a%26limit%3D9%23%C3%A9%20%252e%2B"),
        ("list_signals", {"type": "${HOME}{id}"}, "signals?type=%24%7BHOME%7D%7Bid%7D"),
        ("list_signals", {"type": "\ud83d"}, "signals?type=%EF%BF%BD"),
        ("list_signals", {"toolCallId": "1", "sessionId": "2", "chatInput": "3", "action": "4"}, "signals"),
        ("list_sources", {"period": 30}, "sources?period=30"),
        ("list_sources", {"period": "ALL"}, "sources?period=all"),
        ("get_signal", {"id": 7}, "signals/7"),
    ]:
        await client.call_tool(name, **arguments)
        assert api.requests[-1].raw_path == f"/api/v1/{target}"
    for params in ({"name": "get_icp"}, {"name": "get_icp", "arguments": None}):
        assert (await client.send_rpc("tools/call", params)).result["structuredContent"]["mode"] == "live"


@pytest.mark.parametrize("client_id", ["approved", "unlisted"])
async def test_invalid_arguments_are_named_and_the_api_is_not_called(gateway, api, client_id):
    client = gateway.create_client(client_id)
    for name, arguments, expected_text in [
        ("list_signals", {"min_strength": 7}, "'minStrength'"),
        ("list_signals", {"limit": 101}, "limit: the value is greater than the maximum of 100"),
        ("list_signals", {"limit": 2**80}, "maximum of 100"),
        ("list_signals", {"limit": True}, 'limit: the value is not of type "integer"'),
        ("list_signals", {"limit": 1.5}, "integer"),
        ("list_signals", {"limit": "five"}, "integer"),
        ("list_signals", {"type": "x" * 9000}, "8000"),
        ("list_sources", {"period": 14}, '"7", "30" or "all"'),
        ("get_signal", {}, '"id" is a required property'),
        ("get_signal", {"id": None}, "string"),
        ("get_icp", {"workspace": "ws_birch"}, "'workspace'"),
    ]:
        assert expected_text in await client.call_tool_expecting_error(name, **arguments)
    assert api.requests == []


async def test_path_argument_never_reaches_another_endpoint(gateway, api):
    api.set_response({})
    client = gateway.create_client("approved")
    for value in [
        "",
        ".",
        "..",
        "../icp",
        "%2e%2e",
        ".%2E",
        "..;",
        "..;x",
        "a/b",
        "a%2Fb",
        "a\\b",
        "a\0",
        "a\n",
        " ",
    ]:
        assert "must be one id" in await client.call_tool_expecting_error("get_signal", id=value)
    assert api.requests == []
    for value in ["7?x=1", "7#x", "a b", "100%", "a..b", "é", "{id}", "a;b"]:
        await client.call_tool("get_signal", id=value)
        *parents, segment = api.requests[-1].raw_path.split("/")
        assert (parents, unquote(segment), api.requests[-1].query_string) == (
            ["", "api", "v1", "signals"],
            value,
            "",
        )


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_paging_arguments_may_be_null(run_gateway, api, method):
    count_argument = {"schema": {"type": ["integer", "null"]}}
    paged_tool = make_tool(
        {"limit": count_argument, "offset": count_argument},
        method=method,
        paging={"limit": "limit", "offset": "offset"},
    )
    gateway = await run_gateway(tools=[paged_tool | {"sample": {"file": "signals.json"}}])
    api.set_response(["x" * 3000] * 100)
    assert (await gateway.create_client("unlisted").call_tool("t", limit="null", offset=None))["limit"] == 25
    truncation = (await gateway.create_client("approved").call_tool("t", limit="null", offset=None))[
        "truncation"
    ]
    assert api.requests[0].query_string == ""
    assert ("Do not repeat" in truncation["message"], "next_offset" in truncation) == (
        method == "POST",
        method == "GET",
    )


@pytest.mark.parametrize(
    ("argument", "value", "query"),
    [
        ({"schema": LIST_SCHEMA}, [1, 2], "a=1&a=2"),
        ({"schema": LIST_SCHEMA}, '[1, "2"]', "a=1&a=2"),
        ({"schema": LIST_SCHEMA}, "3", "a=3"),
        ({"schema": LIST_SCHEMA}, [], ""),
        ({"schema": LIST_SCHEMA, "explode": False}, [1, 2], "a=1,2"),
        ({"schema": {"type": "array", "items": {}}, "explode": False}, ["x,y", "z"], "a=x%2Cy,z"),
        ({"schema": LIST_SCHEMA, "style": "spaceDelimited"}, [1, 2], "a=1%202"),
        ({"schema": LIST_SCHEMA, "style": "pipeDelimited"}, [1, 2], "a=1%7C2"),
        ({"schema": OBJECT_SCHEMA}, {"n": "1"}, "n=1"),
        ({"schema": OBJECT_SCHEMA, "explode": False}, '{"n": 1}', "a=n,1"),
        (
            {"schema": OBJECT_SCHEMA, "style": "deepObject"},
            {"n": 1, "m": {"k": "v"}},
            "a%5Bn%5D=1&a%5Bm%5D%5Bk%5D=v",
        ),
        ({"schema": {"type": "object", "additionalProperties": {"type": "integer"}}}, {"n": "1"}, "n=1"),
        ({"schema": {"type": "boolean"}}, "True", "a=true"),
        ({"schema": {"type": "number"}}, "0.5", "a=0.5"),
        ({"schema": {"type": "integer"}}, 2**70, f"a={2**70}"),
        ({"schema": {"anyOf": [LIST_SCHEMA, {"type": "null"}]}}, '["1"]', "a=1"),
        ({"name": "page[size]"}, "x", "page%5Bsize%5D=x"),
    ],
)
async def test_query_styles(create_tool_client, api, argument, value, query):
    await (await create_tool_client(make_tool({"a": argument}))).call_tool("t", a=value)
    assert api.requests[0].raw_path == f"/t?{query}".rstrip("?")


async def test_object_keys_cannot_override_other_query_parameters(create_tool_client, api):
    client = await create_tool_client(
        make_tool({"a": {"schema": OBJECT_SCHEMA}, "limit": {"schema": {"type": "integer", "maximum": 5}}})
    )
    for key in ("limit", "access_token"):
        assert "another parameter" in await client.call_tool_expecting_error("t", a={key: 500})
    assert api.requests == []


async def test_header_argument_must_be_one_line_and_client_headers_are_not_forwarded(create_tool_client, api):
    client = await create_tool_client(make_tool({"version": {"in": "header", "name": "X-Api-Version"}}))
    assert "one short line" in await client.call_tool_expecting_error("t", version="1\r\nAuthorization: x")
    client_headers = {"X-Workspace-Id": "ws_birch", "Cookie": "a=b", "X-Forwarded-For": "127.0.0.2"}
    await client.send_rpc("tools/call", {"name": "t", "arguments": {"version": "2"}}, client_headers)
    (request,) = api.requests
    assert request.headers["X-Api-Version"] == "2"
    standard_headers = {"Host", "User-Agent", "Accept", "Accept-Encoding", "Authorization", "X-Request-Id"}
    assert set(map(str.title, request.headers)) == standard_headers | {"X-Api-Version"}


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_body_fields_are_top_level_arguments(create_tool_client, api, method):
    fields = {
        "body_id": {"name": "id"},
        "note": {},
        "owner": {"schema": {"type": ["string", "null"]}},
        "count": {"schema": {"type": "integer"}},
        "tags": {"schema": LIST_SCHEMA},
        "action": {},
    }
    arguments = {"id": {}, "dry": {"in": "query"}} | {
        name: spec | {"in": "body"} for name, spec in fields.items()
    }
    client = await create_tool_client(make_tool(arguments, method=method, path="/t/{id}"))
    await client.call_tool(
        "t", id="1", dry="no", body_id="2", note="", owner=None, count=None, tags="[1]", action="a"
    )
    (request,) = api.requests
    assert (request.method, request.raw_path, request.content_type) == (
        method,
        "/t/1?dry=no",
        "application/json",
    )
    assert await request.json() == {"id": "2", "note": "", "owner": None, "tags": [1], "action": "a"}


async def test_argument_overrides_the_tools_accept_header(create_tool_client, api):
    tool_accept = "application/vnd.shop+json; version=3"
    client = await create_tool_client(
        make_tool({"as": {"in": "header", "name": "accept"}}, accept=tool_accept)
    )
    await client.call_tool("t")
    await client.call_tool("t", **{"as": "text/json"})
    assert [request.headers.getall("Accept") for request in api.requests] == [[tool_accept], ["text/json"]]


@pytest.mark.parametrize(
    ("schema", "empty"),
    [(LIST_SCHEMA, []), (LIST_SCHEMA, "[]"), (OBJECT_SCHEMA, {}), (OBJECT_SCHEMA, {"n": 1, "ids": []})],
)
async def test_empty_filter_is_rejected_for_a_write(create_tool_client, api, schema, empty):
    client = await create_tool_client(
        make_tool({"ids": {"schema": schema, "style": "deepObject"}}, method="DELETE")
    )
    assert "ids is empty" in await client.call_tool_expecting_error("t", ids=empty)
    assert api.requests == []


async def test_patch_with_only_nulls_for_non_nullable_fields_is_rejected(create_tool_client, api):
    client = await create_tool_client(make_tool({"email": {}, "title": {}}, method="PATCH"))
    assert 'email: the value is not of type "string"' in await client.call_tool_expecting_error(
        "t", email=None
    )
    assert api.requests == []
    await client.call_tool("t", email=None, title="a")
    assert await api.requests[0].json() == {"title": "a"}


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
@pytest.mark.parametrize(
    ("value", "expected_text"),
    [
        ("green", 'a: the value is not one of "red" or "blue".'),
        ({"n": "x"}, 'a.n: the value is not of type "integer".'),
        (1.5, '; or a: the value is not of type "null".'),
    ],
)
async def test_union_schema_error_reports_the_relevant_branches(
    create_tool_client, api, keyword, value, expected_text
):
    branches = [{"type": "string", "enum": ["red", "blue"]}, OBJECT_SCHEMA, {"type": "null"}]
    client = await create_tool_client(make_tool({"a": {"schema": {keyword: branches}}}))
    assert expected_text in await client.call_tool_expecting_error("t", a=value)
    assert api.requests == []


async def test_whole_body_argument_is_the_request_body(create_tool_client, api):
    await (
        await create_tool_client(
            make_tool({"body": {"in": "whole_body", "schema": LIST_SCHEMA}}, method="put")
        )
    ).call_tool("t", body=[1, "2"])
    assert await api.requests[0].read() == b"[1,2]"


async def test_float_is_coerced_only_to_a_decimal_format_string(create_tool_client, api):
    client = await create_tool_client(
        make_tool({"price": {"schema": {"type": "string", "format": "decimal"}}, "tag": {}})
    )
    await client.call_tool_expecting_error("t", tag=1.10)
    await client.call_tool_expecting_error("t", price=0.1234567890123456789)
    for price in (12.5, 1e-7):
        await client.call_tool("t", price=price)
    assert [request.query["price"] for request in api.requests] == ["12.5", "0.0000001"]


async def test_action_is_dropped_only_together_with_other_workflow_keys(gateway, api):
    client = gateway.create_client("approved")
    assert "'action'" in await client.call_tool_expecting_error("get_icp", action="delete")
    assert api.requests == []
    await client.call_tool("get_icp", action="sendMessage", sessionId="1")
