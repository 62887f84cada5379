import asyncio
import json

import pytest
import yaml

from tests.openapi.documents import build_document, build_json_content, build_parameter
from tests.openapi.shop import USER_ROW, build_shop_document


async def test_update_keeps_fields_and_adds_a_working_argument(run_import, catalog, run_gateway, api):
    api.set_response([USER_ROW])
    run_import(build_shop_document())
    catalog.replace_text("    path: /users\n", "    path: /users\n    fields: [id, name]\n")
    updated = await asyncio.to_thread(
        run_import, build_shop_document(build_parameter("team"), row={"id": 2}), "--update"
    )
    result = (
        await (await run_gateway(updated.config))
        .create_client("approved", scopes=["read"])
        .call_tool("list_users", team="a")
    )
    assert (result["data"], api.requests[0].raw_path) == ([{"id": 1, "name": "Ann"}], "/users?team=a")


@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_update_rewrites_only_changed_lines_and_keeps_comments(run_import, catalog, bom, newline):
    run_import(build_shop_document(build_parameter("old"), build_parameter("size"), build_parameter("same")))
    catalog.replace_text("Lists users.\n", "Lists users.  # Café\n")
    catalog.replace_text("      old:\n", "      # Above old.\n      old:  # Beside old.\n")
    catalog.replace_text("    scope: read\n", "    # Agreed with legal.\n    scope:   'read'\n")
    catalog.path.write_bytes((bom + catalog.text.replace("\n", newline)).encode())
    new_spec = build_shop_document(
        build_parameter("size", schema_type="integer", required=True),
        build_parameter("same"),
        build_parameter("new"),
        description="All # users.",
    )
    output = run_import(new_spec, "--update").output
    expected = """\
  - name: list_users
    # Café
    description: 'All # users.'
    # Agreed with legal.
    scope:   'read'
    path: /users
    arguments:
      # Above old.
      # Beside old.
      size:
        schema: {type: integer}
        required: true
      same:
        schema: {type: string}
      new:
        schema: {type: string}
    sample:
      file: list_users.json
    paging: {limit: size, uncertain: true}
"""
    assert catalog.text.startswith(f"{bom}# Imported")
    assert catalog.text.endswith(expected.replace("\n", newline))
    for line in (
        '~ list_users: description: "Lists users." -> "All # users."',
        "- list_users: arguments.old",
        "+ list_users: arguments.new",
    ):
        assert line in output


def test_conflict_keeps_the_edit_and_is_reported(run_import, catalog):
    run_import(build_shop_document(build_parameter("secret"), build_parameter("q")))
    catalog.replace_text("Lists users.", "Mine.")
    catalog.replace_text("      secret:\n        schema: {type: string}\n", "")
    catalog.replace_text("      q:\n", "      search:\n        name: q\n")
    result = run_import(
        build_shop_document(
            build_parameter("secret", schema_type="boolean"),
            build_parameter("q", description="Words."),
            description="Theirs.",
        ),
        "--update",
    )
    assert result.tool["description"] == "Mine."
    assert result.tool["arguments"] == {
        "search": {"name": "q", "schema": {"type": "string"}, "description": "Words."}
    }
    assert '! list_users: description: kept "Mine."; the document has "Theirs."' in result.output


@pytest.mark.parametrize(
    ("scope", "options"), [("read", ()), ("", ()), ("other", ()), ("read admin", ("--scope", "path:*=x"))]
)
def test_update_never_changes_a_scope(run_import, scope, options):
    run_import(build_shop_document(scope="read admin"))
    result = run_import(build_shop_document(scope=scope, description="New."), "--update", *options)
    assert (result.tool["scope"], result.tool["description"]) == (["read", "admin"], "New.")
    assert ("! list_users: scope" in result.output) == bool(scope)


@pytest.mark.parametrize("is_edited", [False, True])
def test_sample_is_replaced_only_if_unmodified(run_import, catalog, is_edited):
    run_import(build_shop_document())
    if is_edited:
        (catalog.directory / "sample_data/list_users.json").write_text('[{"id": 9}]')
    assert run_import(build_shop_document(row={"id": 2}), "--update").fixture == [
        {"id": 9 if is_edited else 2}
    ]


def test_unchanged_document_and_dry_run_modify_no_file(run_import, catalog):
    spec = build_shop_document(build_parameter("a"), broken={"$ref": "gone.yaml"})
    run_import(spec)
    before = catalog.files
    assert "0 added, 0 changed" in run_import(spec, "--update").output
    assert "1 added, 1 changed" in run_import(build_shop_document(teams={}), "--update", "--dry-run").output
    assert catalog.files == before


