"""Usage is exact across workers, outages and retries, and bounded in a flood."""

import asyncio

import pytest
from redis import Redis
from structlog.testing import capture_logs

from gateway.approvals.usage import UsageQuery, load_report
from gateway.state.backends.base import StateError
from gateway.state.backends.redis import PREFIX
from gateway.state.connectors import recorder
from gateway.state.usage import buffer, tables
from gateway.state.usage.counts import OTHER_CONNECTORS, Counts
from tests.harness import wait_until
from tests.state.helpers import corrupt_record
from tests.state.usage.helpers import NOW, TODAY, get_counts, get_day, load_connectors, record_call


async def test_concurrent_workers_add_up(create_worker, location):
    workers = [create_worker(location) for _ in range(3)]
    for _ in range(4):
        for worker in workers:
            for index in range(100):
                record_call(worker, rows=5, workspace=f"ws_{index}")
        await asyncio.gather(*(worker.flush() for worker in workers))
    store = workers[0].store
    assert await get_counts(store, "connector") == {"acme": Counts(1200, 6000)}
    assert await get_counts(store, "workspace") == {f"ws_{index}": Counts(12, 60) for index in range(100)}


async def test_each_outcome_has_its_own_count_and_a_handshake_has_none(worker):
    for outcome, rows in [("live", 3), ("live", 0), ("sample", 7), ("refused", None), ("failed", None)]:
        record_call(worker, outcome=outcome, rows=rows)
    record_call(worker, outcome="rest", tool=None, workspace=None)
    record_call(worker, outcome=None, tool=None)
    await worker.flush()
    assert await get_counts(worker.store, "workspace", "tool") == {
        "/": Counts(rest=1),
        "ws_1/get_icp": Counts(live=2, live_rows=3, sample=1, sample_rows=7, refused=1, failed=1),
    }


async def test_call_counts_for_the_utc_day_on_which_it_began(worker):
    midnight = NOW // 86400 * 86400
    for now in (midnight - 0.001, midnight, midnight - 1):
        worker.record_request(outcome="live", connector="acme", now=now)
    await worker.flush()
    assert await get_counts(worker.store, "day") == {str(get_day(1)): Counts(2), str(TODAY): Counts(1)}


async def test_days_expire_after_the_retention_period(worker):
    for days_ago in (399, 402):
        record_call(worker, days_ago=days_ago)
    await worker.flush()
    batches = worker.store.usage.iterate_values([get_day(402), get_day(399)], None, by_workspace=True)
    assert [value.day async for values in batches for value in values] == [get_day(399)]


@pytest.mark.parametrize("is_applied", [False, True], ids=["write_lost", "response_lost"])
async def test_batch_counts_once_after_a_long_outage(worker, location, monkeypatch, is_applied):
    backend = worker.store._backend
    update_rows = backend.update_rows

    async def fail_update(*arguments):
        if is_applied:
            await update_rows(*arguments)
        raise StateError("timed out")

    with monkeypatch.context() as patch:
        patch.setattr(backend, "update_rows", fail_update)
        for _ in range(2):
            record_call(worker, rows=5)
            await worker.flush()
    if isinstance(location, str):  # The outage outlasts the backend's own record of the update.
        with Redis.from_url(location) as server:
            for key in server.keys(PREFIX + "receipt:*"):
                server.delete(key)
    await worker.flush()
    assert len(worker.errors) == 2
    assert await get_counts(worker.store, "workspace") == {"ws_1": Counts(2, 10)}
    assert await worker.get_calls_by_connector() == {"acme": {"live": 2}}


async def test_background_job_writes_usage_without_further_calls(worker, monkeypatch):
    monkeypatch.setattr(recorder, "FLUSH_SECONDS", 0.01)
    monkeypatch.setattr(recorder, "USAGE_FLUSH_SECONDS", 0.1)
    task = asyncio.create_task(worker.recorder.run())
    for call_count in (1, 2):
        record_call(worker)

        async def is_written(call_count=call_count):
            return await get_counts(worker.store, "connector") == {"acme": Counts(call_count)}

        await wait_until(is_written)
    task.cancel()


@pytest.mark.parametrize(
    ("module", "limit_name"),
    [
        (buffer, "MAX_CELLS_FOR_UNLISTED"),
        (tables, "MAX_UNLISTED_CONNECTORS"),
        (tables, "MAX_UNLISTED_CELLS_PER_SHARD"),
    ],
)
async def test_flood_is_bounded_and_other_counts_stay_exact(worker, monkeypatch, module, limit_name):
    monkeypatch.setattr(module, limit_name, 10)
    monkeypatch.setattr(buffer, "MAX_CELLS_PER_BATCH", 7)
    monkeypatch.setattr(recorder, "MAX_BUFFERED_CLIENTS", 5)
    for index in range(50):
        record_call(worker, f"client:flood-{index}", "sample", rows=2, client_id=f"flood-{index}")
    record_call(worker, rows=5)
    record_call(worker, "ajax", "refused", client_id="ajax")
    record_call(worker, "client:key", rows=1, client_id="key")
    record_call(worker, "client:script", "rest", client_id="script")
    record_call(worker, "known:claude", "sample")
    await worker.flush()
    named = {f"client:flood-{index}": Counts(sample=1, sample_rows=2) for index in range(10)} | {
        "acme": Counts(1, 5),
        "ajax": Counts(refused=1),
        "client:key": Counts(1, 1),
        "client:script": Counts(rest=1),
        "known:claude": Counts(sample=1),
    }
    other = Counts(sample=40, sample_rows=80)
    assert await get_counts(worker.store, "connector") == named | {OTHER_CONNECTORS: other}
    assert await get_counts(worker.store, "connector", workspace="ws_1") == named
    assert await get_counts(worker.store, "workspace", connector=OTHER_CONNECTORS) == {"": other}


