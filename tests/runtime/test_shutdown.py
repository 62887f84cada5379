"""Graceful shutdown: readiness fails, calls finish, the log and the state are flushed, and it exits 0."""

import asyncio
import signal
import socket
from contextlib import ExitStack

import pytest

from gateway.config.load import load_snapshot
from gateway.runtime.lifecycle import run_listeners
from gateway.server.app import Gateway
from tests.harness import wait_until
from tests.helpers import (
    NOTES_CATALOG,
    block_api_responses,
    build_call_body,
    build_raw_request,
    build_request_head,
    fetch_status,
    open_raw_connection,
    open_store,
    send_signal,
    wait_for_worker_pids,
)
from tests.state.usage.helpers import get_counts


async def is_refusing_connections(gateway):
    try:
        async with open_raw_connection(gateway):
            return False
    except ConnectionError:
        return True


@pytest.mark.parametrize("worker_count", [1, 2])
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
async def test_shutdown_finishes_calls_and_flushes_the_log_and_the_state(
    spawn_gateway, api, capfd, worker_count, signal_number
):
    gateway = await spawn_gateway(
        {"workers": worker_count, "upstream": {"timeout_seconds": 60}}, **NOTES_CATALOG
    )
    pids = await wait_for_worker_pids(gateway, worker_count)
    release, client = block_api_responses(api), gateway.create_client("approved")
    calls = asyncio.gather(client.call_tool("GET"), client.call_tool("PUT"))
    async with open_raw_connection(gateway, build_raw_request(client.token, build_call_body("POST"))):
        await wait_until(lambda: len(api.requests) == 3)

    # A terminal signals the whole process group.
    send_signal({gateway.process.pid, *(pids if signal_number == signal.SIGINT else ())}, signal_number)
    await wait_until(lambda: is_refusing_connections(gateway))
    release.set()

    assert [result["data"] for result in await calls] == ["done", "done"]
    assert await gateway.process.wait() == 0
    assert {line["tool"]: line["outcome"] for line in gateway.read_audit_log()} == dict.fromkeys(
        ("GET", "PUT", "POST"), "ok"
    )
    assert capfd.readouterr().err == ""
    store = open_store(gateway.site.directory / "state/gateway.sqlite3")
    assert sum(bucket.live for bucket in await store.connectors.list_buckets(0)) == 3
    assert (await get_counts(store))[""].live == 3
    await store.close()


async def test_shutdown_waits_for_a_request_body_in_transit(spawn_gateway):
    gateway, body = await spawn_gateway({"limits": {"body_seconds": 60}}), build_call_body()
    request_head = build_request_head(
        gateway.mint_token("approved"), f"Content-Length: {len(body)}", "Expect: 100-continue"
    )
    async with open_raw_connection(gateway, request_head) as (reader, writer):
        await reader.readuntil(b"100 Continue")
        gateway.process.terminate()
        await wait_until(lambda: is_refusing_connections(gateway))
        writer.write(body)
        assert b'"mode":"live"' in await reader.read()
    assert await gateway.process.wait() == 0


@pytest.mark.parametrize("listener", ["main", "admin"])
@pytest.mark.parametrize("iteration_count", range(6))
async def test_shutdown_does_not_wait_for_a_connection_that_was_just_accepted(
    prepare_site, listener, iteration_count
):
    """The connection is accepted `iteration_count` event loop iterations before the listener closes."""
    site, sockets = prepare_site({"admin": {}, "upstream": {"timeout_seconds": 60}})
    with ExitStack() as stack:
        async with (
            asyncio.timeout(None) as timeout,
            run_listeners(Gateway(load_snapshot(site.config)), sockets) as gateway,
        ):
            stack.enter_context(socket.create_connection(getattr(sockets, listener).getsockname()))
            for _ in range(iteration_count):
                await asyncio.sleep(0)
            gateway.draining = True
            timeout.reschedule(asyncio.get_running_loop().time() + 15)
    assert not timeout.expired()


async def test_readiness_fails_while_calls_are_still_served(spawn_gateway):
    gateway = await spawn_gateway({"drain_seconds": 60})
    gateway.process.terminate()
    await gateway.wait_for_log("stopping")

    assert (await fetch_status(gateway, "/readyz"), await fetch_status(gateway, "/healthz")) == (503, 200)
    response = await gateway.create_client("approved").send_tool_call("get_icp")
    assert (response.result["structuredContent"]["mode"], response.headers["Connection"]) == ("live", "close")
    gateway.process.kill()
    await gateway.process.wait()


@pytest.mark.parametrize("worker_count", [1, 2])
async def test_sighup_is_ignored(spawn_gateway, worker_count):
    gateway = await spawn_gateway({"workers": worker_count})

    send_signal({gateway.process.pid, *await wait_for_worker_pids(gateway, worker_count)}, signal.SIGHUP)

    assert (await gateway.create_client("approved").call_tool("get_icp"))["mode"] == "live"
    assert (await gateway.stop(), len(gateway.read_log("listening"))) == (0, worker_count)
