"""Converts a page of live or sample data to structured content: filters it, truncates it, adds `next_call`.

The gateway's fields come first. An API field with the same name is renamed or nested, never overwritten.
Rows are not decoded unless fields must be hidden or selected.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate, islice
from typing import Any

from msgspec import Struct

from gateway.common import jsontext
from gateway.common.errors import suggest_choice
from gateway.common.jsontext import encode
from gateway.tools.arguments import FIELDS, RESUME_AT, Arguments
from gateway.tools.catalog import GATEWAY_FIELDS, Call, Tool
from gateway.tools.errors import ToolError, make_arguments_error, make_unfilterable_error
from gateway.tools.fields import (
    PathTree,
    build_path_tree,
    get_rows,
    iter_field_paths,
    select_fields,
)
from gateway.tools.images import encode_image_block

_GATEWAY_KEYS = frozenset(GATEWAY_FIELDS)
_MAX_PATHS_COMPARED = 2000
_MAX_LISTED_VALUES = 15
_NO_NEXT_CALL_TRUNCATION = {
    "message": "More rows may follow, but this tool cannot ask for them. Narrow the request."
}


class Page(Struct, frozen=True):
    label: dict[str, Any]
    """The mode, and any notice and call to action."""
    content: Any
    """The body, as `jsontext.decode_outer_levels` returns it, or a `str` for text."""
    extras: dict[str, Any]
    """Metadata from outside the body's data members, such as a total from a header."""
    next_page: Arguments | None
    """See `Pager.get_next_page_arguments`."""


class Result(Struct, frozen=True):
    mode: str
    json: bytes
    quoted: bytes
    """The same JSON, as a JSON string."""
    rows: int
    """One record or one text counts as 1, and no body as 0."""
    page: Page | None = None
    """For a page of a scan, the unfiltered page. `json` is then empty."""
    image_block: bytes = b""
    """An encoded content block that follows the text block."""


def build_result(call: Call, page: Page, hide: frozenset[str]) -> Result:
    """Encode `page` as a result. Raise ToolError, or ValueError if its content is not UTF-8."""
    tool, gateway_fields = call.tool, page.label
    if call.is_scan_page:
        return Result(gateway_fields["mode"], b"", b"", 0, page=page)
    if tool.is_image:
        json = encode(gateway_fields)
        image_block = encode_image_block(page.content, tool.result_bytes - len(json))
        return Result(gateway_fields["mode"], json, jsontext.quote_json(json), 1, image_block=image_block)
    content, extras = page.content, page.extras
    if hide or tool.fields or call.fields:
        content = _filter_content(call, content, hide)
        if hide and extras and not call.query:
            extras = tool.declared_fields.filter_body(extras, hide)
    rows = get_rows(content, tool.rows_key)
    if not rows and not call.query and (hint := explain_unknown_filter_value(call)):
        extras = extras | {"hint": hint}
    if call.resume_at and isinstance(rows, list | str):
        rows = rows[call.resume_at :]
        content = _replace_rows(content, tool.rows_key, rows)
    if page.next_page is not None and (
        tool.spec.is_repeatable or (tool.spec.paging.uncertain and not page.next_page)
    ):
        can_request_next = page.next_page and not (
            hide and tool.field_dependencies.find_revealing_argument(page.next_page, hide)
        )
        gateway_fields = gateway_fields | (
            {"next_call": call.merge_arguments(page.next_page)}
            if can_request_next
            else {"truncation": _NO_NEXT_CALL_TRUNCATION}
        )
    json, row_count = (
        _encode_result(gateway_fields, extras, content, tool),
        len(rows) if isinstance(rows, list) else 1,
    )
    if len(json) > tool.result_bytes:
        json, row_count = _truncate_result(call, page.label, extras, content)
    return Result(gateway_fields["mode"], json, jsontext.quote_json(json), 0 if rows is None else row_count)


