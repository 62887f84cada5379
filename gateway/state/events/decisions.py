"""Derives decision events from the effective policy, and stores the last one published for each connector.

An event is about a whole connector. A denial of some workspaces, users or registrations is therefore none.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import NamedTuple
from uuid import uuid4

from gateway.policy.effective import EffectivePolicy
from gateway.policy.restrictions import RESTRICTION_FIELDS
from gateway.policy.selector import ClientSelector
from gateway.state.backends.base import NEVER_EXPIRES, Address, Backend, Row, Table
from gateway.state.encoding import Decoder, encode_json
from gateway.state.events.model import ConnectorApproved, ConnectorDenied, ConnectorReset, DecisionData
from gateway.state.events.outbox import ROWS_PER_OPERATION, Outbox

RESET_RETENTION_SECONDS = 86400

_TABLE = Table("published_decisions", limit=200_000)
_BASELINE_KEY = b":baseline"  # No policy id has a colon.
# An allowlist, so that `note` and any key added later stay internal.
_APPROVAL_KEYS = {"id", "id_pattern", "claims", "redirect_uris", "machine", "native"} | {
    field.entry_path[0] for field in RESTRICTION_FIELDS.values()
}


def derive_decisions(policy: EffectivePolicy, connector_ids: Iterable[str]) -> dict[str, DecisionData]:
    """Return the event that describes the current state of each connector."""
    blocks = {each.connector: each for each in policy.blocks if not each.selector.only_for}
    decisions: dict[str, DecisionData] = {}
    for connector in connector_ids:
        all_entries = policy.base.entries_by_connector.get(connector, {}).values()
        name = next((entry.name for entry in all_entries if entry.name), None)
        entries = [entry for entry in all_entries if not entry.only_for]
        selectors = policy.base.list_selectors(connector) if entries else []
        allowed = {selector for selector in selectors if not _is_denied(policy, selector)}
        approvals = [each for each in entries if each.state == "approved" and each.selector in allowed]
        if connector in blocks or (selectors and not allowed):
            messages = [each.message for each in entries if each.state == "denied"]
            messages += [blocks[connector].message] if connector in blocks else []
            message = next(filter(None, messages), None)
            decisions[connector] = ConnectorDenied(connector=connector, name=name, message=message)
        elif approvals:
            dumps = (
                each.model_dump(mode="json", include=_APPROVAL_KEYS, exclude_defaults=True)
                for each in approvals
            )
            decisions[connector] = ConnectorApproved(
                connector=connector, name=name, approvals=tuple(sorted(dumps, key=encode_json))
            )
        else:
            decisions[connector] = ConnectorReset(connector=connector, name=name)
    return decisions


def _is_denied(policy: EffectivePolicy, selector: ClientSelector) -> bool:
    return all(policy.decide(each, 0).code in ("denied", "blocked") for each in selector.iterate_identities())


def compute_decision_digest(decision: DecisionData) -> str:
    """Return a digest that changes only with the connector's state or the terms of its approval."""
    return sha256(encode_json([decision.__struct_config__.tag, decision.approvals])).hexdigest()[:16]


class PublishedDecision(NamedTuple):
    digest: str
    at: float


_DECODER = Decoder(PublishedDecision)


class DecisionPublisher:
    def __init__(self, backend: Backend, outbox: Outbox) -> None:
        self._backend, self._outbox = backend, outbox

    async def list_published(self) -> dict[str, PublishedDecision]:
        rows = await self._backend.get_rows(_TABLE)
        return {
            key.decode(): published
            for key, value in rows.items()
            if (published := _DECODER.try_decode(value))
        }

    async def has_baseline(self) -> bool:
        return await self._backend.get(_TABLE, _BASELINE_KEY) is not None

    async def store_baseline(self, decisions: Sequence[DecisionData]) -> None:
        """Store `decisions` as published, without events. A connector that has a row keeps it."""
        await self._update_in_chunks(decisions, None)
        await self._backend.put(_TABLE, _BASELINE_KEY, Row(b"true", NEVER_EXPIRES))

    async def publish(self, decisions: Sequence[DecisionData], not_after: float = NEVER_EXPIRES) -> None:
        """Publish each decision, unless its connector's last one is equal or is later than `not_after`."""
        await self._update_in_chunks(decisions, not_after)

    async def _update_in_chunks(self, decisions: Sequence[DecisionData], not_after: float | None) -> None:
        for start in range(0, len(decisions), ROWS_PER_OPERATION):
            chunk = decisions[start : start + ROWS_PER_OPERATION]
            by_address = {(_TABLE, each.connector.encode()): each for each in chunk}
            compute_rows = partial(self._compute_rows, by_address, not_after)
            await self._backend.update_rows(uuid4().hex, list(by_address), compute_rows)

    def _compute_rows(
        self,
        decisions: Mapping[Address, DecisionData],
        not_after: float | None,
        stored: Mapping[Address, bytes],
    ) -> dict[Address, Row]:
        """`not_after` is None for the baseline."""
        rows: dict[Address, Row] = {}
        for address, decision in decisions.items():
            old, digest = _DECODER.try_decode(stored.get(address, b"")), compute_decision_digest(decision)
            if old and (not_after is None or old.digest == digest or old.at > not_after):
                continue
            at = 0.0
            if not_after is not None:
                # A connector's timestamps increase even if the clocks of two hosts differ.
                at = max(time.time(), old.at + 0.001 if old else 0)
                rows |= self._outbox.build_rows(decision, at)
            expires = at + RESET_RETENTION_SECONDS if isinstance(decision, ConnectorReset) else NEVER_EXPIRES
            rows[address] = Row(encode_json(PublishedDecision(digest, at)), expires)
        return rows
