"""Decides which blocks a change adds and lifts. It does no I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.approvals.changes import Change, Target
from gateway.approvals.connector_list import ConnectorList
from gateway.policy.blocks import Block


class BlockEdit(NamedTuple):
    added: Sequence[Block] = ()
    lifted: Sequence[Block] = ()

    def apply_to(self, blocks: Sequence[Block]) -> list[Block]:
        lifted = set(self.lifted)
        return list({block.key: block for block in (*blocks, *self.added) if block not in lifted}.values())


def plan_blocks(connectors: ConnectorList, change: Change, targets: Sequence[Target]) -> BlockEdit:
    """Return the edit of the blocks. A partly lifted block is replaced by one for the remaining callers."""
    if change.action == "deny":
        return BlockEdit(added=list(_create_blocks(connectors, change, targets)))
    added, lifted = [], []
    for block in connectors.policy.blocks:
        if any(_is_selected(connectors, block, change, target) for target in targets):
            remainder = block.selector.remove_only_for(change.workspaces, change.subjects)
            if remainder != block.selector or not (change.is_narrowed or block.selector.only_for):
                lifted.append(block)
                added += [replace(block, selector=remainder)] if remainder and change.is_narrowed else []
    return BlockEdit(added, lifted)


def _create_blocks(connectors: ConnectorList, change: Change, targets: Sequence[Target]) -> Iterator[Block]:
    note, message = (
        text if isinstance(text := change.terms.get(key), str) else None for key in ("note", "message")
    )
    # A block replaces the one with the same key, and must not detach that from its connector.
    connector_ids_by_key = {block.key: block.connector for block in connectors.policy.blocks}
    for target in targets:
        connector_id = target.connector if target.is_whole else None
        for part in (part for selector in target.selectors for part in selector.split_values()):
            block = Block(change.narrow_selector(part), str(change.actor), connectors.now, note, message)
            yield replace(block, connector=connector_ids_by_key.get(block.key) or connector_id)


def _is_selected(connectors: ConnectorList, block: Block, change: Change, target: Target) -> bool:
    if any(map(block.selector.overlaps, target.selectors)):
        return True
    if not target.is_whole or block.connector or change.action != "reset":
        return target.is_whole and block.connector == target.connector
    # A reset also removes the connector's exceptions, such as the denial of one registration.
    entries = connectors.policy.base.entries_by_connector.get(target.connector, {}).values()
    row = connectors.find_client_row(block.selector.values[0]) if block.selector.kind == "id" else None
    return (row is not None and row.id in target.row_ids) or any(
        block.selector.overlaps(entry.selector) for entry in entries
    )
