"""Sends mixed calls to two replicas, at /mcp and through nginx, during reloads, failures and abuse.

    python -m bench.soak.soak [--calls N] [--abuse [NAME ...]] [--plant FAULT ...]

A planted fault must make its check fail. Needs Linux, nginx, openssl, and valkey-server or redis-server.
"""

import argparse
import asyncio
import resource
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median
from types import MethodType

import aiohttp
import uvloop

from bench.soak.abuse import ABUSE_STEPS, AbuseSteps
from bench.soak.cluster import DAILY_LIMIT, Cluster
from bench.soak.denials import MAX_ROUNDS, DenialSteps
from bench.soak.disruptions import DEFAULT_LIVE_CALLS_PER_MINUTE, REST_BURST_SIZE, DisruptionSteps
from bench.soak.faults import GATEWAY_PATCHES, HARNESS_FAULTS
from bench.soak.polling import wait_until
from bench.soak.report import print_report
from bench.soak.traffic import CONNECTION_LOST, USER_COUNT, WORKSPACE_COUNT, Traffic
from tests.valkey import ValkeyServer

CONNECTION_COUNT = 32
CALLS_PER_TWO_ROUNDS = 150_000
MAX_MEMORY_GROWTH_MIB = 8
MIN_ADMITTED_COUNT = DAILY_LIMIT * 97 // 100  # Each of three workers may leave a lease of 1% unused.
INVALID_LOG_LINES = (
    b'\n{"partial\n{"event":"refused","outcome":"denied","client_id":"denied-0","request_id":"duplicate"}\n'
    b'{"event":"internal_error","level":"error"}\n'
) * 2

Step = Callable[[], Awaitable[None]]


