"""`check` on the catalog as a whole, and on invalid combinations of a tool's keys."""

import pytest

from tests.openapi.cli_runner import run_cli

TOOL = {"name": "t", "description": "d", "scope": "s", "path": "/t", "sample": {"file": "icp.json"}}


def run_check(site, *tools):
    site.write_tools(list(tools))
    result = run_cli("check", "--config", site.config)
    return result.exit_code, result.output


def create_header_argument(name, **fields):
    return {"in": "header", "name": name, **fields}


def test_a_catalog_without_any_tool_is_an_error(site):
    exit_code, output = run_check(site)
    assert (exit_code, f"{site.tools}: the catalog has no tools" in output) == (1, True)


def test_one_file_of_several_may_be_empty(site):
    site.write_config({"tools": ["tools.yaml", "tools-intelligence.yaml"]})
    assert run_check(site)[0] == 0


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ({"content_type": "application/xml"}, "content_type: write application/json"),
        ({"content_type": "application/json\r\nA: b"}, "content_type: write application/json"),
        ({"accept": "json"}, "accept: write a media type"),
        ({"accept": "application/json\r\nA: b"}, "accept: write a media type"),
        (
            {"arguments": {"a": create_header_argument("X-Mode"), "b": create_header_argument("x-mode")}},
            "already sets 'x-mode'",
        ),
        ({"arguments": {"access_token": {}}}, "may not set the parameter 'access_token'"),
        ({"arguments": {"a": {"name": "_method"}}}, "may not set the parameter '_method'"),
        (
            {"arguments": {"a": create_header_argument("X-Mode", style="pipeDelimited")}},
            "only a query argument has a style",
        ),
        ({"arguments": {"a": {"slashes": "keep"}}}, "only a path argument"),
        ({"arguments": {"a": create_header_argument("X-Page-Token")}}, "`allow_headers`"),
        (
            {"arguments": {"a": create_header_argument("Cookie")}, "allow_headers": "Cookie"},
            "may not set the header",
        ),
        ({"arguments": {"a": {}}, "paging": {"cursor": "a"}}, "where the next cursor is"),
        ({"arguments": {"a": {}}, "paging": {"page": "a"}}, "`type: integer`"),
        ({"paging": {"link": True}}, "name the argument"),
        (
            {"arguments": {"a": {}}, "paging": {"cursor": "a", "last_row": "b"}, "fields": "id"},
            "`fields` removes",
        ),
        ({"reply": "text"}, "one JSON string"),
        ({"arguments": {"a": {"schema": {"patternProperties": {"(?!a)": {}}}}}}, "lookaround"),
    ],
)
def test_an_invalid_tool_reports_one_problem(site, keys, expected_message):
    exit_code, output = run_check(site, TOOL | keys)
    assert (exit_code, expected_message in output, "1 problem found" in output) == (1, True, True), output


@pytest.mark.parametrize(
    ("name", "exit_code"),
    [
        *((name, 1) for name in ("accessToken", "clientSecret", "X-RapidAPI-Key", "X-App-Key")),
        *((name, 1) for name in ("X-SessionId", "X-UserEmail")),
        *((name, 0) for name in ("Idempotency-Key", "X-Tokenizer", "X-App-Version")),
    ],
)
def test_a_credential_header_is_detected_without_word_separators(site, name, exit_code):
    assert run_check(site, TOOL | {"arguments": {"a": create_header_argument(name)}})[0] == exit_code


@pytest.mark.parametrize(
    ("name", "exit_code"), [("X-Other", 0), ("X_Mode", 1), ("Host", 1), ("Authorization", 1)]
)
def test_an_upstream_header_must_not_collide_with_an_argument_or_a_reserved_header(site, name, exit_code):
    site.write_config({"upstream": {"headers": {name: "1"}}})
    assert run_check(site, TOOL | {"arguments": {"a": create_header_argument("X-Mode")}})[0] == exit_code
