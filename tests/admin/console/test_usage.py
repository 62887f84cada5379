"""The usage page, a connector's chart, and a workspace's page with its denial button."""

import asyncio
import csv
import io
import re

import pytest
import yaml

from gateway.policy.selector import ClientSelector
from gateway.policy.workspace_denials import DeniedConnector
from gateway.state.workspace_denials import WorkspaceDenial
from tests.state.helpers import Worker
from tests.state.usage.helpers import NOW, get_day, record_call


async def call_tool(gateway, client_id, workspace="ws_alder", limit=3):
    response = await gateway.create_client(client_id, workspace=workspace).send_tool_call(
        "list_signals", limit=limit
    )
    await gateway.gateway.services.recorder.flush()
    return response


def list_connector_ids(page, section_id):
    section = page.html.partition(f'id="{section_id}"')[2].partition("</section>")[0]
    return re.findall(r'data-connector="([^"]+)"', section)


def get_legend(page):
    return {
        label: int(total) for total, label in re.findall(r"<b>(\d+)</b> <bdi>([^<]+)</bdi></li>", page.html)
    }


async def test_chart_names_the_busiest_connectors_and_adds_up_the_others(gateway, console):
    worker = Worker(gateway.gateway.services.store)
    for index in range(1, 31):
        record_call(worker, f"client:key-{index}", rows=index, days_ago=index, client_id=f"key-{index}")
    await worker.flush()
    page = await console.get("/usage", since=str(get_day(30)), until=str(get_day(2)), metric="rows")
    named = {f"client:key-{index}": index for index in range(30, 24, -1)}
    assert get_legend(page) == named | {"Others (23)": sum(range(2, 25))}
    assert len(re.findall("<g ", page.html)) == 29
    assert re.findall(r'data-key="client:key-(\d+)"', page.html) == list(map(str, range(30, 5, -1)))
    assert sum(get_legend(await console.get("/usage", since="400d")).values()) == 30


async def test_connector_page_has_its_own_usage_by_outcome_and_by_workspace(gateway, console):
    for client_id, workspace in (("approved", "ws_alder"), ("approved", "ws_birch"), ("pending", "ws_cedar")):
        await call_tool(gateway, client_id, workspace)
    assert get_legend(await console.get("/connector", id="approved", metric="rows")) == {"Rows read": 6}
    assert get_legend(await console.get("/connector", id="pending"))["Sample"] == 1
    page = await console.get("/usage", connector="approved")
    assert re.findall(r'data-key="(\w+)"', page.html) == ["ws_alder", "ws_birch"]
    rows = csv.DictReader(io.StringIO((await console.get("/usage.csv", connector="approved")).html))
    assert {row["workspace"]: row["live_rows"] for row in rows} == {"ws_alder": "3", "ws_birch": "3"}


@pytest.mark.parametrize(
    ("path", "status", "reason"),
    [
        ("/usage?since=soon", 200, "invalid_range"),
        ("/usage.csv?since=soon", 400, "invalid_range"),
        ("/usage?connector=nobody", 404, "no_such_connector"),
        ("/workspace?id=ws_typo", 200, "never_seen"),
    ],
)
async def test_mistake_is_named(console, path, status, reason):
    page = await console.send_request("GET", path)
    assert (page.status, page.reasons) == (status, [reason])


@pytest.mark.parametrize("path", ["/usage", "/usage.csv", "/workspace"])
async def test_pages_require_a_session(anonymous_browser, path):
    assert (await anonymous_browser.get(path, id="ws_alder")).url.name == "sign-in"


async def test_search_finds_a_workspace_whose_page_separates_readers(gateway, console):
    workspace = "<b>Ålder & Co"
    for client_id in ("pending", "denied"):
        await call_tool(gateway, client_id, workspace)
    worker = Worker(gateway.gateway.services.store)
    record_call(worker, "approved", rows=7, days_ago=300, client_id="approved", workspace=workspace)
    await worker.flush()
    [url] = re.findall(r'href="\./(workspace\?[^"]+)"', (await console.get("/connectors", q="alder co")).html)
    page = await console.send_request("GET", url)
    assert list_connector_ids(page, "readers") == ["approved"]
    assert sorted(list_connector_ids(page, "non-readers")) == ["denied", "pending"]
    assert (workspace in page.html, f"<time>{get_day(300)}</time>" in page.html) == (False, True)


async def test_a_scoped_denial_is_reviewed_applied_once_and_lifted(gateway, console, api):
    await call_tool(gateway, "approved")
    review = await console.submit(await console.get("/workspace", id="ws_alder"), "deny")
    assert (review.reasons, (await call_tool(gateway, "approved")).status) == (["review"], 200)
    pages = await asyncio.gather(console.submit(review, "deny"), console.submit(review, "deny"))
    assert [(page.url.name, page.reasons) for page in pages] == [("workspace", ["in_force"])] * 2
    assert (list_connector_ids(pages[0], "scoped-denials"), len(gateway.read_log("policy_edited"))) == (
        ["approved"],
        1,
    )
    assert yaml.safe_load(gateway.site.policy.read_text())["clients"][-1]["only_for"] == {
        "workspaces": ["ws_alder"]
    }
    assert ((await call_tool(gateway, "approved")).status, len(api.requests)) == (403, 2)
    assert (await call_tool(gateway, "approved", "ws_birch")).status == 200
    page = await console.submit(await console.submit(pages[0], "reset"), "reset")
    assert (page.reasons, list_connector_ids(page, "scoped-denials")) == (["in_force"], [])
    assert (await call_tool(gateway, "approved")).result["structuredContent"]["mode"] == "live"


async def test_review_compares_the_access_of_the_denied_workspace(gateway, console):
    await call_tool(gateway, "approved")
    page, states = await console.get("/workspace", id="ws_alder"), []
    for action in ("deny", "reset"):
        review = await console.submit(page, action)
        states.append(re.findall(r'class="decision (\w+)"', review.html))
        page = await console.submit(review, action)
    assert states == [["approved", "denied"], ["denied", "approved"]]


async def test_own_denial_is_shown_and_cannot_be_lifted_here(gateway, console):
    await call_tool(gateway, "approved")
    connector = DeniedConnector("approved", (ClientSelector.from_id("approved"),))
    await gateway.gateway.services.store.workspace_denials.add(
        "ws_alder", WorkspaceDenial(connector, "settings", NOW)
    )
    page = await console.get("/workspace", id="ws_alder")
    assert (list_connector_ids(page, "own-denials"), list_connector_ids(page, "scoped-denials")) == (
        ["approved"],
        [],
    )
    assert "./reset?" not in page.html
    assert list_connector_ids(await console.get("/workspace", id="ws_birch"), "own-denials") == []


@pytest.mark.parametrize("is_policy_valid", [True, False], ids=["saved", "only_blocked"])
async def test_own_api_key_is_denied_and_keeps_its_history(gateway, console, is_policy_valid):
    key = gateway.create_client("key-1", subject="key-1")
    await key.call_tool("get_icp")
    await gateway.gateway.services.recorder.flush()
    if not is_policy_valid:
        gateway.site.write_policy("clients: [")
    review = await console.submit(await console.get("/workspace", id="ws_alder"), "deny")
    await console.submit(review, "deny")
    assert (await key.send_tool_call("get_icp")).status == 403
    await gateway.gateway.services.recorder.flush()
    page = await console.get("/workspace", id="ws_alder")
    [connector_id] = list_connector_ids(page, "readers")
    assert (list_connector_ids(page, "scoped-denials"), list_connector_ids(page, "non-readers")) == (
        [connector_id],
        [],
    )
