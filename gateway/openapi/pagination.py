"""Infer an operation's pagination from its parameters and the fields and headers of its response."""

import re
from collections.abc import Collection, Iterable, Mapping

from gateway.openapi.source import Json
from gateway.openapi.text import to_snake_case
from gateway.tools.json_schema import get_allowed_types

# Each pattern matches a name in snake_case.
_LIMIT = "limit|per_?page|page_?(size|limit|len)|max_results|top|size"
_OFFSET = "offset|page_offset|skip|start_at|start_index"
_PAGE = "page|page_(number|num|no|index)"
_CURSOR = "((page|next|start)_)?cursor|(page|next(_page)?|(continu|pagin)ation|skip)_?token|continue|marker"
_AFTER = "(start(ing)?_|page_)?after(_id)?|since_id"
_BEFORE = "(end(ing)?_|page_)?before(_id)?"
_NEXT_CURSOR = "(.*_)?(next_(page_)?(token|cursor|marker)|end_cursor|continu(e|ation_token)|cursors_after)"
_NEXT_URL = r"(.*_)?next(_page)?(_(ur[il]|link|href))?"
_HAS_MORE = r"more|(.*_)?(has_more|has_next(_page)?|is_truncated)"
_TOTAL = r"((meta(data)?|pagination|paging|page_info)_)?total(_?(count|items|results|size|elements|entries))?"
_ROW_CAP = re.compile(r"return\w* (up to|at most|the( first)?) \d[\d,]", re.IGNORECASE)  # In a description.

PAGING_PARAMETER = re.compile("|".join(("count", _LIMIT, _OFFSET, _PAGE, _CURSOR, _AFTER, _BEFORE)))
"""Matches the name of any pagination parameter."""

GUESS_NOTE = "its paging is a guess; check `paging` against the API's documentation"
UNKNOWN_NOTE = "its paging is unknown, so without a Link header a result says that more rows may follow"

Fields = Mapping[str, Json]
"""The schema at each dotted path, with one `type`, and `required` as a boolean."""
Shape = tuple[Fields, Fields | None, Collection[str]]
"""A response's fields outside its rows, the fields of a row or None if it has no rows, and its headers."""


