"""Fair sharing of a limited resource, so that no caller or workspace can exhaust it."""

import asyncio
import math

Holder = tuple[str, tuple[str, str | None]]
"""(workspace, (client id, subject))"""

# For a holder with a non-zero allocation, `allocation + amount` must not exceed this ratio times the
# remaining capacity. On an idle gateway, one caller can get half of the capacity and one workspace three
# quarters.
_CALLER_RATIO, _WORKSPACE_RATIO = 1, 3


class Quota:
    def __init__(self) -> None:
        self._total_allocated = 0
        self._allocations: dict[object, int] = {}
        self._released = asyncio.Event()

    def try_acquire(self, holder: Holder, amount: int, capacity: int) -> bool:
        """Allocate `amount` to `holder` if the capacity and the ratios allow it. Return whether they did."""
        allocations, workspace = self._allocations, holder[0]
        caller_allocation, workspace_allocation = allocations.get(holder, 0), allocations.get(workspace, 0)
        remaining = capacity - self._total_allocated - amount
        if (
            remaining < 0
            or (caller_allocation and caller_allocation + amount > remaining * _CALLER_RATIO)
            or (workspace_allocation and workspace_allocation + amount > remaining * _WORKSPACE_RATIO)
        ):
            return False
        allocations[holder], allocations[workspace] = (
            caller_allocation + amount,
            workspace_allocation + amount,
        )
        self._total_allocated += amount
        return True

    async def acquire(
        self, holder: Holder, amount: int, capacity: int, max_allocation: float = math.inf
    ) -> None:
        """Wait until `try_acquire` succeeds without giving `holder` more than `max_allocation`."""
        allocations = self._allocations
        while allocations.get(holder, 0) + amount > max_allocation or not self.try_acquire(
            holder, amount, capacity
        ):
            self._released.clear()
            await self._released.wait()

    def release(self, holder: Holder, amount: int) -> None:
        self._total_allocated -= amount
        for key in (holder, holder[0]):
            if allocation := self._allocations.pop(key) - amount:
                self._allocations[key] = allocation
        self._released.set()
