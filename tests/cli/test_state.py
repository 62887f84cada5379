"""`state export` and `state import`: their files, their refusals and their reports."""

import errno
import gzip
import io
import json
import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from gateway.state import confirm
from gateway.state.backup.file import BackupRow, BackupWriter, Header
from gateway.state.processes import ProcessStatus
from tests.commands import run_cli, run_cli_in_thread, run_clients_in_thread
from tests.state.backup.test_tables import FORMAT_1
from tests.state.helpers import read_sql_fixture, run_sql

BACKUP = FORMAT_1.read_bytes()
LINES = BACKUP.splitlines(keepends=True)


def build_backup(version, *rows):
    writer = BackupWriter(file := io.BytesIO(), Header("signalraven-gateway-state", version))
    writer.write_lines(rows)
    writer.write_trailer()
    return file.getvalue()


def import_content(site, content):
    (path := site.directory / "backup.jsonl").write_bytes(content)
    return run_cli(site, "state", "import", str(path))


def parse_report(text):
    """Return the counts of an import's report, by table and column."""
    (_, *columns), *rows = (line.split() for line in text.splitlines() if not line.endswith("."))
    return {name: dict(zip(columns, map(int, counts), strict=True)) for name, *counts in rows}


async def test_a_block_moves_from_a_serving_sqlite_to_a_serving_valkey(run_gateway, valkey, api, tmp_path):
    old, new, path = await run_gateway(), await run_gateway({"state": valkey.url}), tmp_path / "backup.jsonl"
    await run_clients_in_thread(old, "deny", "approved")
    path.touch(0o644)

    exported = await run_cli_in_thread(old, "state", "export", str(path))
    imported = await run_cli_in_thread(new, "state", "import", str(path))

    assert (exported.exit_code, imported.exit_code, path.stat().st_mode & 0o777) == (0, 0, 0o600)
    assert parse_report(imported.stdout)["blocks"]["added"] == 1
    assert ((await new.create_client("approved").send_tool_call("get_icp")).status, api.requests) == (403, [])


