"""Counts, client states, lists, search, error pages and processes in a real browser."""

import sqlite3
from contextlib import closing

from playwright.async_api import expect

from gateway.state.store import StateError
from tests.admin.console.seeding import seed_clients, wait_until_recorded
from tests.browser import ADMIN_CONFIG
from tests.interop.console.steps import (
    click_and_navigate,
    expect_notice,
    fetch_access_mode,
    follow_link,
    get_listed_clients,
    submit_change,
    submit_reviewed_change,
)
from tests.server.test_forward_auth import send_forward_auth


async def test_calls_are_counted_by_outcome(run_gateway, api, open_console):
    entry = {"id": "acme", "state": "approved", "scopes": ["read:icp"], "rate_limits": {"live": "1/day"}}
    gateway = await run_gateway(ADMIN_CONFIG, {"clients": [entry]})
    for index in range(10):
        await gateway.create_client("acme", subject=f"withheld-{index}").send_tool_call("list_signals")
    for _ in range(3):
        await gateway.create_client("acme", subject="limited").send_tool_call("get_icp")
    api.set_response(status=500)
    await gateway.create_client("acme", subject="failed").call_tool_expecting_error("get_icp")
    await gateway.create_client("acme", subject="unknown").send_tool_call("no_such_tool")
    await gateway.create_client("acme", subject="malformed").send_tool_call("get_icp", limit=[])
    await send_forward_auth(gateway, gateway.mint_token("acme", subject="rest"), "/api/v1/icp")
    await wait_until_recorded(gateway, "acme", calls=17)
    page, expected_counts = (
        await open_console(gateway),
        ["1 Live", "0 Sample", "12 Refused", "3 Failed", "1 REST"],
    )
    await expect(page.locator(".legend li")).to_have_text(expected_counts)
    await follow_link(page, "acme")
    await expect(page.locator(".call-counts li")).to_have_text(expected_counts)
    await expect(page.locator(".definitions b")).to_have_text(["Live", "Sample", "Refused", "Failed", "REST"])


async def test_a_clients_state_and_exceptions_do_not_depend_on_the_last_caller(run_gateway, open_console):
    entries = [
        {"id": "acme", "state": "approved", "workspaces": ["ws_alder"]},
        {"id": "acme", "state": "denied", "only_for": {"subjects": ["mallory"]}},
    ]
    gateway = await run_gateway(ADMIN_CONFIG, {"clients": entries})
    callers = [{}, {"workspace": "ws_birch"}, {"subject": "mallory"}]
    modes = [await fetch_access_mode(gateway.create_client("acme", **each)) for each in callers]
    assert modes == ["live", "sample", "denied"]
    await wait_until_recorded(gateway, "acme", calls=3)
    page = await open_console(gateway)
    await expect(page.locator("#connectors tbody tr")).to_contain_text(
        ["Approved 1 exception"], use_inner_text=True
    )
    await follow_link(page, "acme")
    await expect(page.locator("#exceptions li")).to_contain_text(["mallory"])


async def test_pagination_lists_every_client_during_concurrent_calls(gateway, open_console):
    ids = [f"new-{index}" for index in range(312)]
    await seed_clients(gateway, *ids)
    page = await open_console(gateway)
    await follow_link(page, "See all 313")
    listed_ids = await get_listed_clients(page)
    while await page.get_by_role("link", name="Next").count():
        await seed_clients(gateway, *ids[len(listed_ids) % 7 :: 7])
        await follow_link(page, "Next")
        listed_ids += await get_listed_clients(page)
    assert listed_ids == [*reversed(ids), "pending"]


async def test_a_bulk_denial_works_on_the_last_page(gateway, open_console):
    await seed_clients(gateway, *(f"new-{index}" for index in range(53)))
    page = await open_console(gateway, "connectors?q=new&state=pending")
    await follow_link(page, "Last")
    await follow_link(page, "Select the pending on this page")
    await page.get_by_label("Select client:new-1", exact=True).uncheck()
    await submit_reviewed_change(page, "Deny selected…", "Deny")
    modes = [await fetch_access_mode(gateway.create_client(f"new-{index}")) for index in range(4)]
    assert modes == ["denied", "sample", "denied", "sample"]


