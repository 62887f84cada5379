"""Generated samples match their schema, are repeatable, and lead from a list to its detail tool."""

import json
import os
import re
import subprocess
import sys

import jsonschema_rs
import pytest

from tests.openapi.documents import (
    build_document,
    build_json_content,
    build_object_schema,
    build_parameter,
    build_ref,
    build_response_document,
)

STRING = {"type": "string"}
NUMERIC_ID = {"type": "string", "pattern": "^[1-9][0-9]*$"}


def build_required_object(**properties):
    return build_object_schema(**properties) | {"required": list(properties)}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": 100},
        {"type": "integer", "exclusiveMaximum": 0},
        {"type": "integer", "minimum": 5, "maximum": 5},
        {"type": "integer", "exclusiveMinimum": 0, "maximum": 1},
        {"type": "integer", "minimum": -1, "exclusiveMaximum": 0},
        {"type": "integer", "minimum": 1000, "multipleOf": 60},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": "string", "minLength": 40},
        {"type": "string", "maxLength": 2},
        *({"type": "string", "format": name} for name in ("date-time", "time", "uuid", "email", "uri")),
        *(STRING | {"pattern": each} for each in ("^[CD][A-Z0-9]{8,}$", "^/v1/[^/]+/x$", r"^\w{3}:\d+$")),
        {"type": "string", "format": "uri", "example": "not a URI"},
        {"type": "integer", "example": "7", "default": "8"},
        {"type": "string", "enum": [None, "a"]},
        {"type": "array", "minItems": 5, "uniqueItems": True, "items": {"type": "integer"}},
        {"type": "array", "minItems": 2, "items": {"const": 1}},
        {"type": "array", "uniqueItems": True, "items": {"enum": ["a", "b"]}},
        {"type": "array", "maxItems": 0, "items": {"type": "integer"}},
        {"oneOf": [{"type": "null"}, build_required_object(id=STRING)]},
        {"oneOf": [{"const": 1}, {"enum": [1]}, {"const": 2}]},
        build_object_schema(a=STRING, b=STRING) | {"anyOf": [{"required": ["a"]}]},
        build_required_object(a=STRING) | {"example": {"b": 1}},
        json.loads(
            '{"type":"object","required":["a"],"properties":{"a":' * 14 + '{"type":"string"}' + "}}" * 14
        ),
    ],
    ids=lambda schema: json.dumps(schema)[:80],
)
def test_generated_value_matches_its_schema(run_import, schema):
    value = run_import(build_response_document(schema=build_object_schema(a=schema))).fixture["a"]
    jsonschema_rs.validate(schema, value, validate_formats=True)


def test_recursive_value_keeps_its_required_fields(run_import):
    node = build_object_schema(name=STRING, parent=build_ref("Node")) | {"required": ["name"]}
    spec = build_response_document({"Node": node}, schema=build_ref("Node"))
    assert list(run_import(spec).fixture["parent"]) == ["name"]


@pytest.mark.parametrize(
    "schema",
    [
        STRING | {"pattern": "^(((a{900}){900}){900})$"},
        STRING | {"pattern": r"^\p{Lu}\d$"},
        STRING | {"minLength": 10**12},
        {"type": "array", "minItems": 10**12},
        {"type": "number", "multipleOf": 0, "minimum": 1e308},
        build_required_object(next=build_ref("A")),
        {"oneOf": [{"allOf": [build_ref("A")]}]},
    ],
    ids=json.dumps,
)
def test_schema_without_a_small_value_does_not_stop_the_import(run_import, schema):
    assert run_import(build_response_document({"A": schema}, schema=build_ref("A"))).tool["name"] == "op"


def test_values_suit_their_field_names(run_import):
    patterns = {
        "currency": "usd",
        "contactEmail": r".+@example\.(com|net|org)",
        "created_at": r"2025-\d\d-\d\dT.*Z",
        "avatar_url": r"https://example\.com/.+",
        "first_name": "[A-Z][a-z]+",
    }
    spec = build_response_document(schema=build_object_schema(**dict.fromkeys(patterns, STRING)))
    row = run_import(spec).fixture
    assert {name: row[name] for name in patterns if not re.fullmatch(patterns[name], row[name])} == {}


