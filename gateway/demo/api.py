"""A mock of SignalRaven's REST API.

It shares no code with the gateway and does not trust it: it verifies each token against the issuer's JWKS,
and takes the workspace only from that token. Like the real API, it is unaware of the gateway's policy. It
accepts any audience, because the issuer serves no other API.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, TypeVar

import aiohttp
import orjson
from aiohttp import web
from joserfc import jwt
from joserfc.errors import InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from pydantic import BaseModel, Field, ValidationError

from gateway.demo.workspaces import WORKSPACES, Row, Workspace

Operation = Callable[[web.Request, Workspace], Awaitable[Row]]
QueryModel = TypeVar("QueryModel", bound=BaseModel)


class PageQuery(BaseModel):
    limit: int = Field(25, ge=1, le=100)
    offset: int = Field(0, ge=0, le=2**53 - 1)

    def select_page(self, rows: list[Row]) -> Row:
        data = rows[self.offset : self.offset + self.limit]
        return {"data": data, "total": len(rows), "limit": self.limit, "offset": self.offset}


class _SignalQuery(PageQuery):
    type: str | None = None
    min_strength: int = Field(0, ge=0, le=10, alias="minStrength")


class _SourceQuery(BaseModel):
    period: Literal["7", "30", "all"] = "30"


def _build_error(status: type[web.HTTPError], message: str) -> web.HTTPError:
    body = {"error": status.__name__.removeprefix("HTTP"), "message": message}
    return status(text=orjson.dumps(body).decode(), content_type="application/json")


def parse_query(model: type[QueryModel], request: web.Request) -> QueryModel:
    return model.model_validate(dict(request.query))


def get_row_by_id(rows: list[Row], row_id: str) -> Row:
    for row in rows:
        if row["id"] == row_id:
            return {"data": row}
    raise _build_error(web.HTTPNotFound, "This workspace has no record with that id.")


async def _list_signals(request: web.Request, workspace: Workspace) -> Row:
    query = parse_query(_SignalQuery, request)
    matching_rows = (row for row in workspace.signals if row["strength"] >= query.min_strength)
    return query.select_page([row for row in matching_rows if query.type in (None, row["type"])])


async def _get_signal(request: web.Request, workspace: Workspace) -> Row:
    return get_row_by_id(workspace.signals, request.match_info["id"])


async def _list_sources(request: web.Request, workspace: Workspace) -> Row:
    sources = workspace.sources[parse_query(_SourceQuery, request).period]
    return {"data": sources, "total": len(sources)}


async def _get_watchlist(request: web.Request, workspace: Workspace) -> Row:
    return parse_query(PageQuery, request).select_page(workspace.posts)


async def _get_icp(_: web.Request, workspace: Workspace) -> Row:
    return {"data": workspace.icp}


_OPERATIONS: tuple[tuple[str, str, str, Operation], ...] = (
    ("GET", "/signals", "read:signals", _list_signals),
    ("GET", "/signals/{id}", "read:signals", _get_signal),
    ("GET", "/sources", "read:sources", _list_sources),
    ("GET", "/watchlist", "read:watchlist", _get_watchlist),
    ("GET", "/icp", "read:icp", _get_icp),
)


class MockApi:
    """Provides the aiohttp application `app`. `issuer_url` must be set before the first request."""

    def __init__(self, issuer_url: str = "") -> None:
        self.issuer_url = issuer_url
        self.workspaces = {name: Workspace(template) for name, template in WORKSPACES.items()}
        self._jwks: KeySet | None = None
        self.app = web.Application()
        for method, path, scope, operation in _OPERATIONS:
            self.add_operation(method, path, scope, operation)

    def add_operation(self, method: str, path: str, scope: str, operation: Operation) -> None:
        """Serve `operation` at /api/v1 + `path`, for tokens that have `scope` and a known workspace."""
        self.app.router.add_route(method, f"/api/v1{path}", partial(self._handle_request, scope, operation))

    async def _handle_request(self, scope: str, operation: Operation, request: web.Request) -> web.Response:
        claims = await self._verify_bearer_token(request.headers.get("Authorization", ""))
        if scope not in claims["scp"]:
            raise _build_error(web.HTTPForbidden, f"The token lacks the scope {scope}.")
        workspace = self.workspaces.get(claims.get("ext", {}).get("workspace_id"))
        if not workspace:
            raise _build_error(web.HTTPForbidden, "The token belongs to no workspace.")
        try:
            body = await operation(request, workspace)
        except ValidationError as error:
            detail = error.errors()[0]
            field = detail["loc"][0] if detail["loc"] else "body"
            raise _build_error(web.HTTPBadRequest, f"{field}: {detail['msg']}") from None
        return web.Response(
            body=orjson.dumps(body | {"_meta": {"mode": "live"}}), content_type="application/json"
        )

    async def _verify_bearer_token(self, authorization: str) -> dict[str, Any]:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise _build_error(web.HTTPUnauthorized, "Send a bearer token.")
        claims_registry = jwt.JWTClaimsRegistry(
            iss={"essential": True, "value": self.issuer_url},
            exp={"essential": True},
            scp={"essential": True},
        )
        try:
            claims = (await self._decode_token(token)).claims
            claims_registry.validate(claims)
        except (JoseError, TypeError, ValueError):  # joserfc raises the last two for malformed tokens.
            raise _build_error(web.HTTPUnauthorized, "The token is invalid or has expired.") from None
        return claims

    async def _decode_token(self, token: str) -> jwt.Token:
        if self._jwks:
            # An unknown key id may mean that the issuer has rotated its key, so fetch the JWKS again.
            with suppress(InvalidKeyIdError):
                return jwt.decode(token, self._jwks, ["RS256"])
        self._jwks = await self._fetch_jwks()
        return jwt.decode(token, self._jwks, ["RS256"])

    async def _fetch_jwks(self) -> KeySet:
        discovery_url = f"{self.issuer_url.rstrip('/')}/.well-known/openid-configuration"
        try:
            async with aiohttp.ClientSession(
                raise_for_status=True, timeout=aiohttp.ClientTimeout(5)
            ) as session:
                metadata = await (await session.get(discovery_url)).json()
                return KeySet.import_key_set(await (await session.get(metadata["jwks_uri"])).json())
        except (aiohttp.ClientError, TimeoutError):
            raise _build_error(
                web.HTTPServiceUnavailable, "The issuer's JWKS could not be fetched."
            ) from None
