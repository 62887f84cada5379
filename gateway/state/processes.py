"""The status that each serving process publishes, and the liveness of those processes.

A missed heartbeat does not prove that a process has exited: it may be suspended, or partitioned from the
store and still serving. So each process holds a file lock, which the kernel releases on any exit. Where that
file is accessible, the lock determines liveness. Elsewhere a silent process counts as running until its
status expires or an operator removes it.
"""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from gateway.state.backends.base import Backend, Row, Table
from gateway.state.encoding import Decoder, encode_json

HEARTBEAT_SECONDS = 2.0
STATUS_TTL_SECONDS = 86400
PROCESS_ID_HEADER = "X-Gateway-Process"
"""On /healthz. A command compares it with the store's processes, to detect a gateway with another store."""

_TABLE = Table("processes")


class ProcessStatus(Struct, frozen=True):
    id: str
    host: str
    pid: int
    policy_hash: str = ""
    entries_hash: str = ""
    rejecting: bool = False
    """Whether the last reload was rejected, so that the process serves older files."""
    blocks: frozenset[str] = frozenset()
    """The keys of the blocks that the process enforces."""
    revision: str | None = None
    """The revision of the blocks at the last read. None during startup."""
    at: float = 0.0
    """The time of the last heartbeat, by the process's own clock."""
    policy_saved_at: float = 0.0
    """The modification time of the policy file when `policy_hash` was loaded, or 0 if it is unknown."""
    denials_revision: str | None = None
    """The revision of the workspaces' own denials that it enforces. Release 0.2.0 enforces none."""

    def __str__(self) -> str:
        return f"{self.host} (pid {self.pid})"

    def is_silent(self, now: float) -> bool:
        return now - self.at > 3 * HEARTBEAT_SECONDS


class ProcessesByLiveness(NamedTuple):
    running: list[ProcessStatus]
    dead: list[ProcessStatus]  # Exited without unregistering.


_DECODER = Decoder(ProcessStatus)


class ProcessRegistry:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def list_running(self) -> list[ProcessStatus]:
        """Return every process that may be serving, sorted by host and pid."""
        return (await self.group_by_liveness()).running

    async def group_by_liveness(self) -> ProcessesByLiveness:
        by_liveness, now = ProcessesByLiveness([], []), time.time()
        # A damaged status confirms nothing, but its process may still be serving.
        processes = [
            _DECODER.try_decode(value) or ProcessStatus(key.decode(errors="replace"), "unknown", 0, at=now)
            for key, value in (await self._backend.get_rows(_TABLE)).items()
        ]
        for process in sorted(processes, key=lambda process: (process.host, process.pid)):
            is_dead = _is_locked(self._get_lock_path(process.id)) is False
            (by_liveness.dead if is_dead else by_liveness.running).append(process)
        return by_liveness

    async def forget(self, process_id: str) -> ProcessStatus | None:
        """Unregister a silent process and return it. Raise ValueError if it is known to be running."""
        process = next((each for each in await self.list_running() if each.id == process_id), None)
        if process:
            if not process.is_silent(time.time()) or _is_locked(self._get_lock_path(process_id)):
                raise ValueError(f"{process} is still running. Stop it instead.")
            await self.unregister(process_id)
        return process

    async def publish_status(self, process: ProcessStatus) -> None:
        await self._backend.put(_TABLE, process.id.encode(), _to_row(process))

    async def restore_status(self, process: ProcessStatus) -> None:
        """Write the status of another process, unless the store already has one for it."""
        await self._backend.put_if(_TABLE, process.id.encode(), _to_row(process), None)

    async def unregister(self, process_id: str) -> None:
        await self._backend.put(_TABLE, process_id.encode(), None)
        with suppress(OSError):
            self._get_lock_path(process_id).unlink()

    @contextmanager
    def hold_liveness_lock(self, process_id: str) -> Iterator[None]:
        """Hold this process's liveness lock. If its directory is not writable, run without one."""
        path, descriptor = self._get_lock_path(process_id), None
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o644)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def _get_lock_path(self, process_id: str) -> Path:
        # `process_id` comes from the store, so filter it to prevent path traversal.
        return Path(f"{self._backend.lock_prefix}-process-{''.join(filter(str.isalnum, process_id))}")


def find_newest_policy_hash(processes: Iterable[ProcessStatus]) -> str | None:
    """Return the hash that was first saved last. A later copy of an old policy does not make it newer."""
    latest_first = sorted(processes, key=lambda process: -process.policy_saved_at)
    times = {each.policy_hash: each.policy_saved_at for each in latest_first if each.policy_saved_at}
    return max(times, key=times.__getitem__, default=None)


def _to_row(process: ProcessStatus) -> Row:
    return Row(encode_json(process), process.at + STATUS_TTL_SECONDS)


def _is_locked(path: Path) -> bool | None:
    """Return whether a process holds the lock on `path`, or None if the file cannot be opened."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
