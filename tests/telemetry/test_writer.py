"""A stalled, closed or full standard output blocks no call, and every lost line is reported."""

import asyncio
import json
import os
import pty
import signal
import socket
import threading
import tty
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest

from gateway.telemetry.writer import LineWriter
from tests.harness import wait_until
from tests.helpers import UNLIMITED_RATES, build_call_body, read_metric, send_signal

BATCH = [json.loads(build_call_body())] * 50


@pytest.fixture
def pipe():
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as reader, os.fdopen(write_end, "wb") as writer:
        yield reader, writer


async def send_batches(gateway, batch_count):
    """Send batches of 50 calls. Each call logs 9 KB, which exceeds PIPE_BUF, so writes are not atomic."""
    name = "\x01" * 512  # Six bytes each in JSON.
    client = gateway.create_client(name, subject=name[1:], workspace=name)
    responses = await asyncio.gather(*(client.send_http(body=BATCH) for _ in range(batch_count)))
    assert {response.status for response in responses} == {200}
    assert not any(message["result"].get("isError") for response in responses for message in response.json)


async def read_until_stopped(gateway, pipe):
    reader, writer = pipe
    writer.close()
    output, status = await asyncio.gather(asyncio.to_thread(reader.read), gateway.stop())
    assert status == 0
    return output.splitlines()


async def test_lines_are_queued_for_a_stalled_reader_and_overflow_is_counted(spawn_gateway, pipe):
    gateway = await spawn_gateway({"admin": {}}, UNLIMITED_RATES, stdout=pipe[1])
    await send_batches(gateway, 1)
    await wait_until(lambda: read_metric(gateway, "gateway_log_delay_seconds"))
    await send_batches(gateway, 15)
    dropped_count = await read_metric(gateway, "gateway_log_lines_dropped_total")

    lines = [json.loads(line) for line in await read_until_stopped(gateway, pipe)]

    written_count = sum(line["event"] == "tool_call" for line in lines)
    reported_count = sum(line["count"] for line in lines if line["event"] == "log_lines_dropped")
    assert (dropped_count > 0, written_count + dropped_count) == (True, 800)
    assert reported_count == dropped_count


async def test_live_calls_keep_their_lines_while_other_lines_are_dropped(spawn_gateway, pipe):
    gateway = await spawn_gateway({"admin": {}}, UNLIMITED_RATES, stdout=pipe[1])
    await send_batches(gateway, 1)
    await wait_until(lambda: read_metric(gateway, "gateway_log_delay_seconds"))
    await send_batches(gateway, 15)
    approved = gateway.create_client("approved")
    live_request_ids = [(await approved.send_tool_call("get_icp")).headers["X-Request-Id"] for _ in range(20)]
    await approved.send_tool_call("no_such_tool")

    lines = [json.loads(line) for line in await read_until_stopped(gateway, pipe)]

    assert [line["request_id"] for line in lines if line.get("client_id") == "approved"] == live_request_ids
    assert [line["essential"] for line in lines if line["event"] == "log_lines_dropped"] == [0]
    assert "stopping" in {line["event"] for line in lines}


@pytest.fixture(params=["file", "pipe", "socket", "terminal"])
def output(request, tmp_path):
    """Yield a reader and a writer for each type of standard output."""
    if request.param == "file":
        write_end = os.open(tmp_path / "output", os.O_WRONLY | os.O_CREAT)
        read_end = os.open(tmp_path / "output", os.O_RDONLY)
    elif request.param == "socket":
        read_end, write_end = (endpoint.detach() for endpoint in socket.socketpair())
    elif request.param == "terminal":
        read_end, write_end = pty.openpty()
        tty.setraw(write_end)
    else:
        read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb", 0) as reader, os.fdopen(write_end, "wb") as writer:
        yield reader, writer


def read_to_end(reader):
    chunks = []
    with suppress(OSError):  # A terminal reports its end as EIO.
        while chunk := reader.read(1 << 16):
            chunks.append(chunk)
    return b"".join(chunks)


async def call_tool(client):
    response = await client.send_tool_call("get_icp")
    assert response.result["structuredContent"]["mode"] == "live"
    return response.headers["X-Request-Id"]


async def call_rest_guard(client):
    headers = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/api/v1/icp"}
    response = await client.send_http("GET", headers=headers, url=client.url.replace("/mcp", "/forward-auth"))
    assert response.status == 200
    return response.headers["X-Request-Id"]


