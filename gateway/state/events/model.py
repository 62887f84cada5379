"""The events. Each field is sent to the webhook, so none may hold a `note` or a contact detail."""

import secrets
from typing import Any, Literal

from msgspec import Struct, field


class ConnectorPending(Struct, frozen=True, tag="connector.pending"):
    """A connector made its first pending request."""

    connector: str
    client_id: str
    name: str | None
    """Self-reported, so unverified."""


class ApplicationSubmitted(Struct, frozen=True, tag="application.submitted"):
    """A developer submitted or amended an application."""

    application: str
    """The id that approvers see. It must not be the secret of the status link."""
    connector: str
    name: str
    """The product's name, as the applicant typed it."""
    scopes: tuple[str, ...] = ()
    verified_domain: str | None = None
    """The redirect host, if a DNS record has proven it."""
    amended: bool = False


class ApplicationVerified(ApplicationSubmitted, frozen=True, tag="application.verified"):
    """DNS records have proven all the hosts of an application that was submitted without them."""


class Decision(Struct, frozen=True, kw_only=True):
    """The state of a whole connector changed, or the terms of its approval did."""

    connector: str
    name: str | None = None
    message: str | None = None
    approvals: tuple[dict[str, Any], ...] = ()
    """The selector and the restrictions of each approved entry, with the keys of the policy file."""
    previous_ids: tuple[str, ...] = ()
    """The ids under which earlier events named the connector."""
    by: str | None = None
    via: str = "policy"


class ConnectorApproved(Decision, frozen=True, tag="connector.approved"):
    pass


class ConnectorDenied(Decision, frozen=True, tag="connector.denied"):
    pass


class ConnectorReset(Decision, frozen=True, tag="connector.reset"):
    pass


DecisionData = ConnectorApproved | ConnectorDenied | ConnectorReset
EventData = ConnectorPending | ApplicationSubmitted | ApplicationVerified | DecisionData

QueueName = Literal["decisions", "applications", "pending"]
"""Each queue has its own limit and its own sender, so a flood in one does not affect another."""


class Event(Struct, frozen=True):
    data: EventData
    at: float
    id: str = field(default_factory=lambda: f"msg_{secrets.token_hex(16)}")
    attempt_count: int = 0
    retry_at: float = 0.0
    """Non-zero if the receiver rejected this event and accepted another."""

    @property
    def queue(self) -> QueueName:
        if isinstance(self.data, Decision):
            return "decisions"
        return "pending" if isinstance(self.data, ConnectorPending) else "applications"
