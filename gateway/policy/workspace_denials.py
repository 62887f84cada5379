"""The connectors that workspaces have turned off for themselves. No approver's change affects these denials.

A denial applies to the callers that are counted under its connector, so it covers every selector that the
connector has, now or later, and no other connector that only shares a redirect URI.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce

from msgspec import Struct

from gateway.auth.caller import Identity, Registration
from gateway.policy.connector_ids import derive_client_connector_id, is_policy_id
from gateway.policy.engine import Policy
from gateway.policy.selector import ClientSelector


class DeniedConnector(Struct, frozen=True, cache_hash=True):
    id: str
    """The connector's id at the time of the denial."""
    selectors: tuple[ClientSelector, ...]
    """Its selectors at that time and since, which identify it under any other id."""
    later_ids: tuple[str, ...] = ()
    """The other ids that it has had in the policy since."""

    def __post_init__(self) -> None:
        if not (self.selectors and all(selector.values for selector in self.selectors)):
            raise ValueError("selectors and their values must not be empty")

    def list_ids(self, policy: Policy) -> list[str]:
        """Return each id that its callers have or had. The first is its current id under `policy`."""
        identities = [identity for each in self.selectors for identity in _list_identities(each)]
        ids = [
            self.id,
            *self.later_ids,
            *map(policy.identify_connector, identities),
            *map(policy.context.known_connectors.identify_unlisted, identities),
        ]
        is_listed = policy.entries_by_connector.__contains__
        return sorted(
            (each for each in dict.fromkeys(ids) if each != derive_client_connector_id("")),
            key=lambda each: (not is_listed(each), is_policy_id(each)),
        )

    def merge(self, other: "DeniedConnector") -> "DeniedConnector":
        """Return this connector with the ids and the selectors of `other` too."""
        _, *later_ids = dict.fromkeys((self.id, *self.later_ids, other.id, *other.later_ids))
        selectors = dict.fromkeys((*self.selectors, *other.selectors))
        return DeniedConnector(self.id, tuple(selectors), tuple(later_ids))

    def merge_policy(self, policy: Policy) -> "DeniedConnector":
        """Return this connector with the id and the selectors that it has in `policy` too.

        If that is stored for each policy, only an edit that replaces both at once makes another connector.
        """
        ids = [self.id, *self.later_ids]
        for selector in self.selectors:
            # A wider pattern, or a stranger's entry that has one of the redirect URIs, is another connector.
            owner_ids = set(map(policy.identify_connector, _list_identities(selector)))
            ids += sorted(owner_ids & policy.find_listing_connectors(selector))
        listed = (
            DeniedConnector(each, selectors)
            for each in dict.fromkeys(ids)
            if (selectors := tuple(_iterate_own_selectors(policy, each)))
        )
        return reduce(DeniedConnector.merge, listed, self)


DeniedConnectors = frozenset[DeniedConnector]


class DenialIndex:
    """The denials in force. It is updated in place, so the cost of a change is independent of its size."""

    def __init__(self) -> None:
        self.by_workspace: dict[str, DeniedConnectors] = {}
        self.claim_paths: frozenset[str] = frozenset()
        """The claims that any denial has depended on."""
        self.update_count = 0

    def set_workspace(self, workspace: str, connectors: DeniedConnectors) -> None:
        self.update_count += 1
        if connectors:
            self.by_workspace[workspace] = connectors
        else:
            self.by_workspace.pop(workspace, None)
        self.claim_paths = self.claim_paths.union(
            *(selector.claim_paths for each in connectors for selector in each.selectors)
        )
        vars(self).pop("all_connectors", None)

    @cached_property
    def all_connectors(self) -> DeniedConnectors:
        return DeniedConnectors().union(*self.by_workspace.values())


class DenialMatcher:
    """Matches callers against the denials of one workspace, under one policy."""

    __slots__ = ("_ids", "_known_connectors", "_patterns", "has_redirect_uris")

    def __init__(self, policy: Policy, connectors: Iterable[DeniedConnector]) -> None:
        selectors = {selector for each in connectors for selector in each.selectors}
        self.has_redirect_uris = any(selector.kind == "redirect_uris" for selector in selectors)
        self._ids = {connector_id for each in connectors for connector_id in each.list_ids(policy)}
        self._known_connectors = policy.context.known_connectors
        self._patterns = [
            each for each in selectors if each.kind == "claims" or any("*" in value for value in each.values)
        ]
        """The selectors whose callers have no id in common once the policy stops listing them."""

    def matches(self, identity: Identity, policy_id: str | None) -> bool:
        """`policy_id` is the policy connector that `identity` is counted under."""
        return (
            policy_id in self._ids
            or derive_client_connector_id(identity.client_id) in self._ids
            or (identity.registration and self._known_connectors.identify_unlisted(identity)) in self._ids
            or any(selector.matches(identity) for selector in self._patterns)
        )


def _iterate_own_selectors(policy: Policy, connector_id: str) -> Iterator[ClientSelector]:
    """Yield the connector's selectors, without the values whose callers are counted under another."""
    for selector in policy.list_selectors(connector_id):
        pairs = zip(selector.split_values(), selector.iterate_identities(), strict=True)
        parts = [part for part, each in pairs if policy.identify_connector(each) == connector_id]
        if parts:
            yield replace(selector, values=tuple(value for part in parts for value in part.values))


def _list_identities(selector: ClientSelector) -> Sequence[Identity]:
    """Return an identity with all the redirect URIs of `selector`, if it has any, and one for each value."""
    identities = list(selector.iterate_identities())
    if selector.kind == "redirect_uris":
        identities.insert(0, Identity("", "user", None, {}, None, Registration(selector.values)))
    return identities
