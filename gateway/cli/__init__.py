"""The CLI. Each command imports its dependencies when it runs, which keeps `--help` fast."""

from typing import Annotated

import typer

from gateway import __version__
from gateway.cli.clients import clients_app
from gateway.cli.clients.application_options import applications_app
from gateway.cli.demo import start_demo
from gateway.cli.doctor import run_doctor
from gateway.cli.explain import explain_decision
from gateway.cli.import_openapi import import_openapi
from gateway.cli.init import init_directory
from gateway.cli.processes import processes_app
from gateway.cli.registrations import registrations_app
from gateway.cli.serve import check_config, serve_gateway
from gateway.cli.state import state_app
from gateway.cli.usage import show_usage

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """An MCP sidecar for a REST API: live data for approved connectors, samples for the rest."""


app.command("demo")(start_demo)
app.command("init")(init_directory)
app.command("check")(check_config)
app.command("serve")(serve_gateway)
app.command("doctor")(run_doctor)
app.command("explain")(explain_decision)
app.command("usage")(show_usage)
app.command("import-openapi")(import_openapi)
clients_app.add_typer(applications_app)
app.add_typer(clients_app, name="clients")
app.add_typer(processes_app, name="processes")
app.add_typer(registrations_app, name="registrations")
app.add_typer(state_app, name="state")
