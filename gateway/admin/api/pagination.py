"""Cursor paging. A cursor holds the sort key of the last item, so a change does not shift the next page."""

import base64
import heapq
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import msgspec

from gateway.admin.api.errors import ApiError
from gateway.admin.api.inputs import PageQuery

T = TypeVar("T")
SortKey = tuple[str, ...]


class Paginator:
    def __init__(self, list_name: str, query: PageQuery, key_length: int = 1) -> None:
        """Raise ApiError unless `query.cursor` is absent or is a cursor of `list_name`."""
        self._list_name, self.limit = list_name, query.limit
        self.after: SortKey | None = None
        self._next_key: SortKey | None = None
        if query.cursor is not None:
            try:
                name, *key = msgspec.json.decode(
                    base64.urlsafe_b64decode(f"{query.cursor}=="), type=list[str]
                )
            except ValueError:
                name, key = "", []
            if (name, len(key)) != (list_name, key_length):
                raise ApiError(400, "invalid_cursor", "`cursor` is not a `next_cursor` of this list.")
            self.after = tuple(key)

    def select_items(self, items: Iterable[T], get_key: Callable[[T], SortKey]) -> list[T]:
        """Return the page of `items`, in ascending order of their unique keys."""
        remaining = (item for item in items if self.after is None or get_key(item) > self.after)
        selected = heapq.nsmallest(self.limit + 1, remaining, key=get_key)
        if len(selected) > self.limit:
            self.continue_after(get_key(selected[self.limit - 1]))
        return selected[: self.limit]

    def continue_after(self, key: SortKey) -> None:
        self._next_key = key

    def build_page(self, items: Sequence[object], warnings: Sequence[str] = ()) -> dict[str, Any]:
        content = msgspec.json.encode([self._list_name, *self._next_key]) if self._next_key else b""
        cursor = base64.urlsafe_b64encode(content).decode().rstrip("=")
        return {"items": items, "next_cursor": cursor or None, "warnings": warnings}


def format_descending_time(timestamp: float) -> str:
    """Return a sort key that puts later times first."""
    return f"{10**19 - int(timestamp * 1e9):020d}"
