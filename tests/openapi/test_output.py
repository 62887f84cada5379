from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gateway.common.document import Document
from gateway.openapi.output import ImportedTool, render_tool
from tests.openapi.documents import (
    build_document,
    build_object_schema,
    build_operation_document,
    build_parameter,
    build_request_document,
    build_response_document,
)


def test_catalog_yaml_format(run_import):
    spec = build_operation_document(
        path="/pets/{id}",
        operationId="getPet",
        summary="Get a pet",
        deprecated=True,
        description="Finds one [pet](https://docs.example/pets).\n\n" + "It is quick about it. " * 5,
        parameters=[
            build_parameter("id", "path", "integer", description="Its id."),
            build_parameter("sid", "cookie"),
        ],
    )
    expected = """\
# Imported from api.json. Edit it freely; docs/reference/tools.md explains the keys.
envelope: none
large_integers: string
tools:
  # Note: the cookie parameter 'sid' is left out: the gateway sends no cookies.
  - name: get_pet
    title: Get a pet
    description: >-
      Deprecated. Finds one pet. It is quick about it. It is quick about it. It is quick about it. It
      is quick about it. It is quick about it.
    scope: read
    path: /pets/{id}
    arguments:
      id:
        description: Its id.
        schema: {type: integer}
    sample:
      file: get_pet.json
"""
    assert (run_import(spec).directory / "tools.yaml").read_text() == expected


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text())
@example("<<")
@example("1e5")
@example("tRuE")
@example("a\u202eb\u200b\xad\\")
@example("a: b\n- c # d\u2028e\x85")
@example(" word" * 40 + " ")
def test_any_string_round_trips_as_key_and_value(text):
    entry = {"description": text, "schema": {"enum": [text], "properties": {text: {"const": text}}}}
    rendered = f"tools:\n{render_tool(ImportedTool('GET /a', entry, None, []))}".encode()
    assert Document(Path("tools.yaml"), rendered).data == {"tools": [entry]}
    assert rendered.decode().replace("\n", "").isprintable()


def test_value_that_cannot_round_trip_excludes_only_its_operation(run_import):
    spec = build_request_document(build_object_schema(a={"enum": [1e200]}))
    spec["paths"]["/fine"] = {"get": {}}
    result = run_import(spec, "--writes")
    assert list(result.tools) == ["get_fine"]
    assert "cannot be written in a catalog's YAML.\n  POST /things" in result.output


def test_document_text_cannot_inject_terminal_escapes_or_yaml(run_import):
    control_sequence = "\x1b[2J\u202e\n  - name: extra"
    spec = build_document(
        {f"/a{control_sequence}": {"head": {}}, "/b": {"get": {"summary": f"Hi\U000e0041{control_sequence}"}}}
    )
    result = run_import(spec | {"servers": [{"url": f"https://a{control_sequence}"}]}, "--writes")
    assert result.tool["description"] == "Hi[2J - name: extra"
    for text in (result.output, (result.directory / "tools.yaml").read_text()):
        assert "HEAD /a" in text
        assert text.replace("\n", "").isprintable()


def test_description_keeps_joiners_and_is_truncated_at_a_sentence_end(run_import):
    sentence = "Ask a \U0001f469\u200d\U0001f52c about it. "
    assert (
        run_import(build_operation_document(description=sentence * 500)).tool["description"]
        == (sentence * 50).strip()
    )


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        (
            "<p>One.</p><P class='a'>Two <b>bold</b>, <a href='/x'>link</a>.<br/>Three</p>",
            "One. Two bold, link. Three",
        ),
        ("Fish &amp; chips &lt;3, see ?a=1&copy=2", "Fish & chips <3, see ?a=1&copy=2"),
        ("Shown<!-- hidden --><script>hidden()</script><style>p {}</style>", "Shown"),
        ("Give <owner>/<name>, if a < b or `<p>`", "Give <owner>/<name>, if a < b or `<p>`"),
    ],
)
def test_html_is_stripped_and_placeholders_are_kept(run_import, markup, expected):
    tool = run_import(
        build_operation_document(description=markup, parameters=[build_parameter("a", description=markup)])
    ).tool
    assert (tool["description"], tool["arguments"]["a"]["description"]) == (expected, expected)


@pytest.mark.parametrize(
    ("tool_count", "argument_count", "expects_warning"), [(128, 0, False), (129, 0, True), (20, 30, True)]
)
def test_size_report_warns_above_the_tool_or_token_limit(
    run_import, tool_count, argument_count, expects_warning
):
    parameters = [build_parameter(f"p{index}", description="word " * 80) for index in range(argument_count)]
    output = run_import(
        build_document({f"/{index}": {"get": {"parameters": parameters}} for index in range(tool_count)})
    ).output
    assert (" tokens of a model's context" in output, "Warning" in output) == (True, expects_warning)


def test_dry_run_writes_nothing(run_import):
    result = run_import(build_operation_document(), "--dry-run")
    assert (result.exit_code, result.directory.exists(), "1 tool" in result.output) == (0, False, True)


def test_nothing_is_written_if_any_output_file_exists(run_import, tmp_path):
    existing_file = tmp_path / "imported/sample_data/op.json"
    existing_file.parent.mkdir(parents=True)
    existing_file.write_text("edited")
    result = run_import(build_response_document(example=1))
    assert (result.exit_code, existing_file.read_text()) == (1, "edited")
    assert "op.json: this file exists" in result.output
    assert not (result.directory / "tools.yaml").exists()
    assert run_import(build_response_document(example=1), "--force").fixture == 1


def test_output_path_that_is_a_file_is_reported(run_import, tmp_path):
    (tmp_path / "imported").write_text("a file")
    assert "imported: cannot write here: Not a directory" in run_import(build_operation_document()).output
