"""Answers a query by reading a tool's pages, live or sample, through a function that fetches one.

A result is `complete` only if the pages account for every row that could match. Pages are processed in order,
even if they are fetched concurrently, and the event loop gets control between short time slices.
"""

import asyncio
import math
import re
import time
from typing import Any

from msgspec import Raw, Struct

from gateway.common import jsontext
from gateway.tools.arguments import RESUME_AT, Arguments
from gateway.tools.catalog import Call
from gateway.tools.errors import ToolError
from gateway.tools.fields import get_rows
from gateway.tools.query import Query
from gateway.tools.query_evaluator import QueryEvaluator
from gateway.tools.query_values import ROW_DECODER
from gateway.tools.result import (
    Page,
    Result,
    build_result,
    explain_unknown_filter_value,
    filter_visible_fields,
)
from gateway.tools.scan_fetcher import FetchPage, PageFetcher
from gateway.tools.scan_plan import build_scan_plan
from gateway.tools.scan_tracker import OrderTracker, RowTracker

MAX_CONCURRENT_PAGES = 8
_MIN_SLICE_SECONDS, _MAX_SLICE_SECONDS = 0.0003, 0.01
_SLICE_TO_WAIT_RATIO = 1 / 3
"""A busy event loop gives scans a quarter of its time. With a fixed slice they would starve, and time out."""
_PAST_END_OUTCOMES = ("not_found", "api_refused")
_MAX_SUGGESTED_ARGUMENTS = 10
_PAGING_ARGUMENT = re.compile(
    r"(per_?)?page(_?(size|number|token))?|offset|skip|cursor|starting_?after|max_?results", re.IGNORECASE
)

_STOP_CAUSES = {
    "row_limit": "the scan reached its limit of rows.",
    "byte_limit": "the scan reached its limit of bytes.",
    "timeout": "the scan reached its time limit.",
    "rate_limited": "each page counts as a call, and the scan reached the rate limit.",
    "no_next_page": "the API may have more rows, but this tool cannot request them.",
    "inconsistent": "the API's pages may have skipped rows. If rows changed meanwhile, try again.",
}


class IncompleteScanError(Exception):
    """Ends a scan with an incomplete result."""

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(f"{_STOP_CAUSES[reason]} {advice}".rstrip())
        self.reason = reason


class ScanLimits(Struct, frozen=True):
    max_rows: int
    max_bytes: int


class ScanCounts(Struct):
    """What a call has scanned so far, for its audit line."""

    pages: int = 0
    """Requests to the API, including failed and unused ones."""
    rows: int = 0