def infer_paging(arguments: Mapping[str, Json], description: str, shape: Shape) -> tuple[Json, str | None]:
    """Return the tool's `paging`, and a note if it is a guess or unknown."""
    fields, rows, headers = shape
    integer_arguments = [name for name, each in arguments.items() if _is_integer_schema(each["schema"])]
    page, offset = _find_name(_PAGE, integer_arguments), _find_name(_OFFSET, integer_arguments)
    other_arguments = [name for name in arguments if name not in integer_arguments]
    token = _find_name(_CURSOR, arguments) or _find_name("page|offset", other_arguments)
    limit = _find_name(_LIMIT, integer_arguments) or _find_name("count", integer_arguments)
    more = _find_name(_HAS_MORE, _select_paths(fields, "boolean"))
    if rows is None:
        more = more if "." not in str(more) else None  # A nested flag belongs to a nested list.
        may_be_page = page or offset or token or more or (limit and _select_paths(fields, "array"))
        paging = {"uncertain": True, "more": more} if more else {"uncertain": True}
        return (paging, UNKNOWN_NOTE) if may_be_page and "id" not in fields else ({}, None)
    after, before = _find_name(_AFTER, arguments), _find_name(_BEFORE, arguments)
    scalars = _select_paths(fields, "string", "integer", "number", "null")
    next_path = _find_name(_NEXT_CURSOR, scalars) or _find_name(_NEXT_URL, scalars)
    next_header, has_link = _find_name(f"{_NEXT_CURSOR}|{_NEXT_URL}", headers), _find_name("link", headers)
    total = _find_name(_TOTAL, _select_paths(fields, "integer", "number"))
    total_header = _find_name(f"(x_)?{_TOTAL}", headers)
    cursor = token or after
    if not (cursor or page or offset):  # Beside another paging parameter, these are filters.
        cursor = before or (has_link and _find_name("since", integer_arguments)) or None
    cursors = {"cursor": cursor, "before": before if after and cursor == after else None}

    position: Json
    note = None
    if cursor and (next_path or next_header):
        position = cursors | ({"next": next_path} if next_path else {"next_header": next_header})
    elif offset:
        position = {"offset": offset}
    elif page:
        position = {"page": page, "first_page": 0 if _is_zero_based(arguments[page]) else None}
    elif cursor and has_link:
        position = cursors | {"link": True}
    elif cursor and (path := _find_name(f"(.*_)?{to_snake_case(cursor)}", _select_paths(fields, "string"))):
        # A field with the parameter's name holds the next cursor, or only repeats this one.
        position, note = cursors | {"next": path, "uncertain": True}, GUESS_NOTE
    elif token and len(fields) <= 1:  # The body is only its rows, so the next cursor must be in a header.
        position, note = {"cursor": token, "link": True, "uncertain": True}, GUESS_NOTE
    elif cursor and not token and (path := _find_row_key(cursor, arguments[cursor], rows, bool(more))):
        # `starting_after` names a position in the list. A bare `after` can also mean a greater value.
        is_sortable = rows[path]["type"] == "integer" or rows[path].keys() & {"pattern", "format"}
        by_value = after and before and is_sortable and not after.lower().startswith("start")
        position = cursors | {"last_row": path, "by_value": True if by_value else None}
        note = GUESS_NOTE if by_value or path != "id" or not after else None
    elif any((cursor, limit, more, next_path, has_link, total, total_header, _ROW_CAP.search(description))):
        position, note = {"cursor": cursor, "next": next_path, "uncertain": True}, UNKNOWN_NOTE
    else:
        return {}, None
    totals = {"total": total if total != "total" else None, "total_header": total_header}
    keys = {"limit": limit, **position, "more": more, **totals}
    return {key: value for key, value in keys.items() if value is not None}, note


def _find_row_key(name: str, argument: Json, row_fields: Fields, has_more_flag: bool) -> str | None:
    """Return the row field that the cursor `name` takes, or None if the cursor may be opaque."""
    schema = argument["schema"]
    if schema.get("format") == "date-time":
        paths = [path for path, field in row_fields.items() if field.get("format") == "date-time"]
        paths = [path for path in paths if "." not in path and row_fields[path]["required"]]
        return paths[0] if len(paths) == 1 and re.fullmatch(_BEFORE, to_snake_case(name)) else None
    text = f"{to_snake_case(name).replace('_', ' ')} {argument.get('description', '')}"
    is_id = re.search(r"\bids?\b|^(start|end)(ing)?\b", text, re.IGNORECASE)
    # With a flag for more rows and no other cursor, the cursor can only be the id.
    if "id" in row_fields and (is_id or has_more_flag):
        return "id"
    paths = [path for path in row_fields if re.fullmatch(r"(\w+\.)?id", path)]
    paths = [path for path in paths if is_id or _is_same_kind(schema, row_fields[path])]
    return "id" if "id" in paths else paths[0] if len(paths) == 1 else None


def _is_same_kind(schema: Json, field: Json) -> bool:
    is_integer = _is_integer_schema(schema) and field["type"] == "integer"
    return is_integer or any(key in schema and schema[key] == field.get(key) for key in ("pattern", "format"))


def _select_paths(fields: Fields, *types: str) -> list[str]:
    return [path for path, schema in fields.items() if schema["type"] in types]


def _find_name(pattern: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if re.fullmatch(pattern, to_snake_case(name))), None)


def _is_integer_schema(schema: Json) -> bool:
    return get_allowed_types(schema) - {"number", "null"} == {"integer"}


def _is_zero_based(argument: Json) -> bool:
    schema = argument["schema"]
    if schema.get("default") in (0, 1):
        return bool(schema["default"] == 0)
    match = re.search(r"\b(zero|0|one|1)[- ](based|indexed)", argument.get("description", ""), re.IGNORECASE)
    return match[1].lower() in ("zero", "0") if match else schema.get("minimum") == 0
