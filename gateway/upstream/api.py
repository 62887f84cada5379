"""Calls the REST API, given a `Live` decision. No header from the MCP client is forwarded."""

import asyncio
import sys
import time
from collections.abc import Hashable

import aiohttp

from gateway.auth.caller import Caller
from gateway.auth.issuer_client import ResponseTooLargeError, describe_request_error
from gateway.policy.decision import Live
from gateway.telemetry import metrics, tracing
from gateway.telemetry.log import warn_throttled
from gateway.tools.catalog import Call
from gateway.tools.errors import ToolError
from gateway.tools.response import ApiResponse, build_live_result
from gateway.tools.rest import RestRequest
from gateway.tools.result import Result
from gateway.tools.spec import is_reserved_header
from gateway.upstream.config import ApiLimits, Upstream
from gateway.upstream.credentials import CredentialProvider
from gateway.upstream.drift_monitor import DriftMonitor
from gateway.upstream.errors import (
    TokenRefusedError,
    create_no_response_error,
    create_status_error,
    has_failure_body,
)
from gateway.upstream.http_client import (
    MAX_HEADER_BYTES,
    Connections,
    HeaderTooLargeError,
    HttpClient,
    MalformedResponseError,
    UnreachableError,
)
from gateway.upstream.quota import Holder
from gateway.upstream.watchdog import Watchdog

_API_BUSY_MESSAGE = "Too many API calls are in flight, so nothing was sent. Retry in a second."


def get_holder(caller: Caller) -> Holder:
    """If the token has no workspace, the client id takes the workspace quota."""
    return caller.workspace or caller.client_id, (caller.client_id, caller.subject)


class ApiClient:
    def __init__(
        self, config: Upstream, limits: ApiLimits, connections: Connections, session: aiohttp.ClientSession
    ) -> None:
        headers = {name: value.get_secret_value() for name, value in config.headers.items()}
        self._secrets = [value for name, value in headers.items() if is_reserved_header(name)]
        self._base_url = config.base_url
        self.timeout_seconds, self.scan_quota = config.timeout_seconds, connections.scan_quota
        self.scan_cpu_lock = asyncio.Lock()
        self._watchdog = Watchdog(config.timeout_seconds)
        self._max_response_bytes = limits.reply_bytes
        self._max_in_flight = max(1, limits.api_calls_in_flight // connections.worker_count)
        self._credential = CredentialProvider(config.credential, session)
        self._call_quota = connections.call_quota
        self._http_client = HttpClient(connections, config.base_url, headers, self._max_response_bytes)
        self._drift_monitor = DriftMonitor()

    async def call_tool(
        self,
        decision: Live,
        caller: Caller,
        token: str,
        call: Call,
        trace_headers: dict[str, str],
        can_wait: bool = False,
    ) -> Result:
        """Send `call` to the API, and return its result. Raises ToolError or TokenRefusedError.

        With `can_wait`, wait for the caller's share of calls in flight instead of failing.
        """
        if type(decision) is not Live:
            raise TypeError(f"decision must be Live, not {type(decision).__name__}")
        holder = get_holder(caller)
        if not self._call_quota.try_acquire(holder, 1, self._max_in_flight):
            if not can_wait:
                raise ToolError("api_busy", _API_BUSY_MESSAGE)
            await self._call_quota.acquire(holder, 1, self._max_in_flight)
        request = call.request
        # The key includes everything that determines which data a call may read. The token digest identifies
        # the client, subject and workspace, even if no workspace claim is configured. `self` identifies the
        # API and the credential.
        pool_key = (self, caller.digest, decision, call.tool.fields)
        try:
            header_name, header_value = await self._credential.get_header(caller, token)
            response = await self._send_request(
                request, trace_headers | {header_name: header_value}, holder, pool_key
            )
        finally:
            self._call_quota.release(holder, 1)
        success_values = call.tool.spec.success
        if 200 <= response.status < 300 and not (
            success_values and has_failure_body(response, success_values)
        ):
            result = build_live_result(
                call, response, decision.restrictions.hide, is_mode_required=bool(decision.fallback)
            )
            self._drift_monitor.check_response_drift(call.tool, response.body, decision.restrictions.hide)
            return result
        if response.status == 401:
            if self._credential.forwards_caller_token:
                raise TokenRefusedError
            self._credential.evict_token(caller)
        raise create_status_error(
            request, response, [header_value, *self._secrets], decision.restrictions.hide
        )

    async def _send_request(
        self, request: RestRequest, headers: dict[str, str], holder: Holder, pool_key: Hashable
    ) -> ApiResponse:
        is_write, start_time, status = request.method != "GET", time.perf_counter(), None
        span = tracing.tracer and tracing.tracer.start_api_span(headers, request.method, self._base_url)
        try:
            with self._watchdog:
                response = await self._http_client.send(request, headers, holder, pool_key)
            status = response.status
        except UnreachableError as error:
            reason = error.__cause__ or error
            warn_throttled("api_unreachable", type(reason).__name__, detail=describe_request_error(reason))
            message = "The API is unreachable; nothing was sent. Try again later."
            raise ToolError("api_unreachable", message) from None
        except TimeoutError:
            cause = f"The API did not respond within {self._watchdog.timeout_seconds:g} seconds."
            raise create_no_response_error("api_timeout", cause, is_write=is_write) from None
        except ResponseTooLargeError:
            cause = f"The API's response exceeds {self._max_response_bytes} bytes. Request less data."
            raise create_no_response_error("reply_too_large", cause, is_write=is_write) from None
        except HeaderTooLargeError:
            cause = f"A header of the API's response exceeds {MAX_HEADER_BYTES} bytes."
            raise create_no_response_error("reply_too_large", cause, is_write=is_write) from None
        except MalformedResponseError:
            raise create_no_response_error(
                "api_failed", "The API's response is truncated or malformed.", is_write=is_write
            ) from None
        else:
            return response
        finally:
            metrics.API_SECONDS.add_sample(time.perf_counter() - start_time)
            if span:
                span.end(status, sys.exception())
