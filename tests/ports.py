"""Allocates loopback ports for subprocesses to bind."""

import os
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

# Below the ephemeral range, so that no outgoing connection takes a port before it is bound.
_FIRST_PORT, _PORT_COUNT = 12_000, 10_000
# All test processes share this counter, so that parallel workers never get the same port.
_COUNTER_PATH = Path(tempfile.gettempdir()) / f"signalraven-gateway-test-ports-{os.getuid()}"


def allocate_port():
    while True:
        with FileLock(f"{_COUNTER_PATH}.lock"):
            _COUNTER_PATH.touch()
            offset = (int(_COUNTER_PATH.read_text() or 0) + 1) % _PORT_COUNT
            _COUNTER_PATH.write_text(str(offset))
        with suppress(OSError), socket.create_server(("127.0.0.1", _FIRST_PORT + offset)):
            return _FIRST_PORT + offset
