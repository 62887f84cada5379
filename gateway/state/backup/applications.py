"""Imports applications and requests. What was deleted, in the store or before the backup, stays deleted."""

import time
from collections import Counter
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from gateway.state.applications import tables
from gateway.state.applications.records import Application
from gateway.state.backends.base import Row, Table
from gateway.state.backup.merge import Outcome, merge_records, merge_rows, update_and_count
from gateway.state.connectors.records import unite_digests
from gateway.state.encoding import Decoder
from gateway.state.store import Store

_decode_time = Decoder(float).try_decode


async def import_signing_key(store: Store, table: Table, rows: Mapping[bytes, Row]) -> Counter[Outcome]:
    """Replace the store's key only if no application or request has been made with it."""
    is_in_use = bool(await store.applications.list_summaries())
    keys = {key: row for key, row in rows.items() if key == tables.SIGNING_KEY}
    outcomes = await merge_rows(lambda _stored, imported: None if is_in_use else imported, store, table, keys)
    outcomes["unchanged"] += len(rows) - len(keys)  # The revision is the store's own.
    return outcomes


async def import_deletions(store: Store, table: Table, rows: Mapping[bytes, Row]) -> Counter[Outcome]:
    outcomes = await merge_records(_decode_time, max)(store, table, rows)
    deletions = {key.decode(errors="replace"): row.value for key, row in rows.items()}
    for application in await store.applications.get_applications(deletions):
        if _is_deleted(application, deletions[application.id]):
            await store.applications.delete_application(application.id)
    return outcomes


async def import_applications(store: Store, table: Table, rows: Mapping[bytes, Row]) -> Counter[Outcome]:
    outcomes = Counter[Outcome]()
    for key, row in rows.items():
        if imported := tables.APPLICATION_DECODER.try_decode(row.value):
            also_read = [(tables.DELETIONS, key), *tables.list_addresses(imported)]
            compute_rows = partial(_compute_application_rows, key, imported)
            outcomes += await update_and_count(store, [(table, key)], compute_rows, also_read)
        else:
            outcomes["damaged"] += 1
    return outcomes


async def import_requests(store: Store, table: Table, rows: Mapping[bytes, Row]) -> Counter[Outcome]:
    """Import only the requests in each summary. Its headers follow from `import_applications`."""

    def compute_rows(stored: tables.Stored) -> tables.Rows:
        new_rows: tables.Rows = {}
        for summary in filter(None, (tables.SUMMARY_DECODER.try_decode(row.value) for row in rows.values())):
            old = tables.read_summary(stored, summary.connector, summary.caller)
            imported = tables.remove_expired(summary, time.time())
            new = replace(
                old,
                user_digests=unite_digests([old.user_digests, imported.user_digests]),
                workspace_digests=unite_digests([old.workspace_digests, imported.workspace_digests]),
                requested_at=max(old.requested_at, imported.requested_at),
            )
            new_rows |= tables.compute_summary_rows(new) if new != old else {}
        return new_rows

    return await update_and_count(store, [(table, key) for key in rows], compute_rows)


def _compute_application_rows(key: bytes, imported: Application, stored: tables.Stored) -> tables.Rows:
    old = tables.APPLICATION_DECODER.try_decode(stored.get((tables.APPLICATIONS, key), b""))
    new = _merge_applications(old, imported) if old else imported
    return (
        {}
        if new == old or _is_deleted(new, stored.get((tables.DELETIONS, key), b""))
        else tables.compute_application_rows(stored, new)
    )


def _is_deleted(application: Application, deletion: bytes) -> bool:
    """A form that is submitted again after a withdrawal has the same id."""
    return application.submitted_at <= (_decode_time(deletion) or 0)


def _merge_applications(stored: Application, imported: Application) -> Application:
    newest = max(
        stored,
        imported,
        key=lambda each: (each.updated_at, each.change_request.at if each.change_request else 0),
    )
    # Deleting a contact does not change `updated_at`. Only a later amendment supplies another.
    is_deleted = stored.form.contact is None or (
        imported.form.contact is None and imported.updated_at >= stored.updated_at
    )
    return replace(
        newest,
        form=replace(newest.form, contact=None) if is_deleted else newest.form,
        proven_hosts=imported.proven_hosts | stored.proven_hosts,
    )
