"""Approves, denies and resets. Every front end calls this service, so their behaviour is identical.

A denial is first added to the state store as a block, so it applies whatever state the policy file is in. An
approval or a reset works in the opposite order: the file is edited and applied before a block is lifted, so a
failed edit lifts nothing and no process temporarily applies an older, wider approval.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import cast

from structlog.typing import FilteringBoundLogger

from gateway.approvals import events, history, propagation, terms, warnings
from gateway.approvals.block_edits import BlockEdit
from gateway.approvals.changes import Change
from gateway.approvals.edit_plan import EditPlan
from gateway.approvals.errors import EditError, ReadOnlyError
from gateway.approvals.planner import ChangePlan, ChangePlanner
from gateway.approvals.policy_store import PolicyStore
from gateway.approvals.result import ChangeResult, ChangeStatus, build_target_rows
from gateway.approvals.store_session import StoreSession
from gateway.common import atomic_file
from gateway.config.command_config import CommandConfig
from gateway.policy.blocks import Block
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from gateway.policy.restrictions import UNRESTRICTED
from gateway.state.confirm import Confirmation, wait_for_confirmation
from gateway.state.store import Store

BLOCK_LOCK_TIMEOUT_SECONDS = 0.25  # After this timeout, a denial adds its blocks without the file's lock.


class ApprovalService:
    """Create one for each request. A method raises EditError only if it has changed nothing at all."""

    def __init__(
        self,
        config: CommandConfig,
        store: Store | None,
        log: FilteringBoundLogger,
        *,
        served: EffectivePolicy | None = None,
        file_only: bool = False,
    ) -> None:
        """`log` gets the audit events, and should name the actor.

        `served` is the policy in force in this process, which is used while the file on disk does not load.
        """
        self._config, self._log, self._file_only = config, log, file_only
        self._policy_store = PolicyStore(config, log, served.base if served else None)
        state_error = None if config.state or file_only else f"`state` in {config.path} cannot be read"
        self._session = StoreSession(None if file_only else store, state_error)
        self._planner = ChangePlanner(config, self._policy_store, self._session, served)

    async def split_list(self, key: str, texts: Sequence[str]) -> list[str]:
        """Split the approver's input for the list `key`, such as `scopes`, into its items."""
        if key != "workspaces":
            return terms.split_names(key, texts)
        has_separator = any(separator in text for text in texts for separator in ", ")
        return terms.split_workspaces(
            texts, await self._planner.list_known_workspaces() if has_separator else ()
        )

    async def apply_change(self, change: Change) -> ChangeResult:
        return await (self._deny(change) if change.action == "deny" else self._approve_or_reset(change))

    async def preview_change(self, change: Change) -> ChangeResult:
        """Return the result that `change` would have, without applying it."""
        plan = await self._planner.plan_change(change)
        return await self._build_result(
            plan, ChangeStatus.PREVIEW, plan.edit, added=plan.blocks.added, lifted=plan.blocks.lifted
        )

    async def _deny(self, change: Change) -> ChangeResult:
        edit, save_error = None, None
        async with AsyncExitStack() as stack:
            lock_error = await self._policy_store.lock(stack, BLOCK_LOCK_TIMEOUT_SECONDS)
            plan = await self._planner.plan_change(change)
            blocks = await self._add_blocks(plan.blocks.added)
            self._log_blocks("block_added", blocks)
            if isinstance(lock_error, TimeoutError):
                lock_error = await self._policy_store.lock(stack, atomic_file.LOCK_TIMEOUT_SECONDS)
                # An approval that held the lock lifts the blocks that it read, but not newer ones.
                await self._add_blocks([replace(block, at=time.time()) for block in blocks])
            try:
                edit = await self._policy_store.plan(change, plan.targets)
                await self._policy_store.save(edit, change, plan.targets, lock_error)
            except EditError as error:
                if not blocks:
                    if self._session.error:
                        error.details.append(f"No block was stored either: {self._session.error}.")
                    raise
                edit, save_error = None, error
        await self._record_change(plan, edit, blocks)
        await self._session.run(lambda store: events.publish_decisions(store, plan, edit))
        confirmation = await self._session.run(partial(wait_for_confirmation, blocked=blocks))
        status = await self._resolve_change_status(
            confirmation, is_rejected=bool(edit and edit.problems and not blocks)
        )
        if status.is_success and plan.unseen and not (change.accepts_unseen or self._file_only):
            status = ChangeStatus.UNSEEN
        persistence = await self._session.run(Store.get_persistence)
        has_block = blocks or self._file_only
        extra_warnings = warnings.check_persistence(persistence) if has_block else [warnings.NO_BLOCK]
        return await self._build_result(
            plan,
            status,
            edit,
            confirmation,
            save_error=save_error,
            added=blocks,
            extra_warnings=extra_warnings,
        )

    async def _approve_or_reset(self, change: Change) -> ChangeResult:
        async with AsyncExitStack() as stack:
            lock_error = await self._policy_store.lock(stack, atomic_file.LOCK_TIMEOUT_SECONDS)
            plan = await self._planner.plan_change(change)
            edit, blocks = cast(EditPlan, plan.edit), plan.blocks.lifted
            try:
                await self._policy_store.save(edit, plan.change, plan.targets, lock_error)
            except ReadOnlyError as error:
                error.details += [warnings.BLOCK_STAYS_UNTIL_DEPLOYED] if blocks else []
                raise
        await self._record_change(plan, edit, blocks)
        confirmation, is_superseded = await self._wait_for_edit(plan)
        keeps_blocks = bool(blocks and confirmation and confirmation.waiting and _may_reduce_access(plan))
        added, lifted = [], []
        if not (is_superseded or keeps_blocks):
            added = await self._add_blocks(plan.blocks.added)  # If this fails, the session lifts nothing.
            lifted = await self._remove_blocks(blocks)
        if lifted:
            confirmation, is_superseded = await self._wait_for_edit(plan, lifted)
        status = ChangeStatus.SUPERSEDED if is_superseded else await self._resolve_change_status(confirmation)
        if status.is_success:  # Otherwise `DecisionReconciler` publishes the change if it takes effect.
            await self._session.run(lambda store: events.publish_decisions(store, plan, edit))
        extra_warnings = [warnings.BLOCK_STAYS_UNTIL_CONFIRMED] if keeps_blocks else []
        extra_warnings += (
            [warnings.BLOCK_STAYS_AFTER_FILE_EDIT] if self._file_only and edit.lifts_denial else []
        )
        return await self._build_result(
            plan, status, edit, confirmation, added=added, lifted=lifted, extra_warnings=extra_warnings
        )

    async def _add_blocks(self, blocks: Sequence[Block]) -> list[Block]:
        """Return `blocks`, or an empty list unless all of them were stored."""
        await self._session.run(lambda store: store.blocks.add(*blocks))
        return list(blocks) if self._session.is_available else []

    async def _remove_blocks(self, blocks: Sequence[Block]) -> list[Block]:
        """Return the blocks that were removed. A block stays if someone has denied the client again."""
        removed = await self._session.run(lambda store: store.blocks.remove(*blocks)) or []
        self._log_blocks("block_lifted", removed)
        return removed

    def _log_blocks(self, event: str, blocks: Sequence[Block]) -> None:
        for block in blocks:
            selector = block.selector
            self._log.info(
                event,
                connector=block.connector,
                client_id=selector.values[0],
                selector=selector.kind,
                only_for=selector.only_for,
            )

    async def _record_change(self, plan: ChangePlan, edit: EditPlan | None, blocks: Sequence[Block]) -> None:
        if blocks or (edit and edit.changes_file):
            policy_hash = edit.policy_hash if edit else None
            await self._session.run(
                lambda store: history.record_change(store, plan.change, plan.targets, policy_hash)
            )

    async def _wait_for_edit(
        self, plan: ChangePlan, lifted: Sequence[Block] = ()
    ) -> tuple[Confirmation | None, bool]:
        policy, connector_ids = _get_edited_policy(plan), [target.connector for target in plan.targets]
        return await self._session.run(
            lambda store: propagation.wait_for_policy(
                store, self._policy_store, policy, connector_ids, lifted
            )
        ) or (None, False)

    async def _resolve_change_status(
        self, confirmation: Confirmation | None, *, is_rejected: bool = False
    ) -> ChangeStatus:
        if confirmation and confirmation.waiting:
            return ChangeStatus.UNCONFIRMED
        if self._session.error:
            return ChangeStatus.STORE_FAILED
        if is_rejected:
            return ChangeStatus.POLICY_REJECTED
        if self._file_only:
            return ChangeStatus.FILE_ONLY
        process_id = await propagation.fetch_process_id(self._config.listen)
        if process_id:  # Read the list again, because that process may have started after the confirmation.
            running = await self._session.run(lambda store: store.processes.list_running()) or ()
            if process_id not in {process.id for process in running}:
                return ChangeStatus.UNKNOWN_GATEWAY
        if confirmation and confirmation.confirmed:
            return ChangeStatus.IN_FORCE
        return ChangeStatus.NO_GATEWAY if process_id is None else ChangeStatus.UNKNOWN_GATEWAY

    async def _build_result(
        self,
        plan: ChangePlan,
        status: ChangeStatus,
        edit: EditPlan | None,
        confirmation: Confirmation | None = None,
        *,
        save_error: EditError | None = None,
        added: Sequence[Block] = (),
        lifted: Sequence[Block] = (),
        extra_warnings: Sequence[str] = (),
    ) -> ChangeResult:
        rows, change_warnings = [], []
        if base := (edit and edit.policy) or plan.loaded_policy:
            blocks = BlockEdit(added, lifted).apply_to(await self._planner.read_blocks())
            after = await asyncio.to_thread(plan.connectors.copy_with_policy, base, blocks)
            rows = build_target_rows(after, plan.targets)
            change_warnings = await asyncio.to_thread(
                warnings.collect_warnings, after, plan.change, rows, self._config.tools
            )
        return ChangeResult(
            status=status,
            change=plan.change,
            targets=plan.targets,
            plan=edit,
            save_error=save_error,
            is_blocked=bool(added) and plan.change.action == "deny",
            confirmation=confirmation or Confirmation([], []),
            store_error=self._session.error,
            rows_before=build_target_rows(plan.connectors, plan.targets) if rows else [],
            rows=rows,
            lifts_denial=bool(lifted or (edit and edit.lifts_denial)),
            notes=[
                *(edit.notes if edit else ()),
                *(f"Lifted the block on {block.selector}." for block in lifted if not added),
            ],
            warnings=[*extra_warnings, *(() if self._file_only else plan.unseen), *change_warnings],
        )


def _get_edited_policy(plan: ChangePlan) -> Policy:
    # Only a denial is planned into a file that does not load.
    return cast(Policy, plan.edit and plan.edit.policy)


def _may_reduce_access(plan: ChangePlan) -> bool:
    """Return whether another version of the policy could give the client more access than `plan` does."""
    entries = propagation.select_entries(
        _get_edited_policy(plan), [target.connector for target in plan.targets]
    )
    return plan.change.action == "reset" or any(entry.restrictions != UNRESTRICTED for entry in entries)
