"""The `serve` command: loads the config and serves it, or prints the errors and exits with status 1."""

import logging
import os
import resource
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from gateway.runtime.startup import exit_on_config_error, exit_with_error

if TYPE_CHECKING:
    from gateway.config.snapshot import Snapshot
    from gateway.runtime.sockets import ListenSockets


def serve_from_config(config_path: Path) -> NoReturn:
    if not sys.stdout:
        exit_with_error("Standard output is closed, and the audit log goes there.")
    # structlog loads Rich and Pygments if it can, for tracebacks that are never logged: 5 MB for each worker.
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
    from gateway.config.load import load_snapshot
    from gateway.runtime.sockets import BindError, bind_listen_sockets

    with exit_on_config_error():
        snapshot = load_snapshot(config_path)
    try:
        sockets = bind_listen_sockets(snapshot.config)
    except BindError as error:
        exit_with_error(error)
    with suppress(ValueError, OSError):  # The usual soft limit, 1024, would cap connections at that.
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # Operators send SIGHUP to request a reload, and its default action terminates the process.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if snapshot.config.workers > 1:
        _serve_workers(snapshot, sockets)
    from gateway.runtime import lifecycle
    from gateway.server.app import Gateway

    async def main() -> None:
        if "NOTIFY_SOCKET" in os.environ:  # With several workers, gunicorn's arbiter notifies systemd.
            from gunicorn.systemd import sd_notify

            sd_notify("READY=1", logging.getLogger())
        await lifecycle.serve_until_signal(Gateway(snapshot), sockets)

    sys.exit(lifecycle.run_process_main(main))


def _serve_workers(snapshot: "Snapshot", sockets: "ListenSockets") -> NoReturn:
    # Prefer tmpfs: the metrics are memory-mapped files, and a write to one on a full disk raises SIGBUS.
    shared_memory_directory = "/dev/shm"  # noqa: S108  mkdtemp creates a private directory in it.
    parent_directory = (
        shared_memory_directory
        if "TMPDIR" not in os.environ and os.access(shared_memory_directory, os.W_OK)
        else None
    )
    try:
        directory, arbiter_pid = (
            tempfile.mkdtemp(prefix="signalraven-gateway-", dir=parent_directory),
            os.getpid(),
        )
    except OSError:
        exit_with_error("workers above 1 need a writable temporary directory. Set TMPDIR, or use one worker.")
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory  # Read when the metrics are first imported.
    from gateway.runtime.workers import run_workers

    try:
        run_workers(snapshot, sockets, Path(directory))
    finally:
        if os.getpid() == arbiter_pid:  # The forked workers also unwind through this block.
            shutil.rmtree(directory, ignore_errors=True)
