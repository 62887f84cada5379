"""The options of the `clients` commands. The other modules of this package implement the commands."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from gateway.cli.options import ConfigOption, JsonOption
from gateway.policy.restrictions import RESTRICTION_FIELDS
from gateway.runtime.startup import DEFAULT_CONFIG, exit_with_error


def _create_list_option(description: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, metavar="A,B", help=description)  # type: ignore[no-any-return]


def _format_option_name(field_name: str) -> str:
    return field_name.replace("_", "-")


def _add_restriction_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `**restrictions` parameter of `command` with one option for each restriction."""
    signature = inspect.signature(command)
    parameters = [
        parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD
    ]
    for name, field in RESTRICTION_FIELDS.items():
        is_list, flag = field.value_type.is_list, f"--{_format_option_name(name)}"
        flags = dict.fromkeys([flag, flag.removesuffix("s")] if is_list else [flag])
        option = typer.Option(*flags, metavar=field.value_type.metavar, help=field.help)
        annotation = Annotated[list[str] | None if is_list else str | None, option]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return command


ConnectorArgument = Annotated[
    str | None,
    typer.Argument(metavar="[CONNECTOR]", help="Its id or name, a host, a redirect URI or a client id."),
]
ConnectorOption = Annotated[
    str | None,
    typer.Option(
        "--connector",
        metavar="ID",
        help="Exactly this connector. With a client id or a URI, the id to write.",
    ),
]
IncludeOption = Annotated[
    list[str] | None, _create_list_option("Accept that these connectors' access changes too.", "--include")
]
MessageOption = Annotated[str | None, typer.Option(help="Shown to it, in its 403 or sample notice.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only show the access that would result.")]
RedirectUrisOption = Annotated[
    list[str] | None,
    typer.Option("--redirect-uri", metavar="URI", help="One of its redirect URIs. Repeatable."),
]
NameOption = Annotated[str | None, typer.Option(help="Your name for it.")]
NoteOption = Annotated[str | None, typer.Option(help="Why, for whoever reads the policy next.")]
OnlyWorkspacesOption = Annotated[
    list[str] | None, _create_list_option("Only for these workspaces.", "--only-workspace")
]
OnlySubjectsOption = Annotated[
    list[str] | None, typer.Option("--only-subject", metavar="S", help="Only for this user. Repeatable.")
]
UpdateTestsOption = Annotated[
    bool, typer.Option("--update-tests", help="Rewrite this client's policy tests if they disagree.")
]
WildcardOption = Annotated[bool, typer.Option("--wildcard", help="A * stands for any one path segment.")]
ExactOption = Annotated[
    bool, typer.Option("--exact", help="CONNECTOR is one client id, whatever it looks like.")
]
ByOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The change's author. Default: your login name.")
]
FileOnlyOption = Annotated[
    bool, typer.Option("--file-only", help="Edit only the policy file, as in a Git checkout.")
]

clients_app = typer.Typer(no_args_is_help=True, help="List, approve, deny and reset connectors.")


