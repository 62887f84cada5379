"""Rate limits behave the same in memory and in both backends."""

import asyncio
from unittest.mock import patch

import pytest

from gateway.state import limiter
from gateway.state.backends import base, sqlite
from tests.state.helpers import KEY, NOW, Worker


@pytest.fixture(params=["memory", "sqlite", "redis"])
def single_worker(request, create_worker, sqlite_path):
    if request.param == "memory":
        return Worker(None)
    location = sqlite_path if request.param == "sqlite" else request.getfixturevalue("valkey").url
    return create_worker(location)


@pytest.mark.parametrize("limit", [1, 3, 250, 1001])
async def test_one_process_admits_exactly_the_limit(single_worker, limit):
    assert await single_worker.count_admitted(limit + 20, limit) == limit


async def test_a_refused_call_gets_the_seconds_until_the_next_window(single_worker):
    retry_delays = [
        await single_worker.limiter.consume_call_quota(KEY, 1, 60, NOW + second)
        for second in (0, 0, 20.5, 59.9, 60, 60)
    ]
    assert retry_delays == [0, 60, 40, 1, 0, 60]


async def test_keys_and_periods_are_counted_separately(single_worker):
    for expected in (2, 0):
        assert await single_worker.count_admitted(3, 2, key=("a", "bc", "")) == expected
        assert await single_worker.count_admitted(3, 2, key=("ab", "c", "")) == expected
        assert await single_worker.count_admitted(3, 2, key=("ab", "c", ""), period=3600) == expected


async def test_a_timestamp_just_before_the_window_does_not_reset_it(single_worker):
    assert [await single_worker.count_admitted(2, 2, now=now) for now in (NOW, NOW - 0.1, NOW)] == [2, 0, 0]


async def test_a_clock_set_back_does_not_prolong_the_window(single_worker):
    await single_worker.count_admitted(1, 1)
    assert [await single_worker.limiter.consume_call_quota(KEY, 1, 60, NOW - 3600) for _ in range(2)] == [
        0,
        60,
    ]


async def test_a_changed_limit_applies_immediately(single_worker):
    assert await single_worker.count_admitted(5, limit=10_000) == 5
    assert await single_worker.count_admitted(10, limit=7) == 2
    assert await single_worker.count_admitted(300, limit=200) == 193
    assert await single_worker.count_admitted(10, limit=203) == 3


async def test_a_flood_of_keys_does_not_reset_an_active_one(single_worker, monkeypatch):
    monkeypatch.setattr(limiter, "MAX_KEYS_PER_WINDOW", 20)
    assert await single_worker.count_admitted(6, 5) == 5
    for index in range(100):
        await single_worker.count_admitted(1, 5, key=("live", "flood", str(index)))
    assert await single_worker.count_admitted(1, 5) == 0
    assert len(single_worker.limiter._windows[60].counters) <= 20


async def test_the_store_evicts_the_lowest_counters_first(worker, create_worker, location, monkeypatch):
    monkeypatch.setattr(base, "MAX_COUNTERS", 10)
    monkeypatch.setattr(sqlite, "LEASES_PER_SWEEP", 0)
    flood_keys = [("live", "flood", str(index)) for index in range(50)]
    await worker.count_admitted(5, 5)
    for key in flood_keys:
        await worker.count_admitted(1, 1, key=key)
    other = create_worker(location)
    assert await other.count_admitted(1, 5) == 0
    assert sum([await other.count_admitted(1, 1, key=key) for key in flood_keys]) >= 39


@pytest.mark.parametrize("limit", [7, 1000])
async def test_concurrent_calls_in_several_workers_share_one_limit(create_worker, location, limit):
    workers = [create_worker(location) for _ in range(3)]
    counts = await asyncio.gather(
        *(worker.count_admitted(13, limit) for worker in workers for _ in range(40))
    )
    assert sum(counts) == limit


async def test_an_idle_worker_reserves_under_one_percent_of_the_limit(worker, create_worker, location):
    await worker.count_admitted(1, 1000)
    assert await create_worker(location).count_admitted(1000, 1000) == 990


async def test_the_store_is_queried_once_per_lease_and_not_for_refused_calls(worker):
    with patch.object(worker.store, "acquire_leases", wraps=worker.store.acquire_leases) as acquire_leases:
        assert await worker.count_admitted(5000, 1000) == 1000
    assert acquire_leases.call_count == 100


async def test_a_cancelled_call_is_not_counted_and_blocks_no_other(worker):
    cancelled, remaining = (asyncio.create_task(worker.count_admitted(1, 2)) for _ in range(2))
    await asyncio.sleep(0)
    cancelled.cancel()
    assert (await remaining, await worker.count_admitted(2, 2)) == (1, 1)
