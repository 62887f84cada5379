"""The options of `usage`."""

from typing import Annotated

import typer

from gateway.cli.options import ConfigOption, JsonOption
from gateway.runtime.startup import DEFAULT_CONFIG, exit_with_error


def show_usage(
    connector: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Only this connector: its id or name, a host or a client id."),
    ] = None,
    workspace: Annotated[str | None, typer.Option(metavar="ID", help="Only this workspace.")] = None,
    since: Annotated[
        str,
        typer.Option(
            metavar="DAY",
            help="The first UTC day: 2027-01-05, 2027-01, tuesday, 30d, 'last month'. Default: the 1st.",
        ),
    ] = "",
    until: Annotated[str, typer.Option(metavar="DAY", help="The last UTC day. Default: today.")] = "",
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Group by day, connector (the default), workspace or tool."),
    ] = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show how many calls each connector made, and how many rows it got."""
    from gateway.cli.usage_report import UsageOptions, print_usage

    if as_json and as_csv:
        exit_with_error("Give either --json or --csv.")
    output_format = "json" if as_json else "csv" if as_csv else "table"
    print_usage(config, UsageOptions(connector, workspace, since, until, by or (), output_format))
