"""Sign-in with the admin token or a link, and the lifetime of sessions."""

import asyncio
import time

import pytest

from gateway.admin.console.sessions import LINK_TTL_SECONDS, SESSION_TTL_SECONDS, create_sign_in_link
from gateway.admin.console.signing import sign_payload
from gateway.state.store import StateError
from tests.browser import ADMIN_CONFIG, ADMIN_TOKEN
from tests.commands import run_clients
from tests.harness import wait_until


def get_session_cookie(browser):
    return next(cookie.value for cookie in browser.session.cookie_jar if cookie.key == "gateway_session")


async def test_every_page_and_form_requires_a_session(gateway, console, anonymous_browser):
    assert (await anonymous_browser.sign_in("wrong é")).reasons == ["wrong_token"]
    for path in ("/", "/connectors", "/connector", "/review", "/history", "/processes", "/policy.patch"):
        assert (await anonymous_browser.get(path, id="approved")).url.path == "/sign-in"
    page = await anonymous_browser.submit(await console.get("/connector", client_id="acme"), "approve")
    assert (page.status, page.reasons, page.url.query["next"]) == (
        403,
        ["signed_out"],
        "connector?client_id=acme",
    )
    assert "acme" not in gateway.site.policy.read_text()


@pytest.mark.parametrize(
    ("create_cookie", "is_accepted"),
    [
        (lambda payload: sign_payload(ADMIN_TOKEN, "session", 9999, **payload), True),
        (
            lambda payload: sign_payload(
                ADMIN_TOKEN, "session", 9999, **payload | {"id": "not in the store"}
            ),
            False,
        ),
        (lambda payload: sign_payload(ADMIN_TOKEN, "session", -1, **payload), False),
        (lambda payload: sign_payload(ADMIN_TOKEN, "link", 9999, **payload), False),
        (lambda payload: sign_payload("another-admin-token", "session", 9999, **payload), False),
        (lambda payload: payload["id"], False),
        (lambda _: "eyJhbGciOiJub25lIn0.e30.", False),
        (lambda _: "W10.W10.W10", False),
        (lambda _: "é.é.é", False),
    ],
    ids=[
        "good",
        "unknown",
        "expired",
        "link",
        "other token",
        "only stored",
        "unsigned",
        "lists",
        "non-ASCII",
    ],
)
async def test_a_session_is_both_signed_and_stored(gateway, anonymous_browser, create_cookie, is_accepted):
    await gateway.gateway.services.store.sessions.add("s", "open", SESSION_TTL_SECONDS)
    text = create_cookie({"id": "s", "csrf": "c", "name": "a", "verified": False})
    page = await anonymous_browser.get(headers={"Cookie": f"gateway_session={text}"})
    assert (page.status, page.is_signed_in) == (200, is_accepted)


async def test_signing_out_on_one_replica_ends_a_copied_cookie_on_another(
    run_gateway, open_browser, tmp_path
):
    first, second = [await run_gateway(ADMIN_CONFIG | {"state": str(tmp_path / "state")}) for _ in range(2)]
    first_browser, second_browser = await open_browser(first), await open_browser(second, signed_in=False)
    headers = {"Cookie": f"gateway_session={get_session_cookie(first_browser)}", "Origin": second_browser.url}
    form = await second_browser.get("/connector", headers, client_id="acme")
    assert form.is_signed_in
    await first_browser.submit(await first_browser.get(), "sign-out")
    assert (await second_browser.submit(form, "approve", headers)).reasons == ["signed_out"]
    assert "acme" not in second.site.policy.read_text()


async def test_a_link_signs_in_only_one_of_several_concurrent_browsers(gateway, open_browser):
    link = (await asyncio.to_thread(run_clients, gateway.site, "console")).stdout.strip()
    assert ADMIN_TOKEN not in link
    browsers = [await open_browser(gateway, signed_in=False) for _ in range(5)]
    await browsers[0].send_request("HEAD", link)
    pages = await asyncio.gather(*(browser.get(link) for browser in browsers))
    assert sorted((page.is_signed_in, page.reasons) for page in pages) == [(False, ["spent_link"])] * 4 + [
        (True, [])
    ]


async def test_a_link_expires(anonymous_browser, monkeypatch):
    with monkeypatch.context() as patch:
        issued_at = time.time() - LINK_TTL_SECONDS
        patch.setattr(time, "time", lambda: issued_at)
        expired_link = create_sign_in_link("", ADMIN_TOKEN)
    assert (await anonymous_browser.get(expired_link)).reasons == ["spent_link"]


