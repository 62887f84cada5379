"""The interface that the SQLite and Valkey backends implement. The rest of the store is built on it.

A backend raises only StateError, times out within a few seconds, and recovers once the cause is fixed. Each
operation is atomic, and any number of processes may share one backend.
"""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

MAX_COUNTERS = 200_000  # Rate counters per store.
ROWS_PER_PAGE = 200
NEVER_EXPIRES = 1e12  # The `expires` of a row that is kept until it is deleted.

Persistence = Literal["durable", "snapshots", "none", "unknown"]
"""The writes that survive a restart of the store: all, at most those before the last snapshot, or none."""


class StateError(Exception):
    """The store is unavailable. The message names the cause and contains no password."""


class Table(NamedTuple):
    """A key-value table whose rows expire. Beyond `limit` rows, those that expire first are evicted.

    `gateway.state.backup.tables` must declare how each table is backed up.
    """

    name: str
    limit: int = 2**31


class Row(NamedTuple):
    value: bytes
    expires: float


class Lease(NamedTuple):
    """A request to reserve up to `size` calls of the `limit` of `key`, in the window that ends at `ends`."""

    key: bytes
    period: int
    ends: int
    limit: int
    size: int
    used: int  # A lower bound of the count: the store may have been unreachable, or have restarted empty.


Address = tuple[Table, bytes]
ComputeRows = Callable[[Mapping[Address, bytes]], Mapping[Address, Row | None]]
"""Returns the rows to write, given the values that exist. None deletes a row. It may run more than once."""


Page = tuple[Table, dict[bytes, Row]]


class Backend(Protocol):
    @property
    def lock_prefix(self) -> Path:
        """The path prefix of the liveness lock files of the processes on this host."""

    async def get_rows(self, table: Table) -> dict[bytes, bytes]:
        """Return the unexpired rows."""

    async def get(self, table: Table, key: bytes) -> bytes | None: ...

    async def put(self, table: Table, key: bytes, row: Row | None) -> bytes | None:
        """Set the row of `key`, or delete it if `row` is None, and return the previous value."""

    async def put_if(self, table: Table, key: bytes, row: Row | None, expected: bytes | None) -> bool:
        """Call `put` if the value equals `expected` (None means absent), and return whether it did."""

    async def get_revision(self, table: Table) -> str:
        """Return a random string that changes on each write to `table`, or "" before the first write."""

    async def count_rows(self, table: Table) -> int:
        """Return the number of rows, which may include expired ones."""

    async def get_many(self, addresses: Sequence[Address]) -> dict[Address, bytes]:
        """Return the values of those of `addresses` that have an unexpired row."""

    async def update_rows(
        self, update_id: str, addresses: Sequence[Address], compute_rows: ComputeRows
    ) -> None:
        """Read `addresses` and write the result of `compute_rows`, atomically.

        A retry with the same `update_id` does nothing if the update was applied. It changes no revision, and
        may exceed a table's `limit` by 1%.
        """

    def iterate_snapshot(self, tables: Sequence[Table]) -> AsyncGenerator[Page, None]:
        """Yield the unexpired rows of `tables` as they were at one instant, table by table.

        Other processes' writes do not wait for it. Use this backend for nothing else until it is closed.
        """

    async def migrate_old_buckets(self) -> None:
        """Move the buckets that an earlier release has written into the table `buckets`."""

    async def acquire_leases(self, leases: Sequence[Lease]) -> list[int]: ...

    async def get_persistence(self) -> Persistence: ...

    async def close(self) -> None: ...
