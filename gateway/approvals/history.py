"""Writes change records to the state store, and selects those of a connector."""

import asyncio
import heapq
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from gateway.approvals import formatters
from gateway.approvals.changes import Actor, Change, Target
from gateway.approvals.connector_row import ConnectorRow
from gateway.common.folding import fold_text
from gateway.policy.engine import Policy
from gateway.policy.index import SelectorIndex
from gateway.state.change_log import ChangeRecord
from gateway.state.store import Store


def create_record(actor: Actor, **fields: Any) -> ChangeRecord:
    """Return the record of a change that `actor` has just made."""
    return ChangeRecord(at=time.time(), by=actor.name, verified=actor.verified, via=actor.via, **fields)


async def record_change(
    store: Store, change: Change, targets: Sequence[Target], policy_hash: str | None
) -> None:
    """Store one record for each selector of `targets`. Raises StateError."""
    revisions = list(change.application_revisions)
    for target in targets:
        name = change.terms.get("name") or target.name
        for selector in target.selectors:
            record = create_record(
                change.actor,
                action=change.action,
                selector=change.narrow_selector(selector),
                terms={**change.terms, **({"applications": revisions} if revisions else {})},
                policy_hash=policy_hash,
                connector=target.connector,
                name=name if isinstance(name, str) else None,
            )
            await store.changes.add(record)


async def list_all_records(store: Store) -> list[ChangeRecord]:
    """Return the approvers' and the workspaces' changes, newest first. Raises StateError."""
    lists = await store.changes.list_records(), await store.workspace_changes.list_records()
    return await asyncio.to_thread(list, heapq.merge(*lists, key=attrgetter("at"), reverse=True))


def select_connector_records(records: Sequence[ChangeRecord], row: ConnectorRow) -> list[ChangeRecord]:
    """Return the records that have one of the row's ids, or whose selector matches one of its callers."""
    ids = {row.id, *(summary.id for summary in row.summaries)}
    keys = {key for selector in row.selectors for key in selector.value_keys}
    # Only a pattern needs matching, and a record of release 0.2.0 has no id.
    patterns = [record for record in records if "*" in record.selector.values[0] or not record.connector]
    index = SelectorIndex([record.selector.unnarrowed for record in patterns])
    matched = {
        id(patterns[position]) for each in row.list_identities() for position in index.find_matches(each)
    }
    return [
        record
        for record in records
        if record.connector in ids or id(record) in matched or not keys.isdisjoint(record.selector.value_keys)
    ]


def name_records(records: Sequence[ChangeRecord], policy: Policy) -> list[ChangeRecord]:
    """Return `records` with each connector's current name, and with its id where a record has none."""
    named_records = []
    for record in records:
        identities = () if record.connector else record.selector.iterate_identities()
        connector_id = record.connector or next(
            (policy.decide(each, 0).connector for each in identities), None
        )
        entries = policy.entries_by_connector.get(connector_id or "", {}).values()
        name = next((entry.name for entry in entries if entry.name), record.name)
        is_current = (connector_id, name) == (record.connector, record.name)
        named_records.append(record if is_current else replace(record, connector=connector_id, name=name))
    return named_records


def search_records(records: Sequence[ChangeRecord], text: str, action: str = "") -> list[ChangeRecord]:
    """Return the records with this `action`, if one is given, whose description has every word of `text`."""
    words = fold_text(text).split()
    return [
        record
        for record in records
        if action in ("", record.action)
        and (not words or all(map(fold_text(formatters.format_change_record(record)).__contains__, words)))
    ]


def describe_latest_change(row: ConnectorRow, records: Sequence[ChangeRecord]) -> Iterator[str]:
    """Yield the last recorded change to `row`, then its current rules. Manual edits have no record."""
    yield from map(formatters.format_change_record, select_connector_records(records, row)[:1])
    for entry in row.matching_entries.values():
        attribution = f", by {entry.decided_by}" if entry.decided_by else ""
        yield f"{entry.selector} is now {entry.state}{attribution}."
    yield from map(formatters.format_block, row.uncommitted_blocks)
    if not (row.matching_entries or row.blocks):
        yield f"{row.label} now has no entry."
