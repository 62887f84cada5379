"""The console's Host, Origin and CSRF checks, and its error pages."""

import re

import pytest

from gateway.admin.console import chart
from tests.browser import ADMIN_TOKEN


async def test_a_change_requires_the_consoles_origin_and_the_sessions_csrf_token(
    gateway, console, open_browser
):
    form = await console.get("/connector", client_id="acme")
    other_csrf_token = (await (await open_browser(gateway)).get()).get_form_fields("sign-out")["csrf"]
    attempts = [
        await console.submit(form, "approve", csrf=""),
        await console.submit(form, "approve", csrf=other_csrf_token),
        await console.submit(form, "approve", headers={}),
        await console.submit(form, "approve", headers={"Origin": "null"}),
        await console.submit(form, "approve", headers={"Origin": gateway.site.origin}),
    ]
    expected = [(403, ["wrong_csrf"])] * 2 + [(403, ["wrong_origin"])] * 3
    assert [(page.status, page.reasons) for page in attempts] == expected
    assert (await console.get("/approve", id="acme")).url.path_qs == "/connector?id=acme"
    assert "acme" not in gateway.site.policy.read_text()


@pytest.mark.parametrize(
    ("url", "host", "status"),
    [
        (None, "localhost:1234", 200),
        (None, "[::1]:1234", 200),
        (None, "console.example", 403),
        (None, "127.0.0.1.rebound.example", 403),
        (None, "[:x", 403),
        ("https://Console.example/gateway", "console.example", 200),
        ("https://console.example", "console.example:443", 200),
        ("https://console.example", "console.example:8443", 403),
    ],
)
async def test_the_console_validates_host_and_metrics_does_not(run_gateway, open_browser, url, host, status):
    browser = await open_browser(
        await run_gateway({"admin": {"token": ADMIN_TOKEN, "url": url}}), signed_in=False
    )
    assert (await browser.get("/sign-in", {"Host": host})).status == status
    assert (await browser.get("/metrics", {"Host": host})).status == 200


async def test_behind_an_https_proxy_the_cookie_is_secure(run_gateway, open_browser):
    url = "https://console.example"
    browser = await open_browser(
        await run_gateway({"admin": {"token": ADMIN_TOKEN, "url": url}}), signed_in=False
    )
    page = await browser.send_request(
        "POST", "/sign-in", data={"token": ADMIN_TOKEN}, headers={"Origin": url}, allow_redirects=False
    )
    assert {"Secure", "HttpOnly", "SameSite=Lax"} <= set(page.headers["Set-Cookie"].split("; "))


FORM_CONTENT_TYPE = "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    ("method", "path", "content_type", "body", "status", "reason"),
    [
        ("GET", "/a/b/c", FORM_CONTENT_TYPE, None, 404, "no_such_page"),
        ("GET", "/callback", FORM_CONTENT_TYPE, None, 404, "no_such_page"),
        ("DELETE", "/connector", FORM_CONTENT_TYPE, None, 404, "no_such_page"),
        ("POST", "/deny?id=a", "application/json", b"{}", 415, "not_a_form"),
        ("POST", "/deny?id=a", FORM_CONTENT_TYPE, b"note=\xff", 400, "unreadable_form"),
        ("POST", "/deny?id=a", FORM_CONTENT_TYPE, b"n" * 1_100_000, 413, "form_too_large"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_an_error_is_a_styled_page(console, method, path, content_type, body, status, reason):
    page = await console.send_request(
        method, path, data=body, headers={"Origin": console.url, "Content-Type": content_type}
    )
    assert (page.status, page.reasons) == (status, [reason])
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    stylesheet_url = page.url.join(type(page.url)(re.search(r'stylesheet" href="(.*?)"', page.html)[1]))
    assert (await console.get(stylesheet_url)).headers["Content-Type"] == "text/css"


async def test_an_unhandled_exception_is_logged_and_rendered_as_an_error_page(gateway, console, monkeypatch):
    monkeypatch.setattr(chart, "build_chart", None)
    page = await console.get()
    assert (page.status, page.reasons) == (500, ["internal_error"])
    assert [event["error"] for event in gateway.read_log("internal_error")] == ["TypeError"]
