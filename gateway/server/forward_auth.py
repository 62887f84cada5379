"""The REST guard: the forward-auth endpoint at which the front proxy authorizes each REST request.

A connector's token is also valid at the API, so without the guard any client could bypass /mcp. The API may
parse a request more leniently, so an ambiguous path or a method override is never exempt.
"""

import re
import time
from urllib.parse import unquote_plus

from aiohttp import hdrs, web
from multidict import CIMultiDict, MultiMapping, istr

from gateway.config.rest_guard import Rest
from gateway.policy.decision import Denied, Live, Sample
from gateway.server.access import AccessControl
from gateway.server.connection import Response
from gateway.server.context import RequestContext
from gateway.server.errors import RefusalError, create_rate_limit_error
from gateway.server.generation import Generation
from gateway.server.services import Services
from gateway.server.transport import REQUEST_ID_HEADER, build_cors_headers, build_response

_METHOD_HEADER, _URI_HEADER = istr("X-Forwarded-Method"), istr("X-Forwarded-Uri")
# Has a copy of the body for nginx, whose auth_request exposes only headers.
_REFUSAL_HEADER = istr("X-Refusal")
# Decision codes of a workspace's own key. Under `ask_api`, the API gives other machine tokens no live data.
_API_KEY_CODES = frozenset({"api_key", "ask_api"})

# PHP reads access.token and access_token[] as access_token, and some servers split a query at semicolons.
_TOKEN_PARAMETER = re.compile(r"(^|[&;?])[\W_]*access[\W_]*token(\W|$)", re.IGNORECASE)
# Many frameworks let these replace the method or the path that was checked.
_METHOD_PARAMETER = re.compile(r"(^|[&;?])[\W_]+method(\W|$)", re.IGNORECASE)
_OVERRIDE_HEADER = re.compile(r"x.(http.)?method(.override)?|x.(original|rewrite).ur[il]", re.IGNORECASE)


class RestGuard:
    def __init__(self, access: AccessControl, services: Services) -> None:
        self._access = access
        self._services = services
        self._audit = services.audit

    async def handle(self, http_request: web.BaseRequest, request_id: str) -> Response:
        rest_config = self._services.generation.snapshot.config.rest
        refusal = await self._check_request(http_request, request_id, rest_config)
        if refusal is None or rest_config.mode != "enforce":
            return Response(200, CIMultiDict({REQUEST_ID_HEADER: request_id}))
        response = build_response(refusal, request_id)
        response.headers[_REFUSAL_HEADER] = refusal.format_body(request_id)
        # Every origin may read a refusal: it has no customer data and never depends on a cookie.
        # The API's own CORS policy still handles the preflight and covers every allowed request.
        if (origin := http_request.headers.get(hdrs.ORIGIN)) and origin.isascii() and origin.isprintable():
            response.headers.update(build_cors_headers(origin))
            response.headers[hdrs.ACCESS_CONTROL_ALLOW_CREDENTIALS] = "true"
        return response

    async def _check_request(
        self, http_request: web.BaseRequest, request_id: str, rest_config: Rest
    ) -> RefusalError | None:
        start_time, path, headers, enforced = (
            time.perf_counter(),
            "",
            http_request.headers,
            rest_config.mode == "enforce",
        )
        try:
            method, path, query = _parse_forwarded_request(headers)
            if rest_config.open_paths and rest_config.is_open(path) and not _has_override(headers, query):
                return None
            if query and _TOKEN_PARAMETER.search(query):
                message = "Send the token in the Authorization header, not in the query."
                raise self._services.generation.challenges.create_invalid_token_error(
                    "token_in_query", message
                )
            if not any(headers.getall(hdrs.AUTHORIZATION, ())):
                return None  # The API's own sign-in and its public routes are not guarded.
            context = await self._access.authenticate_request(http_request, request_id, start_time)
        except RefusalError as error:
            self._audit.record_unverified_rest_request(request_id, error.reason, path, enforced=enforced)
            return error.with_traceback(None)
        refusal = await self._enforce_decision(context, method, path, query)
        is_over_limit = bool(self._access.consume_request_quota(context, kind="rest"))
        if refusal and is_over_limit:
            self._audit.record_rate_limited_request(context, is_forwarded=not enforced)
        else:
            outcome = refusal.reason if refusal else "ok"
            self._audit.record_rest_request(
                context, method, path, outcome, enforced=enforced, burst=is_over_limit
            )
        return refusal

    async def _enforce_decision(
        self, context: RequestContext, method: str, path: str, query: str
    ) -> RefusalError | None:
        decision, caller = context.decision, context.caller
        if isinstance(decision, Denied):
            return self._access.create_denial_error(context)
        if isinstance(decision, Sample):
            return self._access.create_approval_required_error(context)
        for field, _ in decision.restrictions.iterate_fields():
            if field.rest_error:
                message = f"This client's approval sets `{field.name}`, so it must use the MCP endpoint."
                return RefusalError(403, field.rest_error, message)
        if decision.restrictions.scopes is not None and (
            _has_override(context.headers, query)
            or not _matches_allowed_tool(context.generation, decision, method, path)
        ):
            return RefusalError(403, "scope_withheld", "This client's approval does not cover this request.")
        is_rate_limited = decision.restrictions.live_rate or decision.code not in _API_KEY_CODES
        if is_rate_limited and (retry_after := await self._access.consume_call_quota(caller, decision)):
            return create_rate_limit_error("rate_limited", retry_after)
        return None


def _matches_allowed_tool(generation: Generation, decision: Live, method: str, path: str) -> bool:
    if not path.startswith(f"{generation.api_path_prefix}/"):
        return False
    path, tools = path.removeprefix(generation.api_path_prefix), generation.snapshot.tools.values()
    return any(
        not decision.restrictions.has_withheld_scope(tool.scopes) and tool.matches_request(method, path)
        for tool in tools
    )


def _parse_forwarded_request(headers: MultiMapping[str]) -> tuple[str, str, str]:
    """Return the REST request's method, raw path and percent-decoded query."""
    methods, uris = headers.getall(_METHOD_HEADER, ()), headers.getall(_URI_HEADER, ())
    if len(methods) != 1 or len(uris) != 1:
        message = f"The front proxy must send one {_METHOD_HEADER} and one {_URI_HEADER} header."
        raise RefusalError(400, "bad_forwarded_headers", message)
    path, _, query = uris[0].partition("?")
    return methods[0], path, unquote_plus(query)


def _has_override(headers: MultiMapping[str], query: str) -> bool:
    return bool(_METHOD_PARAMETER.search(query)) or any(map(_OVERRIDE_HEADER.fullmatch, headers))
