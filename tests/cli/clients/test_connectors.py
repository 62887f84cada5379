"""A change applies to all the registrations of one connector, and to no other connector."""

import json
import shlex

import pytest

from tests.cli.clients.registry import ACME, ACME_SECOND, CLAUDE, EVIL
from tests.commands import explain_as_json, read_policy_entries, run_clients, run_clients_in_thread

APPROVE_ACME = ("approve", "--redirect-uri", ACME, "--name", "Acme")


async def test_one_change_covers_existing_and_later_registrations(registry):
    for index, workspace in enumerate(["ws_alder", "ws_alder", "ws_birch"]):
        await registry.register_and_call(f"u{index}", ACME, workspace=workspace, contacts=["a@acme.example"])
    [row] = await registry.list_rows("--pending")
    assert row["connector"].startswith("uri:acme.example~")
    assert (row["id"], row["redirect_uris"], row["registrations"]) == (None, {ACME: 3}, ["u2", "u1", "u0"])
    assert [row["seen"][key] for key in ("clients", "subjects", "workspaces")] == [3, 3, 2]
    assert row["unverified"] == {"names": ["An app"], "contacts": ["a@acme.example"]}

    for action, expected in [("approve", "live"), ("deny", 403), ("reset", "sample")]:
        await registry.run_command(action, "acme.example")
        await registry.register_and_call(f"after-{action}", ACME)
        assert await registry.fetch_modes("u0", f"after-{action}") == [expected] * 2
    [row] = await registry.list_rows()
    assert (row["state"], row["seen"]["clients"]) == ("pending", 6)
    history = json.loads(await registry.run_command("history", "u0", "--json"))
    assert [(each["action"], each["connector"]) for each in history] == [
        (action, "acme.example") for action in ("reset", "deny", "approve")
    ]


async def test_audit_lines_have_the_id_that_the_policy_has(registry):
    await registry.register_and_call("u0", ACME)
    await registry.run_command(*APPROVE_ACME)
    await registry.fetch_modes("u0")
    assert registry.entries == [
        {"connector": "acme", "redirect_uris": [ACME], "state": "approved", "name": "Acme"}
    ]
    first_line, last_line = registry.gateway.read_audit_log()
    assert (first_line["connector"][:4], last_line["connector"], last_line["mode"]) == (
        "uri:",
        "acme",
        "live",
    )


async def test_a_lookalike_stays_pending_and_is_explained(registry):
    await registry.register_and_call("real", ACME)
    await registry.register_and_call("fake", ACME, EVIL, name="ACME")
    await registry.run_command(*APPROVE_ACME)
    [row] = await registry.list_rows("--pending")
    assert (row["registrations"], len(row["flags"])) == (["fake"], 2)
    genuine, lookalike = [
        await explain_as_json(registry.gateway, "--client", each) for each in ("Acme", "fake")
    ]
    assert (genuine["mode"], genuine["connector"]) == ("live", "acme")
    assert (lookalike["mode"], list(lookalike["near_misses"])) == ("sample", ["clients[0]"])
    assert await registry.list_rows("--redirect-uri", EVIL) == [row]
    text = await registry.run_command("list", "--pending")
    assert all(part in text for part in ("unverified name: ACME", EVIL, "Warning"))


async def test_a_lookalike_cannot_obstruct_the_denial_of_an_approved_connector(registry):
    await registry.run_command(*APPROVE_ACME)
    await registry.register_and_call("real", ACME)
    await registry.register_and_call("fake", ACME, EVIL)
    await registry.run_command("deny", "acme")
    assert await registry.fetch_modes("real", "fake") == [403, "sample"]


@pytest.mark.parametrize(
    "stranger_uris",
    [
        [ACME, EVIL],
        ["https://acme.example/other"],
        ["https://evil.example@acme.example/evil/../cb"],
        [ACME + "/", EVIL],
    ],
)
@pytest.mark.parametrize("is_approved", [False, True])
async def test_denying_a_stranger_and_undoing_that_leave_the_real_connector_alone(
    registry, stranger_uris, is_approved
):
    await registry.register_and_call("real", ACME)
    if is_approved:
        await registry.run_command(*APPROVE_ACME)
    await registry.register_and_call("fake", *stranger_uris)
    stranger, real_mode = await registry.find_connector("fake"), "live" if is_approved else "sample"
    await registry.run_command("deny", stranger)
    assert await registry.fetch_modes("real", "fake") == [real_mode, 403]
    await registry.run_command("reset", stranger)
    assert await registry.fetch_modes("real", "fake") == [real_mode, "sample"]


