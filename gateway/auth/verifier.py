"""Verifies a bearer token and returns its `Caller`.

The cache stores callers, never policy decisions. An entry is invalidated when the token expires, when the
issuer's keys change, and when a change to the `auth` settings replaces the verifier.
"""

import time
from hashlib import sha256

import aiohttp
from aiohttp import web
from cachetools import FIFOCache
from joserfc.jwk import KeySet

from gateway.auth.caller import Caller, InvalidTokenError
from gateway.auth.claims import ClaimReader
from gateway.auth.config import Auth, Introspection
from gateway.auth.introspection import Introspector
from gateway.auth.jwks import JwksCache
from gateway.auth.jwt import is_jwt, verify_jwt
from gateway.auth.registrations import RegistrationCache, is_unverified
from gateway.common.source_address import Networks, get_source_address

MAX_TOKEN_LENGTH = 16_384
MAX_CACHED_TOKENS = 16_384
LOOKUP_RETRY_SECONDS = 5
UNVERIFIED_RETRY_SECONDS = 30


def should_introspect(token: str, endpoint: Introspection, keys: JwksCache) -> bool:
    return endpoint.includes_jwts or not (keys.can_have_keys and is_jwt(token))


class Verifier:
    def __init__(
        self,
        auth: Auth,
        audiences: tuple[str, ...],
        policy_claims: frozenset[str],
        keys: JwksCache,
        session: aiohttp.ClientSession,
        previous: "Verifier | None" = None,
        trusted_proxies: Networks = (),
    ) -> None:
        """After a reload, inherit the registration cache and the accepted token digests from `previous`."""
        self._registration_source: tuple[str, str | None] = (
            auth.issuer,
            auth.registrations.url if auth.registrations else None,
        )
        self._registrations: RegistrationCache | None = None
        if previous and previous._registration_source == self._registration_source:
            self._registrations = previous._registrations
        elif auth.registrations:
            self._registrations = RegistrationCache(session, auth.registrations.url)
        endpoint = auth.introspection
        self._claim_reader = ClaimReader(auth, audiences, policy_claims)
        self._keys = keys
        self._trusted_proxies = trusted_proxies
        self._introspector = Introspector(session, endpoint) if endpoint else None
        self._cache = FIFOCache[bytes, tuple[Caller, float, KeySet | None]](MAX_CACHED_TOKENS)
        self._inherited_digests = frozenset(previous._cache if previous and endpoint else ())

    async def verify(self, token: str, now: float, request: web.BaseRequest | None = None) -> Caller:
        """Raise InvalidTokenError if the token is invalid, or IssuerError if the issuer is unavailable.

        The source address of `request` is charged for a failed introspection.
        """
        if len(token) > MAX_TOKEN_LENGTH or not (token.isascii() and token):
            raise InvalidTokenError("malformed", f"A token is 1 to {MAX_TOKEN_LENGTH} ASCII characters.")
        digest = sha256(token.encode()).digest()
        if cached := self._cache.get(digest):
            caller, valid_until, key_set = cached
            if now < valid_until and key_set is self._keys.key_set:
                return caller
        if self._introspector and should_introspect(token, self._introspector.endpoint, self._keys):
            # A previously accepted token is exempt from the budget, so invalid tokens cannot block it.
            is_exempt = cached or digest in self._inherited_digests
            source = (
                None if is_exempt or request is None else get_source_address(request, self._trusted_proxies)
            )
            try:
                claims = await self._introspector.fetch_claims(token, digest, source)
                caller = self._claim_reader.read_introspected_caller(claims, digest, now)
            except InvalidTokenError as refusal:
                self._cache.pop(digest, None)
                self._introspector.cache_refusal(digest, refusal)
                raise
            valid_until = min(caller.expires_at, now + self._introspector.endpoint.cache_seconds)
        else:
            caller = self._claim_reader.read_caller(await verify_jwt(token, self._keys), digest, now)
            valid_until = caller.expires_at
        key_set = self._keys.key_set  # Read before the lookup, during which the token's key may be removed.
        if self._registrations:
            caller = await self._registrations.attach_registration(caller)
            if caller.lookup_failed:
                valid_until = min(valid_until, time.time() + LOOKUP_RETRY_SECONDS)
            elif is_unverified(caller.registration):
                valid_until = min(valid_until, time.time() + UNVERIFIED_RETRY_SECONDS)
        self._cache[digest] = (caller, valid_until, key_set)
        return caller

    def evict_token(self, caller: Caller) -> None:
        self._cache.pop(caller.digest, None)

    async def require_issuer_ready(self) -> None:
        """Raise IssuerError if the issuer is in an outage in which it reports valid tokens as inactive."""
        if self._introspector:
            await self._introspector.require_issuer_ready(time.monotonic())
