"""GitHub's API, as a large catalog that the project did not write."""

import sys
import time
from functools import cache
from pathlib import Path

from bench.environments import ROOT, TOOLS_DIRECTORY, run_command
from bench.processes import SERVER_CORE, pin_to_core

OPENAPI_PATH = ROOT / "tests/interop/node_modules/@octokit/openapi/generated/api.github.com.json"
OUTPUT_DIRECTORY = TOOLS_DIRECTORY / "github"
SCOPE = "read:signals"  # A scope that the callers' tokens have.


def time_import(*gateway_command: str | Path, mode: str = "--force") -> float:
    options = ("--out", OUTPUT_DIRECTORY, mode, "--writes", "--scope", SCOPE)
    started = time.perf_counter()
    run_command(*pin_to_core(SERVER_CORE, [*gateway_command, "import-openapi", OPENAPI_PATH, *options]))
    return time.perf_counter() - started


@cache
def import_catalog() -> Path:
    time_import(sys.executable, "-m", "gateway")
    return OUTPUT_DIRECTORY
