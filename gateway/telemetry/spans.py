"""The span of a tool call, by OpenTelemetry's MCP conventions, and the span of its API request.

Spans never hold a token, an argument, a URL's path or query, a response body or an exception's message.
This module needs the `otel` extra, and only `tracing` imports it.
"""

from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from gateway import __version__

_DEFAULT_SERVICE_NAME = "signalraven-gateway"
_MAX_ID_LENGTH = 64  # The client chooses its JSON-RPC id.
# Any other outcome is a result with `isError`, which the conventions call `_OTHER`.
_ERROR_TYPES = {"ok": None, "cancelled": "asyncio.CancelledError"}
_PROPAGATOR = TraceContextTextMapPropagator()


class CallSpan:
    def __init__(self, span: Span) -> None:
        self._span = span

    def end(
        self, mode: str, outcome: str, http_status: int | None, rpc_error: tuple[int, str] | None
    ) -> None:
        """End the span. Without a result it has `rpc_error`, a code and a message, or only `http_status`."""
        self._span.set_attributes({"gateway.mode": mode, "gateway.outcome": outcome})
        if rpc_error:
            code, message = rpc_error
            self._span.set_attribute("rpc.status_code", str(code))
            _end_span(self._span, str(code), message)
        else:
            _end_span(self._span, str(http_status) if http_status else _ERROR_TYPES.get(outcome, "_OTHER"))


class ApiSpan:
    def __init__(self, span: Span) -> None:
        self._span = span

    def end(self, status: int | None, error: BaseException | None) -> None:
        """End the span with the response's `status`, or with `error` if there was no response."""
        if status is None:
            _end_span(self._span, getattr(error, "outcome", type(error).__name__))
        else:
            self._span.set_attribute("http.response.status_code", status)
            _end_span(self._span, str(status) if status >= 400 else None)


class Tracer:
    """Starts each span as a child of `headers["traceparent"]`, if any, and then overwrites that header."""

    def __init__(self) -> None:
        defaults = Resource.create({SERVICE_NAME: _DEFAULT_SERVICE_NAME, SERVICE_VERSION: __version__})
        resource = defaults.merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer(_DEFAULT_SERVICE_NAME, __version__)

    def start_call(
        self,
        headers: dict[str, str],
        *,
        tool: str,
        rpc_id: object,
        revision: str,
        request_id: str,
        client: str,
    ) -> CallSpan:
        attributes = {
            "mcp.method.name": "tools/call",
            "mcp.protocol.version": revision,
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "jsonrpc.request.id": str(rpc_id)[:_MAX_ID_LENGTH],
            "network.transport": "tcp",
            "network.protocol.name": "http",
            "gateway.request_id": request_id,
            "gateway.client_id": client,
        }
        return CallSpan(self._start_span(f"tools/call {tool}", SpanKind.SERVER, attributes, headers))

    def start_api_span(self, headers: dict[str, str], method: str, base_url: str) -> ApiSpan:
        url = URL(base_url)
        attributes = {"http.request.method": method, "server.address": url.host, "server.port": url.port}
        return ApiSpan(self._start_span(method, SpanKind.CLIENT, attributes, headers))

    def shutdown(self) -> None:
        """Block until the remaining spans are exported."""
        self._provider.shutdown()

    def _start_span(
        self, name: str, kind: SpanKind, attributes: dict[str, Any], headers: dict[str, str]
    ) -> Span:
        # `tracestate` is client-controlled text. It is forwarded to the API, but not recorded in spans.
        parent = _PROPAGATOR.extract({"traceparent": headers.get("traceparent", "")})
        span = self._tracer.start_span(name, parent, kind, attributes)
        context = span.get_span_context()
        headers["traceparent"] = (
            f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"
        )
        return span


def _end_span(span: Span, error_type: str | None, description: str | None = None) -> None:
    if error_type:
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR, description)
    span.end()
