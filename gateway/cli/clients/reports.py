"""`clients list` and `clients history`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import typer

from gateway.approvals import evidence, formatters, history
from gateway.approvals.changes import Actor, Change, Reference
from gateway.approvals.connector_json import convert_row_to_json
from gateway.approvals.connector_list import ConnectorList, load_details
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.errors import EditError
from gateway.approvals.targets import resolve_targets
from gateway.cli.clients.context import CliContext, print_lines, print_to_stderr
from gateway.cli.usage_workspace import print_workspace_connectors
from gateway.common.printable import escape_unprintable, format_count
from gateway.policy.connector_ids import CLIENT_PREFIX
from gateway.runtime.startup import exit_with_error
from gateway.state.change_log import ChangeRecord
from gateway.state.connectors.records import MAX_DISTINCT, ConnectorDetail, ConnectorSummary
from gateway.state.store import StateError, Store

MAX_PRINTED_URIS = 10  # For each connector. --json prints all of them.


def print_client_list(
    config_path: Path,
    search: str,
    redirect_uris: Sequence[str],
    workspace: str | None,
    *,
    pending: bool,
    as_json: bool,
) -> None:
    context, is_filtered = CliContext(config_path), pending or search or redirect_uris
    try:
        connectors = context.load_connectors([search.strip()])
        damaged_records = context.query_store(Store.list_damaged_records) or []
        rows = _filter_rows(connectors, search, redirect_uris, pending=pending)
        if workspace is not None:
            selected_ids = {row.id for row in rows} if is_filtered else None
            print_workspace_connectors(context, connectors, workspace, selected_ids, as_json=as_json)
            return
        if context.policy_errors:  # Without a valid policy, only the state of blocked connectors is known.
            rows = [row for row in rows if row.state == "denied"]
        details = context.query_store(lambda store: load_details(store, rows)) or {}
    except StateError as error:
        exit_with_error(f"The queue cannot be read: {error}")
    context.warn_if_store_is_missing()
    print_to_stderr(
        *(
            f"The record of the {each.kind} {each.id} was damaged, and is set aside."
            for each in damaged_records
        )
    )
    if as_json:
        output = [
            convert_row_to_json(config_path, connectors, row, details.get(row.id, ConnectorDetail()))
            for row in rows
        ]
        typer.echo(json.dumps(output, indent=2))
    else:
        if rows:
            typer.echo("\n".join(map(escape_unprintable, _format_table(connectors, rows, details))))
        elif not context.policy_errors:
            print_lines(
                "No connector matches." if is_filtered else "No connector has called or has an entry."
            )
        for block in connectors.policy.uncommitted_blocks:
            print_lines(*context.describe_block(connectors.policy, block))
    if context.policy_errors:
        exit_with_error(*context.policy_errors)


def print_history(config_path: Path, reference: Reference | None, search: str, *, as_json: bool) -> None:
    context = CliContext(config_path)
    try:
        connectors = context.load_connectors([reference.text] if reference and reference.text else [])
        records = context.query_store(history.list_all_records) or []
        if reference:
            records = _select_records(connectors, reference, records)
    except StateError as error:
        exit_with_error(f"The history cannot be read: {error}")
    except EditError as error:
        exit_with_error(error, *error.details)
    context.warn_if_store_is_missing()
    records = history.search_records(history.name_records(records, connectors.policy.base), search)
    if as_json:
        output = [each.to_json() | {"at": formatters.format_timestamp(each.at)} for each in records]
        typer.echo(json.dumps(output, indent=2))
    else:
        print_lines(
            *map(formatters.format_change_record, records) if records else ["No change is on record."]
        )


def _select_records(
    connectors: ConnectorList, reference: Reference, records: list[ChangeRecord]
) -> list[ChangeRecord]:
    # A connector that was reset may be left only in the history.
    if reference.text not in connectors.rows_by_id and (
        own := [each for each in records if each.connector == reference.text and reference.text]
    ):
        row = ConnectorRow(
            connectors.evaluator,
            reference.text or "",
            [*dict.fromkeys(each.selector.unnarrowed for each in own)],
        )
    else:
        [target] = resolve_targets(connectors, Change("reset", (reference,), Actor("")))
        rows = (connectors.rows_by_id.get(each) for each in (target.connector, *sorted(target.row_ids)))
        row = next(filter(None, rows), ConnectorRow(connectors.evaluator, target.connector, target.selectors))
    print_to_stderr(f"Connector {row.label}: {', '.join(map(str, row.selectors))}")
    return history.select_connector_records(records, row)


def _filter_rows(
    connectors: ConnectorList, search: str, redirect_uris: Sequence[str], *, pending: bool
) -> list[ConnectorRow]:
    rows_with_uris = {row for uri in redirect_uris for row in connectors.find_rows_with_uri(uri)}
    return [
        row
        for row in connectors.search(search)
        if (row in rows_with_uris or not redirect_uris) and (row.state == "pending" or not pending)
    ]


def _format_table(
    connectors: ConnectorList, rows: Sequence[ConnectorRow], details: Mapping[str, ConnectorDetail]
) -> Iterator[str]:
    """Yield the table's lines. The connector column is last and not truncated, so that ids can be copied."""
    header = ["STATE", "RULE", "LAST SEEN", "CALLS", "TOKEN", "SUBJECTS", "WORKSPACES"]
    cells = [
        [row.state, row.decision.rule, *_format_activity_cells(row.seen, connectors.now)] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    yield "  ".join([*map(str.ljust, header, widths), "CONNECTOR"])
    for row, row_cells in zip(rows, cells, strict=True):
        yield "  ".join([*map(str.ljust, row_cells, widths), _format_title(row)])
        if applications := formatters.format_applications(row):
            yield f"    {applications}: see `clients applications`"
        yield from (f"    {line}" for line in format_connector_details(connectors, row, details.get(row.id)))
    pending_count = sum(row.state == "pending" for row in rows)
    yield f"{format_count(len(rows), 'connector')}, {pending_count:,} pending."


def _format_activity_cells(seen: ConnectorSummary | None, now: float) -> list[str]:
    if not seen:
        return ["never", "-", "-", "-", "-"]
    counts = (
        f"{count}{'+' * (count >= MAX_DISTINCT)}" for count in (seen.subject_count, seen.workspace_count)
    )
    return [
        formatters.format_time_ago(seen.last_seen, now),
        f"{seen.call_count:,}",
        seen.caller.kind,
        *counts,
    ]


def _format_title(row: ConnectorRow) -> str:
    title = row.id
    if row.seen and row.seen.caller.registration and row.selectors[0].kind != "id":
        title += f"  [{format_count(row.client_count, 'registration')}]"
    if row.name:
        return f"{title}  ({row.name})"
    return f"{title}  (unverified name: {row.seen.name})" if row.seen and row.seen.name else title


def format_connector_details(
    connectors: ConnectorList, row: ConnectorRow, detail: ConnectorDetail | None = None
) -> Iterator[str]:
    if requests := formatters.format_requests(row):
        yield requests
    for selector in row.selectors:
        if selector.kind != "redirect_uris" and row.id.removeprefix(CLIENT_PREFIX) != selector.values[0]:
            yield f"Matches the {selector.kind} {selector}"
    uris = row.redirect_uris
    yield from (f"Redirects to {uri}" for uri in uris[:MAX_PRINTED_URIS])
    if len(uris) > MAX_PRINTED_URIS:
        yield f"And {len(uris) - MAX_PRINTED_URIS:,} more, which --json lists."
    for label, texts in (("contacts", detail.contacts), ("links", detail.links)) if detail else ():
        if texts and row.state == "pending":
            yield f"Unverified {label}: {', '.join(texts)}"
    yield from (f"Warning: {warning}" for warning in evidence.list_warnings(connectors, row))
    yield from (f"Exception: {exception}" for exception in row.exceptions)
