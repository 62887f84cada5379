"""Validation of a tool spec that involves more than one key."""

from collections.abc import Collection, Iterator

from gateway.common.document import Location
from gateway.common.errors import suggest_choice
from gateway.tools.fields import is_within
from gateway.tools.json_schema import Schema, compile_schema, find_schema_errors, get_allowed_types
from gateway.tools.patterns import PatternBudget
from gateway.tools.spec import (
    HEADER_NAME,
    PLACEHOLDER,
    RESERVED_QUERY,
    ToolSpec,
    is_forbidden_header,
    is_reserved_header,
    normalize_header_name,
)

Finding = tuple[Location, str]

_NUMERIC_TYPES = {"integer", "number", "null"}


def check_tool_spec(spec: ToolSpec, gateway_headers: Collection[str]) -> list[Finding]:
    """Return the errors in `spec`. `gateway_headers` are the headers that the gateway sets itself."""
    findings = [
        *_check_schemas(spec),
        *_check_argument_locations(spec),
        *_check_headers(spec, gateway_headers),
    ]
    return findings or [
        *_check_references(spec),
        *_check_pushdown(spec),
        *_check_defaults(spec),
        *_check_paging(spec),
        *_check_response_format(spec),
    ]


def has_valid_default(schema: Schema) -> bool:
    default = schema.get("default")
    return default is not None and compile_schema(schema, PatternBudget()).is_valid(default)


def _check_defaults(spec: ToolSpec) -> Iterator[Finding]:
    for name, argument in spec.arguments.items():
        key_path = ("arguments", name, "send_default")
        if argument.send_default and (argument.required or spec.get_location(name) == "path"):
            yield key_path, "a call cannot omit a required or path argument. Remove this key, or `required`."
        elif argument.send_default and not has_valid_default(argument.json_schema):
            yield key_path, "the schema has no `default` that it accepts. Add one."


def _check_schemas(spec: ToolSpec) -> Iterator[Finding]:
    for name, argument in spec.arguments.items():
        for schema_path, message in find_schema_errors(argument.json_schema):
            yield ("arguments", name, "schema", *schema_path), message


def _check_argument_locations(spec: ToolSpec) -> Iterator[Finding]:
    used_slots: set[tuple[str, str]] = set()
    for name in spec.arguments:
        key_path, location, wire_name = ("arguments", name), spec.get_location(name), spec.get_wire_name(name)
        if location == "query" and wire_name in RESERVED_QUERY:
            yield key_path, f"an argument may not set the parameter {wire_name!r}. Remove the argument."
        elif location == "path" and f"{{{wire_name}}}" not in spec.path:
            yield key_path, f"the path has no {{{wire_name}}}. Add it, or change `in`."
        elif location in ("body", "whole_body") and spec.method == "GET":
            yield key_path, "a GET has no body. Change `in` or `method`."
        is_form_field = spec.has_form_body and location in ("body", "whole_body")
        if location != "query" and not is_form_field and spec.arguments[name].style != "form":
            yield (
                (*key_path, "style"),
                "only a query argument has a style, or a form's. Remove it, or change `in`.",
            )
        if location != "path" and spec.arguments[name].slashes:
            yield (*key_path, "slashes"), "only a path argument has this key. Remove it."
        slot = location, wire_name.lower() if location == "header" else wire_name
        if slot in used_slots:
            yield key_path, f"another argument already sets {wire_name!r}. Remove one."
        used_slots.add(slot)
    body_locations = [
        location for location in map(spec.get_location, spec.arguments) if location in ("body", "whole_body")
    ]
    if "whole_body" in body_locations and len(body_locations) > 1:
        yield ("arguments",), "a whole_body argument must be the only one in the body. Remove the others."
    for wire_name in PLACEHOLDER.findall(spec.path):
        if ("path", wire_name) not in used_slots:
            yield ("path",), f"no argument fills {{{wire_name}}}. Add one to `arguments`."


def _check_references(spec: ToolSpec) -> Iterator[Finding]:
    references: dict[tuple[str, ...], str | None] = {
        ("paging", "limit"): spec.paging.limit,
        ("paging", "offset"): spec.paging.offset,
        ("paging", "page"): spec.paging.page,
        ("paging", "cursor"): spec.paging.cursor,
        ("paging", "before"): spec.paging.before,
        ("sample", "variants"): spec.sample.variants.argument if spec.sample.variants else None,
        **{("sample", "filters", name): name for name in spec.sample.filters},
    }
    for key_path, name in references.items():
        if name and name not in spec.arguments:
            yield (
                key_path,
                f"{name!r} is not an argument of this tool. {suggest_choice(name, spec.arguments)}",
            )
        elif (
            name
            and key_path[0] == "paging"
            and key_path[1] not in ("cursor", "before")
            and get_allowed_types(spec.arguments[name].json_schema) - _NUMERIC_TYPES
        ):
            yield key_path, f"{name!r} counts rows, so give its schema `type: integer`."


def _check_headers(spec: ToolSpec, gateway_headers: Collection[str]) -> Iterator[Finding]:
    reserved, allowed = (
        set(map(normalize_header_name, gateway_headers)),
        set(map(normalize_header_name, spec.allow_headers)),
    )
    for name in spec.arguments:
        wire_name = spec.get_wire_name(name)
        if spec.get_location(name) != "header":
            continue
        message = f"an argument may not set the header {wire_name!r}. Remove the argument"
        if (
            is_forbidden_header(wire_name)
            or normalize_header_name(wire_name) in reserved
            or not HEADER_NAME.fullmatch(wire_name)
        ):
            yield ("arguments", name), f"{message}."
        elif is_reserved_header(wire_name) and normalize_header_name(wire_name) not in allowed:
            advice = "or, if it carries no credential or identity, name it in `allow_headers`"
            yield ("arguments", name), f"{message} {advice}."


def _check_paging(spec: ToolSpec) -> Iterator[Finding]:
    paging = spec.paging
    cursor_sources = [
        source for source in (paging.next, paging.next_header, paging.link, paging.last_row) if source
    ]
    if sum(map(bool, (paging.offset, paging.page, paging.cursor))) > 1:
        yield ("paging",), "an API pages in one way. Keep one of `offset`, `page` and `cursor`."
    elif paging.cursor and not (cursor_sources or paging.uncertain):
        yield ("paging",), "say where the next cursor is: `next`, `next_header`, `link` or `last_row`."
    elif (cursor_sources or paging.more) and not (paging.position or paging.uncertain):
        yield ("paging",), "name the argument that asks for the next page: `offset`, `page` or `cursor`."
    elif paging.before and not paging.cursor:
        yield ("paging", "before"), "this key needs `cursor`. If it is the only cursor, name it there."
    elif paging.by_value and not (paging.before and paging.last_row):
        yield ("paging", "by_value"), "this key needs `before` and `last_row`. Add them."
    elif (
        paging.last_row
        and spec.fields
        and not any(is_within(paging.last_row, selected_path) for selected_path in spec.fields)
    ):
        yield ("paging", "last_row"), "next_call would show this field, which `fields` removes. Add it there."


def _check_pushdown(spec: ToolSpec) -> Iterator[Finding]:
    for name in spec.query.pushdown:
        if name not in spec.sample.filters:
            suggestion = suggest_choice(name, spec.sample.filters)
            yield ("query", "pushdown"), f"{name!r} is not under `sample.filters`. {suggestion}"


def _check_response_format(spec: ToolSpec) -> Iterator[Finding]:
    for key in ("fields", "success"):
        if spec.has_opaque_reply and getattr(spec, key):
            yield (key,), "a text or an image has no fields. Remove this key, or change `reply`."
