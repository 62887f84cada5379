"""What earlier releases stored opens whole, in both backends."""

import asyncio
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Literal
from unittest.mock import patch

import msgspec
import pytest
from redis import Redis

from gateway.auth.caller import Identity, Registration
from gateway.policy.context import PolicyContext
from gateway.policy.engine import Policy
from gateway.policy.model import PolicyFile
from gateway.state.backends.base import Table
from gateway.state.backends.redis import PREFIX, VERSION_1_PREFIX
from gateway.state.connectors import records
from gateway.state.connectors.records import Bucket, ClientRecord
from gateway.state.store import StateError
from tests.harness import wait_until
from tests.helpers import create_block
from tests.policy.helpers import KNOWN_CONNECTORS
from tests.state.helpers import NOW, corrupt_record, read_sql_fixture, run_sql

VERSION_1_TIME = 1_800_000_000.0
CLAUDE_URI = "https://claude.ai/api/mcp/auth_callback"
POLICY = Policy(
    PolicyFile.model_validate({"version": 1, "clients": [{"id": "acme", "state": "approved"}]}),
    {},
    PolicyContext(known_connectors=KNOWN_CONNECTORS),
)
VERSION_2_CALLS = {
    "known:claude": {"sample": 3, "failed": 1},
    "client:edited": {"sample": 1},
    "acme": {"live": 1, "refused": 1},
    "client:key": {"live": 1},
}
VERSION_2_BUCKETS = [Bucket(NOW, 0, 2, 0), Bucket(NOW + 60, 2, 2, 1, 1)]


def load_fixture(location, name, prefix=PREFIX):
    """Write a fixture as its release would have. Each release stored the same values in both backends."""
    if isinstance(location, Path):
        run_sql(location, read_sql_fixture(name))
        return
    with closing(sqlite3.connect(":memory:")) as db, Redis.from_url(location) as server:
        db.executescript(read_sql_fixture(name))
        for key, summary, detail in db.execute("SELECT id, summary, detail FROM clients"):
            server.hset(f"{prefix}summaries", key, summary)
            server.hset(f"{prefix}details", key, detail)
        for bucket in db.execute("SELECT * FROM history"):
            server.zadd(f"{prefix}history", {msgspec.json.encode(bucket): bucket[0]})
        for ends, period, key, used in db.execute("SELECT * FROM counters"):
            server.zadd(f"{prefix}counters:{period}:{ends}", {key: used})
        for kind, key, value, expires in db.execute("SELECT * FROM entries") if prefix == PREFIX else ():
            server.hset(prefix + kind, key, value)
            server.zadd(f"{prefix}{kind}:expiries", {key: expires})


async def migrate_records(worker):
    await worker.store.connectors.migrate_old_records(POLICY.identify_connector)


async def assert_version_2_data_is_whole(worker):
    store, connectors = worker.store, worker.store.connectors
    assert await worker.get_calls_by_connector() == VERSION_2_CALLS
    summary, detail = (
        await worker.flush_and_get_summary("known:claude"),
        await worker.get_detail("known:claude"),
    )
    assert (summary.first_seen, summary.last_seen) == (NOW, NOW + 61)
    assert (summary.client_count, summary.subject_count, summary.workspace_count) == (2, 3, 2)
    assert (detail.tools, detail.workspaces) == (
        {"get_icp": 3, "list_signals": 1},
        {"ws_alder": 3, "ws_birch": 1},
    )
    assert (detail.names, detail.contacts) == ({"Claude": 2, "claude-ai": 1}, {"help@claude.example": 2})
    assert (detail.redirect_uris, detail.links) == ({CLAUDE_URI: 2}, {"https://claude.ai": 2})
    assert (sorted(detail.client_ids), detail.was_pending) == (["claude-1", "claude-2"], True)
    clients = await connectors.get_clients(["claude-1", "edited", "key"])
    registration = Registration((CLAUDE_URI,), ("authorization_code", "refresh_token"))
    assert clients["claude-1"] == ClientRecord(
        "known:claude", NOW, NOW + 1, {"sample": 2}, "user", registration
    )
    assert (clients["edited"].registration.verified, clients["key"].kind) == (False, "machine")
    assert (await worker.flush_and_get_summary("acme")).name == "Acme 🦅"
    assert await connectors.list_workspaces() == ["ws_alder", "ws_birch", "ws_cedar"]
    assert await connectors.find_unseen_subjects(["ann", "bo", "cy", "di", "eli"]) == ["eli"]
    assert await connectors.list_buckets(0) == VERSION_2_BUCKETS
    [block], [change] = await store.blocks.list_active(), await store.changes.list_records()
    assert block == create_block("id", "scraper", by="dana", at=NOW, note="Scraping")
    assert (change.selector, change.by, change.connector) == (block.selector, "dana", None)
    assert (await store.sessions.get("cookie"), await store.list_damaged_records()) == ("dana", [])


