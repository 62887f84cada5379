"""Generate values that match a schema, and repair examples that do not.

A value is seeded by its field's path and its row's index, so one operation never changes another's sample.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from jsonschema_rs import Draft202012Validator

from gateway.openapi.scalars import generate_number, generate_string, read_number
from gateway.openapi.source import Json, OpenApiDocument, as_list
from gateway.openapi.text import to_snake_case
from gateway.openapi.translation import (
    MAX_SCHEMA_BYTES,
    Ancestors,
    SchemaTooLargeError,
    SchemaTraversal,
    build_within_size_limit,
    get_schema_branches,
    infer_schema_type,
    measure_json_size,
    translate_schema,
)
from gateway.tools.json_schema import compile_schema
from gateway.tools.patterns import PatternBudget

SAMPLE_ROW_COUNT = 3

_MAX_REQUIRED_DEPTH = 30
_MAX_BRANCH_ATTEMPTS = 4
_COMBINATORS = ("oneOf", "anyOf", "allOf", "$ref")
_ID_NAME = re.compile(r"(g|u|uu)?id")

FieldPath = tuple[str, ...]


class ExampleGenerator:
    def __init__(self, source: OpenApiDocument) -> None:
        self._source = source
        self._budget = PatternBudget()
        self._validators: dict[int, Draft202012Validator] = {}  # `source` keeps each flat schema alive.
        self._bodies: dict[int, Any] = {}  # Many operations share a response schema.

    def generate_body(self, schema: Any) -> Any:
        """Return a value of `schema`, or None if the smallest is too large."""
        if (flat_schema := self._source.flatten(schema)) and id(flat_schema) not in self._bodies:
            with suppress(SchemaTooLargeError):
                generate = partial(self._generate, schema=schema)
                self._bodies[id(flat_schema)] = build_within_size_limit(self._source, [], generate)
        return self._bodies.get(id(flat_schema))

    def repair_body(self, schema: Any, body: Any) -> Any:
        """Generate the parts of `body` that are invalid or missing. Return it unchanged if that fails."""
        with suppress(SchemaTooLargeError):
            return build_within_size_limit(self._source, [], partial(self._repair, schema=schema, value=body))
        return body

    def _is_valid(self, schema: Any, value: Any) -> bool:
        """Return whether `schema` accepts `value`. Only the outer levels of a large schema are checked."""
        if not (flat_schema := self._source.flatten(schema)):
            return True
        key = id(flat_schema)
        for max_depth in (6, 2, 0):
            if key not in self._validators:
                with suppress(SchemaTooLargeError):
                    translated = translate_schema(SchemaTraversal(self._source, max_depth, True), schema)
                    self._validators[key] = compile_schema(translated, self._budget, validate_formats=True)
        self._budget.reset()
        return key in self._validators and self._validators[key].is_valid(value)

    def _repair(
        self, traversal: SchemaTraversal, schema: Any, value: Any, path: FieldPath = (), index: int = 0
    ) -> Any:
        if self._is_valid(schema, value):
            return value
        for branch in get_schema_branches(self._source.flatten(schema))[:_MAX_BRANCH_ATTEMPTS] or [None]:
            flat_schema = traversal.flatten({"allOf": [branch, schema]} if branch else schema)
            repaired = value
            if isinstance(value, list):
                repair_item = partial(self._repair, traversal, flat_schema.get("items"), path=path)
                repaired = [repair_item(item, index=row_index) for row_index, item in enumerate(value, index)]
            elif isinstance(value, dict):
                repaired = self._repair_object(traversal, flat_schema, value, path, index)
            if self._is_valid(schema, repaired):
                return repaired
        return self._generate(traversal, schema, path, index)

    def _repair_object(
        self, traversal: SchemaTraversal, flat_schema: Json, value: Json, path: FieldPath, index: int
    ) -> Json:
        repaired = {}
        for key in dict.fromkeys([*value, *flat_schema.get("required", ())]):
            schema = flat_schema.get("properties", {}).get(key, flat_schema.get("additionalProperties"))
            if key in value and schema is not False:
                repaired[key] = self._repair(traversal, schema, value[key], (*path, key), index)
            elif key not in value and self._source.flatten(schema).get("writeOnly") is not True:
                repaired[key] = self._generate(traversal, schema, (*path, key), index)
        return repaired

    def _generate(
        self,
        traversal: SchemaTraversal,
        schema: Any,
        path: FieldPath = (),
        index: int = 0,
        parent_ancestors: Ancestors = (),
    ) -> Any:
        """Return the value at `path` in row `index`. A recursive or deep value is minimal."""
        flat_schema, name = traversal.flatten(schema), to_snake_case(path[-1]) if path else ""
        for value in _list_declared_values(flat_schema, name, index):
            if (size := measure_json_size(value)) <= MAX_SCHEMA_BYTES and self._is_valid(schema, value):
                traversal.add_size(int(size))
                return value
        if len(parent_ancestors) > _MAX_REQUIRED_DEPTH:
            return None
        descended = traversal.descend(schema, parent_ancestors)
        padding = (None,) * max(1, traversal.max_depth + 1 - len(parent_ancestors))  # Cuts off all children.
        ancestors = descended or parent_ancestors + padding
        if get_schema_branches(flat_schema):
            if descended and schema.keys().isdisjoint(("$ref", "allOf")):
                ancestors = parent_ancestors  # An inline choice adds no level, and cannot recur by itself.
            generate = partial(self._generate, traversal, path=path, index=index, parent_ancestors=ancestors)
            return self._generate_branch(flat_schema, generate, is_minimal=not descended)
        seed = f"{path[-2:]}{index}"
        match infer_schema_type(flat_schema):
            case "object":
                children = dict.fromkeys(flat_schema["required"]) | flat_schema["properties"]
                keys = flat_schema["properties"] | children if descended else flat_schema["required"]
                traversal.add_size(sum(map(len, keys)))
                return {
                    key: self._generate(traversal, children[key], (*path, key), index, ancestors)
                    for key in keys
                    if self._source.flatten(children[key]).get("writeOnly") is not True
                }
            case "array":
                return self._generate_array(traversal, flat_schema, path, index, ancestors)
            case "string":
                text = generate_string(flat_schema, name, seed, partial(self._is_valid, schema))
                traversal.add_size(len(text))
                return text
            case "integer" | "number" as schema_type:
                return generate_number(flat_schema, name, seed, is_integer=schema_type == "integer")
            case schema_type:
                return index % 2 == 0 if schema_type == "boolean" else None

    def _generate_branch(self, flat_schema: Json, generate: Callable[[Any], Any], *, is_minimal: bool) -> Any:
        """Return a value of one branch, and for `oneOf` of no other. Null is first only if `is_minimal`."""
        branches = get_schema_branches(flat_schema)
        typed_branches = [(infer_schema_type(self._source.flatten(each)), each) for each in branches]
        typed_branches.sort(key=lambda pair: (pair[0] == "null") != is_minimal)
        own_keywords = {key: flat_schema[key] for key in flat_schema if key not in _COMBINATORS}
        values = []
        for branch_type, branch in typed_branches[:_MAX_BRANCH_ATTEMPTS]:
            is_complete = branch_type and not flat_schema["properties"]
            values.append(generate(branch if is_complete else {"allOf": [branch, own_keywords]}))
            others = (each for each in branches if each is not branch)
            if "oneOf" not in flat_schema or not any(self._is_valid(each, values[-1]) for each in others):
                return values[-1]
        return values[0]

    def _generate_array(
        self, traversal: SchemaTraversal, flat_schema: Json, path: FieldPath, index: int, ancestors: Ancestors
    ) -> list[Any]:
        min_length = int(read_number(flat_schema, "minItems", 0))
        item_schema = flat_schema.get("items")
        has_items = isinstance(item_schema, dict) and traversal.descend(item_schema, ancestors)
        length = max(min_length, (SAMPLE_ROW_COUNT if len(ancestors) <= 2 else 1) if has_items else 0)
        traversal.add_size(length := max(0, min(length, int(read_number(flat_schema, "maxItems", length)))))
        schemas = as_list(flat_schema.get("prefixItems")) or [item_schema] * length
        rows = enumerate(schemas, index)
        items = [self._generate(traversal, schema, path, row_index, ancestors) for row_index, schema in rows]
        # Equal items would look like a bug, and may violate `uniqueItems`.
        distinct_items = [item for item_index, item in enumerate(items) if item not in items[:item_index]]
        return items if len(distinct_items) < min_length or "prefixItems" in flat_schema else distinct_items


def _list_declared_values(flat_schema: Json, name: str, index: int) -> list[Any]:
    values: list[Any] = []
    for keyword in ("const", "example", "examples", "enum", "default"):
        if (value := flat_schema.get(keyword)) is None:
            continue
        choices = value if isinstance(value, list) and keyword in ("examples", "enum") else [value]
        choices = [each for each in choices[:100] if each is not None]
        # A repeated example would give every row the same id.
        if choices and (keyword in ("const", "enum") or index < len(choices) or not _ID_NAME.fullmatch(name)):
            values += choices[index % len(choices) :] + choices[: index % len(choices)]
    return values
