"""Coerces the loosely typed arguments that models and workflow tools send, and validates them.

A value is coerced only if the schema makes the conversion unambiguous. Every value is then validated.
"""

import math
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import Any

from jsonschema_rs import ValidationError
from jsonschema_rs import ValidationErrorKind as Kind

from gateway.common import jsontext
from gateway.common.errors import suggest_choice
from gateway.common.json_size import estimate_value_count
from gateway.tools.errors import make_arguments_error
from gateway.tools.json_schema import (
    Schema,
    compile_key_patterns,
    compile_schema,
    get_allowed_types,
    get_branches,
    get_json_type,
)
from gateway.tools.patterns import MAX_LENGTH, PatternBudget
from gateway.tools.spec import ToolSpec

Arguments = dict[str, Any]

FIELDS, RESUME_AT = "fields", "resume_at"
MAX_FIELDS = 100

_GATEWAY_ARGUMENTS: dict[str, Schema] = {
    FIELDS: {
        "type": "array",
        "items": {"type": "string"},
        "description": "Dotted paths to keep in each row, for a smaller result. Default: all.",
    },
    RESUME_AT: {"type": "integer", "minimum": 0, "description": "Only as given in next_call."},
}
# n8n adds these keys and `action` to every call. Without them, `action` is treated as a normal argument.
_WORKFLOW_KEYS = frozenset({"toolCallId", "sessionId", "chatInput"})
_DECIMAL_FORMATS = frozenset({"decimal", "double", "float", "number", "money", "currency"})
_PLAIN_TYPES = frozenset({int, str, bool})  # A valid value of these types needs no conversion.
_MAX_EXACT_DIGITS = 15
_PATTERN_BUDGET_MESSAGE = (
    "These values or keys take too long to check against their pattern. They must match it, "
    f"have at most {MAX_LENGTH} characters each, and not be too many."
)
_MAX_EMBEDDED_DEPTH = 60
_MAX_EXACT_FLOAT = 2**53


def get_gateway_arguments(spec: ToolSpec) -> dict[str, Schema]:
    """Return the schemas of the arguments that the gateway applies, unless `spec` declares the same name."""
    can_be_truncated = spec.reply != "image" and (spec.reply != "json" or not spec.sample.one)
    is_applicable = {
        FIELDS: spec.method == "GET" and not spec.has_opaque_reply,
        RESUME_AT: spec.is_repeatable and can_be_truncated and not spec.paging.offset,
    }
    return {
        name: schema
        for name, schema in _GATEWAY_ARGUMENTS.items()
        if is_applicable[name] and name not in spec.arguments
    }


def build_input_schema(spec: ToolSpec) -> Schema:
    properties = {
        name: argument.json_schema | ({"description": argument.description} if argument.description else {})
        for name, argument in spec.arguments.items()
    } | get_gateway_arguments(spec)
    required = [
        name
        for name, argument in spec.arguments.items()
        if argument.required or spec.get_location(name) == "path"
    ]
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | ({"required": required} if required else {})


class _ValueBudget:
    """Limits the number of values parsed from one call's strings. The body limit counts a string as one."""

    def __init__(self, max_values: float = math.inf) -> None:
        self._max_values = self._remaining = max_values

    def charge_json(self, json: bytes) -> None:
        """Charge the estimated value count of `json`. Call this before decoding it."""
        self.charge_values(estimate_value_count(json, self._remaining))

    def charge_values(self, value_count: int) -> None:
        """Subtract `value_count` from the budget. Raise ToolError if the budget is exceeded."""
        self._remaining -= value_count
        if self._remaining < 0:
            raise make_arguments_error(
                f"The lists and objects written as strings may hold at most {self._max_values} values in all."
            )


