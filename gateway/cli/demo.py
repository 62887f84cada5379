"""`demo`: runs the gateway with a mock issuer and API, prints instructions, and then prints the log."""

import os
import signal
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from gateway.runtime.startup import exit_with_error

PortOption = Annotated[
    int | None,
    typer.Option(min=0, max=65535, metavar="N", help="The gateway's port. Default: 8080, or a free one."),
]


def start_demo(port: PortOption = None) -> None:
    """Try the gateway on this machine, with a mock API and issuer."""
    import asyncio

    from gateway.common.errors import ConfigError
    from gateway.runtime.sockets import BindError

    try:
        with Path(os.devnull).open("wb") as log_file:
            asyncio.run(_serve_demo(port, log_file.fileno()))
    except BindError as error:
        exit_with_error(error)
    except ConfigError as error:
        exit_with_error(
            "The demo uses copies of config/tools.yaml and sample_data/, which do not load:", *error.problems
        )


async def _serve_demo(port: int | None, log_fd: int) -> None:
    """Serve until a signal. `log_fd` is /dev/null while the instructions print, and stdout afterwards."""
    import asyncio

    from rich.console import Console

    from gateway.demo.environment import run_demo
    from gateway.demo.instructions import print_instructions
    from gateway.telemetry import log
    from gateway.telemetry.writer import LineWriter

    stop_event = asyncio.Event()
    # Install handlers first, so that a signal cannot leak temporary files. A closed terminal sends SIGHUP.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    with closing(LineWriter(log_fd)) as writer:
        log.configure_logging(writer, terminal=sys.stdout.isatty())
        async with run_demo(port) as environment:
            await print_instructions(environment, Console(markup=False, highlight=False, emoji=False))
            writer.flush()
            os.dup2(sys.stdout.fileno(), log_fd)
            await stop_event.wait()