def _filter_content(call: Call, content: Any, hide: frozenset[str]) -> Any:
    """Apply the catalog's `fields`, `hide`, and last the `fields` argument, which thus can only narrow."""
    tool = call.tool
    if isinstance(content, str):
        if hide or tool.fields:
            raise make_unfilterable_error()
        raise make_arguments_error(f"This reply is text, so {FIELDS} cannot apply.")
    if not call.query:  # A scan has already filtered each row.
        content = filter_visible_fields(tool, content, hide)
    elif call.query.group_fields:
        return content
    if call.fields and (rows := get_rows(content, tool.rows_key)):
        _check_fields(call.fields, tool.get_visible_paths(hide), rows)
        selected_rows = select_fields(rows, build_path_tree(call.fields))
        content = selected_rows if rows is content else content | {tool.rows_key: selected_rows}
    return content


def filter_visible_fields(tool: Tool, content: Any, hide: frozenset[str]) -> Any:
    """Apply the catalog's `fields` and `hide` to a body or a list of rows."""
    if tool.fields:
        content = _select_catalog_fields(content, tool.rows_key, build_path_tree(tool.fields))
    return tool.declared_fields.filter_body(content, hide) if hide else content


def explain_unknown_filter_value(call: Call) -> str | None:
    """Describe the first argument that filters by a value which the catalog's `query.values` lacks."""
    spec = call.tool.spec
    for name, rule in spec.sample.filters.items():
        value, known_values = call.arguments.get(name), spec.query.values.get(rule.field)
        if rule.match == "equals" and known_values and isinstance(value, str) and value not in known_values:
            return format_known_values(name, value, known_values)
    return None


def format_known_values(name: str, value: str, known_values: Iterable[str]) -> str:
    """List `known_values`, starting with those that contain `value`."""
    lowercase = value.lower()
    choices = sorted(dict.fromkeys(known_values), key=lambda choice: lowercase not in choice.lower())
    listing = ", ".join(map(repr, choices[:_MAX_LISTED_VALUES]))
    return f"No row that was read has {name} exactly equal to {value[:100]!r}. Some known values: {listing}."


def _check_fields(requested_fields: frozenset[str], known_paths: frozenset[str], rows: Any) -> None:
    """Raise ToolError for a requested path that is neither a visible catalog path nor present in `rows`."""
    if not (unknown_paths := set(requested_fields - known_paths)):
        return
    for path in iter_field_paths(rows):
        unknown_paths.discard(path)
        if not unknown_paths:
            return
    choices = sorted(known_paths.union(islice(iter_field_paths(rows), _MAX_PATHS_COMPARED)))
    raise make_arguments_error(
        f"{FIELDS}: no row has {min(unknown_paths)!r}. {suggest_choice(min(unknown_paths), choices)[:500]}"
    )


def _select_catalog_fields(content: Any, rows_key: str, tree: PathTree) -> Any:
    if isinstance(content, dict) and rows_key in content:
        # The body may itself be the row, with a field whose name equals `rows_key`.
        can_be_row = not tree.keys().isdisjoint(content)
        if not can_be_row or isinstance(content[rows_key], list):
            return content | {rows_key: select_fields(content[rows_key], tree)}
    return select_fields(content, tree)


def _replace_rows(content: Any, rows_key: str, rows: Any) -> Any:
    return content | {rows_key: rows} if isinstance(content, dict) else rows


def _encode_result(gateway_fields: dict[str, Any], extras: dict[str, Any], content: Any, tool: Tool) -> bytes:
    """Merge and encode the members. Colliding keys get a prefix, so the rows stay under `rows_key`."""
    if not (isinstance(content, dict) and content):
        content = {"data": content}
    elif not _GATEWAY_KEYS.isdisjoint(content):
        content = (
            _prefix_colliding_keys(content, _GATEWAY_KEYS, "api_")
            if tool.rows_key in content.keys() - _GATEWAY_KEYS
            else {"data": content}
        )
    return tool.encode_json(
        gateway_fields | _prefix_colliding_keys(extras, content, "meta_") | content
        if extras
        else gateway_fields | content
    )


