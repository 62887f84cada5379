import pytest

from tests.openapi.documents import build_document, build_operation_document

SHOP_DOCUMENT = build_document(
    {
        "/pets": {"get": {"operationId": "listPets", "tags": ["Pets"]}, "post": {"operationId": "addPet"}},
        "/pets/{id}": {"get": {"operationId": "getPet", "tags": ["Pets"]}},
        "/orders": {"get": {"operationId": "listOrders", "tags": ["Orders"]}},
    }
)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("", "list_pets get_pet list_orders"),
        ("--writes", "list_pets add_pet get_pet list_orders"),
        ("--tag pets", "list_pets get_pet"),
        ("--path /pets", "list_pets"),
        ("--path /pets* --writes", "list_pets add_pet get_pet"),
        ("--path /pets/{id}", "get_pet"),
        ("--operation getPet --operation list_orders", "get_pet list_orders"),
        ("--tag orders --operation getPet", "get_pet list_orders"),
    ],
)
def test_selectors_are_unioned_and_writes_require_the_option(run_import, options, names):
    assert list(run_import(SHOP_DOCUMENT, *options.split()).tools) == names.split()


def test_selected_write_is_not_imported_without_the_writes_option(run_import):
    result = run_import(SHOP_DOCUMENT, "--operation", "addPet")
    assert (result.exit_code, result.directory.exists()) == (1, False)
    assert "--writes" in result.output


def test_unmatched_selector_fails_with_a_suggestion(run_import):
    result = run_import(SHOP_DOCUMENT, "--tag", "orders", "--tag", "pest")
    assert (result.exit_code, result.directory.exists()) == (1, False)
    assert "--tag 'pest' matches nothing. Did you mean 'Pets'?" in result.output


@pytest.mark.parametrize(
    ("operation_id", "name"),
    [
        ("getHTTPStatus", "get_http_status"),
        ("listUserIDs", "list_user_ids"),
        ("repos/list-for-org", "repos_list_for_org"),
        ("../../etc/cron.d/job", "etc_cron_d_job"),
        ("créerÉlève", "creer_eleve"),
        ("2fa", "get_2fa"),
        ("取得", "get_things_by_id"),
        (None, "get_things_by_id"),
    ],
)
def test_tool_names_are_snake_case_and_valid_file_names(run_import, operation_id, name):
    result = run_import(build_operation_document(path="/things/{id}", operationId=operation_id))
    assert result.tool["name"] == name
    assert [file.name for file in (result.directory / "sample_data").iterdir()] == [f"{name}.json"]


def test_tool_names_are_unique_within_64_characters(run_import):
    ids = ["same"] * 15 + ["same_2", "x" * 80, "x" * 80, "x" * 80 + "y"]
    spec = build_document({f"/{index}": {"get": {"operationId": name}} for index, name in enumerate(ids)})
    names = list(run_import(spec).tools)
    assert (len(names), max(map(len, names)), names[:2]) == (len(ids), 64, ["same", "same_2"])


def test_tool_name_is_independent_of_the_selection(run_import):
    spec = build_document({"/a": {"delete": {"operationId": "it"}, "get": {"operationId": "it"}}})
    assert list(run_import(spec).tools) == ["it_2"]
    assert "method" not in run_import(spec, "--writes", "--force").tools["it_2"]


@pytest.mark.parametrize(
    ("security", "scope"),
    [
        ([{"oauth": ["a"]}], "a"),
        ([{"oauth": ["a", "b"], "other": ["b", "c"]}], ["a", "b", "c"]),
        ([{}, {"key": []}, {"oauth": ["a"]}, {"oauth": ["b"]}], "a"),
        ([{"key": []}], "fallback"),
        ([], "fallback"),
    ],
)
def test_scopes_come_from_the_first_requirement_that_has_any(run_import, security, scope):
    assert (
        run_import(build_operation_document(security=security), "--scope", "fallback").tool["scope"] == scope
    )


def test_operation_without_a_scope_is_not_imported(run_import):
    result = run_import(build_document({"/open": {"get": {"security": []}}, "/closed": {"get": {}}}))
    assert (result.tool["path"], result.tool["scope"]) == ("/closed", "read")
    assert "state one with --scope.\n  GET /open" in result.output


