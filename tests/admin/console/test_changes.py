"""The console's approve, deny and reset forms."""

import pytest
import yaml

from gateway.state.store import StateError
from tests.admin.console.seeding import seed_clients
from tests.browser import ADMIN_CONFIG


async def test_each_change_is_in_force_when_its_result_page_loads(gateway, console, api):
    client = gateway.create_client("newcomer")
    await seed_clients(gateway, "newcomer")
    assert (await console.submit_change("approve", "newcomer", name="New")).reasons == ["in_force"]
    assert (await client.call_tool("get_icp"))["mode"] == "live"
    assert (await console.submit_change("deny", "newcomer")).reasons == ["in_force"]
    assert (await client.send_tool_call("get_icp")).status == 403
    page = await console.submit_change("reset", "newcomer")
    assert page.reasons == ["in_force"], page.text
    assert ((await client.call_tool("get_icp"))["mode"], len(api.requests)) == ("sample", 1)
    assert (page.status, (await console.get(page.url)).reasons) == (200, [])
    events = [
        (event["action"], event["connector"], event["actor"], event["via"])
        for event in gateway.read_log("policy_edited")
    ]
    actor = "Approver (unverified)"
    assert events == [(action, "new", actor, "console") for action in ("approve", "deny", "reset")]


@pytest.mark.parametrize(
    "terms",
    [
        {"scopes": [], "workspaces": []},
        {"workspaces": ["Alder Co"], "hide": ["author", "preview"], "note": "Two\nlines", "machine": True},
        {"workspaces": ["Alder\u00a0Co"], "note": "Team \U0001f469\u200d\U0001f4bb"},
        {"expires": "2020-01-01", "rate_limits": {"live": "5 per min", "sample": "1/day"}},
    ],
)
async def test_an_unmodified_form_changes_no_term(run_gateway, open_browser, terms):
    gateway = await run_gateway(ADMIN_CONFIG, {"clients": [{"id": "acme", "state": "denied", **terms}]})
    page = await (await open_browser(gateway)).submit_change("approve", "acme")
    assert page.status == 200, page.text
    [entry] = yaml.safe_load(gateway.site.policy.read_text())["clients"]
    assert (entry["state"], {key: entry.get(key) for key in terms}) == ("approved", terms)


@pytest.mark.parametrize(
    ("entries", "fields"),
    [
        ([{"expires": "2020-01-01"}], {"expires": "2999-01-01"}),
        ([{"state": "pending", "workspaces": ["ws_birch"]}], {"workspaces": []}),
        ([{"id": "other"}, {"workspaces": ["ws_birch"]}], {"other_workspaces": "ws_alder, ws_birch"}),
        ([{"id": "other"}, {"state": "pending"}], {"note": "Renewed"}),
    ],
)
async def test_widening_any_entry_is_reviewed_first(run_gateway, open_browser, api, entries, fields):
    clients = [{"connector": "acme", "id": "acme", "state": "approved"} | entry for entry in entries]
    gateway = await run_gateway(ADMIN_CONFIG, {"clients": clients})
    console, client = await open_browser(gateway), gateway.create_client("acme", workspace="ws_alder")
    review = await console.submit(await console.get("/connector", id="acme"), "approve", **fields)
    assert (review.reasons, (await client.call_tool("get_icp"))["mode"]) == (["review"], "sample")
    assert api.requests == []
    await console.submit(review, "approve")
    assert (await client.call_tool("get_icp"))["mode"] == "live"


async def test_a_refused_form_is_repopulated(gateway, console):
    page = await console.submit_change(
        "approve", "acme", note="a long note", expires="2020-01-01", scopes="read:icp"
    )
    assert (page.status, page.reasons[0]) == (409, "refused")
    assert [page.get_form_fields("approve")[key] for key in ("note", "scopes")] == [
        ["a long note"],
        ["read:icp"],
    ]
    assert "acme" not in gateway.site.policy.read_text()


async def test_a_stale_form_gets_the_changed_terms_and_keeps_other_input(gateway, console, open_browser):
    form = await console.get("/connector", client_id="approved")
    await (await open_browser(gateway, name="Ben")).submit_change("approve", "approved", scopes="read:icp")
    page = await console.submit(form, "approve", note="Mine", scopes="read:signals", live_rate="5/minute")
    fields = page.get_form_fields("approve")
    assert (page.reasons[0], fields["scopes"]) == ("stale", ["read:icp"])
    assert (fields["note"], fields["live_rate"]) == (["Mine"], ["5/minute"])


async def test_a_reloaded_refused_form_gets_the_terms_of_a_later_change(gateway, console, open_browser):
    refused = await console.submit_change("approve", "approved", live_rate="fast")
    await (await open_browser(gateway, name="Ben")).submit_change("approve", "approved", scopes="read:icp")
    fields = (await console.get(refused.url)).get_form_fields("approve")
    assert (fields["scopes"], fields["live_rate"]) == (["read:icp"], ["fast"])


