"""The headline table: each peer's CPU per call divided by the gateway's."""

from collections.abc import Iterator
from contextlib import ExitStack
from operator import truediv
from statistics import median

from bench.deployments import Deployment
from bench.load import LoadGenerator, measure_interleaved
from bench.servers import FASTMCP, GO, PEER_TITLES, PYTHON_SDK, RUST, TYPESCRIPT, Harness
from bench.table import TIMES, Measurement, Row, Section
from bench.workloads import FIVE_ROWS, FIVE_ROWS_2025, HUNDRED_ROWS

_SMALL_TARGETS = {GO: 1.25, TYPESCRIPT: 2.5, PYTHON_SDK: 2.5, FASTMCP: 2.5}
_LARGE_TARGETS = {RUST: 1.5} | dict.fromkeys((GO, TYPESCRIPT, PYTHON_SDK, FASTMCP), 3.5)
HEADLINES = {
    "headline-2026": ("5 rows, MCP 2026-07-28", FIVE_ROWS, _SMALL_TARGETS),
    "headline-2025": ("5 rows, MCP 2025-11-25", FIVE_ROWS_2025, _SMALL_TARGETS),
    "headline-100": ("100 rows (74 kB)", HUNDRED_ROWS, _LARGE_TARGETS),
}


def measure_headline(key: str, harness: Harness) -> Iterator[Row]:
    title, workload, targets = HEADLINES[key]
    with ExitStack() as stack:
        gateways = [
            stack.enter_context(harness.start_gateway(each, Deployment())) for each in harness.pythons
        ]
        gateway_loads = [LoadGenerator(harness, gateway, workload) for gateway in gateways]
        peer_loads = [
            LoadGenerator(harness, harness.get_or_start_peer(name), workload) for name in harness.peer_names
        ]
        seconds = measure_interleaved([*peer_loads, *gateway_loads], harness.rounds or 9)
    times = [Measurement(median(seconds[load]) * 1e6, failures=load.failures) for load in gateway_loads]
    yield Row(title, None, " µs", times, "**The gateway's CPU per call**", Section.HEADLINE)
    for peer_load in peer_loads:
        name = peer_load.server.name
        ratios = [
            Measurement(
                median(map(truediv, seconds[peer_load], seconds[load])),
                failures=load.failures + peer_load.failures,
            )
            for load in gateway_loads
        ]
        yield Row(title, targets.get(name), TIMES, ratios, PEER_TITLES[name], Section.HEADLINE)
