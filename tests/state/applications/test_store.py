import asyncio
import time

import pytest

from gateway.state.applications import tables
from gateway.state.applications.records import RETENTION_DAYS, merge_summaries
from gateway.state.applications.tables import LimitError
from tests.applications import CALLER, create_application, create_form, create_requester, list_applications


@pytest.fixture
def applications(store):
    return store.applications


async def get_refused_scope(write):
    with pytest.raises(LimitError) as error:
        await write
    return error.value.scope


async def test_amendment_answers_a_change_request(applications):
    application = create_application()
    assert await applications.add_application(application)
    await applications.request_changes(application.id, "Add a privacy policy.", "grace")
    (summary,) = await applications.list_summaries()
    assert [(each.status, each.message) for each in summary.applications] == [
        ("changes_requested", "Add a privacy policy.")
    ]
    amended = await applications.amend_application(application.id, create_form(name="Acme 2"))
    assert (amended.status, amended.form.name) == ("submitted", "Acme 2")
    assert await applications.get_application(application.id) == amended


async def test_repeated_id_does_not_replace_an_application(applications):
    application = create_application()
    await applications.add_application(application)
    assert not await applications.add_application(create_application(id=application.id))
    assert await applications.get_application(application.id) == application


async def test_deletion_of_a_contact_and_of_an_application(applications):
    application = create_application()
    await applications.add_application(application)
    await applications.delete_contact(application.id)
    assert (await applications.get_application(application.id)).form == create_form(contact=None)
    assert await applications.delete_application(application.id)
    assert await applications.list_summaries() == []
    assert await applications.request_changes(application.id, "Why?", "grace") is None


async def test_application_is_verified_only_when_every_host_is_proven(applications):
    application = create_application(hosts=("a.example", "b.example"))
    await applications.add_application(application)
    assert not (await applications.add_proven_hosts(application.id, ["a.example"])).is_verified
    assert (await applications.add_proven_hosts(application.id, ["b.example"])).is_verified


async def test_expired_application_is_not_listed_beside_a_current_one(applications):
    expired = create_application(updated_at=time.time() - RETENTION_DAYS * 86400)
    current = create_application()
    for application in (current, expired):
        await applications.add_application(application)
    assert await list_applications(applications) == [current]


async def test_requests_count_distinct_users_and_workspaces_across_ids(applications):
    requests = [("a", "ada", "ws_1"), ("a", "ada", "ws_1"), ("a", "bo", "ws_1"), ("b", "ada", "ws_1")]
    for connector, user, workspace in [*requests, ("b", "cy", "ws_2"), ("b", "di", None)]:
        await applications.add_request(connector, CALLER, create_requester(user, workspace))
    summary = merge_summaries(await applications.list_summaries())
    assert (summary.user_count, summary.workspace_count) == (4, 2)


async def test_concurrent_flood_by_one_user_leaves_capacity_for_another(create_worker, location):
    stores = [create_worker(location).store.applications for _ in range(2)]
    writes = [each.add_application(create_application(requester=create_requester())) for each in stores * 4]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert results.count(True) == tables.MAX_PER_CONNECTOR_AND_USER
    assert await stores[0].add_application(create_application())


@pytest.mark.parametrize("scope", ["user", "workspace"])
async def test_quotas_span_connectors_and_deletion_releases_them(applications, scope):
    def create_next(index):
        requester = create_requester("ada" if scope == "user" else f"user{index}")
        return create_application(f"c{index}", id=f"id{index}", requester=requester)

    limit = tables.QUOTA_LIMITS["applications"][scope]
    for index in range(limit):
        await applications.add_application(create_next(index))
    assert await get_refused_scope(applications.add_application(create_next(limit))) == scope
    await applications.delete_application("id0")
    assert await applications.add_application(create_next(limit))


async def test_full_connector_accepts_only_verified_applications(applications):
    for _ in range(tables.MAX_PER_CONNECTOR):
        await applications.add_application(create_application())
    assert await get_refused_scope(applications.add_application(create_application())) == "connector"
    for _ in range(tables.VERIFIED_RESERVE):
        await applications.add_application(create_application(verified=True))
    refused = applications.add_application(create_application(verified=True))
    assert await get_refused_scope(refused) == "connector"
    assert len(await list_applications(applications)) == tables.MAX_PER_CONNECTOR + tables.VERIFIED_RESERVE


async def test_one_workspace_cannot_fill_a_connector(applications):
    for index in range(tables.QUOTA_LIMITS["applications"]["workspace"]):
        await applications.add_application(create_application(requester=create_requester(f"user{index}")))
    assert await applications.add_application(create_application())


async def test_full_store_accepts_only_verified_applications(applications, monkeypatch):
    monkeypatch.setattr(tables, "MAX_UNVERIFIED_APPLICATIONS", 1)
    monkeypatch.setattr(tables, "MAX_APPLICATIONS", 2)
    await applications.add_application(create_application("a"))
    assert await get_refused_scope(applications.add_application(create_application("b"))) == "total"
    assert await applications.add_application(create_application("b", verified=True))
    refused = applications.add_application(create_application("c", verified=True))
    assert await get_refused_scope(refused) == "total"


async def test_request_limits(applications, monkeypatch):
    limit = tables.QUOTA_LIMITS["requests"]["user"]
    for index in range(limit):
        await applications.add_request(f"c{index}", CALLER, create_requester())
    assert await get_refused_scope(applications.add_request("new", CALLER, create_requester())) == "user"
    monkeypatch.setattr(tables, "MAX_REQUESTED_CONNECTORS", limit)
    assert await get_refused_scope(applications.add_request("new", CALLER, create_requester("bo"))) == "total"
    await applications.add_request("c0", CALLER, create_requester("bo"))
    assert max(each.user_count for each in await applications.list_summaries()) == 2


async def test_workers_agree_on_one_signing_key(create_worker, location):
    stores = [create_worker(location).store.applications for _ in range(3)]
    assert len(set(await asyncio.gather(*(each.load_signing_key(None) for each in stores)))) == 1


async def test_submission_and_the_answer_to_a_change_request_are_published_without_the_contact(store):
    store.outbox.is_enabled, application = True, create_application()
    for _ in range(2):
        await store.applications.add_application(application)
    await store.applications.amend_application(application.id, create_form())
    await store.applications.request_changes(application.id, "Update your site.", "grace")
    await store.applications.amend_application(application.id, create_form())
    events = [event.data for event in await store.outbox.list_events("applications")]
    assert [(each.name, each.amended) for each in events] == [("Acme Agent", False), ("Acme Agent", True)]
    assert application.form.contact not in repr(events)
