"""Valkey topologies: a cluster, Sentinel, a service address, and TLS."""

import asyncio
import shutil
import subprocess
from contextlib import suppress

import pytest
from redis import RedisError

from gateway.state.backends.redis import PREFIX
from gateway.state.confirm import wait_for_confirmation
from gateway.state.store import StateError
from tests.harness import wait_until
from tests.helpers import create_block
from tests.ports import allocate_port
from tests.state.backup.helpers import export_bytes
from tests.state.conftest import _long_timeouts, create_worker, start_replica  # noqa: F401
from tests.state.helpers import diagnose_store
from tests.valkey import ValkeyServer

# ruff: noqa: F811 - the imported fixtures are also the tests' arguments

ACME, AJAX, ATLAS = (create_block("id", name) for name in ("acme", "ajax", "atlas"))
USERINFO = f":{ValkeyServer.password}@"
PERSISTENCE_OPTIONS = ("--appendonly", "yes")  # `doctor` fails a server without persistence.
REPLICATION_OPTIONS = (
    *PERSISTENCE_OPTIONS,
    "--masterauth",
    ValkeyServer.password,
    "--repl-diskless-sync-delay",
    0,
)


@pytest.fixture
def create_server(tmp_path):
    executable = shutil.which("valkey-server") or pytest.fail(
        "valkey-server is missing: make interop installs it"
    )
    servers = []

    def create_server():
        (directory := tmp_path / str(len(servers))).mkdir()
        servers.append(ValkeyServer(executable, directory))
        return servers[-1]

    yield create_server
    for server in servers:
        server.stop()


async def start_primary_and_standby(create_server):
    primary, standby = create_server(), create_server()
    primary.start(*REPLICATION_OPTIONS)
    standby.start(*REPLICATION_OPTIONS, "--replicaof", "127.0.0.1", primary.port)
    await wait_for_replication(standby)
    return primary, standby


async def wait_for_replication(standby):
    await wait_until(lambda: standby.execute_command("INFO", "replication").get("master_link_status") == "up")


async def retry_until_success(operation):
    async def try_operation():
        with suppress(StateError, RedisError):
            return [await operation()]

    return (await wait_until(try_operation))[0]


async def assert_store_operations_succeed(create_worker, url):
    assert (finding := await diagnose_store(url)).status == "ok", finding
    worker = create_worker(url)
    worker.record_request("recorded")
    assert ((await worker.flush_and_get_summary("client:recorded")).calls["sample"], worker.errors) == (1, [])
    counts = await asyncio.gather(worker.count_admitted(5, 3), worker.count_admitted(5, 2, period=3600))
    assert (counts, await create_worker(url).count_admitted(1, 3), worker.errors) == ([3, 2], 0, [])
    assert [await worker.store.used_tokens.add("link", "", 60) for _ in range(2)] == [True, False]
    assert b'["connector_summaries",' in await export_bytes(worker.store)


async def start_replicas_with_blocks(create_worker, start_replica, url):
    """Return a store connection and two polling replicas that enforce ACME and have removed AJAX."""
    store, replicas = create_worker(url).store, [(await start_replica(url)).start_polling() for _ in range(2)]
    for block in (ACME, AJAX):
        await store.blocks.add(block)
    await store.blocks.remove(AJAX)
    result = await wait_for_confirmation(store, blocked=[ACME], lifted=[AJAX])
    assert (result.waiting, len(result.confirmed)) == ([], 2)
    return store, replicas


async def assert_failover_preserves_blocks(store, replicas, new_primary):
    """Assert that `new_primary` has every block, and that both replicas confirm a new one through it."""
    await wait_until(lambda: new_primary.execute_command("ROLE")[0] == "master")
    await wait_until(lambda: new_primary.execute_command("HLEN", PREFIX + "blocks") == 2)
    await retry_until_success(lambda: store.blocks.add(ATLAS))
    await wait_until(lambda: new_primary.execute_command("HLEN", PREFIX + "blocks") == 3)
    result = await wait_for_confirmation(store, blocked=[ACME, ATLAS], lifted=[AJAX])
    assert (result.waiting, len(result.confirmed)) == ([], 2)
    for replica in replicas:
        codes = [replica.get_decision_code(client_id) for client_id in ("acme", "ajax", "atlas")]
        assert codes == ["blocked", "approved", "blocked"]


@pytest.mark.parametrize("fault", ["stop", "suspend"])
async def test_a_cluster_fails_over_from_the_node_in_the_url(
    create_server, create_worker, start_replica, fault
):
    nodes = [create_server() for _ in range(4)]
    bus_ports = [allocate_port() for _ in nodes]
    for node, bus_port in zip(nodes, bus_ports, strict=True):
        node.start(
            *REPLICATION_OPTIONS,
            "--cluster-enabled",
            "yes",
            "--cluster-port",
            bus_port,
            "--cluster-node-timeout",
            1500,
        )
    owner, second, third, standby = nodes
    slot = owner.execute_command("CLUSTER", "KEYSLOT", PREFIX)
    for epoch, (node, slots) in enumerate(
        {owner: (slot, slot), second: (0, slot - 1), third: (slot + 1, 16383)}.items(), 1
    ):
        node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", epoch)
        node.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
    for node in nodes:
        for other, bus_port in zip(nodes, bus_ports, strict=True):
            node.execute_command("CLUSTER", "MEET", "127.0.0.1", other.port, bus_port)
    owner_id = owner.execute_command("CLUSTER", "MYID")
    await wait_until(lambda: owner_id in standby.execute_command("CLUSTER", "NODES"))
    standby.execute_command("CLUSTER", "REPLICATE", owner_id)
    await wait_for_replication(standby)
    await wait_until(
        lambda: all(f"slave {owner_id}" in node.execute_command("CLUSTER", "NODES") for node in nodes)
    )
    await wait_until(
        lambda: all("cluster_state:ok" in node.execute_command("CLUSTER", "INFO") for node in nodes)
    )

    await assert_store_operations_succeed(
        create_worker, f"redis://{USERINFO}127.0.0.1:{allocate_port()},127.0.0.1:{second.port}"
    )
    store, replicas = await start_replicas_with_blocks(create_worker, start_replica, owner.url)
    getattr(owner, fault)()
    await assert_failover_preserves_blocks(store, replicas, standby)


