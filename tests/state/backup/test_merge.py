"""An import is idempotent, and keeps what the store has learnt since the export."""

import time
from itertools import count

import pytest

from gateway.state.backends.base import StateError
from gateway.state.events.model import ConnectorPending
from gateway.state.usage.counts import Counts
from tests.applications import create_application, create_form, list_applications
from tests.state.backup.helpers import export_bytes, fill_store, import_bytes, read_tables
from tests.state.helpers import corrupt_record, erase_store
from tests.state.usage.helpers import TODAY, get_counts, get_day, record_call


async def test_an_older_backup_changes_nothing_in_its_own_store(worker, store):
    await fill_store(worker)
    backup = await export_bytes(store)
    for workspace in ("ws_alder", "ws_cedar"):
        record_call(worker, rows=1, workspace=workspace, subject="bob", client_id="acme-2")
    await worker.flush()
    await store.applications.amend_application("kept", create_form(name="Acme 2"))
    expected = await read_tables(store)

    assert await import_bytes(store, backup) == {}
    assert await read_tables(store) == expected


async def test_a_newer_backup_updates_an_older_copy(source, worker, store):
    await fill_store(source)
    await import_bytes(store, await export_bytes(source.store))
    record_call(source, rows=1, workspace="ws_alder")
    await source.flush()
    await source.store.applications.request_changes("kept", "Add a logo.", "dana")

    await import_bytes(store, await export_bytes(source.store))

    assert await worker.get_calls_by_connector() == {"acme": {"live": 4}}
    assert (await worker.get_detail("acme")).tools == {"get_icp": 4}
    assert await get_counts(store, "connector") == {"acme": Counts(4, 16)}
    assert (await store.applications.get_application("kept")).status == "changes_requested"


async def test_calls_since_the_loss_of_the_store_are_kept_and_nothing_is_doubled(worker, store, location):
    await fill_store(worker)
    backup = await export_bytes(store)
    erase_store(location)
    worker.record_request(
        outcome="live", connector="acme", row_count=1, workspace="ws_cedar", now=time.time()
    )
    await worker.flush()

    assert await import_bytes(store, backup)
    assert await import_bytes(store, backup) == {}

    assert await worker.get_calls_by_connector() == {"acme": {"live": 4}}
    assert await get_counts(store, "day") == {str(get_day(1)): Counts(1, 5), str(TODAY): Counts(3, 11)}
    assert await get_counts(store, "workspace") == {
        "ws_alder": Counts(2, 10),
        "ws_birch": Counts(1, 5),
        "ws_cedar": Counts(1, 1),
    }


async def test_a_merged_client_expires_after_its_last_call(source, worker, store, monkeypatch):
    now = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now - 390 * 86400)
        source.record_request(outcome="live", now=time.time())
        await source.flush()
    worker.record_request(outcome="live", now=now)
    await worker.flush()

    await import_bytes(store, await export_bytes(source.store))

    assert (await store.connectors.get_clients(["acme"]))["acme"].calls == {"live": 2}
    assert (await read_tables(store))["clients"][b"acme"].expires > now + 398 * 86400


async def test_an_import_that_fails_after_any_write_can_be_rerun(source, store, location, monkeypatch):
    await fill_store(source)
    backup, expected = await export_bytes(source.store), await read_tables(source.store)
    update_rows = store.backend.update_rows

    async def update_then_fail(*arguments):
        nonlocal remaining_count
        await update_rows(*arguments)
        if (remaining_count := remaining_count - 1) == 0:
            raise StateError("the response was lost")

    monkeypatch.setattr(store.backend, "update_rows", update_then_fail)
    for write_count in count(1):
        remaining_count = write_count
        erase_store(location)
        try:
            await import_bytes(store, backup)
            break
        except StateError:
            await import_bytes(store, backup)
        assert await read_tables(store) == expected
    assert write_count > 10


@pytest.mark.parametrize("deletion", ["delete_contact", "delete_application"])
@pytest.mark.parametrize("order", [1, -1], ids=["old_first", "new_first"])
async def test_a_deleted_contact_stays_deleted(source, store, deletion, order):
    await source.store.applications.add_application(create_application(id="app"))
    old_backup = await export_bytes(source.store)
    await getattr(source.store.applications, deletion)("app")
    new_backup = await export_bytes(source.store)

    await import_bytes(source.store, old_backup)
    for backup in [old_backup, new_backup][::order]:
        await import_bytes(store, backup)

    for each in (source.store, store):
        contacts = [application.form.contact for application in await list_applications(each.applications)]
        assert contacts == ([None] if deletion == "delete_contact" else [])
        assert "dev@acme.example" not in str(await read_tables(each))


async def test_an_application_that_was_withdrawn_and_submitted_again_is_kept(source, store):
    await source.store.applications.add_application(create_application(id="app"))
    await source.store.applications.delete_application("app")
    await source.store.applications.add_application(application := create_application(id="app"))
    backup = await export_bytes(source.store)

    for each in (source.store, store):
        await import_bytes(each, backup)
        assert await each.applications.get_application("app") == application


@pytest.mark.parametrize("is_in_use", [False, True])
async def test_the_signing_key_replaces_only_an_unused_one(source, store, is_in_use):
    old_key, new_key = [await each.applications.load_signing_key(None) for each in (source.store, store)]
    if is_in_use:
        await store.applications.add_application(create_application())

    await import_bytes(store, await export_bytes(source.store))

    assert await store.applications.load_signing_key(None) == (new_key if is_in_use else old_key)


async def test_an_undelivered_event_is_queued_once_with_its_id(source, store):
    source.store.outbox.is_enabled = True
    await source.store.outbox.publish(ConnectorPending("client:acme", "acme", None))
    [event] = await source.store.outbox.list_events("pending")
    backup = await export_bytes(source.store)

    for _ in range(2):
        await import_bytes(store, backup)

    assert await store.outbox.list_events("pending") == [event]


async def test_a_damaged_record_is_replaced_by_the_backups(worker, store, location):
    await fill_store(worker)
    backup = await export_bytes(store)
    corrupt_record(location, "connector_summaries", "acme", b"{")

    assert await import_bytes(store, backup) == {"connector_summaries": 1}
    assert await worker.get_calls_by_connector() == {"acme": {"live": 3}}
