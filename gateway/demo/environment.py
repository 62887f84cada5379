"""Run the real gateway with a mock issuer, API, DNS server and reverse proxy, using a temporary directory.

The config references no environment variable, so a deployment's settings cannot point the demo at a real
host.
"""

import secrets
import shutil
import socket
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
from aiohttp import web
from yarl import URL

from gateway.common.files import get_bundled_directory
from gateway.common.urls import Address
from gateway.config.load import load_snapshot
from gateway.demo.api import MockApi
from gateway.demo.clients import SCOPES
from gateway.demo.dns_server import serve_txt_records
from gateway.demo.issuer import Issuer
from gateway.demo.proxy import create_proxy_app
from gateway.portal.client_metadata import list_client_scopes
from gateway.runtime.lifecycle import run_listeners
from gateway.runtime.sockets import BindError, ListenSockets, bind_socket, get_socket_address
from gateway.server.app import Gateway
from gateway.server.generation import REGISTRATION_SUBPATH

DEFAULT_PORT = 8080
TOKEN_TTL_SECONDS = 7 * 86400  # Outlasts a long-running demo. The signing key is never saved.
CLAUDE_REDIRECT_URI = "https://claude.ai/api/mcp/auth_callback"


@dataclass(frozen=True)
class DemoCaller:
    name: str
    """The token file's stem. Also the client id, unless `redirect_uri` is set."""
    label: str
    subject: str
    workspace: str
    redirect_uri: str | None = None
    """Set for a dynamically registered client."""
    client_name: str = "Claude"


CALLERS = (
    DemoCaller("alder-api-key", "Alder's API key", "alder-api-key", "ws_alder"),
    DemoCaller("trusted-agent", "Approved, at Birch", "user_birch", "ws_birch"),
    DemoCaller("claude-1", "Claude 1, at Alder", "user_alder", "ws_alder", CLAUDE_REDIRECT_URI),
    DemoCaller("claude-2", "Claude 2, at Alder", "user_alder_2", "ws_alder", CLAUDE_REDIRECT_URI),
    DemoCaller("claude-3", "Claude 3, at Birch", "user_birch", "ws_birch", CLAUDE_REDIRECT_URI),
    DemoCaller(
        "claude-code",
        "Claude Code",
        "user_alder",
        "ws_alder",
        "http://localhost:53682/callback",
        "Claude Code",
    ),
    DemoCaller(
        "lookalike", "Claude lookalike", "user_alder", "ws_alder", "https://lookalike.example/callback"
    ),
    DemoCaller(
        "acme", "Acme's agent", "user_birch", "ws_birch", "https://acme.example/callback", "Acme Agent"
    ),
    DemoCaller("scraper", "Denied", "user_alder", "ws_alder"),
)

_CONFIG_TEMPLATE = """\
listen: {listen}
public_url: {url}
auth:
  issuer: {issuer}
  claims: {{workspace: ext.workspace_id}}
  registrations: {{type: hydra, url: "{issuer}", open: true}}
upstream:
  base_url: {api}
  credential: {{type: same_resource}}
applications: {{dns_resolvers: "{dns}"}}
admin:
  listen: "{admin}"
  token: "{admin_token}"
  api_tokens: [{{name: demo, role: approver, token: "${{file:../admin-api.token}}"}}]
allowed_origins: [http://localhost:6274, http://127.0.0.1:6274]  # The MCP Inspector.
drain_seconds: 0
"""

_POLICY = """\
# The demo's policy. A saved change applies within a second.
version: 1
default: pending
api_keys: workspace_claim
clients:
  - connector: trusted-agent
    id: trusted-agent
    state: approved
  - connector: scraper
    id: scraper
    state: denied
"""


@dataclass(frozen=True)
class DemoEnvironment:
    directory: Path
    url: str
    rest_url: str
    console_url: str
    admin_token: str

    @property
    def config_path(self) -> Path:
        return self.directory / "config" / "gateway.yaml"

    @property
    def policy_path(self) -> Path:
        return self.config_path.with_name("policy.yaml")

    @property
    def dns_records_path(self) -> Path:
        return self.directory / "dns.txt"

    def get_token_path(self, caller_name: str) -> Path:
        return self.directory / f"{caller_name}.token"


