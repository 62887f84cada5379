import asyncio
import json

import pytest

from tests.openapi.documents import (
    build_document,
    build_operation_document,
    build_parameter,
    build_ref,
    build_request_document,
)

YAML_DOCUMENT = """\
openapi: 3.1.0
security: [{oauth: [read]}]
paths:
  /things:
    get:
      summary: Café
      parameters:
        - {name: on, in: query, schema: {type: string, enum: [no, 12:30, 2025-01-01]}}
      responses:
        200: {content: {application/json: {example: {id: 123456789012345678901234567890}}}}
"""


@pytest.mark.parametrize(
    "content",
    [
        YAML_DOCUMENT.encode(),
        YAML_DOCUMENT.encode("utf-8-sig"),
        YAML_DOCUMENT.encode("utf-16"),
        YAML_DOCUMENT.replace("\n", "\r\n").encode(),
    ],
    ids=["plain", "bom", "utf-16", "crlf"],
)
def test_yaml_is_parsed_identically_in_every_encoding(run_import, content):
    result = run_import(content, file_name="api.yml")
    assert result.tool["description"] == "Café"
    assert result.tool["arguments"]["on"]["schema"]["enum"] == ["no", "12:30", "2025-01-01"]
    assert result.fixture == {"id": "123456789012345678901234567890"}


@pytest.mark.parametrize("name", ["api.json", "API.JSON", "api-docs"])
def test_json_with_a_bom_is_read_under_any_file_name(run_import, name):
    assert (
        run_import(json.dumps(build_operation_document()).encode("utf-8-sig"), file_name=name).tool["name"]
        == "op"
    )


NESTED_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{index + 1}: &a{index + 1} [*a{index}]\n" for index in range(200)
)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("api.json", b'{"swagger": "1.2"}', "OpenAPI '1.2' is not supported"),
        ("api.json", b'{"openapi": "3.2.0"}', "OpenAPI '3.2.0' is not supported"),
        ("api.json", b'{"openapi": "3.10.0"}', "is not supported"),
        ("api.json", b'{"openapi": "3.1.0"}', "no operation could be imported"),
        ("api.json", b"[]", "not an OpenAPI document"),
        ("api.json", b'{\n"openapi": }', "api.json:2: not valid JSON"),
        ("api.json", b"[" * 5000, "not valid JSON"),
        ("api.json", '{"a": "é"}'.encode("cp1252"), "not UTF-8"),
        ("api.yaml", b"<html>Sign in</html>", "not an OpenAPI document"),
        ("api.yaml", b"", "empty"),
        ("api.yaml", b"openapi: 3.1.0\npaths: {}\npaths: {}", "api.yaml:3: 'paths' appears twice"),
        ("api.yaml", NESTED_ALIASES.encode(), "aliases expand"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_file_is_rejected_with_its_cause(run_import, name, content, message):
    result = run_import(content, file_name=name)
    assert (result.exit_code, result.directory.exists()) == (1, False)
    assert message in result.output


def test_missing_file_is_reported(run_import, tmp_path):
    assert "gone.yaml: No such file" in run_import(tmp_path / "gone.yaml").output


def test_references_resolve_through_escapes_lists_and_chains(run_import):
    spec = build_document(
        {
            "/a/{id}": {"get": {"parameters": [build_parameter("id", "path", "integer")]}},
            "/b/{id}": {
                "get": {"parameters": [build_ref("Alias") | {"description": "Beside the reference."}]}
            },
        },
        Alias={"$ref": "#/paths/~1a~1%7Bid%7D/get/parameters/0"},
    )
    assert run_import(spec).tools["get_b_by_id"]["arguments"] == {
        "id": {"description": "Beside the reference.", "schema": {"type": "integer"}}
    }


async def test_url_reference_is_never_fetched(run_import, aiohttp_raw_server, tmp_path):
    requests = []

    async def record_request(request):
        requests.append(request.path)

    server = await aiohttp_raw_server(record_request)
    (tmp_path / "part.json").write_text(json.dumps({"$ref": str(server.make_url("/b.json"))}))
    fields = {"a": {"$ref": str(server.make_url("/a.json"))}, "b": {"$ref": "part.json"}}
    result = await asyncio.to_thread(run_import, build_request_document({"properties": fields}), "--writes")
    assert (result.tool["arguments"], requests) == ({"a": {"schema": {}}, "b": {"schema": {}}}, [])
    assert result.output.count("never fetched") == 2


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content))


def test_reference_is_resolved_relative_to_its_own_file(run_import, tmp_path):
    parameters = [{"$ref": "../common/my%20parts.yaml#/size"}, {"$ref": "#/x-own"}]
    write_files(
        tmp_path,
        {
            "pets/list.yml": {
                "operationId": "listPets",
                "parameters": parameters,
                "x-own": build_parameter("own"),
            },
            "common/my parts.yaml": {
                "size": build_parameter("size", schema={"$ref": "#/count"}),
                "count": {"$ref": "../api.json#/components/schemas/Count"},
            },
        },
    )
    tool = run_import(
        build_document({"/pets": {"get": {"$ref": "./pets/list.yml"}}}, Count={"type": "integer"})
    ).tool
    assert tool["name"] == "list_pets"
    assert tool["arguments"] == {
        "size": {"schema": {"type": "integer"}},
        "own": {"schema": {"type": "string"}},
    }


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        ("inside.json", None),
        ("../docs/inside.json", None),
        ("../outside.json", "outside the document's directory"),
        ("%2e%2e/outside.json", "outside the document's directory"),
        ("{tmp}/outside.json", "outside the document's directory"),
        ("link.json", "outside the document's directory"),
        ("sub/onward.json", "outside the document's directory"),
        ("file://{tmp}/outside.json", "is a URL"),
        (".env", "is not a .json"),
        ("a%00.json", "not a valid file name"),
        ("broken.json", "at line 2"),
        ("cycle.json", "is circular"),
    ],
)
def test_references_are_confined_to_the_document_directory(run_import, tmp_path, reference, reason):
    parameter = build_parameter("found")
    spec = build_operation_document(parameters=[{"$ref": reference.format(tmp=tmp_path)}])
    write_files(tmp_path, {"outside.json": parameter})
    write_files(
        tmp_path / "docs",
        {"api.json": spec, "inside.json": parameter, ".env": parameter, "broken.json": "{\n,"},
    )
    write_files(
        tmp_path / "docs", {"sub/onward.json": {"$ref": "../../outside.json"}, "cycle.json": {"$ref": "#"}}
    )
    (tmp_path / "docs/link.json").symlink_to(tmp_path / "outside.json")
    result = run_import(tmp_path / "docs/api.json")
    if reason:
        assert (result.exit_code, reason in result.output) == (1, True)
    else:
        assert list(result.tool["arguments"]) == ["found"]


def test_unreadable_operation_is_included_in_other_paths(run_import):
    spec = build_document({"/users/{name}": {"get": {}}, "/users/export": {"get": {"$ref": "gone.yaml"}}})
    assert run_import(spec).tool["other_paths"] == ["/users/export"]


@pytest.mark.parametrize(("target", "reason"), [("Loop", "is circular"), ("Gone", "has no target")])
def test_operation_with_a_broken_parameter_reference_is_left_out(run_import, target, reason):
    result = run_import(
        build_operation_document(parameters=[build_ref(target)], schemas={"Loop": build_ref("Loop")})
    )
    assert result.exit_code == 1
    assert f"{reason}.\n  GET /things" in result.output
