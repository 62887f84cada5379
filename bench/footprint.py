"""Startup time and memory, and how both grow with the input. Each measurement uses a new process."""

import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from bench import github
from bench.cpu_time import DEFAULT_DEPLOYMENT, GITHUB_DEPLOYMENT, UNTRUNCATED_DEPLOYMENT
from bench.deployments import Deployment
from bench.environments import Interpreter, run_command
from bench.load import LoadGenerator
from bench.processes import SERVER_CORE, pin_to_core
from bench.servers import Harness
from bench.table import TIMES, Measurement, Row
from bench.workloads import DISTINCT_CALLERS, FIVE_ROWS, HUNDRED_ROWS_SERIAL, THOUSAND_ROWS, Workload


def measure_startup(harness: Harness) -> Iterator[Row]:
    yield Row(
        "Time to ready",
        1,
        " s",
        [_measure_until_ready(harness, python, DEFAULT_DEPLOYMENT)[0] for python in harness.pythons],
    )
    yield Row("`--help`", 0.3, " s", [_time_help_command(python) for python in harness.pythons])


def measure_memory(harness: Harness) -> Iterator[Row]:
    for process, deployment in (
        ("a single process", DEFAULT_DEPLOYMENT),
        ("each of 2 workers", Deployment(worker_count=2)),
    ):
        for callers, workload in (("one caller", FIVE_ROWS), ("10,000 callers", DISTINCT_CALLERS)):
            measurements = [
                _measure_memory_under_load(harness, python, deployment, workload)
                for python in harness.pythons
            ]
            if (deployment, workload) == (DEFAULT_DEPLOYMENT, FIVE_ROWS):
                measurements = [
                    replace(each, target=90) if python.release < (3, 12) else each
                    for python, each in zip(harness.pythons, measurements, strict=True)
                ]
            yield Row(f"Peak resident memory of {process}, {callers}", 80, " MB", measurements)


def measure_response_growth(harness: Harness) -> Iterator[Row]:
    small, large = (
        [
            _measure_memory_under_load(harness, python, UNTRUNCATED_DEPLOYMENT, each)
            for python in harness.pythons
        ]
        for each in (HUNDRED_ROWS_SERIAL, THOUSAND_ROWS)
    )
    yield _build_growth_row("Ten times the response: memory", small, large, "{:.0f} MB", "100 rows")


def measure_policy_growth(harness: Harness) -> Iterator[Row]:
    yield from _measure_startup_growth(
        harness, "policy", Deployment(entry_count=1000), Deployment(entry_count=10_000), "1,000 entries"
    )


def measure_catalog_growth(harness: Harness) -> Iterator[Row]:
    yield from _measure_startup_growth(
        harness, "catalog", Deployment(tool_count=100), Deployment(tool_count=1000), "100 tools"
    )


def measure_github_startup(harness: Harness) -> Iterator[Row]:
    for mode in ("--force", "--update"):
        rounds = range(harness.rounds or 1)
        runs = (
            [github.time_import(python.install_gateway(), mode=mode) for _ in rounds]
            for python in harness.pythons
        )
        yield Row(
            f"`import-openapi {mode}` of GitHub's API", 20, " s", [Measurement(median(each)) for each in runs]
        )
    measurements = [_measure_until_ready(harness, python, GITHUB_DEPLOYMENT)[0] for python in harness.pythons]
    yield Row("Time to ready with GitHub's tools", 3, " s", measurements)


def _measure_startup_growth(
    harness: Harness, input_name: str, small: Deployment, large: Deployment, baseline: str
) -> Iterator[Row]:
    before, after = (
        [_measure_until_ready(harness, python, deployment) for python in harness.pythons]
        for deployment in (small, large)
    )
    for index, (quantity, value_format) in enumerate(
        (("time to ready", "{:.2f} s"), ("memory", "{:.0f} MB"))
    ):
        title = f"Ten times the {input_name}: {quantity}"
        yield _build_growth_row(
            title, [each[index] for each in before], [each[index] for each in after], value_format, baseline
        )


def _build_growth_row(
    title: str, small: list[Measurement], large: list[Measurement], value_format: str, baseline: str
) -> Row:
    measurements = [
        Measurement(
            after.value / before.value, value_format.format(after.value), before.failures + after.failures
        )
        for before, after in zip(small, large, strict=True)
    ]
    return Row(
        title,
        10,
        TIMES,
        measurements,
        f"{baseline}: {', '.join(value_format.format(each.value) for each in small)}",
    )


def _measure_until_ready(
    harness: Harness, python: Interpreter, deployment: Deployment
) -> tuple[Measurement, Measurement]:
    """Return the median seconds until /readyz succeeds, and the median peak megabytes at that time."""
    seconds, megabytes = [], []
    for _ in range(harness.rounds or 3):
        with harness.start_gateway(python, deployment) as gateway:
            seconds.append(gateway.process.ready_seconds)
            megabytes.append(gateway.process.read_peak_megabytes())
    return Measurement(median(seconds)), Measurement(median(megabytes))


def _measure_memory_under_load(
    harness: Harness, python: Interpreter, deployment: Deployment, workload: Workload
) -> Measurement:
    with harness.start_gateway(python, deployment) as gateway:
        load = LoadGenerator(harness, gateway, workload)
        load.warm_up()
        load.run_verified_round()
        detail = f"{gateway.process.read_anonymous_megabytes():.0f} MB not shared"
        return Measurement(gateway.process.read_peak_megabytes(), detail, load.failures)


def _time_help_command(python: Interpreter) -> Measurement:
    command, seconds = pin_to_core(SERVER_CORE, [python.install_gateway(), "--help"]), []
    for _ in range(5):
        started = time.perf_counter()
        run_command(*command)
        seconds.append(time.perf_counter() - started)
    return Measurement(median(seconds))
