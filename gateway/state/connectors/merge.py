"""Merges activity into records, whose size is bounded for any input. It does no I/O."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import itemgetter

from msgspec.structs import replace

from gateway.auth.caller import Identity
from gateway.state.connectors.records import (
    MAX_TOOLS,
    Activity,
    ClientRecord,
    ConnectorDetail,
    ConnectorSummary,
    compute_digest,
    unite_digests,
)
from gateway.state.usage.tables import MAX_WORKSPACE_LENGTH

MAX_CLAIMS_LENGTH = 4096  # Characters of all the claims of one request.
MAX_LISTED = 50  # A detail's workspaces, redirect URIs and client ids, each.
MAX_LISTED_LENGTH = 8192  # Characters of the keys of one mapping in a detail.
MAX_SELF_REPORTED = 10
MAX_CLIENT_URIS_LENGTH = 1024  # Characters of the redirect URIs that are stored for one client id.


def merge_client(old: ClientRecord | None, activity: Activity) -> ClientRecord:
    """Batches may arrive out of order, so the later `last_seen` wins."""
    caller, registration = activity.caller, activity.caller.registration
    if registration:
        uris = (*registration.redirect_uris, *(registration.overflow_uris or ()), *registration.grant_types)
        is_small = sum(map(len, uris)) <= MAX_CLIENT_URIS_LENGTH
        registration = replace(registration, name=None, contacts=(), links={}) if is_small else None
    new = ClientRecord(
        activity.connector, activity.first_seen, activity.last_seen, activity.calls, caller.kind, registration
    )
    if old is None:
        return new
    latest = new if new.last_seen >= old.last_seen else old
    return replace(
        latest,
        first_seen=min(old.first_seen, new.first_seen),
        calls=_add_counts([old.calls, new.calls]),
        kind="user" if "user" in (old.kind, new.kind) else latest.kind,
        registration=latest.registration or registration or old.registration,
    )


def summarize_activity(activity: Activity, *, is_new_client: bool) -> ConnectorSummary:
    caller = activity.caller
    workspace = caller.workspace and caller.workspace[:MAX_WORKSPACE_LENGTH]
    claims = _limit_claims(caller.claims)
    return ConnectorSummary(
        id=activity.connector,
        name=activity.name or (caller.registration.name if caller.registration else None),
        first_seen=activity.first_seen,
        last_seen=activity.last_seen,
        calls=activity.calls,
        caller=Identity(caller.client_id, caller.kind, workspace, claims, None, caller.registration),
        client_count=int(is_new_client),
        subject_digests="".join({*map(compute_digest, activity.subjects), *activity.subject_digests}),
        workspace_digests="".join({*map(compute_digest, activity.workspaces), *activity.workspace_digests}),
    )


def describe_activity(activity: Activity, *, is_new_client: bool) -> ConnectorDetail:
    """`is_new_client` is whether the connector's record does not have this client id yet."""
    workspaces = {name[:MAX_WORKSPACE_LENGTH]: count for name, count in activity.workspaces.items()}
    detail = ConnectorDetail(activity.pending, list(activity.kinds), activity.tools, workspaces)
    # Each name is listed, but counted only once for each client id.
    detail.names = {activity.name: int(is_new_client)} if activity.name else {}
    if is_new_client:
        detail.client_ids = [activity.caller.client_id]
    if registration := activity.caller.registration:
        detail.redirect_uris = dict.fromkeys(registration.redirect_uris, int(is_new_client))
        detail.names |= {registration.name: int(is_new_client)} if registration.name else {}
        detail.contacts = dict.fromkeys(registration.contacts, int(is_new_client))
        detail.links = dict.fromkeys(registration.links.values(), int(is_new_client))
    return detail


def merge_summaries(connector_id: str, summaries: Sequence[ConnectorSummary]) -> ConnectorSummary:
    by_recency = sorted(summaries, key=lambda summary: summary.last_seen)[::-1]
    caller = next((each.caller for each in by_recency if each.caller.kind == "user"), by_recency[0].caller)
    if not caller.registration:  # Its lookup may have failed.
        callers = (each.caller for each in by_recency if each.caller.client_id == caller.client_id)
        caller = next((each for each in callers if each.registration), caller)
    return ConnectorSummary(
        id=connector_id,
        name=next((summary.name for summary in by_recency if summary.name), None),
        first_seen=min(summary.first_seen for summary in summaries),
        last_seen=by_recency[0].last_seen,
        calls=_add_counts(summary.calls for summary in summaries),
        caller=caller,
        client_count=sum(summary.client_count for summary in summaries),
        subject_digests=unite_digests([summary.subject_digests for summary in summaries]),
        workspace_digests=unite_digests([summary.workspace_digests for summary in summaries]),
    )


def merge_details(details: Sequence[ConnectorDetail]) -> ConnectorDetail:
    """`details` are in ascending order of time."""
    client_ids = chain.from_iterable(detail.client_ids for detail in reversed(details))
    return ConnectorDetail(
        was_pending=any(detail.was_pending for detail in details),
        kinds=sorted({kind for detail in details for kind in detail.kinds}),
        tools=_keep_highest([detail.tools for detail in details], MAX_TOOLS),
        workspaces=_keep_highest([detail.workspaces for detail in details], MAX_LISTED),
        redirect_uris=_keep_highest([detail.redirect_uris for detail in details], MAX_LISTED),
        names=_keep_highest([detail.names for detail in details], MAX_SELF_REPORTED),
        contacts=_keep_highest([detail.contacts for detail in details], MAX_SELF_REPORTED),
        links=_keep_highest([detail.links for detail in details], MAX_SELF_REPORTED),
        client_ids=list(dict.fromkeys(client_ids))[:MAX_LISTED],
    )


def _add_counts(mappings: Iterable[Mapping[str, int]]) -> dict[str, int]:
    totals: dict[str, int] = {}
    for mapping in mappings:
        for key, count in mapping.items():
            totals[key] = totals.get(key, 0) + count
    return totals


def _keep_highest(mappings: Sequence[Mapping[str, int]], max_count: int) -> dict[str, int]:
    if not any(mappings):
        return {}
    kept, remaining_length = {}, MAX_LISTED_LENGTH
    for key, count in sorted(_add_counts(mappings).items(), key=itemgetter(1), reverse=True)[:max_count]:
        if len(key) <= remaining_length:
            kept[key] = count
            remaining_length -= len(key)
    return kept


def _limit_claims(claims: dict[str, list[str]]) -> dict[str, list[str]]:
    """Omit the values beyond MAX_CLAIMS_LENGTH. A truncated value could match the wrong rule."""
    limited_claims: dict[str, list[str]] = {}
    remaining_length = MAX_CLAIMS_LENGTH
    for claim, values in claims.items():
        for value in values:
            if (length := len(claim) + len(value) + 1) <= remaining_length:
                limited_claims.setdefault(claim, []).append(value)
                remaining_length -= length
    return limited_claims
