"""Path arguments cannot reach another operation, and a REST path maps back to its tool."""

import pytest

from gateway.tools.catalog import Tool
from gateway.tools.routes import build_route_table
from gateway.tools.spec import ToolSpec
from tests.tools.catalogs import make_tool


@pytest.mark.parametrize(
    ("path", "other_path", "rejected", "allowed"),
    [
        ("/t/{a}/{b}", "/t/{x}/export", ["1", "Export;x"], ["export", "exports"]),
        ("/t/{a}/{b}", "/t/{x}/export/", ["1", "export"], ["1", "2"]),
        ("/t/{a}/{b}/", "/t/{x}/export", ["1", "export"], ["1", "2"]),
        ("/t/{a}/{b}", "/t/billing/cards", ["billing", "cards"], ["billing", "1"]),
        ("/{a}/{b}.json", "/docs/export.json", ["docs", "export"], ["docs", "1"]),
        ("/{a}/{b}/members", "/orgs/admin/{what}", ["orgs", "admin"], ["admin", "orgs"]),
    ],
)
async def test_path_arguments_cannot_produce_another_tools_path(
    create_tool_client, api, path, other_path, rejected, allowed
):
    other_arguments = {name: {} for name in ("x", "what") if f"{{{name}}}" in other_path}
    client = await create_tool_client(
        make_tool({"a": {}, "b": {}}, path=path),
        make_tool(other_arguments, name="u", path=other_path, scope="admin"),
    )
    assert "another operation" in await client.call_tool_expecting_error("t", a=rejected[0], b=rejected[1])
    assert api.requests == []
    await client.call_tool("t", a=allowed[0], b=allowed[1])


async def test_more_specific_of_two_overlapping_paths_takes_precedence(create_tool_client, api):
    specific_tool = make_tool({"id": {}}, path="/t/{id}.json")
    client = await create_tool_client(
        specific_tool, make_tool({"id": {}, "kind": {}}, name="u", path="/t/{id}.{kind}")
    )
    assert "another operation" in await client.call_tool_expecting_error("u", id="1", kind="json")
    await client.call_tool("t", id="1")
    assert [request.raw_path for request in api.requests] == ["/t/1.json"]


async def test_route_conflict_check_does_not_backtrack_on_a_long_id(create_tool_client, api):
    multi_argument_tool = make_tool({name: {} for name in "wxyz"}, name="u", path="/{w}-{x}-{y}-{z}.json")
    client = await create_tool_client(make_tool({"a": {}}, path="/{a}"), multi_argument_tool)
    assert "another operation" in await client.call_tool_expecting_error("t", a="-" * 7000 + ".json")
    assert "8000" in await client.call_tool_expecting_error("t", a="-" * 9000)
    assert api.requests == []
    await client.call_tool("t", a="-" * 7000)  # With backtracking, this would take days.


COMMIT = make_tool({"ref": {}}, path="/commits/{ref}")
DIFF = make_tool(
    {"ref": {}, "as": {"schema": {"enum": ["diff", "patch"]}}}, name="u", path="/commits/{ref}.{as}"
)


async def test_route_conflict_is_limited_to_the_other_tools_enum_values(create_tool_client, api):
    client = await create_tool_client(COMMIT, DIFF)
    await client.call_tool_expecting_error("t", ref="v1.diff")
    await client.call_tool("t", ref="v1.0")
    await client.call_tool("u", **{"ref": "v1.0", "as": "diff"})
    assert [request.path for request in api.requests] == ["/commits/v1.0", "/commits/v1.0.diff"]


@pytest.mark.parametrize(
    ("path", "served_by"),
    [
        ("/t", ["list"]),
        ("/t/7", ["one"]),
        ("/commits/v1%2B0.1", ["t"]),
        ("/commits/v1.diff", ["u"]),
        ("/files/a/b.md", ["file"]),
        *(
            (path, [])
            for path in [
                *("/T", "/t/", "//t", "/t/seven", "/t/07", "/t/7/", "/t/7;x", "/t/7/x", "/commits/.."),
                *("/commits/%2e%2e", "/commits/a%2Fb", "/commits/a%252Fb", "/commits/a\\b", "/commits/a%5Cb"),
                *("/commits/%FF", "/files/a/../b", "/files/a//b", "/files/a%2Fb", "/files/a/secrets", "/t\n"),
            ]
        ),
    ],
)
def test_matches_request_selects_the_tool_for_a_rest_path(path, served_by):
    specs = [
        COMMIT,
        DIFF,
        make_tool(name="list"),
        make_tool({"id": {"schema": {"type": "integer"}}}, name="one", path="/t/{id}"),
        make_tool(
            {"p": {"slashes": "keep"}}, name="file", path="/files/{p}", other_paths="/files/{p}/secrets"
        ),
    ]
    specs = [ToolSpec.model_validate(spec) for spec in specs]
    tools = {spec.name: Tool(spec, 1000, build_route_table(specs)) for spec in specs}
    assert [name for name, tool in tools.items() if tool.matches_request("GET", path)] == served_by
    assert not any(tool.matches_request("DELETE", path) for tool in tools.values())