class Soak:
    def __init__(self, cluster: Cluster, session: aiohttp.ClientSession, call_count: int) -> None:
        self._cluster, self._target_call_count = cluster, call_count
        traffic = self._traffic = Traffic(cluster, session)
        self._denials, self._disruptions = DenialSteps(traffic), DisruptionSteps(traffic)
        self._abuse = AbuseSteps(traffic)
        self._next_step_call_count = 0.0
        self._memory_samples: list[float] = []
        """The workers' total memory in MiB after each step of the second half."""

    async def run(self, abuse_names: list[str]) -> int:
        """Print the report, and return the exit status."""
        faults, node, started = self._cluster.faults, self._cluster.one_worker_node, time.monotonic()
        async with self._cluster.start():
            async with asyncio.TaskGroup() as group:
                steps_task = group.create_task(self._run_steps(*self._plan_steps(abuse_names)))
                for _ in range(CONNECTION_COUNT):
                    group.create_task(self._send_calls(steps_task))
            if "unlogged" in faults:
                node.log.expect_audit_line("never-logged", is_live=True)
            if "bad-log" in faults:
                node.process.stdout.feed_data(INVALID_LOG_LINES)
            if "hard-stop" in faults:
                await asyncio.sleep(1)  # Lets the log flush, so that only the exit status check fails.
                node.process.kill()
                await node.process.wait()
        return print_report(self._collect_measurements(time.monotonic() - started), self._evaluate_checks())

    async def _send_calls(self, steps_task: asyncio.Task[None]) -> None:
        traffic = self._traffic
        while traffic.call_count < self._target_call_count or not steps_task.done():
            await traffic.send_random_request()
            # Throttle during a long step, so that calls remain for the later steps.
            if traffic.call_count > self._next_step_call_count:
                await asyncio.sleep(0.25)

    def _plan_steps(self, abuse_names: list[str]) -> tuple[list[Step], list[Step]]:
        """Return the steps of each half of the run.

        Memory is compared within the second half, so the replica's restart, which empties its caches, and the
        abuse, which fills them, are in the first.
        """
        denials, disruptions = self._denials, self._disruptions
        round_steps = [
            disruptions.reload_policy,
            denials.deny_client,
            disruptions.restart_valkey,
            denials.deny_client,
            disruptions.reload_policy,
            denials.deny_and_roll_back,
            disruptions.reload_config,
            disruptions.rotate_key,
            disruptions.reload_policy,
            disruptions.duplicate_api_responses,
            disruptions.exceed_daily_limit,
            disruptions.restart_api,
        ]
        one_time_steps = [
            denials.deny_and_restart,
            denials.deny_and_unblock,
            disruptions.exceed_default_rate_on_rest,
            disruptions.kill_worker,
            *(MethodType(ABUSE_STEPS[name], self._abuse) for name in abuse_names),
        ]
        steps = round_steps * max(1, min(self._target_call_count // CALLS_PER_TWO_ROUNDS, MAX_ROUNDS // 2))
        return [*steps[:4], *one_time_steps, *steps[4:]], steps

    async def _run_steps(self, first_half: list[Step], second_half: list[Step]) -> None:
        """Run the steps at equal intervals of the call count."""
        traffic, steps = self._traffic, first_half + second_half
        calls_per_step = self._target_call_count / (len(steps) + 1)
        for index, step in enumerate(steps):
            threshold = calls_per_step * (index + 1)
            self._next_step_call_count = threshold + calls_per_step
            await wait_until(lambda threshold=threshold: traffic.call_count >= threshold)
            started = time.monotonic()
            await step()
            memory_mib, seconds = self._cluster.read_total_memory_mib(), time.monotonic() - started
            if index >= len(first_half):
                self._memory_samples.append(memory_mib)
            progress = f"{traffic.call_count:>9,} calls {memory_mib:6.1f} MiB {seconds:5.1f} s"
            print(progress, step.__name__, file=sys.stderr, flush=True)

    def _count_missing_lines(self) -> Counter[str]:
        return sum((node.log.count_missing_lines() for node in self._cluster.nodes), Counter[str]())

    def _get_min_and_final_memory(self) -> tuple[float, float]:
        return min(self._memory_samples), median(self._memory_samples[-3:])

    def _collect_measurements(self, seconds: float) -> dict[str, object]:
        traffic, denials, disruptions = self._traffic, self._denials, self._disruptions
        outcome_counts = sum((node.log.outcome_counts for node in self._cluster.nodes), Counter[str]())
        client_count = len({user.client_id for user in traffic.users})
        min_mib, final_mib = self._get_min_and_final_memory()
        return {
            "calls completed": f"{traffic.call_count:,} in {seconds:.0f} s",
            "clients, users, workspaces": (client_count, USER_COUNT, WORKSPACE_COUNT),
            "disruptions": dict(disruptions.step_counts, denials=denials.denied_client_count),
            **{
                f"responses at {route}": dict(counts.most_common())
                for route, counts in traffic.response_counts.items()
            },
            "audited outcomes": dict(outcome_counts.most_common()),
            "audit lines missing": dict(self._count_missing_lines()),
            "responses that leaked live rows": dict(+traffic.leak_counts),
            "requests sent after their client's denial": f"{traffic.blocked_request_count:,}",
            "responses after a rollback": dict(denials.responses_after_rollback),
            "responses after a restart": dict(denials.responses_after_restart),
            "responses after `approve` or `reset`": denials.responses_after_unblock,
            f"responses during {self._cluster.api.duplicate_count:,} API duplicates": dict(
                disruptions.responses_during_duplicates
            ),
            f"calls admitted of {2 * DAILY_LIMIT}, at a limit of {DAILY_LIMIT}": disruptions.admitted_counts,
            f"REST requests admitted of {REST_BURST_SIZE:,}": {
                kind: counts["live"] for kind, counts in disruptions.rest_burst_responses.items()
            },
            "workers' memory in second half, minimum and final": f"{min_mib:.1f} and {final_mib:.1f} MiB",
            **self._abuse.measurements,
        }

    def _evaluate_checks(self) -> dict[str, bool]:
        cluster, traffic, denials, disruptions = (
            self._cluster,
            self._traffic,
            self._denials,
            self._disruptions,
        )
        logs, rest_bursts = [node.log for node in cluster.nodes], disruptions.rest_burst_responses
        response_counts = sum(traffic.response_counts.values(), Counter[str]())
        min_mib, final_mib = self._get_min_and_final_memory()
        return {
            "no live row to an unapproved client": not traffic.leak_counts["unapproved"],
            "no live row after `clients deny` exited 0": not traffic.leak_counts["blocked"],
            "each denial was of a live client, and exited 0": not denials.failed_denial_count,
            "a denied client got 403 after a rollback": set(denials.responses_after_rollback) == {"refused"},
            "a denied client got 403 after a restart": set(denials.responses_after_restart) == {"refused"},
            "`approve` and `reset` each ended a block": (
                denials.responses_after_unblock == {"approve": {"live"}, "reset": {"sample"}}
            ),
            "no row across workspaces": not traffic.leak_counts["cross-workspace"],
            "no duplicate API response reached another workspace": (
                cluster.api.duplicate_count > 0
                and set(disruptions.responses_during_duplicates) == {"live"}
                and not disruptions.leaks_during_duplicates
            ),
            "the rate limit held across replicas and routes": all(
                MIN_ADMITTED_COUNT <= count <= DAILY_LIMIT for count in disruptions.admitted_counts
            ),
            "the default live rate limited an approved client's REST requests, and not an API key's": (
                set(rest_bursts["approved"]) == {"live", "rate limited"}
                and rest_bursts["approved"]["live"] <= 2 * DEFAULT_LIVE_CALLS_PER_MINUTE
                and set(rest_bursts["key"]) == {"live"}
            ),
            "no audit line is missing without a cause": not self._count_missing_lines()["unexplained"],
            "no call is audited twice": not any(log.duplicate_line_count for log in logs),
            "only the killed worker left a partial line": sum(log.partial_line_count for log in logs) <= 1,
            f"memory grew under {MAX_MEMORY_GROWTH_MIB} MiB in the second half": (
                final_mib - min_mib < MAX_MEMORY_GROWTH_MIB
            ),
            "no internal error": not (response_counts["5xx"] or cluster.count_events("internal_error")),
            "only the killed worker lost connections": response_counts[CONNECTION_LOST]
            <= 2 * CONNECTION_COUNT,
            "a third of the responses were live on each route": all(
                counts["live"] > counts.total() / 3 for counts in traffic.response_counts.values()
            ),
            "SIGTERM ended each replica with status 0": all(
                set(node.exit_statuses) == {0} for node in cluster.nodes
            ),
            **self._abuse.checks,
        }


async def run_soak(cluster: Cluster, call_count: int, abuse_names: list[str]) -> int:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        return await Soak(cluster, session, call_count).run(abuse_names)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--calls", type=int, default=500_000)
    parser.add_argument(
        "--abuse", choices=ABUSE_STEPS, nargs="*", default=[*ABUSE_STEPS], help="Default: all."
    )
    parser.add_argument("--plant", choices=[*HARNESS_FAULTS, *GATEWAY_PATCHES], nargs="+", default=[])
    options = parser.parse_args()
    program = shutil.which("valkey-server") or shutil.which("redis-server")
    if not (program and shutil.which("nginx") and shutil.which("openssl")):
        sys.exit("nginx, openssl, and valkey-server or redis-server must be on PATH.")
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with tempfile.TemporaryDirectory() as directory:
        valkey = ValkeyServer(program, directory)
        valkey.start()
        try:
            cluster = Cluster(Path(directory), valkey, options.plant)
            return uvloop.run(run_soak(cluster, options.calls, options.abuse))
        finally:
            valkey.stop()


if __name__ == "__main__":
    sys.exit(main())
