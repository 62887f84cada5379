"""What a caller is told of its link and its application."""

import sqlite3
from contextlib import closing

import pytest
from yarl import URL

from gateway.policy.selector import ClientSelector
from gateway.policy.workspace_denials import DeniedConnector
from gateway.portal.private_keys import derive_application_id
from gateway.samples.provider import SampleProvider
from gateway.server import prompts
from gateway.server.apply_tokens import verify_token
from gateway.state.workspace_denials import WorkspaceDenial
from tests.harness import wait_until
from tests.helpers import create_block
from tests.portal.applicant import ACME_URI, FORM, Applicant, get_dns_records, get_key, set_clients

UNDER_REVIEW = "review is under way"


async def test_users_share_a_cached_result_and_each_gets_its_own_link(portal, monkeypatch):
    users = [Applicant(portal, subject=f"user_{index}") for index in range(3)]
    results = [await users[0].client.call_tool("get_icp")]
    monkeypatch.delattr(SampleProvider, "_build_result")
    results += [await user.client.call_tool("get_icp") for user in users[1:]]
    key, requesters = portal.gateway.services.prompts.signing_key, set()
    for result in results:
        url = result["cta"]["url"]
        assert (url.startswith(f"{portal.url}/apply?token="), result["notice"].endswith(url)) == (True, True)
        assert not any(text in url for text in ("user_", "ws_alder"))
        requesters.add(verify_token(key, URL(url).query["token"], 0).requester)
    assert [len(set(digests)) for digests in zip(*requesters, strict=True)] == [3, 1]


async def test_status_reaches_other_users_only_after_the_domain_is_proven(portal, applications, resolver):
    developer, user, stranger = (
        Applicant(portal),
        Applicant(portal),
        Applicant(portal, ["https://b.example/"]),
    )
    await user.post(await user.get_link(), action="request")
    page = await developer.apply()

    async def find_told_callers(text):
        notices = {each: await each.get_notice() for each in (developer, user, stranger)}
        assert not any(value in notice for value in FORM.values() for notice in notices.values())
        return {each for each, notice in notices.items() if text in notice}

    assert await find_told_callers(UNDER_REVIEW) == {developer}
    await applications.request_changes(derive_application_id(get_key(page)), "Prove the domain.", "grace")
    assert await find_told_callers("Prove the domain.") == {developer}
    resolver.records = get_dns_records(page)
    await developer.post(page.url, action="check_dns")
    assert await find_told_callers("Prove the domain.") == {developer, user}
    await developer.post(page.url, action="amend", **FORM)
    assert await find_told_callers(UNDER_REVIEW) == {developer, user}

    entry = {"connector": "acme", "redirect_uris": [ACME_URI]}
    for keys, expected in (
        ({"state": "pending"}, {developer, user}),
        ({"state": "approved", "workspaces": ["ws_pilot"]}, set()),
    ):
        portal.site.write_policy({"approval_url": None, "clients": [entry | keys]})
        await wait_until(lambda: portal.gateway.policy.base.content == portal.site.policy.read_bytes())
        assert await find_told_callers(UNDER_REVIEW) == expected


async def test_strangers_proof_does_not_count_for_a_connector_that_it_is_later_counted_under(
    portal, resolver
):
    native_uri = "acme://app/callback"
    user, stranger = (Applicant(portal, [native_uri, uri]) for uri in (ACME_URI, "https://b.example/cb"))
    page = await stranger.apply()
    resolver.records = get_dns_records(page)
    assert "proven" in (await stranger.post(page.url, action="check_dns")).reasons
    await set_clients(portal, {"redirect_uris": [native_uri, ACME_URI], "state": "pending"})
    assert [UNDER_REVIEW in await each.get_notice() for each in (stranger, user)] == [True, False]


async def test_status_arrives_by_polling(portal):
    applicant = Applicant(portal)
    await applicant.apply()

    async def is_under_review():
        return UNDER_REVIEW in (await applicant.client.call_tool("get_icp"))["notice"]

    await wait_until(is_under_review)


async def test_denied_connector_can_apply_through_its_403(portal, api):
    response = await portal.create_client("denied").send_tool_call("get_icp")
    page = await Applicant(portal).post(response.json["approval_url"], **FORM)
    assert (response.status, page.reasons, api.requests) == (403, ["denied"], [])


@pytest.mark.parametrize("approval_url", [None, "https://a.example/apply"])
@pytest.mark.parametrize("cause", ["workspaces", "subjects", "block"])
async def test_denial_of_a_workspace_or_a_user_offers_no_appeal(run_gateway, api, approval_url, cause):
    only_for = {"subjects": ["user_alder"]} if cause == "subjects" else {"workspaces": ["ws_alder"]}
    denial = {"id": "acme", "state": "denied", "only_for": only_for, "message": "Turned off."}
    clients = [{"id": "acme", "state": "approved"}, *([] if cause == "block" else [denial])]
    gateway = await run_gateway(policy={"approval_url": approval_url, "clients": clients})
    if cause == "block":
        block = create_block("id", "acme", ("ws_alder",), message="Turned off.")
        await gateway.gateway.services.store.blocks.add(block)
        await wait_until(lambda: gateway.gateway.policy.blocks)
    response = await gateway.create_client("acme").send_tool_call("get_icp")
    assert (response.status, "approval_url" in response.json, api.requests) == (403, False, [])
    assert response.json["error_description"].endswith("Turned off.")


async def test_expired_application_is_deleted_without_another_write(run_portal, monkeypatch):
    monkeypatch.setattr(prompts, "FIRST_PURGE_SECONDS", 0)
    monkeypatch.setattr(prompts, "PURGE_SECONDS", 0)
    portal = await run_portal()
    await Applicant(portal).apply()
    with closing(
        sqlite3.connect(portal.gateway.snapshot.config.state_location.path, isolation_level=None)
    ) as db:
        assert FORM["contact"] in str(db.execute("SELECT value FROM entries").fetchall())
        db.execute("UPDATE entries SET expires = 0 WHERE kind = 'applications'")
        await portal.gateway.services.prompts.refresh()
        assert FORM["contact"] not in str(db.execute("SELECT value FROM entries").fetchall())


@pytest.mark.parametrize("workspace_claim", ["ext.workspace_id", None])
async def test_workspaces_own_denial_offers_no_appeal_and_is_not_shown_to_the_developer(
    run_gateway, api, workspace_claim
):
    gateway = await run_gateway({"auth": {"claims": {"workspace": workspace_claim}}}, {"approval_url": None})
    client, applicant = gateway.create_client("acme"), Applicant(gateway)
    page = await applicant.post((await client.call_tool("get_icp"))["cta"]["url"], **FORM)
    denial = WorkspaceDenial(DeniedConnector("client:acme", (ClientSelector.from_id("acme"),)), "settings", 0)
    await gateway.gateway.services.store.workspace_denials.add("ws_alder", denial)
    await wait_until(lambda: gateway.gateway.policy.without_workspace_denials is not gateway.gateway.policy)
    response = await client.send_tool_call("get_icp")
    assert (response.status, "approval_url" in response.json, api.requests) == (403, False, [])
    assert (await applicant.get(page.url)).reasons == ["submitted"]
