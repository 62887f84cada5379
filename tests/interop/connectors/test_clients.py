"""Every official client lists and calls all five tools. Each checks results against the output schemas."""

import json

import pytest

from tests.interop.clients import CLIENTS, ClientError
from tests.samples.signals import load_sample_signals

# The Inspector starts a process for each request, which is slow on a loaded machine.
pytestmark = [pytest.mark.parametrize("client", CLIENTS, ids=str), pytest.mark.timeout(300)]


def make_tool_calls(signal_id):
    return [
        ("list_signals", {"limit": 3, "minStrength": 9}),
        ("get_signal", {"id": signal_id}),
        ("list_sources", {"period": "7"}),
        ("get_watchlist", {"limit": 2, "offset": 1}),
        ("get_icp", {}),
    ]


async def test_approved_client_gets_its_users_workspace(client, spawn_gateway, api):
    gateway, calls, birch = (
        await spawn_gateway(),
        make_tool_calls("sig_birch_007"),
        api.workspaces["ws_birch"],
    )
    token = gateway.mint_token("approved", subject="user_birch", workspace="ws_birch")

    job_result = await client.run_job(gateway.url, token, calls)

    assert job_result.revision == client.revision
    assert sorted(tool["name"] for tool in job_result.tools) == sorted(dict(calls))
    assert [content["mode"] for content in job_result.contents] == ["live"] * 5
    strongest = [signal for signal in birch.signals if signal["strength"] >= 9]
    expected = [strongest[:3], birch.signals[6], birch.sources["7"], birch.posts[1:3], birch.icp]
    assert [content["data"] for content in job_result.contents] == json.loads(json.dumps(expected))
    assert len(api.requests) == 5


async def test_pending_client_gets_labelled_samples(client, spawn_gateway, api):
    gateway = await spawn_gateway()
    signal = load_sample_signals()[6]
    calls = make_tool_calls(signal["id"])

    job_result = await client.run_job(gateway.url, gateway.mint_token("never-seen"), calls)

    assert sorted(tool["name"] for tool in job_result.tools) == sorted(dict(calls))
    assert [(content["mode"], content["cta"]["url"]) for content in job_result.contents] == [
        ("sample", "https://signalraven.example/developers")
    ] * 5
    signals, fetched_signal, sources, posts, icp = (content["data"] for content in job_result.contents)
    assert (len(signals), fetched_signal, len(posts)) == (3, signal, 2)
    assert sources
    assert icp["targetTitles"]
    assert api.requests == []


async def test_failed_call_reaches_the_model_as_a_tool_error(client, spawn_gateway, api):
    gateway = await spawn_gateway()
    api.set_response({"error": "Crash", "message": "at db.internal"}, status=500)
    calls = [*make_tool_calls("sig_alder_007"), ("list_signals", {"min_strength": 9})]

    job_result = await client.run_job(gateway.url, gateway.mint_token("approved"), calls)

    assert [(result["isError"], result.get("structuredContent")) for result in job_result.results] == [
        (True, None)
    ] * 6
    *api_errors, argument_error = (result["content"][0]["text"] for result in job_result.results)
    assert [("HTTP 500" in text, "db.internal" in text) for text in api_errors] == [(True, False)] * 5
    assert "minStrength" in argument_error
    assert len(api.requests) == 5


async def test_denied_client_cannot_connect(client, spawn_gateway, api):
    gateway = await spawn_gateway()

    with pytest.raises(ClientError):
        await client.run_job(gateway.url, gateway.mint_token("denied"), [("get_icp", {})])

    await gateway.stop()
    assert {(line["client_id"], line["outcome"]) for line in gateway.read_audit_log()} == {
        ("denied", "denied")
    }
    assert api.requests == []