async def test_import_fails_while_a_process_has_not_confirmed_the_blocks(gateway, monkeypatch):
    monkeypatch.setattr(confirm, "TIMEOUT_SECONDS", 0.2)
    await gateway.gateway.services.store.processes.publish_status(
        ProcessStatus("id", "silent-host", 1, at=4e9)
    )

    result = await run_cli_in_thread(gateway, "state", "import", str(FORMAT_1))

    assert (result.exit_code, "silent-host" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"".join(LINES[:-1]), "truncated"),
        (BACKUP[:-150], "truncated"),
        (b"".join(LINES[:2] + LINES[3:]), "checksum"),
        (BACKUP.replace(b'"clients"', b'"subjects"'), "checksum"),
        (BACKUP + BACKUP, "checksum"),
        (build_backup(2), "format 2"),
        (
            build_backup(1, BackupRow("clients", b"a", 4e9, b"[]"), BackupRow("future", b"a", 4e9, b"1")),
            "future",
        ),
        (b"", "not a file"),
        (b"SQLite format 3\0" + bytes(10_000), "not a file"),
        (gzip.compress(BACKUP, mtime=0), "compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_file_is_refused_before_any_write(site, content, cause):
    result = import_content(site, content)
    assert (result.exit_code, cause in result.stderr, (site.directory / "state").exists()) == (1, True, False)


def test_a_byte_order_mark_and_other_line_endings_are_accepted(site):
    result = import_content(site, b"\xef\xbb\xbf" + BACKUP.replace(b"\n", b"\r\n") + b"\r\n")
    assert (result.exit_code, parse_report(result.stdout)["blocks"]["added"]) == (0, 1)


def test_expired_and_damaged_rows_are_counted(site):
    rows = BackupRow("blocks", b"a", 1, b"{}"), BackupRow("blocks", b"b", 4e9, b"{")
    result = import_content(site, build_backup(1, *rows))
    counts = parse_report(result.stdout)["blocks"]
    assert counts == {"added": 0, "merged": 0, "unchanged": 0, "expired": 1, "damaged": 1}
    assert result.exit_code == 1


def test_a_pipe_carries_a_backup(site):
    import_content(site, BACKUP)
    command = [sys.executable, "-m", "gateway", "state"]
    exported = subprocess.run([*command, "export", "-"], cwd=site.directory, capture_output=True, check=True)
    imported = subprocess.run(
        [*command, "import", "-"], cwd=site.directory, input=exported.stdout, capture_output=True, check=True
    )
    assert parse_report(imported.stdout.decode())["blocks"]["unchanged"] == 1


@pytest.mark.parametrize(
    "name",
    [
        *(f"state/gateway.sqlite3{suffix}" for suffix in ("", "-wal", "-journal")),
        *("config/policy.yaml", "config", "missing/backup", "backup.jsonl"),
    ],
)
def test_export_replaces_only_a_writable_backup(site, name):
    import_content(site, BACKUP)
    (site.directory / "backup.jsonl").chmod(0o400)
    contents = {path: path.read_bytes() for path in site.directory.rglob("*") if path.is_file()}

    assert run_cli(site, "state", "export", str(site.directory / name)).exit_code == 1

    assert {path: path.read_bytes() for path in contents} == contents


@pytest.mark.parametrize("is_missing", [True, False], ids=["missing_store", "full_disk"])
def test_a_failed_export_keeps_the_previous_backup(site, tmp_path, monkeypatch, is_missing):
    (directory := tmp_path / "backups").mkdir()
    (path := directory / "backup.jsonl").write_bytes(BACKUP)
    if not is_missing:
        import_content(site, BACKUP)
        monkeypatch.setattr(
            BackupWriter, "write_trailer", Mock(side_effect=OSError(errno.ENOSPC, "disk full"))
        )

    assert run_cli(site, "state", "export", str(path)).exit_code == 1

    assert ([*directory.iterdir()], path.read_bytes()) == ([path], BACKUP)


def test_export_deletes_the_partial_file_of_a_killed_export(site, tmp_path):
    import_content(site, BACKUP)
    (directory := tmp_path / "backups").mkdir()
    kill_before_trailer = (
        "import os; from gateway.cli import app; from gateway.state.backup.file import BackupWriter;"
        "BackupWriter.write_trailer = lambda _: os.kill(os.getpid(), 9); app()"
    )
    command = [sys.executable, "-c", kill_before_trailer, "state", "export", directory / "monday.jsonl"]
    for _ in range(2):
        subprocess.run(command, cwd=site.directory, check=False)
    stale_path, recent_path = directory.iterdir()
    os.utime(stale_path, (0, 0))

    run_cli(site, "state", "export", str(directory / "tuesday.jsonl"))

    assert set(directory.iterdir()) == {recent_path, directory / "tuesday.jsonl"}


def test_export_refuses_a_terminal(site):
    import_content(site, BACKUP)
    command = [sys.executable, "-m", "gateway", "state", "export", "-"]
    primary_fd, terminal_fd = os.openpty()
    with os.fdopen(primary_fd, "rb"), os.fdopen(terminal_fd, "wb") as terminal:
        assert subprocess.run(command, cwd=site.directory, stdout=terminal, check=False).returncode == 1


def test_export_includes_the_records_of_an_earlier_release(site, tmp_path):
    run_sql(site.directory / "state/gateway.sqlite3", read_sql_fixture("version-2-clients"))
    run_cli(site, "state", "export", str(tmp_path / "backup.jsonl"))
    expected = run_cli(site, "clients", "list", "--json").stdout
    site.write_config({"state": str(tmp_path / "new.sqlite3")})

    report = parse_report(run_cli(site, "state", "import", str(tmp_path / "backup.jsonl")).stdout)

    assert report["connector_summaries"]["added"] > 1
    assert sorted(json.loads(run_cli(site, "clients", "list", "--json").stdout), key=str) == sorted(
        json.loads(expected), key=str
    )
