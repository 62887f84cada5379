"""The GET handlers that require a session. They show the policy and the blocks that this process serves."""

import asyncio
import time
from collections.abc import Collection
from typing import Any

from aiohttp import web

from gateway.admin.console import applications, chart, forms, results
from gateway.admin.console.context import Context, redirect_to
from gateway.admin.console.errors import PageError
from gateway.admin.console.pagination import select_page
from gateway.admin.console.usage_view import load_connector_view
from gateway.admin.console.views import ACTION_LABELS, build_url
from gateway.approvals import history
from gateway.approvals.application_service import load_reviews
from gateway.approvals.changes import Reference
from gateway.approvals.connector_list import ConnectorList, count_by_state, load_details
from gateway.approvals.connector_row import CONNECTOR_STATES, ConnectorRow
from gateway.approvals.errors import EditError
from gateway.approvals.propagation import have_policies_diverged
from gateway.approvals.result import find_reference_row
from gateway.approvals.usage_query import search_workspaces
from gateway.approvals.workspace_service import list_workspace_denials
from gateway.policy.blocks import Block
from gateway.state.connectors.records import ConnectorDetail
from gateway.state.processes import find_newest_policy_hash

OVERVIEW_QUEUE_ROWS = 5
MAX_WORKSPACE_CHECKBOXES = 24  # In the approval form.


async def show_overview(context: Context) -> web.Response:
    now, span = time.time(), "day" if context.query.get("span") == "day" else "hour"
    connectors = await load_connectors(context)
    queue = await asyncio.to_thread(lambda: [row for row in connectors.rows if row.state == "pending"])
    start_time = chart.SPANS[span].get_start_time(now)
    buckets = await context.try_read_store(context.store.connectors.list_buckets(start_time))
    return await render_page(
        context,
        "overview",
        connectors=connectors,
        queue=queue,
        max_queue_rows=OVERVIEW_QUEUE_ROWS,
        page=select_page(connectors.rows, "1"),
        span=span,
        chart=None if buckets is None else chart.build_chart(buckets, chart.SPANS[span], now),
        blocks=await _list_uncommitted_blocks(context),
        damaged_records=await context.try_read_store(context.store.list_damaged_records()) or [],
    )


async def show_connectors(context: Context) -> web.Response:
    search, state = context.query.get("q", ""), context.query.get("state", "")
    state = state if state in CONNECTOR_STATES else ""
    connectors = await load_connectors(context, [search.strip()])

    def filter_rows() -> tuple[list[ConnectorRow], dict[str, int]]:
        rows = connectors.search(search)
        return [row for row in rows if state in ("", row.state)], dict(
            [("", len(rows)), *count_by_state(rows).items()]
        )

    rows, counts = await asyncio.to_thread(filter_rows)
    result = await results.load_result(context)
    return await render_page(
        context,
        "connectors",
        result,
        connectors=connectors,
        page=select_page(rows, context.query.get("page", "")),
        search=search,
        state=state,
        counts=counts,
        workspaces=await context.try_read_store(search_workspaces(context.store, connectors, search)) or [],
        fields=result.submission.fields if result and result.submission else {},
        select_pending="select" in context.query,
    )


