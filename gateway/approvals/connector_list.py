"""Every connector that the policy lists, a block names or the store has recorded, with one row for each."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Self

from gateway.approvals.connector_row import CONNECTOR_STATES, ConnectorRow, ConnectorState
from gateway.approvals.evaluator import RecordEvaluator, list_named_client_ids
from gateway.auth.caller import Identity
from gateway.common.folding import fold_text
from gateway.policy.blocks import Block
from gateway.policy.connector_ids import derive_client_connector_id, derive_selector_id
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from gateway.policy.redirects import canonicalize_uri, get_uri_host
from gateway.policy.selector import ClientSelector
from gateway.state.applications.records import ApplicationSummary, merge_summaries
from gateway.state.connectors.merge import merge_details
from gateway.state.connectors.records import ClientRecord, ConnectorDetail, ConnectorSummary
from gateway.state.store import StateError, Store

MAX_MERGED_DETAILS = 100  # A pattern can put a record for each user under one connector.


class ConnectorList:
    """Its methods take time that grows with the number of connectors, so a server calls them in a thread."""

    def __init__(
        self,
        policy: EffectivePolicy,
        summaries: Sequence[ConnectorSummary],
        now: float,
        clients: dict[str, ClientRecord] | None = None,
        application_summaries: Sequence[ApplicationSummary] = (),
    ) -> None:
        """`clients` has the records of the client ids that a rule or the approver names."""
        policy = policy.without_workspace_denials
        summaries = _add_missing_records(summaries, application_summaries)
        self._application_summaries = application_summaries
        self.policy, self.summaries, self.now, self.clients = policy, summaries, now, clients or {}
        self.evaluator = evaluator = RecordEvaluator(policy, now, self.clients, len(summaries))
        self._uri_indexes_by_host: dict[str, dict[str, list[ConnectorRow]]] = {}
        self.rows_by_record_id: dict[str, ConnectorRow] = {}
        listed_ids = policy.base.entries_by_connector
        self.rows_by_id = {each: ConnectorRow(evaluator, each) for each in listed_ids}
        for summary in summaries:
            connector_id = summary.id if summary.id in listed_ids else evaluator.evaluate_record(summary)[2]
            if (row := self.rows_by_id.get(connector_id)) is None:
                row = self.rows_by_id[connector_id] = ConnectorRow(evaluator, connector_id)
            row.summaries.append(summary)
            self.rows_by_record_id[summary.id] = row
        for each in application_summaries:
            row = self.rows_by_record_id[each.connector]
            previous = row.application_summary
            row.application_summary = merge_summaries([previous, each]) if previous else each
        self._add_block_rows()

    @classmethod
    async def load(
        cls, store: Store, policy: EffectivePolicy, client_ids: Collection[str] | None = None
    ) -> Self:
        """Read the records. Raises StateError.

        With `client_ids`, even if it is empty, also read those clients and the ones that a rule names. A
        change needs them, as do a row's `fingerprint` and `exceptions`.
        """
        with suppress(StateError):  # The others must be listed even if the store rejects writes.
            await store.connectors.migrate_old_records(policy.base.identify_connector)
        summaries, clients = await store.connectors.list_summaries(), {}
        if client_ids is not None:
            clients = await store.connectors.get_clients({*client_ids, *list_named_client_ids(policy)})
        application_summaries = await store.applications.list_summaries()
        return await asyncio.to_thread(cls, policy, summaries, time.time(), clients, application_summaries)

    def copy_with_policy(self, base: Policy, blocks: Iterable[Block]) -> "ConnectorList":
        policy = EffectivePolicy(base, blocks)
        return ConnectorList(policy, self.summaries, self.now, self.clients, self._application_summaries)

    @cached_property
    def rows(self) -> list[ConnectorRow]:
        """The pending queue, then the other rows, newest first. Calls do not change the order."""
        return sorted(self.rows_by_id.values(), key=_get_sort_key)

    def search(self, text: str) -> list[ConnectorRow]:
        """Return the rows whose ids, names or URIs have every word of `text`, ignoring case and accents."""
        if not (words := fold_text(text).split()):
            return self.rows
        client_row = self.find_client_row(text.strip())
        matches = (
            row
            for row in self.rows_by_id.values()
            if row is client_row or all(map(fold_text(_get_searchable_text(row)).__contains__, words))
        )
        return sorted(matches, key=_get_sort_key)

    def find_client_row(self, client_id: str) -> ConnectorRow | None:
        """Return the row that a client in `clients` is counted under now."""
        if not (identity := self.evaluator.get_client_identity(client_id)):
            return None
        connector_id = self.policy.base.decide(identity, self.now).connector
        return self.rows_by_id.get(connector_id or "") or self._find_unlisted_row(client_id, identity)

    def find_rows_at_host(self, host: str) -> list[ConnectorRow]:
        """Return the rows that have a redirect URI at `host`."""
        return self._rows_by_host.get(host, [])

    def find_rows_with_uri(self, uri: str) -> list[ConnectorRow]:
        """Return the rows that list or have registered an equivalent of `uri`."""
        canonical_uri = canonicalize_uri(uri)
        host = get_uri_host(canonical_uri)
        if (rows_by_uri := self._uri_indexes_by_host.get(host)) is None:
            rows_by_uri = defaultdict(list)
            for row in self.find_rows_at_host(host):
                for each in set(map(canonicalize_uri, row.redirect_uris)):
                    rows_by_uri[each].append(row)
            self._uri_indexes_by_host[host] = rows_by_uri
        return rows_by_uri.get(canonical_uri, [])

    def _find_unlisted_row(self, client_id: str, identity: Identity) -> ConnectorRow | None:
        connector_id = self.policy.base.context.known_connectors.identify_unlisted(identity)
        return self.rows_by_id.get(connector_id) or self.rows_by_record_id.get(
            self.clients[client_id].connector
        )

    def _add_block_rows(self) -> None:
        selectors_by_id = defaultdict(list)
        for block in self.policy.uncommitted_blocks:
            if not self._has_row(block):
                selectors_by_id[block.connector or derive_selector_id(block.selector)].append(
                    block.selector.unnarrowed
                )
        for connector_id, selectors in selectors_by_id.items():
            row = ConnectorRow(self.evaluator, connector_id, _merge_uris(selectors))
            self.rows_by_id.setdefault(connector_id, row)

    def _has_row(self, block: Block) -> bool:
        selector = block.selector
        if selector.kind == "redirect_uris" and self.find_rows_with_uri(selector.values[0]):
            return True
        if selector.kind == "id" and derive_client_connector_id(selector.values[0]) in self.rows_by_id:
            return True
        return any(
            self.policy.base.decide(each, self.now).connector for each in selector.iterate_identities()
        )

    @cached_property
    def _rows_by_host(self) -> dict[str, list[ConnectorRow]]:
        rows_by_host = defaultdict(list)
        for row in self.rows_by_id.values():
            for host in self._list_hosts(row):
                rows_by_host[host].append(row)
        return rows_by_host

    def _list_hosts(self, row: ConnectorRow) -> tuple[str, ...]:
        seen, cached = row.seen, self.evaluator.cache.hosts_by_connector_id.get(row.id)
        if cached and cached[0] is seen:
            return cached[1]
        hosts = tuple(set(map(get_uri_host, map(canonicalize_uri, row.redirect_uris))))
        if seen:
            self.evaluator.cache.hosts_by_connector_id[row.id] = seen, hosts
        return hosts


def count_by_state(rows: Iterable[ConnectorRow]) -> dict[ConnectorState, int]:
    counts = Counter(row.state for row in rows)
    return {state: counts[state] for state in CONNECTOR_STATES}


async def load_details(store: Store, rows: Iterable[ConnectorRow]) -> dict[str, ConnectorDetail]:
    """Return the detail of each of `rows` that has called, by its id. Raises StateError."""
    record_ids = {
        row.id: [
            each.id for each in sorted(row.summaries, key=lambda each: each.last_seen)[-MAX_MERGED_DETAILS:]
        ]
        for row in rows
    }
    details = await store.connectors.get_details([each for ids in record_ids.values() for each in ids])
    lists = {row_id: [details[each] for each in ids if each in details] for row_id, ids in record_ids.items()}
    return {
        row_id: found[0] if len(found) == 1 else merge_details(found)
        for row_id, found in lists.items()
        if found
    }


def _add_missing_records(
    summaries: Sequence[ConnectorSummary], application_summaries: Sequence[ApplicationSummary]
) -> Sequence[ConnectorSummary]:
    """Add a record without calls for each requested connector whose own record was evicted."""
    recorded_ids = {summary.id for summary in summaries} if application_summaries else ()
    missing = []
    for each in application_summaries:
        if each.connector not in recorded_ids:
            at = max([each.requested_at, *(header.submitted_at for header in each.applications)])
            missing.append(ConnectorSummary(each.connector, None, at, at, {}, each.caller, 0, "", ""))
    return [*summaries, *missing] if missing else summaries


def _get_sort_key(row: ConnectorRow) -> tuple[int, int, int, float, str]:
    """Order pending rows: applications to review, those to be amended, then requests, then the rest."""
    newest_first = -seen.first_seen if (seen := row.seen) else 0
    if row.state != "pending":
        return 3, 0, 0, newest_first, row.id
    if not (summary := row.application_summary):
        return 2, 0, 0, newest_first, row.id
    counts = -summary.workspace_count, -summary.user_count
    if not summary.applications:
        return 2, *counts, newest_first, row.id
    # The oldest application goes first, so that later ones cannot displace it.
    is_submitted = any(header.status == "submitted" for header in summary.applications)
    return 0 if is_submitted else 1, *counts, summary.applications[0].submitted_at, row.id


def _merge_uris(selectors: Sequence[ClientSelector]) -> list[ClientSelector]:
    uris = [uri for each in selectors if each.kind == "redirect_uris" for uri in each.values]
    others = dict.fromkeys(each for each in selectors if each.kind != "redirect_uris")
    return [*([ClientSelector.from_redirect_uris(uris)] if uris else ()), *others]


def _get_searchable_text(row: ConnectorRow) -> str:
    texts: list[str | None] = [row.id, row.known.name if row.known else None]
    for entry in row.entries.values():
        texts += (entry.name, *entry.selector.values)
    for summary in row.summaries:
        caller, registration = summary.caller, summary.caller.registration
        texts += (
            summary.name,
            caller.client_id,
            *((registration.name, *registration.redirect_uris) if registration else ()),
        )
    return "\n".join(
        filter(None, texts if row.summaries or row.entries else [*texts, *map(str, row.selectors)])
    )
