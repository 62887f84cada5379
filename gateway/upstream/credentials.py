"""Provides the credential with which the gateway authenticates to the API."""

import re
import time
from functools import partial

import aiohttp
from cachetools import TLRUCache

from gateway.auth.caller import Caller
from gateway.auth.issuer_client import IssuerError, SingleFlight, post_to_issuer
from gateway.auth.verifier import MAX_CACHED_TOKENS
from gateway.telemetry.log import warn_throttled
from gateway.tools.errors import ToolError
from gateway.upstream.config import SameResource, StaticCredential, TokenExchange

_ACCESS_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:access_token"  # noqa: S105  Not a secret.
_EXPIRY_MARGIN_SECONDS = 10
_DEFAULT_LIFETIME_SECONDS = 60


class CredentialProvider:
    def __init__(
        self, config: SameResource | TokenExchange | StaticCredential, session: aiohttp.ClientSession
    ) -> None:
        self.forwards_caller_token = isinstance(config, SameResource)
        self._config = config
        self._session = session
        self._single_flight = SingleFlight[str]()
        self._token_cache = TLRUCache[bytes, tuple[str, float]](
            MAX_CACHED_TOKENS, lambda _digest, entry, _now: entry[1], timer=time.time
        )

    async def get_header(self, caller: Caller, token: str) -> tuple[str, str]:
        """Return the name and value of the credential header. Raises ToolError if an exchange fails."""
        config = self._config
        if type(config) is TokenExchange:
            if cached := self._token_cache.get(caller.digest):
                return "Authorization", cached[0]
            exchange = partial(self._exchange_token, config, caller, token)
            return "Authorization", await self._single_flight.join(caller.digest, exchange)
        if type(config) is StaticCredential:
            return config.header, config.value.get_secret_value()
        return "Authorization", f"Bearer {token}"

    def evict_token(self, caller: Caller) -> None:
        self._token_cache.pop(caller.digest, None)

    async def _exchange_token(self, config: TokenExchange, caller: Caller, token: str) -> str:
        fields = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": token,
            "subject_token_type": _ACCESS_TOKEN_TYPE,
            "requested_token_type": _ACCESS_TOKEN_TYPE,
            "audience": config.audience,
            "resource": config.resource,
        }
        try:
            response = await post_to_issuer(self._session, config, {k: v for k, v in fields.items() if v})
            access_token = response.get("access_token")
            if not (isinstance(access_token, str) and re.fullmatch(r"[!-~]+", access_token)):
                raise IssuerError(f"{config.url} issued no token")
            if str(response.get("token_type", "bearer")).lower() != "bearer":
                raise IssuerError(f"{config.url} issued a token whose token_type is not Bearer")
        except IssuerError as error:
            warn_throttled("issuer_unavailable", "token_exchange", detail=str(error))
            message = (
                "The gateway could not get a credential for the API, so nothing was sent. Try again later."
            )
            raise ToolError("credential_failed", message) from None
        lifetime = response.get("expires_in")
        lifetime = lifetime if isinstance(lifetime, int | float) else _DEFAULT_LIFETIME_SECONDS
        expires_at = min(caller.expires_at, time.time() + lifetime - _EXPIRY_MARGIN_SECONDS)
        self._token_cache[caller.digest] = (f"Bearer {access_token}", expires_at)
        return f"Bearer {access_token}"
