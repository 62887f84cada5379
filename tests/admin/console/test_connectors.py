"""A decision in the console reaches exactly the connector that was meant."""

import re

import pytest
import yaml
from yarl import URL

from tests.browser import ADMIN_CONFIG

GENUINE_URI, SECOND_URI = "https://claude.example/cb", "https://claude.example/second"
OTHER_URI = "https://other.example/cb"
APPROVED_ENTRY = {"connector": "claude", "redirect_uris": [GENUINE_URI], "state": "approved"}


class Scenario:
    """A gateway that reads registrations, and a signed-in console."""

    def __init__(self, gateway, console, issuer):
        self.gateway, self.console, self._issuer = gateway, console, issuer

    async def fetch_mode(self, client_id, *uris, **token_options):
        """Register the client with any `uris`, call a tool, and return "live", "sample" or "denied"."""
        if uris:
            self._issuer.add_client(client_id, name="Claude", redirect_uris=list(uris))
        response = await self.gateway.create_client(client_id, **token_options).send_tool_call("get_icp")
        await self.gateway.gateway.services.recorder.flush()
        return "denied" if response.status == 403 else response.result["structuredContent"]["mode"]

    async def get_connector_id(self, client_id):
        clients = await self.gateway.gateway.services.store.connectors.get_clients([client_id])
        return clients[client_id].connector

    async def submit_change(self, action, connector_id, **overrides):
        return await self.console.submit_change(action, query={"id": connector_id}, **overrides)

    def read_entries(self):
        return yaml.safe_load(self.gateway.site.policy.read_text())["clients"]


@pytest.fixture
async def start_scenario(run_gateway, open_browser, issuer):
    async def start_scenario(*entries):
        registrations = {"auth": {"registrations": {"type": "hydra", "url": issuer.url}}}
        gateway = await run_gateway(ADMIN_CONFIG | registrations, {"clients": list(entries)})
        return Scenario(gateway, await open_browser(gateway), issuer)

    return start_scenario


async def test_a_workspace_denial_covers_a_uri_that_is_added_later(start_scenario, api):
    scenario = await start_scenario(APPROVED_ENTRY)
    await scenario.fetch_mode("old", GENUINE_URI, workspace="ws_birch")
    assert (await scenario.submit_change("deny", "claude", only_workspaces="ws_birch")).reasons == [
        "in_force"
    ]
    await scenario.submit_change("approve", "claude", pattern=SECOND_URI)
    api.requests.clear()
    assert (await scenario.fetch_mode("new", SECOND_URI, workspace="ws_birch"), api.requests) == (
        "denied",
        [],
    )
    assert await scenario.fetch_mode("new", workspace="ws_alder") == "live"


@pytest.mark.parametrize(
    "stranger_uris",
    [
        [GENUINE_URI, OTHER_URI],
        ["https://claude.example/evil"],
        ["https://evil.example@claude.example/evil/../cb"],
    ],
)
async def test_denying_a_stranger_and_undoing_it_affects_nobody_else(start_scenario, stranger_uris):
    scenario = await start_scenario()
    await scenario.fetch_mode("real", GENUINE_URI, SECOND_URI)
    await scenario.fetch_mode("stranger", *stranger_uris)
    page = await scenario.submit_change("deny", await scenario.get_connector_id("stranger"))
    assert [await scenario.fetch_mode(each) for each in ("real", "stranger")] == ["sample", "denied"]
    await scenario.submit_change("reset", page.url.query["id"])
    assert [await scenario.fetch_mode(each) for each in ("real", "stranger")] == ["sample", "sample"]


async def test_a_denial_that_reaches_another_connector_names_it_and_requires_include(start_scenario):
    scenario = await start_scenario()
    await scenario.fetch_mode("real", GENUINE_URI, SECOND_URI)
    await scenario.fetch_mode("stranger", GENUINE_URI)
    real_id, stranger_id = [await scenario.get_connector_id(each) for each in ("real", "stranger")]
    review = await scenario.submit_change("deny", stranger_id)
    review = await scenario.console.submit(review, "deny")  # The checkbox is not checked.
    assert (review.reasons, real_id in review.text) == (["review", "other_connectors"], True)
    assert [await scenario.fetch_mode(each) for each in ("real", "stranger")] == ["sample", "sample"]
    await scenario.console.submit(review, "deny", include=real_id)
    assert [await scenario.fetch_mode(each) for each in ("real", "stranger")] == ["denied", "denied"]


