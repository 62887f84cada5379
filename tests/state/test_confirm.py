"""A change is not confirmed while any process may still serve without it."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from gateway.state.confirm import wait_for_confirmation
from gateway.state.processes import STATUS_TTL_SECONDS, ProcessStatus
from gateway.state.store import StateError
from tests.harness import wait_until
from tests.helpers import create_block
from tests.state.helpers import corrupt_record

ACME = create_block("id", "acme")

REPLICA_SCRIPT = """
import asyncio, sys
from gateway.state import block_sync
from tests.helpers import open_store
from tests.state.helpers import Replica

async def main(location):
    block_sync.HEARTBEAT_SECONDS = 600  # If suspended during a write, it would hold SQLite's lock.
    replica = Replica(open_store(location))
    await replica.synchronizer.start()
    await replica.synchronizer.run()

asyncio.run(main(sys.argv[1]))
"""


def is_in_force(confirmation):
    return bool(confirmation.confirmed) and not confirmation.waiting


async def test_a_block_and_its_removal_are_confirmed_once_every_process_serves_them(
    store, start_replica, location
):
    first, second = (await start_replica(location)).start_polling(), await start_replica(location)
    await store.blocks.add(ACME)
    await wait_until(lambda: first.get_decision_code() == "blocked")
    await first.sync_once()
    result = await wait_for_confirmation(store, blocked=[ACME], timeout_seconds=0)
    assert (is_in_force(result), len(result.confirmed), len(result.waiting)) == (False, 1, 1)

    second.start_polling()
    assert is_in_force(await wait_for_confirmation(store, blocked=[ACME])) is True
    assert second.get_decision_code() == "blocked"
    await store.blocks.remove(ACME)
    assert is_in_force(await wait_for_confirmation(store, lifted=[ACME]))
    assert (first.get_decision_code(), second.get_decision_code()) == ("approved", "approved")


async def test_each_process_must_satisfy_the_predicate(store, start_replica, location):
    replica = (await start_replica(location)).start_polling()
    replica.load_policy("acme")
    assert is_in_force(
        await wait_for_confirmation(
            store, predicate=lambda process: process.policy_hash == replica.policy.base.hash
        )
    )
    assert not is_in_force(
        await wait_for_confirmation(store, predicate=lambda process: process.rejecting, timeout_seconds=0)
    )


async def test_a_status_from_before_a_block_does_not_confirm_it(store, start_replica, location):
    await store.blocks.add(ACME)
    await start_replica(location)
    await store.blocks.remove(ACME)
    await store.blocks.add(ACME)
    assert not is_in_force(await wait_for_confirmation(store, blocked=[ACME], timeout_seconds=0))


async def test_nothing_is_in_force_when_no_process_runs(store):
    await store.blocks.add(ACME)
    result = await wait_for_confirmation(store, blocked=[ACME])
    assert (result, is_in_force(result)) == (([], []), False)


async def test_a_suspended_process_is_unconfirmed_and_a_killed_one_is_ignored(store, start_replica, location):
    replica = (await start_replica(location)).start_polling()
    command = [sys.executable, "-c", REPLICA_SCRIPT, location]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.DEVNULL) as child:
        try:

            async def is_child_serving():
                return [
                    process
                    for process in await store.processes.list_running()
                    if process.pid == child.pid and process.policy_hash
                ]

            await wait_until(is_child_serving)
            child.send_signal(signal.SIGSTOP)
            await store.blocks.add(ACME)
            await wait_until(lambda: replica.get_decision_code() == "blocked")
            await replica.sync_once()
            result = await wait_for_confirmation(store, blocked=[ACME], timeout_seconds=0.3)
            assert [process.pid for process in result.waiting] == [child.pid]
            await store.processes.publish_status(replace(result.waiting[0], at=time.time() - 60))
            with pytest.raises(ValueError, match="still running"):
                await store.processes.forget(result.waiting[0].id)
        finally:
            child.kill()
    assert is_in_force(await wait_for_confirmation(store, blocked=[ACME], timeout_seconds=0))

    async def is_child_unregistered():
        return not (await store.processes.group_by_liveness()).dead

    await wait_until(is_child_unregistered)


@pytest.mark.parametrize(
    ("silent_seconds", "expected"),
    [(360, ["pod-a"]), (STATUS_TTL_SECONDS - 60, ["pod-a"]), (STATUS_TTL_SECONDS, [])],
)
async def test_a_silent_process_on_another_machine_is_unconfirmed_for_a_day(store, silent_seconds, expected):
    await store.blocks.add(ACME)
    await store.processes.publish_status(ProcessStatus("a1", "pod-a", 1, at=time.time() - silent_seconds))
    assert [
        process.host
        for process in (await wait_for_confirmation(store, blocked=[ACME], timeout_seconds=0)).waiting
    ] == expected


async def test_a_damaged_status_confirms_nothing(store, start_replica, location):
    await start_replica(location)
    [status] = await store.processes.list_running()
    corrupt_record(location, "processes", status.id, b"{")
    result = await wait_for_confirmation(store, lifted=[ACME], timeout_seconds=0)
    assert [process.id for process in result.waiting] == [status.id]


async def test_an_unreachable_store_raises_state_error(create_worker, valkey):
    valkey.stop()
    with pytest.raises(StateError):
        await wait_for_confirmation(create_worker(valkey.url).store, blocked=[ACME], timeout_seconds=0.1)
