"""The gateway's dependencies, all on loopback: a mock issuer, a mock API, and nginx."""

import asyncio
import base64
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, lru_cache
from pathlib import Path

from aiohttp import web
from joserfc import jwt
from joserfc.jwk import ECKey

from tests.interop import programs
from tests.interop.proxies import proxies
from tests.ports import allocate_port

SCOPE = "read:rows"
DUPLICATE_DELAY_SECONDS = 0.02


class RestartableServer:
    """An HTTP server that keeps its port across restarts."""

    def __init__(self) -> None:
        self.port = allocate_port()
        self.url = f"http://127.0.0.1:{self.port}"

    async def handle_request(self, request: web.BaseRequest) -> web.Response:
        raise NotImplementedError

    async def start(self) -> None:
        server = web.Server(self.handle_request, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def __aenter__(self) -> None:
        await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.stop()


class MockIssuer(RestartableServer):
    """Publishes its two newest keys."""

    def __init__(self) -> None:
        super().__init__()
        self._keys: list[ECKey] = []
        self.rotate_key()

    def rotate_key(self) -> None:
        self._keys = [*self._keys[-1:], ECKey.generate_key("P-256", auto_kid=True)]

    def mint_token(self, client_id: str, subject: str, workspace: str | None) -> str:
        claims = {"iss": self.url, "aud": "soak", "exp": int(time.time()) + 86400, "scope": SCOPE}
        claims |= {"client_id": client_id, "sub": subject} | ({"workspace": workspace} if workspace else {})
        return jwt.encode({"alg": "ES256", "kid": self._keys[-1].kid}, claims, self._keys[-1])

    async def handle_request(self, _request: web.BaseRequest) -> web.Response:
        keys = [key.as_dict(private=False) for key in self._keys]
        return web.json_response({"issuer": self.url, "jwks_uri": f"{self.url}/keys", "keys": keys})


@lru_cache(maxsize=10_000)
def _parse_workspace(authorization: str) -> str:
    if "." not in authorization:
        return "none"
    return json.loads(base64.urlsafe_b64decode(authorization.split(".")[1] + "==")).get("workspace", "none")


@cache
def _encode_rows(workspace: str, row_count: int, padding_bytes: int = 0) -> bytes:
    row = f'{{"id":"r1{"x" * padding_bytes}","owner":"customer:{workspace}:"}}'
    return b'{"data":[%s]}' % b",".join([row.encode()] * row_count)


class MockApi(RestartableServer):
    """Each row names the token's workspace. It accepts every token, so only the gateway enforces access."""

    def __init__(self) -> None:
        super().__init__()
        self.slow_requests_released = asyncio.Event()
        self.slow_request_count = 0
        """The number of requests for /slow that are waiting for `slow_requests_released`."""
        self.duplicate_count = 0

    async def handle_request(self, request: web.BaseRequest) -> web.Response:
        workspace = _parse_workspace(request.headers["Authorization"])
        body = _encode_rows(workspace, 9000, 1000) if request.path == "/large" else _encode_rows(workspace, 3)
        if request.path == "/slow":
            self.slow_request_count += 1
            await self.slow_requests_released.wait()
            self.slow_request_count -= 1
        elif request.path == "/duplicated":
            # With this latency, the previous response's duplicate arrives first on a reused connection.
            await asyncio.sleep(2 * DUPLICATE_DELAY_SECONDS)
            loop = asyncio.get_running_loop()
            loop.call_later(DUPLICATE_DELAY_SECONDS, self._write_duplicate, request.transport, body)
        return web.Response(body=body, content_type="application/json")

    def _write_duplicate(self, transport: asyncio.Transport | None, body: bytes) -> None:
        if transport and not transport.is_closing():
            head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            transport.write(head % len(body) + body)
            self.duplicate_count += 1


@asynccontextmanager
async def start_nginx(
    directory: Path, gateway_port: int, api_port: int, *, guarded: bool
) -> AsyncIterator[str]:
    """Run deploy/nginx.conf with local addresses and a test certificate, and yield its origin."""
    port = allocate_port()
    replacements = {"8079": str(allocate_port())}  # First, because another port may contain these digits.
    settings = proxies.ProxySettings(directory, port, gateway_port, api_port)
    replacements |= proxies.get_address_replacements(settings)
    replacements["listen 443 "] = f"listen 127.0.0.1:{port} "
    if not guarded:
        replacements["auth_request /forward-auth;"] = ""
    await proxies.make_certificate(directory)
    (directory / "site.conf").write_text(proxies.render_deploy_file("nginx.conf", replacements))
    (directory / "nginx.conf").write_text(proxies.NGINX_MAIN)
    async with programs.start_server_process(
        port, "nginx", "-p", directory, "-c", "nginx.conf", "-e", "nginx.log"
    ):
        yield f"https://127.0.0.1:{port}"