async def test_version_1_is_migrated_whole_by_two_processes(create_worker, location, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: VERSION_1_TIME)
    load_fixture(location, "version-1", VERSION_1_PREFIX)
    worker, other_worker = create_worker(location), create_worker(location)
    await asyncio.gather(migrate_records(worker), migrate_records(other_worker))

    connectors = worker.store.connectors
    summary, detail = await worker.flush_and_get_summary("acme"), await worker.get_detail("acme")
    assert (summary.name, summary.first_seen, summary.last_seen) == (
        "Acme 🦅",
        VERSION_1_TIME,
        VERSION_1_TIME + 60,
    )
    assert summary.caller == Identity("acme", "user", "ws_2", {"ext.connector": ["acme"]})
    assert (summary.calls, detail.tools) == ({"live": 1, "sample": 2}, {"get_icp": 2, "list_signals": 1})
    robot = (await connectors.get_clients(["robot\0"]))["robot\0"]
    assert (robot.kind, (await worker.get_calls_by_connector())[robot.connector]) == (
        "machine",
        {"refused": 1},
    )
    assert await connectors.list_buckets(0) == [
        Bucket(VERSION_1_TIME, 0, 2, 1),
        Bucket(VERSION_1_TIME + 60, 1, 0, 0),
    ]
    assert await connectors.find_unseen_workspaces(["ws_1", "ws_2", "ws_3"]) == ["ws_3"]
    assert await worker.count_admitted(5, limit=5, now=VERSION_1_TIME) == 2
    worker.record_request(connector="acme")
    summary = await worker.flush_and_get_summary("acme")
    assert (
        summary.call_count,
        summary.subject_count,
        summary.workspace_count,
        await worker.list_announced(),
    ) == (
        4,
        2,
        2,
        [],
    )


async def test_version_1_keys_are_copied_once_and_not_modified(create_worker, valkey):
    load_fixture(valkey.url, "version-1", VERSION_1_PREFIX)
    with Redis.from_url(valkey.url) as server:
        original_dumps = {key: server.dump(key) for key in server.keys("*")}
        server.execute_command("ACL", "SETUSER", "default", "-restore")
        for _ in range(2):
            await migrate_records(worker := create_worker(valkey.url))
        assert (await worker.flush_and_get_summary("acme")).call_count == 3
        assert {key: server.dump(key) for key in original_dumps} == original_dumps


@pytest.mark.parametrize("clients_per_batch", [1, 250])
async def test_version_2_is_migrated_whole_by_three_processes(
    create_worker, location, monkeypatch, clients_per_batch
):
    monkeypatch.setattr(records, "MAX_CLIENTS_PER_BATCH", clients_per_batch)
    load_fixture(location, "version-2-clients")
    workers = [create_worker(location) for _ in range(3)]
    await asyncio.gather(*map(migrate_records, workers))
    await assert_version_2_data_is_whole(workers[0])
    workers[0].record_request("claude-3", connector="known:claude")
    await workers[0].flush()
    assert await workers[0].list_announced() == []


@pytest.mark.parametrize("was_applied", [True, False], ids=["after a write", "before a write"])
async def test_an_interrupted_migration_is_completed_by_another_process(
    create_worker, location, monkeypatch, was_applied
):
    monkeypatch.setattr(records, "MAX_CLIENTS_PER_BATCH", 1)
    load_fixture(location, "version-2-clients")
    worker, other_worker = create_worker(location), create_worker(location)
    update_rows = worker.store._backend.update_rows

    async def fail_second_update(*arguments):
        if mock.call_count == 1 or was_applied:
            await update_rows(*arguments)
        if mock.call_count == 2:
            raise StateError("connection lost")

    with (
        patch.object(worker.store._backend, "update_rows", side_effect=fail_second_update) as mock,
        pytest.raises(StateError),
    ):
        await migrate_records(worker)
    assert list(await worker.get_calls_by_connector()) == ["known:claude"]
    await migrate_records(other_worker)
    await assert_version_2_data_is_whole(other_worker)


