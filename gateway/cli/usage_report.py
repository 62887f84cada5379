"""Prints `usage`."""

import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import typer

from gateway.approvals import usage, usage_formats, usage_query
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.usage import UsageQuery, UsageReport
from gateway.cli.clients.context import CliContext, print_to_stderr
from gateway.common.printable import escape_unprintable
from gateway.runtime.startup import exit_with_error
from gateway.state.store import StateError, Store

T = TypeVar("T")


class UsageOptions(NamedTuple):
    connector: str | None
    workspace: str | None
    since: str
    until: str
    group_by: Sequence[str]
    output_format: str


def print_usage(config_path: Path, options: UsageOptions) -> None:
    context = CliContext(config_path)
    try:
        connectors = context.load_connectors([options.connector] if options.connector else [])
        gaps = query_usage(context, lambda store: _print_report(store, connectors, options))
    except StateError as error:
        exit_with_error(f"Usage cannot be read: {error}")
    print_to_stderr(*gaps)


async def _parse_query(store: Store, connectors: ConnectorList, options: UsageOptions) -> UsageQuery:
    since, until = usage_query.parse_day_range(options.since, options.until, connectors.now)
    connector_id = None
    if options.connector is not None:
        connector_id = await usage_query.find_counted_connector_id(store, connectors, options.connector)
        row = connectors.rows_by_id.get(connector_id)
        print_to_stderr(f"Connector {row.label if row else connector_id}")
    return UsageQuery(
        since, until, connector_id, options.workspace, usage_query.parse_group_by(options.group_by)
    )


async def _print_report(store: Store, connectors: ConnectorList, options: UsageOptions) -> list[str]:
    """Return the result of `describe_gaps`."""
    query, output_format = await _parse_query(store, connectors, options), options.output_format
    if query.workspace is not None:
        await usage_query.check_workspace(store, connectors, query.workspace)
    if output_format == "csv":
        typer.echo(usage_formats.format_csv_header(query.group_by), nl=False)
        async for report in usage.iterate_report(store, connectors, query):
            typer.echo(usage_formats.format_csv_rows(report.rows, query.group_by), nl=False)
    else:
        report = await usage.load_report(store, connectors, query)
        typer.echo(
            _format_json(query, report)
            if output_format == "json"
            else "\n".join(_format_table(query, report))
        )
    return await usage.describe_gaps(store, query.since, report)


def _format_json(query: UsageQuery, report: UsageReport) -> str:
    output = {
        "since": query.since.isoformat(),
        "until": query.until.isoformat(),
        "rows": [usage_formats.convert_row_to_json(row, query.group_by) for row in report.rows],
        "total": usage_formats.convert_counts_to_json(usage.sum_rows(report.rows)),
    }
    return json.dumps(output, indent=2)


def _format_table(query: UsageQuery, report: UsageReport) -> Iterator[str]:
    period = f"from {query.since} to {query.until} (UTC)"
    if not report.rows:
        yield f"No calls {period}."
        return
    yield f"Calls {period}"
    key_count = len(query.group_by)
    rows = [([getattr(key, each) or "-" for each in query.group_by], counts) for key, counts in report.rows]
    if "day" not in query.group_by:
        rows.sort(key=lambda row: (-row[1].live_rows, -row[1].calls))
    rows.append((["Total", *[""] * (key_count - 1)], usage.sum_rows(report.rows)))
    lines = [[name.upper().replace("_", " ") for name in (*query.group_by, *usage_formats.COUNT_NAMES)]]
    lines += ([*keys, *map("{:,}".format, (counts.calls, *counts))] for keys, counts in rows)
    yield from align_columns(lines, key_count)


def align_columns(rows: list[list[str]], key_count: int) -> Iterator[str]:
    """The first `key_count` columns are left-aligned."""
    lines = [[*map(escape_unprintable, cells[:key_count]), *cells[key_count:]] for cells in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for cells in lines:
        keys = list(map(str.ljust, cells[:key_count], widths))
        yield "  ".join([*keys, *map(str.rjust, cells[key_count:], widths[key_count:])])


def query_usage(context: CliContext, query: Callable[[Store], Awaitable[T]]) -> T:
    if context.policy_errors:  # Without the policy, calls would be shown under other connector ids.
        exit_with_error(*context.policy_errors)
    try:
        result = context.query_store(query)
    except usage_query.UsageQueryError as error:
        exit_with_error(*str(error).split("\n"))
    if result is None:
        context.warn_if_store_is_missing()
        raise typer.Exit(1)
    return result
