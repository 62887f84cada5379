import pytest

from gateway.openapi.pagination import GUESS_NOTE, UNKNOWN_NOTE
from tests.openapi.documents import (
    build_json_content,
    build_object_schema,
    build_operation_document,
    build_parameter,
    build_response_document,
)

ROWS = [{"id": "a"}]
NUMERIC_ID = {"type": "string", "pattern": "^[0-9]+$"}
TIMESTAMP = {"type": "string", "format": "date-time"}


def build_integer_parameter(name, **schema):
    return build_parameter(name, schema={"type": "integer", **schema})


@pytest.mark.parametrize(
    ("parameters", "body", "headers", "paging"),
    [
        (
            [build_integer_parameter("page"), build_integer_parameter("per_page")],
            ROWS,
            [],
            {"limit": "per_page", "page": "page"},
        ),
        ([build_integer_parameter("page", minimum=0, default=1)], ROWS, [], {"page": "page"}),
        ([build_integer_parameter("page", default=0)], ROWS, [], {"page": "page", "first_page": 0}),
        (
            [build_integer_parameter("page") | {"description": "Zero-based."}],
            ROWS,
            [],
            {"page": "page", "first_page": 0},
        ),
        (
            [build_integer_parameter("page")],
            ROWS,
            ["X-Total-Count"],
            {"page": "page", "total_header": "X-Total-Count"},
        ),
        (
            [build_integer_parameter("skip")],
            {"data": ROWS, "meta": {"total": 1}},
            [],
            {"offset": "skip", "total": "meta.total"},
        ),
        ([build_parameter("after")], ROWS, [], {"cursor": "after", "uncertain": True}),
        ([build_parameter("after")], ROWS, ["Link"], {"cursor": "after", "link": True}),
        (
            [build_parameter("after")],
            {"data": ROWS, "more": True},
            [],
            {"cursor": "after", "last_row": "id", "more": "more"},
        ),
        ([build_parameter("after_id")], ROWS, [], {"cursor": "after_id", "last_row": "id"}),
        ([build_parameter("before"), build_integer_parameter("page")], ROWS, [], {"page": "page"}),
        (
            [build_integer_parameter("offset")],
            {"data": ROWS, "more": True},
            [],
            {"offset": "offset", "more": "more"},
        ),
        ([], {"data": ROWS, "has_more": True}, [], {"uncertain": True, "more": "has_more"}),
        ([build_parameter("cursor")], {"ok": True}, [], {"uncertain": True}),
        (
            [build_parameter("starting_after"), build_parameter("ending_before")],
            ROWS,
            [],
            {"cursor": "starting_after", "before": "ending_before", "last_row": "id"},
        ),
        ([build_integer_parameter("since")], ROWS, ["Link"], {"cursor": "since", "link": True}),
        ([build_integer_parameter("since")], ROWS, [], None),
        (
            [build_parameter("cursor")],
            ROWS,
            ["X-Next-Cursor"],
            {"cursor": "cursor", "next_header": "X-Next-Cursor"},
        ),
        (
            [build_parameter("starting_after")],
            {"data": ROWS, "has_more": False},
            [],
            {"cursor": "starting_after", "last_row": "id", "more": "has_more"},
        ),
        (
            [build_integer_parameter("Page"), build_parameter("PageToken")],
            {"calls": ROWS, "next_page_uri": None},
            [],
            {"cursor": "PageToken", "next": "next_page_uri"},
        ),
        (
            [build_parameter("continue")],
            {"items": ROWS, "metadata": {"continue": ""}},
            [],
            {"cursor": "continue", "next": "metadata.continue"},
        ),
        ([build_integer_parameter("page")], {"id": 1}, [], None),
        (
            [build_parameter("cursor")],
            {"ok": True, "data": ROWS},
            [],
            {"cursor": "cursor", "uncertain": True},
        ),
        ([], {"data": ROWS, "total": 1}, [], {"uncertain": True}),
        ([], ROWS, ["X-Total-Count"], {"uncertain": True, "total_header": "X-Total-Count"}),
        ([], {"cats": ROWS, "dogs": ROWS, "more": False}, [], {"uncertain": True, "more": "more"}),
        ([], {"name": "a", "cards": {"data": ROWS, "has_more": False}}, [], None),
        ([build_integer_parameter("per_page")], {"cats": ROWS, "dogs": ROWS}, [], {"uncertain": True}),
        ([build_integer_parameter("size")], {"url": "a"}, [], None),
    ],
)
def test_paging_is_inferred_from_conventional_names(run_import, parameters, body, headers, paging):
    response = build_json_content(example=body) | {"headers": {name: {} for name in headers}}
    assert (
        run_import(build_operation_document(parameters=parameters, responses={"200": response})).tool.get(
            "paging"
        )
        == paging
    )


