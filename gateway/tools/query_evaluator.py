"""Runs a query on rows, one at a time. It keeps only the matches, encoded, or the counts of the groups.

It is given only the visible part of each row, so a hidden field is the same as one that does not exist.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable
from itertools import islice, product
from math import prod
from typing import Any

from msgspec import Raw

from gateway.common import jsontext
from gateway.common.errors import suggest_choice
from gateway.tools.catalog import Tool
from gateway.tools.errors import ToolError, make_arguments_error
from gateway.tools.fields import iter_field_paths
from gateway.tools.query import GROUP_BY, SORT, WHERE, Condition, GroupField, Query, SortField
from gateway.tools.query_values import (
    BUCKETS,
    ROW_DECODER,
    SortKey,
    collect_values,
    encode_group_key,
    encode_value,
    extract_text,
    format_bucket,
    get_sort_key,
)
from gateway.tools.result import format_known_values

MAX_GROUPS, MAX_GROUPS_PER_ROW, MAX_GROUP_BYTES = 10_000, 1000, 4 * 2**20
_MAX_SUGGESTED_PATHS, _MAX_COLLECTED_VALUES, _MAX_QUOTED_LENGTH = 200, 100, 80
_GROUPS_PER_YIELD = 100


class _FieldUse:
    """What the scanned rows had for one reference to a field. It explains an empty or useless result."""

    def __init__(self, argument: str, field: str, operation: str) -> None:
        self.argument, self.field, self.operation = argument, field, operation
        self.is_present = self.is_usable = self.has_match = False
        self.examples: dict[str, None] = {}

    def read_values(self, row: Any) -> list[Any]:
        """Return the non-null values of the field in `row`."""
        values = collect_values(row, self.field)
        self.is_present = self.is_present or bool(values)
        values = [value for value in values if value is not None]
        if values and not self.has_match and len(self.examples) < _MAX_COLLECTED_VALUES:
            self._add_examples(values)
        return values

    def _add_examples(self, values: Iterable[Any]) -> None:
        for value in islice(values, _MAX_COLLECTED_VALUES):
            text = value if type(value) is str else encode_value(value).decode()
            self.examples[text[:_MAX_QUOTED_LENGTH]] = None

    def match_condition(self, row: Any, condition: Condition) -> bool:
        """Return whether any value satisfies `condition`, or for `ne`, whether none is equal."""
        values = self.read_values(row)
        if (
            condition.operator == "eq"
            and not self.has_match
            and len(self.examples) < 2 * _MAX_COLLECTED_VALUES
        ):
            similar_values = (
                value for value in values if type(value) is str and condition.is_substring_of(value)
            )
            self._add_examples(similar_values)
        outcomes = list(map(condition.match_value, values))
        self.is_usable = self.is_usable or True in outcomes or False in outcomes
        is_match = (
            bool(outcomes) and False not in outcomes if condition.operator == "ne" else True in outcomes
        )
        self.has_match = self.has_match or is_match
        return is_match

    def read_sort_key(self, row: Any) -> SortKey | None:
        key = next(filter(None, map(get_sort_key, self.read_values(row))), None)
        self.is_usable = self.has_match = self.is_usable or key is not None
        return key

    def read_group_keys(self, row: Any, bucket: str | None) -> list[bytes]:
        """Return the distinct values of the field, or their date buckets, as JSON."""
        values = self.read_values(row)
        if bucket:
            values = list(filter(None, (format_bucket(value, bucket) for value in values)))
        self.is_usable = self.has_match = self.is_usable or bool(values)
        return list(dict.fromkeys(map(encode_group_key, values))) or [b"null"]


class QueryEvaluator:
    def __init__(self, tool: Tool, query: Query, hide: frozenset[str]) -> None:
        self._tool, self._query = tool, query
        self._has_only_declared_fields = bool(hide)
        self._known_paths = tool.get_visible_paths(hide)
        self._seen_paths: set[str] = set()
        self._conditions = [
            (condition, _FieldUse(WHERE, condition.field, f"be compared with {condition.value!r}"))
            for condition in query.conditions
        ]
        self._groups = [
            (group, _FieldUse(GROUP_BY, group.field, "be read as an ISO 8601 date"))
            for group in query.group_fields
        ]
        self._sort_fields = query.sort_fields or _get_default_group_sort(query.group_fields)
        self._sort_uses = [_FieldUse(SORT, sort.field, "be sorted") for sort in self._sort_fields]
        self._row_uses = [use for _, use in (*self._conditions, *self._groups)]
        self._matches: list[tuple[Raw, list[SortKey | None]]] = []
        self._counts = Counter[tuple[bytes, ...]]()
        self._row_count = self._group_byte_count = 0
        if not self._groups:
            self._row_uses += self._sort_uses

    def check_query(self) -> None:
        """Raise ToolError if the query names a field that no row can have."""
        group_names = [*(group.name for group, _ in self._groups), "count"]
        for use in self._sort_uses if self._groups else ():
            if use.field not in group_names:
                raise _make_unknown_field_error(use, group_names)
        if self._has_only_declared_fields:
            self._check_fields_exist()

    def add_row(self, json: bytes, row: Any) -> None:
        """Add a visible row, given both encoded and decoded."""
        if not self._row_count:
            self._seen_paths.update(islice(iter_field_paths(row), _MAX_SUGGESTED_PATHS))
        self._row_count += 1
        # Every field is read in every row, so that an error does not depend on the other conditions.
        outcomes = [use.match_condition(row, condition) for condition, use in self._conditions]
        group_keys = [use.read_group_keys(row, group.bucket) for group, use in self._groups]
        sort_keys = [] if group_keys else [use.read_sort_key(row) for use in self._sort_uses]
        if not all(outcomes):
            return
        if self._query.words and not all(map(extract_text(row).__contains__, self._query.words)):
            return
        if group_keys:
            self._count_groups(group_keys)
        else:
            self._matches.append((Raw(json), sort_keys))

    def _count_groups(self, group_keys: list[list[bytes]]) -> None:
        """Count one row in each combination of its keys. Raise ToolError if the groups exceed a limit."""
        if prod(map(len, group_keys)) > MAX_GROUPS_PER_ROW:
            raise make_arguments_error(f"{GROUP_BY} makes over {MAX_GROUPS_PER_ROW} groups of one row.")
        for keys in product(*group_keys):
            if keys not in self._counts:
                self._group_byte_count += sum(map(len, keys))
            self._counts[keys] += 1
        if len(self._counts) > MAX_GROUPS or self._group_byte_count > MAX_GROUP_BYTES:
            raise make_arguments_error(
                f"{GROUP_BY} makes over {MAX_GROUPS} groups, or over {MAX_GROUP_BYTES} bytes of values."
            )

    async def collect_matches(self) -> list[Raw]:
        """Return the sorted matches or groups. Raise ToolError if a field is unknown or unusable."""
        self._check_fields_exist()
        for use in self._row_uses:
            if use.examples and not use.is_usable:
                raise make_arguments_error(
                    f"{use.argument}: no value of {use.field} can {use.operation}. "
                    f"One is {next(iter(use.examples))!r}."
                )
        names = [group.name for group, _ in self._groups]
        for index, (keys, count) in enumerate(self._counts.items()):
            json = jsontext.encode(dict(zip(names, map(Raw, keys), strict=True)) | {"count": count})
            group = ROW_DECODER.decode(json)
            self._matches.append((Raw(json), [use.read_sort_key(group) for use in self._sort_uses]))
            if index % _GROUPS_PER_YIELD == 0:
                await asyncio.sleep(0)
        matches = self._matches
        for index, sort in reversed(list(enumerate(self._sort_fields))):
            await asyncio.sleep(0)
            matches = _sort_matches(matches, index, is_descending=sort.is_descending)
        return [row for row, _ in matches]

    def explain_empty_result(self) -> str | None:
        """Describe the first `eq` condition that no row satisfied, with the values that the field has."""
        for condition, use in self._conditions:
            known_values = [*self._tool.spec.query.values.get(use.field, ()), *use.examples]
            is_unmatched = condition.operator == "eq" and condition.is_text and not use.has_match
            if is_unmatched and known_values and condition.value not in known_values:
                return format_known_values(use.field, condition.value, known_values)
        for _, use in self._conditions:
            if self._row_count and not use.examples:
                return f"{use.field} is null or absent in every scanned row."
        return None

    def _check_fields_exist(self) -> None:
        for use in self._row_uses:
            if not use.is_present and use.field not in self._known_paths:
                raise _make_unknown_field_error(use, sorted(self._known_paths | self._seen_paths))


def _make_unknown_field_error(use: _FieldUse, choices: list[str]) -> ToolError:
    field = use.field.rpartition(":")[0]
    if use.argument == GROUP_BY and field in choices:
        choices = [f"{field}:{bucket}" for bucket in BUCKETS]
    suggestion = suggest_choice(use.field, choices)[:500]
    return make_arguments_error(f"{use.argument}: no row has {use.field!r}. {suggestion}")


def _get_default_group_sort(groups: tuple[GroupField, ...]) -> tuple[SortField, ...]:
    """Sort groups by date, and then by descending count."""
    dates = (SortField(group.name, is_descending=False) for group in groups if group.bucket)
    return (*dates, SortField("count", is_descending=True)) if groups else ()


def _sort_matches(
    matches: list[tuple[Raw, list[SortKey | None]]], key_index: int, *, is_descending: bool
) -> list[tuple[Raw, list[SortKey | None]]]:
    """Sort stably by one key, with nulls last in both directions."""
    with_key: list[Any] = [match for match in matches if match[1][key_index]]
    with_key.sort(key=lambda match: match[1][key_index], reverse=is_descending)
    return with_key + [match for match in matches if not match[1][key_index]]
