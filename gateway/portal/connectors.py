"""What the public pages may know of a connector: its identity, its redirect hosts and its outcome.

The identity has no workspace or user, so a denial that is limited to either is never revealed.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from gateway.auth.caller import Identity, Registration
from gateway.policy.connector_ids import KNOWN_PREFIX, URI_PREFIX
from gateway.policy.decision import Code
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from gateway.policy.redirects import get_uri_host, is_native_uri, is_public_https_uri
from gateway.state.connectors.records import ConnectorSummary

MAX_HOSTS = 10

Outcome = Literal["pending", "approved", "expired", "denied"]

_DNS_NAME = re.compile(r"([a-z0-9_-]+\.)+[a-z][a-z0-9-]*")
_OUTCOMES: dict[Code, Outcome] = {
    "approved": "approved",
    "outside_workspaces": "approved",
    "other_workspace": "approved",
    "expired": "expired",
    "denied": "denied",
    "blocked": "denied",
}


class Connector(NamedTuple):
    caller: Identity
    hosts: tuple[str, ...]
    """The hosts that an applicant must all prove. Empty if DNS cannot prove the connector."""


def describe_connector(policy: Policy, summary: ConnectorSummary) -> Connector:
    caller, selectors = summary.caller, policy.list_selectors(summary.id)
    uri_selectors = [selector for selector in selectors if selector.kind == "redirect_uris"]
    # A pending or denied entry also matches a stranger with one of its URIs, who may be the latest caller.
    if uri_selectors:
        uris = [uri for selector in uri_selectors for uri in selector.values]
        # With all of the entry's URIs, the identity has the connector's own id once the entry is removed.
        literal_uris = tuple(uri.replace("*", "_") for uri in uri_selectors[0].values)
        identity = Identity("", "user", None, {}, None, Registration(literal_uris))
        return Connector(identity, _list_provable_hosts(uris))
    has_many_clients, registration = summary.client_count > 1, caller.registration
    is_grouped_by_uris = summary.id.startswith((KNOWN_PREFIX, URI_PREFIX))
    user_claims = {"sub", "email", *policy.context.workspace_claims}
    identity = Identity(
        "" if has_many_clients and is_grouped_by_uris else caller.client_id,
        caller.kind,
        None,
        {path: values for path, values in caller.claims.items() if path not in user_claims},
        None,
        registration
        and Registration(
            registration.redirect_uris,
            registration.grant_types,
            registration.verified,
            overflow_uris=registration.overflow_uris,
        ),
    )
    # The latest caller may be a stranger who has registered only the product's loopback URI.
    if product := policy.context.known_connectors.by_id.get(summary.id):
        return Connector(identity, _list_provable_hosts(product.redirect_uris))
    # Under a pattern or a claim, one client's redirect URIs are not those of the whole connector.
    has_own_uris = is_grouped_by_uris or (
        not has_many_clients and all(each.kind == "id" for each in selectors)
    )
    if registration and registration.overflow_uris == () and has_own_uris:
        return Connector(identity, _list_provable_hosts(registration.redirect_uris))
    return Connector(identity, ())


def get_connector_label(policy: Policy, connector_id: str) -> str:
    """Return a name that the connector did not choose itself, or else its host or its id."""
    if product := policy.context.known_connectors.by_id.get(connector_id):
        return product.name
    names = (entry.name for entry in policy.get_identifying_entries(connector_id).values() if entry.name)
    return next(names, None) or connector_id.rpartition(":")[2].partition("~")[0] or connector_id


def get_outcome(policy: EffectivePolicy, caller: Identity, now: float) -> tuple[Outcome, str | None]:
    """Return the connector's outcome under `policy`, and the approver's message."""
    decision = policy.without_workspace_denials.decide(caller, now)
    outcome, message = _OUTCOMES.get(decision.code, "pending"), decision.message
    if outcome == "approved":  # A live decision has no message.
        entries = policy.base.find_matching_entries(caller).values()
        message = next(
            (entry.message for entry in entries if entry.state == "approved" and entry.message), None
        )
    return outcome, message


def _list_provable_hosts(uris: Sequence[str]) -> tuple[str, ...]:
    """Return the hosts of the web URIs in `uris`, or none if any of them cannot have a TXT record."""
    web_uris = [uri for uri in uris if not is_native_uri(uri)]
    hosts = sorted(set(map(get_uri_host, web_uris)))
    are_provable = all(map(is_public_https_uri, web_uris)) and all(map(_DNS_NAME.fullmatch, hosts))
    return tuple(hosts) if are_provable and len(hosts) <= MAX_HOSTS else ()
