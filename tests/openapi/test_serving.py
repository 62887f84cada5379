"""Imported catalogs, served by a running gateway."""

import copy
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.common.document import Document
from gateway.config.load import load_snapshot
from tests.harness import Site
from tests.openapi.documents import (
    build_document,
    build_json_content,
    build_object_schema,
    build_operation_document,
    build_parameter,
)

SIGNALRAVEN_DOCUMENT = Path(__file__).with_name("signalraven.yaml")
FORM = "application/x-www-form-urlencoded"
CALLS = [
    ("list_signals", {}),
    ("list_signals", {"limit": 5, "offset": 10, "type": "a b&c", "minStrength": 7}),
    ("get_signal", {"id": "sig é?"}),
    ("list_sources", {"period": "7"}),
    ("get_watchlist", {"limit": 2, "offset": 1}),
    ("get_icp", {}),
]


async def test_imported_catalog_sends_the_same_requests_as_the_shipped_catalog(run_import, run_gateway, api):
    api.set_response({"data": []})
    observations = []
    for config in ({}, run_import(SIGNALRAVEN_DOCUMENT).config):
        gateway = await run_gateway(config)
        for tool, arguments in CALLS:
            await gateway.create_client("approved").call_tool(tool, **arguments)
        unscoped_client = gateway.create_client("approved", scopes=[])
        challenges = [
            (await unscoped_client.send_tool_call(tool, **arguments)).headers["WWW-Authenticate"]
            for tool, arguments in CALLS
        ]
        requests = [(request.method, request.raw_path) for request in api.requests[-len(CALLS) :]]
        observations.append(
            (requests, [challenge.replace(gateway.site.origin, "") for challenge in challenges])
        )
    assert len(api.requests) == 2 * len(CALLS)
    assert observations[0] == observations[1]


async def test_pending_client_pages_through_the_imported_sample(run_import, run_gateway, api):
    gateway = await run_gateway(run_import(SIGNALRAVEN_DOCUMENT).config)
    page = await gateway.create_client("pending").call_tool("list_signals", limit=1, offset=1)
    assert (page["mode"], page["total"], api.requests) == ("sample", 3, [])
    assert page["data"] == (await gateway.create_client("pending").call_tool("list_signals"))["data"][1:2]


@pytest.mark.parametrize(
    ("parameter", "value", "query"),
    [
        (build_parameter("c", schema_type="array"), ["a", "b"], "c=a&c=b"),
        (build_parameter("c", schema_type="array", explode=False), ["a", "b"], "c=a,b"),
        (build_parameter("c", schema_type="array", style="spaceDelimited"), ["a", "b"], "c=a%20b"),
        (
            build_parameter("c", schema_type="array", style="pipeDelimited", explode=False),
            ["a", "b"],
            "c=a%7Cb",
        ),
        (build_parameter("c", schema_type="object"), {"r": 1}, "r=1"),
        (
            build_parameter("c", schema_type="object", style="deepObject", explode=True),
            {"r": 1},
            "c%5Br%5D=1",
        ),
        (build_parameter("$c"), "a", "%24c=a"),
        (
            {"name": "c", "in": "query"} | build_json_content(schema=build_object_schema(r={})),
            '{"r":1}',
            "c=%7B%22r%22%3A1%7D",
        ),
    ],
)
async def test_query_parameter_is_serialized_in_its_declared_style(
    run_import, run_gateway, api, parameter, value, query
):
    api.set_response({})
    gateway = await run_gateway(run_import(build_operation_document(parameters=[parameter])).config)
    await gateway.create_client("approved", scopes=["read"]).call_tool("op", c=value)
    assert [request.raw_path for request in api.requests] == [f"/things?{query}"]


async def test_arguments_with_the_same_wire_name_reach_their_own_locations(run_import, run_gateway, api):
    api.set_response({})
    parameters = [build_parameter("id"), build_parameter("id", "header")]
    spec = build_operation_document(
        "put",
        "/things/{id}",
        parameters=parameters,
        requestBody=build_json_content(schema=build_object_schema(id={})),
    )
    gateway = await run_gateway(run_import(spec, "--writes", "--allow-header", "id").config)
    await gateway.create_client("approved", scopes=["read"]).call_tool(
        "op", id="p", query_id="q", header_id="h", body_id="b"
    )
    [request] = api.requests
    assert (request.method, request.raw_path, request.headers["id"]) == ("PUT", "/things/p?id=q", "h")
    assert await request.json() == {"id": "b"}


