import json

import pytest

from tests.openapi.documents import (
    build_json_content,
    build_object_schema,
    build_operation_document,
    build_parameter,
    build_ref,
    build_response_document,
)

ROW_SCHEMA = build_object_schema(id={"type": "integer", "example": 7})
HAL_RESPONSE = {"content": {"application/hal+json": {"example": {"id": 4}}}}


@pytest.mark.parametrize(
    ("spec", "fixture"),
    [
        (build_response_document(schema=ROW_SCHEMA, example={"id": 1}), {"id": 1}),
        (
            build_response_document(
                {"E": {"value": {"id": 2}}}, schema=ROW_SCHEMA, examples={"a": build_ref("E")}
            ),
            {"id": 2},
        ),
        (build_response_document(schema=ROW_SCHEMA, example='{"id": 3}'), {"id": 3}),
        (build_response_document(schema={"type": "string"}, example="3"), "3"),
        (build_response_document(example=False), False),
        (build_response_document(schema=ROW_SCHEMA, examples={"a": {"externalValue": "a.json"}}), {"id": 7}),
        (build_response_document(schema=ROW_SCHEMA, example={"id": "x" * 100_000}), {"id": 7}),
        (build_response_document(schema=ROW_SCHEMA, example=json.loads("[" * 150 + "]" * 150)), {"id": 7}),
        (build_response_document(example={"data": [], "_meta": {"mode": "live"}}), {"data": []}),
        (
            build_response_document(
                schema=build_object_schema(a=ROW_SCHEMA, password={"type": "string", "writeOnly": True})
            ),
            {"a": {"id": 7}},
        ),
        (
            build_response_document(
                {"T": build_object_schema(kids={"items": build_ref("T")})}, schema=build_ref("T")
            ),
            {"kids": []},
        ),
        (build_response_document(schema={"allOf": [ROW_SCHEMA | {"example": {"id": 1}}]}), {"id": 1}),
        (
            build_response_document(
                schema={"allOf": [ROW_SCHEMA | {"example": {"id": 1}}, build_object_schema(n={"example": 2})]}
            ),
            {"id": 7, "n": 2},
        ),
        (
            build_response_document(
                {"A": {"allOf": [ROW_SCHEMA, build_object_schema(n={})], "example": {"id": 1, "n": 2}}},
                schema=build_ref("A"),
            ),
            {"id": 1, "n": 2},
        ),
        (
            build_response_document(
                schema={"type": "integer", "minimum": 5, "exclusiveMinimum": True, "maximum": 6}
            ),
            6,
        ),
        (
            build_operation_document(
                responses={"202": build_json_content(example={"queued": True}), "200": HAL_RESPONSE}
            ),
            {"id": 4},
        ),
        (build_operation_document(responses={"200": {}, "201": HAL_RESPONSE}), {"id": 4}),
        (build_operation_document(responses={"204": {}}), None),
    ],
)
def test_sample_comes_from_a_usable_example_or_else_the_schema(run_import, spec, fixture):
    assert run_import(spec).fixture == fixture


@pytest.mark.parametrize(
    ("body", "rows", "is_paged"),
    [
        ([{}], None, True),
        ({"data": [{}], "included": []}, None, True),
        ({"items": [{}], "warnings": []}, "items", True),
        ({"totalCount": 1, "pets": [{}]}, "pets", True),
        ({"query": "a", "took": 1, "total": 1, "users": [{}]}, "users", True),
        ({"status": "ok", "items": [{}]}, "items", True),
        ({"name": "Rex", "tags": [{}]}, None, False),
        ({"id": 1, "total": 30, "items": [{}]}, None, False),
        ({"total": 2, "cats": [], "dogs": []}, None, False),
        ({"things": [{}], "owners": []}, "things", True),
        ({"id": 1, "title": "Sales", "data": [{}]}, ".", False),
    ],
)
def test_rows_and_paging_are_set_only_if_unambiguous(run_import, body, rows, is_paged):
    parameters = [build_parameter(name, schema_type="integer") for name in ("pageSize", "$skip")]
    tool = run_import(build_response_document(parameters=parameters, example=body)).tool
    assert tool.get("rows") == rows
    assert tool.get("paging", {}).get("offset") == ("skip" if is_paged else None)


