"""The events of decisions, from a running gateway to a receiver."""

import asyncio
import sys
import time
from dataclasses import replace
from unittest.mock import patch

import pytest

from gateway.approvals import events
from gateway.approvals.changes import Reference
from gateway.common.errors import ConfigError
from gateway.config.load import load_snapshot
from gateway.state.backends.base import StateError
from gateway.state.events import reconciler
from gateway.state.events.outbox import TABLES
from gateway.state.processes import ProcessStatus
from tests.approvals.helpers import apply_change, create_service, make_change
from tests.harness import wait_until
from tests.helpers import open_store, read_metric
from tests.webhooks import NEW_SECRET, SECRET

ACME = {"connector": "acme", "id": "acme", "state": "approved"}
ADMIN = {"token": "0123456789abcdef", "url": "https://console.example/"}


@pytest.fixture(params=["sqlite", "redis"])
def state(request, tmp_path):
    return str(tmp_path / "state.db") if request.param == "sqlite" else request.getfixturevalue("valkey").url


@pytest.fixture
def start_gateway(run_gateway, receiver, state):
    async def start_gateway(*entries):
        config = {"webhook": receiver.json_settings, "state": state, "admin": ADMIN}
        gateway = await run_gateway(config, {"clients": list(entries)})
        await wait_until(gateway.gateway.services.store.decisions.has_baseline)
        return gateway

    return start_gateway


async def reconcile_decisions(gateway, monkeypatch):
    """Run the reconciler without its delay, and wait until the outbox is empty."""
    await gateway.reload_files()
    store = gateway.gateway.services.store
    job = reconciler.DecisionReconciler(store, lambda: gateway.gateway.policy, pytest.fail)

    async def is_finished():
        await job.poll_once()
        is_reconciled = job._reconciled_policy is gateway.gateway.policy
        return is_reconciled and not await store.outbox.count_events("decisions")

    with monkeypatch.context() as patches:
        patches.setattr(reconciler, "SETTLE_SECONDS", 0)
        await wait_until(is_finished)


def summarize_events(receiver):
    return [(each["type"], each["data"]["connector"], each["data"]["via"]) for each in receiver.list_events()]


async def run_command(site, *arguments):
    command = (sys.executable, "-m", "gateway", "clients", *arguments, "--config", site.config)
    process = await asyncio.create_subprocess_exec(*command)
    assert await process.wait() == 0


async def test_a_connector_goes_from_pending_through_each_decision(start_gateway, receiver, monkeypatch):
    gateway = await start_gateway()
    await gateway.create_client("acme").call_tool("get_icp")
    await receiver.wait_for_events(1)
    await apply_change(gateway, "approve", "acme", note="INTERNAL", name="Acme", expires="2100-01-01")
    await apply_change(gateway, "deny", "acme", note="INTERNAL", message="Write to us.")
    await apply_change(gateway, "reset", "acme")
    await reconcile_decisions(gateway, monkeypatch)
    pending, approved, denied, reset = receiver.list_events()
    assert (pending["type"], pending["data"]["connector"]) == ("connector.pending", "client:acme")
    assert (approved["type"], approved["data"]) == (
        "connector.approved",
        {
            "connector": "acme",
            "name": "Acme",
            "message": None,
            "approvals": [{"id": "acme", "expires": "2100-01-01"}],
            "previous_ids": ["client:acme"],
            "by": "dana",
            "via": "console",
            "url": "https://console.example/connector?id=acme",
        },
    )
    assert (denied["type"], denied["data"]["message"]) == ("connector.denied", "Write to us.")
    assert (reset["type"], reset["data"]["connector"]) == ("connector.reset", "acme")
    assert "INTERNAL" not in str(receiver.requests)


async def test_only_a_change_to_a_whole_connector_is_an_event(start_gateway, receiver, monkeypatch):
    gateway = await start_gateway(ACME, ACME | {"id": "acme-2"}, {"id": "ajax", "state": "denied"})
    denial = make_change("deny", "acme")
    await create_service(gateway).preview_change(denial)
    await apply_change(gateway, "deny", "ajax")
    await apply_change(gateway, "approve", "acme", note="Only a note.")
    for action in ("deny", "reset", "deny"):
        for reference in (Reference("acme", "connector"), Reference("unlisted", "id")):
            change = replace(denial, action=action, references=(reference,), workspaces=("ws_birch",))
            await create_service(gateway).apply_change(change)
    await reconcile_decisions(gateway, monkeypatch)
    assert receiver.requests == []

    await apply_change(gateway, "deny", "acme-2")
    [event] = await receiver.wait_for_events(1)
    assert (event["type"], event["data"]["approvals"]) == ("connector.approved", [{"id": "acme"}])


