"""Usage reports: filters, grouping, paging, a workspace's readers and a connector's former ids."""

import pytest

from gateway.approvals.usage import DIMENSIONS, UsageQuery, list_workspace_readers, load_report
from gateway.auth.caller import Registration
from gateway.state.usage.counts import Counts
from tests.approvals.helpers import CLAUDE
from tests.helpers import open_store
from tests.state.helpers import Worker
from tests.state.usage.helpers import get_counts, get_day, load_connectors, record_call

EVIL = "https://evil.example/cb"
CLAUDE_ENTRY = {"connector": "claude", "redirect_uris": [CLAUDE], "state": "approved"}


@pytest.fixture
async def worker(tmp_path):
    worker = Worker(open_store(tmp_path / "gateway.db"))
    yield worker
    await worker.store.close()


@pytest.fixture
async def store(worker):
    for days_ago in (30, 9, 0):
        record_call(worker, rows=10, days_ago=days_ago)
        record_call(worker, rows=1, days_ago=days_ago, workspace="ws_2", tool="list_signals")
    record_call(worker, "ajax", rows=100, days_ago=9, client_id="ajax")
    record_call(worker, "ajax", "refused", client_id="ajax")
    record_call(worker, "client:new", "sample", rows=3, client_id="new")
    await worker.flush()
    return worker.store


async def test_filters_and_grouping(store):
    assert await get_counts(store, "connector", since=get_day(9), until=get_day(9)) == {
        "acme": Counts(2, 11),
        "ajax": Counts(1, 100),
    }
    assert await get_counts(store, "workspace", connector="acme") == {
        "ws_1": Counts(3, 30),
        "ws_2": Counts(3, 3),
    }
    assert await get_counts(store, "tool", workspace="ws_2", since=get_day(9)) == {
        "list_signals": Counts(2, 2)
    }
    assert await get_counts(store) == {"": Counts(7, 133, sample=1, sample_rows=3, refused=1)}
    assert await get_counts(store, "day", workspace="ws_") == {}


async def test_workspace_does_not_get_the_calls_of_its_prefix(worker):
    record_call(worker, workspace="w" * 512)
    await worker.flush()
    assert await get_counts(worker.store, workspace="w" * 512) == {"": Counts(1)}
    assert await get_counts(worker.store, workspace="w" * 513) == {}


@pytest.mark.parametrize("group_by", [DIMENSIONS, ("connector", "workspace"), ("day",)])
async def test_pages_have_every_row_once_in_ascending_order(store, group_by):
    connectors, query = await load_connectors(store), UsageQuery(group_by=group_by)
    pages = [await load_report(store, connectors, query, limit=2)]
    while pages[-1].has_more:
        pages.append(await load_report(store, connectors, query, after=pages[-1].rows[-1].key, limit=2))
    rows = [row for page in pages for row in page.rows]
    assert len(pages) > 1
    assert rows == sorted(rows) == (await load_report(store, connectors, query)).rows


async def test_samples_and_refusals_are_not_reads(store):
    report = await list_workspace_readers(store, await load_connectors(store), "ws_1")
    assert report.readers == [
        ("acme", get_day(30), get_day(0), get_day(0), Counts(3, 30)),
        ("ajax", get_day(9), get_day(9), get_day(0), Counts(1, 100, refused=1)),
    ]
    assert report.non_readers == [("client:new", None, None, get_day(0), Counts(sample=1, sample_rows=3))]


def record_user(worker, client_id, *uris, connector=None, outcome="sample", verified=True):
    registration = Registration(uris, verified=verified) if uris else None
    record_call(worker, connector, outcome, client_id=client_id, registration=registration)


async def count_calls(worker, *entries, **filters):
    await worker.flush()
    counts = await get_counts(worker.store, "connector", entries=entries, **filters)
    return {connector_id: each.calls for connector_id, each in counts.items()}


@pytest.mark.parametrize("state", ["approved", "denied"])
async def test_history_follows_a_connector_into_the_policy_without_strangers(worker, state):
    record_user(worker, "u1", CLAUDE)
    record_user(worker, "u2", CLAUDE)
    record_user(worker, "u1", CLAUDE, connector="claude", outcome="live")
    record_user(worker, "stranger", CLAUDE, EVIL)
    record_user(worker, "edited", CLAUDE, verified=False)
    entry = CLAUDE_ENTRY | {"state": state}
    counts = await count_calls(worker, entry)
    assert (counts["claude"], counts["client:edited"], len(counts)) == (3, 1, 3)
    assert await count_calls(worker, entry, connector="claude") == {"claude": 3}


async def test_history_follows_a_connector_out_of_the_policy(worker):
    for client_id in ("u1", "u2"):
        record_user(worker, client_id, CLAUDE, connector="claude", outcome="live")
    record_user(worker, "u1", CLAUDE)
    record_user(worker, "solo", connector="solo", outcome="live")
    record_user(worker, "solo")
    assert sorted((await count_calls(worker)).values()) == [2, 3]


async def test_calls_of_a_removed_pattern_are_not_credited_to_its_latest_caller(worker):
    for client_id in ("fleet/1", "fleet/2"):
        record_user(worker, client_id, connector="fleet", outcome="live")
    assert await count_calls(worker) == {"fleet": 2}


async def test_approval_of_one_client_id_does_not_take_the_history_of_its_redirect_uri(worker):
    for client_id in ("u1", "u2"):
        record_user(worker, client_id, CLAUDE)
    record_user(worker, "solo")
    counts = await count_calls(worker, {"id": "u2", "state": "approved"}, {"id": "solo", "state": "approved"})
    assert ("u2" in counts, counts["solo"]) == (False, 1)
