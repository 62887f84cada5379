"""The state store in Valkey or Redis, shared by replicas.

The version in each key changes only if replicas of two releases cannot share blocks and counters. It is also
a hash tag: it maps all keys to one cluster slot, as multi-key scripts require.
"""

import asyncio
import random
import tempfile
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from hashlib import sha1
from pathlib import Path
from typing import Any
from uuid import uuid4

from redis.exceptions import ReadOnlyError, RedisClusterException, RedisError, ResponseError

from gateway.state.backends import base
from gateway.state.backends import redis_scripts as scripts
from gateway.state.backends.base import Address, ComputeRows, Lease, Page, Persistence, Row, StateError, Table
from gateway.state.backends.redis_client import RedisClient, connect_client, parse_redis_url

PREFIX = "signalraven-gateway:{v2}:"
VERSION_1_PREFIX = "signalraven-gateway:v1:"
TIMEOUT_SECONDS = 2.0
SENTINEL_POLL_SECONDS = 0.5
UNDO_LOG_KEY = PREFIX + "undo_log"
UNDO_LOG_TTL_SECONDS = 60  # Each page of a snapshot renews it, so only that of a killed export expires.

# An unknown URL option raises TypeError on the first connection, and malformed data raises ValueError.
_BACKEND_ERRORS = (RedisError, RedisClusterException, OSError, TypeError, ValueError)