async def test_adding_a_pattern_keeps_a_connectors_restrictions_in_one_entry(
    run_gateway, issuer, open_browser
):
    entry = {"redirect_uris": ["https://a.example/cb"], "state": "approved", "scopes": ["read:icp"]}
    config = ADMIN_CONFIG | {"auth": {"registrations": {"type": "hydra", "url": issuer.url}}}
    gateway = await run_gateway(config, {"clients": [entry]})
    console = await open_browser(gateway)
    query = {"redirect_uri": "https://a.example/cb"}
    await console.submit_change("approve", query=query, pattern="https://a.example/oauth/*")
    [saved] = yaml.safe_load(gateway.site.policy.read_text())["clients"]
    assert saved["redirect_uris"] == ["https://a.example/cb", "https://a.example/oauth/*"]
    assert saved["scopes"] == ["read:icp"]


@pytest.mark.parametrize(
    ("action", "field"), [("approve", "initial"), ("deny", "reviewed"), ("reset", "scoped_denial")]
)
async def test_an_invalid_hidden_field_changes_nothing(gateway, console, action, field):
    original_policy = gateway.site.policy.read_text()
    for value in ("[", "[1]", '{"note": [1]}'):
        page = await console.submit_change(action, "pending", **{field: value})
        assert (page.status, page.reasons[0]) == (409, "refused")
    assert gateway.site.policy.read_text() == original_policy


async def test_a_form_without_a_fingerprint_is_stale(console):
    assert (await console.submit_change("deny", "pending", fingerprint=[])).reasons[0] == "stale"


async def test_an_unseen_id_is_denied_successfully_only_with_its_checkbox(console):
    assert (await console.submit_change("deny", "typo")).reasons[0] == "unseen"
    assert (await console.submit_change("deny", "expected", unseen="on")).reasons[0] == "warning"


async def test_one_stale_row_refuses_a_bulk_denial(gateway, console, open_browser):
    await seed_clients(gateway, "one", "two")
    form = await console.get("/connectors", q="client:", select="pending")
    await (await open_browser(gateway, name="Ben")).submit_change("approve", "two")
    page = await console.submit(form, "deny-selected", reason="Spam")
    assert (page.reasons, page.get_form_fields("deny-selected")["reason"]) == (["stale"], ["Spam"])
    modes = [(await gateway.create_client(each).call_tool("get_icp"))["mode"] for each in ("one", "two")]
    assert modes == ["sample", "live"]


@pytest.mark.parametrize(("action", "expect"), [("approve", "live"), ("reset", "sample")])
async def test_a_contradicted_policy_test_is_updated_only_with_update_tests(
    run_gateway, open_browser, action, expect
):
    gateway = await run_gateway(ADMIN_CONFIG, {"tests": [{"client": "denied", "expect": "denied"}]})
    console = await open_browser(gateway)
    review = await console.submit(await console.submit_change(action, "denied"), action)
    assert review.reasons == ["review", "contradicted"]
    assert (await console.submit(review, action, update_tests="on")).status == 200
    assert yaml.safe_load(gateway.site.policy.read_text())["tests"][0]["expect"] == expect


async def test_a_denial_applies_while_the_policy_file_is_invalid(gateway, console, api):
    gateway.site.write_policy({"defualt": "pending"})
    page = await console.submit_change("deny", "approved")
    assert ("file_rejected" in page.reasons, "'default'" in page.text) == (True, True)
    assert (await gateway.create_client("approved").send_tool_call("get_icp")).status == 403
    assert api.requests == []


async def test_a_read_only_policy_gives_the_command_and_the_patch(gateway, console):
    gateway.site.policy.chmod(0o444)
    page = await console.submit_change("approve", "acme", scopes="read:icp")
    assert (page.reasons[0], gateway.read_log("policy_edited")) == ("read_only", [])
    assert "clients approve acme --exact --connector=acme --scopes=read:icp" in page.text
    assert "\n+  id: acme\n" in (await console.get("/policy.patch", result=page.url.query["result"])).html


async def test_a_result_that_cannot_be_stored_is_still_shown(gateway, console, monkeypatch):
    async def raise_state_error(*_arguments):
        raise StateError("the disk is full")

    await seed_clients(gateway, "approved")
    monkeypatch.setattr(gateway.gateway.services.store.notices, "add", raise_state_error)
    assert (await console.submit_change("deny", "approved")).reasons == ["in_force"]


async def test_the_result_of_a_workspace_denial_names_the_workspace(run_gateway, open_browser):
    gateway = await run_gateway(ADMIN_CONFIG, {"clients": [{"id": "acme", "state": "approved"}]})
    await seed_clients(gateway, "acme", workspace="ws_birch")
    page = await (await open_browser(gateway)).submit_change("deny", "acme", only_workspaces="ws_birch")
    assert "acme is refused for workspaces ws_birch." in page.text
