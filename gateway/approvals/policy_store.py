"""Reads, locks and replaces the policy file for a change."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from structlog.typing import FilteringBoundLogger

from gateway.approvals.changes import Change, Target
from gateway.approvals.checkout_command import format_checkout_command
from gateway.approvals.edit_plan import EditPlan, plan_edit, read_outline_policy
from gateway.approvals.errors import EditError, PolicyBusyError, ReadOnlyError
from gateway.common import atomic_file
from gateway.common.errors import ConfigError
from gateway.common.files import FileReader
from gateway.config.command_config import CommandConfig
from gateway.policy.engine import Policy
from gateway.policy.load import read_policy


class PolicyStore:
    def __init__(self, config: CommandConfig, log: FilteringBoundLogger, served: Policy | None) -> None:
        """`served` is the policy that this process serves, if any. It is reused if the file matches it."""
        self._config, self._log, self._path = config, log, config.policy_path
        self._policies_by_content = {served.content: served} if served else {}

    async def load(self) -> Policy | None:
        """Return the policy on disk, or None if it does not load."""
        return await asyncio.to_thread(self._load)

    async def load_outline(self) -> Policy:
        """Return the connectors that can be read from a policy file that does not load."""
        content = b""
        with suppress(ConfigError):
            content = FileReader().read(self._path)
        return await asyncio.to_thread(read_outline_policy, self._path, content, self._config.policy_context)

    async def lock(self, stack: AsyncExitStack, timeout_seconds: float) -> OSError | None:
        """Hold the lock until `stack` exits. Return the error instead if the file cannot be replaced."""
        try:
            await stack.enter_async_context(atomic_file.lock_file(self._path, timeout_seconds))
        except OSError as error:
            return error
        return None

    async def plan(self, change: Change, targets: Sequence[Target]) -> EditPlan:
        """Return the edit for `change` without saving it. Raises EditError."""
        plan = await asyncio.to_thread(self._plan, change, targets)
        if plan.policy:  # The confirmation loads the saved file.
            self._policies_by_content[plan.new_content] = plan.policy
        return plan

    async def save(
        self, plan: EditPlan, change: Change, targets: Sequence[Target], lock_error: OSError | None
    ) -> None:
        """Write `plan` to the file. `lock_error` is the result of `lock`. Raises EditError."""
        if isinstance(lock_error, TimeoutError):
            raise PolicyBusyError(
                "The policy was not changed, because another edit holds its lock. Try again."
            )
        if plan.changes_file:
            await asyncio.to_thread(self._save, plan, change, targets, lock_error)

    def _load(self) -> Policy | None:
        with suppress(ConfigError):
            content = FileReader().read(self._path)
            return self._policies_by_content.get(content) or read_policy(
                self._path, content, self._config.policy_context
            )
        return None

    def _plan(self, change: Change, targets: Sequence[Target]) -> EditPlan:
        try:
            content = FileReader().read(self._path)
        except ConfigError as error:
            raise EditError(
                "The policy was not changed, because it cannot be read:", error.problems
            ) from None
        return plan_edit(self._path, content, self._config.policy_context, change, targets)

    def _save(
        self, plan: EditPlan, change: Change, targets: Sequence[Target], lock_error: OSError | None
    ) -> None:
        try:
            if lock_error:
                raise lock_error
            if not atomic_file.replace_file(self._path.resolve(), plan.old_content, plan.new_content):
                raise PolicyBusyError(
                    "The policy was not changed, because someone has just saved it. Try again."
                )
        except OSError as error:
            raise ReadOnlyError(
                f"The policy was not changed, because {self._path} cannot be written ({error.strerror}).",
                format_checkout_command(change, targets, self._config.path),
                atomic_file.format_patch(self._path, plan.old_content, plan.new_content),
            ) from None
        # A note is internal, and logs are shipped to other systems.
        terms = {key: value for key, value in change.terms.items() if key != "note"}
        for connector_id, selector in (
            (each.connector, change.narrow_selector(selector))
            for each in targets
            for selector in each.selectors
        ):
            self._log.info(
                "policy_edited",
                action=change.action,
                connector=connector_id,
                client_id=selector.format_values(),
                selector=selector.kind,
                terms={**terms, **({"only_for": selector.only_for} if selector.only_for else {})},
                hash=plan.policy_hash,
                problems=len(plan.problems),
            )
