"""Finds the selectors that match an identity, in time that is independent of the selector count."""

import re
import weakref
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import product
from typing import TYPE_CHECKING

from gateway.auth.caller import Identity, Registration
from gateway.common.model import normalize_boolean_text
from gateway.policy.redirects import canonicalize_uri, find_ineligibility_reason, remove_loopback_port

if TYPE_CHECKING:
    from gateway.policy.selector import ClientSelector

_HOST_POSITION = 2  # In `url.split("/")`.
_SEARCH_CACHE_SIZE = 1024
# In an approval, * must not match a dot segment or a delimiter, which would resolve to another URL.
_PLAIN_SEGMENT = re.compile(r"(?!(\.|%2e){1,2}(;|$))((?!%2f|%5c)[^?#\\\s])+", re.IGNORECASE)


def _split_segments(url: str) -> list[str]:
    segments = url.split("/")
    # A private scheme's URI may have no host, as in com.example:/callback.
    return segments if len(segments) > _HOST_POSITION else [*segments, "/", "/"]


class _UrlPatternIndex:
    """Maps URL patterns, in which * matches one path segment, to selector indexes."""

    def __init__(self) -> None:
        self._selectors: dict[tuple[str, ...], list[tuple[int, str | None]]] = defaultdict(list)
        """By a pattern's segments: its selector index and, for an approval, its host as written."""
        self.wildcard_positions: dict[int, set[tuple[int, ...]]] = defaultdict(set)
        """By segment count: the distinct tuples of positions at which a pattern has a *."""

    def add_pattern(self, pattern: str, index: int, *, is_approval: bool) -> None:
        segments = _split_segments(pattern)
        host = segments[_HOST_POSITION]
        segments[_HOST_POSITION] = host.lower()
        self._selectors[tuple(segments)].append((index, host if is_approval else None))
        positions = tuple(position for position, segment in enumerate(segments) if segment == "*")
        self.wildcard_positions[len(segments)].add(positions)

    def find_matches(self, url: str) -> Iterator[int]:
        """Yield the index of each match. An approval matches its host only as written or in lower case."""
        segments = _split_segments(url)
        for positions in self.wildcard_positions.get(len(segments), ()):
            # Look up the host in lower case. Otherwise an upper-case letter would bypass a denial.
            masked_segments, host = segments.copy(), segments[_HOST_POSITION]
            masked_segments[_HOST_POSITION] = host.lower()
            for position in positions:
                masked_segments[position] = "*"
            for index, approved_host in self._selectors.get(tuple(masked_segments), ()):
                if approved_host is None or (
                    host in (approved_host, masked_segments[_HOST_POSITION])
                    and all(_PLAIN_SEGMENT.fullmatch(segments[position]) for position in positions)
                ):
                    yield index


