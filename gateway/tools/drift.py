"""Detects rows that no longer match the catalog. Under `hide`, a renamed field is no longer served."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from gateway.common.jsontext import decode_level
from gateway.tools.catalog import GATEWAY_FIELDS, Tool
from gateway.tools.fields import get_rows, is_within, iter_path_prefixes

MAX_COMPARED_ROWS = 20


class Drift(Struct, frozen=True):
    missing: list[str]
    """Paths that `returns`, `fields` or `hide` names, and that no row has."""
    unknown: list[str]
    """Paths that rows have and the catalog lacks. They can be data, such as the keys of a map."""
    unhidden: list[str]
    """Paths in `hide` that match nothing because they, or an ancestor, are in `missing`."""

    @property
    def is_likely_rename(self) -> bool:
        """Whether paths are both missing and unknown. Missing alone is common: many APIs omit nulls."""
        return bool(self.missing and self.unknown)


def detect_drift(tool: Tool, body: Any, hide: frozenset[str], *, is_tool_result: bool = False) -> Drift:
    """Compare `body` with the catalog. If `served`, `body` is a tool result, already filtered by `hide`."""
    if is_tool_result:
        body = {key: value for key, value in body.items() if key not in GATEWAY_FIELDS}
        body = body["data"] if tool.rows_key not in body and "data" in body else body
    rows = get_rows(body, tool.rows_key)
    paths_by_parent: dict[str, set[str]] = {}
    for parent, member_paths in _iter_objects(
        rows[:MAX_COMPARED_ROWS] if isinstance(rows, list) else rows, ""
    ):
        paths_by_parent.setdefault(parent, set()).update(member_paths)
    present_paths = set[str]().union(*paths_by_parent.values())
    declared_paths = tool.row_paths if is_tool_result else tool.api_paths
    referenced_paths = declared_paths & {
        parent for path in (*tool.spec.returns, *tool.fields, *hide) for parent in iter_path_prefixes(path)
    }
    if is_tool_result:
        referenced_paths = frozenset(
            path for path in referenced_paths if not any(is_within(path, hidden) for hidden in hide)
        )
    # A path under a null, an empty list or a missing parent is unobservable, so it is not reported.
    observed_paths = {parent for path in present_paths for parent in iter_path_prefixes(path)}
    missing = sorted(
        path for path in referenced_paths - observed_paths if path.rpartition(".")[0] in paths_by_parent
    )
    declared_parents = {"", *(path.rpartition(".")[0] for path in tool.api_paths)}
    unknown = sorted(
        path
        for parent in declared_parents & paths_by_parent.keys()
        for path in paths_by_parent[parent] - tool.api_paths
    )
    unhidden = sorted(path for path in hide if any(is_within(path, missing_path) for missing_path in missing))
    return Drift(missing, unknown, unhidden)


def _iter_objects(value: Any, path: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the path of each object in `value`, with the paths of its members."""
    level = decode_level(value)
    if isinstance(level, list):
        for item in level[:MAX_COMPARED_ROWS]:
            yield from _iter_objects(item, path)
    elif level is not None:
        members = {f"{path}.{key}" if path else key: item for key, item in level.items()}
        yield path, list(members)
        for member_path, item in members.items():
            yield from _iter_objects(item, member_path)
