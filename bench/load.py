"""Saturates a server with wrk, and measures the CPU time per call.

One response is validated before timing. Every timed response must then have the same status and size, and the
gateway's metrics must agree.
"""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from bench.environments import run_command
from bench.processes import BenchError, send_http_request
from bench.servers import TYPESCRIPT, Gateway, Harness, Server
from bench.workloads import Workload

NODE_WARM_UP_ROUNDS = range(10, 61)
STEADY_ROUNDS, STEADY_TOLERANCE = 5, 1.03


class LoadGenerator:
    """One workload on one server."""

    def __init__(self, harness: Harness, server: Server, workload: Workload) -> None:
        self.server, self.workload, self._harness = server, workload, harness
        self.failures = Counter[str]()
        self._next_token_index = 1
        self.send_request()  # The first call is still within any rate limit.
        status, self.expected_body = self.send_request()
        if not workload.is_expected_response(status, self.expected_body):
            raise BenchError(
                f"{server.name} responded to {workload.build_body()!r} "
                f"with {status} {self.expected_body[:500]!r}"
            )

    def build_headers(self) -> dict[str, str]:
        token = self._harness.backend.get_token(self.workload.caller)
        return self.workload.build_headers() | {"Authorization": f"Bearer {token}"}

    def send_request(self) -> tuple[int, bytes]:
        return send_http_request(
            self.server.port, self.workload.path, self.workload.build_body(), self.build_headers()
        )

    def warm_up(self) -> None:
        """Run until every token in the rotation has been sent, and Node's CPU per call is steady."""
        self.run_round()
        while self._next_token_index <= (self.workload.token_count or 0):
            self.run_round()
        cpu_per_call: list[float] = []
        while self.server.name == TYPESCRIPT and not _is_steady(cpu_per_call):
            initial_cpu, call_count = self.run_verified_round()
            cpu_per_call.append((self.server.process.read_cpu_seconds() - initial_cpu) / call_count)
        self.failures.clear()

    def run_verified_round(self) -> tuple[float, int]:
        """Return the server's CPU seconds at the start of the round, and the number of completed calls."""
        if not isinstance(self.server, Gateway):
            return self.server.process.read_cpu_seconds(), self.run_round()
        before, initial_cpu = self.server.fetch_outcome_counts(), self.server.process.read_cpu_seconds()
        call_count = self.run_round()
        outcome_counts = self.server.fetch_outcome_counts() - before
        del outcome_counts["cancelled"]  # wrk disconnects with calls in flight.
        if self.workload.outcome:
            self.failures["responses missing from the metrics"] += max(
                0, call_count - outcome_counts.pop(self.workload.outcome, 0)
            )
        self.failures += outcome_counts
        return initial_cpu, call_count

    def run_round(self, retry_count: int = 30) -> int:
        """Run wrk, and return the number of expected responses. Retry if a stalled host allowed none."""
        workload, first_index = self.workload, self._next_token_index
        if workload.token_count:
            token_indexes = [(first_index + n) % workload.token_count for n in range(workload.token_count)]
        else:
            token_indexes = list(
                range(first_index, first_index + workload.calls_per_round + 2 * workload.connection_count)
            )
        tokens_path = self._harness.directory / "tokens"
        tokens_path.write_text(
            "\n".join(self._harness.backend.get_token(workload.caller, index) for index in token_indexes)
        )
        report = run_command(
            *(
                "wrk",
                "-t1",
                f"-c{workload.connection_count}",
                "-d60s" if workload.calls_per_round else "-d1s",
                "--timeout=30s",
            ),
            *(f"--header={name}: {value}" for name, value in workload.build_headers().items()),
            *(
                "--script",
                Path(__file__).with_suffix(".lua"),
                f"http://127.0.0.1:{self.server.port}{workload.path}",
                "--",
            ),
            *(
                workload.build_body().decode(),
                tokens_path,
                str(workload.status),
                str(len(self.expected_body)),
                str(workload.calls_per_round),
            ),
        )
        expected_count, wrong_count = map(int, report.splitlines()[-1].split())
        self._next_token_index += expected_count + wrong_count if workload.token_count else len(token_indexes)
        if not expected_count + wrong_count and retry_count:
            return self.run_round(retry_count - 1)
        # A token's first call is within any rate limit, so its response may differ.
        allowed_wrong_count = wrong_count if first_index <= (workload.token_count or 0) else 0
        if not expected_count + allowed_wrong_count:
            raise BenchError(
                f"{self.server.name} gave {wrong_count} wrong responses "
                f"and no expected one to {workload.build_body()!r}"
            )
        self.failures["wrong responses"] += wrong_count
        return expected_count


def _is_steady(cpu_per_call: list[float]) -> bool:
    """Return whether CPU per call has stopped falling, or the maximum number of warm-up rounds has run."""
    if len(cpu_per_call) not in NODE_WARM_UP_ROUNDS:
        return len(cpu_per_call) >= NODE_WARM_UP_ROUNDS.stop
    earlier, latest = cpu_per_call[-2 * STEADY_ROUNDS : -STEADY_ROUNDS], cpu_per_call[-STEADY_ROUNDS:]
    return median(earlier) <= median(latest) * STEADY_TOLERANCE


def measure_interleaved(loads: Sequence[LoadGenerator], round_count: int) -> dict[LoadGenerator, list[float]]:
    """Return each load's CPU seconds per call, by round. Interleaving spreads noise evenly over `loads`."""
    for load in loads:
        load.warm_up()
    cpu_per_call: dict[LoadGenerator, list[float]] = {load: [] for load in loads}

    def record_round(load: LoadGenerator, initial_cpu: float, call_count: int) -> None:
        cpu_per_call[load].append((load.server.process.read_cpu_seconds() - initial_cpu) / call_count)

    # A round's CPU time is read after the next round ends, to include deferred work such as log writes.
    unrecorded: list[tuple[LoadGenerator, float, int]] = []
    for _ in range(round_count):
        for load in loads:
            if unrecorded and unrecorded[0][0].server is load.server:
                record_round(*unrecorded.pop())
            finished_round = (load, *load.run_verified_round())
            if unrecorded:
                record_round(*unrecorded.pop())
            unrecorded.append(finished_round)
        print(".", end="", file=sys.stderr, flush=True)
    time.sleep(1)
    record_round(*unrecorded.pop())
    return cpu_per_call
