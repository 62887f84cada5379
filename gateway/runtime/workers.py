"""Several worker processes on one port, supervised by gunicorn's arbiter.

Externally they behave as one process: the same signals, the same log and the same exit status.
"""

import asyncio
import mmap
import os
import pickle
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import structlog
from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.workers.base import Worker
from prometheus_client.multiprocess import mark_process_dead

from gateway.common import atomic_file
from gateway.common.errors import ConfigError
from gateway.config.load import load_snapshot
from gateway.config.snapshot import Snapshot
from gateway.runtime.lifecycle import EXIT_LOG_LOST, run_process_main, serve_until_signal
from gateway.runtime.sockets import BACKLOG, ListenSockets
from gateway.server.app import Gateway
from gateway.telemetry import metrics
from gateway.telemetry.log import get_error_location
from gateway.telemetry.writer import WriteLock

WORKER_TIMEOUT_SECONDS = 30
GRACEFUL_TIMEOUT_SECONDS = 1400  # Must exceed any configurable timeout, as workers exit on their own.


class _SnapshotCache:
    """The files of the last valid snapshot. A new worker loads these, not the arbiter's initial ones.

    Otherwise a worker that starts while the policy file is invalid could restore a denied client's access.
    """

    def __init__(self, snapshot: Snapshot, directory: Path) -> None:
        self._initial_snapshot = snapshot
        self._path = directory / "last-good"
        # Shared memory is unaffected by a full disk or a cleanup of /tmp.
        self._has_reloaded = mmap.mmap(-1, 1)

    def save(self, snapshot: Snapshot) -> None:
        self._has_reloaded[0] = True
        try:
            atomic_file.replace_file(self._path, None, pickle.dumps(snapshot.contents), writer_id=os.getpid())
        except OSError as error:
            structlog.get_logger().error("handover_failed", detail=error.strerror)
            with suppress(OSError):
                self._path.unlink()  # A new worker must then load valid files from disk, or fail to start.

    def load(self) -> Snapshot:
        """Return the last valid snapshot. Raise ConfigError if it was lost and the files are invalid."""
        if not self._has_reloaded[0]:
            return self._initial_snapshot
        # Only this gateway's workers can write the file, so it is safe to unpickle.
        saved_contents = pickle.loads(self._path.read_bytes()) if self._path.exists() else None  # noqa: S301
        initial = self._initial_snapshot
        latest = load_snapshot(initial.config.path, saved_contents)
        # These settings need a restart. With new values, this worker would not share limits with the others.
        can_switch_state = initial.config.state.can_switch_to(latest.config.state)
        pinned_settings = {
            "state": (latest if can_switch_state else initial).config.state,
            "workers": initial.config.workers,
        }
        return replace(latest, config=latest.config.model_copy(update=pinned_settings))


class _Worker(Worker):  # type: ignore[misc]
    app: "_Application"
    replaced_pid: int | None = None

    def init_signals(self) -> None:
        super().init_signals()
        signal.signal(signal.SIGINT, self.handle_exit)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _Arbiter.SIGNALS)

    def run(self) -> None:
        for duplicate in self.sockets:  # An open duplicate would queue connections that are never accepted.
            duplicate.close()
        os.close(self.app.arbiter_pipe[1])
        if run_process_main(self._serve, self.app.log_lock) == EXIT_LOG_LOST:
            self.app.exit_status[0] = EXIT_LOG_LOST

    async def _serve(self) -> None:
        log, snapshot_cache = structlog.get_logger(), self.app.snapshot_cache
        heartbeat = asyncio.create_task(self._send_heartbeats())
        if self.replaced_pid:
            metrics.WORKERS_REPLACED.inc()
            log.error("worker_replaced", dead_pid=self.replaced_pid, pid=os.getpid())
        try:
            gateway = Gateway(snapshot_cache.load(), snapshot_cache.save)
            asyncio.get_running_loop().add_reader(
                self.app.arbiter_pipe[0], self._handle_arbiter_death, gateway
            )
            await serve_until_signal(gateway, self.app.listen_sockets)
        except ConfigError as error:
            log.error("worker_failed", problems=[str(problem) for problem in error.problems])
            await asyncio.sleep(1)  # Otherwise the arbiter would fork replacements as fast as it can.
        except Exception as error:  # noqa: BLE001
            log.error("worker_failed", **get_error_location(error))
            await asyncio.sleep(1)
        heartbeat.cancel()

    def _handle_arbiter_death(self, gateway: Gateway) -> None:
        """Shut down without the drain delay, so that a replacement gateway can bind the ports."""
        asyncio.get_running_loop().remove_reader(self.app.arbiter_pipe[0])
        gateway.draining, self.alive = True, False
        signal.raise_signal(signal.SIGTERM)

    async def _send_heartbeats(self) -> None:
        while True:
            self.notify()
            await asyncio.sleep(1)
            if not self.alive:  # The signal arrived before the event loop installed its handler.
                signal.raise_signal(signal.SIGTERM)


