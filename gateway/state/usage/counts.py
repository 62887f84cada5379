"""The counts of one cell: a day, a connector, a workspace and a tool."""

from collections.abc import Iterable, Sequence
from datetime import date
from itertools import zip_longest
from typing import NamedTuple

from gateway.policy.connector_ids import CLIENT_PREFIX, URI_PREFIX

RETENTION_DAYS = 400
OTHER_CONNECTORS = "other:unlisted"
"""The connector id of the calls that exceed a limit. No caller can have it."""

CellKey = tuple[str, str, str]
"""The connector id, the workspace and the tool. The last two are "" if the call has none."""


class Counts(NamedTuple):
    """The calls of each outcome, and the rows that they returned."""

    live: int = 0
    live_rows: int = 0
    rest: int = 0
    sample: int = 0
    sample_rows: int = 0
    refused: int = 0
    failed: int = 0

    @property
    def calls(self) -> int:
        return self.live + self.rest + self.sample + self.refused + self.failed

    @property
    def reads(self) -> int:
        """The calls that got live data, and the REST requests that the guard allowed."""
        return self.live + self.rest


class DayUsage(NamedTuple):
    day: date
    cells: dict[CellKey, list[int]]
    """Each value has the fields of Counts."""


def sum_counts(counts: Iterable[Sequence[int]]) -> Counts:
    """Each of `counts` may lack its trailing zeros."""
    return Counts(*map(sum, zip_longest(*counts, fillvalue=0)))


def create_totals() -> list[int]:
    return [0] * len(Counts._fields)


def accumulate_counts(totals: list[int], cells: Iterable[Sequence[int]]) -> None:
    """Add `cells` to `totals` in place. Over many groups, this is twice as fast as collecting their cells."""
    for counts in cells:
        if len(counts) == 2:  # Most cells have only `live` and `live_rows`.
            totals[0] += counts[0]
            totals[1] += counts[1]
        else:
            for index, count in enumerate(counts):
                totals[index] += count


def is_always_exact(connector_id: str, *, has_read: bool) -> bool:
    """Return False for a cell that anyone who registers a client can create, and that limits apply to."""
    return has_read or not connector_id.startswith((URI_PREFIX, CLIENT_PREFIX))
