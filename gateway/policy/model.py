"""The schema of policy.yaml, format version 1."""

import re
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    field_validator,
    model_validator,
)

from gateway.auth.caller import MAX_ID_LENGTH
from gateway.common.model import (
    CaseInsensitive,
    Model,
    NullAsEmpty,
    OneOrMany,
    Scope,
    SingleValue,
    Text,
    validate_not_empty,
    validate_single_value,
)
from gateway.common.urls import WebUrl
from gateway.policy.fields import ConnectorId, FormatVersion, RedirectUri
from gateway.policy.redirects import is_native_uri, is_public_https_uri
from gateway.policy.restrictions import RESTRICTION_FIELDS, Restrictions
from gateway.policy.selector import ClientSelector, SelectorKind
from gateway.policy.values import Rate, parse_date, parse_rate

_RESTRICTION_KEYS = [field.entry_path[0] for field in RESTRICTION_FIELDS.values() if not field.entry_path[1:]]

State = Literal["approved", "pending", "denied"]

ID_PATTERN_SYNTAX = re.compile(r"https?://[^/*?#\s]+(/(\*|[^/*?#\s]*))+")
# A client sets these claims itself, at registration or in a token request, so they do not identify it.
_SELF_DECLARED_CLAIMS = {"aud", "scope", "scp", "nonce", "client_name", "client_uri", "owner", "software_id"}


def _validate_id_pattern(value: str) -> str:
    if not ID_PATTERN_SYNTAX.fullmatch(value):
        raise ValueError(
            "write a URL with an exact host, where * is a whole path segment: https://a.example/*/b."
        )
    return value


def _parse_datetime(value: object) -> datetime:
    try:
        parsed = datetime.fromisoformat(str(value).strip().upper())
    except ValueError:
        parsed = datetime.combine(parse_date(value), datetime.min.time())
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def has_wildcard_segment(client_id: str) -> bool:
    return "*" in client_id.split("/")


RateText = Annotated[Rate, PlainValidator(parse_rate, json_schema_input_type=str), PlainSerializer(str)]
ClientId = Annotated[Text, Field(max_length=MAX_ID_LENGTH)]
NonEmptyTexts = Annotated[
    OneOrMany[Text], AfterValidator(validate_not_empty), BeforeValidator(validate_single_value)
]


def _reject_blank_value(value: Any) -> Any:
    # Treating a key without a value as unset would widen an approval or a denial.
    if value is None:
        raise ValueError("this key has no value. Give it one, or remove it.")
    return value


class OnlyFor(Model):
    """Narrows a denial. With both keys, a caller must match both."""

    workspaces: NonEmptyTexts | None = None
    subjects: NonEmptyTexts | None = None
    """In a list, a subject may contain commas, as a distinguished name does."""

    _reject_blank_values = field_validator("workspaces", "subjects", mode="before")(_reject_blank_value)

    @model_validator(mode="after")
    def _require_workspaces_or_subjects(self) -> Self:
        if not (self.workspaces or self.subjects):
            raise ValueError("give workspaces, subjects or both.")
        return self


class RateLimits(Model):
    """Calls for each client and subject. An unset rate is the policy's, or else the built-in one."""

    live: RateText | None = None
    sample: RateText | None = None


