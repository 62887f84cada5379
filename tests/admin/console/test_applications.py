"""Applications on a connector's page, and the forms that answer them."""

import re

import pytest

from tests.applications import create_form, store_application
from tests.browser import ADMIN_CONFIG
from tests.commands import call_and_wait_until_recorded, read_policy_entries


@pytest.fixture
async def gateway(run_gateway, issuer):
    registrations = {"auth": {"registrations": {"type": "hydra", "url": issuer.url}}}
    gateway = await run_gateway(ADMIN_CONFIG | registrations, {"clients": []})
    issuer.add_client("acme-1", name="Acme", redirect_uris=["https://acme.example/callback"])
    await call_and_wait_until_recorded(gateway, "acme-1")
    return gateway


@pytest.fixture
def store(gateway):
    return gateway.gateway.services.store.applications


@pytest.fixture
async def application(gateway):
    return await store_application(gateway, "acme-1")


@pytest.mark.parametrize(
    ("overrides", "expected_scopes"),
    [({}, ["read:signals"]), ({"scopes": "read:icp"}, ["read:icp"]), ({"scopes": []}, None)],
)
async def test_the_scopes_are_prefilled_and_the_form_decides(
    gateway, console, application, overrides, expected_scopes
):
    page = await console.submit_change("approve", query={"id": application.connector}, **overrides)
    [entry] = read_policy_entries(gateway.site)
    assert (page.reasons, entry.get("scopes"), entry.get("name")) == (["in_force"], expected_scopes, None)
    assert (page.url.query["id"], application.id[:12] in page.html) == (entry["connector"], True)


@pytest.mark.parametrize("has_rival", [False, True])
async def test_an_amendment_stops_an_approval_until_it_is_shown(
    gateway, console, store, application, has_rival
):
    if has_rival:
        await store_application(gateway, "acme-1")
    page = await console.get("/connector", id=application.connector)
    await store.amend_application(application.id, create_form(purpose="Resale", scopes=("read:icp",)))
    page = await console.submit(page, "approve", scopes="read:signals")
    assert (page.reasons, "Resale" in page.text, read_policy_entries(gateway.site)) == (["stale"], True, [])
    assert (await console.submit(page, "approve")).reasons == ["in_force"]
    assert read_policy_entries(gateway.site)[0]["scopes"] == ["read:signals"]


async def test_a_form_that_keeps_its_scopes_names_the_amended_ones(console, store, application):
    page = await console.get("/connector", id=application.connector)
    await store.amend_application(application.id, create_form(scopes=("read:icp",)))
    page = await console.submit(page, "approve")
    assert page.get_form_fields("approve")["scopes"] == ["read:signals"]
    assert "read:icp" in re.search(r'id="basis".*?</p>', page.html, re.DOTALL)[0]


async def test_a_note_is_not_logged(gateway, console, application):
    page = await console.submit_change("deny", query={"id": application.connector}, reason="Private")
    page = await console.submit(await console.submit(page, "approve", note="Private"), "approve")
    events = gateway.read_log("policy_edited")
    assert (page.reasons, len(events), "Private" in str(events)) == (["in_force"], 2, False)


async def test_an_amendment_during_the_review_page_stops_the_approval(gateway, console, store, application):
    page = await console.get("/connector", id=application.connector)
    review = await console.submit(page, "approve", pattern="https://acme.example/second")
    await store.amend_application(application.id, create_form(purpose="Resale"))
    page = await console.submit(review, "approve")
    assert (review.reasons, page.reasons, read_policy_entries(gateway.site)) == (["review"], ["stale"], [])


@pytest.mark.parametrize(("action", "selection"), [("deny", ""), ("approve", "none"), ("approve", "genuine")])
async def test_an_impostors_amendments_cannot_hold_up_a_decision(
    gateway, console, store, application, action, selection
):
    genuine = await store_application(gateway, "acme-1")
    selection = genuine.id[:12] if selection == "genuine" else selection
    page = await console.get("/connector", id=application.connector, application=selection)
    await store.amend_application(application.id, create_form(purpose="Again"))
    assert (await console.submit(page, action)).reasons == ["in_force"]


async def test_the_proven_application_is_first_and_prefills_the_form(gateway, console, application):
    genuine = await store_application(
        gateway, "acme-1", verified=True, form=create_form(scopes=("read:icp",))
    )
    page = await console.get("/connector", id=application.connector)
    assert re.findall(r'data-application="(\w+)" data-verification="(\w+)"', page.html) == [
        (genuine.id[:12], "verified"),
        (application.id[:12], "unverified"),
    ]
    assert page.get_form_fields("approve")["scopes"] == ["read:icp"]


async def test_a_request_for_changes_is_stored_and_recorded(console, store, application):
    old_page = await console.get("/connector", id=application.connector)
    await store.amend_application(application.id, create_form(purpose="More"))
    page = await console.submit(old_page, "request-changes", message="Name your processors.")
    assert (page.reasons, "Name your processors.</textarea>" in page.html) == (["stale"], True)
    page = await console.submit(page, "request-changes", message="Name your processors.")
    request = (await store.get_application(application.id)).change_request
    assert (page.reasons, request.message) == (["saved"], "Name your processors.")
    assert request.message in page.html.partition('id="history"')[2]
    assert request.message in (await console.get("/history", action="request_changes")).text


async def test_a_contact_and_then_the_application_are_deleted(console, store, application):
    old_page = await console.get("/connector", id=application.connector)
    page = await console.submit(old_page, "delete-contact")
    assert (page.reasons, "dev@acme" in old_page.html, "dev@acme" in page.html) == (["saved"], True, False)
    page = await console.submit(page, "delete-application")
    assert (page.reasons, await store.get_application(application.id)) == (["saved"], None)
    assert (await console.submit(old_page, "delete-application")).reasons == ["refused"]
    assert (await console.submit(old_page, "approve")).reasons == ["stale"]


async def test_an_applicants_text_stays_text_and_its_urls_are_not_fetched(gateway, console, api):
    text = '"><script>alert(1)</script>\u202e{{ 7 * 7 }}'
    form = create_form(name=text, contact=text, purpose=text, scopes=(text,), homepage=api.url)
    application = await store_application(gateway, "acme-1", form=form)
    page = await console.get("/connector", id=application.connector)
    assert ("<script" in page.html, "\u202e" in page.html, f'="{api.url}' in page.html) == (False,) * 3
    assert ("{{ 7 * 7 }}" in page.text, api.url in page.text, api.requests) == (True, True, [])


async def test_a_long_purpose_is_collapsed_after_its_first_lines(console, store, application):
    lines = [f"L{index}" for index in range(300)]
    await store.amend_application(application.id, create_form(purpose="\n".join(lines)))
    page = await console.get("/connector", id=application.connector)
    visible, _, collapsed = (
        page.html.partition("<dt>Purpose</dt>")[2].partition("</dd>")[0].partition("<details>")
    )
    assert [re.findall(r"L\d+", each) for each in (visible, collapsed)] == [lines[:8], lines[8:]]
