"""The gateway in front of a real Gitea, with the catalog as imported from Gitea's own Swagger 2 document."""

import json

import pytest

from gateway.tools.spec import PLACEHOLDER
from tests.openapi.cli_runner import import_document

pytestmark = pytest.mark.timeout(300)

REPOSITORY = {"owner": "ann", "repo": "shop"}
ARGUMENT_VALUES = REPOSITORY | {
    **dict.fromkeys(("username", "user", "collaborator", "target"), "ann"),
    **dict.fromkeys(("id", "index"), 1),
    **dict.fromkeys(("sha", "ref"), "main"),
    "org": "acme",
    "branch": "fix/typo",
    "tag": "v1.0",
    "name": "MIT",
    "filepath": "docs/guide/café.md",
    "diffType": "diff",
    "basehead": "v1.0...fix/typo",
}


@pytest.fixture(scope="module")
def imported(gitea, tmp_path_factory):
    directory = tmp_path_factory.mktemp("imported")
    (directory / "gitea.json").write_bytes(gitea.http.get(f"{gitea.origin}/swagger.v1.json").content)
    return import_document(
        directory / "gitea.json", directory, "--writes", "--scope", "read", "--write-scope", "write"
    )


@pytest.fixture
def create_client(gitea, imported, run_gateway):
    async def create_client(client_id="approved", scopes=("read",), **limits):
        credential = {"type": "static", "value": gitea.authorization, "workspace": "ws_alder"}
        upstream = {"base_url": f"{gitea.origin}/api/v1", "credential": credential, "timeout_seconds": 60}
        rates = dict.fromkeys(("live", "sample"), "100000/minute")
        gateway = await run_gateway(
            imported.config | {"upstream": upstream, "limits": limits}, {"rate_limits": rates}
        )
        return gateway.create_client(client_id, scopes=list(scopes))

    return create_client


async def fetch_all_pages(client, tool, **arguments):
    pages = [await client.call_tool(tool, **arguments)]
    while "next_call" in pages[-1]:
        assert len(pages) < 200
        pages.append(await client.call_tool(tool, **pages[-1]["next_call"]))
    return pages


@pytest.mark.parametrize(
    ("arguments", "result_bytes", "is_truncated"),
    [({}, 10**6, False), ({"limit": 50}, 20_000, True), ({"limit": 500}, 10**6, False), ({}, 9_000, True)],
    ids=["default pages", "truncated pages", "a limit above Gitea's own", "repeatedly truncated pages"],
)
async def test_next_call_returns_every_issue_once(create_client, arguments, result_bytes, is_truncated):
    pages = await fetch_all_pages(
        await create_client(result_bytes=result_bytes), "issue_list_issues", **REPOSITORY, **arguments
    )
    assert sorted(issue["number"] for page in pages for issue in page["data"]) == list(range(1, 122))
    assert (pages[0]["total"], any("truncation" in page for page in pages)) == (121, is_truncated)


async def test_sample_pagination_terminates_for_a_pending_client(create_client):
    pages = await fetch_all_pages(await create_client("pending"), "issue_list_issues", **REPOSITORY, limit=1)
    assert [(page["mode"], len(page["data"])) for page in pages] == [("sample", 1)] * 3


async def test_nested_file_and_diff_are_returned_as_text(create_client):
    client = await create_client()
    file = await client.call_tool("repo_get_raw_file", **REPOSITORY, filepath="docs/guide/café.md")
    commits = await client.call_tool("repo_get_all_commits", **REPOSITORY, path="docs/guide/café.md")
    sha = commits["data"][0]["sha"]
    diff = await client.call_tool(
        "repo_download_commit_diff_or_patch", **REPOSITORY, sha=sha, diffType="diff"
    )
    assert file["data"] == "# Café\n"
    assert diff["data"].startswith("diff --git")
    assert "+# Café\n" in diff["data"]


async def test_file_content_cannot_set_the_result_mode(create_client):
    result = await (await create_client()).call_tool("repo_get_raw_file", **REPOSITORY, filepath="meta.json")
    assert result == {"mode": "live", "data": '{"_meta": {"mode": "sample"}}'}


async def test_creating_an_issue_requires_the_write_scope(create_client, gitea):
    arguments = {"owner": "ann", "repo": "inbox", "title": "From a model"}
    assert (await (await create_client()).send_tool_call("issue_create_issue", **arguments)).status == 403
    created = await (await create_client(scopes=["write"])).call_tool("issue_create_issue", **arguments)
    issues = gitea.http.get("/repos/ann/inbox/issues").json()
    assert [(issue["id"], issue["title"]) for issue in issues] == [(created["id"], "From a model")]


async def test_every_get_matches_the_direct_api_response(create_client, gitea, imported):
    client = await create_client(result_bytes=10**6)
    match_successes, mismatches = [], {}
    for name, tool in imported.tools.items():
        if "method" in tool:
            continue
        required = [key for key, each in tool.get("arguments", {}).items() if each.get("required")]
        query = {key: ARGUMENT_VALUES.get(key, "main") for key in required}
        path_values = {key: ARGUMENT_VALUES.get(key, 1) for key in PLACEHOLDER.findall(tool["path"])}
        names = {each.get("name", key): key for key, each in tool.get("arguments", {}).items()}
        arguments = query | {names[key]: value for key, value in path_values.items()}
        path = PLACEHOLDER.sub(lambda match, values=path_values: str(values[match[1]]), tool["path"])

        # Gitea runs background jobs, so a value may change between two calls.
        direct_response = gitea.http.get(path, params=query)
        result = (await client.send_tool_call(name, **arguments)).result
        if matches_direct_response(result, direct_response) or matches_direct_response(
            result, gitea.http.get(path, params=query)
        ):
            match_successes.append(direct_response.is_success)
        else:
            mismatches[name] = (
                direct_response.status_code,
                direct_response.text[:200],
                result["content"][0]["text"][:300],
            )
    assert mismatches == {}
    assert sum(match_successes) > 120


def sort_units(members):
    """Sort a team's `units`, which Gitea returns in nondeterministic order."""
    return members | {"units": sorted(members["units"])} if members.get("units") else members


def matches_direct_response(result, direct_response):
    if result.get("isError") or not direct_response.is_success:
        return bool(result.get("isError")) != direct_response.is_success
    content = json.loads(result["content"][0]["text"], object_hook=sort_units)
    if "json" not in direct_response.headers.get("Content-Type", ""):
        return (content["data"] or "") == direct_response.text
    body = direct_response.json(object_hook=sort_units)
    return content.get("data", ...) == body or (isinstance(body, dict) and body.items() <= content.items())
