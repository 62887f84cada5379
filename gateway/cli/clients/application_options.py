"""The options of the `clients` commands for applications, which `applications.py` implements."""

from typing import Annotated

import typer

from gateway.cli.clients import ByOption, ConnectorArgument
from gateway.cli.options import ConfigOption, JsonOption
from gateway.runtime.startup import DEFAULT_CONFIG

ApplicationArgument = Annotated[
    str, typer.Argument(metavar="APPLICATION", help="As `clients applications` prints it.")
]

applications_app = typer.Typer()


@applications_app.command("applications")
def list_applications(
    text: ConnectorArgument = None, as_json: JsonOption = False, config: ConfigOption = DEFAULT_CONFIG
) -> None:
    """Show developers' applications, with what each has proven and what it only claims."""
    from gateway.cli.clients.applications import print_applications

    print_applications(config, text, as_json=as_json)


@applications_app.command("request-changes")
def request_changes(
    application: ApplicationArgument,
    message: Annotated[str, typer.Option(help="Shown to the applicant, and in the sample notice.")],
    by: ByOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Ask an applicant to amend the application. The connector's access does not change."""
    from gateway.cli.clients.applications import run_action

    run_action(config, by, lambda service: service.request_changes(application, message))


@applications_app.command("delete-application")
def delete_application(
    application: ApplicationArgument,
    contact_only: Annotated[bool, typer.Option("--contact-only", help="Delete only its contact.")] = False,
    by: ByOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Delete an application, such as spam. The connector's access does not change."""
    from gateway.cli.clients.applications import run_action

    run_action(
        config,
        by,
        lambda service: (service.delete_contact if contact_only else service.delete_application)(application),
    )
