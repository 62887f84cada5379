"""Determines from a response whether there is a next page, and the argument that requests it.

A URL in a response is never fetched. Only the value of the tool's paging argument is parsed from it.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qs

from msgspec import Raw

from gateway.common import jsontext
from gateway.common.jsontext import format_scalar, get_by_path
from gateway.tools.arguments import Arguments
from gateway.tools.spec import ToolSpec

_DEFAULT_TOTAL_HEADERS = ("X-Total-Count", "X-Total")
_LINK = re.compile(r"<([^<>]*)>([^<]*)")
_RELATION = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([\w-]+))', re.IGNORECASE)
_NO_RESULTS = re.compile(r';\s*results\s*=\s*"?false', re.IGNORECASE)
_PAGE_RELATIONS = frozenset({"next", "prev", "previous", "first", "last"})
_COUNT = re.compile(r"[0-9]{1,18}")
_URL = re.compile(r"(https?://|/|\?|[\w/.-]+\?)")


class Pager:
    def __init__(self, spec: ToolSpec, convert_argument: Callable[[str, Any], Any]) -> None:
        """`convert_argument(name, value)` returns the coerced value, or None if it is invalid."""
        self._paging = paging = spec.paging
        self._convert_argument = convert_argument
        self._first_offset = spec.first_offset
        self._position_argument = paging.position
        self._wire_name = paging.position and spec.get_wire_name(paging.position)
        # An opaque cursor can follow a short page, because the API may filter rows after it selects them.
        has_opaque_cursor = paging.cursor and not paging.last_row
        self._has_next_source = bool(paging.next or paging.next_header or paging.link)
        self._total_headers: tuple[str, ...] = (paging.total_header,) if paging.total_header else ()
        if paging.position and not paging.total_header:
            self._total_headers = _DEFAULT_TOTAL_HEADERS
        # Without a `maximum`, the API may silently lower the limit, so a short page may not be the last.
        has_maximum = paging.limit and "maximum" in spec.arguments[paging.limit].json_schema
        self._exact_limit_argument = paging.limit if has_maximum and not has_opaque_cursor else None

    def get_header_total(self, headers: Mapping[str, str]) -> int | None:
        for name in self._total_headers:
            if name in headers:
                return _parse_count(headers[name])
        return None

    def get_next_page_arguments(
        self, arguments: Arguments, body: Any, rows: Any, headers: Mapping[str, str]
    ) -> Arguments | None:
        """Return the paging argument for the next page.

        Return None on the last page, and an empty dict if there may be more rows but no way to request them.
        """
        name, paging = self._position_argument, self._paging
        has_more = _decode_value_at(body, paging.more) if paging.more else None
        if has_more is False:
            return None
        links = _parse_page_links(headers["Link"]) if "Link" in headers else None
        if not isinstance(rows, list):
            has_next_position = self._read_next_position(body, headers, links or {})
            return {} if has_more or has_next_position or (paging.uncertain and not links) else None
        if paging.before and arguments.get(paging.before) is not None:
            # The API's next cursor leads forward, so it cannot continue this call.
            can_have_more = has_more or self._can_have_more_rows(arguments, body, len(rows), headers)
            return self._get_row_cursor(arguments, rows) if can_have_more else None
        raw_position = None
        if self._has_next_source or links:
            raw_position = self._read_next_position(body, headers, links or {})
        if raw_position not in (None, ""):
            if name and (value := self._parse_position(name, raw_position, arguments)) is not None:
                # Following an empty page may never end, but the API has not called it the last either.
                return {name: value} if rows else {}
            if not (rows or has_more):
                return None
        elif not has_more and (
            links
            or (self._has_next_source and not paging.uncertain)
            or not self._can_have_more_rows(arguments, body, len(rows), headers)
        ):
            return None
        return self._compute_next_position(arguments, rows)

    def _compute_next_position(self, arguments: Arguments, rows: list[Any]) -> Arguments:
        paging = self._paging
        if paging.offset and rows:
            return {paging.offset: int(arguments.get(paging.offset) or self._first_offset) + len(rows)}
        if paging.page and rows:
            return {paging.page: self._get_page_index(arguments) + paging.first_page + 1}
        return self._get_row_cursor(arguments, rows)

    def _get_row_cursor(self, arguments: Arguments, rows: list[Any]) -> Arguments:
        """Return the cursor from the first or last row, in the call's direction or else the rows' order."""
        paging = self._paging
        if not (rows and paging.last_row and paging.cursor):
            return {}
        first, last = (_decode_value_at(rows[index], paging.last_row) for index in (0, -1))
        is_descending = paging.by_value and _get_sort_key(first) > _get_sort_key(last)
        names = [name for name in (paging.cursor, paging.before) if name and arguments.get(name) is not None]
        if first == last and len(rows) > 1:
            return {}  # `last_row` does not identify a row, so the next page could skip some.
        if len(names) == 1:
            name = names[0]
        elif paging.by_value and first == last:
            return {}  # One row shows no order.
        else:
            name = (is_descending and paging.before) or paging.cursor
        edge_value = last if (name == paging.before) == is_descending else first
        value = self._parse_position(name, edge_value, arguments)
        return {} if value is None else {name: value}

    def _read_next_position(self, body: Any, headers: Mapping[str, str], links: dict[str, str]) -> Any:
        paging = self._paging
        if paging.next:
            return _decode_value_at(body, paging.next) or None
        return headers.get(paging.next_header) if paging.next_header else links.get("next")

    def _parse_position(self, name: str, raw_position: Any, arguments: Arguments) -> Any:
        """Return the value for the argument `name`, or None if it is invalid or would repeat this page."""
        if isinstance(raw_position, str) and "?" in raw_position and _URL.match(raw_position):
            query = parse_qs(raw_position.partition("?")[2].partition("#")[0])
            raw_position = query.get(self._wire_name or name, [None])[0]
        value = None if raw_position in (None, "") else self._convert_argument(name, raw_position)
        return None if value == arguments.get(name) else value

    def _can_have_more_rows(
        self, arguments: Arguments, body: Any, row_count: int, headers: Mapping[str, str]
    ) -> bool:
        """Return True if uncertain: a false positive costs one call, but a false negative loses rows."""
        paging = self._paging
        if not row_count:
            return False
        limit = arguments.get(self._exact_limit_argument or "")
        total = get_by_path(body, paging.total or "total")
        if (
            type(total) is not int
            and (total := _parse_count(_decode_value_at(body, paging.total or "total"))) is None
        ):
            total = self.get_header_total(headers)
        if paging.offset:
            if total is None:
                return not (limit and row_count < limit)
            return bool(max(0, (arguments.get(paging.offset) or 0) - self._first_offset) + row_count < total)
        if total is None and not (paging.position or paging.uncertain):
            return bool(row_count == arguments.get(paging.limit or ""))
        if total is None or not paging.page:
            return row_count != total and not (limit and row_count < limit)
        return bool(self._get_page_index(arguments) * row_count + row_count < total)

    def _get_page_index(self, arguments: Arguments) -> int:
        first_page = self._paging.first_page
        return max(0, int(arguments.get(self._paging.page or "") or first_page) - first_page)


def has_next_link(headers: Mapping[str, str]) -> bool:
    return "Link" in headers and bool(_parse_page_links(headers["Link"]).get("next"))


def _get_sort_key(value: Any) -> tuple[int, str]:
    """Order decimal ids by their number, and other values, such as timestamps, as text."""
    text = format_scalar(value)
    return len(text) if text.isdigit() else 0, text


def _parse_page_links(header: str) -> dict[str, str]:
    """Return the URLs in a `Link` header by pagination relation. A link to no results has an empty URL."""
    return {
        name: "" if _NO_RESULTS.search(parameters) else url
        for url, parameters in _LINK.findall(header)
        if (relation := _RELATION.search(parameters))
        for name in _PAGE_RELATIONS.intersection((relation[1] or relation[2] or "").lower().split())
    }


def _decode_value_at(value: Any, path: str) -> Any:
    member = get_by_path(value, path)
    return jsontext.VALUE_DECODER.decode(member) if isinstance(member, Raw) else member


def _parse_count(value: Any) -> int | None:
    if type(value) is int:
        return value
    return int(text) if value is not None and _COUNT.fullmatch(text := format_scalar(value)) else None
