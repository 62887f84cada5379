"""`state`: exports the state store to a backup file, and imports one."""

import asyncio
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO, get_args

import typer

from gateway.cli.options import ConfigOption
from gateway.common.printable import format_count
from gateway.runtime.startup import DEFAULT_CONFIG, exit_with_error

if TYPE_CHECKING:
    from gateway.state.location import StateLocation
    from gateway.state.store import Store

state_app = typer.Typer(no_args_is_help=True, help="Back up the state store, restore it, or move it.")


@state_app.command("export")
def export_backup(
    file_name: Annotated[str, typer.Argument(metavar="FILE", help="The backup, or - for standard output.")],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Write a consistent snapshot of the store, without processes, sessions and counters."""
    from gateway.cli.clients.context import CliContext
    from gateway.state.backup.transfer import export_state

    context = CliContext(config)
    location = _require_location(context.config.state, config)
    if location.is_missing_file:
        exit_with_error(f"There is no state file at {location.path}, so nothing was exported.")
    policy = context.load_policy(()).base

    async def run_export(store: "Store") -> list[str]:
        await store.connectors.migrate_old_records(policy.identify_connector)
        with _open_output(file_name, location) as file:
            row_counts = await export_state(store, file)
        return [
            *(f"{name:<24}{count:>12,}" for name, count in row_counts.items()),
            f"Exported {format_count(row_counts.total(), 'row')}. Keep the backup private: it has "
            "applicants' contacts and the key that signs application links.",
        ]

    with _exit_on_error(file_name, "No backup was written."):
        lines = context.query_store(run_export) or []
    for line in lines:
        typer.echo(line, err=file_name == "-")


@state_app.command("import")
def import_backup(
    file_name: Annotated[str, typer.Argument(metavar="FILE", help="The backup, or - for standard input.")],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Check a backup, and merge it into the store. It lifts no block, and can be repeated."""
    from gateway.cli.clients.context import CliContext

    location = _require_location(CliContext(config).config.state, config)
    with _exit_on_error(file_name, "Run the import again to finish it."), _open_input(file_name) as file:
        asyncio.run(_run_import(location, file))


async def _run_import(location: "StateLocation", file: BinaryIO) -> None:
    from gateway.state.backup.denials import wait_for_denials
    from gateway.state.backup.merge import Outcome
    from gateway.state.backup.transfer import import_state
    from gateway.state.store import Store

    store, columns = Store(location), get_args(Outcome)
    try:
        outcomes = await import_state(store, file)
        typer.echo(f"{'table':<24}" + "".join(f"{column:>12}" for column in columns))
        for name, counts in outcomes.items():
            typer.echo(f"{name:<24}" + "".join(f"{counts[column]:>12,}" for column in columns))
        confirmed, waiting = await wait_for_denials(store)
    finally:
        await store.close()
    if waiting:
        names = ", ".join(map(str, waiting))
        exit_with_error(f"Imported, but the blocks are not confirmed by {names}. See `processes list`.")
    if damaged_count := sum(counts["damaged"] for counts in outcomes.values()):
        exit_with_error(f"Imported, except for {format_count(damaged_count, 'damaged row')}.")
    effect = "The blocks are in force." if confirmed else "No running gateway reports to this store."
    typer.echo(f"Imported into {location.path or 'Valkey'}. {effect}")


def _require_location(location: "StateLocation | None", config_path: Path) -> "StateLocation":
    return location or exit_with_error(f"`state` in {config_path} cannot be read.")


@contextmanager
def _exit_on_error(file_name: str, advice: str) -> Iterator[None]:
    from gateway.state.backup.file import BackupError
    from gateway.state.store import StateError

    try:
        yield
    except BackupError as error:
        exit_with_error(f"{'The input' if file_name == '-' else file_name} {error}. Nothing was changed.")
    except OSError as error:
        exit_with_error(f"{file_name}: {error.strerror}.")
    except StateError as error:
        exit_with_error(f"The state store cannot be used: {error}", advice)


@contextmanager
def _open_output(file_name: str, location: "StateLocation") -> Iterator[BinaryIO]:
    from gateway.common.atomic_file import open_private_replacement
    from gateway.state.backup.file import BackupError, is_replaceable

    if file_name == "-":
        if sys.stdout.isatty():  # `kubectl exec -t` would also mix standard error into the backup.
            exit_with_error("Standard output is a terminal. Redirect it, and run `exec` without -t.")
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    path = Path(file_name).resolve()
    # SQLite's -wal, -shm and -journal files may be empty or missing.
    if location.path and str(path).startswith(str(location.path.resolve())):
        raise BackupError("starts with the name of the store's own file. Choose another name")
    if not is_replaceable(path):
        raise BackupError("exists and is not a backup. Choose another name")
    with open_private_replacement(path) as file:
        yield file


@contextmanager
def _open_input(file_name: str) -> Iterator[BinaryIO]:
    with nullcontext(sys.stdin.buffer) if file_name == "-" else Path(file_name).open("rb") as source:
        if source.seekable():
            yield source
            return
        with tempfile.TemporaryFile() as copy:  # The file is read twice: to check it, and to import it.
            shutil.copyfileobj(source, copy)
            yield copy
