"""Playwright helpers for the console's pages."""

from playwright.async_api import expect


async def click_and_navigate(page, name, role="button"):
    """Click the button or link `name`, and wait for the navigation."""
    async with page.expect_navigation():
        await page.get_by_role(role, name=name, exact=True).click()


async def follow_link(page, name):
    await click_and_navigate(page, name, "link")


async def submit_change(page, button, expected_reason="in_force"):
    """Click `button`, assert that the result's reason id is `expected_reason`, and return its notice."""
    await click_and_navigate(page, button)
    notice = page.locator("#result")
    assert await notice.get_attribute("data-reason") == expected_reason, await notice.inner_text()
    return notice


async def submit_reviewed_change(page, button, confirm_button=None, expected_reason="in_force"):
    """Click `button`, assert that the review page follows, and confirm the change there."""
    await click_and_navigate(page, button)
    await expect_notice(page, "review")
    return await submit_change(page, confirm_button or button.removesuffix("…"), expected_reason)


async def expect_notice(page, reason):
    await expect(page.locator(f"[data-reason={reason}]")).to_be_visible()


async def get_listed_clients(page):
    """Return the id of each connector in the list or the review, without the prefix of an unlisted client."""
    ids = await page.locator("[data-connector]").evaluate_all(
        "rows => rows.map(row => row.dataset.connector)"
    )
    return [each.removeprefix("client:") for each in ids]


async def fetch_access_mode(client):
    response = await client.send_tool_call("get_icp")
    return "denied" if response.status == 403 else response.result["structuredContent"]["mode"]