@pytest.mark.parametrize("is_read_only", [False, True])
async def test_the_page_after_denying_a_lookalike_is_the_lookalikes(start_scenario, is_read_only):
    scenario = await start_scenario(APPROVED_ENTRY)
    await scenario.fetch_mode("real", GENUINE_URI)
    await scenario.fetch_mode("lookalike", GENUINE_URI, OTHER_URI)
    scenario.gateway.site.policy.chmod(0o444 if is_read_only else 0o644)
    page = await scenario.submit_change("deny", await scenario.get_connector_id("lookalike"))
    assert ("client_id=lookalike" in page.html, "client_id=real" in page.html) == (True, False)
    assert 'class="decision denied"' in page.html
    assert [await scenario.fetch_mode(each) for each in ("real", "lookalike")] == ["live", "denied"]


@pytest.mark.parametrize("subjects", ["dnaa", "dana, ben"])
async def test_denying_a_user_who_has_never_called_is_not_a_success(start_scenario, subjects):
    scenario = await start_scenario({"id": "crm", "state": "approved"})
    for subject in ("dana", "ben"):
        await scenario.fetch_mode("crm", subject=subject)
    assert (await scenario.submit_change("deny", "crm", only_subjects=subjects)).reasons == ["unseen"]


async def test_each_line_is_one_user_whatever_commas_and_spaces_it_has(start_scenario):
    scenario = await start_scenario({"id": "crm", "state": "approved"})
    subjects = ["CN=Dana Roe,OU=Sales", "ben", "OU=Sales"]
    for subject in subjects:
        await scenario.fetch_mode("crm", subject=subject)
    page = await scenario.submit_change("deny", "crm", only_subjects="CN=Dana Roe,OU=Sales\r\n\r\n ben")
    assert page.reasons == ["in_force"]
    assert [await scenario.fetch_mode("crm", subject=each) for each in subjects] == [
        "denied",
        "denied",
        "live",
    ]


async def test_a_denial_is_stale_once_one_registration_is_approved(start_scenario, open_browser):
    scenario = await start_scenario()
    for client_id in ("one", "two"):
        await scenario.fetch_mode(client_id, GENUINE_URI)
    old_page = await scenario.console.get("/connector", id=await scenario.get_connector_id("one"))
    await (await open_browser(scenario.gateway, name="Ben")).submit_change("approve", "one")
    page = await scenario.console.submit(old_page, "deny")
    assert (page.reasons[0], "Ben" in page.text) == ("stale", True)
    assert [await scenario.fetch_mode(each) for each in ("one", "two")] == ["live", "sample"]


async def test_the_page_of_an_unseen_id_is_stale_once_it_is_approved_under_any_name(start_scenario):
    scenario = await start_scenario()
    old_page = await scenario.console.get("/connector", client_id="acme")
    await scenario.console.submit_change("approve", "acme", name="Another name")
    assert (await scenario.console.submit(old_page, "deny")).reasons[0] == "stale"


async def test_each_workspace_is_lifted_alone_from_every_uri_with_a_read_only_policy(start_scenario):
    scenario = await start_scenario(APPROVED_ENTRY | {"redirect_uris": [GENUINE_URI, SECOND_URI]})
    await scenario.fetch_mode("first", GENUINE_URI, workspace="ws_alder")
    await scenario.fetch_mode("second", SECOND_URI, workspace="ws_birch")
    scenario.gateway.site.policy.chmod(0o444)
    page = await scenario.submit_change("deny", "claude", only_workspaces="ws_alder, ws_birch")
    callers = [(each, workspace) for workspace in ("ws_alder", "ws_birch") for each in ("first", "second")]
    for workspace, expected in (("ws_birch", ["denied"] * 2 + ["live"] * 2), ("ws_alder", ["live"] * 4)):
        assert f"Lift the denial for workspaces {workspace}" in page.html
        page = await scenario.submit_change("reset", "claude", scoped_denial=f'[["{workspace}"], []]')
        assert [await scenario.fetch_mode(each, workspace=name) for each, name in callers] == expected
    assert "Lift the denial for" not in page.html