def _prefix_colliding_keys(members: dict[str, Any], reserved_names: Any, prefix: str) -> dict[str, Any]:
    def find_unused_name(name: str) -> str:
        return find_unused_name(prefix + name) if name in reserved_names or name in members else name

    return {
        find_unused_name(name) if name in reserved_names else name: value for name, value in members.items()
    }


def _truncate_result(
    call: Call, label: dict[str, Any], extras: dict[str, Any], content: Any
) -> tuple[bytes, int]:
    """Return the result with as many whole rows or characters as fit in `result_bytes`, and its row count."""
    rows_key, max_bytes = call.tool.rows_key, call.tool.result_bytes
    rows = get_rows(content, rows_key)
    unit = "Characters" if isinstance(rows, str) else "Rows"

    def encode_truncated(kept_rows: Any, count: int) -> bytes:
        continuation, advice = _get_continuation(call, count)
        truncation = {"returned": count, "omitted": len(rows) - count}
        if (offset := call.tool.spec.paging.offset) and offset in continuation:
            truncation["next_offset"] = continuation[offset]
        message = f"{unit} were left out to stay under {max_bytes} bytes. {advice}"
        gateway_fields = label | {"truncation": truncation | {"message": message}}
        gateway_fields |= {"next_call": call.merge_arguments(continuation)} if continuation else {}
        return _encode_result(gateway_fields, extras, _replace_rows(content, rows_key, kept_rows), call.tool)

    skip_advice = ""
    if isinstance(rows, list | str):
        available_bytes = max_bytes - len(encode_truncated(rows[:0], len(rows))) - len(str(len(rows)))
        if count := _count_fitting_items(rows, available_bytes, call.tool.encode_json):
            return encode_truncated(rows[:count], count), 1 if isinstance(rows, str) else count
        if available_bytes > 0 and (continuation := _get_continuation(call, 1)[0]):
            skip_advice = f" Skip this row with {_format_arguments(continuation)}."
    narrow_advice = f"Ask for fewer {FIELDS}" if call.tool.has_fields_argument else "Narrow the request"
    raise ToolError(
        "result_too_large",
        f"One value in the result is over the limit of {max_bytes} bytes, so it cannot be returned."
        f"{skip_advice} {narrow_advice}, or ask the gateway's operator to raise the limit.",
    )


def _count_fitting_items(
    rows: list[Any] | str, available_bytes: int, encode_row: Callable[[Any], bytes]
) -> int:
    if isinstance(rows, str):
        counts = range(1, min(len(rows), available_bytes) + 1)
        return bisect_right(counts, available_bytes, key=lambda count: len(encode(rows[:count])) - len('""'))
    cumulative_sizes = accumulate(len(encode_row(row)) + 1 for row in rows)
    return next(
        (count for count, total_size in enumerate(cumulative_sizes) if total_size > available_bytes),
        len(rows),
    )


def _get_continuation(call: Call, count: int) -> tuple[Arguments, str]:
    """Return the argument that skips `count` rows of this result, if any, and advice for the model."""
    spec = call.tool.spec
    if not spec.is_repeatable:
        return {}, "Do not repeat the call to see the rest: it would be carried out again."
    if offset := spec.paging.offset:
        continuation = {offset: int(call.arguments.get(offset) or spec.first_offset) + count}
    elif call.tool.is_resumable:
        continuation = {RESUME_AT: call.resume_at + count}
    else:
        return {}, "Ask for fewer rows or narrow the request; if the tool allows neither, tell its operator."
    return continuation, f"next_call, with {_format_arguments(continuation)}, gives the rest."


def _format_arguments(arguments: Arguments) -> str:
    return ", ".join(f"{name}={value}" for name, value in arguments.items())