@pytest.mark.parametrize("uri", [CLAUDE, "https://chatgpt.com/connector/oauth/one-user"])
async def test_denying_a_stranger_spares_a_known_product_that_has_not_called(registry, uri):
    await registry.register_and_call("fake", uri, EVIL)
    await registry.run_command("deny", await registry.find_connector("fake"))
    await registry.register_and_call("real", uri)
    assert await registry.fetch_modes("real", "fake") == ["sample", 403]


@pytest.mark.parametrize(
    ("action", "named", "other", "mode"), [("deny", "real", "fake", 403), ("approve", "fake", "real", "live")]
)
async def test_a_change_that_reaches_another_connector_needs_include(registry, action, named, other, mode):
    await registry.register_and_call("real", ACME)
    await registry.register_and_call("fake", ACME, EVIL)
    named_id, other_id = await registry.find_connector(named), await registry.find_connector(other)
    assert f"--include={other_id}" in await registry.run_refused_command(action, named_id)
    await registry.run_command(action, named_id, "--include", other_id)
    assert await registry.fetch_modes("real", "fake") == [mode, mode]


async def test_a_denial_names_a_registration_that_is_approved_by_its_id(registry):
    for client_id in ("u0", "u1"):
        await registry.register_and_call(client_id, ACME)
    connector_id = await registry.find_connector("u0")
    await registry.run_command("approve", "u0", "--name", "Pilot")
    assert await registry.fetch_modes("u1") == ["sample"]
    assert "--include=pilot" in await registry.run_refused_command("deny", connector_id)


@pytest.mark.parametrize("action", ["approve", "deny"])
async def test_a_pattern_that_a_stranger_registered_needs_the_wildcard_option(registry, action):
    pattern = "https://acme.example/*"
    await registry.register_and_call("real", ACME)
    await registry.register_and_call("fake", pattern)
    assert "--wildcard" in await registry.run_refused_command(action, "--redirect-uri", pattern)
    await registry.run_command(action, "--redirect-uri", pattern, "--wildcard")
    assert await registry.fetch_modes("real") == [{"approve": "live", "deny": 403}[action]]


async def test_a_pattern_does_not_name_a_connector_in_the_policy(registry):
    await registry.run_command(*APPROVE_ACME)
    arguments = ("deny", "--redirect-uri", "https://acme.example/*", "--wildcard")
    assert "acme" in await registry.run_refused_command(*arguments, "--connector", "other")


async def test_a_denial_of_one_users_uri_suggests_the_pattern(registry):
    await registry.register_and_call("u0", "https://acme.example/u/8f31c09a/cb")
    pattern = "https://acme.example/u/*/cb"
    assert pattern in await registry.run_command("deny", "acme.example")
    await registry.run_command("deny", "acme.example", "--redirect-uri", pattern, "--wildcard")
    await registry.register_and_call("u1", "https://acme.example/u/77d2e410/cb")
    assert await registry.fetch_modes("u0", "u1") == [403, 403]
    assert [row["state"] for row in await registry.list_rows()] == ["denied"]


async def test_adding_a_uri_keeps_the_restrictions_and_one_uri_can_be_denied(registry):
    await registry.run_command(*APPROVE_ACME, "--scopes", "read:icp")
    await registry.run_command("approve", "acme", "--redirect-uri", ACME_SECOND)
    [approval] = registry.entries
    assert (approval["redirect_uris"], approval["scopes"]) == ([ACME, ACME_SECOND], ["read:icp"])
    assert "Part of the connector acme" in await registry.run_command("deny", "--redirect-uri", ACME_SECOND)
    assert registry.entries == [
        approval,
        {"connector": "acme", "redirect_uris": [ACME_SECOND], "state": "denied"},
    ]
    await registry.run_command("approve", "--redirect-uri", ACME_SECOND)
    assert registry.entries == [approval]


