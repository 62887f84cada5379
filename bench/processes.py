"""Starts servers on loopback, each pinned to a core and in its own process group. Linux only.

Every server under test shares one core. The harness, wrk and nginx share another.
"""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE, SERVER_CORE = CORES[0], CORES[-1]
START_TIMEOUT_SECONDS = 120

Command = Sequence[str | Path]


class BenchError(Exception):
    """A server or a response is faulty, so a measurement would be invalid."""


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def pin_to_core(core: int, command: Command) -> Command:
    return ["taskset", "--cpu-list", str(core), *command]


def send_http_request(
    port: int, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
) -> tuple[int, bytes]:
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("POST" if body else "GET", path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()


@dataclass(frozen=True)
class Process:
    pid: int
    ready_seconds: float

    def read_cpu_seconds(self) -> float:
        """Sum over all threads and workers. These clocks count nanoseconds, and /proc only 10 ms ticks."""
        return sum(
            time.clock_gettime(~pid << 3 | 2) for pid in self._list_group_pids()
        )  # clock_getcpuclockid(3)

    def read_peak_megabytes(self) -> float:
        """Return the peak resident memory of the largest worker."""
        return self._read_megabytes("VmHWM:")

    def read_anonymous_megabytes(self) -> float:
        """Return the largest worker's resident memory without file mappings, such as shared libraries."""
        return self._read_megabytes("RssAnon:")

    def _read_megabytes(self, field: str) -> float:
        workers = [pid for pid in self._list_group_pids() if pid != self.pid] or [self.pid]
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in workers)
        return max(int(status.partition(field)[2].split()[0]) for status in statuses) * 1024 / 1e6

    def _list_group_pids(self) -> list[int]:
        pids = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(ProcessLookupError):
                if os.getpgid(int(entry.name)) == self.pid:
                    pids.append(int(entry.name))
        return pids


@contextmanager
def start_server(command: Command, core: int, port: int, log_path: Path) -> Iterator[Process]:
    """Yield once /readyz returns any status below 500, because only the gateway has that route."""
    started = time.perf_counter()
    with log_path.open("wb") as file:
        child = subprocess.Popen(
            pin_to_core(core, command), stdin=subprocess.DEVNULL, stdout=file, stderr=file, process_group=0
        )
    try:
        while not _is_ready(port):
            if child.poll() is not None or time.perf_counter() - started > START_TIMEOUT_SECONDS:
                raise BenchError(f"{command[0]} did not start:\n{log_path.read_text()[-2000:]}")
            time.sleep(0.005)
        yield Process(child.pid, time.perf_counter() - started)
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            child.terminate()
            child.wait(5)
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def _is_ready(port: int) -> bool:
    try:
        return send_http_request(port, "/readyz")[0] < 500
    except OSError:
        return False