@pytest.mark.parametrize(
    ("options", "scopes"),
    [
        ("--scope tag:pets=read:pets", {"list_pets": "read:pets", "list_orders": "read", "add_pet": "read"}),
        ("--scope tag:pets=a --scope path:/pets/*=b", {"list_pets": "a", "get_pet": ["a", "b"]}),
        ("--scope path:/pets*=look", {"list_pets": "look", "add_pet": ["look", "read"]}),
        ("--scope path:*=look --write-scope path:/pets=edit", {"list_orders": "look", "add_pet": "edit"}),
    ],
)
def test_scope_rule_overrides_documented_scopes(run_import, options, scopes):
    tools = run_import(SHOP_DOCUMENT, "--writes", *options.split()).tools
    assert {name: tools[name]["scope"] for name in scopes} == scopes


@pytest.mark.parametrize("rule", ["tag:pest=a", "path:/pest=a", "pets=a", "tag:pets=", "path:/pets"])
def test_invalid_scope_rule_fails_the_import(run_import, rule):
    result = run_import(SHOP_DOCUMENT, "--scope", rule)
    assert (result.exit_code, result.directory.exists()) == (1, False)


@pytest.mark.parametrize(
    ("security", "expected_hints"),
    [
        ([{"id": [], "key": []}], ["header: Shop-Id", "headers: {Shop-Key: "]),
        ([{"query": []}, {"key": []}], ["header: Shop-Key"]),
        ([{"query": []}], ["'k' in the query"]),
        ([{"key": []}, {"oauth": ["read"]}], []),
    ],
)
def test_output_lists_the_api_keys_to_configure(run_import, security, expected_hints):
    spec = build_operation_document(security=security)
    spec["components"]["securitySchemes"] = {
        "id": {"type": "apiKey", "in": "header", "name": "Shop-Id"},
        "key": {"type": "apiKey", "in": "header", "name": "Shop-Key"},
        "query": {"type": "apiKey", "in": "query", "name": "k"},
        "oauth": {"type": "oauth2"},
    }
    output = run_import(spec, "--scope", "read").output
    all_hints = ["header: Shop-Id", "header: Shop-Key", "headers: {Shop-Key: ", "'k' in the query"]
    assert [hint for hint in all_hints if hint in output] == expected_hints


def test_write_scope_applies_only_to_writes(run_import):
    tools = run_import(
        SHOP_DOCUMENT | {"security": []}, "--writes", "--scope", "r", "--write-scope", "w"
    ).tools
    assert (tools["list_pets"]["scope"], tools["add_pet"]["scope"]) == ("r", "w")


@pytest.mark.parametrize(("options", "expects_warning"), [([], True), (["--write-scope", "w"], False)])
def test_output_warns_of_writes_callable_with_read_scopes(run_import, options, expects_warning):
    output = run_import(SHOP_DOCUMENT | {"security": []}, "--writes", "--scope", "r", *options).output
    assert ("with --write-scope.\n  add_pet\n" in output) is expects_warning


@pytest.mark.parametrize(
    ("servers", "base_url"),
    [
        (
            [{"url": "https://{r}.example/v2/", "variables": {"r": {"default": "eu"}}}],
            "https://eu.example/v2",
        ),
        ([{"url": "https://first.example"}, {"url": "https://second.example"}], "https://first.example"),
        ([{"url": "//api.example/v2"}], "https://api.example/v2"),
        ([{"url": "/v2"}], "https://YOUR-API-HOST/v2"),
        ([], "https://YOUR-API-HOST"),
    ],
)
def test_output_includes_the_base_url(run_import, servers, base_url):
    assert f"base_url: {base_url}\n" in run_import(build_operation_document() | {"servers": servers}).output


