"""Checks bearer tokens.

Failed attempts are not limited. A token is too long to guess, and behind a proxy all callers have one
address, so a limit would let any of them lock out the approvers.
"""

import hmac
from collections.abc import Sequence
from hashlib import sha256

from aiohttp import hdrs, web

from gateway.admin.api.errors import ApiError
from gateway.config.admin import ApiToken
from gateway.telemetry.log import warn_throttled


def authenticate_request(request: web.Request, tokens: Sequence[ApiToken]) -> ApiToken:
    """Return the token of the Authorization header. A cookie is never accepted. Raises ApiError."""
    values = request.headers.getall(hdrs.AUTHORIZATION, [""])
    scheme, _, text = values[0].partition(" ")
    if len(values) > 1 or scheme.lower() != "bearer":
        detail = "Send one header `Authorization: Bearer TOKEN`, with a token from admin.api_tokens."
        raise ApiError(401, "missing_token", detail, {"WWW-Authenticate": "Bearer"})
    digest = _compute_digest(text.strip())
    # Digests have one length, and every token is compared, so the time depends on no secret.
    matches = [
        each for each in tokens if hmac.compare_digest(digest, _compute_digest(each.token.get_secret_value()))
    ]
    if matches:
        return matches[0]
    warn_throttled("api_token_refused", "admin", address=request.remote)
    challenge = {"WWW-Authenticate": 'Bearer error="invalid_token"'}
    raise ApiError(401, "invalid_token", "The token is not in admin.api_tokens.", challenge)


def _compute_digest(token: str) -> bytes:
    return sha256(token.encode(errors="surrogatepass")).digest()
