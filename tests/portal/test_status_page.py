import pytest

from gateway.portal import dns_proof, page_context
from gateway.portal.private_keys import derive_application_id
from gateway.state.applications import tables
from tests.applications import list_applications
from tests.harness import wait_until
from tests.helpers import create_block
from tests.portal.applicant import ACME_URI, FORM, Applicant, get_dns_records, get_key, set_clients

ACME = {"connector": "acme", "redirect_uris": [ACME_URI]}
TEXTS = {"note": "internal-note", "message": "public-message"}


@pytest.mark.parametrize(
    ("keys", "status"),
    [
        ({"state": "approved"}, "approved"),
        ({"state": "approved", "workspaces": ["ws_pilot"]}, "approved"),
        ({"state": "approved", "expires": "2020-01-01"}, "expired"),
        ({"state": "pending"}, "submitted"),
        ({"state": "denied"}, "denied"),
    ],
)
async def test_status_follows_the_connector_into_the_policy(portal, keys, status):
    applicant, stranger = Applicant(portal), Applicant(portal, ["https://acme.example/other"])
    url, stranger_url = (await applicant.apply()).url, (await stranger.apply()).url
    await set_clients(portal, ACME | keys | TEXTS)
    page, stranger_page = await applicant.get(url), await stranger.get(stranger_url)
    assert (page.reasons, TEXTS["message"] in page.text) == ([status], True)
    assert not any(text in page.html for text in (TEXTS["note"], "ws_pilot"))
    assert (stranger_page.reasons, TEXTS["message"] in stranger_page.text) == (["submitted"], False)


async def test_block_is_a_denial_and_a_workspaces_denial_is_not_revealed(portal):
    applicant, store = Applicant(portal), portal.gateway.services.store
    url = (await applicant.apply()).url
    denial = {"connector": "acme", "state": "denied", "only_for": {"workspaces": ["ws_alder"]}, **TEXTS}
    await set_clients(portal, ACME | {"state": "approved"}, denial)
    page = await applicant.get(url)
    assert (page.reasons, TEXTS["message"] in page.text) == (["approved"], False)
    await store.blocks.add(create_block("redirect_uris", ACME_URI, connector="acme", **TEXTS))
    await wait_until(lambda: portal.gateway.policy.blocks)
    page = await applicant.get(url)
    assert (page.reasons, TEXTS["message"] in page.text, TEXTS["note"] in page.html) == (
        ["denied"],
        True,
        False,
    )


async def test_change_request_amendment_and_contact_deletion_touch_one_application(portal, applications):
    applicant = Applicant(portal)
    page, other = await applicant.apply(), await applicant.apply(contact="other@acme.example")
    await applications.request_changes(derive_application_id(get_key(page)), "Explain <more>.", "grace")
    page = await applicant.get(page.url)
    assert (page.reasons, "Explain <more>." in page.text) == (["changes_requested"], True)
    assert "grace" not in page.html
    assert (await applicant.post(page.url, action="amend", **FORM | {"name": ""})).status == 422
    page = await applicant.post(page.url, action="amend", **FORM | {"purpose": "More."})
    assert (page.reasons, "More." in page.text) == (["submitted"], True)
    assert FORM["contact"] in (await applicant.get(page.url.update_query(action="delete_contact"))).html
    assert FORM["contact"] not in (await applicant.post(page.url, action="delete_contact")).html
    assert (await applicant.post(page.url, action="amend", **FORM | {"contact": ""})).status == 200
    assert (await applicant.get(other.url)).html == other.html


async def test_only_the_key_opens_an_application_and_no_header_leaks_it(portal):
    applicant = Applicant(portal)
    page = await applicant.apply()
    for key in ("", derive_application_id(get_key(page)), get_key(page)[:-1]):
        refusal = await applicant.post(page.url.with_query(key=key), action="delete_contact")
        assert (refusal.status, refusal.reasons) == (404, ["unknown_application"])
    assert (page.headers["Referrer-Policy"], page.headers["Cache-Control"]) == ("no-referrer", "no-store")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]


