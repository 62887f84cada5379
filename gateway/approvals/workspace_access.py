"""Which connectors are denied for one workspace, and by whom."""

import asyncio
from collections.abc import Iterable
from typing import Any, NamedTuple

from gateway.approvals.change_json import convert_denial_to_json
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.usage import WorkspaceReader
from gateway.approvals.usage_formats import convert_reader_to_json
from gateway.approvals.workspace_service import ListedDenial, list_workspace_denials
from gateway.policy.decision import Denied
from gateway.state.store import Store


class WorkspaceAccess(NamedTuple):
    workspace: str
    denied_rows: list[ConnectorRow]
    """The connectors that an approver has denied for the workspace, in the policy file or by a block."""
    own_denials: list[ListedDenial]

    def get_state(self, row: ConnectorRow) -> str:
        """Return `denied_in_workspace`, `turned_off` by the workspace itself, or the state for its users."""
        if isinstance(row.decision, Denied):
            return "denied"
        if row in self.denied_rows:
            return "denied_in_workspace"
        if any(row.id in denial.connector_ids for denial in self.own_denials):
            return "turned_off"
        approved_workspaces = row.decision.restrictions.workspaces
        return (
            row.state if approved_workspaces is None or self.workspace in approved_workspaces else "pending"
        )

    def list_connector_ids(self, callers: Iterable[str]) -> list[str]:
        """Return `callers`, then the other connectors that are denied for the workspace."""
        denied_ids = (*(row.id for row in self.denied_rows), *(each.connector for each in self.own_denials))
        return list(dict.fromkeys((*callers, *denied_ids)))

    def convert_connector_to_json(
        self, connectors: ConnectorList, connector_id: str, caller: WorkspaceReader | None
    ) -> dict[str, Any]:
        row = connectors.rows_by_id.get(connector_id)
        denial = next((each for each in self.own_denials if connector_id in each.connector_ids), None)
        return {
            "connector": connector_id,
            "name": row and row.name,
            "state": row and self.get_state(row),
            "denial": denial and convert_denial_to_json(denial),
            "usage": caller and convert_reader_to_json(caller),
        }


async def load_workspace_access(store: Store, connectors: ConnectorList, workspace: str) -> WorkspaceAccess:
    """Raises StateError."""
    own_denials = await list_workspace_denials(store, connectors.policy.base, workspace=workspace)
    return WorkspaceAccess(
        workspace, await asyncio.to_thread(_list_denied_rows, connectors, workspace), own_denials
    )


def _list_denied_rows(connectors: ConnectorList, workspace: str) -> list[ConnectorRow]:
    policy = connectors.policy
    entries = zip(policy.base.connector_ids, policy.base.file.clients, strict=True)
    ids = {connector_id for connector_id, entry in entries if workspace in entry.selector.workspaces}
    has_block = any(workspace in block.selector.workspaces for block in policy.uncommitted_blocks)
    rows = connectors.rows_by_id.values() if has_block else map(connectors.rows_by_id.__getitem__, ids)
    return sorted((row for row in rows if row.has_scoped_denial([workspace])), key=lambda row: row.id)
