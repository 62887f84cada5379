"""`clients approve`, `deny` and `reset`: converts the options to a change, and submits it."""

import asyncio
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import structlog
import typer

from gateway.approvals.change_json import convert_error_to_problem, convert_result_to_json
from gateway.approvals.changes import Action, Actor, Change, Reference
from gateway.approvals.errors import EditError, OtherConnectorsError
from gateway.approvals.result import ChangeResult
from gateway.approvals.service import ApprovalService
from gateway.approvals.terms import parse_terms, split_names
from gateway.cli.clients.change_output import print_connector, print_edit_error, print_save_result
from gateway.cli.clients.context import (
    LOG_PROCESSORS,
    CliContext,
    get_login_name,
    print_lines,
    print_to_stderr,
)
from gateway.policy.connector_ids import is_policy_id
from gateway.policy.model import has_wildcard_segment
from gateway.policy.restrictions import RESTRICTION_FIELDS
from gateway.runtime.startup import exit_with_error


def parse_reference(
    text: str | None,
    redirect_uris: Sequence[str] | None,
    connector: str | None,
    *,
    wildcard: bool = False,
    exact: bool = False,
) -> Reference:
    uris = tuple(redirect_uris or ())
    if text is None and not uris:
        if connector is None:
            exit_with_error("Name a connector, or give --redirect-uri.")
        return Reference(connector, "connector")
    if connector and not is_policy_id(connector) and text is None:  # It cannot be written, so it names one.
        return Reference(connector, "connector", uris, wildcard)
    is_id_pattern = wildcard and has_wildcard_segment(text or "")
    return Reference(
        text, "id" if exact else "id_pattern" if is_id_pattern else "any", uris, wildcard, connector
    )


def run_change(
    config_path: Path,
    action: Action,
    reference: Reference,
    *,
    include: Sequence[str] | None,
    dry_run: bool,
    by: str | None,
    file_only: bool,
    as_json: bool,
    only_workspaces: Sequence[str] | None = None,
    only_subjects: Sequence[str] | None = None,
    update_tests: bool = False,
    unseen: bool = False,
    application: str | None = None,
    **term_options: Any,
) -> None:
    """Apply or preview a change, and print the result. Exit with status 1 if the change did not succeed."""
    context = CliContext(config_path, file_only=file_only)
    actor = Actor(get_login_name() if by is None else by)
    log = structlog.wrap_logger(
        structlog.PrintLogger(sys.stderr), LOG_PROCESSORS, via="command", actor=actor.name
    )

    async def submit_change() -> ChangeResult:
        async with context.open_store() as store:
            service = ApprovalService(context.config, store, log, file_only=file_only)
            workspaces = await service.split_list("workspaces", only_workspaces) if only_workspaces else ()
            change = Change(
                action,
                (reference,),
                actor,
                parse_terms(**await _split_list_options(service, term_options)),
                workspaces=tuple(workspaces),
                subjects=tuple(dict.fromkeys(only_subjects or ())),
                included_ids=frozenset(split_names("include", include) if include else ()),
                accepts_unseen=unseen,
                update_tests=update_tests,
                application_revisions=() if application is None else (application,),
            )
            return await (service.preview_change(change) if dry_run else service.apply_change(change))

    try:
        result = asyncio.run(submit_change())
    except EditError as error:
        if as_json:
            _exit_with_json(convert_error_to_problem(error), is_success=False)
        print_edit_error(error)
        if (
            isinstance(error, OtherConnectorsError)
            and "*" in "".join(reference.redirect_uris)
            and not reference.wildcard
        ):
            print_to_stderr(
                "If the * is meant as a pattern, --wildcard accepts the unlisted connectors that it covers."
            )
        exit_with_error()
    if as_json:
        _exit_with_json(convert_result_to_json(result), is_success=result.status.is_success)
    if dry_run:
        print_lines(result.headline)
    print_connector(result)
    [target] = result.targets
    is_new_client_id = not target.row_ids and target.selectors[0].kind == "id"
    if file_only and reference.kind == "any" and is_new_client_id:
        print_lines(
            f"{reference.text!r} was treated as a client id, because --file-only cannot read the queue. "
            "For a connector with redirect URIs, use --redirect-uri instead."
        )
    if not dry_run:
        print_save_result(context.config.policy_path, result)
        if not file_only:
            context.warn_if_store_is_missing()
        if not result.status.is_success:
            exit_with_error(result.headline)
        print_lines(result.headline)


def _exit_with_json(value: object, *, is_success: bool) -> NoReturn:
    typer.echo(json.dumps(value, indent=2))
    raise typer.Exit(0 if is_success else 1)


async def _split_list_options(service: ApprovalService, options: Mapping[str, Any]) -> dict[str, Any]:
    list_names = (name for name, field in RESTRICTION_FIELDS.items() if field.value_type.is_list)
    return {**options} | {
        name: await service.split_list(name, options[name]) for name in list_names if options.get(name)
    }