async def test_an_edit_of_the_file_is_published_once_by_two_replicas(start_gateway, receiver, monkeypatch):
    old_entries = [ACME, {"id": "ajax", "state": "approved"}]
    first, second = await start_gateway(*old_entries), await start_gateway(*old_entries)
    entries = [ACME, {"connector": "acme", "state": "denied"}, {"id": "atlas", "state": "approved"}]
    first.site.write_policy({"clients": entries})
    await first.reload_files()
    monkeypatch.setattr(reconciler, "SETTLE_SECONDS", 0)
    store = first.gateway.services.store

    async def has_two_policies():
        return len({each.entries_hash for each in await store.processes.list_running()}) == 2

    await wait_until(has_two_policies)
    await reconciler.DecisionReconciler(store, lambda: first.gateway.policy, pytest.fail).poll_once()
    assert (await store.outbox.count_events("decisions"), receiver.requests) == (0, [])

    await store.processes.publish_status(ProcessStatus("silent", "elsewhere", 1, at=time.time() - 60))
    second.site.write_policy({"clients": entries})
    for gateway in (second, first):
        await reconcile_decisions(gateway, monkeypatch)
    assert summarize_events(receiver) == [
        ("connector.denied", "acme", "policy"),
        ("connector.reset", "ajax", "policy"),
        ("connector.approved", "atlas", "policy"),
    ]


async def test_a_decision_whose_event_was_not_stored_is_published_later(start_gateway, receiver, monkeypatch):
    gateway = await start_gateway(ACME)
    with patch.object(events, "_list_changed_decisions", side_effect=StateError("full")):
        assert (await apply_change(gateway, "deny", "acme")).status == "in_force"
    await reconcile_decisions(gateway, monkeypatch)
    assert summarize_events(receiver) == [("connector.denied", "acme", "policy")]


@pytest.mark.parametrize("has_state_file", [True, False])
async def test_a_command_without_a_gateway_or_the_secrets_is_delivered_later(
    site, tmp_path, run_gateway, receiver, monkeypatch, has_state_file
):
    state = tmp_path / "state.db"
    if has_state_file:
        store = open_store(state)
        await store.check_writable()
        await store.close()
    site.write_config({"state": str(state), "webhook": {"url": "${UNSET}"}})
    site.write_policy({"clients": [{"id": "ajax", "state": "approved"}, ACME | {"state": "pending"}]})
    await run_command(site, "approve", "acme")
    gateway = await run_gateway(
        {"state": str(state), "webhook": receiver.json_settings}, site.policy.read_text()
    )
    await reconcile_decisions(gateway, monkeypatch)
    assert summarize_events(receiver) == [
        ("connector.approved", "acme", "command" if has_state_file else "policy")
    ]


async def test_nothing_is_stored_or_sent_for_the_time_without_a_webhook(run_gateway, receiver, monkeypatch):
    gateway = await run_gateway(policy={"clients": []})
    services = gateway.gateway.services
    await gateway.create_client("earlier").call_tool("get_icp")
    await services.recorder.flush()
    await apply_change(gateway, "approve", "earlier")
    assert [await services.store.outbox.count_events(queue) for queue in TABLES] == [0, 0, 0]
    gateway.site.write_config({"webhook": {"url": receiver.url}})  # As in release 0.2.0.
    await reconcile_decisions(gateway, monkeypatch)
    await gateway.create_client("later").call_tool("get_icp")
    assert await wait_until(receiver.list_slack_lines) == [["• `later`"]]


async def test_a_stuck_event_is_visible_and_is_sent_after_a_rotation(start_gateway, receiver, state):
    gateway = await start_gateway(ACME)
    await receiver.server.close()
    await apply_change(gateway, "deny", "acme")
    await gateway.wait_for_log("webhook_failed")
    assert await read_metric(gateway, "gateway_webhook_events", queue="decisions") == 1
    assert await read_metric(gateway, "gateway_webhook_oldest_event_timestamp_seconds") > 0

    await receiver.start_server()
    webhook = receiver.json_settings | {"secret": NEW_SECRET}
    admin = ADMIN | {"listen": gateway.admin_url.removeprefix("http://")}
    gateway.site.write_config({"webhook": webhook, "state": state, "admin": admin})
    await gateway.reload_files()
    [event] = await wait_until(lambda: receiver.list_events(NEW_SECRET))
    assert event["type"] == "connector.denied"
    assert not [text for text in ("hook-secret", SECRET, NEW_SECRET) if text in str(gateway.read_log())]


@pytest.mark.parametrize(
    "settings",
    [
        {"format": "json"},
        {"secret": SECRET},
        {"format": "json", "secret": "whsec_YWFh"},
        {"format": "json", "secret": "YWFh" * 10 + "é!"},
        {"format": "xml", "secret": SECRET},
    ],
)
def test_invalid_settings_are_rejected_without_quoting_the_secret(site, settings):
    site.write_config({"webhook": {"url": "https://hooks.example/YWFh", **settings}})
    with pytest.raises(ConfigError) as error:
        load_snapshot(site.config)
    assert ("webhook" in str(error.value), "YWFh" in str(error.value)) == (True, False)