class _Arbiter(Arbiter):  # type: ignore[misc]
    # gunicorn's other signals start a second arbiter, or change the worker count that limits are split by.
    SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)

    def signal(self, _signal_number: int, frame: object) -> None:
        """Treat every signal as SIGTERM. On SIGINT, gunicorn would abort the calls in flight."""
        super().signal(signal.SIGTERM, frame)

    def spawn_worker(self) -> Any:
        """Block the signals until the worker has its own handlers. The inherited ones would lose SIGTERM."""
        signal.pthread_sigmask(signal.SIG_BLOCK, self.SIGNALS)
        try:
            return super().spawn_worker()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, self.SIGNALS)

    def stop(self, graceful: bool = True) -> None:
        for listen_socket in filter(None, self.app.listen_sockets):
            listen_socket.close()  # The port then refuses connections once the workers close their copies.
        super().stop(graceful)
        if self.WORKERS:  # These were killed, so their buffered log lines are lost.
            self.app.exit_status[0] = EXIT_LOG_LOST


class _Application(BaseApplication):  # type: ignore[misc]
    def __init__(self, snapshot: Snapshot, listen_sockets: ListenSockets, directory: Path) -> None:
        self.listen_sockets = listen_sockets
        self.log_lock = WriteLock(directory)
        self.snapshot_cache = _SnapshotCache(snapshot, directory)
        self.exit_status = mmap.mmap(-1, 1)  # Shared with the workers.
        self.arbiter_pipe = os.pipe()
        """Only the arbiter keeps the write end open, so EOF on the read end means that it has died."""
        self._dead_pids: list[int] = []
        config = snapshot.config
        self._options = {
            "bind": f"fd://{os.dup(listen_sockets.main.fileno())}",
            "workers": config.workers,
            "worker_class": _Worker,
            "proc_name": "signalraven-gateway",
            "backlog": BACKLOG,
            "timeout": WORKER_TIMEOUT_SECONDS,
            "graceful_timeout": GRACEFUL_TIMEOUT_SECONDS,
            "worker_tmp_dir": str(directory),
            "control_socket_disable": True,
            "loglevel": "critical",  # Only workers log, because a stalled reader would hang the arbiter.
            "child_exit": lambda _arbiter, worker: self._handle_worker_exit(worker),
            "pre_fork": lambda _arbiter, worker: self._assign_replaced_pid(worker),
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        return None  # The workers serve a Gateway, not a WSGI application.

    def _handle_worker_exit(self, worker: _Worker) -> None:
        mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
        self._dead_pids.append(worker.pid)

    def _assign_replaced_pid(self, worker: _Worker) -> None:
        worker.replaced_pid = self._dead_pids.pop() if self._dead_pids else None


def run_workers(snapshot: Snapshot, listen_sockets: ListenSockets, directory: Path) -> NoReturn:
    """Run the arbiter until it exits. `directory` is private, and holds the workers' shared files."""
    application = _Application(snapshot, listen_sockets, directory)
    status: str | int | None = None
    try:
        _Arbiter(application).run()
    except SystemExit as error:
        status = error.code
    sys.exit(status or application.exit_status[0])
