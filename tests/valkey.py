"""A real Valkey or Redis server on loopback. Import the `valkey` fixture where it is needed."""

import os
import shutil
import signal
import socket
import subprocess
import time

import pytest
from redis import Redis

from tests.ports import allocate_port


class ValkeyServer:
    """A server with a password and no persistence. It restarts empty, on the same port."""

    password = "valkey-test-password"

    def __init__(self, executable, directory):
        self._executable = executable
        self.directory = directory
        self.port = allocate_port()
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"

    def start(self, *options):
        default_options = [
            "--bind",
            "127.0.0.1",
            "--port",
            self.port,
            "--requirepass",
            self.password,
            "--save",
            "",
        ]
        self.start_with_arguments(*default_options, *options)

    def start_with_arguments(self, *arguments):
        """Start with exactly these arguments, and wait for the port."""
        command = [self._executable, *map(str, arguments)]
        self._process = subprocess.Popen(command, cwd=self.directory, stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 10
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
            except ConnectionRefusedError:
                time.sleep(0.005)
            else:
                return
        self.stop()
        pytest.fail(f"{self._executable} did not start on port {self.port}")

    def execute_command(self, *arguments):
        with Redis("127.0.0.1", self.port, password=self.password, decode_responses=True) as server:
            return server.execute_command(*arguments)

    def enable_persistence(self):
        self.execute_command("CONFIG", "SET", "appendonly", "yes")

    def stop(self):
        self._process.kill()
        self._process.wait()

    def suspend(self):
        """Send SIGSTOP: the kernel still accepts connections, but the server does not respond."""
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)


@pytest.fixture
def valkey(tmp_path):
    executable = shutil.which("valkey-server") or shutil.which("redis-server")
    if not executable:
        abort_test = pytest.fail if os.environ.get("REQUIRE_VALKEY") == "1" else pytest.skip
        abort_test("neither valkey-server nor redis-server is on PATH")
    server = ValkeyServer(executable, tmp_path)
    server.start()
    yield server
    server.stop()
