"""An update uses the import record to match tools with operations, and to tell deleted tools from new."""

import json

import pytest

from tests.openapi.documents import build_document, build_parameter
from tests.openapi.shop import USER_ROW, build_shop_document


def test_tool_name_is_never_reassigned_to_another_operation(run_import, catalog):
    run_import(build_shop_document(gone={"operationId": "gone"}, deleted={"operationId": "deleted"}))
    catalog.delete_tool("deleted")
    new_spec = build_shop_document(
        admins={"operationId": "listUsers"}, a={"operationId": "gone"}, b={"operationId": "deleted"}
    )
    result = run_import(new_spec, "--update")
    assert {name: tool["path"] for name, tool in result.tools.items()} == {
        "gone": "/gone",
        "list_users": "/users",
    }
    assert "! gone: not updated" in result.output
    # An operation with a recorded name may expose the same data without the operator's edits, so it requires
    # --add.
    assert run_import(new_spec, "--update", "--add", "gone").tools["gone_2"]["path"] == "/a"


def test_renamed_tool_is_updated_under_its_new_name(run_import, catalog):
    run_import(build_shop_document())
    catalog.replace_text("name: list_users", "name: people")
    tool = run_import(build_shop_document(build_parameter("team"), description="New."), "--update").tool
    assert (tool["name"], tool["description"], list(tool["arguments"])) == ("people", "New.", ["team"])


@pytest.mark.parametrize("has_literal_owner", [False, True])
def test_renamed_placeholder_matches_the_same_operation(run_import, catalog, has_literal_owner):
    run_import(build_document({"/{owner}/{id}": {"get": {"operationId": "op"}}}))
    if has_literal_owner:
        catalog.replace_text("path: /{owner}/", "path: /acme/")
        catalog.replace_text("      owner:\n        schema: {type: string}\n", "")
    before = run_import(build_document({"/{owner}/{id}": {"get": {"operationId": "op"}}}), "--update").tool
    after = run_import(build_document({"/{org}/{petId}": {"get": {"summary": "New."}}}), "--update").tool
    assert after == before | {"description": "New."}


def test_tool_renamed_to_a_deleted_name_keeps_its_operation(run_import, catalog):
    run_import(build_shop_document(export={"operationId": "export"}))
    catalog.delete_tool("export")
    catalog.replace_text("name: list_users", "name: export")
    for _ in range(2):
        tool = run_import(
            build_shop_document(build_parameter("team"), export={"parameters": [build_parameter("all")]}),
            "--update",
        ).tool
        assert (tool["name"], tool["path"], list(tool["arguments"])) == ("export", "/users", ["team"])


def test_deleted_tool_is_restored_only_with_add(run_import, catalog):
    spec = build_shop_document(export={"operationId": "export"})
    run_import(spec)
    catalog.delete_tool("export")
    for _ in range(2):
        assert list(run_import(spec, "--update").tools) == ["list_users"]
    assert list(run_import(spec, "--update", "--add", "export").tools) == ["list_users", "export"]


def test_new_operations_are_added_with_the_recorded_options(run_import):
    run_import(build_shop_document(), "--tag", "users", "--scope", "fallback")
    new_spec = build_shop_document(teams={"tags": ["users"], "security": []}, admin={})
    new_spec["paths"]["/teams"]["post"] = {"tags": ["users"]}
    result = run_import(new_spec, "--update")
    assert {name: tool["scope"] for name, tool in result.tools.items()} == {
        "list_users": "read",
        "get_teams": "fallback",
    }
    assert "+ get_teams: GET /teams" in result.output


def test_new_unselected_conflicting_path_is_added_to_other_paths(run_import):
    paths = {"/users/{name}": {"get": {"operationId": "user"}}}
    run_import(build_document(paths), "--operation", "user")
    new_spec = build_document(paths | {"/users/export": {"get": {}}})
    assert run_import(new_spec, "--update").tool["other_paths"] == ["/users/export"]


def test_newly_importable_operation_is_removed_from_left_out(run_import, catalog):
    run_import(build_shop_document(a={"$ref": "gone.yaml"}))
    run_import(build_shop_document(a={}, b={"$ref": "gone.yaml"}), "--update")
    assert [line.partition(":")[0] for line in catalog.text.partition("# Left out:\n")[2].splitlines()] == [
        "# GET /b"
    ]


@pytest.mark.parametrize("options", [(), ("--dry-run",), ("--path", "*", "--add", "get_teams")])
def test_update_without_an_import_record_fails_and_writes_nothing(run_import, catalog, options):
    run_import(build_shop_document())
    (catalog.directory / "import-record.json").unlink()
    before = catalog.files
    result = run_import(
        build_shop_document(build_parameter("team", required=True), teams={}), "--update", *options
    )
    assert (result.exit_code, catalog.files) == (1, before)
    assert "import-record.json: no such file" in result.output
    assert "import again" in result.output


async def test_catalog_without_an_import_record_is_served(run_import, catalog, run_gateway, api):
    api.set_response([USER_ROW])
    config = run_import(build_shop_document()).config
    (catalog.directory / "import-record.json").unlink()
    client = (await run_gateway(config)).create_client("approved", scopes=["read"])
    assert (await client.call_tool("list_users"))["data"] == [USER_ROW]


def test_record_without_selectors_adds_operations_only_with_add(run_import, catalog):
    run_import(build_shop_document())
    record_path = catalog.directory / "import-record.json"
    record = json.loads(record_path.read_text())
    record["options"]["path"] = []
    record_path.write_text(json.dumps(record))
    result = run_import(build_shop_document(teams={}), "--update")
    assert (list(result.tools), "get_teams" in result.output) == (["list_users"], True)
    assert list(run_import(build_shop_document(teams={}), "--update", "--add", "get_teams").tools) == [
        "list_users",
        "get_teams",
    ]


def test_manually_added_tool_gains_only_other_paths_and_then_receives_changes(run_import, catalog):
    def build_spec(*parameters):
        paths = {"teams/{name}": {"parameters": list(parameters)}, "teams/export": {}}
        return build_shop_document(**paths)

    run_import(build_spec(), "--tag", "users")
    entry = {
        "name": "team",
        "description": "Mine.",
        "scope": "read",
        "path": "/teams/{name}",
        "arguments": {"name": {"schema": {"type": "string"}}},
        "sample": {"file": "list_users.json"},
    }
    catalog.replace_text("tools:\n", f"tools:\n  - {json.dumps(entry)}\n")
    secret = build_parameter("secret")
    assert run_import(build_spec(secret), "--update").tools["team"] == entry | {
        "other_paths": ["/teams/export"]
    }
    tool = run_import(build_spec(secret, build_parameter("new")), "--update").tools["team"]
    assert list(tool["arguments"]) == ["name", "new"]


def test_update_of_an_older_import_does_not_turn_on_integer_strings(run_import, catalog):
    run_import(build_shop_document())
    catalog.replace_text("large_integers: string\n", "")
    record = json.loads((catalog.directory / "import-record.json").read_text())
    del record["options"]["read_only"]
    (catalog.directory / "import-record.json").write_text(json.dumps(record))
    assert list(run_import(build_shop_document(build_parameter("a")), "--update").tool["arguments"]) == ["a"]
    assert "large_integers" not in catalog.text
