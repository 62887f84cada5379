"""A mock OAuth issuer whose access tokens and client records have Ory Hydra's format.

It has no login, so any caller can consent for either workspace. Serve it on loopback only.
"""

import secrets
import time
import uuid
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl

import jinja2
from aiohttp import web
from authlib.oauth2 import OAuth2Error
from cachetools import LRUCache
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import RSAKey

from gateway.auth.hydra_admin import LINK_FIELDS, USER_GRANTS, VERIFIED_URIS_KEY
from gateway.demo.clients import AUTH_METHODS, GRANT_TYPES, SCOPES, Client
from gateway.demo.grants import ACCESS_TOKEN_TTL_SECONDS, MAX_CACHE_ENTRIES, Request, Server, User
from gateway.demo.workspaces import WORKSPACES

_CONSENT_PAGE = jinja2.Template(
    files("gateway.demo").joinpath("consent.html").read_text("utf-8"), autoescape=True
)
_CONSENT_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}


class Issuer:
    """Provides the aiohttp application `app`. Set `url` to its origin once it is listening."""

    def __init__(self, audiences: Iterable[str] = (), key: RSAKey | None = None) -> None:
        self.url = ""
        self.registration_url = ""
        """The advertised `registration_endpoint`, which the gateway serves."""
        self.advertised_scopes = list(SCOPES)
        self.audiences = list(audiences)
        """The `aud` of a token for which no resource was requested."""
        self.key = key or RSAKey.generate_key(2048, {"use": "sig", "alg": "RS256"}, auto_kid=True)
        self._static_clients: dict[str, Client] = {}
        # Dynamic registrations have a separate cache, so that they cannot evict static clients.
        self._dynamic_clients = LRUCache[str, Client](MAX_CACHE_ENTRIES)
        self._server = Server(self._find_client, self.mint_token)

        self.app = web.Application(client_max_size=64 * 1024)
        self.app.router.add_get("/oauth2/auth", self._handle_authorization_request)
        self.app.router.add_post("/oauth2/auth", self._handle_authorization_request)
        # Hydra serves these on a separate, private port.
        self.app.router.add_get("/admin/clients", self._list_client_records)
        self.app.router.add_post("/admin/clients", self._create_client)
        self.app.router.add_get("/admin/clients/{id}", self._get_client_record)
        self.app.router.add_post("/admin/oauth2/introspect", self._introspect_token)
        self.app.router.add_get("/health/ready", _get_readiness)
        for method, path, handler in (
            ("GET", "/.well-known/openid-configuration", self._get_metadata),
            ("GET", "/.well-known/oauth-authorization-server", self._get_metadata),
            ("GET", "/.well-known/jwks.json", self._get_jwks),
            ("POST", "/oauth2/token", self._handle_token_request),
        ):
            self.app.router.add_route(method, path, handler)
            self.app.router.add_options(path, _handle_preflight)
        self.app.on_response_prepare.append(_add_cors_header)

    def add_client(
        self,
        client_id: str,
        *,
        name: str | None = None,
        secret: str | None = None,
        redirect_uris: Iterable[str] = (),
        scopes: Iterable[str] = (*SCOPES, "offline", "openid"),
        grant_types: Iterable[str] | None = None,
        **fields: Any,
    ) -> None:
        """Register a connector (`redirect_uris`), or a workspace's API key (`secret` and `workspace`).

        `fields` are any other fields of `Client`.
        """
        uris = tuple(redirect_uris)
        if grant_types is None:
            grant_types = USER_GRANTS if uris else ["client_credentials"]
        fields.setdefault("metadata", {VERIFIED_URIS_KEY: uris} if uris else {})
        self._static_clients[client_id] = Client(
            client_id, name or client_id, secret, uris, tuple(grant_types), tuple(scopes), **fields
        )

    def mint_token(
        self,
        client_id: str,
        subject: str,
        workspace: str | None,
        scopes: Iterable[str],
        lifetime: int = ACCESS_TOKEN_TTL_SECONDS,
        **claims: Any,
    ) -> str:
        """Sign an access token. `claims` override the defaults, except that `ext` is merged."""
        now = int(time.time())
        ext = ({"workspace_id": workspace} if workspace else {}) | claims.pop("ext", {})
        default_claims = {
            "iss": self.url,
            "sub": subject,
            "client_id": client_id,
            "aud": self.audiences,
            "scp": list(scopes),
            "ext": ext,
            "iat": now,
            "nbf": now,
            "exp": now + lifetime,
            "jti": str(uuid.uuid4()),
        }
        return jwt.encode({"alg": "RS256", "kid": self.key.kid}, default_claims | claims, self.key)

    def _find_client(self, client_id: str) -> Client | None:
        return self._static_clients.get(client_id) or self._dynamic_clients.get(client_id)

    def _build_endpoint_url(self, path: str) -> str:
        return self.url.rstrip("/") + path

    async def _get_metadata(self, _: web.Request) -> web.Response:
        return web.json_response(
            {
                "issuer": self.url,
                "authorization_endpoint": self._build_endpoint_url("/oauth2/auth"),
                "token_endpoint": self._build_endpoint_url("/oauth2/token"),
                "registration_endpoint": self.registration_url,
                "jwks_uri": self._build_endpoint_url("/.well-known/jwks.json"),
                "scopes_supported": self.advertised_scopes,
                "response_types_supported": ["code"],
                "grant_types_supported": GRANT_TYPES,
                "token_endpoint_auth_methods_supported": AUTH_METHODS,
                "code_challenge_methods_supported": ["S256"],
                # No ID token is issued, but clients reject an OpenID document without these two.
                "subject_types_supported": ["public"],
                "id_token_signing_alg_values_supported": ["RS256"],
            }
        )

    async def _get_jwks(self, _: web.Request) -> web.Response:
        return web.json_response({"keys": [self.key.as_dict(private=False)]})

    async def _get_client_record(self, request: web.Request) -> web.Response:
        if client := self._find_client(request.match_info["id"]):
            return web.json_response(client.to_hydra_record())
        return web.json_response(
            {"error": "Unable to locate the resource", "error_description": ""}, status=404
        )

    async def _list_client_records(self, _: web.Request) -> web.Response:
        clients = (*self._static_clients.values(), *self._dynamic_clients.values())
        return web.json_response([client.to_hydra_record() for client in clients])

    async def _create_client(self, request: web.Request) -> web.Response:
        """Create a client from the fields that the gateway's registration endpoint has validated."""
        fields = await request.json()
        client = Client(
            str(uuid.uuid4()),
            fields.get("client_name", "Unnamed connector"),
            None if fields["token_endpoint_auth_method"] == "none" else secrets.token_urlsafe(),  # noqa: S105
            tuple(fields["redirect_uris"]),
            tuple(fields["grant_types"]),
            tuple(fields["scope"].split()),
            contacts=tuple(fields.get("contacts", ())),
            metadata=fields["metadata"],
            **{name: fields.get(name, "") for name in LINK_FIELDS},
        )
        self._dynamic_clients[client.id] = client
        return web.json_response(
            client.to_hydra_record() | {"client_secret": client.secret or ""}, status=201
        )

    async def _handle_authorization_request(self, request: web.Request) -> web.Response:
        """Render the consent page on GET, and process its form (`workspace` or `deny`) on POST."""
        oauth_request = Request(request, self._build_endpoint_url(request.path), request.query)
        try:
            grant = self._server.get_consent_grant(oauth_request)
        except OAuth2Error as error:
            return self._server.handle_error_response(oauth_request, error)
        if request.method != "POST":
            page = _CONSENT_PAGE.render(
                client=oauth_request.client,
                scopes=[SCOPES.get(scope, scope) for scope in (oauth_request.scope or "").split()],
                workspaces=WORKSPACES,
                redirect_uri=grant.redirect_uri,
            )
            return web.Response(text=page, content_type="text/html", headers=_CONSENT_HEADERS)
        form = await _read_form(request)
        if "deny" in form:
            return self._server.create_authorization_response(oauth_request, None, grant)
        if (workspace := form.get("workspace")) not in WORKSPACES:
            return _build_error_response("invalid_request", f"Choose a workspace: {' or '.join(WORKSPACES)}.")
        user = User(f"user_{WORKSPACES[workspace].name.lower()}", workspace)
        return self._server.create_authorization_response(oauth_request, user, grant)

    async def _handle_token_request(self, request: web.Request) -> web.Response:
        oauth_request = Request(request, self._build_endpoint_url(request.path), await _read_form(request))
        return self._server.create_token_response(oauth_request)

    async def _introspect_token(self, request: web.Request) -> web.Response:
        try:
            claims = jwt.decode((await _read_form(request)).get("token", ""), self.key, ["RS256"]).claims
            jwt.JWTClaimsRegistry().validate(claims)
        except (JoseError, ValueError):
            return web.json_response({"active": False})
        return web.json_response(claims | {"active": True, "token_use": "access_token"})


async def _get_readiness(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


async def _read_form(request: web.Request) -> Mapping[str, str]:
    return dict(parse_qsl((await request.read()).decode(errors="replace")))


def _build_error_response(error: str, description: str) -> web.Response:
    return web.json_response({"error": error, "error_description": description}, status=400)


async def _handle_preflight(request: web.Request) -> web.Response:
    requested_headers = request.headers.get("Access-Control-Request-Headers", "")
    return web.Response(status=204, headers={"Access-Control-Allow-Headers": requested_headers})


async def _add_cors_header(request: web.Request, response: web.StreamResponse) -> None:
    """Allow any origin, for browser clients such as the MCP Inspector. No endpoint reads cookies."""
    if not request.path.startswith(("/oauth2/auth", "/admin/")):
        response.headers["Access-Control-Allow-Origin"] = "*"
