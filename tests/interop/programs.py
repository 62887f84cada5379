"""Runs third-party programs, from PATH or this directory. A missing program fails the test."""

import asyncio
import os
import shutil
import socket
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

INTEROP_DIRECTORY = Path(__file__).parent
NODE_MODULES = INTEROP_DIRECTORY / "node_modules"
DEBIAN_PACKAGES = {name: name for name in ("nginx", "chromium", "curl", "dnsmasq", "openssl")} | {
    "systemd-analyze": "systemd"
}


def require_program(program):
    """Return the path of `program`, which is a name on PATH or a path that `make interop` installs."""
    if path := shutil.which(program):
        return path
    package = DEBIAN_PACKAGES.get(program)
    remedy = f"Install it: apt-get install {package}" if package else "`make interop` sets it up."
    pytest.fail(f"{program} is missing. {remedy}", pytrace=False)


@dataclass
class ProcessResult:
    status: int
    stdout: str
    stderr: str

    def __str__(self):
        return f"exit status {self.status}\n{self.stdout}\n{self.stderr}"


@asynccontextmanager
async def start_process(*command, env=None, **options):
    """Start `command`, and terminate it when the context exits."""
    process = await asyncio.create_subprocess_exec(*command, env=os.environ | (env or {}), **options)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


async def run_program(*command, stdin="", env=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    async with start_process(*command, env=env, **pipes) as process, asyncio.timeout(90):
        stdout, stderr = await process.communicate(stdin.encode())
    return ProcessResult(process.returncode, stdout.decode(), stderr.decode())


@asynccontextmanager
async def start_server_process(port, *command, **options):
    """Start `command`, and wait until it listens on `port`."""
    async with start_process(*command, **options) as process:
        async with asyncio.timeout(30):
            while not is_listening(port):
                assert process.returncode is None, f"{command[0]} exited before listening on {port}"
                await asyncio.sleep(0.05)
        yield process


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
