"""An import never lifts a block or a workspace's denial, and never undoes a later removal."""

import pytest
from msgspec.structs import replace

from gateway.state.backup.denials import wait_for_denials
from tests.harness import wait_until
from tests.helpers import create_block
from tests.state.backup.helpers import export_bytes, import_bytes
from tests.state.helpers import erase_store
from tests.state.test_workspace_denials import create_denial

BLOCK = create_block("id", "acme")


class Blocks:
    async def deny(self, store):
        await store.blocks.add(BLOCK)

    async def lift(self, store):
        await store.blocks.remove(BLOCK)

    async def is_denied(self, store):
        return bool(await store.blocks.list_active())


class WorkspaceDenials:
    async def deny(self, store):
        await store.workspace_denials.add("ws_1", create_denial())

    async def lift(self, store):
        await store.workspace_denials.lift("ws_1", lambda _: True)

    async def is_denied(self, store):
        return bool(await store.workspace_denials.list_active())


@pytest.fixture(params=[Blocks, WorkspaceDenials])
def kind(request):
    return request.param()


@pytest.mark.parametrize(
    ("steps", "is_denied"),
    [
        ("source.deny", True),
        ("source.deny source.lift", False),
        ("source.deny target.deny target.lift", False),
        ("target.deny target.lift source.deny", True),
        ("target.deny source.deny source.lift", True),
        ("source.deny source.lift target.deny", True),
    ],
)
async def test_only_the_stores_own_later_removal_wins(
    kind, source, store, location, start_replica, steps, is_denied
):
    replica = (await start_replica(location)).start_polling()
    for step in steps.split():
        side, action = step.split(".")
        await getattr(kind, action)(source.store if side == "source" else store)

    await import_bytes(store, await export_bytes(source.store))
    confirmed, waiting = await wait_for_denials(store)

    assert (len(confirmed), waiting, await kind.is_denied(store)) == (1, [], is_denied)
    await replica.sync_once()
    await wait_until(lambda: replica.get_decision_code() == ("blocked" if is_denied else "approved"))


async def test_an_imported_denial_is_enforced_once_it_is_confirmed(
    kind, source, store, location, start_replica
):
    replica = (await start_replica(location)).start_polling()
    await kind.deny(source.store)

    await import_bytes(store, await export_bytes(source.store))
    await wait_for_denials(store)

    assert replica.get_decision_code() == "blocked"


async def test_a_denial_that_only_a_process_knows_survives_a_newer_removal_in_the_backup(
    kind, source, store, location, start_replica
):
    await kind.deny(store)
    replica = await start_replica(location)
    await kind.deny(source.store)
    await kind.lift(source.store)
    erase_store(location)

    await import_bytes(store, await export_bytes(source.store))
    replica.start_polling()

    await wait_until(lambda: kind.is_denied(store))
    assert replica.get_decision_code() == "blocked"


async def test_a_removal_that_only_a_process_knows_survives_an_older_backup(
    kind, store, location, start_replica
):
    async def is_lifted():
        return not await kind.is_denied(store)

    await kind.deny(store)
    backup = await export_bytes(store)
    await kind.lift(store)
    replica = await start_replica(location)
    erase_store(location)

    assert await import_bytes(store, backup)
    replica.start_polling()

    await wait_until(is_lifted)
    assert replica.get_decision_code() == "approved"


async def test_a_newer_block_does_not_narrow_one_that_covers_a_connector(source, store):
    wide_block = create_block("id", "acme", connector="acme")
    await store.blocks.add(wide_block)
    await source.store.blocks.add(BLOCK)

    await import_bytes(store, await export_bytes(source.store))

    assert await store.blocks.list_active() == [wide_block]


async def test_a_workspaces_denial_gets_the_selectors_of_both(source, store):
    old, new = create_denial("acme"), create_denial("acme-2", connector_id="acme")
    await store.workspace_denials.add("ws_1", old)
    await source.store.workspace_denials.add("ws_1", new)
    backup = await export_bytes(source.store)

    assert (await import_bytes(store, backup), await import_bytes(store, backup)) == (
        {"workspace_denials": 1},
        {},
    )

    [denial] = (await store.workspace_denials.list_active())["ws_1"]
    assert denial.connector == replace(
        old.connector, selectors=old.connector.selectors + new.connector.selectors
    )