class RedisBackend:
    def __init__(self, url: str) -> None:
        self._address = parse_redis_url(url)
        self._client: RedisClient | None = None
        self._connect_lock = asyncio.Lock()
        self._known_nodes: list[tuple[str, int]] = []

    @property
    def lock_prefix(self) -> Path:
        try:
            directory = tempfile.gettempdir()
        except FileNotFoundError:  # No directory is writable, so no local process has a lock file.
            directory = "/"
        return Path(directory, "signalraven-gateway")

    async def get_rows(self, table: Table) -> dict[bytes, bytes]:
        values_key, expiries_key, _ = _get_table_keys(table)
        # A script would stall the server several times as long.
        async with self._acquire_connection() as redis:
            rows: dict[bytes, bytes] = await redis.hgetall(values_key)
            expired_keys = await redis.zrangebyscore(expiries_key, "-inf", time.time())
        for key in expired_keys:
            rows.pop(key, None)
        return rows

    async def get(self, table: Table, key: bytes) -> bytes | None:
        value: bytes | None = await self._run_script(scripts.GET, _get_table_keys(table), key, time.time())
        return value

    async def put(self, table: Table, key: bytes, row: Row | None) -> bytes | None:
        _, *old_values = await self._put_row(table, key, row, "any", b"")
        return old_values[0] if old_values else None

    async def put_if(self, table: Table, key: bytes, row: Row | None, expected: bytes | None) -> bool:
        condition = "absent" if expected is None else "equal"
        return bool((await self._put_row(table, key, row, condition, expected or b""))[0])

    async def get_revision(self, table: Table) -> str:
        async with self._acquire_connection() as redis:
            revision: bytes = await redis.get(_get_table_keys(table)[2]) or b""
        return revision.decode(errors="replace")

    async def count_rows(self, table: Table) -> int:
        async with self._acquire_connection() as redis:
            return int(await redis.hlen(_get_table_keys(table)[0]))

    async def get_many(self, addresses: Sequence[Address]) -> dict[Address, bytes]:
        tables = list(dict.fromkeys(table for table, _ in addresses))
        arguments = (part for table, key in addresses for part in (tables.index(table), key))
        values = (
            await self._run_script(scripts.GET_MANY, _list_row_keys(tables), time.time(), *arguments)
            if tables
            else []
        )
        return {address: value for address, value in zip(addresses, values, strict=True) if value}

    async def update_rows(
        self, update_id: str, addresses: Sequence[Address], compute_rows: ComputeRows
    ) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            stored = await self.get_many(addresses)
            keys, arguments = await asyncio.to_thread(_build_update, addresses, stored, compute_rows)
            if await self._run_script(
                scripts.UPDATE_ROWS, [*keys, f"{PREFIX}receipt:{update_id}", UNDO_LOG_KEY], *arguments
            ):
                return
            # A concurrent write changed one of these rows. Retry with jitter, to avoid another conflict.
            await asyncio.sleep(random.uniform(0, 0.05))  # noqa: S311
        raise StateError(f"Redis: concurrent writes to the same rows conflicted for {TIMEOUT_SECONDS:g} s")

    async def iterate_snapshot(self, tables: Sequence[Table]) -> AsyncGenerator[Page, None]:
        """Scan the live tables, and take each row that has changed since the start from the undo log.

        Copying the tables would stall the server and double its memory.
        """
        owner, now = uuid4().hex, time.time()
        keys = [*(_get_table_keys(table)[0] for table in tables), UNDO_LOG_KEY]
        try:
            row_counts = await self._run_script(scripts.BEGIN_SNAPSHOT, keys, owner, UNDO_LOG_TTL_SECONDS)
            if row_counts is None:
                raise StateError(
                    f"Redis: another export is running, or was killed under {UNDO_LOG_TTL_SECONDS} s ago"
                )
            for table, row_count in zip(tables, row_counts, strict=True):
                seen_keys: set[bytes] = set()  # A scan may repeat a row, and so may the undo log.
                async for rows in self._scan_snapshot(table, owner):
                    yield (
                        table,
                        {key: row for key, row in rows.items() if key not in seen_keys and row.expires > now},
                    )
                    seen_keys.update(rows)
                if len(seen_keys) != row_count:
                    raise StateError(
                        "Redis: a failover or an earlier release changed the rows during the export"
                    )
        finally:
            with suppress(StateError):
                await self._run_script(scripts.END_SNAPSHOT, [UNDO_LOG_KEY], owner)

    async def migrate_old_buckets(self) -> None:
        keys = [PREFIX + "history", *_list_row_keys([Table("buckets")])]
        await self._run_script(scripts.MIGRATE_HISTORY, keys)

    async def acquire_leases(self, leases: Sequence[Lease]) -> list[int]:
        arguments: list[bytes | int] = [base.MAX_COUNTERS]
        for lease in leases:
            arguments += (lease.key, lease.period, lease.limit, lease.size, lease.used)
        window_keys = [PREFIX + _format_window_key(lease.period, lease.ends) for lease in leases]
        return list(await self._run_script(scripts.ACQUIRE_LEASES, window_keys, *arguments))

    async def get_persistence(self) -> Persistence:
        """Query the server's persistence settings. An ACL or a managed service may deny INFO or CONFIG."""
        persistence: Persistence = "unknown"
        async with self._acquire_connection() as redis:
            is_cluster = self._client and self._client.mode == "cluster"
            options = {"target_nodes": redis.get_node_from_key(PREFIX)} if is_cluster else {}
            with suppress(ResponseError):
                if (await redis.info("persistence", **options)).get("aof_enabled"):
                    return "durable"
                persistence = "snapshots"
                if (await redis.config_get("save", **options)).get("save") == "":
                    return "none"
        return persistence

    async def close(self) -> None:
        await self._disconnect(self._client)

    async def _scan_snapshot(self, table: Table, owner: str) -> AsyncIterator[dict[bytes, Row]]:
        keys = [*_list_row_keys([table]), UNDO_LOG_KEY]
        for source in ("table", "undo_log"):
            cursor = None
            while cursor != b"0":
                arguments = owner, UNDO_LOG_TTL_SECONDS, source, cursor or 0, base.ROWS_PER_PAGE
                if not (page := await self._run_script(scripts.SCAN_SNAPSHOT, keys, *arguments)):
                    raise StateError(
                        f"Redis: the snapshot was lost, or not read for {UNDO_LOG_TTL_SECONDS} s"
                    )
                cursor, rows = page
                yield {key: Row(value, float(expires or base.NEVER_EXPIRES)) for key, expires, value in rows}

    async def _put_row(
        self, table: Table, key: bytes, row: Row | None, condition: str, expected: bytes
    ) -> Any:
        change = (key, *(row or (b"", 0)), condition, expected)
        return await self._run_script(
            scripts.PUT,
            [*_get_table_keys(table), UNDO_LOG_KEY],
            *change,
            time.time(),
            table.limit,
            uuid4().hex,
        )

    async def _run_script(self, script: str, keys: Sequence[str], *arguments: object) -> Any:
        # Use EVAL, not EVALSHA: a restarted or promoted server has an empty script cache.
        async with self._acquire_connection() as redis:
            return await redis.eval(script, len(keys), *keys, *arguments)

    @asynccontextmanager
    async def _acquire_connection(self) -> AsyncIterator[Any]:
        """Yield the client. Disconnect on failure, so that the next call finds the new primary."""
        client = None
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                client = self._client or await self._connect()
                yield client.redis
        except _BACKEND_ERRORS as error:
            if isinstance(error, ReadOnlyError) or not isinstance(error, ResponseError):
                await self._disconnect(client)
            cause = f"timed out after {TIMEOUT_SECONDS:g} s" if isinstance(error, TimeoutError) else error
            raise StateError(f"Redis: {cause}") from error

    async def _connect(self) -> RedisClient:
        async with self._connect_lock:
            if self._client is None:
                client = await connect_client(self._address, self._known_nodes)
                try:
                    if client.mode != "cluster":  # Version 1 could not record a client in a cluster.
                        await _migrate_version_1(client.redis)
                except BaseException:
                    await client.resources.aclose()
                    raise
                if client.mode == "sentinel":
                    client.resources.callback(asyncio.create_task(_poll_sentinels(client.redis)).cancel)
                self._client = client
            return self._client

    async def _disconnect(self, client: RedisClient | None) -> None:
        if client and client is self._client:
            self._client = None
            if client.mode == "cluster" and (nodes := client.redis.get_nodes()):
                self._known_nodes = [(node.host, node.port) for node in nodes]
            with suppress(*_BACKEND_ERRORS):
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    await client.resources.aclose()


