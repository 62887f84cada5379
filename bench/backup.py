"""Times `state export` and `state import` on the store of `bench.usage`: `python -m bench.backup`.

Meanwhile another connection writes a block every 50 ms, and its slowest write is reported. It needs Valkey or
Redis, and the `dev` extra.
"""

import asyncio
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from bench.approvals import start_valkey
from bench.processes import BenchError
from bench.usage import fill_store
from gateway.approvals.usage import get_retained_range
from tests.harness import Site
from tests.helpers import create_block, open_store


async def measure_command(site: Site, state: str, action: str, path: Path) -> str:
    site.write_config({"state": state})
    store, max_write_seconds, peak_kib, start_time = open_store(state), 0.0, 0, time.monotonic()
    command = [sys.executable, "-m", "gateway", "state", action, str(path), "--config", str(site.config)]
    process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.DEVNULL)
    while process.returncode is None:
        with suppress(OSError):  # The process has just exited.
            peak_kib = max(
                peak_kib,
                *map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())),
                0,
            )
        write_time = time.monotonic()
        await store.blocks.add(create_block("id", "acme"))
        max_write_seconds = max(max_write_seconds, time.monotonic() - write_time)
        await asyncio.sleep(0.05)
    await store.close()
    if process.returncode:
        raise BenchError(f"state {action} failed")
    return (
        f"{time.monotonic() - start_time:.1f} s, {peak_kib >> 10} MiB resident, "
        f"slowest concurrent write {max_write_seconds * 1000:.0f} ms"
    )


async def main(directory: Path) -> None:
    site, path, source = (
        Site(directory / "site"),
        directory / "backup.jsonl",
        str(directory / "source.sqlite3"),
    )
    await fill_store(source, get_retained_range(time.time())[1])
    with start_valkey(directory) as valkey_url:
        for title, state, action in [
            ("Export from SQLite", source, "export"),
            ("Import into Valkey", valkey_url, "import"),
            ("Export from Valkey", valkey_url, "export"),
            ("Import into SQLite", str(directory / "target.sqlite3"), "import"),
            ("Repeat that import", str(directory / "target.sqlite3"), "import"),
        ]:
            print(f"{title}: {await measure_command(site, state, action, path)}", flush=True)
        print(f"The file has {path.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        asyncio.run(main(Path(temporary_directory)))
