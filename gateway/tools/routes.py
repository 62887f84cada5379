"""Prevents path arguments from producing the path of another operation, whose scope the caller may lack."""

import fnmatch
import glob
import re
from collections.abc import Collection, Iterable, Mapping
from urllib.parse import unquote

from gateway.common.jsontext import format_scalar
from gateway.tools.spec import PLACEHOLDER, ToolSpec

Route = tuple[str, ...]
"""The method, then each segment of the path, with `{}` for an argument."""

_PATH_PARAMETERS = re.compile(r";[^/]*")  # Some servers drop these before they route.
_PLAIN_PATH = re.compile(r"(?:[/A-Za-z0-9._~!$&'()*+,=:@-]|%(?!2[Ff])[0-9A-Fa-f]{2})+")
_MAX_EXPANSIONS = 100


def parse_route(method: str, path: str) -> Route:
    return (method, *_normalize_path(PLACEHOLDER.sub("{}", path)).split("/"))


def build_route_table(specs: Iterable[ToolSpec]) -> dict[Route, set[Route]]:
    """Map each route of `specs` to its expansions, with the values of each path `enum` filled in."""
    routes: dict[Route, set[Route]] = {}
    for spec in specs:
        paths = [spec.path]
        for name, argument in spec.arguments.items():
            values = argument.json_schema.get("enum", ()) if spec.get_location(name) == "path" else ()
            if 0 < len(values) * len(paths) <= _MAX_EXPANSIONS:
                placeholder = f"{{{spec.get_wire_name(name)}}}"
                paths = [
                    path.replace(placeholder, format_scalar(value)) for path in paths for value in values
                ]
        expansions = routes.setdefault(parse_route(spec.method, spec.path), set())
        expansions.update(parse_route(spec.method, path) for path in paths)
    return routes


class RouteConflicts:
    """Matches the paths of the other operations that a tool's path arguments could produce."""

    def __init__(self, spec: ToolSpec, routes: Mapping[Route, Collection[Route]]) -> None:
        own_route = parse_route(spec.method, spec.path)
        all_routes = {
            **routes,
            **{(route := parse_route(spec.method, path)): [route] for path in spec.other_paths},
        }
        multi_segment_placeholders = [
            f"{{{spec.get_wire_name(name)}}}" for name, argument in spec.arguments.items() if argument.slashes
        ]
        prefix_length = min(
            (spec.path[: spec.path.index(name)].count("/") + 1 for name in multi_segment_placeholders),
            default=0,
        )
        patterns = [
            _translate_to_regex("/".join(expansion[1:]))
            for other, expansions in all_routes.items()
            if has_route_conflict(own_route, other)
            or (
                prefix_length
                and len(other) > len(own_route)
                and _has_compatible_segments(own_route[:prefix_length], other)
            )
            for expansion in expansions
        ]
        self._pattern = re.compile("|".join(patterns)) if patterns else None

    def matches_path(self, path: str) -> bool:
        return bool(
            self._pattern and self._pattern.fullmatch(_PATH_PARAMETERS.sub("", _normalize_path(path)))
        )


class PathTemplate:
    """Extracts a tool's path arguments from a raw path."""

    def __init__(self, spec: ToolSpec) -> None:
        names_by_wire_name = {
            spec.get_wire_name(name): name for name in spec.arguments if spec.get_location(name) == "path"
        }
        prefix, *parts = PLACEHOLDER.split(spec.path)
        self._names = [names_by_wire_name[wire_name] for wire_name in parts[::2]]
        pattern = re.escape(prefix)
        for position, (name, literal) in enumerate(zip(self._names, parts[1::2], strict=True), 1):
            character_class = "." if spec.arguments[name].slashes == "keep" else "[^/]"
            anchor = "$" if position == len(self._names) else ""
            pattern += (
                f"(?>({character_class}+?){re.escape(literal)}{anchor})"  # An atomic group never backtracks.
            )
        self._pattern = re.compile(pattern)

    def extract_arguments(self, path: str) -> dict[str, str] | None:
        match = self._pattern.fullmatch(path)
        if match and _PLAIN_PATH.fullmatch(path) and "\ufffd" not in unquote(path):
            return dict(zip(self._names, map(unquote, match.groups()), strict=True))
        return None


def _normalize_path(path: str) -> str:
    """Ignore percent-encoding, case and a trailing slash, as many routers do."""
    return unquote(path).lower().rstrip("/")


def _translate_to_regex(template: str) -> str:
    """Use fnmatch, whose regexes never backtrack. A naive one for `{}-{}-{}.json` can take minutes."""
    return fnmatch.translate(glob.escape(template).replace("{}", "?*"))


def _has_compatible_segments(route: Route, other: Route) -> bool:
    """Return whether each pair of segments could be equal, up to the length of the shorter route."""
    pairs = zip(route, other, strict=False)
    return all(
        segment == other_segment or "{}" in segment or "{}" in other_segment
        for segment, other_segment in pairs
    )


def has_route_conflict(route: Route, other: Route) -> bool:
    """Return whether `other` has a literal where `route` has an argument, and is otherwise compatible."""
    if len(other) != len(route) or not _has_compatible_segments(route, other):
        return False
    # Skip a more general segment (`{}.{}` against `{}.json`), which would match every call of `route`.
    return any(
        segment != other_segment
        and "{}" in segment
        and not re.fullmatch(_translate_to_regex(other_segment), segment)
        for segment, other_segment in zip(route, other, strict=True)
    )
