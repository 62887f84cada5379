import pytest
from playwright.async_api import async_playwright, expect

from gateway.admin.console.sessions import create_sign_in_link
from tests.browser import ADMIN_CONFIG, ADMIN_TOKEN
from tests.interop.programs import require_program


@pytest.fixture
async def gateway(run_gateway):
    return await run_gateway(ADMIN_CONFIG)


@pytest.fixture
async def open_page():
    """Return a function that opens a URL in a new browser context, which can reach only loopback.

    The test fails if a page violates its content security policy, fails to load an asset or opens a dialog.
    """
    expect.set_options(timeout=30_000)  # Equal to the action timeout. The default 5 s fails under load.
    errors = []

    def record_console_error(message):
        # Error pages have an error status, and a provider's login page may request external fonts.
        is_asset = message.location["url"].endswith(("console.css", ".svg"))
        if message.type == "error" and (is_asset or "Failed to load" not in message.text):
            errors.append(message.text)

    async with async_playwright() as playwright:
        resolver_rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = await playwright.chromium.launch(
            executable_path=require_program("chromium"), args=[resolver_rules, "--no-proxy-server"]
        )

        async def open_page(url, **options):
            page = await browser.new_page(**options)
            page.on("console", record_console_error)
            page.on("dialog", lambda dialog: errors.append(dialog.message))
            await page.goto(url)
            return page

        yield open_page
        await browser.close()
    assert errors == []


@pytest.fixture
def open_console(open_page):
    """Return a function that signs in as `name` and opens the console page at `path`."""

    async def open_console(gateway, path="", name="Dana", **options):
        page = await open_page(create_sign_in_link(gateway.admin_url, ADMIN_TOKEN, name), **options)
        if path:
            await page.goto(f"{gateway.admin_url}/{path}")
        return page

    return open_console