@pytest.mark.parametrize(
    ("schema", "is_paged"),
    [({"type": "number"}, True), ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, True), ({}, False)],
)
def test_only_a_numeric_parameter_can_be_the_limit(run_import, schema, is_paged):
    tool = run_import(
        build_response_document(parameters=[build_parameter("limit", schema=schema)], example=[{}])
    ).tool
    assert tool.get("paging") == ({"limit": "limit", "uncertain": True} if is_paged else None)


@pytest.mark.parametrize(
    ("sibling_fields", "rows"),
    [
        ({}, "items"),
        ({"totalCount": 1, "nextPageToken": "a"}, "items"),
        ({"meta": {"total": 1}, "success": True}, "items"),
        ({"name": "Rex"}, None),
        ({"card": "1234", "total": 149.5}, None),
        ({"login": "ann", "links": {}, "meta": {}}, None),
    ],
)
def test_without_paging_parameters_rows_requires_only_envelope_siblings(run_import, sibling_fields, rows):
    spec = build_response_document(
        parameters=[build_parameter("page_id")], example=sibling_fields | {"items": [{}]}
    )
    assert run_import(spec).tool.get("rows") == rows


@pytest.mark.parametrize(
    ("path", "body", "rows"),
    [
        ("/jobs/{name}", {"metadata": {}, "steps": [{}]}, None),
        ("/job", {"kind": "Job", "metadata": {}, "steps": [{}]}, None),
        ("/jobs", {"kind": "JobList", "apiVersion": "1", "metadata": {}, "items": [{}]}, "items"),
        ("/jobs/{name}", {"total": 1, "steps": [{}]}, "steps"),
    ],
)
def test_record_that_contains_a_list_is_not_a_page(run_import, path, body, rows):
    assert (
        run_import(
            build_operation_document(path=path, responses={"200": build_json_content(example=body)})
        ).tool.get("rows")
        == rows
    )


@pytest.mark.parametrize(
    ("content", "response_format", "fixture"),
    [
        ({"text/csv": {"example": "a,b"}}, "text", "a,b"),
        ({"application/xml": {"schema": ROW_SCHEMA}}, "text", "Sample text."),
        ({"application/octet-stream": {}}, "text", "Sample text."),
        ({"*/*": {"schema": {"type": "string"}}}, "auto", "Sample text."),
        ({"*/*": {"schema": ROW_SCHEMA}}, None, {"id": 7}),
        ({"text/html": {}, "application/json": {"schema": ROW_SCHEMA}}, None, {"id": 7}),
        ({}, "auto", None),
    ],
)
def test_response_format_follows_the_declared_media_type(run_import, content, response_format, fixture):
    result = run_import(build_operation_document(responses={"200": {"content": content}}))
    assert (result.tool.get("reply"), result.fixture) == (response_format, fixture)


@pytest.mark.parametrize(
    ("body", "is_single_record"), [({"id": 1}, True), ([{"id": 1}], False), ({"name": "a"}, False)]
)
def test_single_record_read_sets_sample_one(run_import, body, is_single_record):
    tool = run_import(
        build_operation_document(path="/jobs/{id}", responses={"200": build_json_content(example=body)})
    ).tool
    assert tool["sample"].get("one", False) == is_single_record


def test_returns_has_the_first_twelve_described_fields(run_import):
    row = build_object_schema(
        plain={}, **{f"f{index}": {"description": f"Field {index}."} for index in range(30)}
    )
    tool = run_import(
        build_response_document(schema=build_object_schema(items={"type": "array", "items": row}))
    ).tool
    assert tool["returns"] == {f"f{index}": f"Field {index}." for index in range(12)}


@pytest.mark.parametrize(
    ("properties", "success"),
    [
        ({"ok": {"type": "boolean", "enum": [True]}}, {"ok": True}),
        ({"ok": {"type": "boolean"}}, {"ok": True}),
        ({"status": {"const": "success"}}, {"status": "success"}),
        ({"success": {"type": "boolean"}, "error": {"type": "string"}}, {"success": True}),
        ({"success": {"type": "boolean"}}, None),
        ({"id": {"type": "string"}, "success": {"type": "boolean"}, "error": {"type": "string"}}, None),
        ({"status": {"enum": ["ok", "degraded"]}}, None),
    ],
)
def test_success_is_inferred_only_from_a_status_of_the_request(run_import, properties, success):
    spec = build_response_document(schema=build_object_schema(**properties))
    assert run_import(spec).tool.get("success") == success
