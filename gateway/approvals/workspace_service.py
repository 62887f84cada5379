"""Adds, lifts and lists a workspace's own denials. They are independent of the policy file."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from structlog.typing import FilteringBoundLogger

from gateway.approvals.changes import Actor
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.errors import EditError, LimitError, UnknownConnectorError
from gateway.approvals.history import create_record
from gateway.approvals.lookup import find_connector
from gateway.approvals.result import ChangeStatus
from gateway.approvals.terms import validate_text
from gateway.approvals.uri_ownership import list_denial_selectors
from gateway.auth.caller import MAX_ID_LENGTH
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from gateway.policy.workspace_denials import DeniedConnector
from gateway.state.confirm import Confirmation, wait_for_workspace
from gateway.state.store import StateError, Store
from gateway.state.workspace_denials import DenialLimitError, Records, WorkspaceDenial, collect_connectors

MAX_NOTE_LENGTH = 200


class ListedDenial(NamedTuple):
    workspace: str
    connector_ids: Sequence[str]
    """Each id that the denial applies to. The first is the connector's current id."""
    by: str
    at: float
    note: str | None

    @property
    def connector(self) -> str:
        return self.connector_ids[0]


@dataclass(frozen=True)
class WorkspaceChangeResult:
    status: ChangeStatus
    connector: str
    is_changed: bool
    """False if the denial was in force already, or there was none to lift."""
    confirmation: Confirmation


async def list_workspace_denials(
    store: Store, policy: Policy, *, workspace: str | None = None, connector_id: str | None = None
) -> list[ListedDenial]:
    """Return the denials in force, sorted by workspace and connector. Raises StateError."""
    denials = await store.workspace_denials.list_active(workspace)
    return await asyncio.to_thread(_describe_denials, denials, policy, connector_id)


def _describe_denials(
    denials: Mapping[str, Sequence[WorkspaceDenial]], policy: Policy, connector_id: str | None
) -> list[ListedDenial]:
    list_ids = cache(lambda connector: connector.list_ids(policy))
    listed: dict[tuple[str, str], ListedDenial] = {}
    for workspace, records in denials.items():
        for each in records:
            ids = list_ids(each.connector)
            if connector_id is None or connector_id in ids:
                listed.setdefault(
                    (workspace, ids[0]), ListedDenial(workspace, ids, each.by, each.at, each.note)
                )
    return [listed[key] for key in sorted(listed)]


class WorkspaceService:
    """For a serving process. Each method raises EditError if it has changed nothing, or StateError."""

    def __init__(
        self, store: Store, policy: EffectivePolicy, actor: Actor, log: FilteringBoundLogger
    ) -> None:
        self._store, self._policy, self._actor, self._log = store, policy, actor, log

    async def deny_connector(
        self, workspace: str, connector_id: str, note: str | None = None
    ) -> WorkspaceChangeResult:
        validate_text("workspace", workspace, MAX_ID_LENGTH)
        if note is not None:
            validate_text("note", note, MAX_NOTE_LENGTH)
        connectors, row = await self._find_connector(connector_id)
        caller = row.seen.caller if row.seen and not row.entries else None
        if caller and caller.kind != "user" and not caller.workspace:
            raise EditError(f"The tokens of {row.id} name no workspace, so only an approver can deny it.")
        selectors = await asyncio.to_thread(list_denial_selectors, connectors, row)
        for selector in (replace(each, workspaces=(workspace,)) for each in selectors):
            for _, message in self._policy.base.context.find_unmatchable_keys(selector):
                raise EditError(f"Nothing was changed, because {message}")
        connector = DeniedConnector(row.id, tuple(selectors))
        denial = WorkspaceDenial(connector, str(self._actor), time.time(), note)
        try:
            is_changed = await self._store.workspace_denials.add(workspace, denial)
        except DenialLimitError as error:
            raise LimitError(f"Nothing was changed, because {error}.") from None
        if is_changed:
            await self._record_change("turn_off", workspace, connector, note)
        return await self._confirm_change(
            workspace,
            row.id,
            lambda records: row.id in records and not records[row.id].is_lifted,
            is_changed=is_changed,
        )

    async def lift_denial(self, workspace: str, connector_id: str) -> WorkspaceChangeResult:
        """Lift the workspace's own denial. The connector then gets what approvers have decided."""
        validate_text("workspace", workspace, MAX_ID_LENGTH)
        ids, lookup_error = [connector_id], None
        try:
            ids.append((await self._find_connector(connector_id))[1].id)
        except UnknownConnectorError as error:  # A denial outlasts its connector's entries and records.
            lookup_error = error

        def is_covering(connector: DeniedConnector) -> bool:
            return any(each in ids for each in connector.list_ids(self._policy.base))

        def is_named(connector: DeniedConnector) -> bool:
            # Another connector's denial may cover this one too, as after a split. It must not be lifted.
            return connector.id in ids or connector.list_ids(self._policy.base)[0] in ids

        lifted = await self._store.workspace_denials.lift(workspace, is_named)
        if lookup_error and not lifted:
            raise lookup_error
        for each in lifted:
            await self._record_change("turn_on", workspace, each.connector)
        return await self._confirm_change(
            workspace,
            ids[-1],
            lambda records: not any(map(is_covering, collect_connectors(records.values()))),
            is_changed=bool(lifted),
        )

    async def _find_connector(self, connector_id: str) -> tuple[ConnectorList, ConnectorRow]:
        if connector_id in self._policy.base.entries_by_connector:  # Its selectors depend on no record.
            connectors = await asyncio.to_thread(ConnectorList, self._policy, (), time.time())
        else:
            connectors = await ConnectorList.load(self._store, self._policy)
        return connectors, await asyncio.to_thread(find_connector, connectors, connector_id)

    async def _record_change(
        self, action: str, workspace: str, connector: DeniedConnector, note: str | None = None
    ) -> None:
        connector_id = connector.list_ids(self._policy.base)[0]
        self._log.info("workspace_denial_changed", action=action, workspace=workspace, connector=connector_id)
        record = create_record(
            self._actor,
            action=action,
            selector=replace(connector.selectors[0], workspaces=(workspace,)),
            terms={"note": note} if note else {},
            policy_hash=None,
            connector=connector_id,
        )
        with suppress(StateError):  # The change is stored, and its confirmation reports a failing store.
            await self._store.workspace_changes.add(record)

    async def _confirm_change(
        self, workspace: str, connector_id: str, is_expected: Callable[[Records], bool], *, is_changed: bool
    ) -> WorkspaceChangeResult:
        try:
            confirmation, is_current = await wait_for_workspace(self._store, workspace, is_expected)
        except StateError:
            return WorkspaceChangeResult(
                ChangeStatus.STORE_FAILED, connector_id, is_changed, Confirmation([], [])
            )
        # This process serves, so a store that lists none has lost its statuses.
        is_confirmed = confirmation.confirmed and not confirmation.waiting
        status = ChangeStatus.IN_FORCE if is_confirmed else ChangeStatus.UNCONFIRMED
        return WorkspaceChangeResult(
            status if is_current else ChangeStatus.SUPERSEDED, connector_id, is_changed, confirmation
        )
