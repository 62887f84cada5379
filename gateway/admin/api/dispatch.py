"""Authenticates, routes and validates each request, and turns every exception into a problem document."""

import asyncio
from collections.abc import Mapping
from typing import Any, TypeVar, get_args
from urllib.parse import unquote

from aiohttp import hdrs, web
from pydantic import BaseModel, ValidationError

from gateway.admin.api.context import Context, build_response
from gateway.admin.api.errors import ApiError
from gateway.admin.api.routes import PREFIX, ROUTES, Route
from gateway.admin.api.tokens import authenticate_request
from gateway.approvals.change_json import build_problem, convert_error_to_problem
from gateway.approvals.errors import EditError
from gateway.approvals.usage_query import UsageQueryError
from gateway.auth.caller import MAX_ID_LENGTH
from gateway.common.files import pause_gc
from gateway.config.admin import Role
from gateway.server.app import Gateway
from gateway.state.store import StateError
from gateway.telemetry.log import report_bug

M = TypeVar("M", bound=BaseModel)

MAX_REPORTED_ERRORS = 20
MAX_CONCURRENT_REQUESTS = 16

_ROLES = get_args(Role)


class AdminApi:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        # Otherwise a burst of customers' requests could take every connection to the store, which an
        # approver's denial and the polling of the blocks need.
        self._slots_by_role = {role: asyncio.Semaphore(MAX_CONCURRENT_REQUESTS) for role in _ROLES}

    async def handle_request(self, request: web.Request) -> web.Response:
        headers: Mapping[str, str] = {}
        try:
            return await self._dispatch_request(request)
        except ApiError as error:
            problem, headers = error.problem, error.headers
        except EditError as error:
            problem = convert_error_to_problem(error)
        except UsageQueryError as error:
            problem = build_problem(400, "invalid_input", str(error))
        except StateError as error:
            self._gateway.services.report_state_error(error)
            detail = "The state store cannot be reached. A change may have been saved, and is safe to repeat."
            problem, headers = build_problem(503, "state_unavailable", detail), {"Retry-After": "5"}
        except Exception as error:  # noqa: BLE001  Report the cause only in the log.
            report_bug(error, page="api")
            problem = build_problem(500, "internal_error", "The gateway's log has the details.")
        return build_response(problem, problem["status"], headers)

    async def _dispatch_request(self, request: web.Request) -> web.Response:
        admin = self._gateway.snapshot.config.admin
        token = authenticate_request(request, admin.api_tokens if admin else ())
        route, path = _find_route(request)
        if _ROLES.index(token.role) < _ROLES.index(route.role):
            raise ApiError(
                403, "role_required", f"This needs the role {route.role}, and the token has {token.role}."
            )
        if hdrs.IF_MATCH in request.headers and route.method != "GET" and not route.accepts_if_match:
            raise ApiError(400, "invalid_input", "This route does not take If-Match.")
        query, body = _parse_query(request, route.query), await _parse_body(request, route.body)
        async with self._slots_by_role[route.role]:
            with pause_gc():
                return await route.handler(Context(self._gateway, request, token, path, query, body))


def _find_route(request: web.Request) -> tuple[Route, dict[str, str]]:
    # The path is split before it is decoded, because an id may contain a slash.
    segments, allowed_methods = request.rel_url.raw_path.split("/"), []
    for route in ROUTES:
        names = (PREFIX + route.path).split("/")
        pairs = list(zip(names, segments, strict=False))
        if len(names) == len(segments) and all(
            name == text or (name[:1] == "{" and text) for name, text in pairs
        ):
            if route.method == request.method:
                return route, {name[1:-1]: _decode_segment(text) for name, text in pairs if name[:1] == "{"}
            allowed_methods.append(route.method)
    if allowed_methods:
        allowed = ", ".join(allowed_methods)
        raise ApiError(405, "method_not_allowed", f"This path takes {allowed}.", {"Allow": allowed})
    raise ApiError(404, "unknown_route", f"{PREFIX}/openapi.json lists the routes.")


def _decode_segment(segment: str) -> str:
    try:
        text = unquote(segment.encode(), errors="strict")
    except UnicodeError:
        raise ApiError(400, "invalid_input", "An id in the path is not UTF-8 text.") from None
    if len(text) > MAX_ID_LENGTH:
        raise ApiError(400, "invalid_input", f"An id in the path has more than {MAX_ID_LENGTH} characters.")
    return text


def _parse_query(request: web.Request, model: type[M]) -> M:
    if len(values := dict(request.query)) < len(request.query):
        raise ApiError(400, "invalid_input", "A query parameter is repeated. Separate a list with commas.")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise _convert_validation_error("query", error) from None


async def _parse_body(request: web.Request, model: type[BaseModel] | None) -> dict[str, Any]:
    try:
        content = await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise ApiError(413, "body_too_large", f"The limit is {request.client_max_size:,} bytes.") from None
    except (web.RequestPayloadError, ConnectionError):
        raise ApiError(400, "invalid_input", "The body is truncated or wrongly encoded.") from None
    if not content:
        return {}
    if model is None:
        raise ApiError(400, "invalid_input", "This route takes no body.")
    if request.content_type != "application/json":
        raise ApiError(415, "unsupported_media_type", "Send `Content-Type: application/json`.")
    try:
        return model.model_validate_json(content, strict=True).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise _convert_validation_error("body", error) from None


def _convert_validation_error(source: str, error: ValidationError) -> ApiError:
    errors = [
        {
            "location": ".".join(map(str, (source, *each["loc"]))),
            "message": each["msg"].removeprefix("Value error, "),
        }
        for each in error.errors(include_input=False)[:MAX_REPORTED_ERRORS]
    ]
    return ApiError(400, "invalid_input", "{location}: {message}".format_map(errors[0]), errors=errors)
