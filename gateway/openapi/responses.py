"""Derive a tool's fixture, response format and row location from the operation's success response."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

import orjson

from gateway.common.document import MAX_DEPTH
from gateway.common.jsontext import exceeds_limits
from gateway.openapi import media
from gateway.openapi.examples import ExampleGenerator
from gateway.openapi.operations import Operation
from gateway.openapi.pagination import PAGING_PARAMETER, Fields, Shape
from gateway.openapi.source import Json, OpenApiDocument, UnsupportedError, as_dict, as_list
from gateway.openapi.text import sanitize_description, to_snake_case
from gateway.openapi.translation import (
    get_schema_branches,
    get_schema_types,
    infer_schema_type,
    measure_json_size,
)
from gateway.tools.fields import get_rows
from gateway.tools.images import IMAGE_SIGNATURES
from gateway.tools.json_schema import get_json_type
from gateway.tools.spec import PLACEHOLDER, WHOLE_BODY

MAX_FIXTURE_BYTES = 40_000  # With the notice, stays under the default result size limit.
MAX_RETURNS = 12

_ACCEPT_PREFERRING_JSON = f"{media.JSON}, */*;q=0.5"
_SAMPLE_IMAGE = "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQAAAABbAUdZAAAADElEQVR42mNgGNwAAACgAAGO+7G0AAAAAElFTkSuQmCC"
_MAX_FIELDS = 500
_CONCRETE_MEDIA_TYPE = re.compile(r"[a-z]+/[a-z0-9._+-]+")
_ROW_KEYS = ("data", "items", "results", "records", "value", "resources")
_PAGE_FIELD = re.compile(
    rf"{PAGING_PARAMETER.pattern}|(total|next|prev|odata).*|(has_)?more|pagination|paging|page_info"
)
_WRAPPER_FIELD = re.compile(r"(response_)?meta(data)?|links|success|ok|kind|etag|api_version")


@dataclass(frozen=True)
class ResponseSpec:
    accept: str | None
    response_format: Literal["json", "text", "auto", "image"] = "json"
    fixture: Any = None
    schema: Any = None
    rows: str = "data"
    returns: dict[str, str] = field(default_factory=dict)
    success: Json = field(default_factory=dict)
    shape: Shape = ({}, None, ())


def inspect_response(
    source: OpenApiDocument, generator: ExampleGenerator, operation: Operation, notes: list[str]
) -> ResponseSpec:
    response = _find_success_response(source, operation.spec, notes)
    if not (content := media.get_content_by_media_type(response)):
        if operation.method == "GET" and "200" in operation.spec["responses"]:
            return ResponseSpec(_ACCEPT_PREFERRING_JSON, "auto")
        return ResponseSpec(_get_accept_header(_find_sibling_get_media_type(source, operation)))
    json_type, text_type = media.select_json_media_type(content), media.select_text_media_type(content)
    image_types = [name for name in IMAGE_SIGNATURES if name in content or "image/*" in content]
    if image_types and not json_type:
        return ResponseSpec(", ".join(image_types), "image", _SAMPLE_IMAGE)
    if (media_type := json_type or text_type or media.OCTET_STREAM) not in content:
        raise UnsupportedError(f"it responds with {' or '.join(content)}, not with JSON, text or an image")
    schema = content[media_type].get("schema")
    flat_schema = source.flatten(schema, notes)
    is_range = "*" in media_type and not media_type.endswith("json")
    is_file = media_type == media.OCTET_STREAM or media.is_binary(flat_schema)
    examples = _list_examples(source, content[media_type])
    texts = filter(_is_usable_fixture, (*examples, flat_schema.get("example"), "Sample text."))
    text = next(each for each in texts if isinstance(each, str))
    if is_file:
        notes.append("it responds with a file, and only a text file can be read")
    if is_file or not json_type:
        return ResponseSpec(_get_accept_header(media_type), "text", text)
    if get_schema_types(flat_schema) == ["string"] and (is_range or text_type):
        return ResponseSpec(None, "auto", text)

    is_auto = is_range and not flat_schema and not examples
    if "string" not in get_schema_types(flat_schema):
        examples = [each for each in map(_parse_json_example, examples) if _is_usable_fixture(each)]
    example = examples[0] if examples else None
    body = _build_fixture(generator, schema, example, notes)
    # The example shows the rows best, because the repair may have added other lists.
    rows_key, row_fields = _infer_rows_key(source, operation, flat_schema, example), None
    if rows_key == "data" or rows_key not in as_dict(body):
        rows_key = _infer_rows_key(source, operation, flat_schema, body)
    row_schema = flat_schema.get("properties", {}).get(rows_key, schema)
    if isinstance(rows := get_rows(body, rows_key), list):
        row_schema = source.flatten(row_schema, notes).get("items")
        row_fields = _collect_fields(source, row_schema, rows[0] if rows else None, max_depth=2)
    # The repair may have removed fields that the API does send, such as its cursor.
    members = as_dict(body) | as_dict(example)
    fields = _collect_fields(source, schema, members, max_depth=1 if "id" in members else 3)
    return ResponseSpec(
        _ACCEPT_PREFERRING_JSON if is_auto else _get_accept_header(media_type),
        "auto" if is_auto else "json",
        body,
        schema,
        rows_key,
        dict(islice(_iter_field_descriptions(source.flatten(row_schema, notes)), MAX_RETURNS)),
        {} if "id" in fields else _infer_success_values(fields),
        (fields, row_fields, as_dict(response.get("headers"))),
    )


def _infer_success_values(fields: Fields) -> Json:
    """Return the value of each status field: a boolean `ok`, one that is fixed, or one beside an error."""
    values = {}
    for name in filter(fields.__contains__, ("ok", "status", "success")):
        choices = as_list(fields[name].get("enum", fields[name].get("const")))
        is_status_flag = name == "ok" or (name == "success" and fields.keys() & ("error", "errors"))
        if len(choices) == 1 and str(choices[0]).lower() in ("true", "ok", "success"):
            values[name] = choices[0]
        elif is_status_flag and fields[name]["type"] == "boolean":
            values[name] = True
    return values


def _build_fixture(generator: ExampleGenerator, schema: Any, example: Any, notes: list[str]) -> Any:
    body = None if example is None else generator.repair_body(schema, example)
    if not _is_usable_fixture(body):
        body = generator.generate_body(schema)
    if _is_usable_fixture(body):
        # An example's `_meta` could mark the sample as live data, which the gateway refuses to load.
        return {key: body[key] for key in body if key != "_meta"} if isinstance(body, dict) else body
    notes.append("the sample is empty: the document has no usable example or schema for the response")
    return None


def _get_accept_header(media_type: str | None) -> str | None:
    """Return `media_type` as the Accept value, or None if it is the default, a range or any file."""
    is_specific = media_type not in (media.JSON, media.OCTET_STREAM)
    return media_type if is_specific and _CONCRETE_MEDIA_TYPE.fullmatch(media_type or "") else None


def _find_sibling_get_media_type(source: OpenApiDocument, operation: Operation) -> str | None:
    """Return the JSON type of the path's GET, which a strict server requires even for an empty response."""
    with suppress(UnsupportedError):
        item = source.resolve(source.resolve(source.root["paths"])[operation.raw_path])
        response = _find_success_response(source, source.resolve(item.get("get")), [])
        return media.select_json_media_type(media.get_content_by_media_type(response))
    return None


