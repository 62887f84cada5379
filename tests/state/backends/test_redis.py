"""The Redis backend against a real server: outages, timeouts, rejected writes and recovery."""

import asyncio
import sys
import traceback
from unittest.mock import patch

import pytest
from redis import Redis
from structlog.testing import capture_logs

from gateway.state import limiter
from gateway.state.backends import redis, redis_scripts
from gateway.state.connectors.records import Bucket
from gateway.state.location import StateLocation
from gateway.state.store import StateError
from tests.helpers import create_block, open_store
from tests.state.helpers import NOW


async def wait_until_limiter_is_sharing(worker):
    async with asyncio.timeout(20):
        while not worker.limiter._is_sharing:
            await worker.count_admitted(1, 10**6, key=("other", "", ""))
            await asyncio.sleep(0.01)


async def test_calls_are_admitted_during_an_outage_and_sharing_resumes(create_worker, valkey):
    worker = create_worker(valkey.url)
    assert await worker.count_admitted(3, 10) == 3
    valkey.stop()
    worker.record_request()
    await worker.flush()
    assert await worker.count_admitted(3, 10) == 3
    assert await worker.count_admitted(9, 5, key=("new", "", "")) == 5
    with pytest.raises(StateError, match=str(valkey.port)):
        await worker.store.connectors.list_summaries()

    valkey.start()
    await wait_until_limiter_is_sharing(worker)
    assert await worker.count_admitted(1, 10) == 1
    assert await create_worker(valkey.url).count_admitted(10, 10) == 3
    assert ((await worker.flush_and_get_summary()).calls["sample"], await worker.list_announced()) == (
        1,
        [("client:acme", None)],
    )


async def test_only_the_first_call_waits_for_a_suspended_server(create_worker, valkey, monkeypatch):
    worker = create_worker(valkey.url)
    assert await worker.count_admitted(1, 50) == 1
    valkey.suspend()
    with monkeypatch.context() as short_timeouts:
        short_timeouts.setattr(limiter, "LEASE_TIMEOUT_SECONDS", 0.05)
        short_timeouts.setattr(redis, "TIMEOUT_SECONDS", 0.1)
        with patch.object(
            worker.store, "acquire_leases", wraps=worker.store.acquire_leases
        ) as acquire_leases:
            assert await worker.count_admitted(100, 50) == 49
        assert acquire_leases.call_count == 1
        worker.record_request()
        await worker.flush()
    assert "0.05 s" in str(worker.errors[0])  # The limiter's timeout.
    assert isinstance(worker.errors[-1].__cause__, TimeoutError)  # The backend's timeout.

    valkey.resume()
    await wait_until_limiter_is_sharing(worker)
    assert (await worker.flush_and_get_summary()).calls["sample"] == 1


@pytest.mark.parametrize("was_applied", [True, False], ids=["lost response", "lost request"])
async def test_a_retried_batch_is_counted_and_announced_once(create_worker, valkey, was_applied):
    worker, other_worker = create_worker(valkey.url), create_worker(valkey.url)
    run_script = worker.store._backend._run_script

    async def fail_update(script, *arguments):
        if script != redis_scripts.UPDATE_ROWS:
            return await run_script(script, *arguments)
        if was_applied:
            await run_script(script, *arguments)
        raise StateError("connection lost")

    for each in (worker, other_worker):
        each.record_request()
    with patch.object(worker.store._backend, "_run_script", fail_update):
        await worker.flush()
    await other_worker.flush()
    assert (await worker.flush_and_get_summary()).calls == {"sample": 2}
    assert await worker.store.connectors.list_buckets(0) == [Bucket(NOW, 0, 2, 0)]
    assert await worker.list_announced() == [("client:acme", None)]


