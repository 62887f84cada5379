"""The supported protocol revisions and their features."""

from typing import NamedTuple


class Revision(NamedTuple):
    name: str
    is_modern: bool
    """Whether it has no handshake. Each request then sends its version, method and name in headers too."""
    allows_batches: bool
    methods: frozenset[str]


_EMPTY_LIST_METHODS = ("resources/list", "resources/templates/list", "prompts/list")
_HANDSHAKE_METHODS = frozenset({"initialize", "ping", "tools/list", "tools/call", *_EMPTY_LIST_METHODS})
_MODERN_METHODS = frozenset({"server/discover", "tools/list", "tools/call"})

REVISIONS = {
    revision.name: revision
    for revision in (
        Revision("2026-07-28", is_modern=True, allows_batches=False, methods=_MODERN_METHODS),
        Revision("2025-11-25", is_modern=False, allows_batches=False, methods=_HANDSHAKE_METHODS),
        Revision("2025-06-18", is_modern=False, allows_batches=False, methods=_HANDSHAKE_METHODS),
        Revision("2025-03-26", is_modern=False, allows_batches=True, methods=_HANDSHAKE_METHODS),
    )
}
HANDSHAKE_REVISIONS = {name: revision for name, revision in REVISIONS.items() if not revision.is_modern}
LATEST_REVISION = REVISIONS["2026-07-28"]
LATEST_HANDSHAKE_REVISION = REVISIONS["2025-11-25"]
DEFAULT_REVISION = REVISIONS["2025-03-26"]
"""The revision of a request that has no MCP-Protocol-Version header."""