class ArgumentReader:
    def __init__(self, spec: ToolSpec, query_schemas: dict[str, Schema]) -> None:
        self.schema = build_input_schema(spec)
        self.schema["properties"] |= query_schemas
        self._pattern_budget = PatternBudget()
        self._validator = compile_schema(self.schema, self._pattern_budget)
        self._key_patterns = {
            name: patterns
            for name, argument in spec.arguments.items()
            if (patterns := compile_key_patterns(argument.json_schema))
        }
        self._has_fields_argument = FIELDS in get_gateway_arguments(spec)
        self._properties: dict[str, Schema] = self.schema["properties"]
        self._optional_names = self._properties.keys() - self.schema.get("required", ())
        self._body_names = {
            name for name in spec.arguments if spec.get_location(name) in ("body", "whole_body")
        }
        self._is_patch = spec.method == "PATCH"

    def read(self, raw_arguments: Arguments, max_converted_values: float) -> Arguments:
        """Return the coerced and validated arguments. Raise ToolError if they are invalid."""
        self._pattern_budget.reset()
        for value in raw_arguments.values():
            is_plain = (
                _PLAIN_TYPES.issuperset(map(type, value))
                if type(value) is list
                else type(value) in _PLAIN_TYPES
            )
            if not is_plain or value == "":
                break
        else:
            if self._validator.is_valid(raw_arguments) and not self._pattern_budget.is_exceeded:
                return raw_arguments
        arguments = self._convert_arguments(raw_arguments, _ValueBudget(max_converted_values))
        if self._is_patch and self._body_names.isdisjoint(arguments):
            # A PATCH with only null values is meant to clear those fields. Dropping the nulls would send
            # an empty patch and report success.
            arguments |= {name: value for name, value in raw_arguments.items() if name in self._body_names}
        is_valid = self._can_match_keys(arguments) and self._validator.is_valid(arguments)
        if self._pattern_budget.is_exceeded:
            raise make_arguments_error(_PATTERN_BUDGET_MESSAGE)
        if not is_valid:
            messages = map(_format_validation_error, islice(self._validator.iter_errors(arguments), 5))
            raise make_arguments_error(" ".join(f"{message[:300]}." for message in messages))
        return arguments

    def convert_argument(self, name: str, value: Any) -> Any:
        """Return `value` coerced to the schema of the argument `name`, or None if it is invalid."""
        self._pattern_budget.reset()
        converted = _convert_value(value, self._properties[name], _ValueBudget())
        is_valid = self._can_match_keys({name: converted}) and not self._is_invalid_value(name, converted)
        return converted if is_valid and not self._pattern_budget.is_exceeded else None

    def _can_match_keys(self, arguments: Arguments) -> bool:
        """Charge the object keys in `arguments` to the pattern budget, and return whether they fit in it."""
        for name, patterns in self._key_patterns.items():
            self._pattern_budget.charge_keys(arguments.get(name), patterns)
        return not self._pattern_budget.is_exceeded

    def _convert_arguments(self, raw_arguments: Arguments, budget: _ValueBudget) -> Arguments:
        arguments = {}
        for name, value in raw_arguments.items():
            if name in self._properties:
                is_fields_argument = name == FIELDS and self._has_fields_argument
                converted = _convert_value(
                    _split_fields(value, budget) if is_fields_argument else value,
                    self._properties[name],
                    budget,
                )
                if not (self._is_absent_value(name, value) or self._is_absent_value(name, converted)):
                    arguments[name] = converted
            elif name not in _WORKFLOW_KEYS and (
                name != "action" or _WORKFLOW_KEYS.isdisjoint(raw_arguments)
            ):
                # Ignoring a misspelled filter would silently return unfiltered rows.
                raise make_arguments_error(
                    f"Unknown argument {name[:100]!r}. {suggest_choice(name, self._properties)}"
                )
        return arguments

    def _is_absent_value(self, name: str, value: Any) -> bool:
        """Return whether `value` means "omitted": null or "", unless a body argument's schema accepts it."""
        if name not in self._optional_names or value not in (None, ""):
            return False
        return name not in self._body_names or self._is_invalid_value(name, value)

    def _is_invalid_value(self, name: str, value: Any) -> bool:
        return any(error.instance_path[:1] == [name] for error in self._validator.iter_errors({name: value}))


def _format_validation_error(error: ValidationError) -> str:
    """Format `error`. For anyOf and oneOf, report each branch that accepts the value's JSON type."""
    if not isinstance(error.kind, Kind.AnyOf | Kind.OneOfNotValid):
        return f"{'.'.join(map(str, error.instance_path)) or 'arguments'}: {error.message}"
    causes = [branch[0] for branch in error.kind.context if branch]
    relevant_causes = [
        cause
        for cause in causes
        if not (isinstance(cause.kind, Kind.Type) and cause.instance_path == error.instance_path)
    ]
    return "; or ".join(dict.fromkeys(map(_format_validation_error, (relevant_causes or causes)[:5])))


