"""Connector activity is recorded the same way in both backends."""

import asyncio
import time
from unittest.mock import patch

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from gateway.auth.caller import Identity, Registration
from gateway.state.backends.base import Table
from gateway.state.connectors import eviction, recorder, records, tables
from gateway.state.connectors.records import Bucket, ClientRecord
from tests.harness import wait_until
from tests.state.helpers import NOW, corrupt_record

CLAUDE = Registration(("https://claude.ai/api/mcp/auth_callback",), name="claude-ai")


async def test_an_unused_store_is_empty(store):
    connectors = store.connectors
    assert await connectors.list_summaries() == await connectors.list_buckets(0) == []
    assert await connectors.get_details(["acme"]) == await connectors.get_clients(["acme"]) == {}
    assert await connectors.find_unseen_subjects(["ann"]) == ["ann"]


async def test_activity_accumulates_across_flushes(worker):
    worker.record_request(outcome=None, tool=None, name="Acme Agent")
    worker.record_request(now=NOW + 1)
    await worker.flush()
    worker.record_request(outcome="live", tool="list_signals", subject=None, workspace=None, now=NOW + 2)
    worker.record_request(
        outcome="live", tool="list_signals", subject="bob", claims={"a": ["b"]}, now=NOW + 3
    )
    worker.record_request(outcome="refused", tool=None, kind="machine", workspace="ws_2", now=NOW + 61)
    summary, detail = await worker.flush_and_get_summary(), await worker.get_detail()

    connectors, calls = worker.store.connectors, {"live": 2, "sample": 1, "refused": 1}
    assert await connectors.list_summaries() == [summary]
    assert (summary.name, summary.first_seen, summary.last_seen) == ("Acme Agent", NOW, NOW + 61)
    assert (summary.calls, summary.caller) == (calls, Identity("acme", "user", "ws_1", {"a": ["b"]}))
    assert (summary.client_count, summary.subject_count, summary.workspace_count) == (1, 2, 2)
    assert list(detail.tools.items()) == [("list_signals", 2), ("get_icp", 1)]
    assert (detail.kinds, detail.workspaces) == (["machine", "user"], {"ws_1": 2, "ws_2": 1})
    assert await connectors.get_clients(["acme", "other"]) == {
        "acme": ClientRecord("client:acme", NOW, NOW + 61, calls, "user", None)
    }
    assert await connectors.find_unseen_subjects(["ann", "bob", "ann, bob", "ws_1"]) == ["ann, bob", "ws_1"]
    assert await connectors.find_unseen_workspaces(["ws_1", "ws_3"]) == ["ws_3"]
    assert await connectors.list_workspaces() == ["ws_1", "ws_2"]
    assert await connectors.list_buckets(NOW + 59) == [Bucket(NOW, 2, 1, 0), Bucket(NOW + 60, 0, 0, 1)]
    assert await connectors.list_buckets(NOW + 60) == [Bucket(NOW + 60, 0, 0, 1)]


async def test_the_latest_request_wins_whichever_worker_reports_last(worker, create_worker, location):
    late_worker = create_worker(location)
    late_worker.record_request(workspace="ws_old", name="Old")
    worker.record_request(workspace="ws_new", name="New", now=NOW + 5)
    await worker.flush()
    summary = await late_worker.flush_and_get_summary()
    assert summary.caller.workspace == "ws_new"
    assert summary.name == "New"
    assert summary.first_seen == NOW
    assert summary.last_seen == NOW + 5


async def test_a_client_is_announced_once_when_it_first_gets_samples(worker, create_worker, location):
    worker.record_request(outcome="live")
    worker.record_request("denied", outcome="refused")
    await worker.flush()
    assert await worker.list_announced() == []

    workers = [worker, create_worker(location), create_worker(location)]
    for _ in range(2):
        for each in workers:
            each.record_request(name="Acme Agent")
        await asyncio.gather(*(each.flush() for each in workers))
    assert await worker.list_announced() == [("client:acme", "Acme Agent")]
    assert (await worker.flush_and_get_summary()).calls["sample"] == 6


@pytest.mark.parametrize("text", ["nul\0inside", "é🦅\u202e\n", "'\"],[", "🦅" * 128])
async def test_special_characters_round_trip(worker, text):
    worker.record_request(text, subject=text, workspace=text, tool=text, name=text, claims={text: [text]})
    await worker.flush()
    [summary] = await worker.store.connectors.list_summaries()
    assert (summary.name, summary.caller) == (text, Identity(text, "user", text, {text: [text]}))
    assert (await worker.get_detail(summary.id)).tools == {text: 1}
    assert (await worker.store.connectors.get_clients([text]))[text].connector == summary.id
    assert await worker.list_announced() == [(summary.id, text)]
    assert await worker.count_admitted(2, limit=1, key=(text, text, text)) == 1


