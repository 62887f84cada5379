"""Convert an operation to a tool that the gateway can load, or raise UnsupportedError with the reason."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, get_args

from pydantic import ValidationError

from gateway.openapi.arguments import ArgumentMapper
from gateway.openapi.examples import ExampleGenerator
from gateway.openapi.linking import build_detail_bodies
from gateway.openapi.operations import Operation, find_write_verb
from gateway.openapi.options import ImportOptions
from gateway.openapi.output import ImportedTool
from gateway.openapi.pagination import infer_paging
from gateway.openapi.paths import RouteIndex, encode_path
from gateway.openapi.responses import ResponseSpec, inspect_response
from gateway.openapi.security import SecuritySchemes
from gateway.openapi.source import Json, OpenApiDocument, UnsupportedError
from gateway.openapi.text import sanitize_description, to_single_line
from gateway.openapi.translation import build_within_size_limit
from gateway.tools.fields import get_rows
from gateway.tools.spec import PLACEHOLDER, Method, ToolSpec


class Importer:
    """Converts operations to tools. `operations` must include the document's unselected operations too."""

    def __init__(
        self, source: OpenApiDocument, operations: Sequence[Operation], options: ImportOptions, base_url: str
    ) -> None:
        self.base_url = base_url
        self.security = SecuritySchemes(source)
        self._source = source
        self._options = options
        self._argument_mapper = ArgumentMapper(self.security, options)
        self._route_index = RouteIndex(source, operations)
        self._generator = ExampleGenerator(source)
        self._reads_by_route = {
            PLACEHOLDER.sub("{}", each.path).rstrip("/"): each
            for each in operations
            if each.method == "GET" and not each.read_error
        }

    def import_operation(self, operation: Operation, fallback_scopes: Sequence[str] = ()) -> ImportedTool:
        """Return the tool, or raise UnsupportedError. `fallback_scopes` apply if nothing names a scope."""
        if operation.read_error:
            raise UnsupportedError(operation.read_error)
        if operation.method not in get_args(Method):
            raise UnsupportedError(f"a tool cannot use the method {operation.method}")
        if self.base_url not in operation.servers:
            raise UnsupportedError(f"it is served by another server, {operation.servers[0]!r}")
        documented_scopes, is_read = self.security.find_scopes(operation), operation.method == "GET"
        is_confirmed = any(operation.matches("operation", pattern) for pattern in self._options.read_only)
        if is_read and not is_confirmed and (verb := find_write_verb(operation, documented_scopes)):
            raise UnsupportedError(f"it is a GET, but {verb!r} says that it writes; see --read-only")
        notes: list[str] = []
        map_request = partial(self._argument_mapper.map_request, operation=operation)
        request = build_within_size_limit(self._source, notes, map_request)
        response = inspect_response(self._source, self._generator, operation, notes)
        scopes = self._options.resolve_scopes(operation, documented_scopes) or list(fallback_scopes)
        if not scopes:
            raise UnsupportedError("the document names no scope for it; state one with --scope")
        arguments, texts = request["arguments"], _build_title_and_description(operation)
        wire_names = {name: each.get("name", name) for name, each in arguments.items() if "in" not in each}
        path_names = {wire: name for name, wire in wire_names.items() if f"{{{wire}}}" in operation.path}
        multi_segment_names = [wire for wire, name in path_names.items() if "slashes" in arguments[name]]
        paging_names = [name for name in arguments if is_read and name not in path_names.values()]
        paging_arguments = {name: arguments[name] for name in paging_names}
        paging, paging_note = infer_paging(paging_arguments, texts["description"], response.shape)
        if not (is_read or "more" in paging):  # A notice on less evidence could get a write repeated.
            paging, paging_note = {}, None
        sample, fixture = self._build_sample(operation, response, path_names)
        entry = {
            "name": operation.name,
            **texts,
            "scope": scopes if len(scopes) > 1 else scopes[0],
            "method": None if is_read else operation.method,
            "path": encode_path(operation.path),
            "other_paths": self._route_index.find_other_paths(operation, multi_segment_names),
            **request,
            "reply": response.response_format if response.response_format != "json" else None,
            "accept": request["accept"] or response.accept,
            "success": response.success,
            "rows": response.rows if response.rows != "data" else None,
            "paging": paging,
            "returns": response.returns,
            "sample": {"file": f"{operation.name}.json"} | sample,
        }
        entry = {key: value for key, value in entry.items() if value}
        _check_entry(entry)
        notes = list(dict.fromkeys([*notes, paging_note] if paging_note else notes))
        return ImportedTool(str(operation), entry, fixture, notes)

    def _build_sample(
        self, operation: Operation, response: ResponseSpec, path_names: dict[str, str]
    ) -> tuple[Json, Any]:
        """Return the keys of `sample` other than `file`, and the fixture."""
        parent_path, _, last_segment = operation.path.rstrip("/").rpartition("/")
        placeholder, body = PLACEHOLDER.fullmatch(last_segment), response.fixture
        is_record = isinstance(body, dict) and not isinstance(get_rows(body, response.rows), list)
        if not (placeholder and is_record and operation.method == "GET"):
            return {}, body
        sample: Json = {"one": True} if "id" in body else {}
        argument = path_names.get(placeholder[1])
        if argument and (parent := self._reads_by_route.get(PLACEHOLDER.sub("{}", parent_path))):
            with suppress(UnsupportedError):
                page = inspect_response(self._source, self._generator, parent, [])
                rows = get_rows(page.fixture, page.rows)
                if isinstance(rows, list) and (bodies := build_detail_bodies(body, rows, placeholder[1])):
                    variants = {"argument": argument, "default": next(iter(bodies)), "fallback": True}
                    repair = partial(self._generator.repair_body, response.schema)
                    return sample | {"variants": variants}, {key: repair(bodies[key]) for key in bodies}
        return sample, body


def _check_entry(entry: Json) -> None:
    try:
        ToolSpec.model_validate(entry)
    except ValidationError as error:
        detail = error.errors()[0]
        message = detail["msg"].removeprefix("Value error, ").rstrip(".")
        raise UnsupportedError(f"its {detail['loc'][0]} is not valid: {message}") from None


def find_most_common_server(operations: Iterable[Operation]) -> str:
    """Return the server URL with the most operations. A gateway has only one upstream."""
    servers = Counter(url for each in operations if not each.read_error for url in each.servers)
    return max(servers, key=servers.__getitem__, default="")


def _build_title_and_description(operation: Operation) -> Json:
    summary = operation.spec.get("summary")
    title = sanitize_description(summary, 100)
    description = sanitize_description(operation.spec.get("description"), 1000)
    description = description or sanitize_description(summary, 1000)
    deprecated = "Deprecated. " if operation.spec.get("deprecated") is True else ""
    return {
        "title": title if title != description else None,
        "description": deprecated + (description or to_single_line(str(operation), 1000)),
    }
