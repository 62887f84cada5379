"""Runs scans against the API, within the caller's rate, its share of calls in flight and the API timeout."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import cast

from gateway.auth.caller import Caller
from gateway.policy.decision import Live
from gateway.tools.catalog import Call
from gateway.tools.errors import ToolError
from gateway.tools.result import Page, Result
from gateway.tools.scan import IncompleteScanError, Scan
from gateway.upstream.api import ApiClient, get_holder
from gateway.upstream.errors import ApiRefusedError, create_no_response_error

MAX_SCANS, MAX_SCANS_PER_CALLER = 16, 2
"""For each worker. They bound the memory that scans hold."""


async def scan_api(
    api: ApiClient,
    decision: Live,
    caller: Caller,
    token: str,
    scan: Scan,
    trace_headers: dict[str, str],
    consume_call_quota: Callable[[Caller, Live], Awaitable[int]],
) -> Result:
    """Return the result of `scan`. Raises ToolError or TokenRefusedError.

    The call itself has been counted toward the rate, which covers the first page.
    """
    counts, holder = scan.counts, get_holder(caller)

    async def fetch_page(call: Call) -> Page:
        is_first_page = not counts.pages
        if not is_first_page and (retry_after := await consume_call_quota(caller, decision)):
            raise IncompleteScanError("rate_limited", f"Retry after {retry_after} seconds.")
        counts.pages += 1
        try:
            result = await api.call_tool(
                decision, caller, token, call, trace_headers, can_wait=not is_first_page
            )
        except ApiRefusedError as refusal:
            # Under `ask_api` a 403 selects samples, but not once the API has accepted the caller.
            if decision.fallback and not is_first_page:
                raise ToolError(refusal.outcome, refusal.advice) from None
            raise
        return cast(Page, result.page)

    deadline = asyncio.get_running_loop().time() + api.timeout_seconds
    try:
        async with asyncio.timeout_at(deadline):
            await api.scan_quota.acquire(holder, 1, MAX_SCANS, MAX_SCANS_PER_CALLER)
    except TimeoutError:
        raise ToolError("api_busy", "Too many queries are running, so nothing was sent. Retry.") from None
    try:
        return await scan.run(fetch_page, api.scan_cpu_lock, deadline)
    except TimeoutError:
        cause = f"The API did not respond within {api.timeout_seconds:g} seconds."
        raise create_no_response_error("api_timeout", cause, is_write=False) from None
    finally:
        api.scan_quota.release(holder, 1)
