"""Decides which rows of a scan are new, and whether its pages add up to every row.

With offset or page numbers, a row that is inserted or deleted during the scan shifts the later ones.
A repeated row is dropped. A skipped row is detected from the totals, or from a row of overlap between pages.
A cursor that is a row's value skips the rows that tie with it, unless the API repeats them on the next page.
"""

from typing import Any

from gateway.common.jsontext import encode, get_by_path
from gateway.tools.query import Query, SortField
from gateway.tools.query_values import Kind, SortKey, collect_values, get_sort_key
from gateway.tools.spec import ToolSpec


class RowTracker:
    def __init__(self, spec: ToolSpec) -> None:
        self.row_count = 0
        self._totals: list[int] = []
        self._id_path = spec.query.id
        self._cursor_path = spec.paging.last_row
        self._last_cursor: Any = None
        self._has_cursor_ties = self._has_exclusive_cursor = self._is_page_start = False
        self._can_shift = not spec.paging.cursor
        self._digests_by_key: dict[bytes | int, int] = {}
        """The rows of earlier pages, by id or else by digest. Rows within one page are all distinct."""
        self._page_digests_by_key: dict[bytes | int, int] = {}
        self._page_digests: set[int] = set()
        self._is_total_page_length = True
        self._last_digest: int | None = None
        self._is_aligned = self._expects_overlap = self._has_gap = self._has_uncertain_repeat = False

    def start_page(self, rows: list[Any], total: int | None, *, has_overlap: bool, is_probe: bool) -> bool:
        """Return False if `rows` repeat an earlier page.

        With `has_overlap`, the page was requested to start at the last row of the previous one.
        With `is_probe`, it was requested only to confirm the end.
        """
        if rows:
            if (page_digest := hash(encode(rows))) in self._page_digests:
                return False
            self._page_digests.add(page_digest)
        self._digests_by_key |= self._page_digests_by_key
        self._page_digests_by_key = {}
        self._is_aligned = not self._can_shift or self._totals[-1:] == [total]
        self._expects_overlap, self._is_page_start = has_overlap, bool(self.row_count)
        self._has_gap |= has_overlap and not rows
        self._has_exclusive_cursor |= not (rows or is_probe)
        if total is not None:
            # A lower total means a deletion, or a page that was read before an insertion.
            self._is_total_page_length &= total == len(rows)
            if self._can_shift and not self._is_total_page_length:
                self._has_gap |= total < max(self._totals[-1:], default=0)
            self._totals.append(total)
        return True

    def add_row(self, json: bytes, row: Any) -> bool:
        """Return whether the row is new. It includes hidden fields, since the id may be one."""
        row_id, digest = get_by_path(row, self._id_path), hash(json)
        if self._cursor_path:
            self._track_cursor(get_by_path(row, self._cursor_path))
            row_id = digest if row_id is None else row_id  # An inclusive cursor repeats its row.
        key = digest if row_id is None else encode(row_id)
        previous_digest = self._digests_by_key.get(key)
        if self._expects_overlap:
            self._expects_overlap, self._is_aligned = False, digest == self._last_digest
            self._has_gap |= previous_digest is None
            if self._is_aligned:
                return False
        self._last_digest = digest
        if previous_digest is not None and not (row_id is None and self._is_aligned):
            # Equal rows without an id, or different rows with one id, may be separate records.
            self._has_uncertain_repeat |= row_id is None or digest != previous_digest
            return False
        self._page_digests_by_key[key] = digest
        self.row_count += 1
        return True

    def _track_cursor(self, cursor: Any) -> None:
        is_tie = cursor == self._last_cursor
        if self._is_page_start:
            self._has_exclusive_cursor |= not is_tie
        else:
            self._has_cursor_ties |= is_tie
        self._last_cursor, self._is_page_start = cursor, False

    def is_consistent(self, *, is_at_end: bool) -> bool:
        """Return whether no row is known or suspected to be missing from the pages so far."""
        if self._has_gap:
            return False
        is_uncertain = self._has_uncertain_repeat or (self._has_cursor_ties and self._has_exclusive_cursor)
        if not (is_at_end and self._totals):
            return not is_uncertain
        return self.row_count == min(self._totals) if is_uncertain else self.row_count >= min(self._totals)


class OrderTracker:
    """Checks the rows against the catalog's `query.order`, which lets a scan stop before the last page."""

    def __init__(self, declared_order: str | None, query: Query) -> None:
        self._order = order = SortField.parse(declared_order or "")
        self._direction, operator = (-1, "gt") if order.is_descending else (1, "lt")
        self._bounds = [
            condition
            for condition in query.conditions
            if condition.field == order.field and condition.operator in ("eq", operator, f"{operator}e")
        ]
        self._is_sort_only = query.sort_fields == (order,) and not (
            query.conditions or query.words or query.group_fields
        )
        self._last_key: SortKey | None = None
        self._has_distinct_keys = False
        self.is_useful = bool(declared_order and (self._bounds or self._is_sort_only))
        """False once a row is out of order, or has no number or date to order it by."""

    def add_row(self, row: Any) -> None:
        if not self.is_useful:
            return
        values = collect_values(row, self._order.field)
        key, last_key = get_sort_key(values[0]) if len(values) == 1 else None, self._last_key
        # The API's collation of any other string is unknown: "Z" may precede "a", and "10" may precede "9".
        if key is None or (type(values[0]) is str and key[0] != Kind.INSTANT):
            self.is_useful = False
        elif last_key and key != last_key:
            self._has_distinct_keys = True
            self.is_useful = (key < last_key) == self._order.is_descending
        self._last_key = key

    @property
    def is_past_bounds(self) -> bool:
        """Whether no later row can satisfy the query's conditions."""
        return (
            self.is_useful
            and self._has_distinct_keys
            and any(bound.compare_key(self._last_key) == self._direction for bound in self._bounds)
        )

    @property
    def matches_query_order(self) -> bool:
        """Whether every row matches the query, and the API already sorts them as the query does."""
        return self.is_useful and self._has_distinct_keys and self._is_sort_only
