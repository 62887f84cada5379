"""Records each call and refusal in the audit log, the metrics, the connector records and usage.

Only the lines of live calls are essential. The log may drop the others: a caller can cause many of them, and
none records access to customer data.
"""

import time
from datetime import UTC, datetime
from functools import cache
from typing import Any

from msgspec.structs import replace
from prometheus_client import Counter

from gateway.mcp.messages import Request
from gateway.policy.decision import Decision, Sample
from gateway.server.context import RequestContext, get_trace_id
from gateway.state.connectors.recorder import ActivityRecorder
from gateway.state.connectors.records import Outcome
from gateway.telemetry import metrics
from gateway.telemetry.log import require_flush, warn_throttled, write_audit_line
from gateway.tools.scan import ScanCounts

MAX_PATH_LENGTH = 512
_REFUSAL_OUTCOMES = frozenset(
    {"denied", "insufficient_scope", "rate_limited", "scope_withheld", "api_refused_token"}
)


@cache
def _get_call_metrics(tool: str, mode: str, outcome: str) -> tuple[Counter, metrics.BufferedHistogram]:
    return metrics.CALLS.labels(tool, mode, outcome), metrics.CALL_SECONDS.labels(mode)


@cache
def _get_rest_counter(mode: str, outcome: str, enforced: bool) -> Counter:
    return metrics.REST_REQUESTS.labels(mode, outcome, str(enforced).lower())


