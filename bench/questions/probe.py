"""Times calls from a process of its own, so that the mock API's event loop does not delay them."""

import time
from contextlib import closing
from http.client import HTTPConnection

import orjson
from yarl import URL

from bench.processes import BenchError

_CALL = orjson.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get_icp"}})


def time_sample_calls(url: str, token: str, duration_seconds: float) -> list[float]:
    """Return the milliseconds of each call. `token` is a pending client's, so no call reaches the API."""
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    durations, end_time = [], time.perf_counter() + duration_seconds
    with closing(HTTPConnection(URL(url).authority, timeout=30)) as connection:
        while (start_time := time.perf_counter()) < end_time:
            connection.request("POST", "/mcp", _CALL, headers)
            if b"structuredContent" not in (body := connection.getresponse().read()):
                raise BenchError(f"get_icp failed: {body[:500]!r}")
            durations.append((time.perf_counter() - start_time) * 1000)
            time.sleep(0.002)
    return durations
