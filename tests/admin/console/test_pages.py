"""The content of the console's pages."""

import os
import re
import time

import pytest

from gateway.state.connectors.records import Batch, Bucket
from gateway.state.processes import ProcessStatus
from tests.admin.console.seeding import seed_clients
from tests.browser import ADMIN_CONFIG


def parse_connector_ids(page):
    return re.findall(r'<tr data-connector="(?:client:)?(.*?)"', page.html)


async def test_pending_connectors_are_listed_first_with_search_and_pagination(gateway, console):
    await seed_clients(gateway, *(f"new-{index}" for index in range(30)), "approved")
    overview = await console.get()
    assert parse_connector_ids(overview) == [f"new-{index}" for index in range(29, 4, -1)]
    last_page = await console.get("/connectors", page="999")
    assert parse_connector_ids(last_page)[-4:] == ["new-0", "pending", "approved", "denied"]
    first_page = await console.get("/connectors", page="-²", state="other")
    assert parse_connector_ids(first_page) == parse_connector_ids(overview)
    assert parse_connector_ids(await console.get("/connectors", q=" NEW-29")) == ["new-29"]
    assert parse_connector_ids(await console.get("/connectors", state="denied")) == ["denied"]
    assert "get_icp1" in (await console.get("/connector", client_id="new-1")).text


async def test_the_overviews_pending_count_equals_that_of_its_tab(gateway, console):
    await seed_clients(gateway, "one", "two", "approved")
    tab = await console.get("/connectors", state="pending")
    assert parse_connector_ids(tab) == ["two", "one", "pending"]
    assert ("Pending 3" in tab.text, "Pending queue 3" in (await console.get()).text) == (True, True)


async def test_the_chart_sums_the_buckets_of_its_span(gateway, console):
    minute = int(time.time()) // 60 * 60
    buckets = [Bucket(minute, 8, 5, 4, 1, 2), Bucket(minute - 7200, 1000, 0, 0)]
    await gateway.gateway.services.store.connectors.record_batch(Batch([], buckets))
    hour_page = await console.get()
    assert "8 Live5 Sample4 Refused1 Failed2 REST" in hour_page.text
    segments = re.findall(r'class="(\w+)" x=".14" width=".72" y="(.*?).0" height="(.*?).0"', hour_page.html)
    expected = ["live 60 40", "sample 35 25", "refused 15 20", "failed 10 5", "rest 0 10"]
    assert list(map(" ".join, segments)) == expected
    assert "1,008 Live" in (await console.get(span="day")).text


async def test_the_history_shows_names_and_is_filtered_by_text_and_action(gateway, console):
    await seed_clients(gateway, "one", "two")
    await console.submit_change("approve", "one", name="Acme CRM")
    await console.submit_change("deny", "one")
    await console.submit_change("deny", "two")

    async def list_changes(**query):
        page = await console.get("/history", **query)
        return re.findall(r"Approver \(unverified\) (\w+ (?:Acme CRM|two))", page.text)

    assert await list_changes() == ["denied two", "denied Acme CRM", "approved Acme CRM"]
    assert await list_changes(q="acme crm") == ["denied Acme CRM", "approved Acme CRM"]
    assert await list_changes(q="acme", action="deny") == ["denied Acme CRM"]


async def test_the_newest_hash_is_marked_even_if_an_older_policy_was_loaded_later(
    run_gateway, open_browser, tmp_path
):
    config = ADMIN_CONFIG | {"state": str(tmp_path / "state")}
    old, new = [await run_gateway(config) for _ in range(2)]
    new.site.write_policy({"default": "denied"})
    await new.reload_files()
    await new.gateway.blocks.sync_once()
    page = await (await open_browser(await run_gateway(config))).get("/processes")
    old_hash, new_hash = (each.gateway.policy.base.hash for each in (old, new))
    assert (page.text.count(f"{old_hash} Older"), page.text.count(f"{new_hash} Newest")) == (2, 1)


async def test_untrusted_text_is_escaped(gateway, console):
    markup = '"><script>x</script>&id=approved#\n\u202e'
    await seed_clients(gateway, markup, name=markup, workspace=markup)
    gateway.site.policy.chmod(0o444)
    pages = [
        await console.get("/connectors", q=markup),
        await console.submit_change("deny", markup),
        *[await console.get(path) for path in ("/", "/history", "/processes")],
    ]
    for page in pages:
        assert "<script" not in page.html
        assert "\u202e" not in page.html
        assert r"<script>x</script>&id=approved#\n\u202e" in page.text
    assert (await gateway.create_client("approved").call_tool("get_icp"))["mode"] == "live"


async def test_an_invalid_query_causes_no_server_error(gateway, console):
    queries = [
        {"redirect_uri": "not a URI"},
        {"id_pattern": "*"},
        {"id": "x" * 600},
        {"client_id": "x" * 600},
        {"redirect_uri": "https://a.example/a b#c"},
        {"id": "a", "result": "none"},
        {},
    ]
    for path in ("/connector", "/review", "/policy.patch"):
        assert all([(await console.get(path, **query)).status < 500 for query in queries])
    assert gateway.read_log("internal_error") == []


@pytest.mark.parametrize(("age_seconds", "is_reported"), [(0, False), (60, True), (-3600, True)])
async def test_different_policies_are_reported_once_a_reload_is_overdue(
    gateway, console, age_seconds, is_reported
):
    now = time.time()
    gateway.site.write_policy({"default": "denied"})
    os.utime(gateway.site.policy, (now - age_seconds,) * 2)
    await gateway.reload_files()
    await gateway.gateway.blocks.sync_once()
    lagging = ProcessStatus("other", "host", 1, "older-hash", at=now, policy_saved_at=now - 86400)
    await gateway.gateway.services.store.processes.publish_status(lagging)
    page = await console.get("/")
    assert ("policies_differ" in page.reasons) == is_reported
