"""The handlers of the GET routes."""

import asyncio
from collections.abc import Sequence
from datetime import date
from typing import Any

from aiohttp import web

from gateway.admin.api import inputs
from gateway.admin.api.context import Context, build_response
from gateway.admin.api.pagination import Paginator, SortKey, format_descending_time
from gateway.approvals import history, usage, usage_formats
from gateway.approvals.application_service import load_reviews
from gateway.approvals.connector_json import convert_row_to_json
from gateway.approvals.connector_list import ConnectorList, load_details
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.errors import UnknownConnectorError
from gateway.approvals.formatters import format_timestamp
from gateway.approvals.lookup import find_connector
from gateway.approvals.usage_query import UsageQueryError, check_workspace, parse_day_range, parse_group_by
from gateway.approvals.workspace_access import load_workspace_access
from gateway.state.change_log import ChangeRecord
from gateway.state.connectors.records import ConnectorDetail
from gateway.state.usage.counts import RETENTION_DAYS


async def list_connectors(context: Context[inputs.ConnectorsQuery]) -> web.Response:
    """List the connectors by id."""
    query, paginator = context.query, Paginator("connectors", context.query)
    connectors = await context.load_connectors()

    def select_rows() -> list[ConnectorRow]:
        rows = connectors.search(query.search) if query.search else connectors.rows_by_id.values()
        matches = (row for row in rows if not query.state or row.state == query.state)
        return paginator.select_items(matches, lambda row: (row.id,))

    items = await _convert_rows(context, connectors, await asyncio.to_thread(select_rows))
    return build_response(paginator.build_page(items))


async def get_connector(context: Context[inputs.NoQuery]) -> web.Response:
    """Get the connector that has or had this id."""
    connectors = await context.load_connectors()
    row = await asyncio.to_thread(find_connector, connectors, context.path["connector"])
    [item] = await _convert_rows(context, connectors, [row])
    return build_response(item, headers={"ETag": item["etag"]})


async def list_applications(context: Context[inputs.ApplicationsQuery]) -> web.Response:
    """List the developers' applications, newest first."""
    paginator, connectors = Paginator("applications", context.query, 2), await context.load_connectors()
    connector_id = context.query.connector
    rows = [find_connector(connectors, connector_id)] if connector_id else connectors.rows_by_id.values()
    selected = await asyncio.to_thread(
        paginator.select_items,
        ((row, header) for row in rows for header in row.applications),
        lambda item: (format_descending_time(item[1].submitted_at), item[1].id),
    )
    selected_rows = list(dict.fromkeys(row for row, _ in selected))
    reviews = await load_reviews(context.store, connectors.policy.base, selected_rows)
    items = {review.application.id: review.to_json() for review in reviews}
    return build_response(paginator.build_page([items[each.id] for _, each in selected if each.id in items]))


async def list_history(context: Context[inputs.HistoryQuery]) -> web.Response:
    """List the approvers' and the workspaces' changes, newest first."""
    query, paginator = context.query, Paginator("history", context.query, 2)
    connectors, records = await context.load_connectors(), await history.list_all_records(context.store)

    def select_records() -> list[ChangeRecord]:
        matches = (
            _select_connector_records(connectors, records, query.connector) if query.connector else records
        )
        if query.workspace:
            matches = [each for each in matches if query.workspace in each.selector.workspaces]
        return history.name_records(paginator.select_items(matches, _get_record_key), connectors.policy.base)

    items = [
        each.to_json() | {"at": format_timestamp(each.at)} for each in await asyncio.to_thread(select_records)
    ]
    return build_response(paginator.build_page(items))


async def list_usage(context: Context[inputs.UsageParameters]) -> web.Response:
    """Count calls and rows. The default range is the month of `until`."""
    query, connectors = context.query, await context.load_connectors()
    group_by = parse_group_by(query.group_by or ())
    paginator = Paginator(f"usage:{','.join(group_by)}", query, len(usage.DIMENSIONS))
    since, until = parse_day_range(str(query.since or ""), str(query.until or ""), connectors.now)
    usage_query = usage.UsageQuery(since, until, query.connector, query.workspace, group_by)
    after = usage.UsageKey(*paginator.after) if paginator.after else None
    report = await usage.load_report(context.store, connectors, usage_query, after=after, limit=query.limit)
    if report.has_more:
        paginator.continue_after(report.rows[-1].key)
    elif query.connector and not (report.rows or after):
        find_connector(connectors, query.connector)  # A misspelt id must not be reported as unused.
    warnings = await _describe_gaps(context, connectors, query.workspace, since, report)
    items = [usage_formats.convert_row_to_json(row, group_by) for row in report.rows]
    return build_response(paginator.build_page(items, warnings))


async def list_workspace_connectors(context: Context[inputs.DaysQuery]) -> web.Response:
    """List the connectors that have called for a workspace, or that are denied for it, by id."""
    query, workspace = context.query, context.path["workspace"]
    paginator = Paginator("readers", query)
    connectors = await context.load_connectors()
    since, until = parse_day_range(
        str(query.since or ""), str(query.until or ""), connectors.now, RETENTION_DAYS + 1
    )
    report = await usage.list_workspace_readers(context.store, connectors, workspace, since, until)
    callers = report.callers
    access = await load_workspace_access(context.store, connectors, workspace)
    ids = paginator.select_items(access.list_connector_ids(callers), lambda each: (each,))
    items = await asyncio.to_thread(
        lambda: [access.convert_connector_to_json(connectors, each, callers.get(each)) for each in ids]
    )
    warnings = await _describe_gaps(context, connectors, workspace, since, report.days)
    return build_response(paginator.build_page(items, warnings))


async def _convert_rows(
    context: Context[Any], connectors: ConnectorList, rows: Sequence[ConnectorRow]
) -> list[dict[str, Any]]:
    details, config_path = await load_details(context.store, rows), context.gateway.snapshot.config.path
    return await asyncio.to_thread(
        lambda: [
            convert_row_to_json(config_path, connectors, row, details.get(row.id, ConnectorDetail()))
            | {"etag": f'"{row.fingerprint}"'}
            for row in rows
        ]
    )


def _select_connector_records(
    connectors: ConnectorList, records: Sequence[ChangeRecord], connector_id: str
) -> list[ChangeRecord]:
    try:
        return history.select_connector_records(records, find_connector(connectors, connector_id))
    except UnknownConnectorError:  # A connector that was reset may be left only in the history.
        if own_records := [each for each in records if each.connector == connector_id]:
            return own_records
        raise


def _get_record_key(record: ChangeRecord) -> SortKey:
    return format_descending_time(record.at), f"{record.action} {record.selector.values[0][:100]}"


async def _describe_gaps(
    context: Context[Any],
    connectors: ConnectorList,
    workspace: str | None,
    since: date,
    report: usage.UsageReport,
) -> list[str]:
    sentences = await usage.describe_gaps(context.store, since, report)
    if workspace and not report.rows:
        try:
            await check_workspace(context.store, connectors, workspace)
        except UsageQueryError:  # Its message suggests other workspaces, which a customer must not see.
            sentences.append("No call has come from this workspace.")
    return sentences
