"""Finds the ids that a connector's calls were counted under before it entered or left the policy.

`ConnectorList` assigns a record by its latest caller, and to a denial by any one redirect URI. Usage follows
that assignment only if it holds for all the record's callers, so that no connector gets another's calls.
"""

import asyncio

from gateway.approvals.connector_list import ConnectorList
from gateway.policy.connector_ids import CLIENT_PREFIX
from gateway.policy.selector import ClientSelector
from gateway.state.connectors.records import ConnectorDetail, ConnectorSummary
from gateway.state.store import Store


async def map_former_ids(store: Store, connectors: ConnectorList, connector_id: str | None) -> dict[str, str]:
    """Return the current id for each former id of `connector_id`, or of all. Raises StateError."""
    rows = connectors.rows_by_record_id
    row = rows.get(connector_id or "") or connectors.rows_by_id.get(connector_id or "")
    moved = [
        summary
        for summary in (row.summaries if row else connectors.summaries)
        if rows[summary.id].id != summary.id
    ]
    shared_ids = [summary.id for summary in moved if not summary.id.startswith(CLIENT_PREFIX)]
    details = await store.connectors.get_details(shared_ids)
    return await asyncio.to_thread(
        lambda: {
            summary.id: rows[summary.id].id
            for summary in moved
            if _matches_all_callers(connectors, summary, details.get(summary.id, ConnectorDetail()))
        }
    )


def _matches_all_callers(
    connectors: ConnectorList, summary: ConnectorSummary, detail: ConnectorDetail
) -> bool:
    selectors, caller = connectors.rows_by_record_id[summary.id].selectors, summary.caller

    def is_covered(selector: ClientSelector) -> bool:
        return any(each.covers(selector) for each in selectors)

    client_ids = detail.client_ids or [caller.client_id]
    if all(is_covered(ClientSelector.from_id(each)) for each in client_ids):
        return True
    if len(client_ids) == 1 and any(each.kind == "claims" and each.matches(caller) for each in selectors):
        return True
    # An unlisted id with this prefix means that the caller's redirect URIs are no evidence of who it is.
    unlisted_id = connectors.policy.base.context.known_connectors.identify_unlisted(caller)
    return (
        bool(detail.redirect_uris)
        and not unlisted_id.startswith(CLIENT_PREFIX)
        and all(is_covered(ClientSelector.from_redirect_uris([uri])) for uri in detail.redirect_uris)
    )
