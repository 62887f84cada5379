"""Agent frameworks turn the tool list into a model's tools. The tests make the model's calls."""

import json

import pytest

from tests.interop.clients import FRAMEWORKS, run_framework_job
from tests.interop.connectors.test_clients import make_tool_calls

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)


async def test_approved_agent_gets_live_data_and_argument_errors(framework, gateway, api):
    calls = make_tool_calls("sig_alder_007")

    tools, texts = await run_framework_job(
        framework,
        gateway.url,
        gateway.mint_token("approved"),
        [*calls, ("list_signals", {"min_strength": 9})],
    )

    *results, argument_error = texts
    assert sorted(tools) == sorted(dict(calls))
    assert [json.loads(text)["mode"] for text in results] == ["live"] * 5
    assert json.loads(results[-1])["data"]["id"] == "icp_alder"
    assert ("minStrength" in argument_error, len(api.requests)) == (True, 5)


async def test_pending_agent_gets_samples(framework, gateway, api):
    _, [text] = await run_framework_job(
        framework, gateway.url, gateway.mint_token("never-seen"), [("get_icp", {})]
    )

    assert (json.loads(text)["mode"], api.requests) == ("sample", [])


async def test_api_key_is_offered_only_the_tools_of_its_scope(framework, run_gateway):
    gateway = await run_gateway(policy={"api_keys": "workspace_claim"})
    token = gateway.mint_token("alder-key", subject="alder-key", scopes=["read:signals"])
    calls = make_tool_calls("sig_alder_007")[:2]

    tools, texts = await run_framework_job(framework, gateway.url, token, calls)

    assert sorted(tools) == ["get_signal", "list_signals"]
    assert [json.loads(text)["mode"] for text in texts] == ["live", "live"]
