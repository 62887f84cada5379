"""The validated request that a handler gets, and the response that it returns."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from aiohttp import web

from gateway.approvals.connector_list import ConnectorList
from gateway.config.admin import ApiToken
from gateway.server.app import Gateway
from gateway.state.store import Store

Q = TypeVar("Q")

_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Context(Generic[Q]):
    gateway: Gateway
    request: web.Request
    token: ApiToken
    path: Mapping[str, str]
    """The decoded path parameters."""
    query: Q
    body: dict[str, Any]
    """The keys that the request's body has."""

    @property
    def store(self) -> Store:
        return self.gateway.services.store

    async def load_connectors(self) -> ConnectorList:
        """Raises StateError."""
        await self.gateway.reloader.apply_pending_changes()  # Another process may just have saved an edit.
        return await ConnectorList.load(self.store, self.gateway.policy, ())


def build_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    content_type = "application/problem+json" if status >= 400 else "application/json"
    content = json.dumps(body, separators=(",", ":")).encode()  # It escapes a lone surrogate, unlike msgspec.
    return web.Response(
        body=content, status=status, content_type=content_type, headers={**_HEADERS, **(headers or {})}
    )
