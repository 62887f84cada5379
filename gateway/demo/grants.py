"""An in-memory Authlib authorization server for aiohttp. Codes and refresh tokens are single-use."""

import logging
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from aiohttp import web
from authlib.common.urls import is_valid_url
from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import (
    AuthorizationCodeGrant,
    AuthorizationCodeMixin,
    AuthorizationServer,
    ClientCredentialsGrant,
    OAuth2Request,
    RefreshTokenGrant,
    TokenMixin,
)
from authlib.oauth2.rfc6749.requests import BasicOAuth2Payload
from authlib.oauth2.rfc7636 import CodeChallenge
from cachetools import TTLCache

from gateway.demo.clients import AUTH_METHODS, Client

ACCESS_TOKEN_TTL_SECONDS = 3600
MAX_CACHE_ENTRIES = 10_000

# Authlib's grants log whole tokens at DEBUG.
logging.getLogger("authlib.oauth2.rfc6749.grants").setLevel(logging.INFO)


class TokenMinter(Protocol):
    def __call__(
        self, client_id: str, subject: str, workspace: str | None, scopes: list[str], *, aud: list[str] = ...
    ) -> str: ...


@dataclass(frozen=True)
class User:
    subject: str
    workspace: str


@dataclass(frozen=True)
class Consent(AuthorizationCodeMixin, TokenMixin):
    """A user's authorization. `handle` is the authorization code or refresh token issued for it."""

    handle: str
    client_id: str
    user: User
    scope: str
    resource: str | None
    redirect_uri: str | None
    code_challenge: str
    code_challenge_method: str = "S256"

    def get_redirect_uri(self) -> str | None:
        return self.redirect_uri

    def get_scope(self) -> str:
        return self.scope

    def check_client(self, client: Client) -> bool:
        return client.id == self.client_id


class Request(OAuth2Request[Client, User]):
    def __init__(self, request: web.Request, url: str, parameters: Mapping[str, str]) -> None:
        super().__init__(request.method, url, headers=request.headers)
        self.payload = BasicOAuth2Payload(parameters)

    @property
    def form(self) -> Mapping[str, str]:
        return self.payload.data


def _resolve_resource(
    request: OAuth2Request[Client, User], consented_resource: str | None = None
) -> str | None:
    """Return the RFC 8707 resource. Raise OAuth2Error if it is invalid or not `consented_resource`."""
    resource: str | None = request.payload.data.get("resource") or consented_resource
    if resource and (
        "#" in resource or not is_valid_url(resource) or consented_resource not in (None, resource)
    ):
        message = "resource must be an absolute URL, identical in the authorization and token requests."
        raise OAuth2Error(message, error="invalid_target")
    return resource


class _RequiredS256Challenge(CodeChallenge):
    """Requires PKCE with S256. By default, Authlib accepts `plain` and exempts confidential clients."""

    SUPPORTED_CODE_CHALLENGE_METHOD = ["S256"]  # noqa: RUF012 (Authlib declares it so)

    def is_code_challenge_required(self, request: OAuth2Request[Any, Any]) -> bool:
        del request
        return True


class _CodeGrant(AuthorizationCodeGrant[Client, User, Consent]):
    TOKEN_ENDPOINT_AUTH_METHODS = AUTH_METHODS
    server: "Server"

    def validate_authorization_request_payload(self, redirect_uri: str) -> None:
        super().validate_authorization_request_payload(redirect_uri)
        _resolve_resource(self.request)

    def save_authorization_code(self, code: str, request: OAuth2Request[Client, User]) -> None:
        self.server.codes[code] = Consent(
            handle=code,
            client_id=request.client.id,
            user=request.user,
            scope=request.scope or "",
            resource=_resolve_resource(request),
            redirect_uri=request.payload.redirect_uri,
            code_challenge=request.payload.data["code_challenge"],
        )

    def query_authorization_code(self, code: str, client: Client) -> Consent | None:
        consent = self.server.codes.get(code)
        return consent if consent and consent.check_client(client) else None

    def delete_authorization_code(self, authorization_code: Consent) -> None:
        self.server.codes.pop(authorization_code.handle, None)

    def authenticate_user(self, authorization_code: Consent) -> User:
        return authorization_code.user


class _RefreshGrant(RefreshTokenGrant[Client, User, Consent]):
    TOKEN_ENDPOINT_AUTH_METHODS = AUTH_METHODS
    INCLUDE_NEW_REFRESH_TOKEN = True
    server: "Server"

    def authenticate_refresh_token(self, refresh_token: str) -> Consent | None:
        return self.server.refresh_tokens.get(refresh_token)

    def authenticate_user(self, refresh_token: Consent) -> User:
        return refresh_token.user

    def revoke_old_credential(self, refresh_token: Consent) -> None:
        self.server.refresh_tokens.pop(refresh_token.handle, None)


class _ClientCredentialsGrant(ClientCredentialsGrant[Client, User]):
    TOKEN_ENDPOINT_AUTH_METHODS = [method for method in AUTH_METHODS if method != "none"]  # noqa: RUF012


class Server(AuthorizationServer[Client, User, web.Response]):
    defer_anonymous_errors = False  # There is no login page, so errors are reported at once.

    def __init__(self, find_client: Callable[[str], Client | None], mint_token: TokenMinter) -> None:
        super().__init__()
        self._find_client = find_client
        self._mint_token = mint_token
        self.codes = TTLCache[str, Consent](MAX_CACHE_ENTRIES, ttl=600)
        self.refresh_tokens = TTLCache[str, Consent](MAX_CACHE_ENTRIES, ttl=30 * 86400)
        self.register_grant(_CodeGrant, [_RequiredS256Challenge()])
        self.register_grant(_RefreshGrant)
        self.register_grant(_ClientCredentialsGrant)
        self.register_token_generator("default", self._issue_tokens)

    def _issue_tokens(
        self, request: Request, client: Client, scope: str, include_refresh_token: bool, **_: object
    ) -> dict[str, Any]:
        consent: Consent | None = request.authorization_code or request.refresh_token
        subject, workspace = (
            (consent.user.subject, consent.user.workspace) if consent else (client.id, client.workspace)
        )
        resource = _resolve_resource(request, consent.resource if consent else None)
        audience = {"aud": [resource]} if resource else {}
        token = {
            "access_token": self._mint_token(client.id, subject, workspace, scope.split(), **audience),
            "token_type": "bearer",
            "expires_in": ACCESS_TOKEN_TTL_SECONDS,
            "scope": scope,
        }
        if consent and include_refresh_token:
            handle = token["refresh_token"] = secrets.token_urlsafe()
            self.refresh_tokens[handle] = replace(consent, handle=handle)
        return token

    def query_client(self, client_id: str) -> Client | None:
        return self._find_client(client_id)

    def save_token(self, token: dict[str, Any], request: OAuth2Request[Client, User]) -> None:
        """Do nothing: access tokens are self-contained, and `_issue_tokens` stores refresh tokens."""

    def send_signal(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Do nothing. Authlib requires this hook."""

    def create_oauth2_request(self, request: Request) -> Request:
        return request

    def handle_response(
        self, status: int | None, body: dict[str, Any] | str | None, headers: list[tuple[str, str]]
    ) -> web.Response:
        response = web.json_response(body) if isinstance(body, dict) else web.Response(text=body)
        response.set_status(status or 200)
        response.headers.update(headers)
        return response
