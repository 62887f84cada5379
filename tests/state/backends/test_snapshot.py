"""`iterate_snapshot` yields the rows of one instant, while other connections write."""

import time
from contextlib import aclosing

import pytest

from gateway.state.backends.base import NEVER_EXPIRES, Row, StateError, Table
from gateway.state.backends.redis import PREFIX, UNDO_LOG_KEY

FIRST, SECOND = Table("first"), Table("second", limit=1000)
ROWS = {b"%d \xff" % index: Row(b"old %d" % index, NEVER_EXPIRES - index) for index in range(1000)}


async def write_rows(store, table, rows):
    await store.backend.update_rows(str(time.time()), [], lambda _: {(table, key): rows[key] for key in rows})


async def read_rows(pages):
    return [(table, key, row) async for table, rows in pages for key, row in rows.items()]


async def test_writes_during_a_snapshot_succeed_and_are_not_in_it(store, location, create_worker):
    for table in (FIRST, SECOND):
        await write_rows(store, table, ROWS | {b"expired": Row(b"old", 1)})
    pages = create_worker(location).store.backend.iterate_snapshot([FIRST, SECOND])
    _, first_page = await anext(pages)
    keys, new_row = list(ROWS), Row(b"new", NEVER_EXPIRES)

    for table in (FIRST, SECOND):
        await write_rows(store, table, dict.fromkeys(keys[:300]) | dict.fromkeys(keys[200:600], new_row))
        await write_rows(store, table, {b"new %d" % index: new_row for index in range(400)})  # It evicts.
        await store.backend.put(table, keys[700], new_row)
        await store.backend.put(table, keys[701], None)

    rows = [(FIRST, *item) for item in first_page.items()] + await read_rows(pages)
    assert sorted(rows) == sorted((table, *item) for table in (FIRST, SECOND) for item in ROWS.items())
    assert await store.backend.get(FIRST, keys[700]) == b"new"


async def test_valkey_has_one_snapshot_at_a_time_and_keeps_no_undo_log(worker_on_valkey, valkey):
    backend = worker_on_valkey.store.backend
    async with aclosing(backend.iterate_snapshot([FIRST])) as pages:
        await anext(pages)
        with pytest.raises(StateError):
            await read_rows(backend.iterate_snapshot([FIRST]))
        assert valkey.execute_command("TTL", UNDO_LOG_KEY) > 0
    assert valkey.execute_command("EXISTS", UNDO_LOG_KEY) == 0


@pytest.mark.parametrize("command", [("FLUSHALL",), ("HSET", PREFIX + "second", "key", "value")])
async def test_a_snapshot_fails_if_valkey_changes_without_the_undo_log(worker_on_valkey, valkey, command):
    pages = worker_on_valkey.store.backend.iterate_snapshot([FIRST, SECOND])
    await anext(pages)
    valkey.execute_command(*command)
    with pytest.raises(StateError):
        await read_rows(pages)


async def test_a_full_valkey_is_exported_and_meanwhile_takes_a_put(worker_on_valkey, valkey):
    store = worker_on_valkey.store
    await write_rows(store, SECOND, ROWS)
    valkey.execute_command("CONFIG", "SET", "maxmemory", 1)
    pages = store.backend.iterate_snapshot([FIRST, SECOND])
    await anext(pages)

    await store.backend.put(SECOND, b"new", Row(b"new", NEVER_EXPIRES))

    assert {key: row for _, key, row in await read_rows(pages)} == ROWS
