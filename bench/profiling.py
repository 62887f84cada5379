"""Records a CPU profile of the gateway under one row's load."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.cpu_time import CPU_BENCHMARKS, DEFAULT_DEPLOYMENT
from bench.environments import TOOLS_DIRECTORY
from bench.headline import HEADLINES
from bench.load import LoadGenerator
from bench.processes import BenchError
from bench.servers import Harness

FORMATS = {"flamegraph": "svg", "speedscope": "json", "raw": "txt"}
LOADS_BY_KEY = {key: (DEFAULT_DEPLOYMENT, workload) for key, (_, workload, _) in HEADLINES.items()} | {
    each.key: (each.deployment, each.workload) for each in CPU_BENCHMARKS
}


def record_profiles(harness: Harness, key: str, output_format: str) -> Iterator[Path]:
    deployment, workload = LOADS_BY_KEY[key]
    for python in harness.pythons:
        output_path = TOOLS_DIRECTORY / f"profile-{key}-{python}.{FORMATS[output_format]}"
        profiler = max(harness.pythons).install_profiler()
        with harness.start_gateway(python, deployment) as gateway:
            load = LoadGenerator(harness, gateway, workload)
            load.warm_up()
            options = ["--pid", str(gateway.process.pid), "--subprocesses", "--nonblocking", "--rate=500"]
            options += [
                f"--duration={harness.rounds or 10}",
                f"--format={output_format}",
                f"--output={output_path}",
            ]
            with subprocess.Popen([profiler, "record", *options], stdout=subprocess.DEVNULL) as process:
                while process.poll() is None:
                    load.run_round()
            if process.returncode or load.failures.total():
                raise BenchError(
                    f"py-spy exited with {process.returncode}, and {load.failures.total()} calls failed"
                )
        yield output_path
