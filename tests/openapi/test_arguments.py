import pytest

from tests.openapi.documents import (
    build_document,
    build_json_content,
    build_object_schema,
    build_operation_document,
    build_parameter,
    build_ref,
    build_request_document,
)

STRING_SCHEMA = {"type": "string"}
UPLOAD_MEDIA_TYPES = ("multipart/form-data", "application/json")
UPLOAD_MEDIA = {
    "schema": build_object_schema(file=STRING_SCHEMA | {"format": "binary"}) | {"required": ["file"]}
}


def test_operation_inherits_and_overrides_path_item_parameters(run_import):
    path_item = {
        "parameters": [build_parameter("a"), build_parameter("b")],
        "get": {"parameters": [build_parameter("b", schema_type="integer", required=True)]},
    }
    assert run_import(build_document({"/things/{undeclared}": path_item})).tool["arguments"] == {
        "undeclared": {"schema": STRING_SCHEMA},
        "a": {"schema": STRING_SCHEMA},
        "b": {"required": True, "schema": {"type": "integer"}},
    }


def test_body_field_is_prefixed_only_on_a_name_collision(run_import):
    body = build_object_schema(id=STRING_SCHEMA, note=STRING_SCHEMA, created={"readOnly": True}) | {
        "required": ["note", "created"]
    }
    spec = build_operation_document(
        "put",
        "/things/{id}",
        parameters=[build_parameter("$top")],
        requestBody=build_json_content(schema=body),
    )
    assert run_import(spec, "--writes").tool["arguments"] == {
        "id": {"schema": STRING_SCHEMA},
        "top": {"schema": STRING_SCHEMA, "in": "query", "name": "$top"},
        "body_id": {"schema": STRING_SCHEMA, "in": "body", "name": "id"},
        "note": {"required": True, "schema": STRING_SCHEMA},
    }


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": STRING_SCHEMA},
        {"type": "object"},
        build_object_schema(a=STRING_SCHEMA) | {"additionalProperties": STRING_SCHEMA},
        build_object_schema(a=STRING_SCHEMA)
        | {"oneOf": [build_object_schema(b=STRING_SCHEMA), build_object_schema(c=STRING_SCHEMA)]},
        build_object_schema(schema_type=STRING_SCHEMA) | {"discriminator": {"propertyName": "kind"}},
    ],
)
def test_body_that_cannot_be_split_into_fields_is_one_argument(run_import, schema):
    arguments = run_import(build_request_document(schema), "--writes").tool["arguments"]
    assert {name: argument["in"] for name, argument in arguments.items()} == {"body": "whole_body"}


def test_body_fields_are_merged_across_all_of(run_import):
    base = build_object_schema(a=STRING_SCHEMA) | {"discriminator": {"propertyName": "a"}}
    body = {
        "allOf": [
            build_ref("Base"),
            build_object_schema(a={"maxLength": 3}, b=STRING_SCHEMA) | {"required": ["a"]},
        ]
    }
    assert run_import(build_request_document(body, Base=base), "--writes").tool["arguments"] == {
        "a": {"required": True, "schema": {"type": "string", "maxLength": 3}},
        "b": {"schema": STRING_SCHEMA},
    }


