"""The latency that the gateway adds to a direct call to the API, at half of its capacity.

The load is open-loop: calls are scheduled at fixed intervals, and each is timed from its scheduled time, so a
stall counts toward every call that it delays.
"""

import gc
import re
import select
import socket
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median, quantiles

from bench.deployments import Deployment
from bench.load import LoadGenerator
from bench.processes import BenchError
from bench.servers import Harness, start_front_proxy
from bench.table import Measurement, Row
from bench.workloads import FIVE_ROWS, GUARD

CONNECTION_COUNT = 32
ROUND_SECONDS = 2
ROUND_COUNT = 9  # The p99 of a single round mostly reflects the host's other load.
GUARD_RATE = 500
TARGETS = {50: ("median", 0.5), 99: ("p99", 3.0)}
_CONTENT_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


def measure_call_latency(harness: Harness) -> Iterator[Row]:
    measurements: dict[int, list[Measurement]] = {percentile: [] for percentile in TARGETS}
    for python in harness.pythons:
        with harness.start_gateway(python, Deployment()) as gateway:
            load = LoadGenerator(harness, gateway, FIVE_ROWS)
            load.warm_up()
            rate = median(load.run_round() for _ in range(3)) / 2
            mcp_request = _encode_request("POST /mcp", load.build_headers(), FIVE_ROWS.build_body())
            rest_request = _encode_request("GET /api/v1/signals?limit=5", load.build_headers(), b"")
            rounds = [
                (
                    _measure_percentiles(gateway.port, mcp_request, rate, load.failures),
                    _measure_percentiles(harness.backend.port, rest_request, rate, load.failures),
                )
                for _ in range(harness.rounds or ROUND_COUNT)
            ]
        for percentile, column in measurements.items():
            added = median(proxied[percentile - 1] - direct[percentile - 1] for proxied, direct in rounds)
            column.append(Measurement(added * 1000, f"at {rate:,.0f}/s", load.failures))
    for percentile, (name, target) in TARGETS.items():
        yield Row(
            f"Latency added at half load, {name}", target, " ms", measurements[percentile], "a direct call"
        )


def measure_guard_latency(harness: Harness) -> Iterator[Row]:
    """Use deploy/nginx.conf without TLS. A request with no credential skips the gateway."""
    measurements = []
    for python in harness.pythons:
        with (
            harness.start_gateway(python, Deployment()) as gateway,
            start_front_proxy(harness, gateway) as port,
        ):
            load = LoadGenerator(harness, gateway, GUARD)
            load.warm_up()
            credential = {"Authorization": load.build_headers()["Authorization"]}
            rest_requests = [
                _encode_request("GET /api/v1/signals?limit=5", headers, b"") for headers in (credential, {})
            ]
            rounds = [
                [
                    _measure_percentiles(port, rest_request, GUARD_RATE, load.failures)[49]
                    for rest_request in rest_requests
                ]
                for _ in range(harness.rounds or 3)
            ]
        added = median(guarded - direct for guarded, direct in rounds)
        measurements.append(Measurement(added * 1000, f"at {GUARD_RATE}/s", load.failures))
    yield Row(
        "Latency that the guard adds behind nginx, median", 0.3, " ms", measurements, "an unguarded request"
    )


def _encode_request(method_and_target: str, headers: dict[str, str], body: bytes) -> bytes:
    fields = headers | {"Host": "127.0.0.1", "Content-Length": str(len(body))}
    return (
        "\r\n".join([f"{method_and_target} HTTP/1.1", *map(": ".join, fields.items()), "", ""]).encode()
        + body
    )


def _measure_percentiles(port: int, request: bytes, rate: float, failures: Counter[str]) -> list[float]:
    """Return one round's percentiles in seconds. select() has 1 µs resolution, and epoll only 1 ms."""
    with ExitStack() as stack:
        idle = deque(
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            for _ in range(CONNECTION_COUNT)
        )
        gc.disable()
        stack.callback(gc.enable)
        start = time.perf_counter() + 0.05
        scheduled_times = deque(start + n / rate for n in range(int(rate * ROUND_SECONDS)))
        in_flight: dict[socket.socket, tuple[float, bytearray]] = {}
        latencies = []
        while scheduled_times or in_flight:
            while scheduled_times and idle and scheduled_times[0] <= time.perf_counter():
                connection = idle.pop()
                connection.sendall(request)
                in_flight[connection] = scheduled_times.popleft(), bytearray()
            can_send = bool(scheduled_times and idle)
            ready = select.select(
                in_flight, [], [], max(0, scheduled_times[0] - time.perf_counter()) if can_send else 30
            )[0]
            if not (ready or can_send):
                raise BenchError(f"no response from port {port} within 30 s")
            for connection in ready:
                if (body := _read_body(connection, in_flight[connection][1])) is not None:
                    latencies.append(time.perf_counter() - in_flight.pop(connection)[0])
                    failures["wrong responses"] += FIVE_ROWS.required_text.encode() not in body
                    idle.append(connection)
    return quantiles(latencies, n=100)


def _read_body(connection: socket.socket, received: bytearray) -> bytearray | None:
    """Append to `received`, and return the body if it is complete."""
    if not (chunk := connection.recv(1 << 16)):
        raise BenchError("the server closed a connection")
    received += chunk
    head, separator, body = received.partition(b"\r\n\r\n")
    length = _CONTENT_LENGTH.search(head)
    return body if separator and length and len(body) == int(length[1]) else None