@pytest.mark.parametrize("is_read_only", [False, True])
@pytest.mark.parametrize("only_workspaces", ["", "ws_alder"])
async def test_a_registrations_page_offers_to_lift_only_its_own_denial(
    start_scenario, is_read_only, only_workspaces
):
    scenario = await start_scenario(APPROVED_ENTRY)
    await scenario.fetch_mode("one", GENUINE_URI, workspace="ws_alder")
    scenario.gateway.site.policy.chmod(0o444 if is_read_only else 0o644)
    page = await scenario.submit_change("deny", "claude", only_workspaces=only_workspaces)
    assert 'id="reset"' in page.html
    assert 'id="reset"' not in (await scenario.console.get("/connector", client_id="one")).html
    page = await scenario.console.submit_change("deny", "one", only_workspaces=only_workspaces)
    assert 'id="reset"' in page.html


@pytest.mark.parametrize("owner", ["claude", "scraper"])
async def test_adding_a_denied_uri_to_an_approval_is_reviewed_first(start_scenario, owner):
    denial = {"connector": owner, "redirect_uris": [OTHER_URI], "state": "denied"}
    scenario = await start_scenario(APPROVED_ENTRY, denial)
    page = await scenario.console.get("/connector", id="claude")
    review = await scenario.console.submit(page, "approve", pattern=OTHER_URI)
    assert (review.reasons[0], f"{OTHER_URI} was denied" in review.text) == ("review", True)
    assert await scenario.fetch_mode("user", OTHER_URI) == "denied"
    await scenario.console.submit(review, "approve", include=owner)
    assert await scenario.fetch_mode("user") == "live"


async def test_a_denials_reason_does_not_replace_the_approvals_note(start_scenario):
    scenario = await start_scenario(APPROVED_ENTRY | {"note": "Contract 12"})
    await scenario.submit_change("deny", "claude", reason="Incident 7", message="Paused")
    assert [entry["note"] for entry in scenario.read_entries()] == ["Contract 12", "Incident 7"]
    await scenario.submit_change("approve", "claude")
    [entry] = scenario.read_entries()
    assert (entry["state"], entry["note"], entry.get("message")) == ("approved", "Contract 12", None)
    assert "Incident 7" in (await scenario.console.get("/connector", id="claude")).text


async def test_the_page_offers_the_pattern_of_a_connector_that_has_a_uri_for_each_user(start_scenario):
    scenario = await start_scenario()
    uris = [f"https://gpt.example/oauth/{index}" for index in range(3)]
    for index, uri in enumerate(uris[:2]):
        await scenario.fetch_mode(f"user-{index}", uri)
    page = await scenario.console.get("/connector", id=await scenario.get_connector_id("user-0"))
    assert 'type="checkbox" name="pattern" value="https://gpt.example/oauth/*"' in page.html
    review = await scenario.console.submit(page, "deny", pattern="https://gpt.example/oauth/*")
    assert (await scenario.console.submit(review, "deny")).reasons[0] == "in_force"
    assert [await scenario.fetch_mode("user-1"), await scenario.fetch_mode("later", uris[2])] == [
        "denied"
    ] * 2


@pytest.mark.parametrize(("action", "expected_mode"), [("approve", "live"), ("deny", "denied")])
@pytest.mark.parametrize("pattern", [GENUINE_URI, "https://claude.example/*"])
async def test_the_review_of_an_added_uri_lists_the_connectors_that_it_covers(
    start_scenario, action, expected_mode, pattern
):
    scenario = await start_scenario()
    await scenario.fetch_mode("real", GENUINE_URI)
    await scenario.fetch_mode("stranger", "https://claude.example/abc12345")
    page = await scenario.console.get("/connector", id=await scenario.get_connector_id("stranger"))
    review = await scenario.console.submit(page, action, pattern=pattern)
    assert (review.reasons, await scenario.fetch_mode("real")) == (["review"], "sample")
    assert await scenario.get_connector_id("real") in review.html.partition('id="covered"')[2]
    page = await scenario.console.submit(review, action)
    assert await scenario.fetch_mode("real") == expected_mode


