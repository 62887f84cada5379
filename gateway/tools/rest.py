"""Builds a REST request from validated arguments. Each value is encoded once, so it cannot alter the
structure of the request.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

from msgspec import Struct

from gateway.common import jsontext
from gateway.common.jsontext import format_scalar
from gateway.tools.arguments import Arguments
from gateway.tools.errors import make_arguments_error
from gateway.tools.routes import Route, RouteConflicts
from gateway.tools.spec import RESERVED_QUERY, Argument, ToolSpec

MAX_TARGET_LENGTH = 8000  # Common servers refuse a request line, or a header, over 8 KiB.

_SEPARATORS = {"form": ",", "spaceDelimited": "%20", "pipeDelimited": "%7C", "deepObject": ","}
# Servers resolve dot segments, also before a ";", and many decode %2F before they route.
_UNSAFE_SEGMENT = re.compile(r"^[. ]*(;|$)|[/\\\x00-\x1f\x7f]")
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]+")  # Fast path: needs no check or encoding.
_HEADER_VALUE = re.compile(rf"[ -~]{{0,{MAX_TARGET_LENGTH}}}")


class RestRequest(Struct, frozen=True):
    method: str
    target: str
    """The path and the query, already encoded."""
    headers: dict[str, str]
    body: bytes
    has_id: bool = False
    """Whether an argument is part of the path."""


class RequestBuilder:
    def __init__(self, spec: ToolSpec, routes: Mapping[Route, Collection[Route]]) -> None:
        self._spec = spec
        self._locations = {
            name: (spec.get_location(name), spec.get_wire_name(name)) for name in spec.arguments
        }
        self._query_names = {
            wire_name for location, wire_name in self._locations.values() if location == "query"
        }
        self._query_prefixes = {
            name: f"{_percent_encode(wire_name)}=" for name, (_, wire_name) in self._locations.items()
        }
        self._has_body_fields = any(location == "body" for location, _ in self._locations.values())
        self._defaults = {
            name: argument.json_schema["default"]
            for name, argument in spec.arguments.items()
            if argument.send_default
        }
        self._has_id = "{" in spec.path
        self._accept = spec.accept or (None if spec.reply == "json" else "*/*")
        self._routes = routes

    @cached_property
    def _conflicts(self) -> RouteConflicts:
        """Built on first use, because comparing all routes would slow the start of a large catalog."""
        return RouteConflicts(self._spec, self._routes)

    def build(self, arguments: Arguments) -> RestRequest:
        """Encode `arguments` as a request. Raise ToolError if a value cannot be encoded safely."""
        query, headers, body_arguments = [], {}, {}
        if self._defaults:
            arguments = self._defaults | arguments
        for name, value in arguments.items():
            location, wire_name = self._locations[name]
            if location == "query":
                query += self._encode_query_argument(name, wire_name, value)
            elif location == "header":
                headers[wire_name] = self._encode_header_value(name, value)
            elif location != "path":
                body_arguments[name] = value
        path = self.build_path(arguments) if self._has_id else self._spec.path
        target = _check_target_length(f"{path}?{'&'.join(query)}") if query else path
        body = self._encode_body(body_arguments) if body_arguments or self._has_body_fields else b""
        if body:
            headers["Content-Type"] = self._spec.content_type
        if self._accept and "accept" not in map(str.lower, headers):
            headers["Accept"] = self._accept
        return RestRequest(self._spec.method, target, headers, body, self._has_id)

    def build_path(self, arguments: Arguments) -> str:
        """Fill in the path arguments. Raise ToolError if one is unsafe or the path is another operation's."""
        path = self._spec.path
        for name, value in arguments.items():
            location, wire_name = self._locations[name]
            if location == "path":
                path = path.replace(f"{{{wire_name}}}", self._encode_path_value(name, value))
        if self._conflicts.matches_path(_check_target_length(path)):
            raise make_arguments_error("These values name another operation of the API, not an item.")
        return path

    def _encode_path_value(self, name: str, value: Any) -> str:
        if type(value) is str and _PLAIN_ID.fullmatch(value):
            return value
        argument = self._spec.arguments[name]
        if argument.slashes and isinstance(value, str):
            segments = value.split("/")
            if any(map(_is_unsafe_segment, segments)):
                raise make_arguments_error(f"{name} must be a relative path with no empty, . or .. segment.")
            return ("/" if argument.slashes == "keep" else "%2F").join(map(_percent_encode, segments))
        parts = list(_format_simple_style(value, argument))
        if _is_unsafe_segment(",".join(parts)):
            raise make_arguments_error(f"{name} must be one id: not empty or only dots, and without a slash.")
        return ",".join(quote(part, safe="=" if isinstance(value, dict) else "") for part in parts)

    def _encode_body(self, arguments: Arguments) -> bytes:
        if self._has_body_fields:
            fields = {self._locations[name][1]: value for name, value in arguments.items()}
            argument_names = {self._locations[name][1]: name for name in arguments}
        else:
            ((name, fields),) = arguments.items()
            argument_names = dict.fromkeys(fields, name) if isinstance(fields, dict) else {}
        if not self._spec.has_form_body:
            return jsontext.encode(fields)
        if not isinstance(fields, dict):
            raise make_arguments_error("The body of a form must be an object.")
        pairs = [
            pair
            for key, value in fields.items()
            for pair in _encode_form_field(key, value, self._spec.arguments[argument_names[key]])
        ]
        return "&".join(pairs).encode()

    def _encode_header_value(self, name: str, value: Any) -> str:
        text = ",".join(_format_simple_style(value, self._spec.arguments[name]))
        if not _HEADER_VALUE.fullmatch(text):
            raise make_arguments_error(f"{name} must be one short line of ASCII text.")
        return text

    def _encode_query_argument(self, name: str, wire_name: str, value: Any) -> list[str]:
        if type(value) not in (list, dict):
            return [self._query_prefixes[name] + _percent_encode(value)]
        # An empty filter is omitted from the URL, so a DELETE could match every row.
        if self._spec.method != "GET" and _has_empty_container(value):
            raise make_arguments_error(f"A URL cannot say that {name} is empty, or a part of it. Fill it in.")
        argument = self._spec.arguments[name]
        if argument.style == "deepObject":
            pairs = [pair for pair in _flatten_deep_object(wire_name, value) if pair[1] not in ([], {})]
        elif not _is_exploded(argument):
            return [_encode_delimited(wire_name, value, argument)] if value else []
        elif isinstance(value, list):
            pairs = [(wire_name, item) for item in value]
        elif value.keys() & ((self._query_names - {wire_name}) | RESERVED_QUERY):
            # The keys become query parameters, which would bypass the schemas of those parameters.
            raise make_arguments_error(f"{name} has a key that is the name of another parameter.")
        else:
            pairs = list(value.items())
        return [f"{_percent_encode(key)}={_percent_encode(item)}" for key, item in pairs]


