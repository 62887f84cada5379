"""Converts the records of SQLite schemas 1 and 2, and Valkey keys v1 and v2, which were one per client id."""

from collections.abc import Callable

from msgspec import Struct

from gateway.auth.caller import CallerKind, Identity, Registration
from gateway.state.backends.base import Table
from gateway.state.connectors.records import OUTCOMES, Activity
from gateway.state.encoding import Decoder

OLD_SUMMARIES, OLD_DETAILS = Table("summaries"), Table("details")


class _Usage(Struct, array_like=True):
    workspace: str | None
    kind: CallerKind
    claims: dict[str, list[str]]
    last_seen: float
    calls: dict[str, int] = {}


class _Registration(Registration, frozen=True):
    edited: bool = False


class _Summary(Struct, array_like=True):
    id: str
    name: str | None
    first_seen: float
    last_seen: float
    live: int
    sample: int
    refused: int
    kind: CallerKind
    workspace: str | None
    claims: dict[str, list[str]]
    subjects: int
    workspaces: int
    failed: int = 0
    registration: _Registration | None = None
    usages: tuple[_Usage, ...] = ()


class _Detail(Struct):
    sampled: bool
    tools: dict[str, int]
    kinds: tuple[str, ...]
    subjects: tuple[str, ...]
    workspaces: tuple[str, ...]


_SUMMARY_DECODER, _DETAIL_DECODER = Decoder(_Summary), Decoder(_Detail)


def convert_old_record(
    stored_summary: bytes, stored_detail: bytes, identify_connector: Callable[[Identity], str]
) -> Activity | None:
    """Return the activity that the record holds, or None if it is damaged."""
    summary, detail = _SUMMARY_DECODER.try_decode(stored_summary), _DETAIL_DECODER.try_decode(stored_detail)
    if not (summary and detail):
        return None
    old, registration = summary.registration, None
    if old:
        self_reported = old.name, old.contacts, old.links
        registration = Registration(
            old.redirect_uris, old.grant_types, not old.edited, *self_reported, old.overflow_uris
        )
    latest = next((usage for usage in summary.usages if usage.kind == "user"), summary)
    caller = Identity(summary.id, latest.kind, latest.workspace, latest.claims, None, registration)
    workspaces = {summary.workspace: 0} if summary.workspace else {}
    for usage in summary.usages:
        if usage.workspace:
            workspaces[usage.workspace] = workspaces.get(usage.workspace, 0) + sum(usage.calls.values())
    return Activity(
        connector=identify_connector(caller),
        caller=caller,
        first_seen=summary.first_seen,
        last_seen=summary.last_seen,
        name=summary.name,
        pending=detail.sampled,
        calls={outcome: count for outcome in OUTCOMES if (count := getattr(summary, outcome, 0))},
        tools=detail.tools,
        kinds=detail.kinds,
        workspaces=workspaces,
        subject_digests=detail.subjects,
        workspace_digests=detail.workspaces,
    )
