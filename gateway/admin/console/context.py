"""The per-request context of the console's handlers."""

import asyncio
import hmac
import secrets
from collections.abc import Awaitable
from typing import Any, TypeVar, cast

import structlog
from aiohttp import web
from multidict import MultiDictProxy
from structlog.typing import FilteringBoundLogger

from gateway.admin.console import views
from gateway.admin.console.errors import PageError
from gateway.admin.console.origins import is_https
from gateway.admin.console.sessions import Session, Sessions
from gateway.approvals.changes import Actor
from gateway.approvals.service import ApprovalService
from gateway.config.admin import Admin
from gateway.config.command_config import CommandConfig
from gateway.server.app import Gateway
from gateway.state.store import StateError

T = TypeVar("T")
Form = MultiDictProxy[str]


def matches_secret(candidate: str, secret: str) -> bool:
    return hmac.compare_digest(candidate.encode(errors="replace"), secret.encode())


def redirect_to(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})


class Context:
    def __init__(self, gateway: Gateway, admin: Admin, request: web.Request) -> None:
        self.gateway = gateway
        self.admin = admin
        self.request = request
        self.query = request.query
        self.store = gateway.services.store
        self.sessions = Sessions(self.store, admin)
        self.session: Session | None = None
        self.store_error: StateError | None = None

    @property
    def actor(self) -> Actor:
        """The signed-in approver. Valid only in handlers that require a session."""
        session = cast(Session, self.session)
        return Actor(session.name, "console", session.verified)

    def bind_logger(self) -> FilteringBoundLogger:
        log: FilteringBoundLogger = structlog.get_logger()
        return log.bind(via="console", actor=str(self.actor), address=self.request.remote)

    def create_service(self) -> ApprovalService:
        config = CommandConfig.from_snapshot(self.gateway.snapshot)
        return ApprovalService(config, self.store, self.bind_logger(), served=self.gateway.policy)

    async def try_read_store(self, query: Awaitable[T]) -> T | None:
        """Return the result of `query`. On StateError, return None and set `store_error` for the page."""
        try:
            return await query
        except StateError as error:
            self.store_error = error
            return None

    async def read_form(self) -> Form:
        advice = "Nothing was changed. Go back, reload the page and try again."
        if self.request.content_type != "application/x-www-form-urlencoded":
            raise PageError(415, "not_a_form", "This is not one of the console's forms", advice)
        try:
            return cast(Form, await self.request.post())
        except (ValueError, LookupError):
            raise PageError(400, "unreadable_form", "This form is not UTF-8 text", advice) from None
        except web.HTTPRequestEntityTooLarge:
            advice = "Nothing was changed. Go back and shorten what you typed."
            raise PageError(413, "form_too_large", "This form is too large", advice) from None

    def set_cookie(self, response: web.Response, name: str, value: str, max_age_seconds: int) -> None:
        is_secure = is_https(self.request, self.admin.url)
        response.set_cookie(
            name, value, max_age=max_age_seconds, httponly=True, samesite="Lax", secure=is_secure
        )

    async def render_page(self, template: str, status: int = 200, /, **values: Any) -> web.Response:
        base_values = {
            "current_page": template,
            # URLs are relative, so that a proxy can serve the console under any path prefix.
            "root": "../" * (self.request.rel_url.raw_path.count("/") - 1) or "./",
            "session": self.session,
            "reload": self.gateway.reloader.last_result,
            "policy": self.gateway.policy.base,
            "effective_policy": self.gateway.policy,
            "form_id": secrets.token_urlsafe(12),
            "store_error": self.store_error,
            "config_path": self.gateway.snapshot.config.path,
            "query": self.query,
            "result": None,
            "policies_differ": False,
        }
        html = await asyncio.to_thread(views.render_template, template, base_values | values)
        return web.Response(text=html, status=status, content_type="text/html")