async def test_adding_a_denied_uri_to_an_approval_needs_include(registry):
    await registry.run_command(*APPROVE_ACME)
    await registry.register_and_call("fake", EVIL)
    await registry.run_command("deny", "evil.example", "--name", "Evil")
    arguments = ("approve", "--redirect-uri", ACME, "--redirect-uri", EVIL)
    assert "--include=evil" in await registry.run_refused_command(*arguments)
    await registry.run_command(*arguments, "--include", "evil")
    assert ([entry["connector"] for entry in registry.entries], await registry.fetch_modes("fake")) == (
        ["acme"],
        ["live"],
    )


async def test_a_denial_and_a_later_approval_keep_both_notes(registry):
    await registry.run_command(*APPROVE_ACME, "--note", "Contract 7", "--scopes", "read:icp")
    [approval] = registry.entries
    await registry.run_command("deny", "Acme", "--note", "Leak")
    assert registry.entries == [approval, {"connector": "acme", "state": "denied", "note": "Leak"}]
    await registry.run_command("approve", "Acme")
    assert registry.entries == [approval]
    assert [
        each["terms"]
        for each in json.loads(await registry.run_command("history", "--search", "leak", "--json"))
    ] == [{"note": "Leak"}]


async def test_approving_a_connector_keeps_the_denial_of_one_registration(registry):
    await registry.run_command(*APPROVE_ACME)
    for client_id in ("u0", "u1"):
        await registry.register_and_call(client_id, ACME)
    await registry.run_command("deny", "u1")
    await registry.run_command("approve", "acme", "--note", "Renewed")
    [row] = await registry.list_rows()
    assert (row["state"], row["exceptions"], await registry.fetch_modes("u0", "u1")) == (
        "approved",
        ["Refused: u1."],
        ["live", 403],
    )
    await registry.run_command("reset", "u1")
    assert await registry.fetch_modes("u0", "u1") == ["live", "live"]


@pytest.mark.parametrize("first", ["approve", "deny", "deny by hand"])
async def test_a_workspaces_denial_covers_a_uri_that_is_added_later(registry, api, first):
    await registry.register_and_call("old", ACME, workspace="ws_birch")
    deny_birch = ("deny", "--redirect-uri", ACME, "--only-workspace", "ws_birch")
    if first == "deny by hand":
        denial = {"redirect_uris": [ACME], "state": "denied", "only_for": {"workspaces": ["ws_birch"]}}
        registry.gateway.site.write_policy(
            {"clients": [{"redirect_uris": [ACME], "state": "approved"}, denial]}
        )
    else:
        for arguments in (APPROVE_ACME, deny_birch) if first == "approve" else (deny_birch, APPROVE_ACME):
            await registry.run_command(*arguments)
    await registry.run_command("approve", "--redirect-uri", ACME, "--redirect-uri", ACME_SECOND)
    registry.add_client("new", ACME_SECOND)
    assert (await registry.fetch_modes("old", "new", workspace="ws_birch"), api.requests) == ([403, 403], [])
    assert await registry.fetch_modes("old", "new") == ["live", "live"]
    [row] = await registry.list_rows()
    assert (row["state"], row["exceptions"]) == ("approved", ["Refused for workspaces ws_birch."])


async def test_a_workspaces_denial_outlasts_a_reset(registry):
    await registry.register_and_call("u0", ACME, workspace="ws_birch")
    await registry.run_command(*APPROVE_ACME)
    await registry.run_command("deny", "acme", "--only-workspace", "ws_birch")
    await registry.run_command("reset", "acme")
    assert [entry["only_for"] for entry in registry.entries] == [{"workspaces": ["ws_birch"]}]
    await registry.run_command("approve", "acme")
    assert [*await registry.fetch_modes("u0"), *await registry.fetch_modes("u0", workspace="ws_birch")] == [
        "live",
        403,
    ]


