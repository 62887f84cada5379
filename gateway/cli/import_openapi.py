"""The `import-openapi` command, which converts each selected operation or reports why it cannot."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from gateway.common.printable import escape_unprintable
from gateway.runtime.startup import exit_with_error

RepeatedOption = list[str] | None


def import_openapi(
    spec: Annotated[Path, typer.Argument(help="An OpenAPI 3 or Swagger 2 file, in JSON or YAML.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write tools.yaml and sample_data/.")],
    writes: Annotated[bool, typer.Option("--writes", help="Import POST, PUT, PATCH and DELETE too.")] = False,
    tag: Annotated[
        RepeatedOption, typer.Option(help="Select by tag. Repeatable; * matches anything.")
    ] = None,
    path: Annotated[RepeatedOption, typer.Option(help="Select by path, such as '/pets*'.")] = None,
    operation: Annotated[RepeatedOption, typer.Option(help="Select by operationId or tool name.")] = None,
    scope: Annotated[
        RepeatedOption,
        typer.Option(
            help="Used where the document names none. tag:TAG=SCOPE or path:PATH=SCOPE overrides it."
        ),
    ] = None,
    write_scope: Annotated[
        RepeatedOption, typer.Option(help="Like --scope, for operations that are not GET.")
    ] = None,
    allow_header: Annotated[
        RepeatedOption, typer.Option(metavar="NAME", help="Let the model set this header.")
    ] = None,
    fixed_header: Annotated[
        RepeatedOption, typer.Option(metavar="NAME", help="A header that you will set in upstream.headers.")
    ] = None,
    read_only: Annotated[
        RepeatedOption,
        typer.Option(metavar="NAME", help="Import this GET although it is named like a write."),
    ] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Merge the document into the catalog in DIR, keeping your edits.")
    ] = False,
    add: Annotated[
        RepeatedOption,
        typer.Option(
            metavar="NAME", help="With --update: add this operation, or the arguments that its tool lacks."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the outcome, and write nothing.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite existing files, and lose your edits.")
    ] = False,
) -> None:
    """Turn an OpenAPI document into a tool catalog and sample data."""
    from rich.console import Console
    from rich.progress import track

    from gateway.common.errors import ConfigError
    from gateway.common.files import pause_gc
    from gateway.openapi.command import ImportCommand
    from gateway.openapi.options import ImportOptions
    from gateway.openapi.source import OpenApiDocument

    if update and force:
        exit_with_error("--update keeps your edits and --force discards them. Choose one.")
    if add and not update:
        exit_with_error("--add works only with --update. Select with --operation instead.")
    options = ImportOptions(
        writes=writes,
        tag=tuple(tag or ()),
        path=tuple(path or ()),
        operation=tuple(operation or ()),
        scope=tuple(scope or ()),
        write_scope=tuple(write_scope or ()),
        allow_header=tuple(allow_header or ()),
        fixed_header=tuple(fixed_header or ()),
        read_only=tuple(read_only or ()),
    )
    console = Console(stderr=True)
    try:
        with pause_gc():
            with console.status("Reading"):
                source = OpenApiDocument(spec)
            command = ImportCommand(
                source,
                out,
                options,
                dry_run,
                _print_lines,
                lambda items: track(
                    items, "Importing", console=console, transient=True, disable=not console.is_terminal
                ),
            )
            if update:
                command.update_catalog(add or ())
            else:
                command.create_catalog(force)
    except ConfigError as error:
        exit_with_error(*error.problems)


def _print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(escape_unprintable(line[:1000]))
