"""Reads a client's registration from Hydra's admin API.

A lookup applies to a token only if it started after the token was first seen. Otherwise a client could be
cached with an approved redirect URI, change that URI, and receive a token at its own address. So each new
token causes one lookup, whose result is cached for that token. Only an unverified result is read again.
"""

import asyncio
import re
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import aiohttp
from cachetools import LRUCache
from msgspec.structs import replace

from gateway.auth.caller import Caller, Registration
from gateway.auth.hydra_admin import LINK_FIELDS, HydraAdmin, HydraClient
from gateway.auth.issuer_client import IssuerError, SingleFlight
from gateway.telemetry.log import warn_throttled

MAX_CACHE_ENTRIES = 16_384
"""The capacity of each of the two caches, by token and by client."""
MAX_IN_FLIGHT = 32
LOOKUP_TIMEOUT_SECONDS = 5
MAX_CONTACTS = 5
MAX_TEXT_LENGTH = 256

_QUERY_OR_FRAGMENT = re.compile(r"(?<=[?#]).+", re.DOTALL)


class _ListLimit(NamedTuple):
    item_count: int
    character_count: int


# Anyone can register a list of any size. These limits bound it for the caches and the state store alike.
REDIRECT_URI_LIMIT = _ListLimit(50, 4096)
_OVERFLOW_URI_LIMIT = _ListLimit(150, 8192)
_GRANT_TYPE_LIMIT = _ListLimit(10, 512)


def convert_to_registration(client: HydraClient) -> Registration:
    uris = client.redirect_uris or []
    return _intern_registration(
        _truncate_list(uris, REDIRECT_URI_LIMIT),
        _truncate_list(client.grant_types or ["authorization_code"], _GRANT_TYPE_LIMIT),
        client.is_verified,
        (client.client_name or "")[:MAX_TEXT_LENGTH],
        tuple(contact[:MAX_TEXT_LENGTH] for contact in (client.contacts or [])[:MAX_CONTACTS]),
        tuple((name, link[:MAX_TEXT_LENGTH]) for name in LINK_FIELDS if (link := getattr(client, name))),
        _get_overflow_uris(uris),
    )


def _count_within_limit(items: list[str], limit: _ListLimit) -> int:
    """Return the length of the longest prefix of `items` that is within `limit`."""
    totals = accumulate(map(len, items[: limit.item_count]))
    return sum(total <= limit.character_count for total in totals)


def _truncate_list(items: list[str], limit: _ListLimit) -> tuple[str, ...]:
    """Replace the items that exceed `limit` with one placeholder that no approval matches."""
    count = _count_within_limit(items, limit)
    return tuple(items) if count == len(items) else (*items[:count], f"({len(items) - count} more)")


def _get_overflow_uris(uris: list[str]) -> tuple[str, ...] | None:
    """Return the value of `Registration.overflow_uris`. A denial ignores a URI's query and fragment."""
    overflow = uris[_count_within_limit(uris, REDIRECT_URI_LIMIT) :]
    if len(overflow) > _OVERFLOW_URI_LIMIT.item_count:
        return None
    overflow = [_QUERY_OR_FRAGMENT.sub("", uri) for uri in overflow]
    return tuple(overflow) if _count_within_limit(overflow, _OVERFLOW_URI_LIMIT) == len(overflow) else None


@lru_cache(maxsize=256)  # The users of one connector have equal registrations, and can share one object.
def _intern_registration(
    uris: tuple[str, ...],
    grants: tuple[str, ...],
    verified: bool,
    name: str,
    contacts: tuple[str, ...],
    links: tuple[tuple[str, str], ...],
    overflow_uris: tuple[str, ...] | None,
) -> Registration:
    return Registration(uris, grants, verified, name or None, contacts, dict(links), overflow_uris)


def is_unverified(registration: Registration | None) -> bool:
    """Return whether `registration` has redirect URIs that are not verified. An API key has none."""
    return bool(registration and registration.redirect_uris and not registration.verified)


class RegistrationCache:
    def __init__(self, session: aiohttp.ClientSession, admin_url: str) -> None:
        self._admin = HydraAdmin(session, admin_url)
        self._admin_url = admin_url
        self._by_token = LRUCache[bytes, Registration | None](MAX_CACHE_ENTRIES)
        self._by_client = LRUCache[str, Registration | None](MAX_CACHE_ENTRIES)
        self._single_flight = SingleFlight[Registration | None]()
        self._slots = asyncio.Semaphore(MAX_IN_FLIGHT)

    async def attach_registration(self, caller: Caller) -> Caller:
        """Return `caller` with its registration. On failure, set `lookup_failed` and use the cached one."""
        try:
            return replace(caller, registration=await self._get_registration_for_token(caller))
        except IssuerError as error:
            warn_throttled("issuer_unavailable", "registrations", detail=str(error))
            return replace(caller, registration=self._by_client.get(caller.client_id), lookup_failed=True)

    async def _get_registration_for_token(self, caller: Caller) -> Registration | None:
        key = caller.client_id.encode()
        if is_unverified(self._by_token.get(caller.digest)):
            # Adoption must apply to existing tokens. Any other change, or a failure, keeps the cached result.
            with suppress(IssuerError):
                latest = await self._single_flight.join(
                    key, lambda: self._fetch_registration(caller.client_id)
                )
                if latest and latest.verified:
                    self._by_token[caller.digest] = latest
        if caller.digest not in self._by_token and key in self._single_flight.tasks:
            # That lookup may have started before this token was issued, so its result is not used.
            await asyncio.wait([self._single_flight.tasks[key]])
        if caller.digest not in self._by_token:
            self._by_token[caller.digest] = await self._single_flight.join(
                key, lambda: self._fetch_registration(caller.client_id)
            )
        return self._by_token[caller.digest]

    async def _fetch_registration(self, client_id: str) -> Registration | None:
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS), self._slots:
                client = await self._admin.fetch_client(client_id)
        except TimeoutError:
            raise IssuerError(
                f"{self._admin_url} did not respond within {LOOKUP_TIMEOUT_SECONDS} s"
            ) from None
        registration = self._by_client[client_id] = convert_to_registration(client) if client else None
        return registration
