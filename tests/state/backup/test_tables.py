"""Every table is declared, and every exported one survives a move between the backends."""

import ast
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from gateway.state.backup.file import read_header
from gateway.state.backup.tables import EXCLUDED_TABLES, EXPORTED_TABLES
from gateway.state.processes import ProcessStatus
from tests.harness import ROOT
from tests.state.backup.helpers import export_bytes, fill_store, import_bytes, read_tables
from tests.state.usage.helpers import get_counts

FORMAT_1 = Path(__file__).with_name("format-1.jsonl")


def test_every_table_declares_how_it_is_backed_up():
    trees = (ast.parse(path.read_text()) for path in (ROOT / "gateway/state").rglob("*.py"))
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
    names = {
        ast.literal_eval(call.args[0]) for call in calls if ast.unparse(call.func).split(".")[-1] == "Table"
    }

    declared_names = [*(table.name for table in EXPORTED_TABLES), *EXCLUDED_TABLES]

    assert sorted(declared_names) == sorted(names), "declare it in gateway/state/backup/tables.py"


async def test_every_exported_table_survives_a_move_there_and_back(source, store, create_worker, tmp_path):
    await fill_store(source)
    expected = await read_tables(source.store)
    assert [name for name, rows in expected.items() if not rows] == [], "add a row in fill_store"
    final_store = create_worker(tmp_path / "final.db").store

    await import_bytes(store, await export_bytes(source.store))
    await import_bytes(final_store, await export_bytes(store))

    assert await read_tables(store) == await read_tables(final_store) == expected


async def test_processes_and_sessions_are_left_out(source, store):
    await source.store.processes.publish_status(ProcessStatus("gone", "host", 1, at=time.time()))
    await source.store.sessions.add("cookie", "dana", 60)

    assert await import_bytes(store, await export_bytes(source.store)) == {}


async def test_a_file_of_format_1_opens_whole(create_worker, sqlite_path, monkeypatch):
    with FORMAT_1.open("rb") as file:
        created_at = read_header(file).created_at
    monkeypatch.setattr(time, "time", lambda: created_at)  # Its rows expire.
    store, day = create_worker(sqlite_path).store, datetime.fromtimestamp(created_at, UTC).date()

    await import_bytes(store, FORMAT_1.read_bytes())

    assert [(block.selector.values, block.note) for block in await store.blocks.list_active()] == [
        (("ajax",), "Scraping")
    ]
    assert list(await store.workspace_denials.list_active()) == ["ws_birch"]
    assert [record.by for record in await store.changes.list_records()] == ["dana@example.com"]
    assert (await store.applications.get_application("kept")).form.contact == "dev@acme.example"
    assert [each.user_count for each in await store.applications.list_summaries()] == [1]
    assert [each.calls for each in await store.connectors.list_summaries()] == [{"live": 3}]
    counts = await get_counts(store, "workspace", since=day - timedelta(2), until=day + timedelta(1))
    assert {name: each.live_rows for name, each in counts.items()} == {"ws_alder": 10, "ws_birch": 5}
