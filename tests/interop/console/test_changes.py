"""Changes in a real browser, including concurrent changes by two approvers."""

import asyncio
import shlex

import pytest
import yaml
from playwright.async_api import expect

from tests.admin.console.seeding import seed_clients, wait_until_recorded
from tests.browser import ADMIN_CONFIG
from tests.commands import run_cli
from tests.interop.console.steps import (
    click_and_navigate,
    expect_notice,
    fetch_access_mode,
    follow_link,
    get_listed_clients,
    submit_change,
    submit_reviewed_change,
)
from tests.interop.programs import run_program

TERMS = {
    "note": "A pilot",
    "scopes": ["read:signals"],
    "workspaces": ["ws_alder"],
    "expires": "2999-01-01",
    "hide": ["person.linkedinUrl"],
    "rate_limits": {"live": "60/minute"},
}
RESTRICTED_POLICY = {"clients": [{"id": "acme", "state": "approved", **TERMS}]}
CALLBACK = "https://claude.example/callback"


def read_entry_terms(gateway):
    [entry] = yaml.load(gateway.site.policy.read_text(), yaml.BaseLoader)["clients"]
    return {key: value for key, value in entry.items() if key in TERMS}


@pytest.mark.parametrize(
    ("first_action", "stale_action", "expected_mode"),
    [("Deny", "Approve", "denied"), ("Deny", "Reset…", "denied"), ("Approve", "Deny", "live")],
)
async def test_a_stale_page_changes_nothing_and_shows_the_other_change(
    gateway, open_console, first_action, stale_action, expected_mode
):
    await seed_clients(gateway, "pending")
    dana, ben = [await open_console(gateway, "connector?client_id=pending", name) for name in ("Dana", "Ben")]
    await submit_change(ben, first_action)
    policy = gateway.site.policy.read_text()
    await click_and_navigate(dana, stale_action)
    await expect(dana.locator("[data-reason=stale]")).to_contain_text("Ben")
    assert gateway.site.policy.read_text() == policy
    assert await fetch_access_mode(gateway.create_client("pending")) == expected_mode


async def test_a_denial_made_during_a_reset_confirmation_is_kept(gateway, open_console):
    await seed_clients(gateway, "approved")
    dana, ben = [await open_console(gateway, "connector?id=approved", name) for name in ("Dana", "Ben")]
    await click_and_navigate(dana, "Reset…")
    await submit_change(ben, "Deny")
    await expect(await submit_change(dana, "Reset", "stale")).to_contain_text("Ben")
    assert await fetch_access_mode(gateway.create_client("approved")) == "denied"


async def test_a_double_click_on_a_queue_row_changes_nothing(gateway, open_console):
    await seed_clients(gateway, *"abcde")
    page, policy = await open_console(gateway), gateway.site.policy.read_text()
    assert await page.locator("#queue button").count() == 0
    for row in range(5):
        await page.goto(gateway.admin_url)
        box = await page.get_by_role("link", name="Review").nth(row).bounding_box()
        point = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        async with page.expect_navigation():
            await page.mouse.click(*point)
        assert not await page.evaluate(
            "point => document.elementFromPoint(...point).closest('button, a')", point
        )
    assert gateway.site.policy.read_text() == policy


async def test_checking_a_second_scope_keeps_the_first(run_gateway, open_console):
    gateway = await run_gateway(ADMIN_CONFIG, RESTRICTED_POLICY)
    await seed_clients(gateway, "acme")
    page = await open_console(gateway, "connector?client_id=acme")
    await expect(page.get_by_label("read:signals")).to_be_checked()
    await page.get_by_label("read:icp").check()
    await submit_reviewed_change(page, "Approve")
    assert read_entry_terms(gateway) == TERMS | {"scopes": ["read:icp", "read:signals"]}


