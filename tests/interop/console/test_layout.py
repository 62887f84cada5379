"""Layout and keyboard access of every page. Set SCREENSHOTS to a directory to save screenshots there."""

import os
import random
import time
from pathlib import Path

import pytest
from playwright.async_api import expect

from gateway.admin.console.sessions import create_sign_in_link
from gateway.auth.caller import Identity, Registration
from gateway.state.connectors.records import Activity, Batch, Bucket
from tests.admin.console.seeding import seed_clients
from tests.browser import ADMIN_CONFIG, ADMIN_TOKEN
from tests.interop.console.steps import click_and_navigate, fetch_access_mode, follow_link, submit_change

CALLBACK = "https://claude.example/api/mcp/auth_callback"
MARKUP_ID = '"><img src=x onerror=alert(1)>&id=approved#\n\u202e' + "w" * 300
POLICY = {
    "clients": [
        {"connector": "claude", "redirect_uris": [CALLBACK], "name": "Claude", "state": "approved"},
        {
            "id": "acme-crm",
            "name": "Acme CRM",
            "note": "A pilot with one customer",
            "state": "approved",
            "scopes": ["read:signals", "read:icp"],
            "workspaces": ["ws_0"],
            "hide": ["person.linkedinUrl"],
        },
        {"id": "lead-scraper", "state": "denied"},
    ]
}
# Id, self-reported name, kind of token, minutes since its last call, subjects, calls.
CLIENT_ACTIVITY = [
    ("https://agents.example/oauth/client.json", "Outreach Agent", "user", 0, 12, {"sample": 148}),
    ("7c1e52d0-93ab-4f6e-b1d4-0a8f3c6e9b27", "Research Copilot", "user", 4, 1, {"sample": 23}),
    ("nightly-sync", None, "machine", 38, 1, {"sample": 6}),
    ("alder-reports", None, "machine", 7, 1, {"live": 86, "rest": 412}),
    ("acme-crm", "acme", "user", 2, 2, {"live": 1209, "sample": 41, "refused": 3, "failed": 7}),
    ("lead-scraper", "Claude", "user", 11, 1, {"sample": 310, "refused": 96}),
]
SCREENS = {
    "light": {"color_scheme": "light", "viewport": {"width": 1120, "height": 800}},
    "dark": {"color_scheme": "dark", "viewport": {"width": 1120, "height": 800}},
    "phone": {"viewport": {"width": 360, "height": 740}, "has_touch": True},
}