class Scan:
    def __init__(
        self, call: Call, query: Query, hide: frozenset[str], limits: ScanLimits, counts: ScanCounts
    ) -> None:
        """Raise ToolError if `call` has a cursor."""
        spec = call.tool.spec
        self.counts = counts
        self._call, self._tool, self._paging = call, call.tool, spec.paging
        self._hide, self._limits = hide, limits
        self._plan = build_scan_plan(call, query, hide)
        self._evaluator = QueryEvaluator(call.tool, query, hide)
        self._rows = RowTracker(spec)
        has_api_sort = any(spec.arguments[name].names_fields for name in call.arguments)
        self._order = OrderTracker(None if has_api_sort else spec.query.order, query)
        self._end_index = self._plan.offset + call.resume_at + self._plan.limit
        """The index after the last match that the result has."""
        self._label: dict[str, Any] = {}
        self._has_rows_key = False
        self._page_count = self._byte_count = self._max_page_rows = self._unscanned_match_count = 0
        self._yield_time = 0.0

    async def run(
        self, fetch_page: FetchPage, cpu_lock: asyncio.Lock, deadline: float | None = None
    ) -> Result:
        """Raise ToolError if a page fails, or TimeoutError if none arrives by `deadline`, in loop time.

        Scans that share `cpu_lock` get one time slice in all for each iteration of the event loop.
        """
        self._evaluator.check_query()
        fetcher = PageFetcher(self._tool, self._plan.filters | self._plan.page_size, fetch_page)
        try:
            async with asyncio.timeout_at(deadline):
                await self._read_pages(fetcher, cpu_lock)
            status: dict[str, Any] = {"complete": True}
        except TimeoutError:
            if not self._page_count:
                raise
            status = self._describe_stop(IncompleteScanError("timeout"))
        except IncompleteScanError as error:
            status = self._describe_stop(error)
        finally:
            await fetcher.stop_prefetching()
        async with cpu_lock:
            return await self._build_result({"rows": self.counts.rows} | status)

    async def _read_pages(self, fetcher: PageFetcher, cpu_lock: asyncio.Lock) -> None:
        """Raise IncompleteScanError unless every row that could match has been evaluated."""
        position: Arguments | None = self._plan.first_position
        has_overlap = is_probe = False
        while position is not None:
            try:
                page = await fetcher.get_page(position)
            except ToolError as error:
                if is_probe and error.outcome in _PAST_END_OUTCOMES:
                    break
                raise
            rows, total = self._parse_page(page)
            if not self._rows.start_page(rows, total, has_overlap=has_overlap, is_probe=is_probe):
                # The API ignores the position, or clamps it to the last page.
                if is_probe or total == self.counts.rows:
                    break
                raise IncompleteScanError("no_next_page")
            async with cpu_lock:
                await self._add_rows(rows)
            if self._can_stop_early(total):
                self._check_consistency(is_at_end=False)
                return
            is_last = has_overlap and len(rows) == 1 and not (self._paging.more or self._paging.next)
            next_position = None if is_last else self._find_next_position(page, position, rows, total)
            is_probe, self._max_page_rows = page.next_page is None, max(self._max_page_rows, len(rows))
            if next_position:
                self._check_limits(total)
                step = self._get_step(position, next_position, len(rows))
                # Without a usable total, only the previous page's last row can show that none was skipped.
                has_usable_total = total is not None and total > self.counts.rows
                if has_overlap := bool(self._paging.offset and step > 1 and not has_usable_total):
                    next_position = {name: offset - 1 for name, offset in next_position.items()}
                elif step and total:
                    fetcher.prefetch_pages(self._predict_positions(next_position, step, total))
            position = next_position
        self._check_consistency(is_at_end=True)

    def _parse_page(self, page: Page) -> tuple[list[Any], int | None]:
        """Return the rows of `page`, and the API's total if it gives one."""
        content, rows_key = page.content, self._tool.rows_key
        if self._page_count and page.label.get("mode") != self._label.get("mode"):
            raise ToolError("bad_mode", "The API mixed live and sample pages, so the result is withheld.")
        total = _parse_total(jsontext.get_by_path(content, self._paging.total or "total"))
        total = _parse_total(page.extras.get("total")) if total is None else total
        rows = get_rows(content, rows_key)
        if not isinstance(rows, list):
            if rows not in (None, {}) and total != 0:  # Some APIs omit an empty list.
                raise ToolError("bad_reply", "The API's reply has no list of rows, so a query cannot apply.")
            rows = []
        if not self._page_count:
            self._label = page.label
            self._has_rows_key = isinstance(content, dict) and rows_key in content
        self._page_count += 1
        self._byte_count += len(jsontext.encode(content))
        return rows, total

    async def _add_rows(self, rows: list[Any]) -> None:
        is_filtered = self._hide or self._tool.fields
        for encoded_row in rows:
            if time.perf_counter() > self._yield_time:
                await self._wait_for_time_slice()
            try:
                json, row = _decode_row(encoded_row)
                if not self._rows.add_row(json, row):
                    continue
                if self.counts.rows == self._limits.max_rows:
                    raise IncompleteScanError("row_limit")
                if is_filtered:
                    json, row = _decode_row(filter_visible_fields(self._tool, [Raw(json)], self._hide)[0])
                self._evaluator.add_row(json, row)
            except (ValueError, RecursionError):
                message = "A row of the API's reply is nested too deeply, or has a number that is too long."
                raise ToolError("bad_reply", message) from None
            self._order.add_row(row)
            self.counts.rows += 1

    async def _wait_for_time_slice(self) -> None:
        start_time = time.perf_counter()
        await asyncio.sleep(0)
        now = time.perf_counter()
        slice_seconds = (now - start_time) * _SLICE_TO_WAIT_RATIO
        self._yield_time = now + min(max(slice_seconds, _MIN_SLICE_SECONDS), _MAX_SLICE_SECONDS)

    def _can_stop_early(self, total: int | None) -> bool:
        if self._order.matches_query_order and total and self._end_index <= self.counts.rows < total:
            self._unscanned_match_count = total - self.counts.rows
            return True
        return self._order.is_past_bounds

    def _find_next_position(
        self, page: Page, position: Arguments, rows: list[Any], total: int | None
    ) -> Arguments | None:
        """Return the position of the next page, or None at the end."""
        paging, pager = self._paging, self._tool.pager
        if page.next_page == {} or (not paging.position and self._may_lack_rows(len(rows), total)):
            raise IncompleteScanError("no_next_page")
        is_short = len(rows) < self._max_page_rows
        if page.next_page:
            return None if paging.page and is_short and total == self.counts.rows else page.next_page
        if not pager or not paging.position or paging.more or is_short or not rows:
            return None
        # The pager may have inferred the end from a wrong total, or from a page size that the API lowered.
        # Given neither, it returns the position after this page, unless the API marks the last page itself.
        return pager.get_next_page_arguments(position, {}, rows, {}) or None

    def _may_lack_rows(self, row_count: int, total: int | None) -> bool:
        """Return whether the only page of a tool that declares no position argument may be partial."""
        if total is not None and total > row_count:
            return True
        other_names = self._tool.spec.arguments.keys() - self._plan.page_size.keys()
        if row_count and total is None and any(map(_PAGING_ARGUMENT.fullmatch, other_names)):
            return True
        return any(
            row_count >= size
            or (row_count and total is None and "maximum" not in self._tool.spec.arguments[name].json_schema)
            for name, size in self._plan.page_size.items()
        )

    def _get_step(self, position: Arguments, next_position: Arguments, row_count: int) -> int:
        """Return the difference between consecutive positions, or 0 if they cannot be predicted."""
        name, step = (self._paging.offset, row_count) if self._paging.offset else (self._paging.page, 1)
        return step if name and row_count and next_position == {name: position[name] + step} else 0

    def _predict_positions(self, next_position: Arguments, step: int, total: int) -> list[Arguments]:
        """Return the positions to fetch concurrently. None is beyond `total` or the scan's limits."""
        remaining_rows = min(total, self._limits.max_rows) - self.counts.rows
        remaining_bytes = self._limits.max_bytes - self._byte_count
        page_count = min(
            math.ceil(remaining_rows / self._max_page_rows),
            remaining_bytes * self._page_count // self._byte_count,
            # A scan that may stop early wastes at most as many pages as it has used.
            self._page_count if self._order.is_useful else MAX_CONCURRENT_PAGES,
            MAX_CONCURRENT_PAGES,
        )
        ((name, start),) = next_position.items()
        return [{name: start + index * step} for index in range(page_count)]

    def _check_limits(self, total: int | None) -> None:
        if total and total > self.counts.rows == self._limits.max_rows:
            raise IncompleteScanError("row_limit")
        if self._byte_count >= self._limits.max_bytes:
            raise IncompleteScanError("byte_limit")

    def _check_consistency(self, *, is_at_end: bool) -> None:
        if not self._rows.is_consistent(is_at_end=is_at_end):
            raise IncompleteScanError("inconsistent")

    def _describe_stop(self, error: IncompleteScanError) -> dict[str, Any]:
        spec, dependencies = self._tool.spec, self._tool.field_dependencies
        filter_names = [
            name
            for name in spec.arguments
            if name not in (self._tool.limit_argument, self._paging.position, self._paging.before)
            and spec.get_location(name) == "query"
            and not dependencies.find_revealing_argument({name: ""}, self._hide)
        ][:_MAX_SUGGESTED_ARGUMENTS]
        advice = (
            f"To scan fewer rows, use this tool's own filters: {', '.join(filter_names)}."
            if filter_names
            else "This tool has no filter of its own that would narrow the scan."
        )
        message = (
            f"Incomplete: {error} The matches, their order and the counts cover only the "
            f"{self.counts.rows} rows that were scanned. {advice}"
        )
        return {"complete": False, "reason": error.reason, "message": message}

    def _explain_empty_result(self) -> str | None:
        filter_hint = None if self.counts.rows else explain_unknown_filter_value(self._call)
        return filter_hint or self._evaluator.explain_empty_result()

    async def _build_result(self, scan: dict[str, Any]) -> Result:
        matches = await self._evaluator.collect_matches()
        total, start = len(matches) + self._unscanned_match_count, self._plan.offset
        extras = {"scan": scan, "total": total}
        if not matches and (hint := self._explain_empty_result()):
            extras["hint"] = hint
        next_page = None
        if self._end_index < total:
            if self._paging.offset:
                next_page = {self._paging.offset: self._end_index + self._tool.spec.first_offset}
            else:
                next_page = {RESUME_AT: self._end_index - start} if self._tool.is_resumable else {}
        rows = matches[start : self._end_index]
        content = {self._tool.rows_key: rows} if self._has_rows_key else rows
        return build_result(self._call, Page(self._label, content, extras, next_page), self._hide)


def _decode_row(row: Any) -> tuple[bytes, Any]:
    """Return the JSON of `row`, with invalid UTF-8 replaced, and its value. Raise ValueError if too large."""
    json = jsontext.encode(row)
    if not json.isascii():
        json = json.decode(errors="replace").encode()
    return json, jsontext.decode(ROW_DECODER, json)


def _parse_total(value: Any) -> int | None:
    text = jsontext.encode(value).strip(b'"')
    return int(text) if text.isdigit() and len(text) < 19 else None