async def test_each_restriction_is_lifted_and_set_independently(run_gateway, open_console):
    gateway = await run_gateway(ADMIN_CONFIG, RESTRICTED_POLICY)
    await seed_clients(gateway, "acme")
    page = await open_console(gateway, "connector?client_id=acme")
    inputs = {"expires": ("Last day", "2999-01-01")}
    inputs |= {"rate_limits": ("Live rate", "60/minute")}
    for key, (label, text) in inputs.items():
        await page.get_by_label(label).fill("")
        await submit_reviewed_change(page, "Approve")
        assert read_entry_terms(gateway) == {other: value for other, value in TERMS.items() if other != key}
        await page.get_by_label(label).fill(text)
        await submit_change(page, "Approve")
        assert read_entry_terms(gateway) == TERMS
    await page.get_by_label("person.linkedinUrl").uncheck()
    await submit_reviewed_change(page, "Approve")
    assert TERMS.keys() - read_entry_terms(gateway).keys() == {"hide"}
    await page.get_by_label("Other hidden fields").fill("person.linkedinUrl")
    await page.get_by_label("ws_alder").uncheck()
    await submit_reviewed_change(page, "Approve")
    assert TERMS.keys() - read_entry_terms(gateway).keys() == {"workspaces"}


async def test_reset_requires_confirmation_and_previews_the_access(run_gateway, open_console):
    client_id = "https://agents.example/a"
    entries = [
        {"id_pattern": "https://agents.example/*", "state": "approved"},
        {"id": client_id, "state": "denied"},
    ]
    gateway = await run_gateway(ADMIN_CONFIG, {"clients": entries})
    page = await open_console(gateway, f"connector?client_id={client_id}")
    await click_and_navigate(page, "Reset…")
    await expect(page.locator("main")).to_contain_text("was denied until now")
    await expect(page.locator("#afterwards")).to_contain_text("gets live data")
    assert await fetch_access_mode(gateway.create_client(client_id)) == "denied"
    await click_and_navigate(page, "Reset")
    assert "deni" in await page.locator("#result").inner_text()
    assert await fetch_access_mode(gateway.create_client(client_id)) == "live"


async def test_an_unseen_workspace_is_a_warning_and_seen_workspaces_have_checkboxes(gateway, open_console):
    await seed_clients(gateway, "acme")
    page = await open_console(gateway, "connector?client_id=acme")
    await page.get_by_label("Other workspaces").fill("Alder")
    await expect(await submit_change(page, "Approve", "warning")).to_contain_text("Alder")
    await page.get_by_label("Alder", exact=True).uncheck()
    await page.get_by_label("ws_alder").check()
    await submit_reviewed_change(page, "Approve")
    assert await fetch_access_mode(gateway.create_client("acme")) == "live"


async def test_disjoint_scopes_are_a_warning(run_gateway, open_console):
    entries = [
        {"id": "acme", "state": "pending"},
        {"claims": {"tier": "a"}, "state": "approved", "scopes": ["read:icp"]},
    ]
    gateway = await run_gateway(ADMIN_CONFIG, {"clients": entries})
    await gateway.create_client("acme", tier="a").send_tool_call("get_icp")
    await wait_until_recorded(gateway, "acme")
    page = await open_console(gateway, "connector?client_id=acme")
    await page.get_by_label("read:signals").check()
    await expect(await submit_change(page, "Approve", "warning")).to_contain_text("scope")


async def test_an_id_that_is_a_prefix_of_another_can_be_opened(gateway, open_console):
    await seed_clients(gateway, "acme-crm-staging")
    page = await open_console(gateway)
    await page.get_by_role("searchbox").fill("acme-crm")
    await click_and_navigate(page, "Search")
    assert await get_listed_clients(page) == ["acme-crm-staging"]
    await follow_link(page, "open acme-crm as a client id")
    await expect_notice(page, "never_seen")
    await page.get_by_label("Deny it before its first call").check()
    await submit_change(page, "Deny", "warning")
    modes = [
        await fetch_access_mode(gateway.create_client(each)) for each in ("acme-crm", "acme-crm-staging")
    ]
    assert modes == ["denied", "sample"]


async def test_two_concurrent_changes_are_both_in_force(gateway, open_console):
    await seed_clients(gateway, "one", "two")
    pages = [await open_console(gateway, f"connector?client_id={each}") for each in ("one", "two")]
    await asyncio.gather(*(submit_change(page, "Approve") for page in pages))
    modes = [await fetch_access_mode(gateway.create_client(each)) for each in ("one", "two")]
    assert modes == ["live", "live"]


async def test_a_workspace_denial_is_set_and_lifted(gateway, open_console):
    await seed_clients(gateway, "approved", workspace="ws_birch")
    alder, birch = (gateway.create_client("approved", workspace=each) for each in ("ws_alder", "ws_birch"))
    page = await open_console(gateway, "connector?client_id=approved")
    await page.get_by_label("Only workspaces").fill("ws_birch")
    await submit_change(page, "Deny")
    await expect(page.get_by_role("heading", level=1)).to_contain_text("Approved")
    assert (await fetch_access_mode(alder), await fetch_access_mode(birch)) == ("live", "denied")
    await submit_reviewed_change(page, "Lift the denial for workspaces ws_birch", "Lift the denial")
    assert (await fetch_access_mode(alder), await fetch_access_mode(birch)) == ("live", "live")


