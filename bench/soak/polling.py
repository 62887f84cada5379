"""Waits for conditions by polling."""

import asyncio
import time
from collections.abc import Callable


async def wait_until(condition: Callable[[], object]) -> None:
    """Wait for a condition that the run depends on. Raises TimeoutError after 600 seconds."""
    async with asyncio.timeout(600):
        while not condition():
            await asyncio.sleep(0.02)


async def try_wait_until(condition: Callable[[], object], timeout_seconds: float = 30) -> bool:
    """Return whether `condition`, which may be async, becomes true within `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        result = condition()
        if await result if asyncio.iscoroutine(result) else result:
            return True
        await asyncio.sleep(0.1)
    return False