class Audit:
    def __init__(self, recorder: ActivityRecorder) -> None:
        self._recorder = recorder

    def record_call(
        self,
        context: RequestContext,
        decision: Decision,
        request: Request,
        tool: str,
        mode: str,
        outcome: str,
        trace_id: str | None,
        path: str | None,
        row_count: int | None,
        scan_counts: ScanCounts | None,
    ) -> None:
        """Record a tool call. `tool` is a catalog name, and `path` is the API path without its query.

        `decision` is the call's final one. Under `ask_api` it may be the fallback of `context.decision`.
        """
        if decision is not context.decision:
            context = replace(context, decision=decision)
        counter, latency = _get_call_metrics(tool, mode, outcome)
        counter.inc()
        is_live = mode == "live"
        if outcome == "ok":
            call_outcome: Outcome = "live" if is_live else "sample"
        elif outcome in _REFUSAL_OUTCOMES:
            call_outcome, is_live = "refused", False
        else:
            call_outcome = "failed"
        line = _build_audit_line("tool_call", context, tool, mode, outcome, trace_id)
        line["path"], line["rows"] = path and path[:MAX_PATH_LENGTH], row_count
        if scan_counts:
            line["scan_pages"], line["scan_rows"] = scan_counts.pages, scan_counts.rows
        write_audit_line(line, is_live)
        if is_live:
            require_flush()
        latency.add_sample(line["duration_ms"] / 1000)
        self._record_activity(context, call_outcome, tool, request, row_count)

    def record_refusal(self, context: RequestContext, request: Request | None, reason: str) -> None:
        tool = (request.get_tool_name() or "")[:64] or None if request else None
        metrics.REFUSALS.labels(reason).inc()
        trace_id = get_trace_id(context.build_trace_headers(request))
        write_audit_line(
            _build_audit_line("refused", context, tool, context.decision.mode, reason, trace_id), False
        )
        call_outcome: Outcome | None = "refused" if reason in _REFUSAL_OUTCOMES else "failed"
        is_call = reason == "denied" or (request and request.method == "tools/call")
        is_catalog_tool = request is not None and request.get_tool_name() in context.generation.snapshot.tools
        self._record_activity(
            context, call_outcome if is_call else None, tool, request, None, is_catalog_tool
        )

    def record_discovery_request(self, context: RequestContext, request: Request) -> None:
        """Update the connector's record for a handshake or a list request. It writes no audit line."""
        self._record_activity(context, None, None, request)

    def record_rest_request(
        self, context: RequestContext, method: str, path: str, outcome: str, *, enforced: bool, burst: bool
    ) -> None:
        """Record a REST request. With `burst` it is over the request limit, so its line is nonessential."""
        decision = context.decision
        _get_rest_counter(decision.mode, outcome, enforced).inc()
        trace_id = get_trace_id(context.build_trace_headers(None))
        line = _build_audit_line("rest_request", context, None, decision.mode, outcome, trace_id)
        line |= {
            "method": _sanitize_header_value(method),
            "path": _sanitize_header_value(path),
            "enforced": enforced,
            "burst": burst,
        }
        write_audit_line(line, outcome == "ok" and not burst)
        if is_forwarded := outcome == "ok" or not enforced:  # The proxy sends the request to the API.
            require_flush()
        # The guard does not see the API's response, so it cannot count a request as live.
        call_outcome: Outcome = "rest" if is_forwarded else "refused"
        self._record_activity(context, call_outcome, None, None)

    def record_rate_limited_request(self, context: RequestContext, *, is_forwarded: bool = False) -> None:
        """Record a request over the request limit. The log is throttled, so one caller cannot fill it.

        `is_forwarded` is for a REST request that reaches the API because the guard only reports.
        """
        metrics.REFUSALS.labels("too_many_requests").inc()
        caller = context.caller
        warn_throttled(
            "too_many_requests",
            context.decision.mode,
            connector=context.connector,
            client_id=caller.client_id,
            subject=caller.subject,
        )
        self._record_activity(context, "rest" if is_forwarded else "refused", None, None)

    def record_unverified_request(self, request_id: str, reason: str, origin: str | None = None) -> None:
        """Record a refusal with no verified caller. The log is throttled, because anyone can cause one."""
        metrics.REFUSALS.labels(reason).inc()
        fields = {} if origin is None else {"origin": _sanitize_header_value(origin)}
        warn_throttled("unverified_request", reason, request_id=request_id, **fields)

    def record_unverified_rest_request(
        self, request_id: str, reason: str, path: str, *, enforced: bool
    ) -> None:
        _get_rest_counter("none", reason, enforced).inc()
        warn_throttled(
            "unverified_rest_request",
            reason,
            request_id=request_id,
            path=_sanitize_header_value(path),
            enforced=enforced,
        )

    def _record_activity(
        self,
        context: RequestContext,
        call_outcome: Outcome | None,
        tool: str | None,
        request: Request | None,
        row_count: int | None = None,
        is_catalog_tool: bool = True,
    ) -> None:
        """Update the connector's record. `call_outcome` is None for a request that is not a call."""
        client_name, decision = request.get_client_name() if request else None, context.decision
        # An approved connector is not pending because some of its callers get samples.
        is_pending = isinstance(decision, Sample) and (
            not decision.connector or decision.code in ("pending", "expired")
        )
        self._recorder.record_request(
            context.caller,
            context.connector,
            call_outcome,
            is_pending,
            tool,
            client_name,
            context.now,
            row_count,
            is_catalog_tool,
        )


def _build_audit_line(
    event: str, context: RequestContext, tool: str | None, mode: str, outcome: str, trace_id: str | None
) -> dict[str, Any]:
    caller, decision = context.caller, context.decision
    return {
        "timestamp": datetime.now(UTC),
        "level": "info",
        "event": event,
        "request_id": context.request_id,
        "connector": context.connector,
        "client_id": caller.client_id,
        "subject": caller.subject,
        "workspace": caller.workspace,
        "tool": tool,
        "mode": mode,
        "rule": decision.rule,
        "rule_line": decision.line,
        "reason": decision.reason,
        "outcome": outcome,
        "duration_ms": int((time.perf_counter() - context.start_time) * 100_000) / 100,
        "trace_id": trace_id,
    }


def _sanitize_header_value(text: str) -> str:
    """Truncate `text`, and escape bytes that are not UTF-8, which JSON cannot represent."""
    return text[:MAX_PATH_LENGTH].encode(errors="backslashreplace").decode()