def _find_success_response(source: OpenApiDocument, operation: Json, notes: list[str]) -> Json:
    """Return the first success response that has a body, or {}."""
    responses = as_dict(operation.get("responses"))
    statuses = sorted(status for status in responses if status.startswith("2"))
    if not statuses and any(status.startswith("3") and status != "304" for status in responses):
        raise UnsupportedError("it responds with a redirect, which the gateway never follows")
    for status in statuses or ["default"]:
        try:
            if media.get_content_by_media_type(response := source.resolve(responses.get(status))):
                return response
        except UnsupportedError as error:
            notes.append(f"a response is unknown: {error}")
    return {}


def _collect_fields(source: OpenApiDocument, schema: Any, example: Any, max_depth: int) -> Fields:
    """Return the fields that `schema` or `example` has outside lists, the shallowest first."""
    fields: dict[str, Json] = {}
    pending = [("", source.flatten(schema), example)]
    for prefix, flat_schema, value in pending:
        children = dict.fromkeys(as_dict(value))
        for variant in (*map(source.flatten, get_schema_branches(flat_schema)), flat_schema):
            children |= variant.get("properties", {})
        for name, child in children.items():
            if name and "." not in name and len(fields) < _MAX_FIELDS:
                child_schema, member = source.flatten(child), as_dict(value).get(name)
                json_type = infer_schema_type(child_schema) if member is None else get_json_type(member)
                traits = {"type": json_type or "string", "required": name in flat_schema.get("required", ())}
                fields[prefix + name] = child_schema | traits
                if prefix.count(".") + 1 < max_depth:
                    pending.append((f"{prefix}{name}.", child_schema, member))
    return fields