async def test_the_state_tabs_partition_the_client_list(run_gateway, open_console):
    gateway = await run_gateway(ADMIN_CONFIG, {"api_keys": "ask_api"})
    await seed_clients(gateway, "newcomer")
    await gateway.create_client("robot", subject="robot").send_tool_call("get_icp")
    await wait_until_recorded(gateway, "robot")
    page = await open_console(gateway, "connectors")
    all_clients, tabs = await get_listed_clients(page), page.get_by_label("State").get_by_role("link")
    tab_clients = []
    for label in (await tabs.all_inner_texts())[1:]:
        await follow_link(page, label)
        tab_clients += (rows := await get_listed_clients(page))
        assert len(rows) == int(label.split()[-1])
    assert (sorted(tab_clients), await tabs.first.inner_text()) == (sorted(all_clients), "All 5")


async def test_search_matches_each_word_without_case_or_accents_across_tabs(gateway, open_console):
    await seed_clients(gateway, "approved", "newcomer", name="Café Müller Agent")
    await seed_clients(gateway, "other", name="Cafe Other")
    page = await open_console(gateway, "connectors?state=denied")
    await page.get_by_role("searchbox").fill("MULLER  cafe")
    await click_and_navigate(page, "Search")
    assert await get_listed_clients(page) == ["newcomer", "approved"]


async def test_an_unreadable_queue_is_not_shown_as_empty(gateway, open_console, monkeypatch):
    async def raise_state_error():
        raise StateError("disk I/O error")

    monkeypatch.setattr(gateway.gateway.services.store.connectors, "list_summaries", raise_state_error)
    page = await open_console(gateway)
    await expect_notice(page, "store_unreadable")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Pending queue unknown")
    assert "0" not in await page.title()
    await expect(page.get_by_text("Nobody is waiting")).to_have_count(0)


async def test_a_damaged_record_is_reported_and_the_others_are_listed(run_gateway, open_console, tmp_path):
    gateway = await run_gateway(ADMIN_CONFIG | {"state": str(tmp_path / "state")})
    await seed_clients(gateway, "intact", "corrupt")
    with closing(sqlite3.connect(tmp_path / "state", timeout=30)) as database, database:
        database.execute("UPDATE entries SET value = '[' WHERE CAST(key AS TEXT) = 'client:corrupt'")
    page = await open_console(gateway)
    await expect(page.locator("[data-reason=damaged_records]")).to_contain_text("corrupt")
    await expect(page.locator("#queue li")).to_contain_text(["intact"])


async def test_errors_are_styled_and_survive_a_reload(gateway, open_console):
    page = await open_console(gateway, "connector?client_id=acme")
    await page.get_by_label("Note").fill("A long note")
    await page.get_by_label("Live rate").fill("fast")
    await submit_change(page, "Approve", "refused")
    await page.reload()
    await expect(page.locator("[data-reason=refused]")).to_contain_text("live rate")
    await expect(page.get_by_label("Note")).to_have_value("A long note")
    await page.goto(f"{gateway.admin_url}/no/such/page")
    await page.reload()
    await expect(page.locator("[data-reason=no_such_page]")).to_have_css("border-radius", "12px")
    await follow_link(page, "Go to the overview")
    await expect(page.locator("#queue")).to_be_visible()


async def test_each_replicas_policy_is_shown_and_an_approval_that_one_lacks_is_not_in_force(
    run_gateway, open_console, tmp_path
):
    first, second = [await run_gateway(ADMIN_CONFIG | {"state": str(tmp_path / "state")}) for _ in range(2)]
    await seed_clients(first, "acme")
    page = await open_console(first, "connector?client_id=acme")
    await expect(await submit_change(page, "Approve", "unconfirmed")).to_contain_text("pid")
    await follow_link(page, "See the processes")
    hashes = {each.gateway.policy.base.hash for each in (first, second)}
    assert set(await page.locator("#processes td:nth-child(2) .id").all_inner_texts()) == hashes
