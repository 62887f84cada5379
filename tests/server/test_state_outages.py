"""Replicas share rate limits, client records and blocks, and keep serving during a store outage."""

import sqlite3
from contextlib import closing
from uuid import uuid4

import pytest

from gateway.state.confirm import wait_for_confirmation
from tests.harness import wait_until
from tests.helpers import avoid_day_rollover, create_block, fetch_status, open_store, read_metric

FIVE_PER_DAY = {"rate_limits": {"sample": "5/day"}}


async def count_allowed_calls(gateways, subject):
    clients = [gateway.create_client("unlisted", subject=subject) for gateway in gateways]
    return sum([not (await client.send_tool_call("get_icp")).result.get("isError") for client in clients * 8])


async def test_replicas_share_limits_and_client_records_and_count_locally_during_an_outage(
    spawn_gateway, valkey
):
    await avoid_day_rollover()
    replicas = [
        await spawn_gateway({"state": valkey.url}, FIVE_PER_DAY, long_timeouts=True) for _ in range(2)
    ]
    assert await count_allowed_calls(replicas, "before") == 5

    valkey.stop()
    assert await count_allowed_calls(replicas, "during") == 10
    assert await count_allowed_calls(replicas, "before") == 0
    assert await fetch_status(replicas[0], "/readyz") == 200
    assert valkey.password not in str(await replicas[0].wait_for_log("state_unavailable"))

    valkey.start()

    async def is_sharing_limits(replica):
        await replica.create_client("prober", subject=str(uuid4())).send_tool_call("get_icp")
        return replica.read_partial_log("rate_limits_shared_again")

    for replica in replicas:
        await wait_until(lambda replica=replica: is_sharing_limits(replica))
    assert await count_allowed_calls(replicas, "after") == 5

    for index, replica in enumerate(replicas):
        await replica.create_client("both").call_tool("get_icp")
        await replica.create_client(f"only-{index}").call_tool("get_icp")
        assert await replica.stop() == 0

    store = open_store(valkey.url)
    sample_counts = {each.id: each.calls.get("sample") for each in await store.connectors.list_summaries()}
    assert [sample_counts[f"client:{name}"] for name in ("both", "only-0", "only-1")] == [2, 1, 1]
    await store.close()


async def test_a_block_persists_on_every_replica_when_valkey_loses_its_data(spawn_gateway, api, valkey):
    replicas = [await spawn_gateway({"state": valkey.url}) for _ in range(2)]
    store, block = open_store(valkey.url), create_block("id", "approved")

    async def fetch_statuses():
        return {
            (await replica.create_client("approved").send_tool_call("get_icp")).status for replica in replicas
        }

    await store.blocks.add(block)
    assert len((await wait_for_confirmation(store, blocked=[block], timeout_seconds=30)).confirmed) == 2
    assert await fetch_statuses() == {403}
    valkey.stop()
    assert await fetch_statuses() == {403}
    valkey.start()
    await wait_until(store.blocks.list_active)
    replicas.append(await spawn_gateway({"state": valkey.url}))
    assert (await fetch_statuses(), api.requests) == ({403}, [])

    async def has_every_process_reported():
        return len(await store.processes.list_running()) == 3

    await wait_until(has_every_process_reported)
    await store.blocks.remove(block)
    confirmation = await wait_for_confirmation(store, lifted=[block], timeout_seconds=30)
    assert (len(confirmation.confirmed), confirmation.waiting) == (3, [])
    assert await fetch_statuses() == {200}
    assert [await replica.stop() for replica in replicas] == [0, 0, 0]
    assert await store.processes.group_by_liveness() == ([], [])
    await store.close()


async def test_an_unresponsive_valkey_blocks_no_call(run_gateway, valkey):
    await avoid_day_rollover()
    gateway = await run_gateway({"state": valkey.url}, FIVE_PER_DAY)
    valkey.suspend()
    assert await count_allowed_calls([gateway], "user") == 5
    valkey.resume()


@pytest.mark.parametrize("fault", ["corrupt", "newer", "no directory"])
async def test_an_unusable_database_is_unmodified_and_prevents_live_calls_until_removed(
    run_gateway, api, tmp_path, fault
):
    await avoid_day_rollover()
    path = tmp_path / "state"
    if fault == "newer":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")
    else:
        path.write_bytes(b"not a database" * 100)
    original_content = path.read_bytes()
    state = path / "below" if fault == "no directory" else path
    gateway = await run_gateway({"state": str(state), "workers": 2, "admin": {}}, FIVE_PER_DAY)
    initial_error_count = await read_metric(gateway, "gateway_state_errors_total")

    assert await count_allowed_calls([gateway], "user") == 5
    refusal = await gateway.create_client("approved").send_tool_call("get_icp")
    assert (refusal.status, api.requests, await fetch_status(gateway, "/readyz")) == (503, [], 503)
    assert await read_metric(gateway, "gateway_state_errors_total") > initial_error_count
    assert path.read_bytes() == original_content

    path.unlink()
    await wait_until(lambda: gateway.gateway.blocks.is_ready)
    assert (await gateway.create_client("approved").call_tool("get_icp"))["mode"] == "live"


async def test_a_locked_database_blocks_neither_calls_nor_shutdown(spawn_gateway):
    await avoid_day_rollover()
    gateway = await spawn_gateway({"workers": 2})
    await gateway.wait_for_log("listening", 2)
    with closing(sqlite3.connect(gateway.site.directory / "state/gateway.sqlite3")) as database:
        database.execute("BEGIN EXCLUSIVE")

        assert await count_allowed_calls([gateway], "user") == 8
        assert await gateway.stop() == 0

    assert (len(gateway.read_audit_log()), bool(gateway.read_log("state_unavailable"))) == (8, True)
