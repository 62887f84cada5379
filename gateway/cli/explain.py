"""The options of `explain`, which prints the decision for a simulated caller."""

from typing import Annotated

import typer

from gateway.cli.options import ConfigOption, JsonOption
from gateway.runtime.startup import DEFAULT_CONFIG


def explain_decision(
    client: Annotated[str | None, typer.Option(metavar="ID", help="The client id.")] = None,
    redirect_uris: Annotated[
        list[str] | None,
        typer.Option("--redirect-uri", metavar="URI", help="One that it has registered. Repeatable."),
    ] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="The tool that it calls.")] = None,
    workspace: Annotated[str | None, typer.Option(metavar="W", help="Its token's workspace.")] = None,
    subject: Annotated[str | None, typer.Option(metavar="S", help="Its token's user.")] = None,
    claim: Annotated[list[str] | None, typer.Option(metavar="K=V", help="A claim. Repeatable.")] = None,
    machine: Annotated[bool, typer.Option("--machine", help="A token without a user.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show what a caller with every scope would get, and which rule says so."""
    from gateway.cli.clients.explain import ExplainOptions, print_explanation

    options = ExplainOptions(client, redirect_uris or (), tool, workspace, subject, claim or (), machine)
    print_explanation(config, options, as_json=as_json)
