"""The workspaces' own denials in the store, with one row for each workspace.

They have their own tables and limits, so they cannot displace an approver's blocks. Each write also appends
to a journal, from which a process learns which rows to read again. As with blocks, a lifted denial leaves a
tombstone with a higher version.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple
from uuid import uuid4

from msgspec import Struct
from msgspec.structs import replace

from gateway.policy.workspace_denials import DenialIndex, DeniedConnector, DeniedConnectors
from gateway.state.backends.base import NEVER_EXPIRES, Address, Backend, Row, StateError, Table
from gateway.state.blocks import compute_expiry, compute_next_version
from gateway.state.encoding import Decoder, encode_json, encode_key
from gateway.state.quarantine import quarantine_record

MAX_WORKSPACES = 100_000
MAX_RECORDS_PER_WORKSPACE = 500  # Tombstones count too.
JOURNAL_LENGTH = 128

TABLE = Table("workspace_denials")  # It has no `limit`, because an eviction would lift a denial.
_JOURNAL_TABLE = Table("workspace_denial_journal")
_REVISION, _JOURNAL = (_JOURNAL_TABLE, b"revision"), (_JOURNAL_TABLE, b"journal")


class DenialLimitError(Exception):
    """A new denial would exceed MAX_WORKSPACES or MAX_RECORDS_PER_WORKSPACE."""


class WorkspaceDenial(Struct, frozen=True, omit_defaults=True, gc=False):
    connector: DeniedConnector
    by: str
    at: float
    note: str | None = None
    is_lifted: bool = False
    version: float = 0.0

    @property
    def expires(self) -> float:
        return compute_expiry(self.version, is_in_force=not self.is_lifted)


Records = Mapping[str, WorkspaceDenial]
"""The denials and tombstones of one workspace, by `DeniedConnector.id`."""


class JournalEntry(Struct, frozen=True, array_like=True):
    revision: str
    workspace: str | None
    """The workspace that the write changed, or None if it changed several."""


class Journal(NamedTuple):
    entries: list[JournalEntry]  # Oldest first.

    @property
    def revision(self) -> str:
        return self.entries[-1].revision if self.entries else ""

    def list_changed_workspaces(self, revision: str | None) -> set[str] | None:
        """Return the workspaces that have changed since `revision`, or None if any may have."""
        workspaces: set[str] = set()
        for entry in reversed(self.entries):
            if entry.revision == revision:
                return workspaces
            if entry.workspace is None:
                break
            workspaces.add(entry.workspace)
        return None

    def list_current_revisions(self, workspace: str) -> set[str]:
        """Return the revisions at which `workspace` already had its present row."""
        revisions = {self.revision}
        for entry in reversed(self.entries):
            revisions.add(entry.revision)
            if entry.workspace in (workspace, None):
                break
        return revisions


_RECORDS_DECODER, _JOURNAL_DECODER = Decoder(list[WorkspaceDenial]), Decoder(list[JournalEntry])


class WorkspaceDenialStore:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._write_lock = asyncio.Lock()  # All writes change the journal, so on Valkey they would conflict.

    async def get_revision(self) -> str:
        """Return a string that changes whenever a denial does. This costs one small read."""
        return (await self._backend.get(*_REVISION) or b"").decode(errors="replace")

    async def list_active(self, workspace: str | None = None) -> dict[str, list[WorkspaceDenial]]:
        """Return the denials in force by workspace, for one `workspace` or for all."""
        rows = await self.read_rows(None if workspace is None else [workspace])
        pairs = ((name, list_active_denials(decode_records(rows[name]) or {})) for name in sorted(rows))
        return await asyncio.to_thread(dict, (pair for pair in pairs if pair[1]))

    async def load_index(self, workspace: str | None = None) -> DenialIndex:
        """Return what a serving process enforces, for one `workspace` or for all."""
        index = DenialIndex()
        for name, denials in (await self.list_active(workspace)).items():
            index.set_workspace(name, collect_connectors(denials))
        return index

    async def read_journal(self, workspace: str | None = None) -> tuple[Journal, Records]:
        """Return the journal, and the records that `workspace` has at its revision."""
        address = (TABLE, encode_key(workspace or ""))
        stored = await self._backend.get_many([_REVISION, _JOURNAL, address])
        return _decode_journal(stored), decode_records(stored.get(address)) or {}

    async def read_rows(self, workspaces: Collection[str] | None = None) -> dict[str, bytes]:
        """Return the stored rows of `workspaces`, or of all, for `decode_records`."""
        if workspaces is None:
            rows = await self._backend.get_rows(TABLE)
        else:
            stored = await self._backend.get_many([(TABLE, encode_key(each)) for each in workspaces])
            rows = {key: value for (_, key), value in stored.items()}
        return {key.decode(errors="replace"): value for key, value in rows.items()}

    async def add(self, workspace: str, denial: WorkspaceDenial) -> bool:
        """Store `denial`, and return False if it was in force already. Raises DenialLimitError."""
        is_full = await self._backend.count_rows(TABLE) >= MAX_WORKSPACES

        def add_denial(_workspace: str, records: Records) -> Iterable[WorkspaceDenial]:
            old = records.get(denial.connector.id)
            if is_full and not records:
                raise DenialLimitError(f"{MAX_WORKSPACES:,} workspaces have denials, which is the limit")
            if old is None and len(records) >= MAX_RECORDS_PER_WORKSPACE:
                raise DenialLimitError(f"a workspace can deny {MAX_RECORDS_PER_WORKSPACE} connectors at most")
            if old is None or old.is_lifted:
                return [replace(denial, version=compute_next_version(old.version if old else 0))]
            connector = old.connector.merge(denial.connector)
            return [] if connector == old.connector else [_revise(old, connector=connector)]

        return bool(await self.update_records([workspace], add_denial))

    async def lift(
        self, workspace: str, is_selected: Callable[[DeniedConnector], bool]
    ) -> list[WorkspaceDenial]:
        """Lift the selected denials of `workspace`, and return their tombstones."""
        return await self.update_records(
            [workspace],
            lambda _, records: (
                _revise(each, is_lifted=True)
                for each in list_active_denials(records)
                if is_selected(each.connector)
            ),
        )

    async def replace_connectors(
        self, workspaces: Collection[str], replacements: Mapping[DeniedConnector, DeniedConnector]
    ) -> None:
        await self.update_records(
            workspaces,
            lambda _, records: (
                _revise(each, connector=replacements[each.connector])
                for each in list_active_denials(records)
                if each.connector in replacements
            ),
        )

    async def restore(self, records_by_workspace: Mapping[str, Records]) -> None:
        """Write each record, unless the store has the same or a newer version."""
        await self.update_records(
            records_by_workspace,
            lambda workspace, stored: select_newer_records(records_by_workspace[workspace], stored).values(),
        )

    async def quarantine_row(self, workspace: str, stored: bytes) -> None:
        with suppress(StateError):  # The other denials must apply even if the store rejects writes.
            await quarantine_record(self._backend, "workspace", encode_key(workspace), stored)
            await self._backend.put_if(TABLE, encode_key(workspace), None, stored)

    async def update_records(
        self,
        workspaces: Collection[str],
        compute_records: Callable[[str, Records], Iterable[WorkspaceDenial]],
    ) -> list[WorkspaceDenial]:
        """Write and return the results of `compute_records`, in one transaction with the journal."""
        addresses = {workspace: (TABLE, encode_key(workspace)) for workspace in workspaces}
        written: list[WorkspaceDenial] = []

        def compute_rows(stored: Mapping[Address, bytes]) -> dict[Address, Row | None]:
            rows: dict[Address, Row | None] = {}
            written.clear()
            for workspace, address in addresses.items():
                records = decode_records(stored.get(address)) or {}
                if changed := {each.connector.id: each for each in compute_records(workspace, records)}:
                    written.extend(changed.values())
                    merged = list({**records, **changed}.values())
                    rows[address] = Row(encode_json(merged), max(each.expires for each in merged))
            if rows:
                entry = JournalEntry(uuid4().hex, None if len(addresses) > 1 else next(iter(addresses)))
                entries = [*_decode_journal(stored).entries, entry][-JOURNAL_LENGTH:]

                rows[_REVISION] = Row(entry.revision.encode(), NEVER_EXPIRES)
                rows[_JOURNAL] = Row(encode_json(entries), NEVER_EXPIRES)
            return rows

        async with self._write_lock:
            await self._backend.update_rows(
                uuid4().hex, [_REVISION, _JOURNAL, *addresses.values()], compute_rows
            )
        return written


def decode_records(stored: bytes | None) -> Records | None:
    """Return the unexpired records of a row, or None if it is damaged."""
    if (records := _RECORDS_DECODER.try_decode(stored or b"[]")) is None:
        return None
    now = time.time()
    return {each.connector.id: each for each in records if each.expires > now}


def list_active_denials(records: Records) -> list[WorkspaceDenial]:
    return [each for each in records.values() if not each.is_lifted]


def collect_connectors(denials: Iterable[WorkspaceDenial]) -> DeniedConnectors:
    return frozenset(each.connector for each in denials if not each.is_lifted)


def select_newer_records(records: Records, stored: Records) -> Records:
    return {
        key: each for key, each in records.items() if key not in stored or stored[key].version < each.version
    }


def _revise(record: WorkspaceDenial, **changes: object) -> WorkspaceDenial:
    return replace(record, version=compute_next_version(record.version), **changes)


def _decode_journal(stored: Mapping[Address, bytes]) -> Journal:
    """If the journal is damaged or does not end at the revision, return one that says only the revision."""
    journal = Journal(_JOURNAL_DECODER.try_decode(stored.get(_JOURNAL, b"")) or [])
    revision = stored.get(_REVISION, b"").decode(errors="replace")
    return journal if journal.revision == revision else Journal([JournalEntry(revision, None)])
