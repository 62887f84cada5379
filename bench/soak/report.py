"""Prints the results of a run."""

import os
import platform


def print_report(measurements: dict[str, object], checks: dict[str, bool]) -> int:
    """Return the exit status: 1 if any of `checks` is false."""
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    for name, value in ({"machine": machine} | measurements).items():
        print(f"{name:<52}{value}")
    for name, passed in checks.items():
        print("ok    " if passed else "FAILED", name)
    return int(not all(checks.values()))
