"""The state store in one SQLite file, shared by the processes of one host.

All queries run on a dedicated thread, one transaction at a time. A file that is corrupt, belongs to another
program or has a newer schema raises StateError and is not modified. A read never creates the file.
"""

import asyncio
import sqlite3
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from gateway.state.backends import base
from gateway.state.backends.base import Address, ComputeRows, Lease, Page, Persistence, Row, StateError, Table

T = TypeVar("T")

BUSY_TIMEOUT_SECONDS = 1.0
LEASES_PER_SWEEP = 1000
MAX_WRITES_PER_TRIM = 10_000

# Each entry upgrades the schema by one version. A new file runs all of them.
_MIGRATIONS = (
    (
        "CREATE TABLE clients (id BLOB PRIMARY KEY, rank REAL NOT NULL, summary TEXT NOT NULL,"
        " detail TEXT NOT NULL)",
        "CREATE TABLE history (start INTEGER PRIMARY KEY, live INTEGER NOT NULL, sample INTEGER NOT NULL,"
        " refused INTEGER NOT NULL)",
        "CREATE TABLE counters (ends INTEGER, period INTEGER, key BLOB, used INTEGER NOT NULL,"
        " PRIMARY KEY (ends, period, key)) WITHOUT ROWID",
    ),
    (
        "ALTER TABLE clients RENAME TO clients_1",
        "CREATE TABLE clients (id BLOB PRIMARY KEY, summary BLOB NOT NULL, detail BLOB NOT NULL)",
        "INSERT INTO clients SELECT id, CAST(summary AS BLOB), CAST(detail AS BLOB) FROM clients_1",
        "DROP TABLE clients_1",
        "ALTER TABLE history ADD COLUMN failed INTEGER NOT NULL DEFAULT 0",
        "CREATE TABLE entries (kind TEXT, key BLOB, value BLOB NOT NULL, expires REAL NOT NULL,"
        " PRIMARY KEY (kind, key))",
        "CREATE INDEX entries_by_expiry ON entries (kind, expires)",
        "CREATE TABLE revisions (kind TEXT PRIMARY KEY, revision TEXT NOT NULL) WITHOUT ROWID",
    ),
    (
        # `ConnectorStore.migrate_old_records` converts these rows, because that needs the policy.
        "INSERT INTO entries SELECT 'summaries', CAST(id AS BLOB), summary, 1e12 FROM clients",
        "INSERT INTO entries SELECT 'details', CAST(id AS BLOB), detail, 1e12 FROM clients",
        "INSERT INTO entries SELECT 'buckets', CAST(CAST(start AS TEXT) AS BLOB),"
        " printf('[%d,%d,%d,%d,%d]', start, live, sample, refused, failed), start + 90000 FROM history",
        "DROP TABLE clients",
        "DROP TABLE history",
    ),
)
SCHEMA_VERSION = len(_MIGRATIONS)

# SQLite columns can hold any type, so the casts ensure bytes even from a damaged row.
_SELECT_VALUE = "SELECT CAST(value AS BLOB) FROM entries WHERE kind = ? AND key = ? AND expires > ?"
_UPSERT_ROW = (
    "INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT (kind, key) DO UPDATE"
    " SET value = excluded.value, expires = excluded.expires"
)


