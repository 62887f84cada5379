"""Import third-party API documents, then list and call their tools with the official clients."""

import json
import re

import httpx2
import jsonschema_rs
import pytest
from hypothesis import Phase, find, settings
from hypothesis import strategies as st
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from gateway.mcp.discovery import PAGE_SIZE
from gateway.openapi.source import OpenApiDocument, as_list
from gateway.tools.spec import ToolSpec
from tests.interop.clients import TYPESCRIPT_1, TYPESCRIPT_2
from tests.interop.programs import NODE_MODULES
from tests.openapi.cli_runner import import_document, run_cli

EXAMPLES = NODE_MODULES / "@readme/oas-examples"
GITHUB = NODE_MODULES / "@octokit/openapi/generated/api.github.com.json"
METHODS = {"get", "post", "put", "patch", "delete", "head", "options", "trace"}
# These contain only uploads, only webhooks, or no operations.
NOTHING_TO_IMPORT = {"file-uploads", "schema-encoding-style", "webhooks", "title"}


def find_examples(version):
    return sorted(path for path in EXAMPLES.glob(f"{version}/**/*") if path.suffix in (".json", ".yaml"))


IMPORTABLE_DOCUMENTS = [
    *(path for path in find_examples("[23].*") if path.stem not in NOTHING_TO_IMPORT),
    GITHUB,
]
HIGH_RATE_LIMIT_POLICY = {"rate_limits": {"sample": "100000/minute"}}


def format_test_id(path):
    return "/".join(path.parts[-3:])


def generate_value(schema):
    """Return a small value that `schema` accepts."""
    for branch in schema.get("anyOf", ()):
        base_schema = {key: value for key, value in schema.items() if key != "anyOf"}
        merged_keywords = {
            "properties": base_schema.get("properties", {}) | branch.get("properties", {}),
            "required": base_schema.get("required", []) + branch.get("required", []),
        }
        if jsonschema_rs.is_valid(schema, value := generate_value(base_schema | branch | merged_keywords)):
            return value
    if "const" in schema or "enum" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    match as_list(schema.get("type", "object" if schema.get("properties") else "string"))[0]:
        case "object":
            properties = schema.get("properties", {})
            names = schema.get("required") or list(properties)[: schema.get("minProperties", 1)]
            return {name: generate_value(properties.get(name, {})) for name in names}
        case "array":
            return [generate_value(schema["items"])] * schema.get("minItems", 1)
        case "string" if "pattern" in schema:
            texts = st.from_regex(schema["pattern"], fullmatch=True, alphabet=st.characters(codec="ascii"))
            is_valid = jsonschema_rs.validator_for(schema).is_valid
            return find(
                texts, lambda text: text and is_valid(text), settings=settings(phases=[Phase.generate])
            )
        case "string":
            return "x" * max(1, schema.get("minLength", 1))
        case "integer" | "number":
            return schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
        case schema_type:
            return True if schema_type == "boolean" else None


def generate_arguments(tool):
    """Return valid arguments, using the catalog's schemas, because tools/list omits some keywords."""
    spec = ToolSpec.model_validate(tool)
    properties = {name: argument.json_schema for name, argument in spec.arguments.items()}
    required = [
        name for name, each in spec.arguments.items() if each.required or spec.get_location(name) == "path"
    ]
    return generate_value({"type": "object", "properties": properties, "required": required})


def collect_scopes(tools):
    return sorted({scope for tool in tools for scope in as_list(tool["scope"])})


async def list_tool_pages(client):
    pages = [await client.list_tools()]
    while cursor := pages[-1].next_cursor:
        pages.append(await client.list_tools(cursor=cursor))
    return [page.tools for page in pages]


def test_documents_are_installed():
    assert (len(find_examples("3.*")) > 100, len(find_examples("2.0")) > 10, GITHUB.exists()) == (
        True,
        True,
        True,
    )


@pytest.mark.parametrize(
    "spec", [path for path in find_examples("[23].*") if path.stem in NOTHING_TO_IMPORT], ids=format_test_id
)
def test_document_without_importable_operations_fails(spec, tmp_path):
    result = import_document(spec, tmp_path, "--writes", "--scope", "api")
    assert (result.exit_code, "no operation could be imported" in result.output) == (1, True)


@pytest.mark.timeout(300)
@pytest.mark.parametrize("spec", IMPORTABLE_DOCUMENTS, ids=format_test_id)
async def test_every_imported_tool_is_listed_and_returns_a_sample(spec, tmp_path, run_gateway, api):
    imported = import_document(spec, tmp_path / "imported", "--writes", "--scope", "api")
    tools = imported.tools
    left_out = re.findall(r"^# [A-Z]+ /", (imported.directory / "tools.yaml").read_text(), re.MULTILINE)
    source = OpenApiDocument(spec)
    paths = map(source.resolve, source.root["paths"].values())
    assert len(tools) + len(left_out) == sum(len(METHODS & item.keys()) for item in paths)

    gateway = await run_gateway(imported.config, HIGH_RATE_LIMIT_POLICY)
    assert run_cli("check", "--config", gateway.site.config).exit_code == 0
    token = gateway.mint_token("pending", scopes=collect_scopes(tools.values()))

    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http,
        Client(streamable_http_client(gateway.url, http_client=http)) as client,
    ):
        pages = await list_tool_pages(client)
        listed_tools = [tool for page in pages for tool in page]
        results = {
            tool.name: await client.call_tool(tool.name, generate_arguments(tools[tool.name]))
            for tool in listed_tools
        }

    assert sorted(tool.name for tool in listed_tools) == sorted(tools)
    assert max(map(len, pages)) <= PAGE_SIZE
    assert {name: result.content[0].text for name, result in results.items() if result.is_error} == {}
    assert ({result.structured_content["mode"] for result in results.values()}, api.requests) == (
        {"sample"},
        [],
    )


@pytest.fixture(scope="module")
def combined_catalog(tmp_path_factory):
    """All documents' tools in one catalog, so that each client need not start once per document."""
    directory, tools = tmp_path_factory.mktemp("everything"), []
    for index, spec in enumerate(IMPORTABLE_DOCUMENTS):
        for tool in import_document(
            spec, directory / str(index), "--writes", "--scope", "api"
        ).tools.values():
            sample = {"file": f"{index}/sample_data/{tool['sample']['file']}"}
            tools.append(tool | {"name": f"t{len(tools)}_{tool['name']}"[:64], "sample": sample})
    (directory / "tools.yaml").write_text(json.dumps({"tools": tools}, ensure_ascii=False))
    return {"tools": str(directory / "tools.yaml"), "samples": str(directory)}, tools


@pytest.mark.timeout(300)
@pytest.mark.parametrize("client", [TYPESCRIPT_1, TYPESCRIPT_2], ids=str)
async def test_typescript_clients_list_and_call_every_imported_tool(
    client, combined_catalog, run_gateway, api
):
    config, tools = combined_catalog
    gateway = await run_gateway(config, HIGH_RATE_LIMIT_POLICY)
    token = gateway.mint_token("pending", scopes=collect_scopes(tools))

    listed_tools = (await client.run_job(gateway.url, token)).tools
    calls = [(tool["name"], generate_arguments(tool)) for tool in tools]
    outcome = await client.run_job(gateway.url, token, calls)

    assert sorted(tool["name"] for tool in listed_tools) == sorted(tool["name"] for tool in tools)
    assert ([content["mode"] for content in outcome.contents], api.requests) == (["sample"] * len(tools), [])
