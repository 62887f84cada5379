"""Derives connector ids.

An id in the policy matches POLICY_ID. The id of any other caller has a prefix and a colon, so the two cannot
collide: `known:claude`, `uri:acme.example~DIGEST` or `client:acme`.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256

from gateway.policy.redirects import get_uri_host, remove_loopback_port
from gateway.policy.selector import ClientSelector

POLICY_ID = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
UNLISTED_PREFIXES = KNOWN_PREFIX, URI_PREFIX, CLIENT_PREFIX = "known:", "uri:", "client:"
MAX_SLUG_LENGTH = 40
# 60 bits. A client chooses its id and URIs, and must not find any that give another connector's digest.
CALLER_DIGEST_LENGTH = 12
SELECTOR_DIGEST_LENGTH = 8

_PLAIN_CLIENT_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")
_SLUG_WORD = re.compile(r"[a-z0-9]+(?:[._][a-z0-9]+)*")
_BASE32_ALPHABET = "abcdefghijklmnopqrstuvwxyz234567"
_BASE32_PAIRS = [first + second for first in _BASE32_ALPHABET for second in _BASE32_ALPHABET]


def is_policy_id(connector_id: str) -> bool:
    return ":" not in connector_id


def create_slug(text: str) -> str:
    """Return a policy id that resembles `text`, or "" if it has no ASCII letter or digit."""
    words = _SLUG_WORD.findall(text.lower().removeprefix("https://").removeprefix("http://"))
    return "-".join(words)[:MAX_SLUG_LENGTH].rstrip("._-")


@lru_cache(maxsize=4096)
def derive_client_connector_id(client_id: str) -> str:
    if _PLAIN_CLIENT_ID.fullmatch(client_id):
        return f"{CLIENT_PREFIX}{client_id}"
    return f"{CLIENT_PREFIX}{create_slug(client_id)}~{_compute_digest([client_id], CALLER_DIGEST_LENGTH)}"


def derive_uri_connector_id(uris: Sequence[str]) -> str:
    distinct_uris = sorted(set(map(remove_loopback_port, uris)))
    slug = create_slug(get_uri_host(distinct_uris[0]) or distinct_uris[0])
    return f"{URI_PREFIX}{slug}~{_compute_digest(distinct_uris, CALLER_DIGEST_LENGTH)}"


def create_selector_slug(selector: ClientSelector) -> str:
    """Return a readable policy id for `selector`, which may equal another selector's."""
    value = min(selector.values)
    return create_slug(get_uri_host(value) or value if selector.kind == "redirect_uris" else value)


def derive_selector_id(selector: ClientSelector) -> str:
    """Return a policy id that depends only on the kind and the values of `selector`."""
    digest = _compute_digest(_list_selector_parts(selector), SELECTOR_DIGEST_LENGTH)
    return f"{create_selector_slug(selector)}-{digest}".lstrip("-")


def _list_selector_parts(selector: ClientSelector) -> tuple[str, ...]:
    values, paths = selector.values, selector.claim_paths
    return selector.kind, *sorted(set(map("{}={}".format, paths, values) if paths else values))


def assign_connector_ids(keyed_selectors: Sequence[tuple[str | None, ClientSelector]]) -> list[str]:
    """Return the id of each entry, given its `connector` key and its selector.

    An entry without the key joins a connector that has the same selector. Otherwise its id is its client id,
    if that is a valid and unused policy id, or else `derive_selector_id`.
    """
    keys_by_parts: dict[tuple[str, ...], str] = {}
    used_keys = set()
    for key, selector in () if all(key for key, _ in keyed_selectors) else keyed_selectors:
        if key and selector.kind != "connector":
            used_keys.add(key)
            parts = _list_selector_parts(selector)
            keys_by_parts[parts] = min(key, keys_by_parts.get(parts, key))

    def derive_id(selector: ClientSelector) -> str:
        if keys_by_parts and (key := keys_by_parts.get(_list_selector_parts(selector))):
            return key
        value = selector.values[0]
        is_usable = selector.kind == "id" and POLICY_ID.fullmatch(value) and value not in used_keys
        return value if is_usable else derive_selector_id(selector)

    return [key or derive_id(selector) for key, selector in keyed_selectors]


def _compute_digest(parts: Sequence[str], length: int) -> str:
    """Return the first `length` base32 characters, an even number up to 12. `base64.b32encode` is slower."""
    bits = int.from_bytes(sha256(ascii(list(parts)).encode()).digest()[:8])
    return "".join([_BASE32_PAIRS[bits >> shift & 1023] for shift in range(54, 54 - 5 * length, -10)])
