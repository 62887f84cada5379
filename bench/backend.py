"""One nginx that serves fixed JSON as the REST API and the issuer of every server under test."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import orjson
import trustme

from bench.processes import LOAD_CORE, find_free_port, start_server
from gateway.demo.issuer import Issuer
from gateway.demo.workspaces import WORKSPACES, Workspace

AUDIENCE = "https://gateway.example/mcp"
REDIRECT_URI = "https://claude.example/api/mcp/auth_callback"
ROWS_IN_5_MB = 6_750
CA_FILE = "ca.pem"

NGINX_MAIN_TEMPLATE = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events { worker_connections 4096; }
http {
  access_log off; keepalive_requests 1000000000; keepalive_timeout 1h;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  %s
}
"""
_NGINX_SERVER_TEMPLATE = """
  sendfile on; tcp_nopush on; etag off; open_file_cache max=100; default_type application/json;
  server {
    listen 127.0.0.1:%d;
    listen 127.0.0.1:%d ssl;
    ssl_certificate server.pem; ssl_certificate_key server.pem; ssl_protocols TLSv1.2 TLSv1.3;
    root www;
    location = /api/v1/intelligence/accounts { return 200 '%s'; }
    location / { try_files $uri-$arg_limit $uri @missing; }
    location /admin/clients/ {
      if ($uri ~ "^/admin/clients/(claude-.*)") { return 200 '%s'; }
      return 404 '{}';
    }
    location @missing { return 404 '{"error":"NotFound","message":"Nothing has that id."}'; }
  }
"""
_REGISTRATION = {
    "client_id": "$1",
    "client_name": "Claude",
    "redirect_uris": [REDIRECT_URI],
    "grant_types": ["authorization_code", "refresh_token"],
    "metadata": {"verified_redirect_uris": [REDIRECT_URI]},
    "created_at": "2027-01-01T00:00:00Z",  # For the comparison with 0.2.0, which requires both timestamps.
    "updated_at": "2027-01-01T00:00:00Z",
}
_REPORT = {
    "data": {
        "id": "rep_alder_001",
        "type": "account",
        "slug": "haulmere",
        "name": "Haulmere",
        "status": "completed",
        "createdAt": "2027-01-01T00:00:00Z",
        "cached": False,
    },
    "_meta": {"mode": "live"},
}
_POST_SUFFIXES = (' No "quick fix".', "\nÜber-late 🚚", " “It works”", " Slides below.")


@dataclass(frozen=True)
class Caller:
    """In `client`, {n} is replaced by the token's index. Each token has a distinct subject."""

    client: str = "claude-0"
    scopes: tuple[str, ...] = ("read:icp", "read:signals", "read:sources", "read:watchlist")
    forged: bool = False


class Backend:
    def __init__(self, port: int) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.tls_port = find_free_port()
        self.tls_url = f"https://127.0.0.1:{self.tls_port}"
        self.issuer = Issuer([AUDIENCE])
        self.issuer.url = self.url
        self._token_cache: dict[tuple[Caller, int], str] = {}

    def get_token(self, caller: Caller, index: int = 0) -> str:
        if caller.forged:
            signed, signature = (self.get_token(replace(caller, forged=False), n) for n in (index, index + 1))
            return f"{signed.rpartition('.')[0]}.{signature.rpartition('.')[2]}"
        if (caller, index) not in self._token_cache:
            client, subject = caller.client.format(n=index), f"user_{index}"
            self._token_cache[caller, index] = self.issuer.mint_token(
                client, subject, "ws_alder", caller.scopes, lifetime=86_400, ext={"connector": "acme"}
            )
        return self._token_cache[caller, index]


def _build_response_bodies() -> dict[str, dict[str, Any]]:
    workspace = Workspace(replace(WORKSPACES["ws_alder"], signals=ROWS_IN_5_MB))
    signals, sources = workspace.signals, workspace.sources["30"]
    for index, row in enumerate(signals):
        row["postPreview"] += _POST_SUFFIXES[index % len(_POST_SUFFIXES)]

    def build_page(rows: list[Any], limit: int) -> dict[str, Any]:
        return {"data": rows[:limit], "total": len(rows), "limit": limit, "offset": 0}

    return {f"signals-{limit}": build_page(signals, limit) for limit in (5, 100, 1000, ROWS_IN_5_MB)} | {
        f"signals/{signals[0]['id']}": {"data": signals[0]},
        "sources": {"data": sources, "total": len(sources)},
        "watchlist-5": build_page(workspace.posts, 5),
        "icp": {"data": workspace.icp},
    }


@contextmanager
def start_backend(directory: Path) -> Iterator[Backend]:
    backend = Backend(find_free_port())
    files = {
        f"api/v1/{path}": body | {"_meta": {"mode": "live"}}
        for path, body in _build_response_bodies().items()
    }
    files["repos/alder/signal"] = files["api/v1/signals/sig_alder_001"]  # For GitHub's catalog.
    files["jwks.json"] = {"keys": [backend.issuer.key.as_dict(private=False)]}
    files[".well-known/openid-configuration"] = {
        "issuer": backend.url,
        "jwks_uri": f"{backend.url}/jwks.json",
    }
    for path, body in files.items():
        file = directory / "www" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(orjson.dumps(body))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / CA_FILE)
    certificate = authority.create_child_ca().issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
    bodies = (orjson.dumps(body).decode() for body in (_REPORT, _REGISTRATION))
    server_config = _NGINX_SERVER_TEMPLATE % (backend.port, backend.tls_port, *bodies)
    (directory / "nginx.conf").write_text(NGINX_MAIN_TEMPLATE % server_config)
    command = ["nginx", "-e", "stderr", "-p", str(directory), "-c", "nginx.conf"]
    with start_server(command, LOAD_CORE, backend.port, directory / "nginx.log"):
        yield backend
