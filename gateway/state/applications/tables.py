"""The tables of applications and requests, their limits, and the rows that each write computes.

Nothing is evicted: a write that exceeds a limit is refused, so a flood displaces no stored application. The
limits for one user and one workspace keep either from filling a shared limit, and capacity beyond each limit
is reserved for applications with a proven domain.
"""

import time
from collections.abc import Mapping
from typing import Literal
from uuid import uuid4

from msgspec.structs import replace

from gateway.auth.caller import Identity
from gateway.state.applications.records import (
    RETENTION_DAYS,
    Application,
    ApplicationSummary,
    Requester,
)
from gateway.state.backends.base import NEVER_EXPIRES, Address, Row, Table
from gateway.state.connectors.records import unite_digests
from gateway.state.encoding import Decoder, encode_json, encode_key

APPLICATIONS, SUMMARIES = Table("applications"), Table("application_summaries")
QUOTAS = Table("application_quotas", limit=500_000)
"""For a user or a workspace, the expiry time of each of its applications or requests."""
DELETIONS = Table("application_deletions", limit=200_000)
"""The time of each deletion, by id, until the application would have expired. No backup restores it."""
METADATA = Table("application_metadata")
REVISION_KEY, SIGNING_KEY = b"revision", b"signing_key"

MAX_APPLICATIONS, MAX_UNVERIFIED_APPLICATIONS = 12_000, 10_000
MAX_PER_CONNECTOR, MAX_PER_CONNECTOR_AND_USER = 100, 3
"""MAX_PER_CONNECTOR exceeds the limit of a workspace, so that one workspace cannot fill a connector."""
VERIFIED_RESERVE = 5
"""How far a verified application may exceed the limit of a connector, a user or a workspace."""
MAX_REQUESTED_CONNECTORS = 20_000
QUOTA_LIMITS = {
    "applications": {"user": 10, "workspace": 50},
    "requests": {"user": 50, "workspace": 200},
}

APPLICATION_DECODER, SUMMARY_DECODER = Decoder(Application), Decoder(ApplicationSummary)
_QUOTA_DECODER = Decoder(dict[str, float])

Stored = Mapping[Address, bytes]
Rows = dict[Address, Row | None]
QuotaKind = Literal["applications", "requests"]


class LimitError(Exception):
    """A write would exceed the limit of `scope`: `user`, `workspace`, `connector` or `total`."""

    def __init__(self, scope: str) -> None:
        super().__init__(f"the {scope} limit is reached")
        self.scope = scope


def get_summary_address(connector_id: str) -> Address:
    return SUMMARIES, encode_key(connector_id)


def get_application_address(application_id: str) -> Address:
    return APPLICATIONS, encode_key(application_id)


def get_quota_addresses(kind: QuotaKind, requester: Requester) -> dict[str, Address]:
    digests = requester._asdict().items()
    return {scope: (QUOTAS, f"{kind}:{scope}:{digest}".encode()) for scope, digest in digests if digest}


def list_addresses(application: Application) -> list[Address]:
    """Return the rows that a write of `application` reads."""
    return [
        get_application_address(application.id),
        get_summary_address(application.connector),
        *get_quota_addresses("applications", application.requester).values(),
    ]


def remove_expired(summary: ApplicationSummary, now: float) -> ApplicationSummary:
    if summary.user_digests and summary.requested_at + RETENTION_DAYS * 86400 <= now:
        summary = replace(summary, user_digests="", workspace_digests="", requested_at=0)
    headers = tuple(header for header in summary.applications if header.expires_at > now)
    return summary if len(headers) == len(summary.applications) else replace(summary, applications=headers)


