"""Encode operation paths, and find the other operations that a tool's path arguments could reach."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, product
from urllib.parse import quote

from gateway.common.jsontext import format_scalar
from gateway.openapi.operations import Operation
from gateway.openapi.source import Json, OpenApiDocument, as_list
from gateway.openapi.text import to_snake_case
from gateway.tools.routes import Route, has_route_conflict, parse_route
from gateway.tools.spec import PLACEHOLDER, is_plain_path

MAX_PATH_EXPANSIONS = 50

_FILE_PATH = re.compile(r"((file|dir|folder|object|full|tree)_?)?path|dir")
_GIT_REF_NAME = re.compile(r"ref|basehead|(branch|ref)_name|branch")


def encode_path(path: str) -> str:
    """Percent-encode the literal parts of `path`.

    `?` is left unencoded for catalog validation to reject, because `%3F` would identify another resource.
    """
    parts = PLACEHOLDER.split(path)
    return "".join(
        f"{{{part}}}" if index % 2 else quote(part, safe="/%!$&'()*+,;=:@?{}")
        for index, part in enumerate(parts)
    )


def infer_slash_handling(path: str, parameter: Json) -> str | None:
    """Return the argument's `slashes` setting, or None unless its values appear to contain `/`."""
    name, description = parameter["name"], str(parameter.get("description")).lower()
    snake_name = to_snake_case(name)
    flags = (name.endswith("+"), parameter.get("x-multi-segment"), parameter.get("allowReserved"))
    if True in flags or _FILE_PATH.fullmatch(snake_name):
        can_keep = True in flags or path.endswith(f"{{{name}}}")
        return "keep" if can_keep and not re.search("url.?encoded", description) else "encode"
    is_tag = snake_name in ("tag", "tag_name") and "/repo" in path
    return "encode" if is_tag or _GIT_REF_NAME.fullmatch(snake_name) else None


class RouteIndex:
    """The routes of all operations in a document, from which each tool's `other_paths` is computed.

    Without `other_paths`, /users/{name} could reach /users/export even if that is not in the catalog.
    """

    def __init__(self, source: OpenApiDocument, operations: Sequence[Operation]) -> None:
        self._routes = {
            parse_route(operation.method, path): (operation.path, path)
            for operation in operations
            for path in map(encode_path, _expand_enum_placeholders(source, operation))
            if is_plain_path(path)
        }

    def find_other_paths(self, operation: Operation, multi_segment_names: Sequence[str]) -> list[str]:
        """Return the paths of other operations that the path arguments of `operation` could match.

        `multi_segment_names` are the placeholders whose values may contain `/`.
        """
        own_route = parse_route(operation.method, encode_path(operation.path))
        multi_segment_indexes = [
            index
            for index, segment in enumerate(operation.path.split("/"), 1)
            if any(f"{{{name}}}" in segment for name in multi_segment_names)
        ]

        def can_reach(route: Route) -> bool:
            if has_route_conflict(own_route, route) and not _is_split_form(own_route, route):
                return True
            return any(_can_match_longer_route(own_route, route, index) for index in multi_segment_indexes)

        routes = self._routes.items()
        return [path for route, (template, path) in routes if template != operation.path and can_reach(route)]


def _expand_enum_placeholders(source: OpenApiDocument, operation: Operation) -> Iterator[str]:
    """Yield the operation's path for each combination of enum values of its partial-segment placeholders.

    /{ref}.{format} yields /{ref}.diff and /{ref}.patch, so the ref `v1.0` does not conflict with it.
    """
    choices: dict[str, list[str]] = {}
    for parameter in map(source.resolve_or_ignore, as_list(operation.spec.get("parameters"))):
        placeholder = f"{{{parameter.get('name')}}}"
        if parameter.get("in") == "path" and placeholder not in operation.path.split("/"):
            enum = as_list(source.flatten(parameter.get("schema")).get("enum"))
            choices[placeholder] = [quote(format_scalar(value), safe="") for value in enum] or [placeholder]
    combinations = list(islice(product(*choices.values()), MAX_PATH_EXPANSIONS + 1))
    for values in combinations if len(combinations) <= MAX_PATH_EXPANSIONS else [tuple(choices)]:
        path = operation.path
        for placeholder, value in zip(choices, values, strict=True):
            path = path.replace(placeholder, value)
        yield path


def _is_split_form(own_route: Route, other_route: Route) -> bool:
    """Return whether `other_route` only splits a placeholder, as {base}...{head} splits {basehead}."""
    return all(
        a == b or re.fullmatch(r"\{\}([^\w{}]*\{\})+", b) for a, b in zip(own_route, other_route, strict=True)
    )


def _can_match_longer_route(own_route: Route, other_route: Route, segment_index: int) -> bool:
    """Return whether `own_route` can match `other_route` if the value at `segment_index` contains `/`."""
    extra_count = len(other_route) - len(own_route)
    if extra_count <= 0 or own_route[0] != other_route[0] or segment_index >= len(own_route):
        return False
    expanded_route = own_route[:segment_index] + ("{}",) * (extra_count + 1) + own_route[segment_index + 1 :]
    return all(a == b or "{}" in a or "{}" in b for a, b in zip(expanded_route, other_route, strict=True))
