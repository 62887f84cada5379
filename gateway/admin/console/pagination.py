"""Pagination of the console's lists."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

PAGE_SIZE = 25

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    rows: Sequence[T]
    number: int
    page_count: int
    row_count: int


def select_page(rows: Sequence[T], requested_number: str) -> Page[T]:
    """Return page `requested_number` (1-based), clamped to the valid range. A non-number selects page 1."""
    page_count = max(1, math.ceil(len(rows) / PAGE_SIZE))
    number = min(max(int(requested_number[:9]), 1), page_count) if requested_number.isdecimal() else 1
    return Page(rows[(number - 1) * PAGE_SIZE : number * PAGE_SIZE], number, page_count, len(rows))
