import asyncio

import pytest

from gateway.policy.selector import ClientSelector
from gateway.policy.workspace_denials import DeniedConnector
from gateway.state import confirm, workspace_denials
from gateway.state.confirm import wait_for_workspace
from gateway.state.workspace_denials import DenialLimitError, WorkspaceDenial, WorkspaceDenialStore
from tests.harness import wait_until
from tests.helpers import create_block
from tests.state.helpers import corrupt_record, erase_store


def create_denial(client_id="acme", connector_id=None):
    return WorkspaceDenial(
        DeniedConnector(connector_id or client_id, (ClientSelector.from_id(client_id),)), "ann", 1
    )


def is_denied(records):
    return "acme" in records and not records["acme"].is_lifted


async def test_a_denial_is_confirmed_once_every_process_enforces_it(
    store, location, start_replica, monkeypatch
):
    first, second = (await start_replica(location)).start_polling(), await start_replica(location)
    assert await store.workspace_denials.add("ws_1", create_denial())
    assert not await store.workspace_denials.add("ws_1", create_denial())
    await wait_until(lambda: first.get_decision_code() == "blocked")
    with monkeypatch.context() as patch:
        patch.setattr(confirm, "TIMEOUT_SECONDS", 0.2)
        confirmation, _ = await wait_for_workspace(store, "ws_1", is_denied)
    assert second.synchronizer.process_id in [each.id for each in confirmation.waiting]
    second.start_polling()
    confirmation, is_current = await wait_for_workspace(store, "ws_1", is_denied)
    assert (len(confirmation.confirmed), is_current, second.get_decision_code()) == (2, True, "blocked")
    assert [each.blocks for each in confirmation.confirmed] == [frozenset(), frozenset()]

    assert len(await store.workspace_denials.lift("ws_1", lambda _: True)) == 1
    await wait_for_workspace(store, "ws_1", lambda records: not is_denied(records))
    assert (first.get_decision_code(), second.get_decision_code()) == ("approved", "approved")


async def test_a_process_enforces_the_stored_denials_before_it_is_ready(store, location, start_replica):
    await store.workspace_denials.add("ws_1", create_denial())
    assert (await start_replica(location)).get_decision_code() == "blocked"


async def test_a_change_reads_only_its_row_unless_the_journal_has_overflowed(
    store, location, start_replica, monkeypatch
):
    monkeypatch.setattr(workspace_denials, "JOURNAL_LENGTH", 3)
    await store.workspace_denials.add("ws_0", create_denial())
    replica, reads, read_rows = await start_replica(location), [], WorkspaceDenialStore.read_rows
    monkeypatch.setattr(
        WorkspaceDenialStore, "read_rows", lambda self, names: reads.append(names) or read_rows(self, names)
    )
    for workspaces in (["ws_1"], ["ws_2", "ws_3", "ws_4", "ws_5"]):
        for workspace in workspaces:
            await store.workspace_denials.add(workspace, create_denial())
        replica.start_polling()
        await wait_for_workspace(store, workspaces[0], is_denied)
        await replica.stop_polling()
    assert (reads, len(replica.denials.by_workspace)) == ([{"ws_1"}, None], 6)


async def test_concurrent_writers_lose_no_denial(location, create_worker):
    stores = [create_worker(location).store.workspace_denials for _ in range(2)]
    await asyncio.gather(*(stores[index % 2].add("ws_1", create_denial(f"c{index}")) for index in range(20)))
    assert len((await stores[0].list_active())["ws_1"]) == 20


async def test_an_emptied_store_lifts_nothing_and_is_refilled(store, location, start_replica):
    await store.workspace_denials.add("ws_1", create_denial())
    await store.workspace_denials.add("ws_1", create_denial("ajax"))
    await store.workspace_denials.lift("ws_1", lambda connector: connector.id == "ajax")
    replica = await start_replica(location)
    erase_store(location)
    replica.start_polling()
    denials = await wait_until(store.workspace_denials.list_active)
    assert [each.connector.id for each in denials["ws_1"]] == ["acme"]
    assert (replica.get_decision_code(), replica.get_decision_code("ajax")) == ("blocked", "approved")


async def test_a_damaged_row_is_quarantined_and_affects_no_other(store, location, start_replica):
    for workspace in ("ws_0", "ws_1"):
        await store.workspace_denials.add(workspace, create_denial())
    corrupt_record(location, "workspace_denials", "ws_0", b'[{"connector": {"id": "a", "selectors": []}}]')
    assert (await start_replica(location)).get_decision_code() == "blocked"
    assert [(each.kind, each.id) for each in await store.list_damaged_records()] == [("workspace", "ws_0")]


async def test_the_id_of_a_connector_that_enters_the_policy_is_stored(store, location, start_replica):
    await store.workspace_denials.add("ws_1", create_denial("acme", "client:acme"))
    (await start_replica(location)).start_polling()

    async def read_later_ids():
        return (await store.workspace_denials.list_active("ws_1"))["ws_1"][0].connector.later_ids

    assert await wait_until(read_later_ids) == ("acme",)


async def test_the_limits_refuse_a_new_denial_but_no_block(store, monkeypatch):
    monkeypatch.setattr(workspace_denials, "MAX_WORKSPACES", 1)
    monkeypatch.setattr(workspace_denials, "MAX_RECORDS_PER_WORKSPACE", 1)
    await store.workspace_denials.add("ws_1", create_denial())
    for workspace in ("ws_1", "ws_2"):
        with pytest.raises(DenialLimitError):
            await store.workspace_denials.add(workspace, create_denial("ajax"))
    await store.blocks.add(create_block("id", "ajax", ("ws_2",)))
    assert (len(await store.blocks.list_active()), list(await store.workspace_denials.list_active())) == (
        1,
        ["ws_1"],
    )
