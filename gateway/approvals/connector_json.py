"""A connector as JSON, for `clients list --json` and the admin API."""

from pathlib import Path
from typing import Any

from gateway.approvals import evidence, formatters
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.state.connectors.records import OUTCOMES, ConnectorDetail


def convert_row_to_json(
    config_path: Path, connectors: ConnectorList, row: ConnectorRow, detail: ConnectorDetail
) -> dict[str, Any]:
    seen, values_by_kind = row.seen, {each.kind: each.values[0] for each in reversed(row.selectors)}
    unverified = {"names": detail.names, "contacts": detail.contacts, "links": detail.links}
    is_registered = bool(seen and seen.caller.registration)
    return {
        "connector": row.id,
        "id": values_by_kind.get("id"),
        "id_pattern": values_by_kind.get("id_pattern"),
        "name": row.name,
        "state": row.state,
        "seen": seen
        and {
            "first": formatters.format_timestamp(seen.first_seen),
            "last": formatters.format_timestamp(seen.last_seen),
            "unverified_name": seen.name,
            "token": seen.caller.kind,
            "calls": {outcome: seen.calls.get(outcome, 0) for outcome in OUTCOMES},
            "clients": row.client_count,
            "subjects": seen.subject_count,
            "workspaces": seen.workspace_count,
        },
        "registrations": detail.client_ids if is_registered else [],
        "redirect_uris": dict.fromkeys(row.redirect_uris, 0) | detail.redirect_uris,
        "unverified": {key: list(counts) for key, counts in unverified.items() if counts},
        "applications": [{"id": header.id, "status": header.status} for header in row.applications],
        "requested_by": {
            "users": summary.user_count if (summary := row.application_summary) else 0,
            "workspaces": summary.workspace_count if summary else 0,
        },
        "flags": evidence.list_warnings(connectors, row),
        "exceptions": row.exceptions,
        "blocks": [
            formatters.convert_block_to_json(connectors.policy, block, config_path) for block in row.blocks
        ],
        "decision": formatters.convert_decision_to_json(row.decision),
    }
