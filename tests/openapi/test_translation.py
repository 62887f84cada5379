import json

import jsonschema_rs
import pytest

from tests.openapi.documents import build_object_schema, build_ref, build_request_document

STRING_SCHEMA = {"type": "string"}


@pytest.fixture
def import_schema(run_import):
    def import_schema(schema, **schemas):
        return run_import(build_request_document(build_object_schema(a=schema), **schemas), "--writes").tool[
            "arguments"
        ]["a"]["schema"]

    return import_schema


@pytest.mark.parametrize(
    ("openapi_schema", "expected"),
    [
        (STRING_SCHEMA | {"nullable": True}, {"type": ["string", "null"]}),
        ({"enum": ["a"], "nullable": True}, {"enum": ["a", None]}),
        ({"allOf": [STRING_SCHEMA], "nullable": True}, {"type": ["string", "null"]}),
        ({"oneOf": [STRING_SCHEMA], "nullable": True}, {"anyOf": [STRING_SCHEMA, {"type": "null"}]}),
        ({"minimum": 1, "exclusiveMinimum": True}, {"exclusiveMinimum": 1}),
        ({"maximum": 1, "exclusiveMaximum": False}, {"maximum": 1}),
        ({"exclusiveMinimum": 0}, {"exclusiveMinimum": 0}),
        ({"minimum": 1e-7, "maximum": 1.7976931348623157e308}, {"minimum": 1e-7}),
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"type": "array", "prefixItems": [STRING_SCHEMA], "items": False}, {"type": "array", "items": {}}),
        ({"patternProperties": {"^a": STRING_SCHEMA}, "additionalProperties": False}, {}),
        (build_object_schema(b=True), build_object_schema(b={})),
        (
            build_object_schema(default=STRING_SCHEMA, nullable=STRING_SCHEMA),
            build_object_schema(default=STRING_SCHEMA, nullable=STRING_SCHEMA),
        ),
        (STRING_SCHEMA | {"enum": [7, True]}, STRING_SCHEMA | {"enum": ["7", "true"]}),
        (STRING_SCHEMA | {"const": 2}, STRING_SCHEMA | {"const": "2"}),
        ({"type": ["string", "null"], "enum": [1, None]}, {"type": ["string", "null"], "enum": ["1", None]}),
        (STRING_SCHEMA | {"x-mcp-header": "A", "xml": {}, "$schema": "x", "$defs": {}}, STRING_SCHEMA),
        ({"type": "String", "pattern": "(", "minLength": "1", "required": True}, STRING_SCHEMA),
        ({"type": "int", "enum": []}, {}),
    ],
    ids=json.dumps,
)
def test_openapi_schema_is_translated_to_json_schema(import_schema, openapi_schema, expected):
    assert import_schema(openapi_schema) == expected


def test_recursive_schema_is_truncated_and_accepts_deep_values(import_schema):
    node = build_object_schema(name=STRING_SCHEMA, next={"oneOf": [build_ref("Node"), build_ref("Leaf")]}) | {
        "additionalProperties": False
    }
    schema = import_schema(
        build_ref("Node"), Node=node, Leaf=build_object_schema(leaf=STRING_SCHEMA) | {"required": ["leaf"]}
    )
    assert "$ref" not in json.dumps(schema)
    assert jsonschema_rs.is_valid(schema, {"next": {"next": {"next": {"leaf": "x"}}}})
    assert jsonschema_rs.is_valid(schema, {"next": {"leaf": "x"}})
    assert not jsonschema_rs.is_valid(schema, {"name": 1})


@pytest.mark.parametrize(
    "build_level",
    [
        lambda child: build_object_schema(**dict.fromkeys("abcdefghij", child)),
        lambda child: {"allOf": [child] * 2},
        lambda child: {"oneOf": [child] * 10},
        lambda child: {"type": "array", "minItems": 10**9, "items": child},
    ],
    ids=["properties", "allOf", "oneOf", "items"],
)
def test_exponentially_expanding_references_yield_a_bounded_tool(run_import, build_level):
    spec = build_request_document(
        build_ref("S0"),
        S60=STRING_SCHEMA,
        **{f"S{index}": build_level(build_ref(f"S{index + 1}")) for index in range(60)},
    )
    operation = spec["paths"]["/things"]["post"]
    operation["responses"] = {"200": operation["requestBody"]}
    result = run_import(spec, "--writes")
    assert max(len(json.dumps(result.tool)), len(json.dumps(result.fixture))) < 50_000
