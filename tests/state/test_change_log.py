import time

from gateway.policy.selector import ClientSelector
from gateway.state.backends.base import Table
from gateway.state.change_log import ChangeRecord


def create_record(age_seconds, client_id):
    actor = {"by": "dana@example.com", "verified": True, "via": "console"}
    change = {"action": "deny", "terms": {"note": "Scraping"}, "policy_hash": "abc"}
    selector = ClientSelector("id", (client_id,), workspaces=("ws_1",))
    return ChangeRecord(at=time.time() - age_seconds, selector=selector, **actor, **change)


async def test_records_are_listed_latest_first(store):
    old, middle, new = create_record(3, "acme"), create_record(2, "ajax"), create_record(1, "acme")
    for record in (middle, new, old):
        await store.changes.add(record)
    assert await store.changes.list_records() == [new, middle, old]


async def test_the_oldest_records_are_evicted(store, monkeypatch):
    monkeypatch.setattr(store.changes, "_table", Table("decisions", limit=2))
    for age_seconds in (3, 2, 1):
        await store.changes.add(create_record(age_seconds, str(age_seconds)))
    assert [record.selector.values for record in await store.changes.list_records()] == [("1",), ("2",)]
