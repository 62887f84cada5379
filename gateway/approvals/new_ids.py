"""Chooses the policy id of a connector that has no entry yet."""

from itertools import chain, count

from gateway.approvals.changes import Change, Reference
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.policy.connector_ids import create_selector_slug, create_slug, derive_selector_id, is_policy_id
from gateway.policy.known_connectors import KnownConnector
from gateway.policy.selector import ClientSelector


class IdAllocator:
    """Create one for each change, so that two of its targets never get the same new id."""

    def __init__(self, connectors: ConnectorList, change: Change) -> None:
        policy, self._summaries = connectors.policy, connectors.summaries
        self._policy, self._change = policy, change
        self._used_ids = {*policy.base.entries_by_connector, *(block.connector for block in policy.blocks)}

    def allocate_id(
        self,
        reference: Reference,
        selector: ClientSelector,
        row: ConnectorRow | None,
        known: KnownConnector | None,
    ) -> str:
        connector_id = (
            reference.policy_id
            or self._find_former_id(reference, selector, row)
            or self._choose_unused_id(selector, known)
        )
        self._used_ids.add(connector_id)
        return connector_id

    def _find_former_id(
        self, reference: Reference, selector: ClientSelector, row: ConnectorRow | None
    ) -> str | None:
        """Return the id that the connector has in a block, or by which it was named, if no entry has it."""
        row_ids = (row.id, *(summary.id for summary in row.summaries)) if row else ()
        ids = [each for each in row_ids if each == reference.text and is_policy_id(each)]
        ids += (
            each.connector
            for each in self._policy.blocks
            if each.connector and each.selector.overlaps(selector)
        )
        return next((each for each in ids if each not in self._policy.base.entries_by_connector), None)

    def _choose_unused_id(self, selector: ClientSelector, known: KnownConnector | None) -> str:
        name, slug = self._change.terms.get("name"), create_selector_slug(selector)
        context, fallback_id = self._policy.base.context, derive_selector_id(selector)
        known_ids = {
            each.id for each in context.known_connectors.by_id.values() if context.reads_registrations
        }
        # A stranger must not take the id that a product, or its host's real connector, would get.
        is_usable = slug not in known_ids and (self._change.action == "approve" or selector.values == (slug,))
        candidates = chain(
            (
                known.id if known else None,
                create_slug(name) if isinstance(name, str) else None,
                slug if is_usable else None,
                fallback_id,
            ),
            (f"{fallback_id}-{number}" for number in count(2)),
        )
        # Usage and history are stored by id, so a connector must not take the former id of another.
        foreign_ids = {
            each.id
            for each in self._summaries
            if is_policy_id(each.id) and not selector.unnarrowed.matches(each.caller)
        }
        used_ids = self._used_ids | (foreign_ids - {known and known.id})
        return next(each for each in candidates if each and each not in used_ids)