class SelectorIndex:
    def __init__(
        self,
        selectors: Sequence["ClientSelector"],
        approval_indexes: Container[int] = (),
        implied_indexes: Mapping[int, Sequence[int]] | None = None,
    ) -> None:
        """`approval_indexes` identify the selectors that grant access, which match more strictly.

        `implied_indexes` maps a selector's index to those of the `connector` selectors that match with it.
        """
        self._implied_indexes = implied_indexes
        self._indexes_by_id: dict[str, list[int]] = defaultdict(list)
        self._id_patterns = _UrlPatternIndex()
        self._approved_uris, self._unapproved_uris = _UrlPatternIndex(), _UrlPatternIndex()
        self._unapproved_uri_indexes: set[int] = set()
        self._indexes_by_claims: dict[tuple[str, ...], dict[tuple[str, ...], list[int]]] = defaultdict(dict)
        """Selector indexes by claim paths, then by claim values."""
        self._values_by_claim_path: dict[str, set[str]] = defaultdict(set)
        """The values that at least one selector requires."""
        self._narrowed_selectors = {
            index: selector
            for index, selector in enumerate(selectors)
            if selector.workspaces or selector.subjects
        }
        self._has_redirect_uris = any(selector.kind == "redirect_uris" for selector in selectors)
        for index, selector in enumerate(selectors):
            self._add_selector(index, selector, is_approval=index in approval_indexes)
        self.claim_paths = frozenset(self._values_by_claim_path)
        # Cached because all users of one connector have the same id, or the same redirect URIs.
        proxy = weakref.proxy(self)  # A cycle would leave each replaced index to a garbage collection.
        self._search_id_cached = lru_cache(_SEARCH_CACHE_SIZE)(partial(SelectorIndex._search_id, proxy))
        self._search_uris_cached = lru_cache(_SEARCH_CACHE_SIZE)(partial(SelectorIndex._search_uris, proxy))

    def _add_selector(self, index: int, selector: "ClientSelector", *, is_approval: bool) -> None:
        if selector.kind == "id":
            self._indexes_by_id[selector.values[0]].append(index)
        elif selector.kind == "id_pattern":
            self._id_patterns.add_pattern(selector.values[0], index, is_approval=is_approval)
        elif selector.kind == "claims":
            for values in {selector.values, tuple(map(normalize_boolean_text, selector.values))}:
                self._indexes_by_claims[selector.claim_paths].setdefault(values, []).append(index)
            for path, value in zip(selector.claim_paths, selector.values, strict=True):
                self._values_by_claim_path[path] |= {value, normalize_boolean_text(value)}
        for uri in selector.values if selector.kind == "redirect_uris" else ():
            if is_approval:
                self._approved_uris.add_pattern(remove_loopback_port(uri), index, is_approval=True)
            else:
                self._unapproved_uris.add_pattern(canonicalize_uri(uri), index, is_approval=False)
                self._unapproved_uri_indexes.add(index)

    def find_matches(self, identity: Identity) -> Sequence[int]:
        """Return the indexes of the selectors that match `identity`, in ascending order."""
        return self.apply_only_for(self.find_candidates(identity), identity)

    def find_candidates(self, identity: Identity) -> Sequence[int]:
        """Return the result of `find_matches` as if no selector had `only_for`."""
        indexes: Sequence[int] = self._indexes_by_id.get(identity.client_id, ())
        if self._id_patterns.wildcard_positions and "/" in identity.client_id:
            indexes = self._search_id_cached(identity.client_id)
        if identity.claims:
            indexes = sorted({*indexes, *self._search_claims(identity.claims)})
        if identity.registration and self._has_redirect_uris:
            approved, unapproved = self._search_uris_cached(identity.registration.redirect_uris)
            if (overflow_uris := identity.registration.overflow_uris) is None:
                unapproved = self._unapproved_uri_indexes  # Fail closed: any may list a discarded URI.
            elif overflow_uris:
                unapproved = unapproved | self._search_uris_cached(overflow_uris)[1]
            is_eligible = identity.kind == "user" and not find_ineligibility_reason(identity.registration)
            indexes = sorted({*indexes, *unapproved, *(approved if is_eligible else ())})
        if implied := self._implied_indexes:
            indexes = sorted({*indexes, *(other for index in indexes for other in implied.get(index, ()))})
        return indexes

    def apply_only_for(self, indexes: Sequence[int], identity: Identity) -> Sequence[int]:
        if narrowed := self._narrowed_selectors:
            return [
                index
                for index in indexes
                if index not in narrowed or narrowed[index].matches_only_for(identity)
            ]
        return indexes

    def find_covering_approvals(self, uris: tuple[str, ...]) -> set[int]:
        """Return the indexes of the approvals that list all of `uris`."""
        approval_sets = self.find_approvals_by_uri(Registration(uris)).values()
        return set.intersection(*approval_sets) if approval_sets else set()

    def find_approvals_by_uri(self, registration: Registration) -> dict[str, set[int]]:
        """Return, for each redirect URI of `registration`, the indexes of the approvals that list it."""
        return {
            uri: set(self._approved_uris.find_matches(remove_loopback_port(uri)))
            for uri in registration.redirect_uris
        }

    def _search_id(self, client_id: str) -> Sequence[int]:
        """Return the indexes of the `id` and `id_pattern` selectors that match `client_id`."""
        return sorted({*self._indexes_by_id.get(client_id, ()), *self._id_patterns.find_matches(client_id)})

    def _search_uris(self, uris: tuple[str, ...]) -> tuple[set[int], set[int]]:
        """Return the indexes of the approvals that list all `uris`, and of other selectors that list any."""
        canonical_uris = map(canonicalize_uri, uris) if self._unapproved_uris.wildcard_positions else ()
        unapproved = {index for uri in canonical_uris for index in self._unapproved_uris.find_matches(uri)}
        return self.find_covering_approvals(uris), unapproved

    def _search_claims(self, claims: dict[str, list[str]]) -> list[int]:
        indexes: list[int] = []
        for paths, indexes_by_values in self._indexes_by_claims.items():
            # Try only values that a selector requires. Long claim lists would give millions of combinations.
            candidates = [
                self._values_by_claim_path[path].intersection(claims.get(path, ())) for path in paths
            ]
            for values in product(*candidates):
                indexes += indexes_by_values.get(values, ())
        return indexes
