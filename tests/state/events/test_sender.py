import asyncio
import json
import time
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from standardwebhooks import WebhookVerificationError
from structlog.testing import capture_logs

from gateway.state.backends.base import StateError, Table
from gateway.state.config import Webhook
from gateway.state.events import outbox, sender
from gateway.state.events.model import ApplicationSubmitted, ConnectorDenied, ConnectorPending, Event
from gateway.state.events.payloads import Destination
from tests.harness import wait_until
from tests.webhooks import NEW_SECRET, SECRET

CONSOLE_URL = "https://console.example"


@pytest.fixture
def settings(receiver):
    return SimpleNamespace(webhook=receiver.json_settings)


@pytest.fixture
def create_sender(create_worker, location, session, settings):
    """Return a factory of senders, each with its own connection to the store."""

    def create_sender(queue="decisions", worker=None):
        worker = worker or create_worker(location)

        def get_destination():
            return Destination(Webhook.model_validate(settings.webhook), CONSOLE_URL)

        return sender.QueueSender(worker.store, queue, session, get_destination, worker.errors.append)

    return create_sender


async def publish_denials(store, *connector_ids):
    for connector_id in connector_ids:
        await store.outbox.publish(ConnectorDenied(connector=connector_id))


async def poll_repeatedly(queue_sender, poll_count):
    for _ in range(poll_count):
        await queue_sender.poll_once()


async def test_an_event_is_signed_with_each_secret_and_then_deleted(store, create_sender, receiver, settings):
    settings.webhook["secret"] = [SECRET, NEW_SECRET]
    await store.outbox.publish(ApplicationSubmitted("app_1", "known:acme", "Acmé", ("read",)))
    await poll_repeatedly(create_sender("applications"), 2)
    [event] = receiver.list_events()
    assert (list(event), event["type"]) == (["type", "timestamp", "data"], "application.submitted")
    assert event["data"] == {
        "application": "app_1",
        "connector": "known:acme",
        "name": "Acmé",
        "scopes": ["read"],
        "verified_domain": None,
        "amended": False,
        "url": f"{CONSOLE_URL}/connector?id=known%3Aacme",
    }
    assert receiver.list_events(NEW_SECRET) == [event]
    with pytest.raises(WebhookVerificationError):
        receiver.list_events("whsec_" + "c" * 32)
    assert await store.outbox.count_events("applications") == 0


@pytest.mark.parametrize("status", [307, 401, 410, 429, 503])
async def test_an_outage_keeps_the_events_and_their_order_and_ids(store, create_sender, receiver, status):
    receiver.get_status = lambda _: status
    await publish_denials(store, *"abcdefgh")
    queue_sender = create_sender()
    await poll_repeatedly(queue_sender, 4)
    receiver.get_status = lambda _: 200
    await queue_sender.poll_once()
    assert receiver.list_connectors() == list("abcdefgh")
    assert len({(body, headers["webhook-id"]) for body, headers in receiver.requests}) == 8


async def test_an_event_that_is_weeks_old_has_a_valid_signature(store, create_sender, receiver):
    await store.outbox.update_events([Event(ConnectorDenied(connector="a"), time.time() - 29 * 86400)])
    await create_sender().poll_once()
    assert receiver.list_connectors() == ["a"]


async def test_the_backoff_limits_requests_but_a_new_event_ends_it(
    store, create_sender, receiver, monkeypatch
):
    monkeypatch.setattr(sender, "MIN_BACKOFF_SECONDS", 60)
    receiver.get_status = lambda body: 500 if b"rejected" in body else 200
    await publish_denials(store, "rejected")
    queue_sender = create_sender()
    await poll_repeatedly(queue_sender, 3)
    assert len(receiver.requests) == 1
    for connector_id in "ab":
        await publish_denials(store, connector_id)
        await poll_repeatedly(queue_sender, 2)
    assert (receiver.list_connectors(), len(receiver.requests)) == (["a", "b"], 4)


@pytest.mark.parametrize("status", [400, 503])
@pytest.mark.parametrize("rejected_count", [1, 12])
async def test_rejected_events_block_no_other_and_are_kept(
    store, create_sender, receiver, status, rejected_count
):
    receiver.get_status = lambda body: status if b"rejected" in body else 200
    await publish_denials(store, "a", *["rejected"] * rejected_count, "b", "c", "d", "e")
    queue_sender = create_sender()
    await poll_repeatedly(queue_sender, 12)
    assert sorted(receiver.list_connectors()) == list("abcde")
    receiver.get_status = lambda _: 200
    await poll_repeatedly(queue_sender, rejected_count + 1)
    assert receiver.list_connectors()[5:] == ["rejected"] * rejected_count


async def test_concurrent_senders_send_each_event_once_and_in_order(store, create_sender, receiver):
    connector_ids = [f"c{index}" for index in range(30)]
    senders = [create_sender() for _ in range(3)]
    await asyncio.gather(
        publish_denials(store, *connector_ids), *(poll_repeatedly(each, 10) for each in senders)
    )
    await asyncio.gather(*(each.poll_once() for each in senders))
    assert receiver.list_connectors() == connector_ids


