"""Token introspection (RFC 7662), with a rate limit on failed requests.

Only the issuer can distinguish an invalid token from a new one, so requests that find no active token have a
budget. Each source address may use only a share of it, so that it cannot block other sources' new tokens.
"""

import asyncio
import time
from collections import Counter
from weakref import WeakValueDictionary

import aiohttp
from cachetools import TTLCache

from gateway.auth.caller import InvalidTokenError
from gateway.auth.claims import Claims
from gateway.auth.config import Introspection
from gateway.auth.issuer_client import IssuerError, SingleFlight, post_to_issuer
from gateway.auth.readiness import ReadinessCheck

MAX_IN_FLIGHT = 32
MAX_IN_FLIGHT_PER_SOURCE = 16
QUEUE_TIMEOUT_SECONDS = 5
FAILURES_PER_SECOND = 300
SOURCE_SHARE = 0.2
"""A source's failure count must be below this fraction of the remaining budget. One source alone gets 50."""
MAX_CACHED_REFUSALS = 10_000
REFUSAL_TTL_SECONDS = 10


class _FailureBudget:
    """Counts the current second's failures by source address. The total bounds the number of keys."""

    def __init__(self) -> None:
        self._window_second = self._failure_count = 0
        self._failures_by_source = Counter[str]()

    def require_capacity(self, source: str) -> None:
        self._advance_window()
        if self._failures_by_source[source] >= (FAILURES_PER_SECOND - self._failure_count) * SOURCE_SHARE:
            raise IssuerError(
                f"{self._failure_count} introspections failed in this second, "
                f"{self._failures_by_source[source]} of them for source address {source}"
            )

    def record_failure(self, source: str) -> None:
        self._advance_window()
        self._failure_count += 1
        self._failures_by_source[source] += 1

    def _advance_window(self) -> None:
        if (second := int(time.monotonic())) != self._window_second:
            self._window_second, self._failure_count = second, 0
            self._failures_by_source.clear()


class Introspector:
    def __init__(self, session: aiohttp.ClientSession, endpoint: Introspection) -> None:
        self.endpoint = endpoint
        self._session = session
        self._single_flight = SingleFlight[Claims]()
        self._slots = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._source_slots = WeakValueDictionary[str, asyncio.Semaphore]()
        """An entry exists only while a request from that source is queued or in flight."""
        self._refusals = TTLCache[bytes, tuple[str, str]](
            MAX_CACHED_REFUSALS, REFUSAL_TTL_SECONDS, time.monotonic
        )
        self._budget = _FailureBudget()
        readiness_url = endpoint.readiness_url
        self._readiness = ReadinessCheck(session, readiness_url) if readiness_url else None

    async def fetch_claims(self, token: str, digest: bytes, source: str | None) -> Claims:
        """Return an active token's claims. Charge a failure to the address `source`, unless it is None."""
        if refusal := self._refusals.get(digest):
            raise InvalidTokenError(*refusal)
        return await self._single_flight.join(digest, lambda: self._fetch_active_claims(token, source))

    def cache_refusal(self, digest: bytes, refusal: InvalidTokenError) -> None:
        """Cache `refusal` without extending its TTL, so that a token that becomes valid is accepted."""
        self._refusals.setdefault(digest, (refusal.reason, str(refusal)))

    async def require_issuer_ready(self, since: float) -> None:
        """Raise IssuerError if an outage since `since` (monotonic) could have made a valid token inactive."""
        if self._readiness:
            await self._readiness.require_ready(since)

    async def _fetch_active_claims(self, token: str, source: str | None) -> Claims:
        """Wait up to QUEUE_TIMEOUT_SECONDS for a slot, so that a burst of valid tokens is not refused."""
        started_at = time.monotonic()
        # Without a limit per source, one source could occupy every slot of a slow issuer.
        source_slots = asyncio.Semaphore(MAX_IN_FLIGHT_PER_SOURCE)
        if source is not None:
            source_slots = self._source_slots.setdefault(source, source_slots)
        try:
            async with asyncio.timeout(QUEUE_TIMEOUT_SECONDS) as queue_timeout, source_slots, self._slots:
                queue_timeout.reschedule(None)
                claims = await self._introspect_within_budget(token, source)
        except TimeoutError:
            raise IssuerError("too many tokens are waiting for introspection") from None
        if claims is None:
            await self.require_issuer_ready(started_at)
            raise InvalidTokenError("inactive", "The token has expired, was revoked or is unknown.")
        return claims

    async def _introspect_within_budget(self, token: str, source: str | None) -> Claims | None:
        """Return None if the token is inactive."""
        if source is not None:
            self._budget.require_capacity(source)
        fields, is_active = {"token": token, "token_type_hint": "access_token"}, False
        try:
            claims = await post_to_issuer(self._session, self.endpoint, fields)
            is_active = claims.get("active") is True
        finally:
            if not is_active and source is not None:
                self._budget.record_failure(source)
        return claims if is_active else None
