"""A connector's way from samples to live data, in the demo: its user, its developer and the approver."""

import re

import pytest
from playwright.async_api import expect

from gateway.admin.console.sessions import create_sign_in_link
from gateway.demo.environment import run_demo
from tests.harness import Client, wait_until
from tests.interop.console.steps import click_and_navigate, expect_notice, submit_change

PHONE_VIEWPORT = {"width": 360, "height": 740}
MESSAGE = "Say how long you keep <b>data</b>."


@pytest.fixture
async def demo():
    async with run_demo(0) as environment:
        yield environment


async def submit_application(page, domain, purpose, scope):
    texts = {
        "name": "Acme Agent",
        "contact": f"dev@{domain}",
        "homepage": f"https://{domain}/",
        "privacy_policy": f"https://{domain}/privacy",
        "purpose": purpose,
    }
    for name, text in texts.items():
        await page.locator(f"#application [name={name}]").fill(text)
    await page.locator(f"#application [value='{scope}']").check()
    await click_and_navigate(page, "Submit application")
    await expect_notice(page, "submitted")


async def amend_purpose(page, purpose):
    await page.locator("#amendment [name=purpose]").fill(purpose)
    await click_and_navigate(page, "Save changes")
    await expect_notice(page, "submitted")


async def test_a_connector_gets_live_data_after_an_amended_application(demo, session, open_page):
    connector = Client(session, demo.url, demo.get_token_path("acme").read_text())
    result = await connector.call_tool("list_signals")
    assert result["mode"] == "sample"

    user = await open_page(result["cta"]["url"], viewport=PHONE_VIEWPORT)
    await click_and_navigate(user, "Ask for this connector")
    await expect_notice(user, "requested")

    impostor = await open_page(result["cta"]["url"])
    await submit_application(impostor, "evil.example", "<script>alert(1)</script>" * 20, "read:icp")
    developer = await open_page(result["cta"]["url"])
    await submit_application(developer, "acme.example", "Summarizes signals.", "read:signals")
    record = await developer.locator("[data-field=name], [data-field=value]").all_inner_texts()
    demo.dns_records_path.write_text(" ".join(record))
    for page, reason in ((developer, "proven"), (impostor, "wrong_value")):
        await page.get_by_role("button", name="Check DNS").click()
        await expect_notice(page, reason)

    sign_in_link = create_sign_in_link(demo.console_url, demo.admin_token, "Dana")
    console = await open_page(sign_in_link, viewport=PHONE_VIEWPORT)
    first_row = console.locator("#queue li").first
    await expect(first_row).to_contain_text(re.compile("2 applications.*1 user in 1 workspace", re.DOTALL))
    await first_row.get_by_role("link", name="Review").click()
    genuine = console.locator("[data-verification=verified]")
    spam = console.locator("[data-verification=unverified]")
    await expect(genuine).to_contain_text("dev@acme.example")
    await expect(spam).to_contain_text("<script>alert(1)</script>")
    await spam.get_by_text("Delete", exact=True).click()
    assert await console.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]
    await spam.get_by_role("button", name="Delete the application").click()
    await expect_notice(console, "saved")
    await impostor.goto(impostor.url.partition("#")[0])
    await expect_notice(impostor, "unknown_application")

    await genuine.get_by_text("Ask for changes").click()
    await genuine.get_by_label("What to change").fill(MESSAGE)
    await submit_change(console, "Send the request", "saved")
    await developer.goto(developer.url.partition("#")[0])
    await expect(developer.locator("[data-reason=changes_requested]")).to_contain_text(MESSAGE)

    async def has_message_in_notice():
        return MESSAGE in (await connector.call_tool("list_signals"))["notice"]

    await wait_until(has_message_in_notice)

    await amend_purpose(developer, "Summarizes signals, and keeps them for a day.")
    await submit_change(console, "Approve", "stale")
    await expect(genuine).to_contain_text("keeps them for a day")
    assert (await connector.call_tool("list_signals"))["mode"] == "sample"
    await submit_change(console, "Approve")
    await expect(console.locator("#history")).to_contain_text(MESSAGE)

    assert (await connector.call_tool("list_signals"))["mode"] == "live"
    tools = (await connector.send_rpc("tools/list")).result["tools"]
    assert "get_icp" not in [tool["name"] for tool in tools]
    await developer.reload()
    await expect_notice(developer, "approved")
