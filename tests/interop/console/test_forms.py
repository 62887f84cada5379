"""The forms under a real browser's Back button, Enter key and double click."""

import pytest
import yaml
from playwright.async_api import expect

from tests.admin.console.seeding import seed_clients, wait_until_recorded
from tests.browser import ADMIN_CONFIG
from tests.interop.console.steps import (
    click_and_navigate,
    expect_notice,
    fetch_access_mode,
    follow_link,
    get_listed_clients,
    submit_change,
)


async def test_after_back_the_review_lists_the_checked_connectors_and_marks_api_keys(gateway, open_console):
    await gateway.create_client("key", subject="key").send_tool_call("get_icp")
    await wait_until_recorded(gateway, "key")
    await seed_clients(gateway, *"abcdefgh")
    page, checked_ids = await open_console(gateway, "connectors"), ["g", "e", "c", "a", "key"]
    for client_id in checked_ids:
        await page.get_by_label(f"Select client:{client_id}", exact=True).check()
    await follow_link(page, "client:e")
    await seed_clients(gateway, "newcomer")
    await page.go_back()
    await expect(page.locator("[data-connector='client:newcomer']")).to_be_visible()
    await expect(page.locator("input:checked")).to_have_count(5)
    await click_and_navigate(page, "Deny selected…")
    assert await get_listed_clients(page) == checked_ids
    await expect(page.locator("[data-connector]:has(.api-key)")).to_contain_text(["client:key"])
    assert gateway.read_log("block_added") == []
    await submit_change(page, "Deny")
    assert [event["client_id"] for event in gateway.read_log("block_added")] == checked_ids


async def test_after_back_the_form_has_the_current_limits_and_widening_is_reviewed(gateway, open_console):
    await seed_clients(gateway, "approved")
    birch = gateway.create_client("approved", workspace="ws_birch")
    page, other_page = [await open_console(gateway, "connector?id=approved") for _ in range(2)]
    await page.get_by_label("ws_alder").check()
    await page.get_by_label("ws_alder").uncheck()
    await follow_link(page, "History")
    await other_page.get_by_label("ws_alder").check()
    await submit_change(other_page, "Approve")
    await page.go_back()
    await page.get_by_label("Last day").fill("2999-01-01")
    await expect(page.get_by_label("ws_alder")).to_be_checked()
    await submit_change(page, "Approve")
    entry = yaml.safe_load(gateway.site.policy.read_text())["clients"][0]
    assert (entry["workspaces"], str(entry["expires"])) == (["ws_alder"], "2999-01-01")

    await page.get_by_label("ws_alder").uncheck()
    await click_and_navigate(page, "Approve")
    await expect(page.locator("#notes")).to_contain_text("ws_alder")
    assert await fetch_access_mode(birch) == "sample"
    await submit_change(page, "Approve")
    assert await fetch_access_mode(birch) == "live"


@pytest.mark.parametrize(
    ("path", "label", "button"),
    [
        ("connector?id=denied", "Note", "Approve"),
        ("connector?id=denied", "Only workspaces", "Reset…"),
        ("connectors?select=pending", "Note", "Deny selected…"),
    ],
)
async def test_back_from_the_review_keeps_typed_text(gateway, open_console, path, label, button):
    page = await open_console(gateway, path)
    await page.get_by_label(label).fill("typed")
    await click_and_navigate(page, button)
    await expect_notice(page, "review")
    await page.go_back()
    await expect(page.get_by_label(label)).to_have_value("typed")


@pytest.mark.parametrize(
    ("path", "label"),
    [
        ("connectors?select=pending", "Select client:acme"),
        ("connector?client_id=acme", "read:icp"),
        ("connector?client_id=acme", "Reason"),
        ("connector?client_id=unseen", "Deny it before its first call"),
    ],
)
async def test_enter_on_a_checkbox_or_in_a_field_decides_nothing(gateway, open_console, path, label):
    await seed_clients(gateway, "acme")
    page, methods = await open_console(gateway, path), []
    page.on("request", lambda request: methods.append(request.method))
    await page.get_by_label(label).press("Enter")
    await page.wait_for_timeout(300)  # A submission would have started by now.
    await follow_link(page, "History")
    assert ("POST" in methods, gateway.read_log("policy_edited", "block_added")) == (False, [])


@pytest.mark.parametrize(("button", "expected_mode"), [("Approve", "live"), ("Deny", "denied")])
async def test_a_double_click_gives_one_change_and_its_success(gateway, open_console, button, expected_mode):
    await seed_clients(gateway, "acme")
    page, methods = await open_console(gateway, "connector?client_id=acme"), []
    page.on("request", lambda request: methods.append(request.method))
    # Playwright's own double click is so fast that Chromium sends one request.
    await page.get_by_role("button", name=button).evaluate(
        "button => { button.click(); setTimeout(() => button.click(), 50) }"
    )
    await expect(page.locator("#result")).to_have_attribute("data-reason", "in_force")
    assert (methods.count("POST"), len(gateway.read_log("policy_edited"))) == (2, 1)
    assert await fetch_access_mode(gateway.create_client("acme")) == expected_mode


@pytest.mark.parametrize("uri", ["https://a.example/a b", "https://a.example/cb#x"])
async def test_opening_an_invalid_redirect_uri_gives_a_message(gateway, open_console, uri):
    page = await open_console(gateway, "connectors")
    await page.get_by_role("searchbox").fill(uri)
    await click_and_navigate(page, "Search")
    await follow_link(page, "as a redirect URI")
    await expect(page.locator("[data-reason=no_such_connector]")).to_contain_text(uri)
    assert gateway.read_log("internal_error") == []


async def test_a_refused_approval_keeps_its_checkboxes_and_note(gateway, open_console):
    page = await open_console(gateway, "connector?id=pending")
    await page.get_by_label("read:icp").check()
    await page.get_by_label("Note").fill("A pilot")
    await page.get_by_label("Live rate").fill("fast")
    await submit_change(page, "Approve", "refused")
    await expect(page.get_by_label("read:icp")).to_be_checked()
    await expect(page.get_by_label("Note")).to_have_value("A pilot")


async def test_a_refused_bulk_denial_keeps_its_checkboxes_and_note(run_gateway, open_console):
    gateway = await run_gateway(ADMIN_CONFIG)
    await seed_clients(gateway, "one", "two", "three")
    page = await open_console(gateway, "connectors")
    for label in ("Select client:one", "Select pending"):
        await page.get_by_label(label).check()
    await page.get_by_label("Note").fill("Spam")
    await submit_change(await open_console(gateway, "connector?id=pending", "Ben"), "Approve")
    await click_and_navigate(page, "Deny selected…")
    await expect_notice(page, "stale")
    await expect(page.locator("tr:has(:checked)")).to_contain_text(["client:one", "pending"])
    await expect(page.get_by_label("Note")).to_have_value("Spam")
