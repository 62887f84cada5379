"""Signed, expiring payloads. Every worker and replica derives the same key from the sign-in settings."""

import hashlib
import time
from functools import lru_cache
from typing import Any, Literal

from joserfc import jws, jwt
from joserfc.errors import JoseError
from joserfc.jwk import OctKey

from gateway.config.admin import Admin

Purpose = Literal["session", "link", "provider", "result"]

_REGISTRY = jws.JWSRegistry(algorithms=["HS256"])
_REGISTRY.max_payload_length = 4 << 20  # A form's result can contain a patch.


def derive_console_secret(admin: Admin) -> str:
    """Return a secret that depends on `admin.token` and `admin.oidc`, so changing either ends sessions."""
    token = admin.token.get_secret_value() if admin.token else ""
    if not (oidc := admin.oidc):
        return token
    return repr([token, oidc.issuer, oidc.client_secret.get_secret_value(), sorted(oidc.claims.items())])


@lru_cache(maxsize=4)
def _derive_key(secret: str) -> OctKey:
    # scrypt makes an offline brute-force search for `secret` from a cookie or a link expensive.
    return OctKey.import_key(hashlib.scrypt(secret.encode(), salt=b"gateway console", n=1 << 12, r=8, p=1))


def sign_payload(secret: str, purpose: Purpose, ttl_seconds: float, **payload: Any) -> str:
    claims = {"for": purpose, "exp": int(time.time() + ttl_seconds), "facts": payload}
    return jwt.encode({"alg": "HS256"}, claims, _derive_key(secret), registry=_REGISTRY, default_type=None)


def verify_payload(secret: str, purpose: Purpose, token: str) -> dict[str, Any] | None:
    """Return the payload of `token`, or None if it is forged, expired or signed for another `purpose`."""
    try:
        claims = jwt.decode(token, _derive_key(secret), registry=_REGISTRY).claims
    except (JoseError, ValueError, TypeError):
        return None
    return claims.get("facts") if claims["for"] == purpose and claims["exp"] > time.time() else None
