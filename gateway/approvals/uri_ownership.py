"""Determines which connector a redirect URI belongs to. Any client can register another connector's URI."""

from collections.abc import Iterator, Sequence

from gateway.approvals.changes import Action
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.errors import AmbiguousReferenceError
from gateway.policy.redirects import canonicalize_uri, get_uri_host
from gateway.policy.selector import ClientSelector, unite_value_keys


def find_owner(connectors: ConnectorList, uris: ClientSelector, action: Action) -> ConnectorRow | None:
    """Return the one policy connector that `uris` name, if any. Raises AmbiguousReferenceError."""
    decisions = (connectors.policy.base.decide(each, connectors.now) for each in uris.iterate_identities())
    rows = [connectors.rows_by_id[each.connector] for each in decisions if each.connector]
    rows += (row for uri in uris.values for row in connectors.find_rows_with_uri(uri) if row.entries)
    rows = list(dict.fromkeys([row for row in rows if row.approval] or rows))
    equal = [row for row in rows if any(each.value_keys == uris.value_keys for each in row.selectors)]
    not_denied = [row for row in rows if row.approval and row.approval.state != "denied"]
    if action == "approve":  # A denied stranger may have listed the URIs of another.
        rows = [row for row in rows if unite_value_keys(row.selectors) <= uris.value_keys]
    owners = equal or not_denied or rows
    if len(owners) > 1:
        lines = (f"--connector {row.id}: {row.state}, {', '.join(row.redirect_uris)}" for row in owners)
        raise AmbiguousReferenceError(
            f"Nothing was changed, because several connectors list {uris}. Choose with:", lines
        )
    return owners[0] if owners else None


def find_covered_rows(
    connectors: ConnectorList, selectors: Sequence[ClientSelector], *, wildcard: bool
) -> Iterator[ConnectorRow]:
    """Yield the unlisted connectors whose URIs are all in `selectors`, or whose id fits a pattern there.

    A * in a URI may have been copied from a stranger's registration, so it needs `wildcard`.
    """
    known_keys = unite_value_keys(
        each.selector for each in connectors.policy.base.context.known_connectors.by_id.values()
    )
    uris = ClientSelector.from_redirect_uris(
        part.values[0]
        for selector in selectors
        for part in (selector.split_values() if selector.kind == "redirect_uris" else ())
        if wildcard or "*" not in part.values[0] or part.value_keys <= known_keys
    )
    hosts = {get_uri_host(canonicalize_uri(uri)) for uri in uris.values}
    for row in (row for host in hosts for row in connectors.find_rows_at_host(host)):
        registration = row.seen.caller.registration if row.seen else None
        row_uris = ClientSelector.from_redirect_uris(
            registration.redirect_uris if registration else row.redirect_uris
        )
        if not (row.entries or row.is_api_key) and uris.covers(row_uris):
            yield row
    for pattern in (selector for selector in selectors if selector.kind == "id_pattern"):
        for row in connectors.rows_by_id.values():
            if row.seen and not row.entries and pattern.matches(row.seen.caller):
                yield row


def list_denial_selectors(connectors: ConnectorList, row: ConnectorRow) -> Sequence[ClientSelector]:
    """Return the row's selectors without the redirect URIs that others have, unless it has no other."""
    base = connectors.policy.base
    other_products = [each for each in base.context.known_connectors.by_id.values() if each is not row.known]

    def is_shared(part: ClientSelector) -> bool:
        owner_id = base.decide(next(part.iterate_identities()), connectors.now).connector
        if row.entries:  # The callers that are counted under it must be refused, whoever copied their URI.
            return (
                owner_id is not None
                and owner_id != row.id
                and connectors.rows_by_id[owner_id].state != "denied"
            )
        is_registered = not row.known and any(
            each.id != row.id for each in connectors.find_rows_with_uri(part.values[0])
        )
        return bool(owner_id) or is_registered or any(each.selector.covers(part) for each in other_products)

    selectors = []
    for selector in row.selectors:
        parts = selector.split_values() if selector.kind == "redirect_uris" else ()
        own_uris = [part.values[0] for part in parts if not is_shared(part)]
        selectors.append(ClientSelector.from_redirect_uris(own_uris) if own_uris else selector)
    return selectors
