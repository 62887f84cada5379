"""Reports how the gateway interprets a real token, and which settings would accept it.

It uses the gateway's `Verifier`, and never fetches a URL taken from the token.
"""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from hashlib import sha256

import aiohttp
from joserfc import jws
from joserfc.errors import JoseError

from gateway.auth.caller import Caller, InvalidTokenError
from gateway.auth.claims import Claims, convert_claim_to_strings
from gateway.auth.config import Auth
from gateway.auth.introspection import Introspector
from gateway.auth.issuer_client import IssuerError
from gateway.auth.jwks import JwksCache, fetch_issuer_metadata
from gateway.auth.jwt import is_jwt, verify_jwt
from gateway.auth.verifier import Verifier, should_introspect
from gateway.common import jsontext
from gateway.config.model import Config
from gateway.config.snapshot import Snapshot
from gateway.doctor import auth_settings
from gateway.doctor.auth_settings import VerificationResult
from gateway.doctor.findings import Finding, quote_value

_WRONG_TYPE_FIX = (
    "Use the access_token of the token response. An ID token or a refresh token grants no access to an API, "
    "so no auth block is offered. If this is an access token, have the issuer give it an audience, or a "
    "claim that no other token has, and name that claim in auth.access_token."
)
_FIXES_BY_REASON = {
    "expired": "Get a fresh token. If this one is fresh, check this host's clock.",
    "not_yet_valid": "Check this host's clock and the issuer's.",
    "inactive": "Get a fresh token. If this one is fresh, check that auth.introspection is its issuer's.",
    "bound_token": "Get a plain bearer token, without DPoP or a client certificate.",
    "not_access_token": _WRONG_TYPE_FIX,
    "no_client_id": "Have the issuer put the client's id in the token, and name that claim in auth.claims.",
    "bad_signature": "Check that the token is not truncated. If it is complete, another issuer signed it.",
}
_ID_TOKEN_REASONS = ("not_access_token", "wrong_audience", "no_client_id")
_KIND_DESCRIPTIONS = {
    "user": "a user's",
    "machine": "a machine's",
    "other": "neither a user's nor a machine's",
}