@pytest.mark.parametrize(("entries", "real_mode"), [((), "sample"), ((APPROVED_ENTRY,), "live")])
async def test_a_lookalike_is_reset_by_its_blocks_id_without_include(start_scenario, entries, real_mode):
    scenario = await start_scenario(*entries)
    await scenario.fetch_mode("real", GENUINE_URI)
    await scenario.fetch_mode("lookalike", GENUINE_URI, OTHER_URI)
    scenario.gateway.site.policy.chmod(0o444)
    row_id = await scenario.get_connector_id("lookalike")
    await scenario.submit_change("deny", row_id)
    [block] = scenario.gateway.gateway.policy.blocks
    page = await scenario.console.get("/connector", id=block.connector)
    assert (page.reasons, row_id in page.html.partition('id="registrants"')[2]) == ([], True)
    assert (await scenario.submit_change("reset", block.connector)).reasons == ["in_force"]
    assert [await scenario.fetch_mode(each) for each in ("real", "lookalike")] == [real_mode, "sample"]


async def test_a_native_connector_is_approved_only_with_its_checkbox(start_scenario):
    scenario = await start_scenario()
    await scenario.fetch_mode("editor", "http://127.0.0.1:4000/editor")
    connector_id = await scenario.get_connector_id("editor")
    page = await scenario.submit_change("approve", connector_id)
    assert (page.reasons[0], 'id="native"' in page.html) == ("refused", True)
    assert "--native" not in page.text
    assert await scenario.fetch_mode("editor") == "sample"
    await scenario.submit_change("approve", connector_id, native="on")
    assert await scenario.fetch_mode("editor") == "live"


async def test_a_reset_is_stale_once_the_clients_redirect_uri_is_approved(start_scenario):
    scenario = await start_scenario({"id": "one", "state": "denied"})
    await scenario.fetch_mode("one", GENUINE_URI)
    review = await scenario.console.submit(await scenario.console.get("/connector", id="one"), "reset")
    await scenario.console.submit_change("approve", query={"redirect_uri": GENUINE_URI})
    assert (await scenario.console.submit(review, "reset")).reasons[0] == "stale"
    assert await scenario.fetch_mode("one") == "denied"


async def test_a_connector_with_many_uris_is_reset_without_a_long_url(start_scenario):
    uris = [f"https://gpt.example/oauth/{index:040}" for index in range(200)]
    scenario = await start_scenario({"connector": "gpt", "redirect_uris": uris, "state": "denied"})
    assert (await scenario.submit_change("reset", "gpt")).reasons == ["in_force"]


@pytest.mark.parametrize("uris", [(), (GENUINE_URI, SECOND_URI)])
async def test_a_denial_that_is_only_a_block_is_reset_from_its_link(start_scenario, uris):
    scenario = await start_scenario()
    await scenario.fetch_mode("acme", *uris)
    scenario.gateway.site.policy.chmod(0o444)
    await scenario.submit_change("deny", await scenario.get_connector_id("acme"))
    assert await scenario.fetch_mode("acme") == "denied"
    link = re.search(r'href="([^"]*)" aria-label="Open', (await scenario.console.get()).html)[1]
    page = await scenario.console.submit_change("reset", query=URL(link).query)
    assert (page.reasons[0], await scenario.fetch_mode("acme")) == ("in_force", "sample")


async def test_a_known_product_is_approved_whole_after_the_policy_is_reloaded(start_scenario):
    scenario = await start_scenario()
    await scenario.fetch_mode("first", "https://claude.ai/api/mcp/auth_callback")
    await scenario.console.submit_change("approve", "unrelated")
    await scenario.submit_change("approve", "known:claude")
    assert await scenario.fetch_mode("second", "https://claude.com/api/mcp/auth_callback") == "live"


async def test_a_known_product_that_has_never_called_is_approved_from_its_page(start_scenario):
    scenario = await start_scenario()
    assert (await scenario.submit_change("approve", "known:claude")).status == 200
    assert [entry["connector"] for entry in scenario.read_entries()] == ["claude"]


@pytest.mark.parametrize("selector", [{"claims": {"tier": "a"}}, {"id_pattern": "https://a.example/*"}])
async def test_a_connector_with_claims_or_a_pattern_is_changed_from_its_page(start_scenario, selector):
    scenario = await start_scenario({"connector": "partner", "state": "pending", **selector})
    for action, mode in (("approve", "live"), ("deny", "denied"), ("reset", "sample")):
        page = await scenario.submit_change(action, "partner")
        assert (page.status, page.reasons[0]) == (200, "in_force")
        assert await scenario.fetch_mode("https://a.example/one", tier="a") == mode
