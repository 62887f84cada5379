"""Writes log lines in batches. A stalled reader or a full disk never stops a call.

A response can wait for its line, so that SIGKILL cannot lose the line of an answered call. The event loop
writes the batch itself if the kernel can do so without blocking, as for a pipe or a socket with free space.
Every other write is made by a thread, and after a timeout no response waits until that write has finished.

Lines are queued in a bounded backlog, most of which is reserved for essential lines. Dropped lines are
counted in a metric immediately, and in the log at the next successful write. Write errors, and lines still
queued at exit, are reported on standard error.
"""

import asyncio
import fcntl
import mmap
import os
import select
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

import orjson

from gateway.telemetry import metrics

FLUSH_SECONDS = 0.05
FLUSH_TIMEOUT_SECONDS = 0.25
CLOSE_SECONDS = 5.0
MAX_BACKLOG_BYTES = 32 << 20
MAX_NONESSENTIAL_BYTES = 4 << 20

_RWF_NOWAIT: int = getattr(os, "RWF_NOWAIT", 0)  # Linux only.


class WriteLock:
    """Prevents the workers' batches from interleaving in a pipe. Create it before forking."""

    def __init__(self, directory: Path) -> None:
        self._lock_file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115  It lasts as long as the process.
        # The pid of the worker whose batch is unfinished, or 0.
        self._writer_pid = memoryview(mmap.mmap(-1, 4)).cast("i")

    def acquire(self, *, blocking: bool) -> bool:
        """Lock, and return whether another worker left a partial batch (it was killed, or the disk filled).

        The lock belongs to the process, so one thread can continue a batch that another began.
        """
        fcntl.lockf(self._lock_file, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
        last_pid, self._writer_pid[0] = self._writer_pid[0], os.getpid()
        return last_pid not in (0, self._writer_pid[0])

    def release(self, *, complete: bool) -> None:
        if complete:
            self._writer_pid[0] = 0
        fcntl.lockf(self._lock_file, fcntl.LOCK_UN)


class LineWriter:
    def __init__(self, descriptor: int, lock: WriteLock | None = None) -> None:
        self._descriptor = descriptor
        self._write_lock = lock
        self._backlog: deque[bytes] = deque()
        self._batch, self._offset = b"", 0
        # Only the event loop adds to the first count of each pair. The second is guarded by `_flush_lock`.
        self._bytes_in = self._bytes_out = 0
        self._bytes_required = self._bytes_written = 0
        self._dropped_count = self._reported_count = 0
        self._essential_dropped = self._essential_reported = 0
        self._last_flush_at = time.monotonic()
        self._is_failing = self._is_stalled = self._is_closing = False
        self._supports_nowait = bool(_RWF_NOWAIT)
        self._flush_lock = threading.Lock()
        self._next_waiters: list[asyncio.Future[None]] = []
        self._callbacks: SimpleQueue[Callable[[], object]] = SimpleQueue()
        """Each item wakes the thread, which calls it after its next flush."""
        self._thread = threading.Thread(target=self._run_flush_loop, name="log", daemon=True)
        self._thread.start()

    @property
    def delay(self) -> float:
        """Seconds since the last complete flush."""
        return time.monotonic() - self._last_flush_at

    def write(self, line: bytes, essential: bool = True) -> None:
        if self._bytes_in - self._bytes_out > (MAX_BACKLOG_BYTES if essential else MAX_NONESSENTIAL_BYTES):
            self._essential_dropped += essential
            self._dropped_count += 1
            metrics.LOG_DROPPED.inc()
        else:
            self._bytes_in += len(line)
            self._backlog.append(line)

    info = warning = error = write  # structlog calls the method that is named after the level.

    def require_flush(self) -> None:
        """Make `get_pending_flush` cover every line so far."""
        self._bytes_required = self._bytes_in

    def get_pending_flush(self) -> asyncio.Future[None] | None:
        """Return None if no required line is unwritten, or if the log is stalled or failing.

        The future resolves when the required lines are written, the write fails, or FLUSH_TIMEOUT_SECONDS
        pass. The calls that finish in one iteration of the event loop share one write and one timer.
        """
        if self._bytes_written >= self._bytes_required or self._is_stalled or self._is_failing:
            return None
        loop = asyncio.get_running_loop()
        if not self._next_waiters:
            loop.call_soon(self._flush_for_waiters, loop)
        self._next_waiters.append(waiter := loop.create_future())
        return waiter

    def flush(self) -> None:
        """Write the backlog, blocking if necessary. After an error, keep the rest for the next flush."""
        with self._flush_lock:
            try:
                self._write_backlog(blocking=True)
            except OSError as error:
                if self._write_lock:
                    self._write_lock.release(complete=False)
                if not self._is_failing:
                    _print_error(f"cannot write the log: {error.strerror}. Lines wait in memory.")
                self._is_failing = True
            else:
                self._is_failing = self._is_stalled = False
                self._last_flush_at = time.monotonic()

    def close(self, timeout: float = CLOSE_SECONDS) -> bool:
        """Flush and stop. Return whether every line was written or was reported in the log as dropped."""
        self._is_closing = True
        self._callbacks.put(lambda: None)
        self._thread.join(timeout)
        lost_count = (
            len(self._backlog)
            + self._batch.count(b"\n", self._offset)
            + self._dropped_count
            - self._reported_count
        )
        if lost_count:
            # This runs in a thread because standard error may be the same stalled pipe.
            message = f"up to {lost_count} log lines are lost: standard output did not take them."
            reporter = threading.Thread(target=_print_error, args=[message], daemon=True)
            reporter.start()
            reporter.join(1)
        return not lost_count

    def _flush_for_waiters(self, loop: asyncio.AbstractEventLoop) -> None:
        waiters, self._next_waiters = self._next_waiters, []
        self._flush_nowait()
        if self._bytes_written >= self._bytes_required:
            _resolve_waiters(waiters)
        else:
            timer = loop.call_later(FLUSH_TIMEOUT_SECONDS, self._expire_waiters, waiters)
            self._callbacks.put(partial(loop.call_soon_threadsafe, _resolve_waiters, waiters, timer))

    def _expire_waiters(self, waiters: list[asyncio.Future[None]]) -> None:
        self._is_stalled = True
        _resolve_waiters(waiters)

    def _run_flush_loop(self) -> None:
        while not self._is_closing:
            callbacks = []
            with suppress(Empty):
                callbacks.append(self._callbacks.get(timeout=FLUSH_SECONDS))
            callbacks += [self._callbacks.get() for _ in range(self._callbacks.qsize())]
            self.flush()
            with suppress(RuntimeError):  # The event loop is closed.
                for callback in callbacks:
                    callback()
        self.flush()

    def _flush_nowait(self) -> None:
        """After an error the write lock stays held, so that the thread can complete a partial line."""
        if self._supports_nowait and self._flush_lock.acquire(blocking=False):
            try:
                self._write_backlog(blocking=False)
            except OSError as error:  # Terminals and most file systems reject RWF_NOWAIT.
                self._supports_nowait = isinstance(error, BlockingIOError)
            finally:
                self._flush_lock.release()

    def _write_backlog(self, *, blocking: bool) -> None:
        if self._batch:
            self._write_batch(blocking=blocking)
        self._take_batch()
        if self._batch:
            self._write_batch(blocking=blocking)

    def _take_batch(self) -> None:
        self._batch = b"".join([self._backlog.popleft() for _ in range(len(self._backlog))])
        self._bytes_out += len(self._batch)
        if count := self._dropped_count - self._reported_count:
            essential = self._essential_dropped - self._essential_reported
            drop_event = {"timestamp": datetime.now(UTC), "level": "error", "event": "log_lines_dropped"}
            drop_event |= {"count": count, "essential": essential}
            self._batch += orjson.dumps(drop_event, option=orjson.OPT_UTC_Z) + b"\n"
            self._essential_reported += essential
            self._reported_count += count

    def _write_batch(self, *, blocking: bool) -> None:
        if self._write_lock and self._write_lock.acquire(blocking=blocking):
            # A newline ends the other worker's partial line. This worker's is rewritten in full.
            start = self._batch.rfind(b"\n", 0, self._offset) + 1
            self._batch, self._offset = b"\n" + self._batch[start:].lstrip(b"\n"), 0
        while self._offset < len(self._batch):
            remainder = memoryview(self._batch)[self._offset :]
            if not blocking:
                self._offset += os.pwritev(self._descriptor, [remainder], -1, _RWF_NOWAIT)
                continue
            try:
                self._offset += os.write(self._descriptor, remainder)
            except BlockingIOError:  # The parent process made the pipe non-blocking.
                select.select([], [self._descriptor], [])
        if self._write_lock:
            self._write_lock.release(complete=True)
        self._batch, self._offset, self._bytes_written = b"", 0, self._bytes_out


def _resolve_waiters(waiters: list[asyncio.Future[None]], timer: asyncio.TimerHandle | None = None) -> None:
    if timer:
        timer.cancel()
    for waiter in waiters:
        if not waiter.done():  # It may have timed out, or its client may have disconnected.
            waiter.set_result(None)


def _print_error(message: str) -> None:
    with suppress(OSError):
        os.write(2, f"signalraven-gateway: {message}\n".encode())