@pytest.mark.parametrize(
    ("module", "limit_names"),
    [
        (buffer, ("MAX_CELLS_FOR_UNLISTED", "MAX_CELLS_FOR_REST")),
        (tables, ("MAX_UNLISTED_CELLS_PER_SHARD", "MAX_CONNECTORS_FOR_REST")),
    ],
)
async def test_flood_of_rest_requests_is_bounded(worker, monkeypatch, module, limit_names):
    for name, limit in zip(limit_names, (0, 10), strict=True):
        monkeypatch.setattr(module, name, limit)
    for index in range(50):
        record_call(worker, f"client:flood-{index}", "rest", client_id=f"flood-{index}")
    record_call(worker, "client:key", client_id="key")
    await worker.flush()
    counts = await get_counts(worker.store, "connector")
    assert (len(counts), counts[OTHER_CONNECTORS], counts["client:key"]) == (12, Counts(rest=40), Counts(1))


async def test_flood_does_not_take_the_refusals_of_a_key_that_has_live_calls(worker, monkeypatch):
    monkeypatch.setattr(tables, "MAX_UNLISTED_CELLS_PER_SHARD", 1)
    record_call(worker, "client:flood", "sample", client_id="flood")
    record_call(worker, "client:key", client_id="key")
    await worker.flush()
    record_call(worker, "client:key", "refused", client_id="key", tool="another_tool")
    await worker.flush()
    assert (await get_counts(worker.store, "connector"))["client:key"] == Counts(1, refused=1)


async def test_shutdown_during_an_outage_logs_the_number_of_lost_calls(worker_on_valkey, valkey):
    valkey.stop()
    for _ in range(3):
        record_call(worker_on_valkey)
        await worker_on_valkey.flush()
    with capture_logs() as events:
        await worker_on_valkey.recorder.close()
    assert [(each["event"], each["calls"]) for each in events] == [("usage_not_recorded", 3)]


async def test_busy_clients_are_written_with_the_usage_and_a_new_one_at_once(worker, monkeypatch):
    monkeypatch.setattr(recorder, "FLUSH_SECONDS", 0.01)
    monkeypatch.setattr(recorder, "USAGE_FLUSH_SECONDS", 3600)
    client_ids = [f"user-{index}" for index in range(recorder.MIN_CLIENTS_TO_DEFER)]
    for client_id in client_ids:
        record_call(worker, client_id=client_id)
    task = asyncio.create_task(worker.recorder.run())
    await wait_until(worker.get_calls_by_connector)
    for client_id in (*client_ids, "new"):
        record_call(worker, client_id=client_id)
    await wait_until(lambda: worker.store.connectors.get_clients(["new"]))
    assert await worker.get_calls_by_connector() == {"acme": {"live": len(client_ids) + 1}}
    task.cancel()
    await worker.flush()
    assert await worker.get_calls_by_connector() == {"acme": {"live": 2 * len(client_ids) + 1}}


async def test_limit_on_unlisted_connectors_holds_across_workers(create_worker, location, monkeypatch):
    monkeypatch.setattr(tables, "MAX_UNLISTED_CONNECTORS", 2)
    for client_id in "abca":
        worker = create_worker(location)
        record_call(worker, f"client:{client_id}", "sample", client_id=client_id)
        await worker.flush()
    counts = await get_counts(worker.store, "connector")
    assert {key: each.sample for key, each in counts.items()} == {
        "client:a": 2,
        "client:b": 1,
        OTHER_CONNECTORS: 1,
    }


async def test_damaged_day_is_reported_and_then_quarantined(worker, location):
    for days_ago in (1, 0):
        record_call(worker, days_ago=days_ago)
    await worker.flush()
    corrupt_record(location, tables.TOTALS.name, str(TODAY), b"damaged")
    report = await load_report(worker.store, await load_connectors(worker.store), UsageQuery())
    assert ([row.counts for row in report.rows], report.damaged_days) == ([Counts(1)], {TODAY})
    record_call(worker)
    await worker.flush()
    assert [(each.kind, each.id) for each in await worker.store.list_damaged_records()] == [
        ("usage", str(TODAY))
    ]
