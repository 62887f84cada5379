"""Publishes the webhook events of a change."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from gateway.approvals.edit_plan import EditPlan
from gateway.approvals.planner import ChangePlan
from gateway.policy.effective import EffectivePolicy
from gateway.state.events.decisions import compute_decision_digest, derive_decisions
from gateway.state.events.model import DecisionData
from gateway.state.store import StateError, Store


async def publish_decisions(store: Store, plan: ChangePlan, edit: EditPlan | None) -> None:
    """Publish an event for each connector whose decision the applied `plan` changed."""
    if store.outbox.is_enabled:
        # A full store still takes and confirms a block. `DecisionReconciler` publishes the event later.
        with suppress(StateError):
            await store.decisions.publish(await _list_changed_decisions(store, plan, edit))


async def _list_changed_decisions(
    store: Store, plan: ChangePlan, edit: EditPlan | None
) -> list[DecisionData]:
    old_policy, actor = plan.connectors.policy, plan.change.actor
    base = (edit and edit.policy) or old_policy.base
    new_policy = await asyncio.to_thread(EffectivePolicy, base, await store.blocks.list_active())
    connector_ids = [*(target.connector for target in plan.targets), *sorted(plan.change.included_ids)]
    previous_ids = {target.connector: target.row_ids - {target.connector} for target in plan.targets}
    old_decisions = derive_decisions(old_policy, connector_ids)
    return [
        replace(new, previous_ids=tuple(sorted(previous_ids.get(key, ()))), by=str(actor), via=actor.via)
        for key, new in derive_decisions(new_policy, connector_ids).items()
        if compute_decision_digest(new) != compute_decision_digest(old_decisions[key])
    ]