async def test_the_size_of_a_record_is_bounded(worker):
    long_text = "x" * 10_000
    for batch in range(2):
        for index in range(1000):
            worker.record_request(subject=f"{batch}-{index}", tool=f"{batch}-{index}{long_text}")
        worker.record_request(name=long_text, workspace=long_text, claims={"group": [long_text, "fits"]})
        summary = await worker.flush_and_get_summary()
    tools, caller = (await worker.get_detail()).tools, summary.caller
    assert (summary.call_count, summary.subject_count, summary.workspace_count) == (2002, 500, 2)
    assert (len(summary.name), len(caller.workspace), caller.claims) == (128, 512, {"group": ["fits"]})
    assert (len(tools) <= 100, max(map(len, tools))) == (True, 128)


async def test_the_buffer_is_bounded_and_the_history_counts_every_call(worker, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_BUFFERED_CLIENTS", 10)
    monkeypatch.setattr(recorder, "MAX_BUFFERED_STRINGS", 8)
    for index in range(50):
        worker.record_request(f"client-{index}")
    await worker.flush()
    summaries = await worker.store.connectors.list_summaries()
    assert (len(summaries), sum(summary.subject_count for summary in summaries)) == (10, 2)
    assert await worker.store.connectors.list_buckets(0) == [Bucket(NOW, 0, 50, 0)]
    worker.record_request("later")
    assert (await worker.flush_and_get_summary("client:later")).subject_count == 1


async def test_many_subjects_are_split_over_several_writes(worker, monkeypatch):
    monkeypatch.setattr(records, "MAX_ROWS_PER_BATCH", 100)
    subjects = [str(index) for index in range(1000)]
    for index, subject in enumerate(subjects):
        worker.record_request(f"client-{index % 20}", subject=subject)
    backend = worker.store._backend
    with patch.object(backend, "update_rows", wraps=backend.update_rows) as update_rows:
        await worker.flush()
    assert max(len(call.args[1]) for call in update_rows.call_args_list) < 200
    assert await worker.store.connectors.find_unseen_subjects(subjects) == []


async def test_the_history_retains_a_day(worker, monkeypatch):
    for hours in (0, 2, 26):
        monkeypatch.setattr(time, "time", lambda hours=hours: NOW + hours * 3600)
        worker.record_request(now=time.time())
        await worker.flush()
    assert [bucket.start for bucket in await worker.store.connectors.list_buckets(0)] == [
        NOW + 2 * 3600,
        NOW + 26 * 3600,
    ]


async def test_cancellation_during_a_write_counts_each_call_once(worker, monkeypatch):
    monkeypatch.setattr(recorder, "FLUSH_SECONDS", 0)
    for iteration_count in range(1, 11):
        worker.record_request()
        task = asyncio.create_task(worker.recorder.run())
        for _ in range(iteration_count):
            await asyncio.sleep(0)
        task.cancel()
        assert (await worker.flush_and_get_summary()).calls["sample"] == iteration_count


async def test_a_running_recorder_flushes_periodically(worker, monkeypatch):
    monkeypatch.setattr(recorder, "FLUSH_SECONDS", 0.01)
    task = asyncio.create_task(worker.recorder.run())
    for client_id in ("one", "two"):
        worker.record_request(client_id)
        await wait_until(lambda client_id=client_id: worker.store.connectors.get_clients([client_id]))
    task.cancel()
    assert await worker.list_announced() == [("client:one", None), ("client:two", None)]


async def test_the_latest_request_is_determined_by_arrival_time(worker):
    """A request gets its timestamp on arrival, and is recorded on completion."""
    worker.record_request(workspace="ws_new", claims={"group": ["new"]}, now=NOW + 5)
    worker.record_request(workspace="ws_old", claims={"group": ["old"]}, kind="machine", now=NOW)
    summary = await worker.flush_and_get_summary()
    assert (summary.first_seen, summary.last_seen) == (NOW, NOW + 5)
    assert summary.caller == Identity("acme", "user", "ws_new", {"group": ["new"]})
    assert (summary.call_count, summary.workspace_count) == (2, 2)


async def test_calls_are_counted_by_outcome_with_or_without_a_tool(worker):
    for count, outcome in enumerate(["live", "sample", "refused", "failed", "rest"], 1):
        for _ in range(count):
            worker.record_request(outcome=outcome)
        await worker.flush()
        worker.record_request(outcome=outcome, tool=None)
    worker.record_request(outcome=None, tool=None)
    summary = await worker.flush_and_get_summary()
    assert summary.calls == {"live": 2, "sample": 3, "refused": 4, "failed": 5, "rest": 6}
    assert await worker.store.connectors.list_buckets(0) == [Bucket(NOW, 2, 3, 4, 5, 6)]


async def test_announcement_depends_on_the_pending_flag_and_not_on_the_outcome(worker):
    worker.record_request("approved", outcome="sample", pending=False)
    worker.record_request("handshake", outcome=None, tool=None, pending=True)
    worker.record_request("rest", outcome="refused", tool=None, pending=True)
    await worker.flush()
    assert await worker.list_announced() == [("client:handshake", None), ("client:rest", None)]


async def test_concurrent_writers_count_exactly_and_announce_a_connector_once(
    worker, create_worker, location
):
    workers = [worker, *(create_worker(location) for _ in range(3))]
    for round_index in range(3):
        for worker_index, each in enumerate(workers):
            for client_id in ("shared", f"{round_index}-{worker_index}"):
                each.record_request(client_id, registration=CLAUDE)
        await asyncio.gather(*(each.flush() for each in workers))
    assert await worker.list_announced() == [("known:claude", "claude-ai")]
    summary = await worker.flush_and_get_summary("known:claude")
    assert (summary.calls, summary.client_count) == ({"sample": 24}, 13)
    assert (await worker.store.connectors.get_clients(["shared"]))["shared"].calls == {"sample": 12}
    assert await worker.store.connectors.list_buckets(0) == [Bucket(NOW, 0, 24, 0)]

    worker.record_request("lookalike", registration=replace(CLAUDE, redirect_uris=("https://claude.ai/cb",)))
    await worker.flush()
    assert (await worker.list_announced())[-1][0].startswith("uri:claude.ai~")


async def test_subjects_and_workspaces_are_deduplicated_across_registrations(worker):
    for client_id, subject, workspace in zip("1233", ["ann", "ann", "bob", "cy"], "aaab", strict=True):
        worker.record_request(client_id, subject=subject, workspace=workspace, registration=CLAUDE)
    await worker.flush()
    # The registration lookup failed.
    worker.record_request("3", subject="bob", workspace="a", now=NOW + 1, connector="known:claude")
    summary, detail = (
        await worker.flush_and_get_summary("known:claude"),
        await worker.get_detail("known:claude"),
    )
    assert (summary.client_count, summary.subject_count, summary.workspace_count) == (3, 3, 2)
    assert (summary.caller.registration, detail.client_ids) == (CLAUDE, ["3", "2", "1"])
    assert (detail.redirect_uris, detail.names) == ({CLAUDE.redirect_uris[0]: 3}, {"claude-ai": 3})
    client = (await worker.store.connectors.get_clients(["3"]))["3"]
    assert client.registration == Registration(CLAUDE.redirect_uris)


async def test_a_client_id_is_counted_once_when_an_approval_changes_its_connector_id(worker):
    for connector_id in ("known:claude", "claude"):
        worker.record_request("1", registration=CLAUDE, connector=connector_id)
        await worker.flush()
    assert sum(summary.client_count for summary in await worker.store.connectors.list_summaries()) == 1
    assert (await worker.store.connectors.get_clients(["1"]))["1"].connector == "claude"
    assert (await worker.get_detail("claude")).client_ids == ["1"]


async def test_one_connector_keeps_more_client_ids_than_the_queue_has_connectors(worker):
    client_ids = [f"user-{index}" for index in range(eviction.MAX_UNLISTED + 500)]
    worker.record_request("earlier")
    for index, client_id in enumerate(client_ids):
        worker.record_request(client_id, registration=CLAUDE, now=NOW + index / 1000)
        if index % 5000 == 0:
            await worker.flush()
    summary = await worker.flush_and_get_summary("known:claude")
    assert summary.client_count == summary.call_count == len(client_ids)
    assert len(await worker.store.connectors.get_clients(client_ids)) == len(client_ids)
    assert (await worker.get_detail("known:claude")).client_ids == client_ids[:-51:-1]
    assert (await worker.get_calls_by_connector()).keys() == {"client:earlier", "known:claude"}


async def test_a_flood_of_unlisted_client_ids_evicts_none_of_a_policy_connector(worker, monkeypatch):
    monkeypatch.setattr(tables, "CLIENTS", Table("clients", limit=20))
    listed_ids, flood_ids = ([f"{prefix}-{index}" for index in range(15)] for prefix in ("a", "z"))
    for client_ids, connector_id in ((listed_ids, "acme"), (flood_ids, None)):
        for client_id in client_ids:
            worker.record_request(client_id, connector=connector_id)
        await worker.flush()
    clients = await worker.store.connectors.get_clients([*listed_ids, *flood_ids])
    assert (len(clients), clients.keys() >= set(listed_ids)) == (20, True)


async def test_a_detail_lists_the_busiest_workspaces_and_every_workspace_is_known(worker):
    for batch in range(3):
        for index in range(200):
            worker.record_request(workspace=f"ws_{batch}_{index}")
            worker.record_request(workspace="ws_busy")
        summary = await worker.flush_and_get_summary()
    workspaces = (await worker.get_detail()).workspaces
    assert (len(workspaces), next(iter(workspaces.items())), summary.workspace_count) == (
        50,
        ("ws_busy", 600),
        500,
    )
    assert len(await worker.store.connectors.list_workspaces()) == 601


@pytest.mark.parametrize("overflow_uris", [(), ("https://elsewhere.example/cb",), None])
async def test_a_registration_is_stored_as_it_was_evaluated(worker, overflow_uris):
    registration = Registration(("u" * 4096, "(1 more)"), name="n" * 256, overflow_uris=overflow_uris)
    worker.record_request(registration=registration)
    assert (await worker.flush_and_get_summary()).caller.registration == registration


async def test_a_flood_evicts_neither_earlier_nor_later_clients(worker, monkeypatch):
    monkeypatch.setattr(eviction, "MAX_UNLISTED", 2000)
    before, after = ({f"{when}-{index}" for index in range(20)} for when in ("before", "after"))
    for client_id in before:
        worker.record_request(client_id)
    for index in range(2050):
        for _ in range(6):
            worker.record_request(f"flood-{index}", now=NOW + 1 + index / 10)
        if index == 1500:
            worker.record_request("listed", connector="listed", now=NOW + 151)
        if index % 500 == 0:
            await worker.flush()
    for client_id in after:
        worker.record_request(client_id, now=NOW + 300)
    for index in range(150):
        worker.record_request(f"flood-again-{index}", now=NOW + 301 + index / 10)
    await worker.flush()
    summaries = await worker.store.connectors.list_summaries()
    assert before | after | {"listed"} <= {summary.caller.client_id for summary in summaries}
    assert (len(summaries) <= eviction.MAX_UNLISTED + 1, worker.errors) == (True, [])


@pytest.mark.parametrize(
    "content", [b"[1", b"", b"\xff\n\xfe", b'["bad",null,"soon"]', b"[" * 5000], ids=range(5)
)
async def test_listing_quarantines_and_logs_a_damaged_record(worker, location, content):
    for client_id in ("bad", "good"):
        worker.record_request(client_id)
    await worker.flush()
    corrupt_record(location, "connector_summaries", "client:bad", content)
    with capture_logs() as events:
        for _ in range(2):
            assert list(await worker.get_calls_by_connector()) == ["client:good"]
    assert [(event["event"], event["id"]) for event in events] == [("state_record_damaged", "client:bad")]
    [damaged] = await worker.store.list_damaged_records()
    assert (damaged.kind, damaged.id) == ("connector", "client:bad")

    worker.record_request("bad")
    assert (await worker.flush_and_get_summary("client:bad")).client_count == 1
    assert (await worker.get_detail("client:bad")).client_ids == ["bad"]


@pytest.mark.parametrize(("table_name", "call_count"), [("connector_summaries", 1), ("connector_details", 2)])
async def test_a_damaged_record_does_not_prevent_recording_a_batch(worker, location, table_name, call_count):
    worker.record_request("bad")
    await worker.flush()
    corrupt_record(location, table_name, "client:bad", b"{oops")
    for client_id in ("bad", "new"):
        worker.record_request(client_id)
    await worker.flush()
    assert await worker.get_calls_by_connector() == {
        "client:bad": {"sample": call_count},
        "client:new": {"sample": 1},
    }
    [damaged] = await worker.store.list_damaged_records()
    assert (damaged.id, "{oops" in damaged.content, worker.errors) == ("client:bad", True, [])


async def test_damaged_client_subject_workspace_and_bucket_rows_are_replaced(worker, location):
    worker.record_request()
    await worker.flush()
    digests = {"subjects": records.compute_digest("ann"), "workspaces": records.compute_digest("ws_1")}
    for table_name, key in {"clients": "acme", "buckets": f"{NOW:.0f}", **digests}.items():
        corrupt_record(location, table_name, key, b"{oops")
    connectors = worker.store.connectors
    assert await connectors.list_workspaces() == await connectors.list_buckets(0) == []
    worker.record_request()
    assert (await worker.flush_and_get_summary()).calls == {"sample": 2}
    assert (await connectors.get_clients(["acme"]))["acme"].calls == {"sample": 1}
    assert (await connectors.list_workspaces(), await connectors.find_unseen_subjects(["ann"])) == (
        ["ws_1"],
        [],
    )
    assert await connectors.list_buckets(0) == [Bucket(NOW, 0, 1, 0)]