@pytest.mark.parametrize("has_crashed", [True, False])
async def test_another_sender_repeats_an_interrupted_request_with_the_same_id(
    store, create_sender, receiver, has_crashed
):
    receiver.get_status = lambda _: "hang"
    await publish_denials(store, "a")
    first, second = create_sender(), create_sender()
    task = asyncio.create_task(first.poll_once() if has_crashed else first.run())
    await wait_until(lambda: receiver.requests)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    receiver.get_status = lambda _: 200
    if has_crashed:
        await second.poll_once()
        assert receiver.accepted == []
        await first._renew_lease(-1)  # The lease expires.
    await second.poll_once()
    assert receiver.list_connectors() == ["a"]
    assert len({headers["webhook-id"] for _, headers in receiver.requests}) == 1


async def test_a_failed_deletion_causes_no_repeat(worker, create_sender, receiver):
    await publish_denials(worker.store, "a")
    queue_sender = create_sender(worker=worker)
    with patch.object(worker.store._backend, "update_rows", side_effect=StateError("full")):
        await poll_repeatedly(queue_sender, 3)
    await queue_sender.poll_once()
    assert (receiver.list_connectors(), len(worker.errors)) == (["a"], 3)
    assert await worker.store.outbox.count_events("decisions") == 0


async def test_a_flood_evicts_and_delays_only_its_own_queue(worker, create_sender, receiver, monkeypatch):
    monkeypatch.setitem(outbox.TABLES, "pending", Table("events_pending", limit=50))
    await publish_denials(worker.store, "a")
    for index in range(200):
        worker.record_request(f"c{index}")
    await worker.flush()
    await create_sender().poll_once()
    assert (receiver.list_connectors(), await worker.store.outbox.count_events("pending")) == (["a"], 50)
    with capture_logs() as logs:
        await create_sender("pending").poll_once()
    assert [(line["event"], line["queue"]) for line in logs] == [("webhook_queue_full", "pending")]


@pytest.mark.parametrize("fault", ["hung", "stopped"])
async def test_a_failure_is_logged_without_the_secrets(store, create_sender, receiver, monkeypatch, fault):
    monkeypatch.setattr(sender, "TIMEOUT_SECONDS", 0.03)
    receiver.get_status = lambda _: "hang"
    if fault == "stopped":
        await receiver.server.close()
    await publish_denials(store, "a")
    with capture_logs() as logs:
        await create_sender().poll_once()
    assert [line["event"] for line in logs] == ["webhook_failed"]
    assert ("hook-secret" in str(logs), SECRET in str(logs)) == (False, False)


async def test_slack_gets_one_message_for_a_burst_from_all_processes(
    worker, create_sender, receiver, settings
):
    settings.webhook = {"url": receiver.url}
    senders = [create_sender("pending"), create_sender("pending")]
    for start in (0, 300):
        for index in range(start, start + 300):
            worker.record_request(f"c{index}")
        await worker.flush()
        for each in senders:
            await each.poll_once()
    [lines] = receiver.list_slack_lines()
    assert lines[0] == f"• `c0` <{CONSOLE_URL}/connector?id=client%3Ac0|Review>"
    assert lines[10:] == [f"and 290 more <{CONSOLE_URL}/connectors|Review>"]
    assert await worker.store.outbox.count_events("pending") == 300


async def test_slack_lists_every_decision_around_a_rejected_one(
    store, create_sender, receiver, settings, monkeypatch
):
    monkeypatch.setitem(sender.SLACK_INTERVAL_SECONDS, "decisions", 0)
    settings.webhook = {"url": receiver.url}
    receiver.get_status = lambda body: 400 if b"`c3`" in body else 200
    await publish_denials(store, *(f"c{index}" for index in range(25)))
    await poll_repeatedly(create_sender(), 20)
    listed = [line.split("`")[1] for lines in receiver.list_slack_lines() for line in lines]
    assert sorted(listed) == sorted(f"c{index}" for index in range(25) if index != 3)


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<!channel> @here &lt;", "%3C!channel%3E %40here %26lt;"),
        ("https://agent.example/id", "https[:]//agent[.]example/id"),
        ("` *approved* `", "%60 *approved* %60"),
        ("a\n\0\u202eé", "a\ufffd\ufffd\ufffdé"),
        ("x" * 512, "x" * 200 + "…"),
    ],
)
async def test_untrusted_text_is_escaped_in_slack(store, create_sender, receiver, settings, text, expected):
    settings.webhook = {"url": receiver.url}
    await store.outbox.publish(ConnectorPending("client:a", text, text))
    await store.outbox.publish(ApplicationSubmitted("app_1", "acme", text))
    await store.outbox.publish(ConnectorDenied(connector="acme", by=text))
    for queue in ("pending", "applications", "decisions"):
        await create_sender(queue).poll_once()
    assert [line.partition(" <")[0] for [line] in receiver.list_slack_lines()] == [
        f"• `{expected}`, which calls itself `{expected}` (unverified)",
        f"• An application for `acme`, named `{expected}` (unverified)",
        f"• `acme` was denied by `{expected}`",
    ]
    assert json.loads(receiver.accepted[0][0])["unfurl_links"] is False