def require_capacity(stored: Stored, application: Application, application_count: int) -> None:
    """Raise LimitError unless the new `application` is within every limit."""
    headers = read_summary(stored, application.connector, application.caller).applications
    reserve = VERIFIED_RESERVE if application.is_verified else 0
    if (
        sum(each.user == application.requester.user for each in headers)
        >= MAX_PER_CONNECTOR_AND_USER + reserve
    ):
        raise LimitError("user")
    _require_quota(stored, "applications", application.requester, application.id, reserve)
    if len(headers) >= MAX_PER_CONNECTOR + reserve:
        raise LimitError("connector")
    if application_count >= (MAX_APPLICATIONS if application.is_verified else MAX_UNVERIFIED_APPLICATIONS):
        raise LimitError("total")


def compute_application_rows(stored: Stored, application: Application, *, delete: bool = False) -> Rows:
    """Return the rows that save or delete `application`."""
    summary = read_summary(stored, application.connector, application.caller)
    headers = [header for header in summary.applications if header.id != application.id]
    headers += [] if delete else [application.header]
    headers.sort(key=lambda header: header.submitted_at)
    expires_at = 0 if delete else application.expires_at
    return {
        get_application_address(application.id): None
        if delete
        else Row(encode_json(application), expires_at),
        **(
            {(DELETIONS, encode_key(application.id)): Row(encode_json(time.time()), application.expires_at)}
            if delete
            else {}
        ),
        (METADATA, REVISION_KEY): Row(uuid4().hex.encode(), NEVER_EXPIRES),
        **compute_summary_rows(replace(summary, applications=tuple(headers))),
        **_compute_quota_rows(stored, "applications", application.requester, application.id, expires_at),
    }


def compute_request_rows(
    stored: Stored, connector_id: str, caller: Identity, requester: Requester, summary_count: int
) -> Rows:
    """Return the rows that count a request, or none if it changes no count. Raises LimitError."""
    old = read_summary(stored, connector_id, caller)
    new = replace(
        old,
        user_digests=unite_digests([old.user_digests, requester.user]),
        workspace_digests=unite_digests([old.workspace_digests, requester.workspace]),
    )
    if new == old:
        return {}
    _require_quota(stored, "requests", requester, connector_id)
    if summary_count >= MAX_REQUESTED_CONNECTORS and get_summary_address(connector_id) not in stored:
        raise LimitError("total")
    now = time.time()
    return compute_summary_rows(replace(new, requested_at=now)) | _compute_quota_rows(
        stored, "requests", requester, connector_id, now + RETENTION_DAYS * 86400
    )


def read_summary(stored: Stored, connector_id: str, caller: Identity) -> ApplicationSummary:
    summary = SUMMARY_DECODER.try_decode(stored.get(get_summary_address(connector_id), b""))
    return remove_expired(summary, time.time()) if summary else ApplicationSummary(connector_id, caller)


def compute_summary_rows(summary: ApplicationSummary) -> Rows:
    expiry_times = [header.expires_at for header in summary.applications]
    expiry_times += [summary.requested_at + RETENTION_DAYS * 86400] if summary.user_digests else []
    row = Row(encode_json(summary), max(expiry_times)) if expiry_times else None
    return {get_summary_address(summary.connector): row}


def _read_quota(stored: Stored, address: Address) -> dict[str, float]:
    return _QUOTA_DECODER.try_decode(stored.get(address, b"")) or {}


def _require_quota(
    stored: Stored, kind: QuotaKind, requester: Requester, item_id: str, reserve: int = 0
) -> None:
    now = time.time()
    for scope, address in get_quota_addresses(kind, requester).items():
        items = _read_quota(stored, address).items()
        item_count = sum(each != item_id and expires > now for each, expires in items)
        if item_count >= QUOTA_LIMITS[kind][scope] + reserve:
            raise LimitError(scope)


def _compute_quota_rows(
    stored: Stored, kind: QuotaKind, requester: Requester, item_id: str, expires_at: float
) -> Rows:
    rows: Rows = {}
    now = time.time()
    for address in get_quota_addresses(kind, requester).values():
        items = _read_quota(stored, address) | {item_id: expires_at}
        items = {each: expires for each, expires in items.items() if expires > now}
        rows[address] = Row(encode_json(items), max(items.values())) if items else None
    return rows