def test_new_header_is_omitted_and_reported_once(run_import):
    before = run_import(build_shop_document()).tool
    first, second = (
        run_import(build_shop_document(build_parameter("X-Act-As", "header")), "--update") for _ in range(2)
    )
    assert (second.tool, "X-Act-As" in first.output, "X-Act-As" in second.output) == (before, True, False)


def test_tool_is_unchanged_if_its_operation_becomes_unreadable(run_import):
    before = run_import(build_shop_document(build_parameter("a"))).tool
    result = run_import(build_shop_document({"$ref": "gone.yaml"}), "--update")
    assert (result.tool, "! list_users: not updated" in result.output) == (before, True)


def test_paging_is_not_added_for_a_removed_argument(run_import, catalog):
    run_import(build_shop_document(build_parameter("page")))
    catalog.replace_text("    arguments:\n      page:\n        schema: {type: string}\n", "")
    catalog.replace_text("    paging: {cursor: page, link: true, uncertain: true}\n", "")
    assert (
        "paging"
        not in run_import(
            build_shop_document(build_parameter("page", schema_type="integer")), "--update"
        ).tool
    )


@pytest.mark.parametrize("style", [{"default_flow_style": False}, {"default_flow_style": None, "indent": 4}])
def test_reformatted_catalog_is_updated(run_import, catalog, style):
    run_import(build_shop_document(build_parameter("a")))
    catalog.path.write_text(yaml.safe_dump(yaml.safe_load(catalog.text), **style))
    tools = run_import(build_shop_document(build_parameter("b"), teams={}), "--update").tools
    assert (list(tools), list(tools["list_users"]["arguments"])) == (["list_users", "get_teams"], ["b"])


def test_yaml_anchor_is_unchanged_and_its_alias_is_updated(run_import, catalog):
    def build_spec(schema_type):
        return build_shop_document(
            build_parameter("a", schema_type=schema_type),
            teams={"parameters": [build_parameter("a", schema_type=schema_type)]},
        )

    run_import(build_spec("string"))
    first, second, rest = catalog.text.split("{type: string}")
    catalog.path.write_text(f"{first}&text {{type: string}}{second}*text{rest}")
    result = run_import(build_spec("boolean"), "--update")
    assert [tool["arguments"]["a"]["schema"]["type"] for tool in result.tools.values()] == [
        "string",
        "boolean",
    ]
    assert "! get_teams: not updated" in result.output


@pytest.mark.parametrize(
    ("corrupt_file", "spec", "options", "cause"),
    [
        (("tools.yaml", "tools: [\n"), build_shop_document(), (), "not valid YAML"),
        (("tools.yaml", "tools:\n  - name: a\n"), build_shop_document(), (), "tools[0]"),
        (("import-record.json", "<<<<<<<"), build_shop_document(), (), "import-record.json"),
        (
            ("sample_data/list_users.json", "{"),
            build_shop_document(description="New."),
            (),
            "list_users.json",
        ),
        (None, build_document({"/other": {"get": {}}}), (), "none of the operations"),
        (None, build_shop_document(), ("--add", "list_user"), "Did you mean"),
        (None, build_shop_document(), ("--force",), "Choose one"),
    ],
)
def test_failed_update_writes_nothing(run_import, catalog, corrupt_file, spec, options, cause):
    run_import(build_shop_document())
    if corrupt_file:
        (catalog.directory / corrupt_file[0]).write_text(corrupt_file[1])
    before = catalog.files
    result = run_import(spec, "--update", *options)
    assert (result.exit_code, cause in result.output, catalog.files) == (1, True, before)


@pytest.mark.parametrize("is_sample_edited", [False, True])
def test_sample_variants_change_only_with_the_sample_file(run_import, catalog, is_sample_edited):
    detail = {"operationId": "user", "responses": {"200": build_json_content(example=USER_ROW)}}
    sample_path = catalog.directory / "sample_data" / "user.json"
    run_import(build_document({"/users/{id}": {"get": detail}}))
    if is_sample_edited:
        sample_path.write_text('{"id": 5}')
    for row_id in (7, 8):
        spec = build_shop_document(row={"id": row_id}, **{"users/{id}": detail})
        sample = run_import(spec, "--update").tools["user"]["sample"]
        assert (sample.get("variants", {}).get("default"), json.loads(sample_path.read_text())) == (
            (None, {"id": 5}) if is_sample_edited else (str(row_id), {str(row_id): USER_ROW | {"id": row_id}})
        )
