"""The admin listener's routes: /metrics, and the admin API and the console if they are configured."""

import asyncio
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from aiohttp import web

from gateway.admin.metrics import MetricsEndpoint
from gateway.server.app import Gateway

if TYPE_CHECKING:
    from gateway.admin.api.dispatch import AdminApi

MAX_FORM_BYTES = 1 << 20

_API_DISABLED = {
    "type": "about:blank",
    "title": "Not Found",
    "status": 404,
    "code": "api_disabled",
    "detail": "Set admin.api_tokens for the admin API.",
}


def create_app(gateway: Gateway) -> web.Application:
    async def handle_console_request(request: web.Request) -> web.StreamResponse:
        admin = gateway.snapshot.config.admin
        if not (admin and admin.has_console):
            raise web.HTTPNotFound(
                text="Metrics are at /metrics. Set admin.token or admin.oidc for a console."
            )
        # Imported on first use, so that a gateway whose console is unused never loads Jinja.
        from gateway.admin.console.routes import handle_request

        return await handle_request(gateway, admin, request)

    @cache
    def load_api() -> "AdminApi":
        # Imported on first use, so that an unused API costs no memory.
        from gateway.admin.api.dispatch import AdminApi

        return AdminApi(gateway)

    async def handle_api_request(request: web.Request) -> web.StreamResponse:
        admin = gateway.snapshot.config.admin
        if not (admin and admin.api_tokens):
            return web.json_response(_API_DISABLED, status=404, content_type="application/problem+json")
        if not load_api.cache_info().currsize:  # On the event loop, the import would delay every call.
            await asyncio.to_thread(import_module, "gateway.admin.api.dispatch")
        return await load_api().handle_request(request)

    app = web.Application(client_max_size=MAX_FORM_BYTES)
    app.router.add_get("/metrics", MetricsEndpoint(gateway).handle_scrape)
    app.router.add_route("*", r"/api/{path:[\s\S]*}", handle_api_request)
    app.router.add_route("*", "/{page:.*}", handle_console_request)
    return app
