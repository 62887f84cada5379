"""The history of policy changes and their authors. It has no effect on requests."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any
from uuid import uuid4

import msgspec

from gateway.policy.selector import ClientSelector
from gateway.state.backends.base import Backend, Row, Table
from gateway.state.encoding import encode_json

RETENTION_SECONDS = 10 * 365 * 86400

TABLE = Table("decisions", limit=10_000)  # The name is part of the stored format.
WORKSPACE_TABLE = Table("workspace_changes", TABLE.limit)
"""The changes to workspaces' own denials, which must not evict those of approvers."""


@dataclass(frozen=True, kw_only=True)
class ChangeRecord:
    at: float
    by: str
    verified: bool
    """Whether an identity provider verified `by`."""
    via: str
    """Such as `console` or `command`."""
    action: str
    """Such as `approve`, `deny` or `reset`."""
    selector: ClientSelector
    terms: dict[str, Any]
    """The restrictions, the name and the note that were set or lifted, as JSON."""
    policy_hash: str | None
    """The hash of the policy after the edit, or None if the file was not changed."""
    connector: str | None = None
    """The connector's id in the policy. None in a record of release 0.2.0."""
    name: str | None = None
    """The connector's name in the policy, at the time."""

    def to_json(self) -> dict[str, Any]:
        """Return the stored format, which `--json` also prints."""
        selector = self.selector
        only_for = {"workspaces": selector.workspaces, "subjects": selector.subjects}
        return vars(self) | {
            "selector": selector.kind,
            "values": selector.values,
            **only_for,
            "claim_paths": selector.claim_paths,
        }


class ChangeLog:
    def __init__(self, backend: Backend, table: Table = TABLE) -> None:
        self._backend, self._table = backend, table

    async def add(self, record: ChangeRecord) -> None:
        row = Row(encode_json(record.to_json()), record.at + RETENTION_SECONDS)
        await self._backend.put(self._table, uuid4().hex.encode(), row)

    async def list_records(self) -> list[ChangeRecord]:
        """Return the records that can be decoded, newest first."""
        values = (await self._backend.get_rows(self._table)).values()
        records = filter(None, map(_decode_record, values))
        return await asyncio.to_thread(sorted, records, key=attrgetter("at"), reverse=True)


@lru_cache(maxsize=2 * TABLE.limit)  # A record never changes, and every page of a connector reads them all.
def _decode_record(stored: bytes) -> ChangeRecord | None:
    with suppress(ValueError, RecursionError):
        data = msgspec.json.decode(stored, type=dict)
        return msgspec.convert(data | {"selector": data | {"kind": data.get("selector")}}, ChangeRecord)
    return None
