"""JSON-RPC batches, which only the oldest revision has."""

import pytest

from tests.harness import REVISIONS
from tests.mcp.helpers import PING, build_call


async def test_each_member_of_a_batch_is_authorized_and_audited(gateway, api):
    batch = [
        build_call(1, "get_icp"),
        build_call(2, "list_signals"),
        {"jsonrpc": "2.0", "method": "notifications/x"},
        5,
    ]
    batch += [PING | {"id": 3, "method": "initialize"}, PING | {"id": 4}]
    response = await gateway.create_client("approved", scopes=["read:icp"]).send_http(body=batch)
    members_by_id = {member.get("id"): member for member in response.json}
    assert len(response.json) == 5
    assert members_by_id[1]["result"]["structuredContent"]["mode"] == "live"
    assert "read:signals" in members_by_id[2]["result"]["content"][0]["text"]
    assert [
        members_by_id[None]["error"]["code"],
        members_by_id[3]["error"]["code"],
        members_by_id[4]["result"],
    ] == [
        -32600,
        -32600,
        {},
    ]
    assert [request.path for request in api.requests] == ["/api/v1/icp"]
    outcomes = sorted(line["outcome"] for line in gateway.read_audit_log())
    assert outcomes == ["insufficient_scope", "invalid_request", "invalid_request", "ok"]


async def test_a_batch_with_every_call_out_of_scope_gets_the_challenge(gateway, api):
    response = await gateway.create_client("approved", scopes=[]).send_http(body=[build_call(1, "get_icp")])
    assert (response.status, api.requests) == (403, [])
    assert 'scope="read:icp"' in response.headers["WWW-Authenticate"]


async def test_each_member_of_a_batch_counts_against_the_rate_limit(run_gateway, api):
    gateway = await run_gateway(policy={"rate_limits": {"live": "3/day"}})
    response = await gateway.create_client("approved").send_http(
        body=[build_call(index, "get_icp") for index in range(50)]
    )
    assert (sum("isError" in member["result"] for member in response.json), len(api.requests)) == (47, 3)


@pytest.mark.parametrize("revision", REVISIONS[:3])
async def test_later_revisions_reject_batches(gateway, api, revision):
    response = await gateway.create_client("approved").send_http(
        body=[build_call(1, "get_icp")], headers={"MCP-Protocol-Version": revision}
    )
    assert (response.status, response.json["error"]["code"], api.requests) == (400, -32600, [])
