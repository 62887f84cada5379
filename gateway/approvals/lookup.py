"""Finds the connectors that an approver's text fits.

A client chooses its own id and redirect URIs, and may copy another connector's. So a text is never read one
way if it could be read in another.
"""

from collections.abc import Iterator
from typing import NamedTuple

from gateway.approvals.changes import ReferenceKind, validate_selector
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.errors import AmbiguousReferenceError, EditError, UnknownConnectorError
from gateway.auth.caller import Identity, Registration
from gateway.common.errors import suggest_choice
from gateway.common.folding import fold_text
from gateway.common.urls import is_loopback
from gateway.policy.connector_ids import (
    CLIENT_PREFIX,
    KNOWN_PREFIX,
    UNLISTED_PREFIXES,
    derive_client_connector_id,
)
from gateway.policy.known_connectors import KnownConnector
from gateway.policy.model import has_wildcard_segment
from gateway.policy.redirects import get_uri_host
from gateway.policy.selector import ClientSelector, unite_value_keys

MAX_LISTED_MATCHES = 20


class Match(NamedTuple):
    row: ConnectorRow | None
    """None for a client id or an id_pattern that is not listed and has never called."""
    selector: ClientSelector | None = None
    """Set if the text is a client id or an id_pattern, which may be only one of the connector's."""


def find_text(connectors: ConnectorList, text: str, kind: ReferenceKind = "any") -> Match:
    """Return the connector or the client that `text` names, when it is read as `kind`. Raises EditError."""
    if kind == "connector":
        return Match(find_connector(connectors, text))
    if kind == "any":
        return _find_only_match(connectors, text)
    selector = ClientSelector(kind, (text,))
    validate_selector(selector)
    return _find_client(connectors, selector)


def find_connector(connectors: ConnectorList, connector_id: str) -> ConnectorRow:
    """Return the connector that has or had this id. Raises EditError."""
    if row := _find_row_by_id(connectors, connector_id):
        return row
    suggestion = suggest_choice(connector_id, connectors.policy.base.entries_by_connector)
    raise UnknownConnectorError(f"No connector has the id {connector_id!r}. {suggestion}")


def check_former_client_id(row: ConnectorRow, text: str) -> None:
    """Raise AmbiguousReferenceError if `text` was the id of one client that `row` has without naming it."""
    if text == row.id or not text.startswith(CLIENT_PREFIX):
        return
    for summary in row.summaries:
        if (
            summary.id == text
            and (client := ClientSelector.from_id(summary.caller.client_id)) not in row.selectors
        ):
            raise _create_ambiguity_error(text, [Match(row), Match(row, client)])


def find_listed_product(connectors: ConnectorList, known: KnownConnector) -> ConnectorRow | None:
    """Return the policy connector that has the id of `known`, or lists only its redirect URIs."""
    if row := connectors.rows_by_id.get(known.id):
        return row
    rows = (row for uri in known.redirect_uris for row in connectors.find_rows_with_uri(uri) if row.entries)
    find_product = connectors.policy.base.context.known_connectors.find_product
    return next((row for row in rows if all(find_product(each) is known for each in row.selectors)), None)


def _find_client(connectors: ConnectorList, selector: ClientSelector) -> Match:
    """Return the connector of an `id` or an `id_pattern` selector."""
    base, [value] = connectors.policy.base, selector.values
    if selector.kind == "id" and (row := connectors.find_client_row(value)):
        return Match(row, selector)
    connector_id = base.decide(next(selector.iterate_identities()), connectors.now).connector
    if selector.kind == "id":
        connector_id = connector_id or derive_client_connector_id(value)
    if row := connectors.rows_by_id.get(connector_id or ""):
        return Match(row, selector)
    has_block = any(block.selector.overlaps(selector) for block in connectors.policy.uncommitted_blocks)
    rows = connectors.rows_by_id.values() if has_block else ()
    return Match(next((row for row in rows if selector in row.selectors), None), selector)


def _find_only_match(connectors: ConnectorList, text: str) -> Match:
    """Return the one connector that `text` fits, or else take it as a client id. Raises EditError."""
    client_matches = list(_iterate_client_matches(connectors, text))
    rows = dict.fromkeys([*_iterate_named_rows(connectors, text), *_iterate_addressed_rows(connectors, text)])
    # An id that the client chose does not stand for the rest of its connector, but the connector's id does.
    matches = [
        Match(row) for row in rows if row.id == text or all(row is not each.row for each in client_matches)
    ]
    matches += (each for each in client_matches if each.row is None or each.row.id != text)
    if len(matches) > 1 or (matches and _is_partial_address(matches[0], text)):
        raise _create_ambiguity_error(text, matches)
    if not matches and text.startswith(UNLISTED_PREFIXES):
        raise EditError(
            f"Nothing was changed, because no connector has the id {text}.",
            ["Without the state store, give --redirect-uri or a client id. If this is one, add --exact."],
        )
    if not matches and has_wildcard_segment(text):
        raise EditError(
            f"Nothing was changed, because no entry has the pattern {text} and no client has that id.",
            ["Add --wildcard for an id_pattern or --exact for a client id, or use --redirect-uri."],
        )
    return matches[0] if matches else Match(None, ClientSelector.from_id(text))