def _list_examples(source: OpenApiDocument, media_object: Json) -> list[Any]:
    named_examples = map(source.resolve_or_ignore, as_dict(media_object.get("examples")).values())
    values = [media_object.get("example"), *(each.get("value") for each in named_examples)]
    return list(filter(_is_usable_fixture, values))


def _parse_json_example(example: Any) -> Any:
    """Decode an example that is given as a string of JSON. Return None for any other string."""
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(example) if isinstance(example, str) else example
    return None


def _is_usable_fixture(body: Any) -> bool:
    is_small = measure_json_size(body) <= MAX_FIXTURE_BYTES and not exceeds_limits(body, MAX_DEPTH)
    return body is not None and is_small


def _infer_rows_key(source: OpenApiDocument, operation: Operation, flat_schema: Json, body: Any) -> str:
    """Return the tool's `rows` value, distinguishing a page of rows from a record that contains a list.

    If a record were classified as a page, its other keys would bypass the `fields` filter.
    """
    if not isinstance(body, dict):
        return "data"
    # An example often omits pagination fields, which are present only if another page follows.
    body = dict.fromkeys(filter(_is_page_field, flat_schema.get("properties", ()))) | body
    if "id" in body or "data" in body:
        return WHOLE_BODY if "id" in body and "data" in body else "data"
    list_keys = [key for key, value in body.items() if key and isinstance(value, list)]
    sibling_keys = [to_snake_case(key) for key in body if key not in list_keys]
    envelope_flags = [bool(_is_page_field(key) or _WRAPPER_FIELD.fullmatch(key)) for key in sibling_keys]
    row_keys = [key for key in list_keys if key.lower() in _ROW_KEYS]
    names = (str(each.get("name")) for each in map(source.resolve_or_ignore, operation.spec["parameters"]))
    if any(PAGING_PARAMETER.fullmatch(to_snake_case(name)) for name in names):
        subject = f"_{operation.name}_{to_snake_case(PLACEHOLDER.sub('', operation.path))}_"
        row_keys = row_keys or [key for key in list_keys if f"_{to_snake_case(key)}_" in subject]
        is_page = bool(row_keys) or any(envelope_flags) or not sibling_keys
    else:
        # Single records also have keys such as `kind` and `metadata`, so those do not imply a page.
        may_be_record = operation.path.rstrip("/").endswith("}") or "kind" in sibling_keys
        has_page_field = any(map(_is_page_field, sibling_keys))
        is_page = all(envelope_flags) and (bool(row_keys) or has_page_field or not may_be_record)
    candidates = row_keys or list_keys
    return candidates[0] if is_page and len(candidates) == 1 else "data"


def _is_page_field(key: str) -> bool:
    return bool(_PAGE_FIELD.fullmatch(to_snake_case(key)))


def _iter_field_descriptions(row: Json) -> Iterator[tuple[str, str]]:
    for name, child in row.get("properties", {}).items():
        description = sanitize_description(as_dict(child).get("description"), 100)
        if description and re.fullmatch(r"[A-Za-z][\w-]{0,63}", name) and not child.get("writeOnly"):
            yield name, description
