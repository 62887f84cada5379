"""Selects or removes dotted paths within rows. A path applies to each item of a list.

A value may be `Raw`, decoded, or partly decoded. It is never mutated.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, cast

from gateway.common.jsontext import decode_level

MAX_PATH_DOTS = 10
"""The limit for a path in a call's arguments."""

PathTree = dict[str, "PathTree | None"]
"""Maps each key to its subtree, or to None where a path ends."""


@lru_cache(maxsize=1024)
def build_path_tree(paths: frozenset[str]) -> PathTree:
    """Build the tree of `paths`. A key may contain dots, so `a.b` is both one key and `b` within `a`."""
    suffixes_by_key: dict[str, set[str]] = {}
    for path in paths:
        for dot_index in (index for index, character in enumerate(path) if character == "."):
            suffixes_by_key.setdefault(path[:dot_index], set()).add(path[dot_index + 1 :])
    return {
        key: build_path_tree(frozenset(suffixes)) for key, suffixes in suffixes_by_key.items()
    } | dict.fromkeys(paths)


def remove_fields_at_any_depth(value: Any, tree: PathTree, partial_matches: Sequence[PathTree] = ()) -> Any:
    """Remove the paths of `tree` from `value`, matching them from any depth.

    `partial_matches` are the subtrees of the paths whose prefix matched an ancestor of `value`.
    """
    level = decode_level(value)
    if isinstance(level, list):
        return [remove_fields_at_any_depth(item, tree, partial_matches) for item in level]
    if level is None:
        return value
    remaining = {}
    for key, item in level.items():
        subtrees = [candidate[key] for candidate in (tree, *partial_matches) if key in candidate]
        if None not in subtrees:
            remaining[key] = remove_fields_at_any_depth(item, tree, cast(list[PathTree], subtrees))
    return remaining


def select_fields(value: Any, tree: PathTree) -> Any:
    level = decode_level(value)
    if isinstance(level, list):
        return [select_fields(item, tree) for item in level]
    if level is None:
        return value
    return {
        key: item if (subtree := tree[key]) is None else select_fields(item, subtree)
        for key, item in level.items()
        if key in tree
    }


def get_rows(body: Any, key: str) -> Any:
    """Return `body[key]`, which is a list of rows or one row, or `body` if it has no such key."""
    return body.get(key, body) if isinstance(body, dict) else body


def iter_field_paths(value: Any, prefix: str = "") -> Iterator[str]:
    """Yield every dotted path in a row or a list of rows."""
    level = decode_level(value)
    if isinstance(level, list):
        for item in level:
            yield from iter_field_paths(item, prefix)
    elif level:
        for key, item in level.items():
            yield prefix + key
            yield from iter_field_paths(item, f"{prefix}{key}.")


def iter_path_prefixes(path: str) -> Iterator[str]:
    """Yield `path` and its ancestors: `a.b.c`, `a.b`, `a`."""
    return (path.rsplit(".", split_count)[0] for split_count in range(path.count(".") + 1))


def is_within(path: str, parent: str) -> bool:
    return f"{path}.".startswith(f"{parent}.")


def has_path_overlap(first: str, second: str) -> bool:
    return is_within(first, second) or is_within(second, first)
