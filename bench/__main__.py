"""Benchmarks the gateway and its peers, and prints Markdown tables. Exits 1 if a row fails.

CPU per call is the CPU time of a server's processes divided by its completed calls. Servers run in
interleaved one-second rounds on one core, and a row is the median of the per-round ratios.
"""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench import cpu_time, features, footprint, headline, latency, profiling, reloads
from bench.backend import start_backend
from bench.environments import TOOLS_DIRECTORY, Interpreter, run_command
from bench.processes import CORES, LOAD_CORE, BenchError
from bench.servers import GO, PEER_PROGRAMS, TYPESCRIPT, Harness
from bench.table import Row, format_report

REPORT_PATH = TOOLS_DIRECTORY / "report.md"
OTHER_BENCHMARKS_BY_KEY = {
    "hydra": partial(features.measure_each_python, features.time_hydra_requests),
    "application": partial(features.measure_each_python, features.time_applications),
    "query": partial(features.measure_each_python, features.time_queries),
    "latency": latency.measure_call_latency,
    "guard-latency": latency.measure_guard_latency,
    "denial": reloads.measure_denial,
    "start": footprint.measure_startup,
    "memory": footprint.measure_memory,
    "policy-reload": reloads.measure_policy_reload,
    "github-start": footprint.measure_github_startup,
    "growth-reply-memory": footprint.measure_response_growth,
    "growth-policy": footprint.measure_policy_growth,
    "growth-catalog": footprint.measure_catalog_growth,
}
ROW_KEYS = [*profiling.LOADS_BY_KEY, *OTHER_BENCHMARKS_BY_KEY]


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, epilog=f"Rows: {', '.join(ROW_KEYS)}."
    )
    add = parser.add_argument
    add("--pythons", nargs="+", default=[sys.executable], metavar="PYTHON", help="run the gateway on each")
    add("--rows", nargs="+", default=[""], metavar="PREFIX", help="only the rows whose key has this prefix")
    add(
        "--peers",
        nargs="+",
        default=list(PEER_PROGRAMS),
        choices=PEER_PROGRAMS,
        help="compare with only these peers",
    )
    add(
        "--rounds",
        type=int,
        help="default: 9 for the headline, latency and queries, 10 for a profile, 1 for an import, else 3",
    )
    add(
        "--quick", action="store_true", help=f"short for --rows headline --peers {TYPESCRIPT} {GO} --rounds 3"
    )
    add(
        "--profile",
        choices=profiling.LOADS_BY_KEY,
        metavar="ROW",
        help="record the gateway with py-spy instead of timing it",
    )
    add("--profile-format", choices=profiling.FORMATS, default="flamegraph")
    if parser.parse_args().quick:
        parser.set_defaults(rows=["headline"], peers=[TYPESCRIPT, GO], rounds=3)
    options = parser.parse_args()
    if unknown := [row for row in options.rows if not any(key.startswith(row) for key in ROW_KEYS)]:
        parser.error(f"no row starts with {unknown[0]!r}. --help lists them.")
    if set(options.peers).isdisjoint(cpu_time.BASELINE_PEERS):
        parser.error("--peers needs the TypeScript or Go SDK, which the targets refer to.")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1.")
    if missing := [
        name for name in ("nginx", "wrk", "taskset", "node", *options.pythons) if not shutil.which(name)
    ]:
        parser.error(f"not on PATH: {', '.join(missing)}.")
    if len(CORES) < 2:
        parser.error("two cores are needed: one for the servers and one for the load.")
    return options


def _select_benchmarks(prefixes: tuple[str, ...]) -> dict[str, Callable[[Harness], Iterator[Row]]]:
    """Return the benchmarks whose key starts with one of `prefixes`. Those with one baseline run together."""
    groups = defaultdict(list)
    for benchmark in cpu_time.CPU_BENCHMARKS:
        if benchmark.key.startswith(prefixes):
            groups[benchmark.baseline].append(benchmark)
    return {
        **{
            key: partial(headline.measure_headline, key)
            for key in headline.HEADLINES
            if key.startswith(prefixes)
        },
        **{
            " ".join(each.key for each in group): partial(cpu_time.measure_cpu_time, group)
            for group in groups.values()
        },
        **{key: measure for key, measure in OTHER_BENCHMARKS_BY_KEY.items() if key.startswith(prefixes)},
    }


def _run_benchmarks(harness: Harness, prefixes: tuple[str, ...]) -> bool:
    """Return whether every row is valid. Finished rows are reported even after an error or an interrupt."""
    rows, failed_keys, start_time = [], [], time.monotonic()
    try:
        for keys, measure in _select_benchmarks(prefixes).items():
            try:
                for row in measure(harness):
                    rows.append(row)
                    progress = f"[{time.monotonic() - start_time:.0f} s] {row.title}"
                    print(progress, *row.format_measurements(), row.baseline, sep=" | ", file=sys.stderr)
            except Exception:  # noqa: BLE001  One faulty row must not discard a long run.
                traceback.print_exc()
                failed_keys.append(keys)
    finally:
        report = format_report(rows, [f"Python {python}" for python in harness.pythons])
        REPORT_PATH.write_text(f"{report}\n", "utf-8")
        print(f"\n{report}\n\nSaved as {REPORT_PATH}.")
        print(f"The peers ran on Python {max(harness.pythons)} and Node {run_command('node', '--version')}.")
        if failed_keys:
            print(f"\nThese did not finish: --rows {' '.join(failed_keys)}")
    return not failed_keys and not any(row.has_failures for row in rows)


def main() -> int:
    options = _parse_options()
    pythons = sorted(map(Interpreter.from_program, options.pythons))
    os.sched_setaffinity(0, {LOAD_CORE})
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinds `stack`, which stops the servers.
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        harness = Harness(
            stack.enter_context(start_backend(directory)),
            directory,
            stack,
            pythons,
            options.peers,
            options.rounds,
        )
        if options.profile:
            print(
                *profiling.record_profiles(harness, options.profile, options.profile_format),
                sep="\n",
            )
            return 0
        return 0 if _run_benchmarks(harness, tuple(options.rows)) else 1


try:
    sys.exit(main())
except BenchError as error:
    sys.exit(f"\n{error}")
except KeyboardInterrupt:
    sys.exit(130)
