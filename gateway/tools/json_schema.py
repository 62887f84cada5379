"""Compiles and inspects argument schemas, and finds the constructs that MCP clients reject."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jsonschema_rs

from gateway.common.errors import suggest_choice
from gateway.tools.patterns import (
    CompiledPattern,
    PatternBudget,
    compile_pattern,
    estimate_steps_per_character,
)

Schema = dict[str, Any]

_JSON_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_BRANCH_KEYWORDS = ("anyOf", "oneOf", "allOf")
_SUBSCHEMA_KEYWORDS = {
    "items",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
}
_SUBSCHEMA_KEYWORDS |= {"unevaluatedItems", "unevaluatedProperties", "contentSchema"}
_SUBSCHEMA_LIST_KEYWORDS = {*_BRANCH_KEYWORDS, "prefixItems"}
_SUBSCHEMA_MAP_KEYWORDS = {"properties", "patternProperties", "dependentSchemas"}
_KEYWORDS = {
    *_SUBSCHEMA_KEYWORDS, *_SUBSCHEMA_LIST_KEYWORDS, *_SUBSCHEMA_MAP_KEYWORDS,
    "type", "enum", "const", "required", "dependentRequired", "minProperties", "maxProperties",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
    "minLength", "maxLength", "pattern", "format", "contentEncoding", "contentMediaType",
    "minItems", "maxItems", "uniqueItems", "minContains", "maxContains",
    "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "$comment",
}  # fmt: skip
_MAX_CHEAP_STEPS = 16
_NOT_A_MAPPING_MESSAGE = "some clients reject a schema that is not a mapping. Write {} to allow anything."


def compile_schema(
    schema: Schema, budget: PatternBudget, *, validate_formats: bool = False
) -> jsonschema_rs.Draft202012Validator:
    """Return a validator whose errors do not quote the value, which may be large."""
    build_validator = partial(
        jsonschema_rs.Draft202012Validator,
        schema,
        validate_formats=validate_formats,
        mask="the value",
        pattern_options=jsonschema_rs.RegexOptions(),
    )
    if any(map(_is_costly_pattern, _find_keyword_values(schema, "pattern"))):
        return build_validator(keywords={"pattern": budget.build_keyword_class()})
    try:
        return build_validator()
    except jsonschema_rs.ValidationError:  # The linear-time engine may not support one of its patterns.
        return build_validator(keywords={"pattern": budget.build_keyword_class()})


def compile_key_patterns(schema: Schema) -> list[CompiledPattern]:
    """Compile the costly patterns of `patternProperties`, at any depth of `schema`."""
    patterns = {
        pattern
        for schemas_by_pattern in _find_keyword_values(schema, "patternProperties")
        if isinstance(schemas_by_pattern, dict)
        for pattern in schemas_by_pattern
    }
    return [compile_pattern(pattern) for pattern in sorted(patterns) if _is_costly_pattern(pattern)]


def _is_costly_pattern(pattern: Any) -> bool:
    return isinstance(pattern, str) and estimate_steps_per_character(pattern) > _MAX_CHEAP_STEPS


def _find_keyword_values(schema: Any, keyword: str) -> Iterator[Any]:
    """Yield each value of `keyword` in `schema` and its subschemas, but not in examples or property names."""
    if not isinstance(schema, dict):
        return
    for key, value in schema.items():
        if key == keyword:
            yield value
        if key in _SUBSCHEMA_KEYWORDS:
            yield from _find_keyword_values(value, keyword)
        elif key in _SUBSCHEMA_LIST_KEYWORDS | _SUBSCHEMA_MAP_KEYWORDS and isinstance(value, list | dict):
            for subschema in value.values() if isinstance(value, dict) else value:
                yield from _find_keyword_values(subschema, keyword)


def get_json_type(value: Any) -> str:
    return _JSON_TYPES[type(value)]


def get_allowed_types(schema: Schema) -> frozenset[str]:
    """Return the JSON types that `schema` may accept."""
    if "type" in schema:
        types = {schema["type"]} if isinstance(schema["type"], str) else set(schema["type"])
    elif "enum" in schema or "const" in schema:
        types = {get_json_type(value) for value in schema.get("enum", [schema.get("const")])}
    elif branches := get_branches(schema):
        types = {name for branch in branches for name in get_allowed_types(branch)}
    else:
        types = set(_JSON_TYPES.values())
    return frozenset(types | {"integer"} if "number" in types else types)


def get_branches(schema: Schema) -> list[Schema]:
    return [branch for key in _BRANCH_KEYWORDS for branch in schema.get(key, ()) if isinstance(branch, dict)]


def has_enum_type_conflict(schema: Schema) -> bool:
    return "enum" in schema and get_allowed_types(schema).isdisjoint(map(get_json_type, schema["enum"]))


def find_schema_errors(schema: Schema) -> list[tuple[tuple[str | int, ...], str]]:
    """Return the path and message of each invalid construct, and of each that makes a client reject it."""
    errors = list(_find_portability_errors(schema, ()))
    if not errors:  # Compiling would fetch a `$ref`, which the check above reports.
        try:
            compile_schema(schema, PatternBudget())
        except jsonschema_rs.ValidationError as error:
            hint = " Its patterns may not use lookaround." * ("patternProperties" in error.instance_path)
            return [(tuple(error.instance_path), f"not valid JSON Schema: {error.message}.{hint}")]
        if has_enum_type_conflict(schema):
            errors.append((("enum",), "none of these has the schema's type. Put text such as '7' in quotes."))
    return errors


def _find_portability_errors(
    schema: Any, path: tuple[str | int, ...]
) -> Iterator[tuple[tuple[str | int, ...], str]]:
    if not isinstance(schema, dict):
        return
    if "array" in str(schema.get("type")) and "items" not in schema:
        yield path, "some clients reject an array without `items`. Add it, or `items: {}` to allow anything."
    for key, value in schema.items():
        if key in _SUBSCHEMA_KEYWORDS:
            yield from _find_portability_errors(value, (*path, key))
        elif key in _SUBSCHEMA_LIST_KEYWORDS | _SUBSCHEMA_MAP_KEYWORDS and isinstance(value, list | dict):
            for child_key, subschema in value.items() if isinstance(value, dict) else enumerate(value):
                if key == "properties" and not isinstance(subschema, dict):
                    yield (*path, key, child_key), _NOT_A_MAPPING_MESSAGE
                yield from _find_portability_errors(subschema, (*path, key, child_key))
        elif key in ("$ref", "$dynamicRef", "$defs", "$schema", "x-mcp-header"):
            yield (
                (*path, key),
                "some clients reject this keyword. Remove it, and write the schema out in place.",
            )
        elif key not in _KEYWORDS:
            # A misspelled keyword is valid JSON Schema, but is ignored.
            yield (*path, key), f"not a JSON Schema keyword. {suggest_choice(key, sorted(_KEYWORDS))}"
