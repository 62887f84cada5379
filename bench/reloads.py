"""The time that a policy reload or a denial takes to apply, and the longest pause during a reload."""

import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from statistics import median

from bench.backend import Caller
from bench.deployments import Deployment
from bench.load import LoadGenerator
from bench.processes import BenchError
from bench.servers import Gateway, Harness
from bench.table import Measurement, Row
from bench.workloads import FIVE_ROWS, SAMPLE, Workload

LARGE_POLICY_DEPLOYMENT = Deployment(entry_count=10_000)
PROBE_INTERVAL_SECONDS = 0.002
POST_RELOAD_SECONDS = 0.5  # Freeing the old policy can pause serving too.


def measure_policy_reload(harness: Harness) -> Iterator[Row]:
    changes = [
        (LARGE_POLICY_DEPLOYMENT.render_policy({"id": SAMPLE.caller.client, "state": "approved"}), FIVE_ROWS),
        (LARGE_POLICY_DEPLOYMENT.render_policy(), SAMPLE),
    ]
    pauses, delays = [], []
    for python in harness.pythons:
        with harness.start_gateway(python, LARGE_POLICY_DEPLOYMENT) as gateway:
            probe = LoadGenerator(harness, gateway, SAMPLE)
            probe.warm_up()
            rounds = [
                _time_policy_replacement(gateway, probe, *changes[n % 2]) for n in range(harness.rounds or 3)
            ]
        pauses.append(Measurement(max(pause for pause, _ in rounds) * 1000, failures=probe.failures))
        delays.append(Measurement(median(delay for _, delay in rounds), failures=probe.failures))
    yield Row("Reload of 10,000 policy entries: longest pause", 100, " ms", pauses)
    yield Row("Reload of 10,000 policy entries: time to apply", 3, " s", delays)


def measure_denial(harness: Harness) -> Iterator[Row]:
    """Time `clients deny` from start to exit. It exits once every process has confirmed."""
    for deployment, size, target in (
        (Deployment(worker_count=2), "a small policy", 1),
        (LARGE_POLICY_DEPLOYMENT, "10,000 policy entries", 3),
    ):
        measurements = []
        for python in harness.pythons:
            with harness.start_gateway(python, deployment) as gateway:
                config_path, seconds, failures = (
                    gateway.policy_path.with_name("gateway.yaml"),
                    [],
                    Counter[str](),
                )
                for index in range(harness.rounds or 3):
                    client = f"claude-{index}"
                    probe = LoadGenerator(harness, gateway, replace(FIVE_ROWS, caller=Caller(client)))
                    command = [python.install_gateway(), "clients", "deny", "--unseen", client]
                    command += ["--config", config_path]
                    started = time.perf_counter()
                    subprocess.run(command, check=True, capture_output=True)
                    seconds.append(time.perf_counter() - started)
                    failures["calls not refused"] += probe.send_request()[0] != 403
            measurements.append(Measurement(median(seconds), failures=failures))
        yield Row(f"A confirmed denial by command, {size}", target, " s", measurements)


def _time_policy_replacement(
    gateway: Gateway, probe: LoadGenerator, policy: str, expected: Workload
) -> tuple[float, float]:
    """Return the longest interval between responses, and the time until one matches `expected`."""
    temporary_path = gateway.policy_path.with_suffix(".tmp")
    temporary_path.write_text(policy, "utf-8")
    temporary_path.replace(gateway.policy_path)
    saved_at, applied_at = time.perf_counter(), 0.0
    response_times = [saved_at]
    while not applied_at or response_times[-1] < applied_at + POST_RELOAD_SECONDS:
        time.sleep(PROBE_INTERVAL_SECONDS)
        response = probe.send_request()
        response_times.append(time.perf_counter())
        probe.failures["wrong responses"] += not (
            FIVE_ROWS.is_expected_response(*response) or SAMPLE.is_expected_response(*response)
        )
        if not applied_at and expected.is_expected_response(*response):
            applied_at = response_times[-1]
        if response_times[-1] > saved_at + 60:
            raise BenchError(f"{gateway.name} did not apply the new policy within 60 s")
    return max(later - earlier for earlier, later in pairwise(response_times)), applied_at - saved_at
