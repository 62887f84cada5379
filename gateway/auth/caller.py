"""The caller's identity, as asserted by the issuer. No field comes from the client's request."""

from typing import Literal

from msgspec import Struct

MAX_ID_LENGTH = 512

CallerKind = Literal["user", "machine", "other"]


class Registration(Struct, frozen=True):
    """A client's record at the issuer. `name`, `contacts` and `links` never affect a decision."""

    redirect_uris: tuple[str, ...]
    grant_types: tuple[str, ...] = ("authorization_code",)
    verified: bool = True
    """Whether `metadata.verified_redirect_uris`, which a registrant cannot set, equals its redirect URIs."""
    name: str | None = None
    """Supplied by the registrant and unverified, as are `contacts` and `links`."""
    contacts: tuple[str, ...] = ()
    links: dict[str, str] = {}
    """Keyed by RFC 7591 field name, such as `client_uri`."""
    overflow_uris: tuple[str, ...] | None = ()
    """The URIs that exceed the limits of `redirect_uris`, without their queries, for matching denials.
    None if these exceed their own limits too: the client may then have any redirect URI."""


class Identity(Struct, frozen=True):
    """The input of a decision. `explain` and policy tests construct one; a live call requires a `Caller`."""

    client_id: str
    kind: CallerKind
    workspace: str | None
    claims: dict[str, list[str]]
    """Only the claims that the policy matches on, each as a list of strings."""
    subject: str | None = None
    registration: Registration | None = None


class Caller(Identity, frozen=True, kw_only=True):
    """The identity, scopes and expiry of a verified access token."""

    scopes: frozenset[str]
    """The granted and implied scopes, under their catalog names."""
    expires_at: float
    digest: bytes
    """The token's SHA-256 hash. Caches use it as the key, so that they store no tokens."""
    lookup_failed: bool = False
    """The registration lookup failed for this token. `registration` is then the client's last cached one,
    if any, which may deny the caller but must not approve it: see `Policy.needs_registration`."""


class InvalidTokenError(Exception):
    """The token is invalid. `reason` is a fixed id, and the message never contains the token."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
