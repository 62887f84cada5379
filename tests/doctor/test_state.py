"""`doctor` checks that the state store is readable, writable and persistent."""

import pytest

from tests.doctor.helpers import run_doctor
from tests.helpers import open_store
from tests.ports import allocate_port
from tests.state.helpers import Worker, corrupt_record, diagnose_store


@pytest.mark.parametrize("backend", ["sqlite", "redis"])
async def test_a_damaged_record_is_a_warning_with_its_id(backend, tmp_path, request):
    location = tmp_path / "gateway.db"
    if backend == "redis":
        valkey = request.getfixturevalue("valkey")
        valkey.enable_persistence()
        location = valkey.url
    worker = Worker(open_store(location))
    worker.record_request("acme")
    await worker.flush()
    await worker.store.close()
    assert (await diagnose_store(location)).status == "ok"
    corrupt_record(location, "connector_summaries", "client:acme", b"[1")
    finding = await diagnose_store(location)
    assert (finding.status, "acme" in finding.message) == ("warn", True)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("CONFIG", "SET", "maxmemory", 1), "maxmemory"),
        (("REPLICAOF", "127.0.0.1", allocate_port()), "read-only replica"),
        (("ACL", "SETUSER", "default", "-@write"), "ACL"),
    ],
    ids=["full", "demoted", "read-only user"],
)
async def test_a_server_that_rejects_writes_is_a_failure(valkey, command, cause):
    valkey.execute_command(*command)
    finding = await diagnose_store(valkey.url)
    assert (finding.status, cause in finding.message) == ("fail", True), finding


async def test_a_corrupt_file_is_a_failure(tmp_path):
    (tmp_path / "state").write_bytes(b"not a database" * 100)
    assert (await diagnose_store(tmp_path / "state")).status == "fail"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (("PING",), "fail"),
        (("CONFIG", "SET", "save", "3600 1"), "warn"),
        (("ACL", "SETUSER", "default", "-config"), "warn"),
        (("ACL", "SETUSER", "default", "-info"), "warn"),
        (("CONFIG", "SET", "appendonly", "yes"), "ok"),
    ],
    ids=["no persistence", "snapshots", "CONFIG denied", "INFO denied", "append-only file"],
)
async def test_only_a_server_that_persists_every_write_passes(valkey, command, expected):
    valkey.execute_command(*command)
    assert (await diagnose_store(valkey.url)).status == expected


async def test_state_step_creates_no_directory(gateway):
    gateway.site.write_config({"state": "../new/queue.sqlite3"})
    assert (await run_doctor(gateway)).get_statuses("state") == ["ok"]
    assert not (gateway.site.directory / "new").exists()


@pytest.mark.parametrize(
    ("state", "expected_text"),
    [("policy.yaml/a/queue", "policy.yaml is not a directory"), ("schemas", "is not a file")],
)
async def test_unwritable_sqlite_path_fails(gateway, state, expected_text):
    gateway.site.write_config({"state": state})
    report = await run_doctor(gateway)
    assert (report.problems, expected_text in report["state"]) == ([("state", "fail")], True)


async def test_unreachable_store_fails(gateway, closed_url):
    gateway.site.write_config({"state": closed_url.replace("http", "redis")})
    assert (await run_doctor(gateway)).problems == [("state", "fail")]


async def test_password_of_an_invalid_state_url_is_not_printed(gateway):
    gateway.site.write_config({"state": "redis://user:hunter/2@127.0.0.1:9"})
    report = await run_doctor(gateway)
    assert (report.problems, "percent-encoded" in str(report.findings)) == ([("config", "fail")], True)
    assert "hunter" not in str(report.findings)