def _iterate_client_matches(connectors: ConnectorList, text: str) -> Iterator[Match]:
    """Yield `text` as a client id and as an id_pattern, each if the policy, a block or a call has it."""
    is_pattern = has_wildcard_segment(text)
    patterns = [ClientSelector("id_pattern", (text,))] if is_pattern else []
    for selector in (ClientSelector.from_id(text), *patterns):
        match = _find_client(connectors, selector)
        has_called = selector.kind == "id" and text in connectors.clients
        # A pattern matches its own text, which does not make that text a client's id.
        if has_called or (match.row and (not is_pattern or selector in match.row.selectors)):
            yield match


def _find_row_by_id(connectors: ConnectorList, connector_id: str) -> ConnectorRow | None:
    if row := connectors.rows_by_id.get(connector_id):
        return row
    row = connectors.rows_by_record_id.get(connector_id)
    if row and not _is_stranger(connectors, row, connector_id):
        return row
    if connector_id in connectors.policy.base.context.known_connectors.by_id:
        return ConnectorRow(connectors.evaluator, connector_id)
    blocks = (block for block in connectors.policy.blocks if block.connector == connector_id)
    selectors = list(dict.fromkeys(block.selector.unnarrowed for block in blocks))
    if not selectors:
        return None
    # While a denial is only a block, its callers are still recorded under their unlisted id.
    value, keys = selectors[0].values[0], unite_value_keys(selectors)
    rows = [
        *connectors.find_rows_with_uri(value),
        connectors.rows_by_id.get(derive_client_connector_id(value)),
    ]
    rows = [row for row in rows if row and not row.entries and unite_value_keys(row.selectors) == keys]
    return rows[0] if len(rows) == 1 else ConnectorRow(connectors.evaluator, connector_id, selectors)


def _is_stranger(connectors: ConnectorList, row: ConnectorRow, record_id: str) -> bool:
    """Return whether a record is under `row` only because one of its URIs is denied there as an exception."""
    caller = next(
        connectors.evaluator.get_shared_identity(each) for each in row.summaries if each.id == record_id
    )
    entries = connectors.policy.base.find_matching_entries(caller).values()
    return row.approval is not None and not any(entry.selector in row.selectors for entry in entries)


def _iterate_named_rows(connectors: ConnectorList, text: str) -> Iterator[ConnectorRow]:
    base, folded_text = connectors.policy.base, fold_text(text).strip()
    rows = [
        row
        for row in map(connectors.rows_by_id.__getitem__, base.entries_by_connector)
        if folded_text in (row.id, row.name and fold_text(row.name))
    ]
    if row := _find_row_by_id(connectors, text):
        rows.append(row)
    yield from rows
    products = base.context.known_connectors.by_id if base.context.reads_registrations else {}
    for known_id, known in products.items():
        has_called = known_id in connectors.rows_by_id
        if folded_text in (known.id, fold_text(known.name)) and (has_called or not rows):
            yield find_listed_product(connectors, known) or find_connector(connectors, known_id)


def _iterate_addressed_rows(connectors: ConnectorList, text: str) -> Iterator[ConnectorRow]:
    if ":/" not in text:
        yield from connectors.find_rows_at_host(_parse_host(text))
        return
    identity = Identity("", "user", None, {}, None, Registration((text,)))
    # A stranger's copy of a listed URI does not make it ambiguous.
    if connector_id := connectors.policy.base.decide(identity, connectors.now).connector:
        yield connectors.rows_by_id[connector_id]
        return
    yield from connectors.find_rows_with_uri(text)
    known_id = connectors.policy.base.identify_connector(identity)
    if known_id.startswith(KNOWN_PREFIX) and known_id in connectors.rows_by_id:
        yield connectors.rows_by_id[known_id]


def _is_partial_address(match: Match, text: str) -> bool:
    """Return whether `text` is an address of an unlisted connector whose approval would cover others."""
    row = match.row
    if not row or match.selector or row.entries or row.known or not row.seen:
        return False
    hosts = set(map(_parse_host, row.redirect_uris))
    return _parse_host(text) in hosts and (len(hosts) > 1 or row.selectors[0].kind != "redirect_uris")


def _parse_host(text: str) -> str:
    """Return the canonical host of a URI, or `text` as one. Every loopback host is `localhost`."""
    host = get_uri_host(text) if ":/" in text else text.lower().strip(" /")
    return "localhost" if is_loopback(host.strip("[]")) else host


def _create_ambiguity_error(text: str, matches: list[Match]) -> AmbiguousReferenceError:
    lines = []
    for row, selector in matches[:MAX_LISTED_MATCHES]:
        if selector:
            option = "--exact" if selector.kind == "id" else "--wildcard"
            lines.append(
                f"{option}: the {selector.kind} {selector}, of {row.label if row else 'no connector'}"
            )
        elif row:
            values = dict.fromkeys(
                [*(value for each in row.selectors for value in each.values), *row.redirect_uris]
            )
            description = ", ".join(values)
            lines.append(f"--connector {row.id}: {row.name or 'unnamed'}, {row.state}, {description}")
    if len(matches) > MAX_LISTED_MATCHES:
        lines.append(f"And {len(matches) - MAX_LISTED_MATCHES:,} more, which `clients list --search` shows.")
    problem = (
        "fits several connectors"
        if len(matches) > 1
        else "does not identify the connector that registered it"
    )
    return AmbiguousReferenceError(f"Nothing was changed, because {text} {problem}. Choose with:", lines)