class Entry(Model):
    connector: ConnectorId | None = None
    """Entries with the same value are one connector. A denial that has no selector applies to all of them."""
    id: ClientId | None = None
    id_pattern: Annotated[str, AfterValidator(_validate_id_pattern)] | None = None
    """A URL in which * is one path segment. The scheme and the host are exact."""
    claims: Annotated[dict[str, Text], Field(min_length=1)] | None = None
    """Claims that only the issuer can set, by dotted path. All must match."""
    redirect_uris: Annotated[OneOrMany[RedirectUri], AfterValidator(validate_not_empty)] | None = None
    """The client's registered redirect URIs; * is one path segment. Needs `auth.registrations`."""
    state: Annotated[State, CaseInsensitive]
    only_for: OnlyFor | None = None
    """Denies only these workspaces or subjects."""
    name: str | None = None
    note: str | None = None
    """For approvers only."""
    message: str | None = None
    """Shown to the connector, in its 403 or its sample notice."""
    decided_by: str | None = None
    """Written by the commands and the console, like `decided_at`. Neither affects a decision."""
    decided_at: Annotated[datetime, BeforeValidator(_parse_datetime)] | None = None
    machine: bool = False
    """Whether the approval also covers tokens that no user consented to."""
    native: bool = False
    """Whether the approval may list loopback URIs and private schemes, which any local program can use."""
    scopes: OneOrMany[Scope] | None = None
    """The maximum scopes. The token's other scopes are withheld."""
    workspaces: Annotated[OneOrMany[Text], BeforeValidator(validate_single_value)] | None = None
    """Other workspaces get samples."""
    expires: Annotated[date, BeforeValidator(parse_date)] | None = None
    """The approval's last day, in UTC. After it the client gets the default."""
    hide: OneOrMany[SingleValue] = ()
    """Dotted paths that are removed from each row."""
    rate_limits: RateLimits | None = None

    _reject_blank_values = field_validator("only_for", *_RESTRICTION_KEYS, mode="before")(_reject_blank_value)

    @model_validator(mode="after")
    def _validate_selector(self) -> Self:
        selector_count = 4 - [self.id, self.id_pattern, self.claims, self.redirect_uris].count(None)
        if selector_count != 1 and (selector_count or not self.connector or self.state != "denied"):
            raise ValueError(
                "give exactly one of id, id_pattern, claims and redirect_uris. "
                "Only a denial can name just a connector."
            )
        if self.only_for and self.state != "denied":
            raise ValueError("only_for narrows a denial. To narrow an approval, use workspaces.")
        for uri in self.redirect_uris if self.redirect_uris and self.state == "approved" else ():
            if is_native_uri(uri) and not self.native:
                raise ValueError(
                    f"any program on a user's machine can receive codes at {uri}. To accept that, set "
                    "`native: true` (the --native option). Otherwise approve the client's id."
                )
            if not (is_native_uri(uri) or is_public_https_uri(uri)):
                raise ValueError(
                    f"others could receive codes at {uri}, so it identifies no one. "
                    "Approve an https:// address on a public host, or the client's id."
                )
        if self.claims and self.state == "approved" and self.claims.keys() <= _SELF_DECLARED_CLAIMS:
            raise ValueError("a client can choose these claims itself. Match one that only the issuer sets.")
        return self

    @cached_property
    def selector(self) -> ClientSelector:
        workspaces = (self.only_for and self.only_for.workspaces) or ()
        subjects = (self.only_for and self.only_for.subjects) or ()
        if self.claims:
            return ClientSelector("claims", (*self.claims.values(),), workspaces, subjects, (*self.claims,))
        if self.redirect_uris:
            return ClientSelector("redirect_uris", self.redirect_uris, workspaces, subjects)
        kind: SelectorKind = "id" if self.id else "id_pattern" if self.id_pattern else "connector"
        return ClientSelector(
            kind, (self.id or self.id_pattern or self.connector or "",), workspaces, subjects
        )

    @cached_property
    def restrictions(self) -> Restrictions:
        return Restrictions.from_entry(self)


class Expectation(Model):
    """A policy test. The default caller is a user with every scope."""

    client: ClientId
    tool: Text | None = None
    expect: Annotated[Literal["live", "sample", "denied"], CaseInsensitive]
    workspace: Text | None = None
    subject: Text | None = None
    claims: dict[str, Text] = Field({})
    redirect_uris: OneOrMany[SingleValue] = ()
    """The registration's redirect URIs. It is assumed to be verified and to have only user grants."""
    machine: bool = False


class PolicyFile(Model):
    version: FormatVersion
    default: Annotated[Literal["pending", "denied"], CaseInsensitive] = "pending"
    """The state of a client that matches no entry."""
    api_keys: Annotated[Literal["workspace_claim", "ask_api", "none"], CaseInsensitive] = "workspace_claim"
    """How a workspace's own API key is recognized."""
    approval_url: WebUrl | None = None
    """Where a connector's developer applies. Every sample result links to it. `{client_id}` is filled in."""
    rate_limits: RateLimits = Field(default_factory=RateLimits)
    clients: Annotated[tuple[Entry, ...], NullAsEmpty] = ()
    tests: Annotated[tuple[Expectation, ...], NullAsEmpty] = ()
    """Run at every load. A failure rejects the file."""

    def format_approval_url(self, client_id: str) -> str | None:
        encoded_id = quote(client_id, safe="", errors="replace")
        return self.approval_url and self.approval_url.replace("{client_id}", encoded_id)
