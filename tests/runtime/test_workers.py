"""Several workers behave as one gateway, and a dead worker is replaced."""

import asyncio
import signal
from contextlib import suppress

import aiohttp
from yarl import URL

from gateway.common.urls import Address
from gateway.runtime.sockets import BindError, bind_socket
from tests.harness import Client, wait_until
from tests.helpers import (
    avoid_day_rollover,
    block_api_responses,
    open_raw_connection,
    open_store,
    read_metric,
    send_signal,
    wait_for_worker_pids,
)
from tests.state.usage.helpers import get_counts


async def test_rate_limits_metrics_and_client_records_aggregate_across_workers(
    spawn_gateway, api, create_worker_sessions
):
    await avoid_day_rollover()
    policy = {"rate_limits": {"live": "7/day", "sample": "99/day"}}
    gateway = await spawn_gateway({"workers": 2, "admin": {}}, policy, long_timeouts=True)
    initial_pids = await wait_for_worker_pids(gateway, 2)
    # Neither change may take effect before a restart, not even in a worker that starts after it.
    gateway.site.write_config({"workers": 1, "state": "other", "admin": {"listen": gateway.admin_url[7:]}})
    await gateway.wait_for_log("restart_needed", 2)
    send_signal(initial_pids[:1], signal.SIGKILL)
    sessions = await create_worker_sessions(gateway, await wait_for_worker_pids(gateway, 3))

    for session in sessions * 10:
        await Client(session, gateway.url, gateway.mint_token("approved")).send_tool_call("get_icp")
        await Client(session, gateway.url, gateway.mint_token("unlisted")).call_tool("get_icp")

    assert len(api.requests) == 7
    assert await read_metric(gateway, "gateway_tool_calls_total", mode="sample") == 20
    assert await read_metric(gateway, "gateway_tool_calls_total", outcome="rate_limited") == 13
    assert await gateway.stop() == 0
    store = open_store(gateway.site.directory / "state/gateway.sqlite3")
    assert {each.id for each in await store.connectors.list_summaries()} == {"approved", "client:unlisted"}
    assert sum(bucket.sample for bucket in await store.connectors.list_buckets(0)) == 20
    usage = (await get_counts(store))[""]
    assert (usage.live, usage.refused, usage.sample) == (7, 13, 20)
    await store.close()


async def test_the_calls_in_flight_are_shared_among_the_workers(spawn_gateway, api):
    limits = {"limits": {"api_calls_in_flight": 4}}
    gateway = await spawn_gateway({"workers": 2} | limits)
    await wait_for_worker_pids(gateway, 2)
    gateway.site.write_config({"workers": 1} | limits)  # Until a restart there are still two.
    await gateway.wait_for_log("restart_needed", 2)
    client, release = gateway.create_client("approved"), block_api_responses(api)
    calls = [asyncio.create_task(client.send_tool_call("get_icp")) for _ in range(40)]

    await wait_until(lambda: sum(call.done() for call in calls) + len(api.requests) == 40)

    assert 2 <= len(api.requests) <= 4
    release.set()
    await asyncio.gather(*calls)


async def test_a_replacement_worker_enforces_a_denial_while_the_policy_file_is_invalid(
    spawn_gateway, api, create_worker_sessions
):
    gateway = await spawn_gateway({"workers": 2, "admin": {}})
    initial_pids = await wait_for_worker_pids(gateway, 2)
    await gateway.create_client("pending").call_tool("get_icp")
    gateway.site.write_policy({"clients": [{"id": "approved", "state": "denied"}]})
    await gateway.wait_for_log("policy_applied", 2)
    gateway.site.write_policy("clients: [")
    await gateway.wait_for_log("reload_rejected", 2)

    send_signal(initial_pids, signal.SIGKILL)
    replacement_pids = await wait_for_worker_pids(gateway, 4)

    clients = [
        Client(session, gateway.url, gateway.mint_token("approved"))
        for session in await create_worker_sessions(gateway, replacement_pids)
    ]
    assert [(await client.send_tool_call("get_icp")).status for client in clients] == [403, 403]
    assert api.requests == []
    assert await read_metric(gateway, "gateway_tool_calls_total") == 1  # A dead worker's counts stay.
    assert await read_metric(gateway, "gateway_workers_replaced_total") == 2
    assert await read_metric(gateway, "gateway_files_rejected") == 1

    gateway.site.write_policy({})
    await gateway.wait_for_log("policy_applied", 4)
    assert [(await client.call_tool("get_icp"))["mode"] for client in clients] == ["live", "live"]
    assert await read_metric(gateway, "gateway_files_rejected") == 0


