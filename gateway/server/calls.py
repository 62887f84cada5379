"""Handles `tools/call`: scopes, rate limit, arguments, then the API or samples. Audits each call once."""

import asyncio
from collections.abc import Awaitable
from typing import cast

from gateway.mcp import responses
from gateway.mcp.errors import ErrorCode, ProtocolError
from gateway.mcp.messages import Request
from gateway.policy.decision import Live, Sample
from gateway.samples.provider import Prompt
from gateway.server.access import AccessControl
from gateway.server.context import RequestContext, get_trace_id
from gateway.server.errors import RATE_LIMIT_MESSAGE
from gateway.server.services import Services
from gateway.server.transport import BodyOrError
from gateway.telemetry import tracing
from gateway.telemetry.log import report_bug
from gateway.tools.arguments import Arguments
from gateway.tools.catalog import Call, Tool
from gateway.tools.errors import ToolError
from gateway.tools.query import Query
from gateway.tools.result import Result
from gateway.tools.scan import Scan, ScanCounts, ScanLimits
from gateway.upstream.errors import ApiRefusedError, TokenRefusedError
from gateway.upstream.scanner import scan_api

_SCOPE_WITHHELD_MESSAGE = (
    "This connector's approval does not cover this tool. Signing in again will not help."
)


class ToolCallHandler:
    def __init__(self, access: AccessControl, services: Services) -> None:
        self._audit = services.audit
        self._access = access
        self._prompts = services.prompts

    def authorize_call(
        self, context: RequestContext, decision: Live | Sample, request: Request
    ) -> tuple[Tool, Arguments]:
        """Return the tool and its arguments. Raises ProtocolError, or RefusalError for a missing scope."""
        name, arguments = request.params.get("name"), request.params.get("arguments")
        if not isinstance(name, str) or not isinstance(arguments, dict | None):
            raise request.create_params_error("tools/call takes a name, and an object as arguments.")
        tool = context.generation.snapshot.tools.get(name)
        if tool is None:
            raise request.create_params_error(f"Unknown tool {name[:64]!r}. Use a name from tools/list.")
        token_scopes = context.caller.scopes
        # A scope that the policy withholds gets no challenge, because a new token would not help.
        if not tool.scopes <= token_scopes and not decision.restrictions.has_withheld_scope(tool.scopes):
            raise context.generation.challenges.create_insufficient_scope_error(token_scopes, tool.scopes)
        return tool, arguments or {}

    async def execute_call(
        self,
        context: RequestContext,
        decision: Live | Sample,
        request: Request,
        tool: Tool,
        arguments: Arguments,
    ) -> BodyOrError:
        outcome, trace_headers = "internal_error", context.build_trace_headers(request)
        mode = path = row_count = scan_counts = http_status = rpc_error = None
        span = tracing.tracer and tracing.tracer.start_call(
            trace_headers,
            tool=tool.name,
            rpc_id=request.id,
            revision=request.revision.name,
            request_id=context.request_id,
            client=context.caller.client_id,
        )
        try:
            if decision.restrictions.has_withheld_scope(tool.scopes):
                raise ToolError("scope_withheld", _SCOPE_WITHHELD_MESSAGE)
            if retry_after := await self._access.consume_call_quota(context.caller, decision):
                raise ToolError("rate_limited", RATE_LIMIT_MESSAGE.format(retry_after))
            call = tool.prepare_call(arguments, decision.restrictions.hide, request.max_converted_values)
            result, scan_counts = None, ScanCounts() if call.query else None
            if isinstance(decision, Live):
                path = call.path
                api_call = (
                    self._scan_api(context, decision, call, scan_counts, trace_headers)
                    if scan_counts
                    else context.generation.api.call_tool(
                        decision, context.caller, context.token, call, trace_headers
                    )
                )
                if decision.fallback:
                    decision, result = await _await_with_fallback(api_call, decision, decision.fallback)
                else:
                    result = await api_call
            if result is None:
                prompt = self._prompts.get_prompt(context)
                result = (
                    await _scan_samples(context, cast(Sample, decision), call, scan_counts, prompt)
                    if scan_counts
                    else context.generation.samples.get_result(cast(Sample, decision), call, prompt)
                )
            response_body = responses.encode_tool_result(
                request, result.json, result.quoted, result.image_block
            )
            mode, row_count, outcome = result.mode, result.rows, "ok"
        except ToolError as error:
            outcome = error.outcome
            return responses.encode_tool_error(request, str(error))
        except TokenRefusedError:
            outcome = "api_refused_token"
            refusal = await self._access.handle_api_token_refusal(context.caller)
            http_status = refusal.status
            return refusal
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        except Exception as error:  # noqa: BLE001  A 500 would end some clients' sessions, and lose a batch.
            report_bug(error, request_id=context.request_id)
            message = f"Internal error: the outcome of the call is unknown. Request id: {context.request_id}"
            rpc_error = ErrorCode.INTERNAL_ERROR, message
            return ProtocolError(ErrorCode.INTERNAL_ERROR, message, request.id, status=200)
        else:
            return response_body
        finally:
            mode = mode or decision.mode
            self._audit.record_call(
                context,
                decision,
                request,
                tool.name,
                mode,
                outcome,
                get_trace_id(trace_headers),
                path,
                row_count,
                scan_counts,
            )
            if span:
                span.end(mode, outcome, http_status, rpc_error)

    def _scan_api(
        self,
        context: RequestContext,
        decision: Live,
        call: Call,
        scan_counts: ScanCounts,
        trace_headers: dict[str, str],
    ) -> Awaitable[Result]:
        api, caller = context.generation.api, context.caller
        scan = _create_scan(context, decision, call, scan_counts)
        return scan_api(
            api, decision, caller, context.token, scan, trace_headers, self._access.consume_call_quota
        )


async def _scan_samples(
    context: RequestContext, decision: Sample, call: Call, counts: ScanCounts, prompt: Prompt
) -> Result:
    scan = _create_scan(context, decision, call, counts)
    return await context.generation.samples.run_scan(decision, scan, prompt)


def _create_scan(context: RequestContext, decision: Live | Sample, call: Call, counts: ScanCounts) -> Scan:
    limits = context.generation.snapshot.config.limits
    scan_limits = ScanLimits(limits.scan_rows, limits.scan_bytes)
    return Scan(call, cast(Query, call.query), decision.restrictions.hide, scan_limits, counts)


async def _await_with_fallback(
    api_call: Awaitable[Result], decision: Live, fallback: Sample
) -> tuple[Live | Sample, Result | None]:
    """Return the final decision under `ask_api`, and the API's result. A 403 returns (fallback, None)."""
    try:
        result = await api_call
    except ApiRefusedError as refusal:
        if refusal.status != 403:  # The caller may not be a customer, so omit the API's error text.
            raise ToolError(refusal.outcome, refusal.advice) from None
        return fallback, None
    return fallback if result.mode == "sample" else decision, result
