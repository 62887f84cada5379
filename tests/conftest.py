import asyncio
import itertools
import signal
import sys
import time
from contextlib import AsyncExitStack, suppress

import aiohttp
import pytest
from aiohttp import web
from hypothesis import settings
from joserfc.jwk import RSAKey

from gateway.common.urls import Address
from gateway.config.load import load_snapshot
from gateway.demo.issuer import Issuer
from gateway.runtime.lifecycle import run_listeners
from gateway.runtime.sockets import ListenSockets, bind_socket, get_socket_address
from gateway.server.app import Gateway
from gateway.telemetry import log
from gateway.telemetry.writer import LineWriter
from tests.browser import open_browser  # noqa: F401
from tests.harness import Deployment, RecordingApi, Site
from tests.helpers import send_signal
from tests.ports import allocate_port
from tests.valkey import valkey  # noqa: F401
from tests.webhooks import receiver  # noqa: F401

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# Runs the CLI with longer store timeouts. On a loaded machine a healthy store can be slow, and the limiter
# would fall back to local counters. Unlike an assignment, `patch` fails if the constant is renamed.
LONG_TIMEOUT_LAUNCHER = """
from unittest.mock import patch
patch("gateway.state.limiter.LEASE_TIMEOUT_SECONDS", 30).start()
patch("gateway.state.backends.sqlite.BUSY_TIMEOUT_SECONDS", 30).start()
from gateway.__main__ import main
main()
"""


@pytest.fixture(scope="session")
def signing_key():
    return RSAKey.generate_key(2048, {"use": "sig", "alg": "RS256"}, auto_kid=True)


@pytest.fixture
async def issuer(aiohttp_server, signing_key):
    """The demo issuer. `requests` records each path, and `handlers` maps a path or "*" to a handler."""
    issuer = Issuer(key=signing_key)
    issuer.requests, issuer.handlers = [], {}

    @web.middleware
    async def record_request(request, handler):
        issuer.requests.append(request.path)
        return await (issuer.handlers.get("*") or issuer.handlers.get(request.path, handler))(request)

    issuer.app.middlewares.append(record_request)
    issuer.url = str((await aiohttp_server(issuer.app)).make_url("")).rstrip("/")
    return issuer


@pytest.fixture
async def api(aiohttp_server, issuer):
    api = RecordingApi(issuer.url)
    # Use a host name: cookie jars ignore IP addresses, so a cookie leak would go undetected.
    api.url = f"http://localhost:{(await aiohttp_server(api.app)).port}"
    return api


@pytest.fixture
async def session():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield session


@pytest.fixture
async def advance_clock():
    """Return a function that advances the event loop's clock, so that timeouts expire without waiting."""
    loop = asyncio.get_running_loop()

    def advance_clock(seconds):
        previous_clock = loop.time
        loop.time = lambda: previous_clock() + seconds

    return advance_clock


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site")


@pytest.fixture
def prepare_site(tmp_path, issuer, api):
    """Return a function that writes a Site and binds its ports. `config` and `policy` are overrides."""
    site_indexes = itertools.count()

    def prepare_site(config=None, policy=None, tools=None, fixtures=None):
        config = dict(config or {})
        sockets = ListenSockets(
            *(bind_socket(Address("127.0.0.1", allocate_port())) for _ in range(1 + ("admin" in config)))
        )
        site = Site(
            tmp_path / f"site{next(site_indexes)}", issuer.url, api.url, get_socket_address(sockets.main).port
        )
        if sockets.admin:
            config["admin"] = {"listen": str(get_socket_address(sockets.admin))} | config["admin"]
        site.write_config(config)
        site.write_policy(policy or {})
        if tools is not None:
            site.write_tools(tools, fixtures)
        issuer.audiences.append(site.url)
        issuer.registration_url = f"{site.url}/register"
        return site, sockets

    return prepare_site


@pytest.fixture
async def run_gateway(tmp_path, prepare_site, issuer, session):
    """Return a function that runs a gateway in this process. It takes the arguments of `prepare_site`."""
    async with AsyncExitStack() as stack:
        log_file = stack.enter_context((tmp_path / "log").open("wb"))
        writer = LineWriter(log_file.fileno())
        log.configure_logging(writer)
        stack.callback(writer.close)

        def read_log():
            writer.flush()
            return (tmp_path / "log").read_text()

        async def run_gateway(*args, **kwargs):
            site, sockets = prepare_site(*args, **kwargs)
            deployment = Deployment(site, issuer, session, read_log)
            deployment.gateway = await stack.enter_async_context(
                run_listeners(Gateway(load_snapshot(site.config)), sockets)
            )
            deployment.admin_url = sockets.admin and f"http://{get_socket_address(sockets.admin)}"
            return deployment

        yield run_gateway


@pytest.fixture
async def gateway(run_gateway):
    return await run_gateway()


@pytest.fixture
async def spawn_gateway(prepare_site, issuer, session):
    """Return a function that runs `serve` in a subprocess, and waits until it is ready.

    It takes the arguments of `prepare_site`. With `long_timeouts` the gateway tolerates a slow store.
    """
    processes = []

    async def spawn_gateway(*args, stdout=None, long_timeouts=False, **kwargs):
        site, sockets = prepare_site(*args, **kwargs)
        deployment = Deployment(site, issuer, session, (site.directory / "log").read_text)
        deployment.admin_url = sockets.admin and f"http://{get_socket_address(sockets.admin)}"
        for listen_socket in filter(None, sockets):
            listen_socket.close()
        with (site.directory / "log").open("wb") as log_file:
            program = ["-c", LONG_TIMEOUT_LAUNCHER] if long_timeouts else ["-m", "gateway"]
            command = [sys.executable, *program, "serve", "--config", site.config]
            deployment.process = await asyncio.create_subprocess_exec(*command, stdout=stdout or log_file)
        processes.append(deployment.process)
        deadline = time.monotonic() + 60
        while deployment.process.returncode is None and time.monotonic() < deadline:
            with suppress(aiohttp.ClientConnectionError):
                async with session.get(f"{site.origin}/readyz") as response:
                    if response.ok:
                        return deployment
            await asyncio.sleep(0.05)
        pytest.fail("the gateway did not become ready")

    yield spawn_gateway
    for process in processes:
        if process.returncode is None:
            process.terminate()
            await process.wait()


@pytest.fixture(autouse=True)
def _reset_log_throttling(monkeypatch):
    """Reset the `warn_throttled` state, so that one test's warning does not suppress another's."""
    monkeypatch.setattr("gateway.telemetry.log._throttle_state", {})


@pytest.fixture
async def create_worker_sessions():
    """Return a function that opens one session per pid, with its only connection to that worker."""
    async with AsyncExitStack() as stack:

        async def create_worker_sessions(gateway, pids):
            sessions = []
            for pid in pids:
                connector = aiohttp.TCPConnector(limit=1, keepalive_timeout=60)
                sessions.append(await stack.enter_async_context(aiohttp.ClientSession(connector=connector)))
                other_pids = set(pids) - {pid}
                send_signal(other_pids, signal.SIGSTOP)
                try:
                    async with sessions[-1].get(f"{gateway.site.origin}/healthz") as response:
                        await response.read()
                finally:
                    send_signal(other_pids, signal.SIGCONT)
            return sessions

        yield create_worker_sessions