async def test_a_block_applies_on_another_replica_and_is_listed_until_committed(
    run_gateway, open_console, tmp_path
):
    first, second = [await run_gateway(ADMIN_CONFIG | {"state": str(tmp_path / "state")}) for _ in range(2)]
    await seed_clients(first, "approved")
    first.site.policy.chmod(0o444)
    page = await open_console(first, "connector?client_id=approved")
    await submit_change(page, "Deny", "unsaved")
    modes = [await fetch_access_mode(each.create_client("approved")) for each in (first, second)]
    assert modes == ["denied", "denied"]
    await follow_link(page, "Overview")
    _, *arguments = shlex.split(await page.locator("#blocks pre").inner_text())
    first.site.policy.chmod(0o644)
    assert (await asyncio.to_thread(run_cli, first.site, *arguments)).exit_code == 0
    await first.reload_files()
    await page.reload()
    await expect(page.locator("#blocks")).to_have_count(0)
    assert "decided_by: Dana (unverified)" in first.site.policy.read_text()


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
async def test_a_read_only_policy_gives_a_patch_that_applies(run_gateway, open_console, monkeypatch, newline):
    lines = ["version: 1", "clients:", "  # <Café>\tone", "", "  - id: a", "    state: denied", "", ""]
    gateway = await run_gateway(ADMIN_CONFIG, newline.join(lines))
    gateway.site.policy.chmod(0o444)
    monkeypatch.chdir(gateway.site.directory)
    page = await open_console(gateway, "connector?client_id=a", permissions=["clipboard-read"])
    await submit_reviewed_change(page, "Approve", expected_reason="read_only")
    await page.reload()
    await page.get_by_text("The same edit as a patch").click()
    await page.locator("pre.patch").click()
    await page.keyboard.press("Control+C")
    copied = await page.evaluate("navigator.clipboard.readText()")
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Download it").click()
    downloaded = (await (await download.value).path()).read_bytes().decode()
    for patch in (copied, downloaded):
        git_result = await run_program("git", "apply", "--check", stdin=patch)
        assert git_result.status == 0, (git_result, patch)


async def test_one_approval_covers_a_connectors_users_and_a_lookalike_is_flagged(
    run_gateway, issuer, open_console
):
    gateway = await run_gateway(
        ADMIN_CONFIG | {"auth": {"registrations": {"type": "hydra", "url": issuer.url}}}
    )
    for user in ("u1", "u2", "u3", "later"):
        issuer.add_client(user, name="Claude", redirect_uris=[CALLBACK], contacts=["help@claude.example"])
    issuer.add_client("fake", name="Claude", redirect_uris=[CALLBACK, "https://other.example/callback"])
    for user in ("u1", "u2", "u3", "fake"):
        assert await fetch_access_mode(gateway.create_client(user, subject=f"user-{user}")) == "sample"
    await wait_until_recorded(gateway, "fake")
    page = await open_console(gateway)
    await expect(page.locator("#queue li", has_text="3 registrations")).to_contain_text("3 calls, 3 users")
    await page.locator("#queue li", has_text="3 registrations").get_by_role("link", name="Review").click()
    await expect(page.locator("#evidence")).to_contain_text(CALLBACK)
    await expect(page.locator("#claimed")).to_contain_text(
        "unverified NamesClaudeContactshelp@claude.example"
    )
    await page.get_by_label("Name", exact=True).fill("Claude")
    await submit_change(page, "Approve")
    modes = [await fetch_access_mode(gateway.create_client(user)) for user in ("u1", "later", "fake")]
    assert modes == ["live", "live", "sample"]

    await follow_link(page, "Overview")
    await page.locator("#queue li", has_text="1 registration").get_by_role("link", name="Review").click()
    await expect(page.locator("[data-reason=flagged] p")).to_contain_text(["does not match", "calls itself"])
    await submit_change(page, "Deny")
    modes = [await fetch_access_mode(gateway.create_client(user)) for user in ("u1", "fake")]
    assert modes == ["live", "denied"]