def test_schema_supplies_paging_fields_missing_from_the_example(run_import):
    schema = build_object_schema(calls={"type": "array"}, nextPageToken={"type": "string"}, region={})
    response = build_json_content(schema=schema, example={"calls": ROWS, "region": "eu"})
    tool = run_import(
        build_operation_document(parameters=[build_parameter("pageToken")], responses={"200": response})
    ).tool
    assert (tool["rows"], tool["paging"]) == ("calls", {"cursor": "pageToken", "next": "nextPageToken"})


def test_path_parameter_is_not_used_for_paging(run_import):
    spec = build_operation_document(
        path="/{page}",
        parameters=[build_integer_parameter("page") | {"in": "path"}],
        responses={"200": build_json_content(example=ROWS)},
    )
    assert "paging" not in run_import(spec).tool


@pytest.mark.parametrize(
    ("parameters", "row", "paging", "notes"),
    [
        ({"after": NUMERIC_ID}, {"id": NUMERIC_ID}, {"cursor": "after", "last_row": "id"}, []),
        (
            {"after": NUMERIC_ID},
            {"user": build_object_schema(id=NUMERIC_ID)},
            {"cursor": "after", "last_row": "user.id"},
            [GUESS_NOTE],
        ),
        (
            {"after": NUMERIC_ID, "before": NUMERIC_ID},
            {"id": NUMERIC_ID},
            {"cursor": "after", "before": "before", "last_row": "id", "by_value": True},
            [GUESS_NOTE],
        ),
        ({"before": TIMESTAMP}, {"at": TIMESTAMP}, {"cursor": "before", "last_row": "at"}, [GUESS_NOTE]),
        (
            {"before": TIMESTAMP},
            {"at": TIMESTAMP, "edited": TIMESTAMP},
            {"cursor": "before", "uncertain": True},
            [UNKNOWN_NOTE],
        ),
        (
            {"cursor": {}},
            {"id": NUMERIC_ID},
            {"cursor": "cursor", "link": True, "uncertain": True},
            [GUESS_NOTE],
        ),
    ],
)
def test_row_schema_shows_the_cursor_and_a_guess_is_listed(run_import, parameters, row, paging, notes):
    result = run_import(
        build_response_document(
            parameters=[build_parameter(name, schema=schema) for name, schema in parameters.items()],
            schema={"type": "array", "items": build_object_schema(**row) | {"required": list(row)}},
        )
    )
    assert result.tool["paging"] == paging
    assert [note for note in (GUESS_NOTE, UNKNOWN_NOTE) if f"{note}.\n  op\n" in result.output] == notes


def test_field_named_like_the_cursor_is_an_uncertain_guess(run_import):
    spec = build_response_document(
        parameters=[build_parameter("after")], example={"data": ROWS, "after": "x"}
    )
    result = run_import(spec)
    assert result.tool["paging"] == {"cursor": "after", "next": "after", "uncertain": True}
    assert GUESS_NOTE in result.output


@pytest.mark.parametrize(
    ("description", "is_capped"),
    [
        ("Returns the 20 most recent incidents.", True),
        ("Returns at most 1,000 values.", True),
        ("Returns the clients. An account has up to 10.", False),
    ],
)
def test_list_with_a_documented_cap_is_uncertain(run_import, description, is_capped):
    spec = build_operation_document(
        description=description, responses={"200": build_json_content(example=ROWS)}
    )
    assert run_import(spec).tool.get("paging") == ({"uncertain": True} if is_capped else None)


@pytest.mark.parametrize("has_more", [True, False])
async def test_write_says_that_rows_follow_but_is_not_repeated(run_import, run_gateway, api, has_more):
    api.set_response(body := {"data": ROWS, "more": has_more})
    spec = build_operation_document(
        "post",
        parameters=[build_integer_parameter("page")],
        responses={"200": build_json_content(example=body)},
    )
    gateway = await run_gateway(run_import(spec, "--writes").config)
    result = await gateway.create_client("approved", scopes=["read"]).call_tool("op")
    assert ("truncation" in result, "next_call" in result) == (has_more, False)


@pytest.mark.parametrize(
    ("example", "body", "is_truncated"),
    [
        ({"teams": ROWS, "next_cursor": ""}, {"team_ids": ["a"], "next_cursor": "b"}, True),
        ({"teams": ROWS, "next_cursor": ""}, {"team_ids": ["a"], "next_cursor": ""}, False),
        ({"teams": ROWS, "has_more": True}, {"teams": [{"id": "a"}, {"id": "a"}], "has_more": True}, True),
    ],
    ids=["rows under another key", "last page under another key", "id that all rows share"],
)
async def test_page_that_contradicts_the_document_is_not_continued(
    run_import, run_gateway, api, example, body, is_truncated
):
    api.set_response(body)
    spec = build_response_document(parameters=[build_parameter("after")], example=example)
    gateway = await run_gateway(run_import(spec).config)
    result = await gateway.create_client("approved", scopes=["read"]).call_tool("op")
    assert ("truncation" in result, "next_call" in result) == (is_truncated, False)