@pytest.mark.parametrize("fault", ["stop", "suspend", "planned"])
async def test_sentinel_failover_switches_to_the_new_primary(
    create_server, create_worker, start_replica, fault
):
    primary, standby = await start_primary_and_standby(create_server)
    sentinel = create_server()
    sentinel.password = "the-sentinels-own"
    (sentinel.directory / "sentinel.conf").write_text(
        f"bind 127.0.0.1\nport {sentinel.port}\nrequirepass {sentinel.password}\n"
        f"sentinel monitor gateway 127.0.0.1 {primary.port} 1\n"
        f"sentinel auth-pass gateway {primary.password}\n"
        "sentinel down-after-milliseconds gateway 2000\nsentinel failover-timeout gateway 5000\n"
    )
    sentinel.start_with_arguments("sentinel.conf", "--sentinel")
    await wait_until(
        lambda: (
            "'master-link-status': 'ok'" in str(sentinel.execute_command("SENTINEL", "REPLICAS", "gateway"))
        )
    )
    hosts = f"127.0.0.1:{allocate_port()},127.0.0.1:{sentinel.port}"
    url = f"redis+sentinel://{USERINFO}{hosts}/gateway/0?sentinel_password={sentinel.password}"

    finding = await diagnose_store(f"redis://:{sentinel.password}@127.0.0.1:{sentinel.port}")
    assert (finding.status, "redis+sentinel://" in finding.message) == ("fail", True)
    await assert_store_operations_succeed(create_worker, url)
    store, replicas = await start_replicas_with_blocks(create_worker, start_replica, url)
    if fault == "planned":
        sentinel.execute_command("SENTINEL", "FAILOVER", "gateway")
    else:
        getattr(primary, fault)()
    await assert_failover_preserves_blocks(store, replicas, standby)


async def test_blocks_are_restored_to_a_new_primary_that_never_replicated_them(
    create_server, create_worker, start_replica
):
    old, new = create_server(), create_server()
    for server in (old, new):
        server.start(*REPLICATION_OPTIONS)
    target = old

    async def copy_stream(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def proxy_connection(reader, writer):
        """Proxy to `target`. As with a Kubernetes Service, changing it affects only new connections."""
        backend_reader, backend_writer = await asyncio.open_connection("127.0.0.1", target.port)
        await asyncio.gather(copy_stream(reader, backend_writer), copy_stream(backend_reader, writer))

    proxy = await asyncio.start_server(proxy_connection, "127.0.0.1", 0)
    url = f"redis://{USERINFO}127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    store, replicas = await start_replicas_with_blocks(create_worker, start_replica, url)
    target = new
    old.execute_command("REPLICAOF", "127.0.0.1", new.port)
    await assert_failover_preserves_blocks(store, replicas, new)
    for replica in replicas:
        await replica.stop()
        await replica.store.close()
    proxy.close()


async def test_several_hosts_without_a_cluster_are_refused(create_server):
    primary, standby = await start_primary_and_standby(create_server)
    finding = await diagnose_store(f"redis://{USERINFO}127.0.0.1:{primary.port},127.0.0.1:{standby.port}")
    assert (finding.status, "not a cluster node" in finding.message) == ("fail", True)


@pytest.mark.parametrize("mode", ["standalone", "cluster", "sentinel"])
async def test_tls_with_a_private_ca_and_client_certificates(create_server, create_worker, tmp_path, mode):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=valkey -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    tls = ("--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate)
    server, port = create_server(), allocate_port()
    cluster = ("--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-port", allocate_port())
    server.start(*PERSISTENCE_OPTIONS, "--tls-port", port, *tls, *(cluster if mode == "cluster" else ()))
    url = f"rediss://{USERINFO}127.0.0.1:{port}"
    if mode == "cluster":
        server.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        await wait_until(lambda: "cluster_state:ok" in server.execute_command("CLUSTER", "INFO"))
    elif mode == "sentinel":
        sentinel = create_server()
        (sentinel.directory / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport 0\ntls-port {sentinel.port}\ntls-replication yes\n"
            f"sentinel monitor gateway 127.0.0.1 {port} 1\nsentinel auth-pass gateway {server.password}\n"
        )
        sentinel.start_with_arguments("sentinel.conf", "--sentinel", *tls)
        url = f"rediss+sentinel://{USERINFO}127.0.0.1:{sentinel.port}/gateway"
    url += f"?ssl_certfile={certificate}&ssl_keyfile={key}"
    url_with_ca = f"{url}&ssl_ca_certs={certificate}"

    for invalid_url in (url, url_with_ca.replace("127.0.0.1", "localhost")):
        finding = await diagnose_store(invalid_url)
        assert (finding.status, "certificate verify failed" in finding.message) == ("fail", True), finding
    await assert_store_operations_succeed(create_worker, url_with_ca)
