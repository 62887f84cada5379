"""Encoding of form bodies, path arguments and headers."""

import pytest

from tests.tools.catalogs import make_tool

FORM = {"method": "POST", "content_type": "application/x-www-form-urlencoded"}
ANY_SCHEMA = {"schema": {}}


@pytest.mark.parametrize(
    ("argument", "value", "form"),
    [
        ({"name": "To"}, "+1 é&b=c", "To=%2B1%20%C3%A9%26b%3Dc"),
        (ANY_SCHEMA, True, "a=true"),
        (ANY_SCHEMA, None, "a="),
        (ANY_SCHEMA, [], "a="),
        (ANY_SCHEMA, [1, 2], "a=1&a=2"),
        (ANY_SCHEMA | {"explode": False}, [1, 2], "a=1,2"),
        (ANY_SCHEMA | {"style": "deepObject"}, [1, 2], "a%5B0%5D=1&a%5B1%5D=2"),
        (ANY_SCHEMA, [{"b": 1}], "a%5B0%5D%5Bb%5D=1"),
        (ANY_SCHEMA, [{"b": [], "c": {}, "d": None}], "a%5B0%5D%5Bb%5D=&a%5B0%5D%5Bc%5D=&a%5B0%5D%5Bd%5D="),
        (ANY_SCHEMA, {"b": {"c": 1}}, "a%5Bb%5D%5Bc%5D=1"),
        (ANY_SCHEMA | {"in": "whole_body"}, {"b": 1, "c": [2]}, "b=1&c=2"),
    ],
)
async def test_form_body_encoding(create_tool_client, api, argument, value, form):
    await (await create_tool_client(make_tool({"a": argument}, **FORM))).call_tool("t", a=value)
    (request,) = api.requests
    assert (request.content_type, await request.text()) == (FORM["content_type"], form)


@pytest.mark.parametrize(
    ("slashes", "expected_path"), [("keep", "/t/docs/a%20b.md"), ("encode", "/t/docs%2Fa%20b.md")]
)
async def test_slashes_are_kept_or_encoded_and_unsafe_segments_are_rejected(
    create_tool_client, api, slashes, expected_path
):
    files_tool = make_tool({"p": {"slashes": slashes}}, path="/t/{p}", other_paths="/t/{p}/protection")
    client = await create_tool_client(
        files_tool, make_tool({"p": {}}, name="u", path="/t/{p}/secrets", scope="admin")
    )
    for value in ["", "/a", "a/", "a//b", "a/./b", "a/../b", "a/%2e%2e/b", "a/..;/b", "a%2F..", "a\\..\\b"]:
        await client.call_tool_expecting_error("t", p=value)
    for value in ["main/protection", "a/b/protection", "a/Secrets"]:
        assert "another operation" in await client.call_tool_expecting_error("t", p=value)
    assert api.requests == []
    await client.call_tool("t", p="docs/a b.md")
    assert api.requests[0].raw_path == expected_path


async def test_allowed_and_configured_headers_are_sent_and_secrets_are_redacted(run_gateway, api):
    paged_tool = make_tool({"page": {"in": "header", "name": "X-Page-Token"}}, allow_headers="x-page-token")
    gateway = await run_gateway(
        {"upstream": {"headers": {"App-Key": "s3cret", "User-Agent": "ours"}}}, tools=[paged_tool]
    )
    api.set_response({"message": "s3cret is over its quota"}, 403)
    assert "s3cret" not in await gateway.create_client("approved").call_tool_expecting_error("t", page="p2")
    headers = api.requests[0].headers
    assert [headers.getall(name) for name in ("X-Page-Token", "App-Key", "User-Agent")] == [
        ["p2"],
        ["s3cret"],
        ["ours"],
    ]