@pytest.mark.parametrize(
    ("return_url", "expected_location"),
    [
        ("connectors?q=a+b&state=pending", "./connectors?q=a+b&state=pending"),
        (
            "connector?redirect_uri=a%3A1&redirect_uri=b%3A2",
            "./connector?redirect_uri=a%3A1&redirect_uri=b%3A2",
        ),
        ("connector?client_id=a\r\nX: 1", "./connector?client_id=a%0D%0AX%3A+1"),
        ("//127.0.0.1:9/", "./"),
        ("http://127.0.0.1:9/", "./"),
        ("sign-out", "./"),
    ],
)
async def test_signing_in_returns_only_to_a_page_of_the_console(
    anonymous_browser, return_url, expected_location
):
    form = {"data": {"token": ADMIN_TOKEN, "next": return_url}, "headers": {"Origin": anonymous_browser.url}}
    assert (await anonymous_browser.send_request("POST", "/sign-in", allow_redirects=False, **form)).headers[
        "Location"
    ] == expected_location


async def test_the_token_rate_limit_does_not_affect_sessions_or_links(
    gateway, console, anonymous_browser, monkeypatch
):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)  # Stay within one rate limit window.
    statuses = [403]
    while statuses[-1] == 403 and len(statuses) < 25:
        statuses.append((await anonymous_browser.sign_in("guess")).status)
    assert statuses[-1] == (await anonymous_browser.sign_in()).status == 429
    assert (await console.get()).is_signed_in
    assert (await anonymous_browser.get(create_sign_in_link("", ADMIN_TOKEN))).is_signed_in
    assert ADMIN_TOKEN not in str(gateway.read_log())


async def test_changing_the_token_ends_sessions_and_removing_it_disables_the_console(gateway, console):
    listen = {"listen": gateway.admin_url.removeprefix("http://")}
    gateway.site.write_config({"admin": listen | {"token": "the-next-admin-token"}})
    await gateway.reload_files()
    assert not (await console.get()).is_signed_in
    gateway.site.write_config({"admin": listen})
    await gateway.reload_files()
    assert [(await console.get(path)).status for path in ("/", "/sign-in", "/metrics")] == [404, 404, 200]


async def test_one_session_works_on_every_worker(spawn_gateway, open_browser):
    console = await open_browser(await spawn_gateway(ADMIN_CONFIG | {"workers": 2}, long_timeouts=True))
    assert "confirmed by all 2" in (await console.submit_change("deny", "approved")).text
    assert all(page.is_signed_in for page in await asyncio.gather(*(console.get() for _ in range(12))))


async def test_a_session_is_refused_during_a_store_outage_and_valid_afterwards(gateway, console, monkeypatch):
    form = await console.get("/connector", client_id="acme")

    async def raise_state_error(*_arguments):
        raise StateError("no route to valkey.internal")

    with monkeypatch.context() as outage:
        outage.setattr(gateway.gateway.services.store.sessions, "get", raise_state_error)
        pages = [await console.get(), await console.submit(form, "approve")]
    assert [(page.status, page.reasons) for page in pages] == [(503, ["store_down"])] * 2
    assert "valkey.internal" not in pages[0].html
    assert "acme" not in gateway.site.policy.read_text()
    assert (await console.get()).is_signed_in


async def test_a_corrupt_store_refuses_every_sign_in(run_gateway, open_browser, tmp_path):
    (tmp_path / "broken").write_text("not a database" * 100)
    browser = await open_browser(
        await run_gateway(ADMIN_CONFIG | {"state": str(tmp_path / "broken")}), signed_in=False
    )
    assert (await browser.sign_in()).reasons == ["store_down"]
    assert (await browser.get(create_sign_in_link("", ADMIN_TOKEN))).reasons == ["store_down"]


async def test_replicas_share_a_session_in_valkey_until_it_loses_its_data(run_gateway, open_browser, valkey):
    first, second = [await run_gateway(ADMIN_CONFIG | {"state": valkey.url}) for _ in range(2)]
    console = await open_browser(first)
    console.url = second.admin_url
    assert "confirmed by all 2" in (await console.submit_change("deny", "approved")).text
    valkey.stop()
    assert (await console.get()).reasons == ["store_down"]
    valkey.start()

    async def is_redirected_to_sign_in():
        return (await console.get()).url.path == "/sign-in"

    await wait_until(is_redirected_to_sign_in)
    assert (await console.sign_in()).is_signed_in
