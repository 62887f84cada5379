"""Real proxies on the files in deploy/. Only their addresses and certificates are changed."""

import asyncio
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from tests.harness import ROOT
from tests.interop.programs import require_program, run_program, start_process
from tests.ports import allocate_port

NGINX_MAIN = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    types { text/html html; }
    access_log access.log;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    include site.conf;
}
"""


@dataclass
class ProxySettings:
    directory: Path
    port: int
    gateway_port: int
    api_port: int


def render_deploy_file(name, replacements):
    text = (ROOT / "deploy" / name).read_text()
    for shipped, local in replacements.items():
        assert shipped in text, shipped
        text = text.replace(shipped, local)
    return text


def get_address_replacements(settings):
    return {
        "127.0.0.1:8080": f"127.0.0.1:{settings.gateway_port}",
        "127.0.0.1:3000": f"127.0.0.1:{settings.api_port}",
        "/etc/ssl/signalraven": str(settings.directory),
    }


def start_nginx(settings):
    replacements = {
        "8079": str(allocate_port()),
        **get_address_replacements(settings),
        "listen 443 ": f"listen 127.0.0.1:{settings.port} ",
        "location / {": "location / { client_max_body_size 5m;",  # As an API that takes uploads would.
    }
    (settings.directory / "site.conf").write_text(render_deploy_file("nginx.conf", replacements))
    (settings.directory / "nginx.conf").write_text(NGINX_MAIN)
    return start_process(
        require_program("nginx"), "-p", settings.directory, "-c", "nginx.conf", "-e", "stderr"
    )


def start_caddy(settings, **extra_variables):
    """Serve plain HTTP, as in Compose and Kubernetes. With a host name Caddy would request a certificate."""
    config_path = settings.directory / "Caddyfile"
    config_path.write_text(
        render_deploy_file("caddy/Caddyfile", {"admin off": "admin off\n\tdefault_bind 127.0.0.1"})
    )
    variables = {
        "SITE_ADDRESS": f":{settings.port}",
        "GATEWAY_ADDRESS": f"127.0.0.1:{settings.gateway_port}",
        "API_ADDRESS": f"http://127.0.0.1:{settings.api_port}",
        "XDG_DATA_HOME": str(settings.directory),
        "XDG_CONFIG_HOME": str(settings.directory),
    }
    return start_process(
        require_program("caddy"), "run", "--config", config_path, env=variables | extra_variables
    )


def start_traefik(settings):
    guard = {"127.0.0.1:8081": f"127.0.0.1:{allocate_port()}"}
    static = guard | {'":443"': f"127.0.0.1:{settings.port}", "/etc/traefik": str(settings.directory)}
    routes = guard | get_address_replacements(settings) | {"api.signalraven.ai": "127.0.0.1"}
    (settings.directory / "traefik.yaml").write_text(render_deploy_file("traefik/traefik.yaml", static))
    (settings.directory / "routes.yaml").write_text(render_deploy_file("traefik/routes.yaml", routes))
    return start_process(require_program("traefik"), "--configFile", settings.directory / "traefik.yaml")


PROXIES = {start_nginx: "https", start_caddy: "http", start_traefik: "https"}


async def make_certificate(directory):
    result = await run_program(
        *(
            require_program("openssl"),
            "req",
            "-x509",
            "-nodes",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
        ),
        *("-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"),
        *("-keyout", directory / "privkey.pem", "-out", directory / "fullchain.pem"),
    )
    assert result.status == 0, result
    return directory / "fullchain.pem"


@asynccontextmanager
async def wait_for_routes(proxy, session, origin):
    """Enter `proxy`, and wait until it reaches the gateway. Traefik listens before it loads its routes."""
    async with proxy as process:
        async with asyncio.timeout(60):
            while not await _can_reach_gateway(session, origin):
                assert process.returncode is None, "the proxy exited"
                await asyncio.sleep(0.05)
        try:
            yield
        finally:
            process.kill()  # A graceful stop would wait for idle connections.


async def _can_reach_gateway(session, origin):
    with suppress(aiohttp.ClientConnectionError):
        async with session.get(f"{origin}/.well-known/oauth-protected-resource") as response:
            return response.ok
    return False