def test_generated_rows_are_distinct(run_import):
    row = build_object_schema(id={"type": "integer", "example": 7}, state={"enum": ["open", "closed"]})
    rows = run_import(build_response_document(schema={"type": "array", "items": row})).fixture
    assert (len({row["id"] for row in rows}), [row["state"] for row in rows]) == (
        3,
        ["open", "closed", "open"],
    )


def test_sample_is_the_same_in_every_process(run_import, tmp_path):
    row = build_object_schema(
        name=STRING, code=STRING | {"pattern": "^X[^a-f]{20}$"}, size={"type": "number"}
    )
    result = run_import(build_response_document(schema=row))
    first_sample = result.fixture
    command = ["import-openapi", tmp_path / "api.json", "--out", result.directory, "--force"]
    subprocess.run(
        [sys.executable, "-m", "gateway", *command], env=os.environ | {"PYTHONHASHSEED": "1"}, check=True
    )
    assert result.fixture == first_sample


@pytest.mark.parametrize("wrapper_key", [None, "member"])
@pytest.mark.parametrize(
    ("placeholder", "field"), [("id", "id"), ("member", "id"), ("member_login", "login")]
)
async def test_each_listed_id_finds_its_own_record(
    run_import, run_gateway, api, wrapper_key, placeholder, field
):
    row_schema = build_required_object(id=NUMERIC_ID, login=STRING, name=STRING)
    detail_schema = build_object_schema(**{wrapper_key: row_schema}) if wrapper_key else row_schema
    list_response = build_json_content(schema={"type": "array", "items": row_schema})
    detail = {
        "operationId": "detail",
        "parameters": [build_parameter(placeholder, "path", schema=row_schema["properties"][field])],
        "responses": {"200": build_json_content(schema=detail_schema)},
    }
    paths = {
        "/members": {"get": {"operationId": "list", "responses": {"200": list_response}}},
        f"/members/{{{placeholder}}}": {"get": detail},
    }
    gateway = await run_gateway(run_import(build_document(paths)).config)
    client = gateway.create_client("pending", scopes=["read"])
    rows = (await client.call_tool("list"))["data"]
    for value, row in [*((row[field], row) for row in rows), ("404", rows[0])]:
        result = await client.call_tool("detail", **{placeholder: value})
        assert row.items() <= result.get(wrapper_key, result).items()
    assert (len(rows), api.requests) == (3, [])


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "integer"}, "7"),
        (STRING, None),
        ({"enum": ["open"]}, "new"),
        (STRING | {"format": "date-time"}, "yesterday"),
        (build_required_object(id=NUMERIC_ID), {}),
        ({"type": "object", "required": ["undeclared"]}, {}),
        (build_object_schema(id=STRING) | {"additionalProperties": False}, {"extra": 1}),
        ({"type": "array", "items": build_required_object(id=NUMERIC_ID)}, [{"id": "x"}, {"id": "1"}]),
        ({"oneOf": [{"type": "null"}, build_required_object(id=STRING)]}, {"id": 1}),
    ],
    ids=json.dumps,
)
def test_only_the_invalid_part_of_an_example_is_replaced(run_import, schema, value):
    schema = build_object_schema(name=STRING, part=schema)
    body = run_import(build_response_document(schema=schema, example={"name": "Ann", "part": value})).fixture
    jsonschema_rs.validate(schema, body, validate_formats=True)
    assert (body["name"], "part" in body) == ("Ann", True)


def test_repair_keeps_the_rows_and_the_cursor_that_the_example_shows(run_import):
    rows = {"type": "array", "items": STRING}
    spec = build_response_document(
        parameters=[build_parameter("cursor")],
        schema=build_required_object(messages=rows, pins=rows) | {"additionalProperties": False},
        example={"messages": ["a"], "next_cursor": "b"},
    )
    tool = run_import(spec).tool
    assert (tool["rows"], tool["paging"]) == ("messages", {"cursor": "cursor", "next": "next_cursor"})