def test_operation_on_another_server_is_imported_only_if_selected_alone(run_import):
    spec = build_document(
        {"/a": {"get": {}}, "/b": {"servers": [{"url": "https://files.example"}], "get": {}}}
    )
    all_result, selected_result = run_import(spec), run_import(spec, "--path", "/b", "--force")
    assert "another server, 'https://files.example'.\n  GET /b" in all_result.output
    assert (selected_result.tool["path"], "base_url: https://files.example\n" in selected_result.output) == (
        "/b",
        True,
    )


@pytest.mark.parametrize(("path", "expected_path"), [("/my café", "/my%20caf%C3%A9"), ("/a#second", "/a")])
def test_path_is_percent_encoded_without_its_fragment(run_import, path, expected_path):
    assert run_import(build_operation_document(path=path)).tool["path"] == expected_path


@pytest.mark.parametrize(
    ("scheme_type", "method", "roles", "scope"),
    [
        ("http", "get", "org:admin org:ci org:read org:write", "org:read"),
        ("http", "get", "org:admin org:write", "org:write"),
        ("http", "post", "org:admin org:read org:write", "org:write"),
        ("apiKey", "delete", "org:read org:admin", "org:admin"),
        ("oauth2", "get", "org:admin org:read", ["org:admin", "org:read"]),
    ],
)
def test_one_role_suffices_but_every_oauth_scope_is_required(run_import, scheme_type, method, roles, scope):
    spec = build_operation_document(method, summary="List things.", security=[{"auth": roles.split()}])
    spec["components"]["securitySchemes"] = {"auth": {"type": scheme_type}}
    assert run_import(spec, "--writes").tool["scope"] == scope


@pytest.mark.parametrize(
    ("operation_id", "path", "is_write"),
    [
        ("auth_revoke", "/a", True),
        ("uninstallApp", "/a", True),
        ("workflows.updateStep", "/a", True),
        ("connectGetPodAttach", "/a", True),
        ("getSessionLogout", "/session/logout", True),
        (None, "/unsubscribe/{id}", True),
        ("getPostUpdate", "/posts/update", False),
        ("repoGetPushMirror", "/a", False),
        ("repoGetLatestUpdate", "/a", False),
        ("repoPullRequestIsMerged", "/a", False),
        ("permissions.request", "/a", True),
        ("repo_push_rules_list", "/a", False),
        ("listDeletionJobs", "/jobs/delete", False),
        (None, "/deleted", False),
    ],
)
def test_get_that_is_named_like_a_write_is_left_out(run_import, operation_id, path, is_write):
    spec = build_document({path: {"get": {"operationId": operation_id}}, "/fine": {"get": {}}})
    result = run_import(spec, "--writes")
    assert (len(result.tools), f"--read-only.\n  GET {path}" in result.output) == (2 - is_write, is_write)
    assert len(run_import(spec, "--force", "--read-only", "*").tools) == 2


@pytest.mark.parametrize(
    ("operation_id", "summary", "scopes", "is_write"),
    [
        ("oauth.access", "Exchanges a code for a token.", ["none"], True),
        ("token", "Refreshes a token.", ["none"], True),
        ("workflows.stepCompleted", "Indicate that a step ended.", ["steps:execute"], True),
        ("session.reset", "Returns the new session.", ["session:read"], True),
        ("listCommands", "Update checks.", ["commands.update"], False),
        ("secrets", "Returns the secrets.", ["secrets:write"], False),
        ("pets", "All pets.", ["write:pets", "read:pets"], False),
    ],
)
def test_summary_and_scope_decide_for_an_id_without_a_verb(
    run_import, operation_id, summary, scopes, is_write
):
    operation = {"operationId": operation_id, "summary": summary, "security": [{"oauth": scopes}]}
    result = run_import(build_document({"/a": {"get": operation}, "/fine": {"get": {}}}))
    assert len(result.tools) == 2 - is_write


@pytest.mark.parametrize(("scope_count", "is_required"), [(10, True), (11, False)])
def test_long_oauth_scope_list_names_no_scope(run_import, scope_count, is_required):
    scopes = [f"scope{index}" for index in range(scope_count)]
    result = run_import(build_operation_document(security=[{"oauth": scopes}]), "--scope", "fallback")
    assert result.tool["scope"] == (scopes if is_required else "fallback")