@clients_app.command("list")
def list_clients(
    pending: Annotated[bool, typer.Option("--pending", help="Only the pending queue.")] = False,
    search: Annotated[str, typer.Option(help="Only ids, names and redirect URIs with these words.")] = "",
    redirect_uris: RedirectUrisOption = None,
    workspace: Annotated[
        str | None, typer.Option(metavar="ID", help="Only those that called for it, with what they read.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show every connector and what it gets, the pending ones first."""
    from gateway.cli.clients.reports import print_client_list

    print_client_list(config, search, redirect_uris or (), workspace, pending=pending, as_json=as_json)


@clients_app.command("approve")
@_add_restriction_options
def approve_client(
    text: ConnectorArgument = None,
    redirect_uris: RedirectUrisOption = None,
    connector: ConnectorOption = None,
    name: NameOption = None,
    note: NoteOption = None,
    message: MessageOption = None,
    machine: Annotated[
        bool | None, typer.Option("--machine/--no-machine", help="Also cover tokens without a user.")
    ] = None,
    native: Annotated[
        bool,
        typer.Option(
            "--native", help="Accept loopback URIs and private schemes, which any local program can use."
        ),
    ] = False,
    application: Annotated[
        str | None,
        typer.Option(metavar="ID@REVISION", help="Approve this application's scopes, unless it was amended."),
    ] = None,
    lift: Annotated[
        list[str] | None,
        _create_list_option(
            f"Remove {', '.join(map(_format_option_name, RESTRICTION_FIELDS))}, name, note or message.",
            "--lift",
        ),
    ] = None,
    update_tests: UpdateTestsOption = False,
    include: IncludeOption = None,
    dry_run: DryRunOption = False,
    wildcard: WildcardOption = False,
    exact: ExactOption = False,
    by: ByOption = None,
    file_only: FileOnlyOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    **restrictions: Any,
) -> None:
    """Give a connector live data. Its existing restrictions stay, unless you replace or lift them."""
    from gateway.cli.clients.changes import parse_reference, run_change

    run_change(
        config,
        "approve",
        parse_reference(text, redirect_uris, connector, wildcard=wildcard, exact=exact),
        include=include,
        dry_run=dry_run,
        by=by,
        file_only=file_only,
        as_json=as_json,
        update_tests=update_tests,
        name=name,
        note=note,
        message=message,
        machine=machine,
        native=native,
        application=application,
        lift=lift or (),
        **restrictions,
    )


@clients_app.command("deny")
def deny_client(
    text: ConnectorArgument = None,
    redirect_uris: RedirectUrisOption = None,
    connector: ConnectorOption = None,
    only_workspaces: OnlyWorkspacesOption = None,
    only_subjects: OnlySubjectsOption = None,
    unseen: Annotated[
        bool, typer.Option("--unseen", help="Succeed even if the client, workspace or user has never called.")
    ] = False,
    name: NameOption = None,
    note: NoteOption = None,
    message: MessageOption = None,
    include: IncludeOption = None,
    dry_run: DryRunOption = False,
    wildcard: WildcardOption = False,
    exact: ExactOption = False,
    by: ByOption = None,
    file_only: FileOnlyOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Refuse a connector now, even if the policy file is broken or read-only."""
    from gateway.cli.clients.changes import parse_reference, run_change

    run_change(
        config,
        "deny",
        parse_reference(text, redirect_uris, connector, wildcard=wildcard, exact=exact),
        include=include,
        dry_run=dry_run,
        by=by,
        file_only=file_only,
        as_json=as_json,
        only_workspaces=only_workspaces,
        only_subjects=only_subjects,
        unseen=unseen,
        name=name,
        note=note,
        message=message,
    )


@clients_app.command("reset")
def reset_client(
    text: ConnectorArgument = None,
    redirect_uris: RedirectUrisOption = None,
    connector: ConnectorOption = None,
    only_workspaces: OnlyWorkspacesOption = None,
    only_subjects: OnlySubjectsOption = None,
    update_tests: UpdateTestsOption = False,
    include: IncludeOption = None,
    dry_run: DryRunOption = False,
    wildcard: WildcardOption = False,
    exact: ExactOption = False,
    by: ByOption = None,
    file_only: FileOnlyOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Remove a connector's entries and restrictions, or only its denial for some workspaces or users."""
    from gateway.cli.clients.changes import parse_reference, run_change

    run_change(
        config,
        "reset",
        parse_reference(text, redirect_uris, connector, wildcard=wildcard, exact=exact),
        include=include,
        dry_run=dry_run,
        by=by,
        file_only=file_only,
        as_json=as_json,
        only_workspaces=only_workspaces,
        only_subjects=only_subjects,
        update_tests=update_tests,
    )


@clients_app.command("history")
def show_history(
    text: ConnectorArgument = None,
    redirect_uris: RedirectUrisOption = None,
    connector: ConnectorOption = None,
    search: Annotated[str, typer.Option(help="Only changes with these words, such as a person's name.")] = "",
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show each change with its author and time, the latest first."""
    from gateway.cli.clients.changes import parse_reference
    from gateway.cli.clients.reports import print_history

    is_named = text is not None or redirect_uris or connector is not None
    reference = parse_reference(text, redirect_uris, connector) if is_named else None
    print_history(config, reference, search, as_json=as_json)


@clients_app.command("denials")
def list_denials(
    text: ConnectorArgument = None,
    workspace: Annotated[str | None, typer.Option(metavar="ID", help="Only this workspace.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show the connectors that workspaces have turned off for themselves, through the admin API."""
    from gateway.cli.clients.denials import print_denials

    print_denials(config, text, workspace, as_json=as_json)


@clients_app.command("console")
def print_console_link(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Print a link that signs in to the console once, and soon expires."""
    from gateway.admin.console.sessions import create_sign_in_link
    from gateway.cli.clients.context import get_login_name
    from gateway.common.errors import ConfigError
    from gateway.common.files import FileReader
    from gateway.config.load import read_config_and_tools

    try:  # The policy is not loaded, so that the console can be opened to see why it is invalid.
        _, command_config = read_config_and_tools(config, FileReader())
    except ConfigError as error:
        exit_with_error(*error.problems)
    admin = command_config.admin
    if not (admin and admin.has_console):
        exit_with_error(
            *command_config.problems,
            f"{config}: there is no console. Set admin.listen, and admin.token or admin.oidc.",
        )
    console_url = admin.url or admin.listen.local_url
    # Without `admin.token`, approvers sign in through the OIDC provider and need no signed link.
    typer.echo(
        create_sign_in_link(console_url, admin.token.get_secret_value(), get_login_name())
        if admin.token
        else console_url
    )
