"""Splits the arguments of a query call into those for the API and those that select among the matches."""

from msgspec import Struct

from gateway.tools.arguments import RESUME_AT, Arguments
from gateway.tools.catalog import Call, Tool
from gateway.tools.errors import make_arguments_error
from gateway.tools.query import Condition, Query

MAX_PAGE_SIZE, MAX_RESULT_ROWS = 1000, 500
_COMMON_PAGE_SIZES = (100, 50, 20, 10, 1)

# The operators whose matches are all among the rows that a filter keeps.
_OPERATORS_BY_MATCH = {
    "equals": ("eq",),
    "at_least": ("eq", "gt", "gte"),
    "at_most": ("eq", "lt", "lte"),
    "contains": (),
}


class ScanPlan(Struct, frozen=True):
    filters: Arguments
    """The API's arguments, other than the page size and the position."""
    page_size: Arguments
    """The page size argument, if the tool has one."""
    first_position: Arguments
    offset: int
    """The number of matches that the call's offset or page skips. `resume_at` skips more."""
    limit: int


def build_scan_plan(call: Call, query: Query, hide: frozenset[str]) -> ScanPlan:
    """Raise ToolError if `call` has a cursor, which would start the scan in the middle."""
    spec, filters = call.tool.spec, call.arguments.copy()
    paging = spec.paging
    limit_name = call.tool.limit_argument
    limit, position = filters.pop(limit_name or "", None), filters.pop(paging.position or "", None)
    if paging.cursor and (position not in (None, "") or paging.before in filters):
        raise make_arguments_error(
            f"A query reads from the first page, so it cannot take a cursor. "
            f"Its next_call continues with {RESUME_AT}."
        )
    if limit is None or limit < 1:
        is_paginated = (limit_name or paging.position) and not query.group_fields
        limit = spec.sample.default_limit if is_paginated else MAX_RESULT_ROWS
    offset, first_position = 0, {}
    if paging.offset:
        first_position = {paging.offset: spec.first_offset}
        offset = int(position or 0) - spec.first_offset
    elif paging.page:
        first_position = {paging.page: paging.first_page}
        offset = (int(position or 0) - paging.first_page) * int(limit)
    page_size = {limit_name: _choose_page_size(call.tool, limit_name)} if limit_name else {}
    for condition in query.conditions:
        filters = _push_down_condition(call.tool, condition, hide) | filters
    return ScanPlan(filters, page_size, first_position, max(0, offset), min(int(limit), MAX_RESULT_ROWS))


def _choose_page_size(tool: Tool, limit_name: str) -> int:
    """Return the largest valid size among the schema's `maximum`, its `enum` and the common sizes."""
    schema = tool.spec.arguments[limit_name].json_schema
    declared_sizes = filter(None, (schema.get("maximum"), *schema.get("enum", ())))
    sizes = (*(min(int(size), MAX_PAGE_SIZE) for size in declared_sizes), *_COMMON_PAGE_SIZES)
    valid_sizes = (size for size in sizes if tool.convert_argument(limit_name, size) is not None)
    return max(valid_sizes, default=_COMMON_PAGE_SIZES[0])


def _push_down_condition(tool: Tool, condition: Condition, hide: frozenset[str]) -> Arguments:
    """Return an API argument that keeps every row that satisfies `condition`, if the catalog declares one."""
    spec = tool.spec
    # An unknown value is not sent, because the API may reject it, and the rows show which values exist.
    if not condition.value or condition.value not in spec.query.values.get(
        condition.field, [condition.value]
    ):
        return {}
    for name in spec.query.pushdown:
        rule = spec.sample.filters[name]
        if rule.field != condition.field or condition.operator not in _OPERATORS_BY_MATCH[rule.match]:
            continue
        value = tool.convert_argument(name, condition.value)
        # The API may compare a string differently, if it spells a number or a date, or is ordered.
        is_exact = isinstance(value, int | float) or (
            isinstance(value, str) and condition.is_text and rule.match == "equals"
        )
        if is_exact and not tool.field_dependencies.find_revealing_argument({name: value}, hide):
            return {name: value}
    return {}
