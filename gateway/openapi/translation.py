"""Translate OpenAPI schemas to self-contained JSON Schema 2020-12 of bounded size.

Truncating a schema or dropping a keyword only widens what it accepts. The API still validates the request.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

import orjson

from gateway.openapi.source import Json, OpenApiDocument, UnsupportedError, as_dict, as_list
from gateway.openapi.text import sanitize_description
from gateway.tools.json_schema import find_schema_errors, has_enum_type_conflict

T = TypeVar("T")

DEPTH_LIMITS = (10, 4, 3, 2, 1)
MAX_SCHEMA_BYTES = 40_000
MAX_KEYWORD_BYTES = 8_000

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
# These match only ASCII in JSON Schema. In Python, .NET and Rust they also match "José", so the API may.
_WORD_CLASS = re.compile(r"\\[wWbB]")
_VALUE_KEYWORDS = (
    *("format", "enum", "const", "default", "pattern", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties"),
)


Ancestors = tuple[object, ...]


class SchemaTooLargeError(UnsupportedError):
    def __init__(self) -> None:
        super().__init__(f"its arguments take more than {MAX_SCHEMA_BYTES // 1000} kB to describe")


class SchemaTraversal:
    """A traversal bounded in depth and size. References can expand to gigabytes or recurse infinitely."""

    def __init__(self, source: OpenApiDocument, max_depth: int, is_response: bool = False) -> None:
        self.is_response = is_response
        self.source = source
        self.max_depth = max_depth
        self.notes: list[str] = []
        self._size = 0

    def add_size(self, size: int) -> None:
        """Add `size` bytes to the total. Raise SchemaTooLargeError if it exceeds MAX_SCHEMA_BYTES."""
        self._size += size
        if self._size > MAX_SCHEMA_BYTES:
            raise SchemaTooLargeError

    def flatten(self, schema: Any) -> Json:
        flat_schema = self.source.flatten(schema, self.notes)
        member_count = len(flat_schema.get("properties", ())) + len(flat_schema.get("required", ()))
        self.add_size(15 + len(flat_schema) + member_count)
        return flat_schema

    def descend(self, schema: Any, parent_ancestors: Ancestors) -> Ancestors | None:
        """Return `parent_ancestors` plus `schema`, or None if `schema` is recursive or too deep."""
        key = str(schema["$ref"]) if isinstance(schema, dict) and "$ref" in schema else id(schema)
        is_truncated = key in parent_ancestors or len(parent_ancestors) >= self.max_depth
        return None if is_truncated else (*parent_ancestors, key)


def build_within_size_limit(
    source: OpenApiDocument, notes: list[str], build: Callable[[SchemaTraversal], T]
) -> T:
    """Return the result of `build` at the greatest depth that fits, or raise SchemaTooLargeError."""
    for max_depth in DEPTH_LIMITS:
        with suppress(SchemaTooLargeError):
            result = build(traversal := SchemaTraversal(source, max_depth))
            notes += traversal.notes
            if max_depth != DEPTH_LIMITS[0]:
                notes.append(f"a large schema is truncated below level {max_depth}")
            return result
    raise SchemaTooLargeError


def measure_json_size(value: Any) -> float:
    try:
        return len(orjson.dumps(value))
    except orjson.JSONEncodeError:  # Nested too deeply to serialize.
        return float("inf")


def get_schema_types(flat_schema: Json) -> list[str]:
    # YAML parses an unquoted `null` in a list of types as None.
    names = ("null" if name is None else str(name).lower() for name in as_list(flat_schema.get("type")))
    return [name for name in dict.fromkeys(names) if name in _TYPES]


def infer_schema_type(flat_schema: Json) -> str | None:
    """Return the first declared type, with null last, or else the type that the keywords imply."""
    has_items = isinstance(flat_schema.get("items"), dict)
    implied = "object" if flat_schema.get("properties") else "array" if has_items else None
    return min(get_schema_types(flat_schema), key="null".__eq__, default=implied)


def get_schema_branches(flat_schema: Json) -> list[Any]:
    return as_list(flat_schema.get("oneOf") or flat_schema.get("anyOf"))


def extract_value_keywords(flat_schema: Json) -> Json:
    """Return the keywords that have no subschema, in JSON Schema form. Values are not validated."""
    keywords = {keyword: flat_schema[keyword] for keyword in _VALUE_KEYWORDS if keyword in flat_schema}
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        # In OpenAPI 3.0 the exclusive keyword is a boolean. In JSON Schema it is the bound itself.
        if isinstance(keywords.get(flag), bool) and keywords.pop(flag) and bound in keywords:
            keywords[flag] = keywords.pop(bound)
    return keywords


def translate_schema(traversal: SchemaTraversal, schema: Any, parent_ancestors: Ancestors = ()) -> Json:
    """Return the JSON Schema for a value that `schema` describes."""
    flat_schema = traversal.flatten(schema)
    result = _translate_own_keywords(traversal, flat_schema)
    if ancestors := traversal.descend(schema, parent_ancestors):
        result |= _translate_subschemas(traversal, flat_schema, ancestors)
    if "array" in as_list(result.get("type")):
        result.setdefault("items", {})  # Some model APIs reject all tools if one array lacks `items`.
    if True in (flat_schema.get("nullable"), flat_schema.get("x-nullable")):
        _allow_null(result)
    return result


def select_properties(traversal: SchemaTraversal, flat_schema: Json) -> Json:
    """Return the properties that are not `writeOnly` in a response, or not `readOnly` in a request."""
    flag = "writeOnly" if traversal.is_response else "readOnly"
    properties = flat_schema.get("properties", {}).items()
    return {name: child for name, child in properties if traversal.flatten(child).get(flag) is not True}


def _translate_own_keywords(traversal: SchemaTraversal, flat_schema: Json) -> Json:
    result: Json = {}
    if types := get_schema_types(flat_schema):
        result["type"] = types if len(types) > 1 else types[0]
    if description := sanitize_description(flat_schema.get("description"), 400):
        result["description"] = description
        traversal.add_size(len(description))
    keywords = extract_value_keywords(flat_schema)
    if set(types) - {"null"} == {"string"}:  # On a string, `enum: [7, 30]` would match nothing.
        if "const" in keywords:
            keywords["const"] = _convert_number_to_string(keywords["const"])
        if isinstance(keywords.get("enum"), list):  # The slice only bounds the work on an oversized list.
            keywords["enum"] = list(map(_convert_number_to_string, keywords["enum"][:MAX_KEYWORD_BYTES]))
    if _WORD_CLASS.search(str(keywords.get("pattern"))) and not traversal.is_response:
        del keywords["pattern"]
    for keyword, value in keywords.items():
        size = measure_json_size(value)
        if size <= MAX_KEYWORD_BYTES and _is_valid_keyword(keyword, orjson.dumps(value)):
            result[keyword] = value
            traversal.add_size(int(size))
        else:
            traversal.notes.append(f"a schema's {keyword!r} is dropped: its value is invalid or too large")
            # Count dropped values too. Otherwise one huge enum could be measured thousands of times.
            traversal.add_size(int(min(size, MAX_SCHEMA_BYTES // 50)))
    if has_enum_type_conflict(result):
        del result["enum"]
        traversal.notes.append("a schema's 'enum' is dropped: none of its values has the schema's type")
    return result


def _convert_number_to_string(value: Any) -> Any:
    return orjson.dumps(value).decode() if isinstance(value, int | float) else value


@lru_cache(maxsize=4096)
def _is_valid_keyword(keyword: str, encoded_value: bytes) -> bool:
    value = orjson.loads(encoded_value)
    # Generators use the limits of a double for "unbounded", which the catalog's YAML cannot represent.
    if isinstance(value, float) and value and not 1e-99 < abs(value) < 1e99:
        return False
    return (keyword, value) != ("enum", []) and not find_schema_errors({keyword: value})


def _translate_subschemas(traversal: SchemaTraversal, flat_schema: Json, ancestors: Ancestors) -> Json:
    result: Json = {}
    translate = partial(translate_schema, traversal, parent_ancestors=ancestors)
    if properties := select_properties(traversal, flat_schema):
        traversal.add_size(sum(map(len, properties)))
        result["properties"] = {name: translate(child) for name, child in properties.items()}
    excluded_names = flat_schema.get("properties", {}).keys() - properties.keys()
    required = [name for name in flat_schema.get("required", ()) if name not in excluded_names]
    if required := [name for name in required if traversal.is_response or name in properties]:
        result["required"] = required
    # prefixItems and patternProperties are dropped. Without them, `items` and `additionalProperties`
    # would apply to more values than the document means, so those are dropped with them.
    if isinstance(flat_schema.get("items"), dict) and "prefixItems" not in flat_schema:
        result["items"] = translate(flat_schema["items"])
    additional = flat_schema.get("additionalProperties")
    if (additional is False or as_dict(additional)) and "patternProperties" not in flat_schema:
        result["additionalProperties"] = additional and translate(additional)
    # Truncated branches may overlap, and oneOf would then reject valid values, so use anyOf.
    branches = list(map(translate, get_schema_branches(flat_schema)))
    if branches and all(branches):
        result["anyOf"] = branches
    return result


def _allow_null(schema: Json) -> None:
    if "type" in schema and "null" not in as_list(schema["type"]):
        schema["type"] = [*as_list(schema["type"]), "null"]
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if "anyOf" in schema:
        schema["anyOf"].append({"type": "null"})
