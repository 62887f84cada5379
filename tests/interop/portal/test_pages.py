"""The public pages in Chromium, without JavaScript, with dnsmasq as the resolver."""

import pytest
from playwright.async_api import expect

from gateway.portal import dns_proof
from gateway.portal.application_form import FIELDS
from tests.applications import list_applications
from tests.interop.console.conftest import open_page  # noqa: F401
from tests.interop.programs import require_program, start_server_process
from tests.portal.applicant import FORM, Applicant, build_config
from tests.ports import allocate_port


def start_dnsmasq(port, *records):
    """Serve `records` for the zone `example`. It has no upstream server, so it refuses any other name."""
    return start_server_process(
        port,
        require_program("dnsmasq"),
        *("--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--log-facility=-"),
        *("--no-resolv", "--no-hosts", "--local=/example/"),
        *("--listen-address=127.0.0.1", "--bind-interfaces", f"--port={port}"),
        *records,
    )


@pytest.mark.parametrize("width", [320, 1280])
async def test_user_asks_and_developer_applies_by_keyboard(run_gateway, issuer, open_page, width):  # noqa: F811
    port = allocate_port()
    gateway = await run_gateway(build_config(issuer, port), {"approval_url": None})
    link = await Applicant(gateway).get_link()
    page = await open_page(str(link), java_script_enabled=False, viewport={"width": width, "height": 800})
    referrers = []
    page.on("request", lambda request: referrers.append(request.headers.get("referer")))

    async def expect_reason(reason):
        await expect(page.locator(f"[data-reason={reason}]")).to_be_visible()
        assert await page.evaluate("document.documentElement.scrollWidth") == width

    for key in ("Tab", "Enter"):
        await page.keyboard.press(key)
    await expect_reason("requested")
    for name in ("name", "contact", "homepage", "privacy_policy", "purpose"):
        await page.keyboard.press("Tab")
        await page.keyboard.type(FORM[name])
    await page.get_by_role("button", name="Submit application").press("Enter")
    await expect_reason("invalid_form")
    await page.get_by_label("read:signals").press("Space")
    await page.get_by_role("button", name="Submit application").press("Enter")
    await expect_reason("submitted")

    await page.goto(await page.locator("#private-link").inner_text())
    await expect(page.get_by_label("Purpose")).to_have_value(FORM["purpose"])
    name, value = await page.locator("[data-field]").all_inner_texts()
    for records, reason in (([], "no_record"), ([f"--txt-record={name},{value}"], "proven")):
        async with start_dnsmasq(port, *records):
            await page.get_by_role("button", name="Check DNS").press("Enter")
            await expect_reason(reason)
    await page.get_by_role("button", name="Delete my contact details").press("Enter")
    await expect(page.get_by_label("Contact e-mail")).to_have_value("")
    assert not any(referrers)


async def test_browser_remembers_its_application_and_no_paste_is_truncated(run_gateway, issuer, open_page):  # noqa: F811
    gateway = await run_gateway(build_config(issuer, allocate_port()), {"approval_url": None})
    link = str(await Applicant(gateway).get_link())
    page = await open_page(link)
    purpose = "\U0001f426\n" * 999 + "é!"
    texts = FORM | {"contact": " josé@acmé.example ", "homepage": "acme.example", "purpose": f"{purpose}!"}
    for name in FIELDS:
        await page.locator(f"[name={name}]").focus()
        await page.keyboard.insert_text(texts[name])
    await page.get_by_label("read:signals").check()
    await page.get_by_label("Homepage").press("Enter")
    await expect(page.locator("[aria-invalid]")).to_have_attribute("name", "purpose")
    await page.get_by_label("Purpose").fill(purpose)
    await page.get_by_role("button", name="Submit application").dblclick()
    await expect(page.locator("[data-reason=submitted]")).to_be_visible()
    await expect(page.get_by_label("Purpose")).to_have_value(purpose)
    assert len(await list_applications(gateway.gateway.services.store.applications)) == 1

    saved_link = "[data-reason=has_application] a"
    await expect((await open_page(link)).locator(saved_link)).to_have_count(0)
    await page.goto(link)
    await page.locator(saved_link).click()
    await page.get_by_text("Withdraw the application").click()
    await page.get_by_role("button", name="Delete it permanently").click()
    await expect(page.locator("[data-reason=withdrawn]")).to_be_visible()
    await page.goto(link)
    await expect(page.locator(saved_link)).to_have_count(0)


async def test_record_variants_on_a_real_server():
    port, value = allocate_port(), dns_proof.get_record_value("abc")
    name = dns_proof.get_record_name
    records = [
        f"--txt-record={name('split.example')},{value[:10]},{value[10:]}",
        f"--txt-record={name('longer.example')},{value}d",
        f"--host-record={name('address.example')},127.0.0.1",
        f"--cname={name('alias.example')},{name('split.example')}",
        # These exceed a UDP response, so the lookup is repeated over TCP.
        f"--txt-record={name('many.example')},{value}",
        *(f"--txt-record={name('many.example')},{index:0200}" for index in range(10)),
    ]
    expected = {
        "split.example": "proven",
        "alias.example": "proven",
        "many.example": "proven",
        "longer.example": "wrong_value",
        "address.example": "no_record",
        "absent.example": "no_record",
        "refused.test": "lookup_failed",
        f"{'a' * 64}.example": "lookup_failed",
    }
    async with start_dnsmasq(port, *records):
        assert await dns_proof.check_hosts(list(expected), "abc", [("127.0.0.1", port)]) == expected
