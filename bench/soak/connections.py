"""Holds 2,000 connections open on one process, each with a live call in flight, and reads its peak memory.

python -m bench.soak.connections [--connections N] [--cap-mib N]
"""

import argparse
import asyncio
import resource
import sys
import tempfile
from pathlib import Path

import aiohttp
import uvloop

from bench.soak.memory import read_memory_mib
from bench.soak.polling import wait_until
from bench.soak.replica import Replica
from bench.soak.report import print_report
from bench.soak.servers import MockApi, MockIssuer

SLOW_CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "slow_rows"}}


async def run_connection_test(directory: Path, connection_count: int, max_memory_mib: int) -> int:
    issuer, api = MockIssuer(), MockApi()
    replica = Replica(directory / "gateway", issuer, api, limits={"api_calls_in_flight": connection_count})
    replica.write_policy([{"id": "approved", "state": "approved"}])
    connector = aiohttp.TCPConnector(limit=0)
    async with (
        issuer,
        api,
        replica.serve(asyncio.subprocess.DEVNULL) as process,
        aiohttp.ClientSession(connector=connector) as session,
    ):

        async def send_call(client_id: str, index: int) -> bytes:
            headers = {
                "Authorization": f"Bearer {issuer.mint_token(client_id, f'user-{index}', f'ws{index}')}"
            }
            async with session.post(replica.url, json=SLOW_CALL, headers=headers) as response:
                return await response.read()

        idle_mib = read_memory_mib(process.pid)
        calls = [asyncio.create_task(send_call("approved", index)) for index in range(connection_count)]
        await wait_until(lambda: api.slow_request_count == len(calls) or any(call.done() for call in calls))
        in_flight_count, sample_body = api.slow_request_count, await send_call("unknown", 0)
        api.slow_requests_released.set()
        bodies = await asyncio.gather(*calls)
        peak_mib = read_memory_mib(process.pid, peak=True)
    measurements = {"idle memory": f"{idle_mib:.0f} MiB", "peak memory": f"{peak_mib:.0f} MiB"}
    checks = {
        f"{connection_count:,} connections were open at once": in_flight_count == connection_count,
        "one more client got its samples meanwhile": b'"mode":"sample"' in sample_body,
        "each got its own workspace's rows": all(
            b"customer:ws%d:" % index in body for index, body in enumerate(bodies)
        ),
        f"memory stayed under {max_memory_mib} MiB": peak_mib < max_memory_mib,
    }
    return print_report(measurements, checks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--connections", type=int, default=2000)
    parser.add_argument("--cap-mib", type=int, default=200)
    options = parser.parse_args()
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with tempfile.TemporaryDirectory() as directory:
        return uvloop.run(run_connection_test(Path(directory), options.connections, options.cap_mib))


if __name__ == "__main__":
    sys.exit(main())
