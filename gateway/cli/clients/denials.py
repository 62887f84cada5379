"""`clients denials`: lists the workspaces' own denials."""

import json
from pathlib import Path

import typer

from gateway.approvals.change_json import convert_denial_to_json
from gateway.approvals.formatters import format_timestamp
from gateway.approvals.usage_query import UsageQueryError, find_connector_id
from gateway.approvals.workspace_service import list_workspace_denials
from gateway.cli.clients.context import CliContext, print_lines, print_to_stderr
from gateway.runtime.startup import exit_with_error
from gateway.state.store import StateError


def print_denials(config_path: Path, text: str | None, workspace: str | None, *, as_json: bool) -> None:
    context = CliContext(config_path)
    try:
        connectors = context.load_connectors([text] if text else [])
        connector_id = None if text is None else find_connector_id(connectors, text)
        denials = (
            context.query_store(
                lambda store: list_workspace_denials(
                    store, connectors.policy.base, workspace=workspace, connector_id=connector_id
                )
            )
            or []
        )
    except StateError as error:
        exit_with_error(f"The denials cannot be read: {error}")
    except UsageQueryError as error:
        exit_with_error(*str(error).split("\n"))
    context.warn_if_store_is_missing()
    print_to_stderr(*context.policy_errors, *([f"Connector {connector_id}"] if connector_id else ()))
    if as_json:
        typer.echo(json.dumps(list(map(convert_denial_to_json, denials)), indent=2))
        return
    for each in denials:
        timestamp = format_timestamp(each.at)
        note = f" Note: {each.note}" if each.note else ""
        print_lines(f"{each.workspace} turned off {each.connector} at {timestamp}, by {each.by}.{note}")
    if not denials:
        print_lines("No workspace's own denial matches.")