async def test_a_full_server_loses_no_count(create_worker, valkey):
    worker = create_worker(valkey.url)
    with Redis.from_url(valkey.url) as server:
        server.config_set("maxmemory", 1)
        worker.record_request()
        await worker.flush()
        assert "maxmemory" in str(worker.errors[0])
        server.config_set("maxmemory", 0)
    assert (await worker.flush_and_get_summary()).calls["sample"] == 1


async def test_sharing_does_not_resume_while_the_server_is_full(create_worker, valkey):
    worker = create_worker(valkey.url)
    with Redis.from_url(valkey.url) as server, capture_logs() as events:
        server.config_set("maxmemory", 1)
        while len(worker.errors) < 3:
            assert await worker.count_admitted(1, 10**6) == 1
            await asyncio.sleep(0.01)
        assert events == []
        server.config_set("maxmemory", 0)
        await wait_until_limiter_is_sharing(worker)
    assert [event["event"] for event in events] == ["rate_limits_shared_again"]


async def test_keys_contain_the_schema_version_and_counters_expire(create_worker, valkey):
    worker = create_worker(valkey.url)
    worker.record_request()
    await worker.flush()
    await worker.count_admitted(1, 5)
    with Redis.from_url(valkey.url, decode_responses=True) as server:
        ttls = {key: server.ttl(key) for key in server.keys("signalraven-gateway:{v2}:*")}
        assert len(ttls) == server.dbsize()
    assert {key.split(":")[2] for key, seconds in ttls.items() if seconds > 0} == {"counters", "receipt"}


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:hunter2@127.0.0.1:{port}", "password"),
        ("redis://:hunter2/x@127.0.0.1:{port}", "percent-encoded"),
        ("redis://127.0.0.1:{port}#hunter2@127.0.0.1", "percent-encoded"),
        ("redis://:hunter2@127.0.0.1:{port}?colour=red", "colour"),
        ("redis+sentinel://:hunter2@127.0.0.1:{port}", "name"),
        ("redis+sentinel://:hunter2@127.0.0.1:{port}/gateway?sentinel_password=hunter2", "No master"),
    ],
)
async def test_the_error_for_an_invalid_url_omits_the_password(create_worker, valkey, url, cause):
    with pytest.raises(StateError, match=cause) as caught:
        await create_worker(url.format(port=valkey.port)).store.connectors.list_summaries()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_client_library_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "gateway.state.backends.redis")
    monkeypatch.setitem(sys.modules, "redis.exceptions", None)
    with pytest.raises(StateError, match=r"signalraven-gateway\[redis\]"):
        open_store("redis://127.0.0.1")


async def test_a_block_is_written_to_a_full_server(create_worker, valkey):
    store = create_worker(valkey.url).store
    valkey.execute_command("CONFIG", "SET", "maxmemory", 1)
    await store.blocks.add(create_block("id", "acme"))
    assert await store.blocks.list_active() == [create_block("id", "acme")]


async def test_a_rotated_password_applies_without_a_restart(create_worker, valkey):
    worker = create_worker(valkey.url)
    worker.record_request()
    await worker.flush()
    valkey.execute_command("CONFIG", "SET", "requirepass", "rotated")
    old_password, valkey.password = valkey.password, "rotated"
    valkey.execute_command("CLIENT", "KILL", "TYPE", "normal")
    worker.record_request()
    await worker.flush()
    assert "password" in str(worker.errors[0])

    worker.store.switch_location(StateLocation(url=valkey.url.replace(old_password, "rotated")))
    with pytest.raises(StateError, match="percent-encoded"):
        worker.store.switch_location(StateLocation(url="redis://:a/b@127.0.0.1"))
    assert (await worker.flush_and_get_summary()).calls["sample"] == 2


async def test_resp2_can_be_selected_in_the_url(create_worker, valkey):
    worker = create_worker(f"{valkey.url}?protocol=2")
    worker.record_request()
    assert (await worker.flush_and_get_summary()).calls["sample"] == 1
    assert [await worker.store.used_tokens.add("link", "", 60) for _ in range(2)] == [True, False]
