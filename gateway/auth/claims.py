"""Converts claims to a `Caller`. The same checks apply to JWTs and introspection responses."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from gateway.auth.caller import MAX_ID_LENGTH, Caller, CallerKind, InvalidTokenError
from gateway.auth.config import Auth, ClaimTest
from gateway.common.jsontext import format_scalar, get_by_path
from gateway.common.model import normalize_boolean_text

CLOCK_SKEW_SECONDS = 60  # Applies to `nbf` only. `exp` has no leeway.
MAX_CACHED_SCOPE_SETS = 256

Claims = dict[str, Any]

_ACCESS_TOKEN_TYPES = {"access", "access_token", "bearer", "at+jwt", "jwt"}
_ID_TOKEN_CLAIMS = ("nonce", "at_hash", "c_hash")
MACHINE_CLAIM_TESTS = (
    ClaimTest(claim="sub", ends_with="@clients"),  # Auth0
    ClaimTest(claim="gty", equals="client-credentials"),  # Auth0
    ClaimTest(claim="clientHost", present=True),  # Keycloak
    ClaimTest(claim="idtyp", equals="app"),  # Entra
    ClaimTest(claim="grant_type", equals="client_credentials"),
)
"""Tests that are safe to suggest for `auth.machine`."""
# A user can choose `preferred_username`, so it may withhold live data but must not identify an API key.
_NON_USER_CLAIM_TESTS = (
    *MACHINE_CLAIM_TESTS,
    ClaimTest(claim="preferred_username", starts_with="service-account-"),
)


def create_not_access_token_error() -> InvalidTokenError:
    return InvalidTokenError("not_access_token", "This is not an access token.")


def convert_claim_to_strings(value: Any) -> list[str]:
    """Return one string for a scalar, or one for each item of a list. Nulls are omitted."""
    return [
        format_scalar(item) for item in (value if isinstance(value, list) else [value]) if item is not None
    ]


def matches_claim_test(test: ClaimTest, claims: Claims) -> bool:
    values = convert_claim_to_strings(get_by_path(claims, test.claim))
    if test.starts_with:
        return any(value.startswith(test.starts_with) for value in values)
    if test.ends_with:
        return any(value.endswith(test.ends_with) for value in values)
    if test.equals:
        return test.equals in values or normalize_boolean_text(test.equals) in values
    return any(values) == test.present


class ClaimReader:
    def __init__(self, auth: Auth, audiences: Iterable[str], policy_claims: frozenset[str]) -> None:
        self._auth = auth
        self._audiences = {audience.removesuffix("/") for audience in audiences}
        self._policy_claims = policy_claims
        # Most tokens have the same scope string, so they share one frozenset.
        self._parse_scopes = lru_cache(MAX_CACHED_SCOPE_SETS)(
            lambda text: auth.scopes.expand_granted(text.split())
        )

    def read_caller(self, claims: Claims, digest: bytes, now: float) -> Caller:
        """Validate `claims`. `iss` and `exp` are optional here, because introspection may omit them."""
        claim_names = self._auth.claims
        if str(claims.get("iss", self._auth.issuer)).removesuffix("/") != self._auth.issuer.removesuffix("/"):
            raise InvalidTokenError("wrong_issuer", "The token is from another issuer.")
        expires_at = _read_timestamp(claims, "exp", math.inf)
        if expires_at <= now:
            raise InvalidTokenError("expired", "The token has expired.")
        if _read_timestamp(claims, "nbf", now) > now + CLOCK_SKEW_SECONDS:
            raise InvalidTokenError("not_yet_valid", "The token is not valid yet.")
        client_id = _read_identifier(claims, claim_names.client_id)
        self._check_type_and_audience(claims, client_id)
        if client_id is None:
            raise InvalidTokenError("no_client_id", "The token has no client id.")
        subject = _read_identifier(claims, claim_names.subject)
        return Caller(
            client_id=client_id,
            kind=self._classify_caller(claims, client_id, subject),
            workspace=_read_identifier(claims, claim_names.workspace),
            claims={
                path: values
                for path in self._policy_claims
                if (values := convert_claim_to_strings(get_by_path(claims, path)))
            },
            subject=subject,
            scopes=self._parse_scopes(
                " ".join(convert_claim_to_strings(_find_first_claim(claims, claim_names.scopes)))
            ),
            expires_at=expires_at,
            digest=digest,
        )

    def read_introspected_caller(self, claims: Claims, digest: bytes, now: float) -> Caller:
        """Also require evidence of an access token, because issuers report refresh tokens as active too."""
        claims = {name: value for name, value in claims.items() if value is not None}  # Null means absent.
        has_type_claim = claims.get("token_use") or claims.get("token_type") == "access_token"
        if not (has_type_claim or claims.get("aud") or self._auth.access_token):
            message = "The token type is unknown: the introspection response has no aud and no token_use."
            raise InvalidTokenError("not_access_token", message)
        return self.read_caller(claims, digest, now)

    def _check_type_and_audience(self, claims: Claims, client_id: str | None) -> None:
        """Raise InvalidTokenError unless `claims` describe a bearer access token for this resource."""
        if "cnf" in claims:
            raise InvalidTokenError("bound_token", "Sender-constrained tokens are not supported.")
        for type_claim in ("token_use", "token_type", "typ"):
            if type_claim in claims and str(claims[type_claim]).lower() not in _ACCESS_TOKEN_TYPES:
                raise create_not_access_token_error()
        audiences = [audience for audience in convert_claim_to_strings(claims.get("aud")) if audience]
        accepted_audiences = [
            audience for audience in audiences if audience.removesuffix("/") in self._audiences
        ]
        if self._auth.access_token:
            is_access_token = matches_claim_test(self._auth.access_token, claims)
        else:
            # The same keys sign ID tokens, which have the client id as `aud` and no scopes.
            has_no_scopes = _find_first_claim(claims, self._auth.claims.scopes) is None
            is_for_client = accepted_audiences == [client_id] or (client_id in audiences and has_no_scopes)
            is_access_token = not is_for_client and claims.keys().isdisjoint(_ID_TOKEN_CLAIMS)
        if not is_access_token:
            raise create_not_access_token_error()
        if not accepted_audiences and (audiences or not self._auth.accept_empty_audience):
            raise InvalidTokenError("wrong_audience", "The token was not issued for this resource.")

    def _classify_caller(self, claims: Claims, client_id: str, subject: str | None) -> CallerKind:
        test = self._auth.machine
        if matches_claim_test(test, claims) if test else subject == client_id:
            return "machine"
        return "other" if subject in (None, client_id) or _has_non_user_claims(claims) else "user"


def _has_non_user_claims(claims: Claims) -> bool:
    """Detect a machine token with its own `sub`, which would otherwise be live without user consent."""
    is_entra_token = "azpacr" in claims or "appidacr" in claims
    return (is_entra_token and "scp" not in claims) or any(
        matches_claim_test(test, claims) for test in _NON_USER_CLAIM_TESTS
    )


def _find_first_claim(claims: Claims, paths: Iterable[str]) -> Any:
    for path in paths:
        if (value := get_by_path(claims, path)) not in (None, ""):
            return value
    return None


def _read_identifier(claims: Claims, paths: Iterable[str]) -> str | None:
    value = _find_first_claim(claims, paths)
    if value is None:
        return None
    if type(value) not in (str, int) or len(str(value)) > MAX_ID_LENGTH:
        message = (
            f"The client, subject and workspace must each be text of at most {MAX_ID_LENGTH} characters."
        )
        raise InvalidTokenError("malformed", message)
    return str(value)


def _read_timestamp(claims: Claims, name: str, default: float) -> float:
    value: float = claims.get(name, default)
    if type(value) not in (int, float):
        raise InvalidTokenError("malformed", f"The {name} claim is not a number.")
    return value
