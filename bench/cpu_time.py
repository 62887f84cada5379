"""The rows that compare the CPU time of a call with the best peer's, or with another call to the gateway."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from itertools import chain
from operator import truediv
from statistics import median

from bench import workloads as w
from bench.deployments import Deployment
from bench.environments import Interpreter
from bench.load import LoadGenerator, measure_interleaved
from bench.servers import GO, PEER_TITLES, TYPESCRIPT, Gateway, Harness
from bench.table import TIMES, Measurement, Row, Section
from bench.workloads import Workload

DEFAULT_DEPLOYMENT = Deployment()
UNTRUNCATED_DEPLOYMENT = Deployment(untruncated=True)
GITHUB_DEPLOYMENT = Deployment(github=True)
TLS_DEPLOYMENT = Deployment(tls=True)
WRITES_DEPLOYMENT = Deployment(writes=True)
BASELINE_PEERS = (GO, TYPESCRIPT)  # The Python peers are slower than both, as the headline shows.
NOISE_RATIO = 1.1  # The target where CPU time should not change. It allows for measurement noise.


@dataclass(frozen=True)
class Baseline:
    """The gateway on `deployment`, or the best peer if that is None."""

    workload: Workload
    title: str
    deployment: Deployment | None = None


@dataclass(frozen=True)
class CpuBenchmark:
    key: str
    title: str
    workload: Workload
    target: float | None
    baseline: Baseline
    deployment: Deployment = DEFAULT_DEPLOYMENT


_PEER = Baseline(w.FIVE_ROWS, "5 live rows")
_PEER_100 = Baseline(w.HUNDRED_ROWS, "100 rows")
_PEER_5_MB = Baseline(w.FIVE_MB, "5 MB untruncated")
_GATEWAY = Baseline(w.FIVE_ROWS, "5 live rows", DEFAULT_DEPLOYMENT)
_ONE_CALLER = Baseline(w.URL_CLIENT, "One caller", DEFAULT_DEPLOYMENT)

CPU_BENCHMARKS = [
    CpuBenchmark("guard", "`/forward-auth`", w.GUARD, 1 / 2, _GATEWAY),
    CpuBenchmark("guard-ceiling", "`/forward-auth` under a scope ceiling", w.GUARD_CEILING, 1 / 2, _GATEWAY),
    CpuBenchmark(
        "registrations", "One redirect approval, 10,000 registrations", w.REGISTRATIONS, 1.25, _GATEWAY
    ),
    CpuBenchmark(
        "blocks", "A call with 1,000 blocks", w.FIVE_ROWS, NOISE_RATIO, _GATEWAY, Deployment(block_count=1000)
    ),
    CpuBenchmark("fields-5", "`fields` of 3 paths on 5 rows", w.FIELDS[w.FIVE_ROWS], 1 / 2, _PEER),
    CpuBenchmark("fields-100", "`fields` of 3 paths on 100 rows", w.FIELDS[w.HUNDRED_ROWS], 1 / 2, _PEER_100),
    CpuBenchmark("sample", "A sample call", w.SAMPLE, 1 / 4, _PEER),
    *(CpuBenchmark(f"tool-{each.tool}", f"`{each.tool}`", each, 1 / 2, _PEER) for each in w.OTHER_TOOLS),
    CpuBenchmark(
        "list", "`tools/list`, 5 tools", w.TOOLS_LIST, 1 / 4, Baseline(w.TOOLS_LIST, "A list of 1 tool")
    ),
    CpuBenchmark(
        "new-tokens", "A new token on every call", w.NEW_TOKENS, 1, Baseline(w.NEW_TOKENS, "The same")
    ),
    CpuBenchmark("hide", "`hide` of 2 paths on 100 rows", w.HIDE, 1, _PEER_100),
    CpuBenchmark(
        "5mb-whole", "A 5 MB response, untruncated", w.FIVE_MB, 1 / 3, _PEER_5_MB, UNTRUNCATED_DEPLOYMENT
    ),
    CpuBenchmark(
        "5mb-cut", "A 5 MB response, truncated to the size limit", w.FIVE_MB_TRUNCATED, 1 / 3, _PEER_5_MB
    ),
    *(CpuBenchmark(f"error-{each.outcome}", title, each, 1, _GATEWAY) for title, each in w.ERRORS.items()),
    CpuBenchmark(
        "github-call",
        "A call to one of GitHub's tools",
        w.GITHUB_RECORD,
        NOISE_RATIO,
        Baseline(w.ONE_RECORD, "`get_signal`, with the same response", DEFAULT_DEPLOYMENT),
        GITHUB_DEPLOYMENT,
    ),
    CpuBenchmark("callers", "10,000 distinct callers", w.DISTINCT_CALLERS, 1.25, _ONE_CALLER),
    CpuBenchmark("tls-5", "An API over TLS", w.URL_CLIENT, 1.25, _ONE_CALLER, TLS_DEPLOYMENT),
    CpuBenchmark(
        "tls-callers",
        "An API over TLS, 10,000 distinct callers",
        w.DISTINCT_CALLERS,
        None,
        _ONE_CALLER,
        TLS_DEPLOYMENT,
    ),
    CpuBenchmark(
        "tls-100",
        "An API over TLS, 100 rows",
        w.HUNDRED_ROWS,
        1.25,
        Baseline(w.HUNDRED_ROWS, "100 rows", DEFAULT_DEPLOYMENT),
        TLS_DEPLOYMENT,
    ),
    CpuBenchmark("write-small", "A write", w.SMALL_WRITE, None, _GATEWAY, WRITES_DEPLOYMENT),
    CpuBenchmark("write-large", "A write of 50 kB", w.LARGE_WRITE, None, _GATEWAY, WRITES_DEPLOYMENT),
    CpuBenchmark(
        "policy-call",
        "A call with 10,000 policy entries",
        w.URL_CLIENT,
        NOISE_RATIO,
        Baseline(w.URL_CLIENT, "10 entries", Deployment(entry_count=10)),
        Deployment(entry_count=10_000),
    ),
    CpuBenchmark(
        "workers",
        "2 workers sharing 600/minute through SQLite, 10,000 callers",
        w.DISTINCT_CALLERS,
        1.5,
        Baseline(w.DISTINCT_CALLERS, "1 worker", Deployment(shipped_rate_limits=True)),
        Deployment(shipped_rate_limits=True, worker_count=2),
    ),
    CpuBenchmark(
        "growth-reply-time",
        "Ten times the response: CPU",
        w.THOUSAND_ROWS,
        10,
        Baseline(w.HUNDRED_ROWS_SERIAL, "100 rows", UNTRUNCATED_DEPLOYMENT),
        UNTRUNCATED_DEPLOYMENT,
    ),
]


def measure_cpu_time(benchmarks: list[CpuBenchmark], harness: Harness) -> Iterator[Row]:
    """Interleave `benchmarks` with the baseline that they share, on new gateway processes."""
    baseline = benchmarks[0].baseline
    with ExitStack() as stack:

        @cache
        def get_or_start_gateway(python: Interpreter, deployment: Deployment) -> Gateway:
            return stack.enter_context(harness.start_gateway(python, deployment))

        def create_loads(deployment: Deployment, workload: Workload) -> list[LoadGenerator]:
            gateways = (get_or_start_gateway(python, deployment) for python in harness.pythons)
            return [LoadGenerator(harness, gateway, workload) for gateway in gateways]

        if baseline.deployment:
            baseline_loads = create_loads(baseline.deployment, baseline.workload)
        else:
            peers = (harness.get_or_start_peer(name) for name in harness.peer_names if name in BASELINE_PEERS)
            baseline_loads = [LoadGenerator(harness, peer, baseline.workload) for peer in peers]
        loads_by_benchmark = {each: create_loads(each.deployment, each.workload) for each in benchmarks}
        seconds = measure_interleaved(
            [*baseline_loads, *chain(*loads_by_benchmark.values())], harness.rounds or 3
        )

    def format_time(load: LoadGenerator) -> str:
        return f"{median(seconds[load]) * 1e6:,.0f} µs"

    def compare_loads(load: LoadGenerator, baseline_load: LoadGenerator) -> Measurement:
        # Wrong responses inflate a peer's CPU per call, so any peer's failures can change the ranking.
        failures = sum((each.failures for each in baseline_loads), load.failures)
        ratio = median(map(truediv, seconds[load], seconds[baseline_load]))
        return Measurement(ratio, format_time(load), failures)

    section, description, compared_loads = Section.GATEWAY, baseline.title, baseline_loads
    if not baseline.deployment:
        best = min(baseline_loads, key=lambda load: median(seconds[load]))
        section, compared_loads = Section.PEER, [best] * len(harness.pythons)
        description += f": {PEER_TITLES[best.server.name]}, {format_time(best)}"
    for benchmark, loads in loads_by_benchmark.items():
        measurements = list(map(compare_loads, loads, compared_loads))
        yield Row(benchmark.title, benchmark.target, TIMES, measurements, description, section)
