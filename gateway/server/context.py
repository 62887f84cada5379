"""The state of one authenticated HTTP request, and the trace context that is propagated to the API."""

import re

from msgspec import Struct
from multidict import MultiMapping

from gateway.auth.caller import Caller
from gateway.mcp.messages import Request
from gateway.policy.decision import Decision
from gateway.server.generation import Generation
from gateway.server.transport import REQUEST_ID_HEADER

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[ -~]{1,512}")


class RequestContext(Struct, frozen=True):
    request_id: str
    now: float
    start_time: float
    """The value of `time.perf_counter` when the request began."""
    headers: MultiMapping[str]
    token: str
    caller: Caller
    decision: Decision
    connector: str
    generation: Generation

    def __repr__(self) -> str:
        return f"<RequestContext {self.request_id}>"  # The default repr would include the token.

    def build_trace_headers(self, request: Request | None) -> dict[str, str]:
        """Return the request id header, and the client's W3C trace context if it is well formed."""
        trace_headers: dict[str, str] = {REQUEST_ID_HEADER: self.request_id}
        source = request.meta if request and "traceparent" in request.meta else self.headers
        if "traceparent" not in source:
            return trace_headers
        traceparent = source["traceparent"]
        if isinstance(traceparent, str) and _TRACEPARENT.fullmatch(traceparent):
            trace_headers["traceparent"] = traceparent
            tracestate = source.get("tracestate")
            if isinstance(tracestate, str) and _TRACESTATE.fullmatch(tracestate):
                trace_headers["tracestate"] = tracestate
        return trace_headers


def get_trace_id(trace_headers: dict[str, str]) -> str | None:
    return trace_headers["traceparent"][3:35] if "traceparent" in trace_headers else None
