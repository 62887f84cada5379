"""Sign-in through real OIDC providers, sessions, links, and the actor in the history."""

import asyncio
from pathlib import Path

import pytest
from playwright.async_api import expect

from gateway.admin.console.sessions import create_sign_in_link
from tests.admin.console.seeding import seed_clients
from tests.browser import ADMIN_CONFIG, ADMIN_TOKEN
from tests.commands import run_clients
from tests.interop.console.steps import (
    click_and_navigate,
    expect_notice,
    fetch_access_mode,
    follow_link,
    submit_change,
)
from tests.interop.issuers.hydra import run_hydra
from tests.interop.programs import require_program, start_server_process
from tests.interop.proxies.proxies import NGINX_MAIN
from tests.ports import allocate_port


@pytest.fixture
async def gateway_without_console(run_gateway):
    """Return a gateway with an admin listener, whose URL the provider needs, but no sign-in method."""
    gateway = await run_gateway({"admin": {}})
    await seed_clients(gateway, "acme")
    return gateway


async def configure_oidc(gateway, issuer, client, **overrides):
    oidc = {"issuer": issuer, "claims": {"groups": "approvers"}, **client, **overrides}
    listen = gateway.admin_url.removeprefix("http://")
    gateway.site.write_config({"admin": {"listen": listen, "url": gateway.admin_url, "oidc": oidc}})
    await gateway.reload_files()


async def assert_only_dana_can_approve(gateway, open_page, log_in):
    pages = {}
    for user in ("dana", "eve"):
        pages[user] = page = await open_page(f"{gateway.admin_url}/connector?client_id=acme")
        await page.get_by_role("link", name="Sign in with 127.0.0.1").click()
        await log_in(page, user)
    await expect_notice(pages["eve"], "not_an_approver")
    await submit_change(pages["dana"], "Approve")
    await expect(pages["dana"].locator("#history")).to_contain_text("dana@example.com approved acme")
    assert "decided_by: dana@example.com\n" in gateway.site.policy.read_text()
    assert [event["actor"] for event in gateway.read_log("policy_edited")] == ["dana@example.com"]
    assert await fetch_access_mode(gateway.create_client("acme")) == "live"


async def test_sign_in_through_oidc_provider(gateway_without_console, open_page):
    async def log_in(page, user):
        await page.locator("[name=login]").fill(user)
        await page.locator("[name=password]").fill("any")
        await page.get_by_role("button", name="Sign-in").click()
        await page.get_by_role("button", name="Continue").click()

    port, script = allocate_port(), Path(__file__).with_name("provider.mjs")
    async with start_server_process(
        port, require_program("node"), script, str(port), f"{gateway_without_console.admin_url}/callback"
    ):
        client = {"client_id": "console", "client_secret": "console-secret"}
        await configure_oidc(
            gateway_without_console, f"http://127.0.0.1:{port}", client, scopes=["email", "groups"]
        )
        await assert_only_dana_can_approve(gateway_without_console, open_page, log_in)


async def test_sign_in_through_hydra(gateway_without_console, open_page, session, tmp_path):
    async def log_in(page, user):
        await page.get_by_label("Name").fill(user)
        await page.get_by_role("button", name="Log in").click()
        await page.get_by_role("button", name="Allow").click()

    async with run_hydra(tmp_path, session) as hydra:
        client = await hydra.create_client(
            redirect_uris=[f"{gateway_without_console.admin_url}/callback"],
            scope="openid email",
            grant_types=["authorization_code"],
            token_endpoint_auth_method="client_secret_basic",
        )
        hydra.id_claims["dana"] = {"groups": ["approvers"]}
        await configure_oidc(
            gateway_without_console, hydra.url, {key: client[key] for key in ("client_id", "client_secret")}
        )
        await assert_only_dana_can_approve(gateway_without_console, open_page, log_in)


async def test_token_sign_in_returns_to_the_requested_page_with_an_unverified_name(gateway, open_page):
    await seed_clients(gateway, "a b&c")
    page = await open_page(f"{gateway.admin_url}/connector?client_id=a+b%26c")
    for token in ("a wrong token", ADMIN_TOKEN):
        await page.get_by_label("Your name").fill("Dana")
        await page.get_by_label("Admin token").fill(token)
        await click_and_navigate(page, "Sign in")
    await expect(page.locator(".title")).to_contain_text("a b&c")
    await expect(page.get_by_role("banner")).to_contain_text("Dana unverified")
    await submit_change(page, "Deny")
    assert "decided_by: Dana (unverified)" in gateway.site.policy.read_text()


async def test_sign_out_ends_a_copied_cookie_even_in_a_process_started_later(
    run_gateway, open_console, open_page, tmp_path
):
    config = ADMIN_CONFIG | {"state": str(tmp_path / "state")}
    gateway = await run_gateway(config)
    owner, copy = await open_console(gateway), await open_page(gateway.admin_url)
    await copy.context.add_cookies(await owner.context.cookies())
    await copy.goto(f"{gateway.admin_url}/connector?client_id=acme")
    await click_and_navigate(owner, "Sign out")
    await click_and_navigate(copy, "Approve")
    await expect_notice(copy, "signed_out")
    assert await fetch_access_mode(gateway.create_client("acme")) == "sample"
    await copy.goto((await run_gateway(config)).admin_url)
    await expect(copy.get_by_label("Admin token")).to_be_visible()


async def test_a_link_signs_in_one_browser(gateway, open_page):
    link = create_sign_in_link(gateway.admin_url, ADMIN_TOKEN)
    first, second = await open_page(link), await open_page(link)
    await expect(first.get_by_role("button", name="Sign out")).to_be_visible()
    await expect_notice(second, "spent_link")


async def test_the_history_lists_changes_from_the_console_and_the_cli(gateway, open_console):
    await seed_clients(gateway, "acme")
    page = await open_console(gateway, "connector?client_id=acme")
    await submit_change(page, "Approve")
    await asyncio.to_thread(run_clients, gateway.site, "deny", "acme", "--by=Ben")
    await page.reload()
    expected = ["Ben (unverified) denied acme", "Dana (unverified) approved acme"]
    await expect(page.locator("#history li")).to_contain_text(expected)
    await follow_link(page, "History")
    await expect(page.locator("#history li")).to_contain_text(expected)
    assert "Dana" in (await asyncio.to_thread(run_clients, gateway.site, "history", "acme")).stdout


async def test_the_console_works_under_a_path_behind_nginx(run_gateway, open_page, tmp_path):
    port = allocate_port()
    url = f"http://127.0.0.1:{port}/gateway"
    gateway = await run_gateway({"admin": {"token": ADMIN_TOKEN, "url": url}})
    await seed_clients(gateway, "acme")
    site = f"server {{ listen 127.0.0.1:{port}; location /gateway/ {{ proxy_pass {gateway.admin_url}/; }} }}"
    (tmp_path / "site.conf").write_text(site)
    (tmp_path / "nginx.conf").write_text(NGINX_MAIN)
    async with start_server_process(
        port, require_program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"
    ):
        page = await open_page(f"{url}/connector?client_id=acme")
        await page.get_by_label("Admin token").fill(ADMIN_TOKEN)
        await click_and_navigate(page, "Sign in")
        await submit_change(page, "Deny")
        await page.goto(f"{url}/no/such/page")
        await follow_link(page, "Go to the overview")
        assert page.url == f"{url}/"