@pytest.mark.parametrize(("workers", "call"), [(1, call_tool), (1, call_rest_guard), (2, call_tool)])
async def test_sigkill_under_load_loses_no_line_of_an_answered_live_call(
    spawn_gateway, output, tmp_path, monkeypatch, workers, call
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # A killed arbiter cannot remove its temporary directory.
    reader, writer = output
    gateway = await spawn_gateway({"workers": workers}, UNLIMITED_RATES, stdout=writer)
    writer.close()
    read_task = asyncio.create_task(asyncio.to_thread(read_to_end, reader))
    pid, client, request_ids = gateway.process.pid, gateway.create_client("approved"), []
    children = Path(f"/proc/{pid}/task/{pid}/children")

    async def call_until_killed():
        with suppress(aiohttp.ClientError):
            while True:
                request_ids.append(await call(client))
                if len(request_ids) == 200:
                    send_signal([pid, *map(int, children.read_text().split())], signal.SIGKILL)

    await asyncio.gather(*(call_until_killed() for _ in range(8)))

    assert await gateway.process.wait() == -signal.SIGKILL
    logged = await read_task + read_to_end(reader)  # For a file, the first read ended early.
    assert [request_id for request_id in request_ids if request_id.encode() not in logged] == []


@pytest.mark.parametrize("output", ["pipe", "socket", "terminal"], indirect=True)
async def test_live_calls_continue_while_the_output_is_not_read(spawn_gateway, output):
    reader, writer = output
    gateway = await spawn_gateway({"workers": 2}, UNLIMITED_RATES, stdout=writer)
    writer.close()
    client = gateway.create_client("approved", subject="\x01" * 511)  # 200 such lines exceed each buffer.
    request_ids = []
    for _ in range(50):
        request_ids += await asyncio.gather(*(call_tool(client) for _ in range(4)))

    logged, status = await asyncio.gather(asyncio.to_thread(read_to_end, reader), gateway.stop())

    lines = logged.splitlines()
    assert (status, [sum(request_id.encode() in line for line in lines) for request_id in request_ids]) == (
        0,
        [1] * 200,
    )
    assert len([line for line in lines if b"tool_call" in line]) == 200
    assert len(lines) == 200 + 2 * len(["listening", "stopping"])


async def test_live_calls_continue_while_a_write_to_a_file_blocks(gateway, monkeypatch):
    release, log_path = threading.Event(), gateway.site.directory.parent / "log"
    real_write = os.write

    def write_after_release(descriptor, data):
        if os.path.samestat(os.fstat(descriptor), log_path.stat()):
            release.wait(60)
        return real_write(descriptor, data)

    def raise_would_block(*_arguments):
        raise BlockingIOError

    monkeypatch.setattr(os, "write", write_after_release)
    monkeypatch.setattr(os, "pwritev", raise_would_block)
    try:
        request_ids = [await call_tool(gateway.create_client("approved")) for _ in range(3)]
        assert "tool_call" not in log_path.read_text()
    finally:
        release.set()
    assert [line["request_id"] for line in gateway.read_audit_log()] == request_ids


def test_essential_lines_are_bounded_too(pipe):
    writer, large_line = LineWriter(pipe[1].fileno()), b"%b\n" % (b"0" * 2**20)
    for _ in range(80):  # More than one blocked batch and a full backlog.
        writer.write(large_line)
    with ThreadPoolExecutor() as pool:
        output = pool.submit(pipe[0].read)
        assert writer.close(60)
        pipe[1].close()
    lines = output.result().splitlines()

    (drop_event,) = (json.loads(line) for line in lines if line.startswith(b"{"))
    assert drop_event["count"] == drop_event["essential"] == 80 - (len(lines) - 1)


@pytest.mark.parametrize("blocking", [True, False])
async def test_workers_sharing_a_pipe_do_not_interleave_lines(spawn_gateway, pipe, blocking):
    os.set_blocking(pipe[1].fileno(), blocking)
    gateway = await spawn_gateway({"workers": 3}, UNLIMITED_RATES, stdout=pipe[1])
    await send_batches(gateway, 8)

    lines = [json.loads(line) for line in await read_until_stopped(gateway, pipe)]

    assert sum(line["event"] == "tool_call" for line in lines) == 400


async def test_worker_killed_mid_line_corrupts_no_other_line(spawn_gateway, pipe):
    gateway = await spawn_gateway(
        {"workers": 2, "admin": {}}, UNLIMITED_RATES, stdout=pipe[1], long_timeouts=True
    )
    pids = [json.loads(await asyncio.to_thread(pipe[0].readline))["pid"] for _ in range(2)]
    await send_batches(gateway, 1)
    await wait_until(lambda: read_metric(gateway, "gateway_log_delay_seconds"))

    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    await wait_until(lambda: has_replaced_both_workers(gateway))
    lines = await read_until_stopped(gateway, pipe)

    complete_lines = [json.loads(line) for line in lines if line.endswith(b"}")]
    assert len(lines) - len(complete_lines) == 1
    assert {line["dead_pid"] for line in complete_lines if line["event"] == "worker_replaced"} == set(pids)


async def has_replaced_both_workers(gateway):
    try:
        return await read_metric(gateway, "gateway_workers_replaced_total") == 2
    except aiohttp.ClientError:  # A pooled connection was closed when its worker was killed.
        return False


@pytest.mark.parametrize(
    ("fault", "workers", "cause"),
    [("stalled", 2, ""), ("closed", 1, "Broken pipe"), ("full", 2, "No space")],
)
async def test_unwritten_lines_give_exit_code_70_and_an_error_on_stderr(
    spawn_gateway, pipe, capfd, fault, workers, cause
):
    if fault == "full" and not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    if fault == "closed":
        pipe[0].close()
    with Path("/dev/full").open("wb") if fault == "full" else pipe[1] as output:
        gateway = await spawn_gateway({"workers": workers}, stdout=output)
    await send_batches(gateway, 2)

    assert await gateway.stop() == 70

    stderr = capfd.readouterr().err
    assert ("log lines are lost" in stderr, cause in stderr) == (True, True)
    assert "Traceback" not in stderr
