"""Checks a change against the policy, the blocks and the records, and computes its edits without saving."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, cast

from gateway.approvals import history, impact, unseen
from gateway.approvals.application_service import require_scopes, resolve_applications
from gateway.approvals.block_edits import BlockEdit, plan_blocks
from gateway.approvals.changes import Change, Reference, Target
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.edit_plan import EditPlan
from gateway.approvals.errors import EditError, StaleChangeError, StoreUnavailableError, UnknownConnectorError
from gateway.approvals.lookup import find_connector
from gateway.approvals.policy_store import PolicyStore
from gateway.approvals.result import find_reference_row
from gateway.approvals.store_session import StoreSession
from gateway.approvals.targets import resolve_targets
from gateway.config.command_config import CommandConfig
from gateway.policy.blocks import Block
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy


class ChangePlan(NamedTuple):
    change: Change
    connectors: ConnectorList
    """The connectors before the change."""
    loaded_policy: Policy | None
    """None if no policy loads, so that `connectors` has only the outline of the file."""
    targets: list[Target]
    blocks: BlockEdit
    edit: EditPlan | None
    """None for a denial, whose blocks must not wait for the edit."""
    unseen: list[str]
    """A sentence for each client, workspace and user that is not in the policy and has never called."""


class ChangePlanner:
    def __init__(
        self,
        config: CommandConfig,
        policy_store: PolicyStore,
        session: StoreSession,
        served: EffectivePolicy | None,
    ) -> None:
        self._config, self._policy_store, self._session, self._served = config, policy_store, session, served

    async def plan_change(self, change: Change) -> ChangePlan:
        """Raise EditError if `change` is invalid, stale or ambiguous, or would affect another connector."""
        if change.action != "deny" and self._config.tools is None:
            message = "Nothing was changed. Only a denial is saved without the tools to check it."
            raise EditError(message, self._config.problems)
        change.validate()
        loaded_policy, blocks = await self._load_policy(), await self.read_blocks()
        base = loaded_policy or await self._policy_store.load_outline()
        before = await asyncio.to_thread(EffectivePolicy, base, blocks)
        texts = [reference.text for reference in change.references if reference.text]
        connectors = await self._session.run(lambda store: ConnectorList.load(store, before, texts))
        connectors = connectors or await asyncio.to_thread(ConnectorList, before, (), time.time())
        await self._reject_if_stale(connectors, change)
        targets = await self._resolve_targets(connectors, change)
        if change.application_revisions:
            change = await self._resolve_applications(connectors, change, targets)
        else:
            require_scopes(connectors, change, targets)
        block_edit = plan_blocks(connectors, change, targets)
        edit = None if change.action == "deny" else await self._policy_store.plan(change, targets)
        after = await asyncio.to_thread(
            EffectivePolicy, cast(Policy, edit.policy) if edit else base, block_edit.apply_to(blocks)
        )
        if edit and (change.action == "approve" or not edit.changes_file):
            impact.reject_if_still_denied(connectors, after, change, targets)
        await asyncio.to_thread(
            impact.reject_other_effects, connectors, after, change, targets, block_edit.lifted
        )
        # A reset that changes nothing may have a misspelt name.
        is_effective_reset = change.action == "reset" and (block_edit.lifted or (edit and edit.changes_file))
        sentences = [] if is_effective_reset else await self._describe_unseen(base, change, targets)
        return ChangePlan(change, connectors, loaded_policy, targets, block_edit, edit, sentences)

    async def read_blocks(self) -> Sequence[Block]:
        blocks = await self._session.run(lambda store: store.blocks.list_active())
        return self._served.blocks if blocks is None and self._served else blocks or ()

    async def list_known_workspaces(self) -> set[str]:
        """Return the workspaces that a call, a block or an entry has."""
        base, blocks = await self._load_policy(), await self.read_blocks()
        seen_ids = await self._session.run(lambda store: store.connectors.list_workspaces()) or ()
        blocked_ids = (workspace for block in blocks for workspace in block.selector.workspaces)
        return {*seen_ids, *blocked_ids, *(unseen.list_policy_workspaces(base) if base else ())}

    async def _load_policy(self) -> Policy | None:
        return await self._policy_store.load() or (self._served.base if self._served else None)

    async def _reject_if_stale(self, connectors: ConnectorList, change: Change) -> None:
        if stale_rows := await asyncio.to_thread(_find_stale_rows, connectors, change):
            records = await self._session.run(lambda store: store.changes.list_records()) or []
            lines = (line for row in stale_rows for line in history.describe_latest_change(row, records))
            raise StaleChangeError(
                "Nothing was changed, because this connector has been changed since the page was loaded.",
                await asyncio.to_thread(list, lines),
            )

    async def _resolve_targets(self, connectors: ConnectorList, change: Change) -> list[Target]:
        try:
            return await asyncio.to_thread(resolve_targets, connectors, change)
        except UnknownConnectorError as error:
            if not self._session.error:
                raise
            message = "Nothing was changed, because only the state store can identify this connector."
            raise StoreUnavailableError(message, [self._session.error]) from error

    async def _resolve_applications(
        self, connectors: ConnectorList, change: Change, targets: Sequence[Target]
    ) -> Change:
        resolved = await self._session.run(
            lambda store: resolve_applications(store, connectors, change, targets)
        )
        if resolved is None:
            message = "Nothing was changed, because the application cannot be read without the state store."
            raise StoreUnavailableError(message, filter(None, [self._session.error]))
        return resolved

    async def _describe_unseen(self, policy: Policy, change: Change, targets: Sequence[Target]) -> list[str]:
        sentences = await self._session.run(lambda store: unseen.describe_unseen_names(store, policy, change))
        if self._session.error:  # Without the records, it is unknown who has called.
            return []
        if sentences is None:
            sentences = await unseen.describe_unseen_names(None, policy, change)
        return [*unseen.describe_unseen_clients(targets), *sentences]


def _find_stale_rows(connectors: ConnectorList, change: Change) -> list[ConnectorRow]:
    def find_row(key: str | Reference) -> ConnectorRow:
        if isinstance(key, Reference):
            return find_reference_row(connectors, key)
        with suppress(EditError):
            return find_connector(connectors, key)
        return ConnectorRow(connectors.evaluator, key)

    return [
        row
        for key, fingerprint in change.fingerprints.items()
        if (row := find_row(key)).fingerprint != fingerprint
    ]