async def show_connector(context: Context) -> web.Response:
    if not (reference := forms.parse_reference(context.query)):
        return redirect_to(build_url("connectors"))
    client_id = reference.text if reference.kind == "id" else None
    connectors = await load_connectors(context, [client_id] if client_id else [])
    result = await results.load_result(context)
    try:
        row = await asyncio.to_thread(find_reference_row, connectors, reference)
    except EditError as error:
        page_error = PageError(
            404, "no_such_connector", "This cannot be opened", " ".join([str(error), *error.details])
        )
        return await context.render_page("error", page_error.status, error=page_error, result=result)
    owner = connectors.find_client_row(client_id) if client_id else None
    details = await context.try_read_store(load_details(context.store, [row])) or {}
    detail = details.get(row.id, ConnectorDetail())
    records = await context.try_read_store(context.store.changes.list_records()) or []
    records = await asyncio.to_thread(history.select_connector_records, records, row)
    initial_fields = forms.convert_entry_to_fields(row.approval)
    reviews = await context.try_read_store(load_reviews(context.store, connectors.policy.base, [row])) or []
    checked_reviews, selected_review = applications.select_reviews(context, row, reviews)
    requested_scopes = selected_review.application.form.scopes if selected_review else ()
    fields_by_form = forms.merge_submitted_fields(
        initial_fields, result.submission if result else None, requested_scopes
    )
    scopes = {scope for tool in context.gateway.snapshot.tools.values() for scope in tool.scopes}
    return await render_page(
        context,
        "connector",
        result,
        connectors=connectors,
        row=row,
        reference=Reference(row.id, "connector") if connectors.rows_by_id.get(row.id) is row else reference,
        owner=None if owner is row else owner,
        client=connectors.clients.get(client_id or ""),
        registrants=await asyncio.to_thread(_list_registrants, connectors, row),
        detail=detail,
        workspace_denials=await context.try_read_store(
            list_workspace_denials(context.store, connectors.policy.base, connector_id=row.id)
        ),
        usage_view=row.seen
        and await context.try_read_store(load_connector_view(context, connectors, row.id)),
        records=history.name_records(records, connectors.policy.base),
        initial_fields=initial_fields,
        fields_by_form=fields_by_form,
        reviews=reviews,
        checked_reviews=checked_reviews,
        selected_review=selected_review,
        choices={"scopes": scopes, "workspaces": list(detail.workspaces)[:MAX_WORKSPACE_CHECKBOXES]},
    )


def _list_registrants(connectors: ConnectorList, row: ConnectorRow) -> list[ConnectorRow]:
    """Return the connectors that have called with a redirect URI of `row`, if it has no record or entry."""
    uris = () if row.seen or row.entries else row.redirect_uris
    return list(
        dict.fromkeys(each for uri in uris for each in connectors.find_rows_with_uri(uri) if each.seen)
    )


async def show_history(context: Context) -> web.Response:
    search, action = context.query.get("q", ""), context.query.get("action", "")
    action = action if action in ACTION_LABELS else ""
    records = await context.try_read_store(history.list_all_records(context.store)) or []
    records = await asyncio.to_thread(history.name_records, records, context.gateway.policy.base)
    records = await asyncio.to_thread(history.search_records, records, search, action)
    page = select_page(records, context.query.get("page", ""))
    return await render_page(context, "history", page=page, search=search, action=action)


async def show_processes(context: Context) -> web.Response:
    blocks = await _list_uncommitted_blocks(context)
    return await render_page(context, "processes", blocks=blocks, now=time.time())


async def download_patch(context: Context) -> web.Response:
    result = await results.load_result(context)
    if not (result and result.patch):
        raise PageError(404, "no_such_patch", "This patch has expired", "Repeat the change for a new one.")
    headers = {"Content-Disposition": 'attachment; filename="policy.patch"'}
    return web.Response(text=result.patch, content_type="text/x-diff", headers=headers)


async def load_connectors(context: Context, client_ids: Collection[str] = ()) -> ConnectorList:
    """If the store cannot be read, return only the connectors that the policy or a block names."""
    policy = context.gateway.policy
    connectors = await context.try_read_store(ConnectorList.load(context.store, policy, client_ids))
    return connectors or await asyncio.to_thread(ConnectorList, policy, (), time.time())


async def _list_uncommitted_blocks(context: Context) -> list[Block]:
    return await asyncio.to_thread(lambda: context.gateway.policy.uncommitted_blocks)


async def render_page(
    context: Context, template: str, result: results.Result | None = None, /, **values: Any
) -> web.Response:
    result = result or await results.load_result(context)
    processes = await context.try_read_store(context.store.processes.list_running())
    return await context.render_page(
        template,
        409 if result and result.is_refusal else 200,
        result=result,
        processes=processes,
        policies_differ=have_policies_diverged(processes or (), context.gateway.policy.base, time.time()),
        newest_hash=find_newest_policy_hash(processes or ()),
        **values,
    )
