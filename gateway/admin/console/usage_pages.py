"""The usage page, its CSV download, and the page of a workspace."""

import asyncio
from collections import defaultdict

from aiohttp import web

from gateway.admin.console import usage_view
from gateway.admin.console.context import Context, redirect_to
from gateway.admin.console.errors import PageError
from gateway.admin.console.pages import load_connectors, render_page
from gateway.admin.console.pagination import select_page
from gateway.admin.console.views import build_url
from gateway.approvals import usage, usage_formats, usage_query
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.usage import Dimension, UsageQuery, UsageReport
from gateway.approvals.workspace_access import load_workspace_access
from gateway.state.usage.counts import RETENTION_DAYS, Counts, sum_counts

_TABLE_DIMENSIONS: tuple[Dimension, ...] = ("connector", "workspace", "tool")


async def show_usage(context: Context) -> web.Response:
    connectors = await load_connectors(context)
    days, by = usage_view.parse_range(context, connectors.now), _parse_dimension(context)
    connector_id = await _find_connector_id(context, connectors)
    query = UsageQuery(days.since, days.until, connector_id, group_by=("day", "connector"))
    report = await usage.load_report(context.store, connectors, query)
    view = await usage_view.build_view(context, days, report, None if connector_id else connectors)
    if by != "connector":
        report = await usage.load_report(context.store, connectors, query._replace(group_by=(by,)))
    rows = await asyncio.to_thread(_rank_rows, report, by, days.metric)
    return await render_page(
        context,
        "usage",
        connectors=connectors,
        connector_id=connector_id,
        view=view,
        by=by,
        dimensions=_TABLE_DIMENSIONS[bool(connector_id) :],
        page=select_page(rows, context.query.get("page", "")),
    )


async def download_usage(context: Context) -> web.Response:
    connectors = await ConnectorList.load(context.store, context.gateway.policy)
    days, workspace = usage_view.parse_range(context, connectors.now), context.query.get("workspace") or None
    if days.error:
        raise PageError(400, "invalid_range", "This range cannot be exported", days.error)
    group_by = usage.DIMENSIONS if workspace else (_parse_dimension(context),)
    connector_id = await _find_connector_id(context, connectors)
    query = UsageQuery(days.since, days.until, connector_id, workspace, group_by)
    report = await usage.load_report(context.store, connectors, query)
    lines = await asyncio.to_thread(usage_formats.format_csv_rows, report.rows, group_by)
    return web.Response(
        text=usage_formats.format_csv_header(group_by) + lines,
        content_type="text/csv",
        headers={"Content-Disposition": f'attachment; filename="usage-{days.since}-{days.until}.csv"'},
    )


async def show_workspace(context: Context) -> web.Response:
    if not (workspace := context.query.get("id")):
        return redirect_to(build_url("usage", by="workspace"))
    connectors = await load_connectors(context)
    days = usage_view.parse_range(context, connectors.now, RETENTION_DAYS + 1)
    report = await usage.list_workspace_readers(context.store, connectors, workspace, days.since, days.until)
    unknown_notice = None
    try:
        await usage_query.check_workspace(context.store, connectors, workspace)
    except usage_query.UsageQueryError as error:
        unknown_notice = str(error)
    readers = sorted(report.readers, key=lambda each: (each.last_read, each.counts.live_rows), reverse=True)
    return await render_page(
        context,
        "workspace",
        connectors=connectors,
        workspace=workspace,
        unknown_notice=unknown_notice,
        view=await usage_view.build_view(context, days, report.days, connectors),
        readers=readers,
        non_readers=sorted(report.non_readers, key=lambda each: each.last_call, reverse=True),
        access=await load_workspace_access(context.store, connectors, workspace),
    )


def _parse_dimension(context: Context) -> Dimension:
    default: Dimension = "workspace" if context.query.get("connector") else "connector"
    return next((each for each in _TABLE_DIMENSIONS if each == context.query.get("by")), default)


async def _find_connector_id(context: Context, connectors: ConnectorList) -> str | None:
    try:
        text = context.query.get("connector")
        return await usage_query.find_counted_connector_id(context.store, connectors, text) if text else None
    except usage_query.UsageQueryError as error:
        raise PageError(404, "no_such_connector", "This cannot be opened", str(error)) from None


def _rank_rows(report: UsageReport, by: Dimension, metric: str) -> list[tuple[str, Counts]]:
    counts_by_name = defaultdict(list)
    for key, counts in report.rows:
        counts_by_name[getattr(key, by)].append(counts)
    totals = ((name, sum_counts(counts)) for name, counts in counts_by_name.items())
    return sorted(totals, key=lambda total: (-getattr(total[1], metric), total[0]))
