"""A connector list reuses the decisions of the previous one only while they are valid."""

import time
from datetime import UTC, datetime

from gateway.approvals.connector_list import ConnectorList
from gateway.auth.caller import Identity, Registration
from gateway.policy.blocks import Block
from gateway.policy.effective import EffectivePolicy
from gateway.policy.load import read_policy
from gateway.policy.selector import ClientSelector
from gateway.state.connectors.records import ConnectorSummary
from tests.admin.console.seeding import wait_until_recorded


def make_summary(client_id, registration=None):
    caller = Identity(client_id, "user", None, {}, None, registration)
    return ConnectorSummary(f"client:{client_id}", None, 0, 0, {}, caller, 1, "", "")


async def test_an_approval_expires_without_a_reload(run_gateway):
    entry = {"connector": "acme", "id_pattern": "https://a.example/*", "state": "approved"}
    gateway = await run_gateway({}, {"clients": [entry | {"expires": "2100-01-01"}]})
    expiry = datetime(2100, 1, 2, tzinfo=UTC).timestamp()
    states = [ConnectorList(gateway.gateway.policy, (), now).rows[0].state for now in (expiry - 1, expiry)]
    assert states == ["approved", "pending"]


async def test_a_new_record_replaces_the_decision_of_the_old_one(gateway):
    states = []
    for call_count, workspace in enumerate((None, "ws_alder"), 1):
        await gateway.create_client("key", subject="key", workspace=workspace).send_tool_call("get_icp")
        await wait_until_recorded(gateway, "key", call_count)
        connectors = await ConnectorList.load(gateway.gateway.services.store, gateway.gateway.policy)
        states.append(connectors.rows_by_id["client:key"].state)
    assert states == ["pending", "approved"]


async def test_the_decisions_of_evicted_records_are_dropped(gateway):
    for index in range(100):
        connectors = ConnectorList(gateway.gateway.policy, [make_summary(f"flood-{index}")], time.time())
    assert len(connectors.evaluator.cache.by_record_id) <= 3


async def test_a_list_without_records_keeps_the_decisions(gateway):
    connectors = ConnectorList(gateway.gateway.policy, [make_summary("acme")], time.time())
    assert ConnectorList(gateway.gateway.policy, (), time.time()).evaluator.cache.by_record_id == {
        "client:acme": (*connectors.summaries, connectors.rows_by_id["client:acme"].decision, "client:acme")
    }


async def test_only_an_equal_policy_shares_the_decisions(gateway):
    base, summaries = gateway.gateway.policy.base, [make_summary("acme")]

    def list_connectors(content=base.content, context=base.context, blocks=(), deferred=()):
        policy = EffectivePolicy(read_policy(base.path, content, context), blocks, deferred)
        return ConnectorList(policy, summaries, time.time())

    denying = read_policy(base.path, b"{version: 1, default: denied}", base.context)
    for difference in (
        {"content": denying.content},
        {"blocks": [Block(ClientSelector.from_id("acme"))]},
        {"deferred": [denying]},
    ):
        assert list_connectors().rows_by_id["client:acme"].state == "pending"
        assert list_connectors(**difference).rows_by_id["client:acme"].state == "denied"
    assert list_connectors().evaluator.cache is list_connectors().evaluator.cache
    assert (
        list_connectors().evaluator.cache
        is not list_connectors(context=base.context._replace(only_workspace="ws")).evaluator.cache
    )


async def test_a_new_record_replaces_the_hosts_of_the_old_one(gateway):
    for host in ("old.example", "new.example"):
        summary = make_summary("acme", Registration((f"https://{host}/callback",), verified=False))
        connectors = ConnectorList(gateway.gateway.policy, [summary], time.time())
        assert [row.id for row in connectors.find_rows_at_host(host)] == ["client:acme"]
