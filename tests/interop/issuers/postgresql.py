"""PostgreSQL on loopback. It refuses to run as root, so root runs it as `nobody`."""

import atexit
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

from tests.harness import wait_until
from tests.interop.programs import require_program, run_program, start_process
from tests.ports import allocate_port

# A POSIX zone, 5 hours behind UTC. A zone's name would be read from a path that is compiled into the server.
ENVIRONMENT = {"TZ": "EST5", "LC_ALL": "C"}


@cache
def _get_process_options():
    if os.geteuid():
        return {}
    user = pwd.getpwnam("nobody")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": [], "cwd": "/"}


def _create_directory():
    """Create a directory that the server's user owns. That user cannot enter pytest's `tmp_path`."""
    directory = Path(tempfile.mkdtemp(prefix="postgresql-"))
    if options := _get_process_options():
        os.chown(directory, options["user"], options["group"])
    return directory


@cache
def _get_bin_directory():
    """Return the installation's bin directory, or a copy's if the server's user cannot reach it."""
    program = Path(require_program("postgres")).resolve()
    try:
        subprocess.run([program, "--version"], check=True, capture_output=True, **_get_process_options())
    except PermissionError:
        directory = _create_directory()
        atexit.register(shutil.rmtree, directory)
        return shutil.copytree(program.parents[1], directory / "prefix", symlinks=True) / "bin"
    return program.parent


class PostgreSql:
    def __init__(self, data_directory):
        self._data_directory, self._port = data_directory, str(allocate_port())
        self.dsn = f"postgres://hydra@127.0.0.1:{self._port}/postgres?sslmode=disable"

    async def run_query(self, query):
        """Return one line of text for each row."""
        result = await run_program(_get_bin_directory() / "psql", "-XAt", "-c", query, self.dsn)
        assert result.status == 0, result
        return result.stdout.splitlines()

    @asynccontextmanager
    async def run_server(self):
        bin_directory, address = _get_bin_directory(), ("-h", "127.0.0.1", "-p", self._port)
        command = (bin_directory / "postgres", "-D", self._data_directory, *address, "-k", "", "-F")
        async with start_process(*command, env=ENVIRONMENT, **_get_process_options()) as process:

            async def is_ready():
                assert process.returncode is None, "postgres exited before accepting connections"
                return (await run_program(bin_directory / "pg_isready", *address, "-U", "hydra")).status == 0

            await wait_until(is_ready)
            try:
                yield
            finally:
                process.send_signal(signal.SIGINT)  # After SIGTERM, it would wait for Hydra to disconnect.


@asynccontextmanager
async def create_database():
    """Yield a `PostgreSql` with an empty database, whose server is not running."""
    directory = _create_directory()
    try:
        command = [
            _get_bin_directory() / "initdb",
            "-D",
            directory,
            "-U",
            "hydra",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
        ]
        subprocess.run(command, check=True, env=os.environ | ENVIRONMENT, **_get_process_options())
        yield PostgreSql(directory)
    finally:
        shutil.rmtree(directory)
