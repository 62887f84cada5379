from yarl import URL

from tests.admin.api.helpers import API_CONFIG, TOKENS, AdminClient
from tests.browser import ADMIN_TOKEN
from tests.portal.applicant import ACME_URI, FORM, Applicant, get_dns_records, set_clients


async def test_an_application_and_its_approval_reach_the_webhook(run_portal, receiver, open_browser):
    admin = {"token": ADMIN_TOKEN, "url": "http://127.0.0.1:9/"}
    gateway = await run_portal(webhook=receiver.json_settings, admin=admin)
    status_page = await Applicant(gateway).apply()
    events = {event["type"]: event["data"] for event in await receiver.wait_for_events(2)}
    application = events["application.submitted"]
    assert (application["connector"], application["name"]) == (
        events["connector.pending"]["connector"],
        FORM["name"],
    )
    assert not [text for text in (FORM["contact"], *status_page.url.query.values()) if text in str(events)]

    browser = await open_browser(gateway)
    review_page = await browser.get(URL(application["url"]).raw_path_qs)
    assert FORM["purpose"] in review_page.text
    await browser.submit_change("approve", query={"id": application["connector"]})
    approval = (await receiver.wait_for_events(3))[-1]
    assert (approval["type"], approval["data"]["via"]) == ("connector.approved", "console")
    assert approval["data"]["previous_ids"] == [application["connector"]]


async def test_each_change_and_a_late_proof_are_published_once_under_the_current_id(
    run_portal, receiver, resolver
):
    gateway = await run_portal(webhook=receiver.json_settings)
    applicant = Applicant(gateway)
    page = await applicant.apply()
    await receiver.wait_for_events(2)
    await set_clients(gateway, {"connector": "acme", "redirect_uris": [ACME_URI], "state": "pending"})
    resolver.records = get_dns_records(page)
    for fields in ({"action": "check_dns"}, FORM | {"action": "amend", "name": "Renamed"}):
        for _ in range(2):
            await applicant.post(page.url, **fields)
    await applicant.post(page.url, action="delete_contact")
    await applicant.post(page.url, action="amend", **FORM | {"name": "Last"})
    events = [(each["type"], each["data"]) for each in (await receiver.wait_for_events(5))[2:]]
    assert [(kind, data["connector"], data["name"], data["verified_domain"]) for kind, data in events] == [
        ("application.verified", "acme", FORM["name"], "acme.example"),
        ("application.submitted", "acme", "Renamed", "acme.example"),
        ("application.submitted", "acme", "Last", "acme.example"),
    ]


async def test_admin_api_publishes_decisions_but_no_workspaces_denial(run_portal, receiver, open_browser):
    admin = API_CONFIG["admin"] | {"url": "http://127.0.0.1:9/"}
    gateway = await run_portal(webhook=receiver.json_settings, admin=admin)
    await Applicant(gateway).apply()
    connector = (await receiver.wait_for_events(2))[0]["data"]["connector"]
    approver = AdminClient(gateway, TOKENS["approver"])
    terms = {"scopes": ["read:signals"]}
    connector = (await approver.request_json("POST", f"/connectors/{connector}/approve", terms))["connector"]
    await approver.request_json("PUT", f"/workspaces/ws_alder/denials/{connector}")
    await approver.request_json("POST", f"/connectors/{connector}/deny", {"note": "INTERNAL"})
    await approver.request_json("POST", f"/connectors/{connector}/reset")
    events = await receiver.wait_for_events(5)
    assert [(each["type"], each["data"]["connector"], each["data"]["via"]) for each in events[2:]] == [
        (f"connector.{state}", connector, "api") for state in ("approved", "denied", "reset")
    ]
    assert not any(text in str(events) for text in ("INTERNAL", "ws_alder"))
    page = await (await open_browser(gateway)).get(URL(events[-1]["data"]["url"]).raw_path_qs)
    assert (page.status, "approver-app" in page.text) == (200, True)
