"""Prints `clients list --workspace`."""

import json
from collections import Counter
from collections.abc import Collection
from typing import Any

import typer

from gateway.approvals import usage, usage_query
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.workspace_access import load_workspace_access
from gateway.cli.clients.context import CliContext, print_to_stderr
from gateway.cli.usage_report import align_columns, query_usage
from gateway.state.store import Store


def print_workspace_connectors(
    context: CliContext,
    connectors: ConnectorList,
    workspace: str,
    selected_ids: Collection[str] | None,
    *,
    as_json: bool,
) -> None:
    """Print the readers first. Exit if `workspace` has never called. Raises StateError."""

    async def load_items(store: Store) -> list[dict[str, Any]]:
        await usage_query.check_workspace(store, connectors, workspace)
        report = await usage.list_workspace_readers(store, connectors, workspace)
        oldest_day, _ = usage.get_retained_range(connectors.now)
        print_to_stderr(*await usage.describe_gaps(store, oldest_day, report.days))
        callers = report.callers
        access = await load_workspace_access(store, connectors, workspace)
        return [
            access.convert_connector_to_json(connectors, each, callers.get(each))
            for each in access.list_connector_ids(callers)
            if selected_ids is None or each in selected_ids
        ]

    items = query_usage(context, load_items)
    lines = [["CONNECTOR", "STATE", "FIRST READ", "LAST READ", "LIVE", "LIVE ROWS", "REST", "OTHER CALLS"]]
    for item in items:
        row, values = connectors.rows_by_id.get(item["connector"]), Counter(item["usage"])
        other_count = values["calls"] - values["live"] - values["rest"]
        counts = map("{:,}".format, (values["live"], values["live_rows"], values["rest"], other_count))
        days = (str(values[name] or "never") for name in ("first_read", "last_read"))
        lines.append([row.label if row else item["connector"], item["state"] or "-", *days, *counts])
    table = "\n".join(align_columns(lines, 4)) if items else "No connector matches."
    typer.echo(json.dumps(items, indent=2) if as_json else table)