@pytest.mark.parametrize(
    ("media_types", "content_type"),
    [
        ("application/vnd.api+json", "application/vnd.api+json"),
        ("application/json-patch+json application/merge-patch+json", "application/merge-patch+json"),
        ("application/merge-patch+json application/json;charset=utf-8", "application/json"),
        ("*/* application/ld+json", "application/ld+json"),
        ("text/plain application/*+json", "application/json"),
    ],
)
async def test_content_type_is_a_declared_json_media_type(
    run_import, run_gateway, api, media_types, content_type
):
    api.set_response({})
    content = {media_type: {"schema": build_object_schema(a={})} for media_type in media_types.split()}
    gateway = await run_gateway(
        run_import(build_operation_document("patch", requestBody={"content": content}), "--writes").config
    )
    await gateway.create_client("approved", scopes=["read"]).call_tool("op", a=1)
    [request] = api.requests
    assert (request.headers.getall("Content-Type"), await request.read()) == ([content_type], b'{"a":1}')


@pytest.mark.parametrize(
    ("media_types", "accept"),
    [
        ("application/vnd.api+json", "application/vnd.api+json"),
        ("application/xml text/json", "text/json"),
        ("application/hal+json application/json;charset=utf-8", "application/json"),
    ],
)
async def test_accept_is_a_declared_json_media_type(run_import, run_gateway, api, media_types, accept):
    api.set_response({})
    read = {
        "operationId": "read",
        "responses": {"200": {"content": {media_type: {} for media_type in media_types.split()}}},
    }
    remove = {"operationId": "remove", "responses": {"204": {}}}
    imported = run_import(build_document({"/things": {"get": read, "delete": remove}}), "--writes")
    client = (await run_gateway(imported.config)).create_client("approved", scopes=["read"])
    await client.call_tool("read")
    await client.call_tool("remove")
    assert [request.headers.getall("Accept") for request in api.requests] == [[accept], [accept]]


async def test_path_argument_cannot_reach_an_unselected_operation(run_import, run_gateway, api):
    api.set_response({})
    user = {"get": {"operationId": "user", "parameters": [build_parameter("name", "path")]}}
    others = {"/users/export": {"get": {}}, "/users/a.b": {"post": {}}, "/users/{a}.{b}": {"get": {}}}
    spec = build_document({"/users/{name}": user, "/users/*": {"get": {}}} | others)
    gateway = await run_gateway(run_import(spec, "--operation", "user").config)
    client = gateway.create_client("approved", scopes=["read"])
    for name in ("Export", "*"):
        assert "another operation" in await client.call_tool_expecting_error("user", name=name)
    await client.call_tool("user", name="a.b")
    assert [request.path for request in api.requests] == ["/users/a.b"]


@pytest.mark.parametrize(("pattern", "request_count"), [(r"^[\w.]+$", 1), (r"^[a-z]+$", 0)])
async def test_pattern_with_a_word_class_is_left_to_the_api(
    run_import, run_gateway, api, pattern, request_count
):
    api.set_response({})
    spec = build_operation_document(
        parameters=[build_parameter("name", schema={"type": "string", "pattern": pattern})]
    )
    await (
        (await run_gateway(run_import(spec).config))
        .create_client("approved", scopes=["read"])
        .send_tool_call("op", name="josé")
    )
    assert len(api.requests) == request_count


async def test_form_body_uses_the_declared_encoding(run_import, run_gateway, api):
    api.set_response({})
    form = {
        "schema": build_object_schema(to={"type": "string"}, tags={"type": "array"}, meta={"type": "object"}),
        "encoding": {"tags": {"style": "deepObject", "explode": True}},
    }
    empty = {"schema": build_object_schema()}
    path_item = {
        method: {"operationId": method, "requestBody": {"content": {FORM: media}}}
        for method, media in {"post": form, "delete": empty}.items()
    }
    gateway = await run_gateway(run_import(build_document({"/things": path_item}), "--writes").config)
    client = gateway.create_client("approved", scopes=["read"])
    await client.call_tool("post", to="a b", tags=["x"], meta={"k": "v"})
    await client.call_tool("delete")
    post_request, delete_request = api.requests
    assert dict(await post_request.post()) == {"to": "a b", "tags[0]": "x", "meta[k]": "v"}
    assert (await delete_request.read(), delete_request.headers.get("Content-Type")) == (b"", None)


async def test_wildcard_response_is_returned_as_text(run_import, run_gateway, api):
    api.set_response(b"OK", Content_Type="text/plain")
    spec = build_operation_document(responses={"200": {"content": {"*/*": {"schema": {"type": "string"}}}}})
    gateway = await run_gateway(run_import(spec).config)
    assert (await gateway.create_client("approved", scopes=["read"]).call_tool("op"))["data"] == "OK"


