"""Builds the HTTP request for events: a signed Standard Webhooks event, or a Slack message."""

import hmac
import re
import time
from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec

from gateway.policy.connector_ids import CLIENT_PREFIX
from gateway.state.config import Webhook, decode_signing_key
from gateway.state.encoding import encode_json
from gateway.state.events.model import (
    ApplicationSubmitted,
    ApplicationVerified,
    ConnectorApproved,
    ConnectorDenied,
    ConnectorPending,
    ConnectorReset,
    Event,
    EventData,
)

MAX_LISTED_EVENTS = 10  # In one Slack message.
MAX_TEXT_LENGTH = 200  # Characters of an id or a name in Slack.

# A backtick would end the code span, "<" and "&" begin Slack's links and mentions, and "@" other services'.
_MARKUP_CHARACTERS = re.compile(r"[`<>&@]")
_SLACK_HEADINGS = {
    "decisions": "Decided on the gateway:",
    "applications": "Waiting for review on the gateway:",
    "pending": "New on the gateway, and getting sample data until approved:",
}


class Destination(NamedTuple):
    webhook: Webhook
    console_url: str | None


class Payload(NamedTuple):
    body: bytes
    headers: dict[str, str]


def build_payload(destination: Destination, events: Sequence[Event]) -> Payload:
    """`events` are of one queue. The `json` format takes exactly one."""
    webhook, console_url = destination
    headers = {"Content-Type": "application/json"}
    if webhook.format == "slack":
        text = _format_slack_text(events, console_url)
        return Payload(encode_json({"text": text, "unfurl_links": False, "unfurl_media": False}), headers)
    [event] = events
    data = msgspec.to_builtins(event.data) | {"url": _build_review_url(event.data, console_url)}
    timestamp = datetime.fromtimestamp(event.at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    body = encode_json({"type": data.pop("type"), "timestamp": timestamp, "data": data})
    return Payload(body, headers | _sign_body(webhook, event.id, body))


def _sign_body(webhook: Webhook, event_id: str, body: bytes) -> dict[str, str]:
    """The timestamp is that of this attempt, because a receiver rejects an old one as a replay."""
    timestamp = str(int(time.time()))
    content = f"{event_id}.{timestamp}.".encode() + body
    digests = (hmac.digest(decode_signing_key(secret), content, "sha256") for secret in webhook.secret)
    signatures = " ".join(f"v1,{b64encode(digest).decode()}" for digest in digests)
    return {"webhook-id": event_id, "webhook-timestamp": timestamp, "webhook-signature": signatures}


def _build_review_url(data: EventData, console_url: str | None) -> str | None:
    if isinstance(data, ConnectorReset):  # Its policy id may no longer have a page.
        return console_url and f"{console_url}/history?{urlencode({'q': data.connector})}"
    return console_url and f"{console_url}/connector?{urlencode({'id': data.connector})}"


def _format_slack_text(events: Sequence[Event], console_url: str | None) -> str:
    lines = [_SLACK_HEADINGS[events[0].queue]]
    for event in events[:MAX_LISTED_EVENTS]:
        url = _build_review_url(event.data, console_url)
        lines.append(f"• {_describe_event(event.data)}{_format_link(url)}")
    if omitted_count := len(events[MAX_LISTED_EVENTS:]):
        lines.append(f"and {omitted_count} more{_format_link(console_url and f'{console_url}/connectors')}")
    return "\n".join(lines)


def _describe_event(data: EventData) -> str:
    connector = _format_as_code(data.connector)
    if isinstance(data, ConnectorPending):
        label = _format_as_code(data.client_id) if data.connector.startswith(CLIENT_PREFIX) else connector
        return label + (
            f", which calls itself {_format_as_code(data.name)} (unverified)" if data.name else ""
        )
    if isinstance(data, ApplicationSubmitted):
        kind = "An amended application" if data.amended else "An application"
        kind = "The DNS proof of an application" if isinstance(data, ApplicationVerified) else kind
        proof = f"proved {_format_as_code(data.verified_domain)}" if data.verified_domain else "unverified"
        return f"{kind} for {connector}, named {_format_as_code(data.name)} ({proof})"
    action = {ConnectorApproved: "approved", ConnectorDenied: "denied"}.get(type(data), "reset")
    return f"{connector} was {action}" + (f" by {_format_as_code(data.by)}" if data.by else "")


def _format_link(url: str | None) -> str:
    return f" <{url}|Review>" if url else ""


def _format_as_code(text: str) -> str:
    """Escape untrusted `text`, so that it cannot mention, link or format."""
    escaped = "".join(
        character if character.isprintable() else "\ufffd" for character in text[:MAX_TEXT_LENGTH]
    )
    escaped = _MARKUP_CHARACTERS.sub(lambda match: f"%{ord(match[0]):02X}", escaped)
    # Defang URLs: a chat service may autolink them even inside a code span.
    escaped = escaped.replace(".", "[.]").replace("://", "[:]//")
    return f"`{escaped}{'…' if len(text) > MAX_TEXT_LENGTH else ''}`"
