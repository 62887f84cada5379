"""Fetches the pages of a scan, and prefetches those whose positions can be predicted."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from gateway.tools.arguments import Arguments
from gateway.tools.catalog import Call, Tool
from gateway.tools.result import Page

FetchPage = Callable[[Call], Coroutine[Any, Any, Page]]


class PageFetcher:
    def __init__(self, tool: Tool, arguments: Arguments, fetch_page: FetchPage) -> None:
        """`arguments` are sent with every page."""
        self._tool, self._arguments, self._fetch_page = tool, arguments, fetch_page
        self._tasks: list[tuple[Arguments, asyncio.Task[Page]]] = []
        self._can_prefetch = True

    async def get_page(self, position: Arguments) -> Page:
        if self._tasks and self._tasks[0][0] == position:
            return await self._tasks.pop(0)[1]
        if self._tasks:  # The pages differ in size. More wrong predictions would multiply the API's load.
            await self.stop_prefetching()
        return await self._fetch_page(self._build_call(position))

    def prefetch_pages(self, positions: Iterable[Arguments]) -> None:
        """Start to fetch the next pages. `positions` includes those that have already started."""
        if self._can_prefetch:
            self._tasks += [
                (position, asyncio.create_task(self._fetch_page(self._build_call(position))))
                for position in list(positions)[len(self._tasks) :]
            ]

    async def stop_prefetching(self) -> None:
        """Cancel the pages that were not used, and wait until they have released their quota."""
        tasks, self._tasks, self._can_prefetch = [task for _, task in self._tasks], [], False
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _build_call(self, position: Arguments) -> Call:
        return self._tool.prepare_page_call(self._arguments | position)