async def test_a_failed_schema_migration_leaves_the_file_unchanged(create_worker, sqlite_path):
    load_fixture(sqlite_path, "version-2-clients")
    run_sql(sqlite_path, "ALTER TABLE history RENAME TO moved")
    worker = create_worker(sqlite_path)
    with pytest.raises(StateError, match="history"):
        await migrate_records(worker)
    run_sql(sqlite_path, "ALTER TABLE moved RENAME TO history")
    await migrate_records(worker)
    await assert_version_2_data_is_whole(worker)


async def test_what_an_old_replica_writes_after_a_migration_is_added_by_the_next(worker_on_valkey, valkey):
    for _ in range(2):
        load_fixture(valkey.url, "version-2-clients")
        await migrate_records(worker_on_valkey)
    summary = await worker_on_valkey.flush_and_get_summary("known:claude")
    assert (summary.calls, summary.client_count, summary.subject_count) == ({"sample": 6, "failed": 2}, 2, 3)
    assert await worker_on_valkey.store.connectors.list_buckets(0) == [
        Bucket(NOW, 0, 4, 0),
        Bucket(NOW + 60, 4, 4, 2, 2),
    ]


async def test_a_record_that_an_old_replica_changes_during_its_migration_loses_no_call(
    worker_on_valkey, valkey
):
    load_fixture(valkey.url, "version-2-clients")
    stored_summary = valkey.execute_command("HGET", f"{PREFIX}summaries", "key")

    def identify_after_write(identity):
        if valkey.execute_command("HGET", f"{PREFIX}summaries", "key") == stored_summary:
            corrupt_record(valkey.url, "summaries", "key", stored_summary.replace(",1,0,0,", ",7,0,0,", 1))
        return POLICY.identify_connector(identity)

    await worker_on_valkey.store.connectors.migrate_old_records(identify_after_write)
    assert await worker_on_valkey.get_calls_by_connector() == VERSION_2_CALLS | {"client:key": {"live": 7}}


async def test_a_damaged_old_record_is_quarantined_and_the_others_are_migrated(worker, location):
    load_fixture(location, "version-2-clients")
    await worker.store.check_writable()
    corrupt_record(location, "summaries", "key", b"[1")
    await migrate_records(worker)
    assert (await worker.get_calls_by_connector()).keys() == VERSION_2_CALLS.keys() - {"client:key"}
    assert [(each.kind, each.id) for each in await worker.store.list_damaged_records()] == [("client", "key")]


async def test_a_damaged_bucket_does_not_prevent_the_migration_of_the_others(worker_on_valkey, valkey):
    load_fixture(valkey.url, "version-2-clients")
    valkey.execute_command("ZADD", f"{PREFIX}history", 1, "5", 2, "[]", 3, '["a","b"]')
    valkey.execute_command("HSET", f"{PREFIX}buckets", int(NOW), "{oops")
    await migrate_records(worker_on_valkey)
    assert await worker_on_valkey.store.connectors.list_buckets(0) == VERSION_2_BUCKETS


async def test_a_gateway_migrates_the_store_when_it_starts(run_gateway, worker, location):
    load_fixture(location, "version-2-clients")
    await run_gateway({"state": str(location)}, {"clients": [{"id": "acme", "state": "approved"}]})
    await wait_until(worker.get_calls_by_connector)
    await assert_version_2_data_is_whole(worker)


async def test_a_version_3_file_opens_whole(create_worker, sqlite_path):
    load_fixture(sqlite_path, "version-3")
    worker = create_worker(sqlite_path)
    [block] = [each for each in await worker.store.blocks.list_active() if each.connector]
    assert block == create_block(
        "redirect_uris", CLAUDE_URI, ("ws_birch",), message="Off.", connector="claude"
    )
    await worker.store.blocks.remove(block)
    await assert_version_2_data_is_whole(worker)


async def test_a_block_with_a_connector_and_a_message_has_the_fields_of_release_0_2_0(store):
    """A replica of that release deletes a block that it cannot decode, and ignores unknown fields."""

    class OldBlock(msgspec.Struct):
        selector: Literal["id", "id_pattern", "redirect_uris"]
        value: str
        workspaces: tuple[str, ...]
        subjects: tuple[str, ...]
        by: str
        at: float
        note: str | None

    await store.blocks.add(
        create_block("id", "acme", ("Alder Co",), ("ann",), message="Off.", connector="acme")
    )
    [(key, value)] = (await store._backend.get_rows(Table("blocks"))).items()
    old_block = msgspec.convert(msgspec.json.decode(value)["block"], OldBlock)
    assert old_block == OldBlock("id", "acme", ("Alder Co",), ("ann",), "", 0, None)
    assert key == b"d1705e9ab927eadd"  # As in version-2.sql.
