"""Blocks propagate to every process, and end only when they are removed."""

import time
from unittest.mock import patch

import pytest

from gateway.state import block_sync
from gateway.state.confirm import wait_for_confirmation
from tests.harness import wait_until
from tests.helpers import create_block
from tests.state.helpers import corrupt_record, erase_store

ACME = create_block("id", "acme", by="dana", at=1.0)
AJAX = create_block("id", "ajax", workspaces=("ws_1",))


async def sync_replicas(*replicas):
    for _ in range(3):
        for each in replicas:
            assert await each.sync_once(), each.errors


async def test_a_process_loads_the_blocks_at_startup_and_publishes_its_status(store, start_replica, location):
    await store.blocks.add(ACME)
    replica = await start_replica(location)
    assert (replica.synchronizer.is_ready, replica.get_decision_code()) == (True, "blocked")
    replica.is_rejecting = True
    await replica.sync_once()
    [status] = await store.processes.list_running()
    assert (status.policy_hash, status.rejecting) == (replica.policy.base.hash, True)
    assert status.blocks == {ACME.key}

    await replica.stop()
    assert await store.processes.group_by_liveness() == ([], [])


async def test_a_process_is_not_ready_until_it_has_read_the_blocks(start_replica, valkey):
    valkey.stop()
    replica = await start_replica(valkey.url)
    assert await replica.synchronizer.sync_if_stale() is False
    assert replica.synchronizer.fresh_until == 0
    assert len(replica.errors) == 1
    valkey.start()
    replica.start_polling()
    await wait_until(replica.synchronizer.sync_if_stale)


async def test_no_change_of_policy_ends_a_block(store, start_replica, location):
    replica = await start_replica(location)
    await store.blocks.add(ACME)
    replica.load_policy("acme")
    await sync_replicas(replica)
    assert replica.get_decision_code() == "denied"
    replica.load_policy()
    await sync_replicas(replica)
    assert replica.get_decision_code() == "blocked"
    assert (await start_replica(location)).get_decision_code() == "blocked"


async def test_blocks_are_enforced_during_a_store_outage_and_restored_after_it(
    create_worker, start_replica, valkey
):
    store = create_worker(valkey.url).store
    await store.blocks.add(ACME)
    replica = await start_replica(valkey.url)
    valkey.stop()
    assert await replica.sync_once() is False
    assert replica.get_decision_code() == "blocked"
    assert await replica.synchronizer.sync_if_stale() is True
    valkey.start()
    await sync_replicas(replica)
    assert (await store.blocks.list_active(), replica.get_decision_code()) == ([ACME], "blocked")


@pytest.mark.parametrize("first_index", [0, 1])
async def test_restoring_a_lost_block_does_not_restore_a_removed_one(
    store, start_replica, location, first_index
):
    for block in (ACME, AJAX):
        await store.blocks.add(block)
    replicas = [await start_replica(location), await start_replica(location)]
    assert await store.blocks.remove(AJAX)
    await sync_replicas(replicas[0])  # The other replica has not read the removal.
    erase_store(location)
    await sync_replicas(replicas[first_index], replicas[1 - first_index])
    assert [await store.blocks.list_active(), *(each.synchronizer.blocks for each in replicas)] == [
        [ACME]
    ] * 3


async def test_after_data_loss_the_first_process_restores_the_statuses_of_its_peers(
    store, start_replica, location
):
    first, second = await start_replica(location), await start_replica(location)
    await store.blocks.add(ACME)
    first.load_policy("acme")
    await sync_replicas(first, second)
    erase_store(location)
    await sync_replicas(first)
    result = await wait_for_confirmation(store, blocked=[ACME], timeout_seconds=0)
    assert (len(result.confirmed), len(result.waiting), await store.blocks.list_active()) == (1, 1, [ACME])


@pytest.mark.parametrize(
    "content",
    [b"\xff{", b'{"block":{"selector":"id","value":""},"state":"in_force","version":1}'],
    ids=["invalid JSON", "invalid selector"],
)
async def test_a_damaged_block_is_quarantined_and_restored_by_a_peer(store, start_replica, location, content):
    for block in (ACME, AJAX):
        await store.blocks.add(block)
    earlier = await start_replica(location)
    corrupt_record(location, "blocks", AJAX.key, content)
    later = await start_replica(location)
    assert later.synchronizer.blocks == [ACME]
    assert [(record.kind, record.id) for record in await store.list_damaged_records()] == [
        ("block", AJAX.key)
    ]
    await sync_replicas(earlier, later)
    assert later.synchronizer.blocks == [ACME, AJAX]


async def test_blocks_deleted_without_a_new_revision_are_restored(
    create_worker, start_replica, valkey, monkeypatch
):
    monkeypatch.setattr(block_sync, "REREAD_SECONDS", 0)
    store = create_worker(valkey.url).store
    await store.blocks.add(ACME)
    replica = await start_replica(valkey.url)
    assert valkey.execute_command("DEL", "signalraven-gateway:{v2}:blocks") == 1
    await replica.sync_once()
    assert await store.blocks.list_active() == [ACME]


async def test_removal_keeps_a_later_block_and_tolerates_clock_skew(store, start_replica, location):
    later = create_block("id", "acme", by="eli", at=2.0)
    await store.blocks.add(ACME)
    await store.blocks.add(later)
    replica = await start_replica(location)
    assert (await store.blocks.remove(ACME), await store.blocks.list_active()) == ([], [later])
    with patch("time.time", return_value=time.time() - 3600):
        assert await store.blocks.remove(later)
    await sync_replicas(replica)
    assert replica.get_decision_code() == "approved"


async def test_a_resumed_process_reads_the_blocks_before_it_serves(store, start_replica, location):
    replica = await start_replica(location)
    await store.blocks.add(ACME)
    resumed_at = time.time() + block_sync.MAX_STALENESS_SECONDS
    assert resumed_at > replica.synchronizer.fresh_until
    with patch("time.time", return_value=resumed_at):
        assert await replica.synchronizer.sync_if_stale()
    assert replica.get_decision_code() == "blocked"


async def test_an_idle_poll_is_one_small_read(create_worker, start_replica, valkey, monkeypatch):
    monkeypatch.setattr(block_sync, "HEARTBEAT_SECONDS", 600)
    monkeypatch.setattr(block_sync, "REREAD_SECONDS", 600)
    await create_worker(valkey.url).store.blocks.add(ACME)
    replica = await start_replica(valkey.url)
    valkey.execute_command("CONFIG", "RESETSTAT")
    await sync_replicas(replica)
    calls = valkey.execute_command("INFO", "commandstats")
    assert (calls["cmdstat_get"]["calls"], "cmdstat_eval" in calls) == (3, False)