class TokenCheck:
    def __init__(self, session: aiohttp.ClientSession, snapshot: Snapshot, token: str) -> None:
        self.caller: Caller | None = None
        """Set by `run` if the unmodified config accepts the token."""
        self._session = session
        self._config = snapshot.config
        self._policy = snapshot.policy
        self._token = token
        self._keys = JwksCache(
            session,
            self._config.auth.issuer,
            self._config.auth.key_refresh_seconds,
            self._config.auth.plain_http_hosts,
        )

    async def run(self) -> AsyncIterator[Finding]:
        if not is_jwt(self._token) and not self._config.auth.introspection:
            yield await self._describe_missing_introspection()
            return
        await self._keys.refresh_if_due()
        try:
            async for finding in self._check_claims(await self._fetch_claims()):
                yield finding
        except InvalidTokenError as refusal:
            yield self._describe_refusal(refusal)
        except IssuerError as error:
            yield Finding(
                "token", "fail", f"It cannot be checked: {error}.", "Start with the issuer's steps."
            )

    @property
    def _is_verified_locally(self) -> bool:
        endpoint = self._config.auth.introspection
        return not (endpoint and should_introspect(self._token, endpoint, self._keys))

    async def _fetch_claims(self) -> Claims:
        """Return the claims that the issuer signed or reports, before any `auth` setting is checked."""
        endpoint = self._config.auth.introspection
        if endpoint and not self._is_verified_locally:
            digest = sha256(self._token.encode()).digest()
            return await Introspector(self._session, endpoint).fetch_claims(self._token, digest, source=None)
        return await verify_jwt(self._token, self._keys)

    async def _verify_with_config(self, config: Config) -> VerificationResult:
        verifier = Verifier(
            config.auth, config.audiences, self._policy.claim_paths, self._keys, self._session
        )
        try:
            return await verifier.verify(self._token, time.time())
        except InvalidTokenError as refusal:
            return refusal

    async def _check_claims(self, claims: Claims) -> AsyncIterator[Finding]:
        token_format = (
            "A JWT that the issuer signed" if self._is_verified_locally else "Active, by introspection"
        )
        audience = (
            quote_value(" ".join(convert_claim_to_strings(claims["aud"]))) if claims.get("aud") else "none"
        )
        yield Finding(
            "claims", "ok", f"{token_format}. Audience: {audience}. Claims: {quote_value(' '.join(claims))}."
        )

        result = await self._verify_with_config(self._config)
        if isinstance(result, Caller):
            self.caller = result
            yield Finding("token", "ok", f"Accepted as {_describe_caller(result)}.")
        elif result.reason in _ID_TOKEN_REASONS and auth_settings.is_likely_id_token(self._config, claims):
            yield Finding("token", "fail", f"{result} It looks like an ID token.", _WRONG_TYPE_FIX)
            return

        if path := auth_settings.find_ignored_workspace_claim(self._config, claims):
            message = (
                f"The token has {quote_value(path)}, but every workspace gets the static credential's data."
            )
            fix = "Name that claim in auth.claims.workspace, and set upstream.credential.workspace."
            yield Finding("workspace", "warn", message, fix)

        changes, final_result = await self._find_setting_changes(claims, result)
        if isinstance(final_result, InvalidTokenError):
            yield (
                _build_auth_block_finding(self._config.auth, self.caller, is_changed=False)
                if self.caller
                else self._describe_refusal(final_result, claims)
            )
            return
        if not self.caller:
            yield Finding("token", "fail", str(result), "Read the cautions below, then use that auth block.")
        for change in changes:
            yield Finding("caution", "warn", f"auth.{change.key}: {change.caution}")
        yield _build_auth_block_finding(
            auth_settings.apply_changes(self._config, changes).auth, final_result, is_changed=bool(changes)
        )

    async def _find_setting_changes(
        self, claims: Claims, result: VerificationResult
    ) -> tuple[list[auth_settings.SettingChange], VerificationResult]:
        """Apply suggested changes until no new one is found. Return them with the final result."""
        changes = list(auth_settings.suggest_claim_names(self._config, claims))
        while True:
            config = auth_settings.apply_changes(self._config, changes)
            if changes:
                result = await self._verify_with_config(config)
            change = auth_settings.suggest_change(config, claims, result)
            if change is None or change.key in (applied.key for applied in changes):
                return changes, result
            changes.append(change)

    def _describe_refusal(self, refusal: InvalidTokenError, claims: Claims | None = None) -> Finding:
        token_issuer = (claims or _decode_unverified_claims(self._token)).get("iss")
        issuer = self._config.auth.issuer
        if token_issuer and str(token_issuer).removesuffix("/") != issuer.removesuffix("/"):
            fix = (
                f"Its iss claim is {quote_value(token_issuer)}. If you know that to be your issuer, set "
                f"auth.issuer to it. Otherwise get a token from {issuer}."
            )
        elif refusal.reason == "malformed" and not token_issuer and _decode_unverified_claims(self._token):
            fix = "For JWTs that have no iss, set auth.introspection with `all_tokens: true`."
        else:
            fix = _FIXES_BY_REASON.get(
                refusal.reason, f"Get a fresh access token for {self._config.resource}."
            )
        return Finding("token", "fail", str(refusal), fix)

    async def _describe_missing_introspection(self) -> Finding:
        """Suggest an introspection endpoint, but send it no token until the operator configures it."""
        endpoint_hint = "Ory Hydra's is /admin/oauth2/introspect on its admin port, and takes no credentials."
        with suppress(IssuerError):
            metadata = await fetch_issuer_metadata(self._session, self._config.auth.issuer)
            if advertised := metadata.get("introspection_endpoint"):
                endpoint_hint = (
                    f"The issuer advertises {quote_value(advertised)}, "
                    "which may require client_id and client_secret."
                )
        fix = (
            "If it should be a JWT, check that it is not truncated. Otherwise set auth.introspection.url, "
            f"and run doctor again for the rest of the auth block. {endpoint_hint}"
        )
        message = "The token is not a JWT with an accepted algorithm, and auth.introspection is not set."
        return Finding("token", "fail", message, fix)


def _build_auth_block_finding(auth: Auth, caller: Caller, *, is_changed: bool) -> Finding:
    block = auth_settings.format_auth_yaml(auth)
    secret_fix = (
        f"Write your own client_secret in place of {auth_settings.SECRET_VARIABLE}, or set that variable."
    )
    fix = secret_fix if auth_settings.SECRET_VARIABLE in block else None
    if is_changed:
        return Finding("auth", "warn", f"This block accepts it as {_describe_caller(caller)}.", fix, block)
    return Finding("auth", "ok", "Your auth block needs no change for this token.", None, block)


def _describe_caller(caller: Caller) -> str:
    fields = {
        "client": caller.client_id,
        "subject": caller.subject,
        "workspace": caller.workspace,
        "scopes": " ".join(sorted(caller.scopes)),
    }
    descriptions = (
        f"{name} {quote_value(value)}" if value else f"no {name}" for name, value in fields.items()
    )
    return f"{_KIND_DESCRIPTIONS[caller.kind]} token: {', '.join(descriptions)}"


def _decode_unverified_claims(token: str) -> Claims:
    """Decode the payload without checking the signature. Use the result only in diagnostics."""
    with suppress(JoseError, ValueError, TypeError):
        claims = jsontext.decode(jsontext.VALUE_DECODER, jws.extract_compact(token.encode()).payload)
        if isinstance(claims, dict):
            return claims
    return {}
