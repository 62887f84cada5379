"""How the commands resolve an id, a name, a host, a redirect URI, a client id or a known product."""

import pytest

from tests.cli.clients.registry import ACME, ACME_SECOND, CLAUDE, EVIL

CURSOR_URIS = (
    "cursor://anysphere.cursor-mcp/oauth/callback",
    "https://www.cursor.com/agents/mcp/oauth/callback",
    "http://localhost:8787/callback",
)


@pytest.mark.parametrize(
    "text", ["crm", "Acme Café", "acme cafe", "acme.example", "ACME.example", ACME_SECOND]
)
@pytest.mark.parametrize("is_broken", [False, True], ids=["valid policy", "invalid policy"])
async def test_each_name_of_a_connector_denies_all_of_it(registry, api, text, is_broken):
    entry = {
        "connector": "crm",
        "name": "Acme Café",
        "redirect_uris": [ACME, ACME_SECOND],
        "state": "approved",
    }
    registry.gateway.site.write_policy({"clients": [entry]})
    await registry.gateway.reload_files()
    if is_broken:
        registry.gateway.site.write_policy({"clients": [entry], "defualt": "denied"})
    registry.add_client("u0", ACME)
    assert "Connector crm (Acme Café)" in await registry.run_command("deny", text)
    assert (await registry.fetch_modes("u0"), api.requests) == ([403], [])


async def test_an_id_denies_a_connector_while_the_policy_is_not_yaml(registry):
    await registry.run_command(
        "approve", "--redirect-uri", ACME, "--redirect-uri", ACME_SECOND, "--connector", "crm"
    )
    await registry.register_and_call("u0", ACME)
    registry.add_client("u1", ACME_SECOND)
    registry.gateway.site.write_policy("clients: [")
    await registry.run_command("deny", "crm")
    assert await registry.fetch_modes("u0", "u1") == [403, 403]


async def test_a_client_id_names_only_that_registration(registry):
    for client_id in ("u0", "u1"):
        await registry.register_and_call(client_id, ACME)
    assert await registry.find_connector("u0") in await registry.run_command("approve", "u0")
    assert await registry.fetch_modes("u0", "u1") == ["live", "sample"]


async def test_a_host_with_two_connectors_lists_both(registry):
    await registry.run_command("approve", "--redirect-uri", ACME, "--name", "Acme")
    await registry.register_and_call("fake", "https://acme.example/other")
    error = await registry.run_refused_command("deny", "acme.example")
    assert all(f"--connector {each}" in error for each in ("acme", await registry.find_connector("fake")))


async def test_a_client_id_that_equals_a_connectors_name_is_ambiguous(registry):
    await registry.run_command("approve", "--redirect-uri", ACME, "--name", "Acme")
    await registry.register_and_call("real", ACME)
    await registry.register_and_call("acme", EVIL)
    error = await registry.run_refused_command("deny", "acme")
    assert all(option in error for option in ("--connector acme", "--exact"))
    await registry.run_command("deny", "acme", "--exact")
    assert await registry.fetch_modes("real", "acme") == ["live", 403]
    await registry.run_command("deny", "--connector", "acme")
    assert await registry.fetch_modes("real") == [403]


@pytest.mark.parametrize("text", ["acme.example", ACME])
async def test_an_address_never_approves_a_strangers_other_host(registry, text):
    await registry.register_and_call("fake", ACME, EVIL)
    await registry.run_refused_command("approve", text)
    await registry.run_command("approve", "--redirect-uri", ACME)
    assert await registry.fetch_modes("fake") == ["sample"]


async def test_a_strangers_former_id_never_names_the_connector_whose_denied_uri_it_has(registry):
    await registry.run_command("approve", "--redirect-uri", ACME, "--redirect-uri", ACME_SECOND)
    await registry.register_and_call("fake", ACME_SECOND, EVIL)
    stranger = await registry.find_connector("fake")
    await registry.run_command("deny", "--redirect-uri", ACME_SECOND, "--include", stranger)
    await registry.run_refused_command("deny", "--connector", stranger)


async def test_a_known_product_is_one_row_and_is_approved_in_one_step(registry):
    await registry.register_and_call("u0", CLAUDE)
    await registry.register_and_call("u1", CLAUDE, CLAUDE.replace("claude.ai", "claude.com"), name="Other")
    await registry.register_and_call("fake", EVIL, name="Claude")
    stranger, product = await registry.list_rows("--pending")
    assert (product["connector"], product["name"], product["seen"]["clients"]) == (
        "known:claude",
        "Claude",
        2,
    )
    assert (stranger["name"], len(stranger["flags"])) == (None, 1)
    await registry.run_command("approve", "claude")
    assert await registry.fetch_modes("u0", "u1", "fake") == ["live", "live", "sample"]
    assert [(entry["connector"], entry["name"]) for entry in registry.entries] == [("claude", "Claude")]
    await registry.run_command("deny", "Claude")
    assert await registry.fetch_modes("u0", "u1", "fake") == [403, 403, "sample"]


async def test_a_product_with_a_uri_for_each_user_is_approved_in_one_step(registry):
    for client_id in ("u0", "u1"):
        await registry.register_and_call(client_id, f"https://chatgpt.com/connector/oauth/{client_id}")
    assert [row["connector"] for row in await registry.list_rows()] == ["known:chatgpt"]
    await registry.run_command("approve", "chatgpt")
    assert await registry.fetch_modes("u0", "u1") == ["live", "live"]