async def test_without_a_cached_snapshot_a_new_worker_waits_for_valid_files(
    spawn_gateway, monkeypatch, tmp_path
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    gateway = await spawn_gateway({"workers": 2})
    initial_pids = await wait_for_worker_pids(gateway, 2)
    (directory,) = tmp_path.glob("signalraven-gateway-*")
    for pid in initial_pids:
        (directory / f".last-good.{pid}.draft").mkdir()  # This makes the write of the temporary file fail.
    gateway.site.write_policy({"default": "denied"})
    await gateway.wait_for_log("handover_failed", 2)
    gateway.site.write_policy("clients: [")

    send_signal(initial_pids, signal.SIGKILL)
    await gateway.wait_for_log("worker_failed", 2)
    assert len(gateway.read_partial_log("listening")) == 2

    gateway.site.write_policy({"default": "denied"})
    async with aiohttp.ClientSession() as session:
        assert (
            await Client(session, gateway.url, gateway.mint_token("unlisted")).send_tool_call("get_icp")
        ).status == 403
    assert (await gateway.stop(), directory.exists()) == (0, False)


async def test_workers_stop_when_the_arbiter_is_killed(spawn_gateway, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # The killed arbiter cannot remove its directory.
    gateway = await spawn_gateway({"workers": 2})
    await wait_for_worker_pids(gateway, 2)
    async with open_raw_connection(gateway) as (reader, _):
        gateway.process.kill()
        await gateway.process.wait()

        assert await reader.read() == b""
    await gateway.wait_for_log("stopping", 2)


async def test_a_replaced_worker_reloads_only_the_policy_when_only_that_changes(spawn_gateway):
    gateway = await spawn_gateway({"workers": 2})
    initial_pids = await wait_for_worker_pids(gateway, 2)
    gateway.site.write_policy({"approval_url": "https://one.example"})
    await gateway.wait_for_log("policy_applied", 2)
    send_signal(initial_pids[:1], signal.SIGKILL)
    await wait_for_worker_pids(gateway, 3)
    gateway.site.write_policy({"approval_url": "https://two.example"})
    await gateway.wait_for_log("policy_applied", 4)
    await asyncio.sleep(1)  # The other files are watched separately, and may reload one poll later.
    assert (await gateway.stop(), gateway.read_log("config_applied")) == (0, [])


async def test_ports_are_released_without_draining_when_the_arbiter_is_killed(
    spawn_gateway, monkeypatch, tmp_path
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    gateway = await spawn_gateway({"workers": 2, "drain_seconds": 120, "admin": {}})
    await wait_for_worker_pids(gateway, 2)
    gateway.process.kill()

    def is_port_free(url):
        with suppress(BindError), bind_socket(Address("127.0.0.1", URL(url).port)):
            return True

    await wait_until(lambda: is_port_free(gateway.url) and is_port_free(gateway.admin_url))


async def test_a_worker_that_gets_sigterm_before_installing_its_handlers_stops(spawn_gateway, monkeypatch):
    launcher = """
import os, time
from gateway.__main__ import main
forks = []
os.register_at_fork(before=lambda: forks.append(None))
import gunicorn.util
gunicorn.util.seed = lambda: time.sleep(3 if len(forks) == 2 else 0)  # It precedes `init_signals`.
main()
"""
    monkeypatch.setattr("tests.conftest.LONG_TIMEOUT_LAUNCHER", launcher)
    gateway = await spawn_gateway({"workers": 2}, long_timeouts=True)
    await asyncio.sleep(0.2)  # The arbiter forks its workers up to 0.1 s apart.

    try:
        assert await asyncio.wait_for(gateway.stop(), 30) == 0
    except TimeoutError:
        gateway.process.kill()
        raise
