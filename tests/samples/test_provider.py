"""Sample results are filtered and paged like live ones, are labelled, and never call the API."""

import pytest

from gateway.demo.clients import SCOPES
from tests.harness import READ_SCOPES
from tests.samples.signals import load_sample_signals

SIGNALS = load_sample_signals()
INTELLIGENCE_CONFIG = {"tools": ["tools.yaml", "tools-intelligence.yaml"]}


@pytest.fixture
def client(gateway, api):
    yield gateway.create_client("unlisted")
    assert api.requests == []


async def test_limit_and_offset_select_the_page(client):
    for arguments, rows, limit in [
        ({}, SIGNALS[:25], 25),
        ({"limit": 5, "offset": 57}, SIGNALS[57:], 5),
        ({"offset": 1000}, [], 25),
    ]:
        page = await client.call_tool("list_signals", **arguments)
        assert (page["data"], page["total"], page["limit"]) == (rows, len(SIGNALS), limit)
        assert page["offset"] == arguments.get("offset", 0)
    assert len((await client.call_tool("get_watchlist", limit=3, offset=2))["data"]) == 3


async def test_filters_combine_and_set_the_total(client):
    expected_rows = [
        row for row in SIGNALS if row["type"] == "KEYWORD_SEARCH_COMMENT" and (row["strength"] or 0) >= 7
    ]
    page = await client.call_tool("list_signals", type="KEYWORD_SEARCH_COMMENT", minStrength=7, limit=1)
    assert (page["data"], page["total"]) == (expected_rows[:1], len(expected_rows))
    assert 1 < len(expected_rows) < len(SIGNALS)
    assert (await client.call_tool("list_signals", type="OTHER"))["total"] == 0


async def test_period_selects_the_fixture_variant(client):
    pages = [await client.call_tool("list_sources", period=period) for period in ("7", "30", "all", None)]
    week, month, all_time, default = (sum(row["signalCount"] for row in page["data"]) for page in pages)
    assert week < month < all_time
    assert default == month


async def test_every_listed_signal_can_be_fetched_and_no_other(client, gateway):
    for row in SIGNALS:
        assert (await client.call_tool("get_signal", id=row["id"]))["data"] == row
    text = await client.call_tool_expecting_error("get_signal", id="sig_alder_001")
    assert [(line["mode"], line["outcome"]) for line in gateway.read_audit_log()][-1] == (
        "sample",
        "not_found",
    )
    assert "https://signalraven.example/developers" in text


async def test_unapproved_write_says_that_nothing_was_done(run_gateway, api):
    client = (await run_gateway(INTELLIGENCE_CONFIG)).create_client("unlisted", scopes=SCOPES)
    result = await client.call_tool("run_account_intelligence", companyUrl="https://company.example/a")
    assert (result["mode"], api.requests) == ("sample", [])
    assert result["notice"].startswith("Nothing was done")


@pytest.mark.parametrize(("client_id", "mode"), [("approved", "live"), ("unlisted", "sample")])
async def test_second_catalog_works_in_both_modes(run_gateway, api, client_id, mode):
    client = (await run_gateway(INTELLIGENCE_CONFIG)).create_client(client_id, scopes=SCOPES)
    results = [await client.call_tool("get_usage")]
    for report_type in ("account", "person"):
        report = (await client.call_tool("list_intelligence", type=report_type, limit=1))["data"][0]
        assert (
            report
            in (await client.call_tool("list_intelligence", q=report["name"].upper(), limit=100))["data"]
        )
        results.append(await client.call_tool(f"get_{report_type}_intelligence", id=report["id"]))
        assert results[-1]["data"]["id"] == report["id"]
    results.append(await client.call_tool("run_account_intelligence", companyUrl="https://company.example/a"))
    results.append(await client.call_tool("run_person_intelligence", personUrl="https://people.example/a"))
    assert {result["mode"] for result in results} == {mode}
    assert sum(request.method == "POST" for request in api.requests) == (2 if mode == "live" else 0)


async def test_initial_challenge_omits_the_write_scope(run_gateway, api):
    gateway = await run_gateway(INTELLIGENCE_CONFIG)
    challenge = (await gateway.create_client_with_token(None).send_http()).headers["WWW-Authenticate"]
    assert f'scope="{" ".join(sorted([*READ_SCOPES, "read:intelligence", "read:usage"]))}"' in challenge
    response = await gateway.create_client("approved").send_tool_call(
        "run_account_intelligence", companyUrl="https://company.example/a"
    )
    assert (response.status, api.requests) == (403, [])
    assert "write:intelligence" in response.headers["WWW-Authenticate"]


async def test_cached_sample_is_not_reused_for_other_arguments_or_restrictions(run_gateway):
    entry = {"id": "pilot", "state": "approved", "workspaces": ["ws_other"], "hide": ["strength"]}
    tool = {"name": "t", "description": "d", "scope": "read:icp", "path": "/t"}
    tool |= {"arguments": {"id": {"in": "header", "name": "X-Signal"}}}
    tool |= {"sample": {"file": "signals.json", "filters": {"id": {"field": "id"}}, "one": True}}
    gateway = await run_gateway(policy={"clients": [entry]}, tools=[tool])
    for client_id in ("unlisted", "pilot", "unlisted"):
        client = gateway.create_client(client_id)
        assert ("strength" in (await client.call_tool("t"))["data"]) == (client_id == "unlisted")
        for row in SIGNALS[1:3]:
            assert (await client.call_tool("t", id=row["id"]))["data"]["id"] == row["id"]


async def test_notice_gives_the_reason_and_the_clients_approval_url(run_gateway, api):
    clients = [
        {"id": "expired", "state": "approved", "expires": "2020-01-01"},
        {"id": "pilot", "state": "approved", "workspaces": ["ws_other"]},
    ]
    gateway = await run_gateway(
        policy={"approval_url": "https://a.example/?c={client_id}", "clients": clients}
    )
    causes = {}
    for client_id, encoded in [("new", "new"), ("a&b/c", "a%26b%2Fc"), ("expired",) * 2, ("pilot",) * 2] * 2:
        result = await gateway.create_client(client_id).call_tool("get_icp")
        assert result["cta"]["url"] == f"https://a.example/?c={encoded}"
        causes[client_id] = result["notice"].removesuffix(result["cta"]["url"])
    assert causes["new"] == causes["a&b/c"]
    assert ("expired" in causes["expired"], "this workspace" in causes["pilot"]) == (True, True)
    assert (len(set(causes.values())), api.requests) == (3, [])