async def seed_activity(gateway):
    now, randint = time.time(), random.Random(3).randint
    activities = []
    for client_id, name, kind, minutes, subjects, calls in CLIENT_ACTIVITY:
        total = sum(calls.values())
        ninth = total // 9
        caller = Identity(client_id, kind, "ws_0" if kind == "user" or "live" in calls else None, {})
        activity = Activity(
            gateway.gateway.policy.base.identify_connector(caller),
            caller,
            first_seen=now - 3 * 86400,
            last_seen=now - 60 * minutes,
            name=name,
            kinds=(kind,),
            calls=calls,
            tools={"list_signals": total - 4 * ninth, "get_signal": 3 * ninth, "get_icp": ninth},
            subjects={f"user_{index}" for index in range(subjects)},
            workspaces={f"ws_{index}": 1 for index in range(subjects // 3 + 1) if caller.workspace},
        )
        activities.append(activity)
    minute = int(now) // 60 * 60
    history = [
        Bucket(
            minute - 60 * index,
            randint(34, 56) - index // 3,
            randint(0, 5) + 8 * (index < 17),
            randint(4, 9) * (10 < index < 24),
            rest=randint(3, 8),
        )
        for index in range(60)
    ]
    await gateway.gateway.services.store.connectors.record_batch(Batch(activities, history))
    genuine = Registration((CALLBACK,), name="Claude", contacts=("support@claude.example",))
    await seed_clients(gateway, "u1", "u2", "u3", name="claude-ai", registration=genuine)
    lookalike = Registration(
        ("https://claude-app.example/cb",), name="Claude", links={"client_uri": CALLBACK[:22]}
    )
    await seed_clients(gateway, "u4", name="claude-ai", registration=lookalike)


async def test_sign_in_search_and_denial_work_by_keyboard(run_gateway, open_page):
    gateway = await run_gateway(ADMIN_CONFIG)
    await seed_clients(gateway, "newcomer")
    page = await open_page(gateway.admin_url)

    async def focus_with_tab(control):
        for _ in range(60):
            if await control.evaluate("element => element === document.activeElement"):
                return
            await page.keyboard.press("Tab")
        pytest.fail(f"{control} cannot be reached")

    async def type_and_submit(control, text=""):
        await focus_with_tab(control)
        await page.keyboard.type(text)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")

    await type_and_submit(page.get_by_label("Admin token"), ADMIN_TOKEN)
    await type_and_submit(page.get_by_role("searchbox"), "newc")
    await type_and_submit(page.get_by_role("link", name="client:newcomer", exact=True))
    await focus_with_tab(page.get_by_label("Note"))
    await page.keyboard.press("Enter")  # Enter in a field must not approve.
    await focus_with_tab(page.get_by_label("Reason"))
    await page.keyboard.type("Scrapes")
    await type_and_submit(page.get_by_role("button", name="Deny"))
    await expect(page.locator("#access")).to_contain_text("Scrapes")
    assert [event["action"] for event in gateway.read_log("policy_edited")] == ["deny"]
    assert await fetch_access_mode(gateway.create_client("newcomer")) == "denied"


async def test_the_charts_numbers_and_the_lists_counts_are_readable_on_a_phone_by_keyboard(
    gateway, open_console
):
    await seed_clients(gateway, "approved")
    page = await open_console(gateway, **SCREENS["phone"])
    await page.get_by_role("link", name="Day").focus()
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.locator("#chart-table").get_by_role("cell")).to_have_text(["0", "1", "0", "0", "0"])
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    for label in ("Sample", "Seen"):
        await expect(page.locator(f"[data-connector=approved] [data-label={label}]")).to_be_visible()


async def test_an_id_with_markup_is_escaped_and_selects_only_its_client(gateway, open_console):
    await seed_clients(gateway, MARKUP_ID)
    page = await open_console(gateway, **SCREENS["phone"])
    await expect(page.locator("#queue")).to_contain_text("<img src=x onerror=alert(1)>")
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await page.get_by_role("link", name="Review").first.click()
    await submit_change(page, "Deny")
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    modes = [await fetch_access_mode(gateway.create_client(each)) for each in (MARKUP_ID, "approved")]
    assert modes == ["denied", "live"]


@pytest.mark.parametrize("screen", SCREENS)
async def test_every_page_fits_the_viewport_and_follows_the_colour_scheme(
    run_gateway, issuer, open_page, screen
):
    gateway = await run_gateway(
        ADMIN_CONFIG | {"auth": {"registrations": {"type": "hydra", "url": issuer.url}}}, POLICY
    )
    await seed_activity(gateway)
    page = await open_page(gateway.admin_url, **SCREENS[screen])

    async def check_page(name, text):
        await expect(page.locator("main")).to_contain_text(text)
        await page.wait_for_load_state()
        assert await page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
        background = await page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(background[4:].split(",")[0]) < 128) == (screen == "dark")
        if output_directory := os.environ.get("SCREENSHOTS"):
            await page.screenshot(path=Path(output_directory, f"{name}-{screen}.png"), full_page=True)

    await check_page("sign-in", "Admin token")
    await page.goto(create_sign_in_link(gateway.admin_url, ADMIN_TOKEN))
    await check_page("overview", "Pending queue 4")
    await page.get_by_role("link", name="Review uri:claude-app.example").click()
    await check_page("lookalike", "Evidence")
    await follow_link(page, "Connectors")
    await page.get_by_label("Select client:alder-reports").check()
    await page.get_by_label("Select client:nightly-sync").check()
    await check_page("connectors", "All 8")
    await click_and_navigate(page, "Deny selected…")
    await check_page("review-denial", "API key")
    await follow_link(page, "Cancel")
    await follow_link(page, "Acme CRM")
    await page.get_by_label("Last day").fill("2999-06-30")
    await page.get_by_role("button", name="Approve").click()
    await check_page("connector", "2999-06-30")
    await page.get_by_label("ws_0").uncheck()
    await click_and_navigate(page, "Approve")
    await check_page("review-approval", "Afterwards")
    await follow_link(page, "Cancel")
    gateway.site.policy.chmod(0o444)
    await submit_change(page, "Deny", "unsaved")
    await page.get_by_text("The same edit as a patch").click()
    await check_page("read-only", "state: denied")
    await follow_link(page, "History")
    await check_page("history", "denied Acme CRM")
    await follow_link(page, "Processes")
    await check_page("processes", "still to be committed")
    await page.goto(f"{gateway.admin_url}/no/such/page")
    await check_page("error", "no such page")


async def test_the_charts_table_opens_by_keyboard_and_fits_a_phone(gateway, open_console):
    await seed_activity(gateway)
    page = await open_console(gateway, **SCREENS["phone"])
    await page.get_by_text("Show as a table").press("Enter")
    await expect(page.locator("#chart-table table")).to_be_visible()
    assert await page.locator("#chart-table").evaluate("table => table.scrollWidth <= table.clientWidth")