async def test_a_products_name_finds_an_entry_without_a_connector_key(registry):
    registry.gateway.site.write_policy(
        {"clients": [{"redirect_uris": [CLAUDE], "state": "approved", "scopes": ["read:icp"]}]}
    )
    await registry.gateway.reload_files()
    await registry.register_and_call("u0", CLAUDE)
    await registry.register_and_call("u1", CLAUDE.replace("claude.ai", "claude.com"))
    await registry.run_command("approve", "claude", "--note", "Renewed")
    assert await registry.fetch_modes("u0", "u1") == ["live", "sample"]
    await registry.run_command("approve", "known:claude")
    assert await registry.fetch_modes("u0", "u1") == ["live", "live"]
    assert [entry["scopes"] for entry in registry.entries] == [["read:icp"]]


async def test_a_native_product_needs_the_native_option(registry):
    for port in (51001, 51002):
        await registry.register_and_call(f"u{port}", f"http://localhost:{port}/callback")
    [row] = await registry.list_rows()
    assert (row["connector"], ["any program" in flag for flag in row["flags"]]) == (
        "known:claude-code",
        [True],
    )
    assert "any program" in await registry.run_refused_command("approve", "claude-code")
    await registry.run_command("approve", "claude-code", "--native")
    await registry.run_command("approve", "claude-code", "--scopes", "read:icp")
    assert await registry.fetch_modes("u51001", "u51002") == ["live", "live"]


async def test_a_loopback_address_names_the_native_app_that_registered_it(registry):
    await registry.register_and_call("u0", "http://127.0.0.1:51001/app")
    await registry.run_command("approve", "127.0.0.1", "--native")
    assert await registry.fetch_modes("u0") == ["live"]


async def test_products_that_share_a_loopback_uri_are_decided_separately(registry):
    await registry.register_and_call("code", "http://localhost:51001/callback")
    await registry.register_and_call("editor", *CURSOR_URIS)
    assert "known:claude-code" in await registry.run_refused_command("approve", "cursor", "--native")
    await registry.run_command("approve", "claude-code", "--native")
    assert await registry.fetch_modes("code", "editor") == ["live", "sample"]
    await registry.run_command("approve", "cursor", "--native")
    await registry.run_command("deny", "cursor")
    assert await registry.fetch_modes("code", "editor") == ["live", 403]
    assert {row["connector"]: row["state"] for row in await registry.list_rows()} == {
        "claude-code": "approved",
        "cursor": "denied",
    }
    await registry.run_command("approve", "cursor")
    assert await registry.fetch_modes("code", "editor") == ["live", "live"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["deny"], "Name a connector"),
        (["deny", "--connector", "acmee"], "No connector has the id"),
        (["deny", "client:u0", "--file-only"], "--exact"),
        (["deny", "u0", "--connector", "Not an id"], "connector:"),
        (["deny", "--redirect-uri", "acme.example"], "whole redirect URI"),
        (["deny", "--redirect-uri", "https://acme.example/a b"], "whole redirect URI"),
        (["deny", ""], "cannot be empty"),
        (["deny", "u0", "--only-workspace", ""], "at least one"),
        (["deny", "u0", "--only-subject", ""], "cannot be empty"),
        (["approve", "--redirect-uri", "http://localhost/cb"], "--native"),
        (["approve", "--redirect-uri", "http://acme.example/cb", "--native"], "identifies no one"),
        (["approve", "--redirect-uri", "javascript://acme.example/cb", "--native"], "identifies no one"),
    ],
)
async def test_an_invalid_reference_is_refused(registry, arguments, expected_message):
    await registry.register_and_call("u0", ACME)
    assert expected_message in await registry.run_refused_command(*arguments)


@pytest.mark.parametrize("reference", [["acme.example"], ["--exact", "late"]], ids=str)
async def test_a_client_that_called_before_its_adoption_has_one_row_and_can_be_denied(registry, reference):
    await registry.register_and_call("late", ACME, metadata={})
    await registry.register_and_call("late", ACME)

    [row] = await registry.list_rows()
    await registry.run_command("deny", *reference)

    assert row["connector"] == await registry.find_connector("late")
    assert (row["seen"]["clients"], row["seen"]["calls"]["sample"]) == (1, 2)
    assert await registry.fetch_modes("late") == [403]


async def test_a_client_that_is_adopted_with_other_uris_keeps_its_first_row(registry):
    await registry.register_and_call("late", EVIL, metadata={})
    await registry.register_and_call("late", CLAUDE)

    assert {row["connector"] for row in await registry.list_rows()} == {"client:late", "known:claude"}


async def test_a_client_that_is_adopted_with_reordered_uris_has_one_row(registry):
    await registry.register_and_call("late", ACME, ACME_SECOND, metadata={})
    await registry.register_and_call("late", ACME_SECOND, ACME)

    assert len(await registry.list_rows()) == 1


@pytest.mark.parametrize("reference", [["client:late"], ["--connector", "client:late"]], ids=str)
@pytest.mark.parametrize("action", ["approve", "deny"])
async def test_the_former_id_of_an_adopted_client_does_not_name_its_connector(registry, action, reference):
    await registry.register_and_call("late", CLAUDE, metadata={})
    await registry.register_and_call("late", CLAUDE)
    await registry.register_and_call("other", CLAUDE)

    message = await registry.run_refused_command(action, *reference)

    assert "--connector known:claude" in message
    assert "--exact: the id late" in message
    assert await registry.fetch_modes("late", "other") == ["sample", "sample"]