class SqliteBackend:
    def __init__(self, path: Path) -> None:
        self.lock_prefix = self._path = path
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="state")
        self._db: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._leases_until_sweep = 0
        self._writes_until_trim = Counter[Table]()

    async def get_rows(self, table: Table) -> dict[bytes, bytes]:
        query = "SELECT CAST(key AS BLOB), CAST(value AS BLOB) FROM entries WHERE kind = ? AND expires > ?"
        return dict(await self._fetch_rows(query, table.name, time.time()))

    async def get(self, table: Table, key: bytes) -> bytes | None:
        rows = await self._fetch_rows(_SELECT_VALUE, table.name, key, time.time())
        return rows[0][0] if rows else None

    async def put(self, table: Table, key: bytes, row: Row | None) -> bytes | None:
        def run_statements(db: sqlite3.Connection) -> bytes | None:
            old = _get_value(db, table, key)
            _put_row(db, table, key, row)
            return old

        return await self._run_transaction(run_statements)

    async def put_if(self, table: Table, key: bytes, row: Row | None, expected: bytes | None) -> bool:
        def run_statements(db: sqlite3.Connection) -> bool:
            if is_expected := _get_value(db, table, key) == expected:
                _put_row(db, table, key, row)
            return is_expected

        return await self._run_transaction(run_statements)

    async def get_revision(self, table: Table) -> str:
        rows = await self._fetch_rows("SELECT revision FROM revisions WHERE kind = ?", table.name)
        return str(rows[0][0]) if rows else ""

    async def count_rows(self, table: Table) -> int:
        rows = await self._fetch_rows("SELECT count(*) FROM entries WHERE kind = ?", table.name)
        return int(rows[0][0]) if rows else 0

    async def get_many(self, addresses: Sequence[Address]) -> dict[Address, bytes]:
        def read_snapshot() -> dict[Address, bytes]:
            with self._connect() as db:
                db.execute("BEGIN")  # Otherwise another process could write between two of the reads.
                return _get_values(db, addresses)

        return await self._run_in_executor(lambda: read_snapshot() if self._path.exists() else {})

    async def update_rows(
        self,
        update_id: str,  # noqa: ARG002  A transaction's outcome is always known.
        addresses: Sequence[Address],
        compute_rows: ComputeRows,
    ) -> None:
        def run_statements(db: sqlite3.Connection) -> None:
            rows = compute_rows(_get_values(db, addresses))
            deletions = ((table.name, key) for (table, key), row in rows.items() if not row)
            db.executemany("DELETE FROM entries WHERE kind = ? AND key = ?", deletions)
            db.executemany(
                _UPSERT_ROW, ((table.name, key, *row) for (table, key), row in rows.items() if row)
            )
            for table, write_count in Counter(table for table, _ in rows).items():
                self._writes_until_trim[table] -= write_count
                if self._writes_until_trim[table] < 0:  # Trimming reads the table's whole index.
                    self._writes_until_trim[table] = min(table.limit // 100, MAX_WRITES_PER_TRIM)
                    _trim_table(db, table, table.limit)

        await self._run_transaction(run_statements)

    async def iterate_snapshot(self, tables: Sequence[Table]) -> AsyncGenerator[Page, None]:
        query = (
            "SELECT CAST(key AS BLOB), CAST(value AS BLOB), expires FROM entries"
            " WHERE kind = ? AND expires > ?"
        )
        # In WAL mode a read transaction sees no later write, and blocks none.
        cursor = await self._run_in_executor(lambda: self._connect().execute("BEGIN"))
        now = time.time()
        try:
            for table in tables:
                await self._run_in_executor(partial(cursor.execute, query, (table.name, now)))
                while rows := await self._run_in_executor(lambda: cursor.fetchmany(base.ROWS_PER_PAGE)):
                    yield table, {key: Row(value, expires) for key, value, expires in rows}
        finally:
            await self._run_in_executor(self._disconnect)

    async def migrate_old_buckets(self) -> None:
        """Do nothing: the schema migration moves them, and an earlier release cannot write after it."""

    async def acquire_leases(self, leases: Sequence[Lease]) -> list[int]:
        def run_statements(db: sqlite3.Connection) -> list[int]:
            self._leases_until_sweep -= len(leases)
            if leases and self._leases_until_sweep < 0:
                self._leases_until_sweep = LEASES_PER_SWEEP
                _sweep_counters(db, now=max(lease.ends - lease.period for lease in leases))
            return [_acquire_lease(db, lease) for lease in leases]

        return await self._run_transaction(run_statements)

    async def get_persistence(self) -> Persistence:
        return "durable"

    async def close(self) -> None:
        await self._run_in_executor(self._disconnect)

    async def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        def run_query() -> list[Any]:
            return self._connect().execute(query, parameters).fetchall() if self._path.exists() else []

        return await self._run_in_executor(run_query)

    async def _run_transaction(self, function: Callable[[sqlite3.Connection], T]) -> T:
        def run_with_write_lock() -> T:
            with self._connect() as db:
                # Take the write lock before the first read, so that no other process changes what was read.
                db.execute("BEGIN IMMEDIATE")
                return function(db)

        return await self._run_in_executor(run_with_write_lock)

    async def _run_in_executor(self, function: Callable[[], T]) -> T:
        def call_and_convert_errors() -> T:
            try:
                return function()
            # A damaged row raises TypeError, and a limit above 64 bits raises OverflowError.
            except (sqlite3.Error, OSError, StateError, TypeError, OverflowError) as error:
                self._disconnect()  # The next operation reconnects, and so detects a repaired file.
                raise StateError(f"{self._path}: {error}") from error

        return await asyncio.get_running_loop().run_in_executor(self._executor, call_and_convert_errors)

    def _connect(self) -> sqlite3.Connection:
        # If the file was deleted or replaced, the old connection would write to the unlinked inode.
        if self._db and not (self._path.exists() and self._path.stat().st_ino == self._inode):
            self._disconnect()
        if self._db:
            # `_read_schema_version` raises if a newer release has upgraded the file since it was opened.
            if self._db.execute("PRAGMA user_version").fetchone()[0] != SCHEMA_VERSION:
                _read_schema_version(self._db)
            return self._db
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Closing any descriptor of an existing file would release this process's POSIX locks on it.
        with suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        self._inode = self._path.stat().st_ino
        self._db = sqlite3.connect(self._path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None)
        _prepare_database(self._db)
        return self._db

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None


def _read_schema_version(db: sqlite3.Connection) -> int:
    """Return the schema version, or 0 for an empty file. Raise StateError if it is not supported."""
    query = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    version, object_count = db.execute(query).fetchone()
    if version > SCHEMA_VERSION:
        raise StateError(f"written by a newer release (schema {version}; this one reads {SCHEMA_VERSION})")
    if version < 1 and object_count:
        raise StateError("holds another program's database")
    return int(version) if object_count else 0


def _prepare_database(db: sqlite3.Connection) -> None:
    version = _read_schema_version(db)
    deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # The busy timeout does not cover this lock, and workers that start together contend for it.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    db.execute("PRAGMA synchronous = NORMAL")  # Power loss can lose recent writes, but not corrupt the file.
    if version < SCHEMA_VERSION:
        with db:
            db.execute("BEGIN IMMEDIATE")
            version = _read_schema_version(db)  # Another process may have migrated it meanwhile.
            for migration in _MIGRATIONS[version:]:
                for statement in migration:
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def _get_value(db: sqlite3.Connection, table: Table, key: bytes) -> bytes | None:
    row = db.execute(_SELECT_VALUE, (table.name, key, time.time())).fetchone()
    return row[0] if row else None


def _get_values(db: sqlite3.Connection, addresses: Sequence[Address]) -> dict[Address, bytes]:
    return {address: value for address in addresses if (value := _get_value(db, *address)) is not None}


def _put_row(db: sqlite3.Connection, table: Table, key: bytes, row: Row | None) -> None:
    db.execute("DELETE FROM entries WHERE kind = ? AND key = ?", (table.name, key))
    _trim_table(db, table, table.limit - bool(row))
    if row:
        db.execute(_UPSERT_ROW, (table.name, key, *row))
    db.execute("REPLACE INTO revisions VALUES (?, ?)", (table.name, uuid4().hex))


def _trim_table(db: sqlite3.Connection, table: Table, max_rows: int) -> None:
    """Delete the expired rows, and then those that expire first, until at most `max_rows` remain."""
    db.execute("DELETE FROM entries WHERE kind = ? AND expires <= ?", (table.name, time.time()))
    db.execute(
        "DELETE FROM entries WHERE rowid IN"
        " (SELECT rowid FROM entries WHERE kind = ? ORDER BY expires DESC LIMIT -1 OFFSET ?)",
        (table.name, max_rows),
    )


def _acquire_lease(db: sqlite3.Connection, lease: Lease) -> int:
    counter = (lease.ends, lease.period, lease.key)
    row = db.execute("SELECT used FROM counters WHERE (ends, period, key) = (?, ?, ?)", counter).fetchone()
    used: int = max(row[0] if row else 0, lease.used)
    if used < lease.limit:
        db.execute(
            "REPLACE INTO counters VALUES (?, ?, ?, ?)", (*counter, min(used + lease.size, lease.limit))
        )
    return used


def _sweep_counters(db: sqlite3.Connection, now: int) -> None:
    # Keep a window that ends at `now`: another process may still be leasing from it.
    db.execute("DELETE FROM counters WHERE ends < ?", (now,))
    excess = db.execute("SELECT count(*) FROM counters").fetchone()[0] - base.MAX_COUNTERS
    if excess > 0:
        db.execute(
            "DELETE FROM counters WHERE (ends, period, key) IN"
            " (SELECT ends, period, key FROM counters ORDER BY used LIMIT ?)",
            (excess,),
        )
