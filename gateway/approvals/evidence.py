"""What an approver should know about a connector before deciding."""

import re
from collections import Counter
from functools import lru_cache
from itertools import islice

from gateway.approvals import formatters
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.common.folding import fold_text
from gateway.policy.engine import Policy
from gateway.policy.redirects import find_ineligibility_reason, get_uri_host, is_native_uri

NATIVE_WARNING = (
    "It signs in through a loopback address or a private scheme, which any program on a user's machine can "
    "use. An approval covers every such program."
)

_FIRST_PATH_POSITION = 3  # In `uri.split("/")`.
_MAX_COMPARED_ROWS = 200  # One host can have a connector for each user.
_WORD = re.compile(r"[^\W_]+")
_GENERATED_SEGMENT = re.compile(r"(?=.*[0-9].*[0-9])[\w-]{8,}|[0-9]{3,}")


def list_warnings(connectors: ConnectorList, row: ConnectorRow) -> list[str]:
    if row.state == "approved" or not row.seen:
        return []
    caller, policy = row.seen.caller, connectors.policy.base
    warnings = formatters.format_near_misses(policy, caller)
    uris = caller.registration.redirect_uris if caller.registration else ()
    if (
        caller.registration
        and uris
        and not warnings
        and (reason := find_ineligibility_reason(caller.registration))
    ):
        warnings.append(f"No approval of redirect URIs can cover it: {reason}.")
    warnings += (
        f"It registered {uri}. In the policy that * would match any path segment."
        for uri in uris
        if "*" in uri
    )
    if row.state == "pending" and needs_native_approval(row):
        warnings.append(NATIVE_WARNING)
    if not row.name and not any(entry.state == "approved" for entry in row.entries.values()):
        for name in dict.fromkeys(
            filter(None, (caller.registration.name if caller.registration else None, row.seen.name))
        ):
            if imitated_name := find_imitated_name(policy, name):
                warnings.append(
                    f"It calls itself {name!r}, but it lacks the id and the URIs of {imitated_name!r}."
                )
                break
    return warnings


def needs_native_approval(row: ConnectorRow) -> bool:
    return any(
        is_native_uri(uri) for each in row.selectors if each.kind == "redirect_uris" for uri in each.values
    )


def suggest_pattern(connectors: ConnectorList, row: ConnectorRow) -> str | None:
    """Return a pattern for the row's redirect URI, if one of its path segments seems to differ by user."""
    if (
        row.known
        or "*" in "".join(row.redirect_uris)
        or not any(selector.kind == "redirect_uris" for selector in row.selectors)
    ):
        return None
    for uri in row.redirect_uris:
        if "?" in uri:
            continue
        others = (each for each in connectors.find_rows_at_host(get_uri_host(uri)) if not each.known)
        compared_rows = islice(others, _MAX_COMPARED_ROWS)
        other_uris = {other for each in compared_rows for other in each.redirect_uris if other != uri}
        patterns = _list_patterns(uri)
        counts = Counter(
            pattern for other in other_uris for pattern in _list_patterns(other) if pattern in patterns
        )
        generated = (
            pattern for pattern, segment in patterns.items() if _GENERATED_SEGMENT.fullmatch(segment)
        )
        if pattern := next(generated, None) or max(counts, key=counts.__getitem__, default=None):
            return pattern
    return None


def _list_patterns(uri: str) -> dict[str, str]:
    """Return `uri` with each path segment in turn replaced by *, and that segment. The last comes first."""
    segments = uri.split("/")
    return {
        "/".join([*segments[:position], "*", *segments[position + 1 :]]): segments[position]
        for position in reversed(range(_FIRST_PATH_POSITION, len(segments)))
    }


def find_imitated_name(policy: Policy, name: str) -> str | None:
    """Return the approved or known name that `name` equals, has as a word, or imitates with homoglyphs."""
    words = _WORD.findall(fold_text(name))
    joined_words, names = "".join(words), _index_trusted_names(policy)
    if trusted_name := next((names[word] for word in (joined_words, *words) if word in names), None):
        return trusted_name
    if joined_words.isascii() or not any(map(str.isascii, joined_words)):
        return None
    homoglyph_pattern = re.compile("".join(letter if letter.isascii() else "." for letter in joined_words))
    return next(
        (names[folded_name] for folded_name in names if homoglyph_pattern.fullmatch(folded_name)), None
    )


@lru_cache(maxsize=1)
def _index_trusted_names(policy: Policy) -> dict[str, str]:
    names = [entry.name for entry in policy.file.clients if entry.name and entry.state == "approved"]
    names += (
        known.name
        for known in policy.context.known_connectors.by_id.values()
        if policy.context.reads_registrations
    )
    return {key: name for name in reversed(names) if (key := "".join(_WORD.findall(fold_text(name))))}
