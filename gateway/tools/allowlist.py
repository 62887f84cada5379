"""Applies `hide` as an allowlist: a field is kept only if it is declared and not hidden.

Removing only the hidden paths would serve their values as soon as the API renamed or moved them.
"""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any, TypedDict, cast

from cachetools import LRUCache
from msgspec import Raw, ValidationError
from msgspec.json import Decoder

from gateway.common.jsontext import encode
from gateway.tools.fields import is_within, iter_path_prefixes
from gateway.tools.spec import ToolSpec

_Node = dict[str, "_Node"]
"""The allowed keys of an object, each with the allowed keys of its value."""

_PAGING_MEMBERS = ("total", "limit", "offset", "page")
_MAX_CACHED_ALLOWLISTS = 64
_CONTAINER_TYPES = frozenset({dict, list})
_EXACT_DECODER = Decoder(float_hook=Raw)


class Allowlist:
    """Keeps exactly the given dotted paths. A path does not allow the paths below it."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._root: _Node = {}
        nodes: dict[str, _Node] = {path: {} for path in sorted(paths, key=lambda path: path.count("."))}
        for path, node in nodes.items():
            # A key may contain dots, so the rest of `path` is a key of each of its ancestors.
            self._root[path] = node
            for ancestor in (nodes.keys() & iter_path_prefixes(path)) - {path}:
                nodes[ancestor][path[len(ancestor) + 1 :]] = node
        self._decoder = Decoder(_build_type(self._root, {}))

    def filter_value(self, value: Any) -> Any:
        """Return a decoded copy of `value` with only the allowed paths. Raise ValueError if not UTF-8."""
        json = encode(value)
        try:
            return self._decoder.decode(json)  # msgspec skips the unknown keys, at under half the cost.
        except ValidationError:  # `value` has a nested list, or a float, which only `Raw` preserves exactly.
            return _filter_decoded(_EXACT_DECODER.decode(json), self._root)


class DeclaredFields:
    """The paths that one tool's catalog entry and fixture declare."""

    def __init__(self, spec: ToolSpec, row_paths: Collection[str], envelope_paths: Iterable[str]) -> None:
        paging = spec.paging
        paging_paths = filter(None, (*_PAGING_MEMBERS, paging.next, paging.more, paging.total))
        self._rows_key = spec.rows
        self._row_paths = row_paths
        # A body without the rows key is itself a row.
        self._body_paths = {spec.rows, *row_paths, *envelope_paths}.union(
            *map(iter_path_prefixes, paging_paths)
        )
        self._allowlists = LRUCache[tuple[frozenset[str], bool, bool], Allowlist](_MAX_CACHED_ALLOWLISTS)

    def filter_body(self, body: Any, hide: frozenset[str]) -> Any:
        """Return `body` without the hidden and the undeclared fields."""
        is_object = isinstance(body, dict)
        key = (hide, is_object, is_object and isinstance(body.get(self._rows_key), list))
        if (allowlist := self._allowlists.get(key)) is None:
            allowlist = self._allowlists[key] = Allowlist(self._list_visible_paths(*key))
        return allowlist.filter_value(body)

    def _list_visible_paths(self, hide: frozenset[str], is_object: bool, has_row_list: bool) -> list[str]:
        """Return the declared paths that `hide` does not cover.

        Row boundaries are known only in a list of rows. Elsewhere, a hidden path matches at any depth.
        """

        def is_visible(path: str, *, at_any_depth: bool) -> bool:
            return not any(
                f".{hidden}." in f".{path}." if at_any_depth else is_within(path, hidden) for hidden in hide
            )

        is_visible_in_row = partial(is_visible, at_any_depth=is_object and not has_row_list)
        row_paths = list(filter(is_visible_in_row, self._row_paths))
        if not is_object:
            return row_paths
        return [
            *filter(is_visible_in_row, (f"{self._rows_key}.{path}" for path in row_paths)),
            *(path for path in self._body_paths if is_visible(path, at_any_depth=True)),
        ]


def _build_type(node: _Node, types_by_node_id: dict[int, Any]) -> Any:
    """Return the msgspec type of a scalar, of an object with the keys of `node`, or of a list of those."""
    node_id = id(node) if node else 0  # All leaves share one type.
    if node_id not in types_by_node_id:
        members = {key: _build_type(child, types_by_node_id) for key, child in node.items()}
        item: Any = cast(Any, TypedDict)("Object", members, total=False) | str | int | bool | None
        types_by_node_id[node_id] = item | list[item]
    return types_by_node_id[node_id]


def _filter_decoded(value: Any, node: _Node) -> Any:
    if type(value) is dict:
        return {
            key: _filter_decoded(item, node[key]) if type(item) in _CONTAINER_TYPES else item
            for key, item in value.items()
            if key in node
        }
    if type(value) is list and not _CONTAINER_TYPES.isdisjoint(map(type, value)):
        return [_filter_decoded(item, node) for item in value]
    return value