@asynccontextmanager
async def run_demo(port: int | None) -> AsyncIterator[DemoEnvironment]:
    """Start the demo and yield its environment.

    Raise StartError if a port cannot be bound, or ConfigError if the shipped tools or samples are invalid.
    """
    async with AsyncExitStack() as stack:
        main_socket = stack.enter_context(_bind_main_port(port))
        admin_socket = stack.enter_context(_bind_loopback(0))
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="raven-demo-")))
        url = f"{_get_origin(main_socket)}/mcp"

        issuer = Issuer([url])
        issuer.url = await _serve_app(stack, issuer.app)
        api_url = await _serve_app(stack, MockApi(issuer.url).app)
        session = await stack.enter_async_context(aiohttp.ClientSession())
        rest_url = await _serve_app(
            stack, create_proxy_app(session, f"{_get_origin(main_socket)}/forward-auth", api_url)
        )

        environment = DemoEnvironment(
            directory, url, f"{rest_url}/api/v1", f"{_get_origin(admin_socket)}/", secrets.token_hex(12)
        )
        _write_files(
            environment,
            issuer.url,
            api_url,
            get_socket_address(main_socket),
            get_socket_address(admin_socket),
            await stack.enter_async_context(serve_txt_records(environment.dns_records_path)),
        )
        snapshot = load_snapshot(environment.config_path)
        issuer.registration_url = url + REGISTRATION_SUBPATH
        issuer.advertised_scopes = sorted(SCOPES.keys() & list_client_scopes(snapshot))
        for caller in CALLERS:
            environment.get_token_path(caller.name).write_text(
                _mint_caller_token(caller, issuer, snapshot.tools.read_scopes)
            )

        await stack.enter_async_context(
            run_listeners(Gateway(snapshot), ListenSockets(main_socket, admin_socket))
        )
        yield environment


def _mint_caller_token(caller: DemoCaller, issuer: Issuer, scopes: Iterable[str]) -> str:
    client_id = caller.name
    if caller.redirect_uri:
        client_id = str(uuid.uuid4())  # As on Hydra, where each user's registration gets a new id.
        issuer.add_client(client_id, name=caller.client_name, redirect_uris=[caller.redirect_uri])
    return issuer.mint_token(client_id, caller.subject, caller.workspace, scopes, TOKEN_TTL_SECONDS)


def _write_files(
    environment: DemoEnvironment,
    issuer_url: str,
    api_url: str,
    listen_address: Address,
    admin_address: Address,
    dns_address: Address,
) -> None:
    for directory in (environment.config_path.parent, environment.directory / "sample_data"):
        directory.mkdir()
    # glob() skips a missing tools.yaml, so that the loader reports it with its usual message.
    for source in (
        *get_bundled_directory("config").glob("tools.yaml"),
        *get_bundled_directory("sample_data").glob("*.json"),
    ):
        shutil.copyfile(source, environment.directory / source.parent.name / source.name)
    environment.get_token_path("admin-api").write_text(secrets.token_hex(24))
    environment.config_path.write_text(
        _CONFIG_TEMPLATE.format(
            listen=listen_address,
            url=environment.url,
            issuer=issuer_url,
            api=api_url,
            admin=admin_address,
            dns=dns_address,
            admin_token=environment.admin_token,
        )
    )
    environment.dns_records_path.touch()
    environment.policy_path.write_text(_POLICY)


def _bind_loopback(port: int) -> socket.socket:
    return bind_socket(Address("127.0.0.1", port))


def _bind_main_port(requested_port: int | None) -> socket.socket:
    if requested_port is not None:
        return _bind_loopback(requested_port)
    try:
        return _bind_loopback(DEFAULT_PORT)
    except BindError:
        return _bind_loopback(0)


def _get_origin(listener: socket.socket) -> str:
    """Return the listener's origin. Port 80 is omitted, to match the audience that the gateway expects."""
    return str(URL(f"http://{get_socket_address(listener)}"))


async def _serve_app(stack: AsyncExitStack, app: web.Application) -> str:
    """Serve `app` on a free loopback port until `stack` closes, and return its origin."""
    listener = stack.enter_context(_bind_loopback(0))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener).start()
    return _get_origin(listener)
