"""Repeated submissions of one form."""

import asyncio

import pytest

from gateway.common.atomic_file import lock_file
from tests.admin.console.seeding import seed_clients
from tests.browser import ADMIN_CONFIG, Browser, Page
from tests.harness import wait_until


@pytest.mark.parametrize("action", ["approve", "deny"])
async def test_identical_submissions_to_two_processes_get_one_change_and_its_result(
    run_gateway, open_browser, tmp_path, action
):
    config = ADMIN_CONFIG | {"state": str(tmp_path / "state")}
    first = await run_gateway(config)
    second = await run_gateway(config | {"policy": str(first.site.policy)})
    await seed_clients(first, "acme")
    console = await open_browser(first)
    form = await console.get("/connector", client_id="acme")
    second_form = Page(form.url.with_port(int(second.admin_url.rpartition(":")[2])), 200, {}, form.html)
    second_console = Browser(console.session, second.admin_url)
    pages = await asyncio.gather(console.submit(form, action), second_console.submit(second_form, action))
    pages.append(await console.submit(form, action))
    assert [page.reasons for page in pages] == [["in_force"]] * 3
    assert len(await first.gateway.services.store.changes.list_records()) == 1


async def test_a_form_with_other_values_is_not_a_repetition(gateway, console):
    form = await console.get("/connector", id="pending")
    await console.submit(form, "approve", scopes="read:icp")
    assert (await console.submit(form, "approve", scopes="read:signals")).reasons[0] == "stale"


async def test_the_same_change_from_a_newer_page_is_applied_again(gateway, console):
    await seed_clients(gateway, "acme")
    for action in ("deny", "reset", "deny"):
        await console.submit_change(action, "acme")
    assert (await gateway.create_client("acme").send_tool_call("get_icp")).status == 403


async def test_a_confirmed_review_leads_to_its_page_and_is_not_applied_again(gateway, console):
    review = await console.submit(await console.get("/connector", id="approved"), "reset")
    result = await console.submit(review, "reset")
    pages = [await console.get(review.url), await console.get(review.url)]
    pages.append(await console.submit(review, "reset", form_id="after the replay period"))
    assert [(page.status, page.reasons[0]) for page in pages] == [(200, "already_confirmed")] * 3
    assert pages[0].url.without_query_params("result") == result.url.without_query_params("result")
    assert len(gateway.read_log("policy_edited")) == 1


async def test_an_unconfirmed_review_is_stale_after_another_change(console):
    review = await console.submit(await console.get("/connector", id="approved"), "reset")
    await console.submit_change("deny", "approved")
    assert (await console.get(review.url)).reasons == ["stale"]


async def test_a_shutdown_waits_for_a_change_whose_browser_has_disconnected(gateway, console):
    services, form = gateway.gateway.services, await console.get("/connector", id="pending")
    async with lock_file(gateway.site.policy, 1):
        submission = asyncio.create_task(console.submit(form, "deny"))
        await wait_until(services.store.blocks.list_active)
        submission.cancel()
        shutdown = asyncio.create_task(services.stop_background_jobs())
    await shutdown
    assert [record.action for record in await services.store.changes.list_records()] == ["deny"]
