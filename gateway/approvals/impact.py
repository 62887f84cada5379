"""Rejects a change that would affect a connector that it does not name, or leave the named one refused."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from msgspec import structs

from gateway.approvals import formatters
from gateway.approvals.changes import Change, Target
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.errors import EditError, OtherConnectorsError
from gateway.auth.caller import Identity
from gateway.policy.blocks import Block
from gateway.policy.decision import Decision, Denied
from gateway.policy.effective import EffectivePolicy
from gateway.policy.index import SelectorIndex
from gateway.policy.selector import ClientSelector


def reject_if_still_denied(
    connectors: ConnectorList, after: EffectivePolicy, change: Change, targets: Sequence[Target]
) -> None:
    """Raise EditError if `after` refuses all the callers of a target, through a rule that selects more.

    Such a change would restore no access, and would only lift the block that guards against a rollback.
    """
    for target in targets:
        identities = [
            variant
            for selector in target.selectors
            for identity in _list_identities(connectors, selector)
            for variant in _iterate_variants(identity, change.workspaces, change.subjects)
        ]
        if identities and all(
            after.decide(each, connectors.now).code in ("denied", "blocked") for each in identities
        ):
            rules = [
                f"clients[{index}], of the connector {after.base.connector_ids[index]}: {entry.selector}"
                for index, entry in after.base.find_matching_entries(identities[0]).items()
                if entry.state == "denied"
            ]
            blocks = map(formatters.format_block, after.find_blocks(identities[0], connectors.now))
            names = ", ".join(map(str, target.selectors))
            message = f"Nothing was changed, because {names} would still be refused. First approve or reset:"
            raise EditError(message, rules or blocks)


def _list_identities(connectors: ConnectorList, selector: ClientSelector) -> list[Identity]:
    recorded = connectors.evaluator.get_client_identity(selector.values[0]) if selector.kind == "id" else None
    return [recorded] if recorded else list(selector.iterate_identities())


def reject_other_effects(
    connectors: ConnectorList,
    after: EffectivePolicy,
    change: Change,
    targets: Sequence[Target],
    lifted: Sequence[Block],
) -> None:
    """Raise OtherConnectorsError if `after` treats a connector differently that was not named or included."""
    before = connectors.policy
    named_ids = {each for target in targets for each in (target.connector, *target.row_ids)}
    if change.action == "reset":  # An id that only a block has names the unlisted rows that the block denies.
        block_ids = {target.connector for target in targets if not target.row_ids}
        uris = (block.selector.values[0] for block in lifted if block.connector in block_ids)
        named_ids |= {row.id for uri in uris for row in connectors.find_rows_with_uri(uri) if not row.entries}
    selectors = [selector for target in targets for selector in target.selectors]
    selectors += (block.selector for block in lifted)
    selectors += (block.selector for block in after.blocks if block.connector in named_ids)
    for connector_id in named_ids:
        selectors += (
            each.selector for each in before.base.entries_by_connector.get(connector_id, {}).values()
        )
    touched = SelectorIndex(selectors)
    # A connector's scoped denials reach whoever shares a selector that it gains.
    scoped_denials = {
        (each.workspaces, each.subjects) for each in selectors if each.only_for and change.action != "deny"
    }
    effects = {
        block.connector: f"{block.connector} would lose its block on {block.selector}."
        for block in lifted
        if block.connector and block.connector in before.base.entries_by_connector
    }
    for row in (each for each in connectors.rows_by_id.values() if each.id not in named_ids):
        for identity in filter(touched.find_candidates, row.list_identities()):
            for old, new in _iterate_changed_decisions(connectors, after, identity, change, scoped_denials):
                if not (old.connector in named_ids and _is_keyless_denial(row)):
                    effects[row.id] = formatters.format_effect(row, old, new)
    if effects := {key: text for key, text in effects.items() if key not in named_ids | change.included_ids}:
        raise OtherConnectorsError(effects)


def _iterate_changed_decisions(
    connectors: ConnectorList,
    after: EffectivePolicy,
    identity: Identity,
    change: Change,
    scoped_denials: Iterable[tuple[Sequence[str], Sequence[str]]],
) -> Iterator[tuple[Decision, Decision]]:
    """Yield each old and new decision that differ. Within `scoped_denials`, only live access counts."""
    own_only_for = change.workspaces, change.subjects
    for only_for in (*scoped_denials, own_only_for):
        for variant in _iterate_variants(identity, *only_for):
            old, new = (
                connectors.policy.decide(variant, connectors.now),
                after.decide(variant, connectors.now),
            )
            if _get_access(old) != _get_access(new) and (
                only_for == own_only_for or "live" in (old.mode, new.mode)
            ):
                yield old, new


def _iterate_variants(
    identity: Identity, workspaces: Sequence[str | None], subjects: Sequence[str | None]
) -> Iterator[Identity]:
    """Yield `identity` as each of `subjects` in each of `workspaces`."""
    # Every URI denial matches a registration whose URIs were discarded, so it could obstruct them all.
    if identity.registration and identity.registration.overflow_uris is None:
        return
    has_workspaces = workspaces and identity.kind == "user"  # An API key has only its own.
    for workspace, subject in product(
        workspaces if has_workspaces else [identity.workspace], subjects or [None]
    ):
        yield structs.replace(identity, workspace=workspace, subject=subject)


def _get_access(decision: Decision) -> object:
    return None if isinstance(decision, Denied) else (decision.mode, decision.restrictions, decision.machine)


def _is_keyless_denial(row: ConnectorRow) -> bool:
    """Return whether the row has only denials without `connector`, as one of another connector's URI may."""
    return bool(row.entries) and all(
        each.state == "denied" and not each.connector for each in row.entries.values()
    )
