"""`processes`: lists the processes that report to the state store, and removes one that has stopped."""

import json
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from gateway.cli.options import ConfigOption, JsonOption
from gateway.common.printable import escape_unprintable
from gateway.runtime.startup import DEFAULT_CONFIG, exit_with_error

if TYPE_CHECKING:
    from gateway.state.store import Store

T = TypeVar("T")

processes_app = typer.Typer(
    no_args_is_help=True, help="List the gateway's processes, or forget a stopped one."
)


@processes_app.command("list")
def list_processes(as_json: JsonOption = False, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Show every process that must confirm a change."""
    from gateway.approvals import formatters

    processes, now = _query_store(config, lambda store: store.processes.list_running()) or [], time.time()
    if as_json:
        typer.echo(
            json.dumps([formatters.convert_process_to_json(process, now) for process in processes], indent=2)
        )
    else:
        lines = [f"{process.id}  {formatters.format_process(process, now)}" for process in processes]
        typer.echo("\n".join(map(escape_unprintable, lines)) or "No process reports to this state store.")


@processes_app.command("forget")
def forget_process(
    process_id: Annotated[str, typer.Argument(metavar="ID", help="An id from `processes list`.")],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Stop waiting for a silent process. First make sure that it has stopped."""
    try:
        process = _query_store(config, lambda store: store.processes.forget(process_id))
    except ValueError as error:
        exit_with_error(error)
    if process is None:
        exit_with_error(f"No process has the id {process_id!r}. `processes list` shows the ids.")
    typer.echo(escape_unprintable(f"Forgot {process}. If it reports again, it is listed again."))


def _query_store(config_path: Path, query: Callable[["Store"], Awaitable[T]]) -> T | None:
    from gateway.cli.clients.context import CliContext
    from gateway.state.store import StateError

    context = CliContext(config_path)
    context.warn_if_store_is_missing()
    try:
        return context.query_store(query)
    except StateError as error:
        exit_with_error(f"The state store cannot be used: {error}")