def _split_fields(value: Any, budget: _ValueBudget) -> Any:
    """Split "a,b" into a list. Check MAX_FIELDS first, because converting each path is expensive."""
    path_count = value.count(",") if isinstance(value, str) else len(value) if isinstance(value, list) else 0
    if path_count > MAX_FIELDS:
        raise make_arguments_error(f"{FIELDS} takes at most {MAX_FIELDS} paths.")
    if not isinstance(value, str) or "[" in value:
        return value
    budget.charge_values(path_count)
    return [path.strip() for path in value.split(",") if path.strip()]


def _convert_value(value: Any, schema: Any, budget: _ValueBudget) -> Any:
    if not isinstance(schema, dict):
        return value
    types = get_allowed_types(schema)
    if get_json_type(value) not in types:
        value = _convert_float_to_decimal_string(_coerce_type(value, types, budget), schema, types)
    branches = [
        branch for branch in get_branches(schema) if get_json_type(value) in get_allowed_types(branch)
    ]
    if len(branches) == 1:
        value = _convert_value(value, branches[0], budget)
    # The validator rejects a list over `maxItems`, and converting its items would block the event loop.
    if (
        isinstance(value, list)
        and "prefixItems" not in schema
        and len(value) <= schema.get("maxItems", math.inf)
    ):
        return [_convert_value(item, schema.get("items"), budget) for item in value]
    if isinstance(value, dict):
        properties, additional_schema = schema.get("properties", {}), schema.get("additionalProperties")
        additional_schema = None if "patternProperties" in schema else additional_schema
        return {
            key: _convert_value(item, properties.get(key, additional_schema), budget)
            for key, item in value.items()
        }
    if isinstance(value, str) and value not in schema.get("enum", [value]):
        lowercase = value.lower()
        matches = [
            member for member in schema["enum"] if isinstance(member, str) and member.lower() == lowercase
        ]
        return matches[0] if len(matches) == 1 else value
    return value


def _coerce_type(value: Any, types: frozenset[str], budget: _ValueBudget) -> Any:
    """Return `value` coerced to one of `types`, or unchanged so that the validator rejects it."""
    parsed = _parse_embedded_json(value, budget) if isinstance(value, str) else value
    if isinstance(parsed, float) and parsed.is_integer() and abs(parsed) < _MAX_EXACT_FLOAT:
        parsed = int(parsed)
    if get_json_type(parsed) in types:
        return parsed
    if "string" in types and isinstance(parsed, int):
        return jsontext.format_scalar(parsed)
    # Do not wrap "a,b", which could be one item or two, or "[a", which is a malformed list.
    if (
        "array" in types
        and value is not None
        and not (isinstance(value, str) and ("," in value or "[" in value))
    ):
        return [value]
    return value


def _convert_float_to_decimal_string(value: Any, schema: Schema, types: frozenset[str]) -> Any:
    """Convert 12.5 to "12.5" if `schema` has a decimal format or a pattern.

    Other strings are excluded, because a version such as 1.10 would become "1.1".
    """
    if type(value) is not float or "string" not in types:
        return value
    number = Decimal(repr(value))
    is_decimal = any(
        "pattern" in branch or branch.get("format") in _DECIMAL_FORMATS
        for branch in (schema, *get_branches(schema))
    )
    return f"{number:f}" if is_decimal and len(number.as_tuple().digits) <= _MAX_EXACT_DIGITS else value


def _parse_embedded_json(text: str, budget: _ValueBudget) -> Any:
    """Return the non-string JSON value that `text` encodes, or else `text`."""
    with suppress(ValueError):
        normalized = text.lower() if text.lower() in ("true", "false") else text
        json = normalized.encode()
        if json.lstrip().startswith((b"[", b"{")):
            budget.charge_json(json)
        value = jsontext.decode(jsontext.VALUE_DECODER, json)
        if not isinstance(value, str) and not jsontext.exceeds_limits(value, _MAX_EMBEDDED_DEPTH):
            return value
    return text
