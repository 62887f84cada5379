"""Issuer discovery, and a periodically refreshed cache of its signing keys.

Cached keys remain valid during an outage. Tokens trigger at most one fetch per REFETCH_INTERVAL_SECONDS.
"""

import asyncio
import math
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import aiohttp
from authlib.oauth2.rfc8414 import get_well_known_url
from joserfc.errors import JoseError
from joserfc.jwk import Key, KeySet, import_key
from yarl import URL

from gateway.auth.issuer_client import IssuerError, SingleFlight, fetch_issuer_json
from gateway.common.urls import is_secure
from gateway.telemetry.log import warn_throttled

REFETCH_INTERVAL_SECONDS = 10
REFETCH_TIMEOUT_SECONDS = 3
RETRY_INTERVAL_SECONDS = 2
POLL_INTERVAL_SECONDS = 0.5


def _build_openid_url(issuer: str) -> str:
    return f"{issuer.removesuffix('/')}/.well-known/openid-configuration"


async def fetch_issuer_metadata(session: aiohttp.ClientSession, issuer: str) -> dict[str, Any]:
    """Return the OpenID Connect discovery document, or else the RFC 8414 metadata."""
    return (await _discover_metadata(session, issuer))[1]


async def _discover_metadata(session: aiohttp.ClientSession, issuer: str) -> tuple[str, dict[str, Any]]:
    base_url, url = issuer.removesuffix("/"), _build_openid_url(issuer)
    try:
        metadata = await fetch_issuer_json(session, url)
    except IssuerError as oidc_error:
        url = get_well_known_url(base_url, external=True)
        try:
            metadata = await fetch_issuer_json(session, url)
        except IssuerError as error:
            raise IssuerError(
                f"{oidc_error}; {error}" if oidc_error.status or error.status else str(oidc_error)
            ) from None
    if str(metadata.get("issuer")).removesuffix("/") != base_url:
        raise IssuerError(
            f"the discovery document is for {str(metadata.get('issuer'))[:200]!r}, not {issuer}"
        )
    return url, metadata


async def fetch_jwks(
    session: aiohttp.ClientSession, metadata: dict[str, Any], plain_http_hosts: Collection[str] = ()
) -> list[Any]:
    """Return the JWKs at `jwks_uri`. An issuer of opaque tokens may have none."""
    jwks_uri = metadata.get("jwks_uri")
    if jwks_uri is None:
        return []
    try:
        is_secure_uri = is_secure(URL(jwks_uri), plain_http_hosts)
    except (TypeError, ValueError):
        is_secure_uri = False
    if not is_secure_uri:
        raise IssuerError("jwks_uri is not an https:// URL, and its host is not in auth.plain_http_hosts")
    keys = (await fetch_issuer_json(session, jwks_uri)).get("keys")
    if not isinstance(keys, list):
        raise IssuerError(f"{jwks_uri} is not a JWK set")
    return keys


def import_usable_keys(published_keys: list[Any]) -> KeySet:
    """Skip symmetric and invalid keys. Rejecting the whole set would leave removed keys in use."""
    keys: list[Key] = []
    for key in published_keys:
        with suppress(JoseError, ValueError, TypeError, KeyError):
            if key["kty"] != "oct":
                keys.append(import_key(key))
    return KeySet(keys)


class JwksCache:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        issuer: str,
        refresh_seconds: float,
        plain_http_hosts: Collection[str] = (),
    ) -> None:
        self.issuer = issuer
        self.metadata_url = _build_openid_url(issuer)
        """The URL of the last discovery document that was fetched."""
        self.refresh_seconds = refresh_seconds
        self.plain_http_hosts = plain_http_hosts
        self.key_set: KeySet | None = None
        """Replaced only when the published keys change, so callers can detect a change with `is`."""
        self.last_fetch_failed = False
        self._session = session
        self._published_keys: list[Any] | None = None
        self._single_flight = SingleFlight[None]()
        self._fetched_at = self._refetched_at = -math.inf

    @property
    def can_have_keys(self) -> bool:
        """False once the issuer is known to publish no keys. Only introspection can then check its JWTs."""
        return self._published_keys != []

    async def refresh_periodically(self) -> None:
        while True:
            await self.refresh_if_due()
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def refresh_if_due(self) -> None:
        interval = self.refresh_seconds
        if self.key_set is None:
            interval = RETRY_INTERVAL_SECONDS
        elif self.last_fetch_failed:  # Retry early, or a removed key stays valid for another interval.
            interval = min(interval, REFETCH_INTERVAL_SECONDS)
        if time.monotonic() - self._fetched_at >= interval:
            await self._join_fetch()

    async def refresh_for_token(self) -> bool:
        """Fetch the keys for a token that no cached key verifies, at most once per REFETCH_INTERVAL_SECONDS.

        Return whether the latest fetch succeeded. After a timeout, return False while the fetch continues.
        """
        if not self._single_flight.tasks:
            if time.monotonic() - self._refetched_at < REFETCH_INTERVAL_SECONDS:
                return not self.last_fetch_failed
            self._refetched_at = time.monotonic()
        try:
            async with asyncio.timeout(REFETCH_TIMEOUT_SECONDS):
                await self._join_fetch()
        except TimeoutError:
            return False
        return not self.last_fetch_failed

    async def _join_fetch(self) -> None:
        await self._single_flight.join(b"keys", self._fetch_key_set)

    async def _fetch_key_set(self) -> None:
        try:
            self.metadata_url, metadata = await _discover_metadata(self._session, self.issuer)
            published_keys = await fetch_jwks(self._session, metadata, self.plain_http_hosts)
        except IssuerError as error:
            self.last_fetch_failed = True
            warn_throttled("issuer_unavailable", "keys", detail=str(error))
        else:
            self.last_fetch_failed = False
            if published_keys != self._published_keys:
                self._published_keys, self.key_set = published_keys, import_usable_keys(published_keys)
        self._fetched_at = time.monotonic()
