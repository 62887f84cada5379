"""A configurable OAuth issuer, and a manually advanced clock."""

import asyncio
import json
import re
from collections import Counter

from aiohttp import web
from joserfc import jws
from joserfc.jwk import ECKey

from tests.harness import READ_SCOPES, ROOT, deep_merge

NOW = 1_800_000_000
RESOURCE = "https://api.example/mcp"
OPENID_PATH = "/.well-known/openid-configuration"
RFC_8414_PATH = "/.well-known/oauth-authorization-server"
HYDRA_INTROSPECTION_PATH = "/admin/oauth2/introspect"
HYDRA_READINESS_PATH = "/health/ready"


def read_documented_examples(key):
    """Return the YAML examples in issuers.md that start with `key`, by heading. Secrets are `s3cret`."""
    page = re.sub(r"\$\{\w+\}", "s3cret", (ROOT / "docs/reference/issuers.md").read_text("utf-8"))
    return dict(re.findall(rf"(?ms)^### `?([^\n`]+)`?\n\n```yaml\n({key}:\n.*?)^```", page))


def generate_key(kid):
    return ECKey.generate_key("P-256", {"kid": kid})


def create_handler(body=b"", status=200, **headers):
    async def handle_request(_request):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return web.Response(body=content, status=status, headers=headers)

    return handle_request


class FakeClock:
    def __init__(self):
        self.elapsed = 0

    def time(self):
        return NOW + self.elapsed

    def monotonic(self):
        return self.elapsed


class FakeIssuer:
    """`handlers` overrides responses by path ("*" for all). Requests block while `responsive` is clear."""

    def __init__(self):
        self.url = ""
        self.audiences = []
        self.key = generate_key("first")
        self.published_keys = [self.key]
        self.metadata = {}
        self.opaque_tokens = {}
        self.clients = {}
        self.handlers = {}
        self.request_counts = Counter()
        self.posted_forms = []
        self.responsive = asyncio.Event()
        self.responsive.set()
        self.app = web.Application()
        self.app.router.add_route("*", "/{path:.*}", self._handle_request)

    def build_claims(self, **changes):
        """Return Hydra's claims for a user of the approved client. A value of None removes a claim."""
        defaults = {
            "iss": self.url,
            "sub": "ada",
            "client_id": "approved",
            "aud": [RESOURCE],
            "scp": READ_SCOPES,
            "ext": {"workspace_id": "ws_alder"},
            "exp": NOW + 3600,
        }
        return deep_merge(defaults, changes)

    def sign(self, claims, key=None, **header):
        key = key or self.key
        header = deep_merge({"alg": "ES256", "typ": "JWT", "kid": key.kid}, header)
        registry = jws.JWSRegistry(algorithms=[header["alg"]], strict_check_header=False)
        registry.max_header_length = 10_000
        payload = claims if isinstance(claims, bytes) else json.dumps(claims)
        return jws.serialize_compact(header, payload, key, registry=registry)

    def issue_jwt(self, key=None, **changes):
        return self.sign(self.build_claims(**changes), key)

    def issue_opaque_token(self, token=None, **changes):
        """Return a token whose introspection response has Hydra's format."""
        token = token or f"ory_at_{len(self.opaque_tokens):06}.signature"
        defaults = {"active": True, "token_type": "Bearer", "token_use": "access_token"}
        self.opaque_tokens[token] = deep_merge(
            self.build_claims(scp=None, scope=" ".join(READ_SCOPES)) | defaults, changes
        )
        return token

    def register_client(self, client_id, *redirect_uris, **changes):
        """Store a client record in the format of Hydra's admin API."""
        self.clients[client_id] = {
            "client_id": client_id,
            "client_name": "",
            "client_uri": "",
            "contacts": None,
            "redirect_uris": redirect_uris,
            "grant_types": ["authorization_code", "refresh_token"],
            "metadata": {"verified_redirect_uris": redirect_uris},
        } | changes

    async def _handle_request(self, request):
        self.request_counts[request.path] += 1
        form = dict(await request.post())
        if request.method == "POST":
            self.posted_forms.append((request.headers.get("Authorization"), form))
        await self.responsive.wait()
        if handler := self.handlers.get("*") or self.handlers.get(request.path):
            return await handler(request)
        if request.path == OPENID_PATH:
            return web.json_response(self.build_metadata())
        if request.path == "/keys":
            keys = [key if isinstance(key, dict | str) else key.as_dict() for key in self.published_keys]
            return web.json_response({"keys": keys})
        if request.path == HYDRA_READINESS_PATH:
            return web.json_response({"status": "ok"})
        if request.path in ("/introspect", HYDRA_INTROSPECTION_PATH):
            return web.json_response(self.opaque_tokens.get(form["token"], {"active": False}))
        if record := self.clients.get(request.path.removeprefix("/admin/clients/")):
            return web.json_response(record)
        raise web.HTTPNotFound

    def build_metadata(self):
        return deep_merge({"issuer": self.url, "jwks_uri": f"{self.url}/keys"}, self.metadata)
