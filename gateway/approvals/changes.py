"""What an approver requests: an action, the connectors that it applies to, and its terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from pydantic import ValidationError

from gateway.approvals.errors import EditError
from gateway.approvals.terms import Terms, validate_text
from gateway.auth.caller import MAX_ID_LENGTH
from gateway.policy.model import Entry
from gateway.policy.selector import ClientSelector

Action = Literal["approve", "deny", "reset"]
ReferenceKind = Literal["any", "connector", "id", "id_pattern"]


class Actor(NamedTuple):
    name: str
    via: Literal["command", "console", "api"] = "command"
    verified: bool = False
    """Whether an identity provider verified `name`."""

    def __str__(self) -> str:
        """Return the value of `decided_by`. Whoever runs a command could write any name into the file."""
        return f"{self.name} (unverified)" if self.via == "console" and not self.verified else self.name


@dataclass(frozen=True)
class Reference:
    """How the approver named a connector."""

    text: str | None = None
    kind: ReferenceKind = "any"
    """What `text` is. `any` is a connector's id or name, a host, a redirect URI or a client id."""
    redirect_uris: tuple[str, ...] = ()
    """Without `text`, exactly these. With it, these as well as the connector's own."""
    wildcard: bool = False
    """Whether the approver confirmed that a * is a pattern, which names each unlisted connector it covers."""
    policy_id: str | None = None
    """The id to write. If the policy has that connector, the client id or the redirect URIs join it."""


@dataclass(frozen=True)
class Target:
    """The callers that a `Reference` resolved to."""

    connector: str
    """The id that the connector has in the policy, or will have."""
    selectors: tuple[ClientSelector, ...]
    row_ids: frozenset[str] = frozenset()
    """The ids of the existing rows that were named. It is empty if none is listed or has called."""
    is_whole: bool = True
    """False if `selectors` are only some of the connector's callers."""
    has_new_values: bool = True
    """Whether the connector's entries lack a value of `selectors`."""
    name: str | None = None
    """The connector's name in the policy or in connectors.yaml."""


@dataclass(frozen=True)
class Change:
    action: Action
    references: tuple[Reference, ...]
    actor: Actor
    terms: Terms = field(default_factory=dict)
    workspaces: tuple[str, ...] = ()
    """With `subjects`, the only callers that a denial or a reset applies to."""
    subjects: tuple[str, ...] = ()
    included_ids: frozenset[str] = frozenset()
    """The other connectors whose access the approver accepts to change."""
    accepts_unseen: bool = False
    """Whether a denial of a client, workspace or user that has never called is a success."""
    update_tests: bool = False
    """Whether to rewrite the policy tests of the selected clients if they fail. A denial always does."""
    fingerprints: Mapping[str | Reference, str] = field(default_factory=dict)
    """The fingerprint of each row that a form showed. If one is outdated, nothing is changed.

    The key is a connector's id, or the reference of a row that has none, such as one registration.
    """
    application_revisions: tuple[str, ...] = ()
    """The applications that an approver read. If one was amended or deleted since, nothing is changed.

    The scopes of a single application are the default for the `scopes` term.
    """
    has_shown_applications: bool = False
    """Whether the approver chose `terms` beside the applications, so that no `scopes` term is deliberate."""

    @property
    def is_narrowed(self) -> bool:
        return bool(self.workspaces or self.subjects)

    def narrow_selector(self, selector: ClientSelector) -> ClientSelector:
        return replace(selector, workspaces=self.workspaces, subjects=self.subjects)

    def validate(self) -> None:
        """Raise EditError unless the texts of this change could be stored."""
        if not self.references:
            raise EditError("Nothing was changed, because no connector was selected.")
        validate_text("by", self.actor.name)
        for key, names in (("workspaces", self.workspaces), ("subjects", self.subjects)):
            for name in names:
                validate_text(key, name)


def validate_selector(selector: ClientSelector, state: str = "denied") -> None:
    """Raise EditError unless a policy entry with this `state` could have `selector`."""
    for value in selector.values:
        validate_text(selector.kind, value, MAX_ID_LENGTH if selector.kind == "id" else 2048)
    try:
        Entry.model_validate({**selector.to_entry_keys(), "state": state, "native": True})
    except ValidationError as error:
        raise EditError(f"{selector}: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
