"""The query arguments of a tool that lists rows: their schemas, and their parsed form."""

from typing import Any

from msgspec import Struct

from gateway.common.errors import suggest_choice
from gateway.common.folding import fold_text
from gateway.common.jsontext import format_scalar
from gateway.tools.arguments import Arguments
from gateway.tools.errors import make_arguments_error
from gateway.tools.fields import MAX_PATH_DOTS
from gateway.tools.json_schema import Schema
from gateway.tools.query_values import (
    BUCKETS,
    Kind,
    SortKey,
    extract_text,
    get_sort_key,
    parse_number,
    parse_period,
)

WHERE, SEARCH, SORT, GROUP_BY = "where", "search", "sort", "group_by"
MAX_CONDITIONS, MAX_KEYS, MAX_TEXT_LENGTH = 10, 4, 200

_ORDERINGS = {"eq": (0,), "ne": (-1, 1), "gt": (1,), "gte": (0, 1), "lt": (-1,), "lte": (-1, 0)}
"""The results of `Condition.compare_key` that satisfy each operator."""
_OPERATORS = (*_ORDERINGS, "contains")
_TEXT = {"type": "string", "maxLength": MAX_TEXT_LENGTH}
_KEYS = {"type": "array", "items": _TEXT, "maxItems": MAX_KEYS}

VALIDATED_SCHEMAS: dict[str, Schema] = {
    WHERE: {
        "type": "array",
        "maxItems": MAX_CONDITIONS,
        "items": {
            "type": "object",
            "properties": {
                "field": _TEXT,
                "op": _TEXT,
                "value": _TEXT | {"type": ["string", "number", "boolean"]},
            },
            "required": ["field", "op", "value"],
            "additionalProperties": False,
        },
    },
    SEARCH: _TEXT,
    SORT: _KEYS,
    GROUP_BY: _KEYS,
}
"""These accept more than LISTED_SCHEMAS: a value of any scalar type, and an operator that `_parse_condition`
rejects with a suggestion."""

_STRING = {"type": "string"}
LISTED_SCHEMAS: dict[str, Schema] = {
    WHERE: {
        "type": "array",
        "items": {
            "type": "object",
            "properties": {"field": _STRING, "op": _STRING | {"enum": list(_OPERATORS)}, "value": _STRING},
        },
    },
    SEARCH: _STRING,
    SORT: {"type": "array", "items": _STRING, "description": "field or -field"},
    GROUP_BY: {"type": "array", "items": _STRING, "description": "Counts by field or date:month"},
}
"""Every list tool repeats these, so the details are in the server's instructions and in the errors."""


class Condition:
    def __init__(self, field: str, operator: str, value: str) -> None:
        self.field, self.operator, self.value = field, operator, value
        self._folded_value = fold_text(value)
        number, period = parse_number(value), parse_period(value)
        boolean = {"true": True, "false": False}.get(self._folded_value)
        self.is_text = number is None and period is None
        ranges = {
            Kind.BOOLEAN: None if boolean is None else (boolean, boolean),
            Kind.NUMBER: None if number is None else (number, number),
            Kind.INSTANT: period,
            Kind.TEXT: (self._folded_value, self._folded_value) if self.is_text else None,
        }
        self._ranges: dict[Kind, tuple[Any, Any] | None] = ranges

    def compare_key(self, key: SortKey | None) -> int | None:
        """Return -1, 0 or 1 if `key` is below, within or above `value`, or None if they are incomparable."""
        if key is None or (value_range := self._ranges[key[0]]) is None:
            return None
        return -1 if key[1] < value_range[0] else int(key[1] > value_range[1])

    def is_substring_of(self, actual: Any) -> bool:
        return self._folded_value in extract_text(actual)

    def match_value(self, actual: Any) -> bool | None:
        """Return whether the non-null `actual` satisfies the operator, or None if it is incomparable."""
        if self.operator == "contains":
            return self.is_substring_of(actual)
        key = get_sort_key(actual)
        if self.operator in ("eq", "ne") and type(actual) is str and key and key[0] != Kind.INSTANT:
            # Ids that differ only in case or in leading zeros are different.
            return (actual == self.value) == (self.operator == "eq")
        ordering = self.compare_key(key)
        return None if ordering is None else ordering in _ORDERINGS[self.operator]


class SortField(Struct, frozen=True):
    field: str
    is_descending: bool

    @classmethod
    def parse(cls, text: str) -> "SortField":
        return cls(text.lstrip("+-"), text.startswith("-"))


class GroupField(Struct, frozen=True):
    name: str
    """The key in the result's rows."""
    field: str
    bucket: str | None


class Query(Struct, frozen=True):
    arguments: Arguments
    """The query arguments as the caller gave them, for `next_call`."""
    conditions: tuple[Condition, ...]
    words: frozenset[str]
    sort_fields: tuple[SortField, ...]
    group_fields: tuple[GroupField, ...]


def wrap_key_strings(raw_arguments: Arguments, query_names: frozenset[str]) -> Arguments:
    """Wrap `sort` or `group_by` in a list if it is a string such as "a,b", which `parse_query` splits."""
    return raw_arguments | {
        name: [value]
        for name in query_names & {SORT, GROUP_BY}
        if isinstance(value := raw_arguments.get(name), str) and "[" not in value
    }


def parse_query(arguments: Arguments) -> Query | None:
    """Parse the validated query arguments. Return None if all are empty. Raise ToolError if invalid."""
    conditions = tuple(map(_parse_condition, arguments.get(WHERE, ())))
    words = frozenset(word.strip("\"',") for word in fold_text(arguments.get(SEARCH, "")).split()) - {""}
    sort_fields = tuple(map(SortField.parse, _split_keys(arguments, SORT)))
    group_fields = tuple(map(_parse_group_field, _split_keys(arguments, GROUP_BY)))
    if not (conditions or words or sort_fields or group_fields):
        return None
    # Each dot costs a lookup in every row.
    if any(
        item.field.count(".") > MAX_PATH_DOTS
        for items in (conditions, sort_fields, group_fields)
        for item in items
    ):
        raise make_arguments_error(
            f"A field of {WHERE}, {SORT} or {GROUP_BY} has at most {MAX_PATH_DOTS} dots."
        )
    return Query(arguments, conditions, words, sort_fields, group_fields)


def _split_keys(arguments: Arguments, name: str) -> list[str]:
    parts = (part.strip() for item in arguments.get(name, ()) for part in item.split(","))
    keys = list(dict.fromkeys(filter(None, parts)))
    if len(keys) > MAX_KEYS:
        raise make_arguments_error(f"{name} takes at most {MAX_KEYS} fields.")
    return keys


def _parse_condition(condition: dict[str, Any]) -> Condition:
    operator = condition["op"].lower()
    if operator not in _OPERATORS:
        raise make_arguments_error(
            f"{WHERE}: {operator!r} is not an operator. {suggest_choice(operator, _OPERATORS)}"
        )
    return Condition(condition["field"], operator, format_scalar(condition["value"]))


def _parse_group_field(name: str) -> GroupField:
    field, _, bucket = name.rpartition(":")
    if field and bucket in BUCKETS:
        return GroupField(name, field, bucket)
    return GroupField("api_count" if name == "count" else name, name, None)
