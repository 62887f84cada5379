"""Parses the `state` URL, and connects to the server that accepts writes: a primary or a cluster."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from gateway.state.backends.base import StateError

SENTINEL_TIMEOUT_SECONDS = 0.6  # Short, so that an unreachable Sentinel leaves time to query the next.

_INVALID_URL_MESSAGE = (
    "the state URL must be like redis://user:password@host:6379/0 or "
    "redis+sentinel://user:password@host:26379,host:26379/name/0 (password percent-encoded)"
)


class RedisAddress(NamedTuple):
    servers: list[tuple[str, int]]
    service: str | None  # The primary's name in Sentinel. If it is set, `servers` are Sentinels.
    options: dict[str, Any]
    sentinel_options: dict[str, Any]


class RedisClient(NamedTuple):
    redis: Any
    mode: Literal["standalone", "sentinel", "cluster"]
    resources: AsyncExitStack


def parse_redis_url(url: str) -> RedisAddress:
    try:
        parts = urlsplit(url)
        # With an unescaped "/", "?" or "#", part of the password is parsed as the host and appears in errors.
        if url.count("@") != parts.netloc.count("@"):
            raise ValueError
        if not (scheme := re.fullmatch(r"(rediss?)(\+sentinel)?", parts.scheme)):
            raise ValueError
        credentials, _, hosts = parts.netloc.rpartition("@")
        service, database = None, parts.path
        if scheme[2]:
            service, _, database = parts.path.lstrip("/").partition("/")
            if not service:
                raise ValueError
        options: dict[str, Any] = dict(parse_url(f"redis://{credentials}@/{database}?{parts.query}"))
        split_hosts = (urlsplit(f"//{host}") for host in hosts.split(","))
        servers = [
            (each.hostname or "localhost", each.port or (26379 if service else 6379)) for each in split_hosts
        ]
    except ValueError:
        raise StateError(_INVALID_URL_MESSAGE) from None  # The parser's message may quote the password.
    tls = {"ssl": scheme[1] == "rediss"} | {
        name: value for name, value in options.items() if name.startswith("ssl_")
    }
    sentinel_options = {
        **tls,
        **{name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")},
        **dict.fromkeys(("socket_timeout", "socket_connect_timeout"), SENTINEL_TIMEOUT_SECONDS),
    }
    # One retry replaces a connection that the server closed while it was idle.
    options = {**tls, "retry": Retry(NoBackoff(), 1), **options}
    return RedisAddress(servers, service and unquote(service), options, sentinel_options)


async def connect_client(address: RedisAddress, known_nodes: Sequence[tuple[str, int]]) -> RedisClient:
    """Connect to `address`. `known_nodes` are the cluster's last known nodes, tried along with the URL's."""
    resources = AsyncExitStack()
    if address.service:
        sentinel: Any = Sentinel(address.servers, sentinel_kwargs=address.sentinel_options)
        primary = sentinel.master_for(address.service, **address.options)
        resources.push_async_callback(sentinel.aclose)
        resources.push_async_callback(primary.aclose)
        return RedisClient(primary, "sentinel", resources)
    (host, port), is_cluster = await _find_usable_server(
        [*dict.fromkeys([*address.servers, *known_nodes])], address
    )
    if is_cluster:
        options = {name: value for name, value in address.options.items() if (name, value) != ("db", 0)}
        # All keys are in one slot, so a shard that is down elsewhere does not matter.
        cluster = RedisCluster(host, port, require_full_coverage=False, **options)
        resources.push_async_callback(cluster.aclose)
        return RedisClient(cluster, "cluster", resources)
    server = Redis(host=host, port=port, **address.options)
    resources.push_async_callback(server.aclose)
    return RedisClient(server, "standalone", resources)


async def _find_usable_server(
    servers: Sequence[tuple[str, int]], address: RedisAddress
) -> tuple[tuple[str, int], bool]:
    """Probe `servers` concurrently, so that an unresponsive one adds no delay. Return the first success."""
    probes = [asyncio.create_task(_probe_server(server, address)) for server in servers]
    error_messages = []
    try:
        for probe in asyncio.as_completed(probes):
            try:
                return await probe
            except RedisError as error:
                error_messages.append(str(error))
    finally:
        for task in probes:
            task.cancel()
        await asyncio.gather(*probes, return_exceptions=True)
    raise RedisError("; ".join(error_messages))


async def _probe_server(server: tuple[str, int], address: RedisAddress) -> tuple[tuple[str, int], bool]:
    """Return `server` and whether it is a cluster node. Raise RedisError if it cannot host the store."""
    host, port = server
    client: Any = Redis(host=host, port=port, **address.options)
    async with client:
        hello = await client.execute_command("HELLO", address.options.get("protocol", 3))
    server_info = hello if isinstance(hello, dict) else dict(zip(hello[::2], hello[1::2], strict=True))
    if server_info[b"mode"] == b"cluster":
        return server, True
    if server_info[b"mode"] == b"sentinel":
        raise RedisError(f"{host}:{port} is a Sentinel, so write redis+sentinel://{host}:{port}/NAME")
    if address.servers != [server]:
        # Two servers could both be primaries, and processes that use one would miss the other's blocks.
        raise RedisError(
            f"{host}:{port} is not a cluster node, and several hosts require a cluster or Sentinel"
        )
    if server_info[b"role"] != b"master":
        raise RedisError(f"{host}:{port} is a read-only replica")
    return server, False
