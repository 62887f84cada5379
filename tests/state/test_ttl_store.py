import asyncio
import time
from unittest.mock import patch

from gateway.state.backends.base import Table
from gateway.state.ttl_store import TtlStore


async def test_a_session_is_shared_until_it_is_ended(store, create_worker, location):
    other = create_worker(location).store
    assert await store.sessions.add("cookie", "Dana 🦅", 60)
    assert (await other.sessions.get("cookie"), await other.used_tokens.get("cookie")) == ("Dana 🦅", None)
    assert await other.sessions.pop("cookie") == "Dana 🦅"
    assert await store.sessions.get("cookie") is None


async def test_a_value_expires(store):
    await store.sessions.add("cookie", "dana", 60)
    with patch("time.time", return_value=time.time() + 61):
        assert (await store.sessions.get("cookie"), await store.sessions.pop("cookie")) == (None, None)


async def test_concurrent_adds_and_pops_succeed_exactly_once(create_worker, location):
    stores = [create_worker(location).store for _ in range(5)]
    assert sum(await asyncio.gather(*(store.used_tokens.add("link", "", 60) for store in stores))) == 1
    assert (await asyncio.gather(*(store.used_tokens.pop("link") for store in stores))).count("") == 1


async def test_a_full_table_evicts_the_row_that_expires_first(store):
    ttl_store = TtlStore(store._backend, Table("small", limit=3))
    for secret, ttl_seconds in {"a": 400, "b": 100, "c": 300, "d": 200}.items():
        await ttl_store.add(secret, secret, ttl_seconds)
    assert [await ttl_store.get(secret) for secret in "abcd"] == ["a", None, "c", "d"]


async def test_the_secret_itself_is_not_stored(create_worker, sqlite_path):
    await create_worker(sqlite_path).store.sessions.add("the-cookie", "the-value", 60)
    content = b"".join(file.read_bytes() for file in sqlite_path.parent.iterdir())
    assert (b"the-cookie" in content, b"the-value" in content) == (False, True)
