"""Publishes the decisions that took effect without an event.

The cause is a policy file that was edited by hand or deployed, or an approval service that crashed, lost the
store or got no confirmation.
"""

import asyncio
import time
from collections.abc import Callable

from gateway.policy.effective import EffectivePolicy
from gateway.state.events.decisions import compute_decision_digest, derive_decisions
from gateway.state.events.model import ConnectorReset, DecisionData
from gateway.state.store import StateError, Store

POLL_SECONDS = 1.0
SETTLE_SECONDS = 15.0  # Longer than the approval service takes to publish the event with its author.
RECENT_SECONDS = 86400


class DecisionReconciler:
    def __init__(
        self, store: Store, get_policy: Callable[[], EffectivePolicy], on_error: Callable[[StateError], None]
    ) -> None:
        self._store, self._get_policy, self._on_error = store, get_policy, on_error
        self._reconciled_policy: EffectivePolicy | None = None
        self._latest_policy: EffectivePolicy | None = None
        self._changed_at = 0.0

    async def run(self) -> None:
        """Reconcile after each change of the effective policy, until cancelled."""
        while True:
            await self.poll_once()
            await asyncio.sleep(POLL_SECONDS)

    async def poll_once(self) -> None:
        policy, now = self._get_policy(), time.time()
        if policy is self._reconciled_policy or not self._store.outbox.is_enabled:
            return
        if policy is not self._latest_policy:
            self._latest_policy, self._changed_at = policy, now
        try:
            has_baseline = await self._store.decisions.has_baseline()
            if has_baseline and now < self._changed_at + SETTLE_SECONDS:
                return
            if not await self._is_served_everywhere(policy):
                return
            if not has_baseline:  # With `_reconciled_policy`, the store has lost its data.
                await self._store_baseline(self._reconciled_policy or policy)
            elif await self._publish_differences(policy, now - SETTLE_SECONDS):
                self._reconciled_policy = policy
        except StateError as error:
            self._on_error(error)

    async def _is_served_everywhere(self, policy: EffectivePolicy) -> bool:
        """During a rollout, replicas with different files would publish alternating events."""
        processes, revision = (
            await self._store.processes.list_running(),
            await self._store.blocks.get_revision(),
        )
        served = {(each.entries_hash, each.revision) for each in processes if not each.is_silent(time.time())}
        return served == {(policy.base.entries_hash, revision)} and policy is self._get_policy()

    async def _store_baseline(self, policy: EffectivePolicy) -> None:
        """Treat the existing decisions as published, so that a new webhook is not sent all of them."""
        decisions = await _derive_all_decisions(policy, set())
        if not await self._store.changes.list_records():
            # A command that runs before the first gateway has no store. Only `decided_at` records it.
            recent_ids = {
                connector_id
                for connector_id, entry in zip(
                    policy.base.connector_ids, policy.base.file.clients, strict=True
                )
                if entry.decided_at and entry.decided_at.timestamp() > time.time() - RECENT_SECONDS
            }
            decisions = [each for each in decisions if each.connector not in recent_ids]
        await self._store.decisions.store_baseline(decisions)

    async def _publish_differences(self, policy: EffectivePolicy, not_after: float) -> bool:
        """Return False if a difference remains, because an event after `not_after` may be newer."""
        published = await self._store.decisions.list_published()
        differences, is_complete = [], True
        for decision in await _derive_all_decisions(policy, set(published)):
            old = published.get(decision.connector)
            if not old or old.digest != compute_decision_digest(decision):
                differences.append(decision)
                is_complete &= not old or old.at <= not_after
        await self._store.decisions.publish(differences, not_after)
        return is_complete


async def _derive_all_decisions(policy: EffectivePolicy, published_ids: set[str]) -> list[DecisionData]:
    """Omit a connector that has no decision and is not in `published_ids`."""
    blocked_ids = (block.connector for block in policy.blocks if block.connector)
    connector_ids = sorted({*policy.base.entries_by_connector, *blocked_ids, *published_ids})
    decisions = await asyncio.to_thread(derive_decisions, policy.without_workspace_denials, connector_ids)
    return [
        each
        for each in decisions.values()
        if each.connector in published_ids or not isinstance(each, ConnectorReset)
    ]
