"""Sessions and sign-in links.

A session is a signed cookie that is valid only while the state store contains its id. Write access to the
store can therefore revoke a session on every worker and replica, but cannot create one.
"""

import secrets
from typing import NamedTuple

from gateway.admin.console.signing import derive_console_secret, sign_payload, verify_payload
from gateway.config.admin import Admin
from gateway.state.store import Store

SESSION_TTL_SECONDS = 8 * 3600
LINK_TTL_SECONDS = 15 * 60


class Session(NamedTuple):
    id: str
    csrf: str
    name: str
    verified: bool
    """Whether `name` comes from the OIDC provider. A holder of the admin token can enter any name."""


def create_sign_in_link(console_url: str, token: str, name: str = "") -> str:
    """Return a single-use sign-in URL that expires after LINK_TTL_SECONDS. It does not contain `token`."""
    link = sign_payload(token, "link", LINK_TTL_SECONDS, id=secrets.token_urlsafe(12), name=name)
    return f"{console_url.rstrip('/')}/sign-in?link={link}"


class Sessions:
    """Methods raise StateError if the store is unavailable."""

    def __init__(self, store: Store, admin: Admin) -> None:
        self._store = store
        self._secret = derive_console_secret(admin)
        self._token = admin.token

    async def create(self, name: str, *, verified: bool) -> str:
        """Store a new session, and return its cookie value."""
        session = Session(secrets.token_urlsafe(16), secrets.token_urlsafe(16), name, verified)
        await self._store.sessions.add(session.id, "open", SESSION_TTL_SECONDS)
        return sign_payload(self._secret, "session", SESSION_TTL_SECONDS, **session._asdict())

    async def find(self, cookie: str) -> Session | None:
        payload = verify_payload(self._secret, "session", cookie)
        return Session(**payload) if payload and await self._store.sessions.get(payload["id"]) else None

    async def revoke(self, session: Session) -> None:
        await self._store.sessions.pop(session.id)

    async def redeem_link(self, link: str) -> str | None:
        """Mark `link` as used, and return its name. Return None if it is forged, expired or already used."""
        payload = self._token and verify_payload(self._token.get_secret_value(), "link", link)
        # The marker's TTL exceeds the link's, to allow for clock skew between replicas.
        if payload and await self._store.used_tokens.add(payload["id"], "used", 2 * LINK_TTL_SECONDS):
            return str(payload["name"])
        return None
