from datetime import UTC, datetime

import pytest

from tests.applications import store_application
from tests.commands import call_and_wait_until_recorded, list_clients_as_json
from tests.harness import wait_until
from tests.helpers import avoid_day_rollover


async def collect_pages(client, path):
    items, cursor = [], ""
    while cursor is not None:
        page = await client.request_json("GET", f"{path}limit=1{cursor and f'&cursor={cursor}'}")
        items, cursor = [*items, *page["items"]], page["next_cursor"]
    return items


async def test_connectors_are_the_objects_that_the_command_prints(gateway, viewer):
    await call_and_wait_until_recorded(gateway, "acme")
    items, printed = await collect_pages(viewer, "/connectors?"), await list_clients_as_json(gateway)
    assert items[1] == await viewer.request_json("GET", "/connectors/client:acme")
    for item in items:
        del item["etag"]
    assert items == sorted(printed, key=lambda each: each["connector"])


@pytest.mark.parametrize(("query", "ids"), [("state=pending", ["pending"]), ("search=APPROV", ["approved"])])
async def test_connectors_are_filtered(viewer, query, ids):
    assert [each["connector"] for each in await viewer.list_items(f"/connectors?{query}")] == ids


async def test_a_cursor_is_stable_under_changes_and_belongs_to_one_list(approver):
    cursor = (await approver.request_json("GET", "/connectors?limit=1"))["next_cursor"]
    await approver.request_json("POST", "/connectors/approved/reset")
    items = await approver.list_items(f"/connectors?cursor={cursor}")
    assert [each["connector"] for each in items] == ["denied", "pending"]
    assert await approver.get_error("GET", f"/history?cursor={cursor}") == (400, "invalid_cursor")


async def test_history_is_paged_newest_first_and_outlasts_its_connector(approver):
    await approver.request_json("POST", "/connectors/pending/deny")
    await approver.request_json("PUT", "/workspaces/ws_alder/denials/approved")
    await approver.request_json("POST", "/connectors/pending/reset")
    assert [each["action"] for each in await collect_pages(approver, "/history?")] == [
        "reset",
        "turn_off",
        "deny",
    ]
    assert [each["action"] for each in await approver.list_items("/history?connector=pending")] == [
        "reset",
        "deny",
    ]


async def test_applications_are_paged_and_an_approval_takes_the_scopes_of_one(gateway, approver):
    await call_and_wait_until_recorded(gateway, "acme")
    ids = [(await store_application(gateway, "acme")).id for _ in range(2)]
    items = await collect_pages(approver, "/applications?")
    assert [(each["id"], each["connector"]) for each in items] == [
        (each, "client:acme") for each in ids[::-1]
    ]
    assert await approver.list_items("/applications?connector=pending") == []
    result = await approver.request_json(
        "POST", "/connectors/client:acme/approve", {"application": items[0]["revision"]}
    )
    assert result["decision"]["scopes"] == ["read:signals"]


async def test_usage_and_a_workspaces_connectors(gateway, support):
    await avoid_day_rollover()
    for client_id, workspace in (("approved", "ws_alder"), ("approved", "ws_birch"), ("pending", "ws_alder")):
        await gateway.create_client(client_id, workspace=workspace).call_tool("get_icp")

    async def has_all_calls():
        return sum(each["calls"] for each in await support.list_items("/usage")) == 3

    await wait_until(has_all_calls)
    rows = await collect_pages(support, "/usage?group_by=workspace,day&connector=approved&")
    today = datetime.now(UTC).date().isoformat()
    assert [(each["day"], each["workspace"], each["live"]) for each in rows] == [
        (today, "ws_alder", 1),
        (today, "ws_birch", 1),
    ]
    await support.request_json("PUT", "/workspaces/ws_alder/denials/approved")
    items = await collect_pages(support, "/workspaces/ws_alder/connectors?")
    assert [
        (each["connector"], each["state"], bool(each["denial"]), each["usage"]["last_read"]) for each in items
    ] == [
        ("approved", "turned_off", True, today),
        ("pending", "pending", False, None),
    ]
    unknown = await support.request_json("GET", "/workspaces/ws_aldr/connectors")
    assert unknown["items"] == []
    assert "No call has come from this workspace." in unknown["warnings"]