def _encode_form_field(key: str, value: Any, argument: Argument) -> list[str]:
    """Encode nested values in bracket notation, and null or an empty container as an empty value."""
    if not isinstance(value, list | dict) or not value:
        pairs = [(key, value)]
    elif argument.style == "deepObject" or isinstance(value, dict) or jsontext.exceeds_limits(value, 1):
        pairs = list(_flatten_deep_object(key, value))
    elif _is_exploded(argument):
        pairs = [(key, item) for item in value]
    else:
        return [_encode_delimited(key, value, argument)]
    return [
        f"{_percent_encode(name)}={'' if item in (None, [], {}) else _percent_encode(item)}"
        for name, item in pairs
    ]


def _is_exploded(argument: Argument) -> bool:
    return argument.style == "form" if argument.explode is None else argument.explode


def _encode_delimited(key: str, value: Any, argument: Argument) -> str:
    items = map(_percent_encode, _flatten_value(value))
    return f"{_percent_encode(key)}={_SEPARATORS[argument.style].join(items)}"


def _is_unsafe_segment(text: str) -> bool:
    return bool(_UNSAFE_SEGMENT.search(text) or _UNSAFE_SEGMENT.search(unquote(text)))


def _check_target_length(target: str) -> str:
    if len(target) > MAX_TARGET_LENGTH:
        raise make_arguments_error(f"The arguments make a URL of over {MAX_TARGET_LENGTH} characters.")
    return target


def _percent_encode(value: Any) -> str:
    text = str(value) if type(value) is int else format_scalar(value)
    return text if text.isascii() and text.isalnum() else quote(text, safe="")


def _has_empty_container(value: Any) -> bool:
    parts = list(value.values()) if isinstance(value, dict) else value
    return isinstance(parts, list) and (not parts or any(map(_has_empty_container, parts)))


def _flatten_value(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [part for pair in value.items() for part in pair]
    return value if isinstance(value, list) else [value]


def _format_simple_style(value: Any, argument: Argument) -> Iterator[str]:
    if isinstance(value, dict) and argument.explode:
        return (f"{key}={format_scalar(item)}" for key, item in value.items())
    return map(format_scalar, _flatten_value(value))


def _flatten_deep_object(prefix: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten_deep_object(f"{prefix}[{key}]", item)
    else:
        yield prefix, value
