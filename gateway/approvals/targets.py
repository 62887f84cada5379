"""Resolves each reference of a change to a connector id and selectors."""

from collections.abc import Sequence

from gateway.approvals import lookup, uri_ownership
from gateway.approvals.changes import Change, Reference, Target, validate_selector
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.errors import EditError
from gateway.approvals.new_ids import IdAllocator
from gateway.policy.connector_ids import POLICY_ID
from gateway.policy.known_connectors import KnownConnector
from gateway.policy.selector import ClientSelector, unite_value_keys


def resolve_targets(connectors: ConnectorList, change: Change) -> list[Target]:
    """Return one target for each of `change.references`. Raises EditError."""
    resolver = _Resolver(connectors, change)
    targets = [resolver.resolve_reference(reference) for reference in change.references]
    for selector in (change.narrow_selector(each) for target in targets for each in target.selectors):
        validate_selector(selector, "approved" if change.action == "approve" else "denied")
        for key, message in connectors.policy.base.context.find_unmatchable_keys(selector):
            if change.action != "reset":
                raise EditError(f"{key}: {message}")
    return targets


class _Resolver:
    def __init__(self, connectors: ConnectorList, change: Change) -> None:
        self._connectors, self._change, self._base = connectors, change, connectors.policy.base
        self._id_allocator = IdAllocator(connectors, change)

    def resolve_reference(self, reference: Reference) -> Target:
        if reference.policy_id is not None and not POLICY_ID.fullmatch(reference.policy_id):
            raise EditError(
                "connector: write up to 64 lower-case letters, digits, dots, dashes and underscores."
            )
        uris = ClientSelector.from_redirect_uris(reference.redirect_uris)
        if uris.values:
            validate_selector(uris)
        if reference.text is None:
            return self._resolve_uris(reference, uris)
        row, client = lookup.find_text(self._connectors, reference.text, reference.kind)
        if row and not client:
            lookup.check_former_client_id(row, reference.text)
            return self._resolve_row(reference, row, uris)
        return self._resolve_selectors(
            reference, row, [each for each in (client, uris) if each and each.values]
        )

    def _resolve_uris(self, reference: Reference, uris: ClientSelector) -> Target:
        if not uris.values:
            raise EditError("Name a connector or a redirect URI.")
        if reference.policy_id:
            return self._resolve_selectors(reference, None, [uris])
        owner = uri_ownership.find_owner(self._connectors, uris, self._change.action)
        if owner and self._change.is_narrowed:
            # A workspace's denial covers the whole connector, whichever of its URIs the approver gave.
            return self._resolve_row(reference, owner, uris)
        return self._resolve_selectors(reference, owner, [uris])

    def _resolve_selectors(
        self, reference: Reference, owner: ConnectorRow | None, selectors: Sequence[ClientSelector]
    ) -> Target:
        """Return the target for `selectors` only, even if their `owner` has others."""
        rows = uri_ownership.find_covered_rows(self._connectors, selectors, wildcard=reference.wildcard)
        return self._build_target(reference, owner, selectors, [*rows])

    def _resolve_row(self, reference: Reference, row: ConnectorRow, uris: ClientSelector) -> Target:
        """Return the target for all the selectors of `row`, and for `uris`."""
        connectors, action = self._connectors, self._change.action
        # A reset of a policy connector removes its own entries, whoever shares their URIs.
        keeps_shared_uris = action == "approve" or (action == "reset" and row.entries)
        selectors = (
            row.selectors if keeps_shared_uris else uri_ownership.list_denial_selectors(connectors, row)
        )
        selectors = _add_uris(selectors, uris, keeps_covered_uris=bool(row.entries))
        rows = [row, *uri_ownership.find_covered_rows(connectors, [uris], wildcard=reference.wildcard)]
        owner = row
        if row.known:
            # These are its registrations that no approval can cover.
            covered_rows = uri_ownership.find_covered_rows(connectors, selectors, wildcard=False)
            rows += (each for each in covered_rows if not each.known)
            if action == "approve":
                owner = lookup.find_listed_product(connectors, row.known) or row
        return self._build_target(reference, owner, selectors, rows, row.known)

    def _build_target(
        self,
        reference: Reference,
        owner: ConnectorRow | None,
        selectors: Sequence[ClientSelector],
        named_rows: Sequence[ConnectorRow],
        known: KnownConnector | None = None,
    ) -> Target:
        """`owner` is the connector that has `selectors` now, and `known` the product that was named."""
        rows, rows_by_id = [owner, *named_rows], self._connectors.rows_by_id
        if reference.policy_id and owner and owner.entries and owner.id != reference.policy_id:
            raise EditError(
                f"Nothing was changed, because it belongs to {owner.label}. Rename that in the policy file."
            )
        if reference.policy_id and reference.policy_id in self._base.entries_by_connector:
            owner = rows_by_id[reference.policy_id]
        row_ids = frozenset(row.id for row in (owner, *rows) if row and row.id in rows_by_id)
        if owner and owner.entries:
            own_keys, keys = unite_value_keys(owner.selectors), unite_value_keys(selectors)
            return Target(
                owner.id, tuple(selectors), row_ids, own_keys <= keys, not keys <= own_keys, owner.name
            )
        known = known or self._base.context.known_connectors.find_product(selectors[0])
        connector_id = self._id_allocator.allocate_id(reference, selectors[0], owner, known)
        return Target(connector_id, tuple(selectors), row_ids, name=known.name if known else None)


def _add_uris(
    selectors: Sequence[ClientSelector], uris: ClientSelector, *, keeps_covered_uris: bool
) -> Sequence[ClientSelector]:
    """Add `uris` to the first selector of URIs, because one entry must list all of a registration's."""
    if not uris.values:
        return selectors
    first = next((each for each in selectors if each.kind == uris.kind), None)
    if first is None:
        return [*selectors, uris]
    own_uris = (
        part.values[0] for part in first.split_values() if keeps_covered_uris or not uris.covers(part)
    )
    merged = ClientSelector.from_redirect_uris([*own_uris, *uris.values])
    return [merged if each is first else each for each in selectors]