async def test_impostor_does_not_inherit_a_published_record(portal, resolver):
    developer, impostor = Applicant(portal), Applicant(portal)
    page = await developer.apply()
    assert (await developer.post(page.url, action="check_dns")).reasons == ["submitted", "no_record"]
    resolver.records = get_dns_records(page)
    assert (await developer.post(page.url, action="check_dns")).reasons == ["submitted", "proven"]
    impostor_page = await impostor.apply(key=derive_application_id(get_key(page)))
    assert (await impostor.post(impostor_page.url, action="check_dns")).reasons == [
        "submitted",
        "wrong_value",
    ]


async def test_every_redirect_host_needs_proof_and_no_other_is_queried(portal, applications, resolver):
    applicant = Applicant(portal, [ACME_URI, "https://stranger.example/cb", "http://localhost/cb"])
    page = await applicant.apply(homepage="https://homepage.example")
    records = get_dns_records(page)
    resolver.records = {name: value for name, value in records.items() if "stranger" in name}
    await applicant.post(page.url, action="check_dns", host="other.example")
    assert sorted(resolver.queries) == [
        f"_signalraven-verify.{name}.example" for name in ("acme", "stranger")
    ]
    assert not (await list_applications(applications))[0].is_verified


async def test_stranger_counted_under_a_pending_connector_cannot_prove_it_with_its_own_host(portal):
    await set_clients(portal, ACME | {"state": "pending"})
    page = await Applicant(portal, [ACME_URI, "https://stranger.example/cb"]).apply()
    assert list(get_dns_records(page)) == ["_signalraven-verify.acme.example"]


@pytest.mark.parametrize(
    "uris", [["http://127.0.0.1/cb"], ["app://host.example/cb"], [ACME_URI, "https://192.0.2.1/cb"]]
)
async def test_connector_without_provable_hosts_causes_no_query(portal, resolver, uris):
    applicant = Applicant(portal, uris)
    page = await applicant.post((await applicant.apply()).url, action="check_dns")
    assert (page.reasons, get_dns_records(page), resolver.queries) == (["submitted"], {}, [])


async def test_dns_check_times_out_and_is_rate_limited(portal, resolver, monkeypatch):
    applicant = Applicant(portal)
    url, resolver.is_silent = (await applicant.apply()).url, True
    with monkeypatch.context() as patch:
        patch.setattr(dns_proof, "TIMEOUT_SECONDS", 0.05)
        assert (await applicant.post(url, action="check_dns")).reasons == ["submitted", "lookup_failed"]
    resolver.is_silent, limit = False, page_context.MAX_DNS_CHECKS_PER_MINUTE
    # Twice the limit is refused at least once, even if a window ends in between.
    statuses = [(await applicant.post(url, action="check_dns")).status for _ in range(2 * limit + 1)]
    assert 429 in statuses
    assert len(resolver.queries) == 1 + statuses.count(200)


async def test_withdrawal_deletes_one_application_and_releases_its_capacity(portal, applications):
    applicant = Applicant(portal)
    page, *others = [await applicant.apply() for _ in range(tables.MAX_PER_CONNECTOR_AND_USER)]
    for _ in range(2):  # A double click.
        assert (await applicant.post(page.url, action="withdraw")).reasons == ["withdrawn"]
    assert (await applicant.get(page.url)).reasons == ["unknown_application"]
    assert len(await list_applications(applications)) == len(others)
    assert (await applicant.apply()).reasons == ["submitted"]


async def test_latest_caller_does_not_choose_the_hosts_of_a_known_product(portal):
    link = await Applicant(portal, ["https://vscode.dev/redirect"]).get_link()
    stranger = Applicant(portal, ["http://127.0.0.1/"])
    await stranger.get_link()
    await portal.gateway.services.recorder.flush()
    assert list(get_dns_records(await stranger.post(link, **FORM))) == [
        f"_signalraven-verify.{host}" for host in ("insiders.vscode.dev", "vscode.dev")
    ]


async def test_application_stays_with_a_connector_that_leaves_the_policy(portal):
    uris = [ACME_URI, "https://eu.acme.example/callback"]
    await set_clients(portal, ACME | {"redirect_uris": uris, "state": "pending"})
    applicant = Applicant(portal, uris)
    await applicant.apply()
    await set_clients(portal)
    assert "review is under way" in await applicant.get_notice()
