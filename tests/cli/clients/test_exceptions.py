"""A connector's scoped denials, denied selectors and restrictions, when its or others' selectors change."""

import pytest

from tests.cli.clients.registry import ACME, ACME_SECOND, EVIL
from tests.commands import explain_as_json

APPROVE_ACME = ("approve", "--redirect-uri", ACME, "--name", "Acme", "--scopes", "read:icp")
ONLY_BIRCH = ("--only-workspace", "ws_birch")


@pytest.fixture
async def acme(registry):
    """An approved connector with two registrations."""
    await registry.run_command(*APPROVE_ACME)
    for client_id in ("u0", "u1"):
        await registry.register_and_call(client_id, ACME, workspace="ws_birch")
    return registry


async def test_approving_a_denied_uri_gives_it_the_connectors_restrictions(acme):
    await acme.run_command("deny", "--redirect-uri", ACME_SECOND, "--connector", "acme", "--unseen")
    await acme.run_command("approve", "--redirect-uri", ACME_SECOND, "--connector", "acme")
    decision = await explain_as_json(acme.gateway, "--redirect-uri", ACME_SECOND)
    assert (decision["mode"], decision["scopes"]) == ("live", ["read:icp"])


async def test_an_approval_does_not_extend_the_scoped_denial_of_one_client(acme):
    await acme.run_command("approve", "u0")
    await acme.run_command("deny", "u0", *ONLY_BIRCH)
    await acme.run_command("approve", "acme", "--note", "Renewed")
    assert await acme.fetch_modes("u0", "u1", workspace="ws_birch") == [403, "live"]


@pytest.mark.parametrize("action", ["approve", "reset"])
async def test_one_client_of_a_denied_connector_cannot_be_restored(acme, action):
    await acme.run_command("deny", "acme")
    await acme.run_refused_command(action, "u0")


@pytest.mark.parametrize("options", [(), ONLY_BIRCH], ids=str)
async def test_a_reset_lifts_the_block_of_each_exception_that_it_removes(acme, options):
    await acme.run_command("deny", "u0", *options)
    await acme.run_command("reset", "acme", *options)
    assert acme.gateway.gateway.policy.blocks == ()


async def test_a_scoped_denial_of_one_client_does_not_become_the_connector_after_a_reset(acme):
    await acme.run_command("deny", "u0", *ONLY_BIRCH)
    await acme.run_command("reset", "acme")
    assert await acme.fetch_modes("u0", "u1", workspace="ws_birch") == [403, "sample"]
    await acme.run_command("deny", "acme", "--include", "u0")
    assert await acme.fetch_modes("u0", "u1") == [403, 403]


async def test_a_uri_that_leaves_a_connector_keeps_its_scoped_denial_in_the_file(acme):
    await acme.run_command("approve", "acme", "--redirect-uri", ACME_SECOND)
    await acme.run_command("deny", "acme", *ONLY_BIRCH)
    await acme.run_command("reset", "--redirect-uri", ACME_SECOND)
    decision = await explain_as_json(acme.gateway, "--redirect-uri", ACME_SECOND, "--workspace", "ws_birch")
    assert decision["code"] == "denied"


async def test_a_denial_reaches_its_callers_at_a_uri_that_another_approval_lists_too(acme, api):
    await acme.run_command("approve", "acme", "--redirect-uri", ACME_SECOND)
    await acme.run_command("approve", "--redirect-uri", ACME, "--redirect-uri", EVIL, "--connector", "other")
    await acme.run_command("deny", "acme", "--include", "other")
    request_count = len(api.requests)
    assert (await acme.fetch_modes("u0"), len(api.requests)) == ([403], request_count)


async def test_a_scoped_denial_does_not_follow_a_new_uri_to_another_connector(acme):
    await acme.run_command("approve", "--redirect-uri", EVIL, "--connector", "other", "--scopes", "read:icp")
    await acme.run_command("deny", "other", *ONLY_BIRCH)
    assert "--include=acme" in await acme.run_refused_command("approve", "other", "--redirect-uri", ACME)