def _get_table_keys(table: Table) -> list[str]:
    return [PREFIX + table.name + suffix for suffix in ("", ":expiries", ":revision")]


def _list_row_keys(tables: Sequence[Table]) -> list[str]:
    """Return the keys of the values and of the expiry times of each of `tables`."""
    return [key for table in tables for key in _get_table_keys(table)[:2]]


def _format_window_key(period: int, ends: int) -> str:
    return f"counters:{period}:{ends}"


async def _poll_sentinels(redis: Any) -> None:
    """Detect a failover early: the old primary accepts writes until it is demoted, and then loses them."""
    while True:
        await asyncio.sleep(SENTINEL_POLL_SECONDS)
        with suppress(*_BACKEND_ERRORS):  # The primary may be usable while the Sentinels are unreachable.
            # This closes the connections to any other server.
            await redis.connection_pool.get_master_address()


async def _migrate_version_1(redis: Any) -> None:
    """Copy the keys of schema version 1, once. The originals remain for replicas that are not upgraded."""
    now = int(time.time())
    windows = [_format_window_key(period, (now // period + 1) * period) for period in (60, 3600, 86400)]
    names = ["summaries", "details", "history", *windows]
    keys = [PREFIX + "migrated", *(prefix + name for name in names for prefix in (VERSION_1_PREFIX, PREFIX))]
    await redis.eval(scripts.MIGRATE, len(keys), *keys)


def _build_update(
    addresses: Sequence[Address], stored: dict[Address, bytes], compute_rows: ComputeRows
) -> tuple[list[str], list[object]]:
    """Return the keys and the arguments of the UPDATE_ROWS script."""
    rows = compute_rows(stored)
    tables = list(dict.fromkeys(table for table, _ in (*addresses, *rows)))
    arguments: list[object] = [time.time(), len(addresses), *(table.limit for table in tables)]
    for table, key in addresses:
        digest = sha1(stored.get((table, key), b""), usedforsecurity=False).hexdigest()
        arguments += (tables.index(table), key, digest)
    for (table, key), row in rows.items():
        arguments += (tables.index(table), key, *(row or (b"", 0)))
    return _list_row_keys(tables), arguments
