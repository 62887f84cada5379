"""The usage that a process has counted and not yet written. Its size is bounded for any traffic."""

from datetime import UTC, date, datetime
from itertools import islice

from gateway.state.usage.counts import OTHER_CONNECTORS, CellKey, Counts, DayUsage, is_always_exact
from gateway.telemetry.log import warn_throttled

MAX_CELLS = 500_000  # About 150 MB, which only an outage of several weeks can fill.
MAX_CELLS_FOR_UNLISTED = 50_000
MAX_CELLS_FOR_REST = 250_000  # In `report` mode the guard allows any client's requests.
MAX_CELLS_PER_BATCH = 5000

_INDEX_BY_OUTCOME = {name: index for index, name in enumerate(Counts._fields)}


class UsageBuffer:
    def __init__(self) -> None:
        self.cell_count = 0
        self._cells_by_day: dict[date, dict[CellKey, list[int]]] = {}
        self._cells: dict[CellKey, list[int]] = {}
        self._day_start = self._day_end = 0.0

    def count_call(self, key: CellKey, outcome: str, row_count: int | None, now: float) -> None:
        if not self._day_start <= now < self._day_end:
            self._day_start = now // 86400 * 86400
            self._day_end = self._day_start + 86400
            self._cells = self._cells_by_day.setdefault(datetime.fromtimestamp(now, UTC).date(), {})
        counts = self._cells.get(key) or self._add_cell(key, outcome)
        index = _INDEX_BY_OUTCOME[outcome]
        counts[index] += 1
        if row_count:  # Only a live or a sample call has rows, and their field follows the outcome's.
            counts[index + 1] += row_count

    def pop_batch(self) -> DayUsage | None:
        """Remove and return the oldest cells, as many as one write can hold."""
        if not self._cells_by_day:
            return None
        day, cells = next(iter(self._cells_by_day.items()))
        popped = {key: cells.pop(key) for key in list(islice(cells, MAX_CELLS_PER_BATCH))}
        self.cell_count -= len(popped)
        if not cells:
            del self._cells_by_day[day]
            self._day_end = 0.0
        return DayUsage(day, popped)

    def _add_cell(self, key: CellKey, outcome: str) -> list[int]:
        has_read = outcome == "live" or (outcome == "rest" and self.cell_count < MAX_CELLS_FOR_REST)
        is_exact = is_always_exact(key[0], has_read=has_read)
        if self.cell_count >= (MAX_CELLS if is_exact else MAX_CELLS_FOR_UNLISTED):
            warn_throttled("usage_overflow", "exact" if is_exact else "unlisted", connector=key[0])
            key = (OTHER_CONNECTORS, "", key[2])
        self.cell_count += key not in self._cells
        return self._cells.setdefault(key, list(Counts()))
