"""The mock issuer's clients."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from authlib.oauth2.rfc6749 import ClientMixin
from yarl import URL

GRANT_TYPES = ("authorization_code", "refresh_token", "client_credentials")
AUTH_METHODS = ["client_secret_basic", "client_secret_post", "none"]
SCOPES = {
    "read:signals": "Read buying signals",
    "read:sources": "Read monitored sources",
    "read:watchlist": "Read the watchlist",
    "read:icp": "Read the ideal customer profile",
    "read:intelligence": "Read research reports",
    "read:usage": "Read usage figures",
    "write:intelligence": "Run research, which spends credits",
    "offline_access": "Stay signed in",
}


def _strip_loopback_port(uri: str) -> URL | None:
    """Return an HTTP loopback `uri` without its port, which may vary (RFC 8252). Otherwise return None."""
    try:
        url = URL(uri)
    except ValueError:
        return None
    is_loopback = url.scheme == "http" and url.host in ("localhost", "127.0.0.1", "::1")
    return url.with_port(None) if is_loopback else None


@dataclass(frozen=True)
class Client(ClientMixin):
    id: str
    name: str
    secret: str | None
    redirect_uris: tuple[str, ...]
    grant_types: tuple[str, ...]
    scopes: tuple[str, ...] = tuple(SCOPES)
    workspace: str | None = None
    """The workspace claim of its client_credentials tokens. Set only for an API key."""
    contacts: tuple[str, ...] = ()
    client_uri: str = ""
    logo_uri: str = ""
    policy_uri: str = ""
    tos_uri: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)

    def to_hydra_record(self) -> dict[str, Any]:
        """Return the client in the format of Hydra's admin API, including its values for unset fields."""
        return {
            "client_id": self.id,
            "client_name": self.name,
            "redirect_uris": self.redirect_uris or None,
            "grant_types": self.grant_types or None,
            "scope": " ".join(self.scopes),
            "audience": [],
            "contacts": self.contacts or None,
            "client_uri": self.client_uri,
            "logo_uri": self.logo_uri,
            "policy_uri": self.policy_uri,
            "tos_uri": self.tos_uri,
            "metadata": self.metadata,
        }

    def __repr__(self) -> str:
        # Authlib logs clients, and the generated repr would include the secret.
        return f"Client({self.id!r})"

    def get_client_id(self) -> str:
        return self.id

    def get_default_redirect_uri(self) -> str | None:
        return self.redirect_uris[0] if len(self.redirect_uris) == 1 else None

    def get_allowed_scope(self, scope: str | None) -> str | None:
        if not scope:
            return " ".join(name for name in self.scopes if name.startswith("read:"))
        return scope if set(scope.split()) <= set(self.scopes) else None

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        if loopback_url := _strip_loopback_port(redirect_uri):
            return loopback_url in map(_strip_loopback_port, self.redirect_uris)
        return redirect_uri in self.redirect_uris

    def check_client_secret(self, client_secret: str) -> bool:
        return self.secret is not None and secrets.compare_digest(
            self.secret.encode(), client_secret.encode()
        )

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return endpoint == "token" and (method == "none") == (self.secret is None)

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code" and self.check_grant_type("authorization_code")

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type in self.grant_types
