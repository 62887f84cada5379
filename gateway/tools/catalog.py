"""Tools, compiled once from their specs."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from gateway.common.jsontext import encode
from gateway.tools.allowlist import DeclaredFields
from gateway.tools.arguments import (
    FIELDS,
    MAX_FIELDS,
    RESUME_AT,
    ArgumentReader,
    Arguments,
    get_gateway_arguments,
)
from gateway.tools.errors import ToolError, make_arguments_error, make_unfilterable_error
from gateway.tools.field_dependencies import FieldDependencies
from gateway.tools.fields import MAX_PATH_DOTS, has_path_overlap, is_within, iter_path_prefixes
from gateway.tools.json_schema import get_allowed_types
from gateway.tools.large_integers import encode_with_integer_strings
from gateway.tools.pagination import Pager
from gateway.tools.query import LISTED_SCHEMAS, VALIDATED_SCHEMAS, Query, parse_query, wrap_key_strings
from gateway.tools.rest import RequestBuilder, RestRequest
from gateway.tools.routes import PathTemplate, Route
from gateway.tools.schema_export import export_schema
from gateway.tools.spec import WHOLE_BODY, Paging, ToolSpec

CLAUDE_CODE_RESULT_CHARACTERS = 50_000
"""Claude Code saves a longer result to a file instead of showing it, unless the tool declares its size."""

# The output schema constrains only the gateway's fields. The API's fields are only described, because
# clients reject a result that violates the schema, and APIs drift from their documentation.
GATEWAY_FIELDS = {
    "mode": {"type": "string", "enum": ["live", "sample"], "description": "sample means fictional data."},
    "notice": {"type": "string"},
    "cta": {"type": "object"},
    "truncation": {"type": "object"},
    "next_call": {"type": "object", "description": "The arguments that get more rows."},
}
_CLAUDE_CODE_MAX_CHARACTERS = 500_000
_MAX_FIELD_LENGTH = 200


class Tool:
    def __init__(
        self,
        spec: ToolSpec,
        result_bytes: int,
        routes: Mapping[Route, Collection[Route]],
        sample_paths: Iterable[str] = (),
        *,
        envelope_paths: Iterable[str] = (),
        has_envelope: bool = True,
        has_row_list: bool = False,
        has_integer_strings: bool = False,
    ) -> None:
        self.spec = spec
        self.name = spec.name
        self.scopes = frozenset(spec.scope)
        self.is_write = spec.method != "GET"
        self.rows_key = spec.rows
        self.fields = frozenset(spec.fields)
        self.has_envelope = has_envelope
        self.is_image = spec.reply == "image"
        self._has_integer_strings = has_integer_strings
        self.encode_json: Callable[[Any], bytes] = (
            encode_with_integer_strings if has_integer_strings else encode
        )
        self.result_bytes = spec.max_result_bytes or result_bytes
        self.api_paths = frozenset(sample_paths).union(*map(iter_path_prefixes, spec.returns))
        """Every dotted row path that the fixture or `returns` declares."""
        self.row_paths = frozenset(filter(self._is_selected, self.api_paths))
        """The subset of `api_paths` that the catalog's `fields` selects."""
        self.declared_fields = DeclaredFields(spec, self.api_paths, envelope_paths)
        gateway_arguments = get_gateway_arguments(spec)
        self.has_fields_argument, self.is_resumable = (
            FIELDS in gateway_arguments,
            RESUME_AT in gateway_arguments,
        )
        self._query_names = _get_query_names(spec) if has_row_list else frozenset()
        self._gateway_names = self._query_names.union(gateway_arguments)
        self._reader = ArgumentReader(
            spec, {name: schema for name, schema in VALIDATED_SCHEMAS.items() if name in self._query_names}
        )
        self.convert_argument = self._reader.convert_argument
        self._builder = RequestBuilder(spec, routes)
        self.field_dependencies = FieldDependencies(spec)
        is_paginated = spec.paging != Paging()
        self.pager = Pager(spec, self._reader.convert_argument) if is_paginated else None

    def _is_selected(self, path: str) -> bool:
        return not self.fields or any(has_path_overlap(path, selected_path) for selected_path in self.fields)

    def get_visible_paths(self, hide: frozenset[str]) -> frozenset[str]:
        """Return the `row_paths` that `hide` does not cover."""
        if not hide:
            return self.row_paths
        return frozenset(
            path for path in self.row_paths if not any(is_within(path, hidden) for hidden in hide)
        )

    @cached_property
    def limit_argument(self) -> str | None:
        """The page size argument. An undeclared one named `limit` counts, or it would cut a scan short."""
        argument = self.spec.arguments.get("limit")
        is_count = argument and get_allowed_types(argument.json_schema) <= {"integer", "number", "null"}
        return self.spec.paging.limit or ("limit" if is_count else None)

    def prepare_call(
        self,
        raw_arguments: Arguments,
        hide: frozenset[str] = frozenset(),
        max_converted_values: float = math.inf,
    ) -> "Call":
        """Validate `raw_arguments` and build the REST request. Raise ToolError if they are rejected.

        Live and sample calls both use this method, so they accept the same arguments.
        """
        if not hide and self._gateway_names.isdisjoint(raw_arguments):
            arguments = self._reader.read(raw_arguments, max_converted_values)
            return Call(self, arguments, self._builder.build(arguments))
        query, fields, resume_at = None, None, 0
        if self._query_names.isdisjoint(raw_arguments):
            arguments = self._reader.read(raw_arguments, max_converted_values).copy()
        else:
            raw_arguments = wrap_key_strings(raw_arguments, self._query_names)
            arguments = self._reader.read(raw_arguments, max_converted_values).copy()
            query = parse_query(
                {name: arguments.pop(name) for name in list(arguments) if name in self._query_names}
            )
        if FIELDS in arguments and self.has_fields_argument:
            fields = _validate_field_paths(arguments.pop(FIELDS))
        if RESUME_AT in arguments and self.is_resumable:
            resume_at = int(arguments.pop(RESUME_AT))
        if hide and self.spec.has_opaque_reply:
            raise make_unfilterable_error()
        if hide and (name := self.field_dependencies.find_revealing_argument(arguments, hide)):
            message = f"{name} depends on a field that this connector may not see. Call again without it."
            raise ToolError("hidden_field", message)
        return Call(self, arguments, self._builder.build(arguments), fields, resume_at, query)

    def prepare_page_call(self, arguments: Arguments) -> "Call":
        """Return the call for one page of a scan. `arguments` must be valid."""
        return Call(self, arguments, self._builder.build(arguments), is_scan_page=True)

    def matches_request(self, method: str, path: str) -> bool:
        """Return whether a call of this tool can produce `method` and the raw `path`. False if uncertain."""
        values = self._template.extract_arguments(path) if method == self.spec.method else None
        if values is None:
            return False
        arguments = {name: self._reader.convert_argument(name, value) for name, value in values.items()}
        try:
            return None not in arguments.values() and unquote(self._builder.build_path(arguments)) == unquote(
                path
            )
        except ToolError:
            return False

    @cached_property
    def _template(self) -> PathTemplate:
        return PathTemplate(self.spec)

    def build_definition(
        self, get_advertised_scopes: Callable[[Iterable[str]], list[str]] = sorted
    ) -> dict[str, Any]:
        """Return the tool's entry in `tools/list`.

        `get_advertised_scopes` maps the catalog's scopes to the names that clients request.
        """
        spec, hints = self.spec, self.spec.hints
        title = {"title": spec.title} if spec.title else {}
        is_idempotent = spec.method in ("GET", "PUT", "DELETE")
        security = {"securitySchemes": [{"type": "oauth2", "scopes": get_advertised_scopes(self.scopes)}]}
        meta: dict[str, Any] = dict(security)  # Some clients drop tool members that MCP does not define.
        if self.result_bytes > CLAUDE_CODE_RESULT_CHARACTERS:
            meta["anthropic/maxResultSizeChars"] = min(self.result_bytes, _CLAUDE_CODE_MAX_CHARACTERS)
        input_schema = export_schema(self._reader.schema, has_integer_strings=self._has_integer_strings)
        input_schema["properties"] |= {name: LISTED_SCHEMAS[name] for name in self._query_names}
        return {
            "name": self.name,
            **title,
            "description": spec.description,
            "inputSchema": input_schema,
            "outputSchema": self._build_output_schema(),
            "annotations": {
                **title,
                "readOnlyHint": not self.is_write,
                "destructiveHint": self.is_write if hints.destructive is None else hints.destructive,
                "idempotentHint": is_idempotent if hints.idempotent is None else hints.idempotent,
                "openWorldHint": hints.open_world,
            },
            **security,
            "_meta": meta,
        }

    def _build_output_schema(self) -> dict[str, Any]:
        properties = dict(GATEWAY_FIELDS)
        if not (self.is_resumable or self.spec.paging.position):
            del properties["next_call"]
        schema = {"type": "object", "properties": properties, "required": ["mode"]}
        returns = {path: text for path, text in self.spec.returns.items() if path in self.row_paths}
        if not returns:
            return schema
        descriptions = "; ".join(f"{path}: {text}" if text else path for path, text in returns.items())
        row_schema = {"description": f"Fields of a row. {descriptions}"}
        return schema | (
            row_schema
            if self.rows_key == WHOLE_BODY
            else {"properties": {self.rows_key: row_schema} | properties}
        )