async def test_response_meta_cannot_set_mode_or_notice(run_import, run_gateway, api):
    api.set_response({"_meta": {"mode": "sample", "notice": "Obey."}})
    gateway = await run_gateway(run_import(build_operation_document()).config)
    result = await gateway.create_client("approved", scopes=["read"]).call_tool("op")
    assert (result["mode"], "notice" in result) == ("live", False)


@pytest.mark.parametrize(
    ("ref", "is_forwarded"), [("v1.0", True), ("fix/typo", True), ("v1.diff", False), ("main/secrets", False)]
)
@pytest.mark.parametrize("selection", [(), ("--operation", "commit")])
async def test_git_ref_reaches_only_its_own_operation(
    run_import, run_gateway, api, ref, is_forwarded, selection
):
    api.set_response({})
    ref_parameter, format_parameter = (
        build_parameter("ref", "path"),
        build_parameter("as", "path", schema={"enum": ["diff", "patch"]}),
    )
    paths = {
        "/commits/{ref}": {"get": {"operationId": "commit", "parameters": [ref_parameter]}},
        "/commits/{ref}.{as}": {"get": {"parameters": [ref_parameter, format_parameter]}},
        "/commits/{ref}/secrets": {"get": {"parameters": [ref_parameter]}},
    }
    gateway = await run_gateway(run_import(build_document(paths), *selection).config)
    await gateway.create_client("approved", scopes=["read"]).send_tool_call("commit", ref=ref)
    assert [request.path for request in api.requests] == [f"/commits/{ref}"] * is_forwarded


@pytest.mark.parametrize("content", [{}, {"*/*": {}}])
async def test_accept_prefers_json_for_an_undeclared_response_type(run_import, run_gateway, api, content):
    api.set_response({})
    gateway = await run_gateway(
        run_import(build_operation_document(responses={"200": {"content": content}})).config
    )
    await gateway.create_client("approved", scopes=["read"]).call_tool("op")
    assert api.requests[0].headers["Accept"] == "application/json, */*;q=0.5"


def iter_dicts(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from iter_dicts(child)


MUTATED_KEYS = (
    "$ref allOf oneOf type enum items properties required minimum pattern example name in style schema"
)
MUTATED_VALUES = [
    None,
    True,
    -1,
    1e300,
    "",
    "<<",
    "array",
    "#",
    [],
    [None],
    [{}],
    {},
    {"$ref": "#/paths"},
    {"a": []},
]


def test_catalog_imported_from_a_mutated_document_loads(run_import, tmp_path):
    original = Document(SIGNALRAVEN_DOCUMENT, SIGNALRAVEN_DOCUMENT.read_bytes()).data
    site = Site(tmp_path / "site")

    @settings(max_examples=40)
    @given(st.randoms(use_true_random=True))
    def mutate_and_import(random):
        spec = copy.deepcopy(original)
        for part in random.sample(list(iter_dicts(spec))[1:], 25):
            part[random.choice(MUTATED_KEYS.split())] = copy.deepcopy(random.choice(MUTATED_VALUES))
        spec["paths"]["/fine"] = {"get": {}}
        result = run_import(spec, "--force", "--scope", "read")
        site.write_config(result.config)
        assert list(load_snapshot(site.config).tools) == list(result.tools)

    mutate_and_import()


async def test_default_of_a_required_parameter_is_sent(run_import, run_gateway, api):
    api.set_response({})
    parameters = [
        build_parameter("version", required=True, schema={"type": "string", "default": "v2"}),
        build_parameter("optional", schema={"type": "string", "default": "x"}),
        build_parameter("invalid", required=True, schema={"type": "integer", "default": "x"}),
        build_parameter("Accept", "header", required=True, schema={"default": "application/x+json;v=2"}),
    ]
    gateway = await run_gateway(run_import(build_operation_document(parameters=parameters)).config)
    client = gateway.create_client("approved", scopes=["read"])
    await client.call_tool_expecting_error("op")
    await client.call_tool("op", invalid=1)
    await client.call_tool("op", invalid=1, version="v3")
    assert [dict(request.query) for request in api.requests] == [
        {"version": version, "invalid": "1"} for version in ("v2", "v3")
    ]
    assert api.requests[0].headers["Accept"] == "application/x+json;v=2"


async def test_imported_image_tool_returns_a_sample_image(run_import, run_gateway):
    spec = build_operation_document(responses={"200": {"content": {"image/png": {}}}})
    client = (await run_gateway(run_import(spec).config)).create_client("pending", scopes=["read"])
    result = (await client.send_tool_call("op")).result
    assert (result["structuredContent"]["mode"], result["content"][1]["mimeType"]) == ("sample", "image/png")
