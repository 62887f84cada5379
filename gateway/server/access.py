"""Authentication, the policy decision and rate limits, shared by /mcp and /forward-auth."""

import time
from collections.abc import Awaitable

from aiohttp import hdrs, web
from msgspec.structs import replace

from gateway.auth.caller import Caller, InvalidTokenError
from gateway.auth.issuer_client import IssuerError
from gateway.policy.decision import DENIAL_CODES, Denied, Live, Sample
from gateway.server.context import RequestContext
from gateway.server.errors import RefusalError
from gateway.server.services import Services
from gateway.state.block_sync import BlockSynchronizer
from gateway.state.limiter import RateLimiter
from gateway.telemetry.log import warn_throttled

MIN_REQUESTS_PER_MINUTE = 600
REQUESTS_PER_CALL = 6  # Some clients repeat the handshake and `tools/list` before every call.


class AccessControl:
    """Persists across reloads, so that a request that was suspended is decided by the latest policy."""

    def __init__(self, services: Services, blocks: BlockSynchronizer) -> None:
        self._block_synchronizer = blocks
        self._services = services
        self._request_limiter = RateLimiter(None, services.report_state_error)

    async def authenticate_request(
        self, http_request: web.BaseRequest, request_id: str, start_time: float
    ) -> RequestContext:
        """Verify the bearer token and evaluate the policy. Raises RefusalError unless one token is valid."""
        headers, services = http_request.headers, self._services
        authorization_values = headers.getall(hdrs.AUTHORIZATION, ("",))
        if len(authorization_values) > 1:
            raise services.generation.challenges.create_multiple_tokens_error()
        scheme, _, token = authorization_values[0].partition(" ")
        if scheme.lower() != "bearer":
            raise services.generation.challenges.create_missing_token_error()
        token, verifier = token.strip(), None
        now = time.time()
        has_loaded_blocks = (
            now <= self._block_synchronizer.fresh_until or await self._block_synchronizer.sync_if_stale()
        )
        try:
            # A reload during verification may add a denial on a claim that the old verifier did not extract.
            while verifier is not services.generation.verifier:
                verifier = services.generation.verifier
                caller = await verifier.verify(token, now, http_request)
        except InvalidTokenError as error:
            raise services.generation.challenges.create_invalid_token_error(
                error.reason, str(error)
            ) from None
        except IssuerError as error:
            warn_throttled("issuer_unavailable", "verification", detail=str(error))
            raise _create_issuer_unavailable_error() from None
        generation = services.generation
        if caller.lookup_failed and generation.policy.needs_registration(caller, now):
            raise _create_issuer_unavailable_error()
        decision = generation.policy.decide_cached(caller, now)
        if not has_loaded_blocks and isinstance(decision, Live):
            raise create_state_unavailable_error()
        connector = decision.connector or generation.policy.base.context.known_connectors.identify_unlisted(
            caller
        )
        return RequestContext(
            request_id, now, start_time, headers, token, caller, decision, connector, generation
        )

    async def handle_api_token_refusal(self, caller: Caller) -> RefusalError:
        """Return the response to a 401 from the API, which may itself depend on an issuer that is down."""
        generation = self._services.generation
        generation.verifier.evict_token(caller)
        try:
            await generation.verifier.require_issuer_ready()
        except IssuerError as error:
            warn_throttled("issuer_unavailable", "verification", detail=str(error))
            return _create_issuer_unavailable_error()
        return generation.challenges.create_invalid_token_error(
            "api_refused_token", "The API refused the token."
        )

    def consume_request_quota(self, context: RequestContext, count: int = 1, kind: str = "") -> int:
        """Count `count` requests. Return 0 if they are allowed, or else the Retry-After seconds.

        This limit bounds the work and the log lines that one caller can cause without calling a tool. It
        protects a single process, so each process counts separately. Each `kind` has its own counter.
        """
        limit, decision, caller = MIN_REQUESTS_PER_MINUTE, context.decision, context.caller
        if not isinstance(decision, Denied):
            call_limit, window_seconds = decision.rate
            limit = max(limit, REQUESTS_PER_CALL * call_limit * (60 // window_seconds or 1))
        key = (kind or decision.mode, caller.client_id, caller.subject or "")
        return self._request_limiter.count_local_calls(key, limit, 60, context.now, count)

    def consume_call_quota(self, caller: Caller, decision: Live | Sample) -> Awaitable[int]:
        """Count a call toward `decision.rate`. Return 0 if it is allowed, or else the Retry-After seconds."""
        key, (call_limit, window_seconds) = (
            (decision.mode, caller.client_id, caller.subject or ""),
            decision.rate,
        )
        return self._services.limiter.consume_call_quota(key, call_limit, window_seconds, time.time())

    def create_denial_error(self, context: RequestContext) -> RefusalError:
        decision, url = context.decision, None
        sentences = ["This client's access is denied, and signing in again will not help.", decision.message]
        if not _is_scoped_denial(context):
            prompt = self._services.prompts.get_prompt(context)
            url = prompt.url
            sentences += (prompt.get_status(decision.code), f"To ask for a review, go to {url}")
        return RefusalError(
            403, "denied", " ".join(filter(None, sentences)), error="access_denied", approval_url=url
        )

    def create_approval_required_error(self, context: RequestContext) -> RefusalError:
        """Return the refusal of a REST request by a caller that would get samples."""
        decision, prompt = context.decision, self._services.prompts.get_prompt(context)
        sentences = (
            "This client is not approved for live data here.",
            decision.message,
            prompt.get_status(decision.code),
            f"Apply at {prompt.url}",
        )
        return RefusalError(
            403, "approval_required", " ".join(filter(None, sentences)), approval_url=prompt.url
        )


def _is_scoped_denial(context: RequestContext) -> bool:
    """Return whether only the caller's workspace or user is denied, which an application cannot change."""
    if context.decision.code not in DENIAL_CODES:
        return False
    connector_identity = replace(context.caller, workspace=None, subject=None)
    policy = context.generation.policy.without_workspace_denials
    return policy.decide(connector_identity, context.now).code not in DENIAL_CODES


def create_state_unavailable_error() -> RefusalError:
    """Return the 503 for a process that has not loaded the blocks yet, so any client may be blocked."""
    message = "The gateway cannot read its state store yet. Try again."
    return RefusalError(503, "state_unavailable", message, {"Retry-After": "5"})


def _create_issuer_unavailable_error() -> RefusalError:
    message = "The token cannot be verified because its issuer is unavailable. It may be valid: try again."
    return RefusalError(503, "issuer_unavailable", message, {"Retry-After": "5"})