@pytest.mark.parametrize("is_read_only", [False, True])
async def test_each_workspace_is_lifted_alone_for_all_uris(registry, is_read_only):
    await registry.run_command(*APPROVE_ACME, "--redirect-uri", ACME_SECOND)
    await registry.register_and_call("u0", ACME)
    await registry.register_and_call("u1", ACME_SECOND, workspace="ws_birch")
    registry.gateway.site.policy.chmod(0o444 if is_read_only else 0o644)
    await registry.run_command("deny", "acme", "--only-workspace", "ws_alder,ws_birch")
    await registry.run_command("reset", "acme", "--only-workspace", "ws_birch")
    assert await registry.fetch_modes("u0", "u1", workspace="ws_birch") == ["live", "live"]
    assert await registry.fetch_modes("u0", "u1") == [403, 403]
    await registry.run_command("reset", "--redirect-uri", ACME, "--only-workspace", "ws_alder")
    assert await registry.fetch_modes("u0", "u1") == ["live", "live"]
    assert (registry.gateway.gateway.policy.blocks, len(registry.entries)) == ((), 1)


@pytest.mark.parametrize("is_listed", [False, True])
async def test_the_printed_command_commits_a_block(registry, is_listed):
    await registry.register_and_call("u0", ACME, ACME_SECOND)
    if is_listed:
        await registry.run_command("approve", "acme.example")
    registry.gateway.site.policy.chmod(0o444)
    await registry.run_command("deny", "acme.example")
    registry.gateway.site.policy.chmod(0o644)
    [row] = await registry.list_rows()
    for block in row["blocks"]:
        await registry.run_command(*shlex.split(block["command"])[2:])
    await registry.gateway.reload_files()
    assert (len(row["blocks"]), registry.gateway.gateway.policy.uncommitted_blocks) == (2, [])
    assert len({entry["connector"] for entry in registry.entries}) == 1


@pytest.mark.parametrize(
    ("arguments", "unseen_name"),
    [
        (["acmee"], "acmee"),
        (["--redirect-uri", EVIL], EVIL),
        (["acme", "--only-workspace", "ws_aldre"], "ws_aldre"),
        (["acme", "--only-subject", "user_u0", "--only-subject", "user_u9"], "user_u9"),
        (["acme", "--only-subject", "user_u0, user_u1"], "user_u0, user_u1"),
    ],
)
@pytest.mark.parametrize("options", [[], ["--unseen"], ["--file-only"]], ids=str)
async def test_a_denial_of_someone_unseen_is_saved_but_is_no_success(
    registry, arguments, unseen_name, options
):
    await registry.run_command(*APPROVE_ACME)
    for client_id in ("u0", "u1"):
        await registry.register_and_call(client_id, ACME)
    result = await run_clients_in_thread(registry.gateway, "deny", *arguments, *options)
    assert (result.exit_code, len(registry.entries)) == (0 if options else 1, 2)
    assert options or (repr(unseen_name) in result.output and "In force" not in result.output)


async def test_several_users_can_be_denied_and_lifted_separately(registry):
    await registry.run_command(*APPROVE_ACME)
    for client_id in ("u0", "u1"):
        await registry.register_and_call(client_id, ACME)
    await registry.run_command("deny", "acme", "--only-subject", "user_u0", "--only-subject", "user_u1")
    await registry.run_command("reset", "acme", "--only-subject", "user_u0")
    assert [await registry.fetch_modes("u0", subject=each) for each in ("user_u0", "user_u1")] == [
        ["live"],
        [403],
    ]


async def test_a_dry_run_changes_nothing(registry):
    await registry.register_and_call("u0", ACME)
    assert "gets live data" in await registry.run_command("approve", "acme.example", "--dry-run")
    assert "is refused" in await registry.run_command("deny", "acme.example", "--dry-run")
    assert (registry.entries, await registry.fetch_modes("u0")) == ([], ["sample"])


def test_a_redirect_uri_selector_requires_auth_registrations(site):
    result = run_clients(site, "deny", "--redirect-uri", ACME)
    assert result.exit_code == 1
    assert "auth.registrations" in result.stderr
    assert len(read_policy_entries(site)) == 3
