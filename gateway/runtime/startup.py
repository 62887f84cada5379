"""Helpers that `serve` shares with the other commands. This module imports no CLI library."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from gateway.common.errors import ConfigError
from gateway.common.printable import escape_unprintable, format_count

DEFAULT_CONFIG = Path("config/gateway.yaml")


def exit_with_error(*lines: object) -> NoReturn:
    sys.stderr.writelines(f"{escape_unprintable(line)}\n" for line in lines)
    sys.exit(1)


@contextmanager
def exit_on_config_error() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        exit_with_error(*error.problems, f"{format_count(len(error.problems), 'problem')} found.")
