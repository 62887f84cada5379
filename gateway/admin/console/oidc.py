"""Sign-in through an OpenID Connect provider: the code flow, with PKCE, a state and a nonce."""

import secrets
from typing import Any, NamedTuple

import aiohttp
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError
from pydantic import TypeAdapter, ValidationError

from gateway.auth.claims import CLOCK_SKEW_SECONDS, convert_claim_to_strings
from gateway.auth.config import IssuerEndpoint
from gateway.auth.issuer_client import IssuerError, fetch_issuer_json, post_to_issuer
from gateway.auth.jwks import fetch_issuer_metadata, fetch_jwks, import_usable_keys
from gateway.auth.jwt import JWS_REGISTRY
from gateway.common.jsontext import get_by_path
from gateway.common.model import normalize_boolean_text
from gateway.common.urls import SecureUrl
from gateway.config.admin import Oidc

_SECURE_URL = TypeAdapter(SecureUrl)


class Attempt(NamedTuple):
    """The secrets that bind the provider's callback to the browser that started the sign-in."""

    state: str
    nonce: str
    verifier: str


class AuthenticatedUser(NamedTuple):
    subject: str
    name: str
    unmatched_claims: list[str]
    """The paths in `admin.oidc.claims` that the user's claims do not match. Any one denies sign-in."""
    lacks_email_verified: bool
    """Whether the provider sent no `email_verified`, as Microsoft Entra ID does for every user."""


def create_attempt() -> Attempt:
    return Attempt(*(secrets.token_urlsafe(32) for _ in Attempt._fields))


class Provider:
    """An OIDC client. Methods raise IssuerError. Sign-ins are rare, so metadata and keys are not cached."""

    def __init__(self, http: aiohttp.ClientSession, settings: Oidc, console_url: str) -> None:
        self._http = http
        self._settings = settings
        self._redirect_uri = f"{console_url.rstrip('/')}/callback"

    async def build_authorization_url(self, attempt: Attempt) -> str:
        metadata = await fetch_issuer_metadata(self._http, self._settings.issuer)
        return prepare_grant_uri(
            _get_endpoint_url(metadata, "authorization_endpoint"),
            self._settings.client_id,
            "code",
            self._redirect_uri,
            list(dict.fromkeys(["openid", *self._settings.scopes])),
            attempt.state,
            nonce=attempt.nonce,
            code_challenge=create_s256_code_challenge(attempt.verifier),
            code_challenge_method="S256",
        )

    async def authenticate_user(self, attempt: Attempt, code: str) -> AuthenticatedUser:
        """Exchange the authorization `code` for tokens, and return the user that they identify."""
        settings = self._settings
        metadata = await fetch_issuer_metadata(self._http, settings.issuer)
        endpoint = IssuerEndpoint(
            url=_get_endpoint_url(metadata, "token_endpoint"),
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            auth_method=settings.auth_method,
        )
        grant = {"code": code, "redirect_uri": self._redirect_uri, "code_verifier": attempt.verifier}
        tokens = await post_to_issuer(self._http, endpoint, {"grant_type": "authorization_code", **grant})
        claims = await self._verify_id_token(metadata, tokens, attempt.nonce)
        # In the code flow a provider may omit every user claim except `sub` from the ID token.
        claim_paths = [*settings.claims, settings.name_claim]
        claim_paths += ["email_verified"] * ("email" in claim_paths)
        has_missing_claim = any(get_by_path(claims, path) is None for path in claim_paths)
        if has_missing_claim and "userinfo_endpoint" in metadata:
            claims = await self._fetch_userinfo(metadata, tokens, claims["sub"]) | claims
        return AuthenticatedUser(
            str(claims["sub"]),
            _get_display_name(settings, claims),
            _find_unmatched_claims(settings, claims),
            lacks_email_verified=claims.get("email_verified") is None,
        )

    async def _verify_id_token(
        self, metadata: dict[str, Any], tokens: dict[str, Any], nonce: str
    ) -> dict[str, Any]:
        keys = import_usable_keys(await fetch_jwks(self._http, metadata))
        expected = {
            "nonce": nonce,
            "client_id": self._settings.client_id,
            "access_token": tokens.get("access_token"),
        }
        try:
            token = jwt.decode(str(tokens.get("id_token")), keys, registry=JWS_REGISTRY)
            claims = CodeIDToken(token.claims, token.header, {"iss": {"value": metadata["issuer"]}}, expected)
            claims.validate(leeway=CLOCK_SKEW_SECONDS)
        except (JoseError, ValueError, TypeError) as error:
            raise IssuerError(f"the ID token is not valid ({error})") from None
        return dict(claims)

    async def _fetch_userinfo(
        self, metadata: dict[str, Any], tokens: dict[str, Any], subject: str
    ) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {tokens.get('access_token')}"}
        claims = await fetch_issuer_json(
            self._http, _get_endpoint_url(metadata, "userinfo_endpoint"), headers=headers
        )
        if claims.get("sub") != subject:
            raise IssuerError("the `sub` of the userinfo response differs from that of the ID token")
        return claims


def _get_endpoint_url(metadata: dict[str, Any], name: str) -> str:
    try:
        return _SECURE_URL.validate_python(metadata.get(name))
    except ValidationError:
        raise IssuerError(f"the provider's {name} is not an https:// URL") from None


def _find_unmatched_claims(settings: Oidc, claims: dict[str, Any]) -> list[str]:
    required = dict(settings.claims)
    if "email" in required:  # Many providers let a user set any e-mail address without verification.
        required["email_verified"] = ("true",)
    return [
        path
        for path, values in required.items()
        if not _matches_claim(path, get_by_path(claims, path), values)
    ]


def _matches_claim(path: str, claim: Any, values: tuple[str, ...]) -> bool:
    normalize = str.lower if path == "email" else normalize_boolean_text
    return not set(map(normalize, values)).isdisjoint(map(normalize, convert_claim_to_strings(claim)))


def _get_display_name(settings: Oidc, claims: dict[str, Any]) -> str:
    name = get_by_path(claims, settings.name_claim)
    email_verified = convert_claim_to_strings(claims.get("email_verified"))
    is_unverified = settings.name_claim == "email" and email_verified == ["false"]
    return name if name and isinstance(name, str) and not is_unverified else str(claims["sub"])
