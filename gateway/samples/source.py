"""Filters and paginates one tool's fixture, as the API would."""

import operator
from collections.abc import Callable
from typing import Any

from msgspec import Raw

from gateway.common.jsontext import (
    VALUE_DECODER,
    decode_level,
    decode_outer_levels,
    encode,
    format_scalar,
    get_by_path,
)
from gateway.samples.dates import get_epoch_day, get_shift, shift_dates
from gateway.tools.arguments import Arguments
from gateway.tools.errors import ToolError, make_arguments_error
from gateway.tools.fields import build_path_tree, get_rows
from gateway.tools.json_schema import get_allowed_types
from gateway.tools.result import Page
from gateway.tools.spec import WHOLE_BODY, ToolSpec


def _is_equal(actual: Any, expected: Any) -> bool:
    if isinstance(expected, list):
        return any(_is_equal(actual, item) for item in expected)
    if isinstance(actual, list):
        return any(_is_equal(item, expected) for item in actual)
    return actual is not None and (actual == expected or format_scalar(actual) == format_scalar(expected))


def _make_comparator(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def matches(actual: Any, expected: Any) -> bool:
        try:
            return compare(actual, expected)
        except TypeError:  # Null, or a value of another type, is not comparable.
            return False

    return matches


_MATCHERS: dict[str, Callable[[Any, Any], bool]] = {
    "equals": _is_equal,
    "at_least": _make_comparator(operator.ge),
    "at_most": _make_comparator(operator.le),
    "contains": lambda actual, expected: (
        actual is not None and format_scalar(expected).lower() in format_scalar(actual).lower()
    ),
}


class _Table:
    """One body of a fixture, encoded ahead of time."""

    def __init__(self, spec: ToolSpec, body: Any) -> None:
        self.content = decode_outer_levels(encode(body))
        rows = get_rows(body, spec.rows)
        self.is_list = isinstance(rows, list)
        rows = rows if self.is_list else [rows]
        self.rows = [Raw(encode(row)) for row in rows]
        self.filters = [
            (argument, _MATCHERS[rule.match], [get_by_path(row, rule.field) for row in rows])
            for argument, rule in spec.sample.filters.items()
        ]

    def filter_rows(self, arguments: Arguments) -> list[Raw]:
        indexes = None
        for argument, matches, column in self.filters:
            # Null and empty filters are not sent to the API either.
            if (expected := arguments.get(argument)) not in (None, [], {}):
                indexes = [
                    index
                    for index in (range(len(column)) if indexes is None else indexes)
                    if matches(column[index], expected)
                ]
        return self.rows if indexes is None else [self.rows[index] for index in indexes]


class SampleSource:
    def __init__(self, spec: ToolSpec, bodies: dict[str, Any]) -> None:
        """`bodies` holds one body for each variant, or one under ""."""
        self._spec = spec
        self._bodies = bodies
        self._build_tables()
        self.has_row_list = not spec.sample.one and all(table.is_list for table in self._tables.values())

    def _build_tables(self) -> None:
        spec, bodies = self._spec, self._bodies
        self._epoch_day = get_epoch_day()
        if dates := spec.sample.dates:
            tree, shift = (
                build_path_tree(frozenset(dates.fields)),
                get_shift(dates.reference, self._epoch_day),
            )
            bodies = {
                variant: shift_dates(
                    body, tree if get_rows(body, spec.rows) is body else {spec.rows: tree}, shift
                )
                for variant, body in bodies.items()
            }
        self._tables = {variant: _Table(spec, body) for variant, body in bodies.items()}

    def get_page(self, arguments: Arguments) -> Page:
        """Return the page that `arguments` select, with an empty label. Raise ToolError if not found."""
        spec, variants = self._spec, self._spec.sample.variants
        if spec.sample.dates and self._epoch_day != get_epoch_day():
            self._build_tables()
        table = self._tables.get(
            format_scalar(arguments.get(variants.argument, variants.default)) if variants else ""
        )
        if table is None and variants and variants.fallback:
            table = self._tables[variants.default]
        rows = table.filter_rows(arguments) if table else []
        if table is None or (not rows and (spec.sample.one or not table.is_list)):
            raise ToolError("not_found", "Not found in the sample data. Use a value from a sample listing.")
        if not table.is_list:
            return Page({}, table.content, {}, None)
        if spec.sample.one:
            row = decode_outer_levels(bytes(rows[0]))
            return Page({}, row if spec.rows == WHOLE_BODY else {spec.rows: row}, {}, None)
        return self._paginate_rows(table.content, rows, arguments)

    def _paginate_rows(self, body: Any, rows: list[Raw], arguments: Arguments) -> Page:
        """Slice `rows`, and rewrite the paging members of `body` to describe that slice."""
        paging = self._spec.paging
        is_paginated = paging.limit or paging.page or paging.cursor
        limit = _get_count_argument(
            arguments, paging.limit, self._spec.sample.default_limit if is_paginated else len(rows)
        )
        start = self._get_start_index(rows, arguments, limit)
        end = start + limit
        next_position = self._get_position(rows, end, limit) if start < end < len(rows) else None
        next_page = None
        if next_position is not None:
            next_page = {paging.position: next_position} if paging.position else {}
        extras = {"total": len(rows)} if paging.total_header else {}
        if not isinstance(body, dict):
            return Page({}, rows[start:end], extras, next_page)
        body = body | {self._spec.rows: rows[start:end]}
        paging_members = [
            (paging.total or "total", len(rows)),
            ("limit", limit),
            ("offset", start + self._spec.first_offset),
        ]
        if paging.page:
            paging_members.append(("page", _get_count_argument(arguments, paging.page, paging.first_page)))
        for path, value in [
            *paging_members,
            (paging.next, next_position),
            (paging.more, next_position is not None),
        ]:
            body = _replace_at_path(body, path, value) if path else body
        return Page({}, body, {} if "total" in body else extras, next_page)

    def _get_start_index(self, rows: list[Raw], arguments: Arguments, limit: int) -> int:
        paging = self._spec.paging
        if paging.page:
            return max(0, _get_count_argument(arguments, paging.page, 0) - paging.first_page) * limit
        if not paging.cursor:
            return max(0, _get_count_argument(arguments, paging.offset, 0) - self._spec.first_offset)
        if (cursor := arguments.get(paging.cursor)) in (None, ""):
            return 0
        # Search backward, so that paging terminates even if rows share an id.
        for end in range(len(rows), 0, -1):
            if format_scalar(self._get_position(rows, end, limit)) == format_scalar(cursor):
                return end
        raise make_arguments_error(
            f"{paging.cursor} is not a cursor of the sample data. Take it from next_call."
        )

    def _get_position(self, rows: list[Raw], end: int, limit: int) -> Any:
        """Return the value of the paging argument for the page that starts at index `end`."""
        paging = self._spec.paging
        if paging.page:
            return end // limit + paging.first_page
        if not paging.cursor:
            return end + self._spec.first_offset
        value = get_by_path(VALUE_DECODER.decode(rows[end - 1]), paging.last_row) if paging.last_row else end
        is_integer_cursor = "integer" in get_allowed_types(self._spec.arguments[paging.cursor].json_schema)
        return value if is_integer_cursor or value is None else format_scalar(value)


def _replace_at_path(value: Any, path: str, replacement: Any) -> Any:
    """Return `value` with `replacement` at the dotted `path`, or unchanged if it has no such path."""
    members = decode_level(value)
    if not isinstance(members, dict):
        return value
    if path in members:
        return members | {path: replacement}
    key, _, rest = path.partition(".")
    return (
        members | {key: _replace_at_path(members[key], rest, replacement)}
        if rest and key in members
        else value
    )


def _get_count_argument(arguments: Arguments, name: str | None, default: int) -> int:
    value = arguments.get(name or "")
    return default if value is None else max(0, int(value))