@pytest.mark.parametrize(
    "unsafe_parameter",
    [
        build_parameter("X-Workspace-Id", "header"),
        build_parameter("bad header", "header"),
        build_parameter("sid", "cookie"),
        build_parameter("key"),
        build_parameter("shared_key"),
        build_parameter("X-AuthToken", "header"),
        build_parameter("access_token"),
        build_parameter("_method"),
        build_parameter("X-Act-As", "header"),
        build_parameter("apiKey"),
        build_parameter("token", description="Authentication token bearing the required scopes."),
        build_parameter("ids", style="tabDelimited"),
    ],
    ids=lambda unsafe_parameter: unsafe_parameter["name"],
)
def test_unsafe_optional_parameter_is_omitted_with_a_note(run_import, unsafe_parameter):
    spec = build_operation_document(
        parameters=[
            unsafe_parameter,
            build_parameter("Authorization", "header"),
            build_parameter("If-Match", "header"),
        ]
    )
    key = {"type": "apiKey", "in": "query", "name": "key"}
    spec["x-shared"] = key | {"name": "shared_key"}
    spec["components"]["securitySchemes"] = {"a": key, "b": {"$ref": "#/x-shared"}, "c": {"$ref": "c.yaml"}}
    result = run_import(spec)
    assert result.tool["arguments"] == {"If-Match": {"schema": STRING_SCHEMA, "in": "header"}}
    assert f"parameter {unsafe_parameter['name']!r} is left out" in result.output


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (
            build_operation_document(parameters=[build_parameter("X-User", "header", required=True)]),
            "header parameter 'X-User'",
        ),
        (
            build_operation_document(parameters=[build_parameter("sid", "cookie", required=True)]),
            "sends no cookies",
        ),
        (
            build_operation_document(path="/{a}", parameters=[build_parameter("a", "path", style="matrix")]),
            "style 'matrix'",
        ),
        (
            build_operation_document(parameters=[{"name": "a", "in": "formData"}]),
            "a parameter needs a name and an 'in'",
        ),
        (build_operation_document(requestBody=build_json_content() | {"required": True}), "a body on a GET"),
        (
            build_operation_document("post", requestBody={"content": {"multipart/form-data": {}}}),
            "is multipart/form-data",
        ),
        (build_request_document({"type": "string", "format": "binary"}), "a file upload"),
        (
            build_operation_document(
                "post", requestBody={"content": dict.fromkeys(UPLOAD_MEDIA_TYPES, UPLOAD_MEDIA)}
            ),
            "a file upload",
        ),
        (
            build_request_document(
                build_object_schema(**{f"f{index}": STRING_SCHEMA for index in range(5000)})
            ),
            "more than 40 kB",
        ),
        (build_operation_document(responses={"200": {"content": {"image/tiff": {}}}}), "image/tiff"),
        (
            build_operation_document(
                responses={"200": {"content": {"application/pdf": {}}}, "202": build_json_content()}
            ),
            "application/pdf",
        ),
        (build_operation_document(responses={"302": {}}), "a redirect"),
        (build_operation_document("head"), "the method HEAD"),
        (build_operation_document(path="/a/../admin"), "its path is not valid"),
        (build_operation_document(path="/a?b=1"), "its path is not valid"),
        (build_operation_document(security=[{"oauth": ['a"b']}]), "its scope is not valid"),
        (build_document({"/a": {"$ref": "a.yaml"}}), "'a.yaml'"),
        (build_document({"/a": {"delete": {"$ref": "a.yaml"}}}), "'a.yaml'"),
        (build_document({"/a": {"delete": None}}), "does not describe it"),
        (
            build_request_document({"allOf": [build_ref("Gone"), build_object_schema(a=STRING_SCHEMA)]}),
            "has no target",
        ),
        (
            build_operation_document(parameters=[build_parameter("X-Act-As", "header", required=True)]),
            "--allow-header",
        ),
        (build_document({}) | {"webhooks": {"ping": {}}}, "a request from the API"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_operation_is_reported_and_others_are_imported(run_import, spec, reason):
    result = run_import(spec | {"paths": spec["paths"] | {"/fine": {"get": {}}}}, "--writes")
    assert list(result.tools) == ["get_fine"]
    assert reason in result.output
    assert reason in (result.directory / "tools.yaml").read_text().partition("# Left out:")[2]


def test_token_parameter_that_is_not_a_credential_is_kept(run_import):
    spec = build_operation_document(
        parameters=[build_parameter("token", description="The invitation to look up.")]
    )
    assert list(run_import(spec).tool["arguments"]) == ["token"]


def test_credential_form_field_is_omitted(run_import):
    form = build_object_schema(token=STRING_SCHEMA | {"description": "Auth token."}, password=STRING_SCHEMA)
    spec = build_operation_document(
        "post", requestBody={"content": {"application/x-www-form-urlencoded": {"schema": form}}}
    )
    assert list(run_import(spec, "--writes").tool["arguments"]) == ["password"]


def test_header_can_be_allowed_or_declared_fixed(run_import):
    headers = [build_parameter(name, "header", required=True) for name in ("X-Page-Token", "X-Region")]
    result = run_import(
        build_operation_document(parameters=headers),
        "--allow-header",
        "x-page-token",
        "--fixed-header",
        "X-Region",
    )
    assert (list(result.tool["arguments"]), result.tool["allow_headers"]) == (
        ["X-Page-Token"],
        ["X-Page-Token"],
    )
    assert "headers: {X-Region: " in result.output


def test_routing_header_cannot_be_allowed(run_import):
    spec = build_operation_document(parameters=[build_parameter("X-Forwarded-For", "header")])
    assert "arguments" not in run_import(spec, "--allow-header", "X-Forwarded-For").tool


def test_operator_in_a_parameter_name_becomes_a_suffix(run_import):
    date_parameters = [build_parameter(f"Due{operator}") for operator in ("", "<", ">", ">=")]
    arguments = run_import(
        build_operation_document(
            parameters=[*date_parameters, build_parameter("size<", schema_type="integer")]
        )
    ).tool["arguments"]
    assert {name: argument.get("name") for name, argument in arguments.items()} == {
        "Due": None,
        "Due_before": "Due<",
        "Due_after": "Due>",
        "Due_on_or_after": "Due>=",
        "size_below": "size<",
    }


@pytest.mark.parametrize(
    ("path", "fields", "slashes"),
    [
        ("/files/{filepath}", {}, "keep"),
        ("/files/{key+}", {}, "keep"),
        ("/files/{name}/raw", {"x-multi-segment": True}, "keep"),
        ("/files/{file_path}", {"description": "The URL-encoded path."}, "encode"),
        ("/files/{path}/raw", {}, "encode"),
        ("/branches/{branch}", {}, "encode"),
        ("/files/{id}", {}, None),
        ("/files/{path}", {"schema": {"type": "integer"}}, None),
    ],
)
def test_slashes_is_set_only_for_file_paths_and_git_refs(run_import, path, fields, slashes):
    name = path.partition("{")[2].partition("}")[0]
    [argument] = (
        run_import(build_operation_document(path=path, parameters=[build_parameter(name, "path", **fields)]))
        .tool["arguments"]
        .values()
    )
    assert argument.get("slashes") == slashes


def test_sort_parameter_sets_names_fields(run_import):
    arguments = run_import(
        build_operation_document(parameters=[build_parameter("sortBy"), build_parameter("state")])
    ).tool["arguments"]
    assert [name for name, argument in arguments.items() if argument.get("names_fields")] == ["sortBy"]


def test_operations_that_differ_only_in_fragment_are_reported_separately(run_import):
    result = run_import(build_document({"/a#one": {"head": {}}, "/a#two": {"head": {}}}), "--writes")
    assert "  HEAD /a#one\n  HEAD /a#two\n" in result.output


@pytest.mark.parametrize("name", ["token", "X-Auth-Token"])
def test_required_credential_header_is_left_to_the_gateway(run_import, name):
    header = build_parameter(name, "header", required=True, description="Your access token.")
    spec = build_operation_document(parameters=[header])
    result = run_import(spec)
    assert ("arguments" in result.tool, f"header: {name}, value:" in result.output) == (False, True)
    assert list(run_import(spec, "--force", "--allow-header", name).tool["arguments"]) == [name]
