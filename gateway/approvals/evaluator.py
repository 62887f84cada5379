"""Decides the connectors' records under one policy, and caches the results for the next connector list.

The cache's key is a value, so a change reuses the decisions of the served policy, and the pages after it
reuse those that the change computed for its result.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import cast

from gateway.auth.caller import Identity
from gateway.policy.connector_ids import CLIENT_PREFIX, is_policy_id
from gateway.policy.decision import Decision
from gateway.policy.effective import EffectivePolicy
from gateway.state.connectors.records import ClientRecord, ConnectorSummary

_USER_CLAIMS = frozenset({"sub", "email"})


@dataclass(frozen=True)
class DecisionCache:
    """A value that starts with a summary is valid only for that summary."""

    by_record_id: dict[str, tuple[ConnectorSummary, Decision, str]] = field(default_factory=dict)
    by_connector_id: dict[str, Decision] = field(default_factory=dict)
    """For the policy's connectors whose decision depends on no record."""
    hosts_by_connector_id: dict[str, tuple[ConnectorSummary, tuple[str, ...]]] = field(default_factory=dict)
    """The hosts of a connector's redirect URIs."""


class RecordEvaluator:
    """What the rows of a list share. It refers to no row, because collecting that cycle would stall calls."""

    def __init__(
        self, policy: EffectivePolicy, now: float, clients: dict[str, ClientRecord], record_count: int
    ) -> None:
        self.policy, self.now, self._clients = policy, now, clients
        self.cache = _get_decision_cache(policy, now, record_count)
        self._user_claims = _USER_CLAIMS.union(policy.base.context.workspace_claims)

    def find_listed_clients(self, connector_id: str) -> list[Identity]:
        """Return those of `clients` that have called as this connector, or have its redirect URIs."""
        return self._listed_clients_by_connector.get(connector_id, []) if self._clients else []

    def get_client_identity(self, client_id: str) -> Identity | None:
        if not (client := self._clients.get(client_id)):
            return None
        workspace = self.policy.base.context.only_workspace
        return Identity(client_id, client.kind, workspace, {}, None, client.registration)

    def get_shared_identity(self, summary: ConnectorSummary) -> Identity:
        """Return the record's latest caller, without what differs between the connector's users."""
        caller = summary.caller
        if caller.kind != "user":  # An API key has one workspace and one subject.
            return caller
        client_id = caller.client_id if summary.client_count <= 1 or not caller.registration else ""
        claims = caller.claims and {
            path: values for path, values in caller.claims.items() if path not in self._user_claims
        }
        return Identity(
            client_id, "user", self.policy.base.context.only_workspace, claims, None, caller.registration
        )

    def decide_record(self, summary: ConnectorSummary) -> Decision:
        """Return the decision for the shared identity of `summary`."""
        return self.evaluate_record(summary)[1]

    def evaluate_record(self, summary: ConnectorSummary) -> tuple[ConnectorSummary, Decision, str]:
        """Return `summary`, its decision, and the id of the connector that the policy counts it under."""
        cached = self.cache.by_record_id.get(summary.id)
        if cached is None or cached[0] is not summary:
            decision = self.policy.decide(self.get_shared_identity(summary), self.now)
            cached = self.cache.by_record_id[summary.id] = (
                summary,
                decision,
                self._identify_record(summary, decision),
            )
        return cached

    def _identify_record(self, summary: ConnectorSummary, decision: Decision) -> str:
        base = self.policy.base
        if decision.connector and decision.connector in base.entries_by_connector:
            return decision.connector
        if is_policy_id(summary.id) or (summary.id.startswith(CLIENT_PREFIX) and summary.caller.registration):
            return base.context.known_connectors.identify_unlisted(summary.caller)
        return summary.id

    @cached_property
    def _listed_clients_by_connector(self) -> dict[str, list[Identity]]:
        identities_by_connector = defaultdict(list)
        for client_id in list_named_client_ids(self.policy):
            if (identity := self.get_client_identity(client_id)) and identity.registration:
                # Without its id, the client is counted under the connector that has its redirect URIs.
                anonymous = Identity("", "user", None, {}, None, identity.registration)
                for connector_id in {
                    self.policy.base.identify_connector(each) for each in (identity, anonymous)
                }:
                    identities_by_connector[connector_id].append(identity)
        return identities_by_connector


def list_named_client_ids(policy: EffectivePolicy) -> set[str]:
    blocked_ids = (block.selector.values[0] for block in policy.blocks if block.selector.kind == "id")
    return {*(entry.id for entry in policy.base.file.clients if entry.id), *blocked_ids}


def _get_decision_cache(policy: EffectivePolicy, now: float, record_count: int) -> DecisionCache:
    """Return the cache of `policy`. It is emptied if evicted records outnumber a non-zero `record_count`."""
    base, day = policy.base, int(now // 86400)  # An approval expires only at the end of a UTC day.
    # Only validation reads `tool_scopes` and `row_paths`, which are unhashable.
    claims = tuple(base.context.workspace_claims)
    context = base.context._replace(tool_scopes=None, row_paths=(), workspace_claims=claims)
    # The outline of a file that does not load has no `content`.
    cache = _get_cache(
        day, base.content or base, cast(Hashable, context), frozenset(policy.blocks), *policy.deferred
    )
    if len(cache.by_record_id) > 2 * record_count > 0:
        cache.by_record_id.clear()
        cache.hosts_by_connector_id.clear()
    return cache


@lru_cache(maxsize=2)  # The policies before and after a change.
def _get_cache(*_key: Hashable) -> DecisionCache:
    return DecisionCache()
