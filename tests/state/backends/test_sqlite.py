"""The SQLite backend: concurrent processes, schema migrations and file errors."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from gateway.state.backends import sqlite
from gateway.state.connectors.records import Bucket
from gateway.state.store import StateError
from tests.helpers import create_block
from tests.state.helpers import NOW, read_sql_fixture, run_sql

ROOT = Path(__file__).parents[3]

WORKER_SCRIPT = """
import asyncio, json, pathlib, sys
from gateway.state import limiter
from gateway.state.backends import sqlite
from tests.helpers import open_store
from tests.state.helpers import Worker

async def main():
    limiter.LEASE_TIMEOUT_SECONDS = sqlite.BUSY_TIMEOUT_SECONDS = 30
    worker = Worker(open_store(pathlib.Path(sys.argv[1])))
    print(flush=True)
    sys.stdin.read()
    admitted = 0
    for index in range(50):
        worker.record_request(f"client-{index % 10}", subject=sys.argv[2])
        await worker.flush()
        admitted += await worker.count_admitted(10, limit=500)
    assert not worker.errors, worker.errors
    print(admitted)

asyncio.run(main())
"""


async def test_processes_that_start_together_share_the_queue_and_the_limit(create_worker, sqlite_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    processes = [
        subprocess.Popen([sys.executable, "-c", WORKER_SCRIPT, sqlite_path, str(index)], **pipes)
        for index in range(4)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    reports = []
    for process in processes:
        with process:
            reports.append(json.load(process.stdout))

    assert sum(reports) == 500
    assert sorted(connector_id for connector_id, _ in await create_worker(sqlite_path).list_announced()) == [
        f"client:client-{index}" for index in range(10)
    ]
    assert [
        (each.call_count, each.subject_count, each.client_count)
        for each in await create_worker(sqlite_path).store.connectors.list_summaries()
    ] == [(20, 4, 1)] * 10


async def test_the_file_is_created_by_the_first_write_and_is_private(create_worker, sqlite_path):
    worker = create_worker(sqlite_path)
    await worker.store.connectors.list_summaries()
    assert not sqlite_path.parent.exists()
    worker.record_request(subject="ann@example.com", workspace="ws_earlier")
    worker.record_request(subject="ann@example.com")
    await worker.flush()
    await worker.count_admitted(1, 1, key=("live", "acme", "ann@example.com"))
    files = list(sqlite_path.parent.iterdir())
    assert {entry.stat().st_mode & 0o077 for entry in [sqlite_path.parent, *files]} == {0}
    content = b"".join(file.read_bytes() for file in files)
    assert [text in content for text in (b"acme", b"ann@example.com", b"ws_earlier")] == [True, False, True]


@pytest.mark.parametrize(
    ("corrupt_file", "cause"),
    [
        (lambda path: run_sql(path, f"PRAGMA user_version = {sqlite.SCHEMA_VERSION + 1}"), "newer release"),
        (lambda path: run_sql(path, "PRAGMA user_version = 0"), "another program"),
        (lambda path: path.write_bytes(b"not a database\n" * 100), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "malformed"),
    ],
)
async def test_an_unreadable_file_raises_state_error_and_is_not_modified(
    create_worker, sqlite_path, corrupt_file, cause
):
    worker = create_worker(sqlite_path)
    worker.record_request()
    await worker.flush()
    await worker.store.close()
    corrupt_file(sqlite_path)
    corrupt_content = sqlite_path.read_bytes()

    worker.record_request()
    await worker.flush()
    with pytest.raises(StateError, match=cause):
        await worker.store.connectors.list_summaries()
    assert cause in str(worker.errors[0])
    assert sqlite_path.read_bytes() == corrupt_content

    sqlite_path.rename(sqlite_path.with_suffix(".bad"))
    assert (await worker.flush_and_get_summary()).calls["sample"] == 1


async def test_a_schema_upgrade_by_another_process_stops_writes(create_worker, sqlite_path):
    worker = create_worker(sqlite_path)
    await worker.count_admitted(1, 5)
    run_sql(sqlite_path, f"PRAGMA user_version = {sqlite.SCHEMA_VERSION + 1}")
    assert await worker.count_admitted(9, 5) == 4
    assert "newer release" in str(worker.errors[0])


async def test_a_deleted_directory_is_recreated(create_worker, sqlite_path):
    worker = create_worker(sqlite_path)
    worker.record_request("before")
    await worker.flush()
    for file in sqlite_path.parent.iterdir():
        file.unlink()
    sqlite_path.parent.rmdir()
    worker.record_request("after")
    await worker.flush()
    assert list(await create_worker(sqlite_path).get_calls_by_connector()) == ["client:after"]


async def test_a_failure_to_create_the_directory_names_the_path(create_worker, sqlite_path):
    sqlite_path.parent.touch()
    with pytest.raises(StateError, match=r"gateway\.db.*File exists"):
        await create_worker(sqlite_path).store.acquire_leases([])


async def test_a_locked_file_refuses_no_call_and_loses_no_count(create_worker, sqlite_path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_TIMEOUT_SECONDS", 0.02)
    worker = create_worker(sqlite_path)
    worker.record_request()
    await worker.flush()
    with closing(sqlite3.connect(sqlite_path)) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(2):
            worker.record_request()
            assert (await worker.flush_and_get_summary()).calls["sample"] == 1
        assert await worker.count_admitted(9, 5) == 5
    assert {str(error) for error in worker.errors} == {f"{sqlite_path}: database is locked"}
    assert (await worker.flush_and_get_summary()).calls["sample"] == 3


async def test_a_full_database_loses_no_count(create_worker, sqlite_path):
    worker = create_worker(sqlite_path)
    await worker.store.acquire_leases([])
    # In effect until the store reconnects.
    await worker.store._backend._fetch_rows("PRAGMA max_page_count = 1")
    for index in range(200):
        worker.record_request(f"client-{index}")
    await worker.flush()
    assert "full" in str(worker.errors[0])
    assert (await worker.store.connectors.list_summaries(), await worker.list_announced()) == ([], [])
    await worker.flush()
    assert (len(await worker.store.connectors.list_summaries()), len(await worker.list_announced())) == (
        200,
        200,
    )
    assert await worker.store.connectors.list_buckets(0) == [Bucket(NOW, 0, 200, 0)]


async def test_counters_of_past_windows_are_removed(create_worker, sqlite_path):
    await create_worker(sqlite_path).count_admitted(1, 5)
    await create_worker(sqlite_path).count_admitted(1, 5, now=NOW + 120)
    with closing(sqlite3.connect(sqlite_path)) as db:
        assert db.execute("SELECT ends FROM counters").fetchall() == [(NOW + 180,)]


async def test_a_version_2_file_loads_its_blocks_changes_and_processes(create_worker, sqlite_path):
    run_sql(sqlite_path, read_sql_fixture("version-2"))
    store, at = create_worker(sqlite_path).store, 4102444800
    scoped_block = create_block("id", "acme", ("Alder Co",), ("ann",), by="dana", at=at, note="Scraping 🦅")
    by_uri = create_block("redirect_uris", "https://acme.example/cb", by="eli", at=at)
    assert set(await store.blocks.list_active()) == {scoped_block, by_uri}, "ended blocks must not be active"
    [record], [process] = await store.changes.list_records(), await store.processes.list_running()
    assert (record.selector, record.by, record.terms) == (scoped_block.selector, "dana", {"note": "Scraping"})
    assert process.blocks == {scoped_block.key}
    assert await store.blocks.remove(scoped_block) == [scoped_block]
    assert await store.list_damaged_records() == []
