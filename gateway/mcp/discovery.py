"""The responses to every method except `tools/call`. Each result is encoded once and cached."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec import Raw

from gateway.common import jsontext
from gateway.mcp.messages import Request
from gateway.mcp.responses import SERVER_INFO, Chunks, encode_members, encode_result
from gateway.mcp.revisions import HANDSHAKE_REVISIONS, LATEST_HANDSHAKE_REVISION, REVISIONS

Scopes = frozenset[str]

PAGE_SIZE = 200
RESULT_INSTRUCTIONS = (
    'Every result has a "mode". "live" is the real data of the user\'s workspace. "sample" is fictional data '
    'that shows what the tools can do, and is not the user\'s own; its "notice" and "cta" say how to get '
    'live data. The "fields" argument keeps only the named paths of each row, which makes a list far '
    'smaller. A result with "next_call" has more rows, and those are the arguments that get them. '
    '"where", "search", "sort" and "group_by" read all pages, so one call finds, ranks or counts rows. '
    'All "where" conditions must hold. A field is a dotted path, and a date may be 2026-12 or 2026-12-31. '
    '"search" needs every word in a row\'s text. "group_by" takes a date field with :day, :week or :month. '
    '"total" then counts the matches, and the answer is partial if "scan.complete" is false.'
)

# Private, because the list depends on the caller, and a shared cache would serve it to a denied client.
_CACHE_HINTS = {"ttlMs": 300_000, "cacheScope": "private"}
_LIST_SUFFIX = {False: b"", True: b"," + encode_members(_CACHE_HINTS)}


class DiscoveryHandler:
    def __init__(self, tools: Sequence[tuple[dict[str, Any], Scopes]], instructions: str | None) -> None:
        """Take `tools` as pairs of a `tools/list` definition and the scopes that the tool requires."""
        common_members = {
            "capabilities": {"tools": {}},
            "instructions": f"{instructions or ''} {RESULT_INSTRUCTIONS}".strip(),
        }
        self._initialize_results = {
            name: encode_members({"protocolVersion": name, "serverInfo": SERVER_INFO, **common_members})
            for name in HANDSHAKE_REVISIONS
        }
        self._static_results = {
            "server/discover": encode_members(
                {"supportedVersions": list(REVISIONS), **common_members, **_CACHE_HINTS}
            ),
            "ping": b"",
            # Some clients call these unadvertised methods, and treat an error as a failed connection.
            "resources/list": encode_members({"resources": []}),
            "resources/templates/list": encode_members({"resourceTemplates": []}),
            "prompts/list": encode_members({"prompts": []}),
        }
        self._tools = [
            (definition["name"], Raw(jsontext.encode(definition)), scopes) for definition, scopes in tools
        ]
        self._tool_names = {name for name, _, _ in self._tools}
        self._tool_scopes = Scopes().union(*(scopes for _, scopes in tools))
        self._encode_cached_page = lru_cache(maxsize=32)(self._encode_page)

    def build_response(
        self, request: Request, allowed_scopes: Scopes | None, token_scopes: Scopes | None
    ) -> Chunks:
        """Return the encoded response. `tools/list` is filtered by each scope set that is not None.

        `allowed_scopes` comes from the policy. `token_scopes` is given only if the client cannot request
        more.
        """
        if request.method == "tools/list":
            cursor = request.params.get("cursor")
            if cursor is not None and not (isinstance(cursor, str) and cursor in self._tool_names):
                raise request.create_params_error("Unknown cursor. List the tools again without one.")
            # A token with no tool's scope gets every tool, because an empty list would hide the cause.
            page = self._encode_cached_page(
                cursor, allowed_scopes, token_scopes and token_scopes & self._tool_scopes
            )
            return encode_result(request, page, _LIST_SUFFIX[request.revision.is_modern])
        if request.method == "initialize":
            requested_version = str(request.params.get("protocolVersion"))
            results = self._initialize_results
            return encode_result(
                request, results.get(requested_version) or results[LATEST_HANDSHAKE_REVISION.name]
            )
        return encode_result(request, self._static_results[request.method])

    def _encode_page(
        self, cursor: str | None, allowed_scopes: Scopes | None, token_scopes: Scopes | None
    ) -> bytes:
        """Encode one page. `cursor` names its first tool, so it is valid across workers and most reloads."""
        start = next((index for index, tool in enumerate(self._tools) if tool[0] == cursor), 0)
        visible_tools = [
            (name, definition)
            for name, definition, required_scopes in self._tools[start:]
            if (allowed_scopes is None or required_scopes <= allowed_scopes)
            and (not token_scopes or required_scopes <= token_scopes)
        ]
        pagination = {"nextCursor": visible_tools[PAGE_SIZE][0]} if len(visible_tools) > PAGE_SIZE else {}
        return encode_members(
            {"tools": [definition for _, definition in visible_tools[:PAGE_SIZE]], **pagination}
        )
