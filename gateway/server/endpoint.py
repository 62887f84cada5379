"""The MCP endpoint. Its stages are: check the origin, authenticate, decide, parse, dispatch.

The response to a refusal is built in the `except` block that catches it. An exception stored in a variable
would form a reference cycle with its traceback, and retain the request body until the next garbage
collection.
"""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import cast

from aiohttp import hdrs, web

from gateway.config.model import Limits
from gateway.mcp import messages, responses
from gateway.mcp.errors import ProtocolError
from gateway.mcp.messages import Batch, Request
from gateway.policy.decision import Denied, Live, Sample
from gateway.server import transport
from gateway.server.access import AccessControl
from gateway.server.calls import ToolCallHandler
from gateway.server.challenges import expects_challenge_in_result
from gateway.server.connection import Response
from gateway.server.context import RequestContext
from gateway.server.errors import RefusalError, create_rate_limit_error
from gateway.server.services import Services
from gateway.server.transport import BodyOrError, build_response

MAX_DENIED_BODY_BYTES = 4096  # A denied caller's body is read only to name the tool in the audit line.
MAX_UNAPPROVED_VALUES = 2000


class McpEndpoint:
    def __init__(self, access: AccessControl, services: Services) -> None:
        self._access = access
        self._services = services
        self._audit = services.audit
        self._call_handler = ToolCallHandler(access, services)

    def handle(self, http_request: web.BaseRequest, request_id: str) -> Awaitable[Response]:
        origin = http_request.headers.get(hdrs.ORIGIN)
        if origin is None:
            return self._serve_request(http_request, request_id)
        return self._serve_cors_request(http_request, request_id, origin)

    async def _serve_cors_request(
        self, http_request: web.BaseRequest, request_id: str, origin: str
    ) -> Response:
        if origin not in self._services.generation.origins:
            self._audit.record_unverified_request(request_id, "origin_not_allowed", origin)
            message = "This origin is not in allowed_origins."
            return build_response(RefusalError(403, "origin_not_allowed", message), request_id)
        if http_request.method == "OPTIONS":
            response = transport.build_preflight_response(http_request)
        else:
            response = await self._serve_request(http_request, request_id)
        response.headers.update(transport.build_cors_headers(origin))
        return response

    async def _serve_request(self, http_request: web.BaseRequest, request_id: str) -> Response:
        access, media_type = self._access, transport.JSON
        try:
            context = await access.authenticate_request(http_request, request_id, time.perf_counter())
        except RefusalError as refusal:
            self._audit.record_unverified_request(request_id, refusal.reason)
            return build_response(refusal, request_id)
        if retry_after := access.consume_request_quota(context):
            return build_response(self._refuse_rate_limited_request(context, retry_after), request_id)
        if isinstance(decision := context.decision, Denied):
            return await self._refuse_denied_request(http_request, context)
        try:
            is_body_buffered = http_request.content.is_eof()
            limits, max_values = _get_body_limits(context)
            body = await transport.read_body(http_request, limits)
            if not is_body_buffered:  # The decision may have changed during the upload.
                context = await access.authenticate_request(http_request, request_id, context.start_time)
                if isinstance(decision := context.decision, Denied):
                    raise access.create_denial_error(context)
                limits, max_values = _get_body_limits(context)
                transport.check_body_size(len(body), limits)
            media_type = transport.negotiate_media_type(context.headers)
            parsed = messages.parse_body(body, context.headers, max_values)
        except (RefusalError, ProtocolError) as error:
            self._audit.record_refusal(context, None, error.reason)
            return build_response(error, request_id, media_type)
        if isinstance(parsed, Request):
            return build_response(
                await self._dispatch_request(context, decision, parsed), request_id, media_type
            )
        result = await self._dispatch_batch(context, decision, parsed) if parsed else None
        return build_response(result, request_id, media_type)

    def _refuse_rate_limited_request(self, context: RequestContext, retry_after: int) -> RefusalError:
        self._audit.record_rate_limited_request(context)
        if isinstance(context.decision, Denied):
            return self._access.create_denial_error(context)
        return create_rate_limit_error("too_many_requests", retry_after)

    async def _refuse_denied_request(
        self, http_request: web.BaseRequest, context: RequestContext
    ) -> Response:
        parsed = None
        if http_request.content_length and http_request.content_length <= MAX_DENIED_BODY_BYTES:
            with suppress(RefusalError, ProtocolError):
                body = await transport.read_body(http_request, context.generation.unapproved_limits)
                parsed = messages.parse_body(body, context.headers)
        self._audit.record_refusal(context, parsed if isinstance(parsed, Request) else None, "denied")
        return build_response(self._access.create_denial_error(context), context.request_id)

    async def _dispatch_request(
        self, context: RequestContext, decision: Live | Sample, request: Request
    ) -> BodyOrError:
        try:
            if request.method != "tools/call":
                # A challenge can ask a user for more scopes, but the scopes of a machine are fixed.
                token_scopes = context.caller.scopes if context.caller.kind == "machine" else None
                response_body = context.generation.discovery.build_response(
                    request, decision.restrictions.scopes, token_scopes
                )
                self._audit.record_discovery_request(context, request)
                return response_body
            tool, arguments = self._call_handler.authorize_call(context, decision, request)
        except (RefusalError, ProtocolError) as error:
            self._audit.record_refusal(context, request, error.reason)
            challenge = error.headers.get("WWW-Authenticate") if isinstance(error, RefusalError) else None
            if challenge and expects_challenge_in_result(context.headers, request):
                return responses.encode_challenge_error(request, str(error), challenge)
            return error.with_traceback(None)
        call = self._call_handler.execute_call(context, decision, request, tool, arguments)
        # A disconnect cancels a read. A write is shielded, so that its outcome is known and audited.
        return await (self._services.run_shielded(call) if tool.is_write else call)

    async def _dispatch_batch(
        self, context: RequestContext, decision: Live | Sample, batch: Batch
    ) -> BodyOrError:
        # The HTTP request has already been counted as the first member.
        if retry_after := self._access.consume_request_quota(context, len(batch) - 1):
            return self._refuse_rate_limited_request(context, retry_after)

        async def dispatch_member(member: Request | ProtocolError) -> BodyOrError:
            if isinstance(member, Request):
                return await self._dispatch_request(context, decision, member)
            self._audit.record_refusal(context, None, member.reason)
            return member

        results = await asyncio.gather(*map(dispatch_member, batch))
        if all(isinstance(result, RefusalError) for result in results):
            return results[0]  # Every call was refused, so the challenge can replace the whole batch.
        return b"[", b",".join(map(_encode_batch_member, batch, results)), b"]"


def _get_body_limits(context: RequestContext) -> tuple[Limits, int]:
    """Return the limits and the maximum value count. Both are lower for an unapproved caller."""
    if isinstance(context.decision, Live) and not context.decision.fallback:
        return context.generation.snapshot.config.limits, messages.MAX_VALUES
    return context.generation.unapproved_limits, MAX_UNAPPROVED_VALUES


def _encode_batch_member(member: Request | ProtocolError, result: BodyOrError) -> bytes:
    if isinstance(result, RefusalError) and isinstance(member, Request):
        result = responses.encode_tool_error(member, f"{result} Send this call on its own to sign in again.")
    return result.body if isinstance(result, ProtocolError) else b"".join(cast(responses.Chunks, result))