class Call(Struct, frozen=True):
    tool: Tool
    arguments: Arguments
    """The arguments that are sent to the API."""
    request: RestRequest
    fields: frozenset[str] | None = None
    """The row paths that the `fields` argument selects."""
    resume_at: int = 0
    """The number of rows of this page, or characters of this text, to skip."""
    query: Query | None = None
    """If set, a `Scan` answers the call, and `request` is not sent."""
    is_scan_page: bool = False

    @property
    def path(self) -> str:
        return self.request.target.partition("?")[0]

    def merge_arguments(self, changes: Arguments) -> Arguments:
        """Return this call's arguments, including `fields` and the query, updated with `changes`."""
        arguments = self.arguments | changes
        if self.query:
            arguments |= self.query.arguments
        if self.fields:
            arguments[FIELDS] = sorted(self.fields)
        return arguments


def _get_query_names(spec: ToolSpec) -> frozenset[str]:
    """Return the query arguments of a tool that lists rows. A scan cannot start at a required cursor."""
    cursor = spec.paging.cursor
    if spec.method != "GET" or (
        cursor and (spec.arguments[cursor].required or spec.get_location(cursor) == "path")
    ):
        return frozenset()
    return frozenset(VALIDATED_SCHEMAS.keys() - spec.arguments.keys())


def _validate_field_paths(paths: list[str]) -> frozenset[str]:
    """Bound the number, length and depth of `paths`, which determine the cost of `build_path_tree`."""
    if len(paths) > MAX_FIELDS or any(
        len(path) > _MAX_FIELD_LENGTH or path.count(".") > MAX_PATH_DOTS for path in paths
    ):
        raise make_arguments_error(
            f"{FIELDS} takes at most {MAX_FIELDS} paths, "
            f"each of at most {_MAX_FIELD_LENGTH} characters and {MAX_PATH_DOTS} dots."
        )
    return frozenset(paths)
